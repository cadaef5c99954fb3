//! Giving a slot what `setup` makes.
//!
//! On the user's own files `setup` runs once, with the user's rights, and its result is shared. On
//! a candidate it would run a step's code, so there it is confined like a gate that has the
//! network, and its result stays in that slot.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::setups::Made;
use super::{Confined, Lease, Preparation, Role};
use crate::config::{Backend, Gate, Patterns, Program};
use crate::error::{Context, Error, Result};
use crate::event::{Stage, stage};
use crate::fs::{self, Dir};
use crate::git::Entry;
use crate::ids::{CommitId, TreeId, key_of};
use crate::path::RepoPath;
use crate::process::Streams;
use crate::sandbox::{Fence, Launch, Packages, Sandbox};
use crate::snapshot::{files_within, list};
use crate::worktree::{CopiedCaches, NODE_LOCK_FILES, run_setup};

/// The ends of the paths that installers write outside the `keep` folders, whatever the sources say.
const NOT_BUILT: &[&str] = &[
    ".egg-info",
    ".eggs",
    ".husky/_",
    ".pnp.cjs",
    ".pnp.loader.mjs",
    ".pnpm-store",
    ".yarn/cache",
    ".yarn/install-state.gz",
    ".yarn/unplugged",
    ".lock",
    "-lock.json",
    "-lock.yaml",
    "go.sum",
    "version.py",
];

/// What a slot has from `setup`.
#[derive(Serialize, Deserialize)]
pub(super) struct Installed {
    /// Stands for the command and its inputs.
    key: String,
    pub made: Made,
    /// A key for the state of the products. In the caches anything may happen.
    state: String,
    pub packages: Packages,
}

/// The files of one tree that `setup` depends on. They are kept, so that those of the next tree
/// cost only the difference.
#[derive(Serialize, Deserialize)]
pub(super) struct Inputs {
    patterns: Patterns,
    tree: TreeId,
    files: Vec<(RepoPath, Entry)>,
}

impl Lease {
    /// Brings the files to `commit`, with the result of `setup`. Returns what the slot has beside the tree.
    pub(super) fn bring_to_with_setup(
        &mut self,
        commit: &CommitId,
        with: &Preparation<'_>,
    ) -> Result<Vec<RepoPath>> {
        let Some(command) = &with.extras.settings.setup else {
            self.owner.installed = None;
            return self.bring_to(commit, with);
        };
        let tree = self.pool.site.repo.tree_of(commit)?;
        let key = self.setup_key(command, &tree, with)?;
        let is_intact = |lease: &Self| {
            lease.owner.installed.as_ref().is_some_and(|it| it.key == key && lease.holds(it))
        };
        // What `setup` builds from the sources, such as `dist/`, must be built from the candidate's.
        let is_outdated = |lease: &Self| {
            let made = lease.owner.installed.as_ref().map(|it| &it.made);
            lease.slot.role == Role::Gate && made.is_some_and(|it| it.tree != tree && builds(it))
        };
        if is_intact(self) && !is_outdated(self) {
            let spared = self.bring_to(commit, with)?;
            if is_intact(self) {
                return Ok(spared);
            }
        }
        stage(with.events, Stage::Setup, || {
            if !is_intact(self) {
                self.uninstall()?;
                self.install_shared(command, &key, commit, with)?;
            }
            if self.owner.installed.is_none() || is_outdated(self) {
                match self.install_confined(command, &key, commit, with) {
                    Err(error @ Error::SetupFailed { .. }) if with.can_do_without_setup => {
                        with.events.warn(format!("the worker starts without its result: {error}"));
                    }
                    result => result?,
                }
            }
            self.bring_to(commit, with)
        })
    }

