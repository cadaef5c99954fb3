//! The test command that a project's CI or its task runner has for a package.

use std::collections::BTreeMap;

use super::ci::{Job, Line};
use super::files::Files;
use super::reading::Reading;
use super::recipe::{Check, is_installed};
use super::survey::Survey;
use super::tasks::{self, RUNNERS};

/// CI's settings for these tools are about CI, and not about the project.
const FOR_TOOLS: &[&str] = &[
    "ACTIONS_",
    "CARGO_",
    "FORCE_COLOR",
    "GH_",
    "GITHUB_",
    "GO",
    "GRADLE_",
    "MAVEN_",
    "NODE_OPTIONS",
    "NPM_",
    "PATH",
    "PIP_",
    "POETRY_",
    "RUST",
    "UV_",
];

const CHOOSING_OPTIONS: &[&str] = &[
    "-k",
    "-m",
    "-p",
    "-run",
    "-short",
    "--bins",
    "--doc",
    "--grep",
    "--lib",
    "--package",
    "--project",
    "--tag",
    "--test",
    "--tests",
];

/// How to tell one language's tests from another's, and what its `setup` provides.
pub(super) struct Toolbox<'a> {
    /// A command that runs its tests has one of these words.
    pub runners: &'a [&'a str],
    /// Whether `setup` installs a program or a plugin. It is `None` for one that is not the language's own business.
    pub provides: &'a dyn Fn(&str) -> Option<bool>,
    /// True if the usual command runs all the tests, so that several lines in CI are only variants of it.
    pub has_one_way: bool,
}

/// What stands in for the usual command.
#[derive(Default)]
pub(super) struct OwnCommand {
    pub run: Option<String>,
    pub env: BTreeMap<String, String>,
    /// True if it may run only some of the tests.
    is_part: bool,
    /// True if CI runs the tests without the database that the gates will have.
    pub needs_no_database: bool,
}

impl OwnCommand {
    /// CI's comes first, since that has to pass on a fresh machine.
    pub fn find(survey: &Survey<'_>, files: &Files<'_>, toolbox: &Toolbox<'_>) -> Self {
        let has_browser = |job: &&Job| {
            job.lines
                .iter()
                .any(|it| ["playwright", "cypress"].iter().any(|name| it.text.contains(name)))
        };
        let jobs = survey.jobs.iter().filter(|it| !has_browser(it));
        let mut all: Vec<_> = jobs.filter_map(|job| of_job(job, files, toolbox)).collect();
        let found = match all.iter().position(|it| it.run.is_some() && !it.is_part) {
            Some(whole) => all.swap_remove(whole),
            None => Self::together(all),
        };
        Self {
            run: found.run.or_else(|| of_task_runner(files, toolbox)),
            needs_no_database: found.needs_no_database
                && survey.has_database
                && !found.env.contains_key("DATABASE_URL"),
            ..found
        }
    }

    /// The commands of all the `jobs`, or else none, since one alone would leave tests out.
    fn together(jobs: Vec<Self>) -> Self {
        let mut lines = Vec::new();
        for line in jobs.iter().map(|it| it.run.as_deref()) {
            lines.extend((!lines.contains(&line)).then_some(line));
        }
        let lines: Option<Vec<_>> = lines.into_iter().collect();
        let needs_no_database = !jobs.is_empty() && jobs.iter().all(|it| it.needs_no_database);
        let run = lines.filter(|it| !it.is_empty()).map(|it| it.join(" && "));
        Self {
            run,
            env: jobs.into_iter().rev().flat_map(|it| it.env).collect(),
            is_part: false,
            needs_no_database,
        }
    }

    /// Gives the `gate` this command, after the `prefix`, and these variables.
    pub fn apply(self, mut gate: Check, prefix: &str) -> Check {
        gate.env.extend(self.env);
        // Many projects test on SQLite unless this is set.
        let unset = if self.needs_no_database { "unset DATABASE_URL && " } else { "" };
        gate.run = [unset, prefix, &self.run.unwrap_or(gate.run)].concat();
        gate
    }
}

