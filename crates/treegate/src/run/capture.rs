//! A slot's files become a commit at the run's ref, for a live run and a dead one alike.

use super::dropped::dropped;
use crate::error::{Error, Result, listed};
use crate::fs::{self, Stat};
use crate::git::{
    Author, IndexEntry, RefName, Registration, Repo, UNCOMMITTED, lent_commits, lent_head,
};
use crate::history::{ChangeKind, Flaw, Work};
use crate::ids::{CommitId, RunId, TreeId};
use crate::path::RepoPath;
use crate::pool::{Carried, Lease, Rebase, SlotState};
use crate::site::Site;
use crate::snapshot::Placed;

pub(super) struct Saved {
    pub work: Work,
    /// The worker's own last commit, if it made any.
    pub worker_head: Option<CommitId>,
    /// What the user should know about work that is saved elsewhere.
    pub warnings: Vec<String>,
}

/// What a worker found in its slot.
#[derive(Clone, Copy)]
pub(super) struct Start<'a> {
    pub base: &'a CommitId,
    pub placed: &'a Placed,
    pub carried: Option<&'a Carried>,
    pub rebase: Option<&'a Rebase>,
}

/// Saves the work in a leased slot durably. If that fails, the files are moved to where they stay,
/// and the error says where. Either way the slot is then free to go back to the pool.
pub(super) fn save_work(
    site: &Site,
    lease: &mut Lease,
    run: &RunId,
    start: Start<'_>,
) -> Result<Saved> {
    let error = match capture(site, lease, run, start) {
        Ok(saved) => return lease.enter(SlotState::InUse(run.clone())).map(|()| saved),
        Err(error) => error,
    };
    if Stat::of(lease.path()).is_none_or(|stat| stat.kind != fs::FileKind::Folder) {
        lease.destroy()?;
        return Err(Error::worktree(
            lease.path(),
            "the worktree was removed while the step ran, so it has no work to save",
        ));
    }
    // Where even a rename fails, the slot stays marked as unsaved and is never reused.
    let place = lease.set_aside(run).unwrap_or_else(|_| lease.path().to_owned());
    Err(match error {
        Error::Rejected { paths, reason, can_be_allowed, report } => Error::Rejected {
            paths,
            can_be_allowed,
            reason: format!("the step's files are kept in {}, because {reason}", place.display()),
            report,
        },
        error => Error::worktree(
            &place,
            format!(
                "the step's files are kept in this folder, because they could not be saved: {error}"
            ),
        ),
    })
}

fn capture(
    site: &Site,
    lease: &mut Lease,
    run: &RunId,
    Start { base, placed, carried, rebase }: Start<'_>,
) -> Result<Saved> {
    let repo = &site.repo;
    let name = RefName::run(run);
    let (files, conflicts) = carried.map_or((base, &[][..]), |it| (&it.commit, &it.conflicts));
    // A worker can resolve these conflicts by editing the files alone, without `git add`.
    let mut index = worker_index(site, lease);
    let is_carried =
        |it: &mut IndexEntry| it.unmerged && conflicts.iter().any(|c| c.path == it.path);
    let unmerged = index.extract_if(.., is_carried).map(|it| it.path).collect();
    let (mut tree, mut flaw) = lease.capture(files, placed, &index)?;
    let is_rerun = carried.is_some_and(|it| it.is_rerun);
    let unresolved =
        repo.unresolved(conflicts, [&repo.tree_of(files)?, &tree], &unmerged, is_rerun)?;
    let (worker_head, made) = workers_commits(repo, lease, base)?;
    if let Some(worker_head) = &worker_head {
        match with_users_edits(repo, &lease.git(), base, worker_head, &tree)? {
            Ok(mended) => tree = mended,
            Err(found) => flaw = flaw.or(Some(found)),
        }
    }
    let mut warnings = lease.mirror.take_warnings();
    let mut dropped = match rebase {
        Some(it) if it.is_upstream => dropped(
            site,
            &Rebase { capture: base.clone(), ..it.clone() },
            &it.capture,
            carried,
            &tree,
        )?,
        Some(it) => dropped(site, it, base, carried, &tree)?,
        None => Vec::new(),
    };
    let heads: Vec<_> =
        carried.into_iter().flat_map(|it| &it.heads).chain(&worker_head).cloned().collect();
    if let Some(rebase) = rebase.filter(|it| it.is_by_hand) {
        let chosen =
            dropped.extract_if(.., |new| rebase.dropped.iter().all(|it| it.path != new.path));
        let chosen: Vec<_> =
            chosen.filter(|_| unresolved.is_empty()).map(|it| it.path.to_path_buf()).collect();
        warnings.extend((!chosen.is_empty()).then(|| {
            format!(
                "the worker kept its own side, and `treegate undo` would bring the other back{}",
                listed(&chosen)
            )
        }));
    }
    let is_left = |it: &&CommitId| {
        !repo.is_ancestor(it, worker_head.as_ref().unwrap_or(base)).unwrap_or(true)
    };
    if let Some(left) = made.iter().filter(|_| lease.is_lent()).find(is_left) {
        warnings.push(format!("the worker left commits behind that are no part of its change, such as {left}; {name} keeps them"));
    }
    // The worker's commits, even those it left, and earlier attempts stay reachable as further parents.
    let mut parents = vec![base.clone()];
    for commit in heads.iter().cloned().chain(repo.find(&name)?).chain(made) {
        if !parents.contains(&commit) && parents.len() < 100 {
            parents.push(commit);
        }
    }
    repo.require_change(&repo.tree_of(base)?, &tree)?;
    let capture = commit_at_ref(repo, run, &tree, &parents)?;
    Ok(Saved {
        work: Work {
            flaw,
            unresolved,
            dropped,
            heads,
            ..Work::new(base.clone(), capture, ChangeKind::Work)
        },
        worker_head,
        warnings,
    })
}

