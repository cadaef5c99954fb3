//! The user's git configuration, as far as treegate has to know it. It is read once for each run.

use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError};

use bstr::{BString, ByteSlice};

use super::Repo;
use super::output::fields;
use crate::fs;
use crate::ids::key_of;
use crate::path::RepoPath;

/// The settings outside `filter.*` that change how a blob becomes a file, or a file a blob.
const CONVERSION: &[&str] = &[
    "attr.tree",
    "core.attributesfile",
    "core.autocrlf",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.symlinks",
];

pub(super) struct Settings {
    /// In the order that git reads them, so the last of a key counts.
    pub all: Vec<Setting>,
    conversion_key: String,
    ignore_key: String,
    ignore_files: [PathBuf; 2],
    /// The user's own files of attributes and of ignore rules.
    pub rule_files: [PathBuf; 2],
}

impl Setting {
    /// Whether git takes its value for true.
    pub fn is_on(&self) -> bool {
        !["", "0", "false", "no", "off"]
            .iter()
            .any(|it| self.value.eq_ignore_ascii_case(it.as_bytes()))
    }
}

pub(super) struct Setting {
    /// Its first and last parts are in lower case.
    pub key: BString,
    pub value: BString,
    /// True if it was set with `git config --worktree`.
    pub is_per_worktree: bool,
    /// True if it is the repository's own, for all of its worktrees.
    pub is_local: bool,
    file: Option<PathBuf>,
}

impl Setting {
    /// Whether it is from the user's or the system's file.
    pub fn is_for_all_repositories(&self) -> bool {
        self.file.is_some() && !self.is_local && !self.is_per_worktree
    }

    /// The parts `name` and `last` of a key `section.name.last`.
    pub fn parts(&self, section: &str) -> Option<(&[u8], &[u8])> {
        self.key.strip_prefix(section.as_bytes())?.strip_prefix(b".")?.rsplit_once_str(".")
    }
}

impl Settings {
    pub fn get(&self, key: &str) -> Option<&BString> {
        self.all.iter().rfind(|setting| setting.key == key).map(|setting| &setting.value)
    }
}

impl Repo {
    /// It changes whenever the same blob might be checked out as other bytes, for any reason but
    /// the tree's own attributes.
    pub fn conversion_key(&self) -> String {
        self.settings().conversion_key.clone()
    }

    /// A key that changes with the settings for ignoring files, and the files of ignore rules that
    /// are outside the worktree.
    pub fn ignore_settings(&self) -> (String, [PathBuf; 2]) {
        let settings = self.settings();
        (settings.ignore_key.clone(), settings.ignore_files.clone())
    }

