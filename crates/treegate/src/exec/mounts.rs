//! What a command may do with which paths, in terms that every backend can enforce.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::overlay::Overlay;
use crate::fs;

/// Under the home folder.
const CREDENTIALS: &[&str] = &[
    ".aider",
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
    "Library/Application Support/Firefox",
    "Library/Application Support/Google/Chrome",
    "Library/Cookies",
    "Library/Group Containers",
    "Library/Keychains",
    "Library/Safari",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Hidden,
    Read,
    Write,
}

/// What a backend that can mount shows at a path.
#[derive(Clone, Debug)]
pub(crate) enum Source {
    /// This file or folder.
    Bound(PathBuf),
    Overlay(Overlay),
}

/// Rules by canonical path. The deepest rule above a path decides.
#[derive(Clone, Debug, Default)]
pub(crate) struct Mounts {
    rules: BTreeMap<PathBuf, Access>,
    /// For each rule that shows something else than what is at its path, where that comes from.
    sources: BTreeMap<PathBuf, Source>,
    /// The symlinks that lead to tools, each with its target.
    links: BTreeMap<PathBuf, PathBuf>,
    /// The read-only files that another program may remove at any moment.
    fleeting: Vec<PathBuf>,
}

impl Mounts {
    /// A path that does not exist needs no rule.
    pub fn set(&mut self, path: &Path, access: Access) {
        if let Ok(path) = path.canonicalize() {
            self.rules.insert(path, access);
        }
    }

    /// Makes a `file` read-only that another program may remove at any moment, as git does when it
    /// packs a ref. A backend must not make it again to have something to mount on.
    pub fn protect_fleeting(&mut self, file: &Path) {
        if let Ok(file) = file.canonicalize() {
            self.rules.insert(file.clone(), Access::Read);
            self.fleeting.push(file);
        }
    }

    pub fn fleeting(&self) -> &[PathBuf] {
        &self.fleeting
    }

    pub fn set_unless_hidden(&mut self, path: &Path, access: Access) {
        if self.access(path) != Some(Access::Hidden) {
            self.set(path, access);
        }
    }

    /// Whether a rule for a folder beneath `root` shows `place` already.
    pub fn is_shown_within(&self, place: &Path, root: &Path) -> bool {
        place.ancestors().take_while(|it| *it != root).any(|it| self.rules.contains_key(it))
    }

    /// Shows `source` at `place`. Only a backend that can mount may be given such a rule.
    pub fn show(&mut self, source: &Path, place: &Path, access: Access) {
        if let Ok(source) = source.canonicalize() {
            self.rules.insert(place.to_owned(), access);
            self.sources.insert(place.to_owned(), Source::Bound(source));
        }
    }

    /// Shows an `overlay` at `place`, to write to. Only bubblewrap may be given such a rule.
    pub fn show_overlay(&mut self, overlay: Overlay, place: &Path) {
        self.rules.insert(place.to_owned(), Access::Write);
        self.sources.insert(place.to_owned(), Source::Overlay(overlay));
    }

    /// Adds the rules of `other`, which take the place of any for the same paths.
    pub fn add(&mut self, other: Self) {
        self.sources.retain(|path, _| !other.rules.contains_key(path));
        self.rules.extend(other.rules);
        self.sources.extend(other.sources);
    }

    /// Whether any rule shows something else than what is at its path.
    pub fn needs_mounts(&self) -> bool {
        self.sources.iter().any(|(place, it)| !matches!(it, Source::Bound(path) if path == place))
    }

    pub fn overlays(&self) -> impl Iterator<Item = (&PathBuf, &Overlay)> {
        self.sources.iter().filter_map(|(place, source)| match source {
            Source::Overlay(overlay) => Some((place, overlay)),
            Source::Bound(_) => None,
        })
    }

    /// Removes the rules for `folder` and for all beneath it, and returns them.
    pub fn take_within(&mut self, folder: &Path) -> Vec<(PathBuf, Access)> {
        self.sources.retain(|path, _| !path.starts_with(folder));
        self.links.retain(|path, _| !path.starts_with(folder));
        let (within, rest): (BTreeMap<_, _>, _) =
            std::mem::take(&mut self.rules).into_iter().partition(|it| it.0.starts_with(folder));
        self.rules = rest;
        within.into_iter().collect()
    }

    pub fn source(&self, place: &Path) -> Source {
        self.sources.get(place).cloned().unwrap_or_else(|| Source::Bound(place.to_owned()))
    }

    /// Where the file that the command knows as `path` really is.
    pub fn real_path(&self, path: &Path) -> PathBuf {
        let place = path.ancestors().find(|place| self.rules.contains_key(*place));
        match place.map(|place| (self.source(place), path.strip_prefix(place))) {
            Some((Source::Bound(source), Ok(rest))) => source.join(rest).components().collect(),
            _ => path.to_owned(),
        }
    }

    /// Every path at which the command can reach the file that really is at `real`.
    pub fn places_of(&self, real: &Path) -> Vec<PathBuf> {
        let elsewhere = self.sources.iter().filter_map(|(place, source)| match source {
            Source::Bound(source) => Some(place.join(real.strip_prefix(source).ok()?)),
            Source::Overlay(_) => None,
        });
        elsewhere.chain([real.to_owned()]).filter(|it| self.real_path(it) == real).collect()
    }

