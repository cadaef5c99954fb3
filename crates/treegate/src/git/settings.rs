//! The settings by which git turns blobs into files and back, and ignores files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError};

use bstr::ByteSlice;

use super::Repo;
use super::command::fields;
use crate::error::Result;
use crate::fs;
use crate::ids::key_of;
use crate::path::RepoPath;
use crate::process::shell_quote;

pub(super) struct Settings {
    /// Settings to give with `-c`.
    pub overrides: Vec<String>,
    conversion_key: String,
    cleans: bool,
    ignore_key: String,
    ignore_files: [PathBuf; 2],
}

impl Repo {
    /// Changes whenever the same blob might be checked out as other bytes, by anything but the
    /// tree's own attributes.
    pub fn conversion_key(&self) -> String {
        self.settings().conversion_key.clone()
    }

    /// The files with ignore rules that are outside the worktree, and a key that changes with the settings for them.
    pub fn ignore_settings(&self) -> (String, [PathBuf; 2]) {
        let settings = self.settings();
        (settings.ignore_key.clone(), settings.ignore_files.clone())
    }

    /// Reads the settings again, since a workspace can outlive them.
    pub fn reload_settings(&self) {
        let settings = Arc::new(self.read_settings());
        *self.settings.lock().unwrap_or_else(PoisonError::into_inner) = Some(settings);
    }

    /// Whether a filter is configured that might drop part of a file.
    pub fn has_clean_filters(&self) -> bool {
        self.settings().cleans
    }

    /// The files in this worktree that such a filter may apply to.
    pub fn filtered_files(&self) -> Result<BTreeSet<RepoPath>> {
        if !self.has_clean_filters() {
            return Ok(BTreeSet::new());
        }
        let git = self.git("ls-files").args(["-z", "--cached", "--others", "--exclude-standard"]);
        let output = git.args([":(exclude,attr:!filter)", ":(exclude,attr:filter=lfs)"]).run()?;
        Ok(fields(&output).map(RepoPath::new).collect())
    }

    pub(super) fn settings(&self) -> Arc<Settings> {
        let mut settings = self.settings.lock().unwrap_or_else(PoisonError::into_inner);
        settings.get_or_insert_with(|| Arc::new(self.read_settings())).clone()
    }

    fn read_settings(&self) -> Settings {
        let pattern = r"^(filter\.|lfs\.fetch|attr\.tree$|core\.(autocrlf|eol|symlinks|filemode|attributesfile|excludesfile|ignorecase)$)";
        let listed =
            self.git("config").args(["-z", "--get-regexp", pattern]).run().unwrap_or_default();
        // A key with no value is switched on.
        let all = fields(&listed)
            .filter_map(|field| field.to_str().ok())
            .map(|field| field.split_once('\n').unwrap_or((field, "true")));
        let (ignoring, converting): (Vec<_>, Vec<_>) = all
            .filter(|setting| *setting != ("core.filemode", "true"))
            .partition(|(key, _)| *key == "core.excludesfile");
        let files = |settings: &[(&str, &str)], key, usual, own| {
            let named = settings
                .iter()
                .rfind(|(name, _)| *name == key)
                .map(|(_, path)| self.expanded(key, path));
            let folder = std::env::var_os("XDG_CONFIG_HOME").filter(|it| !it.is_empty());
            let usual = Path::new(&folder.unwrap_or("~/.config".into())).join("git").join(usual);
            [
                fs::resolve(&named.unwrap_or(usual), &self.work_tree),
                self.common_dir.join("info").join(own),
            ]
        };
        let attributes = files(&converting, "core.attributesfile", "attributes", "attributes");
        let ignore_files = files(&ignoring, "core.excludesfile", "ignore", "exclude");
        Settings {
            overrides: converting
                .iter()
                .filter_map(|(key, line)| self.anchored(key, line))
                .collect(),
            // Git LFS gives back every byte.
            cleans: converting.iter().any(|(key, _)| {
                (key.ends_with(".clean") || key.ends_with(".process"))
                    && !key.starts_with("filter.lfs.")
            }),
            conversion_key: key_of(&(&converting, attributes.map(|file| std::fs::read(file).ok()))),
            ignore_key: key_of(&(
                &ignore_files,
                converting.iter().rfind(|(key, _)| *key == "core.ignorecase"),
            )),
            ignore_files,
        }
    }

    /// The setting `key` as a path. `~user/` and `%(prefix)/` are worth a question to git.
    fn expanded(&self, key: &str, value: &str) -> PathBuf {
        let is_odd = value.starts_with(['~', '%']) && !value.starts_with("~/");
        let asked = is_odd
            .then(|| self.git("config").args(["-z", "--type=path", key]).run().ok())
            .flatten();
        let path = asked.as_deref().and_then(|output| fields(output).next());
        RepoPath::new(path.unwrap_or(value.as_bytes())).to_path_buf()
    }

    /// A filter such as `./scripts/clean` runs in the work tree, which would make it the step's
    /// copy of that script. Such a filter is made to run in the checkout.
    fn anchored(&self, key: &str, line: &str) -> Option<String> {
        let names_a_file = |word: &str| {
            let word = word.trim_matches(['"', '\'']);
            Path::new(word).is_relative() && self.work_tree.join(word).is_file()
                || word.contains("--show-toplevel")
        };
        let root = shell_quote(&self.work_tree.to_string_lossy());
        // Git expands `%` in the first two only.
        let root = match key.rsplit('.').next()? {
            "clean" | "smudge" => root.replace('%', "%%"),
            "process" => root,
            _ => return None,
        };
        line.split_whitespace()
            .any(names_a_file)
            .then(|| format!("{key}=cd {root} && unset GIT_WORK_TREE && {line}"))
    }
}
