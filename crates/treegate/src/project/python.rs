//! Python projects. `setup` makes a `.venv` of their own, since the checkout's may be out of date,
//! elsewhere or missing.

use std::collections::BTreeSet;

use toml::Table;

use super::ci;
use super::files::{Files, strings};
use super::python_gates::{self, Runner, Tool, configured_tools, has_tests};
use super::recipe::{Check, Formatter, LockFile, Recipe, Standing};
use super::requirements::{List, ListedIn, at, basic, wanted};
use super::survey::{Ecosystem, Workspace};
use crate::process::shell_quote;

pub(super) const PYTHON: Ecosystem = Ecosystem {
    manifests: &["pyproject.toml", "setup.py", "requirements", "manage.py"],
    members,
    recipe,
};

const ACTIVATE: &str = ". .venv/bin/activate";

/// A workspace's root, or one of its members.
struct Package<'a> {
    files: &'a Files<'a>,
    project: Table,
    tools: Vec<Tool>,
    /// Those that `setup` installs for it, beyond the `basic` one.
    lists: Vec<List>,
    basic: List,
}

fn members(files: &Files<'_>) -> Vec<String> {
    let project = files.toml("pyproject.toml");
    let list = |key| strings(at(&project, &["tool", "uv", "workspace"]).and_then(|it| it.get(key)));
    list("members").into_iter().chain(list("exclude").iter().map(|it| format!("!{it}"))).collect()
}

impl<'a> Package<'a> {
    fn at(files: &'a Files<'a>) -> Self {
        let project = files.toml("pyproject.toml");
        let tools = configured_tools(files, &project);
        let names: Vec<_> = tools.iter().map(|tool| tool.package).chain(["pytest"]).collect();
        Self {
            files,
            lists: wanted(files, &project, &names),
            basic: basic(files, &project),
            tools,
            project,
        }
    }

    fn all_lists(&self) -> impl Iterator<Item = &List> {
        self.lists.iter().chain([&self.basic])
    }
}

