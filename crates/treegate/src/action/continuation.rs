//! `continue` and `shell`: the request for a run whose worker goes on from an earlier run's work.

use std::sync::Arc;

use super::follow::{following, has_only_followed, require_ended, reviewed};
use super::part::without_landed_parts;
use super::publication::work_to_go_on_from;
use crate::agent::Agent;
use crate::error::{Error, Result};
use crate::git::RefName;
use crate::history::RunRecord;
use crate::report::{Land, Outcome, RunKind};
use crate::request::{Assignment, Kind, Prompt, Sequel, Step, Talk, Words, Worker};
use crate::run::{Earlier, NewRun, Overseer, Resolver, about_run};
use crate::runtime::Runtime;

/// For a `command`, or with none for the earlier run's own command or agent.
pub(crate) fn continuing_with(
    runtime: &Runtime,
    record: &RunRecord,
    step: &Step,
    command: Option<Words>,
) -> Result<NewRun> {
    let run = &record.report.run;
    let (worker, sequel, resolver) = match (command, record.request.task().map(|task| task.worker))
    {
        (Some(words), Some(Worker::Agent(_))) => {
            (Worker::Command(words), Sequel::CommandAfterAgent, Resolver::User)
        }
        (Some(words), _) => (Worker::Command(words), Sequel::OtherWorker, Resolver::User),
        (None, Some(same @ Worker::Agent(_))) => (same, Sequel::SameWorker, Resolver::Worker),
        (None, Some(same)) => (same, Sequel::SameWorker, Resolver::Rerun),
        (None, None) => {
            require_ended(record)?;
            return Err(Error::usage(format!(
                "run {run} has no command on record; give one: treegate continue {run} -- COMMAND"
            )));
        }
    };
    continuing(runtime, record, step, (worker, sequel), resolver)
}

/// For an agent. If the earlier run had the same one, the `prompt` goes into its conversation.
pub(crate) fn continuing_with_prompt(
    runtime: &Runtime,
    record: &RunRecord,
    step: &Step,
    prompt: &Prompt,
) -> Result<NewRun> {
    continuing_with_agent(runtime, record, step, |earlier| prompt.after(earlier))
}

/// For the user and an agent in its terminal interface, which goes on with the earlier run's conversation.
pub(crate) fn continuing_in_talk(
    runtime: &Runtime,
    record: &RunRecord,
    step: &Step,
    talk: &Talk,
) -> Result<NewRun> {
    Ok(continuing_with_agent(runtime, record, step, |earlier| talk.after(earlier))?
        .at_terminal(talk))
}

/// `assign` gets the assignment of the earlier run's task, if an agent had that.
fn continuing_with_agent(
    runtime: &Runtime,
    record: &RunRecord,
    step: &Step,
    assign: impl FnOnce(Option<Assignment>) -> Result<Assignment>,
) -> Result<NewRun> {
    let earlier = record.request.task_assignment();
    let sequel = if earlier.is_some() { Sequel::SameWorker } else { Sequel::OtherWorker };
    continuing(runtime, record, step, (Worker::Agent(assign(earlier)?), sequel), Resolver::Worker)
}

/// Fails if the `talk` could not begin, so that a live run is not stopped in vain.
pub(crate) fn require_talk(runtime: &Runtime, record: &RunRecord, talk: &Talk) -> Result<()> {
    let assignment = talk.after(record.request.task_assignment())?;
    Agent::choose(&runtime.approved_config()?, assignment.agent.as_deref())?.require_interface()
}

pub(crate) fn continuing_by_caller(
    runtime: &Runtime,
    record: &RunRecord,
    step: &Step,
) -> Result<NewRun> {
    continuing(runtime, record, step, (Worker::Caller, Sequel::WorkAlone), Resolver::Worker)
}

/// For the user's shell. If the run was held, or the user has only had a look, `confirm` is asked
/// whether the work is to land.
pub(crate) fn continuing_by_hand(
    runtime: &Runtime,
    record: &RunRecord,
    step: &Step,
    confirm: impl Fn() -> bool + Send + Sync + 'static,
) -> Result<NewRun> {
    let mut new =
        continuing(runtime, record, step, (Worker::Shell, Sequel::InShell), Resolver::User)?;
    new.request.options.confine.get_or_insert(false);
    if !record.report.has_succeeded() {
        new.request.options.reviewed = reviewed(record);
    }
    new.caller.overseer =
        Arc::new(Asking { was_held: record.report.outcome == Outcome::Held, confirm });
    Ok(new)
}

struct Asking<F> {
    was_held: bool,
    confirm: F,
}

impl<F: Fn() -> bool + Send + Sync> Overseer for Asking<F> {
    fn accepts_work(&self, is_untouched: bool) -> bool {
        !(self.was_held || is_untouched) || (self.confirm)()
    }
}

fn continuing(
    runtime: &Runtime,
    record: &RunRecord,
    step: &Step,
    (worker, sequel): (Worker, Sequel),
    resolver: Resolver,
) -> Result<NewRun> {
    let site = &runtime.site;
    let report = &record.report;
    if report.kind == RunKind::Follow {
        return Err(has_only_followed(report));
    }
    require_ended(record)?;
    // The steps of an atomic pipeline have landed only on its private tip.
    let is_done = report.has_succeeded() && !report.is_private();
    let work = record.work.clone().filter(|_| !is_done);
    let name = RefName::run(&report.run);
    if work.is_some() && site.repo.find(&name)?.is_none() {
        return Err(Error::refused(format!(
            "the work of run {} is gone, because {name} was pruned or deleted; start again with `treegate run`",
            report.run
        )));
    }

    // Work that a worker was told to hold stays held, unless the user has now had it in their own hands.
    let stays_held = report.land == Land::None && work.is_some() && sequel != Sequel::InShell;
    let was_told = record.request.worker().is_some_and(|it| !matches!(it, Worker::Caller));
    let mut step = step.clone();
    if stays_held && was_told && step.options.branch.is_none() {
        step.options.land.get_or_insert(Land::None);
    }
    let mut new = following(runtime, record, &step, (Kind::Work(worker), sequel))?;
    if let Some(parent) = new.request.parent.as_mut().filter(|_| is_done) {
        parent.undoes = None;
    }
    if is_done {
        new.request.options.by_agent = step.options.by_agent;
    }
    let work = match work_to_go_on_from(runtime, record, &mut new)? {
        Some(whole) => Some(whole),
        None => work.map(|it| without_landed_parts(site, record, it)).transpose()?,
    };
    new.earlier = Some(Earlier {
        run: report.run.clone(),
        work,
        message: record.message.clone().filter(|_| !is_done),
        reason: about_run(site, report),
        resolver,
    });
    Ok(new)
}
