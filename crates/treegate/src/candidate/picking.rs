//! Which files of a change a `[[rule]]` picks.

use super::Part;
use crate::config::{Kind, Rule};
use crate::error::Result;
use crate::git::{Difference, Lines};
use crate::path::RepoPath;

/// Every changed path, from the root of the checkout. Lines are counted only where a rule needs them.
pub(super) struct Touched<'a> {
    files: Vec<(RepoPath, &'a Difference, Lines)>,
    ignores_case: bool,
}

impl<'a> Touched<'a> {
    pub fn new(parts: &'a [Part], rules: &[Rule]) -> Result<Self> {
        let mut counting = Vec::new();
        let ignores_case = parts.iter().any(|it| it.repo.ignores_case());
        for rule in rules.iter().filter(|rule| rule.counts_lines()) {
            counting.push(about(rule, ignores_case)?);
        }
        let mut touched = Vec::new();
        for part in parts.iter().filter(|_| !rules.is_empty()) {
            let is_counted =
                |it: &&Difference| counting.iter().any(|about| about(&part.in_checkout(&it.path)));
            let counted: Vec<_> = part.files().filter(is_counted).collect();
            let lines = part.repo.lines_of([&part.before, &part.after], &counted)?;
            touched.extend(part.differences.iter().map(|it| {
                (part.in_checkout(&it.path), it, lines.get(&it.path).copied().unwrap_or_default())
            }));
        }
        Ok(Self { files: touched, ignores_case })
    }

    pub fn picked_by(&self, rule: &Rule) -> Result<Vec<RepoPath>> {
        let about = about(rule, self.ignores_case)?;
        let mut files: Vec<_> = self.files.iter().filter(|(path, ..)| about(path)).collect();
        let size: u64 = files.iter().map(|(.., lines)| lines.added + lines.removed).sum();
        files.retain(|(_, it, lines)| {
            let is_of = |kind: &Kind| match kind {
                Kind::Added => it.old.is_none(),
                Kind::Modified => it.old.is_some() && it.new.is_some(),
                Kind::Deleted => it.new.is_none(),
                Kind::LinesRemoved => lines.removed > 0,
            };
            rule.over_lines.is_none_or(|limit| size > limit)
                && (rule.when.is_empty() || rule.when.iter().any(is_of))
        });
        Ok(files.into_iter().map(|(path, ..)| path.clone()).collect())
    }
}

fn about(rule: &Rule, ignores_case: bool) -> Result<impl Fn(&RepoPath) -> bool> {
    let matcher = rule.paths.matcher_ignoring_case(ignores_case)?;
    Ok(move |path: &RepoPath| rule.paths.is_empty() || matcher.matches(path))
}
