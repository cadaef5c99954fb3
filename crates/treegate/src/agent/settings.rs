//! The user's own settings for an agent, as far as they say what it has to reach.

use std::path::Path;

use serde_json::Value;

use super::Agent;
use crate::exec::PROXIES;

/// The tables of MCP servers, and the one in which Claude Code has them for each project.
pub(super) const MCP_TABLES: [&str; 2] = ["mcpServers", "mcp_servers"];
pub(super) const PROJECTS: &str = "projects";

impl Agent {
    /// The contents of each of its files of settings.
    pub(super) fn settings(&self) -> Vec<Value> {
        let files = self.paths(&self.definition.settings).unwrap_or_default();
        files.iter().filter_map(|it| read(it)).collect()
    }
}

/// A file that is neither JSON nor TOML is taken for lines of keys and values, as in YAML or `.env`.
fn read(file: &Path) -> Option<Value> {
    let bytes = std::fs::read(file).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let text = text.trim_start_matches('\u{feff}');
    let lines = || {
        let lines = text.lines().map(str::trim).filter(|it| !it.starts_with(['#', '/']));
        let pairs = lines.filter_map(|it| it.split_once(['=', ':']));
        pairs
            .map(|(key, value)| {
                Value::from_iter([(key, value.trim_matches([' ', '"', '\'', ',']))])
            })
            .collect()
    };
    Some(serde_json::from_str(text).or_else(|_| toml::from_str(text)).unwrap_or_else(|_| lines()))
}

/// Each text in the `settings` with its key, apart from those of MCP servers and of projects.
pub(super) fn texts<'a>(key: &'a str, settings: &'a Value) -> Vec<(&'a str, &'a str)> {
    match settings {
        _ if MCP_TABLES.contains(&key) || key == PROJECTS => Vec::new(),
        Value::String(text) => vec![(key, text)],
        Value::Array(items) => items.iter().flat_map(|it| texts(key, it)).collect(),
        // Its values are the names of variables.
        Value::Object(table) if key == "env_http_headers" => {
            table.values().flat_map(|it| texts("env_key", it)).collect()
        }
        Value::Object(table) => table.iter().flat_map(|(key, it)| texts(key, it)).collect(),
        _ => Vec::new(),
    }
}

/// The address of a proxy that the user has given the agent alone.
pub(super) fn proxy(settings: &[Value]) -> Option<String> {
    let mut all = settings.iter().flat_map(|it| texts("", it));
    all.find(|(key, _)| key.eq_ignore_ascii_case("https_proxy")).map(|(_, address)| address.into())
}

/// The `contents` of a file of settings for a confined agent. They say nothing of other projects than the
/// one at `root`, and name no proxy, which would take the place of treegate's.
pub(super) fn for_stand_in(contents: Vec<u8>, root: &Path) -> Vec<u8> {
    let Ok(original) = serde_json::from_slice::<Value>(&contents) else { return contents };
    let mut settings = original.clone();
    if let Some(projects) = settings.get_mut(PROJECTS).and_then(Value::as_object_mut) {
        projects.retain(|path, _| root.starts_with(path) || Path::new(path).starts_with(root));
    }
    if let Some(variables) = settings.get_mut("env").and_then(Value::as_object_mut) {
        variables.retain(|name, _| !PROXIES.iter().any(|it| it.eq_ignore_ascii_case(name)));
    }
    if settings == original { contents } else { settings.to_string().into_bytes() }
}
