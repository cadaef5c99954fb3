//! What each kind of confined command is given beside its slot.

use std::path::PathBuf;

use super::{Lease, Preparation};
use crate::config::{Backend, Gate};
use crate::exec::{Environment, Isolation, Mounts, Network, PackageFolders, Packages};
use crate::sandbox::Sandbox;

pub(crate) struct Grant<'a> {
    pub(super) isolation: Isolation,
    pub(super) network: Network,
    /// What it has of the user's variables, and those that come with its kind.
    pub(super) environment: Environment,
    pub(super) readable: &'a [PathBuf],
    pub(super) writable: &'a [PathBuf],
    pub(super) packages: PackageFolders,
    /// What this command alone may see, such as an agent's state.
    pub(super) mounts: Mounts,
}

impl<'a> Grant<'a> {
    /// For a gate, and for a fixer or a commit hook, which run as gates do.
    pub fn for_gate(
        gate: &'a Gate,
        sandbox: &Sandbox,
        lease: &Lease,
        with: &Preparation<'a>,
    ) -> Self {
        let dependencies = lease.dependencies.as_ref();
        let packages = PackageFolders {
            kind: dependencies.map(|it| it.record.packages).unwrap_or_default(),
            own: lease.packages(),
            of_setup: dependencies.map(|it| it.packages()),
        };
        let mut environment = Environment::allowed(&with.settings.passed_to(gate), gate.network);
        if !gate.network && !sandbox.is(Backend::None) {
            // So that they say at once what they lack, instead of waiting for a network.
            for name in ["CARGO_NET_OFFLINE", "UV_OFFLINE"] {
                environment.set(name, "true");
            }
        }
        let network = Network::host_if(gate.network);
        Self {
            writable: &gate.writable,
            ..Self::unattended(environment, network, packages, lease, with)
        }
    }

    /// For `setup` on a step's files. What it downloads goes to `packages`.
    pub(super) fn for_setup(
        packages: PackageFolders,
        lease: &Lease,
        with: &Preparation<'a>,
    ) -> Self {
        let environment = Environment::allowed(&with.settings.pass_env, true);
        Self::unattended(environment, Network::Host, packages, lease, with)
    }

    /// For a confined worker, with any `mounts` of its own.
    pub fn for_worker(mounts: Mounts, lease: &Lease, with: &Preparation<'a>) -> Self {
        let (kind, of_setup) = match lease.pool.can_layer(with.backends) {
            true => (Packages::Layered, lease.dependencies.as_ref().map(|it| it.packages())),
            false => (Packages::Private, None),
        };
        Self {
            isolation: Isolation::Confined { keeps_terminal: true },
            network: Network::Host,
            environment: Environment::users(&with.settings.secrets.variables),
            readable: &with.settings.worker_readable,
            writable: &with.settings.worker_writable,
            packages: PackageFolders { kind, own: lease.packages(), of_setup },
            mounts,
        }
    }

    fn unattended(
        mut environment: Environment,
        network: Network,
        packages: PackageFolders,
        lease: &Lease,
        with: &Preparation<'a>,
    ) -> Self {
        let checkout = &lease.pool.site.repo.work_tree;
        environment.prefer_slot(checkout, &|it| lease.may_have_folder(it), &lease.view().root);
        // The coverage tool nyc would otherwise write in the home folder.
        environment.set("SPAWN_WRAP_SHIM_ROOT", &lease.view().tmp);
        // Make would otherwise leave what a failed recipe has half written, and a retry take it for done.
        environment.set("GNUMAKEFLAGS", "--eval=.DELETE_ON_ERROR:");
        Self {
            isolation: Isolation::Confined { keeps_terminal: false },
            network,
            environment,
            readable: &with.settings.readable,
            writable: &[],
            packages,
            mounts: Mounts::default(),
        }
    }
}
