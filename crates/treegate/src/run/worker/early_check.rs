//! `treegate check` inside a worker: it asks its own run for a verdict on the work so far.

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::time::Instant;

use crate::beside::beside;
use crate::cancel::CancelToken;
use crate::candidate::Stop;
use crate::error::{Error, Result};
use crate::event::Quiet;
use crate::fs;
use crate::git::Repo;
use crate::history::{ChangeKind, Work};
use crate::ids::CommitId;
use crate::live::{self, Mailbox, Message};
use crate::pool::Lease;
use crate::report::{GateReport, Outcome, Report, RunKind};
use crate::run::capture::commit_on;
use crate::run::frozen::Frozen;
use crate::run::trial::{Occasion, gate_tip, test_alone};
use crate::run::working::Working;
use crate::run::{change, fix, generate};
use crate::snapshot::NewFiles;

/// It names the worker's mailbox, which is this folder of its `tmp`.
const VARIABLE: &str = "TREEGATE_CHECK";
const MAILBOX: &str = ".check";

pub(super) fn variable(lease: &Lease) -> (String, OsString) {
    (VARIABLE.to_owned(), lease.view().tmp.join(MAILBOX).into())
}

/// Answers the worker's questions for as long as `work` lasts.
pub(super) fn answering<T>(working: &Working, work: impl FnOnce() -> T) -> Result<T> {
    let run = &*working.run;
    let base = working.base();
    let folder = working.lease().tmp().join(MAILBOX);
    fs::remove_all(&folder)?;
    let mailbox = Mailbox::open(&folder)?;
    let cancel = run.cancel().child();
    let answer = |message| match message {
        Message::Check if !cancel.is_cancelled() => {
            serde_json::to_vec(&report(run, base, &cancel)).ok()
        }
        // Only the user can stop a run.
        Message::Check | Message::Stop => None,
    };
    let work = || {
        let result = catch_unwind(AssertUnwindSafe(work));
        cancel.cancel();
        mailbox.close();
        result.unwrap_or_else(|panic| resume_unwind(panic))
    };
    Ok(beside(|| mailbox.attend(|| mailbox.serve(answer)), work).1)
}

/// It is as that of a `check`, and is not recorded.
fn report(run: &Frozen, base: &CommitId, cancel: &CancelToken) -> Report {
    let mut report = Report::begun(
        run.id().clone(),
        RunKind::Check,
        run.request.options.name.clone(),
        run.head.commit.clone(),
    );
    let started = Instant::now();
    let mut holds = Vec::new();
    let verdict = verdict(run, base, cancel, &mut holds);
    report.held_for = holds;
    report.gates = match &verdict {
        Ok(gates) => gates.clone(),
        Err(Stop::GateFailed(failure)) => failure.reports.clone(),
        Err(_) => Vec::new(),
    };
    let error = verdict.err().and_then(Stop::into_error);
    report.outcome = error.as_ref().map_or(Outcome::Unchanged, Error::outcome);
    report.duration_ms = started.elapsed().as_millis() as u64;
    Report { error: error.map(|it| it.failure()), land: run.destination.land, ..report }
}

/// It adds the reasons for which the change would be held to `holds`.
fn verdict(
    run: &Frozen,
    base: &CommitId,
    cancel: &CancelToken,
    holds: &mut Vec<String>,
) -> Result<Vec<GateReport>, Stop> {
    let gone = || Error::refused("the worker's files cannot be found");
    let [_, tree] = run.slots.pool.peek(run.id(), NewFiles::Stored)?.ok_or_else(gone)?;
    let commit = |tree| commit_on(run.repo(), base, &tree);
    let tested = || {
        let mut change =
            change::of(run, Work::new(base.clone(), commit(tree)?, ChangeKind::Work), None)??;
        if let Some(fixed) = fix::try_fixers(run, &change, &[], (&Quiet, cancel))? {
            change.capture = commit(fixed.tree)?;
        }
        let change = generate::as_on_tip(run, change, (&Quiet, cancel))?;
        let passed = test_alone(run, &change, Occasion::Early, cancel)?;
        holds.extend(passed.own().holds().iter().map(|it| it.reason.clone()));
        Ok(passed.own().reports().to_vec())
    };
    match tested() {
        Err(Stop::NothingToLand) => match gate_tip(run, &Quiet, cancel)? {
            gates if gates.iter().any(GateReport::blocks) => Err(Stop::gate_failed(gates, None)),
            gates => Ok(gates),
        },
        verdict => verdict,
    }
}

/// The worker's side. It is `None` unless this process is part of a worker, and `path` is in its slot.
pub(crate) fn ask_for_check(path: &Path) -> Result<Option<Report>> {
    let [Some(folder), Some(slot)] =
        [VARIABLE, "TREEGATE_WORKTREE"].map(|it| std::env::var_os(it).map(PathBuf::from))
    else {
        return Ok(None);
    };
    let slot = fs::canonical(&slot);
    let Some(path) = path.canonicalize().ok().filter(|it| it.starts_with(&slot)) else {
        return Ok(None);
    };
    let is_worktree = |it: &&Path| Repo::at(it).is_some_and(|it| it.git_dir != it.common_dir);
    if let Some(other) = path.ancestors().take_while(|it| *it != slot).find(is_worktree) {
        return Err(Error::usage(format!(
            "{} is a further worktree, whose files no gate sees; bring your work to {} first",
            other.display(),
            slot.display()
        )));
    }
    live::send(&folder, Message::Check)?.answer().map(Some)
}
