//! A first `treegate.toml`, from the files that a project has.

use std::fmt::Write;
use std::path::Path;

/// How one kind of project is prepared and tested.
struct Recipe {
    kind: &'static str,
    setup: Option<String>,
    inputs: &'static [&'static str],
    test: Option<String>,
}

/// The kinds of project found at `root`, and the text of a configuration for them.
pub(crate) fn propose(root: &Path) -> (Vec<String>, String) {
    let mut recipes: Vec<_> =
        [cargo, node, python, go].iter().filter_map(|find| find(root)).collect();
    if recipes.iter().all(|recipe| recipe.test.is_none()) {
        recipes.extend(make(root));
    }
    let quoted = |text: &str| toml::Value::from(text).to_string();
    let mut text = String::from(
        "# Paths that a step may not change, in gitignore syntax.\n# protect = [\"tests/**\"]\n",
    );
    let setup: Vec<_> = recipes.iter().filter_map(|recipe| recipe.setup.as_deref()).collect();
    if !setup.is_empty() {
        let inputs: Vec<_> =
            recipes.iter().flat_map(|recipe| recipe.inputs).map(|input| quoted(input)).collect();
        let _ = write!(
            text,
            "\n[worktrees]\n# Gates have no network, so this fetches what they need. It runs in each new\n\
             # worktree, and again when one of the inputs changes.\nsetup = {}\nsetup_inputs = [{}]\n",
            quoted(&setup.join(" && ")),
            inputs.join(", "),
        );
    }
    let tests: Vec<_> =
        recipes.iter().filter_map(|recipe| Some((recipe.kind, recipe.test.as_ref()?))).collect();
    text.push_str("\n# A change lands only if every gate exits 0.\n");
    for (kind, test) in &tests {
        let name = if tests.len() == 1 {
            "test".to_owned()
        } else {
            format!("test-{}", kind.to_lowercase())
        };
        let _ = write!(
            text,
            "[[gate]]\nname = \"{name}\"\nrun = {}\ntimeout = \"10m\"\n\n",
            quoted(test)
        );
    }
    if tests.is_empty() {
        text.push_str("# [[gate]]\n# name = \"test\"\n# run = \"./run-tests.sh\"\n");
    }
    (tests.iter().map(|(kind, _)| (*kind).to_owned()).collect(), format!("{}\n", text.trim_end()))
}

fn read(root: &Path, name: &str) -> Option<String> {
    Some(std::fs::read_to_string(root.join(name)).ok()?.trim_start_matches('\u{feff}').to_owned())
}

fn cargo(root: &Path) -> Option<Recipe> {
    root.join("Cargo.toml").exists().then(|| Recipe {
        kind: "Cargo",
        setup: Some("cargo fetch".into()),
        inputs: &["Cargo.toml", "Cargo.lock"],
        test: Some("cargo test --workspace".into()),
    })
}

fn node(root: &Path) -> Option<Recipe> {
    let package: serde_json::Value = serde_json::from_str(&read(root, "package.json")?).ok()?;
    let has = |name: &str| root.join(name).exists();
    let (kind, setup, inputs): (_, _, &[_]) = if has("pnpm-lock.yaml") {
        ("pnpm", "pnpm install --frozen-lockfile", &["package.json", "pnpm-lock.yaml"])
    } else if has("yarn.lock") {
        let flag = if has(".yarnrc.yml") {
            "yarn install --immutable"
        } else {
            "yarn install --frozen-lockfile"
        };
        ("yarn", flag, &["package.json", "yarn.lock"])
    } else if has("package-lock.json") {
        ("npm", "npm ci", &["package.json", "package-lock.json"])
    } else {
        ("npm", "npm install --no-package-lock", &["package.json"])
    };
    // `npm init` writes a test script that always fails.
    let script =
        package["scripts"]["test"].as_str().filter(|script| !script.contains("no test specified"));
    Some(Recipe {
        kind,
        setup: Some(setup.into()),
        inputs,
        test: script.map(|_| format!("{kind} test")),
    })
}

fn python(root: &Path) -> Option<Recipe> {
    let project = read(root, "pyproject.toml").and_then(|text| text.parse::<toml::Table>().ok());
    let has = |name: &str| root.join(name).exists();
    let table = |path: &[&str]| {
        path.iter().try_fold(project.as_ref()?, |table, key| table.get(*key)?.as_table())
    };
    let names = |path: &[&str]| {
        let wanted = ["test", "tests", "testing", "dev"];
        wanted
            .into_iter()
            .filter(|name| table(path).is_some_and(|table| table.contains_key(*name)))
            .collect::<Vec<_>>()
    };
    let extras = names(&["project", "optional-dependencies"]);
    // Each worktree gets its own environment: a shared or copied one would import another tree's code.
    let test = Some(".venv/bin/python -m pytest".to_owned());
    if has("uv.lock") {
        let extras: String = extras.iter().map(|extra| format!(" --extra {extra}")).collect();
        let setup = format!(
            "uv sync --locked --all-groups{extras} && uv pip install -q --python .venv pytest"
        );
        return Some(Recipe {
            kind: "uv",
            setup: Some(setup),
            inputs: &["pyproject.toml", "uv.lock"],
            test,
        });
    }
    let mut wanted = Vec::new();
    if has("setup.py") || table(&["project"]).or(table(&["build-system"])).is_some() {
        wanted.push(if extras.is_empty() {
            "-e .".to_owned()
        } else {
            format!("-e '.[{}]'", extras.join(","))
        });
    }
    let lists = ["requirements.txt", "requirements-dev.txt", "requirements-test.txt"];
    wanted.extend(lists.iter().filter(|name| has(name)).map(|name| format!("-r {name}")));
    if wanted.is_empty() {
        return None;
    }
    let groups = names(&["dependency-groups"])
        .into_iter()
        .filter_map(|name| table(&["dependency-groups"])?[name].as_array());
    wanted
        .extend(groups.flatten().filter_map(toml::Value::as_str).map(crate::process::shell_quote));
    Some(Recipe {
        kind: "pip",
        setup: Some(format!(
            "python3 -m venv --clear .venv && .venv/bin/pip install -q {} pytest",
            wanted.join(" ")
        )),
        inputs: &["pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt"],
        test,
    })
}

fn go(root: &Path) -> Option<Recipe> {
    root.join("go.mod").exists().then(|| Recipe {
        kind: "Go",
        setup: Some("go mod download".into()),
        inputs: &["go.mod", "go.sum"],
        test: Some("go test ./...".into()),
    })
}

fn make(root: &Path) -> Option<Recipe> {
    let text = ["GNUmakefile", "makefile", "Makefile"].iter().find_map(|name| read(root, name))?;
    let defined = |target: &&str| {
        text.lines().filter_map(|line| line.split_once(':')).any(|(targets, _)| {
            !targets.starts_with(['\t', '#'])
                && targets.split_whitespace().any(|name| name == *target)
        })
    };
    let test = ["test", "check"]
        .into_iter()
        .find(defined)
        .map_or("make".into(), |target| format!("make {target}"));
    Some(Recipe { kind: "Make", setup: None, inputs: &[], test: Some(test) })
}
