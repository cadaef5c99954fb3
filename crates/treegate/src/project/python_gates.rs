//! The gates of a Python package.

use toml::Table;

use super::files::Files;
use super::own_commands::{OwnCommand, Toolbox};
use super::recipe::{Check, Standing, word};
use super::requirements::at;
use super::survey::Workspace;
use crate::path::RepoPath;

/// These count only if `setup` installs them. One on `PATH` would lack the project's packages.
const OWN_TOOLS: &[&str] = &[
    "alembic",
    "coverage",
    "flake8",
    "flask",
    "mypy",
    "pytest",
    "pytest-cov",
    "pytest-xdist",
    "ruff",
];

/// A linter, type checker or formatter that the project has settings for.
pub(super) struct Tool {
    pub package: &'static str,
    /// The gate's name and line, and whether the project says which files to check.
    pub gate: Option<(&'static str, String, bool)>,
}

/// What runs a package's tests, unless the project has a command of its own.
#[derive(PartialEq)]
pub(super) enum Runner {
    Pytest,
    /// Django's own, through the `manage.py` at this path.
    Django(String),
}

impl Runner {
    /// `has_pytest` is true if the project asks for that.
    pub fn of(files: &Files<'_>, has_pytest: bool) -> Self {
        let inner = files.names().into_iter().map(|it| format!("{it}/manage.py"));
        let mut scripts = ["manage.py".to_owned()]
            .into_iter()
            .chain(inner.filter(|it| !it.contains("example") && !it.contains("demo")));
        scripts
            .find(|it| !has_pytest && files.mentions(it, "django"))
            .map_or(Self::Pytest, Self::Django)
    }
}

/// Whether the folder has tests that are in none of the `others`.
pub(super) fn has_tests(files: &Files<'_>, others: &[RepoPath]) -> bool {
    files.walk().any(|it| has_tests_name(&it) && !others.iter().any(|other| it.is_within(other)))
}

fn has_tests_name(path: &RepoPath) -> bool {
    let name = path.name();
    name.ends_with(b".py")
        && (name.starts_with(b"test_") || name.ends_with(b"_test.py") || name == b"tests.py")
}

/// `is_installed` tells whether `setup` installs a package. The tests in the `others` have gates of their own.
pub(super) fn test(
    (workspace, files): (&Workspace<'_>, &Files<'_>),
    runner: &Runner,
    others: &[RepoPath],
    is_installed: &dyn Fn(&str) -> bool,
) -> Check {
    let mut run = match runner {
        Runner::Pytest => {
            let ignored: String = others
                .iter()
                .map(|it| format!(" --ignore={}", word(&workspace.way_to(it))))
                .collect();
            // Pytest does not look for a file of this name.
            let is_alone = || {
                files.walk().all(|it| !has_tests_name(&it) || it == files.folder.join("tests.py"))
            };
            let file = if files.has("tests.py") && is_alone() { " tests.py" } else { "" };
            format!("python -m pytest{ignored}{file}")
        }
        Runner::Django(script) => match script.rsplit_once('/') {
            Some((folder, _)) => {
                format!("cd {} && python manage.py test --noinput", word(&format!("./{folder}")))
            }
            None => "python manage.py test --noinput".into(),
        },
    };
    let provides = |program: &str| {
        let is_there = is_installed(program)
            || ["python", "python3", "unittest", "django-admin"].contains(&program);
        (is_there || OWN_TOOLS.contains(&program)).then_some(is_there)
    };
    let toolbox = Toolbox {
        runners: &["pytest", "unittest", "manage.py", "django", "django-admin"],
        provides: &provides,
        has_one_way: false,
    };
    let mut own = OwnCommand::find(workspace.survey, files, &toolbox);
    if workspace.survey.has_database
        && !own.needs_no_database
        && files.has("alembic.ini")
        && is_installed("alembic")
    {
        // As a module it finds the project's own code, but a folder of that name would hide it.
        let python = if files.has("alembic/__init__.py") { "" } else { "python -m " };
        run.insert_str(0, &format!("{python}alembic upgrade head && "));
    }
    own.run.take_if(|_| !others.is_empty());
    if !workspace.files.has("uv.lock") {
        // The environment is not uv's, and it is active already.
        own.run.take_if(|it| it.contains("uv run -"));
        own.run = own.run.map(|it| it.replace("uv run ", ""));
    } else if own.run.is_some() {
        // It would install again, without a network.
        own.env.insert("UV_NO_SYNC".into(), "1".into());
    }
    let activate =
        format!(". {} && ", workspace.files.seen_from(&files.folder, ".venv/bin/activate"));
    own.apply(Check::new("test", &files.folder, run, Standing::Blocks), &activate)
}

pub(super) fn configured_tools(files: &Files<'_>, project: &Table) -> Vec<Tool> {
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
            // With `**`, mypy finds each file twice.
            table("mypy")
                .and_then(|it| it.get(*key))
                .is_some_and(|it| !it.to_string().ends_with("**\""))
                || ["mypy.ini", ".mypy.ini"]
                    .iter()
                    .any(|file| files.mentions(file, &format!("\n{key} =")))
        });
        let name = at(project, &["project"]).and_then(|it| it.get("name")?.as_str());
        let own_folder = name
            .map(|it| it.replace('-', "_"))
            .filter(|it| files.has(&format!("{it}/__init__.py")));
        let (line, is_sure) = match own_folder {
            _ if has_targets => ("mypy".into(), true),
            _ if files.has("src") => ("mypy src".into(), true),
            folder => (format!("mypy {}", word(folder.as_deref().unwrap_or("."))), false),
        };
        add("mypy", Some(("types", line, is_sure)));
    } else if table("pyright").is_some() || files.has("pyrightconfig.json") {
        add("pyright", Some(("types", "pyright --pythonpath .venv/bin/python".into(), false)));
    }
    if table("black").is_some() || files.mentions(".pre-commit-config.yaml", "id: black") {
        add("black", None);
    }
    tools
}
