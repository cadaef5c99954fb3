//! Running a command in a slot. This makes the [`Invocation`] of every gate, fixer, hook, `setup` and worker there.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::time::Duration;

use super::grant::{Files, Grant};
use super::service::provide_names;
use super::show::{MountPoints, show_cache, show_copy, show_scratch, show_tree};
use super::surroundings::{protect_settings, show_logs, surroundings};
use super::{Lease, Preparation};
use crate::config::Backend;
use crate::error::{Context, Result};
use crate::event::EventKind;
use crate::exec::{Access, Environment, Invocation, Isolation, Mounts, Network, ToolSettings};
use crate::net::{Gateway, HostPattern};
use crate::process::{Exit, Streams, Trace};
use crate::sandbox::{Given, Sandbox};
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
    /// Those of its needless hosts that it has tried. No event has told of them.
    pub needless_hosts: Vec<HostPattern>,
    environment: Environment,
    mounts: Mounts,
    served: Vec<u16>,
}

impl Ran {
    pub fn given(&self) -> Given<'_> {
        Given { environment: &self.environment, mounts: &self.mounts, served: &self.served }
    }
}

pub(crate) fn invoke(
    lease: &Lease,
    sandbox: &Sandbox,
    command: Command<'_>,
    with: &Preparation<'_>,
) -> Ran {
    let needless = match &command.rights {
        Rights::Confined(grant) => grant.own.needless_hosts.clone(),
        Rights::Users(_) => Vec::new(),
    };
    let (invocation, _mount_points) = match invocation(lease, sandbox, command, with) {
        Ok(made) => made,
        Err(error) => {
            let exit = Err(io::Error::other(error));
            return Ran {
                exit,
                needless_hosts: Vec::new(),
                environment: Environment::default(),
                mounts: Mounts::default(),
                served: Vec::new(),
            };
        }
    };
    let exit = sandbox.run(&invocation);
    let blocked = invocation.network.gateway().into_iter().flat_map(Gateway::blocked);
    let (needless_hosts, others): (Vec<_>, Vec<_>) =
        blocked.partition(|host| needless.iter().any(|it| it.covers(host)));
    for host in others {
        with.events.emit(EventKind::Blocked { host: host.to_string() });
    }
    let served = invocation.network.gateway().map(Gateway::ports).unwrap_or_default();
    Ran {
        exit,
        needless_hosts,
        environment: invocation.environment,
        mounts: invocation.mounts,
        served,
    }
}

/// The mount points must be kept while the command runs.
pub(super) fn invocation<'a>(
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
    if with.extras.uses_pnpm() {
        invocation.pin_pnpm_store();
    }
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
    invocation.environment = Environment::users(&with.settings.cluster_keys.variables);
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
    let repo = &lease.pool.site.repo;
    // A container has its image's tools, and none of this machine's.
    let has_users_tools = !sandbox.is(Backend::Container);
    let is_worker = grant.is_for_worker();
    let mut mounts =
        surroundings(lease, &grant, has_users_tools.then_some(&invocation.argv), with)?;
    let mut mount_points = None;
    match grant.files {
        Files::Slot => {
            mount_points = show_tree(lease, &mut mounts, with.extras)?;
            show_cache(lease, &mut mounts);
        }
        Files::Copy(own) => {
            show_copy(lease, own, lease.pool.can_layer(with.backends), &mut mounts);
            show_scratch(own, &mut mounts);
        }
        Files::None(own) => {
            invocation.dir.clone_from(&own.tmp);
            show_scratch(own, &mut mounts);
        }
    }

    let settings = ToolSettings::of_user(&repo.work_tree, repo.harmless_global_config());
    if let Some(reach) = grant.reach(&settings, with) {
        invocation.network = sandbox.network(reach).at("start the proxy for", lease.path())?;
    }
    let mut environment = grant.environment;
    if let Some(port) = invocation.network.gateway().and_then(Gateway::proxy_port) {
        environment.use_proxy(port);
    }
    provide_names(&grant.services, &lease.dir().join("settings"), &mut mounts, &mut environment)?;
    environment.use_folders_of(view, sandbox.is(Backend::Seatbelt));
    if has_users_tools {
        grant.packages.provide(&settings, &mut mounts, &mut environment)?;
    }
    if has_users_tools && sandbox.backend().is_some_and(|it| it != Backend::None) {
        let copies = lease.dir().join("settings");
        settings.provide(&copies, sandbox.can_mount(), &mut mounts, &mut environment)?;
        // The system's settings are among those copies.
        environment.set("GIT_CONFIG_NOSYSTEM", "1");
    }
    // The key is hidden, and commits in a slot or a scratch repository have no need of it.
    for key in repo.signing_settings() {
        environment.add_git_setting(key, "false");
    }

    if is_worker {
        show_logs(lease, with.logs, &mut mounts)?;
    }
    // Nothing but the slot may be shown where the checkout is.
    grant.own.mounts.take_within(&view.root);
    mounts.add(grant.own.mounts);
    protect_settings(lease, &mut mounts)?;

    invocation.isolation = grant.isolation;
    invocation.mounts = mounts;
    invocation.environment = environment;
    Ok(mount_points)
}