    fn setup_key(
        &mut self,
        command: &Program,
        tree: &TreeId,
        with: &Preparation<'_>,
    ) -> Result<String> {
        let (repo, patterns) = (&self.pool.site.repo, &with.extras.settings.setup_inputs);
        let known = self.owner.inputs.take().filter(|it| it.patterns == *patterns);
        let (mut files, differences): (BTreeMap<_, _>, _) =
            match known.and_then(|it| Some((repo.diff(Some(&it.tree), tree).ok()?, it.files))) {
                Some((differences, files)) => (files.into_iter().collect(), differences),
                None => (BTreeMap::new(), repo.diff(None, tree)?),
            };
        let named = patterns.matcher()?;
        let is_input = |path: &RepoPath| {
            named.matches(path) || NODE_LOCK_FILES.iter().any(|name| name.as_bytes() == path.name())
        };
        for difference in differences.into_iter().filter(|it| is_input(&it.path)) {
            match difference.new {
                Some(entry) => files.insert(difference.path, entry),
                None => files.remove(&difference.path),
            };
        }
        // A command that asks for the slot's port makes something for that slot alone.
        let port = command.text().contains("TREEGATE_PORT").then(|| self.path());
        let key = key_of(&(
            command,
            &files,
            &with.cone,
            &with.extras.settings.keep,
            &repo.work_tree,
            port,
        ));
        let (patterns, files) = (patterns.clone(), files.into_iter().collect());
        self.owner.inputs = Some(Inputs { patterns, tree: tree.clone(), files });
        Ok(key)
    }

    fn holds(&self, installed: &Installed) -> bool {
        let Ok(top) = Dir::open(self.path()) else { return false };
        installed.made.caches.iter().all(|path| top.descend(path).is_ok_and(|it| it.is_some()))
            && state_of(&top, &installed.made).is_ok_and(|state| state == installed.state)
    }

    fn uninstall(&mut self) -> Result<()> {
        if let (Some(installed), Ok(top)) = (self.owner.installed.take(), Dir::open(self.path())) {
            self.save_owner()?;
            installed.made.paths().try_for_each(|path| top.remove_path(path))?;
        }
        fs::remove_all(&self.packages())
    }

    /// Copies the shared result into the slot, and first makes it if the user's own files have the
    /// same inputs. If they do not and there is none, it installs nothing.
    fn install_shared(
        &mut self,
        command: &Program,
        key: &str,
        commit: &CommitId,
        with: &Preparation<'_>,
    ) -> Result<()> {
        let pool = self.pool.clone();
        let shared = pool.shared_setup(key);
        if shared.made().is_none() && self.setup_key(command, &with.own.tree, with)? == key {
            let _lock = shared.lock(with.cancel)?;
            if shared.made().is_none() {
                let own = &with.own.commit(&pool.site.repo)?;
                self.in_clean_tree(own, with, |lease| {
                    let made = lease.set_up(command, own, None, with)?;
                    shared.store(lease.path(), &made)
                })?;
            }
        }
        let Some(made) = shared.made() else { return Ok(()) };
        let spared = self.bring_to(commit, with)?;
        let (top, root, seen) = (Dir::open(self.path())?, self.path(), self.seen_at());
        let overlaps =
            |it: &&RepoPath| made.paths().any(|path| it.is_within(path) || path.is_within(it));
        spared.iter().filter(overlaps).try_for_each(|path| top.remove_path(path))?;
        if !shared.copy_to(&made, (root, &seen), self.owner.copies.latest_time(), with.cancel)? {
            return Err(Error::worktree(
                root,
                "the result of `setup` went while it was being copied",
            ));
        }
        self.note_installed(key, made, Packages::Shared)
    }

    /// Runs `work` while the slot holds `commit` and nothing else. Its `keep` folders, which workers
    /// or gates have written to, wait elsewhere meanwhile.
    fn in_clean_tree(
        &mut self,
        commit: &CommitId,
        with: &Preparation<'_>,
        work: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (kept, aside) = (self.bring_to(commit, with)?, self.dir().join("aside"));
        fs::remove_all(&aside).and_then(|()| fs::own_dir(&aside))?;
        let places: Vec<_> = (0..kept.len()).map(|number| aside.join(number.to_string())).collect();
        for (path, place) in kept.iter().zip(&places) {
            Dir::open(self.path())?.move_out(path, place)?;
        }
        let result = work(self);
        let top = Dir::open(self.path())?;
        for (path, place) in kept.iter().zip(&places) {
            top.remove_path(path)?;
            let folder = top.descend_creating(&path.parent())?;
            std::fs::rename(place, folder.path_of(path.name())).at("move", path.as_path())?;
        }
        result
    }

