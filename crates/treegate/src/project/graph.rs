//! Which of a repository's packages depend on which, as their manifests say.
//!
//! A link too many only runs a gate in vain, so a manifest that names another package in any way depends on it.

use std::collections::{BTreeMap, BTreeSet};

use crate::path::RepoPath;

#[derive(Default, PartialEq)]
pub(crate) struct Graph {
    /// The folder of each package, with the folders of those that it depends on directly.
    links: BTreeMap<RepoPath, BTreeSet<RepoPath>>,
    /// The folders with a `package.json`. Node also finds what the packages round one depend on.
    of_node: BTreeSet<RepoPath>,
}

/// What one manifest says.
#[derive(Default)]
struct Manifest {
    /// The names by which other manifests of its kind know packages, each with the package's folder.
    names: Vec<(String, RepoPath)>,
    mentions: BTreeSet<String>,
}

impl Graph {
    /// Each of the `manifests` comes with its text.
    pub fn of(manifests: &[(RepoPath, String)]) -> Self {
        let mut graph: BTreeMap<_, _> =
            manifests.iter().map(|(path, _)| (path.parent(), BTreeSet::new())).collect();
        let read: Vec<_> =
            manifests.iter().map(|(path, text)| Manifest::read(path, text)).collect();
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for ((path, _), manifest) in manifests.iter().zip(&read) {
            for (name, folder) in &manifest.names {
                by_name.entry((kind_of(path), name)).or_default().push(folder);
            }
        }
        let is_named = |name: &'static str| move |it: &&RepoPath| it.name() == name.as_bytes();
        let paths = || manifests.iter().map(|(path, _)| path);
        let has_go_workspace = paths().any(|it| is_named("go.work")(&it));

        for ((path, text), manifest) in manifests.iter().zip(&read) {
            let named = manifest.mentions.iter().filter_map(|it| by_name.get(&(kind_of(path), it)));
            let mut needs: BTreeSet<_> = named.flatten().copied().cloned().collect();
            let words = text.split(|it: char| it.is_whitespace() || "\"':<>(),=".contains(it));
            for target in
                words.filter(|it| it.contains("../")).filter_map(|it| joined(&path.parent(), it))
            {
                let holders = target.ancestors().chain([target.clone()]);
                needs.extend(holders.filter(|it| graph.contains_key(it)).max());
            }
            // The modules of a workspace can import each other without a word in go.mod.
            if has_go_workspace && path.name() == b"go.mod" {
                needs.extend(paths().filter(is_named("go.mod")).map(RepoPath::parent));
            }
            needs.remove(&path.parent());
            graph.entry(path.parent()).or_default().extend(needs);
        }
        let of_node = paths().filter(is_named("package.json")).map(RepoPath::parent).collect();
        Self { links: graph, of_node }
    }

    /// The package in `folder` and all that it depends on, directly or not. The root is left out, since all the others are in it.
    pub fn reached_from(&self, folder: &RepoPath) -> BTreeSet<RepoPath> {
        let is_round = |it: &&RepoPath| self.of_node.contains(folder) && folder.is_within(it);
        let shared = self.of_node.iter().filter(is_round).filter_map(|it| self.links.get(it));
        self.reach(shared.flatten().chain([folder]).collect())
    }

    /// The same, as far as the package's own manifest leads.
    pub(super) fn declared_by(&self, folder: &RepoPath) -> BTreeSet<RepoPath> {
        self.reach(vec![folder])
    }

    fn reach<'a>(&'a self, mut pending: Vec<&'a RepoPath>) -> BTreeSet<RepoPath> {
        let mut reached = BTreeSet::new();
        while let Some(next) = pending.pop() {
            if reached.insert(next.clone()) {
                pending.extend(self.links.get(next).into_iter().flatten());
            }
        }
        reached.remove(&RepoPath::default());
        reached
    }
}

/// Packages of different kinds cannot depend on each other by name.
fn kind_of(manifest: &RepoPath) -> &[u8] {
    match manifest.name() {
        b"build.gradle.kts" => b"build.gradle",
        name => name,
    }
}

/// The path that is `relative` to `folder`, unless that leads out of the repository.
pub(super) fn joined(folder: &RepoPath, relative: &str) -> Option<RepoPath> {
    let mut path = folder.clone();
    for name in relative.split('/').filter(|it| !["", "."].contains(it)) {
        path = match name {
            ".." if path.is_root() => return None,
            ".." => path.parent(),
            name => path.join(name),
        };
    }
    Some(path)
}

/// Python takes `a_b` and `A-B` for one name, and Gradle's accessors make `aB` of it.
fn plain(name: &str) -> String {
    name.to_lowercase().replace(['-', '_', '.'], "")
}

