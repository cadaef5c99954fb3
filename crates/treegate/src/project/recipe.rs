//! What `init` proposes for one package, or for one workspace of them.

use std::collections::BTreeMap;

use crate::path::RepoPath;

/// How something that is installed as a whole is prepared and judged.
#[derive(Default)]
pub(super) struct Recipe {
    pub kind: &'static str,
    /// Where `setup` runs its lines, and where the paths below begin.
    pub folder: RepoPath,
    /// Shell lines, of which each must succeed.
    pub setup: Vec<String>,
    pub inputs: Vec<String>,
    pub gates: Vec<Check>,
    pub fixer: Option<Formatter>,
    pub lock: Option<LockFile>,
    /// A folder to add to `keep`, and one to take out of it.
    pub keep: Option<&'static str>,
    pub do_not_keep: Option<&'static str>,
    /// The command that installs a Python package into the project's own environment.
    pub pip: Option<&'static str>,
    /// The programs that must be installed.
    pub tools: Vec<String>,
    /// What the user should know or do.
    pub advice: Vec<String>,
}

/// A gate to propose.
#[derive(Clone)]
pub(super) struct Check {
    pub name: &'static str,
    /// Where it runs, from the root of the checkout.
    pub dir: RepoPath,
    pub run: String,
    pub standing: Standing,
    pub scope: Scope,
    pub is_staged: bool,
    pub env: BTreeMap<String, String>,
    /// The folders whose gates called `build` have to run first.
    pub needs: Vec<RepoPath>,
}

/// Which changes a gate is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// Those to anything in its folder, or to what that depends on.
    Folder,
    /// The same, except for the other packages in that folder.
    OwnPackage,
    Everything,
}

/// How sure it is that a gate passes on good code. One that fails there teaches people `--no-gates`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Blocks,
    /// The project does not say which version of the tool to run, or on what.
    Warns,
    /// It is written as a comment, for this reason.
    Off(&'static str),
}

pub(super) struct Formatter {
    pub run: String,
    pub paths: &'static [&'static str],
}

pub(super) struct LockFile {
    pub name: &'static str,
    /// The command that brings it up to date, and changes no version that it need not.
    pub run: String,
    pub from: &'static [&'static str],
}

/// The name of the gate for the packages that a workspace gains later.
pub(super) const NEW_PACKAGES: &str = "test-new-packages";

impl Recipe {
    pub fn new(kind: &'static str, folder: &RepoPath, tool: &str, inputs: &[&str]) -> Self {
        let inputs = inputs.iter().map(|input| (*input).to_owned()).collect();
        Self {
            kind,
            folder: folder.clone(),
            inputs,
            tools: vec![tool.to_owned()],
            ..Self::default()
        }
    }

    /// Adds a gate that runs in the recipe's own folder.
    pub fn gate(&mut self, name: &'static str, run: impl Into<String>, standing: Standing) {
        self.gates.push(Check::new(name, &self.folder, run, standing));
    }

    pub fn has_gate_that_runs(&self) -> bool {
        self.gates.iter().any(Check::runs)
    }

    pub fn is_of_node(&self) -> bool {
        self.inputs.iter().any(|it| it == "package.json")
    }

    pub fn has_test(&self) -> bool {
        self.gates.iter().any(Check::is_test)
    }
}

impl Check {
    pub fn new(
        name: &'static str,
        dir: &RepoPath,
        run: impl Into<String>,
        standing: Standing,
    ) -> Self {
        Self {
            name,
            dir: dir.clone(),
            run: run.into(),
            standing,
            scope: Scope::Folder,
            is_staged: false,
            env: BTreeMap::new(),
            needs: Vec::new(),
        }
    }

    pub fn is_test(&self) -> bool {
        self.name == "test"
    }

    pub fn runs(&self) -> bool {
        !matches!(self.standing, Standing::Off(_))
    }
}

impl Standing {
    pub fn blocks_if(is_sure: bool) -> Self {
        if is_sure { Self::Blocks } else { Self::Warns }
    }
}

pub(super) fn is_installed(program: &str) -> bool {
    which::which(program).is_ok()
}

pub(super) fn fetched_on_first_use(what: &str) -> String {
    format!("{what} is fetched on first use. `setup` does that, so the first run needs the network")
}

/// `text` as one word of a shell line, with quotes only where it needs them.
pub(super) fn word(text: &str) -> String {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_./:@".contains(it);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.into()
    } else {
        crate::process::shell_quote(text)
    }
}
