//! What each changed file is to the gates, from its name and from all else that is known of it.

use super::names::Names;
use super::scripts::{Scripts, Use};
use super::words::has_word;
use crate::error::Result;
use crate::git::{Difference, Mode, Repo};
use crate::ids::TreeId;
use crate::path::RepoPath;

/// A file of tests has one of these, in lower case.
const SIGNS_OF_TESTS: [&str; 6] = ["assert", "expect", "testing", "def test", "describe", "should"];

/// A package with such a manifest runs its files with these endings by itself.
const PACKAGES: [(&str, &str); 2] =
    [("Cargo.toml", "rs toml"), ("package.json", "cjs js json jsx mjs mts snap ts tsx")];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Tests,
    /// The tests inside a source file.
    InlineTests,
    /// A source file with new code that could go round the tests. Its inline tests are put back too.
    Tampering,
    /// Fixtures and snapshots.
    Data,
    /// Those of runners and linters, and the recipes of task runners.
    Settings,
    /// A script that a gate runs, or another file that probably judges the change.
    Tool,
    /// A script or a helper that may as well be the code that is tested.
    Program,
}

pub(super) struct Roles<'a> {
    repo: &'a Repo,
    trees: [&'a TreeId; 2],
    names: &'a Names,
    scripts: &'a Scripts,
    differences: &'a [Difference],
    /// What the links among the tests lead to.
    linked: Vec<RepoPath>,
}

impl<'a> Roles<'a> {
    pub fn new(
        repo: &'a Repo,
        trees: [&'a TreeId; 2],
        (names, scripts): (&'a Names, &'a Scripts),
        differences: &'a [Difference],
    ) -> Result<Self> {
        let mut links = Vec::new();
        // To look further than the folders at the top would cost a walk of the whole tree.
        for (name, entry) in repo.children(trees[0])? {
            let path = RepoPath::new(name);
            match entry.mode {
                Mode::Symlink if names.role_of(&path.join("file")).is_some() => links.push(path),
                Mode::Tree if names.role_of(&path.join("file")).is_some() => {
                    let inside = repo.diff(None, &TreeId(entry.id))?.into_iter();
                    links.extend(
                        inside
                            .filter(|it| it.involves(Mode::Symlink))
                            .map(|it| path.join(it.path.as_bytes())),
                    );
                }
                _ => {}
            }
        }
        let linked = links.iter().filter_map(|it| repo.follow(trees[0], it).ok().flatten());
        let linked = linked.filter(|it| !it.is_root()).collect();
        Ok(Self { repo, trees, names, scripts, differences, linked })
    }

    /// It is `None` for a file that does not judge the change as a whole.
    pub fn of(&self, difference: &Difference) -> Result<Option<Role>> {
        let path = &difference.path;
        Ok(match (self.names.role_of(path), self.scripts.use_of(path)) {
            // What a gate runs by itself is never spared with the tests that a runner finds.
            (Some(Role::Tests), Some(Use::Tool)) => Some(Role::Data),
            (None | Some(Role::Program), Some(Use::Settings)) => Some(Role::Settings),
            (None | Some(Role::Program), Some(Use::Tool)) => Some(Role::Tool),
            (None, Some(Use::Program)) => Some(Role::Program),
            (None, None) => {
                self.linked.iter().any(|it| path.is_within(it)).then_some(Role::Program)
            }
            (Some(role @ (Role::Tests | Role::Data)), _) if !self.names.is_sure_of(path) => {
                self.of_doubtful(difference, role)?
            }
            (role, _) => role,
        })
    }

    /// Whether it belongs to a package that the change adds. That has no old tests, and cannot be built without its own.
    pub fn is_in_new_package(&self, path: &RepoPath) -> Result<bool> {
        let extension = path.extension();
        for (manifest, _) in
            PACKAGES.iter().filter(|it| it.1.split(' ').any(|it| Some(it) == extension))
        {
            for folder in path.ancestors() {
                let is_new = !self.repo.has_anything(self.trees[0], &folder)?;
                if is_new
                    && self.repo.has_anything(self.trees[1], &folder.join(manifest))?
                    && self.names.role_of(&folder.join("file")).is_none()
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// To put the product back would hide its fault. So a file that may be part of that is tried both ways.
    fn of_doubtful(&self, difference: &Difference, role: Role) -> Result<Option<Role>> {
        let Some(old) = &difference.old else {
            return Ok(match (self.is_named_by_new_code(&difference.path)?, role) {
                (false, _) => Some(role),
                (true, Role::Tests) => Some(Role::Tool),
                (true, _) => None,
            });
        };
        let text = self.repo.string_of(Some(old))?.to_lowercase();
        let is_test = role == Role::Tests && SIGNS_OF_TESTS.iter().any(|it| text.contains(it));
        Ok(Some(if is_test { role } else { Role::Tool }))
    }

    fn is_named_by_new_code(&self, path: &RepoPath) -> Result<bool> {
        let stem = path.as_path().file_stem().unwrap_or_default().to_string_lossy();
        let is_code =
            |it: &&Difference| Names::is_code(&it.path) && self.names.role_of(&it.path).is_none();
        // Rust has to name a module of tests.
        for other in
            self.differences.iter().filter(is_code).filter(|_| !path.as_bytes().ends_with(b".rs"))
        {
            if has_word(&self.repo.string_of(other.new.as_ref())?, &stem)
                && !has_word(&self.repo.string_of(other.old.as_ref())?, &stem)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