    /// The settings with which the user has git sign what it makes.
    pub fn signing_settings(&self) -> Vec<&'static str> {
        let settings = self.settings();
        let is_on =
            |key: &&str| settings.all.iter().any(|it| it.key == *key && it.value != "false");
        ["commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated"]
            .into_iter()
            .filter(is_on)
            .collect()
    }

    /// Reads the settings again, since a workspace can outlive them.
    pub fn reload_settings(&self) {
        let settings = Arc::new(self.read_settings());
        *self.settings.lock().unwrap_or_else(PoisonError::into_inner) = Some(settings);
    }

    /// Every file that git reads settings from, and the folder of hooks if a setting names one.
    pub fn setting_files(&self) -> Vec<PathBuf> {
        let settings = self.settings();
        let mut files: Vec<_> = settings.all.iter().filter_map(|it| it.file.clone()).collect();
        files.dedup();
        // An included file that is empty is not among those.
        let is_include = |it: &&Setting| {
            it.key == "include.path" || it.parts("includeif").is_some_and(|it| it.1 == b"path")
        };
        files.extend(settings.all.iter().filter(is_include).filter_map(|setting| {
            let folder = fs::resolve(setting.file.as_ref()?.parent()?, &self.work_tree);
            Some(fs::resolve(RepoPath::new(setting.value.as_slice()).as_path(), &folder))
        }));
        files
            .iter()
            .map(|file| fs::resolve(file, &self.work_tree))
            .chain(self.hooks_path())
            .collect()
    }

    /// The commands that git starts by itself: filters, drivers, hooks and the like.
    pub fn commands_in_settings(&self) -> Vec<String> {
        let starts_one = |it: &&Setting| {
            ["diff", "filter", "hook", "merge"].iter().any(|section| it.parts(section).is_some())
                || it.key == "core.fsmonitor"
        };
        self.settings().all.iter().filter(starts_one).map(|it| it.value.to_string()).collect()
    }

    /// The folder of hooks, if a setting names one.
    pub fn hooks_path(&self) -> Option<PathBuf> {
        let settings = self.settings();
        // The last value of all is treegate's own, from the command line.
        let named =
            settings.all.iter().rfind(|it| it.key == "core.hookspath" && it.file.is_some())?;
        Some(fs::resolve(RepoPath::new(named.value.as_slice()).as_path(), &self.work_tree))
    }

    pub(super) fn settings(&self) -> Arc<Settings> {
        let mut settings = self.settings.lock().unwrap_or_else(PoisonError::into_inner);
        settings.get_or_insert_with(|| Arc::new(self.read_settings())).clone()
    }

    fn read_settings(&self) -> Settings {
        let git = self.git_without_hooks("config").args([
            "-z",
            "--list",
            "--show-scope",
            "--show-origin",
        ]);
        // If git cannot read them, its next command fails and says why.
        let listed = git.run().unwrap_or_default();
        let fields: Vec<_> = fields(&listed).collect();
        let all: Vec<_> = fields.chunks_exact(3).map(|it| parse(it[0], it[1], it[2])).collect();

        let text = |it: &'_ Setting| (it.key.to_string(), it.value.to_string());
        let converts = |(key, value): &(String, String)| {
            (key.starts_with("filter.")
                || key.starts_with("lfs.fetch")
                || CONVERSION.contains(&&**key))
                && (&**key, &**value) != ("core.filemode", "true")
        };
        let converting: Vec<_> = all.iter().map(text).filter(converts).collect();
        let files = |key, usual, own| {
            let named =
                all.iter().rfind(|it| it.key == key).map(|it| self.expanded(key, &it.value));
            let folder = std::env::var_os("XDG_CONFIG_HOME").filter(|it| !it.is_empty());
            let usual = Path::new(&folder.unwrap_or("~/.config".into())).join("git").join(usual);
            [
                fs::resolve(&named.unwrap_or(usual), &self.work_tree),
                self.common_dir.join("info").join(own),
            ]
        };
        let attributes = files("core.attributesfile", "attributes", "attributes");
        let ignore_files = files("core.excludesfile", "ignore", "exclude");
        let ignore_case = converting.iter().rfind(|(key, _)| key == "core.ignorecase");
        Settings {
            rule_files: [attributes[0].clone(), ignore_files[0].clone()],
            conversion_key: key_of(&(&converting, attributes.map(|file| std::fs::read(file).ok()))),
            ignore_key: key_of(&(&ignore_files, ignore_case)),
            ignore_files,
            all,
        }
    }

    /// Whether git found, when it made the repository, that the file system ignores case.
    pub fn ignores_case(&self) -> bool {
        let settings = self.settings();
        settings.all.iter().rfind(|it| it.key == "core.ignorecase").is_some_and(Setting::is_on)
    }

    /// The `value` of the setting `key` as a path. Git is asked about `~user/` and `%(prefix)/`.
    fn expanded(&self, key: &str, value: &[u8]) -> PathBuf {
        let is_odd = matches!(value.first(), Some(b'~' | b'%')) && !value.starts_with(b"~/");
        let ask = || self.git_without_hooks("config").args(["-z", "--type=path", key]).run().ok();
        let asked = is_odd.then(ask).flatten();
        let path = asked.as_deref().and_then(|output| fields(output).next());
        RepoPath::new(path.unwrap_or(value)).to_path_buf()
    }
}

fn parse(scope: &[u8], origin: &[u8], setting: &[u8]) -> Setting {
    // A key with no value is switched on.
    let (key, value) = setting.split_once_str("\n").unwrap_or((setting, b"true"));
    Setting {
        key: key.into(),
        value: value.into(),
        is_per_worktree: scope == b"worktree",
        is_local: scope == b"local",
        file: origin.strip_prefix(b"file:").map(|file| RepoPath::new(file).to_path_buf()),
    }
}
