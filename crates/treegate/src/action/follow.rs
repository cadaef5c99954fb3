//! The request for a run that takes up where another left off.

use super::task::Task;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::git::{RefName, Repo};
use crate::history::{ChangeKind, RunRecord, Work};
use crate::plan::{self, Selection};
use crate::report::{Land, Outcome, Report, RunKind};
use crate::request::{Kind, Options, Parent, Part, Sequel, Step};
use crate::run::{NewRun, RECORD_LOST, is_given_up, mode_of};
use crate::runtime::Runtime;
use crate::site::TASK_BRANCHES;

/// What `step` leaves unsaid comes from the request in `record`.
pub(super) fn following(
    runtime: &Runtime,
    record: &RunRecord,
    step: &Step,
    (kind, sequel): (Kind, Sequel),
) -> Result<NewRun> {
    let RunRecord { report, request: earlier, .. } = record;
    if report.is_private() && step.options.branch.is_none() {
        return Err(Error::refused(format!(
            "run {} is a step of an atomic pipeline, which lands whole or not at all; go on with \
             `treegate pipeline FILE --resume {0}`, or put the step's work on a branch with `--branch NAME`",
            report.run
        )));
    }
    let config = runtime.config()?;
    let mut task = earlier.task();
    // What was said of a change that has landed is not true of the next.
    if let Some(task) = task.as_mut().filter(|_| report.has_succeeded()) {
        task.options.message = None;
    }
    let mut options =
        step.options.clone().after(&earlier.options, task.as_ref().map(|it| &it.options), sequel);
    if options.land.is_none() && options.branch.is_none() {
        options.land = Some(land_after(record, &config));
    }
    let whole = Task::of(&runtime.site, record.clone())?;
    stay_on_branch(&mut options, record, &whole, &config)?;
    options.spent_before =
        whole.first().request.options.spent_before + whole.cost().unwrap_or_default();
    let mut notes = Vec::new();
    // A run that has never started has not seen the tasks land that it was to follow.
    for run in earlier
        .options
        .after
        .iter()
        .filter(|_| report.attempts == 0 && kind.word() != RunKind::Apply)
    {
        match is_given_up(&runtime.site, run)? {
            true => notes
                .push(format!("this starts without run {run}, which has been dropped or undone")),
            false => options.after.push(run.clone()),
        }
    }
    options.selections = selections(&options, &config)?;

    let mut new = NewRun::new(kind, step);
    new.warnings = [warnings(runtime, record, &options)?, notes].concat();
    new.request.options = options;
    let has_own_task = new.request.task().is_some();
    new.request.parent = Some(Parent {
        run: report.run.clone(),
        task: task.filter(|_| !has_own_task).map(Box::new),
        undoes: earlier.undoes().cloned(),
    });
    Ok(new)
}

/// A task keeps its branch, and the base of its pull request.
fn stay_on_branch(
    options: &mut Options,
    record: &RunRecord,
    task: &Task,
    config: &Config,
) -> Result<()> {
    let runs = || [record].into_iter().chain(task.runs().iter().rev());
    let Some(RunRecord { report, request, .. }) = runs().find(|it| it.report.land.is_on_branch())
    else {
        return Ok(());
    };
    let land = mode_of(options, config);
    // The branch that the attempts of `--best-of` share is the winner's.
    let has_lost = matches!(request.part(), Some(Part::Attempt(_)))
        && !report.has_succeeded()
        && report.branch.as_ref().is_some_and(|it| it.starts_with(TASK_BRANCHES));
    if has_lost && land == Land::Pr {
        options.base = options.base.take().or(request.options.base.clone());
    } else if !has_lost && land.is_on_branch() && options.branch.is_none() {
        options.branch.clone_from(&report.branch);
    }
    if land != Land::Pr || options.branch != report.branch {
        return Ok(());
    }
    let pushed = runs().find_map(|it| {
        it.report.pull_request.as_ref().filter(|it| Some(&it.branch) == options.branch.as_ref())
    });
    if let Some((pushed, asked)) = pushed.zip(options.base.as_ref())
        && !format!("/{asked}").ends_with(&format!("/{}", pushed.base))
    {
        return Err(Error::refused(format!(
            "`{}` is pushed on top of `{}` already; for another base, give another branch with `--branch NAME`",
            pushed.branch, pushed.base
        )));
    }
    options.base = options.base.take().or(request.options.base.clone());
    options.draft |= request.options.draft;
    Ok(())
}

/// The reasons of the holds that the user has seen, now that they have looked at `record`.
pub(super) fn reviewed(record: &RunRecord) -> Vec<String> {
    [&record.request.options.reviewed[..], &record.report.held_for].concat()
}

fn land_after(record: &RunRecord, config: &Config) -> Land {
    let is_merge =
        record.work.as_ref().is_some_and(|it| matches!(it.kind, ChangeKind::Merge { .. }));
    match record.report.land {
        // It had no target of its own.
        Land::None if config.land == Land::Commit || is_merge => Land::Commit,
        Land::None if config.land == Land::Pr => Land::Pr,
        Land::None => Land::Files,
        land => land,
    }
}

fn warnings(runtime: &Runtime, record: &RunRecord, options: &Options) -> Result<Vec<String>> {
    let Report { run, error, kept, .. } = &record.report;
    let mut warnings = Vec::new();
    if error.as_ref().is_some_and(|it| it.kind == RECORD_LOST) {
        warnings.clone_from(&record.report.warnings);
    }
    let here = runtime.site.repo.head()?.moving_ref();
    let is_for_checkout = matches!(options.land, Some(Land::Files | Land::Commit));
    if let Some(began) = record.began_on.as_ref().filter(|it| is_for_checkout && **it != here) {
        warnings.push(format!(
            "run {run} began on {}; its work now goes to {}, where the checkout is",
            began.as_place(),
            here.as_place()
        ));
    }
    if let Some(kept) = kept {
        warnings.push(format!(
            "the last attempt of run {run} could not be saved, so its files are not here; they are in {kept}"
        ));
    }
    Ok(warnings)
}

/// The whole of an atomic pipeline keeps the plans of its steps, cut down to the gates that are
/// wanted now. The wanted gates that no step had make one more plan.
fn selections(options: &Options, config: &Config) -> Result<Vec<Selection>> {
    let mut selections = options.selections.clone();
    if selections.is_empty() {
        return Ok(selections);
    }
    let all: Vec<_> = config.gates().into_iter().map(|gate| gate.name).collect();
    let wanted = if options.only.is_empty() { &all } else { &options.only };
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

/// A `check` or a run that follows a pull request has no change, so nothing can be done with it.
pub(super) fn refuse_check(report: &Report) -> Result<()> {
    match report.kind {
        RunKind::Check => Err(Error::refused(format!(
            "run {} was a `treegate check`, which changes nothing; name another run, which `treegate log` lists",
            report.run
        ))),
        RunKind::Follow => Err(has_only_followed(report)),
        _ => Ok(()),
    }
}

pub(super) fn has_only_followed(report: &Report) -> Error {
    Error::refused(format!(
        "run {} has only followed a pull request; name its task, which `treegate status` lists",
        report.run
    ))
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
