//! The definition of a rule, and the paths to which one run is held.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Patterns;
use crate::error::{Error, Result};
use crate::path::RepoPath;

/// Picks changes by path, kind and size, and rejects them or holds them for review.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Rule {
    /// The paths that it is about, in gitignore syntax. By default it is every path.
    pub paths: Patterns,
    /// The kinds of change that it is about. By default it is any. A rename deletes its old path.
    pub when: Vec<Kind>,
    /// It applies only if more lines than this were added and removed in its paths.
    pub over_lines: Option<u64>,
    /// What happens to a change that it applies to.
    pub action: Action,
    /// What the agent and the user are told.
    reason: Option<String>,
}

/// What a change does to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Added,
    Modified,
    Deleted,
    /// A line is removed or rewritten.
    LinesRemoved,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Action {
    /// The change does not land.
    #[default]
    Reject,
    /// The change is gated, and then waits for `treegate apply`.
    Hold,
}

/// What `--allow` and `--protect` add for one run. Its patterns are matched apart from the
/// configuration's, so a `!` in one cannot loosen those.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RunScope {
    pub allow: Patterns,
    pub protect: Patterns,
    /// For the whole of an atomic pipeline: the scopes of its steps. A path may change if one of
    /// them allows it and none protects it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<RunScope>,
    /// The paths that one of those steps protects, and that another has changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared: Vec<RepoPath>,
}

impl Rule {
    pub fn holding(paths: Patterns, reason: &str) -> Self {
        Self { paths, action: Action::Hold, reason: Some(reason.into()), ..Self::default() }
    }

    /// It is one line. Without a reason of its own, it says what it picks.
    pub fn reason(&self) -> String {
        let words: Vec<_> = self.reason.iter().flat_map(|it| it.split_whitespace()).collect();
        if words.is_empty() { self.picks() } else { words.join(" ") }
    }

    /// Which changes it applies to, in words.
    pub fn picks(&self) -> String {
        let verb = |kind: &Kind| match kind {
            Kind::Added => "adding",
            Kind::Modified => "modifying",
            Kind::Deleted => "deleting or renaming",
            Kind::LinesRemoved => "removing or rewriting lines of",
        };
        let verbs: Vec<_> = self.when.iter().map(verb).collect();
        let verbs = if verbs.is_empty() { "changing".into() } else { verbs.join(", or ") };
        let paths = if self.paths.is_empty() { "any file".into() } else { self.paths.0.join(", ") };
        let size = self.over_lines.map(|it| format!(", by more than {it} lines in all"));
        format!("{verbs} {paths}{}", size.unwrap_or_default())
    }

    pub fn counts_lines(&self) -> bool {
        self.over_lines.is_some() || self.when.contains(&Kind::LinesRemoved)
    }
}

impl RunScope {
    /// The scope of an atomic pipeline whose steps have these `scopes`, and have `changed` these paths.
    pub fn of_steps(
        scopes: impl Iterator<Item = Self>,
        changed: impl Iterator<Item = RepoPath>,
    ) -> Result<Self> {
        let steps: Vec<_> = scopes.collect();
        if steps.iter().all(Self::is_empty) {
            return Ok(Self::default());
        }
        let protect = steps
            .iter()
            .map(|it| it.protect.matcher_ignoring_case(true))
            .collect::<Result<Vec<_>>>()?;
        let shared = changed.filter(|path| protect.iter().any(|it| it.matches(path))).collect();
        Ok(Self { steps, shared, ..Self::default() })
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The lists of which a path has to match one. There are none if every path is allowed.
    pub fn allowed(&self) -> Vec<&Patterns> {
        match self.allow.is_empty() {
            false => vec![&self.allow],
            true if self.steps.iter().any(|it| it.allow.is_empty()) => Vec::new(),
            true => self.steps.iter().map(|it| &it.allow).collect(),
        }
    }

    /// `root` is that of the checkout. A whole path that begins with it is no pattern.
    pub fn check(&self, root: &std::path::Path) -> Result<()> {
        let is_whole_path = |it: &str| {
            let first = root.iter().nth(1).filter(|name| !root.join(name).exists());
            first.is_some() && std::path::Path::new(it).starts_with(root)
        };
        let is_void =
            |it: &&String| it.trim().is_empty() || it.starts_with('#') || is_whole_path(it);
        if let Some(void) = self.allow.0.iter().chain(&self.protect.0).find(is_void) {
            return Err(Error::usage(format!(
                "the pattern `{void}` matches no path; give one in gitignore syntax from the root of the checkout, such as 'src/**'"
            )));
        }
        self.allow.matcher().and(self.protect.matcher()).map(drop)
    }

    /// The scope of a run that follows one with the `earlier` scope. Its own `allow` takes the
    /// place of that one's.
    pub fn after(&self, earlier: &Self) -> Self {
        Self {
            allow: if self.allow.is_empty() { &earlier.allow } else { &self.allow }.clone(),
            protect: Patterns([&earlier.protect.0[..], &self.protect.0].concat()),
            ..earlier.clone()
        }
    }
}
