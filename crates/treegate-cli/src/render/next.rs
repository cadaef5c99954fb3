//! What to type next. Each command can be pasted as it is, and none overwrites anybody's edits.

use treegate::{Outcome, Report};

use super::DIM;
use super::outcome::is_private;

pub fn next_steps(report: &Report) -> String {
    let has_work = report.git_ref.is_some() && !report.changes.is_empty();
    let has_command = !report.command.is_empty() || report.prompt.is_some();
    let offer = |is_of_use: bool, what: &str, verb: &str| match is_of_use {
        true => format!("  {DIM}{what:18}{DIM:#} treegate {verb} {}\n", report.run),
        false => String::new(),
    };
    let see = offer(has_work, "see it", "diff");
    let mend = |by_hand, by_worker| {
        offer(has_work, by_hand, "shell") + &offer(has_command, by_worker, "continue")
    };
    let steps = match report.outcome {
        _ if report.pipeline.as_ref() == Some(&report.run) => return of_steps(report),
        Outcome::Running => {
            return offer(true, "watch it", "output --follow")
                + &offer(true, "wait for it", "wait");
        }
        _ if report.kept.is_some() => {
            let kept = report.kept.as_deref().unwrap_or_default();
            return format!(
                "Nothing landed. The step's files are kept in {}.\n",
                super::line(kept)
            );
        }
        Outcome::Landed if is_private(report) => return see,
        // `apply` and `continue` are refused for a step of an atomic pipeline.
        _ if is_private(report) => String::new(),
        Outcome::Landed if has_work && report.undone_by.is_none() => {
            return format!("{DIM}To take it back: treegate undo {}{DIM:#}\n", report.run);
        }
        Outcome::Unchanged if report.agent.is_some() => {
            return format!("{DIM}To reply: treegate continue {} \"PROMPT\"{DIM:#}\n", report.run);
        }
        Outcome::Landed | Outcome::Unchanged => return String::new(),
        Outcome::Held => return see + &offer(has_work, "land it", "apply"),
        Outcome::Rejected => {
            offer(true, "mend it by hand", "shell")
                + &offer(has_command, "run it again", "continue")
                + &offer(can_be_allowed(report), "allow it", "apply --allow-protected")
        }
        Outcome::Conflict if !report.conflicts.is_empty() => {
            mend("resolve by hand", "have it resolved")
        }
        // The user's own files are in the way, which no worker can mend.
        Outcome::Conflict => offer(true, "then try again", "apply"),
        // The gate fails without the change too, and the error has said what to mend.
        Outcome::GateFailed
            if report
                .error
                .as_ref()
                .is_some_and(|it| it.message.ends_with(report.run.as_str())) =>
        {
            offer(true, "then gate it again", "apply")
                + &offer(has_command, "or go on with it", "continue")
        }
        Outcome::GateFailed if report.git_ref.is_none() => {
            return format!("  {DIM}{:18}{DIM:#} treegate show {}\n", "find the logs", report.run);
        }
        Outcome::GateFailed => {
            offer(true, "gate it again", "apply") + &mend("mend it by hand", "have it mended")
        }
        Outcome::WorkerFailed | Outcome::Interrupted => {
            offer(has_command && report.attempts > 0, "read its output", "output")
                + &offer(has_work, "gate and land it", "apply")
                + &offer(has_command, "go on with it", "continue")
        }
        _ if report.error.as_ref().is_some_and(|it| it.kind.starts_with("remote")) => {
            match has_work {
                true => {
                    offer(true, "try again", "apply")
                        + &offer(true, "or gate it here", "apply --local")
                }
                false => {
                    return format!(
                        "  {DIM}{:18}{DIM:#} treegate check --local\n",
                        "run the gates here"
                    );
                }
            }
        }
        _ if has_work && report.agent.is_some() => {
            offer(true, "go on with it", "continue") + &offer(true, "gate and land it", "apply")
        }
        _ if has_work => offer(true, "gate and land it", "apply"),
        _ => offer(has_command, "try again", "continue"),
    };
    let kept = report.git_ref.as_ref().filter(|_| has_work);
    let kept = kept.map(|it| format!("Nothing landed. The work is kept in {it}.\n"));
    let steps = if steps.is_empty() { offer(true, "see what happened", "show") } else { steps };
    [kept.unwrap_or_default(), see, steps].concat()
}

/// Whether it was rejected for the paths that it touches, or by a rule.
fn can_be_allowed(report: &Report) -> bool {
    let reasons = ["protected paths", "allowed paths", "breaks the rule"];
    let is_for =
        |reason: &&str| report.error.as_ref().is_some_and(|it| it.message.contains(reason));
    !report.allow_protected && reasons.iter().any(is_for)
}

/// For a whole pipeline, it leads to the first step that failed.
fn of_steps(pipeline: &Report) -> String {
    if let Some(held) = pipeline
        .steps
        .iter()
        .find(|it| it.outcome == Outcome::Held)
        .filter(|_| pipeline.outcome == Outcome::Held)
    {
        return format!("To land one: treegate apply {}\n", held.run);
    }
    if pipeline.outcome == Outcome::Landed && pipeline.undone_by.is_none() {
        return format!("{DIM}To take it back: treegate undo {}{DIM:#}\n", pipeline.run);
    }
    let failed = pipeline
        .steps
        .iter()
        .find(|it| it.error.is_some())
        .filter(|_| pipeline.outcome != Outcome::Landed);
    let has_rest = pipeline.progress.is_some_and(|it| it.failed + it.left > 0)
        && !matches!(pipeline.outcome, Outcome::Running | Outcome::Landed);
    let rest = has_rest
        .then(|| format!("To run the rest: treegate pipeline FILE --resume {}\n", pipeline.run));
    failed
        .map(|it| format!("To see why: treegate show {}\n", it.run))
        .into_iter()
        .chain(rest)
        .collect()
}
