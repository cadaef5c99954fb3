//! Running a command in a slot. This makes the [`Invocation`] of every gate, fixer, hook, `setup` and worker there.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::grant::Grant;
use super::show::{MountPoints, show_cache, show_tree};
use super::{Lease, Preparation};
use crate::config::{self, Approval, Backend};
use crate::error::{Context, Result};
use crate::exec::{Access, Environment, Invocation, Isolation, Mounts, Network};
use crate::fs::{self, Dir};
use crate::path::RepoPath;
use crate::process::{Exit, Streams, Trace};
use crate::sandbox::Sandbox;
use crate::worktree::assign_port;

pub(crate) struct Command<'a> {
    pub argv: Vec<OsString>,
    /// Where it starts, from the root of the worktree.
    pub dir: &'a Path,
    /// These take precedence over all others, and later ones over earlier ones.
    pub variables: Vec<(String, OsString)>,
    pub rights: Rights<'a>,
    pub streams: Streams<'a>,
    pub timeout: Option<Duration>,
    pub trace: Option<&'a Trace>,
}

pub(crate) enum Rights<'a> {
    /// The user's, within the fence if the sandbox is one. The mounts open what it needs behind that.
    Users(Mounts),
    /// The slot must have been lent a repository.
    Confined(Box<Grant<'a>>),
}

/// How a command went.
pub(crate) struct Ran {
    pub exit: io::Result<Exit>,
    pub environment: Environment,
}

pub(crate) fn invoke(
    lease: &Lease,
    sandbox: &Sandbox,
    command: Command<'_>,
    with: &Preparation<'_>,
) -> Ran {
    match invocation(lease, sandbox, command, with) {
        Ok((invocation, _mount_points)) => {
            Ran { exit: sandbox.run(&invocation), environment: invocation.environment }
        }
        Err(error) => {
            Ran { exit: Err(io::Error::other(error)), environment: Environment::default() }
        }
    }
}

/// The mount points must be kept while the command runs.
fn invocation<'a>(
    lease: &'a Lease,
    sandbox: &Sandbox,
    command: Command<'a>,
    with: &Preparation<'a>,
) -> Result<(Invocation<'a>, Option<MountPoints>)> {
    let mut invocation = Invocation {
        argv: command.argv,
        dir: lease.folder_as_seen(command.dir)?,
        view: lease.view(),
        isolation: Isolation::Fenced,
        mounts: Mounts::default(),
        environment: Environment::default(),
        network: Network::Host,
        streams: command.streams,
        limits: lease.limits(command.timeout, command.trace, with.cancel),
    };
    let mount_points = match command.rights {
        Rights::Users(own) => fence(&mut invocation, own, lease, sandbox, with)?,
        Rights::Confined(grant) => confine(&mut invocation, *grant, lease, sandbox, with)?,
    };
    let environment = &mut invocation.environment;
    environment.set("PWD", &invocation.dir);
    environment.set("TREEGATE_WORKTREE", &lease.view().root);
    environment.set("TREEGATE_PORT", assign_port(&lease.pool.site, lease.path())?.to_string());
    for (name, value) in command.variables {
        environment.set(name, value);
    }
    Ok((invocation, mount_points))
}

fn fence(
    invocation: &mut Invocation<'_>,
    own: Mounts,
    lease: &Lease,
    sandbox: &Sandbox,
    with: &Preparation<'_>,
) -> Result<Option<MountPoints>> {
    invocation.environment = Environment::users(&with.settings.secrets.variables);
    if sandbox.is(Backend::None) {
        return Ok(None);
    }
    let mounts = &mut invocation.mounts;
    *mounts = lease.fence().mounts()?;
    mounts.add(own);
    if !lease.view().is_mounted {
        return Ok(None);
    }
    mounts.take_within(&lease.view().root);
    mounts.show(&lease.tmp(), &lease.tmp(), Access::Write);
    show_tree(lease, mounts, with.extras)
}

