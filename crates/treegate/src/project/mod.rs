//! What packages a checkout holds, and how each is prepared, tested and formatted. This is read from
//! the project's files alone; none of its programs runs.

mod cargo;
mod ci;
mod env_files;
mod externals;
mod files;
mod go;
mod graph;
mod hooks;
mod java;
mod known_commands;
mod locks;
mod native;
mod node;
mod node_gates;
mod node_package;
mod own_commands;
mod python;
mod python_gates;
mod reading;
mod recipe;
mod requirements;
mod services;
mod survey;
mod task_graph;
mod tasks;
mod write;

use std::path::PathBuf;

pub(crate) use externals::{Externals, is_manifest, paths_outside};
use files::Files;
pub(crate) use graph::Graph;
pub(crate) use locks::{install_command, is_lock_file};
use recipe::{Recipe, Standing, is_installed};
use survey::Survey;

use crate::config::Config;
use crate::error::listed;
use crate::git::Repo;
use crate::path::RepoPath;

/// A configuration for a checkout.
pub(crate) struct Proposal {
    /// The kinds of project that have a test command.
    pub kinds: Vec<String>,
    tables: Vec<write::Table>,
    /// What would keep its gates from passing here, each with what to do.
    pub advice: Vec<String>,
}

impl Proposal {
    pub fn text(&self) -> String {
        write::joined(&self.tables)
    }

    /// The tables that `config` lacks.
    pub fn additions_to(&self, config: &Config) -> String {
        let text = write::joined(self.tables.iter().filter(|it| it.is_missing_in(config)));
        match config.worktrees.setup {
            Some(_) => text.replacen(
                "[worktrees]\n",
                "# Join this table with the one that you have.\n[worktrees]\n",
                1,
            ),
            None => text,
        }
    }
}

pub(crate) fn propose(repo: &Repo) -> Proposal {
    let root = Files { repo, folder: RepoPath::default() };
    let mut survey = Survey::of(root.clone());
    let services = services::find(&survey);
    survey.has_database = services.iter().any(services::Proposed::is_database);

    let ecosystems = [cargo::CARGO, node::NODE, python::PYTHON, go::GO, java::MAVEN, java::GRADLE];
    let mut recipes: Vec<_> = ecosystems.iter().flat_map(|it| survey.recipes(it)).collect();
    // These two often only build one part of another kind of project, or run the tests of those in its subfolders.
    if !recipes.iter().any(|it| it.has_test() && it.folder.is_root()) {
        let has_others = recipes.iter().any(Recipe::has_test);
        recipes.extend(native::cmake(&root).or_else(|| native::make(&root, has_others)));
    }
    let mut kinds = Vec::new();
    for recipe in recipes.iter().filter(|it| it.has_test() || !it.folder.is_root()) {
        kinds.extend((!kinds.contains(&recipe.kind.to_owned())).then(|| recipe.kind.to_owned()));
    }
    let pip = recipes.iter().filter(|it| it.folder.is_root()).find_map(|recipe| recipe.pip);
    recipes.extend(hooks::find(&root, pip));
    // An installer's own scripts may read these.
    recipes.splice(..0, survey.folders().iter().map(|it| env_files::recipe(&root.at(it))));

    let mut advice = Vec::from_iter(absent_submodules(&root));
    for sentence in recipes.iter().flat_map(|it| advice_for(it, &root.at(&it.folder))) {
        advice.extend((!advice.contains(&sentence)).then_some(sentence));
    }
    for service in services.iter().filter(|it| it.like.is_some()) {
        advice.extend(
            service
                .off
                .iter()
                .map(|reason| format!("service `{}` is off, because {reason}", service.name)),
        );
    }
    Proposal { kinds, tables: write::tables(&recipes, &services, &survey.graph), advice }
}

fn advice_for(recipe: &Recipe, files: &Files<'_>) -> Vec<String> {
    let missing = recipe.tools.iter().filter(|tool| !is_installed(tool));
    let mut advice: Vec<_> = missing
        .map(|tool| {
            format!("`{tool}` is not on PATH, and the {} gates need it; install it", recipe.kind)
        })
        .collect();
    advice.extend(recipe.advice.iter().cloned());
    for gate in recipe.gates.iter().filter(|it| it.is_test()) {
        if let Standing::Off(reason) = gate.standing {
            let manifest = gate.dir.join("package.json");
            advice.push(format!("the tests of {manifest} have no gate, because {reason}; write one that can run them"));
        }
    }
    let installed = recipe.is_of_node().then_some("node_modules").or(recipe.pip.map(|_| ".venv"));
    if let Some(name) = installed.filter(|name| !files.ignores(&format!("{name}/file"))) {
        let folder = files.folder.join(name);
        advice.push(format!("git does not ignore {folder}, so a named worktree would take it for your work; add it to .gitignore"));
    }
    advice
}

fn absent_submodules(files: &Files<'_>) -> Option<String> {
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
