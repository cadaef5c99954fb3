//! Python projects. `setup` makes a `.venv` of their own, since the checkout's may be out of date,
//! elsewhere or missing.

use toml::Table;

use super::requirements::{List, ListedIn, at, wanted};
use super::{Files, Formatter, Recipe, Standing};
use crate::process::shell_quote;

pub(super) const ACTIVATE: &str = ". .venv/bin/activate";

/// A linter, type checker or formatter that the project has settings for.
struct Tool {
    package: &'static str,
    /// The gate's name and line, and whether the project says which files to check.
    gate: Option<(&'static str, String, bool)>,
}

pub(super) fn find(files: Files<'_>) -> Option<Recipe> {
    let project: Table =
        files.read("pyproject.toml").and_then(|it| it.parse().ok()).unwrap_or_default();
    let tools = configured_tools(files, &project);
    let packages: Vec<_> = tools.iter().map(|tool| tool.package).chain(["pytest"]).collect();
    let lists = wanted(files, &project, &packages);
    let is_poetry = files.has("poetry.lock") || at(&project, &["tool", "poetry"]).is_some();
    let (mut recipe, pip) = if files.has("uv.lock") {
        (uv(&lists), "uv pip install -q --python .venv")
    } else if is_poetry {
        (poetry(&lists), ".venv/bin/pip install -q")
    } else {
        (pip(files, &project, &lists)?, ".venv/bin/pip install -q")
    };

    recipe.pip = Some(pip);
    let is_declared = |package| lists.iter().any(|list| list.names(package));
    let hooks = files.read(".pre-commit-config.yaml").unwrap_or_default();
    let requirement = |package: &&str| match version_in_hooks(&hooks, package) {
        Some(version) => format!("{package}=={version}"),
        None => (*package).to_owned(),
    };
    let undeclared: Vec<_> =
        packages.iter().filter(|it| !is_declared(it)).map(requirement).collect();
    recipe
        .setup
        .extend((!undeclared.is_empty()).then(|| format!("{pip} {}", undeclared.join(" "))));
    for Tool { package, gate } in &tools {
        let Some((name, line, has_targets)) = gate else { continue };
        let is_locked = files.has("uv.lock") || files.has("poetry.lock");
        let is_pinned = is_declared(package) && is_locked
            || lists.iter().any(|list| list.pins(package))
            || *package == "ruff" && version_in_hooks(&hooks, package).is_some();
        recipe.gate(
            name,
            format!(".venv/bin/{line}"),
            Standing::blocks_if(is_pinned && *has_targets),
        );
    }
    recipe.gate("test", format!("{ACTIVATE} && python -m pytest"), Standing::Blocks);
    let formats_with_ruff = hooks.contains("ruff-format")
        || at(&project, &["tool", "ruff", "format"]).is_some()
        || files.ci_mentions("ruff format");
    let run = match (packages.contains(&"black"), packages.contains(&"ruff") && formats_with_ruff) {
        (_, true) => Some(".venv/bin/ruff format ."),
        (has_black, _) => has_black.then_some(".venv/bin/black -q ."),
    };
    recipe.fixer = run.map(|run| Formatter { run: run.into(), paths: &["*.py", "*.pyi"] });
    Some(recipe)
}

fn uv(lists: &[List]) -> Recipe {
    let option = |list: &List| match &list.place {
        ListedIn::Extra(name) => Some(format!(" --extra {name}")),
        ListedIn::Group(name) if name != "dev" => Some(format!(" --group {name}")),
        _ => None,
    };
    let mut recipe = Recipe::new("uv", "uv", &["pyproject.toml", "uv.lock", ".python-version"]);
    recipe.setup.push(format!("uv sync{}", lists.iter().filter_map(option).collect::<String>()));
    install_lists(&mut recipe, "uv pip install -q --python .venv", lists, |it| {
        matches!(it, ListedIn::Tox)
    });
    recipe
}

fn poetry(lists: &[List]) -> Recipe {
    let option = |list: &List| match &list.place {
        ListedIn::Extra(name) => Some(format!(" --extras {name}")),
        ListedIn::Group(name) | ListedIn::PoetryGroup(name) => Some(format!(" --with {name}")),
        _ => None,
    };
    let mut recipe = Recipe::new("Poetry", "poetry", &["pyproject.toml", "poetry.lock"]);
    let options: String = lists.iter().filter_map(option).collect();
    recipe.setup.push(format!("python3 -m venv .venv && {ACTIVATE} && poetry install -n{options}"));
    install_lists(&mut recipe, ".venv/bin/pip install -q", lists, |it| matches!(it, ListedIn::Tox));
    recipe
}

fn pip(files: Files<'_>, project: &Table, lists: &[List]) -> Option<Recipe> {
    let is_package = files.has("setup.py")
        || ["project", "build-system"].iter().any(|it| project.contains_key(*it));
    let has_list = files.has("requirements.txt")
        || lists.iter().any(|it| matches!(it.place, ListedIn::File(_)));
    (is_package || has_list).then_some(())?;
    let inputs = ["pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt"];
    let mut recipe = Recipe::new("pip", "python3", &inputs);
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

fn configured_tools(files: Files<'_>, project: &Table) -> Vec<Tool> {
    let table = |name| at(project, &["tool", name]);
    let in_ini =
        |section: &str| ["setup.cfg", "tox.ini"].iter().any(|file| files.mentions(file, section));
    let mut tools = Vec::new();
    let mut add = |package, gate| tools.push(Tool { package, gate });
    if table("ruff").is_some() || files.has_any(&["ruff.toml", ".ruff.toml"]) {
        add("ruff", Some(("lint", "ruff check --no-fix .".into(), true)));
    } else if files.has(".flake8") || in_ini("[flake8]") {
        add("flake8", Some(("lint", "flake8 --extend-exclude .venv".into(), true)));
    }
    if table("mypy").is_some() || files.has_any(&["mypy.ini", ".mypy.ini"]) || in_ini("[mypy]") {
        let has_targets = ["files", "packages", "modules"].iter().any(|key| {
            table("mypy").is_some_and(|it| it.contains_key(*key))
                || ["mypy.ini", ".mypy.ini"]
                    .iter()
                    .any(|file| files.mentions(file, &format!("\n{key} =")))
        });
        let guess = if has_targets {
            ""
        } else if files.has("src") {
            " src"
        } else {
            " ."
        };
        add("mypy", Some(("types", format!("mypy{guess}"), guess != " .")));
    } else if table("pyright").is_some() || files.has("pyrightconfig.json") {
        add("pyright", Some(("types", "pyright --pythonpath .venv/bin/python".into(), false)));
    }
    if table("black").is_some() || files.mentions(".pre-commit-config.yaml", "id: black") {
        add("black", None);
    }
    tools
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
