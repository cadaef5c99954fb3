//! The gates of one package with a `package.json`.

use super::files::Files;
use super::node::Package;
use super::own_commands::{OwnCommand, Toolbox};
use super::reading::{Reading, tamed};
use super::recipe::{Check, Standing};
use super::survey::Workspace;

/// The names that scripts have for each gate, the likeliest first.
pub(super) const LINT: &[&str] = &["lint", "lint:check", "lint:ci"];
pub(super) const TYPES: &[&str] =
    &["typecheck", "type-check", "check-types", "check:types", "types"];
pub(super) const TEST: &[&str] = &["test", "test:ci", "test:run", "test:unit", "test:once"];
const MIGRATE: &[&str] =
    &["db:migrate", "migrate", "migrate:latest", "migrate:up", "migration:run", "db:push"];

const RUNNERS: &[&str] = &[
    "node",
    "bun",
    "jest",
    "vitest",
    "mocha",
    "ava",
    "tap",
    "tape",
    "uvu",
    "jasmine",
    "react-scripts",
];

/// A workspace's package manager.
pub(super) struct Manager<'a> {
    pub kind: &'static str,
    /// The command that starts it.
    pub program: String,
    pub has_bin_folder: bool,
    pub root: &'a Package,
}

/// One package, whose gates are wanted.
pub(super) struct Member<'a> {
    pub workspace: &'a Workspace<'a>,
    pub manager: &'a Manager<'a>,
    pub files: &'a Files<'a>,
    pub package: Package,
}

impl Manager<'_> {
    /// Runs the program of an installed package. A member's may be in its own folder or in the root's.
    pub fn exec(&self, line: &str, is_at_root: bool) -> String {
        match self.kind {
            _ if is_at_root && self.has_bin_folder => format!("node_modules/.bin/{line}"),
            "npm" => format!("npm exec --no -- {line}"),
            "pnpm" => format!("{} exec {line}", self.program),
            _ => format!("{} run {line}", self.program),
        }
    }

    /// `bun test` is bun's own runner, and not the script.
    pub fn run(&self, script: &str) -> String {
        let verb = if script == "test" && self.kind != "bun" { "" } else { "run " };
        format!("{} {verb}{script}", self.program)
    }
}

