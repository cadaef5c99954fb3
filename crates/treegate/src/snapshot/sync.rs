//! Bringing a mirror to a tree, rewriting only what differs.

use std::collections::BTreeSet;

use super::Found;
use super::folder::{Folder, Known};
use super::manifest::Manifest;
use super::mirror::{LastScan, Mirror, restore_access};
use super::scan::{FolderModes, Scan};
use super::untracked::list;
use crate::cancel::CancelToken;
use crate::error::{Error, Result};
use crate::event::{Emit, EventKind};
use crate::fs::{self, Dir, FileKind, Stat};
use crate::git::{Difference, Mode, ignores_itself};
use crate::ids::{CommitId, TreeId};
use crate::path::RepoPath;

/// What to do with something in the folder that is not in the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spare {
    No,
    Yes,
    IfIgnored,
    /// Something beneath it may be spared.
    LookInside,
}

impl Mirror {
    /// Brings the folder to `tree`.
    pub fn sync(
        &mut self,
        tree: &TreeId,
        spare: &dyn Fn(&Found) -> Spare,
        events: &dyn Emit,
        cancel: &CancelToken,
    ) -> Result<()> {
        self.sync_renewing(tree, &BTreeSet::new(), spare, events, cancel)
    }

    /// The same, and it writes the `renewed` files of `tree` even if the folder has them already.
    pub fn sync_renewing(
        &mut self,
        tree: &TreeId,
        renewed: &BTreeSet<RepoPath>,
        spare: &dyn Fn(&Found) -> Spare,
        events: &dyn Emit,
        cancel: &CancelToken,
    ) -> Result<()> {
        fs::own_dir(&self.store)?;
        let (mut known, differences) = self.start(tree)?;
        let top = Dir::open(&self.root)?;
        let gone: Vec<_> =
            differences.iter().filter(|it| it.new.is_none()).map(|it| &it.path).collect();
        let mut found = self.scan_before_sync(&mut known)?;
        gone.iter().try_for_each(|path| top.remove_path(&known.remove(path)))?;
        // What has gone may have been another spelling of something that is to stay.
        if !gone.is_empty() && self.repo.ignores_case() {
            found = self.scan_before_sync(&mut known)?;
        }
        let mut stale = stale_paths(&known.root, &found, &differences);
        stale.extend(renewed.iter().cloned());
        let doubtful = clear_others(&top, found.others, &stale, spare)?;
        stale.iter().try_for_each(|path| top.remove_path(path))?;
        self.write_files(&known, tree, &stale, &gone, events, cancel)?;

        let mut submodules: BTreeSet<_> = found.submodules.into_iter().collect();
        submodules.retain(|path| !differences.iter().any(|it| it.path == *path));
        self.note_written(known, tree, &stale, &mut submodules)?;
        for (path, entry) in self.repo.entries(tree, &submodules)? {
            self.sync_submodule(&top, &path, &CommitId(entry.id), events, cancel)?;
        }
        self.last_scan =
            LastScan { others: self.keep_ignored(&top, doubtful)?, written: Vec::new() };
        Ok(())
    }

    fn scan_before_sync(&self, known: &mut Manifest) -> Result<Scan> {
        let mut found = known.scan(&self.root, FolderModes::Restore, None)?;
        found.drop_respelled(&self.repo, &self.root, &known.root);
        if !found.respelled.is_empty() {
            let top = Dir::open(&self.root)?;
            found.respelled.iter().try_for_each(|path| top.remove_path(path))?;
            found = known.scan(&self.root, FolderModes::Restore, None)?;
            found.drop_respelled(&self.repo, &self.root, &known.root);
        }
        Ok(found)
    }

    /// Has git write the `stale` files and bring the index up to date, and reports its progress.
    fn write_files(
        &self,
        known: &Manifest,
        tree: &TreeId,
        stale: &BTreeSet<RepoPath>,
        gone: &[&RepoPath],
        events: &dyn Emit,
        cancel: &CancelToken,
    ) -> Result<()> {
        let sample: Vec<_> = stale.iter().step_by(stale.len() / 100 + 1).collect();
        let mut tick = || {
            let exists = |path: &&&RepoPath| Stat::of(&self.root.join(path.as_path())).is_some();
            let done = sample.iter().filter(exists).count() * stale.len() / sample.len().max(1);
            events.emit(EventKind::Progress { done: done as u64, total: stale.len() as u64 });
            cancel.check()
        };
        let index_file = self.index_file();
        let index = self.repo.index(&index_file, &self.root);
        match known.index {
            Some(_) => self.repo.update_files(index, tree, stale, gone.iter().copied(), &mut tick),
            None => index.emptied()?.check_out_tree(tree, &mut tick),
        }
    }

    /// Puts the stamps of the `written` files in the manifest, and saves it. The written paths
    /// that turn out to be folders are added to `submodules`.
    fn note_written(
        &mut self,
        mut known: Manifest,
        tree: &TreeId,
        written: &BTreeSet<RepoPath>,
        submodules: &mut BTreeSet<RepoPath>,
    ) -> Result<()> {
        // To write one spelling of a name is to write the others too.
        let may_have_others = self.repo.ignores_case() && known.index.is_some();
        let others =
            written.iter().filter(|_| may_have_others).flat_map(|it| known.root.spellings_of(it));
        let others: Vec<_> =
            others.filter(|it| matches!(known.root.get(it), Some(Known::At(_)))).collect();
        for path in written.iter().chain(&others) {
            let missing = || Error::worktree(&self.root, format!("git did not check out {path}"));
            match Stat::of(&self.root.join(path.as_path())).ok_or_else(missing)? {
                stat if stat.is_blob() => known.set(path, Known::At(stat.stamp)),
                _ => _ = submodules.insert(path.clone()),
            }
        }
        submodules.iter().for_each(|path| known.set(path, Known::Submodule));
        let changed = !written.is_empty() || known.tree != *tree || known.index.is_none();
        known.tree = tree.clone();
        known.index = Stat::of(&self.index_file()).map(|stat| stat.stamp);
        if changed || known.is_due() {
            fs::settle(&self.store.join("clock"))?;
            known.save(&self.store)?;
        }
        self.manifest = Some(known);
        Ok(())
    }

