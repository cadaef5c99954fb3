//! One `[[step]]` of a pipeline file.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::time::Duration;

use globset::{GlobBuilder, GlobMatcher};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use toml::Value;

use crate::config::{Patterns, Program, RunScope};
use crate::ids::{StepId, key_of};
use crate::path::is_safe_name;

/// A worker and its gates.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Step")]
pub(super) struct Definition {
    /// Its name, which no other step may have.
    pub id: String,
    /// Its worker: a shell line, or an array that is run without a shell.
    pub run: Option<Program>,
    /// What an agent is to do, in place of `run`. An item stands where it has `{item}`, or else at its end.
    pub prompt: Option<String>,
    /// The agent that gets the prompt, in place of the default one.
    pub agent: Option<String>,
    /// The ids of the steps that it waits for.
    #[serde(default)]
    pub needs: Vec<String>,
    /// The names of the configured gates that it must pass; by default all. In an atomic pipeline, "end" puts them off.
    #[serde(default)]
    #[schemars(schema_with = "Gates::schema")]
    pub gates: Gates,
    /// How long one attempt of its worker may take, such as "10m".
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
    /// How many more times its worker runs after a failed gate, a rejection or a conflict.
    pub retries: Option<u32>,
    /// Variables to set for its worker.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Whether the pipeline, and the steps that need it, go on when it fails.
    #[serde(default)]
    pub optional: bool,
    /// The items that it runs for: a list, `{ glob = "src/*.py" }` or `{ command = "git grep -l name" }`.
    #[serde(default)]
    #[schemars(schema_with = "Each::schema")]
    pub each: Option<Each>,
    /// How many items one run gets. By default it is one.
    pub batch: Option<NonZeroUsize>,
    /// Whether only the first item whose change passes is to land. The others are then stopped.
    #[serde(default)]
    pub race: bool,
    /// Whether its worker is confined. By default it is as `[sandbox]` says.
    pub confine: Option<bool>,
    /// The only paths that it may change, in gitignore syntax.
    #[serde(default)]
    allow: Patterns,
    /// More paths that it may not change, in gitignore syntax.
    #[serde(default)]
    protect: Patterns,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Gates {
    /// Names of configured gates; none means all.
    pub names: Vec<String>,
    /// True if only the whole of the atomic pipeline has to pass them.
    pub are_at_end: bool,
}

/// Where a step's items come from.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub(super) enum Each {
    List(Vec<String>),
    Glob(Glob),
    Command(Program),
}

#[derive(Clone, Debug)]
pub(super) struct Glob {
    text: String,
    pub matcher: GlobMatcher,
    pub wants_folders: bool,
}

impl Gates {
    fn schema(types: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [types.subschema_for::<Vec<String>>(), {"const": "end"}]})
    }
}

impl TryFrom<Value> for Gates {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        if value.as_str() == Some("end") {
            return Ok(Self { names: Vec::new(), are_at_end: true });
        }
        let wrong = "`gates` must be \"end\", or a list of names such as [\"test\"]";
        Ok(Self { names: value.try_into().map_err(|_| wrong)?, are_at_end: false })
    }
}

impl TryFrom<Value> for Each {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let item = |value: &Value| match value {
            Value::String(text) => Ok(text.clone()),
            Value::Integer(number) => Ok(number.to_string()),
            _ => Err("a value of `each` must be a string or a whole number".to_owned()),
        };
        let wrong = || {
            r#"`each` must be a list, { glob = "src/**/*.py" } or { command = "git grep -l name" }"#
                .to_owned()
        };
        if let Some(values) = value.as_array() {
            return values.iter().map(item).collect::<Result<_, _>>().map(Self::List);
        }
        match value.as_table().filter(|it| it.len() == 1).and_then(|it| it.iter().next()) {
            Some((key, Value::String(text))) if key == "glob" => Glob::new(text).map(Self::Glob),
            Some((key, command)) if key == "command" => {
                let program = command.clone().try_into().ok().filter(|it: &Program| !it.is_empty());
                program.map(Self::Command).ok_or_else(wrong)
            }
            _ => Err(wrong()),
        }
    }
}