/// The worker's HEAD if that has moved, and all the commits that it made. Those of a confined
/// worker are fetched from its own repository.
fn workers_commits(
    repo: &Repo,
    lease: &Lease,
    base: &CommitId,
) -> Result<(Option<CommitId>, Vec<CommitId>)> {
    if !lease.is_lent() {
        let head = repo.commit_of(lease.registration()).ok().flatten();
        return Ok((head.filter(|head| head != base), repo.commits_made_in(lease.registration())));
    }
    let is_taken = |commit: &CommitId| repo.take_back(lease.path(), commit, base).unwrap_or(false);
    let head = lent_head(&[lease.git().git_dir]).filter(|head| head != base).filter(is_taken);
    Ok((head, lent_commits(lease.path()).into_iter().filter(is_taken).collect()))
}

/// Makes a capture and points the run's ref at it, durably. The first parent is the base.
pub(super) fn commit_at_ref(
    repo: &Repo,
    run: &RunId,
    tree: &TreeId,
    parents: &[CommitId],
) -> Result<CommitId> {
    let capture = repo.commit(tree, parents, &format!("treegate: run {run}"), Author::Treegate)?;
    repo.keep(&RefName::run(run), &capture).map(|()| capture)
}

/// The entries of the worker's index. There are none if it left the index alone, or ruined it.
fn worker_index(site: &Site, lease: &Lease) -> Vec<IndexEntry> {
    let index = lease.git().git_dir.join("index");
    let time = |path: &std::path::Path| {
        path.symlink_metadata().ok().filter(|it| it.is_file())?.modified().ok()
    };
    if time(&index).is_none_or(|changed| Some(changed) == time(&lease.mirror.index_file())) {
        return Vec::new();
    }
    // Git does not sync every index that it writes, and this one stays until the slot's next use.
    let _ = fs::sync_all(std::slice::from_ref(&index));
    site.repo.index(&index, lease.path()).entries().unwrap_or_default()
}

/// A worker that runs `git checkout -b fix main` leaves the commit that holds the user's
/// uncommitted edits. Their absence from its files is not its change, so they are put back.
fn with_users_edits(
    repo: &Repo,
    slot: &Registration,
    base: &CommitId,
    worker_head: &CommitId,
    tree: &TreeId,
) -> Result<Result<TreeId, Flaw>> {
    let Some(head) = repo.parent_if_begun(base, UNCOMMITTED)? else { return Ok(Ok(tree.clone())) };
    if repo.is_ancestor(base, worker_head)? {
        return Ok(Ok(tree.clone()));
    }
    let clean = repo.tree_of(&head)?;
    let edited = repo.tree_of(base)?;
    match repo.merge_trees(&clean, &edited, tree) {
        // After `git commit --amend` alone the edits are still there, and built on.
        Err(Error::Conflict { .. }) if repo.has_only_committed(slot) => Ok(Ok(tree.clone())),
        Err(Error::Conflict { paths, .. }) => Ok(Err(Flaw {
            reason: "the worker left the commit that has your uncommitted edits, and then changed"
                .to_owned(),
            paths: paths.iter().map(|path| RepoPath::from_path(path)).collect(),
        })),
        merged => merged.map(Ok),
    }
}

/// A commit of `tree` for a slot or a verdict. No ref is moved.
pub(super) fn commit_on(repo: &Repo, base: &CommitId, tree: &TreeId) -> Result<CommitId> {
    repo.commit(tree, std::slice::from_ref(base), "treegate: the work so far", Author::Treegate)
}