    /// Runs `setup` on a candidate, on top of the caches that the slot has from it.
    fn install_confined(
        &mut self,
        command: &Program,
        key: &str,
        commit: &CommitId,
        with: &Preparation<'_>,
    ) -> Result<()> {
        let earlier = self.owner.installed.take();
        self.save_owner()?;
        let (caches, packages) =
            earlier.map(|it| (it.made.caches, it.packages)).unwrap_or_default();
        let others = self.bring_to(commit, with)?;
        let confinement = self.confinement_for_setup(packages, with);
        let mut made = self.set_up(command, commit, confinement.as_ref(), with)?;
        // A build cache that was there before is not to go with the next change of inputs.
        made.caches.retain(|path| caches.contains(path) || !others.contains(path));
        self.note_installed(key, made, confinement.map(|it| it.1).unwrap_or_default())
    }

    /// What confines `setup` on a candidate. A container has none of this machine's installers, so
    /// then it is another backend.
    fn confinement_for_setup(
        &self,
        earlier: Packages,
        with: &Preparation<'_>,
    ) -> Option<(Sandbox, Packages)> {
        let sandbox = match with.sandbox.map_or(Some(with.settings.backend), |it| it.backend) {
            Some(Backend::None) => return None,
            Some(Backend::Bubblewrap | Backend::Landlock | Backend::Seatbelt)
                if with.sandbox.is_some() =>
            {
                with.sandbox?.clone()
            }
            _ => {
                let warn = |_: &_| {
                    with.events.warn(
                        "`setup` runs the step's code unconfined, since no sandbox works here"
                            .into(),
                    )
                };
                with.backends
                    .usable(Backend::Auto, &with.settings.container)
                    .inspect_err(warn)
                    .ok()?
            }
        };
        let can_layer = || sandbox.can_mount() && self.pool.can_layer(with.backends);
        let is_layered = earlier == Packages::Layered || earlier == Packages::Shared && can_layer();
        Some((sandbox, if is_layered { Packages::Layered } else { Packages::Private }))
    }

    /// Runs `setup` on `commit`, which the slot holds: in a sandbox if one is given, else in the fence.
    fn set_up(
        &mut self,
        command: &Program,
        commit: &CommitId,
        confinement: Option<&(Sandbox, Packages)>,
        with: &Preparation<'_>,
    ) -> Result<Made> {
        let (root, checkout) = (self.path().to_owned(), self.pool.site.repo.work_tree.clone());
        let is_mounted =
            confinement.map_or(with.fence.is_some_and(Fence::can_mount), |it| it.0.can_mount());
        let seen = if is_mounted { &checkout } else { &root };
        let (needed, mut copies) =
            (with.extras.before_setup(), CopiedCaches::cleared(&self.owner.copies));
        copies.refresh(&needed, (&root, seen), &[], with.events, with.cancel)?;
        let included = with.extras.copy_included(&root)?;
        self.lend(commit)?;
        self.mirror.expose();

        fs::own_dir(with.logs)?;
        let log = with.logs.join(format!("setup-{}.log", self.registration().name()));
        let result = run_setup(command, &log, with.events, |log| {
            let Some((sandbox, packages)) = confinement else {
                let env = &[with.variables, &self.variables(seen)?].concat();
                let (argv, limits) = (&command.argv(), self.limits(None, with.cancel));
                let launch = Launch {
                    argv,
                    dir: seen,
                    env,
                    secrets: &with.settings.secrets,
                    streams: Streams::Log(log),
                    limits,
                };
                return Ok(self.confinement(with.fence).run(&launch, |policy| {
                    if !is_mounted {
                        return Ok(None);
                    }
                    policy.take_within(&checkout);
                    policy.show(&self.tmp(), &self.tmp(), crate::sandbox::Access::Write);
                    self.mounted_view(policy, with.extras).map(Some)
                }));
            };
            let gate =
                &Gate::of("setup".into(), command.clone()).network(true).timeout(Duration::MAX);
            let command =
                Confined { sandbox, gate, variables: with.variables.to_vec(), files: &[] };
            Ok(self.run_with_packages(command, *packages, log, with).exit)
        });
        // A lock file that `setup` rewrote is neither the worker's change nor the candidate.
        self.restore(with.cancel)?;
        self.register(commit)?;
        result.map_err(|error| {
            explained(error, confinement.is_some(), is_mounted.then_some(&checkout))
        })?;
        self.list_made(commit, seen, &included, with)
    }

