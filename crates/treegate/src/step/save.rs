//! Stage 5: a slot's files become a commit at the run's ref, for a live run and a dead one alike.

use crate::error::{Error, Result};
use crate::fs::{self, Stat};
use crate::git::{Author, RefName};
use crate::history::{Flaw, Record, Work};
use crate::ids::{CommitId, RunId};
use crate::pool::{Lease, State};
use crate::site::Site;
use crate::snapshot::Placed;

pub(super) struct Saved {
    pub work: Work,
    /// The worker's own last commit, if it made any.
    pub worker_head: Option<CommitId>,
}

/// Saves the work in a leased slot durably. If that fails, the files are moved to where they stay,
/// and the error says where. Either way the slot is then free to go back to the pool.
pub(super) fn save_work(
    site: &Site,
    lease: &mut Lease,
    run: &RunId,
    base: &CommitId,
    placed: &Placed,
) -> Result<Saved> {
    let error = match capture(site, lease, run, base, placed) {
        Ok(saved) => return lease.enter(State::InUse(run.clone())).map(|()| saved),
        Err(error) => error,
    };
    if Stat::of(lease.path()).is_none_or(|stat| stat.kind != fs::Kind::Folder) {
        lease.destroy()?;
        return Err(Error::worktree(
            lease.path(),
            "the worktree was removed while the step ran, so it has no work to save",
        ));
    }
    // Where even a rename fails, the slot stays marked as unsaved and is never reused.
    let place = lease.set_aside(run).unwrap_or_else(|_| lease.path().to_owned());
    Err(match error {
        Error::Rejected { paths, reason, report } => Error::Rejected {
            paths,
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
    base: &CommitId,
    placed: &Placed,
) -> Result<Saved> {
    let (repo, name) = (&site.repo, RefName::run(run));
    let (tree, flaw) = lease.mirror.capture(placed)?;
    let flaw = flaw.or_else(|| unmerged(site, lease));
    let worker_head =
        repo.commit_of(lease.registration()).ok().flatten().filter(|head| head != base);
    // The worker's commits and earlier attempts stay reachable as further parents.
    let mut parents = vec![base.clone()];
    parents.extend(worker_head.clone());
    parents.extend(repo.find(&name)?.filter(|earlier| !parents.contains(earlier)));
    let capture =
        repo.commit(&tree, &parents, &format!("treegate: run {run}"), Author::Treegate)?;
    repo.set_ref(&name, &capture)?;
    let head = repo.head().map_or(base.clone(), |head| head.commit);
    fs::sync_all(&[repo.object_files(&[&head, base, &capture])?, repo.ref_files(&name)].concat())?;
    Ok(Saved { work: Work { base: base.clone(), capture, flaw }, worker_head })
}

/// Files with conflict markers look like any others; only the worker's index knows.
fn unmerged(site: &Site, lease: &Lease) -> Option<Flaw> {
    let index = lease.registration().git_dir.join("index");
    let time = |path: &std::path::Path| {
        path.symlink_metadata().ok().filter(|it| it.is_file())?.modified().ok()
    };
    if Some(time(&index)?) == time(&lease.mirror.index_file()) {
        return None;
    }
    let mut paths = site.repo.index(&index, lease.path()).unmerged().ok()?;
    paths.dedup();
    Flaw::if_any("the worker left unmerged paths", paths)
}

impl Record {
    pub(super) fn set_work(&mut self, site: &Site, work: Work) -> Result<()> {
        let repo = &site.repo;
        let trees = (repo.tree_of(&work.base)?, repo.tree_of(&work.capture)?);
        self.report.git_ref = Some(RefName::run(&self.report.run).as_str().to_owned());
        self.work = Some(work);
        self.report.changes = repo.changes(&trees.0, &trees.1)?;
        Ok(())
    }
}
