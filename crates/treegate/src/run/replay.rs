//! `apply` and `merge`. Each makes a request and a change from what is in the repository
//! already, and enters the path with them.

use std::sync::Arc;

use super::part::{landed_paths, part_of, without_landed_parts};
use super::restore::RECORD_LOST;
use super::{RunSpec, Step, land_work};
use crate::config::Config;
use crate::error::{Error, Result, listed};
use crate::event::Emit;
use crate::git::{RefName, Repo};
use crate::history::{ChangeKind, RunRecord, Work};
use crate::ids::StepId;
use crate::path::RepoPath;
use crate::plan::{self, Selection};
use crate::pool::is_slot;
use crate::process::shell_quote;
use crate::report::{Land, Outcome, Report};
use crate::runtime::Runtime;

const MERGE_MESSAGE: &str = "Merge branch '";

/// With `paths`, only the part of the work that is at or beneath them lands.
pub(crate) fn apply(
    runtime: &Arc<Runtime>,
    record: &RunRecord,
    step: &Step,
    paths: &[RepoPath],
) -> Result<Report> {
    let (site, report) = (&runtime.site, &record.report);
    // Until its worker ends, a run that continues another has only that one's work on record.
    if report.parent.is_some() {
        require_ended(record)?;
    }
    let mut work = saved_work(&site.repo, record)?;
    work.kind = Some(kind_of(record));
    let mut spec = following(runtime, record, step)?.releasing(record);
    spec.step.allow_protected |= report.allow_protected;
    spec.step.message =
        spec.step.message.or(record.message.clone()).or(Some(report.step.to_string()));
    let part =
        (!paths.is_empty()).then(|| part_of(&site.repo, record, &work, paths)).transpose()?;
    let Some(part) = part.flatten() else {
        return land_work(runtime, spec, without_landed_parts(site, record, work)?);
    };
    // The step's name goes on meaning the run that has all of the work.
    if spec.step.id == report.step {
        spec.step.id = StepId::new(&format!("{:.59}-part", report.step));
    }
    let applied = land_work(
        runtime,
        RunSpec { undoes: None, undoes_runs: Vec::new(), decides: None, is_part: true, ..spec },
        part,
    )?;
    match landed_paths(site, record)?.1 {
        true => site.history.decide(std::slice::from_ref(&report.run))?,
        false => runtime
            .warn(format!("the rest has not landed; to land it: treegate apply {}", report.run)),
    }
    Ok(applied)
}

/// A `check` has no change, so nothing can be done with it.
pub(super) fn refuse_check(report: &Report) -> Result<()> {
    match report.step.as_str() == "check" && !report.is_about_a_change() {
        true => Err(Error::refused(format!(
            "run {} was a `treegate check`, which changes nothing; name another run, which `treegate log` lists",
            report.run
        ))),
        false => Ok(()),
    }
}

/// The work of a run, or the reason why there is none to be had.
pub(crate) fn saved_work(repo: &Repo, record: &RunRecord) -> Result<Work> {
    let run = &record.report.run;
    let Some(work) = record.work.clone() else {
        require_ended(record).and_then(|()| refuse_check(&record.report))?;
        return Err(Error::refused(match &record.report.kept {
            Some(kept) => format!(
                "the work of run {run} could not be saved in git, and its files are kept in {kept}; copy what you need from there"
            ),
            None => format!("run {run} has no saved work; `treegate show {run}` tells why"),
        }));
    };
    match repo.has_object(&work.capture.0)? {
        true => Ok(work),
        false => Err(Error::refused(format!(
            "the work of run {run} is gone, because {} was pruned or deleted",
            RefName::run(run)
        ))),
    }
}

pub(crate) fn require_ended(record: &RunRecord) -> Result<()> {
    let run = &record.report.run;
    match record.report.outcome {
        Outcome::Running => Err(Error::refused(format!(
            "run {run} is still running; `treegate wait {run}` waits for it, and `treegate stop {run}` ends it"
        ))),
        _ => Ok(()),
    }
}

/// The request for a run that takes up where `record` left off, with its gates and its target.
pub(super) fn following(runtime: &Runtime, record: &RunRecord, step: &Step) -> Result<RunSpec> {
    let (report, config, mut step) = (&record.report, runtime.config()?, step.clone());
    if report.is_private() && step.branch.is_none() {
        return Err(Error::refused(format!(
            "run {} is a step of an atomic pipeline, which lands whole or not at all; go on with \
             `treegate pipeline FILE --resume {0}`, or put the step's work on a branch with `--branch NAME`",
            report.run
        )));
    }
    let is_merge = matches!(kind_of(record), ChangeKind::Merge { .. });
    if !step.no_gates || record.gates.parse(&report.run).is_ok() {
        let mut earlier = record.gates.parse(&report.run)?;
        earlier.retain(|gate| !step.gates.contains(gate));
        step.gates.splice(..0, earlier);
    }
    if step.land.is_none() && step.branch.is_none() {
        (step.land, step.branch) = match (report.land, &report.branch) {
            (Land::Branch, Some(branch)) => (Some(Land::Branch), Some(branch.clone())),
            // Held runs and the steps of an atomic pipeline had no target of their own.
            (Land::None | Land::Branch, _) if config.land != Land::Commit && !is_merge => {
                (Some(Land::Files), None)
            }
            (Land::None | Land::Branch, _) => (Some(Land::Commit), None),
            (land, _) => (Some(land), None),
        };
    }
    step.scope = step.scope.after(&record.scope);
    let selections = selections(record, &step, &config)?;
    let item = record.items.first().filter(|_| selections.is_empty()).cloned();
    let batch = record.handover.as_ref().filter(|it| it.items.len() > 1);
    let item = batch.map(|it| it.items.join("\n")).or(item);
    let here = runtime.site.repo.head()?.moving_ref();
    let is_for_checkout = matches!(step.land, Some(Land::Files | Land::Commit));
    let elsewhere =
        record.began_on.as_ref().filter(|it| is_for_checkout && **it != here).map(|began| {
            format!(
                "run {} began on {}; its work now goes to {}, where the checkout is",
                report.run,
                began.as_place(),
                here.as_place()
            )
        });
    let later = report.kept.as_ref().map(|kept| {
        format!("the last attempt of run {} could not be saved, so its files are not here; they are in {kept}", report.run)
    });
    let is_lost = report.error.as_ref().is_some_and(|it| it.kind == RECORD_LOST);
    let lost =
        "the record of that run was lost, so any gates that it was given with `--gate` do not run";
    Ok(RunSpec {
        item,
        selections,
        undoes: report.undoes.clone(),
        undoes_runs: record.undoes_runs.clone(),
        handover: record.handover.clone(),
        parent: Some(report.run.clone()),
        // A live run would write its record over the decision.
        decides: Some(report.run.clone()).filter(|_| report.outcome != Outcome::Running),
        task: record.task.clone(),
        warnings: is_lost
            .then(|| lost.to_owned())
            .into_iter()
            .chain(elsewhere)
            .chain(later)
            .collect(),
        ..RunSpec::new(step)
    })
}

