//! Lists of paths in gitignore syntax.

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::path::RepoPath;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>")]
pub(crate) struct Patterns(pub Vec<String>);

pub(crate) struct Matcher {
    patterns: Gitignore,
    ignores_case: bool,
}

impl Patterns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each as a line of an ignore file.
    pub fn lines(&self) -> impl Iterator<Item = &str> {
        // Git matches nothing with a leading `./`, and nobody means that.
        self.0
            .iter()
            .map(|it| it.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(it))
    }

    pub fn matcher(&self) -> Result<Matcher> {
        self.matcher_ignoring_case(false)
    }

    pub fn matcher_ignoring_case(&self, ignores_case: bool) -> Result<Matcher> {
        let mut builder = GitignoreBuilder::new(".");
        let invalid = |error: ignore::Error| Error::config(error.to_string());
        for line in self.lines() {
            let line =
                if ignores_case { RepoPath::new(line).folded().to_string() } else { line.into() };
            builder.add_line(None, &line).map_err(invalid)?;
        }
        builder.build().map(|patterns| Matcher { patterns, ignores_case }).map_err(invalid)
    }
}

impl Matcher {
    /// Whether a pattern matches the file or a folder above it.
    pub fn matches(&self, file: &RepoPath) -> bool {
        let folded = self.ignores_case.then(|| file.folded());
        self.patterns
            .matched_path_or_any_parents(folded.as_ref().unwrap_or(file).as_path(), false)
            .is_ignore()
    }
}

impl TryFrom<Vec<String>> for Patterns {
    type Error = Error;

    fn try_from(patterns: Vec<String>) -> Result<Self> {
        let patterns = Self(patterns);
        patterns.matcher().map(|_| patterns)
    }
}