    /// Returns the manifest to go on from, and how `tree` differs from it. A manifest that cannot
    /// be trusted is replaced by a blank one.
    fn start(&mut self, tree: &TreeId) -> Result<(Manifest, Vec<Difference>)> {
        let index = Stat::of(&self.index_file()).map(|stat| stat.stamp);
        let conversion = self.repo.conversion_key();
        let is_folder = Stat::of(&self.root).is_some_and(|stat| stat.kind == FileKind::Folder);
        if let Some(known) = self
            .manifest
            .take()
            .filter(|known| is_folder && known.index == index && known.conversion == conversion)
            && self.repo.index(&self.index_file(), &self.root).can_be_spliced()
            && let Ok(differences) = self.repo.diff(Some(&known.tree), tree)
        {
            restore_access(&self.root)?;
            return Ok((known, differences));
        }
        let differences = self.repo.diff(None, tree)?;
        Manifest::discard(&self.store)?;
        if !is_folder {
            fs::remove_all(&self.root)?;
        }
        fs::own_dir(&self.root)?;
        restore_access(&self.root)?;
        Ok((Manifest::new(tree.clone(), None, &conversion, Folder::default()), differences))
    }

    fn sync_submodule(
        &self,
        top: &Dir,
        path: &RepoPath,
        commit: &CommitId,
        events: &dyn Emit,
        cancel: &CancelToken,
    ) -> Result<()> {
        let present =
            self.submodule(path).and_then(|inner| Some((inner.repo.tree_of(commit).ok()?, inner)));
        let Some((tree, mut inner)) = present else {
            fs::remove_all(&self.submodule_store(path))?;
            return list(top, path)?.iter().try_for_each(|entry| top.remove_path(&entry.path));
        };
        inner.sync(&tree, &|_| Spare::No, events, cancel)?;
        inner.lend(commit)
    }

    /// Removes those of `others` that may stay only if ignored, and are not. This comes last,
    /// because the ignore rules of the new tree decide.
    fn keep_ignored(&self, top: &Dir, mut others: Vec<(Found, Spare)>) -> Result<Vec<Found>> {
        others.retain(|(it, _)| top.stat_path(&it.path).is_ok_and(|stat| stat.is_some()));
        let is_doubtful = |(it, spare): &&(Found, Spare)| {
            *spare == Spare::IfIgnored && !ignores_itself(&self.root.join(it.path.as_path()))
        };
        let doubtful: BTreeSet<_> =
            others.iter().filter(is_doubtful).map(|(it, _)| it.path.clone()).collect();
        let ignored = self.repo.ignored(&self.root, &doubtful)?;
        let mut spared = Vec::new();
        for (found, _) in others {
            if doubtful.contains(&found.path) && !ignored.contains(&found.path) {
                top.remove_path(&found.path)?;
            } else {
                spared.push(found);
            }
        }
        Ok(spared)
    }
}

/// The paths of the new tree that have to be written.
fn stale_paths(known: &Folder, found: &Scan, differences: &[Difference]) -> BTreeSet<RepoPath> {
    let mut stale: BTreeSet<_> =
        found.changed.iter().map(|file| &file.path).chain(&found.missing).cloned().collect();
    // New attributes can change how an unchanged blob is written.
    let attributes = differences.iter().filter(|difference| difference.path.is_attributes());
    let folders: Vec<_> = attributes.map(|difference| difference.path.parent()).collect();
    if !folders.is_empty() {
        known.each_file(&RepoPath::default(), &mut |path, _| {
            stale.extend(folders.iter().any(|folder| path.is_within(folder)).then_some(path));
        });
    }
    for difference in differences {
        match &difference.new {
            Some(entry) if entry.mode != Mode::Tree => stale.insert(difference.path.clone()),
            _ => stale.remove(&difference.path),
        };
    }
    stale
}

/// Removes what is not spared or stands in the way of `stale`, and returns the rest.
fn clear_others(
    top: &Dir,
    mut others: Vec<Found>,
    stale: &BTreeSet<RepoPath>,
    spare: &dyn Fn(&Found) -> Spare,
) -> Result<Vec<(Found, Spare)>> {
    let mut kept = Vec::new();
    while let Some(other) = others.pop() {
        let first_inside = stale.range(other.path.join("")..).next();
        let in_the_way = stale.contains(&other.path)
            || first_inside.is_some_and(|path| path.is_within(&other.path));
        match spare(&other) {
            Spare::LookInside => {
                let inside = list(top, &other.path).unwrap_or_default();
                if inside.iter().all(|entry| spare(entry) == Spare::No) {
                    top.remove_path(&other.path)?;
                } else {
                    others.extend(inside);
                }
            }
            verdict if verdict == Spare::No || in_the_way => top.remove_path(&other.path)?,
            verdict => kept.push((other, verdict)),
        }
    }
    Ok(kept)
}