impl Manifest {
    fn read(path: &RepoPath, text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}');
        let folder = path.parent();
        let mut manifest = Self::default();
        let name = match kind_of(path) {
            b"package.json" => manifest.read_json(text),
            b"Cargo.toml" | b"pyproject.toml" => manifest.read_toml(text, &folder),
            b"pom.xml" => manifest.read_pom(text),
            b"go.mod" => {
                manifest.mentions = text.split_whitespace().map(plain).collect();
                text.lines().find_map(|it| it.strip_prefix("module ")).map(|it| it.trim().into())
            }
            b"build.gradle" => {
                let lines = text.lines().filter(|it| it.contains("project"));
                let is_in_name = |it: char| it.is_alphanumeric() || "-_".contains(it);
                manifest.mentions =
                    lines.flat_map(|it| it.split(|it| !is_in_name(it))).map(plain).collect();
                Some(String::from_utf8_lossy(folder.name()).into_owned())
            }
            _ => None,
        };
        manifest.names.extend(name.filter(|it| !it.is_empty()).map(|it| (plain(&it), folder)));
        manifest
    }

    /// Each of these returns the package's own name.
    fn read_json(&mut self, text: &str) -> Option<String> {
        let package: serde_json::Map<_, _> = serde_json::from_str(text).ok()?;
        let tables = package.iter().filter(|(key, _)| key.to_lowercase().ends_with("dependencies"));
        for (name, range) in tables.filter_map(|(_, it)| it.as_object()).flatten() {
            // A package can have another name, as in `"old": "workspace:new@*"`.
            let real = range.as_str().and_then(|it| it.split_once(':')?.1.rsplit_once('@'));
            self.mentions.extend(real.map(|it| it.0).into_iter().chain([name.as_str()]).map(plain));
        }
        package.get("name")?.as_str().map(String::from)
    }

    fn read_toml(&mut self, text: &str, folder: &RepoPath) -> Option<String> {
        let mut table: toml::Table = text.parse().ok()?;
        // These are only offered to the members, which know them by their keys.
        let offered =
            table.remove("workspace").and_then(|it| it.get("dependencies")?.as_table().cloned());
        for (key, value) in offered.into_iter().flatten() {
            let target = value.get("path").and_then(|it| joined(folder, it.as_str()?));
            self.names.extend(target.map(|it| (plain(&key), it)));
        }
        let whole = toml::Value::Table(table);
        self.note_toml(&whole, false);
        let tables = [
            whole.get("package"),
            whole.get("project"),
            whole.get("tool").and_then(|it| it.get("poetry")),
        ];
        tables.into_iter().find_map(|it| it?.get("name")?.as_str().map(String::from))
    }

    fn note_toml(&mut self, value: &toml::Value, lists_packages: bool) {
        let is_in_name = |it: char| it.is_alphanumeric() || "-_.".contains(it);
        match value {
            toml::Value::Table(table) => {
                for (key, inner) in table {
                    self.mentions.extend(lists_packages.then(|| plain(key)));
                    let starts_list = key.contains("dependenc") || key == "requires";
                    self.note_toml(inner, lists_packages || starts_list);
                }
            }
            toml::Value::Array(items) => {
                items.iter().for_each(|it| self.note_toml(it, lists_packages))
            }
            toml::Value::String(text) if lists_packages => {
                self.mentions.extend(text.split(|it| !is_in_name(it)).next().map(plain));
            }
            _ => {}
        }
    }

    fn read_pom(&mut self, text: &str) -> Option<String> {
        let document = roxmltree::Document::parse(text).ok()?;
        let mut name = None;
        for node in document.descendants().filter(|it| it.has_tag_name("artifactId")) {
            let text = node.text().unwrap_or_default().trim();
            if node.parent() == Some(document.root_element()) {
                name = Some(text.to_owned());
            } else if !node.ancestors().any(|it| it.has_tag_name("dependencyManagement")) {
                self.mentions.insert(plain(text));
            }
        }
        name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reached(manifests: &[(&str, &str)], from: &str) -> String {
        let all: Vec<_> =
            manifests.iter().map(|(path, text)| (RepoPath::new(path), text.to_string())).collect();
        let reached = Graph::of(&all).reached_from(&RepoPath::new(from));
        reached.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_kind_of_manifest_names_what_its_package_needs() {
        let pom = |name, more| format!("<project><artifactId>{name}</artifactId>{more}</project>");
        let dependency =
            "<dependencies><dependency><artifactId>b</artifactId></dependency></dependencies>";
        for (name, root, [a, b, c]) in [
            (
                "package.json",
                "{}",
                [
                    r#"{"devDependencies": {"@x/b": "*"}, "scripts": {"c": "c"}}"#,
                    r#"{"name": "@x/b"}"#,
                    r#"{"name": "c"}"#,
                ],
            ),
            (
                "package.json",
                "{}",
                [r#"{"dependencies": {"z": "workspace:@x/b@*"}}"#, r#"{"name": "@x/b"}"#, "{}"],
            ),
            ("package.json", "{}", [r#"{"dependencies": {"z": "file:../b"}}"#, "{}", "{}"]),
            (
                "Cargo.toml",
                "[workspace.dependencies]\nz = { path = 'b' }\nc = { path = 'c' }",
                ["[target.x.dev-dependencies]\nz.workspace = true", "", ""],
            ),
            (
                "pyproject.toml",
                "",
                [
                    "[project]\ndependencies = ['My_B[x]>=1']",
                    "[project]\nname = 'my-b'",
                    "[project]\nname = 'x'",
                ],
            ),
            ("go.mod", "", ["require x.org/b v0.0.0", "module x.org/b", "module x.org/c"]),
            ("build.gradle", "", ["implementation project(':b')\nc {}", "", ""]),
            ("pom.xml", "", [&pom("a", dependency), &pom("b", ""), &pom("c", "")]),
        ] {
            let paths = ["", "a/", "b/", "c/"].map(|it| format!("{it}{name}"));
            let all: Vec<_> = paths.iter().map(String::as_str).zip([root, a, b, c]).collect();
            assert_eq!([reached(&all, "a"), reached(&all, "b")], ["a b", "b"], "{name}: {a}");
        }
    }

    #[test]
    fn the_modules_of_a_go_workspace_all_need_each_other() {
        assert_eq!(reached(&[("go.work", ""), ("a/go.mod", ""), ("b/go.mod", "")], "a"), "a b");
    }
}
