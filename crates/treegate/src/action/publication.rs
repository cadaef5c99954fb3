//! `pr`: all of a task's change that is not pushed yet enters the path, for a branch of the remote.

use std::sync::Arc;
use std::time::Duration;

use super::follow::{following, refuse_check, require_ended, saved_work};
use super::part::without_landed_parts;
use super::task::Task;
use crate::error::{Error, Result};
use crate::git::{Author, Node};
use crate::history::{ChangeKind, Landing, RunRecord, Target, Work};
use crate::ids::CommitId;
use crate::report::{Land, Report};
use crate::request::{Kind, Options, Sequel, Step};
use crate::run::land_work;
use crate::runtime::Runtime;
use crate::site::Site;

/// Unlike `apply`, this releases no hold.
pub(crate) fn pull_request(runtime: &Arc<Runtime>, task: &Task, step: &Step) -> Result<Report> {
    let latest = task.latest();
    require_ended(latest).and_then(|()| refuse_check(&latest.report))?;
    let mut new =
        following(runtime, latest, &step.clone().land(Land::Pr), (Kind::Apply, Sequel::WorkAlone))?;
    let options = &mut new.request.options;
    let (work, runs) = unpublished(&runtime.site, task, options.branch.as_deref())?;
    for RunRecord { request, .. } in runs.iter().filter(|it| it.report.has_succeeded()) {
        options.reviewed.extend(request.options.reviewed.iter().cloned());
        options.allow_protected |= request.options.allow_protected;
    }
    options.by_agent |= runs.iter().any(|it| it.request.options.by_agent);
    options.leaks.extend(runs.iter().flat_map(|it| it.request.options.leaks.clone()));
    let mut messages: Vec<_> = runs.iter().filter_map(|it| it.message.as_deref()).collect();
    messages.dedup();
    land_work(runtime, new, work, Some(messages.join("\n\n")))
}

/// For a run with these `options` that is the first to take a task to a pull request: all of the task's change.
pub(super) fn work_to_go_on_from(
    runtime: &Runtime,
    record: &RunRecord,
    options: &Options,
) -> Result<Option<Work>> {
    if options.land != Some(Land::Pr) || record.report.land == Land::Pr && record.work.is_some() {
        return Ok(None);
    }
    let task = Task::of(&runtime.site, record.clone())?.up_to(&record.report.run);
    if task.runs().iter().all(|it| it.work.is_none()) {
        return Ok(None);
    }
    Ok(Some(unpublished(&runtime.site, &task, options.branch.as_deref())?.0))
}

/// What the task has made and has not pushed to `branch`, as one piece of work, and the runs that it comes from.
fn unpublished<'a>(
    site: &Site,
    task: &'a Task,
    branch: Option<&str>,
) -> Result<(Work, Vec<&'a RunRecord>)> {
    let repo = &site.repo;
    let mut landings = task.standing_landings(site)?;
    if landings.is_empty() && task.latest().report.has_succeeded() {
        landings = task.landings(site)?;
    }
    let is_pushed = |it: &Landing| it.target.mode() == Land::Pr;
    let is_there = |it: &Landing| is_pushed(it) && it.branch_name().as_deref() == branch;
    let there = landings.iter().rposition(is_there);
    let pushed = there.map(|it| landings[it].after.clone());
    // A push has all that the task had made until then.
    landings.drain(..there.map(|it| it + 1).or(landings.iter().position(is_pushed)).unwrap_or(0));

    let mut runs: Vec<_> = landings.iter().map(|it| task.run(&it.run)).collect();
    let mut pieces: Vec<_> =
        landings.iter().zip(&runs).map(|(it, run)| landed_work(it, run)).collect();
    // A run that has failed before it had any work stands for the one before it.
    let mut latest = task.latest();
    while let Some(parent) = task
        .runs()
        .iter()
        .find(|it| latest.work.is_none() && Some(&it.report.run) == latest.report.parent.as_ref())
    {
        latest = parent;
    }
    let is_open = !latest.report.has_succeeded() && latest.work.is_some();
    // So has a run that was to push, and a worker may have mended that since.
    if is_open && latest.report.land == Land::Pr && latest.report.branch.as_deref() == branch {
        return Ok((saved_work(repo, latest)?, [runs, vec![latest]].concat()));
    } else if is_open || pieces.is_empty() && pushed.is_none() {
        pieces.push(without_landed_parts(site, latest, saved_work(repo, latest)?)?);
        runs.push(latest);
    }
    let work = match (pieces.len(), pushed) {
        (0, Some(pushed)) => Work::new(pushed.clone(), pushed, ChangeKind::Work),
        _ => sum(site, pieces, (task, branch))?,
    };
    Ok((work, runs))
}

fn landed_work(landing: &Landing, record: &RunRecord) -> Work {
    let work = record.work.as_ref();
    let is_on_branch =
        matches!(landing.target, Target::Ref { .. }) || record.report.land == Land::Branch;
    Work {
        is_fixed: true,
        heads: match is_on_branch {
            true => vec![landing.after.clone()],
            false => work.map(|it| it.heads.clone()).unwrap_or_default(),
        },
        upstream: work.map(|it| it.upstream.clone()).unwrap_or_default(),
        ..Work::new(landing.before.clone(), landing.after.clone(), ChangeKind::Work)
    }
}

/// The `pieces` one after the other, without what anybody else has changed in between.
fn sum(site: &Site, pieces: Vec<Work>, (task, branch): (&Task, Option<&str>)) -> Result<Work> {
    let repo = &site.repo;
    let (Some(first), Some(last)) = (pieces.first(), pieces.last()) else {
        return Err(Error::interrupted());
    };
    let mut tree = repo.tree_of(&first.base)?;
    let mut commits = Vec::new();
    let upstream: Vec<CommitId> = pieces.iter().flat_map(|it| it.upstream.clone()).collect();
    for Work { base, capture, heads, .. } in &pieces {
        tree = repo.merge_trees(&repo.tree_of(base)?, &tree, &repo.tree_of(capture)?).map_err(|it| {
            it.because("the task's runs build on edits that were made between them, which are no part of its change. Those are in".into())
        })?;
        commits.extend(repo.series(heads, &[&upstream[..], std::slice::from_ref(base)].concat())?);
    }
    let users = repo.unpushed(&site.users_branches(branch)?)?;
    let mut are_kept = true;
    for Node { commit, .. } in commits.iter().filter(|it| users.contains(&it.commit)) {
        // A commit's time is in whole seconds.
        if repo.commit_time(commit)? + Duration::from_secs(1) < task.first().report.started {
            let reason = format!(
                "the change needs your unpushed commit {:.10}, which its worker has merged; push that first",
                commit.as_str()
            );
            return Err(Error::conflict(reason, []));
        }
        // It is the task's own, and the user has merged it since.
        are_kept = false;
    }
    commits.retain(|_| are_kept);
    // The base gets what the task has merged, so that the change does not.
    let base = repo.with_upstream(&first.base, &upstream)?;
    let heads = Vec::from_iter(repo.replay(&commits, &base)?.filter(|it| *it != base));
    let parents = [std::slice::from_ref(&base), &heads].concat();
    let capture = repo.commit(&tree, &parents, "treegate: the task's change", Author::Treegate)?;
    Ok(Work { base, capture, heads, upstream: Vec::new(), kind: ChangeKind::Work, ..last.clone() })
}
