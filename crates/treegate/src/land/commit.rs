//! Making commits of changes that have landed as files. No file is touched: the branch and the
//! index move, through the same journal as in a landing.

use super::Turn;
use super::journal::{Intent, Journal, RefMove};
use crate::error::{Error, Result, listed};
use crate::event::Emit;
use crate::fs::{self, fault};
use crate::git::{Author, Head, Repo};
use crate::history::Landing;
use crate::ids::{CommitId, TreeId};
use crate::path::RepoPath;

/// The commit that is to be made of one landing.
pub(crate) struct Planned {
    pub landing: Landing,
    pub tree: TreeId,
    pub message: String,
}

/// The commits to make on `head`, in order: one for each landing, unless HEAD has that change already.
pub(crate) fn plan_commits(
    repo: &Repo,
    head: &CommitId,
    landed: Vec<(Landing, String)>,
    events: &dyn Emit,
) -> Result<Vec<Planned>> {
    let mut old = repo.tree_of(head)?;
    let mut plan = Vec::new();
    for (landing, message) in landed {
        let change = [repo.tree_of(&landing.before)?, repo.tree_of(&landing.after)?];
        let run = &landing.run;
        // Later commits may have changed the same lines, so a merge could not tell this.
        let is_in_head = |it| repo.is_ancestor(it, head).unwrap_or(false);
        let tree = match landing.committed.as_ref().is_some_and(is_in_head) {
            true => old.clone(),
            false => repo.merge_trees(&change[0], &old, &change[1]).map_err(|error| {
                error.because(format!("run {run} builds on edits that are not committed"))
            })?,
        };
        if tree == old {
            events.warn(format!("HEAD has the change of run {run} already, so it gets no commit"));
            continue;
        }
        old = tree.clone();
        plan.push(Planned { landing, tree, message });
    }
    Ok(plan)
}

impl Turn<'_> {
    /// Makes the commits that were planned for `head`.
    pub fn commit(
        &self,
        head: Head,
        plan: Vec<Planned>,
        author: Author,
        events: &dyn Emit,
    ) -> Result<()> {
        let _armed = fault::arm();
        let result = self.try_to_commit(head, plan, author, events);
        self.clear_unless_journalled();
        result
    }

    fn try_to_commit(
        &self,
        head: Head,
        plan: Vec<Planned>,
        author: Author,
        events: &dyn Emit,
    ) -> Result<()> {
        let repo = &self.site.repo;
        let moved = || Error::refused("HEAD moved meanwhile, so nothing was committed; try again");
        repo.refuse_if_mid_operation()?;
        if repo.head()? != head {
            return Err(moved());
        }
        let mut new = head.commit.clone();
        let mut landings = Vec::new();
        let mut steps = Vec::new();
        for Planned { landing, tree, message } in plan {
            let old = repo.tree_of(&new)?;
            new = repo.commit(&tree, &[new], &message, author)?;
            steps.push((landing.run.clone(), [old, tree]));
            landings.push(Landing { committed: Some(new.clone()), ..landing });
        }
        let Some(last) = landings.last() else { return Ok(()) };
        let intent = Intent { treegate_run: last.run.clone(), worktree: self.site.worktree_name() };
        fs::replace_json(&self.intent_file(), &intent)?;
        fs::sync_all(&[self.intent_file(), self.dir.clone()])?;
        self.take_index_lock(repo)?;

        let staged = self.snapshot(repo)?.index_tree;
        let index = steps.iter().try_fold(staged.clone(), |index, (run, change)| {
            with_change(repo, &index, change, events).map_err(|error| {
                error.because(format!("what you have staged does not fit with run {run}"))
            })
        })?;
        repo.sync_objects()?;
        let name = head.moving_ref();
        let old = Some(head.commit);
        let ref_move = RefMove { name, old, new, with_index: true, staged: Some([staged, index]) };
        let journal = Journal::new(landings, Some(ref_move), Vec::new(), false);
        self.carry_out(&journal, events)?.map_err(|_| moved())
    }
}

/// What the index is to hold once the change from `old` to `new` is committed.
fn with_change(
    repo: &Repo,
    index: &TreeId,
    [old, new]: &[TreeId; 2],
    events: &dyn Emit,
) -> Result<TreeId> {
    let paths = match repo.merge_trees(old, index, new) {
        Err(Error::Conflict { paths, .. }) => paths,
        merged => return merged,
    };
    events.warn(format!(
        "what you have staged overlaps the committed lines and is left as it is. It may lack the run's change, which \
         `git commit` would then take back, so check `git diff --cached` for{}",
        listed(&paths)
    ));
    let stays: Vec<_> = paths.iter().map(|it| RepoPath::from_path(it)).collect();
    let before = repo.entries(old, &stays)?;
    repo.merge_trees(old, index, &repo.edit(new, stays.iter().map(|it| (it, before.get(it))))?)
}
