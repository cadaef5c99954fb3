//! The commits that a worker has made, on their way to a branch.
//!
//! They stay as they are where they can. A base branch that they merge is *upstream*: what it brings is gated with
//! the change, but is not the worker's doing. Every other commit is vetted.

use super::alone::alone;
use super::frozen::Frozen;
use super::known_refs::KnownRefs;
use crate::candidate::Rules;
use crate::error::{Error, Result};
use crate::git::{Node, UNCOMMITTED};
use crate::history::{ChangeKind, Work};
use crate::ids::CommitId;

/// Fits `work` to the run's branch. For any other target it only keeps the commits on record.
pub(super) fn fit(run: &Frozen, mut work: Work) -> Result<Work> {
    let (repo, to) = (run.repo(), &run.destination);
    let recorded = std::mem::take(&mut work.upstream);
    if work.kind != ChangeKind::Work || work.heads.is_empty() && to.base.is_none() {
        return Ok(work);
    }
    let KnownRefs { mut trunks, users, .. } = run.known_refs()?;
    // The refs may since have been moved by the very worker that made this work.
    if run.request.worker().is_none() && to.base.is_none() {
        trunks = recorded;
    }
    let known = [&trunks[..], std::slice::from_ref(&work.base)].concat();
    let mut own = repo.series(&work.heads, &known)?;
    if to.base.is_none() {
        let unpushed = repo.unpushed(&users)?;
        work.borrowed
            .extend(own.iter().map(|it| it.commit.clone()).filter(|it| unpushed.contains(it)));
    }
    if !to.keeps_commits() {
        return Ok(work);
    }
    let tip = run.tip(run.cancel())?.head.commit;
    own = repo.series(&work.heads, &[known, vec![tip.clone()]].concat())?;
    let is_on_branch = repo.is_ancestor(&work.base, &tip)?;
    if is_on_branch {
        let is_own = |commit: &&CommitId| own.iter().any(|it| it.commit == **commit);
        for start in
            own.iter().flat_map(|it| &it.parents).chain(&work.heads).filter(|it| !is_own(it))
        {
            if !repo.is_ancestor(start, &tip)? {
                work.upstream.push(start.clone());
            }
        }
        work.upstream = repo.without_ancestors(&work.upstream)?;
    }
    // Such commits stay as they are, so that the conflict is found again.
    if let Some(conflict) = private_conflict(run, &own)? {
        return if is_on_branch { Ok(work) } else { Err(conflict) };
    }
    let has_tip = matches!(&work.heads[..], [head] if repo.is_ancestor(&tip, head)?);
    if !is_on_branch || work.upstream.is_empty() && !has_tip && work.base != tip {
        match repo.replay(&own, &tip)?.filter(|_| own.iter().all(|it| !it.parents.is_empty())) {
            Some(last) => work.heads = Vec::from_iter(Some(last).filter(|it| *it != tip)),
            // The landing joins them to the branch with a merge.
            None if is_on_branch => {}
            None => work.heads.clear(),
        }
    }
    match to.base {
        Some(_) if is_on_branch => Ok(Work { is_public: true, ..work }),
        Some(_) => alone(run, work, &own, &tip),
        None => Ok(work),
    }
}

/// The commits that the work is to bring to the branch, apart from those upstream.
pub(super) fn own(run: &Frozen, work: &Work) -> Result<Vec<Node>> {
    if !run.destination.keeps_commits() || work.heads.is_empty() {
        return Ok(Vec::new());
    }
    let known = [&work.upstream[..], &[run.tip(run.cancel())?.head.commit]].concat();
    run.repo().series(&work.heads, &known)
}

/// Why one of the worker's `own` commits must not be on the branch, even if a later one takes it back.
pub(super) fn rejection(run: &Frozen, own: &[Node], rules: &Rules) -> Result<Option<Error>> {
    let repo = run.repo();
    for node in own {
        let [before, after] = repo.own_change(node)?;
        match rules.check(repo, &before, &after) {
            Err(mut error @ Error::Rejected { .. }) => {
                if let Error::Rejected { reason, .. } = &mut error {
                    *reason = format!("{}, {reason}", place(&node.commit));
                }
                return Ok(Some(error));
            }
            result => result?,
        }
    }
    Ok(None)
}

/// The conflict of work that has merged a commit which the user has not pushed. It gets no retry, since a worker
/// might only squash that commit.
pub(super) fn private_conflict(run: &Frozen, own: &[Node]) -> Result<Option<Error>> {
    let reason = |commit: CommitId| {
        format!(
            "the worker has merged your unpushed commit {:.10}, which treegate never publishes; push that first, or start the task again",
            commit.as_str()
        )
    };
    Ok(private_commit(run, own)?.map(|it| Error::conflict(reason(it), [])))
}

/// How the reason for a rejection begins.
pub(super) fn place(commit: &CommitId) -> String {
    format!("in commit {:.10}, which has to be rewritten or squashed", commit.as_str())
}

/// One of the `own` commits that is really the user's, and would be published.
fn private_commit(run: &Frozen, own: &[Node]) -> Result<Option<CommitId>> {
    if run.destination.base.is_none() || own.is_empty() {
        return Ok(None);
    }
    let repo = run.repo();
    let known = run.known_refs()?;
    let mut users = repo.unpushed(&known.users)?;
    users.extend(known.beside_landings);
    for Node { commit, .. } in own {
        if users.contains(commit) || repo.parent_if_begun(commit, UNCOMMITTED)?.is_some() {
            return Ok(Some(commit.clone()));
        }
    }
    Ok(None)
}