fn kind_of(record: &RunRecord) -> ChangeKind {
    // Version 0.1.0 did not record the kind of a change, so its merges are known by their message.
    let is_called_merge = record.message.as_ref().is_some_and(|it| it.starts_with(MERGE_MESSAGE));
    match record.work.as_ref().and_then(|work| work.kind) {
        None if record.report.attempts == 0 && is_called_merge => {
            ChangeKind::Merge { squash: false }
        }
        kind => kind.unwrap_or(ChangeKind::Work),
    }
}

/// The whole of an atomic pipeline keeps the plans of its steps, cut down to the gates that are
/// wanted now. The wanted gates that no step had make one more plan.
fn selections(record: &RunRecord, step: &Step, config: &Config) -> Result<Vec<Selection>> {
    let all: Vec<_> = config.gates().into_iter().map(|gate| gate.name).collect();
    let wanted = if step.only.is_empty() { &all } else { &step.only };
    let mut selections = record.selections.clone();
    if selections.is_empty() && record.items.len() > 1 {
        let for_item = |item: &String| Selection::new(Vec::new(), Some(item.clone()));
        selections.extend(record.items.iter().map(for_item));
    } else if selections.is_empty() {
        return Ok(selections);
    }
    for Selection { only, .. } in &mut selections {
        let had = if only.is_empty() { &all } else { &*only };
        *only = had.iter().filter(|name| wanted.contains(name)).cloned().collect();
    }
    selections.retain(|selection| !selection.only.is_empty());
    let (_, left_out) = plan::select(config.gates(), &[], &selections, None)?;
    let is_new =
        |name: &&String| !all.contains(name) || left_out.iter().any(|it| it.name == **name);
    let rest: Vec<_> = wanted.iter().filter(is_new).cloned().collect();
    selections.extend((!rest.is_empty()).then_some(Selection::new(rest, None)));
    Ok(selections)
}

pub(crate) fn merge(
    runtime: &Arc<Runtime>,
    branch: &RefName,
    squash: bool,
    step: &Step,
) -> Result<Report> {
    let (repo, refused) = (&runtime.site.repo, |message: String| Error::refused(message));
    let capture =
        repo.find(branch)?.ok_or_else(|| refused(format!("there is no branch `{branch}`")))?;
    let head = repo.head()?;
    if head.branch.as_ref() == Some(branch) {
        return Err(refused(format!(
            "`{branch}` is the current branch; run this in the worktree that is to receive it"
        )));
    }
    let unrelated = || match repo.is_shallow() {
        true => refused(format!(
            "this clone is shallow, and lacks the history that joins `{branch}` to the current branch; get it with `git fetch --unshallow`"
        )),
        false => refused(format!("`{branch}` shares no history with the current branch")),
    };
    let base = repo.merge_base(&head.commit, &capture)?.ok_or_else(unrelated)?;
    let message = match squash {
        true => repo.messages(&head.commit, &capture)?.join("\n\n"),
        false => format!("{MERGE_MESSAGE}{branch}'"),
    };
    let message = step.message.clone().or(Some(message));
    let step = Step { land: Some(Land::Commit), branch: None, message, ..step.clone() };
    let spec = RunSpec {
        warnings: Vec::from_iter(uncommitted_edits(repo, branch)?),
        ..RunSpec::new(step)
    };
    land_work(runtime, spec, Work::new(base, capture, ChangeKind::Merge { squash }))
}

/// A warning, if the worktree of `branch` has edits that a merge leaves behind.
fn uncommitted_edits(repo: &Repo, branch: &RefName) -> Result<Option<String>> {
    let Some(worktree) = repo.worktree_on(branch)?.filter(|it| !is_slot(it)) else {
        return Ok(None);
    };
    let Some(own) = Repo::at(&worktree.root) else { return Ok(None) };
    let root = shell_quote(&worktree.root.to_string_lossy());
    let paths: Vec<_> = match own.status() {
        Ok(paths) => paths.iter().map(RepoPath::to_path_buf).collect(),
        Err(error) => {
            return Ok(Some(format!("any uncommitted edits in {root} are not merged: {error}")));
        }
    };
    Ok((!paths.is_empty()).then(|| {
        format!(
            "the worktree of `{branch}` has uncommitted edits, which are not merged{}\n\
             To include them: git -C {root} add -A && git -C {root} commit, and then merge again",
            listed(&paths)
        )
    }))
}