fn confine(
    invocation: &mut Invocation<'_>,
    mut grant: Grant<'_>,
    lease: &Lease,
    sandbox: &Sandbox,
    with: &Preparation<'_>,
) -> Result<Option<MountPoints>> {
    let view = lease.view();
    // A container has its image's tools, and none of this machine's.
    let has_users_tools = !sandbox.is(Backend::Container);
    let mut mounts = surroundings(lease, &grant, has_users_tools, with)?;
    let mount_points = show_tree(lease, &mut mounts, with.extras)?;
    show_cache(lease, &mut mounts);

    let mut environment = grant.environment;
    environment.set("TMPDIR", &view.tmp);
    environment.set("XDG_CACHE_HOME", &view.cache);
    environment.set("npm_config_cache", view.cache.join("npm"));
    if has_users_tools {
        grant.packages.provide(&mut mounts, &mut environment)?;
    }
    // The key is hidden, and commits in a slot or a scratch repository have no need of it.
    for key in lease.pool.site.repo.signing_settings() {
        environment.add_git_setting(key, "false");
    }

    if grant.isolation == (Isolation::Confined { keeps_terminal: true }) {
        show_logs(lease, with.logs, &mut mounts)?;
    }
    // Nothing but the slot may be shown where the checkout is.
    grant.mounts.take_within(&view.root);
    mounts.add(grant.mounts);
    protect_settings(lease, &mut mounts)?;

    invocation.isolation = grant.isolation;
    invocation.network = grant.network;
    invocation.mounts = mounts;
    invocation.environment = environment;
    Ok(mount_points)
}

/// The rules for everything but the slot.
fn surroundings(
    lease: &Lease,
    grant: &Grant<'_>,
    has_users_tools: bool,
    with: &Preparation<'_>,
) -> Result<Mounts> {
    let repo = &lease.pool.site.repo;
    let pool = &lease.pool.top;
    let mut mounts = Mounts::default();
    mounts.hide_credentials();
    let others = repo.worktrees().into_iter().map(|worktree| worktree.root);
    for root in
        others.filter(|it| !it.starts_with(pool)).chain([repo.work_tree.clone(), pool.clone()])
    {
        mounts.set(&root, Access::Hidden);
    }
    if has_users_tools {
        mounts.reveal_neighbours(&repo.work_tree);
        mounts.reveal_tools(&grant.environment);
    } else {
        for folder in crate::project::neighbours(&repo.work_tree) {
            mounts.set_unless_hidden(&folder, Access::Read);
        }
    }

    let configured = |path: &PathBuf| fs::resolve(path, &repo.work_tree);
    for path in grant.readable.iter().map(configured).chain([repo.common_dir.clone()]) {
        mounts.set(&path, Access::Read);
    }
    for path in grant.writable.iter().map(configured) {
        if !path.exists() {
            std::fs::create_dir_all(&path).at("create", &path)?;
        }
        mounts.set(&path, Access::Write);
    }
    for file in with.settings.secrets.files.iter().map(configured) {
        mounts.set(&file, Access::Hidden);
    }
    Ok(mounts)
}

/// A worker's feedback names the run's `logs`, which the slot's own git dir may cover.
fn show_logs(lease: &Lease, logs: &Path, mounts: &mut Mounts) -> Result<()> {
    if let Ok(inside) = logs.strip_prefix(lease.view().root.join(".git"))
        && Dir::open(&lease.git().git_dir)?.descend_creating(&RepoPath::from_path(inside)).is_ok()
    {
        mounts.show(logs, logs, Access::Read);
    }
    Ok(())
}

/// Whatever else is writable, a command must not approve its own settings, define an agent or
/// change git's settings.
fn protect_settings(lease: &Lease, mounts: &mut Mounts) -> Result<()> {
    let own = [Approval::folder()?, config::users_folder()?].map(|it| fs::canonical(&it));
    let is_open = |mounts: &Mounts, path: &Path| {
        !path.starts_with(&lease.view().root) && mounts.is_written_through(path)
    };
    for folder in own.iter().filter(|it| is_open(mounts, it)) {
        // What does not exist cannot be protected.
        let _ = fs::own_dir(folder);
    }
    for path in lease.pool.site.repo.setting_files().iter().chain(&own) {
        if is_open(mounts, path) {
            mounts.set(path, Access::Read);
        }
    }
    Ok(())
}
