//! What a project's manifests say that it needs from outside: registries, and folders such as `../lib`.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use crate::fs;
use crate::net::{Destination, HostPattern};
use crate::path::RepoPath;

const NPM: &[&str] = &["registry.npmjs.org", "registry.yarnpkg.com", "repo.yarnpkg.com"];
const PYPI: &[&str] = &["pypi.org", "files.pythonhosted.org"];
const GO: &[&str] = &["proxy.golang.org", "sum.golang.org"];
const MAVEN: &[&str] = &["repo.maven.apache.org", "repo1.maven.org"];
const GRADLE: &[&str] = &[
    "repo.maven.apache.org",
    "repo1.maven.org",
    "plugins.gradle.org",
    "plugins-artifacts.gradle.org",
    "services.gradle.org",
    "dl.google.com",
];

/// The registries of the kind of project that has a file of this `name`, if that is a manifest.
fn registries(name: &[u8]) -> Option<&'static [&'static str]> {
    Some(match name {
        b"Cargo.toml" => &["crates.io", "index.crates.io", "static.crates.io"],
        b"package.json" | b"pnpm-workspace.yaml" | b"tsconfig.json" => NPM,
        b"deno.json" | b"deno.jsonc" => &["jsr.io", "npm.jsr.io", "registry.npmjs.org"],
        b"pyproject.toml" | b"setup.py" | b"setup.cfg" | b"Pipfile" | b"tox.ini" => PYPI,
        [b'r', ..] if name.starts_with(b"requirements") && name.ends_with(b".txt") => PYPI,
        b"environment.yml" | b"pixi.toml" => &["conda.anaconda.org", "repo.anaconda.com"],
        b"go.mod" | b"go.work" => GO,
        b"pom.xml" | b"build.sbt" => MAVEN,
        b"build.gradle" | b"build.gradle.kts" | b"settings.gradle" | b"settings.gradle.kts" => {
            GRADLE
        }
        b"Gemfile" => &["rubygems.org", "index.rubygems.org"],
        b"composer.json" => &["packagist.org", "repo.packagist.org"],
        b"mix.exs" => &["repo.hex.pm", "builds.hex.pm"],
        b"pubspec.yaml" => &["pub.dev"],
        [.., b'j'] if name.ends_with(b".csproj") || name.ends_with(b".fsproj") => {
            &["api.nuget.org"]
        }
        b"CMakeLists.txt" => &[],
        _ => return None,
    })
}

/// The files beside a manifest that name other registries. An agent's change to one of them is held for
/// review. A manifest's is not, so a registry that only a manifest names has to be listed in `hosts`.
const RC_FILES: &[&str] =
    &[".cargo/config.toml", ".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml", "uv.toml"];

/// How deep another project is searched for its secrets.
const MAX_DEPTH: usize = 4;

pub(crate) fn is_manifest(name: &[u8]) -> bool {
    registries(name).is_some()
}

#[derive(Default)]
pub(crate) struct Externals {
    /// The well-known registries of its kinds.
    pub registries: BTreeSet<HostPattern>,
    /// The registries that its own settings name.
    pub mirrors: BTreeSet<HostPattern>,
    /// The projects that it depends on by their paths, directly or not.
    pub neighbours: BTreeSet<PathBuf>,
    /// What in those is no part of what others build with, such as `.env` and `.git`.
    pub private: Vec<PathBuf>,
}

impl Externals {
    pub fn of(root: &Path, manifests: &[RepoPath]) -> Self {
        let mut externals = Self::default();
        let mut pending: Vec<_> = manifests.iter().map(|it| root.join(it.as_path())).collect();
        let folders: BTreeSet<_> =
            manifests.iter().map(RepoPath::parent).chain([RepoPath::default()]).collect();
        for file in
            folders.iter().flat_map(|it| RC_FILES.iter().map(|name| it.as_path().join(name)))
        {
            let named = Destination::registries_in(&text_of(&root.join(file)));
            externals.mirrors.extend(named.into_iter().filter_map(HostPattern::of_name));
        }
        while let Some(manifest) = pending.pop() {
            let name = manifest.file_name().unwrap_or_default().as_encoded_bytes();
            let hosts = registries(name).unwrap_or_default().iter();
            externals.registries.extend(hosts.flat_map(|it| format!("{it}:443").parse()));
            for folder in paths_outside(root, &manifest, &text_of(&manifest)) {
                for folder in [workspace_of(&folder).filter(|it| is_apart(it, root)), Some(folder)]
                    .into_iter()
                    .flatten()
                {
                    if externals.neighbours.insert(folder.clone()) {
                        pending.extend(manifests_in(&folder));
                    }
                }
            }
        }
        externals.private = externals.neighbours.iter().flat_map(|it| private_in(it, 0)).collect();
        externals
    }
}

/// The projects outside `root` that the `text` of a `manifest` names.
pub(crate) fn paths_outside(root: &Path, manifest: &Path, text: &str) -> BTreeSet<PathBuf> {
    let here = manifest.with_file_name("");
    let words = text.split(|it: char| it.is_whitespace() || "\"':<>(),=".contains(it));
    let paths = words.filter(|it| it.contains("../") || it.starts_with('/') && it.len() > 2);
    let folders = paths.filter_map(|it| without_dots(&here.join(it)).canonicalize().ok());
    let folders = folders.map(|it| if it.is_file() { it.with_file_name("") } else { it });
    folders.filter(|it| is_apart(it, root) && !manifests_in(it).is_empty()).collect()
}

/// A path is judged alike before its manifest has landed, when the folders on the way may not exist.
fn without_dots(path: &Path) -> PathBuf {
    let mut whole = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = whole.pop(),
            part => whole.push(part),
        }
    }
    whole
}

/// A home folder is no project, even if a stray manifest lies there.
fn is_apart(folder: &Path, root: &Path) -> bool {
    let holds_home =
        || std::env::home_dir().is_some_and(|it| fs::canonical(&it).starts_with(folder));
    !root.starts_with(folder) && !folder.starts_with(root) && !holds_home()
}

/// The workspace from which the crate in `folder` inherits settings.
fn workspace_of(folder: &Path) -> Option<PathBuf> {
    let mentions = |it: &Path, word| text_of(&it.join("Cargo.toml")).contains(word);
    let mut above = folder.ancestors().skip(1).filter(|_| mentions(folder, "workspace"));
    above.find(|it| mentions(it, "[workspace")).map(Path::to_owned)
}

/// At the top, that is every name with a dot in front. Further down it is only what is known to hold
/// secrets, since each costs a mount.
fn private_in(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let mut private = Vec::new();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let Some(kind) = entry.file_type().ok().filter(|it| !it.is_symlink()) else { continue };
        let holds_secrets =
            name.starts_with(".env") || [".git", ".npmrc", "master.key"].contains(&&*name);
        let is_generated =
            name.starts_with('.') || ["node_modules", "target", "venv"].contains(&&*name);
        if holds_secrets || depth == 0 && name.starts_with('.') {
            private.push(entry.path());
        } else if kind.is_dir() && !is_generated && depth < MAX_DEPTH {
            private.extend(private_in(&entry.path(), depth + 1));
        }
    }
    private
}

fn manifests_in(folder: &Path) -> Vec<PathBuf> {
    let mut files = fs::list(folder);
    files.retain(|it| it.file_name().is_some_and(|name| is_manifest(name.as_encoded_bytes())));
    files
}

/// It is empty for anything but a plain file of a manifest's size.
fn text_of(file: &Path) -> String {
    let is_plain = file.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() <= 1 << 20);
    let bytes = is_plain.then(|| std::fs::read(file).ok()).flatten().unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}
