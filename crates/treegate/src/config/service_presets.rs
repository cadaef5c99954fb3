//! The servers that a service can be `like`. They are data, in `services.toml`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::report::words;

words!(
    #[derive(JsonSchema)]
    Like {
        /// PostgreSQL.
        Postgres = "postgres",
        /// Redis or Valkey.
        Redis = "redis",
        /// MySQL or MariaDB.
        Mysql = "mysql",
    }
);

/// What cannot stand for itself in a part of a URL.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Preset {
    pub port: u16,
    pub programs: Vec<String>,
    #[serde(default)]
    folders: Vec<String>,
    #[serde(default)]
    env: Vec<(String, String)>,
    pub prepare: Option<String>,
    pub run: String,
    pub ready: Option<String>,
    gives: BTreeMap<String, String>,
}

impl Like {
    pub const ALL: [Self; 3] = [Self::Postgres, Self::Redis, Self::Mysql];

    /// A sentence that says how a job gets such a server.
    pub(crate) fn proposal(self) -> String {
        format!(
            "To give it a fresh one of its own, add a [[service]] with `name = \"{self}\"` and `like = \"{self}\"` to treegate.toml. If that has one, name it in `services`"
        )
    }

    /// The `DATABASE_URL` of such a server that has these variables.
    pub(crate) fn url_for(self, env: &BTreeMap<String, String>, port: u16) -> String {
        let mut variables = env.clone();
        variables.insert("PORT".into(), port.to_string());
        self.preset().add_defaults(&mut variables);
        self.preset().given(&variables).remove("DATABASE_URL").unwrap_or_default()
    }

    pub(crate) fn preset(self) -> &'static Preset {
        #[allow(clippy::expect_used, reason = "the file is constant, and a test reads it")]
        static PRESETS: LazyLock<BTreeMap<String, Preset>> =
            LazyLock::new(|| toml::from_str(include_str!("services.toml")).expect("valid presets"));
        &PRESETS[&self.to_string()]
    }
}

impl Preset {
    /// The server's program. Among the versions that a distribution keeps side by side, it is the newest.
    pub fn installed(&self) -> Option<PathBuf> {
        let folders = self.folders.iter().flat_map(|it| glob::glob(it)).flatten().flatten();
        let mut folders: Vec<_> = folders.collect();
        let version = |folder: &PathBuf| {
            let text = folder.to_string_lossy();
            text.split(|it: char| !it.is_ascii_digit()).find_map(|it| it.parse::<u32>().ok())
        };
        folders.sort_by_key(|it| std::cmp::Reverse(version(it)));
        let on_path = self.programs.iter().find_map(|it| which::which(it).ok());
        let elsewhere =
            folders.iter().flat_map(|it| self.programs.iter().map(|name| it.join(name)));
        on_path.into_iter().chain(elsewhere).find(|it| it.is_file())
    }

    pub(super) fn add_defaults(&self, variables: &mut BTreeMap<String, String>) {
        for (name, template) in &self.env {
            let value = filled(template, |it| variables.get(it).cloned());
            variables.entry(name.clone()).or_insert(value);
        }
    }

    /// What jobs are told of a server that has these variables. One of its `own` takes the place of the preset's.
    pub(super) fn given(&self, own: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        let mut given = BTreeMap::new();
        for (name, template) in &self.gives {
            let part = |value: &String| match template.contains("://") {
                true => utf8_percent_encode(value, RESERVED).to_string(),
                false => value.clone(),
            };
            // Redis refuses a login if it has no password.
            let usual =
                || filled(template, |it| own.get(it).map(part)).replace("//default:@", "//");
            given.insert(name.clone(), own.get(name).cloned().unwrap_or_else(usual));
        }
        given
    }
}

fn filled(template: &str, value_of: impl FnMut(&str) -> Option<String>) -> String {
    shellexpand::env_with_context_no_errors(template, value_of).into_owned()
}
