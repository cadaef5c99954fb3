//! A finished run: what came of it, why, and what to type next.

use std::fmt::Write;

use treegate::{
    Event, EventKind, FileChange, GateStatus, Land, Outcome, Overlap, Report, RunId, RunKind,
    truncate_output,
};

use super::agent::account;
use super::next::next_steps;
use super::outcome::outcome_word;
use super::stages::{describe, gate_line, plain};
use super::{BOLD, DIM, GOOD, WARN, ago, clean, count, decode, exact, line, quote, time};

/// After a run.
pub fn summary(report: &Report) -> String {
    // Where nothing has changed, an agent's answer is the whole result.
    let lines = if report.outcome == Outcome::Unchanged { usize::MAX } else { 8 };
    let account = if report.error.is_none() { account(report, lines) } else { account(report, 0) };
    [verdict(report, false), changes(report, 12), account, next_steps(report)].concat()
}

/// After `commit` has made a commit of it.
pub fn committed(Report { commit, changes, step, run, .. }: &Report) -> Option<String> {
    let commit = commit.as_ref()?.as_str();
    let files = count(changes.len(), "file");
    Some(format!(
        "{GOOD}committed{GOOD:#}: {files} as {commit:.10} {DIM}({step}, run {run}){DIM:#}\n"
    ))
}

/// After `continue` has given a live run a message.
pub fn message_sent(report: &Report) -> String {
    let about = format!("{DIM}({}, run {}){DIM:#}", report.step, report.run);
    format!(
        "{GOOD}sent{GOOD:#}: the agent gets the message before anything lands {about}\n{}",
        next_steps(report)
    )
}

pub fn dropped(runs: usize) -> String {
    format!("Dropped {}. Any work is kept until it is pruned.\n", count(runs, "run"))
}

/// For a worker that has asked for the verdict on its work so far. It has no use for other commands.
pub fn early_verdict(report: &Report) -> String {
    report.gates.iter().map(|it| gate_line(it) + "\n").chain([verdict(report, false)]).collect()
}

/// After an optional step of a pipeline.
pub fn optional_summary(report: &Report) -> String {
    [verdict(report, true), changes(report, 12), next_steps(report)].concat()
}

/// For `show`: why it failed comes first.
pub fn details(report: &Report, events: &[Event]) -> String {
    let mut text =
        [verdict(report, false), changes(report, usize::MAX), account(report, usize::MAX)].concat();
    text += &format!("\n{}\n", facts(report, true));
    for event in events {
        text.extend(describe(&event.kind).map(|line| line + "\n"));
        if let EventKind::GateFinished { gate, .. } = &event.kind {
            text.extend(gate.log.iter().map(|log| format!("{:20}{DIM}{}{DIM:#}\n", "", line(log))));
        }
    }
    // A gate that was left out of the run has no event.
    let has_event = |name: &String| {
        events.iter().any(
            |it| matches!(&it.kind, EventKind::GateFinished { gate, .. } if gate.name == *name),
        )
    };
    text.extend(
        report.gates.iter().filter(|it| !has_event(&it.name)).map(|it| gate_line(it) + "\n"),
    );
    text + &next_steps(report)
}

/// When and how it ran, and the runs and commits that it is tied to.
pub fn facts(report: &Report, is_full: bool) -> String {
    let command: Vec<_> = report.command.iter().map(|word| quote(word)).collect();
    let started = humantime::format_rfc3339_seconds(report.started);
    let prompt =
        |it: &String| clean(&truncate_output(it.trim(), 2000)).replace('\n', "\n           ");
    let facts = [
        ("started", Some(format!("{started} ({} ago)", ago(report.started)))),
        ("command", Some(line(&command.join(" "))).filter(|it| !it.is_empty())),
        ("prompt", report.prompt.as_ref().filter(|_| is_full).map(prompt)),
        ("parent", report.parent.as_ref().map(ToString::to_string)),
        ("undone by", report.undone_by.as_ref().map(ToString::to_string)),
        ("commit", report.commit.as_ref().map(ToString::to_string)),
        ("from HEAD", Some(report.original_head.to_string())),
        ("work", report.git_ref.clone()),
        ("store", (is_full && report.git_ref.is_some()).then(|| line(&report.store))),
        ("files", report.kept.as_deref().map(line)),
        ("sandbox", report.sandbox.clone()),
        ("worker", report.unconfined_because.as_deref().filter(|_| is_full).map(line)),
        ("attempts", (report.attempts > 1).then(|| report.attempts.to_string())),
    ];
    let row =
        |(name, value): (&str, Option<String>)| Some(format!("{DIM}{name:10}{DIM:#} {}\n", value?));
    facts.into_iter().filter_map(row).collect()
}

