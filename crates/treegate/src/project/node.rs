//! Projects with a `package.json`.

use serde_json::Value;

use super::{Files, Formatter, Recipe, Standing, fetched_on_first_use, is_installed};

/// A project's `package.json`.
pub(super) struct Package(Value);

impl Package {
    pub fn read(files: Files<'_>) -> Option<Self> {
        serde_json::from_str(&files.read("package.json")?).ok().map(Self)
    }

    pub fn has_key(&self, key: &str) -> bool {
        !self.0[key].is_null()
    }

    pub fn depends_on(&self, name: &str) -> bool {
        ["dependencies", "devDependencies"].iter().any(|table| !self.0[table][name].is_null())
    }

    /// The major version that it asks for of a tool in `devDependencies`.
    fn major_version(&self, name: &str) -> Option<u32> {
        let range = self.0["devDependencies"][name].as_str()?;
        range.trim_start_matches(['^', '~']).split('.').next()?.parse().ok()
    }

    fn script(&self, name: &str) -> Option<&str> {
        self.0["scripts"][name].as_str()
    }

    /// Whether `test` runs the script called `name`, or the `program`, already.
    fn test_runs(&self, name: &str, program: &str) -> bool {
        let lines = ["pretest", "test", "posttest"].iter().filter_map(|it| self.script(it));
        let called = lines.flat_map(str::split_whitespace);
        called.into_iter().any(|word| word == name || word == program)
    }
}

pub(super) fn find(files: Files<'_>) -> Option<Recipe> {
    let package = Package::read(files)?;
    let pinned = package.0["packageManager"].as_str().and_then(|it| it.split('@').next());
    let uses = |name, lock| pinned == Some(name) || pinned.is_none() && files.has(lock);
    let (kind, install) = if uses("pnpm", "pnpm-lock.yaml") {
        ("pnpm", if files.has("pnpm-lock.yaml") { "install --frozen-lockfile" } else { "install" })
    } else if uses("yarn", "yarn.lock") {
        (
            "yarn",
            if files.has(".yarnrc.yml") {
                "install --immutable"
            } else {
                "install --frozen-lockfile"
            },
        )
    } else if files.has("package-lock.json") || files.has("npm-shrinkwrap.json") {
        ("npm", "ci")
    } else {
        ("npm", "install --no-package-lock")
    };
    let through_corepack = pinned.is_some() && !is_installed(kind) && is_installed("corepack");
    let manager = if through_corepack { format!("corepack {kind}") } else { kind.to_owned() };
    let inputs = ["package.json", "pnpm-workspace.yaml", ".npmrc"];
    let inputs = inputs.into_iter().filter(|name| files.has(name)).collect::<Vec<_>>();
    let mut recipe = Recipe::new(kind, if through_corepack { "corepack" } else { kind }, &inputs);
    recipe.setup.push(format!("{manager} {install}"));
    if pinned.is_some_and(|name| name != "npm") {
        recipe.advice.push(fetched_on_first_use(&format!("the {kind} that package.json names")));
    }

    let linter = (
        ["lint"].as_slice(),
        "eslint",
        "eslint .",
        files.has_any(&["eslint.config.", ".eslintrc"]),
    );
    let names = ["typecheck", "type-check", "check-types", "types"];
    let checker = (names.as_slice(), "typescript", "tsc --noEmit", files.has("tsconfig.json"));
    for (gate, (scripts, dependency, line, is_configured)) in [("lint", linter), ("types", checker)]
    {
        let program = line.split(' ').next().unwrap_or_default();
        match scripts.iter().find_map(|name| Some((*name, package.script(name)?))) {
            Some((name, _)) if package.test_runs(name, program) => {}
            Some((name, script)) => {
                recipe.gate(gate, format!("{manager} run {name}"), standing(files, script))
            }
            None if is_configured
                && package.depends_on(dependency)
                && !package.test_runs("", program) =>
            {
                let is_in_a_script = package.0["scripts"].to_string().contains(program);
                let standing = Standing::blocks_if(!is_in_a_script);
                recipe.gate(gate, format!("node_modules/.bin/{line}"), standing);
            }
            None => {}
        }
    }
    // `npm init` writes a test script that always fails.
    if package.script("test").is_some_and(|script| !script.contains("no test specified")) {
        // Old versions of the coverage tool nyc can only write in the home folder.
        let has_old_nyc = package.major_version("nyc").is_some_and(|major| major < 12);
        let home = if has_old_nyc { "export HOME=$TMPDIR && " } else { "" };
        recipe.gate("test", format!("{home}{}", test_line(&package, &manager)), Standing::Blocks);
    }
    let has_prettier = package.has_key("prettier")
        || files.has_any(&[".prettierrc", "prettier.config."])
        || package.0["scripts"].to_string().contains("prettier");
    let run = if package.depends_on("prettier") && has_prettier {
        Some("node_modules/.bin/prettier --write .")
    } else {
        package.depends_on("@biomejs/biome").then_some("node_modules/.bin/biome format --write .")
    };
    recipe.fixer = run.map(|run| Formatter { run: run.into(), paths: &[] });
    Some(recipe)
}

/// An audit after the tests asks the registry, and judges the dependencies and not the change.
fn test_line(package: &Package, manager: &str) -> String {
    let audits =
        |script: &str| script.split_whitespace().any(|word| word == "aud" || word == "audit");
    match (
        package.script("posttest").is_some_and(audits) && manager == "npm",
        package.script("pretest"),
    ) {
        (false, _) => format!("{manager} test"),
        (true, Some(_)) => "npm run pretest && npm test --ignore-scripts".to_owned(),
        (true, None) => "npm test --ignore-scripts".to_owned(),
    }
}

/// A script that rewrites files cannot be a gate, and one that names a missing folder is out of use.
fn standing(files: Files<'_>, script: &str) -> Standing {
    let mut words = script.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
    let is_missing = |word: &str| {
        let is_name = |it: &str| it.chars().all(|it| it.is_alphanumeric() || it == '_');
        word.split_once('/').is_some_and(|(folder, _)| is_name(folder) && !files.has(folder))
    };
    match words.find(|word| ["--fix", "--write"].contains(word) || is_missing(word)) {
        Some(flag) if flag.starts_with('-') => Standing::Warns,
        Some(_) => Standing::Off("its script names a folder that is not there"),
        None => Standing::Blocks,
    }
}
