//! The definitions of agents: the presets, the user's own, and the repository's.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Program, Source, nearest};
use crate::error::Result;
use crate::net::HostPattern;

pub(crate) type Definitions = BTreeMap<String, Definition>;

/// A coding agent. What it leaves unsaid comes from the preset that it is `like`.
///
/// Its commands and variables can use the placeholders that the keys name, and seven more. `{conversation_folder}` lasts
/// as long as the conversation, `{scratch}` is a temporary folder, `{project}` is the root of its copy of the project, `{random}` is a new password, and `{port}` is one that it may serve on and reach, or 0 for any. `{state}` is the first state folder, and
/// `{state_parent}` is its parent. Pass one of those two on under Seatbelt, where the private copy is not in the usual place.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Agent")]
pub(crate) struct Definition {
    /// The preset that it builds on. A table that has a preset's name and no `run` builds on that one.
    pub like: Option<String>,
    /// Starts a conversation. The prompt is on standard input, or in the file that `{prompt_file}` names.
    pub run: Option<Program>,
    /// Goes on with the conversation that `{conversation}` names.
    pub resume: Option<Program>,
    /// The protocol that `run` speaks on its standard input and output. It then needs neither `resume` nor `output`.
    pub protocol: Option<Protocol>,
    /// Whether a second prompt of the protocol joins the turn that is under way. By default a message waits for the end of that.
    pub overlapping_prompts: Option<bool>,
    /// Runs first when `{conversation}` goes on in another folder, for an agent that ties it to the folder in which it began.
    pub relocate: Option<Program>,
    /// Opens its own terminal interface, for `-i`. It can take treegate's rules as `{instructions}`, and the first message from `{prompt_file}`.
    pub interactive: Option<Program>,
    /// More about that interface.
    pub interface: Option<Interface>,
    /// Whether it reports its cost, which `--budget` needs. By default only one with a `protocol` is taken to, and fails if it does not.
    pub reports_cost: Option<bool>,
    /// More arguments for a run that has a budget. `{budget}` is what is left of that, in US dollars.
    pub budget_args: Option<Vec<String>>,
    /// How it takes up a conversation that `resume` cannot find, because that began in another folder.
    pub import: Option<Import>,
    /// More arguments, which stand where the command has `{args}`. They add to the preset's.
    pub args: Vec<String>,
    /// Variables to set for it. They add to the preset's. One that is a JSON object keeps the keys of your own variable.
    pub env: BTreeMap<String, String>,
    /// The variables of yours that it gets when it is confined. A name can end in `*`. They add to the preset's.
    pub pass_env: Vec<String>,
    /// The hosts of its provider. They add to the preset's.
    #[schemars(with = "Vec<String>")]
    pub hosts: Vec<HostPattern>,
    /// Hosts that it tries and can do without. They are in `blocked_hosts` only if one of its commands has failed for that.
    #[schemars(with = "Vec<String>")]
    pub needless_hosts: Vec<HostPattern>,
    /// The files with your settings for it. It may reach a model's address that they name.
    pub settings: Option<Vec<String>>,
    /// How its output is read.
    pub output: Option<Format>,
    /// The folders that it needs when it is confined.
    pub state: Option<Vec<String>>,
    /// The files in a state folder that hold its login. Nothing else that it writes there reaches the
    /// real folder.
    pub login: Option<Vec<String>>,
    /// The files in a state folder that hold its tokens for other services, such as MCP servers. They
    /// are kept as a login is.
    pub tokens: Option<Vec<String>>,
    /// How it keeps its sessions from refreshing one login at once, if it does so as Claude Code does.
    pub refresh_lock: Option<RefreshLock>,
    /// The names in a state folder that start empty and stay with the conversation, as glob patterns.
    /// Without this key and `login`, each conversation keeps a copy of the whole folder.
    pub own: Option<Vec<String>>,
    /// Files from elsewhere of which it gets a copy in its first state folder.
    pub copy: Option<Vec<String>>,
    /// Paths that it may read when it is confined.
    pub readable: Option<Vec<String>>,
    /// The caches that it makes in a project, from its root. They are no part of its work.
    pub leaves: Option<Vec<String>>,
    /// What it gets only when it is confined.
    pub confined: Option<Additions>,
    /// What it gets only when it is not.
    pub unconfined: Option<Additions>,
    /// The command that installs it, for error messages.
    pub install: Option<String>,
}

