//! What a change lands on, and whether the user's own work is in its way.

use std::collections::BTreeSet;

use crate::error::{Error, Result};
use crate::fs::{Dir, FileKind};
use crate::git::{Difference, Head, Repo};
use crate::history::Target;
use crate::ids::{CommitId, TreeId};
use crate::path::RepoPath;
use crate::snapshot::{Snapshot, files_within};

/// A target as it was at one moment.
pub(crate) struct Tip {
    pub target: Target,
    pub tree: TreeId,
    /// HEAD, or the branch's commit.
    pub head: Head,
    /// The checkout's files, for the targets that have any.
    pub files: Option<Snapshot>,
}

impl Tip {
    /// Uncommitted edits are a commit in a slot, so `git reset --hard` there cannot revert them.
    pub fn commit(&self, repo: &Repo) -> Result<CommitId> {
        repo.commit_of_files(&self.tree, &self.head.commit)
    }

    /// Whether the checkout, as it is now, can take `differences`.
    pub fn admits(&self, repo: &Repo, differences: &[Difference]) -> Result<()> {
        let (Some(files), target) = (&self.files, &self.target) else { return Ok(()) };
        repo.refuse_if_mid_operation()?;
        let conflict_on = |reason: &str, paths: BTreeSet<RepoPath>| {
            if paths.is_empty() { Ok(()) } else { Err(Error::conflict(reason, &paths)) }
        };
        if *target == Target::Commit {
            let paths = || differences.iter().map(|it| &it.path);
            let saved = repo.entries(&files.tree, paths())?;
            let in_index = repo.entries(&files.index_tree, paths())?;
            let dirty = |it: &&Difference| {
                [&saved, &in_index].iter().any(|side| side.get(&it.path) != it.old.as_ref())
            };
            conflict_on(
                "you have uncommitted edits to",
                differences.iter().filter(dirty).map(|it| it.path.clone()).collect(),
            )?;
            let added: BTreeSet<_> =
                differences.iter().filter(|it| it.old.is_none()).map(|it| &it.path).collect();
            let folders: BTreeSet<_> = added.iter().flat_map(|path| path.ancestors()).collect();
            // The index cannot hold a file and a folder of one name, and git would drop the user's.
            let in_index = repo
                .diff(Some(&self.tree), &files.index_tree)?
                .into_iter()
                .filter(|it| it.new.is_some())
                .map(|it| it.path);
            let clashes = |path: &RepoPath| {
                folders.contains(path) || path.ancestors().any(|folder| added.contains(&folder))
            };
            conflict_on("you have staged files in the way", in_index.filter(clashes).collect())?;
        }

        let top = Dir::open(&repo.work_tree)?;
        let deleted: BTreeSet<_> =
            differences.iter().filter(|it| it.new.is_none()).map(|it| &it.path).collect();
        let written = || differences.iter().filter(|it| it.new.is_some());
        let mut in_the_way = BTreeSet::new();
        for folder in written().flat_map(|it| it.path.ancestors()).collect::<BTreeSet<_>>() {
            let is_other =
                top.stat_path(&folder)?.is_some_and(|stat| stat.kind != FileKind::Folder);
            if is_other && !deleted.contains(&folder) || files.repositories.contains(&folder) {
                in_the_way.insert(folder);
            }
        }
        for added in written().filter(|it| it.old.is_none()) {
            let present = files_within(&top, &added.path)?.into_iter().map(|file| file.path);
            in_the_way.extend(present.filter(|path| !deleted.contains(path)));
        }
        conflict_on("untracked or ignored files of yours are in the way", in_the_way)?;

        let absent = |path: &&&RepoPath| {
            *target == Target::Files && top.stat_path(path).is_ok_and(|stat| stat.is_none())
        };
        conflict_on(
            "deleting files that your sparse checkout leaves out needs `--land commit`",
            deleted.iter().filter(absent).map(|path| (*path).clone()).collect(),
        )
    }
}
