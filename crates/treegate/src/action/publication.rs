//! `pr`: all of a task's change that is not pushed yet enters the path, for a branch of the remote.

use std::sync::Arc;

use super::follow::{following, refuse_check, require_ended};
use super::task::Task;
use super::unpushed::Unpushed;
use crate::error::Result;
use crate::history::{RunRecord, Work};
use crate::report::{Land, Report};
use crate::request::{Kind, Sequel, Step};
use crate::run::{NewRun, land_work, mode_of};
use crate::runtime::Runtime;

/// Unlike `apply`, this releases no hold.
pub(crate) fn pull_request(runtime: &Arc<Runtime>, task: &Task, step: &Step) -> Result<Report> {
    let latest = task.latest();
    require_ended(latest).and_then(|()| refuse_check(&latest.report))?;
    let step = step.clone().land(Land::Pr);
    let mut new = following(runtime, latest, &step, (Kind::Apply, Sequel::WorkAlone))?;
    let Unpushed { work, runs, is_merged } = Unpushed::of(runtime, task, &new)?;
    take_over(&mut new, &runs);
    // What the user has allowed for work that has landed does not hold for any that they have not seen.
    if runs.iter().all(|it| it.report.has_succeeded()) {
        let options = &mut new.request.options;
        for RunRecord { request, .. } in &runs {
            options.reviewed.extend(request.options.reviewed.iter().cloned());
            options.allow_protected |= request.options.allow_protected;
        }
    }
    if is_merged && runs.is_empty() {
        let url = task.reports().rev().find_map(|it| it.pull_request.as_ref()?.url.clone());
        new.warnings.push(format!("{} has been merged", url.unwrap_or("the change".into())));
    }
    let mut messages: Vec<_> = runs.iter().filter_map(|it| it.message.as_deref()).collect();
    messages.dedup();
    land_work(runtime, new, work, Some(messages.join("\n\n")))
}

/// For a `new` run that goes on from `record` to a pull request: all of the task's change that the remote lacks.
/// It is `None` if that is no more than the work of `record` itself.
pub(super) fn work_to_go_on_from(
    runtime: &Runtime,
    record: &RunRecord,
    new: &mut NewRun,
) -> Result<Option<Work>> {
    if mode_of(&new.request.options, &runtime.config()?) != Land::Pr {
        return Ok(None);
    }
    let task = Task::of(&runtime.site, record.clone())?.up_to(&record.report.run);
    if task.runs().iter().all(|it| it.work.is_none()) {
        return Ok(None);
    }
    let Unpushed { work, runs, .. } = Unpushed::of(runtime, &task, new)?;
    take_over(new, &runs);
    Ok((!runs.is_empty()).then_some(work))
}

/// Whose work it is, and which secrets were found in it.
fn take_over(new: &mut NewRun, runs: &[&RunRecord]) {
    let options = &mut new.request.options;
    for RunRecord { request, .. } in runs {
        options.by_agent |= request.options.by_agent;
        options.leaks.retain(|it| !request.options.leaks.contains(it));
        options.leaks.extend(request.options.leaks.iter().cloned());
    }
}
