//! The definition of a service: a server, such as a database, of which each job gets its own.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::service_presets::{Like, Preset};
use super::{Gate, GateNetwork, Program, nearest};

/// A server that each gate, confined worker and `exec` gets afresh, on its own loopback.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Service {
    /// What messages and a gate's `services` call it.
    pub name: String,
    /// The preset that gives its port and its variables. Without `run` or `image`, it starts the installed server.
    pub like: Option<Like>,
    /// The command that starts it, and does not end. It runs in a sandbox, on a copy of the job's files.
    run: Option<Program>,
    /// The container image that it is, for Podman or Docker.
    image: Option<String>,
    /// The port at which jobs find it.
    port: Option<NonZeroU16>,
    /// A command that succeeds once it can be used. By default, an open port is enough.
    ready: Option<Program>,
    /// Variables to set for it, such as `POSTGRES_DB`.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// How long it may take to start, such as "90s".
    #[serde(default = "default_timeout", with = "humantime_serde")]
    #[schemars(with = "String")]
    pub timeout: Duration,
}

/// What a service's process is.
pub(crate) enum Server<'a> {
    Installed(&'static Preset),
    Command(&'a Program),
    Image(&'a str),
}

fn default_timeout() -> Duration {
    Duration::from_secs(60)
}

impl Service {
    /// It is `None` only for a service that has a [`problem`](Self::problem).
    pub fn server(&self) -> Option<Server<'_>> {
        let own =
            self.run.as_ref().map(Server::Command).or(self.image.as_deref().map(Server::Image));
        own.or(self.like.map(|like| Server::Installed(like.preset())))
    }

    pub fn port(&self) -> u16 {
        self.port.map(u16::from).or(self.like.map(|like| like.preset().port)).unwrap_or_default()
    }

    /// The port at which it listens itself. An image cannot be told another than its usual one.
    pub fn own_port(&self) -> u16 {
        let usual = self.image.as_ref().and(self.like).map(|like| like.preset().port);
        usual.unwrap_or(self.port())
    }

    /// The user's own test of whether it is ready.
    pub fn ready(&self) -> Option<&Program> {
        self.ready.as_ref()
    }

    /// What it runs with.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let mut variables = self.env.clone();
        variables.entry("PORT".into()).or_insert(self.own_port().to_string());
        self.like.inspect(|like| like.preset().add_defaults(&mut variables));
        variables
    }

    /// What the jobs that use it are told.
    pub fn given_variables(&self) -> BTreeMap<String, String> {
        let mut own = self.variables();
        own.insert("PORT".into(), self.port().to_string());
        self.like.map(|like| like.preset().given(&own)).unwrap_or_default()
    }

    /// What is wrong with it, after the `earlier` ones.
    pub(super) fn problem(&self, earlier: &[Self]) -> Option<String> {
        let bad_name = |name: &&String| name.is_empty() || name.contains(['=', '\0']);
        let problem = if self.name.is_empty() {
            "its name is empty".into()
        } else if earlier.iter().any(|it| it.name == self.name) {
            "the name is a duplicate; give each service its own".into()
        } else if self.run.is_some() && self.image.is_some() {
            "it has both `run` and `image`; leave one out".into()
        } else if self.server().is_none() {
            "nothing says what it is; give it `like`, `run` or `image`".into()
        } else if self.run.iter().chain(&self.ready).any(Program::is_empty) {
            "its `run` or its `ready` is empty".into()
        } else if self.port() == 0 {
            "it needs `port`, the port at which it listens".into()
        } else if let Some(other) = earlier.iter().find(|it| it.port() == self.port()) {
            format!(
                "`{}` has port {} too; give one of them another `port`",
                other.name,
                self.port()
            )
        } else {
            format!("`{}` cannot be the name of a variable", self.env.keys().find(bad_name)?)
        };
        Some(format!("service `{}`: {problem}", self.name))
    }
}

impl Gate {
    /// Those of the `services` that it gets. The error says what is wrong with its list.
    pub(crate) fn services_among<'a>(
        &self,
        services: &'a [Service],
    ) -> Result<Vec<&'a Service>, String> {
        let has_own_loopback = self.network != GateNetwork::Host && !self.remote;
        let Some(names) = &self.services else {
            return Ok(services.iter().filter(|_| has_own_loopback).collect());
        };
        let known = || services.iter().map(|it| it.name.as_str());
        let problem = match names.iter().find(|name| !known().any(|it| it == *name)) {
            Some(name) => format!("there is no service `{name}`{}", nearest(name, known())),
            None if names.is_empty() || has_own_loopback => {
                return Ok(services.iter().filter(|it| names.contains(&it.name)).collect());
            }
            None => "a gate with `remote` or `network = \"host\"` can have no `services`".into(),
        };
        Err(format!("gate `{}`: {problem}", self.name))
    }
}
