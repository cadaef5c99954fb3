//! Plain slots: a checkout of its own, with copies of the dependencies and of the build cache.
//!
//! What a command writes there cannot be dropped, so the next job undoes it.

use std::collections::BTreeSet;
use std::path::Path;

use super::caches::find_caches;
use super::kept::Start;
use super::slot::Unsaved;
use super::{Lease, Preparation};
use crate::error::Result;
use crate::fs::{self, Dir};
use crate::ids::{CommitId, RunId, TreeId, key_of};
use crate::path::RepoPath;
use crate::snapshot::{Contents, Found, Spare, copy_over, list};
use crate::warm::{Build, Installed, Saved, Update, in_slot, in_tree};
use crate::warm::{cargo_programs, is_tools_cache, tracks_everything};
use crate::worktree;

/// Makes a gate's slot hold `commit`, the lease's dependencies and a build cache, and no more.
pub(super) fn fill_for_gates(
    lease: &mut Lease,
    commit: &CommitId,
    start: &Start<'_>,
    with: &Preparation<'_>,
) -> Result<()> {
    let repo = lease.pool.site.repo.clone();
    clear_scratch(lease, with)?;
    let own = lease.owner.unsaved.take().filter(|it| start.is_own(&it.id));
    lease.save_owner()?;
    let (mut build, saved, files) = match own {
        Some(own) => (own.build, None, lease.dir().to_owned()),
        None => {
            let saved = Saved::load(lease.dir()).map_or_else(|| start_saved(lease, with), Ok)?;
            (saved.build.clone(), Some(saved), Saved::dir(lease.dir()))
        }
    };
    let tree = lease.note_visible(commit, with)?;
    build.keep_only(|_| !start.has_no_cache);
    let mut update = build.move_to(&repo, &tree, &[files])?;
    let outputs = std::mem::take(&mut update.outputs);
    build.pair_with(&repo, lease.dependencies.as_ref(), &mut update)?;
    build.include(with.extras.key_of_included(&repo, &tree)?, &mut update);
    build.wait_for(&update);
    start.outside.inspect(|outside| outside.add_times_to(&mut update));

    let caches: BTreeSet<_> = build.folders.difference(&update.seeds).cloned().collect();
    let stays = caches.iter().filter_map(in_tree).collect();
    fill(lease, commit, update, stays, &|_| Spare::No, &|it| caches.contains(&in_slot(it)), with)?;
    let top = Dir::open(lease.dir())?;
    for other in list(&top, &RepoPath::new("cache"))?.iter().filter(|it| !caches.contains(&it.path))
    {
        top.remove_path(&other.path)?;
    }
    saved.map(|saved| saved.restore(lease.dir(), &caches, with.cancel)).transpose()?;
    outputs.iter().try_for_each(|path| top.remove_path(path))?;
    lease.build = Some(build);
    copy_included(lease, &tree, with)
}

/// The same for a worker. What it builds gives no verdict, so that simply stays for the next one.
pub(super) fn fill_for_worker(
    lease: &mut Lease,
    commit: &CommitId,
    with: &Preparation<'_>,
) -> Result<()> {
    let has_caches = clear_scratch(lease, with)?;
    let tree = lease.note_visible(commit, with)?;
    let mut update = Update::default();
    let installed = Installed::load(lease.dir());
    if !installed.as_ref().zip(lease.dependencies.as_ref()).is_some_and(|(it, new)| it.is_of(new)) {
        Build::empty(&tree).pair_with(
            &lease.pool.site.repo,
            lease.dependencies.as_ref(),
            &mut update,
        )?;
    }
    let spare = |found: &Found| match found {
        _ if !has_caches || installed.as_ref().is_some_and(|it| it.paths.contains(&found.path)) => {
            Spare::No
        }
        _ if with.extras.keeps(found) => Spare::IfIgnored,
        _ if with.extras.keeps_inside(found) => Spare::LookInside,
        _ => Spare::No,
    };
    fill(lease, commit, update, BTreeSet::new(), &spare, &is_tools_cache, with)?;
    if !has_caches {
        copy_builds(lease, with.extras.builds(), lease.dir(), with)?;
    }
    copy_included(lease, &tree, with)
}

/// Makes a slot hold `commit` and the included files, and no more.
pub(super) fn fill_bare(
    lease: &mut Lease,
    commit: &CommitId,
    with: &Preparation<'_>,
) -> Result<()> {
    lease.owner.unsaved = None;
    lease.save_owner()?;
    for folder in [lease.tmp(), lease.cache(), lease.packages()] {
        fs::remove_all(&folder).and_then(|()| fs::own_dir(&folder))?;
    }
    bring_to(lease, commit, Update::default(), &|_| Spare::No, with)?;
    let tree = lease.note_visible(commit, with)?;
    copy_included(lease, &tree, with)
}

