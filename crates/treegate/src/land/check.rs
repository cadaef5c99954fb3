//! Step 1: every touched path holds what the tip says, and nothing of the user's is in the way.

use std::collections::BTreeSet;

use super::journal::{SubmoduleMove, Swap};
use super::{Stale, Turn};
use crate::candidate::{Part, Tip};
use crate::error::Result;
use crate::fs::{Content, Dir};
use crate::gate::Passed;
use crate::history::Target;
use crate::path::RepoPath;

pub(super) struct Checked {
    pub tip: Tip,
    /// There are none if the target has no files.
    pub parts: Vec<Part>,
    pub submodules: Vec<SubmoduleMove>,
    /// One for each file that differs, with its new content still to be filled in.
    pub swaps: Vec<Swap>,
    pub ungated: Vec<RepoPath>,
}

impl Turn<'_> {
    pub(super) fn check(
        &self,
        passed: &Passed,
        is_last_round: bool,
    ) -> Result<Result<Checked, Stale>> {
        let repo = &self.site.repo;
        let target = &passed.tip().target;
        let before = passed.changes()[0].vetted().before();
        let differences = repo.diff(Some(before), passed.own().vetted().after())?;
        // The files are read before the tip is. If the tip then shows no edit, these are the bytes
        // that the gates saw, and what the landing displaces can be compared with them.
        let mut swaps = Vec::new();
        let mut parts = Vec::new();
        if !matches!(target, Target::Ref { .. }) {
            let top = Dir::open(&repo.work_tree)?;
            parts = Part::all(repo, before, passed.own().vetted().after())?;
            for (part, file) in parts.iter().flat_map(|part| part.files().map(move |it| (part, it)))
            {
                let path = part.in_checkout(&file.path);
                let old =
                    if file.old.is_some() { Content::at(&top, &path)? } else { Content::Absent };
                swaps.push(Swap { path, old, new: Content::Absent });
            }
        }
        let tip = self.tip_for(target, &differences)?;
        let moved: Vec<_> =
            repo.diff(Some(before), &tip.tree)?.into_iter().map(|it| it.path).collect();
        let touched: BTreeSet<_> = differences.iter().map(|it| &it.path).collect();
        let edited: Vec<_> = moved.iter().filter(|path| touched.contains(path)).cloned().collect();
        let judged = &passed.tip().head;
        let only_advanced = || {
            Ok(tip.head.branch == judged.branch
                && repo.is_ancestor(&judged.commit, &tip.head.commit)?)
        };
        for change in passed.changes().iter().map(|it| it.vetted().captured()) {
            if change.is_left_behind(repo, &tip.head)?
                || change.must_fast_forward && tip.head != *judged
            {
                return Ok(Err(Stale::HeadMoved));
            }
        }
        // A verdict is about a tree, so it outlives a move along the branch that changes no file.
        if !moved.is_empty() {
            if *target != Target::Files {
                return Ok(Err(Stale::HeadMoved));
            } else if !edited.is_empty() {
                return Ok(Err(Stale::Edited(edited)));
            } else if tip.head != *judged && !(is_last_round && (only_advanced() as Result<bool>)?)
            {
                return Ok(Err(Stale::HeadMoved));
            }
        }
        tip.admits(repo, &differences)?;
        let submodules = parts.iter().filter_map(|part| self.check_submodule(part).transpose());
        let submodules = submodules.collect::<Result<_>>()?;
        Ok(Ok(Checked { tip, parts, submodules, swaps, ungated: moved }))
    }
}
