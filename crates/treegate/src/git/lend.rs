//! A repository of its own for a folder in a slot: a gate's tree, or a submodule.
//!
//! It has a copy of the lender's refs and of its harmless settings, and borrows its objects, so git and hook
//! installers can write all that they like, and nothing reaches the lender. Treegate runs no git
//! command in it.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::Repo;
use crate::beside::beside;
use crate::error::{Context, Result};
use crate::fs::{self, Dir, FileKind};
use crate::ids::{CommitId, ObjectId, short_name};
use crate::path::RepoPath;

const LENT_REFS: [&str; 4] = ["refs/heads", "refs/tags", "refs/remotes", "refs/notes"];

impl Repo {
    /// Gives `root` a new `.git` folder, detached at `head` and with a copy of `index`. It reaches
    /// the lender only through symlinks in `links`, which a sandbox can replace by mounts.
    pub fn lend(&self, root: &Path, head: &CommitId, index: &Path, links: &Path) -> Result<()> {
        let top = Dir::open(root)?;
        match top.owned_child(b".git")? {
            // Most of the old index is still right, and need not be written again.
            Some(old) => old
                .names()?
                .iter()
                .filter(|it| *it != "index")
                .try_for_each(|it| old.remove_all(it))?,
            None => top.remove_all(b".git")?,
        }
        for folder in [".git/objects/info", ".git/refs/heads", ".git/info", ".git/hooks"] {
            top.descend_creating(&RepoPath::new(folder))?;
        }
        let git_dir = root.join(".git");
        let (copied, written) = beside(
            || fs::copy_with_time(index, &git_dir.join("index")),
            || self.fill_lent(&git_dir, head, links),
        );
        copied.and(written)
    }

    /// Writes all of a lent repository but its index.
    fn fill_lent(&self, git_dir: &Path, head: &CommitId, links: &Path) -> Result<()> {
        let common = link_to(&self.common_dir, links)?;
        let mut borrowed = vec![common.join("objects")];
        if let Some(store) = &self.store {
            borrowed
                .extend(store.objects().strip_prefix(&self.common_dir).map(|it| common.join(it)));
        }
        for folder in self.alternates() {
            borrowed.push(link_to(&folder, links)?);
        }
        let borrowed = borrowed.iter().map(|folder| folder.as_os_str().as_bytes());
        let format = self.hash.least_config();
        let copy = |name| Some((name, std::fs::read(self.common_dir.join(name)).ok()?));
        let files = [
            ("HEAD", format!("{head}\n").into_bytes()),
            ("config", [format.as_bytes(), &self.harmless_repository_config()].concat()),
            ("objects/info/alternates", bstr::join("\n", borrowed)),
        ];
        let copies = ["shallow", "info/exclude", "info/attributes"].into_iter().filter_map(copy);
        for (name, content) in files.into_iter().chain(copies) {
            std::fs::write(git_dir.join(name), content).at("write", git_dir.join(name))?;
        }
        self.link_filter_files(git_dir, &common);
        self.copy_refs(git_dir)
    }

    fn copy_refs(&self, git_dir: &Path) -> Result<()> {
        let git = self.git("for-each-ref").arg("--format=%(objectname) %(refname) %(symref)");
        // One broken branch of the user's must not stop every gate.
        let listed = git.args(LENT_REFS).run().unwrap_or_default();
        let mut packed = Vec::new();
        for (line, target) in listed.lines().filter_map(|line| line.rsplit_once_str(" ")) {
            match line.split_once_str(" ").filter(|_| !target.is_empty()) {
                // A symbolic ref, such as origin/HEAD, cannot be packed.
                Some((_, name)) => {
                    let file = git_dir.join(RepoPath::new(name).as_path());
                    file.parent().map(fs::own_dir).transpose()?;
                    std::fs::write(&file, [b"ref: ", target, b"\n"].concat()).at("write", file)?;
                }
                None => packed.extend([line, b"\n"].concat()),
            }
        }
        std::fs::write(git_dir.join("packed-refs"), packed).at("write", git_dir)
    }

    /// Takes `commit`, with all that it needs beyond `known`, from the repository that was lent to
    /// `root`. Returns `false` if neither repository has it.
    pub fn take_back(&self, root: &Path, commit: &CommitId, known: &CommitId) -> Result<bool> {
        if self.tree_of(commit).is_err() && !self.unpack_from(root, commit, known) {
            return Ok(false);
        }
        self.take_in_history(commit).map(|()| true)
    }

