//! Making dependencies, in a slot that holds a tree and nothing else.
//!
//! On the user's own files `setup` runs with the user's rights. On any other tree it would run a
//! step's code, so there it is confined like a gate that has the network.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use super::inputs::Inputs;
use super::{BUILDS, Dependencies, FILES, PACKAGES, Recipe, Record, Use, contents};
use crate::config::{Backend, Gate, Program};
use crate::error::{Error, Result};
use crate::event::{Stage, stage};
use crate::fs::{self, Dir, FileKind, Time};
use crate::ids::CommitId;
use crate::path::RepoPath;
use crate::pool::build::tracks_its_sources;
use crate::pool::value::{Checked, Value};
use crate::pool::{Confined, Lease, Preparation};
use crate::process::{Limits, Log, Seen, Streams, Trace};
use crate::sandbox::{Access, Fence, Launch, PackageFolders, Packages, Sandbox};
use crate::snapshot::{Contents, list};
use crate::worktree::run_setup;

const UNCONFINED: &str = "`setup` runs the step's code unconfined, since no sandbox works here";

/// What has been put in a value's folder.
struct Made {
    paths: BTreeSet<RepoPath>,
    inputs: Inputs,
    seen_at: RepoPath,
    packages: Packages,
}

struct Failed {
    error: Error,
    /// True if `setup` had begun to make a `node_modules` folder.
    has_installed: bool,
}

/// Whether `setup` finds copies of the checkout's `node_modules`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Installs {
    Before,
    None,
}

