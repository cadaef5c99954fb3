//! The environment of a command: the user's or an allow-list of that, and what treegate sets.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::usual::{Usual, named_by};
use super::view::View;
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
    "CFLAGS",
    "CXXFLAGS",
    "CPPFLAGS",
    "LDFLAGS",
    "GOFLAGS",
    "GOTOOLCHAIN",
    "PYENV_VERSION",
    "RBENV_VERSION",
    "RUSTUP_TOOLCHAIN",
    "RUST_BACKTRACE",
    // Only parts of these folders are shown.
    "HOME",
    "CARGO_HOME",
    "COREPACK_HOME",
    "GOMODCACHE",
    "GOPATH",
    "PNPM_HOME",
    "XDG_DATA_HOME",
];

/// How the names of the locale's variables begin, and those of the compilers in a shell of Nix.
const GENERAL_STARTS: &[&str] = &[
    "LC_",
    "NIX_BINTOOLS",
    "NIX_CC",
    "NIX_CFLAGS",
    "NIX_HARDENING",
    "NIX_LD",
    "NIX_PKG_CONFIG",
    "NIX_STORE",
];

/// Variables that name files and folders which tools read.
const TOOL_PATHS: &[&str] = &[
    "ANDROID_HOME",
    "ASDF_DATA_DIR",
    "ASDF_DIR",
    "CC",
    "CXX",
    "CMAKE_PREFIX_PATH",
    "CONDA_PREFIX",
    "DOTNET_ROOT",
    "FNM_DIR",
    "GOROOT",
    "JAVA_HOME",
    "LD_LIBRARY_PATH",
    "LOCALE_ARCHIVE",
    "MAMBA_ROOT_PREFIX",
    "MISE_DATA_DIR",
    "NVM_DIR",
    "PKG_CONFIG_PATH",
    "PYENV_ROOT",
    "RBENV_ROOT",
    "RUSTUP_HOME",
    "UV_PYTHON",
    "UV_PYTHON_INSTALL_DIR",
    "VIRTUAL_ENV",
    "VOLTA_HOME",
    "CURL_CA_BUNDLE",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
];

/// What a worker gets too, since it has a terminal and makes commits.
const OF_A_WORKER: &[&str] = &[
    "COLORTERM",
    "COLUMNS",
    "EDITOR",
    "EMAIL",
    "GIT_AUTHOR_EMAIL",
    "GIT_AUTHOR_NAME",
    "GIT_COMMITTER_EMAIL",
    "GIT_COMMITTER_NAME",
    "LINES",
    "PAGER",
    "TERM_PROGRAM",
    "VISUAL",
];

/// Variables that say where packages come from. They are passed on with the network, unless the
/// address has a password in it.
const REGISTRIES: &[&str] = &[
    "BUN_CONFIG_REGISTRY",
    "COREPACK_NPM_REGISTRY",
    "GOINSECURE",
    "GONOPROXY",
    "GONOSUMDB",
    "GOPRIVATE",
    "GOPROXY",
    "GOSUMDB",
    "MVNW_REPOURL",
    "NPM_CONFIG_REGISTRY",
    "PIP_EXTRA_INDEX_URL",
    "PIP_INDEX_URL",
    "PIP_NO_INDEX",
    "PIP_TRUSTED_HOST",
    "PNPM_CONFIG_REGISTRY",
    "UV_DEFAULT_INDEX",
    "UV_EXTRA_INDEX_URL",
    "UV_INDEX",
    "UV_INDEX_URL",
    "UV_NATIVE_TLS",
    "YARN_NPM_REGISTRY_SERVER",
    "YARN_REGISTRY",
];

/// Those of them that can name a file or a folder.
const REGISTRY_PATHS: &[&str] =
    &["CARGO_HTTP_CAINFO", "GIT_SSL_CAINFO", "NPM_CONFIG_CAFILE", "PIP_CERT", "PIP_FIND_LINKS"];

