//! What `last` stands for: the latest run that a command can act on.

use super::find::{find_task, up_to_date, with_kept_files};
use super::next::Action;
use super::task::Task;
use super::undo::branch_to_undo_on;
use crate::error::Result;
use crate::history::{Criteria, RunRecord, Target};
use crate::report::{Outcome, RunKind};
use crate::runtime::Runtime;
use crate::site::Site;

/// What is to be done with a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// Looking at its change, or going on with it.
    Work,
    /// Landing its change.
    Apply,
    /// Taking back what it has landed.
    Undo,
    /// Making a commit of the files that it has landed.
    Commit,
    /// Taking it out of the inbox.
    Drop,
    /// Ending it.
    Stop,
}

pub(crate) fn find_run_for(runtime: &Runtime, run: &str, purpose: Purpose) -> Result<RunRecord> {
    Ok(find_task_for(runtime, run, purpose)?.latest().clone())
}

/// As [`find_task`]. If `last` fits no run, it is the latest of all, whose refusal will say why.
pub(crate) fn find_task_for(runtime: &Runtime, run: &str, purpose: Purpose) -> Result<Task> {
    let site = &runtime.site;
    // It is nearly always among the first few.
    for limit in [10, usize::MAX].into_iter().filter(|_| run == "last") {
        let undone = site.history.undone()?;
        // A record that cannot be read is an error, since it may be the one that is meant.
        for record in site.history.matching(&Criteria::default(), limit)? {
            let record = with_kept_files(runtime, up_to_date(site, record?, &undone)?);
            if purpose.fits(site, &record)? {
                return find_task(runtime, record.report.run.as_str());
            }
        }
    }
    find_task(runtime, run)
}

impl Purpose {
    fn fits(self, site: &Site, record: &RunRecord) -> Result<bool> {
        let report = &record.report;
        let is_about_a_change =
            !matches!(report.kind, RunKind::Check | RunKind::Warm | RunKind::Follow);
        let landing =
            || Ok(site.history.landing(&report.run)?.filter(|_| report.undone_by.is_none()));
        match self {
            Self::Work => Ok(is_about_a_change),
            Self::Apply => {
                let is_idle = report.outcome == Outcome::Unchanged && report.changes.is_empty();
                Ok(is_about_a_change && !is_idle)
            }
            Self::Undo => landing()
                .map(|it| it.is_some_and(|it| branch_to_undo_on(site, record, &it).is_ok())),
            Self::Commit => landing().map(|it| {
                it.is_some_and(|it| {
                    it.target == Target::Files
                        && it.worktree == site.worktree_name()
                        && it.committed.is_none()
                })
            }),
            Self::Drop => Ok(!record.is_decided && report.obstacle(Action::Drop).is_none()),
            Self::Stop => Ok(report.obstacle(Action::Stop).is_none()),
        }
    }
}
