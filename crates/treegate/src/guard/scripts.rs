//! The files of the tip that a gate's line leads to: its scripts, those that they run, and the settings that they name.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Component, Path};

use super::recipes::Recipe;
use crate::config::Gate;
use crate::error::Result;
use crate::git::Repo;
use crate::ids::TreeId;
use crate::path::RepoPath;
use crate::results::names_a_runner;
use crate::shell;

/// No more texts than this are read for one gate.
const MAX_TEXTS: usize = 200;

/// The words after which the real command comes.
const PREFIXES: &str =
    "! { command do elif else env exec if nice poetry run then time timeout until uv while xargs";
const SETTINGS_OPTIONS: &str =
    "-c --config --config-file --rcfile --settings -p --project --require --import --setup";
const SETTINGS_ENDINGS: &str = "js json ts ini cfg conf toml yaml yml xml rc";
const PACKAGE_MANAGERS: [&str; 7] = ["bun", "npm", "npm-run-all", "pnpm", "run-p", "run-s", "yarn"];
const LINTERS: &str = "biome black clippy eslint flake8 fmt gofmt golangci-lint isort mypy oxlint prettier pylint pyright ruff rustfmt tsc vet";
const TOOL_FOLDERS: &str = ".ci checks ci hack script scripts tools";
/// A script that has one of these in its path is taken for a tool, and not for the product.
const TOOL_WORDS: &str = "check checks ci gate gates lint runtests test tests validate verify";

#[derive(Default)]
pub(crate) struct Scripts {
    /// They need not exist, since a change may add them.
    files: BTreeMap<RepoPath, Use>,
    /// Those that a loop runs.
    globs: Vec<glob::Pattern>,
    /// The folders of tools that are not for a shell, and so may load what is beside them.
    tool_folders: BTreeSet<RepoPath>,
    pub(super) runs_make: bool,
    /// Whether they start a linter, a type checker or a formatter.
    pub lints: bool,
    /// Whether they start a runner whose results can be read.
    pub runs_tests: bool,
}

/// What a file is to the gate. A later one says more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Use {
    /// It is run, but it may be the very thing that is tested.
    Program,
    Tool,
    Settings,
}

/// Shell text that is still to be read.
struct Text {
    script: String,
    /// Where its relative paths may begin.
    folders: BTreeSet<RepoPath>,
    /// True if the gate's verdict is that of the programs which it names.
    is_verdict: bool,
}

struct Search<'a> {
    repo: &'a Repo,
    tree: &'a TreeId,
    found: Scripts,
    pending: VecDeque<Text>,
    /// The scripts of `package.json` and the targets of Make that have been followed.
    followed: BTreeSet<(RepoPath, String)>,
}

impl Scripts {
    pub fn of(repo: &Repo, tree: &TreeId, gate: &Gate) -> Result<Self> {
        Self::of_line(repo, tree, (gate.run.text(), &gate.dir), true)
    }

    /// Those of a service's command. It may be a stand-in for the tests, or the product itself.
    pub fn of_service(repo: &Repo, tree: &TreeId, line: String) -> Result<Self> {
        Self::of_line(repo, tree, (line, Path::new("")), false)
    }

    fn of_line(
        repo: &Repo,
        tree: &TreeId,
        (line, dir): (String, &Path),
        is_verdict: bool,
    ) -> Result<Self> {
        let mut search = Search {
            repo,
            tree,
            found: Self::default(),
            pending: VecDeque::new(),
            followed: BTreeSet::new(),
        };
        let start = resolve(&RepoPath::default(), &dir.to_string_lossy());
        search.add(line, start.into_iter().collect(), is_verdict);
        for _ in 0..MAX_TEXTS {
            let Some(text) = search.pending.pop_front() else { break };
            search.read(text)?;
        }
        Ok(search.found)
    }

    /// Adds those of another gate.
    pub fn include(&mut self, other: Self) {
        self.globs.extend(other.globs);
        self.tool_folders.extend(other.tool_folders);
        self.runs_make |= other.runs_make;
        self.runs_tests |= other.runs_tests;
        for (path, kind) in other.files {
            self.note(path, kind);
        }
    }

    pub(super) fn use_of(&self, path: &RepoPath) -> Option<Use> {
        let is_near = || {
            self.tool_folders.contains(&path.parent())
                || self.globs.iter().any(|it| it.matches_path(path.as_path()))
        };
        self.files.get(path).copied().or_else(|| is_near().then_some(Use::Program))
    }

    fn note(&mut self, path: RepoPath, kind: Use) {
        let known = self.files.entry(path).or_insert(kind);
        *known = kind.max(*known);
    }
}

