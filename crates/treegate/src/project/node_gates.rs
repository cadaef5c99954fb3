//! The gates of packages with a `package.json`.

use super::files::{Files, scalars};
use super::node::Package;
use super::own_commands::{OwnCommand, Toolbox};
use super::reading::{Reading, tamed};
use super::recipe::{Check, Standing, word};
use super::survey::Workspace;

/// The names that scripts have for each gate, the likeliest first.
const LINT: &[&str] = &["lint", "lint:check", "lint:ci"];
const TYPES: &[&str] = &["typecheck", "type-check", "check-types", "check:types", "types"];
const TEST: &[&str] = &["test", "test:ci", "test:run", "test:unit", "test:once"];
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
struct Member<'a> {
    workspace: &'a Workspace<'a>,
    manager: &'a Manager<'a>,
    files: &'a Files<'a>,
    package: Package,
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
    fn run(&self, script: &str) -> String {
        let verb = if script == "test" && self.kind != "bun" { "" } else { "run " };
        format!("{} {verb}{script}", self.program)
    }
}

pub(super) fn of_workspace(workspace: &Workspace<'_>, manager: &Manager<'_>) -> Vec<Check> {
    let member = |files| Member {
        workspace,
        manager,
        files,
        package: Package::read(files).unwrap_or_default(),
    };
    let root = member(&workspace.files);
    let members: Vec<_> = workspace.members.iter().map(member).collect();
    if let Some(gates) = of_task_graph(&root, &members) {
        return gates;
    }
    let mut gates = root.gates();
    if members.is_empty() {
        return gates;
    }

    let graph = &workspace.survey.graph;
    let uses = |user: &Member<'_>, used: &Member<'_>| {
        user.files.folder != used.files.folder
            && graph.declared_by(&user.files.folder).contains(&used.files.folder)
    };
    let is_built = |it: &&Member<'_>| {
        it.package.exports_a_build(it.files) && it.reading("build").objection().is_none()
    };
    let built: Vec<_> = members.iter().filter(is_built).collect();
    // Packages that use each other are built in any order.
    let needs = |user: &Member<'_>| -> Vec<_> {
        built
            .iter()
            .filter(|it| uses(user, it) && !uses(it, user))
            .map(|it| it.files.folder.clone())
            .collect()
    };
    for gate in &mut gates {
        gate.needs = built.iter().map(|it| it.files.folder.clone()).collect();
    }
    for member in &members {
        let mut own = member.gates();
        if built.iter().any(|it| it.files.folder == member.files.folder)
            && own.iter().all(|it| it.name != "build")
        {
            own.insert(0, member.check("build", manager.run("build"), Standing::Blocks));
        }
        gates.extend(own.into_iter().map(|gate| Check { needs: needs(member), ..gate }));
    }
    let known = members.iter().filter(|it| it.package.script("test").is_some());
    let known: Vec<_> = known.map(|it| it.files.folder.clone()).collect();
    let has_tests = r#"grep -s '"test" *:' "$folder/package.json" | grep -qv 'no test specified'"#;
    // The gates that build may have been skipped.
    let mut in_order = built.clone();
    in_order.sort_by_key(|it| graph.declared_by(&it.files.folder).len());
    let build = |it: &&Member<'_>| {
        format!(
            "(cd {} && {}) && ",
            word(&format!("./{}", workspace.way_to(&it.files.folder))),
            manager.run("build")
        )
    };
    let builds: String = in_order.iter().map(build).collect();
    let test = format!(r#"{builds}(cd "$folder" && {})"#, manager.run("test"));
    gates.push(workspace.gate_for_new_packages(&known, has_tests, &test));
    gates
}

/// Turbo and Nx know themselves what a change affects, and skip the rest by their caches.
fn of_task_graph(root: &Member<'_>, members: &[Member<'_>]) -> Option<Vec<Check>> {
    let Member { files, package, manager, .. } = root;
    let turbo = ["turbo.json", "turbo.jsonc"]
        .iter()
        .find_map(|it| files.read(it))
        .filter(|_| package.depends_on("turbo"));
    let nx = files.read("nx.json").filter(|_| package.depends_on("nx"));
    let settings = turbo.as_ref().or(nx.as_ref())?;

    let mut gates = Vec::new();
    for (gate, names) in [("lint", &LINT[..1]), ("types", TYPES), ("test", &TEST[..1])] {
        let is_set = |name: &&str| settings.contains(&format!("\"{name}\""));
        let has_script = |name: &&str| members.iter().any(|it| it.package.script(name).is_some());
        let is_defined = |name: &&&str| match turbo {
            Some(_) => is_set(name) && has_script(name),
            // Its plugins and `project.json` make tasks too.
            None => is_set(name) || has_script(name),
        };
        let Some(task) = names.iter().find(is_defined) else {
            gates.extend(root.gates().into_iter().filter(|it| it.name == gate));
            continue;
        };
        let is_unfit = |it: &&Member<'_>| {
            it.package.script(task).is_some_and(|script| {
                script.contains("no test specified") || it.reading(task).objection().is_some()
            })
        };
        let unfit = members.iter().filter(is_unfit).filter_map(|it| it.package.name());
        let line = match turbo {
            Some(_) => {
                // Turbo would otherwise keep the services' variables from the tasks.
                let mode = if root.workspace.survey.has_database && gate == "test" {
                    " --env-mode=loose"
                } else {
                    ""
                };
                let filters: String =
                    unfit.map(|it| format!(" --filter={}", word(&format!("!{it}")))).collect();
                format!("turbo run {task}{mode}{filters}")
            }
            None => format!(
                "nx run-many -t {task}{}",
                unfit.map(|it| format!(" --exclude={}", word(it))).collect::<String>()
            ),
        };
        let mut run = manager.exec(&line, true);
        // Unless a task depends on those of other packages, turbo keeps its old result when they change.
        if turbo.is_some() && gate != "lint" && !follows_dependencies(files, task) {
            let first = format!(
                r#"{run} --force --output-logs=errors-only --filter="...^[$TREEGATE_BASE]""#
            );
            run = format!("{first} && {run}");
        }
        let mut check = root.check(gate, run, Standing::Blocks);
        let quiet = if turbo.is_some() {
            ("TURBO_TELEMETRY_DISABLED", "1")
        } else {
            ("NX_DAEMON", "false")
        };
        check.env.insert(quiet.0.into(), quiet.1.into());
        gates.push(check);
    }
    Some(gates)
}

/// Whether turbo's `task` waits for one of the packages that it depends on, directly or through another task.
fn follows_dependencies(files: &Files<'_>, task: &str) -> bool {
    let settings = files.yaml("turbo.json");
    let needs = |task: &str| {
        ["tasks", "pipeline"]
            .into_iter()
            .flat_map(|it| scalars(&settings[it][task]["dependsOn"]))
            .collect::<Vec<_>>()
    };
    needs(task).iter().flat_map(|it| needs(it)).chain(needs(task)).any(|it| it.starts_with('^'))
}

impl Member<'_> {
    fn gates(&self) -> Vec<Check> {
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

    fn check(&self, name: &'static str, run: String, standing: Standing) -> Check {
        Check::new(name, &self.files.folder, run, standing)
    }

    fn reading(&self, script: &str) -> Reading {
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
            prefix.extend(self.migration().map(|it| format!("{it} && ")));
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
