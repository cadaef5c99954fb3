//! Running the command of a `[[generated]]` table on a step's files. It is confined as `setup` is there.

use super::grant::Grant;
use super::invoke::{Command, Rights, invoke};
use super::setup::sandbox_for_setup;
use super::{Pool, Preparation, Role, Services, Start};
use crate::config::Generated;
use crate::error::Result;
use crate::exec::{Mounts, PackageFolders, Packages};
use crate::ids::{CommitId, RunId, TreeId};
use crate::path::RepoPath;
use crate::process::{Exit, Log, Streams};
use crate::project::is_lock_file;
use crate::snapshot::Placed;

impl Pool {
    /// The tree of `commit` with the files that the command makes. The inner error says how the command has failed.
    pub fn generate(
        &self,
        (run, commit): (&RunId, &CommitId),
        generated: &Generated,
        log: &Log<'_>,
        with: &Preparation<'_>,
    ) -> Result<Result<TreeId, String>> {
        let repo = &self.site.repo;
        let confinement = sandbox_for_setup(with);
        let sandbox = confinement.as_ref().unwrap_or(with.fence);
        // `setup` needs the lock file to be right first. Any other command may need what `setup` installs.
        let (mut lease, placed) = if generated
            .paths
            .lines()
            .any(|it| is_lock_file(&RepoPath::new(it)))
        {
            (self.bare_slot(run, commit, sandbox.can_mount(), with)?, Placed::default())
        } else {
            let with =
                Preparation { sandbox: Some(sandbox), can_do_without_setup: true, ..with.clone() };
            self.ready((Role::Gate, run), commit, &Start::default(), &with)?
        };
        lease.lend(commit)?;
        let services =
            Services::of(&generated.as_gate(), &Services::default(), (&lease, sandbox), with)?;
        let rights = match confinement {
            None => Rights::Users(Mounts::default()),
            Some(_) => {
                let can_layer = sandbox.can_mount() && self.can_layer(with.backends);
                let kind = if can_layer { Packages::Layered } else { Packages::Private };
                let of_setup =
                    lease.dependencies.as_ref().filter(|_| can_layer).map(|it| it.packages());
                let folders =
                    PackageFolders { kind, own: lease.packages(), of_setup, is_setup: false };
                let mut grant = Grant::for_setup(folders, &lease, with);
                grant.line = generated.run.text();
                Rights::Confined(grant.using(&services).into())
            }
        };
        let command = Command {
            argv: generated.run.argv(),
            dir: &generated.dir,
            variables: with.variables.to_vec(),
            rights,
            streams: Streams::Log(log),
            timeout: Some(generated.timeout),
            trace: None,
        };
        let exit = invoke(&lease, sandbox, command, with).exit;
        with.cancel.check()?;
        match exit {
            Ok(Exit::Code(0)) => {}
            Ok(exit) => return Ok(Err(exit.to_string())),
            Err(error) => return Ok(Err(format!("could not run: {error}"))),
        }

        let before = repo.tree_of(commit)?;
        let (after, _) = lease.capture(commit, &placed, &[])?;
        let paths = generated.paths.matcher()?;
        let mut edits = repo.diff(Some(&before), &after)?;
        edits.retain(|it| paths.matches(&it.path));
        repo.edit(&before, edits.iter().map(|it| (&it.path, it.new.as_ref()))).map(Ok)
    }
}
