//! Making a worktree ready to work in, and getting rid of one. Slots and named worktrees share it.

mod caches;
mod port;
mod setup;
mod trash;
mod venv;

use std::path::{Path, PathBuf};

pub(crate) use caches::{CopiedCaches, NODE_LOCK_FILES};
pub(crate) use port::{assign_port, port_of};
pub(crate) use setup::{Confinement, run_setup};
pub(crate) use trash::discard;
pub(crate) use venv::python_variables;

use crate::config::{Config, INCLUDE_FILE, WorktreeSettings};
use crate::error::{Context, Result};
use crate::fs::{self, Dir, FileKind};
use crate::git::Repo;
use crate::ids::TreeId;
use crate::path::RepoPath;
use crate::snapshot::{Found, Snapshot};

/// What a new worktree gets from the checkout beside the tracked files.
pub(crate) struct WorktreeExtras {
    pub settings: WorktreeSettings,
    checkout: PathBuf,
    /// The ignored files that `.worktreeinclude` names.
    pub included: Vec<RepoPath>,
    /// The checkout's build caches that are safe to copy.
    caches: Vec<RepoPath>,
    /// The checkout's files, as they were when this was gathered.
    pub files: Option<TreeId>,
    /// The checkout's outermost ignored files and folders.
    pub ignored: Vec<RepoPath>,
    /// The submodules that the checkout has not initialised, and that slots therefore lack.
    pub absent_submodules: Vec<RepoPath>,
}

impl WorktreeExtras {
    /// The settings alone, with nothing to copy.
    pub fn bare(repo: &Repo, config: &Config) -> Self {
        let (settings, checkout) = (config.worktrees.clone(), repo.work_tree.clone());
        let (included, caches, ignored, absent_submodules) = Default::default();
        Self { settings, checkout, included, caches, files: None, ignored, absent_submodules }
    }

    pub fn gather(repo: &Repo, config: &Config, snapshot: &Snapshot) -> Result<Self> {
        let mut extras = Self::bare(repo, config);
        // Not `.venv`: a copied environment goes on importing from the checkout.
        let copyable = |found: &&Found| {
            matches!(found.path.name(), b"target" | b"node_modules") && extras.keeps(found)
        };
        extras.caches =
            snapshot.ignored.iter().filter(copyable).map(|found| found.path.clone()).collect();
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
                    && !extras.caches.iter().any(|cache| path.is_within(cache))
            };
            let matching = repo.untracked_matching(&patterns)?;
            extras.included = repo
                .ignored(&repo.work_tree, matching.iter().filter(|path| wanted(path)))?
                .into_iter()
                .collect();
        }
        Ok(extras)
    }

    /// Whether `found` is a folder that `keep` names.
    pub fn keeps(&self, found: &Found) -> bool {
        let named = |keep: &String| match keep.trim_end_matches('/') {
            path if path.contains('/') => keep_path(path) == found.path,
            name => name.as_bytes() == found.path.name(),
        };
        found.stat.kind == FileKind::Folder && self.settings.keep.iter().any(named)
    }

    /// Whether `keep` names something beneath `found`.
    pub fn keeps_inside(&self, found: &Found) -> bool {
        let beneath = |keep: &String| keep_path(keep).parent().is_within(&found.path);
        found.stat.kind == FileKind::Folder && self.settings.keep.iter().any(beneath)
    }

    /// Only the caches that `setup` may need before it runs: `node_modules`, unless it installs that.
    pub fn before_setup(&self) -> Self {
        let line = self.settings.setup.as_ref().map(|it| it.text()).unwrap_or_default();
        let words: Vec<_> = line.split_whitespace().chain([""]).collect();
        let installs = words.windows(2).any(|pair| {
            matches!(pair, ["npm" | "pnpm" | "yarn" | "bun", "install" | "ci" | "i"] | ["yarn", ""])
        });
        let caches = self.caches.iter().filter(|it| !installs && it.name() == b"node_modules");
        let (settings, checkout) = (self.settings.clone(), self.checkout.clone());
        let (included, ignored, absent_submodules) = Default::default();
        Self {
            settings,
            checkout,
            included,
            caches: caches.cloned().collect(),
            files: None,
            ignored,
            absent_submodules,
        }
    }

    /// Copies the included files into `root`, except over what its tree has, and lists them.
    pub fn copy_included(&self, root: &Path) -> Result<Vec<RepoPath>> {
        let top = Dir::open(root)?;
        let mut copied = Vec::new();
        for path in &self.included {
            let source = self.checkout.join(path.as_path());
            // A link or a file of the step's may stand where a folder is needed.
            let Ok(parent) = top.descend_creating(&path.parent()) else { continue };
            if source.is_file() && parent.stat(path.name())?.is_none() {
                reflink_copy::reflink_or_copy(&source, parent.path_of(path.name()))
                    .at("copy", source)?;
                copied.push(path.clone());
            }
        }
        Ok(copied)
    }

    /// Changes whenever something that is supplied from the checkout does.
    pub fn fingerprint(&self) -> Result<String> {
        let top = Dir::open(&self.checkout)?;
        let digest = |path: &RepoPath| {
            std::fs::read(self.checkout.join(path.as_path())).ok().map(|bytes| blake3::hash(&bytes))
        };
        let included: Vec<_> = self.included.iter().map(|path| (path, digest(path))).collect();
        let installs = self.caches.iter().filter(|cache| cache.name() == b"node_modules");
        let installs =
            installs.map(|cache| caches::install_marks(&top, cache)).collect::<Result<Vec<_>>>()?;
        Ok(crate::ids::key_of(&(&self.settings, included, installs)))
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
