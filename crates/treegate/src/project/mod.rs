//! What kinds of project a checkout holds, and how each is prepared, tested and formatted. This is
//! read from the project's files alone; none of its programs runs.

mod compiled;
mod externals;
mod graph;
mod hooks;
mod locks;
mod node;
mod python;
mod requirements;
mod write;

use std::path::{Path, PathBuf};

pub(crate) use externals::{Externals, is_manifest, paths_outside};
pub(crate) use graph::Graph;
pub(crate) use locks::{install_command, is_lock_file};

use crate::error::listed;
use crate::fs;
use crate::git::Repo;

/// How one kind of project is prepared and judged.
#[derive(Default)]
struct Recipe {
    kind: &'static str,
    /// Shell lines, of which each must succeed.
    setup: Vec<String>,
    inputs: Vec<String>,
    gates: Vec<Check>,
    fixer: Option<Formatter>,
    /// A folder to add to `keep`, and one to take out of it.
    keep: Option<&'static str>,
    do_not_keep: Option<&'static str>,
    /// The command that installs a Python package into the project's own environment.
    pip: Option<&'static str>,
    /// The programs that must be installed.
    tools: Vec<String>,
    /// What the user should know or do.
    advice: Vec<String>,
}

/// A gate to propose.
struct Check {
    name: &'static str,
    run: String,
    is_staged: bool,
    standing: Standing,
}

/// How sure it is that a gate passes on good code. One that fails there teaches people `--no-gates`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Blocks,
    /// The project does not say which version of the tool to run, or on what.
    Warns,
    /// It is written as a comment, for this reason.
    Off(&'static str),
}

struct Formatter {
    run: String,
    paths: &'static [&'static str],
}

/// A first configuration for a checkout.
pub(crate) struct Proposal {
    /// The kinds of project that have a test command.
    pub kinds: Vec<String>,
    pub text: String,
    /// What would keep its gates from passing here, each with what to do.
    pub advice: Vec<String>,
}

pub(crate) fn propose(repo: &Repo) -> Proposal {
    let files = Files(&repo.work_tree);
    let finders = [compiled::cargo, node::find, python::find, compiled::go, compiled::maven];
    let mut recipes: Vec<_> = finders.iter().filter_map(|find| find(files)).collect();
    // These two often only build one part of another kind of project.
    for find in [compiled::cmake, compiled::make] {
        if !recipes.iter().any(Recipe::has_test) {
            recipes.extend(find(files));
        }
    }
    let kinds = recipes.iter().filter(|it| it.has_test()).map(|it| it.kind.to_owned()).collect();
    recipes.extend(hooks::find(files, repo, recipes.iter().find_map(|recipe| recipe.pip)));

    let mut advice = Vec::from_iter(absent_submodules(files));
    for recipe in &recipes {
        let missing = recipe.tools.iter().filter(|tool| !is_installed(tool));
        advice.extend(missing.map(|tool| {
            format!("`{tool}` is not on PATH, and the {} gates need it; install it", recipe.kind)
        }));
        advice.extend(recipe.advice.iter().cloned());
    }
    let installed = [
        ("node_modules", files.has("package.json")),
        (".venv", recipes.iter().any(|it| it.pip.is_some())),
    ];
    for (folder, _) in installed.into_iter().filter(|it| it.1) {
        let inside = crate::path::RepoPath::new(folder).join("file");
        if repo.ignored(&repo.work_tree, [&inside]).is_ok_and(|it| it.is_empty()) {
            advice.push(format!("git does not ignore {folder}, so a named worktree would take it for your work; add it to .gitignore"));
        }
    }
    Proposal { kinds, text: write::configuration(&recipes), advice }
}

fn absent_submodules(files: Files<'_>) -> Option<String> {
    let text = files.read(".gitmodules")?;
    let paths =
        text.lines().filter_map(|line| line.trim().strip_prefix("path")?.trim().strip_prefix('='));
    let is_absent = |path: &&str| files.has(path) && !files.has(&format!("{path}/.git"));
    let absent: Vec<_> = paths.map(str::trim).filter(is_absent).map(PathBuf::from).collect();
    (!absent.is_empty()).then(|| {
        format!(
            "these submodules are not initialised, so gates will find them empty{}. To get them: \
             git submodule update --init --recursive",
            listed(&absent)
        )
    })
}

fn is_installed(program: &str) -> bool {
    which::which(program).is_ok()
}

fn fetched_on_first_use(what: &str) -> String {
    format!("{what} is fetched on first use. `setup` does that, so the first run needs the network")
}

impl Recipe {
    fn new(kind: &'static str, tool: &str, inputs: &[&str]) -> Self {
        let inputs = inputs.iter().map(|input| (*input).to_owned()).collect();
        Self { kind, inputs, tools: vec![tool.to_owned()], ..Self::default() }
    }

    fn gate(&mut self, name: &'static str, run: impl Into<String>, standing: Standing) {
        self.gates.push(Check { name, run: run.into(), is_staged: false, standing });
    }

    fn has_test(&self) -> bool {
        self.gates.iter().any(|gate| gate.name == "test")
    }
}

impl Standing {
    fn blocks_if(is_sure: bool) -> Self {
        if is_sure { Self::Blocks } else { Self::Warns }
    }
}

/// The files of the checkout, by their paths from its root.
#[derive(Clone, Copy)]
struct Files<'a>(&'a Path);

impl Files<'_> {
    fn has(self, name: &str) -> bool {
        self.0.join(name).exists()
    }

    /// Whether a name in the root begins with one of `starts`.
    fn has_any(self, starts: &[&str]) -> bool {
        let names = fs::list(self.0)
            .into_iter()
            .filter_map(|it| Some(it.file_name()?.to_str()?.to_owned()));
        names.into_iter().any(|name| starts.iter().any(|start| name.starts_with(start)))
    }

    fn read(self, name: &str) -> Option<String> {
        let text = String::from_utf8_lossy(&std::fs::read(self.0.join(name)).ok()?).into_owned();
        Some(text.trim_start_matches('\u{feff}').to_owned())
    }

    fn mentions(self, name: &str, words: &str) -> bool {
        self.read(name).is_some_and(|text| text.contains(words))
    }

    /// Whether a GitHub workflow or the GitLab pipeline mentions `words`.
    fn ci_mentions(self, words: &str) -> bool {
        let files = fs::list(&self.0.join(".github/workflows"))
            .into_iter()
            .chain([".gitlab-ci.yml".into()]);
        files.into_iter().any(|file| self.mentions(&file.to_string_lossy(), words))
    }
}
