//! Keeping generated files right. Their command runs when a change edits what they are made from, and when
//! the change and the tip have both edited them.

use std::collections::BTreeSet;

use super::capture::commit_on;
use super::frozen::Frozen;
use crate::cancel::CancelToken;
use crate::candidate::{Captured, Contested, Stop};
use crate::config::Generated;
use crate::error::{Error, Result};
use crate::event::{Emit, EventKind, Stage, stage};
use crate::gate::open_log;
use crate::git::{Difference, Repo};
use crate::ids::{CommitId, TreeId};
use crate::path::RepoPath;
use crate::plan;
use crate::pool::Preparation;
use crate::project::{is_lock_file, is_manifest};
use crate::report::{FixerReport, GateReport, GateStatus};

/// A change whose generated files have been made again.
pub(super) struct Remade {
    pub base: CommitId,
    pub tree: TreeId,
    pub reports: Vec<FixerReport>,
}

/// Who hears of the commands, and what stops them.
pub(super) type Watch<'a> = (&'a dyn Emit, &'a CancelToken);

/// Runs each command whose inputs differ between `base` and `tree`, or that makes one of the `stale` files. The
/// inner error is the report of one that has failed.
pub(super) fn remake(
    run: &Frozen,
    (base, tree): (&CommitId, &TreeId),
    stale: &[RepoPath],
    (events, cancel): Watch<'_>,
) -> Result<Result<Remade, Box<GateReport>>> {
    let repo = run.repo();
    let mut remade = Remade { base: base.clone(), tree: tree.clone(), reports: Vec::new() };
    for generated in &run.config.generated {
        let paths = generated.paths.matcher()?;
        let edits = repo.diff(Some(&repo.tree_of(base)?), &remade.tree)?;
        let is_due = stale.iter().any(|it| paths.matches(it)) || edits_inputs(generated, &edits)?;
        // Made from nothing, a lock file would have the newest version of every package.
        let removes_lock =
            |it: &Difference| it.new.is_none() && is_lock_file(&it.path) && paths.matches(&it.path);
        if !is_due || edits.iter().any(removes_lock) {
            continue;
        }
        // Nobody is to wait for a package manager.
        run.arrival().take();
        let tip = run.tip(cancel)?;
        let extras = run.slots.extras(&tip, events, cancel)?;
        let with = run.slots.preparation(run.slots.own_files(&tip)?, extras, events, cancel);
        let with = Preparation { fence: run.slots.fence(), ..with };
        let name = generated.name();
        let log = open_log(&with, &name)?;
        let commit = commit_on(run.repo(), base, &remade.tree)?;
        let made = stage(events, Stage::Generate, || {
            let made = run.slots.pool.generate((run.id(), &commit), generated, &log, &with);
            made.map_err(Err)?.map_err(Ok)
        });
        let file = Some(log.path().to_string_lossy().into_owned());
        match made {
            Ok(tree) => {
                let changes = repo.changes(&remade.tree, &tree)?;
                remade.reports.push(FixerReport { name, changes, reason: None, log: file });
                remade.tree = tree;
            }
            Err(Err(error)) => return Err(error),
            Err(Ok(reason)) => {
                return Ok(Err(Box::new(GateReport {
                    status: GateStatus::Failed,
                    output: log.failure_excerpt()?,
                    log: file,
                    ..plan::skipped(&generated.as_gate(), Some(&reason))
                })));
            }
        }
    }
    Ok(Ok(remade))
}

/// The `change` on its own base, with its generated files made from its manifests. If that cannot be done, it has
/// failed as if at a gate.
pub(super) fn freshen(
    run: &Frozen,
    change: &Captured,
    stale: &[RepoPath],
    watch: Watch<'_>,
) -> Result<Remade, Stop> {
    let tree = run.repo().tree_of(&change.capture)?;
    match remake(run, (&change.base, &tree), stale, watch)? {
        Ok(remade) => Ok(remade),
        Err(failure) if run.request.options.no_gates => {
            watch.0.warn(describe(&failure));
            Ok(Remade { base: change.base.clone(), tree, reports: Vec::new() })
        }
        Err(failure) => {
            watch.0.emit(EventKind::GateFinished { gate: (*failure).clone() });
            Err(Stop::gate_failed(vec![*failure], None))
        }
    }
}

