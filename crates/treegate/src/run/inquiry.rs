//! `treegate check` inside a worker: it asks its own run for a verdict on the work so far.
//!
//! The worker makes an empty file in a folder of its scratch space, and the run puts a report beside
//! it. The run reads nothing but that file's name, so the worker has no say in what is done.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::frozen::Frozen;
use super::path::test;
use super::submit::Occasion;
use super::working::Working;
use crate::cancel::CancelToken;
use crate::candidate::Stop;
use crate::error::{Context, Error, Result};
use crate::event::Quiet;
use crate::fs::{self, Dir};
use crate::git::{Author, Repo};
use crate::history::{ChangeKind, Work};
use crate::ids::{CommitId, RunId};
use crate::periodic::meanwhile;
use crate::pool::Lease;
use crate::report::{GateReport, Outcome, Report};
use crate::snapshot::NewFiles;

const VARIABLE: &str = "TREEGATE_CHECK";
const PERIOD: Duration = Duration::from_millis(50);

pub(super) fn variable(lease: &Lease) -> (String, OsString) {
    (VARIABLE.to_owned(), lease.tmp().join(".check").into())
}

/// Answers the worker's questions for as long as `work` lasts.
pub(super) fn answering<T>(working: &Working, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (run, base, place) =
        (&*working.run, working.base(), PathBuf::from(variable(working.lease()).1));
    fs::remove_all(&place).and_then(|()| fs::own_dir(&place))?;
    // The worker can put a link in the folder's place, which a handle does not follow.
    let (folder, cancel) = (Dir::open(&place)?, run.cancel().child());
    let answer_all = || {
        for name in folder.names().unwrap_or_default().iter().filter(|_| !cancel.is_cancelled()) {
            if let Some(id) = name.strip_suffix(b".question")
                && folder.remove_all(name).is_ok()
                && let Ok(answer) = serde_json::to_vec(&report(run, base, &cancel))
            {
                let _ = folder.put(&[id, b".answer"].concat(), &answer);
            }
        }
    };
    meanwhile(PERIOD, answer_all, || (work(), cancel.cancel()).0)
}

/// It is as that of a `check`, and is not recorded.
fn report(run: &Frozen, base: &CommitId, cancel: &CancelToken) -> Report {
    let mut report =
        Report::begun(run.id().clone(), run.spec.step.id.clone(), run.head.commit.clone());
    let (started, verdict) = (Instant::now(), verdict(run, base, cancel));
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

fn verdict(run: &Frozen, base: &CommitId, cancel: &CancelToken) -> Result<Vec<GateReport>, Stop> {
    let gone = || Error::refused("the worker's files cannot be found");
    let [_, tree] = run.slots.pool.peek(run.id(), NewFiles::Stored)?.ok_or_else(gone)?;
    let commit = |tree| {
        run.repo().commit(
            &tree,
            std::slice::from_ref(base),
            "treegate: the work so far",
            Author::Treegate,
        )
    };
    let tested = || {
        let mut change =
            run.change(Work::new(base.clone(), commit(tree)?, ChangeKind::Work), None)??;
        if let Some((fixed, _)) = run.try_fixers(&change, &Quiet, cancel)? {
            change.capture = commit(fixed)?;
        }
        Ok(test(run, run.trial_alone(&change, cancel)?, Occasion::Early)?.own().reports().to_vec())
    };
    match tested() {
        Err(Stop::NothingToLand) => match run.gate_tip(&Quiet, cancel)? {
            gates if gates.iter().any(GateReport::blocks) => Err(Stop::gate_failed(gates, None)),
            gates => Ok(gates),
        },
        verdict => verdict,
    }
}

/// The worker's side. It is `None` unless this process is part of a worker, and `path` is in its slot.
pub(crate) fn ask(path: &Path) -> Result<Option<Report>> {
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
    let question = folder.join(format!("{}.question", RunId::random()));
    std::fs::write(&question, "").at("ask for a check in", &folder)?;
    let answer = question.with_extension("answer");
    while folder.exists() {
        if let Some(report) = fs::read_json(&answer) {
            return fs::remove_file(&answer).map(|()| Some(report));
        }
        std::thread::sleep(PERIOD / 2);
    }
    Err(Error::refused(format!("{} was removed, so the run cannot answer", folder.display())))
}