/// How it ended, and why.
pub fn verdict(report: &Report, optional: bool) -> String {
    let files = count(report.changes.len(), "file");
    let mut word = outcome_word(report.outcome, report.is_private(), optional);
    let commit =
        report.commit.as_ref().map(|commit| format!("{:.10}", commit.as_str())).unwrap_or_default();
    let checked = report.gates.iter().any(|gate| gate.status != GateStatus::Skipped);
    let what = match (report.outcome, report.land, &report.error) {
        (_, _, Some(error)) => {
            clean(error.message.trim_start_matches("interrupted").trim_start_matches(": "))
        }
        _ if report.is_group() => {
            let runs = count(report.steps.len(), "attempt");
            let runs = format!("the best of {runs}");
            let runs = if report.pick.is_some() { runs } else { count(report.steps.len(), "run") };
            report.progress.map_or(runs, |it| super::tally(&it))
        }
        (Outcome::Landed, Land::Files, _) => format!("{files} in the checkout"),
        (Outcome::Landed, ..) if report.is_private() => {
            format!("{files}, to land with the whole of an atomic pipeline")
        }
        (Outcome::Landed, ..) => {
            let branch = report.branch.as_ref().map(|branch| format!(" on {}", line(branch)));
            format!("{files} as commit {commit}{}", branch.unwrap_or_default())
        }
        (Outcome::Held, ..) if !report.held_for.is_empty() => format!("{files}, for your review"),
        (Outcome::Held, ..) => format!("{files}, not landed"),
        (Outcome::Unchanged, ..) if report.kind == RunKind::Check && checked => {
            word.text = "passed".into();
            if report.held_for.is_empty() {
                "every gate"
            } else {
                "every gate, but the change would be held"
            }
            .into()
        }
        (Outcome::Unchanged, ..) if report.kind == RunKind::Follow => {
            word.text = "ended".into();
            String::new()
        }
        (Outcome::Unchanged, ..)
            if report.kind == RunKind::Apply && report.pull_request.is_some() =>
        {
            "the change is pushed already".into()
        }
        (Outcome::Unchanged, ..) if matches!(report.kind, RunKind::Check | RunKind::Warm) => {
            "no gate ran".into()
        }
        (Outcome::Unchanged, ..) if report.changes.is_empty() => "there is nothing to land".into(),
        (Outcome::Unchanged, ..) => "the change is there already".into(),
        _ => report.waits_until.map(super::until).unwrap_or_default(),
    };
    let about = format!("{DIM}({}, run {}, {}){DIM:#}", report.step, report.run, duration(report));
    // A failed worker's output follows the first line, and so does the advice about a failed gate.
    let (what, rest) = what.split_once('\n').unwrap_or((&what, ""));
    let mut text =
        format!("{word}{}{}{what} {about}\n", word.note(), if what.is_empty() { "" } else { ": " });
    if report.outcome == Outcome::GateFailed {
        text += &gate_notes(report);
        text.extend(rest.lines().map(|line| format!("{line}\n")));
    } else {
        text += &(quoted(rest) + &gate_notes(report) + &conflicts(report));
    }
    for progress in report.progress.iter().filter(|_| report.error.is_some()) {
        let _ = writeln!(text, "  {}", super::tally(progress));
    }
    for reason in &report.held_for {
        let (reason, lines) = reason.split_once('\n').unwrap_or((reason, ""));
        let _ = writeln!(text, "  {WARN}because:{WARN:#} {}", line(reason));
        text += &quoted(&clean(lines));
    }
    text.extend(report.pull_request.iter().map(super::pull_request::pull_request_notes));
    text += &new_tests(report);
    if report.no_guard {
        let _ = writeln!(text, "  {DIM}the guard was switched off{DIM:#}");
    }
    if report.allow_protected {
        let _ = writeln!(text, "  {DIM}protected paths were allowed{DIM:#}");
    }
    // Of a long pipeline, only the runs that need a look are listed.
    let is_listed = |it: &&Report| {
        report.steps.len() <= super::MAX_ROWS
            || !matches!(it.outcome, Outcome::Landed | Outcome::Unchanged)
    };
    for step in report.steps.iter().filter(|_| report.pick.is_none()).filter(is_listed) {
        let word = outcome_word(step.outcome, step.is_private(), false);
        let _ = writeln!(text, "  {} {word:13} {}", step.run, step.step);
    }
    for fixer in report.fixers.iter().filter(|fixer| !fixer.changes.is_empty()) {
        let paths = fixer.changes.iter().take(10).map(|it| line(&it.path.to_string_lossy()));
        let more = if fixer.changes.len() > 10 { ", …" } else { "" };
        let paths = paths.collect::<Vec<_>>().join(", ");
        let _ = writeln!(text, "  {DIM}fixer `{}` changed {paths}{more}{DIM:#}", line(&fixer.name));
    }
    let is_change = report.steps.is_empty() && !report.is_private();
    if !checked && is_change && matches!(report.outcome, Outcome::Landed | Outcome::Held) {
        let why = match report.gates.is_empty() {
            _ if report.no_gates && report.undoes.is_some() => {
                "an undo runs the gates only with --gated"
            }
            _ if report.no_gates => "gates were switched off",
            true if report.outcome == Outcome::Held && report.sandbox.is_some() => {
                "`apply` runs the gates"
            }
            true => "there are no gates; add `--gate COMMAND`, or run `treegate init`",
            false => "every gate was skipped",
        };
        let _ = writeln!(text, "{WARN}note:{WARN:#} nothing checked this change: {why}");
    }
    if !report.blocked_hosts.is_empty() {
        let hosts = line(&report.blocked_hosts.join(", "));
        let _ = writeln!(text, "{WARN}note:{WARN:#} the sandbox blocked {hosts}");
    }
    // A command in the fence is the usual thing, and a warning has been shown already.
    let is_news =
        |it: &&String| (!report.fenced || report.agent.is_some()) && !report.warnings.contains(it);
    if let Some(reason) = report.unconfined_because.as_ref().filter(is_news) {
        let _ = writeln!(text, "{WARN}note:{WARN:#} {}", line(reason));
    }
    if !report.ungated_paths.is_empty() {
        let paths: Vec<_> = report.ungated_paths.iter().take(10).map(|path| line(path)).collect();
        let _ = writeln!(
            text,
            "{WARN}note:{WARN:#} the gates did not see your latest edits to {}",
            paths.join(", ")
        );
    }
    text
}

