//! Running one gate's command, and turning what it did into a report.

use std::ffi::OsString;
use std::time::Instant;

use super::explain::explain;
use super::{Judge, Subject, artifacts, test_results};
use crate::config::{Gate, GitView, Program};
use crate::error::{Result, listed};
use crate::event::EventKind;
use crate::fs;
use crate::ids::StepId;
use crate::path::RepoPath;
use crate::plan::GatePlan;
use crate::pool::{Command, Grant, Lease, Preparation, Ran, Rights, Services, invoke};
use crate::process::{Exit, Log, Streams};
use crate::report::{GateReport, GateStatus};

pub(super) const EDITS_NEVER_LAND: &str = "a gate's edits never land. Have the step format files and update lock \
     files, or add a [[fixer]] that does";

/// Fills in `blank`, which is the gate's report before it has run.
///
/// `services` are those of the gates that it needs, which it goes on with. Its own are added to them.
pub(super) fn run_gate(
    judge: &Judge<'_>,
    (gate, plan): (&Gate, &GatePlan),
    subject: &Subject,
    (lease, services): (&mut Lease, &mut Services),
    blank: GateReport,
) -> Result<GateReport> {
    let started = Instant::now();
    let inherited = services.clone();
    let mut try_once = || {
        services.clone_from(&inherited);
        let own = Services::of(gate, &inherited, (lease, judge.sandbox()?), &judge.preparation)?;
        services.add(&own);
        try_gate(judge, (gate, plan), subject, (lease, &own), blank.clone())
    };
    let (mut report, mut has_altered) = try_once()?;
    for _ in 0..gate.retries {
        // A gate that has changed the files may have learned from them how to pass.
        if !report.failed() || has_altered {
            break;
        }
        let next;
        (next, has_altered) = try_once()?;
        report = if next.failed() { next } else { flaky(report, next) };
    }
    Ok(GateReport { duration_ms: started.elapsed().as_millis() as u64, ..report })
}

/// Runs the gate once. The second result tells whether it changed files that it was to judge.
fn try_gate(
    judge: &Judge<'_>,
    (gate, plan): (&Gate, &GatePlan),
    subject: &Subject,
    (lease, services): (&mut Lease, &Services),
    blank: GateReport,
) -> Result<(GateReport, bool)> {
    let clock = || fs::settle(&lease.dir().join("clock"));
    let checkout = &judge.site.repo.work_tree;
    let junit = test_results::junit_patterns(gate, checkout);
    let began = (!gate.artifacts.is_empty() || !junit.is_empty()).then(clock).transpose()?;
    let variables = plan.variables_for(gate).map(|(name, it)| (name.clone(), it.into()));
    let (ran, mut log) = run_command(
        judge,
        (gate, &gate.watched(plan.asking, checkout)),
        &blank.name,
        variables.collect(),
        subject,
        (lease, services),
    )?;
    // A gate that removes its own slot has altered it too.
    let altered = lease.mirror.altered().unwrap_or_else(|_| vec![RepoPath::new(".")]);
    let (status, reason) = verdict(gate, &ran.exit, &altered);
    let files = test_results::take_from_slot(gate, lease, began.map(|it| (&junit[..], it)));
    let tests = test_results::read(gate, &mut log, files, reason.is_some())?;
    let artifacts = began.map(|began| {
        artifacts::keep_from_slot(gate, (lease.path(), began), log.path(), judge.preparation.events)
    });
    let hint = if altered.is_empty() {
        let explained = || explain(judge, gate, &ran, &log, lease);
        reason.as_ref().and_then(|_| services.early_end(&judge.preparation).or_else(explained))
    } else {
        // After a mere warning, the next gates must judge the candidate and not these edits.
        lease.restore(judge.preparation.cancel)?;
        let note = format!("\ntreegate: the gate {}\n", reason.as_deref().unwrap_or_default());
        log.append(note.as_bytes()).ok();
        Some(EDITS_NEVER_LAND.to_owned())
    };
    let output = if reason.is_some() { log.failure_excerpt()? } else { log.excerpt()? };
    let log = Some(log.path().to_string_lossy().into_owned());
    let artifacts = artifacts.unwrap_or_default();
    Ok((
        GateReport { status, output, reason, hint, log, artifacts, tests, ..blank },
        !altered.is_empty(),
    ))
}