    fn unpack_from(&self, root: &Path, commit: &CommitId, known: &CommitId) -> bool {
        // Git reads a path in quotes as it is, even if it has a colon in it.
        let objects = root
            .join(".git/objects")
            .as_os_str()
            .as_bytes()
            .replace("\\", "\\\\")
            .replace("\"", "\\\"");
        let objects = [b"\"", &objects[..], b"\""].concat();
        let git = self.git("pack-objects").args(["--revs", "--stdout", "-q"]);
        let git =
            git.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", std::ffi::OsStr::from_bytes(&objects));
        // Unpacking works out each id afresh, so a step cannot pass one object off as another.
        let unpack = self.git("unpack-objects").args(["-q", "--strict"]);
        let taken = git.input(format!("{commit}\n^{known}\n").into()).pipe_to(unpack);
        taken.is_ok() && self.tree_of(commit).is_ok()
    }
}

/// The commits that were made or stashed in the repository that was lent to `root`, newest first,
/// and then those of its new and moved branches.
pub(crate) fn lent_commits(root: &Path) -> Vec<CommitId> {
    let git_dir = fs::merged_at(&[root.to_owned()], &RepoPath::new(".git"));
    let log = |name: &[u8]| read_plain(&git_dir, name).unwrap_or_default();
    let moves = log(b"logs/HEAD");
    let stashes = log(b"logs/refs/stash");
    let made = moves.lines().filter(|line| line.contains_str("\tcommit")).chain(stashes.lines());
    // The branches that it was lent are packed, so only the others have files.
    let mut pending = vec![RepoPath::new("refs/heads")];
    let mut tips = Vec::new();
    while let Some(name) = pending.pop() {
        tips.extend(ObjectId::parse(log(name.as_bytes()).trim_ascii()));
        let inside = fs::merged_at(&git_dir, &name).into_iter().flat_map(|it| fs::list(&it));
        pending.extend(inside.filter_map(|it| Some(name.join(it.file_name()?.as_bytes()))));
    }
    made.rev()
        .filter_map(|line| ObjectId::parse(line.split_str(" ").nth(1)?))
        .take(50)
        .chain(tips.into_iter().take(40))
        .map(CommitId)
        .collect()
}

/// A file in the git dir of the repository that was lent to `root`. No symlink is followed.
pub(crate) fn lent_file(root: &Path, name: &str) -> Option<Vec<u8>> {
    read_plain(&fs::merged_at(&[root.to_owned()], &RepoPath::new(".git")), name.as_bytes())
}

fn read_plain(layers: &[PathBuf], name: &[u8]) -> Option<Vec<u8>> {
    let path = Some(RepoPath::new(name)).filter(RepoPath::is_safe)?;
    let (file, stat) = fs::find_in(layers, &path)?;
    (stat.kind == FileKind::File && stat.size < 64 << 20).then(|| std::fs::read(file).ok())?
}

/// The commit at which a lent repository is now, if that can be read. `layers` are its git dir and
/// any that lie beneath that one.
pub(crate) fn lent_head(layers: &[PathBuf]) -> Option<CommitId> {
    let head = read_plain(layers, b"HEAD")?;
    match head.trim_ascii().strip_prefix(b"ref: ") {
        Some(branch) => read_ref(layers, branch),
        None => ObjectId::parse(head.trim_ascii()).map(CommitId),
    }
}

/// Reads the ref `name` in a git dir that keeps its refs in files.
pub(super) fn read_ref(layers: &[PathBuf], name: &[u8]) -> Option<CommitId> {
    let read = |name: &[u8]| read_plain(layers, name);
    let packed = || {
        let refs = read(b"packed-refs")?;
        let mut refs = refs.lines().filter_map(|line| line.split_once_str(" "));
        refs.find(|(_, packed)| *packed == name).map(|(id, _)| id.to_vec())
    };
    ObjectId::parse(read(name).or_else(packed)?.trim_ascii()).map(CommitId)
}

/// Makes sure that `links` has a symlink to `folder`, and returns that link.
fn link_to(folder: &Path, links: &Path) -> Result<PathBuf> {
    let link = links.join(short_name(folder.as_os_str().as_bytes()));
    if link.symlink_metadata().is_err() {
        fs::own_dir(links)?;
        std::os::unix::fs::symlink(folder, &link).at("create", &link)?;
    }
    Ok(link)
}
