//! What a command would do, as far as the project's scripts and tasks tell. Nothing is run.

use std::collections::BTreeSet;

use super::files::Files;
use super::known_commands::{
    DELEGATING_OPTIONS, FORMATTERS, OTHER_RUNNERS, OUTSIDERS, REWRITING_OPTIONS, SERVERS,
    SHELLS_OWN, WAITING_OPTIONS, WRAPPERS,
};
use super::node::Package;
use super::tasks::{self, RUNNERS};
use crate::results::names_a_runner;
use crate::shell;

/// So many scripts are followed from one command.
const MAX_SCRIPTS: usize = 50;

#[derive(Default)]
pub(super) struct Reading {
    /// The commands that run tests.
    pub tests: Vec<String>,
    /// True if it makes tables or fills them.
    pub prepares: bool,
    pub rewrites: bool,
    pub waits: bool,
    pub needs_outside: bool,
    pub may_start_servers: bool,
    /// True if it runs the scripts of other packages.
    pub delegates: bool,
    /// True if a part of it could not be read.
    pub is_unclear: bool,
    /// What it starts. The programs in a package's scripts are left out, since they are that package's own.
    pub programs: BTreeSet<String>,
    scripts: usize,
}

impl Reading {
    pub fn of(files: &Files<'_>, line: &str) -> Self {
        let mut reading = Self::default();
        reading.read(files, line);
        reading
    }

    /// Why it cannot be a gate, if it cannot.
    pub fn objection(&self) -> Option<&'static str> {
        let all = [
            (self.rewrites, "its script rewrites files"),
            (self.needs_outside, "its script needs a browser, a container or the network"),
            (self.waits, "its script does not end by itself"),
        ];
        all.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
    }

    fn read(&mut self, start: &Files<'_>, script: &str) {
        self.scripts += 1;
        if self.scripts > MAX_SCRIPTS {
            self.is_unclear = true;
            return;
        }
        let mut targets = script.split('>').skip(1).filter_map(|it| it.split_whitespace().next());
        self.rewrites |= targets.any(|it| !it.starts_with('/') && start.shares(it));
        let mut files = start.clone();
        for words in shell::commands(&script.replace("\\\n", " ").replace(">&", ">")) {
            let command = unwrapped(&words);
            // A program that only starts another has to be there too.
            let starters = words[..words.len() - command.len()].windows(2);
            self.programs.extend(starters.filter(|it| it[1] == "run").map(|it| it[0].to_owned()));
            match command {
                ["cd", "-"] => files = start.clone(),
                ["cd", folder] => {
                    self.delegates = true;
                    self.is_unclear |= files.within(folder).map(|it| files = it).is_none();
                }
                [] => {}
                command => self.command(&files, command),
            }
            self.needs_outside |=
                words.iter().any(|it| ["--with", "--python", "+nightly"].contains(it));
        }
    }

    fn command(&mut self, files: &Files<'_>, words: &[&str]) {
        let [path, arguments @ ..] = words else { return };
        let program = path.rsplit('/').next().unwrap_or(path);
        let line = [&[program], arguments].concat().join(" ");
        self.note(program, arguments, &line);
        let operand = arguments.iter().copied().find(|it| !it.starts_with('-'));
        match program {
            _ if begins(&line, OUTSIDERS)
                || begins(&line, OTHER_RUNNERS)
                || SHELLS_OWN.contains(&program) => {}
            "npm" | "pnpm" | "yarn" | "bun" => self.package_manager(files, program, arguments),
            "turbo" | "nx" | "lerna" => self.delegates = true,
            "run-s" | "run-p" | "npm-run-all" | "npm-run-all2" | "concurrently" => {
                for name in arguments {
                    self.package_script(files, name.trim_start_matches("npm:"), &[]);
                }
            }
            runner if RUNNERS.contains(&runner) => {
                self.programs.insert(runner.into());
                self.is_unclear |=
                    operand.is_none() || arguments.iter().any(|it| it.starts_with('-'));
                for name in arguments.iter().filter(|it| !it.contains('=')) {
                    self.task(files, runner, name);
                }
            }
            "sh" | "bash" => self.file(files, operand.unwrap_or_default()),
            "mvnw" | "gradlew" | "manage.py" => {}
            _ if path.starts_with("./") && !path.contains("bin/") || path.ends_with(".sh") => {
                self.file(files, path)
            }
            _ => {
                // `setup` makes an environment of only this name.
                let is_elsewhere = path.contains("env/bin/") && !path.contains(".venv/bin/");
                self.is_unclear |= is_elsewhere || program.contains(['$', '{']);
                self.programs.insert(program.into());
            }
        }
    }

    /// Notes what one command does by itself.
    fn note(&mut self, program: &str, arguments: &[&str], line: &str) {
        let has = |options: &[&str]| arguments.iter().any(|it| options.contains(it));
        let is = |programs: &[&str]| programs.contains(&program);
        if SHELLS_OWN.contains(&program) {
            return;
        }
        self.tests
            .extend((names_a_runner(line) || begins(line, OTHER_RUNNERS)).then(|| line.to_owned()));
        let only_checks = has(&["--check", "--check-only", "--diff", "--dry-run", "--no-fix"]);
        self.rewrites |= has(REWRITING_OPTIONS)
            || is(&["prettier", "gofmt", "goimports"]) && has(&["-w"])
            || is(&["jest", "vitest"]) && has(&["-u", "--update"])
            || (begins(line, FORMATTERS) || has(&["makemigrations"])) && !only_checks;
        self.waits |= has(WAITING_OPTIONS)
            || is(&["ava", "tsc", "mocha", "vitest"]) && has(&["-w"])
            || is(&["vitest"]) && has(&["--ui"])
            || begins(line, SERVERS)
            || line == "vite"
            || has(&["runserver"]);
        self.needs_outside |= begins(line, OUTSIDERS);
        self.may_start_servers |=
            is(&["docker", "docker-compose", "pg_ctl", "podman", "service", "systemctl"])
                || has(&["service", "systemctl"]);
        let is_migration = |word: &&str| {
            ["migrat", "seed", "db:"].iter().any(|it| word.contains(it))
                && *word != "makemigrations"
        };
        self.prepares |= begins(
            line,
            &[
                "alembic upgrade",
                "flask db upgrade",
                "createdb",
                "psql",
                "prisma db push",
                "drizzle-kit push",
            ],
        ) || arguments.iter().any(is_migration);
        for (option, plugin) in [("--cov", "pytest-cov"), ("-n", "pytest-xdist")] {
            let uses_it =
                line.contains("pytest") && arguments.iter().any(|it| it.starts_with(option));
            self.programs.extend(uses_it.then(|| plugin.to_owned()));
        }
    }

    fn package_manager(&mut self, files: &Files<'_>, manager: &str, arguments: &[&str]) {
        let own: Vec<_> = arguments.iter().copied().take_while(|it| *it != "--").collect();
        if own.iter().any(|it| DELEGATING_OPTIONS.contains(&it.split('=').next().unwrap_or(it))) {
            self.delegates = true;
            return;
        }
        let is_name = |it: &&str| !it.starts_with('-') && !["run", "run-script"].contains(it);
        let Some(place) = arguments.iter().position(is_name) else {
            self.needs_outside = true;
            return;
        };
        self.programs.insert(manager.into());
        // The others also run the programs of the installed packages.
        if !self.package_script(files, arguments[place], &arguments[place + 1..]) {
            self.is_unclear |= manager == "npm";
            self.command(files, &arguments[place..]);
        }
    }

    /// Returns whether the package has such a script. The `pattern` may end in `*`.
    fn package_script(&mut self, files: &Files<'_>, pattern: &str, arguments: &[&str]) -> bool {
        let Some(package) = Package::read(files) else { return false };
        let fits = |name: &str| {
            name == pattern || pattern.strip_suffix('*').is_some_and(|it| name.starts_with(it))
        };
        let names: Vec<_> = package.script_names().filter(|it| fits(it)).collect();
        let programs = self.programs.clone();
        for name in &names {
            let earlier = self.tests.len();
            let script = |name: &str| package.script(name).unwrap_or_default();
            self.read(files, script(&format!("pre{name}")));
            self.read(files, &format!("{} {}", script(name), arguments.join(" ")));
            self.read(files, script(&format!("post{name}")));
            if name.starts_with("test") && self.tests.len() == earlier {
                self.tests.push(format!("node {name}"));
            }
        }
        self.programs = programs;
        !names.is_empty()
    }

    fn task(&mut self, files: &Files<'_>, runner: &str, name: &str) {
        let Some(task) = tasks::find(files, runner, name).filter(|_| self.scripts <= MAX_SCRIPTS)
        else {
            self.is_unclear = true;
            return;
        };
        self.is_unclear |= task.script.contains("$(") || task.script.contains("{{");
        self.read(files, &task.script);
        for need in &task.needs {
            self.task(files, runner, need);
        }
    }

    fn file(&mut self, files: &Files<'_>, path: &str) {
        let is_for_shell = |text: &String| {
            text.lines().next().is_none_or(|it| !it.starts_with("#!") || it.contains("sh"))
        };
        match files.read(path).filter(is_for_shell) {
            Some(script) => self.read(files, &script),
            None => self.is_unclear = true,
        }
    }
}

