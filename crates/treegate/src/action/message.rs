//! A prompt for a run that is still alive.

use std::time::Duration;

use super::find::find_run;
use crate::error::{Error, Result};
use crate::history::RunRecord;
use crate::live;
use crate::periodic::Pace;
use crate::report::Outcome;
use crate::request::{Prompt, Step};
use crate::runtime::Runtime;

pub(crate) enum Delivery {
    /// The run has the prompt on record, and lands nothing before its agent has had it.
    Taken(RunRecord),
    /// The run has ended without it.
    TooLate(RunRecord),
}

/// Returns when the run has taken the `prompt`, or has ended. For a run that has no agent, it is always too late.
pub(crate) fn deliver(
    runtime: &Runtime,
    record: RunRecord,
    step: &Step,
    prompt: &Prompt,
) -> Result<Delivery> {
    let site = &runtime.site;
    let run = record.report.run.clone();
    let Some(before) =
        record.request.assignment().filter(|_| record.report.outcome == Outcome::Running)
    else {
        return Ok(Delivery::TooLate(record));
    };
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
                return Ok(Delivery::Taken(now));
            } else if !is_alive {
                return Ok(Delivery::TooLate(now));
            }
        }
        if let Err(interrupted) = step.cancel.pause(pace.interval()) {
            sent.map_or(Ok(()), live::Sent::take_back)?;
            return Err(interrupted);
        }
    }
}