impl Each {
    fn schema(types: &mut SchemaGenerator) -> Schema {
        let table = |key: &str, value: Schema| json_schema!({"type": "object", "properties": {key: value}, "required": [key], "additionalProperties": false});
        let list = json_schema!({"type": "array", "items": {"type": ["string", "integer"]}});
        let glob = types.subschema_for::<String>();
        let command = types.subschema_for::<Program>();
        json_schema!({"anyOf": [list, table("glob", glob), table("command", command)]})
    }

    /// As the file has it, more or less.
    pub fn text(&self) -> String {
        match self {
            Self::List(items) => items.join(", "),
            Self::Glob(glob) => format!("glob {}", glob.text),
            Self::Command(program) => format!("command {}", program.text()),
        }
    }
}

impl Glob {
    fn new(text: &str) -> Result<Self, String> {
        let pattern = text.trim_start_matches("./").trim_end_matches('/');
        if pattern.is_empty() || pattern.starts_with('/') || pattern.split('/').any(|it| it == "..")
        {
            return Err(format!(
                "the glob `{text}` must start where you stand, as \"src/**/*.py\" does"
            ));
        }
        let glob = GlobBuilder::new(pattern).literal_separator(true).build();
        let matcher = glob.map_err(|error| error.to_string())?.compile_matcher();
        Ok(Self { text: text.to_owned(), matcher, wants_folders: text.ends_with('/') })
    }
}

impl Definition {
    /// The item stands where the prompt has `{item}`, or else after it.
    pub fn prompt_for(&self, item: Option<&String>) -> Option<String> {
        self.prompt.as_ref().map(|prompt| match item {
            Some(item) if prompt.contains("{item}") => prompt.replace("{item}", item),
            Some(item) => format!("{}\n\nDo this for: {item}", prompt.trim_end()),
            None => prompt.clone(),
        })
    }

    pub fn scope(&self) -> RunScope {
        RunScope { allow: self.allow.clone(), protect: self.protect.clone(), ..RunScope::default() }
    }

    pub fn batch_size(&self) -> usize {
        self.batch.map_or(1, NonZeroUsize::get)
    }

    /// The name of the file that has its output. It is the id, if a file can be called that.
    pub fn file_name(&self) -> String {
        match self.id.len() <= 200
            && !self.id.contains(['/', '\0'])
            && is_safe_name(self.id.as_bytes())
        {
            true => self.id.clone(),
            false => format!("{}-{:.8}", StepId::new(&self.id), key_of(&self.id)),
        }
    }

    pub fn problem(&self, is_atomic: bool) -> Option<&'static str> {
        let items = if let Some(Each::List(items)) = &self.each { Some(items) } else { None };
        let has_twins = |all: &Vec<String>| all.iter().collect::<BTreeSet<_>>().len() < all.len();
        [
            (self.id.is_empty(), "its id is empty"),
            (self.run.is_none() && self.prompt.is_none(), "it needs `run` or `prompt`"),
            (self.run.is_some() && self.prompt.is_some(), "it has both `run` and `prompt`; keep one"),
            (self.run.is_some() && self.agent.is_some(), "`agent` goes with `prompt`, not with `run`"),
            (self.run.as_ref().is_some_and(Program::is_empty), "its command is empty"),
            (self.prompt.as_ref().is_some_and(|it| it.trim().is_empty()), "its prompt is empty"),
            (items.is_some_and(Vec::is_empty), "`each` is empty; list its values or remove it"),
            (items.is_some_and(has_twins), "`each` has a duplicate value"),
            (self.race && self.each.is_none(), "`race` needs the variants in `each`"),
            (self.batch.is_some() && self.each.is_none(), "`batch` needs the items in `each`"),
            (self.race && self.batch_size() > 1, "a variant of a `race` is one item; remove `batch`"),
            (
                self.gates.are_at_end && !is_atomic,
                "`gates = \"end\"` needs `atomic = true` at the top of the file, or its work would land ungated",
            ),
        ]
        .into_iter()
        .find_map(|(wrong, problem)| wrong.then_some(problem))
    }
}
