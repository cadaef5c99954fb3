//! `undo`: the reverse of a landing enters the path as a change of its own.

use std::sync::Arc;

use super::follow::{refuse_check, require_ended};
use super::task::Task;
use crate::error::{Error, Result};
use crate::git::{Author, RefName};
use crate::history::{ChangeKind, Landing, RunRecord, Target, Work};
use crate::ids::{CommitId, RunId, TreeId};
use crate::report::{Land, Report};
use crate::request::{Kind, Step, Undone};
use crate::run::{Destination, NewRun, land_work, settle_branch};
use crate::runtime::Runtime;
use crate::site::Site;

/// Whether the gates run is up to `step`.
pub(crate) fn undo(runtime: &Arc<Runtime>, task: &Task, step: &Step) -> Result<Report> {
    let site = &runtime.site;
    // A follow-up that is still at work would land without what it builds on.
    task.runs().iter().try_for_each(require_ended)?;
    let standing = task.standing_landings(site)?;
    if let [_, .., last] = &standing[..] {
        let step = step.clone().allow_protected(task.reports().any(|it| it.allow_protected));
        return undo_together(runtime, task.run(&last.run), &standing, &step);
    }
    let landing = standing.into_iter().next().or(task.landings(site)?.pop());
    undo_run(runtime, landing.map_or(task.latest(), |it| task.run(&it.run)), step)
}

fn undo_run(runtime: &Arc<Runtime>, record: &RunRecord, step: &Step) -> Result<Report> {
    let site = &runtime.site;
    let run = &record.report.run;
    refuse_check(&record.report)?;
    let landing = site.history.landing(run)?.ok_or_else(|| {
        Error::refused(format!(
            "run {run} did not land; if it was applied later, undo that run, which `treegate log` lists"
        ))
    })?;
    let new = request(runtime, record, std::slice::from_ref(&landing), step)?;
    let work = reverse(site, landing.after, &site.repo.tree_of(&landing.before)?)?;
    land_work(runtime, new, work, Some(message(&record.report)))
}

/// Takes back the `landings` of a task or a pipeline in one landing. The `summary` stands for them all.
pub(crate) fn undo_together(
    runtime: &Arc<Runtime>,
    summary: &RunRecord,
    landings: &[Landing],
    step: &Step,
) -> Result<Report> {
    let site = &runtime.site;
    let repo = &runtime.site.repo;
    let mut new = request(runtime, summary, landings, step)?;
    let config = runtime.config()?;
    settle_branch(runtime, &mut new.request, &config, &step.cancel)?;
    let Destination { lane, target, .. } =
        Destination::of(runtime, &new.request, &config, &repo.head()?)?;
    let tip = lane.lock_unless(&step.cancel, &**runtime)?.tip(&target)?;
    let mut tree = tip.tree.clone();
    for Landing { run, before, after, .. } in landings.iter().rev() {
        tree = repo.merge_trees(&repo.tree_of(after)?, &tree, &repo.tree_of(before)?).map_err(
            |it| {
                it.because(format!(
                    "nothing was undone, because the lines of run {run} have changed since"
                ))
            },
        )?;
    }
    land_work(
        runtime,
        new,
        reverse(site, tip.commit(repo)?, &tree)?,
        Some(message(&summary.report)),
    )
}

fn reverse(site: &Site, from: CommitId, to: &TreeId) -> Result<Work> {
    let capture =
        site.repo.commit(to, std::slice::from_ref(&from), "treegate: undo", Author::Treegate)?;
    Ok(Work::new(from, capture, ChangeKind::Undo))
}

