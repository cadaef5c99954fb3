//! What a task has made that its branch on the remote lacks, as one piece of work.

use super::follow::saved_work;
use super::part::without_landed_parts;
use super::task::Task;
use crate::error::{Error, Result};
use crate::git::{Author, RemoteBranch};
use crate::history::{ChangeKind, Landing, RunRecord, Target, Work};
use crate::ids::CommitId;
use crate::named::is_merged;
use crate::report::Land;
use crate::request::Kind;
use crate::run::{NewRun, settle_branch};
use crate::runtime::Runtime;
use crate::site::Site;

pub(super) struct Unpushed<'a> {
    pub work: Work,
    /// The runs that it comes from. With none, it is empty.
    pub runs: Vec<&'a RunRecord>,
    /// True if the base has got what the task had pushed.
    pub is_merged: bool,
}

/// What has become of a task's pushes.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    OnBranch,
    Merged,
    /// The branch has been deleted or emptied.
    Lost,
}

impl<'a> Unpushed<'a> {
    /// For the branch that the `new` run is to push.
    pub fn of(runtime: &Runtime, task: &'a Task, new: &NewRun) -> Result<Self> {
        let site = &runtime.site;
        let branch = new.request.options.branch.as_deref();
        let latest = latest_with_work(task);
        let mut landings = task.standing_landings(site)?;
        let is_there =
            |it: &Landing| it.target.mode() == Land::Pr && it.branch_name().as_deref() == branch;
        // A push has all that the task had made until then, unless it was of a part.
        let has_all = |it: &Landing| {
            it.target.mode() == Land::Pr
                && !matches!(task.run(&it.run).request.kind, Kind::ApplyPart)
        };
        let pushed = landings.iter().rfind(|it| is_there(it)).map(|it| it.after.clone());
        let fate = pushed.as_ref().map_or(Ok(Fate::Lost), |it| fate(runtime, it, new))?;
        if landings.is_empty() && latest.report.has_succeeded() {
            landings = task.landings(site)?;
        }
        let last_there = landings.iter().rposition(|it| is_there(it) && has_all(it));
        let first = last_there.filter(|_| fate != Fate::Lost).or(landings.iter().position(has_all));
        landings.drain(..first.unwrap_or(0));
        landings.retain(|it| fate == Fate::Lost || !is_there(it));

        let mut runs: Vec<_> = landings.iter().map(|it| task.run(&it.run)).collect();
        let mut pieces: Vec<_> =
            landings.iter().zip(&runs).map(|(it, run)| landed_work(it, run)).collect();
        let is_dropped = latest.is_decided && (!pieces.is_empty() || pushed.is_some());
        let is_open = !latest.report.has_succeeded() && latest.work.is_some() && !is_dropped;
        let is_merged = fate == Fate::Merged;
        if is_open || pieces.is_empty() && pushed.is_none() {
            let work = without_landed_parts(site, latest, saved_work(&site.repo, latest)?)?;
            runs.push(latest);
            // A run that was to push has taken all of it along, and a worker may have mended that since.
            let has_rest = latest.report.land == Land::Pr
                && latest.report.branch.as_deref() == branch
                && (fate != Fate::Lost || landings.iter().all(|it| !is_there(it)));
            if has_rest {
                return Ok(Self { work, runs, is_merged });
            }
            pieces.push(work);
        }
        let work = match pushed.filter(|_| pieces.is_empty()) {
            Some(pushed) => Work::new(pushed.clone(), pushed, ChangeKind::Work),
            None => sum(site, pieces, (task, branch))?,
        };
        Ok(Self { work, runs, is_merged })
    }
}

/// A run that has failed before it had any work stands for the one before it.
fn latest_with_work(task: &Task) -> &RunRecord {
    let parent_of = |run: &&RunRecord| {
        let parent = run.report.parent.as_ref().filter(|_| run.work.is_none())?;
        task.runs().iter().find(|it| it.report.run == *parent)
    };
    std::iter::successors(Some(task.latest()), parent_of).last().unwrap_or(task.latest())
}

/// Asks the remote about the last commit that was `pushed`.
fn fate(runtime: &Runtime, pushed: &CommitId, new: &NewRun) -> Result<Fate> {
    let repo = &runtime.site.repo;
    let mut request = new.request.clone();
    settle_branch(runtime, &mut request, &runtime.config()?, &new.caller.cancel)?;
    if request.options.branch != new.request.options.branch {
        return Ok(Fate::Merged);
    }
    let remote = repo.remote()?;
    let tip = |branch: Option<String>| {
        repo.find(
            &RemoteBranch { remote: remote.clone(), branch: branch.unwrap_or_default() }
                .tracking_ref(),
        )
    };
    let (own, base) = (tip(request.options.branch)?, tip(request.options.base)?);
    let Some(base) = base else { return Ok(Fate::OnBranch) };
    Ok(match own {
        Some(own) if !repo.is_ancestor(&own, &base)? => Fate::OnBranch,
        _ if is_merged(repo, pushed, &base)? => Fate::Merged,
        _ => Fate::Lost,
    })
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
    let local =
        task.runs().iter().filter(|it| it.report.land != Land::Pr && it.report.undone_by.is_none());
    let borrowed: Vec<_> =
        local.flat_map(|it| &it.work).flat_map(|it| it.borrowed.clone()).collect();
    if let Some(private) = repo.series(&borrowed, &repo.tips(&["refs/remotes"])?)?.pop() {
        let commit = private.commit.as_str();
        let reason = format!(
            "the change needs your unpushed commit {commit:.10}, which its worker has merged; push that first"
        );
        return Err(Error::conflict(reason, []));
    }
    let mut tree = repo.tree_of(&first.base)?;
    let mut commits = Vec::new();
    let upstream: Vec<CommitId> = pieces.iter().flat_map(|it| it.upstream.clone()).collect();
    for Work { base, capture, heads, .. } in &pieces {
        let merged = repo.merge_trees(&repo.tree_of(base)?, &tree, &repo.tree_of(capture)?);
        tree = merged.map_err(|it| {
            it.because("the task's runs build on edits that were made between them, which are no part of its change. Those are in".into())
        })?;
        commits.extend(repo.series(heads, &[&upstream[..], std::slice::from_ref(base)].concat())?);
    }
    // Commits that the user has merged since could not be told from their own, so they are squashed.
    let users = repo.unpushed(&site.branches_but(branch)?)?;
    if commits.iter().any(|it| users.contains(&it.commit)) {
        commits.clear();
    }
    // The base gets what the task has merged, so that the change does not.
    let base = repo.with_upstream(&first.base, &upstream)?;
    let heads = Vec::from_iter(repo.replay(&commits, &base)?.filter(|it| *it != base));
    let parents = [std::slice::from_ref(&base), &heads].concat();
    let capture = repo.commit(&tree, &parents, "treegate: the task's change", Author::Treegate)?;
    Ok(Work {
        base,
        capture,
        heads,
        upstream: Vec::new(),
        is_public: false,
        kind: ChangeKind::Work,
        ..last.clone()
    })
}
