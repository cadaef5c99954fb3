//! The definition of a gate.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Component, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::network::{GateNetwork, Written};
use super::{Patterns, nearest};
use crate::path::RepoPath;
use crate::report::Severity;

/// A command that must exit 0, or a reviewer that must approve, for a change to land.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Gate {
    /// What reports, `needs` and `--only` call it.
    pub(crate) name: String,
    /// A shell line, or an array that is run without a shell.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) run: Program,
    /// In place of `run`: what an agent is to judge, as the change's reviewer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) prompt: Option<String>,
    /// The agent that reviews. By default it is the one that `treegate do` uses.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) agent: Option<String>,
    /// The JUnit files that it writes, as a glob pattern from its `dir`. The usual runners need none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) results: Option<String>,
    /// How long it may take, such as "90s" or "10m".
    #[serde(default = "default_timeout", with = "humantime_serde")]
    #[schemars(with = "String")]
    pub(crate) timeout: Duration,
    /// Gates that run before it, and whose files it can use.
    #[serde(default)]
    pub(crate) needs: Vec<String>,
    /// Whether its failure blocks the change.
    #[serde(default)]
    pub(crate) severity: Severity,
    /// Variables to set for it.
    #[serde(default)]
    pub(crate) env: BTreeMap<String, String>,
    /// The folder to run it in, from the root of the repository.
    #[serde(default)]
    pub(crate) dir: PathBuf,
    /// With `true` it may reach any public host, through treegate's proxy. "host" gives it this machine's own network.
    #[serde(default)]
    #[schemars(with = "Written", extend("default" = false))]
    pub(crate) network: GateNetwork,
    /// Paths outside its slot that it may write to.
    #[serde(default)]
    pub(crate) writable: Vec<PathBuf>,
    /// Skip it when the change touches none of these, in gitignore syntax.
    #[serde(default)]
    pub(crate) paths: Patterns,
    /// The folder of the package that it judges. It then also runs for a change to what that depends on now,
    /// to the graph between packages, or to a path that no package has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) package: Option<PathBuf>,
    /// The services that it gets. By default, all of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) services: Option<Vec<String>>,
    /// Whether a pass is remembered for the same tree and definition.
    #[serde(default)]
    pub(crate) cache: bool,
    /// How many more times it runs if it fails. A pass after a failure has the status `flaky`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("default" = 0))]
    pub(crate) retries: u32,
    /// Whether to find out, when it fails, if it also fails without the change.
    #[serde(default = "yes", skip_serializing_if = "Clone::clone")]
    #[schemars(extend("default" = true))]
    pub(crate) blame: bool,
    /// How git shows it the change.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("default" = "committed"))]
    pub(crate) view: GitView,
    /// The files of its own to keep with the run, as glob patterns from its `dir`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) artifacts: Vec<String>,
    /// Variables that it gets from your environment.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) pass_env: Vec<String>,
    /// Whether it runs on the cluster that `[remote]` names.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("default" = false))]
    pub(crate) remote: bool,
    /// Your ignored files that go to the cluster with it, in gitignore syntax. ".git" gives it a repository.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) send: Patterns,
}

/// How git shows a gate the change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum GitView {
    /// HEAD has the change.
    #[default]
    Committed,
    /// HEAD is the base and the change is in the index, as a pre-commit hook sees it.
    Staged,
}

// A stored gate leaves out the later keys that it does not use, so an older treegate can read it.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(super) fn yes() -> bool {
    true
}

pub(super) fn default_timeout() -> Duration {
    Duration::from_secs(30 * 60)
}

impl Gate {
    /// A gate that runs `line` with `sh -c`.
    pub fn shell(name: impl Into<String>, line: impl Into<String>) -> Self {
        Self::of(name.into(), Program::Shell(line.into()))
    }

    /// A gate that runs a program with its arguments, without a shell.
    pub fn command(
        name: impl Into<String>,
        words: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self::of(name.into(), Program::Words(words.into_iter().map(Into::into).collect()))
    }

    /// A gate that has an agent read the task and the diff, and judge them by `prompt`.
    pub fn review(name: impl Into<String>, prompt: impl Into<String>) -> Self {
        Self { prompt: Some(prompt.into()), ..Self::of(name.into(), Program::default()) }
    }

    /// The agent that reviews, in place of the default one.
    pub fn agent(self, agent: impl Into<String>) -> Self {
        Self { agent: Some(agent.into()), ..self }
    }

    /// The JUnit files that it writes, as a glob from its folder. The usual runners need none.
    pub fn results(self, pattern: impl Into<String>) -> Self {
        Self { results: Some(pattern.into()), ..self }
    }

