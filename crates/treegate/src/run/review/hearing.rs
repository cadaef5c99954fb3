//! Asking one reviewer, in a fresh conversation and in a slot whose files are thrown away.

use std::time::Instant;

use super::answer::Answer;
use super::question::Question;
use crate::agent::{Form, Opening};
use crate::candidate::{VettedChange, self_starting_files};
use crate::error::{Context, Error, Result};
use crate::event::{EventKind, Quiet};
use crate::fs;
use crate::gate::open_log;
use crate::git::Author;
use crate::plan;
use crate::pool::{Carried, Lease, Role, Services, SlotState};
use crate::process::{Exit, Log};
use crate::report::{GateReport, GateStatus, Severity};
use crate::request::ConversationId;
use crate::run::desk::{Desk, Launch};
use crate::run::frozen::Frozen;
use crate::run::session::{Session, Turn};
use crate::run::settle::Reviewer;
use crate::run::slots::Base;
use crate::truncate::{OUTPUT_LIMIT, truncate_output};

/// The files that agents take for the user's instructions, beside those that start by themselves.
const INSTRUCTIONS: [&str; 9] = [
    "AGENTS.md",
    "AGENTS.override.md",
    "CLAUDE.md",
    "CLAUDE.local.md",
    "CONVENTIONS.md",
    "GEMINI.md",
    ".geminiignore",
    "QWEN.md",
    ".qwenignore",
];

const OVERRULING: &str = "the reviewer's verdict on this diff stands. To overrule it, apply the run with `--only` for each other gate, \
    or with `--no-gates` if there is none";

/// The flag says whether the reviewer has given a verdict. If not, that is an error, unless its failure would only be a warning.
pub(super) fn hear(
    run: &Frozen,
    reviewer: &Reviewer,
    change: &VettedChange,
    question: &Question<'_>,
) -> Result<(GateReport, bool)> {
    let Reviewer { gate, agent, confinement } = reviewer;
    let started = Instant::now();
    run.events().emit(EventKind::GateStarted { name: gate.name.clone() });
    if confinement.is_none() {
        run.events().warn(format!(
            "the reviewer of gate `{}` is not confined, so agent `{}` keeps its own safeguards",
            gate.name, agent.name
        ));
    }
    let (lease, base) = slot_for(run, reviewer, change)?;
    let desk = Desk {
        run,
        lease: &lease,
        base: &base,
        confinement: confinement.as_ref(),
        deadline: started.checked_add(gate.timeout),
        services: &Services::default(),
    };
    let with = run.slots.preparation(base.own.clone(), &base.extras, run.events(), run.cancel());
    let log = open_log(&with, &gate.name)?;
    let answer = ask(reviewer, desk, &log, question);
    run.cancel().check()?;

    let has_verdict = answer.is_ok();
    let (status, reason, text, findings) = match answer {
        Ok((Answer { has_passed: true, findings }, _)) => {
            (GateStatus::Passed, None, String::new(), findings)
        }
        Ok((Answer { findings, .. }, text)) => {
            (GateStatus::Failed, Some("found fault with the change".into()), text, findings)
        }
        Err(error) if gate.severity == Severity::Warning => {
            (GateStatus::Failed, Some("gave no verdict".into()), error.to_string(), Vec::new())
        }
        Err(error @ (Error::RateLimited { .. } | Error::AgentLogin { .. })) => return Err(error),
        Err(error) => {
            let log = log.path().display();
            return Err(Error::refused(format!(
                "the reviewer of gate `{}` gave no verdict: {error}\nAll of its output is in {log}",
                gate.name
            )));
        }
    };
    let output =
        if findings.is_empty() { text } else { findings.iter().map(ToString::to_string).collect() };
    let report = GateReport {
        status,
        reason,
        output: truncate_output(&output, OUTPUT_LIMIT),
        findings,
        hint: (status == GateStatus::Failed && gate.severity == Severity::Error)
            .then(|| OVERRULING.into()),
        log: Some(log.path().to_string_lossy().into_owned()),
        duration_ms: started.elapsed().as_millis() as u64,
        sandbox: confinement.as_ref().map(|it| it.name()),
        ..plan::skipped(gate, None)
    };
    Ok((report, has_verdict))
}

/// The slot has the change, apart from its edits to the files that the reviewer would obey.
fn slot_for(run: &Frozen, reviewer: &Reviewer, change: &VettedChange) -> Result<(Lease, Base)> {
    let repo = run.repo();
    let mut patterns = self_starting_files();
    patterns.0.extend(INSTRUCTIONS.map(String::from));
    let obeyed = patterns.matcher_ignoring_case(true)?;
    let edits = change.differences().iter().filter(|it| obeyed.matches(&it.path));
    let tree = repo.edit(change.after(), edits.map(|it| (&it.path, it.old.as_ref())))?;

    let mut base = run.base(None)?;
    let commit =
        |tree, parent| repo.commit(tree, &[parent], "treegate: for review", Author::Treegate);
    if repo.tree_of(&base.commit)? != *change.own_before() {
        base.commit = commit(change.own_before(), base.commit)?;
    }
    let carried = Carried {
        commit: commit(&tree, base.commit.clone())?,
        conflicts: Vec::new(),
        is_rerun: false,
        heads: Vec::new(),
        head: None,
    };
    let role = if reviewer.confinement.is_some() { Role::Confined } else { Role::Work };
    let (mut lease, _) =
        run.slots.lease_for_worker(role, (&base, Some(&carried)), &Quiet, run.cancel())?;
    lease.open_to_worker(&base.commit, Some(&carried))?;
    lease.enter(SlotState::InUse(run.id().clone()))?;
    Ok((lease, base))
}

/// Returns the verdict, and the whole answer.
fn ask(
    Reviewer { gate, agent, .. }: &Reviewer,
    desk: Desk<'_>,
    log: &Log<'_>,
    question: &Question<'_>,
) -> Result<(Answer, String)> {
    let message =
        question.message(&desk.lease.put_in_tmp("change.diff", question.diff.as_bytes())?);
    let id = ConversationId::random();
    let folder = desk.run.slots.pool.review_conversation(desk.run.id());
    fs::remove_all(&folder).and_then(|()| fs::own_dir(&folder))?;
    let session = Session { agent, desk, folder: folder.clone(), log };
    let launch = |program: Launch<'_>| {
        desk.start(program, desk.run.slots.variables.clone())?.exit.at("run", &agent.name)
    };
    // Each try has a new conversation, with the whole question.
    let turn = Turn {
        opening: &Opening::New,
        conversation: &id,
        message: &message,
        launch: &launch,
        form: Form::Headless,
        budget: None,
        has_moved: false,
        on_progress: &|_| {},
        news: &|| None,
    };
    let reply = session.deliver(Opening::New, |_| session.start(&turn));
    fs::remove_all(&folder)?;
    let reply = reply?;
    let text = reply.heard.last_words();
    match (reply.exit, reply.failure) {
        (Exit::TimedOut, _) => Err(Error::refused(format!(
            "it timed out after {}",
            humantime::format_duration(gate.timeout)
        ))),
        (_, Some(failure)) => {
            Err(agent.error(failure, desk.confinement.is_some(), &log.excerpt()?))
        }
        (Exit::Code(0), None) => match Answer::read(&text, &question.diff) {
            Some(answer) => Ok((answer, text)),
            None => Err(Error::refused(format!(
                "its answer cannot be read\n{}",
                truncate_output(&text, 500)
            ))),
        },
        (exit, None) => Err(Error::refused(format!("it {exit}\n{}", log.excerpt()?.trim_end()))),
    }
}