    fn list_made(
        &mut self,
        commit: &CommitId,
        seen: &Path,
        included: &[RepoPath],
        with: &Preparation<'_>,
    ) -> Result<Made> {
        let (top, tree) = (Dir::open(self.path())?, self.pool.site.repo.tree_of(commit)?);
        let (seen_at, caches, products) = (RepoPath::from_path(seen), Vec::new(), Vec::new());
        let (mut made, mut others) =
            (Made { tree, seen_at, caches, products }, self.mirror.others()?);
        while let Some(found) = others.pop() {
            if with.extras.keeps(&found) {
                made.caches.push(found.path);
            } else if with.extras.keeps_inside(&found)
                || included.iter().any(|path| path.parent().is_within(&found.path))
            {
                others.extend(list(&top, &found.path)?);
            } else if !included.contains(&found.path) && found.path.name() != b"__pycache__" {
                made.products.push(found.path);
            }
        }
        Ok(made)
    }

    fn note_installed(&mut self, key: &str, made: Made, packages: Packages) -> Result<()> {
        let state = state_of(&Dir::open(self.path())?, &made)?;
        self.owner.installed = Some(Installed { key: key.to_owned(), made, state, packages });
        self.mirror.expose();
        Ok(())
    }

    /// Whether `setup` has built something from the sources here.
    pub(super) fn is_built(&self) -> bool {
        self.owner.installed.as_ref().is_some_and(|it| builds(&it.made))
    }

    /// Holds what a confined `setup` or worker has downloaded.
    pub(super) fn packages(&self) -> PathBuf {
        self.dir().join("packages")
    }
}

fn builds(made: &Made) -> bool {
    !made
        .products
        .iter()
        .all(|path| NOT_BUILT.iter().any(|end| path.as_bytes().ends_with(end.as_bytes())))
}

/// Adds what `setup` had to do without. `covered` is the checkout, if the slot was shown in its place.
fn explained(mut error: Error, is_confined: bool, covered: Option<&PathBuf>) -> Error {
    let Error::SetupFailed { reason, output, .. } = &mut error else { return error };
    let misses_a_file = |root: &PathBuf| {
        output
            .lines()
            .any(|it| it.contains("No such file") && it.contains(&*root.to_string_lossy()))
    };
    if covered.is_some_and(misses_a_file) {
        output.push_str(
            "\nhint: `setup` finds the slot at your checkout's path, without your ignored files. \
             Name those that it needs in .worktreeinclude",
        );
    }
    if is_confined {
        reason.push_str(
            " on the step's files, where it has no credentials and writes only in its slot",
        );
        output.push_str(
            "\nhint: it runs there if the step changes one of its inputs, or if it builds something \
             outside the `keep` folders; list that in `keep` if the sources do not bear on it. \
             `readable` and `pass_env` under [sandbox] apply to it",
        );
    }
    error
}

fn state_of(top: &Dir, made: &Made) -> Result<String> {
    let mut stamps = Vec::new();
    for path in &made.products {
        let files = files_within(top, path)?.into_iter();
        stamps.extend(files.map(|file| (file.path, file.stat.stamp)));
    }
    Ok(key_of(&stamps))
}
