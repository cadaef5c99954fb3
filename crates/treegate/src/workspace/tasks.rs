//! The tasks that are under way or need the user, each with what to do next.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::Serialize;

use super::RunStatus;
use crate::action::{Action, NextAction, Task, uncommitted};
use crate::error::Result;
use crate::history::RunRecord;
use crate::ids::{RunId, StepId};
use crate::report::{Land, Outcome, Report, RunKind, words};
use crate::site::Site;

words!(
    /// Why a task is listed.
    TaskState {
        /// One of its runs is alive.
        Running = "running",
        /// Its agent has answered and changed nothing, while nobody was there.
        Question = "question",
        /// Its change has passed, and awaits review.
        Held = "held",
        /// Its change has not landed.
        Failed = "failed",
        /// Its change is in the checkout's files, and in no commit.
        Uncommitted = "uncommitted",
        /// Its change is pushed, and is not known to be merged.
        PullRequest = "pull_request",
    }
);

/// A task in one state. One whose follow-up has failed can be listed as `uncommitted` too.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TaskStatus {
    /// The name of its runs.
    pub name: StepId,
    /// False if that name now stands for a later task, so that only its ids reach this one.
    pub has_name: bool,
    /// Why it is listed.
    pub state: TaskState,
    /// The runs that are in that state, oldest first. Only `uncommitted` can have several.
    pub in_state: Vec<RunId>,
    /// All of its runs, oldest first.
    pub runs: Vec<RunId>,
    /// How many files the runs in that state have changed.
    pub files: usize,
    /// What all of them have cost in US dollars, if an agent has reported that.
    pub cost: Option<f64>,
    /// The likeliest thing to do.
    pub next: NextAction,
    /// The report of the latest run in that state.
    #[serde(skip)]
    pub report: Report,
}

/// In the order of the states, and oldest first within each.
pub(super) fn list(
    site: &Site,
    live: &[(RunRecord, RunStatus)],
    inbox: &[RunRecord],
) -> Result<Vec<TaskStatus>> {
    let mut all = Vec::new();
    for (record, _) in live {
        all.push(describe(site, record, TaskState::Running)?);
    }
    for record in inbox.iter().rev() {
        let state = match record.report.outcome {
            Outcome::Unchanged => TaskState::Question,
            Outcome::Held => TaskState::Held,
            _ => TaskState::Failed,
        };
        all.push(describe(site, record, state)?);
    }
    // A checkout that cannot be read must not hide the other tasks.
    let mut changed = BTreeMap::<RunId, Vec<PathBuf>>::new();
    for record in uncommitted(site).unwrap_or_default() {
        let run = &record.report.run;
        changed
            .insert(run.clone(), record.report.changes.iter().map(|it| it.path.clone()).collect());
        let is_own =
            |it: &&mut TaskStatus| it.state == TaskState::Uncommitted && it.runs.contains(run);
        match all.iter_mut().find(is_own) {
            Some(task) => {
                task.in_state.push(run.clone());
                task.next.run = run.clone();
                let paths = task.in_state.iter().flat_map(|it| &changed[it]);
                task.files = paths.collect::<BTreeSet<_>>().len();
                task.report = record.report;
            }
            None => all.push(describe(site, &record, TaskState::Uncommitted)?),
        }
    }
    all.extend(pull_requests(site)?);
    all.sort_by_key(|it| it.state as u8);
    Ok(all)
}

/// A task is listed for as long as its local branch is there.
fn pull_requests(site: &Site) -> Result<Vec<TaskStatus>> {
    let mut open = site.history.pull_requests()?;
    open.retain(|it| !it.state.is_over());
    if open.is_empty() {
        return Ok(Vec::new());
    }
    let branches: BTreeSet<_> =
        site.repo.refs("refs/heads/")?.iter().map(ToString::to_string).collect();
    let runs = site.history.with_pull_requests()?;
    let mut all = Vec::new();
    for pull in open.into_iter().rev().filter(|it| branches.contains(&it.branch)) {
        let own = || {
            runs.iter().filter(|it| {
                it.report.pull_request.as_ref().is_some_and(|it| it.branch == pull.branch)
            })
        };
        let Some(record) = own().find(|it| it.report.kind != RunKind::Follow) else { continue };
        let is_followed =
            own().any(|it| it.report.kind == RunKind::Follow && site.is_alive(&it.report.run));
        let mut task = describe(site, record, TaskState::PullRequest)?;
        task.next = match pull.number {
            Some(_) if !is_followed => record.report.next(Action::FollowPr, "follow it"),
            _ => record.report.next(Action::Diff, "see it"),
        };
        task.files = 0;
        task.report.pull_request = Some(pull);
        all.push(task);
    }
    Ok(all)
}

fn describe(site: &Site, record: &RunRecord, state: TaskState) -> Result<TaskStatus> {
    let report = &record.report;
    let task = Task::of(site, record.clone())?;
    let runs: Vec<_> = task.reports().map(|it| it.run.clone()).collect();
    let named = site.history.latest_of_step(&report.step)?.into_iter().flatten().next();
    let next = match state {
        TaskState::Uncommitted
            if task.reports().any(|it| it.land == Land::Pr && it.is_in_place()) =>
        {
            Some(report.next(Action::Undo, "take it out of the checkout, since it is pushed"))
        }
        TaskState::Uncommitted => Some(report.next(Action::Commit, "commit it")),
        _ => report.likeliest_action(),
    };
    Ok(TaskStatus {
        name: report.step.clone(),
        has_name: named.is_some_and(|it| runs.contains(&it.report.run)),
        state,
        in_state: vec![report.run.clone()],
        runs,
        files: report.changes.len(),
        cost: task.cost(),
        next: next.unwrap_or(report.next(Action::Show, "see what happened")),
        report: report.clone(),
    })
}
