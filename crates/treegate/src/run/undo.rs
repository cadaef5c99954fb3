//! `undo`: the reverse of a landing enters the path as a change of its own.

use std::sync::Arc;

use super::{RunSpec, Step, land_work};
use crate::error::{Error, Result};
use crate::git::Author;
use crate::history::{ChangeKind, Landing, RunRecord, Target, Work};
use crate::report::Report;
use crate::runtime::Runtime;
use crate::site::Site;

/// Whether the gates run is up to `step`.
pub(crate) fn undo(runtime: &Arc<Runtime>, record: &RunRecord, step: &Step) -> Result<Report> {
    let (site, run) = (&runtime.site, &record.report.run);
    let landing = site.history.landing(run)?.ok_or_else(|| {
        Error::refused(format!(
            "run {run} did not land; if it was applied later, undo that run, which `treegate log` lists"
        ))
    })?;
    let message = format!("Undo {}\n\nThis reverts treegate run {run}.", record.report.step);
    let mut step = Step {
        land: Some(landing.target.mode()),
        branch: branch_to_undo_on(site, record, &landing)?,
        message: step.message.clone().or(Some(message)),
        ..step.clone()
    };
    // A run's own gates often check for its very change, so they count only if there are no others.
    if !step.no_gates && step.gates.is_empty() && runtime.config()?.gates().is_empty() {
        step.gates = record.gates.parse(run)?;
    }
    let (tree, parent) =
        (site.repo.tree_of(&landing.before)?, std::slice::from_ref(&landing.after));
    let capture = site.repo.commit(&tree, parent, "treegate: undo", Author::Treegate)?;
    let warnings = Vec::from_iter(later_runs(site, &landing)?.filter(|_| step.no_gates));
    let spec = RunSpec { undoes: Some(run.clone()), warnings, ..RunSpec::new(step) };
    land_work(runtime, spec, Work::new(landing.after, capture, ChangeKind::Undo))
}

/// A warning, if runs that may depend on `landing` have landed since and are still there.
fn later_runs(site: &Site, landing: &Landing) -> Result<Option<String>> {
    const SHOWN: usize = 5;
    let (mut later, undone) = (site.history.landings_from(&landing.run)?, site.history.undone()?);
    later.retain(|it| it.is_on(&landing.target, &landing.worktree));
    // A run and its undo cancel out.
    let undos: Vec<_> = later.iter().filter_map(|it| undone.get(&it.run)).collect();
    let later = later.iter().skip(1).map(|it| &it.run);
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
            "later runs have landed since, and may depend on run {}: {}{more}. \
             No gate checks this undo, as `undo --gated` would; to check now: treegate check",
            landing.run,
            later[..later.len().min(SHOWN)].join(", ")
        )
    }))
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
