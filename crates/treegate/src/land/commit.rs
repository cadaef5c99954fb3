//! Making commits of changes that have landed as files. No file is touched: the branch and the
//! index move, through the same journal as in a landing.

use super::Turn;
use super::journal::{Intent, Journal, RefMove};
use crate::error::{Error, Result, listed};
use crate::event::Emit;
use crate::fs::{self, fault};
use crate::git::{Author, Head, Repo};
use crate::history::Landing;
use crate::ids::{CommitId, RunId, TreeId};
use crate::path::RepoPath;

/// The commit that is to be made of one task.
pub(crate) struct Planned {
    /// Its latest run that has landed.
    pub run: RunId,
    pub landings: Vec<Landing>,
    pub tree: TreeId,
    pub message: String,
}

/// The commits to make on `head`, in order: one for each task's landings, unless HEAD has that change
/// already. Its message is made of those of the landings that add something.
pub(crate) fn plan_commits(
    repo: &Repo,
    head: &CommitId,
    tasks: &[Vec<(Landing, String)>],
    events: &dyn Emit,
) -> Result<Vec<Planned>> {
    let mut tree = repo.tree_of(head)?;
    let mut plan = Vec::new();
    let mut needless = Vec::new();
    for landed in tasks {
        let Some((Landing { run, .. }, _)) = landed.last() else { continue };
        let old = tree.clone();
        let mut messages = Vec::<&str>::new();
        let mut landings = Vec::new();
        // Later commits may have changed the same lines, so a merge could not tell this.
        let is_in_head = |it| repo.is_ancestor(it, head).unwrap_or(false);
        for (landing, message) in
            landed.iter().filter(|it| !it.0.committed.as_ref().is_some_and(is_in_head))
        {
            let change = [repo.tree_of(&landing.before)?, repo.tree_of(&landing.after)?];
            let merged = repo.merge_trees(&change[0], &tree, &change[1]).map_err(|error| {
                error.because(format!("run {} builds on edits that are not committed", landing.run))
            })?;
            if merged != tree && !messages.contains(&message.as_str()) {
                messages.push(message);
            }
            tree = merged;
            landings.push(landing.clone());
        }
        if tree == old {
            needless.push(run);
        } else {
            let message = messages.join("\n\n");
            plan.push(Planned { run: run.clone(), landings, tree: tree.clone(), message });
        }
    }
    for run in needless {
        events.warn(format!("HEAD has the change of run {run} already, so it gets no commit"));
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
        for Planned { run, landings: own, tree, message } in plan {
            let old = repo.tree_of(&new)?;
            new = repo.commit(&tree, &[new], &message, author)?;
            steps.push((run, [old, tree]));
            landings
                .extend(own.into_iter().map(|it| Landing { committed: Some(new.clone()), ..it }));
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
