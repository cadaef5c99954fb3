//! The settings by which git turns blobs into files and back.

use std::collections::BTreeSet;
use std::path::Path;

use bstr::ByteSlice;

use super::Repo;
use super::command::fields;
use crate::error::Result;
use crate::ids::key_of;
use crate::path::RepoPath;
use crate::process::shell_quote;

pub(super) struct Conversion {
    /// Settings to give with `-c`.
    pub overrides: Vec<String>,
    key: String,
    cleans: bool,
}

impl Repo {
    /// Changes whenever the same blob might be checked out as other bytes, by anything but the
    /// tree's own attributes.
    pub fn conversion_key(&self) -> &str {
        &self.conversion().key
    }

    /// Whether a filter is configured that might drop part of a file.
    pub fn has_clean_filters(&self) -> bool {
        self.conversion().cleans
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

    pub(super) fn conversion(&self) -> &Conversion {
        self.conversion.get_or_init(|| {
            let pattern = r"^(filter\.|lfs\.fetch|core\.(autocrlf|eol|symlinks|attributesfile)$)";
            let listed =
                self.git("config").args(["-z", "--get-regexp", pattern]).run().unwrap_or_default();
            let settings: Vec<_> =
                fields(&listed).filter_map(|field| field.to_str().ok()?.split_once('\n')).collect();
            let global = settings.iter().rfind(|(key, _)| *key == "core.attributesfile");
            let global = global.map_or("~/.config/git/attributes", |(_, path)| path);
            let files = [
                crate::config::resolve(global.as_ref(), &self.work_tree),
                self.common_dir.join("info/attributes"),
            ];
            Conversion {
                overrides: settings
                    .iter()
                    .filter_map(|(key, line)| self.anchored(key, line))
                    .collect(),
                // Git LFS gives back every byte.
                cleans: settings.iter().any(|(key, _)| {
                    (key.ends_with(".clean") || key.ends_with(".process"))
                        && !key.starts_with("filter.lfs.")
                }),
                key: key_of(&(&settings, files.map(|file| std::fs::read(file).ok()))),
            }
        })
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
