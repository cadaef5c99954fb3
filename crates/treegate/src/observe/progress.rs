//! What live runs have changed so far, and where they are about to get in each other's way.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::action::{Task, saved_work};
use crate::error::Result;
use crate::git::{Difference, Mode, Repo};
use crate::history::{Landing, RunRecord, Work};
use crate::ids::{RunId, TreeId};
use crate::path::RepoPath;
use crate::report::{Land, Outcome};
use crate::runtime::Runtime;
use crate::snapshot::NewFiles;

/// A file that more than one hand is changing.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Overlap {
    /// The path, from the root of the checkout.
    pub path: String,
    /// The live runs that have changed it.
    pub runs: Vec<RunId>,
    /// Whether it has changed in the checkout too since one of them began, by hand or by a landing.
    pub in_checkout: bool,
}

/// The two sides of a run's change as it is now. It is `None` while the run has no work.
pub(crate) fn files_so_far(
    runtime: &Runtime,
    record: &RunRecord,
    new_files: NewFiles,
) -> Result<Option<[TreeId; 2]>> {
    let site = &runtime.site;
    let run = &record.report.run;
    let mut work = record.work.clone();
    if record.report.outcome == Outcome::Running {
        let pool = runtime.pool(&runtime.config().unwrap_or_default())?;
        if let Some(trees) = pool.peek(run, new_files)? {
            return Ok(Some(trees));
        }
        // Its work may have been saved since its record was read.
        work = site.history.record(run)?.and_then(|it| it.work);
    }
    work.map(|it| {
        Ok([site.repo.tree_of(&it.own_base(&site.repo)?)?, site.repo.tree_of(&it.capture)?])
    })
    .transpose()
}

/// The two sides of all that a task has landed, and of the work that its latest run has not landed yet.
pub(crate) fn change_of(runtime: &Runtime, task: &Task) -> Result<Option<[TreeId; 2]>> {
    let repo = &runtime.site.repo;
    let latest = task.latest();
    let mut landings = task.standing_landings(&runtime.site)?;
    if landings.is_empty() && latest.report.has_succeeded() {
        landings = task.landings(&runtime.site)?;
    }
    if task.runs().len() == 1 || landings.is_empty() {
        if latest.report.outcome != Outcome::Running {
            saved_work(repo, latest)?;
        }
        return files_so_far(runtime, latest, NewFiles::Stored);
    }
    // Against the base that it has merged, a resolution shows what it drops of that.
    if let Some(Work { upstream, capture, .. }) =
        latest.work.as_ref().filter(|_| latest.awaits_decision())
        && let (Land::Pr, [base]) = (latest.report.land, &upstream[..])
    {
        return Ok(Some([repo.tree_of(base)?, repo.tree_of(capture)?]));
    }
    // A push has all that the task had made until then.
    landings.drain(..landings.iter().position(|it| it.target.mode() == Land::Pr).unwrap_or(0));
    let own_sides = |it: &Landing| {
        let upstream = task.run(&it.run).work.as_ref().map_or(&[][..], |it| &it.upstream);
        Ok([repo.tree_of(&repo.with_upstream(&it.before, upstream)?)?, repo.tree_of(&it.after)?])
    };
    let mut changes = landings.iter().map(own_sides).collect::<Result<Vec<_>>>()?;
    if latest.report.outcome == Outcome::Running || latest.awaits_decision() {
        changes.extend(files_so_far(runtime, latest, NewFiles::Stored)?);
    }
    repo.sum_of_changes(&changes)
}

/// Each run comes with its base and what it has changed. Only runs with the same target can collide.
pub(crate) fn overlaps(runs: &[(RunRecord, TreeId, Vec<Difference>)]) -> Vec<Overlap> {
    let mut by_path = BTreeMap::new();
    for (RunRecord { report, .. }, base, differences) in runs {
        let on_branch = report.land.is_on_branch();
        let target = match (&report.branch, &report.pipeline) {
            (Some(branch), _) if on_branch => branch,
            (None, Some(pipeline)) if on_branch => pipeline.as_str(),
            _ => &report.checkout,
        };
        let repo = Repo::at(report.checkout.as_ref()).filter(|_| !on_branch);
        // A warning is not worth a failure.
        let edited =
            repo.and_then(|it| edited_since(&it, base, differences).ok()).unwrap_or_default();
        for Difference { path, .. } in differences {
            let blank = || Overlap { path: path.to_string(), runs: Vec::new(), in_checkout: false };
            let overlap = by_path.entry((path, target)).or_insert_with(blank);
            overlap.runs.push(report.run.clone());
            overlap.in_checkout |= edited.contains(path);
        }
    }
    by_path.into_values().filter(|it| it.runs.len() > 1 || it.in_checkout).collect()
}

/// The paths among `differences` at which the checkout has neither of their sides. No lock is taken,
/// and no other file is read.
fn edited_since(
    checkout: &Repo,
    base: &TreeId,
    differences: &[Difference],
) -> Result<BTreeSet<RepoPath>> {
    let files = || differences.iter().filter(|it| !it.involves(Mode::Submodule));
    let now = checkout.files_now(base, &files().map(|it| it.path.clone()).collect())?;
    let is_edited =
        |it: &&Difference| [&it.old, &it.new].iter().all(|side| side.as_ref() != now.get(&it.path));
    Ok(files().filter(is_edited).map(|it| it.path.clone()).collect())
}