    /// Outer paths first.
    pub fn rules(&self) -> impl Iterator<Item = (&Path, Access)> {
        self.rules.iter().map(|(path, access)| (path.as_path(), *access))
    }

    /// `None` where no rule applies.
    pub fn access(&self, path: &Path) -> Option<Access> {
        path.ancestors().find_map(|path| self.rules.get(path).copied())
    }

    /// Whether a write at `path` would change the real file, and not a layer or a stand-in.
    pub fn is_written_through(&self, path: &Path) -> bool {
        let rule = path.ancestors().find(|place| self.rules.contains_key(*place));
        self.access(path) == Some(Access::Write)
            && rule.is_some_and(|it| !self.sources.contains_key(it))
    }

    /// The symlinks that lead to tools and would be hidden. A backend has to make them again.
    pub fn hidden_links(&self) -> impl Iterator<Item = (&PathBuf, &PathBuf)> {
        self.links.iter().filter(|(place, _)| self.hides(place))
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
            under("CLAUDE_CONFIG_DIR", &[""]),
            under("CLAUDE_SECURESTORAGE_CONFIG_DIR", &[""]),
            under("CODEX_HOME", &[""]),
            under("GEMINI_CLI_HOME", &[".gemini"]),
            vec!["/run".into()],
        ];
        paths.iter().flatten().for_each(|path| self.set(path, Access::Hidden));
        // Systemd keeps the first under /run, and NixOS has its programs behind the second.
        ["/etc/resolv.conf", "/run/current-system"]
            .iter()
            .for_each(|path| self.reveal(path.as_ref()));
    }

    /// Keeps the toolchains readable, wherever they are and however they are reached. Otherwise a
    /// gate would run the next program of that name on `PATH`.
    pub fn reveal_tools(&mut self, environment: &Environment) {
        for given in environment.search_path() {
            let Ok(folder) = given.canonicalize() else { continue };
            self.links.extend(fs::links_on_the_way(&given));
            self.reveal(&self.installation(&folder).unwrap_or(folder.clone()));
            // The system's own programs lead nowhere that is hidden.
            if !["/usr/bin", "/usr/sbin", "/bin", "/sbin"].iter().any(|it| folder == Path::new(it))
            {
                let entries = folder.read_dir().into_iter().flatten().flatten();
                let links = entries.filter(|it| it.file_type().is_ok_and(|it| it.is_symlink()));
                links.for_each(|link| self.reveal_program(&link.path()));
            }
        }
        environment.tool_homes().for_each(|folder| self.reveal(folder));
    }

    fn reveal_program(&mut self, link: &Path) {
        let Some(program) = link.canonicalize().ok().filter(|it| it.is_file()) else { return };
        if self.hides(&program) {
            let installation = program.parent().and_then(|folder| self.installation(folder));
            self.reveal(&installation.unwrap_or(program));
        }
        self.links.extend(fs::links_on_the_way(link));
    }

    /// The folder round a `folder` of programs, if they need the libraries in it. The sources in a
    /// checkout must stay hidden.
    fn installation(&self, folder: &Path) -> Option<PathBuf> {
        let parent = folder.parent()?;
        let is_installation = match self.access(parent) {
            Some(Access::Hidden) if !parent.starts_with("/run") => {
                parent.ends_with("node_modules")
                    || ["pyvenv.cfg", "conda-meta"].iter().any(|name| parent.join(name).exists())
            }
            // Directly in these, the folder would hold far more than one installation.
            _ => {
                ["bin", "shims"].iter().any(|name| folder.ends_with(name))
                    && !["/tmp", "/run"].iter().any(|it| parent == Path::new(it))
                    && parent.parent() != Some(Path::new("/run/user"))
            }
        };
        is_installation.then(|| parent.to_owned())
    }

    /// A gate has a `/tmp` of its own. If the checkout is somewhere in the real one, this keeps
    /// the folders beside it readable, as they are anywhere else.
    pub fn reveal_neighbours(&mut self, checkout: &Path) {
        let outermost = checkout.ancestors().find(|it| it.parent() == Some(Path::new("/tmp")));
        outermost.inspect(|folder| self.reveal(folder));
    }

    /// Makes `path` readable if it would be hidden.
    pub fn reveal(&mut self, path: &Path) {
        let Ok(canonical) = path.canonicalize() else { return };
        if canonical != path {
            self.links.extend(fs::links_on_the_way(path));
        }
        if self.hides(&canonical) {
            self.rules.entry(canonical).or_insert(Access::Read);
        }
    }

    /// Whether `path` is inside something hidden, or in the `/tmp` or `/dev/shm` that gates do not share.
    fn hides(&self, path: &Path) -> bool {
        let is_private =
            ["/tmp", "/dev/shm"].iter().any(|it| path.starts_with(it) && path != Path::new(it));
        self.access(path).map_or(is_private, |access| access == Access::Hidden)
    }
}
