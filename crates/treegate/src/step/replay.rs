//! The runs that have no worker: `apply`, `undo`, `merge`, `check` and `warm`.

use std::sync::Arc;

use super::ticket::{Change, ChangeKind};
use super::{Engine, Run, Step};
use crate::error::{Error, Result};
use crate::git::{Author, RefName};
use crate::history::{RunRecord, Target, Work};
use crate::ids::CommitId;
use crate::pool::Role;
use crate::report::{Land, Outcome, Report};

impl Engine {
    pub fn apply(self: &Arc<Self>, record: RunRecord, step: &Step) -> Result<Report> {
        let RunRecord { report, work, gates, message, items, .. } = record;
        let work =
            work.ok_or_else(|| Error::refused(format!("run {} has no work to apply", report.run)))?;
        let mut step = Step { gates: [gates, step.gates.clone()].concat(), items, ..step.clone() };
        step.message = step.message.or(message).or(Some(report.step.to_string()));
        if step.land.is_none() && step.branch.is_none() {
            (step.land, step.branch) = match report.land {
                // Held runs and an atomic pipeline's steps had no target of their own.
                Land::None | Land::Branch if report.branch.is_none() => (
                    Some(self.config()?.land)
                        .filter(|land| *land == Land::Commit)
                        .or(Some(Land::Files)),
                    None,
                ),
                land => (Some(land), report.branch.filter(|_| land == Land::Branch)),
            };
        }
        Run::begin(self, &step)?.replay(work, ChangeKind::Work)
    }

    pub fn undo(self: &Arc<Self>, record: &RunRecord, step: &Step) -> Result<Report> {
        let (site, run) = (&self.site, &record.report.run);
        let landing = site.history.landing(run)?.ok_or_else(|| {
            Error::refused(format!("run {run} did not land; if it was applied later, undo that run, which `treegate log` lists"))
        })?;
        let branch = match &landing.target {
            Target::Ref { name, .. } => Some(name.branch_name().ok_or_else(|| {
                Error::refused(format!("run {run} is part of an atomic pipeline; undo the run that landed the whole of it"))
            })?),
            Target::Commit if landing.worktree == site.worktree_name() && landing.branch != site.repo.head()?.branch => {
    let branch = landing.branch.map_or("a detached HEAD".to_owned(), |branch| format!("`{branch}`"));
    return Err(Error::refused(format!("run {run} landed on {branch}; switch to that to undo it")));
}
_ if landing.worktree == site.worktree_name() => None,
            _ => return Err(Error::refused(format!("run {run} landed in {}; undo it there", record.checkout))),
        };
        let message = format!("Undo {}\n\nThis reverts treegate run {run}.", record.report.step);
        let step = Step {
            land: Some(landing.target.mode()),
            branch: branch.map(str::to_owned),
            message: step.message.clone().or(Some(message)),
            no_gates: true,
            undoes: Some(run.clone()),
            ..step.clone()
        };
        let capture = site.repo.commit(
            &site.repo.tree_of(&landing.before)?,
            std::slice::from_ref(&landing.after),
            "treegate: undo",
            Author::Treegate,
        )?;
        Run::begin(self, &step)?
            .replay(Work { base: landing.after, capture, flaw: None }, ChangeKind::Undo)
    }

    pub fn merge(self: &Arc<Self>, branch: &RefName, squash: bool, step: &Step) -> Result<Report> {
        let repo = &self.site.repo;
        let capture = repo
            .find(branch)?
            .ok_or_else(|| Error::refused(format!("there is no branch `{branch}`")))?;
        let head = repo.head()?;
        if head.branch.as_ref() == Some(branch) {
            return Err(Error::refused(format!(
                "`{branch}` is the current branch; run this in the worktree that is to receive it"
            )));
        }
        let base = repo.merge_base(&head.commit, &capture)?;
        let base = base.ok_or_else(|| {
            Error::refused(format!("`{branch}` shares no history with the current branch"))
        })?;
        let message = if squash {
            repo.messages(&head.commit, &capture)?.join("\n\n")
        } else {
            format!("Merge branch '{branch}'")
        };
        let step = Step {
            land: Some(Land::Commit),
            branch: None,
            message: step.message.clone().or(Some(message)),
            ..step.clone()
        };
        Run::begin(self, &step)?
            .replay(Work { base, capture, flaw: None }, ChangeKind::Merge { squash })
    }

    pub fn check(self: &Arc<Self>, step: &Step) -> Result<Report> {
        let run = Run::begin(self, &Step { land: Some(Land::None), branch: None, ..step.clone() })?;
        let verdict = run.judge_tip().and_then(|reports| run.accept(reports));
        run.finish(verdict.map(|()| Outcome::Unchanged))
    }
}

impl Run {
    /// Lands everything from `base` to `tip`, for an atomic pipeline.
    pub fn land_commits(&self, base: CommitId, tip: CommitId) -> Result<Report> {
        self.replay(Work { base, capture: tip, flaw: None }, ChangeKind::Work)
    }

    /// Leases `workers` worker slots and a gate slot at once, and brings them to the base.
    pub fn warm(&self, workers: usize) -> Result<()> {
        let (base, extras, _) = self.base()?;
        let roles = std::iter::repeat_n(Role::Work, workers).chain([Role::Gate]);
        let mut leases =
            roles.map(|role| self.pool.lease(role, &self.id)).collect::<Result<Vec<_>>>()?;
        leases.iter_mut().try_for_each(|lease| {
            let preparation = self.preparation(extras, self, self.cancel());
            crate::event::stage(self, crate::Stage::Lease, || lease.prepare(&base, &preparation))
                .map(drop)
        })
    }

    /// Enters at stage 6 with work that is in the repository already.
    fn replay(&self, work: Work, kind: ChangeKind) -> Result<Report> {
        let site = &self.engine.site;
        let submit = || {
            site.repo.keep(&RefName::run(&self.id), &[&work.base, &work.capture])?;
            self.record().set_work(site, work.clone())?;
            self.save_record()?;
            if work.base == work.capture {
                return Ok(Outcome::Unchanged);
            }
            self.submit(&Change { kind, ..Change::of_work(&work)? })
        };
        self.finish(submit())
    }
}
