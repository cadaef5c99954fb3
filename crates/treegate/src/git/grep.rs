//! Looking for words in files that are stored in git.

use std::collections::BTreeMap;

use bstr::ByteSlice;

use super::command::NO_LAZY_FETCH;
use super::output::unexpected;
use super::{Entry, Mode, Repo};
use crate::error::Result;
use crate::ids::{CommitId, ObjectId, TreeId};
use crate::path::RepoPath;

/// So many files of up to this size are read sooner than git starts.
const FEW_FILES: usize = 20;
const SMALL_FILE: u64 = 100_000;

impl Repo {
    /// Each of the `files` that holds one of the `words`, once for each time that it does. A
    /// submodule counts as one file.
    pub fn files_with_words(
        &self,
        mut files: BTreeMap<RepoPath, Entry>,
        words: &[&str],
    ) -> Result<Vec<(RepoPath, String)>> {
        let mut found = Vec::new();
        for (path, entry) in files.iter().filter(|(_, entry)| entry.mode == Mode::Submodule) {
            let Some(inner) = Repo::at(&self.work_tree.join(path.as_path())) else { continue };
            let Ok(tree) = inner.tree_of(&CommitId(entry.id.clone())) else { continue };
            let all =
                inner.diff(None, &tree)?.into_iter().filter_map(|it| Some((it.path, it.new?)));
            let inside = inner.files_with_words(all.collect(), words)?;
            found.extend(inside.into_iter().map(|(_, word)| (path.clone(), word)));
        }
        files.retain(|_, entry| entry.mode != Mode::Submodule);
        if files.len() <= FEW_FILES {
            files.retain(|_, entry| self.may_have_any(&entry.id, words));
        }
        if files.is_empty() {
            return Ok(found);
        }
        let tree = self.with_entries(&self.empty_tree()?, &files)?;
        self.fetch_missing(&[&tree], Some(files.values().map(|it| &it.id)))?;
        let git = self.git("grep").env(NO_LAZY_FETCH, "1");
        let git =
            git.args(["-z", "-o", "-I", "-F", "--no-color", "--no-line-number", "--no-column"]);
        let git = git.args(words.iter().flat_map(|word| ["-e", word])).arg(tree.0.as_str());
        let output = git.ask()?.1;
        // Each match is "TREE:PATH", a NUL, the word and a line break.
        let mut rest = &output[..];
        while let Some((place, after)) = rest.split_once_str("\0") {
            let parts = place.split_once_str(":").zip(after.split_once_str("\n"));
            let ((_, path), (word, next)) = parts.ok_or_else(|| unexpected("grep", place))?;
            found.push((RepoPath::new(path), word.to_str_lossy().into_owned()));
            rest = next;
        }
        Ok(found)
    }

    /// Whether any file of `tree` has this line or part of one. It appears on no command line.
    pub fn has_text(&self, tree: &TreeId, text: &[u8]) -> Result<bool> {
        let git = self.git("grep").env(NO_LAZY_FETCH, "1").args(["-q", "-F", "-f", "-"]);
        Ok(git.arg(tree.0.as_str()).input([text, b"\n"].concat()).ask()?.0)
    }

    fn may_have_any(&self, blob: &ObjectId, words: &[&str]) -> bool {
        let size = self.size_of(blob).ok().flatten().filter(|size| *size <= SMALL_FILE);
        let contents = size.and_then(|_| self.contents(blob).ok());
        contents.is_none_or(|it| words.iter().any(|word| it.contains_str(word)))
    }
}
