//! Running `setup`, in a slot that holds a tree and nothing else.
//!
//! On the user's own files it has the user's rights. On any other tree it would run a step's code,
//! so there it is confined like a gate that has the network.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::recipe::Recipe;
use super::{Confined, Lease, Preparation};
use crate::config::{Backend, Gate, Program};
use crate::error::{Error, Result};
use crate::fs::{self, Dir, FileKind};
use crate::ids::CommitId;
use crate::path::RepoPath;
use crate::process::{Exit, Limits, Log, Streams, Trace};
use crate::sandbox::{Access, Fence, Launch, PackageFolders, Packages, Sandbox};
use crate::snapshot::list;
use crate::warm::{Draft, Inputs, Made, Origin};
use crate::worktree;

const UNCONFINED: &str = "`setup` runs the step's code unconfined, since no sandbox works here";

/// Where `setup` is to run.
pub(super) struct SetupSlot {
    pub lease: Lease,
    /// The path at which it finds the worktree.
    pub seen_at: PathBuf,
    /// It is `None` if it runs in the fence.
    sandbox: Option<Sandbox>,
}

impl Recipe<'_> {
    pub(super) fn slot_for_setup(
        &self,
        (origin, commit): (Origin, &CommitId),
    ) -> Result<SetupSlot> {
        let sandbox = if origin == Origin::Step { self.sandbox() } else { None };
        let is_mounted = sandbox
            .as_ref()
            .map_or(self.with.fence.is_some_and(Fence::can_mount), Sandbox::can_mount);
        let lease = self.pool.bare_slot(self.run, commit, is_mounted, self.with)?;
        let seen_at = if is_mounted { &self.pool.site.repo.work_tree } else { lease.path() };
        Ok(SetupSlot { seen_at: seen_at.to_owned(), lease, sandbox })
    }

    /// Runs the `command`, and moves what it has made into the `draft`.
    pub(super) fn run_setup(
        &self,
        slot: &mut SetupSlot,
        command: &Program,
        (origin, commit): (Origin, &CommitId),
        draft: &Draft,
    ) -> Result<Made> {
        let with = self.with;
        let packages = match &slot.sandbox {
            None => Packages::Shared,
            Some(it) if it.can_mount() && self.pool.can_layer(with.backends) => Packages::Layered,
            Some(_) => Packages::Private,
        };
        slot.lease.lend_for_trace(commit)?;
        fs::remove_all(&draft.packages())?;
        fs::own_dir(with.logs)?;
        let log = with.logs.join(format!("setup-{}.log", fs::list(with.logs).len() + 1));
        let trace = Trace::beneath(&slot.seen_at);
        let result = worktree::run_setup(command, &log, with.events, |log| {
            let Some(sandbox) = &slot.sandbox else {
                return self.run_fenced(slot, command, &trace, log);
            };
            let mut gate =
                Gate::of("setup".into(), command.clone()).network(true).timeout(Duration::MAX);
            gate.env.extend(self.port_variable());
            let command =
                Confined { sandbox, gate: &gate, variables: with.variables.to_vec(), files: &[] };
            let folders = PackageFolders { kind: packages, own: &draft.packages(), of_setup: None };
            Ok(slot.lease.run_with(command, folders, Some(&trace), log, with).exit)
        });
        result.map_err(|error| slot.explained(error))?;

        let paths = self.take_result(&mut slot.lease, &draft.files())?;
        let seen = trace.finish();
        let has_read_tags =
            seen.as_ref().is_some_and(|it| it.listed.contains(&RepoPath::new(".git/refs")));
        let inputs = Inputs::of(seen, (&draft.files(), &paths), origin, with.extras);
        Ok(Made { paths, inputs, has_read_tags, seen_at: slot.seen_at.clone(), packages })
    }

    /// It takes the place of the port of the slot that `setup` runs in.
    fn port_variable(&self) -> Option<(String, String)> {
        self.port.map(|port| ("TREEGATE_PORT".to_owned(), port.to_string()))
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
        slot: &SetupSlot,
        command: &Program,
        trace: &Trace,
        log: &Log<'_>,
    ) -> Result<io::Result<Exit>> {
        let SetupSlot { lease, seen_at, .. } = slot;
        let with = self.with;
        let mut env = [with.variables, &lease.variables(seen_at)?].concat();
        env.extend(self.port_variable().map(|(name, port)| (name, port.into())));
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
                top.move_path(&found.path, to)?;
                paths.insert(found.path);
            }
        }
        Ok(paths)
    }
}

impl SetupSlot {
    /// Adds to a failure what `setup` had to do without.
    fn explained(&self, mut error: Error) -> Error {
        let Error::SetupFailed { reason, output, .. } = &mut error else { return error };
        let checkout = self.seen_at.to_string_lossy();
        let misses_a_file = |line: &str| line.contains("No such file") && line.contains(&*checkout);
        if self.seen_at != self.lease.path() && output.lines().any(misses_a_file) {
            output.push_str(
            "\nhint: `setup` finds the slot at your checkout's path, without your ignored files. \
             Name those that it needs in .worktreeinclude",
        );
        }
        if self.sandbox.is_some() {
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
}