impl Member<'_> {
    pub fn gates(&self) -> Vec<Check> {
        let files = self.files;
        let lint = self.checker(
            "lint",
            LINT,
            ("eslint", "eslint ."),
            files.has_any(&["eslint.config.", ".eslintrc"]),
        );
        // With references alone, `tsc --noEmit` checks nothing.
        let has_sources =
            files.has("tsconfig.json") && !files.mentions("tsconfig.json", "\"references\"");
        let is_whole_workspace = self.is_root() && !self.workspace.members.is_empty();
        let types = self.checker(
            "types",
            TYPES,
            ("typescript", "tsc --noEmit"),
            has_sources && !is_whole_workspace,
        );
        let test = self.test();
        let is_judged =
            [&types, &test].into_iter().flatten().any(|it| it.standing == Standing::Blocks);
        match self.build().filter(|_| !is_judged) {
            Some(build) => [lint, Some(build), test],
            None => [lint, types, test],
        }
        .into_iter()
        .flatten()
        .collect()
    }

    fn is_root(&self) -> bool {
        self.files.folder == *self.workspace.folder()
    }

    pub fn check(&self, name: &'static str, run: String, standing: Standing) -> Check {
        Check::new(name, &self.files.folder, run, standing)
    }

    pub fn reading(&self, script: &str) -> Reading {
        Reading::of(self.files, &format!("npm run {script}"))
    }

    fn has_tool(&self, name: &str) -> bool {
        self.package.depends_on(name) || self.manager.root.depends_on(name)
    }

    /// The gate for the first of the scripts with these `names` that can be one. A script that only runs those of other packages is passed over.
    fn of_script(&self, gate: &'static str, names: &[&str]) -> Option<Check> {
        let is_own = |name: &&&str| {
            // `npm init` writes a test script that always fails.
            self.package.script(name).is_some_and(|it| !it.contains("no test specified"))
                && !self.is_delegated(name)
        };
        let first = names.iter().find(is_own)?;
        if let Some(name) =
            names.iter().filter(is_own).find(|it| self.reading(it).objection().is_none())
        {
            let is_stale =
                gate != "test" && names_missing_folder(self.files, self.package.script(name)?);
            let standing = if is_stale {
                Standing::Off("its script names a folder that is not there")
            } else {
                Standing::Blocks
            };
            return Some(self.check(gate, self.manager.run(name), standing));
        }
        let reading = self.reading(first);
        Some(match tamed(self.files, self.package.script(first)?) {
            // What the script would have mended by itself may be there now.
            Some(line) => self.check(
                gate,
                self.manager.exec(&line, self.is_root()),
                Standing::blocks_if(!reading.rewrites),
            ),
            None => self.check(gate, self.manager.run(first), Standing::Off(reading.objection()?)),
        })
    }

    fn is_delegated(&self, script: &str) -> bool {
        let has_others = self
            .workspace
            .survey
            .folders()
            .iter()
            .any(|it| *it != self.files.folder && it.is_within(&self.files.folder));
        let reading = self.reading(script);
        (has_others || !self.workspace.members.is_empty())
            && self.is_root()
            && reading.delegates
            && reading.tests.iter().all(|it| it.starts_with("node test"))
    }

    fn checker(
        &self,
        gate: &'static str,
        names: &[&str],
        (tool, line): (&str, &str),
        is_configured: bool,
    ) -> Option<Check> {
        let program = line.split(' ').next().unwrap_or_default();
        match names.iter().find(|name| self.package.script(name).is_some()) {
            Some(name) if self.package.test_runs(name, program) => None,
            Some(_) => self.of_script(gate, names),
            None if is_configured
                && self.has_tool(tool)
                && !self.package.test_runs("", program) =>
            {
                let is_sure = !self.package.scripts_mention(program) && self.files.folder.is_root();
                Some(self.check(
                    gate,
                    self.manager.exec(line, self.is_root()),
                    Standing::blocks_if(is_sure),
                ))
            }
            None => None,
        }
    }

    /// A front end often has no other check than that it can be built.
    fn build(&self) -> Option<Check> {
        let script = self.package.script("build")?;
        let is_offline = ["tsc", "vite build"].iter().any(|it| script.contains(it));
        let is_fit = is_offline
            && !self.is_delegated("build")
            && self.reading("build").objection().is_none();
        is_fit.then(|| self.check("build", self.manager.run("build"), Standing::Blocks))
    }

    fn test(&self) -> Option<Check> {
        let Self { package, manager, files, workspace } = self;
        let is_bun_test = |it: crate::path::RepoPath| {
            [".test.", "_test."].iter().any(|part| it.to_string().contains(part))
        };
        let has_bun_tests = || {
            manager.kind == "bun"
                && (!self.is_root() || workspace.members.is_empty())
                && files.walk().any(is_bun_test)
        };
        let whole = self.of_script("test", TEST);
        let gate = whole.clone().filter(Check::runs).or_else(|| self.own_part_of_test()).or(whole);
        let mut gate = gate.or_else(|| {
            has_bun_tests().then(|| self.check("test", "bun test".into(), Standing::Blocks))
        })?;

        let provides = |program: &str| self.has_tool(program).then_some(true);
        let mut own = OwnCommand::find(
            workspace.survey,
            files,
            &Toolbox { runners: RUNNERS, provides: &provides, has_one_way: false },
        );
        let is_usual = own.run.as_ref().is_none_or(|it| {
            ["test", "run test"].contains(&it.split_once(' ').map_or("", |it| it.1))
        });
        // An audit after the tests asks the registry, and judges the dependencies and not the change.
        let audits =
            |script: &str| script.split_whitespace().any(|word| word == "aud" || word == "audit");
        if gate.run == "npm test" && package.script("posttest").is_some_and(audits) {
            let first =
                if package.script("pretest").is_some() { "npm run pretest && " } else { "" };
            gate.run = format!("{first}npm test --ignore-scripts");
        }
        let mut prefix = String::new();
        // Old versions of the coverage tool nyc can only write in the home folder.
        if package.major_version("nyc").is_some_and(|major| major < 12) {
            prefix += "export HOME=$TMPDIR && ";
        }
        if is_usual {
            let migration = self.migration().filter(|_| !own.needs_no_database);
            prefix.extend(migration.map(|it| format!("{it} && ")));
        } else {
            gate.standing = Standing::Blocks;
        }
        // Without this, these wait for a key.
        if ["react-scripts", "craco"].iter().any(|it| package.scripts_mention(it)) {
            gate.env.insert("CI".into(), "true".into());
        }
        own.run.take_if(|_| is_usual);
        Some(own.apply(gate, &prefix))
    }

    /// The test script without its commands that rewrite files, and without those that only start other packages' tests.
    fn own_part_of_test(&self) -> Option<Check> {
        let scripts = [self.package.script("pretest"), Some(self.package.script("test")?)];
        let parts = scripts.into_iter().flatten().flat_map(|it| it.split("&&")).map(str::trim);
        let mut own = Vec::new();
        for part in parts {
            let reading = Reading::of(self.files, part);
            if part.contains("cd ") || reading.waits || reading.needs_outside {
                return None;
            }
            own.extend((!reading.rewrites && !reading.delegates).then_some(part));
        }
        let last = self.package.script("test")?.rsplit("&&").next()?;
        let has_lost_tests = Reading::of(self.files, last).rewrites;
        let root = self.workspace.files.seen_from(&self.files.folder, "node_modules/.bin:");
        let root = if self.is_root() { String::new() } else { format!("$PWD/{root}") };
        let run =
            format!(r#"export PATH="$PWD/node_modules/.bin:{root}$PATH" && {}"#, own.join(" && "));
        let is_fit = !own.is_empty() && !has_lost_tests && !run.contains("no test specified");
        is_fit.then(|| self.check("test", run, Standing::Blocks))
    }

    /// The command that makes the tables, if the tests do not and their database starts without any.
    fn migration(&self) -> Option<String> {
        if !self.workspace.survey.has_database || self.reading("test").prepares {
            return None;
        } else if self.files.has("prisma/migrations") && self.has_tool("prisma") {
            return Some(self.manager.exec("prisma migrate deploy", self.is_root()));
        }
        let is_fit = |name: &&&str| {
            self.package.script(name).is_some() && self.reading(name).objection().is_none()
        };
        MIGRATE.iter().find(is_fit).map(|name| self.manager.run(name))
    }
}

/// A script that names a missing folder is out of use.
fn names_missing_folder(files: &Files<'_>, script: &str) -> bool {
    let is_name = |it: &str| it.chars().all(|it| it.is_alphanumeric() || it == '_');
    let words = script.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
    words
        .filter_map(|it| it.split_once('/'))
        .any(|(folder, _)| is_name(folder) && folder != "node_modules" && !files.has(folder))
}
