//! What a confined agent gets of the user's variables, hosts and files, beside its state.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Agent, settings};
use crate::config::Program;
use crate::exec::{Allowance, Mounts, Tools};
use crate::fs;
use crate::net::{Destination, HostPattern};
use crate::secret::{self, Secret};

/// How the names of the settings end that say where a model is, in lower case and with only their letters.
const MODEL_ADDRESSES: [&str; 3] = ["apibase", "baseurl", "codeassistendpoint"];
/// The programs that serve a model on the user's machine, each with its usual address.
const LOCAL_MODELS: [(&str, &str); 4] = [
    ("--oss", "http://localhost:11434"),
    ("lm_studio", "http://localhost:1234"),
    ("lmstudio", "http://localhost:1234"),
    ("ollama", "http://localhost:11434"),
];
/// A skill is at this depth in a state folder, and may be a link.
const LINK_DEPTH: usize = 3;

impl Agent {
    /// `root` is that of the checkout.
    pub fn allowance(&self, root: &Path) -> Allowance {
        let settings = self.settings();
        let variables = self.variables(&settings);
        let mut hosts = self.definition.hosts.clone();
        hosts.extend(self.models(&settings, &variables).into_iter().map(HostPattern::from));
        hosts.extend(super::mcp::registries(&settings, root));
        let needless_hosts = self.definition.needless_hosts.clone();
        Allowance {
            mounts: self.files(root),
            variables,
            hosts,
            needless_hosts,
            proxy: settings::proxy(&settings),
        }
    }

    pub fn needless_hosts_of_interface(&self) -> impl Iterator<Item = HostPattern> {
        self.definition.interface.iter().flat_map(|it| it.needless_hosts.clone())
    }

    /// The keys and the logins that it is given.
    pub fn keys(&self) -> Vec<Secret> {
        let users = self.variables(&self.settings()).into_iter();
        let mut values: Vec<_> =
            users.filter_map(|name| Some((std::env::var(&name).ok()?, name))).collect();
        values
            .extend(self.definition.env.iter().map(|(name, value)| (value.clone(), name.clone())));
        let in_variables =
            values.iter().flat_map(|(value, name)| secret::in_variable(name, value.as_bytes()));
        let files = self.paths(&self.definition.settings).unwrap_or_default();
        let in_files = files.iter().flat_map(|file| secret::at(file, "the agent's settings"));
        in_variables.chain(in_files).chain(self.logins()).collect()
    }

    /// The tokens in its login files, as those are now.
    pub fn logins(&self) -> Vec<Secret> {
        let files = self.files_of(self.secrets());
        files.iter().flat_map(|file| secret::at(file, "the agent's login")).collect()
    }

    /// The names of the user's variables that it gets.
    pub(super) fn variables(&self, settings: &[Value]) -> Vec<String> {
        let texts = settings.iter().flat_map(|it| settings::texts("", it));
        let named: Vec<_> =
            texts.filter(|(key, _)| *key == "env_key").map(|(_, name)| name).collect();
        let is_passed = |name: &String| named.contains(&&**name) || self.is_its_variable(name);
        std::env::vars_os()
            .filter_map(|(name, _)| name.into_string().ok())
            .filter(is_passed)
            .collect()
    }

    fn is_its_variable(&self, name: &str) -> bool {
        self.definition.pass_env.iter().any(|it| match it.strip_suffix('*') {
            Some(start) => name.starts_with(start),
            None => name == it,
        })
    }

