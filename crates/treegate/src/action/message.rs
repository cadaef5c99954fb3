//! A prompt for a run that is still alive.

use std::time::Duration;

use super::find::find_run;
use super::purpose::{Purpose, find_run_for};
use super::task::Task;
use crate::error::{Error, Result};
use crate::fs::Lock;
use crate::history::RunRecord;
use crate::ids::RunId;
use crate::live;
use crate::periodic::Pace;
use crate::report::Outcome;
use crate::request::{Assignment, Prompt, Step};
use crate::runtime::Runtime;

pub(crate) enum Delivery {
    /// The run has the prompt on record, and lands nothing before its agent has had it.
    Taken(RunRecord),
    /// The prompt is for a new run that continues this one. While the lock is held, no other prompt makes one.
    ForNewRun(RunRecord, Lock),
}

/// Gives the `prompt` to the live agent of the run or task that the word `run` means, if there is one.
pub(crate) fn deliver(
    runtime: &Runtime,
    run: &str,
    step: &Step,
    prompt: &Prompt,
) -> Result<Delivery> {
    let site = &runtime.site;
    let mut missed: Option<RunId> = None;
    loop {
        let lock = Lock::acquire_unless(&site.lock_path("continue"), &mut || step.cancel.check())?;
        let record = match &missed {
            // Another prompt that came too late may have made the next run.
            Some(ended) => Task::from(site, find_run(runtime, ended.as_str())?)?.latest().clone(),
            None => find_run_for(runtime, run, Purpose::Work)?,
        };
        let is_alive = record.report.outcome == Outcome::Running
            && missed.as_ref() != Some(&record.report.run);
        let Some(before) = record.request.assignment().filter(|_| is_alive) else {
            return Ok(Delivery::ForNewRun(record, lock));
        };
        drop(lock);
        match offer(runtime, (&record, before), step, prompt)? {
            Some(record) => return Ok(Delivery::Taken(record)),
            None => missed = Some(record.report.run),
        }
    }
}

/// Returns the run's record once that has the `prompt`, or `None` once the run has ended without it.
fn offer(
    runtime: &Runtime,
    (record, before): (&RunRecord, &Assignment),
    step: &Step,
    prompt: &Prompt,
) -> Result<Option<RunRecord>> {
    let site = &runtime.site;
    let run = record.report.run.clone();
    if prompt.after(Some(before.clone()))?.agent != before.agent
        || step.options.asks_for_more(&record.request.options)
    {
        return Err(Error::refused(format!(
            "run {run} is still running, so it can take a message but no options; leave those out, or first end it with `treegate stop {run}`"
        )));
    }
    let sent = match live::send_prompt(&site.mailbox(&run), prompt.text()) {
        Err(error) if site.mailbox(&run).exists() => return Err(error),
        // A run that is ending has put its mailbox away.
        sent => sent.ok(),
    };
    let pace = Pace::new(Duration::from_millis(20));
    loop {
        let is_alive = site.is_alive(&run);
        if !is_alive || sent.as_ref().is_some_and(|it| !it.is_waiting()) {
            if !is_alive {
                crate::run::reclaim(runtime, &runtime.config().unwrap_or_default(), &step.cancel)?;
            }
            let now = find_run(runtime, run.as_str())?;
            let prompts = now.request.assignment().into_iter().flat_map(|it| &it.prompts);
            if prompts.skip(before.prompts.len()).any(|it| it == prompt.text()) {
                return Ok(Some(now));
            } else if !is_alive {
                return Ok(None);
            }
        }
        if let Err(interrupted) = step.cancel.pause(pace.interval()) {
            sent.map_or(Ok(()), live::Sent::take_back)?;
            return Err(interrupted);
        }
    }
}