fn recipe(workspace: &Workspace<'_>) -> Option<Recipe> {
    let files = &workspace.files;
    let packages: Vec<_> = [files].into_iter().chain(&workspace.members).map(Package::at).collect();
    let Package { project, lists, .. } = &packages[0];
    let is_poetry = files.has("poetry.lock") || at(project, &["tool", "poetry"]).is_some();
    let (mut recipe, pip) = if files.has("uv.lock") || packages.len() > 1 {
        (uv(&packages), "uv pip install -q --python .venv")
    } else if is_poetry {
        (poetry(files, lists), ".venv/bin/pip install -q")
    } else {
        (pip(files, project, lists)?, ".venv/bin/pip install -q")
    };
    recipe.pip = Some(pip);

    let all_lists = || packages.iter().flat_map(Package::all_lists);
    let is_declared = |name: &str| all_lists().any(|list| list.names(name));
    let hooks = files.root().read(".pre-commit-config.yaml").unwrap_or_default();
    let mut needed = Vec::new();
    let members: Vec<_> = workspace.members.iter().map(|it| it.folder.clone()).collect();
    let mut tested = Vec::new();
    for Package { files: own, tools, .. } in &packages {
        let is_root = own.folder == files.folder;
        for Tool { package, gate } in tools {
            needed.push(*package);
            let Some((name, line, has_targets)) = gate else { continue };
            let is_pinned = is_declared(package) && recipe.lock.is_some()
                || all_lists().any(|list| list.pins(package))
                || *package == "ruff" && version_in_hooks(&hooks, package).is_some();
            let run = files.seen_from(&own.folder, ".venv/bin/") + line;
            recipe.gates.push(Check::new(
                name,
                &own.folder,
                run,
                Standing::blocks_if(is_pinned && *has_targets),
            ));
        }
        let others = if is_root { &members[..] } else { &[] };
        let runner = Runner::of(own, is_declared("pytest"));
        // A project that is nothing else gets the gate even before it has a test.
        let is_all =
            own.folder.is_root() && members.is_empty() && workspace.survey.folders().len() == 1;
        if is_all || runner != Runner::Pytest || has_tests(own, others) {
            needed.extend((runner == Runner::Pytest).then_some("pytest"));
            let is_installed = |name: &str| is_declared(name) || needed.contains(&name);
            recipe.gates.push(python_gates::test((workspace, own), &runner, others, &is_installed));
            tested.push(own.folder.clone());
        }
    }
    if !members.is_empty() {
        needed.push("pytest");
        let has_tests = r#"{ test -e "$folder/pyproject.toml" || test "$folder" = ./tests; } &&
    test -n "$(find "$folder" -name 'test_*.py' -o -name '*_test.py')""#;
        let test = format!(r#"({ACTIVATE} && cd "$folder" && python -m pytest)"#);
        recipe.gates.push(workspace.gate_for_new_packages(&tested, has_tests, &test));
    }

    let requirement = |package: &&str| match version_in_hooks(&hooks, package) {
        Some(version) => format!("{package}=={version}"),
        None => (*package).to_owned(),
    };
    let undeclared: BTreeSet<_> =
        needed.iter().filter(|it| !is_declared(it)).map(requirement).collect();
    recipe.setup.extend(
        (!undeclared.is_empty()).then(|| format!("{pip} {}", Vec::from_iter(undeclared).join(" "))),
    );
    let formats_with_ruff = hooks.contains("ruff-format")
        || at(project, &["tool", "ruff", "format"]).is_some()
        || ci::mentions(&files.root(), "ruff format");
    let run = match (needed.contains(&"black"), needed.contains(&"ruff") && formats_with_ruff) {
        (_, true) => Some(".venv/bin/ruff format ."),
        (has_black, _) => has_black.then_some(".venv/bin/black -q ."),
    };
    recipe.fixer = run.map(|run| Formatter { run: run.into(), paths: &["*.py", "*.pyi"] });
    Some(recipe)
}

fn uv(packages: &[Package<'_>]) -> Recipe {
    let Package { files, lists, .. } = &packages[0];
    let option = |list: &List| match &list.place {
        ListedIn::Extra(name) => Some(format!(" --extra {name}")),
        ListedIn::Group(name) if name != "dev" => Some(format!(" --group {name}")),
        _ => None,
    };
    let mut recipe =
        Recipe::new("uv", &files.folder, "uv", &["pyproject.toml", "uv.lock", ".python-version"]);
    let options: BTreeSet<_> =
        packages.iter().flat_map(|it| &it.lists).filter_map(option).collect();
    let all = if packages.len() > 1 { " --all-packages" } else { "" };
    recipe.setup.push(format!("uv sync{all}{}", String::from_iter(options)));
    recipe.lock = lock_file(files, "uv.lock", "uv lock");
    install_lists(&mut recipe, "uv pip install -q --python .venv", lists, |it| {
        matches!(it, ListedIn::Tox)
    });
    recipe
}

fn poetry(files: &Files<'_>, lists: &[List]) -> Recipe {
    let option = |list: &List| match &list.place {
        ListedIn::Extra(name) => Some(format!(" --extras {name}")),
        ListedIn::Group(name) | ListedIn::PoetryGroup(name) => Some(format!(" --with {name}")),
        _ => None,
    };
    let mut recipe =
        Recipe::new("Poetry", &files.folder, "poetry", &["pyproject.toml", "poetry.lock"]);
    // Before version 2, Poetry updates every package unless it is told not to.
    recipe.lock = lock_file(
        files,
        "poetry.lock",
        "poetry lock -n --no-update 2> /dev/null || poetry lock -n",
    );
    let options: String = lists.iter().filter_map(option).collect();
    recipe.setup.push(format!("python3 -m venv .venv && {ACTIVATE} && poetry install -n{options}"));
    install_lists(&mut recipe, ".venv/bin/pip install -q", lists, |it| matches!(it, ListedIn::Tox));
    recipe
}

fn lock_file(files: &Files<'_>, name: &'static str, run: &str) -> Option<LockFile> {
    files.shares(name).then(|| LockFile { name, run: run.into(), from: &["pyproject.toml"] })
}

fn pip(files: &Files<'_>, project: &Table, lists: &[List]) -> Option<Recipe> {
    // An application of Django's is run where it is, and often cannot be built.
    let is_application = files.has("manage.py") && files.has_any(&["requirements"]);
    let is_package = files.has("setup.py")
        || project.contains_key("build-system")
        || project.contains_key("project") && !is_application;
    let has_list = files.has("requirements.txt")
        || lists.iter().any(|it| matches!(it.place, ListedIn::File(_)));
    (is_package || has_list).then_some(())?;
    let inputs = ["pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt"];
    let mut recipe = Recipe::new("pip", &files.folder, "python3", &inputs);
    let pip = ".venv/bin/pip install -q";
    recipe.setup.push("python3 -m venv .venv".into());
    // The pinned lists come first, so that the package's own loose requirements are met by them.
    recipe
        .setup
        .extend(files.has("requirements.txt").then(|| format!("{pip} -r requirements.txt")));
    install_lists(&mut recipe, pip, lists, |it| matches!(it, ListedIn::Tox | ListedIn::Group(_)));
    let extra = |list: &List| {
        if let ListedIn::Extra(name) = &list.place { Some(name.clone()) } else { None }
    };
    let extras = lists.iter().filter_map(extra).collect::<Vec<_>>().join(",");
    let package = if extras.is_empty() { ".".to_owned() } else { format!("'.[{extras}]'") };
    recipe.setup.extend(is_package.then(|| format!("{pip} -e {package}")));
    Some(recipe)
}

/// Installs the lists that are files, and entry by entry those that the installer cannot read.
/// A list with hashes cannot share a command with any other.
fn install_lists(
    recipe: &mut Recipe,
    pip: &str,
    lists: &[List],
    cannot_read: fn(&ListedIn) -> bool,
) {
    for list in lists {
        if let ListedIn::File(file) = &list.place {
            recipe.setup.push(format!("{pip} -r {file}"));
            recipe.inputs.push(file.clone());
        } else if cannot_read(&list.place) && !list.entries.is_empty() {
            let entries: Vec<_> = list.entries.iter().map(|entry| shell_quote(entry)).collect();
            recipe.setup.push(format!("{pip} -- {}", entries.join(" ")));
        }
    }
}

/// The version of `package` that the project's pre-commit hooks use.
fn version_in_hooks<'a>(hooks: &'a str, package: &str) -> Option<&'a str> {
    let names_it = |line: &&str| {
        let name = line.rsplit('/').next().unwrap_or_default();
        line.contains("repo:") && name.trim().split(['-', '.']).any(|word| word == package)
    };
    let line = hooks.lines().skip_while(|line| !names_it(line)).nth(1)?;
    let version =
        line.split_once("rev:")?.1.split_whitespace().last()?.trim_matches(['"', '\'', 'v']);
    (version.contains('.') && version.chars().all(|it| it.is_ascii_digit() || it == '.'))
        .then_some(version)
}
