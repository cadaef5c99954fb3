//! Reading the files of one folder of the checkout.

use std::path::PathBuf;

use serde_json::Value;

use crate::fs;
use crate::git::Repo;
use crate::path::RepoPath;

/// A folder is searched for a kind of file only so far.
const MAX_DEPTH: usize = 8;
const MAX_BYTES: u64 = 4 << 20;

#[derive(Clone)]
pub(super) struct Files<'a> {
    pub repo: &'a Repo,
    /// From the root of the checkout.
    pub folder: RepoPath,
}

impl<'a> Files<'a> {
    pub fn at(&self, folder: &RepoPath) -> Self {
        Self { repo: self.repo, folder: folder.clone() }
    }

    pub fn root(&self) -> Self {
        self.at(&RepoPath::default())
    }

    /// The folder that `relative` leads to, if that is in the checkout.
    pub fn within(&self, relative: &str) -> Option<Self> {
        let folder =
            super::graph::joined(&self.folder, relative).filter(|_| !relative.starts_with('/'));
        folder.map(|it| self.at(&it)).filter(|it| it.path("").is_dir())
    }

    /// The way from `other`, which is inside this folder, to `name` in this one.
    pub fn seen_from(&self, other: &RepoPath, name: &str) -> String {
        let depth = |it: &RepoPath| it.as_path().components().count();
        "../".repeat(depth(other).saturating_sub(depth(&self.folder))) + name
    }

    fn path(&self, name: &str) -> PathBuf {
        self.repo.work_tree.join(self.folder.as_path()).join(name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    /// Whether git would ignore the file, be it there or not.
    pub fn ignores(&self, name: &str) -> bool {
        let ignored = self.repo.ignored(&self.repo.work_tree, [&self.folder.join(name)]);
        ignored.is_ok_and(|it| !it.is_empty())
    }

    /// Whether the file is there, and a slot gets it too.
    pub fn shares(&self, name: &str) -> bool {
        self.has(name) && !self.ignores(name)
    }

    /// Whether what the file says may be copied to another that is committed. A link may lead to a private one.
    pub fn is_public(&self, name: &str) -> bool {
        let root = self.root();
        let Some(path) = super::graph::joined(&self.folder, name) else { return false };
        let real = |it: PathBuf| it.canonicalize().ok();
        real(self.path(name)) == real(root.path("")).map(|it| it.join(path.as_path()))
            && root.shares(&path.to_string())
    }

    pub fn names(&self) -> Vec<String> {
        let all = fs::list(&self.path("")).into_iter();
        all.filter_map(|it| Some(it.file_name()?.to_str()?.to_owned())).collect()
    }

    /// Whether a name in the folder begins with one of `starts`.
    pub fn has_any(&self, starts: &[&str]) -> bool {
        self.names().iter().any(|name| starts.iter().any(|start| name.starts_with(start)))
    }

    pub fn read(&self, name: &str) -> Option<String> {
        let path = self.path(name);
        path.metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_BYTES)?;
        let text = String::from_utf8_lossy(&std::fs::read(path).ok()?).replace("\r\n", "\n");
        Some(text.trim_start_matches('\u{feff}').to_owned())
    }

    pub fn toml(&self, name: &str) -> toml::Table {
        self.read(name).and_then(|it| it.parse().ok()).unwrap_or_default()
    }

    /// It is null for a file that is missing or cannot be read.
    pub fn yaml(&self, name: &str) -> Value {
        // In YAML 1.1, a workflow's key `on` would be `true`.
        let options = serde_saphyr::options! { strict_booleans: true };
        let parse = |text: String| serde_saphyr::from_str_with_options(&text, options).ok();
        self.read(name).and_then(parse).unwrap_or_default()
    }

    /// The same, for a file whose values are copied. It is null for a private one too.
    pub fn public_yaml(&self, name: &str) -> Value {
        if self.is_public(name) { self.yaml(name) } else { Value::Null }
    }

    /// Whether HEAD has the file.
    pub fn is_committed(&self, name: &str) -> bool {
        let Some(path) = super::graph::joined(&self.folder, name) else { return false };
        let tree = self.repo.head().and_then(|it| self.repo.tree_of(&it.commit));
        tree.and_then(|it| self.repo.has_anything(&it, &path)).unwrap_or(false)
    }

    pub fn mentions(&self, name: &str, words: &str) -> bool {
        self.read(name).is_some_and(|text| text.contains(words))
    }

    /// The files at or beneath the folder that git does not ignore, by their paths from the root. Hidden folders, installed
    /// packages and other repositories are left out.
    pub fn walk(&self) -> impl Iterator<Item = RepoPath> + use<'a> {
        let root = &self.repo.work_tree;
        let mut walk = ignore::WalkBuilder::new(self.path(""));
        walk.max_depth(Some(MAX_DEPTH)).ignore(false).sort_by_file_name(Ord::cmp);
        walk.filter_entry(|entry| {
            let is_folder = entry.file_type().is_some_and(|it| it.is_dir());
            let is_others =
                || [".git", "pyvenv.cfg"].iter().any(|it| entry.path().join(it).exists());
            !(is_folder && (entry.file_name() == "node_modules" || is_others()))
        });
        let files =
            walk.build().flatten().filter(|it| it.file_type().is_some_and(|it| !it.is_dir()));
        files
            .filter_map(move |it| Some(RepoPath::new(it.path().strip_prefix(root).ok()?.to_str()?)))
    }
}

/// The text of a YAML scalar.
pub(super) fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

/// The texts of a YAML list, or of a single scalar.
pub(super) fn scalars(value: &Value) -> Vec<String> {
    value
        .as_array()
        .map_or_else(|| Vec::from_iter(scalar(value)), |it| it.iter().flat_map(scalars).collect())
}

/// The texts of a TOML array.
pub(super) fn strings(value: Option<&toml::Value>) -> Vec<String> {
    let items = value.and_then(toml::Value::as_array).into_iter().flatten();
    items.filter_map(|it| it.as_str().map(String::from)).collect()
}