/// Runs the `program` of a gate or a fixer, and shows it the change. Each gets a new git dir, so
/// none can hide the change from the next.
pub(super) fn run_command<'a>(
    judge: &Judge<'a>,
    (gate, program): (&Gate, &Program),
    name: &str,
    mut variables: Vec<(String, OsString)>,
    subject: &Subject,
    (lease, services): (&mut Lease, &Services),
) -> Result<(Ran, Log<'a>)> {
    let repo = &judge.site.repo;
    let with = &judge.preparation;
    let sandbox = judge.sandbox()?;
    let mut log = open_log(with, name)?;
    let Subject { base, candidate } = subject;
    let changed = lease.put_in_tmp(test_results::CHANGED, &subject.changed_paths(repo)?)?;
    variables.push(("TREEGATE_BASE".into(), base.as_str().into()));
    variables.push(("TREEGATE_CHANGED".into(), changed.into()));
    variables.extend(gate.env.iter().map(|(name, value)| (name.clone(), value.into())));

    lease.lend(if gate.view == GitView::Staged { base } else { candidate })?;
    let command = Command {
        argv: program.argv(),
        dir: &gate.dir,
        variables,
        rights: Rights::Confined(
            Grant::for_gate(gate, sandbox, lease, with).using(services).into(),
        ),
        streams: Streams::Log(&log),
        timeout: Some(gate.timeout),
        trace: None,
    };
    let ran = invoke(lease, sandbox, command, with);
    with.cancel.check()?;
    if !lease.view().is_mounted {
        log.replace_path(lease.path(), &repo.work_tree)?;
    }
    Ok((ran, log))
}

/// A new log for the gate or the fixer called `name`.
pub(crate) fn open_log<'a>(with: &Preparation<'a>, name: &str) -> Result<Log<'a>> {
    let Preparation { logs, events, secrets, .. } = *with;
    fs::own_dir(logs)?;
    let file = logs.join(format!("{}-{}.log", with.next_log_number(), StepId::new(name)));
    let log = Log::create(&file, events, secrets)?;
    events.emit(EventKind::LogStarted { name: name.into(), log: file.to_string_lossy().into() });
    Ok(log)
}

/// The report of a gate that `failed` and then `passed`. It keeps the failure's output.
pub(super) fn flaky(failed: GateReport, passed: GateReport) -> GateReport {
    GateReport {
        status: GateStatus::Flaky,
        reason: failed.reason.map(|reason| format!("{reason}, and passed when it ran again")),
        hint: None,
        tests: passed.tests,
        artifacts: [failed.artifacts, passed.artifacts].concat(),
        ..failed
    }
}

/// The gate's status, and the reason if it has failed.
pub(super) fn verdict(
    gate: &Gate,
    exit: &std::io::Result<Exit>,
    altered: &[RepoPath],
) -> (GateStatus, Option<String>) {
    let failed = |reason| (GateStatus::Failed, Some(reason));
    match exit {
        Ok(Exit::Code(0)) if altered.is_empty() => (GateStatus::Passed, None),
        Ok(Exit::Code(0)) => {
            let paths: Vec<_> = altered.iter().map(RepoPath::to_path_buf).collect();
            failed(format!("changed files that it was to judge{}", listed(&paths)))
        }
        Ok(Exit::TimedOut) => {
            let timeout = humantime::format_duration(gate.timeout);
            (GateStatus::TimedOut, Some(format!("timed out after {timeout}")))
        }
        Ok(exit) => failed(exit.to_string()),
        Err(error) => failed(format!("could not run: {error}")),
    }
}
