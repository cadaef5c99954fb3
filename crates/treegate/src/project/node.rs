//! Packages and workspaces with a `package.json`.

use serde_json::Value;

use super::files::{Files, scalars};
use super::node_gates;
use super::node_package::Manager;
use super::recipe::{Formatter, LockFile, Recipe, fetched_on_first_use, is_installed};
use super::survey::{Ecosystem, Workspace};

pub(super) const NODE: Ecosystem =
    Ecosystem { manifests: &["package.json", "pnpm-workspace.yaml"], members, recipe };

/// Each lock file with its package manager.
const LOCK_FILES: [(&str, &str); 6] = [
    ("pnpm-lock.yaml", "pnpm"),
    ("bun.lock", "bun"),
    ("bun.lockb", "bun"),
    ("yarn.lock", "yarn"),
    ("package-lock.json", "npm"),
    ("npm-shrinkwrap.json", "npm"),
];

/// A project's `package.json`.
#[derive(Default)]
pub(super) struct Package(Value);

impl Package {
    pub fn read(files: &Files<'_>) -> Option<Self> {
        serde_json::from_str(&files.read("package.json")?).ok().map(Self)
    }

    pub fn name(&self) -> Option<&str> {
        self.0["name"].as_str()
    }

    pub fn has_key(&self, key: &str) -> bool {
        !self.0[key].is_null()
    }

    pub fn depends_on(&self, name: &str) -> bool {
        ["dependencies", "devDependencies"].iter().any(|table| !self.0[table][name].is_null())
    }

    /// The major version that it asks for of a tool in `devDependencies`.
    pub fn major_version(&self, name: &str) -> Option<u32> {
        let range = self.0["devDependencies"][name].as_str()?;
        range.trim_start_matches(['^', '~']).split('.').next()?.parse().ok()
    }

    pub fn script(&self, name: &str) -> Option<&str> {
        self.0["scripts"][name].as_str()
    }

    pub fn script_names(&self) -> impl Iterator<Item = &str> {
        self.0["scripts"].as_object().into_iter().flatten().map(|(name, _)| name.as_str())
    }

    pub fn scripts_mention(&self, program: &str) -> bool {
        self.0["scripts"].to_string().contains(program)
    }

    /// Whether `test` runs the script called `name`, or the `program`, already.
    pub fn test_runs(&self, name: &str, program: &str) -> bool {
        let lines = ["pretest", "test", "posttest"].iter().filter_map(|it| self.script(it));
        lines.flat_map(str::split_whitespace).any(|word| word == name || word == program)
    }

    /// Whether other packages import something of it that a build has to make.
    pub fn exports_a_build(&self, files: &Files<'_>) -> bool {
        let entries =
            ["main", "module", "types", "exports"].map(|key| self.0[key].to_string()).concat();
        let mut paths =
            entries.split('"').map(|it| it.trim_start_matches("./")).filter(|it| it.contains('/'));
        self.script("build").is_some() && paths.any(|it| !it.starts_with("..") && files.ignores(it))
    }
}

fn members(files: &Files<'_>) -> Vec<String> {
    let package = Package::read(files).unwrap_or_default();
    let lists = [
        &package.0["workspaces"],
        &package.0["workspaces"]["packages"],
        &files.yaml("pnpm-workspace.yaml")["packages"],
    ];
    lists.into_iter().flat_map(scalars).collect()
}

fn recipe(workspace: &Workspace<'_>) -> Option<Recipe> {
    let files = &workspace.files;
    let package =
        Package::read(files).or_else(|| files.has("pnpm-workspace.yaml").then(Package::default))?;
    let pinned = package.0["packageManager"].as_str().and_then(|it| it.split_once('@'));
    let of_files = LOCK_FILES.iter().find(|it| files.has(it.0)).map(|it| it.1);
    let named =
        pinned.map(|it| it.0).or(of_files).or(files.has("pnpm-workspace.yaml").then_some("pnpm"));
    let kind = LOCK_FILES.iter().map(|it| it.1).find(|it| Some(*it) == named).unwrap_or("npm");
    let lock = LOCK_FILES.iter().find(|it| it.1 == kind && files.shares(it.0)).map(|it| it.0);
    let is_berry =
        kind == "yarn" && (files.has(".yarnrc.yml") || files.mentions("yarn.lock", "__metadata:"));

    let through_corepack =
        pinned.is_some() && kind != "bun" && !is_installed(kind) && is_installed("corepack");
    let program = if through_corepack { format!("corepack {kind}") } else { kind.to_owned() };
    let inputs = ["package.json", "pnpm-workspace.yaml", ".npmrc", ".yarnrc.yml", "bunfig.toml"];
    let inputs = inputs.into_iter().filter(|name| files.has(name)).collect::<Vec<_>>();
    let mut recipe =
        Recipe::new(kind, &files.folder, if through_corepack { "corepack" } else { kind }, &inputs);
    let (install, update) = match kind {
        "npm" => ("ci", "install --package-lock-only --ignore-scripts"),
        "yarn" if is_berry => {
            ("install --immutable", "install --no-immutable --mode=update-lockfile")
        }
        "yarn" => ("install --frozen-lockfile", "install --ignore-scripts"),
        _ => ("install --frozen-lockfile", "install --lockfile-only --ignore-scripts"),
    };
    let without_lock = if kind == "npm" { "install --no-package-lock" } else { "install" };
    recipe.setup.push(format!("{program} {}", if lock.is_some() { install } else { without_lock }));
    let from = &["package.json", "pnpm-workspace.yaml"][..1 + usize::from(kind == "pnpm")];
    recipe.lock = lock.map(|name| LockFile { name, run: format!("{program} {update}"), from });
    if pinned.is_some() && ["pnpm", "yarn"].contains(&kind) {
        recipe.advice.push(fetched_on_first_use(&format!("the {kind} that package.json names")));
    }

    let manager = Manager { kind, program, has_bin_folder: !is_berry, root: &package };
    recipe.gates = node_gates::of_workspace(workspace, &manager);
    let has_prettier = package.has_key("prettier")
        || files.has_any(&[".prettierrc", "prettier.config."])
        || package.scripts_mention("prettier");
    let line = if package.depends_on("prettier") && has_prettier {
        Some("prettier --write .")
    } else {
        package.depends_on("@biomejs/biome").then_some("biome format --write .")
    };
    recipe.fixer = line.map(|line| Formatter { run: manager.exec(line, true), paths: &[] });
    Some(recipe)
}
