//! The environment of a command: the user's or an allow-list of that, and what treegate sets.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::process::GIT_REPOSITORY_VARIABLES;

const GENERAL: &[&str] = &[
    "CI",
    "LANG",
    "LANGUAGE",
    "LOGNAME",
    "NO_COLOR",
    "PATH",
    "SHELL",
    "TERM",
    "TZ",
    "USER",
    "CC",
    "CXX",
    "CFLAGS",
    "CXXFLAGS",
    "CPPFLAGS",
    "LDFLAGS",
    "CMAKE_PREFIX_PATH",
    "GOFLAGS",
    "GOTOOLCHAIN",
    "LD_LIBRARY_PATH",
    "PKG_CONFIG_PATH",
    "PYENV_VERSION",
    "RBENV_VERSION",
    "RUSTUP_TOOLCHAIN",
    "RUST_BACKTRACE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
];

/// Variables that name a folder which tools read.
const TOOL_HOMES: &[&str] = &[
    "HOME",
    "ANDROID_HOME",
    "ASDF_DATA_DIR",
    "CARGO_HOME",
    "CONDA_PREFIX",
    "COREPACK_HOME",
    "DOTNET_ROOT",
    "GOMODCACHE",
    "GOPATH",
    "GOROOT",
    "JAVA_HOME",
    "MISE_DATA_DIR",
    "NVM_DIR",
    "PNPM_HOME",
    "PYENV_ROOT",
    "RBENV_ROOT",
    "RUSTUP_HOME",
    "VIRTUAL_ENV",
    "VOLTA_HOME",
    "XDG_DATA_HOME",
];

/// Variables that say where packages come from. They are passed on with the network, unless the
/// address has a password in it.
const REGISTRIES: &[&str] = &[
    "COREPACK_NPM_REGISTRY",
    "GIT_SSL_CAINFO",
    "GONOSUMDB",
    "GOPRIVATE",
    "GOPROXY",
    "NPM_CONFIG_REGISTRY",
    "PIP_CERT",
    "PIP_EXTRA_INDEX_URL",
    "PIP_FIND_LINKS",
    "PIP_INDEX_URL",
    "PIP_NO_INDEX",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_NATIVE_TLS",
];

pub(crate) const PROXIES: &[&str] =
    &["ALL_PROXY", "FTP_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"];

#[derive(Clone, Debug, Default)]
pub(crate) struct Environment {
    /// Describes this machine, so a container has no use for it.
    host: BTreeMap<OsString, OsString>,
    own: BTreeMap<OsString, OsString>,
}

impl Environment {
    /// `passed` names more of the user's variables.
    pub fn allowed(passed: &[String], network: bool) -> Self {
        let mut environment = Self::default();
        for (name, value) in std::env::vars_os() {
            let text = name.to_str().unwrap_or_default();
            let is_among = |names: &[&str]| names.iter().any(|it| it.eq_ignore_ascii_case(text));
            let is_for_network = is_among(PROXIES)
                || is_among(REGISTRIES) && !value.as_encoded_bytes().contains(&b'@');
            if passed.iter().any(|wanted| wanted == text) || network && is_for_network {
                environment.own.insert(name, value);
            } else if GENERAL.contains(&text)
                || TOOL_HOMES.contains(&text)
                || text.starts_with("LC_")
            {
                environment.host.insert(name, value);
            }
        }
        environment
    }

    /// All of the user's variables, except the `secret` ones and those that are about another command.
    pub fn users(secret: &[String]) -> Self {
        let is_left_out = |name: &OsString| {
            let others = GIT_REPOSITORY_VARIABLES.iter().chain(&["TREEGATE_FEEDBACK"]).copied();
            others.chain(secret.iter().map(String::as_str)).any(|it| name == it)
        };
        let host = std::env::vars_os().filter(|(name, _)| !is_left_out(name)).collect();
        Self { host, own: BTreeMap::new() }
    }

    /// Gives git a setting, after any that it has in variables already.
    pub fn add_git_setting(&mut self, key: &str, value: &str) {
        let count = self.get("GIT_CONFIG_COUNT").and_then(|it| it.to_str()?.parse().ok());
        let number: usize = count.unwrap_or(0);
        self.set("GIT_CONFIG_COUNT", (number + 1).to_string());
        self.set(format!("GIT_CONFIG_KEY_{number}"), key);
        self.set(format!("GIT_CONFIG_VALUE_{number}"), value);
    }

    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.own.insert(name.into(), value.into());
    }

    pub fn get(&self, name: &str) -> Option<&OsString> {
        self.own.get(OsStr::new(name)).or(self.host.get(OsStr::new(name)))
    }

    /// Puts the slot's copy of each of the checkout's folders on `PATH` in front of it, so that a
    /// project's own scripts are the ones under test. The command knows the slot as `seen`.
    /// `has_folder` tells whether the slot has a folder.
    pub fn prefer_slot(
        &mut self,
        checkout: &Path,
        has_folder: &dyn Fn(&Path) -> bool,
        seen: &Path,
    ) {
        let both = |given: PathBuf| {
            let real = crate::fs::canonical(&checkout.join(&given));
            let inside = match given.is_relative() {
                true => Some(given.as_path()),
                false => given.strip_prefix(checkout).or(real.strip_prefix(checkout)).ok(),
            };
            match inside {
                None => vec![given],
                // A relative folder is the slot's. If git ignores it, only the checkout has it.
                Some(inside) if given.is_relative() => {
                    let is_missing = real.is_dir() && !has_folder(inside);
                    [given.clone()].into_iter().chain(is_missing.then_some(real)).collect()
                }
                Some(inside) if has_folder(inside) => vec![seen.join(inside), real],
                Some(_) => vec![real],
            }
        };
        let folders = self.host.get(OsStr::new("PATH")).into_iter().flat_map(std::env::split_paths);
        let mut folders: Vec<_> = folders.flat_map(both).collect();
        folders.dedup();
        if let Ok(path) = std::env::join_paths(folders) {
            self.host.entry("PATH".into()).and_modify(|value| *value = path);
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        let host = self.host.iter().filter(|(name, _)| !self.own.contains_key(*name));
        host.map(|(name, value)| (name.as_os_str(), value.as_os_str())).chain(self.own())
    }

    pub fn own(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.own.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()))
    }

    pub fn search_path(&self) -> Vec<PathBuf> {
        let path = self.get("PATH");
        path.iter().flat_map(std::env::split_paths).filter(|folder| folder.is_absolute()).collect()
    }

    pub fn tool_homes(&self) -> impl Iterator<Item = &Path> {
        TOOL_HOMES.iter().filter_map(|name| self.host.get(OsStr::new(name))).map(Path::new)
    }
}