const LOOPBACK: [&str; 4] = ["localhost", "127.0.0.1", "::1", "0.0.0.0"];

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
            let is_for_network = is_among(PROXIES, text)
                || is_for_a_registry(text) && !value.as_encoded_bytes().contains(&b'@');
            if passed.iter().any(|wanted| wanted == text) || network && is_for_network {
                environment.own.insert(name, value);
            } else if GENERAL.contains(&text)
                || TOOL_PATHS.contains(&text)
                || GENERAL_STARTS.iter().any(|start| text.starts_with(start))
            {
                environment.host.insert(name, value);
            }
        }
        environment
    }

    /// The same for a confined worker.
    pub fn allowed_to_worker(passed: &[String]) -> Self {
        let usual = OF_A_WORKER.iter().map(|it| (*it).to_owned());
        Self::allowed(&usual.chain(passed.iter().cloned()).collect::<Vec<_>>(), true)
    }

    /// Those of the user's variables that say where packages come from.
    pub fn users_registries() -> Vec<(String, String)> {
        let all = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        all.filter(|(name, _)| is_for_a_registry(name)).collect()
    }

    /// Has tools write in the `view`'s folders, since the home folder is not there for them.
    pub fn use_folders_of(&mut self, view: &View, is_on_a_mac: bool) {
        self.set("TMPDIR", &view.tmp);
        self.set("XDG_CACHE_HOME", &view.cache);
        self.set("npm_config_cache", view.cache.join("npm"));
        if is_on_a_mac {
            // There, Go and zsh heed neither of the first two.
            self.set("GOCACHE", view.cache.join("go-build"));
            self.set("TMPPREFIX", view.tmp.join("zsh"));
        }
        if named_by("MISE_DATA_DIR").or(Usual::Data("mise").path()).is_some_and(|it| it.exists()) {
            // Its record of trust is in its state folder, and it has nothing to guard in a sandbox.
            self.set("MISE_STATE_DIR", view.tmp.join("mise"));
            self.set("MISE_TRUSTED_CONFIG_PATHS", "/");
        }
    }

    /// Sends every program to the proxy at this `port` of the loopback, in place of the user's own.
    pub fn use_proxy(&mut self, port: u16) {
        self.own.retain(|name, _| !is_among(PROXIES, name.to_str().unwrap_or_default()));
        let address = format!("http://127.0.0.1:{port}");
        // Cargo, npm and Yarn let their own settings override the usual variables, or ignore those.
        for name in [
            "HTTP_PROXY",
            "HTTPS_PROXY",
            "http_proxy",
            "https_proxy",
            "CARGO_HTTP_PROXY",
            "npm_config_proxy",
            "npm_config_https_proxy",
            "YARN_HTTP_PROXY",
            "YARN_HTTPS_PROXY",
        ] {
            self.set(name, &address);
        }
        self.set("NO_PROXY", LOOPBACK.join(","));
        self.set("no_proxy", LOOPBACK.join(","));
        self.set("NODE_USE_ENV_PROXY", "1");

        let mut java = self.get("JAVA_TOOL_OPTIONS").cloned().unwrap_or_default();
        for scheme in ["http", "https"] {
            java.push(format!(" -D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}"));
        }
        // From version 3.9, Maven heeds those only if it is told to.
        java.push(" -Daether.connector.http.useSystemProperties=true");
        self.set("JAVA_TOOL_OPTIONS", java);
    }

    /// Has programs reach these hosts without the proxy, if they have one.
    pub fn keep_from_proxy(&mut self, hosts: &[&str]) {
        for name in ["NO_PROXY", "no_proxy"] {
            if let Some(value) = self.own.get_mut(OsStr::new(name)) {
                value.push(format!(",{}", hosts.join(",")));
            }
        }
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

    /// Puts `folder` at the start of `PATH`.
    pub fn search_first(&mut self, folder: &Path) {
        let rest = self.get("PATH").into_iter().flat_map(std::env::split_paths);
        if let Ok(path) = std::env::join_paths([folder.to_owned()].into_iter().chain(rest)) {
            self.set("PATH", path);
        }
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

    /// What its variables tell tools to read.
    pub(super) fn tool_paths(&self) -> Vec<PathBuf> {
        let names_paths = |name: &str| TOOL_PATHS.contains(&name) || is_among(REGISTRY_PATHS, name);
        let values = self.all().filter(|(name, _)| name.to_str().is_some_and(names_paths));
        let paths = values.flat_map(|(_, value)| std::env::split_paths(value));
        paths.filter(|it| it.is_absolute()).collect()
    }
}

fn is_among(names: &[&str], name: &str) -> bool {
    names.iter().any(|it| it.eq_ignore_ascii_case(name))
}

fn is_for_a_registry(name: &str) -> bool {
    is_among(REGISTRIES, name)
        || is_among(REGISTRY_PATHS, name)
        || name.starts_with("CARGO_REGISTRIES_") && name.ends_with("_INDEX")
}
