//! Cargo's packages and workspaces.

use std::collections::BTreeSet;

use super::files::{Files, strings};
use super::own_commands::{OwnCommand, Toolbox};
use super::recipe::{Check, Formatter, LockFile, Recipe, Scope, Standing};
use super::survey::{Ecosystem, Workspace};
use super::{ci, graph};
use crate::path::RepoPath;

pub(super) const CARGO: Ecosystem = Ecosystem { manifests: &["Cargo.toml"], members, recipe };

const TOOLBOX: Toolbox<'_> =
    Toolbox { runners: &["cargo"], provides: &|_| None, has_one_way: true };

fn members(files: &Files<'_>) -> Vec<String> {
    let manifest = files.toml("Cargo.toml");
    let Some(workspace) = manifest.get("workspace") else { return Vec::new() };
    let mut patterns = strings(workspace.get("members"));
    // What a member depends on by its path is a member too.
    let folders = files.walk().filter(|it| it.name() == b"Cargo.toml");
    for manifest in folders
        .filter(|it| {
            it.parent() == files.folder
                || super::survey::is_member(&it.parent(), &files.folder, &patterns)
        })
        .collect::<Vec<_>>()
    {
        let text = files.root().read(&manifest.to_string()).unwrap_or_default();
        let paths = text.split("path = \"").skip(1).filter_map(|it| it.split('"').next());
        let inside = |it: RepoPath| {
            Some(it.as_path().strip_prefix(files.folder.as_path()).ok()?.to_str()?.to_owned())
        };
        patterns
            .extend(paths.filter_map(|it| graph::joined(&manifest.parent(), it).and_then(inside)));
    }
    patterns.extend(strings(workspace.get("exclude")).iter().map(|it| format!("!{it}")));
    patterns
}

fn recipe(workspace: &Workspace<'_>) -> Option<Recipe> {
    let Workspace { survey, files, members } = workspace;
    let manifest = files.read("Cargo.toml")?;
    let inputs = ["Cargo.toml", "Cargo.lock", "rust-toolchain*"];
    let mut recipe = Recipe::new("Cargo", &files.folder, "cargo", &inputs);
    recipe.setup.push("cargo fetch".into());
    let run = "cargo update --workspace".into();
    recipe.lock = files.shares("Cargo.lock").then_some(LockFile {
        name: "Cargo.lock",
        run,
        from: &["Cargo.toml"],
    });
    if manifest.contains("lints.clippy") || files.has_any(&["clippy.toml", ".clippy.toml"]) {
        // Each release of Clippy finds more.
        let is_pinned = files.has_any(&["rust-toolchain"]);
        recipe.gate("lint", "cargo clippy --workspace", Standing::blocks_if(is_pinned));
    }

    let mut own = OwnCommand::find(survey, files, &TOOLBOX);
    let test =
        |files: &Files<'_>, run: String| Check::new("test", &files.folder, run, Standing::Blocks);
    let options = match &own.run {
        Some(line) => line.strip_prefix("cargo test").filter(|it| !it.contains("&&")),
        None => Some(""),
    };
    // A choice of features or of packages is about the workspace as a whole.
    let is_for_each = |word: &str| {
        ["--workspace", "--all", "--verbose", "--locked", "--all-features", "--all-targets"]
            .contains(&word)
    };
    match options.filter(|it| workspace.is_split() && it.split_whitespace().all(is_for_each)) {
        None if own.run.as_deref() == Some("cargo test") || own.run.is_none() => {
            own.run = None;
            recipe.gates.push(own.apply(test(files, "cargo test --workspace".into()), ""));
        }
        None => recipe.gates.push(own.apply(test(files, String::new()), "")),
        Some(options) => {
            let kept = options.split_whitespace().filter(|it| it.starts_with("--all-"));
            let line = ["cargo test"].into_iter().chain(kept).collect::<Vec<_>>().join(" ");
            let root = files
                .toml("Cargo.toml")
                .get("package")
                .and_then(|it| it.get("name")?.as_str().map(String::from));
            let of_root =
                root.map(|name| test(files, format!("{line} -p {}", super::recipe::word(&name))));
            let of_member = |it| test(it, format!("{line}{}", features_in_use(workspace, it)));
            for gate in of_root.into_iter().chain(members.iter().map(of_member)) {
                recipe.gates.push(Check { scope: Scope::OwnPackage, env: own.env.clone(), ..gate });
            }
            let known: Vec<_> = members.iter().map(|it| it.folder.clone()).collect();
            let test = format!(r#"(cd "$folder" && {line})"#);
            recipe.gates.push(workspace.gate_for_new_packages(
                &known,
                r#"test -e "$folder/Cargo.toml""#,
                &test,
            ));
        }
    }
    if files.has_any(&["rustfmt.toml", ".rustfmt.toml"]) || ci::mentions(&files.root(), "cargo fmt")
    {
        recipe.fixer = Some(Formatter { run: "cargo fmt --all".into(), paths: &["*.rs"] });
    }
    Some(recipe)
}

/// The option for those of a `member`'s features that the other packages turn on. A test of the whole workspace has them.
fn features_in_use(workspace: &Workspace<'_>, member: &Files<'_>) -> String {
    let manifest = member.toml("Cargo.toml");
    let name = manifest.get("package").and_then(|it| it.get("name")?.as_str()).unwrap_or_default();
    let mut features = BTreeSet::new();
    let all = workspace.members.iter().chain([&workspace.files]);
    let mut pending: Vec<_> = all.map(|it| it.toml("Cargo.toml")).collect();
    while let Some(table) = pending.pop() {
        features.extend(strings(table.get(name).and_then(|it| it.get("features"))));
        let by_default = strings(table.get("default"));
        features.extend(
            by_default
                .iter()
                .filter_map(|it| Some(it.strip_prefix(name)?.strip_prefix('/')?.into())),
        );
        pending.extend(table.into_iter().filter_map(|(_, it)| it.try_into().ok()));
    }
    match Vec::from_iter(features).join(",") {
        list if list.is_empty() => list,
        list => format!(" --features {}", super::recipe::word(&list)),
    }
}
