//! Where a Python project lists what its tests and its linters need.

use toml::{Table, Value};

use super::files::{Files, strings};

const FOR_TESTS: &[&str] = &["test", "tests", "testing"];
const FOR_CHECKS: &[&str] = &["lint", "linting", "typing", "types", "mypy"];
const FOR_ALL_WORK: &[&str] = &["dev", "develop", "development", "local"];

/// One list of requirements.
pub(super) struct List {
    pub place: ListedIn,
    /// What it is for, in the project's word.
    purpose: String,
    pub entries: Vec<String>,
}

pub(super) enum ListedIn {
    Extra(String),
    Group(String),
    PoetryGroup(String),
    File(String),
    Tox,
}

impl List {
    pub fn names(&self, package: &str) -> bool {
        self.entry(package).is_some()
    }

    pub fn pins(&self, package: &str) -> bool {
        self.entry(package).is_some_and(|entry| entry.contains("==") || entry.contains("~="))
    }

    fn entry(&self, package: &str) -> Option<&String> {
        let name = |entry: &str| {
            entry
                .split(|it: char| !it.is_alphanumeric() && !"-_.".contains(it))
                .next()
                .map(str::to_lowercase)
        };
        self.entries.iter().find(|entry| name(entry).as_deref() == Some(package))
    }
}

/// The lists to install. One for development in general, which can be large, is among them only
/// if it has one of the `tools` that the others lack, or if there is no list for the tests.
pub(super) fn wanted(files: &Files<'_>, project: &Table, tools: &[&str]) -> Vec<List> {
    let is_for = |purposes: &[&str], list: &List| purposes.contains(&list.purpose.as_str());
    let (mut chosen, others): (Vec<_>, Vec<_>) = all(files, project)
        .into_iter()
        .partition(|it| is_for(FOR_TESTS, it) || is_for(FOR_CHECKS, it));
    let has_tests = chosen.iter().any(|list| is_for(FOR_TESTS, list));
    for list in others.into_iter().filter(|list| is_for(FOR_ALL_WORK, list)) {
        let adds = |tool: &&str| list.names(tool) && !chosen.iter().any(|it| it.names(tool));
        if !has_tests || tools.iter().any(adds) {
            chosen.push(list);
        }
    }
    if !has_tests && !chosen.iter().any(|list| list.names("pytest")) {
        let entries = ini_list(&files.read("tox.ini").unwrap_or_default(), "testenv", "deps");
        // A line with a colon or a brace holds only for some of tox's environments.
        let entries =
            entries.into_iter().filter(|it| !it.contains([':', '{', '#']) && !it.starts_with('-'));
        chosen.push(List {
            place: ListedIn::Tox,
            purpose: "test".into(),
            entries: entries.collect(),
        });
    }
    chosen
}

/// What the package needs in order to run at all.
pub(super) fn basic(files: &Files<'_>, project: &Table) -> List {
    let mut entries = strings(at(project, &["project"]).and_then(|it| it.get("dependencies")));
    entries.extend(
        at(project, &["tool", "poetry", "dependencies"]).into_iter().flat_map(Table::keys).cloned(),
    );
    for name in ["requirements.txt", "requirements/base.txt"] {
        entries.extend(files.read(name).unwrap_or_default().lines().map(|it| it.trim().to_owned()));
    }
    List { place: ListedIn::File("requirements.txt".into()), purpose: String::new(), entries }
}

pub(super) fn at<'a>(project: &'a Table, path: &[&str]) -> Option<&'a Table> {
    path.iter().try_fold(project, |table, key| table.get(*key)?.as_table())
}

fn all(files: &Files<'_>, project: &Table) -> Vec<List> {
    let mut lists = Vec::new();
    let mut add = |place, purpose: &str, entries| {
        lists.push(List { place, purpose: purpose.into(), entries })
    };
    let groups = at(project, &["dependency-groups"]);
    let empty = Table::new();
    for (name, value) in at(project, &["project", "optional-dependencies"]).into_iter().flatten() {
        add(ListedIn::Extra(name.clone()), name, entries(value, &empty, 0));
    }
    for (name, value) in groups.into_iter().flatten() {
        add(ListedIn::Group(name.clone()), name, entries(value, groups.unwrap_or(&empty), 0));
    }
    if let Some(value) = at(project, &["tool", "uv"]).and_then(|uv| uv.get("dev-dependencies")) {
        add(ListedIn::Group("dev".into()), "dev", entries(value, &empty, 0));
    }
    let keys = |path: &[&str]| {
        at(project, path).into_iter().flat_map(Table::keys).cloned().collect::<Vec<_>>()
    };
    for name in keys(&["tool", "poetry", "group"]) {
        add(
            ListedIn::PoetryGroup(name.clone()),
            &name,
            keys(&["tool", "poetry", "group", &name, "dependencies"]),
        );
    }
    let settings = files.read("setup.cfg");
    let script = files.read("setup.py").unwrap_or_default();
    for name in [FOR_TESTS, FOR_CHECKS, FOR_ALL_WORK].concat() {
        let listed =
            ini_list(settings.as_deref().unwrap_or_default(), "options.extras_require", name);
        let in_script =
            [format!("\"{name}\":"), format!("'{name}':")].iter().any(|it| script.contains(it));
        if in_script || !listed.is_empty() {
            add(ListedIn::Extra(name.into()), name, listed);
        }
        for pattern in [
            "requirements-*",
            "requirements_*",
            "requirements/*",
            "*-requirements",
            "*_requirements",
            "*/requirements",
        ] {
            let file = pattern.replace('*', name) + ".txt";
            if let Some(text) = files.read(&file) {
                add(
                    ListedIn::File(file),
                    name,
                    text.lines().map(|it| it.trim().to_owned()).collect(),
                );
            }
        }
    }
    lists
}

/// The requirements in a TOML array, with those of the `groups` that it includes.
fn entries(value: &Value, groups: &Table, depth: usize) -> Vec<String> {
    let each =
        |entry: &Value| match entry.get("include-group").and_then(|it| groups.get(it.as_str()?)) {
            Some(group) if depth < 4 => entries(group, groups, depth + 1),
            _ => Vec::from_iter(entry.as_str().map(String::from)),
        };
    value.as_array().into_iter().flatten().flat_map(each).collect()
}

/// The lines of one key's value in an INI file.
fn ini_list(text: &str, section: &str, key: &str) -> Vec<String> {
    let heading = format!("[{section}]");
    let lines = text.lines().skip_while(|line| line.trim() != heading).skip(1);
    let is_key = |line: &&str| line.split_once('=').is_some_and(|(name, _)| name.trim_end() == key);
    let mut lines =
        lines.take_while(|line| !line.starts_with('[')).skip_while(|line| !is_key(line));
    let first = lines.next().and_then(|line| line.split_once('=')).map(|(_, value)| value);
    let values = first.into_iter().chain(lines.take_while(|line| line.starts_with([' ', '\t'])));
    values.map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()).collect()
}
