//! Step 1: every touched path holds what the tip says, and nothing of the user's is in the way.

use std::collections::BTreeSet;

use super::journal::Swap;
use super::{Request, Stale, Tip, Turn};
use crate::error::{Error, Result};
use crate::fs::{Content, Dir, FileKind};
use crate::git::{Difference, Repo};
use crate::history::Target;
use crate::path::RepoPath;
use crate::snapshot::files_within;

pub(super) struct Checked {
    pub tip: Tip,
    pub differences: Vec<Difference>,
    /// One for each difference, with its new content still to be filled in.
    pub swaps: Vec<Swap>,
    pub ungated: Vec<RepoPath>,
}

impl Turn<'_> {
    pub(super) fn check_request(&self, request: &Request<'_>) -> Result<Result<Checked, Stale>> {
        let (repo, parts) = (&self.site.repo, request.parts);
        let before = parts[0].change.before();
        let differences = repo.diff(Some(before), parts[parts.len() - 1].change.after())?;
        // Read before the tip is, so that what is later displaced can be held against bytes that
        // the tip vouched for.
        let mut swaps = Vec::new();
        if !matches!(request.target, Target::Ref { .. }) {
            let top = Dir::open(&repo.work_tree)?;
            for Difference { path, old, .. } in &differences {
                let old = if old.is_some() { Content::at(&top, path)? } else { Content::Absent };
                swaps.push(Swap { path: path.clone(), old, new: Content::Absent });
            }
        }
        let tip = self.tip_for(request.target, &differences)?;
        let moved: Vec<_> =
            repo.diff(Some(before), &tip.tree)?.into_iter().map(|it| it.path).collect();
        let touched: BTreeSet<_> = differences.iter().map(|it| &it.path).collect();
        let edited: Vec<_> = moved.iter().filter(|path| touched.contains(path)).cloned().collect();
        let judged = &request.judged.head;
        let only_advanced = || {
            Ok(tip.head.branch == judged.branch
                && repo.is_ancestor(&judged.commit, &tip.head.commit)?)
        };
        // A verdict is about a tree, so it outlives a move of HEAD that changes no file.
        if !moved.is_empty() {
            if *request.target != Target::Files {
                return Ok(Err(Stale::HeadMoved));
            } else if !edited.is_empty() {
                return Ok(Err(Stale::Edited(edited)));
            } else if tip.head != *judged
                && !(request.tolerate_commits && (only_advanced() as Result<bool>)?)
            {
                return Ok(Err(Stale::HeadMoved));
            }
        }
        tip.admits(repo, request.target, &differences)?;
        Ok(Ok(Checked { tip, differences, swaps, ungated: moved }))
    }
}

impl Tip {
    /// Whether the checkout, as it is now, can take `differences`.
    pub fn admits(&self, repo: &Repo, target: &Target, differences: &[Difference]) -> Result<()> {
        let Some(files) = &self.files else { return Ok(()) };
        if let Some(operation) = repo.operation_in_progress()? {
            return Err(Error::refused(format!(
                "the checkout is in the middle of a {operation}; finish it or run `git {operation} --abort`"
            )));
        }
        let conflict_on = |reason: &str, paths: BTreeSet<RepoPath>| {
            if paths.is_empty() { Ok(()) } else { Err(Error::conflict(reason, &paths)) }
        };
        if *target == Target::Commit {
            let paths = || differences.iter().map(|it| &it.path);
            let (saved, in_index) =
                (repo.entries(&files.tree, paths())?, repo.entries(&files.index_tree, paths())?);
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
