//! `treegate.toml`: its shape, its checks, and the user's approval of it.

mod agent;
mod catalogue;
mod fixer;
mod gate;
mod generated;
mod guard;
mod network;
mod patterns;
mod remote;
mod rule;
mod sandbox;
mod service;
mod service_presets;
mod source;
mod trust;
mod users;

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::Spanned;

pub(crate) use agent::{Definition, Format, Protocol, line_pattern};
pub(crate) use catalogue::Catalogue;
pub(crate) use fixer::{Fixer, Scope};
pub use gate::Gate;
pub(crate) use gate::{GitView, Program, in_order};
pub(crate) use generated::Generated;
pub(crate) use guard::Guarded;
pub(crate) use network::GateNetwork;
pub(crate) use patterns::{Matcher, Patterns};
pub(crate) use remote::{ClusterKeys, RemoteSettings};
pub(crate) use rule::{Action, Kind, Rule, RunScope};
pub use sandbox::Backend;
pub(crate) use sandbox::{ContainerProgram, ContainerSettings, SandboxSettings};
pub(crate) use service::{Server, Service};
pub(crate) use service_presets::{Like, Preset};
pub(crate) use source::{Source, nearest};
pub(crate) use trust::Approval;
pub(crate) use users::users_folder;

use crate::error::Result;
use crate::report::Land;

pub(crate) const FILE: &str = "treegate.toml";
pub(crate) const INCLUDE_FILE: &str = ".worktreeinclude";
/// What reports call the backend of a gate that runs on a cluster.
pub(crate) const REMOTE: &str = "remote";

/// The configuration of treegate for one repository.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "treegate.toml")]
pub(crate) struct Config {
    /// Where a change that passes goes.
    pub land: Land,
    /// Paths that a step may not change, in gitignore syntax.
    pub protect: Patterns,
    /// The kinds of change that are rejected, or held for review.
    #[serde(rename = "rule")]
    pub rules: Vec<Rule>,
    /// Whether a step may make or change symlinks.
    pub symlinks: Symlinks,
    /// Runs when a run has ended, with its report as JSON on standard input.
    pub notify: Option<Program>,
    /// The agent that `treegate do` uses. By default it is the first preset that is installed.
    pub agent: Option<String>,
    /// Agents beyond the presets, by name.
    pub agents: agent::Definitions,
    pub guard: guard::GuardSettings,
    pub worktrees: WorktreeSettings,
    pub sandbox: SandboxSettings,
    pub queue: QueueSettings,
    pub pool: PoolSettings,
    remote: Option<RemoteSettings>,
    /// The cluster in the user's own file, once that has been read.
    #[serde(skip)]
    users_remote: Option<RemoteSettings>,
    /// What the repository itself has under `[sandbox]`, once the user's settings have been added to that.
    #[serde(skip)]
    own_sandbox: Option<SandboxSettings>,
    /// The commands and reviewers that must pass.
    #[schemars(with = "Vec<Gate>")]
    #[serde(skip_serializing)]
    gate: Vec<Spanned<Gate>>,
    /// The commands, such as formatters, that tidy a step's work before it is judged.
    #[schemars(with = "Vec<Fixer>")]
    #[serde(skip_serializing)]
    fixer: Vec<Spanned<Fixer>>,
    /// The servers, such as databases, that each gate, confined worker and `exec` gets afresh.
    #[serde(rename = "service")]
    pub services: Vec<Service>,
    /// The files, such as lock files, that a command makes from others.
    pub generated: Vec<Generated>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Symlinks {
    /// No new or changed symlink lands.
    #[default]
    Reject,
    /// One lands if it resolves inside the checkout.
    Inside,
}

/// How named worktrees and slots are made ready.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct WorktreeSettings {
    /// The folder for named worktrees, from the root of the main worktree.
    pub dir: PathBuf,
    /// Runs in each new worktree, and for slots once for each value of its inputs. It has network.
    pub setup: Option<Program>,
    /// The files whose change makes `setup` run again, in gitignore syntax. By default, all that it looks at.
    pub setup_inputs: Patterns,
    /// Ignored folders that a slot keeps: a name at any depth, or a path from the root.
    pub keep: Vec<String>,
}

impl Default for WorktreeSettings {
    fn default() -> Self {
        let keep = [
            "target",
            "node_modules",
            ".venv",
            "venv",
            ".gradle",
            ".tox",
            ".mypy_cache",
            "__pycache__",
            ".next/cache",
            ".turbo",
            ".nx",
        ];
        Self {
            dir: ".worktrees".into(),
            setup: None,
            setup_inputs: Patterns::default(),
            keep: keep.map(String::from).into(),
        }
    }
}

/// How changes wait for their turn.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct QueueSettings {
    /// How many gate runs may be in flight. By default 2, or 16 for changes with a remote gate.
    depth: Option<std::num::NonZeroUsize>,
    /// Whether one gate run may vouch for several changes.
    pub batch: bool,
}

impl Default for QueueSettings {
    fn default() -> Self {
        Self { depth: None, batch: true }
    }
}

