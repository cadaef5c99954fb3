//! Finding the user's toolchains, so that a confined command can read them and nothing beside them.
//!
//! Most are found from `PATH`: a folder of programs brings its installation with it, and so does a link
//! in such a folder. Otherwise a gate would run the next program of that name on `PATH`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::mounts::{Access, Mounts};
use super::usual::Usual;
use crate::fs;

/// Where version managers keep the toolchains that `PATH` does not lead to.
const MANAGED: &[Usual] = &[
    Usual::Home(".asdf"),
    Usual::Home(".cabal/store"),
    Usual::Home(".conda/envs"),
    Usual::Home(".dotnet"),
    Usual::Home(".fnm"),
    Usual::Home(".gem/ruby"),
    Usual::Home(".ghcup"),
    Usual::Home(".jdks"),
    Usual::Home(".jenv"),
    Usual::Home(".local/lib"),
    Usual::Home(".nuget/packages"),
    Usual::Home(".nvm"),
    Usual::Home(".opam"),
    Usual::Home(".pyenv"),
    Usual::Home(".rbenv"),
    Usual::Home(".rustup"),
    Usual::Home(".rvm"),
    Usual::Home(".sdkman"),
    Usual::Home(".volta"),
    Usual::Home("anaconda3"),
    Usual::Home("micromamba"),
    Usual::Home("miniconda3"),
    Usual::Home("miniforge3"),
    Usual::Data("fnm"),
    Usual::Data("gem/ruby"),
    Usual::Data("mise"),
    Usual::Data("uv/python"),
    Usual::Data("uv/tools"),
];

/// Where toolchains keep logins and the user's own variables, from their top. A `*` stands for any folder.
const PRIVATE: &[&str] = &[
    ".condarc",
    "bin/postactivate",
    "conda-meta/state",
    "corefx",
    "envs/*/conda-meta/state",
    "envs/*/etc/conda/activate.d/env_vars.sh",
    "etc/conda/activate.d/env_vars.sh",
    "etc/npmrc",
    "versions/node/*/etc/npmrc",
];

/// The files that tools and agents look for in the folders above a project.
const ABOVE_A_PROJECT: &[&str] = &[
    ".editorconfig",
    ".java-version",
    ".node-version",
    ".nvmrc",
    ".python-version",
    ".ruby-version",
    ".tool-versions",
    "AGENTS.md",
    "CLAUDE.md",
    "GEMINI.md",
    "rust-toolchain",
    "rust-toolchain.toml",
];

const PROGRAM_FOLDERS: &[&str] = &["bin", "condabin", "sbin", "shims"];
/// What programs need of a folder that has other things in it too, such as `~/.local`.
const LIBRARY_FOLDERS: &[&str] = &["include", "lib", "lib64", "libexec"];
const SCRIPT_ENDINGS: &[&str] = &["cjs", "jar", "js", "mjs", "pl", "py", "rb", "sh", "ts"];

pub(crate) struct Tools<'a> {
    mounts: &'a mut Mounts,
    /// The roots of the repository's worktrees. Their sources must stay hidden.
    projects: &'a [PathBuf],
    /// The folders that hold far more than one installation, as do those above them.
    shared: Vec<PathBuf>,
    searched: BTreeSet<PathBuf>,
}

impl<'a> Tools<'a> {
    pub fn new(mounts: &'a mut Mounts, projects: &'a [PathBuf]) -> Self {
        let users = Usual::SHARED.iter().flat_map(|it| [it.path(), it.path_in_home()]).flatten();
        let run = format!("/run/user/{}", rustix::process::getuid().as_raw());
        let scratch = ["/dev/shm", "/tmp", "/var/tmp", &run].map(PathBuf::from);
        let shared = users.chain(scratch).map(|it| fs::canonical(&it)).chain(projects.to_vec());
        Self { mounts, projects, shared: shared.collect(), searched: BTreeSet::new() }
    }

    /// Reveals all that a command with this `environment` may run.
    pub fn reveal_all(&mut self, environment: &Environment) {
        for path in MANAGED.iter().filter_map(|it| it.path()).chain(environment.tool_paths()) {
            self.reveal_program(&path);
            self.reveal(&path);
        }
        for folder in environment.search_path() {
            self.reveal_programs_in(&folder);
        }
    }