/// `acp` is the Agent Client Protocol. Treegate grants an agent's requests for permission only if it is confined, and serves none for files or terminals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Protocol {
    Acp,
}

/// An agent's own terminal interface. If that cannot take a message, the agent first gets it through `run` or `resume`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Interface {
    /// Opens it on the conversation that `{conversation}` names. Without this key, `interactive` does.
    pub resume: Option<Program>,
    /// The last arguments of `interactive` if there is a first message, which is `{prompt}`.
    pub prompt_args: Option<Vec<String>>,
    /// The same for `resume`.
    pub resume_prompt_args: Option<Vec<String>>,
    /// The files in which it saves conversations, as a glob pattern from the first state folder. The id is the first UUID in a file's name, or else in its first line.
    pub conversations: Option<String>,
    /// More hosts that it tries and can do without.
    #[schemars(with = "Vec<String>")]
    pub needless_hosts: Vec<HostPattern>,
    /// If those files are logs: a regular expression for a line that tells of a new conversation. Its first group is the id.
    pub id_pattern: Option<String>,
    /// More variables.
    pub env: BTreeMap<String, String>,
    /// What it gets only when it is confined.
    pub confined: Option<Additions>,
}

/// How an agent takes up a conversation from its transcript.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Import {
    /// The transcript, as a glob pattern from the first state folder. `{short}` stands for the first
    /// eight characters of the conversation's id.
    pub file: String,
    /// Goes on with the conversation in the file that `{transcript}` names.
    pub run: Program,
}

/// The lock that an agent takes before it refreshes its login.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RefreshLock {
    /// The folder that it makes beside its login, as a lock.
    pub name: String,
    /// The variable that tells it in which folder its login is.
    pub variable: String,
}

/// What an agent gets only when it is confined, or only when it is not.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Additions {
    /// More arguments.
    pub args: Vec<String>,
    /// More variables.
    pub env: BTreeMap<String, String>,
}

/// What an agent prints: plain text, or what the preset of that name does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    #[default]
    Text,
    Claude,
    Codex,
    Gemini,
    Aider,
    /// The key `protocol` asks for this one.
    #[serde(skip)]
    Acp,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Presets {
    pub order: Vec<String>,
    pub agents: Definitions,
}

/// Finds what is wrong with the `agents` of a file.
pub(super) fn check(agents: &Definitions, source: &Source) -> Result<()> {
    for (name, agent) in agents {
        if let Some(problem) = agent.problem(name, &presets()?.order) {
            let table = format!("agents.{name}");
            return Err(source.error_at_text(&table, &format!("agent `{name}`: {problem}")));
        }
    }
    Ok(())
}

/// Compiles an `id_pattern`.
pub(crate) fn line_pattern(text: &str) -> Option<regex::bytes::Regex> {
    regex::bytes::RegexBuilder::new(text)
        .unicode(false)
        .build()
        .ok()
        .filter(|it| it.captures_len() > 1)
}

pub(super) fn presets() -> Result<Presets> {
    Source::new("the presets", include_str!("presets.toml")).parse()
}