impl QueueSettings {
    pub fn depth(&self, has_cluster: bool) -> usize {
        self.depth.map_or(if has_cluster { 16 } else { 2 }, usize::from)
    }
}

/// The reusable worktrees that steps and gates run in.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PoolSettings {
    /// Where this repository's pool is made, in place of `$XDG_CACHE_HOME/treegate`.
    pub dir: Option<PathBuf>,
    /// Beyond this many slots, idle ones are removed, least recently used first.
    pub max_slots: usize,
    /// The same beyond this much disk space, such as "20GB".
    #[schemars(with = "Option<String>")]
    pub max_size: Option<bytesize::ByteSize>,
    /// How many workers may run at once. The others wait their turn. By default there is no limit.
    pub max_workers: Option<std::num::NonZeroUsize>,
    /// Whether gates and confined workers get overlays on a shared base, where those work.
    pub layered: bool,
    /// Whether the slots of a sparse checkout are sparse too.
    pub sparse: bool,
}

impl Default for PoolSettings {
    fn default() -> Self {
        Self {
            dir: None,
            max_slots: 16,
            max_size: None,
            max_workers: None,
            layered: true,
            sparse: true,
        }
    }
}

impl Config {
    /// The configuration of the checkout at `root`; the defaults if it has none.
    pub fn load(root: &Path) -> Result<Self> {
        // Git reads this one, and would take it for empty if it could not.
        source::read_text(&root.join(INCLUDE_FILE), INCLUDE_FILE)?;
        Source::read(&root.join(FILE), FILE)?
            .map_or(Ok(Self::default()), |source| Self::parse(&source))
    }

    fn parse(source: &Source) -> Result<Self> {
        let config: Self = source.parse()?;
        agent::check(&config.agents, source)?;
        config.remote.iter().try_for_each(|it| it.check(source))?;
        if let Err((index, problem)) = in_order(&config.gates()) {
            return Err(source.error_at(config.gate[index].span(), &problem));
        }
        let fixers: Vec<_> = config.fixers().map(Fixer::as_gate).collect();
        if let Err((index, problem)) = in_order(&fixers) {
            let problem = problem.replacen("gate", "fixer", 1).replace("each gate", "each fixer");
            return Err(source.error_at(config.fixer[index].span(), &problem));
        }
        config.check_services(source)?;
        for (index, generated) in config.generated.iter().enumerate() {
            if let Some(problem) = generated.problem() {
                return Err(source.error_in_table("[[generated]]", index, &problem));
            }
        }
        if config.worktrees.dir.components().all(|part| part == std::path::Component::CurDir) {
            return Err(source
                .error_near("dir", "`worktrees.dir` must name a folder, such as \".worktrees\""));
        }
        Ok(config)
    }

    fn check_services(&self, source: &Source) -> Result<()> {
        for (index, service) in self.services.iter().enumerate() {
            if let Some(problem) = service.problem(&self.services[..index]) {
                return Err(source.error_in_table("[[service]]", index, &problem));
            }
        }
        for gate in &self.gate {
            let services = gate.get_ref().services_among(&self.services);
            services.map_err(|problem| source.error_at(gate.span(), &problem))?;
        }
        let fixers = self.fixers().map(Fixer::as_gate).collect();
        let generated = self.generated.iter().map(Generated::as_gate).collect();
        for (table, all) in
            [("[[fixer]]", fixers), ("[[generated]]", generated)] as [(_, Vec<_>); 2]
        {
            for (index, gate) in all.iter().enumerate() {
                if let Err(problem) = gate.services_among(&self.services) {
                    return Err(source.error_in_table(
                        table,
                        index,
                        problem.trim_start_matches("gate "),
                    ));
                }
            }
        }
        Ok(())
    }

    /// Adds what the user's own file says of a cluster and of the sandbox. It is for commands that run something.
    pub fn with_users_file(mut self) -> Result<Self> {
        let users = users::UsersFile::load()?;
        self.users_remote = users.remote;
        self.own_sandbox = Some(self.sandbox.clone());
        self.sandbox.add(users.sandbox);
        self.sandbox.cluster_keys = ClusterKeys::of(self.remote.iter().chain(&self.users_remote));
        Ok(self)
    }

    /// The repository's cluster, or else the user's.
    pub fn cluster(&self) -> Option<&RemoteSettings> {
        self.remote.as_ref().or(self.users_remote.as_ref())
    }

    pub fn fixers(&self) -> impl Iterator<Item = &Fixer> {
        self.fixer.iter().map(Spanned::get_ref)
    }

    /// The `paths` of all the `[[generated]]` tables.
    pub fn generated_paths(&self) -> Patterns {
        Patterns(self.generated.iter().flat_map(|it| it.paths.0.clone()).collect())
    }

    pub fn gates(&self) -> Vec<Gate> {
        self.gate.iter().map(|gate| gate.get_ref().clone()).collect()
    }
}

/// The JSON Schema of `treegate.toml`, for editors.
pub fn config_schema() -> serde_json::Value {
    schemars::schema_for!(Config).to_value()
}
