//! Making a worktree ready to work in, and getting rid of one. Slots and named worktrees share it.

mod caches;
mod fence;
mod port;
mod setup;
mod trash;
mod trust;
mod venv;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bstr::ByteSlice;

pub(crate) use caches::{NODE_LOCK_FILES, before};
pub(crate) use fence::Fence;
pub(crate) use port::{assign_port, port_of};
pub(crate) use setup::run_setup;
pub(crate) use trash::discard;
pub(crate) use trust::trust_hints;
pub(crate) use venv::python_variables;

use crate::config::{Config, INCLUDE_FILE, WorktreeSettings};
use crate::error::{Context, Result};
use crate::fs::{self, Dir, FileKind};
use crate::git::Repo;
use crate::ids::{TreeId, key_of};
use crate::path::RepoPath;
use crate::project::Externals;
use crate::secret::{self, Secret};
use crate::snapshot::{Found, Snapshot};

/// What a new worktree gets from the checkout beside the tracked files.
pub(crate) struct WorktreeExtras {
    pub settings: WorktreeSettings,
    checkout: PathBuf,
    /// The ignored files that `.worktreeinclude` names.
    pub included: Vec<RepoPath>,
    included_digests: OnceLock<Vec<(RepoPath, String)>>,
    /// The checkout's `target` and `node_modules` folders, which are safe to copy.
    builds: Vec<RepoPath>,
    installs: Vec<RepoPath>,
    /// The checkout's files, as they were when this was gathered.
    pub files: Option<TreeId>,
    /// The checkout's outermost ignored files and folders.
    pub ignored: Vec<RepoPath>,
    /// The submodules that the checkout has not initialised, and that slots therefore lack.
    pub absent_submodules: Vec<RepoPath>,
    /// The checkout's manifests.
    pub project_files: Vec<RepoPath>,
    externals: OnceLock<Externals>,
}

impl WorktreeExtras {
    /// The settings alone, with nothing to copy.
    pub fn bare(repo: &Repo, config: &Config) -> Self {
        Self {
            settings: config.worktrees.clone(),
            checkout: repo.work_tree.clone(),
            included: Vec::new(),
            included_digests: OnceLock::new(),
            builds: Vec::new(),
            installs: Vec::new(),
            files: None,
            ignored: Vec::new(),
            absent_submodules: Vec::new(),
            project_files: Vec::new(),
            externals: OnceLock::new(),
        }
    }

    pub fn gather(repo: &Repo, config: &Config, snapshot: &Snapshot) -> Result<Self> {
        let mut extras = Self::bare(repo, config);
        // Not `.venv`: a copied environment goes on importing from the checkout.
        let kept = |name: &[u8]| {
            let named =
                snapshot.ignored.iter().filter(|it| it.path.name() == name && extras.keeps(it));
            named.map(|found| found.path.clone()).collect()
        };
        (extras.builds, extras.installs) = (kept(b"target"), kept(b"node_modules"));
        extras.project_files.clone_from(&snapshot.project_files);
        extras.files = Some(snapshot.tree.clone());
        extras.ignored = snapshot.ignored.iter().map(|found| found.path.clone()).collect();
        let is_absent = |it: &&RepoPath| !repo.work_tree.join(it.as_path()).join(".git").exists();
        extras.absent_submodules = snapshot.submodules.iter().filter(is_absent).cloned().collect();
        let patterns = repo.work_tree.join(INCLUDE_FILE);
        if patterns.is_file() {
            let named = named_folder(repo, config);
            let wanted = |path: &RepoPath| {
                let in_venv = |folder: RepoPath| {
                    repo.work_tree.join(folder.as_path()).join("pyvenv.cfg").exists()
                };
                !repo.work_tree.join(path.as_path()).starts_with(&named)
                    && !path.ancestors().any(in_venv)
                    && !extras
                        .builds
                        .iter()
                        .chain(&extras.installs)
                        .any(|cache| path.is_within(cache))
            };
            let matching = repo.untracked_matching(&patterns)?;
            extras.included = repo
                .ignored(&repo.work_tree, matching.iter().filter(|path| wanted(path)))?
                .into_iter()
                .collect();
        }
        Ok(extras)
    }

    /// What the checkout's manifests name. A step's own have no say in what it may reach.
    pub fn externals(&self) -> &Externals {
        self.externals.get_or_init(|| Externals::of(&self.checkout, &self.project_files))
    }

    pub fn uses_pnpm(&self) -> bool {
        let has_lock = |it: &RepoPath| {
            self.checkout.join(it.parent().join("pnpm-lock.yaml").as_path()).exists()
        };
        self.project_files.iter().filter(|it| it.name() == b"package.json").any(has_lock)
    }