/// The command without its variables, and without the programs that only start it.
fn unwrapped<'w>(mut words: &'w [&'w str]) -> &'w [&'w str] {
    loop {
        let line = words.join(" ");
        let wrapper = WRAPPERS.iter().find(|it| begins(&line, &[it]));
        let skipped = match words {
            ["dotenv", ..] => words.iter().position(|it| *it == "--").map_or(1, |it| it + 1),
            ["--extra" | "--group" | "--package" | "--source" | "--reporter", _, ..] => 2,
            [first, ..] if first.contains('=') || first.starts_with('-') => 1,
            _ => wrapper.map_or(0, |it| it.split(' ').count()),
        };
        match skipped {
            0 => return words,
            count => words = &words[count..],
        }
    }
}

/// Whether the `line` is one of the `commands`, with any arguments.
fn begins(line: &str, commands: &[&str]) -> bool {
    commands
        .iter()
        .filter_map(|it| line.strip_prefix(it))
        .any(|rest| rest.is_empty() || rest.starts_with(' '))
}

/// A single command without the options that make it rewrite files or wait. It is `None` if that is not enough.
pub(super) fn tamed(files: &Files<'_>, script: &str) -> Option<String> {
    let is_wild = |word: &&str| REWRITING_OPTIONS.contains(word) || WAITING_OPTIONS.contains(word);
    let tame = script.split_whitespace().filter(|it| !is_wild(it)).collect::<Vec<_>>().join(" ");
    let tame = tame.replace("vue-cli-service lint", "vue-cli-service lint --no-fix");
    let is_single = shell::commands(script).count() == 1;
    let reading = Reading::of(files, &tame);
    // Without `--write`, Prettier only prints the files.
    let is_program =
        !["prettier", "npm", "pnpm", "yarn", "bun", "node"].iter().any(|it| tame.starts_with(it))
            && tame.split(' ').next().is_some_and(|it| !it.contains('='));
    (is_single && is_program && reading.objection().is_none()).then_some(tame)
}
