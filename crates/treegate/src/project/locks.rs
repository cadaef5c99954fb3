//! The lock files of the package managers.

use crate::path::RepoPath;

/// Each with the command that brings a checkout's packages up to date, if the tool does not do that by itself.
const LOCK_FILES: &[(&str, Option<&str>)] = &[
    ("Cargo.lock", None),
    ("Gemfile.lock", Some("bundle install")),
    ("Pipfile.lock", Some("pipenv sync --dev")),
    ("bun.lock", Some("bun install")),
    ("bun.lockb", Some("bun install")),
    ("composer.lock", Some("composer install")),
    ("go.sum", None),
    ("npm-shrinkwrap.json", Some("npm install")),
    ("package-lock.json", Some("npm install")),
    ("pdm.lock", Some("pdm sync")),
    ("pnpm-lock.yaml", Some("pnpm install")),
    ("poetry.lock", Some("poetry install")),
    ("uv.lock", Some("uv sync")),
    ("yarn.lock", Some("yarn install")),
];

pub(crate) fn is_lock_file(path: &RepoPath) -> bool {
    LOCK_FILES.iter().any(|(name, _)| name.as_bytes() == path.name())
}

/// What has to be run in the folder of `path` after that has changed, if it is a list of packages.
pub(crate) fn install_command(path: &RepoPath) -> Option<String> {
    let name = std::str::from_utf8(path.name()).ok()?;
    if name.starts_with("requirements") && name.ends_with(".txt") {
        return Some(format!("pip install -r {}", shlex::try_quote(name).ok()?));
    }
    LOCK_FILES.iter().find(|(known, _)| *known == name)?.1.map(String::from)
}