    pub fn uses_gradle(&self) -> bool {
        self.project_files.iter().any(|it| it.name().contains_str(".gradle"))
    }

    /// The secrets in the included files.
    pub fn secrets(&self) -> Vec<Secret> {
        let in_file =
            |path: &RepoPath| secret::at(&self.checkout.join(path.as_path()), &path.to_string());
        let is_others =
            |path: &RepoPath| path.components().any(|it| it == b"vendor" || it == b"node_modules");
        self.included.iter().filter(|it| !is_others(it)).flat_map(in_file).collect()
    }

    /// Whether `found` is a folder that `keep` names.
    pub fn keeps(&self, found: &Found) -> bool {
        found.stat.kind == FileKind::Folder && self.is_named_by_keep(&found.path)
    }

    /// Whether `found` is a file that `keep` names by its path from the root.
    pub fn keeps_file(&self, found: &Found) -> bool {
        let is_its_path = |keep: &String| keep.contains('/') && keep_path(keep) == found.path;
        found.stat.kind == FileKind::File && self.settings.keep.iter().any(is_its_path)
    }

    pub fn is_named_by_keep(&self, path: &RepoPath) -> bool {
        self.settings.keep.iter().any(|keep| match keep.trim_end_matches('/') {
            whole if whole.contains('/') => keep_path(whole) == *path,
            name => name.as_bytes() == path.name(),
        })
    }

    /// Whether `keep` names something beneath `found`.
    pub fn keeps_inside(&self, found: &Found) -> bool {
        let beneath = |keep: &String| keep_path(keep).parent().is_within(&found.path);
        found.stat.kind == FileKind::Folder && self.settings.keep.iter().any(beneath)
    }

    /// The included files that a worktree of `tree` has room for.
    pub fn included_beside(&self, repo: &Repo, tree: &TreeId) -> Result<Vec<RepoPath>> {
        let mut included = Vec::new();
        for path in &self.included {
            // A link or a file of the step's may stand where a folder is needed.
            if !repo.has_anything(tree, &repo.outermost_absent(tree, path)?)? {
                included.push(path.clone());
            }
        }
        Ok(included)
    }

    /// Copies these included `files` into `root`, over whatever it has there.
    pub fn copy_included(&self, files: &[RepoPath], root: &Path) -> Result<()> {
        let top = Dir::open(root)?;
        for path in files {
            let source = self.checkout.join(path.as_path());
            // So may a link that `setup` has made.
            let Ok(parent) = top.descend_creating(&path.parent()) else { continue };
            parent.remove_all(path.name())?;
            if source.is_file() {
                reflink_copy::reflink_or_copy(&source, parent.path_of(path.name()))
                    .at("copy", source)?;
            }
        }
        Ok(())
    }

    /// Each included file with a digest of its contents and its mode.
    pub fn included_digests(&self) -> &[(RepoPath, String)] {
        let digest = |path: &RepoPath| {
            let file = self.checkout.join(path.as_path());
            let contents = std::fs::read(&file).ok().map(|bytes| blake3::hash(&bytes));
            (path.clone(), key_of(&(contents, file.metadata().ok().map(|it| it.permissions()))))
        };
        self.included_digests.get_or_init(|| self.included.iter().map(digest).collect())
    }

    /// A key for the included files that a worktree of `tree` gets. It is empty if there are none.
    pub fn key_of_included(&self, repo: &Repo, tree: &TreeId) -> Result<String> {
        let files = self.included_beside(repo, tree)?;
        Ok(if files.is_empty() { String::new() } else { key_of(&(files, self.included_digests())) })
    }

    /// Changes whenever something that is supplied from the checkout does.
    pub fn fingerprint(&self) -> Result<String> {
        Ok(key_of(&(&self.settings, self.included_digests(), self.install_marks(&self.installs)?)))
    }
}

fn keep_path(keep: &str) -> RepoPath {
    RepoPath::new(keep.trim_start_matches("./").trim_matches('/'))
}

/// Where named worktrees go: under the main worktree, or with a bare repository.
pub(crate) fn named_folder(repo: &Repo, config: &Config) -> PathBuf {
    fs::resolve(&config.worktrees.dir, &main_root(repo))
}

pub(crate) fn main_root(repo: &Repo) -> PathBuf {
    repo.main_worktree().map(|main| main.root).unwrap_or_else(|| {
        // In the layout `project/.bare` with worktrees beside it, the root is `project`.
        let hidden = repo
            .common_dir
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        repo.common_dir.parent().filter(|_| hidden).unwrap_or(&repo.common_dir).to_owned()
    })
}
