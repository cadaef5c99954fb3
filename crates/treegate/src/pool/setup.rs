//! Running `setup`, in a slot that holds a tree and nothing else.
//!
//! On the user's own files it has the user's rights. On any other tree it would run a step's code,
//! so there it is confined, and reaches only the hosts that a confined worker does.

use std::collections::BTreeSet;
use std::path::Path;

use super::grant::Grant;
use super::invoke::{Command, Rights, invoke};
use super::{Lease, Pool, Preparation};
use crate::config::{Backend, Program};
use crate::error::{Error, Result};
use crate::exec::{Mounts, PackageFolders, Packages};
use crate::fs::{self, Dir, FileKind};
use crate::ids::{CommitId, RunId};
use crate::path::RepoPath;
use crate::process::{Streams, Trace};
use crate::project::{is_lock_file, is_manifest};
use crate::sandbox::Sandbox;
use crate::snapshot::list;
use crate::warm::{Draft, Inputs, Made, Origin};
use crate::worktree;

const UNCONFINED: &str = "`setup` runs the step's code unconfined, since no sandbox works here";

/// Where `setup` is to run.
pub(super) struct SetupSlot<'a> {
    pub lease: Lease,
    origin: Origin,
    commit: &'a CommitId,
    /// It is `None` if it runs with the user's rights.
    sandbox: Option<Sandbox>,
    with: &'a Preparation<'a>,
}

impl<'a> SetupSlot<'a> {
    pub fn lease(
        pool: &Pool,
        run: &RunId,
        (origin, commit): (Origin, &'a CommitId),
        with: &'a Preparation<'a>,
    ) -> Result<Self> {
        let sandbox = if origin == Origin::Step { sandbox_for_setup(with) } else { None };
        let is_mounted = sandbox.as_ref().unwrap_or(with.fence).can_mount();
        let lease = pool.bare_slot(run, commit, is_mounted, with)?;
        Ok(Self { lease, origin, commit, sandbox, with })
    }

    /// Runs `setup`, and moves what it has made into the `draft`. A `port` takes the place of this slot's own.
    pub fn run(&mut self, setup: &Program, port: Option<u16>, draft: &Draft) -> Result<Made> {
        let with = self.with;
        let packages = match &self.sandbox {
            None => Packages::Shared,
            Some(it) if it.can_mount() && self.lease.pool.can_layer(with.backends) => {
                Packages::Layered
            }
            Some(_) => Packages::Private,
        };
        self.lease.lend_for_trace(self.commit)?;
        fs::remove_all(&draft.packages())?;
        let rights = match &self.sandbox {
            None => {
                self.lease.pool.site.repo.lend_credentials(self.lease.path())?;
                Rights::Users(Mounts::default())
            }
            Some(_) => {
                let folders = PackageFolders {
                    kind: packages,
                    own: draft.packages(),
                    of_setup: None,
                    is_setup: true,
                };
                Rights::Confined(Grant::for_setup(folders, &self.lease, with).into())
            }
        };
        let mut variables = with.variables.to_vec();
        variables.extend(port.map(|port| ("TREEGATE_PORT".to_owned(), port.to_string().into())));

        fs::own_dir(with.logs)?;
        let log = with.logs.join(format!("setup-{}.log", with.next_log_number()));
        let seen_at = self.lease.view().root.clone();
        let trace = Trace::beneath(&seen_at);
        let result = worktree::run_setup(setup, &log, (with.events, with.secrets), |log| {
            let command = Command {
                argv: setup.argv(),
                dir: Path::new(""),
                variables,
                rights,
                streams: Streams::Log(log),
                timeout: None,
                trace: Some(&trace),
            };
            invoke(&self.lease, self.sandbox.as_ref().unwrap_or(with.fence), command, with).exit
        });
        result.map_err(|error| self.explained(error))?;

        if let Some(path) = self.stale_lock_file()? {
            return Err(Error::SetupFailed {
                command: setup.text(),
                reason: format!("rewrites {path}, which the change has left out of date"),
                output: format!(
                    "Update {path} after the last edit to the manifest. For a step, a [[generated]] table in treegate.toml does that"
                ),
                report: None,
            });
        }

        let paths = self.take_result(&draft.files())?;
        let seen = trace.finish();
        let has_read_tags =
            seen.as_ref().is_some_and(|it| it.listed.contains(&RepoPath::new(".git/refs")));
        let inputs = Inputs::of(seen, (&draft.files(), &paths), self.origin, with.extras);
        Ok(Made { paths, inputs, has_read_tags, seen_at, packages })
    }

    /// A lock file that `setup` has had to rewrite after a step has edited its manifest.
    fn stale_lock_file(&mut self) -> Result<Option<RepoPath>> {
        if self.origin == Origin::User {
            return Ok(None);
        }
        let mut locks = self.lease.mirror.altered()?;
        locks.retain(is_lock_file);
        if locks.is_empty() {
            return Ok(None);
        }
        let repo = &self.lease.pool.site.repo;
        let mut edits = repo.diff(Some(&self.with.own.tree), &repo.tree_of(self.commit)?)?;
        edits.retain(|it| is_manifest(it.path.name()));
        Ok(locks.into_iter().find(|lock| edits.iter().any(|it| it.path.is_within(&lock.parent()))))
    }

    /// Moves all that `setup` has added to the slot into the folder `to`. Its edits to the tree's own
    /// files, such as a lock file, are dropped.
    fn take_result(&mut self, to: &Path) -> Result<BTreeSet<RepoPath>> {
        let lease = &mut self.lease;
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

    /// Adds to a failure what `setup` had to do without.
    fn explained(&self, mut error: Error) -> Error {
        let Error::SetupFailed { reason, output, .. } = &mut error else { return error };
        let checkout = self.lease.view().root.to_string_lossy();
        let misses_a_file = |line: &str| line.contains("No such file") && line.contains(&*checkout);
        if self.lease.view().is_mounted && output.lines().any(misses_a_file) {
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
             `readable`, `pass_env` and `hosts` under [sandbox] apply to it",
            );
        }
        error
    }
}

/// What confines `setup` on a step's files. A container has none of this machine's installers, so
/// then it is another backend.
pub(super) fn sandbox_for_setup(with: &Preparation<'_>) -> Option<Sandbox> {
    let Preparation { sandbox, settings, backends, events, .. } = *with;
    match sandbox.map_or(Some(settings.backend), Sandbox::backend) {
        Some(Backend::None) => None,
        Some(Backend::Bubblewrap | Backend::Landlock | Backend::Seatbelt) if sandbox.is_some() => {
            sandbox.cloned()
        }
        _ => {
            let usable = backends.usable(Backend::Auto, &settings.container);
            usable.inspect_err(|_| events.warn(UNCONFINED.into())).ok()
        }
    }
}