    /// Reveals what says which versions and conventions hold for the project at `root`.
    pub fn reveal_above(&mut self, root: &Path) {
        for folder in root.ancestors().skip(1).map(Path::to_owned).chain(Usual::Home("").path()) {
            let files = ABOVE_A_PROJECT.iter().map(|name| folder.join(name));
            for file in files.filter(|it| it.is_file()) {
                // A worktree above this one may have a step's link by that name.
                if !self.is_in_a_project(&folder) {
                    self.mounts.reveal(&file);
                }
            }
        }
    }

    /// Reveals the program that the user has named as a worker, and any script that it is given.
    pub fn reveal_command(&mut self, argv: &[OsString]) {
        let mut words = argv.iter().filter_map(|it| it.to_str()).filter(|it| *it != "--").skip(1);
        if let (Some("-c" | "-ec"), Some(line)) = (words.next(), words.next()) {
            self.reveal_started_by(line);
        }
        for (place, word) in argv.iter().filter_map(|it| it.to_str()).enumerate() {
            let path = whole_path(word).filter(|it| !self.is_in_a_project(it));
            let ending = word.rsplit('.').next().unwrap_or_default();
            if let Some(path) = path.filter(|_| place == 0 || SCRIPT_ENDINGS.contains(&ending)) {
                self.reveal_program(&path);
            }
        }
    }

    /// Reveals the programs that one of the user's scripts names by their whole paths.
    pub fn reveal_named_in(&mut self, script: &str) {
        self.reveal_executables(
            script.split(|it: char| it.is_whitespace() || "!\"';=&|()".contains(it)),
        );
    }

    /// The same for a shell line that the user may not have approved. Only what it starts counts.
    pub fn reveal_started_by(&mut self, line: &str) {
        let commands = line
            .split(['\n', ';', '&', '|', '('])
            .map(|it| it.trim_start_matches([' ', '\t', '{', '!']));
        self.reveal_executables(
            commands
                .filter_map(|it| it.split_whitespace().next())
                .map(|it| it.trim_matches(['"', '\''])),
        );
    }

