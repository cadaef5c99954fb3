//! `prune`: removing what is merged and clean, what is stale, and, on request, old runs.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::inspect::is_merged;
use super::inspect::trunk;
use super::remove::remove;
use super::unsaved::check_removal;
use super::worktree_lock_path;
use super::{Cleanup, NamedRecord, branch_statuses, lock_names};
use crate::error::Result;
use crate::event::Emit;
use crate::fs;
use crate::git::{RefName, Registration};
use crate::ids::RunId;
use crate::runtime::Runtime;

/// What to prune.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Prune {
    dry_run: bool,
    older_than: Option<Duration>,
    slots: bool,
}

impl Prune {
    /// Only reports what would go.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Also removes the idle slots and bases, and the results of `setup`. They are made again when needed.
    pub fn slots(self, slots: bool) -> Self {
        Self { slots, ..self }
    }

    /// Also forgets the runs and saved work that are older than this, with their refs and logs,
    /// and spares the worktrees that are younger.
    pub fn older_than(self, age: Duration) -> Self {
        Self { older_than: Some(age), ..self }
    }
}

/// What was pruned, or would be.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Pruned {
    /// Whether nothing was really removed.
    pub dry_run: bool,
    /// The named worktrees.
    pub worktrees: Vec<String>,
    /// Their branches and those of tasks, which were merged.
    pub branches: Vec<String>,
    /// The pools of repositories that are gone, and half-deleted folders.
    pub folders: Vec<String>,
    /// The idle slots and bases, and the results of `setup`.
    pub slots: Vec<String>,
    /// The runs.
    pub runs: Vec<RunId>,
    /// The refs of the work store.
    pub refs: Vec<String>,
    /// The disk space of all that, without git's objects.
    pub bytes_freed: u64,
}

pub(crate) fn prune(runtime: &Runtime, options: Prune) -> Result<Pruned> {
    let cutoff = options.older_than.map(|age| {
        SystemTime::now()
            .checked_sub(age)
            .unwrap_or(SystemTime::UNIX_EPOCH)
            .max(SystemTime::UNIX_EPOCH)
    });
    let mut pruned = Pruned { dry_run: options.dry_run, ..Pruned::default() };
    let mut folders =
        [runtime.pool(&runtime.config()?)?.garbage(), fs::list(&runtime.site.state.join("trash"))]
            .concat();
    pruned.folders = folders.iter().map(|path| path.to_string_lossy().into_owned()).collect();

    for worktree in runtime.site.repo.linked_worktrees() {
        if is_prunable(runtime, &worktree, cutoff)? {
            let size = fs::disk_use(&worktree.root);
            let removed = if options.dry_run {
                Ok(())
            } else {
                remove(runtime, &worktree, Cleanup::default())
                    .map(|it| pruned.branches.extend(it.branch.filter(|_| it.branch_deleted)))
            };
            if removed.map_err(|error| runtime.warn(error.to_string())).is_ok() {
                pruned.bytes_freed += size;
                pruned.worktrees.push(worktree.root.to_string_lossy().into_owned());
            }
        }
    }
    for status in branch_statuses(runtime)? {
        if status.merged && status.running.is_empty() && cutoff.is_none_or(|it| status.since < it) {
            if !options.dry_run {
                let _lock = lock_names(runtime)?;
                runtime.site.repo.delete_branch(&status.place.0, &status.place.1)?;
            }
            pruned.branches.push(status.branch);
        }
    }
    if options.slots {
        for (folder, size) in runtime.pool(&runtime.config()?)?.clear(options.dry_run)? {
            pruned.slots.push(folder.to_string_lossy().into_owned());
            pruned.bytes_freed += size;
        }
    }
    if let Some(cutoff) = cutoff {
        folders.extend(prune_runs(runtime, cutoff, &mut pruned)?);
    }
    if !options.dry_run
        && let Err(error) = runtime.site.sweep_store()
    {
        runtime.warn(format!("the work store keeps its objects: {error}"));
    }
    for folder in folders {
        pruned.bytes_freed += fs::disk_use(&folder);
        if !options.dry_run
            && let Err(error) = fs::remove_all(&folder)
        {
            runtime.warn(error.to_string());
        }
    }
    Ok(pruned)
}

fn is_prunable(
    runtime: &Runtime,
    worktree: &Registration,
    cutoff: Option<SystemTime>,
) -> Result<bool> {
    let repo = &runtime.site.repo;
    let Some(record) = NamedRecord::of(worktree).filter(|_| worktree.git_dir != repo.git_dir)
    else {
        return Ok(false);
    };
    let merged = || {
        repo.commit_of(worktree)?
            .map_or(Ok(false), |commit| is_merged(repo, &commit, &trunk(runtime)?))
    };
    let old = cutoff.is_none_or(|cutoff| record.created < cutoff);
    let busy = fs::Lock::is_held(&worktree_lock_path(runtime, worktree.name()))
        || crate::process::stands_in(&worktree.root);
    Ok(!busy
        && (!worktree.root.exists() || old && merged()?)
        && check_removal(runtime, worktree, false).is_ok())
}

/// Returns the runs' logs and conversations, and the items and outputs of old pipelines.
fn prune_runs(runtime: &Runtime, cutoff: SystemTime, pruned: &mut Pruned) -> Result<Vec<PathBuf>> {
    let site = &runtime.site;
    let repo = &runtime.site.repo;
    let unfinished = site.unfinished_runs();
    pruned.runs = site
        .history
        .started_before(cutoff)?
        .into_iter()
        .filter(|run| !unfinished.contains(run))
        .collect();
    let old: std::collections::HashSet<_> = pruned.runs.iter().map(RunId::as_str).collect();
    let mut refs: Vec<RefName> = Vec::new();
    for name in repo.refs(RefName::OWN)? {
        let id = name.as_str().rsplit('/').next().unwrap_or_default();
        let is_old = || {
            Ok(repo
                .find(&name)?
                .map(|commit| repo.commit_time(&commit))
                .transpose()?
                .is_some_and(|time| time < cutoff))
        };
        let in_use = name.as_str().contains("/pipelines/") && !unfinished.is_empty();
        let of_a_run = ["/runs/", "/landed/"].iter().any(|kind| name.as_str().contains(kind));
        if if of_a_run { old.contains(id) } else { !in_use && (is_old() as Result<bool>)? } {
            refs.push(name);
        }
    }
    if !pruned.dry_run {
        repo.delete_refs(&refs)?;
        site.history.forget(&pruned.runs)?;
        site.history.forget_empty_groups(&unfinished)?;
    }
    pruned.refs = refs.iter().map(|name| name.as_str().to_owned()).collect();
    let is_old =
        |file: &PathBuf| file.metadata().and_then(|it| it.modified()).is_ok_and(|it| it < cutoff);
    let pipelines =
        fs::list(&site.pipelines()).into_iter().filter(|it| unfinished.is_empty() && is_old(it));
    let pool = runtime.pool(&runtime.config()?)?;
    Ok(pruned
        .runs
        .iter()
        .flat_map(|run| [site.log_dir(run), pool.conversation(run), pool.review_conversation(run)])
        .chain(pipelines)
        .collect())
}