impl Search<'_> {
    fn add(&mut self, script: String, folders: BTreeSet<RepoPath>, is_verdict: bool) {
        // A line that looks at a program's output is itself the test of that program.
        let is_verdict = is_verdict
            && !script.replace("||", "").contains(['|', '`'])
            && !script.contains("\"$(");
        self.pending.push_back(Text { script, folders, is_verdict });
    }

    fn read(&mut self, Text { script, mut folders, is_verdict }: Text) -> Result<()> {
        self.found.runs_tests |= names_a_runner(&script);
        for words in shell::commands(&script.replace("\\\n", " ")) {
            let is_prefix = |it: &&str| {
                PREFIXES.split(' ').any(|prefix| prefix == *it)
                    || it.contains('=')
                    || it.starts_with(char::is_numeric)
                    || it.starts_with('-')
            };
            // Make has marks before a command.
            let words: Vec<_> = words
                .into_iter()
                .map(|it| it.trim_start_matches('@'))
                .skip_while(is_prefix)
                .collect();
            let Some((&program, arguments)) = words.split_first() else { continue };
            self.found.lints |= words
                .iter()
                .any(|word| LINTERS.split(' ').any(|it| word.rsplit('/').next() == Some(it)));
            let operands = || arguments.iter().copied().filter(|it| !it.starts_with('-'));
            let parts: Vec<_> = arguments.iter().flat_map(|it| it.split('=')).collect();
            let after = |options: &'static str| {
                parts
                    .windows(2)
                    .filter(move |it| options.split(' ').any(|option| option == it[0]))
                    .map(|it| it[1])
            };
            for folder in
                after("-C --prefix --dir --cwd").chain(operands().filter(|_| program == "cd"))
            {
                folders.extend(places(&folders, folder));
            }
            let is_interpreter = shell::is_interpreter(program);
            let mut programs = Vec::from_iter(program.contains('/').then(|| program.to_owned()));
            let has_ending =
                |word: &&str| word.rsplit('/').next().is_some_and(|it| it.contains('.'));
            if let Some(module) = after("-m").next().filter(|_| is_interpreter) {
                let path = module.replace('.', "/");
                programs.extend([".py", "/__main__.py"].map(|it| format!("{path}{it}")));
                // A package of the project's would take the place of the tool that has its name.
                for path in places(&folders, &path) {
                    if !self.repo.has_anything(self.tree, &path)? {
                        self.found.note(path.join("__init__.py"), Use::Settings);
                        self.found.note(path.join("__main__.py"), Use::Settings);
                    }
                }
            } else if is_interpreter {
                // The first of these may be the value of an option.
                programs.extend(
                    operands().take(1).chain(operands().find(has_ending)).map(String::from),
                );
                programs
                    .extend(after("-o -eo -euo").flat_map(|_| operands().nth(1)).map(String::from));
            } else if program == "for" {
                let globs = operands().filter(has_ending).filter(|it| {
                    [".sh", ".bash", ".py", ".js"].iter().any(|end| it.ends_with(end))
                });
                let paths = globs.flat_map(|it| places(&folders, it));
                self.found
                    .globs
                    .extend(paths.filter_map(|it| glob::Pattern::new(&it.to_string()).ok()));
            }
            for program in programs {
                self.run(&program, &folders, is_verdict)?;
            }
            let is_inline = is_interpreter && arguments.first() == Some(&"-c");
            if is_inline {
                self.add(arguments[1..].join(" "), folders.clone(), is_verdict);
            }
            let is_settings =
                |name: &&str| SETTINGS_ENDINGS.split(' ').any(|it| name.ends_with(it));
            for name in after(SETTINGS_OPTIONS).filter(is_settings).filter(|_| !is_inline) {
                for path in places(&folders, name) {
                    self.found.note(path, Use::Tool);
                }
            }
            if PACKAGE_MANAGERS.contains(&program) {
                self.follow_package(&folders, operands(), is_verdict)?;
            } else if ["make", "gmake", "MAKE"].contains(&program) {
                self.follow_make(&folders, after("-f --file").next(), operands().collect())?;
            } else if let Some(file) = task_file(program) {
                for path in places(&folders, file) {
                    self.open(path, &folders)?;
                }
            }
        }
        Ok(())
    }

    fn run(&mut self, program: &str, folders: &BTreeSet<RepoPath>, is_verdict: bool) -> Result<()> {
        let mut words = program.split(|it: char| !it.is_alphanumeric());
        let is_tool = is_verdict || words.any(|word| TOOL_WORDS.split(' ').any(|it| it == word));
        let kind = if is_tool { Use::Tool } else { Use::Program };
        for path in places(folders, program) {
            self.found.note(path.clone(), kind);
            self.open(path, folders)?;
        }
        Ok(())
    }

    /// Goes on in a file. One that is not for a shell is only searched for a runner's name.
    fn open(&mut self, path: RepoPath, folders: &BTreeSet<RepoPath>) -> Result<()> {
        if !self.followed.insert((path.clone(), String::new())) {
            return Ok(());
        }
        let script = self.text_at(&path)?;
        let extension = path.extension();
        let is_for_shell = match script.lines().next().filter(|it| it.starts_with("#!")) {
            Some(line) => line.split([' ', '/']).any(|it| it.trim_end().ends_with("sh")),
            None => matches!(extension, None | Some("sh" | "bash" | "yml")),
        };
        if is_for_shell {
            self.add(script, folders.iter().cloned().chain([path.parent()]).collect(), false);
        } else {
            self.found.runs_tests |= names_a_runner(&script);
            let folder = path.parent();
            let is_for_tools = TOOL_FOLDERS.split(' ').any(|it| it.as_bytes() == folder.name());
            self.found.tool_folders.extend(is_for_tools.then_some(folder));
        }
        Ok(())
    }

    fn follow_package<'w>(
        &mut self,
        folders: &BTreeSet<RepoPath>,
        names: impl Iterator<Item = &'w str> + Clone,
        is_verdict: bool,
    ) -> Result<()> {
        for path in places(folders, "package.json") {
            let text = self.text_at(&path)?;
            let package: serde_json::Value =
                serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default();
            for (name, script) in package["scripts"].as_object().into_iter().flatten() {
                let own = [name.strip_prefix("pre"), name.strip_prefix("post"), Some(name)];
                let is_named = |word: &str| {
                    own.contains(&Some(word))
                        || word.strip_suffix('*').is_some_and(|it| name.starts_with(it))
                };
                if names.clone().any(is_named) && self.followed.insert((path.clone(), name.clone()))
                {
                    self.add(
                        script.as_str().unwrap_or_default().into(),
                        [path.parent()].into(),
                        is_verdict,
                    );
                }
            }
        }
        Ok(())
    }

    fn follow_make(
        &mut self,
        folders: &BTreeSet<RepoPath>,
        file: Option<&str>,
        goals: Vec<&str>,
    ) -> Result<()> {
        self.found.runs_make = true;
        let names = file.map_or(vec!["GNUmakefile", "makefile", "Makefile"], |it| vec![it]);
        for path in names.into_iter().flat_map(|it| places(folders, it)) {
            let text = self.text_at(&path)?;
            let statements = Recipe::Make.statements(&text);
            let mut variables = vec![("MAKE", "make")];
            let mut rules = Vec::new();
            for statement in statements {
                let (head, commands) = statement.split_once('\n').unwrap_or((statement, ""));
                match head.split_once('=').filter(|it| !it.0.trim_end_matches(':').contains(':')) {
                    Some((name, value)) => {
                        variables.push((name.trim_matches([' ', ':', '?', '+']), value.trim()))
                    }
                    None => rules.extend(
                        head.split_once(':')
                            .filter(|it| !it.0.starts_with(['.', '#']))
                            .map(|it| (it, commands)),
                    ),
                }
            }
            let mut wanted: Vec<_> = goals
                .iter()
                .copied()
                .filter(|it| {
                    rules.iter().any(|rule| rule.0.0.split(' ').any(|target| target == *it))
                })
                .collect();
            wanted.extend(rules.first().map(|it| it.0.0).filter(|_| wanted.is_empty()));
            while let Some(goal) = wanted.pop() {
                if !self.followed.insert((path.clone(), goal.into())) {
                    continue;
                }
                for ((_, needs), commands) in
                    rules.iter().filter(|it| it.0.0.split(' ').any(|target| target == goal))
                {
                    let (needs, first) = needs.split_once(';').unwrap_or((needs, ""));
                    wanted.extend(needs.split_whitespace());
                    let expand = |text: String, (name, value): &(&str, &str)| {
                        text.replace(&format!("$({name})"), value)
                    };
                    let script =
                        variables.iter().rev().fold(format!("{first}\n{commands}"), |text, it| {
                            if text.len() < 1 << 20 { expand(text, it) } else { text }
                        });
                    self.add(script, [path.parent()].into(), false);
                }
            }
        }
        Ok(())
    }

    fn text_at(&self, path: &RepoPath) -> Result<String> {
        let entries = self.repo.entries(self.tree, [path])?;
        self.repo.string_of(entries.get(path))
    }
}

/// The file in which `program` finds its tasks.
fn task_file(program: &str) -> Option<&'static str> {
    Some(match program.rsplit('/').next()? {
        "just" => "justfile",
        "task" => "Taskfile.yml",
        "tox" => "tox.ini",
        "nox" => "noxfile.py",
        _ => return None,
    })
}

/// What a `word` may name. One that begins with a variable, as in `$ROOT/x.sh`, may begin in any of the `folders`.
fn places(folders: &BTreeSet<RepoPath>, word: &str) -> Vec<RepoPath> {
    let rest = word.split_once('/').filter(|it| it.0.is_empty() || it.0.starts_with('$'));
    folders.iter().filter_map(|it| resolve(it, rest.map_or(word, |it| it.1))).take(20).collect()
}

/// It is `None` for a path that leaves the project.
fn resolve(folder: &RepoPath, relative: &str) -> Option<RepoPath> {
    let mut path = folder.clone();
    for part in Path::new(relative).components() {
        match part {
            Component::Normal(name) => path = path.join(name.as_encoded_bytes()),
            Component::CurDir => {}
            Component::ParentDir if !path.is_root() => path = path.parent(),
            _ => return None,
        }
    }
    Some(path)
}
