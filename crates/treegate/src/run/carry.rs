//! Bringing earlier work to a worker: it is merged onto today's base, and conflicts become markers.

use std::collections::BTreeSet;

use super::capture::commit_on;
use super::frozen::Frozen;
use super::{change, generate};
use crate::candidate::Contested;
use crate::error::Result;
use crate::git::{Author, Conflict, Merged, Repo, UNCOMMITTED};
use crate::history::Work;
use crate::ids::{CommitId, RunId, TreeId};
use crate::path::RepoPath;
use crate::pool::{Carried, Rebase};

/// What an attempt goes on from.
#[derive(Clone)]
pub(crate) struct Earlier {
    /// Whose work it is.
    pub run: RunId,
    /// It is `None` if there is nothing to carry, and the worker starts from the base alone.
    pub work: Option<Work>,
    /// The message that a commit of that work would have had.
    pub message: Option<String>,
    /// Why it did not land.
    pub reason: String,
    pub resolver: Resolver,
}

/// Who deals with the conflicts between earlier work and today's base.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Resolver {
    /// A retry, an agent or a library's caller, which nobody watches.
    Worker,
    /// The user, with a command or in a shell.
    User,
    /// The same command, which `continue` runs again, and which may know nothing of conflicts.
    Rerun,
    /// Nobody: the work is not carried, and the worker makes its change once more.
    Afresh,
}

/// Earlier work, as a worker finds it on today's base.
#[derive(Default)]
pub(super) struct Brought {
    pub carried: Option<Carried>,
    pub rebase: Option<Rebase>,
    /// The generated files that both sides had edited.
    pub remade: Vec<RepoPath>,
}

impl Earlier {
    /// A generated file that can be made again gets no markers. That is done at once if nothing else is in conflict.
    pub(super) fn bring_to(&self, run: &Frozen, base: &CommitId) -> Result<Brought> {
        let repo = run.repo();
        let mut earlier = self.clone();
        let mut remade = Vec::new();
        let watch = (run.events(), run.cancel());
        let is_upstream = earlier.work.as_ref().is_some_and(Work::is_only_upstream);
        if let Some(work) = &mut earlier.work {
            *work = change::to_carry(run, work.clone())?;
            let [old, tip, own] = [&work.base, base, &work.capture].map(|it| repo.tree_of(it));
            let generated = run.config.generated_paths();
            let own = own?;
            if let Some(contested) = Contested::find(repo, &generated, [&old?, &tip?, &own])? {
                let kept = generate::to_merge(run, (&work.base, &own), &contested, watch)?;
                work.capture = commit_on(run.repo(), &work.base, &kept)?;
                remade = contested.paths;
            }
        }
        let mut carried = earlier.onto(repo, base, run.destination.keeps_commits())?;
        if let Some(Carried { commit, conflicts, .. }) = &mut carried
            && conflicts.is_empty()
            && !remade.is_empty()
        {
            match generate::remake(run, (base, &repo.tree_of(commit)?), &remade, watch)? {
                Ok(made) => *commit = commit_on(run.repo(), base, &made.tree)?,
                Err(failure) => run.events().warn(generate::describe(&failure)),
            }
        }
        Ok(Brought { carried, rebase: earlier.rebase(is_upstream), remade })
    }

    fn rebase(&self, is_upstream: bool) -> Option<Rebase> {
        let Work { base, capture, dropped, .. } = self.work.clone()?;
        Some(Rebase {
            base,
            capture,
            dropped,
            is_by_hand: self.resolver == Resolver::User,
            is_upstream,
        })
    }

    fn onto(&self, repo: &Repo, base: &CommitId, keeps_commits: bool) -> Result<Option<Carried>> {
        let Some(work) = self.work.as_ref().filter(|_| self.resolver != Resolver::Afresh) else {
            return Ok(None);
        };
        let [old, tip, capture] = [&work.base, base, &work.capture].map(|it| repo.tree_of(it));
        let trees = [&old?, &tip?, &capture?];
        let Merged { tree, mut conflicts } = repo.merge_with_markers(trees, &self.run)?;
        for open in still_open(repo, work, trees)? {
            match conflicts.iter_mut().find(|it| it.path == open.path) {
                // The markers that the work has from before must not pass for its own text.
                Some(new) => {
                    new.harmless_markers = new.harmless_markers.min(open.harmless_markers);
                    new.stages[2] = open.stages[2].clone().or(new.stages[2].take());
                }
                None if has_moved(repo, &open, [trees[2], &tree])? => {}
                None => conflicts.push(open),
            }
        }
        if !work.unresolved.is_empty() {
            repo.add_strayed_markers(&mut conflicts, [trees[1], &tree])?;
        }
        let parent = std::slice::from_ref(base);
        let message = format!("treegate: the work of run {}", self.run);
        // Where it can, the worker goes on from its own last commit.
        let mut heads = if keeps_commits { work.heads.clone() } else { Vec::new() };
        let is_ahead =
            matches!(&heads[..], [head] if work.base == *base || repo.is_ancestor(base, head)?);
        Ok(Some(Carried {
            head: heads.pop_if(|_| is_ahead),
            heads,
            commit: repo.commit(&tree, parent, &message, Author::Treegate)?,
            conflicts,
            is_rerun: self.resolver == Resolver::Rerun,
        }))
    }
}

/// Whether the merge has taken the file away, as it does when the tip has renamed it.
fn has_moved(repo: &Repo, conflict: &Conflict, [capture, merged]: [&TreeId; 2]) -> Result<bool> {
    let has = |tree| repo.entries(tree, [&conflict.path]).map(|it| !it.is_empty());
    Ok(has(capture)? && !has(merged)?)
}

/// What was wrong with `work` before. Its tree does not show that, so a clean merge would hide it.
fn still_open(repo: &Repo, work: &Work, trees: [&TreeId; 3]) -> Result<Vec<Conflict>> {
    let ([old, tip, capture], mut open) = (trees, work.unresolved.clone());
    for Conflict { path, stages: [_, ours, _], .. } in &mut open {
        // Taking "our" version must not take back what the tip has gained since.
        let [then, now] =
            [old, tip].map(|it| repo.entries(it, [&*path]).map(|mut it| it.remove(&*path)));
        if *ours == then? {
            *ours = now?;
        }
    }
    let Some(flaw) = &work.flaw else { return Ok(open) };
    let mut doubted: BTreeSet<_> = flaw.paths.iter().cloned().collect();
    // The flaw may be that the worker dropped the user's uncommitted edits.
    if let Some(head) = repo.parent_if_begun(&work.base, UNCOMMITTED)? {
        doubted.extend(repo.diff(Some(&repo.tree_of(&head)?), old)?.into_iter().map(|it| it.path));
    }
    for edit in repo.diff(Some(old), capture)?.iter().filter(|it| doubted.contains(&it.path)) {
        let description = format!("{} has to be checked, because {}", edit.path, flaw.reason);
        open.push(repo.conflict_at(&edit.path, description, trees)?);
    }
    Ok(open)
}