/// Brings the files to `commit` and puts the dependencies right. Of all else, the paths in `stays`
/// are left, what `spare` picks, and inside the dependencies what `is_cache` picks.
fn fill(
    lease: &mut Lease,
    commit: &CommitId,
    mut update: Update,
    mut stays: BTreeSet<RepoPath>,
    spare: &dyn Fn(&Found) -> Spare,
    is_cache: &(dyn Fn(&RepoPath) -> bool + Sync),
    with: &Preparation<'_>,
) -> Result<()> {
    let dependencies = lease.dependencies.clone();
    let installed = Installed::load(lease.dir())
        .filter(|it| dependencies.as_ref().is_some_and(|new| it.is_of(new)));
    match &installed {
        Some(installed) => stays.extend(installed.paths.iter().cloned()),
        None => Installed::forget(lease.dir())?,
    }
    let spare = |found: &Found| match spare(found) {
        _ if stays.contains(&found.path) => Spare::Yes,
        Spare::No if found.path.holds_any(&stays) => Spare::LookInside,
        verdict => verdict,
    };
    let seeds = std::mem::take(&mut update.seeds);
    bring_to(lease, commit, update, &spare, with)?;

    let Some(dependencies) = &dependencies else { return Ok(()) };
    let seen_at = lease.view().root.clone();
    let installed = installed.unwrap_or_else(|| Installed::none_of(dependencies));
    installed.restore(dependencies, (lease.dir(), &seen_at), is_cache, with.cancel)?;
    for seed in &seeds {
        let rules = dependencies.copy_rules(seed, &seen_at, with.cancel);
        copy_over(&dependencies.builds(), lease.dir(), seed, &rules)?;
    }
    Ok(())
}

/// Brings the files to `commit`, and writes those again that the `update` asks for.
pub(super) fn bring_to(
    lease: &mut Lease,
    commit: &CommitId,
    update: Update,
    spare: &dyn Fn(&Found) -> Spare,
    with: &Preparation<'_>,
) -> Result<()> {
    let tree = lease.note_visible(commit, with)?;
    let stale = update.stale_in(&lease.pool.site.repo, &tree, &[lease.dir().to_owned()])?;
    lease.mirror.sync_renewing(&tree, &stale, spare, with.events, with.cancel)?;
    lease.register(commit)
}

/// Notes the build cache that gates have left in the slot. It stays there until the next lease.
pub(super) fn note_caches(
    lease: &mut Lease,
    mut build: Build,
    awaited_by: Option<&RunId>,
    with: &Preparation<'_>,
) -> Result<RunId> {
    let found = find_caches(lease, &mut build, with)?;
    build.keep_only(|folder| found.contains(folder));
    let newest = Contents::at(lease.dir(), &found, &|_| false)?.settle_times(lease.dir())?;
    build.newest = build.newest.max(newest);
    let id = RunId::random();
    lease.owner.unsaved = Some(Unsaved { id: id.clone(), build, awaited_by: awaited_by.cloned() });
    Ok(id)
}

/// Empties the scratch folders, and returns whether the caches stay. They go if the slot is now to be
/// seen at another path: a build tool would take a program with the old path built into it for up to date.
fn clear_scratch(lease: &mut Lease, with: &Preparation<'_>) -> Result<bool> {
    let repo = &lease.pool.site.repo;
    let keep = &with.extras.settings.keep;
    lease.owner.seen_at = lease.view().is_mounted.then(|| RepoPath::from_path(&repo.work_tree));
    let key = key_of(&(lease.pool.generation(), &lease.owner.seen_at, keep, repo.conversion_key()));
    let has_caches = lease.owner.caches_key == key;
    if !has_caches {
        Saved::forget(lease.dir()).and_then(|()| Installed::forget(lease.dir()))?;
        lease.owner.unsaved = None;
        lease.owner.caches_key = key;
    }
    if !has_caches || keep.is_empty() {
        fs::remove_all(&lease.cache())?;
    }
    // What one command has downloaded must not reach the next.
    [lease.tmp(), lease.packages()].iter().try_for_each(|it| fs::remove_all(it))?;
    [lease.tmp(), lease.cache()].iter().try_for_each(|it| fs::own_dir(it))?;
    Ok(has_caches)
}

fn start_saved(lease: &Lease, with: &Preparation<'_>) -> Result<Saved> {
    Saved::start(lease.dir(), |dir| {
        let mut build = Build::empty(&with.visible(&lease.pool.site.repo, &with.own.tree)?);
        build.folders = copy_users_builds(lease, dir, with)?;
        Ok(build)
    })
}

fn copy_included(lease: &Lease, tree: &TreeId, with: &Preparation<'_>) -> Result<()> {
    with.extras
        .copy_included(&with.extras.included_beside(&lease.pool.site.repo, tree)?, lease.path())
}

/// Starts a build cache in `dir`, which is laid out as a slot is, from the checkout's own builds, and
/// lists its folders. Nothing tells which tree they were built from, so it takes only those of a
/// tool that can tell for itself.
pub(super) fn copy_users_builds(
    lease: &Lease,
    dir: &Path,
    with: &Preparation<'_>,
) -> Result<BTreeSet<RepoPath>> {
    let checkout = [lease.pool.site.repo.work_tree.clone()];
    let mut builds = with.extras.builds().to_vec();
    builds.retain(|it| lease.pool.may_copy_users_builds() && tracks_everything(&checkout, it));
    let copied = copy_builds(lease, &builds, dir, with)?;
    let top = Dir::open(dir)?;
    for program in copied.iter().flat_map(|it| cargo_programs(&[dir.to_owned()], it)) {
        top.remove_path(&program)?;
    }
    Ok(copied)
}

/// The copies are dated before every source.
fn copy_builds(
    lease: &Lease,
    builds: &[RepoPath],
    dir: &Path,
    with: &Preparation<'_>,
) -> Result<BTreeSet<RepoPath>> {
    let places = (&*dir.join("tree"), &*lease.view().root);
    let not_after = worktree::before(lease.owner.birth);
    let mut copied = BTreeSet::new();
    for path in builds {
        if with.extras.copy_cache(path, places, not_after, with.events, with.cancel)? {
            copied.insert(in_slot(path));
        }
    }
    Ok(copied)
}