/// How the tests that the change adds do without it, and which ones it has taken away.
fn new_tests(report: &Report) -> String {
    const SHOWN: usize = 5;
    let tests = report.new_tests.clone().unwrap_or_default();
    let of_gates = report.gates.iter().flat_map(|it| &it.tests);
    let gone = of_gates.flat_map(|it| it.gone.clone()).collect();
    let kinds = [
        ("new tests that fail without the change", &tests.fail_without_change),
        ("new tests that pass without it too", &tests.pass_without_change),
        ("tests that are gone or renamed", &gone),
    ];
    let row = |(how, names): (&str, &Vec<String>)| {
        let shown: Vec<_> = names.iter().take(SHOWN).map(|it| line(it)).collect();
        let more = if names.len() > SHOWN {
            format!(" and {} more", names.len() - SHOWN)
        } else {
            String::new()
        };
        format!("  {DIM}{how}: {}{more}{DIM:#}\n", shown.join(", "))
    };
    kinds.into_iter().filter(|it| !it.1.is_empty()).map(row).collect()
}

/// How long it took, or has taken so far.
pub fn duration(report: &Report) -> String {
    let so_far = || report.started.elapsed().unwrap_or_default().as_millis() as u64;
    time(if report.outcome == Outcome::Running { so_far() } else { report.duration_ms })
}

