//! `apply`, `undo` and `merge`. Each makes a request and a change from what is in the repository
//! already, and enters the path with them.

use std::sync::Arc;

use super::restore::RECORD_LOST;
use super::{RunSpec, Step, land_work};
use crate::config::Config;
use crate::error::{Error, Result, listed};
use crate::git::{Author, RefName, Repo};
use crate::history::{ChangeKind, Landing, RunRecord, Target, Work};
use crate::path::RepoPath;
use crate::plan::{self, Selection};
use crate::pool::is_slot;
use crate::process::shell_quote;
use crate::report::{Land, Report};
use crate::runtime::Runtime;
use crate::site::Site;

const MERGE_MESSAGE: &str = "Merge branch '";

pub(crate) fn apply(runtime: &Arc<Runtime>, record: RunRecord, step: &Step) -> Result<Report> {
    let (report, config) = (&record.report, runtime.config()?);
    let no_work = || Error::refused(format!("run {} has no work to apply", report.run));
    let mut work = record.work.clone().ok_or_else(no_work)?;
    // Version 0.1.0 did not record the kind of a change, so its merges are known by their message.
    let is_called_merge = record.message.as_ref().is_some_and(|it| it.starts_with(MERGE_MESSAGE));
    if work.kind.is_none() && report.attempts == 0 && is_called_merge {
        work.kind = Some(ChangeKind::Merge { squash: false });
    }
    let (mut step, is_merge) = (step.clone(), matches!(work.kind, Some(ChangeKind::Merge { .. })));
    if !step.no_gates || record.gates.parse(&report.run).is_ok() {
        step.gates.splice(..0, record.gates.parse(&report.run)?);
    }
    step.message = step.message.or(record.message.clone()).or(Some(report.step.to_string()));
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
    let selections = selections(&record, &step, &config)?;
    let item = record.items.first().filter(|_| selections.is_empty()).cloned();
    let (undoes, is_lost) =
        (report.undoes.clone(), report.error.as_ref().is_some_and(|it| it.kind == RECORD_LOST));
    let lost =
        "the record of that run was lost, so any gates that it was given with `--gate` do not run";
    let warnings = Vec::from_iter(is_lost.then(|| lost.to_owned()));
    land_work(runtime, RunSpec { item, selections, undoes, warnings, ..RunSpec::new(step) }, work)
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

pub(crate) fn undo(runtime: &Arc<Runtime>, record: &RunRecord, step: &Step) -> Result<Report> {
    let (site, run) = (&runtime.site, &record.report.run);
    let landing = site.history.landing(run)?.ok_or_else(|| {
        Error::refused(format!(
            "run {run} did not land; if it was applied later, undo that run, which `treegate log` lists"
        ))
    })?;
    let message = format!("Undo {}\n\nThis reverts treegate run {run}.", record.report.step);
    let step = Step {
        land: Some(landing.target.mode()),
        branch: branch_to_undo_on(site, record, &landing)?,
        message: step.message.clone().or(Some(message)),
        no_gates: true,
        ..step.clone()
    };
    let (tree, parent) =
        (site.repo.tree_of(&landing.before)?, std::slice::from_ref(&landing.after));
    let capture = site.repo.commit(&tree, parent, "treegate: undo", Author::Treegate)?;
    let spec = RunSpec { undoes: Some(run.clone()), ..RunSpec::new(step) };
    land_work(runtime, spec, Work::new(landing.after, capture, ChangeKind::Undo))
}

/// `None` stands for the checkout. It fails if the landing cannot be undone from here.
fn branch_to_undo_on(site: &Site, record: &RunRecord, landing: &Landing) -> Result<Option<String>> {
    let refuse = |reason: String| Err(Error::refused(format!("run {} {reason}", landing.run)));
    match &landing.target {
        Target::Ref { name, .. } => match name.branch_name() {
            Some(branch) => Ok(Some(branch.to_owned())),
            None => refuse(
                "is part of an atomic pipeline; undo the run that landed the whole of it".into(),
            ),
        },
        _ if landing.worktree != site.worktree_name() => {
            refuse(format!("landed in {}; undo it there", record.checkout))
        }
        Target::Commit if landing.branch != site.repo.head()?.branch => {
            let branch = landing.branch.as_ref().map(|branch| format!("`{branch}`"));
            let place = branch.unwrap_or("a detached HEAD".to_owned());
            refuse(format!("landed on {place}; switch to that to undo it"))
        }
        _ => Ok(None),
    }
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
