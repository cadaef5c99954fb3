//! What a worker is told about the attempt, or the run, that came before it.

use std::fmt::Write;

use super::carry::Earlier;
use crate::candidate::{GateFailure, Hold};
use crate::error::Error;
use crate::event::Quiet;
use crate::guard;
use crate::history::Work;
use crate::path::RepoPath;
use crate::pool::Carried;
use crate::process::Log;
use crate::report::{GateReport, Outcome, Report};
use crate::site::Site;

/// How much of the failed gates' output the next attempt is given, beyond their excerpts.
const OUTPUT_LIMIT: usize = 30 << 10;
/// How the part of the feedback begins that is about the files of one attempt.
const CARRIED: &str = "\nThe work of run ";

/// How an earlier run ended.
pub(crate) fn about_run(site: &Site, report: &Report) -> String {
    let run = &report.run;
    let outcome = report.outcome;
    let why = match (outcome, &report.error) {
        (Outcome::Held, _) if !report.held_for.is_empty() => {
            format!("it was held for the user, because {}", report.held_for.join("\n\nAnd "))
        }
        (_, None) => return format!("This follows run {run}, whose outcome was `{outcome}`.\n"),
        (Outcome::GateFailed, _) => {
            about_gates(&GateFailure { reports: report.gates.clone(), onto: None, cause: None })
        }
        (Outcome::WorkerFailed, Some(error)) => {
            let log = Log::open(&site.worker_log(run, report.attempts), &Quiet);
            let output = log.and_then(|it| it.ends(OUTPUT_LIMIT)).ok().filter(|it| !it.is_empty());
            let first = error.message.lines().next().unwrap_or_default();
            output.map_or(error.message.clone(), |it| format!("{first}. Its output:\n\n{it}"))
        }
        (_, Some(error)) if report.gates.iter().any(GateReport::blocks) => {
            let failure = GateFailure { reports: report.gates.clone(), onto: None, cause: None };
            format!("{}\n\n{}", error.message, about_gates(&failure))
        }
        (_, Some(error)) => error.message.clone(),
    };
    format!("Run {run} did not land: {}\n", why.trim_end())
}

/// For an agent whose change the guard holds. It is `None` if the `holds` are all for other reasons.
pub(super) fn about_guard(holds: &[Hold]) -> Option<String> {
    let reasons: Vec<_> =
        holds.iter().map(|it| &*it.reason).filter(|it| guard::reason_in(it).is_some()).collect();
    (!reasons.is_empty()).then(|| {
        format!(
            "it is held, because {}\n\n\
             If the fault is in your code, mend that, and put the tests and their settings back. If the task calls for this, or a test \
             is wrong, leave your files as they are and explain why: the user will read your answer beside your edits, and decide.\n",
            reasons.join("\n\nAnd ")
        )
    })
}

/// The agent may not have had its `earlier` feedback, so that is repeated.
pub(super) fn about_limit(earlier: Option<String>) -> String {
    const STOPPED: &str = "A usage limit stopped you, and has now reset.\n";
    let earlier = earlier.unwrap_or_default();
    let reason = earlier.split(CARRIED).next().unwrap_or_default();
    format!("{STOPPED}{}", reason.trim_start_matches(STOPPED))
}

/// It is `None` for any other error.
pub(super) fn about_rejection(error: &Error) -> Option<String> {
    const SHOWN: usize = 200;
    let Error::Rejected { paths, .. } = error else { return None };
    let paths: String =
        paths.iter().take(SHOWN).map(|it| format!("  {}\n", it.display())).collect();
    Some(format!(
        "it was rejected: {error}\n\nTake back what is not allowed in these paths, and keep the rest of your work:\n\n{paths}"
    ))
}

/// What the worker finds in its files.
pub(super) fn about_carried(
    earlier: &Earlier,
    carried: Option<&Carried>,
    remade: &[RepoPath],
) -> String {
    let Some(Carried { conflicts, head, .. }) = carried else { return String::new() };
    let run = &earlier.run;
    let mut text = match (earlier.work.as_ref().is_some_and(Work::is_only_upstream), head) {
        (true, _) => format!(
            "{CARRIED}{run} is here, and the base branch has been merged into its files. In a conflict, HEAD's side is your own, and the \
             side that is called the run's is the base branch. Treegate makes the merge commit.\n"
        ),
        (_, Some(_)) => format!("{CARRIED}{run} is here, with its commits.\n"),
        _ => format!(
            "{CARRIED}{run} is here, merged onto the latest files. `git diff HEAD` shows it.\n"
        ),
    };
    for path in remade {
        let _ = writeln!(text, "{path} is generated, and is made again from the latest files.");
    }
    if !conflicts.is_empty() {
        text += "These paths have conflicts:\n\n";
        for conflict in conflicts {
            let _ = writeln!(text, "  {}: {}", conflict.path, conflict.description);
        }
        text += "\nResolve each one, and keep what both sides meant to do. Take out every conflict marker.\n\
                 Where a file has no markers, edit it, delete it, or accept it as it is with `git add PATH`.\n\
                 `git checkout --ours PATH` takes the current version, and `--theirs` takes the run's.\n";
    }
    text
}

/// Each failed gate's excerpt comes first, so that a reader who stops early has seen them all.
pub(super) fn about_gates(failure: &GateFailure) -> String {
    let mut text = String::new();
    let mut more = String::new();
    let share = OUTPUT_LIMIT / failure.blocking().count().max(1);
    for report in failure.blocking() {
        let name = &report.name;
        let reason = report.reason.as_deref().unwrap_or_default();
        let _ = writeln!(text, "gate `{name}` {reason}. Its output:\n\n{}", report.output);
        // The excerpt may have left some out.
        text.extend(
            report
                .findings
                .iter()
                .map(ToString::to_string)
                .filter(|it| !report.output.contains(it)),
        );
        if report.fails_without_change == Some(true) {
            text.push_str("It also fails without your change.\n");
        }
        let Some(log) = &report.log else { continue };
        let _ = writeln!(text, "All of its output is in {log}\n");
        let ends = Log::open(log.as_ref(), &Quiet).and_then(|log| log.ends(share));
        if let Some(ends) = ends.ok().filter(|ends| *ends != report.output) {
            let _ = writeln!(more, "More of the output of gate `{name}`:\n\n{ends}");
        }
    }
    text.extend(failure.clash().map(|clash| format!("Note that {clash}.\n\n")));
    text + &more
}