/// What there is to say of the gates that failed, were flaky or left files.
fn gate_notes(report: &Report) -> String {
    let mut text = String::new();
    let failed: Vec<_> = report.gates.iter().filter(|gate| gate.failed()).collect();
    for gate in &report.gates {
        let name = line(&gate.name);
        let reason = clean(gate.reason.as_deref().unwrap_or_default());
        let is_flaky = gate.status == GateStatus::Flaky;
        if is_flaky || gate.failed() && gate.severity == treegate::Severity::Warning {
            let _ = writeln!(text, "{WARN}warning:{WARN:#} gate `{name}` {reason}");
        } else if gate.failed() && failed.len() > 1 {
            let _ = writeln!(text, "  gate `{name}`:");
        }
        if !gate.failed() && !gate.findings.is_empty() {
            let _ = writeln!(text, "  gate `{name}` has passed, with remarks:");
        }
        if gate.failed() || !gate.findings.is_empty() {
            text += &quoted(&plain(gate.output.trim_end()));
        }
        let has_more = is_flaky || gate.failed() && gate.output.contains("bytes omitted");
        let logs = gate.log.iter().filter(|_| has_more).map(|log| ("all output", log));
        for (what, file) in logs.chain(gate.artifacts.iter().take(10).map(|it| ("artifact", it))) {
            let _ = writeln!(text, "  {DIM}{what}: {}{DIM:#}", line(file));
        }
        let hints = gate.hint.iter().flat_map(|hint| hint.lines());
        text.extend(hints.map(|hint| format!("{WARN}hint:{WARN:#} {}\n", clean(hint))));
        if gate.fails_without_change == Some(false) {
            let _ = writeln!(text, "  {DIM}it passes without this change{DIM:#}");
        }
    }
    text
}

/// A command's output, set off from treegate's own words.
pub fn quoted(output: &str) -> String {
    output.lines().map(|line| format!("  {DIM}│{DIM:#} {line}\n")).collect()
}

/// The warning that more than one hand is changing a file.
pub fn overlap(Overlap { path, runs, in_checkout, .. }: &Overlap) -> String {
    let ids = runs.iter().map(RunId::as_str).collect::<Vec<_>>().join(", ");
    let who = if runs.len() == 1 { format!("run {ids} is") } else { format!("runs {ids} are") };
    let also = if *in_checkout { ", which has changed in your checkout too" } else { "" };
    format!("{WARN}warning:{WARN:#} {who} changing {}{also}\n", line(path))
}

/// A line for each of the first `limit` files.
pub fn changes(report: &Report, limit: usize) -> String {
    let mut text = String::new();
    for change in report.changes.iter().take(limit) {
        let mut paths = change.old_path.iter().chain([&change.path]);
        let is_held =
            paths.any(|path| report.held_paths.iter().any(|it| path == std::path::Path::new(it)));
        let mark = if is_held { format!("  {WARN}(to review){WARN:#}") } else { String::new() };
        let _ = writeln!(text, "  {} {}{mark}", change.status, change_name(change));
    }
    if report.changes.len() > limit {
        let _ = writeln!(text, "  {DIM}and {} more{DIM:#}", report.changes.len() - limit);
    }
    text
}

/// Its path, after its old one if it has moved.
pub fn change_name(change: &FileChange) -> String {
    let paths = change.old_path.iter().chain([&change.path]);
    paths.map(|path| path_name(path)).collect::<Vec<_>>().join(" -> ")
}

pub fn path_name(path: &std::path::Path) -> String {
    line(&exact(&decode(path.as_os_str().as_encoded_bytes())))
}

/// Where the sides of a merge differ, and whose the other side is.
fn conflicts(report: &Report) -> String {
    const MAX_LINES: usize = 40;
    let mut text = String::new();
    let mut room = MAX_LINES;
    for conflict in &report.conflicts {
        let other = match &conflict.lost_to {
            Some(run) => format!("run {run}, which landed first"),
            None if report.land == Land::Files || report.land == Land::None => {
                "an edit in your checkout".into()
            }
            None => "a commit on the branch".into(),
        };
        let _ = writeln!(text, "  {BOLD}{}{BOLD:#} conflicts with {other}", line(&conflict.path));
        if conflict.hunks.is_empty() {
            text += &quoted(&clean(&conflict.description));
        }
        for hunk in conflict.hunks.iter().filter(|_| room > 0).collect::<Vec<_>>() {
            room = room.saturating_sub(hunk.text.lines().count());
            text += &format!("  {DIM}line {}{DIM:#}\n{}", hunk.line, quoted(&clean(&hunk.text)));
        }
    }
    text
}