    fn reveal_executables<'w>(&mut self, words: impl Iterator<Item = &'w str>) {
        for path in words.filter_map(whole_path) {
            let is_program = rustix::fs::access(&path, rustix::fs::Access::EXEC_OK).is_ok();
            if is_program && !self.is_in_a_project(&path) {
                self.reveal_program(&path);
            }
        }
    }

    /// Reveals the Python that a virtual `environment` of the user's was made from.
    pub fn reveal_python_of(&mut self, environment: &Path) {
        let text = std::fs::read_to_string(environment.join("pyvenv.cfg")).unwrap_or_default();
        let home = text.lines().find_map(|it| it.strip_prefix("home")?.trim().strip_prefix('='));
        let has_python =
            |it: &PathBuf| ["python", "python3"].iter().any(|name| it.join(name).is_file());
        if let Some(folder) = home.and_then(|it| whole_path(it.trim())).filter(has_python) {
            self.reveal_programs_in(&folder);
        }
    }

    /// Reveals `path`, unless it is a whole home folder or the like.
    pub fn reveal(&mut self, path: &Path) {
        let Some(top) = path.canonicalize().ok().filter(|it| !self.is_shared(it)) else { return };
        let is_new = self.mounts.hides(&top);
        self.mounts.reveal(path);
        for pattern in PRIVATE.iter().filter(|_| is_new) {
            let (start, rest) = pattern.split_once("/*/").unwrap_or((pattern, ""));
            let start = top.join(start);
            let found = if rest.is_empty() {
                vec![start]
            } else {
                fs::list(&start).iter().map(|it| it.join(rest)).collect()
            };
            for file in found.iter().filter(|it| !it.is_symlink()) {
                self.mounts.set(file, Access::Hidden);
            }
        }
    }

    fn reveal_programs_in(&mut self, given: &Path) {
        let Ok(folder) = given.canonicalize() else { return };
        self.mounts.keep_links_to(given);
        if !self.searched.insert(folder.clone()) {
            return;
        }
        if self.mounts.hides(&folder) {
            for path in self.installation(&folder) {
                self.reveal(&path);
            }
            self.reveal(&folder);
        }
        // A step can have made the links among a project's sources.
        let is_among_sources =
            self.is_in_a_project(&folder) && self.installation(&folder).is_empty();
        if self.is_shared(&folder) || is_among_sources {
            return;
        }
        let is_systems = ["/usr/bin", "/usr/sbin"].iter().any(|it| folder == Path::new(it));
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let is_link = entry.file_type().is_ok_and(|it| it.is_symlink());
            let Some(target) = is_link.then(|| entry.path().read_link().ok()).flatten() else {
                continue;
            };
            // The system has hundreds of links, and following each would be slow.
            let stays = target.is_relative() || !self.mounts.hides(&target);
            if !(is_systems && stays) && target.parent() != Some(Path::new("")) {
                self.reveal_program(&entry.path());
            }
        }
    }

    fn reveal_program(&mut self, path: &Path) {
        let Some(program) = path.canonicalize().ok().filter(|it| it.is_file()) else { return };
        self.mounts.keep_links_to(path);
        // An environment's `python` is a link that leads out of it, and it finds its packages by its own path.
        let is_in_environment = |it: &&Path| it.with_file_name("pyvenv.cfg").exists();
        if let Some(folder) = path.parent().filter(is_in_environment) {
            self.reveal_programs_in(folder);
        }
        if !self.mounts.hides(&program) {
            return;
        }
        let folder = program.parent().unwrap_or(&program);
        match program.ancestors().filter(|it| it.ends_with("node_modules")).last() {
            Some(packages) => self.reveal(packages),
            None if !self.installation(folder).iter().any(|it| it.exists()) => {}
            None => self.reveal_programs_in(folder),
        }
        self.mounts.reveal(&program);
    }

    /// What the programs in `folder` need of the folder round it.
    fn installation(&self, folder: &Path) -> Vec<PathBuf> {
        let Some(top) = folder.parent() else { return Vec::new() };
        let has_any = |names: &[&str]| names.iter().any(|name| top.join(name).exists());
        let is_for_programs = PROGRAM_FOLDERS.iter().any(|name| folder.ends_with(name));
        let is_environment =
            top.ends_with("node_modules") || has_any(&["conda-meta", "pyvenv.cfg"]);
        if self.is_shared(top) {
            let has_libraries = is_for_programs && top.ends_with(".local");
            LIBRARY_FOLDERS.iter().filter(|_| has_libraries).map(|it| top.join(it)).collect()
        } else if is_environment {
            vec![top.to_owned()]
        } else if !is_for_programs || self.is_in_a_project(top) {
            Vec::new()
        } else if has_any(&["libexec", "shims", "Cellar", "bin/cache"]) {
            // Such a tool is often installed as a clone.
            vec![top.to_owned()]
        } else {
            // Somebody's application has `bin` and `lib` too.
            let mut own_folders = top.ancestors().take_while(|it| !self.is_shared(it));
            let is_in_a_clone = own_folders.any(|it| it.join(".git").exists());
            let is_installed = has_any(LIBRARY_FOLDERS) && !has_any(&[".env"]) && !is_in_a_clone;
            if is_installed { vec![top.to_owned()] } else { vec![top.join("lib")] }
        }
    }

    fn is_shared(&self, path: &Path) -> bool {
        self.shared.iter().any(|it| it.starts_with(path))
    }

    fn is_in_a_project(&self, path: &Path) -> bool {
        self.projects.iter().any(|root| path.starts_with(root))
    }
}

/// The absolute path that a shell would make of `word`, if it is one.
fn whole_path(word: &str) -> Option<PathBuf> {
    match ["~/", "$HOME/", "${HOME}/"].iter().find_map(|it| word.strip_prefix(it)) {
        Some(rest) => Some(Usual::Home("").path()?.join(rest)),
        None => word.starts_with('/').then(|| word.into()),
    }
}