    /// How long it may take. The default is 30 minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Names a gate that must run before it.
    pub fn needs(mut self, gate: impl Into<String>) -> Self {
        self.needs.push(gate.into());
        self
    }

    /// Whether its failure blocks the change.
    pub fn severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    /// Sets a variable for it.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// The folder to run it in, from the root of the repository.
    pub fn dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), ..self }
    }

    /// Whether it may reach any public host, through treegate's proxy.
    pub fn network(self, network: bool) -> Self {
        Self { network: Written::Switch(network).into(), ..self }
    }

    /// Gives it this machine's own network, with every local and private service.
    pub fn host_network(self) -> Self {
        Self { network: GateNetwork::Host, ..self }
    }

    /// Lets it write to a path outside its slot.
    pub fn writable(mut self, path: impl Into<PathBuf>) -> Self {
        self.writable.push(path.into());
        self
    }

    /// Skips it when the change touches none of `patterns`, in gitignore syntax.
    pub fn paths(self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { paths: Patterns(patterns.into_iter().map(Into::into).collect()), ..self }
    }

    /// Gives it only these of the configured services. By default it gets all of them.
    pub fn services(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { services: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Whether a pass is remembered for the same tree and definition.
    pub fn cache(self, cache: bool) -> Self {
        Self { cache, ..self }
    }

    /// How many more times it runs if it fails. A pass after a failure has the status `flaky`.
    pub fn retries(self, retries: u32) -> Self {
        Self { retries, ..self }
    }

    /// Whether to find out, when it fails, if it also fails without the change. It does by default.
    pub fn blame(self, blame: bool) -> Self {
        Self { blame, ..self }
    }

    /// Whether HEAD is the base and the change is in the index, as a pre-commit hook sees it.
    pub fn staged(self, staged: bool) -> Self {
        Self { view: if staged { GitView::Staged } else { GitView::Committed }, ..self }
    }

    /// Keeps the files that it writes and that match `pattern`, a glob from its folder.
    pub fn artifact(mut self, pattern: impl Into<String>) -> Self {
        self.artifacts.push(pattern.into());
        self
    }

    /// Gives it a variable from this process's environment, here or on a cluster.
    pub fn pass_env(mut self, name: impl Into<String>) -> Self {
        self.pass_env.push(name.into());
        self
    }

    /// Whether it runs on the cluster that the configuration names. That needs the feature `remote`.
    pub fn remote(self, remote: bool) -> Self {
        Self { remote, ..self }
    }

    /// Sends the cluster the checkout's ignored files that match `pattern`, in gitignore syntax.
    pub fn send(mut self, pattern: impl Into<String>) -> Self {
        self.send.0.push(pattern.into());
        self
    }

    pub(crate) fn of(name: String, run: Program) -> Self {
        Self {
            name,
            run,
            prompt: None,
            agent: None,
            results: None,
            timeout: default_timeout(),
            needs: Vec::new(),
            severity: Severity::Error,
            env: BTreeMap::new(),
            dir: PathBuf::new(),
            network: GateNetwork::None,
            writable: Vec::new(),
            paths: Patterns::default(),
            package: None,
            services: None,
            cache: false,
            retries: 0,
            blame: true,
            view: GitView::Committed,
            artifacts: Vec::new(),
            pass_env: Vec::new(),
            remote: false,
            send: Patterns::default(),
        }
    }

    /// Whether its command or its `env` mentions the variable.
    pub(crate) fn asks_for(&self, variable: &str) -> bool {
        self.run.text().contains(variable)
            || self.env.iter().any(|(name, value)| name == variable || value.contains(variable))
    }

    /// Whether it is to run for a change to these paths.
    pub(crate) fn is_touched_by(&self, changed: &[RepoPath]) -> crate::error::Result<bool> {
        if self.paths.is_empty() {
            return Ok(true);
        }
        let paths = self.paths.matcher()?;
        Ok(changed.iter().any(|path| paths.matches(path)))
    }

    pub(crate) fn run_for_any_change(&mut self) {
        self.paths = Patterns::default();
        self.package = None;
    }

    pub(crate) fn package_folder(&self) -> Option<RepoPath> {
        let names = self.package.as_ref()?.components().filter(|it| *it != Component::CurDir);
        Some(RepoPath::from_path(&names.collect::<PathBuf>()))
    }

    pub(crate) fn is_review(&self) -> bool {
        self.prompt.is_some()
    }

    fn problem_of_review(&self, prompt: &str) -> Option<&'static str> {
        let Self { name, agent, timeout, needs, severity, paths, .. } = self.clone();
        let plain = Self { agent, timeout, needs, severity, paths, ..Self::review(name, prompt) };
        if self.run != Program::default() {
            Some("it has both `run` and `prompt`; make a gate of each")
        } else if prompt.trim().is_empty() {
            Some("its `prompt` is empty; say what the reviewer is to judge")
        } else {
            (*self != plain).then_some("a gate with `prompt` takes only `agent`, `needs`, `paths`, `severity` and `timeout`")
        }
    }

    pub(super) fn problem(&self) -> Option<String> {
        let is_bad_glob = |it: &&String| {
            glob::Pattern::new(it).is_err()
                || it.starts_with('/')
                || it.split('/').any(|it| it == "..")
        };
        let inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        let bad_name = |name: &&String| name.is_empty() || name.contains(['=', '\0']);
        if let Some(problem) = self.prompt.as_ref().and_then(|it| self.problem_of_review(it)) {
            Some(problem.to_owned())
        } else if !self.is_review() && self.run.is_empty() {
            Some(
                "its command is missing or empty, so it would check nothing; give it one in `run`"
                    .to_owned(),
            )
        } else if !self.is_review() && self.agent.is_some() {
            Some("`agent` goes with `prompt`, not with `run`".to_owned())
        } else if self.name.is_empty() {
            Some("its name is empty".to_owned())
        } else if !self.dir.components().all(inside) {
            Some("`dir` must be a relative path inside the repository".to_owned())
        } else if !self.package.iter().flat_map(|it| it.components()).all(inside) {
            Some("`package` must be a relative path inside the repository".to_owned())
        } else if let Some(name) = self.env.keys().chain(&self.pass_env).find(bad_name) {
            Some(format!("`{name}` cannot be the name of a variable"))
        } else if let Some(pattern) = self.artifacts.iter().find(is_bad_glob) {
            Some(format!(
                "`{pattern}` in `artifacts` must be a glob inside its folder, such as \"reports/*.xml\""
            ))
        } else if let Some(pattern) =
            self.results.iter().find(|it| it.is_empty() || is_bad_glob(it))
        {
            Some(format!(
                "`{pattern}` in `results` must be a glob inside its folder, such as \"reports/*.xml\""
            ))
        } else {
            self.paths.matcher().and(self.send.matcher()).err().map(|error| error.to_string())
        }
    }
}