/// The `change` on top of the tip, if both have edited a generated file and nothing else is in conflict.
pub(super) fn onto_tip(
    run: &Frozen,
    change: &Captured,
    watch: Watch<'_>,
) -> Result<Option<Remade>, Stop> {
    let repo = run.repo();
    if change.generated.is_empty() {
        return Ok(None);
    }
    let matcher = change.generated.matcher()?;
    if !change.differences(repo)?.iter().any(|it| matcher.matches(&it.path))
        || !change.keeps_to_rules(repo)?
    {
        return Ok(None);
    }
    let tip = run.base(None)?.commit;
    let old = &repo.tree_of(&change.base)?;
    let other = &repo.tree_of(&tip)?;
    let own = &repo.tree_of(&change.capture)?;
    let Some(contested) = Contested::find(repo, &change.generated, [old, other, own])? else {
        return Ok(None);
    };
    let kept = to_merge(run, (&change.base, own), &contested, watch)?;
    let paths = contested.paths;
    let merged = match repo.merge_trees(old, other, &kept) {
        Err(Error::Conflict { .. }) => return Ok(None),
        merged => merged?,
    };
    remake(run, (&tip, &merged), &paths, watch)?.map(Some).map_err(|failure| {
        let reason =
            format!("{}\nBoth sides have changed these generated files", describe(&failure));
        Stop::DoesNotMerge(Error::conflict(reason, &paths).into())
    })
}

/// The tree to merge in place of `own`. It lacks the `contested` edits if the commands make them again. It keeps
/// them if the commands would not, as when the change has chosen a version.
pub(super) fn to_merge(
    run: &Frozen,
    (base, own): (&CommitId, &TreeId),
    Contested { paths, without }: &Contested,
    watch: Watch<'_>,
) -> Result<TreeId> {
    let repo = run.repo();
    let edits = repo.diff(Some(&repo.tree_of(base)?), own)?;
    let mut have_cause = true;
    for generated in &run.config.generated {
        let matcher = generated.paths.matcher()?;
        have_cause &=
            !paths.iter().any(|it| matcher.matches(it)) || edits_inputs(generated, &edits)?;
    }
    let are_repeated = || match remake(run, (base, without), paths, watch)? {
        Ok(made) => {
            Ok::<_, Error>(versions(repo, &made.tree, paths)? == versions(repo, own, paths)?)
        }
        Err(_) => Ok(false),
    };
    let are_made_again = have_cause && are_repeated()?;
    Ok(if are_made_again { without } else { own }.clone())
}

/// The lines of each of the `paths` that could hold a version. Two commands of one tool may differ in the others.
fn versions(
    repo: &Repo,
    tree: &TreeId,
    paths: &[RepoPath],
) -> Result<BTreeSet<(RepoPath, String)>> {
    let mut all = BTreeSet::new();
    for (path, entry) in repo.entries(tree, paths)? {
        let text = repo.string_of(Some(&entry))?;
        let lines = text.lines().filter(|it| it.contains(|it: char| it.is_ascii_digit()));
        all.extend(lines.map(|it| (path.clone(), it.trim_end_matches(',').to_owned())));
    }
    Ok(all)
}

/// As [`onto_tip`], for a verdict on work that goes on. Nothing is recorded.
pub(super) fn as_on_tip(
    run: &Frozen,
    change: Captured,
    watch: Watch<'_>,
) -> Result<Captured, Stop> {
    let Some(Remade { base, tree, .. }) = onto_tip(run, &change, watch)? else { return Ok(change) };
    Ok(Captured { capture: commit_on(run.repo(), &base, &tree)?, base, ..change })
}

pub(super) fn describe(GateReport { name, reason, output, .. }: &GateReport) -> String {
    format!("`{name}` {}:\n{}", reason.as_deref().unwrap_or_default(), output.trim_end())
}

pub(super) fn edits_inputs(generated: &Generated, edits: &[Difference]) -> Result<bool> {
    let from = generated.from.matcher()?;
    let is_input = |path: &RepoPath| match generated.from.is_empty() {
        true => is_manifest(path.name()),
        false => from.matches(path),
    };
    Ok(edits.iter().any(|it| is_input(&it.path)))
}
