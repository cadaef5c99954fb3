//! What a command may do with which paths, in terms that every backend can enforce.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Environment;

/// Under the home folder.
const CREDENTIALS: &[&str] = &[
    ".aider.conf.yml",
    ".aws",
    ".azure",
    ".cache/huggingface/token",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".claude",
    ".claude.json",
    ".codex",
    ".config/containers/auth.json",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".config/glab-cli",
    ".config/google-chrome",
    ".config/op",
    ".docker",
    ".gem/credentials",
    ".gemini",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".local/share/keyrings",
    ".m2/settings.xml",
    ".mozilla",
    ".netrc",
    ".npmrc",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".ssh",
    ".terraform.d",
    ".vault-token",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Hidden,
    Read,
    Write,
}

/// Rules by canonical path. The deepest rule above a path decides.
#[derive(Clone, Debug, Default)]
pub(crate) struct Policy(BTreeMap<PathBuf, Access>);

impl Policy {
    /// A path that does not exist needs no rule.
    pub fn set(&mut self, path: &Path, access: Access) {
        if let Ok(path) = path.canonicalize() {
            self.0.insert(path, access);
        }
    }

    /// Outer paths first.
    pub fn rules(&self) -> impl Iterator<Item = (&Path, Access)> {
        self.0.iter().map(|(path, access)| (path.as_path(), *access))
    }

    /// `None` where no rule applies.
    pub fn access(&self, path: &Path) -> Option<Access> {
        path.ancestors().find_map(|path| self.0.get(path).copied())
    }

    pub fn hide_credentials(&mut self) {
        let under = |variable, names: &[&str]| {
            let folder = std::env::var_os(variable).map(PathBuf::from);
            folder
                .iter()
                .flat_map(|folder| names.iter().map(|name| folder.join(name)))
                .collect::<Vec<_>>()
        };
        let in_config: Vec<_> =
            CREDENTIALS.iter().filter_map(|name| name.strip_prefix(".config/")).collect();
        let paths = [
            under("HOME", CREDENTIALS),
            under("XDG_CONFIG_HOME", &in_config),
            under("CARGO_HOME", &["credentials", "credentials.toml"]),
            vec!["/run".into()],
        ];
        paths.iter().flatten().for_each(|path| self.set(path, Access::Hidden));
        // Where systemd keeps it under /run.
        self.reveal(Path::new("/etc/resolv.conf"));
    }

    /// Keeps the toolchains readable, wherever they are.
    pub fn reveal_tools(&mut self, environment: &Environment) {
        for folder in environment.search_path() {
            let Ok(folder) = folder.canonicalize() else { continue };
            // Programs need the libraries beside them, but a checkout's sources must stay hidden.
            let is_prefix = |parent: &&Path| match self.access(parent) {
                Some(Access::Hidden) => {
                    parent.ends_with("node_modules")
                        || ["pyvenv.cfg", "conda-meta"]
                            .iter()
                            .any(|name| parent.join(name).exists())
                }
                _ => {
                    ["bin", "shims"].iter().any(|name| folder.ends_with(name))
                        && *parent != Path::new("/tmp")
                }
            };
            let tools = folder.parent().filter(is_prefix).unwrap_or(&folder).to_owned();
            self.reveal(&tools);
        }
        environment.tool_homes().for_each(|folder| self.reveal(folder));
    }

    /// Makes `path` readable if it is inside something hidden, or in the `/tmp` that gates do not share.
    pub fn reveal(&mut self, path: &Path) {
        let Ok(path) = path.canonicalize() else { return };
        let in_tmp = path.starts_with("/tmp") && path != Path::new("/tmp");
        if self.access(&path).map_or(in_tmp, |access| access == Access::Hidden) {
            self.0.entry(path).or_insert(Access::Read);
        }
    }
}