/// `landings` are in order, and there is at least one.
fn request(
    runtime: &Runtime,
    record: &RunRecord,
    landings: &[Landing],
    step: &Step,
) -> Result<NewRun> {
    let site = &runtime.site;
    let run = &record.report.run;
    let first = &landings[0];
    let mut branch = None;
    for landing in landings {
        branch = branch_to_undo_on(site, record, landing)?;
        if !landing.is_on(&first.target, &first.worktree)
            || landing.target.mode() != first.target.mode()
        {
            let commands: Vec<_> =
                landings.iter().rev().map(|it| format!("treegate undo {}", it.run)).collect();
            return Err(Error::refused(format!(
                "runs {} and {} landed in different ways, so undo them one by one: {}",
                first.run,
                landing.run,
                commands.join(" && ")
            )));
        }
    }
    let undone =
        Undone { id: run.clone(), runs: landings.iter().map(|it| it.run.clone()).collect() };
    let mut new = NewRun::new(Kind::Undo(undone), step);
    let options = &mut new.request.options;
    let is_through_worktree = branch.is_some() && first.target == Target::Commit;
    options.land = Some(if is_through_worktree { Land::Branch } else { first.target.mode() });
    options.base = record.request.options.base.clone().filter(|_| options.land == Some(Land::Pr));
    options.branch = branch;
    options.allow_protected |= record.report.allow_protected;
    if options.no_gates {
        new.warnings.extend(later_runs(site, run, landings)?);
    } else if options.gates.is_empty() && runtime.config()?.gates().is_empty() {
        // A run's own gates often check for its very change, so they count only if there are no others.
        options.gates.clone_from(&record.request.options.gates);
    }
    Ok(new)
}

fn message(undone: &Report) -> String {
    format!("Undo {}\n\nThis reverts treegate run {}.", undone.step, undone.run)
}

/// A warning, if runs that may depend on the `own` landings of `run` have landed since and are still there.
fn later_runs(site: &Site, run: &RunId, own: &[Landing]) -> Result<Option<String>> {
    const SHOWN: usize = 5;
    let landing = &own[0];
    let mut later = site.history.landings_from(&landing.run)?;
    let undone = site.history.undone()?;
    later.retain(|it| it.is_on(&landing.target, &landing.worktree));
    // A run and its undo cancel out.
    let undos: Vec<_> = later.iter().filter_map(|it| undone.get(&it.run)).collect();
    let later = later.iter().map(|it| &it.run).filter(|run| own.iter().all(|it| it.run != **run));
    let later: Vec<_> = later
        .filter(|run| !undone.contains_key(run) && !undos.contains(run))
        .map(|it| it.as_str())
        .collect();
    let more = if later.len() > SHOWN {
        format!(" and {} more", later.len() - SHOWN)
    } else {
        String::new()
    };
    Ok((!later.is_empty()).then(|| {
        format!(
            "later runs have landed since, and may depend on run {run}: {}{more}. \
             No gate checks this undo, as `undo --gated` would; to check now: treegate check",
            later[..later.len().min(SHOWN)].join(", ")
        )
    }))
}

/// `None` stands for the checkout. It fails if the landing cannot be undone from here.
pub(super) fn branch_to_undo_on(
    site: &Site,
    record: &RunRecord,
    landing: &Landing,
) -> Result<Option<String>> {
    let refuse = |reason: String| Err(Error::refused(format!("run {} {reason}", landing.run)));
    match &landing.target {
        Target::Ref { .. } if landing.branch_name().is_none() => {
            refuse("is part of an atomic pipeline; undo the whole by the pipeline's id".into())
        }
        Target::Ref { .. } => Ok(landing.branch_name()),
        // It landed through the branch's worktree.
        Target::Commit if record.report.land == Land::Branch => Ok(landing.branch_name()),
        _ if landing.worktree != site.worktree_name() => {
            refuse(format!("landed in {}; undo it there", record.report.checkout))
        }
        Target::Commit if landing.branch != site.repo.head()?.branch => {
            let place = landing.branch.clone().unwrap_or_else(RefName::detached_head).as_place();
            refuse(format!("landed on {place}; switch to that to undo it"))
        }
        _ => Ok(None),
    }
}
