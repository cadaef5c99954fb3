//! Bringing a leased slot to a commit, ready to work in.

use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Lease, Role};
use crate::cancel::CancelToken;
use crate::config::Program;
use crate::error::{Error, Result};
use crate::event::{Emit, Quiet};
use crate::fs::{self, Dir};
use crate::ids::{CommitId, TreeId, key_of};
use crate::path::RepoPath;
use crate::sandbox::Fence;
use crate::snapshot::{Found, Placed, Spare, files_within};
use crate::worktree::{NODE_LOCK_FILES, WorktreeExtras, run_setup};

pub(crate) struct Preparation<'a> {
    pub extras: &'a WorktreeExtras,
    pub fence: Option<&'a Fence>,
    /// For `setup`.
    pub variables: &'a [(String, OsString)],
    /// The folder for the output of `setup`.
    pub logs: &'a Path,
    pub events: &'a dyn Emit,
    pub cancel: &'a CancelToken,
}

/// What `setup` left in a slot. It runs again unless all of this is still so.
#[derive(Serialize, Deserialize)]
pub(super) struct SetupDone {
    command: Program,
    /// The `keep` folders, in which anything may happen.
    caches: Vec<RepoPath>,
    /// Everything else, each with a key for its state.
    products: Vec<(RepoPath, String)>,
}

impl Lease {
    /// Afterwards the slot holds `commit`, its `keep` folders and what was placed there: no more.
    /// A slot that cannot be cleaned is replaced by a new one.
    pub fn prepare(&mut self, commit: &CommitId, with: &Preparation<'_>) -> Result<Placed> {
        let was_used = self.path().symlink_metadata().is_ok();
        match self.prepare_in_place(commit, with) {
            Err(error @ (Error::Io { .. } | Error::Worktree { .. })) if was_used => {
                with.events
                    .warn(format!("a slot is replaced, because it could not be cleaned: {error}"));
                self.start_over()?;
                self.prepare_in_place(commit, with)
            }
            result => result,
        }
    }

    fn prepare_in_place(&mut self, commit: &CommitId, with: &Preparation<'_>) -> Result<Placed> {
        let (extras, tree) = (with.extras, self.pool.site.repo.tree_of(commit)?);
        for (folder, wipe) in [(self.tmp(), true), (self.cache(), extras.settings.keep.is_empty())]
        {
            if wipe {
                fs::remove_all(&folder)?;
            }
            fs::own_dir(&folder)?;
        }
        if self.owner.setup.is_some() && !self.setup_holds(extras, &tree).unwrap_or(false) {
            self.owner.setup = None;
            self.save_owner()?;
        }
        let done = self.owner.setup.as_ref();
        let from_setup: Vec<_> = done
            .iter()
            .flat_map(|done| done.products.iter().map(|(path, _)| path).chain(&done.caches))
            .collect();
        let spare = |found: &Found| match found {
            _ if from_setup.contains(&&found.path) => Spare::Yes,
            _ if extras.keeps(found) => Spare::IfIgnored,
            _ if extras.keeps_inside(found) => Spare::LookInside,
            _ => Spare::No,
        };
        let mut paths = self.mirror.sync(&tree, &spare, with.events, with.cancel)?;
        let intact = done.is_some() && from_setup.iter().all(|path| paths.contains(path));
        self.register(commit)?;

        let root = self.path().to_owned();
        paths.extend(self.owner.copies.refresh(extras, &root, &paths, with.events, with.cancel)?);
        let included = extras.copy_included(&root)?;
        if let Some(command) = extras.settings.setup.as_ref().filter(|_| !intact) {
            self.owner.setup = None;
            self.save_owner()?;
            self.owner.setup = Some(self.set_up(command, commit, &included, with)?);
        }
        paths.extend(included);
        let done = self.owner.setup.as_ref();
        paths.extend(done.iter().flat_map(|done| &done.products).map(|(path, _)| path.clone()));
        let caches = done.map(|done| done.caches.clone()).unwrap_or_default();
        let until = if paths.is_empty() {
            fs::Time::default()
        } else {
            fs::settle(&self.dir().join("clock"))?
        };
        Ok(Placed { paths, until, caches })
    }

    /// Puts back the tree's files, and leaves everything else.
    pub fn restore(&mut self, cancel: &CancelToken) -> Result<Vec<RepoPath>> {
        let Some(tree) = self.mirror.tree().cloned() else { return Ok(Vec::new()) };
        self.mirror.sync(&tree, &|_| Spare::Yes, &Quiet, cancel)
    }

    fn setup_holds(&self, extras: &WorktreeExtras, tree: &TreeId) -> Result<bool> {
        let (Some(done), Some(before)) = (&self.owner.setup, self.mirror.tree()) else {
            return Ok(false);
        };
        let inputs = extras.settings.setup_inputs.matcher()?;
        let is_input = |path: &RepoPath| {
            inputs.matches(path)
                || NODE_LOCK_FILES.iter().any(|name| name.as_bytes() == path.name())
        };
        // What `setup` builds from the sources, such as `dist/`, must be built from the candidate's.
        let builds = self.slot.role == Role::Gate
            && done.products.iter().any(|(path, _)| !path.name().ends_with(b".egg-info"));
        let top = Dir::open(self.path())?;
        Ok(extras.settings.setup.as_ref() == Some(&done.command)
            && !self
                .pool
                .site
                .repo
                .diff(Some(before), tree)?
                .iter()
                .any(|difference| builds || is_input(&difference.path))
            && done
                .caches
                .iter()
                .all(|path| top.descend(path).is_ok_and(|folder| folder.is_some()))
            && done
                .products
                .iter()
                .all(|(path, key)| state_of(&top, path).is_ok_and(|now| now == *key)))
    }

    fn set_up(
        &mut self,
        command: &Program,
        commit: &CommitId,
        included: &[RepoPath],
        with: &Preparation<'_>,
    ) -> Result<SetupDone> {
        let variables = [with.variables, &self.variables()?].concat();
        fs::own_dir(with.logs)?;
        let log = with.logs.join(format!("setup-{}.log", self.registration().name()));
        run_setup(
            command,
            &self.confinement(with.fence),
            &variables,
            &log,
            self.limits(None, with.cancel),
            with.events,
        )?;
        // A lock file that `setup` rewrote is neither the worker's change nor the candidate.
        self.restore(with.cancel)?;
        self.register(commit)?;

        let top = Dir::open(self.path())?;
        let mut done =
            SetupDone { command: command.clone(), caches: Vec::new(), products: Vec::new() };
        let mut others = self.mirror.others()?;
        while let Some(found) = others.pop() {
            if with.extras.keeps(&found) {
                done.caches.push(found.path);
            } else if with.extras.keeps_inside(&found)
                || included.iter().any(|path| path.parent().is_within(&found.path))
            {
                others.extend(crate::snapshot::list(&top, &found.path)?);
            } else if !included.contains(&found.path) {
                done.products.push((found.path.clone(), state_of(&top, &found.path)?));
            }
        }
        Ok(done)
    }
}

fn state_of(top: &Dir, path: &RepoPath) -> Result<String> {
    let files: Vec<_> =
        files_within(top, path)?.into_iter().map(|file| (file.path, file.stat.stamp)).collect();
    Ok(key_of(&files))
}