/// A shell line, or a program and its arguments.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a shell line in quotes, or an array of strings")]
pub(crate) enum Program {
    Shell(String),
    Words(Vec<String>),
}

impl Default for Program {
    fn default() -> Self {
        Self::Words(Vec::new())
    }
}

impl Program {
    pub fn argv(&self) -> Vec<OsString> {
        match self {
            // A relative folder on `PATH` could find a shell that a step wrote.
            Self::Shell(line) => ["/bin/sh", "-c", "--", line].map(OsString::from).into(),
            Self::Words(words) => words.iter().map(OsString::from).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.text().trim().is_empty()
    }

    pub fn text(&self) -> String {
        match self {
            Self::Shell(line) => line.clone(),
            Self::Words(words) => words.join(" "),
        }
    }
}

/// The gates in their given order, except that each follows those it needs. The error is the
/// position of a faulty gate, and its fault.
pub(crate) fn in_order(gates: &[Gate]) -> Result<Vec<Gate>, (usize, String)> {
    for (index, gate) in gates.iter().enumerate() {
        let names = || gates.iter().map(|gate| gate.name.as_str());
        let problem = if names().take(index).any(|name| name == gate.name) {
            Some("the name is a duplicate; give each gate its own".to_owned())
        } else if let Some(need) = gate.needs.iter().find(|need| !names().any(|name| name == *need))
        {
            Some(format!("it needs `{need}`, which is no gate{}", nearest(need, names())))
        } else if let Some(review) = gates
            .iter()
            .find(|it| it.is_review() && !gate.is_review() && gate.needs.contains(&it.name))
        {
            Some(format!(
                "it cannot need `{}`, because a reviewer runs after the commands",
                review.name
            ))
        } else {
            gate.problem()
        };
        if let Some(problem) = problem {
            return Err((index, format!("gate `{}`: {problem}", gate.name)));
        }
    }
    let mut waiting: Vec<_> = gates.iter().enumerate().collect();
    let mut ordered: Vec<Gate> = Vec::new();
    while let Some(&(first, _)) = waiting.first() {
        let ready = |gate: &Gate| {
            gate.needs.iter().all(|need| ordered.iter().any(|done| done.name == *need))
        };
        let Some(next) = waiting.iter().position(|(_, gate)| ready(gate)) else {
            let names: Vec<_> = waiting.iter().map(|(_, gate)| gate.name.as_str()).collect();
            return Err((
                first,
                format!(
                    "`needs` has a cycle among the gates {}; remove one link",
                    names.join(", ")
                ),
            ));
        };
        ordered.push(waiting.remove(next).1.clone());
    }
    Ok(ordered)
}