impl Recipe<'_> {
    pub(super) fn make(&self, commit: &CommitId, is_users: bool) -> Result<Dependencies> {
        let made = match &self.with.extras.settings.setup {
            Some(command) => stage(self.with.events, Stage::Setup, || {
                self.store(commit, is_users, |dir| {
                    self.set_up_with_installs(command, commit, is_users, dir)
                })
            }),
            None => self.store(commit, is_users, |dir| self.copy_only(dir)),
        };
        // Old values are only in the way, so trouble with them is no reason to stop.
        let _ = self.pool.drop_old_dependencies();
        made
    }

    /// Has `fill` put the files in a new value's folder, and then writes the record.
    fn store(
        &self,
        commit: &CommitId,
        is_users: bool,
        fill: impl FnOnce(&Path) -> Result<Made>,
    ) -> Result<Dependencies> {
        let began = Time::now();
        let value = Value::create(&self.pool.dependency_store())?;
        let [files, of_builds] = [FILES, BUILDS].map(|part| value.dir.join(part).join("tree"));
        [&files, &of_builds].iter().try_for_each(|folder| fs::own_dir(folder))?;
        let Made { mut paths, inputs, seen_at, packages } = fill(&value.dir)?;

        let is_build = |path: &&RepoPath| {
            let folder = files.join(path.as_path());
            self.with.extras.is_named_by_keep(path)
                && tracks_its_sources(std::slice::from_ref(&files), path)
                && !fs::is_installation(&folder)
        };
        let builds: BTreeSet<_> = paths.iter().filter(is_build).cloned().collect();
        paths.retain(|path| !builds.contains(path));
        builds.iter().try_for_each(|path| move_between(&files, &of_builds, path))?;
        remove_empty_parents(&files, &builds)?;
        for folder in Contents::of(&files)?.0.iter().filter(|it| it.stat.kind == FileKind::Folder) {
            // It would hide the caches that tools keep inside it, which are in a layer beneath.
            fs::make_transparent(&files.join(folder.path.as_path()))?;
        }

        let all = contents(&value.dir)?;
        let tree = self.pool.site.repo.tree_of(commit)?;
        let record = Record {
            key: self.key_for(is_users),
            is_users,
            inputs,
            tree: tree.clone(),
            included: self.with.extras.included_digests().to_vec(),
            seen_at,
            paths,
            builds,
            packages,
            began,
            oldest: Contents::of(&files)?.oldest(),
            newest: all.settle_times(&value.dir)?,
            tally: all.tally(),
        };
        let made = Dependencies { value, record: record.into() };
        made.note_use(Use { tree, checked: Checked::now() });
        fs::replace_json(&made.value.dir.join("record.json"), &*made.record).map(|()| made)
    }

    /// Without `setup`, the dependencies are just the copies.
    fn copy_only(&self, dir: &Path) -> Result<Made> {
        let checkout = &self.pool.site.repo.work_tree;
        Ok(Made {
            paths: self.copy_installs(&dir.join(FILES).join("tree"), checkout)?,
            inputs: Inputs::Named,
            seen_at: RepoPath::from_path(checkout),
            packages: Packages::Shared,
        })
    }

    fn copy_installs(&self, root: &Path, seen_at: &Path) -> Result<BTreeSet<RepoPath>> {
        let Preparation { extras, events, cancel, .. } = *self.with;
        let mut copied = BTreeSet::new();
        for path in &self.copied {
            if extras.copy_cache(
                path,
                (root, seen_at),
                std::time::SystemTime::now(),
                events,
                cancel,
            )? {
                // Nothing tells which tree the user's own caches in there were built from.
                let top = Dir::open(root)?;
                let inside = list(&top, path)?.into_iter().map(|it| it.path);
                inside
                    .filter(crate::pool::caches::is_tools_cache)
                    .try_for_each(|it| top.remove_path(&it))?;
                copied.insert(path.clone());
            }
        }
        Ok(copied)
    }

    /// `setup` starts from nothing, so that no package is there which it would not install. Only if
    /// it makes no `node_modules` does it get the checkout's: afterwards, or on a second try if it has
    /// failed without them.
    fn set_up_with_installs(
        &self,
        command: &Program,
        commit: &CommitId,
        is_users: bool,
        dir: &Path,
    ) -> Result<Made> {
        let set_up = |start| self.set_up(command, commit, (is_users, start), dir);
        // This program would not fail without them, but download some other version of its tool.
        if self.copied.is_empty() || command.text().split_whitespace().any(|word| word == "npx") {
            return set_up(Installs::Before)?.map_err(|failed| failed.error);
        }
        match set_up(Installs::None)? {
            Ok(mut made) if !made.paths.iter().any(is_node_modules) => {
                let files = dir.join(FILES).join("tree");
                made.paths.extend(self.copy_installs(&files, made.seen_at.as_path())?);
                Ok(made)
            }
            Err(failed) if !failed.has_installed => {
                set_up(Installs::Before)?.map_err(|it| it.error)
            }
            result => result.map_err(|failed| failed.error),
        }
    }

    fn set_up(
        &self,
        command: &Program,
        commit: &CommitId,
        (is_users, installs): (bool, Installs),
        dir: &Path,
    ) -> Result<Result<Made, Failed>> {
        let with = self.with;
        let checkout = &self.pool.site.repo.work_tree;
        let sandbox = if is_users { None } else { self.sandbox() };
        let is_mounted =
            sandbox.as_ref().map_or(with.fence.is_some_and(Fence::can_mount), Sandbox::can_mount);
        let packages = match sandbox {
            None => Packages::Shared,
            Some(_) if is_mounted && self.pool.can_layer(with.backends) => Packages::Layered,
            Some(_) => Packages::Private,
        };
        let mut lease = self.pool.bare_slot(self.run, commit, is_mounted, with)?;
        let seen_at = if is_mounted { checkout.clone() } else { lease.path().to_owned() };
        if installs == Installs::Before {
            self.copy_installs(lease.path(), &seen_at)?;
        }
        lease.lend_for_trace(commit)?;

        fs::own_dir(with.logs)?;
        let log = with.logs.join(format!("setup-{}.log", fs::list(with.logs).len() + 1));
        let trace = Trace::beneath(&seen_at);
        let port = self.port.map(|port| ("TREEGATE_PORT".to_owned(), port.to_string()));
        let result = run_setup(command, &log, with.events, |log| match &sandbox {
            Some(sandbox) => {
                let mut gate =
                    Gate::of("setup".into(), command.clone()).network(true).timeout(Duration::MAX);
                gate.env.extend(port);
                let variables = with.variables.to_vec();
                let command = Confined { sandbox, gate: &gate, variables, files: &[] };
                let folders =
                    PackageFolders { kind: packages, own: &dir.join(PACKAGES), of_setup: None };
                Ok(lease.run_with(command, folders, Some(&trace), log, with).exit)
            }
            None => self.run_fenced(&lease, command, (&seen_at, &trace), log),
        });
        if let Err(error) = result {
            with.cancel.check()?;
            let has_installed = lease.mirror.others()?.iter().any(|it| is_node_modules(&it.path));
            let error = explained(error, sandbox.is_some(), is_mounted.then_some(checkout));
            return fs::remove_all(&dir.join(PACKAGES))
                .map(|()| Err(Failed { error, has_installed }));
        }

        let paths = self.take_result(&mut lease, &dir.join(FILES).join("tree"))?;
        let inputs = self.inputs(trace.finish(), &paths, is_users)?;
        Ok(Ok(Made { paths, inputs, seen_at: RepoPath::from_path(&seen_at), packages }))
    }

    /// What confines `setup` on a step's files. A container has none of this machine's installers, so
    /// then it is another backend.
    fn sandbox(&self) -> Option<Sandbox> {
        let Preparation { sandbox, settings, backends, events, .. } = *self.with;
        match sandbox.map_or(Some(settings.backend), |it| it.backend) {
            Some(Backend::None) => None,
            Some(Backend::Bubblewrap | Backend::Landlock | Backend::Seatbelt)
                if sandbox.is_some() =>
            {
                sandbox.cloned()
            }
            _ => {
                let usable = backends.usable(Backend::Auto, &settings.container);
                usable.inspect_err(|_| events.warn(UNCONFINED.into())).ok()
            }
        }
    }

    fn run_fenced(
        &self,
        lease: &Lease,
        command: &Program,
        (seen_at, trace): (&Path, &Trace),
        log: &Log<'_>,
    ) -> Result<std::io::Result<crate::process::Exit>> {
        let with = self.with;
        let mut env = [with.variables, &lease.variables(seen_at)?].concat();
        env.extend(self.port.map(|port| ("TREEGATE_PORT".to_owned(), port.to_string().into())));
        let launch = Launch {
            argv: &command.argv(),
            dir: seen_at,
            env: &env,
            secrets: &with.settings.secrets,
            streams: Streams::Log(log),
            limits: Limits { trace: Some(trace), ..lease.limits(None, with.cancel) },
        };
        Ok(lease.confinement(with.fence).run(&launch, |policy| {
            if seen_at == lease.path() {
                return Ok(None);
            }
            policy.take_within(seen_at);
            policy.show(&lease.tmp(), &lease.tmp(), Access::Write);
            lease.mounted_view(policy, with.extras).map(Some)
        }))
    }

    /// Moves all that `setup` has added to the slot into the folder `to`. Its edits to the tree's own
    /// files, such as a lock file, are dropped.
    fn take_result(&self, lease: &mut Lease, to: &Path) -> Result<BTreeSet<RepoPath>> {
        let extras = self.with.extras;
        lease.remove_included(self.with)?;
        let top = Dir::open(lease.path())?;
        let mut pending = lease.mirror.others()?;
        let mut paths = BTreeSet::new();
        while let Some(found) = pending.pop() {
            let holds_included =
                || extras.included.iter().any(|it| it.parent().is_within(&found.path));
            let is_in_trees_place = lease.tree_has(&found.path)?;
            if is_in_trees_place
                || found.stat.kind == FileKind::Special
                || found.path.name() == b"__pycache__"
            {
                continue;
            } else if !extras.keeps(&found)
                && found.stat.kind == FileKind::Folder
                && (extras.keeps_inside(&found) || holds_included())
            {
                pending.extend(list(&top, &found.path)?);
            } else {
                move_between(lease.path(), to, &found.path)?;
                paths.insert(found.path);
            }
        }
        Ok(paths)
    }

    fn inputs(
        &self,
        mut seen: Option<Seen>,
        made: &BTreeSet<RepoPath>,
        is_users: bool,
    ) -> Result<Inputs> {
        let extras = self.with.extras;
        if let Some(Seen { opened, listed, probed }) = &mut seen {
            for paths in [opened, listed, probed] {
                paths.retain(|path| !path.is_within_any(made));
            }
        }
        // A step can change a file that is not named, and so must not decide what another step gets.
        if extras.settings.setup_inputs.is_empty() || !is_users {
            Ok(Inputs::all(seen))
        } else if made.iter().all(|path| extras.is_named_by_keep(path)) {
            Ok(Inputs::Named)
        } else {
            Inputs::built_from(seen, &extras.settings)
        }
    }
}

fn is_node_modules(path: &RepoPath) -> bool {
    path.name() == b"node_modules"
}

fn move_between(from: &Path, to: &Path, path: &RepoPath) -> Result<()> {
    let folder = Dir::open(to)?.descend_creating(&path.parent())?;
    Dir::open(from)?.move_out(path, &folder.path_of(path.name()))
}

fn remove_empty_parents(root: &Path, paths: &BTreeSet<RepoPath>) -> Result<()> {
    let top = Dir::open(root)?;
    for folder in paths.iter().flat_map(RepoPath::ancestors) {
        top.descend(&folder.parent())?.map(|it| it.remove_if_empty(folder.name())).transpose()?;
    }
    Ok(())
}

/// Adds what `setup` had to do without. `covered` is the checkout, if the slot was shown in its place.
fn explained(mut error: Error, is_confined: bool, covered: Option<&std::path::PathBuf>) -> Error {
    let Error::SetupFailed { reason, output, .. } = &mut error else { return error };
    let misses_a_file = |root: &std::path::PathBuf| {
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
            "\nhint: it runs there if the step changes one of its inputs. \
             `readable` and `pass_env` under [sandbox] apply to it",
        );
    }
    error
}