impl Definition {
    pub(super) fn builds_on<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.like.as_deref().or(self.run.is_none().then_some(name))
    }

    fn problem(&self, name: &str, presets: &[String]) -> Option<String> {
        let is_unknown = self.builds_on(name).is_some_and(|it| !presets.iter().any(|p| p == it));
        let is_plain = |file: &String| !file.contains('/') && !["", ".", ".."].contains(&&**file);
        let mut additions = self.confined.iter().chain(&self.unconfined);
        let has_args = !self.args.is_empty() || additions.any(|it| !it.args.is_empty());
        let import = self.import.as_ref().map(|it| &it.run);
        let mut commands = self.run.iter().chain(&self.resume).chain(import);
        Some(match &self.like {
            Some(like) if is_unknown => {
                format!("`{like}` is no preset{}", nearest(like, presets.iter().map(|it| &**it)))
            }
            None if is_unknown => "it needs `run`, or the name of a preset in `like`".into(),
            _ if commands.clone().any(Program::is_empty) => "its command is empty".into(),
            _ if self
                .interactive
                .iter()
                .chain(self.interface.iter().flat_map(|it| &it.resume))
                .any(Program::is_empty) =>
            {
                "the command for its interface is empty".into()
            }
            _ if self
                .interface
                .iter()
                .flat_map(|it| &it.id_pattern)
                .any(|it| line_pattern(it).is_none()) =>
            {
                "`id_pattern` is no regular expression with a group".into()
            }
            _ if has_args && commands.any(|it| !it.text().contains("{args}")) => {
                "it has `args`, so its commands need `{args}` where those are to stand".into()
            }
            _ if !self.login.iter().flatten().all(is_plain) => {
                "`login` takes the names of files that are directly in a state folder".into()
            }
            _ if !self.tokens.iter().flatten().all(is_plain) => {
                "`tokens` takes the names of files that are directly in a state folder".into()
            }
            _ if !self.refresh_lock.iter().all(|it| is_plain(&it.name)) => {
                "the `name` of `refresh_lock` is that of a folder directly beside the login".into()
            }
            _ => {
                let wrong =
                    self.own.iter().flatten().find_map(|it| glob::Pattern::new(it).err())?;
                format!("`own` has a wrong pattern: {wrong}")
            }
        })
    }

    pub(super) fn over(self, preset: Self) -> Self {
        // The preset's commands would pass over a wrapper that this one's commands start.
        let is_wrapped = self.run.is_some() || self.interactive.is_some();
        Self {
            like: None,
            protocol: self.protocol.or(preset.protocol.filter(|_| self.output.is_none())),
            interactive: self.interactive.or(preset.interactive.filter(|_| !is_wrapped)),
            interface: self.interface.or(preset.interface.filter(|_| !is_wrapped)),
            overlapping_prompts: self.overlapping_prompts.or(preset.overlapping_prompts),
            relocate: self.relocate.or(preset.relocate),
            reports_cost: self.reports_cost.or(preset.reports_cost),
            budget_args: self.budget_args.or(preset.budget_args),
            run: self.run.or(preset.run),
            import: self.import.or(preset.import.filter(|_| self.resume.is_none())),
            resume: self.resume.or(preset.resume),
            args: [preset.args, self.args].concat(),
            env: preset.env.into_iter().chain(self.env).collect(),
            pass_env: [preset.pass_env, self.pass_env].concat(),
            hosts: [preset.hosts, self.hosts].concat(),
            needless_hosts: [preset.needless_hosts, self.needless_hosts].concat(),
            settings: self.settings.or(preset.settings),
            output: self.output.or(preset.output),
            state: self.state.or(preset.state),
            login: self.login.or(preset.login),
            tokens: self.tokens.or(preset.tokens),
            refresh_lock: self.refresh_lock.or(preset.refresh_lock),
            own: self.own.or(preset.own),
            copy: self.copy.or(preset.copy),
            readable: self.readable.or(preset.readable),
            leaves: self.leaves.or(preset.leaves),
            confined: self.confined.or(preset.confined),
            unconfined: self.unconfined.or(preset.unconfined),
            install: self.install.or(preset.install),
        }
    }
}