    /// The addresses that the user has given it for its model.
    fn models(&self, settings: &[Value], variables: &[String]) -> Vec<Destination> {
        let own = &self.definition;
        let confined = own.confined.clone().unwrap_or_default();
        let users: Vec<_> =
            variables.iter().filter_map(|it| Some((it, std::env::var(it).ok()?))).collect();
        let mut all: Vec<_> = settings.iter().flat_map(|it| settings::texts("", it)).collect();
        // The settings can have variables for the user's own programs too, such as `API_BASE_URL`.
        all.retain(|(key, _)| key.contains(char::is_lowercase) || self.is_its_variable(key));
        all.extend(users.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        all.extend(
            own.env.iter().chain(&confined.env).map(|(name, it)| (name.as_str(), it.as_str())),
        );
        let words = self.words();
        let words: Vec<_> = words.iter().chain(&own.args).chain(&confined.args).collect();
        all.extend(words.windows(2).map(|pair| (pair[0].as_str(), pair[1].as_str())));
        all.extend(words.iter().map(|word| word.split_once('=').unwrap_or(("model", word))));

        let mut addresses = Vec::new();
        for (key, value) in all {
            let key: String =
                key.to_lowercase().chars().filter(char::is_ascii_alphabetic).collect();
            if MODEL_ADDRESSES.iter().any(|it| key.ends_with(it)) {
                addresses.extend(Destination::all_in(value));
            } else if key.ends_with("model") || key.ends_with("provider") {
                let local = LOCAL_MODELS.iter().filter(|(start, _)| value.starts_with(start));
                addresses.extend(local.flat_map(|(_, address)| Destination::all_in(address)));
            }
        }
        addresses
    }

    /// Its script, and the instructions and skills that its folders lead to.
    pub(super) fn files(&self, root: &Path) -> Mounts {
        let mut mounts = Mounts::default();
        let own = &self.definition;
        let folders =
            [&own.state, &own.readable].map(|it| self.paths_as_written(it).unwrap_or_default());
        let folders = folders.concat();
        for folder in &folders {
            mounts.keep_links_to(folder);
        }
        let state = self.state_folders().unwrap_or_default();
        let projects = [root.to_owned()];
        let mut tools = Tools::new(&mut mounts, &projects);
        // A shell line's script is no word of the command itself.
        if let Some(Program::Shell(_)) = own.run {
            tools.reveal_command(&self.words().into_iter().map(Into::into).collect::<Vec<_>>());
        }
        let is_own = |entry: &PathBuf| {
            let name = entry.file_name().unwrap_or_default().to_string_lossy();
            own.own
                .iter()
                .flatten()
                .flat_map(|it| glob::Pattern::new(it))
                .any(|it| it.matches(&name))
        };
        for entry in folders.iter().flat_map(|it| fs::list(it)).filter(|it| !is_own(it)) {
            for path in links_in(&entry, LINK_DEPTH - 1).into_iter().chain(imports_of(&entry)) {
                let target = fs::canonical(&path);
                if !state.iter().chain(&projects).any(|it| target.starts_with(it)) {
                    tools.reveal(&path);
                }
            }
        }
        // Its stand-in has the links that are in the state folders.
        for folder in &state {
            mounts.take_within(folder);
        }
        mounts
    }

    fn words(&self) -> Vec<String> {
        match &self.definition.run {
            Some(Program::Shell(line)) => shlex::split(line).unwrap_or_default(),
            Some(Program::Words(words)) => words.clone(),
            None => Vec::new(),
        }
    }
}

fn links_in(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let mut links = Vec::new();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_symlink() => links.push(entry.path()),
            Ok(kind) if kind.is_dir() && depth > 1 => {
                links.extend(links_in(&entry.path(), depth - 1))
            }
            _ => {}
        }
    }
    links
}

/// The files that a file of instructions takes in, as with `@~/notes/style.md`.
fn imports_of(file: &Path) -> Vec<PathBuf> {
    let text =
        file.extension().filter(|it| *it == "md").and_then(|_| std::fs::read_to_string(file).ok());
    let words = text.iter().flat_map(|it| it.split_whitespace());
    let paths =
        words.filter_map(|it| it.strip_prefix('@')).map(|it| it.trim_end_matches(['.', ',', ')']));
    paths
        .map(|it| fs::as_written(it.as_ref(), &file.with_file_name("")))
        .filter(|it| it.is_file())
        .collect()
}
