//! What each kind of confined command is given beside its slot.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::service::Address;
use super::{Lease, Preparation, Services};
use crate::config::{Backend, Gate, GateNetwork};
use crate::exec::{
    Allowance, Environment, Isolation, PackageFolders, Packages, ToolSettings, View,
};
use crate::fs;
use crate::net::{Destination, Entrance, HostPattern, Hosts, Reach};
use crate::sandbox::Sandbox;

pub(crate) struct Grant<'a> {
    pub(super) isolation: Isolation,
    outside: Outside,
    /// What it has of the user's variables, and those that come with its kind.
    pub(super) environment: Environment,
    pub(super) readable: &'a [PathBuf],
    pub(super) writable: &'a [PathBuf],
    pub(super) packages: PackageFolders,
    pub(super) own: Allowance,
    /// A gate's command as the settings have it.
    pub(super) line: String,
    pub(super) files: Files<'a>,
    pub(super) services: Vec<Address>,
    entrance: Option<Entrance>,
}

/// What it finds at the checkout's path. A service has a view of its own, so that it shares no folder with a job.
#[derive(Clone, Copy)]
pub(super) enum Files<'a> {
    Slot,
    /// The slot's files. What it writes there is dropped.
    Copy(&'a View),
    None(&'a View),
}

/// What it may reach beyond its loopback.
#[derive(Clone, Copy)]
enum Outside {
    Nothing,
    /// The project's registries, and the hosts that the user has allowed.
    Listed,
    Public,
    /// It has this machine's own network.
    Everything,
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
        let kind = match dependencies.map(|it| it.record.packages).unwrap_or_default() {
            // Gradle does not start unless it can write among its downloads.
            Packages::Shared
                if with.extras.uses_gradle()
                    && sandbox.is(Backend::Bubblewrap)
                    && lease.pool.can_layer(with.backends) =>
            {
                Packages::Layered
            }
            kind => kind,
        };
        let packages = PackageFolders {
            kind,
            own: lease.packages(),
            of_setup: dependencies.map(|it| it.packages()),
            is_setup: false,
        };
        let mut environment =
            Environment::allowed(&with.settings.passed_to(gate), gate.network.is_on());
        if !gate.network.is_on() && !sandbox.is(Backend::None) {
            // So that they say at once what they lack, instead of waiting for a network.
            for name in ["CARGO_NET_OFFLINE", "UV_OFFLINE"] {
                environment.set(name, "true");
            }
        }
        let outside = match gate.network {
            GateNetwork::None => Outside::Nothing,
            GateNetwork::Public => Outside::Public,
            GateNetwork::Host => Outside::Everything,
        };
        Self {
            writable: &gate.writable,
            line: gate.run.text(),
            ..Self::unattended(environment, outside, packages, lease, with)
        }
    }

    /// For a service, which is given what a gate is. A preset's scripts find the `installed` server's programs.
    pub(super) fn for_service(
        (files, line): (Files<'a>, String),
        installed: Option<&Path>,
        sandbox: &Sandbox,
        lease: &Lease,
        with: &Preparation<'a>,
    ) -> Self {
        static PLAIN: LazyLock<Gate> = LazyLock::new(|| Gate::shell("", ""));
        let mut grant = Self::for_gate(&PLAIN, sandbox, lease, with);
        if let Files::Copy(view) | Files::None(view) = files {
            grant.packages.own = view.outer.join("packages");
        }
        // A link on `PATH` may lead to one of the server's programs alone.
        if let Some(folder) = installed.map(fs::canonical).as_deref().and_then(Path::parent) {
            grant.environment.search_first(folder);
        }
        Self { isolation: Isolation::Service, files, line, ..grant }
    }

    /// Gives it these `services`, with their variables.
    pub fn using(mut self, services: &Services) -> Self {
        for (name, value) in services.variables() {
            self.environment.set(name, value);
        }
        Self { services: services.addresses(), ..self }
    }

    /// Has the `entrance` lead to its loopback.
    pub fn entered_by(self, entrance: &Entrance) -> Self {
        Self { entrance: Some(entrance.clone()), ..self }
    }

    /// For `setup` on a step's files. What it downloads goes to `packages`.
    pub(super) fn for_setup(
        packages: PackageFolders,
        lease: &Lease,
        with: &Preparation<'a>,
    ) -> Self {
        let environment = Environment::allowed(&with.settings.pass_env, true);
        Self::unattended(environment, Outside::Listed, packages, lease, with)
    }

    /// For a confined worker, with what is its `own`.
    pub fn for_worker(own: Allowance, lease: &Lease, with: &Preparation<'a>) -> Self {
        let (kind, of_setup) = match lease.pool.can_layer(with.backends) {
            true => (Packages::Layered, lease.dependencies.as_ref().map(|it| it.packages())),
            false => (Packages::Private, None),
        };
        let mut passed = [&with.settings.pass_env[..], &own.variables].concat();
        passed.retain(|name| !with.settings.cluster_keys.variables.contains(name));
        Self {
            isolation: Isolation::Confined { keeps_terminal: true },
            outside: Outside::Listed,
            environment: Environment::allowed_to_worker(&passed),
            readable: &with.settings.worker_readable,
            writable: &with.settings.worker_writable,
            packages: PackageFolders { kind, own: lease.packages(), of_setup, is_setup: false },
            own,
            line: String::new(),
            files: Files::Slot,
            services: Vec::new(),
            entrance: None,
        }
    }

    pub(super) fn is_for_worker(&self) -> bool {
        self.isolation.keeps_terminal()
    }

    /// It is `None` for a command that has this machine's own network.
    pub(super) fn reach(&self, settings: &ToolSettings, with: &Preparation<'_>) -> Option<Reach> {
        let mut listed = with.settings.hosts.clone();
        let hosts = match self.outside {
            Outside::Everything => return None,
            Outside::Nothing => None,
            Outside::Listed | Outside::Public => {
                let externals = with.extras.externals();
                listed.extend(externals.mirrors.iter().cloned());
                listed.extend(matches!(self.outside, Outside::Public).then_some(HostPattern::ANY));
                let mut mirrors = settings.mirrors();
                mirrors.extend(
                    Environment::users_registries()
                        .iter()
                        .flat_map(|(_, it)| Destination::all_in(it)),
                );
                let mut given: Vec<_> = mirrors.into_iter().map(HostPattern::from).collect();
                given.extend(externals.registries.iter().chain(&self.own.hosts).cloned());
                Some(Hosts { listed, given, proxy: self.own.proxy.clone() })
            }
        };
        // A service gets none, since it may have to listen at that very port itself.
        let ports = with.settings.host_ports.iter().map(|it| it.get());
        let ports = ports.filter(|_| self.isolation != Isolation::Service);
        let services = self.services.iter().map(|it| (it.port, it.route.clone())).collect();
        Some(Reach { services, entrance: self.entrance.clone(), ..Reach::new(ports, hosts) })
    }

    fn unattended(
        mut environment: Environment,
        outside: Outside,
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
            outside,
            environment,
            readable: &with.settings.readable,
            writable: &[],
            packages,
            own: Allowance::default(),
            line: String::new(),
            files: Files::Slot,
            services: Vec::new(),
            entrance: None,
        }
    }
}