/// It is `None` if the job does not test this package.
fn of_job(job: &Job, files: &Files<'_>, toolbox: &Toolbox<'_>) -> Option<OwnCommand> {
    let lines = job.lines.iter().filter(|it| it.dir == files.folder);
    let mut lines: Vec<_> = lines.map(|line| (line, Reading::of(files, &line.text))).collect();
    let needs_no_database = !job.may_have_database
        && job.lines.iter().all(|it| !Reading::of(files, &it.text).may_start_servers);
    let is_test = |(_, reading): &(&Line, Reading)| toolbox.runs_tests(reading);
    lines.truncate(lines.iter().rposition(is_test)? + 1);
    let sets_up = |line: &Line| line.text.starts_with("export ") || new_folders(line).is_some();
    lines.retain(|it| is_test(it) || it.1.prepares || sets_up(it.0));

    let is_usable = |(line, reading): &(&Line, Reading)| line.is_plain && toolbox.can_run(reading);
    let has_variants = toolbox.has_one_way && lines.iter().filter(|it| is_test(it)).count() > 1;
    let is_whole = lines.iter().all(is_usable) && !has_variants;
    let text =
        |line: &Line| new_folders(line).map_or(line.text.clone(), |it| format!("mkdir -p {it}"));
    let texts: Vec<_> = lines.iter().map(|(line, _)| text(line)).collect();
    let mut env: BTreeMap<_, _> = lines.iter().flat_map(|(line, _)| line.env.clone()).collect();
    let is_wanted = is_whole || !job.services.is_empty();
    env.retain(|name, _| {
        is_wanted && !FOR_TOOLS.iter().any(|it| name.starts_with(it) && !name.starts_with("GOOGLE"))
    });
    let mut tests = lines.iter().filter(|it| is_test(it));
    let is_part = tests.all(|(line, it)| {
        line.text.contains("test:") || it.tests.iter().all(|it| chooses_tests(files, it))
    });
    Some(OwnCommand { run: is_whole.then(|| texts.join(" && ")), env, is_part, needs_no_database })
}

/// Whether a runner's `command` names some of the tests.
fn chooses_tests(files: &Files<'_>, command: &str) -> bool {
    let names_part = |word: &str| {
        let path = word.trim_start_matches("./").trim_end_matches(['.', '/']);
        !["", "src", "test", "tests"].contains(&path) && files.has(path)
    };
    command.split(' ').skip(1).any(|word| CHOOSING_OPTIONS.contains(&word) || names_part(word))
}

/// The folders inside the project that the `line` makes. Tests often need one that git ignores.
fn new_folders(line: &Line) -> Option<&str> {
    let folders = line.text.strip_prefix("mkdir ")?.trim_start_matches("-p ");
    let is_inside = |it: &str| {
        it.starts_with(char::is_alphanumeric)
            && it.chars().all(|it| it.is_alphanumeric() || "/_-.".contains(it))
    };
    folders.split(' ').all(is_inside).then_some(folders)
}

fn of_task_runner(files: &Files<'_>, toolbox: &Toolbox<'_>) -> Option<String> {
    let lines = RUNNERS
        .iter()
        .filter(|it| tasks::find(files, it, "test").is_some())
        .map(|it| format!("{it} test"));
    lines.into_iter().find(|line| {
        let reading = Reading::of(files, line);
        toolbox.runs_tests(&reading) && toolbox.can_run(&reading)
    })
}

impl Toolbox<'_> {
    fn runs_tests(&self, reading: &Reading) -> bool {
        let mut words = reading.tests.iter().flat_map(|it| it.split([' ', '/']));
        words.any(|word| self.runners.contains(&word))
    }

    fn can_run(&self, reading: &Reading) -> bool {
        let is_there =
            |program: &String| (self.provides)(program).unwrap_or_else(|| is_installed(program));
        let is_own = !reading.delegates && !reading.is_unclear;
        is_own && reading.objection().is_none() && reading.programs.iter().all(is_there)
    }
}
