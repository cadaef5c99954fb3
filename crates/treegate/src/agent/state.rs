//! An agent's state folders, as it sees them when it is confined.
//!
//! Such a folder holds settings, hooks and plugins that run with the user's rights the next time
//! that the agent starts outside treegate. So a confined agent gets a stand-in: a private folder with
//! copies of the real one's files, and throwaway layers over its folders. Only the login goes back.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Agent;
use super::login::Login;
use crate::cancel::CancelToken;
use crate::error::{Context, Error, Result};
use crate::fs::{self, CopyRules, Dir};
use crate::path::RepoPath;
use crate::sandbox::{Access, Overlay, Policy};

/// A larger file is shown read-only, and not copied.
const MAX_COPIED: u64 = 32 << 20;

/// How the sandbox can show an agent its stand-ins.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Means {
    Layers,
    Mounts,
    /// It cannot mount. The agent is told where the stand-in is, and that has links to the real folders.
    Links,
}

/// What a confined agent gets for one attempt. Dropping it clears the stand-ins of all but the
/// conversation.
#[derive(Default)]
pub(crate) struct State {
    /// The rules to add to the worker's.
    pub rules: Policy,
    /// Where it finds its first state folder, if that is not the usual place.
    pub moved_to: Option<PathBuf>,
    logins: Vec<Login>,
    stand_ins: Vec<PathBuf>,
    own: Vec<glob::Pattern>,
    layers: PathBuf,
}

impl Agent {
    pub(super) fn state_folders(&self) -> Result<Vec<PathBuf>> {
        self.paths(&self.definition.state)
    }

    /// Whether it can keep a login in a file, and has none there.
    pub fn lacks_login_file(&self) -> bool {
        let (names, folders) =
            (self.definition.login.iter().flatten(), self.state_folders().unwrap_or_default());
        let files: Vec<_> =
            names.flat_map(|name| folders.iter().map(move |it| it.join(name))).collect();
        !files.is_empty() && !files.iter().any(|file| file.exists())
    }

    /// They can have `~` and variables, and otherwise start in the home folder.
    fn paths(&self, given: &Option<Vec<String>>) -> Result<Vec<PathBuf>> {
        let value = |name: &str| std::env::var(name).ok().filter(|it| !it.is_empty());
        let home = std::env::home_dir()
            .ok_or_else(|| Error::refused("there is no home folder; set HOME"))?;
        let expand = |it: &String| shellexpand::env_with_context_no_errors(it, value).into_owned();
        Ok(given.iter().flatten().map(|it| fs::resolve(expand(it).as_ref(), &home)).collect())
    }
}

impl State {
    /// `folder` is the run's own.
    pub fn open(agent: &Agent, folder: &Path, means: Means) -> Result<Self> {
        let (definition, mut state) = (&agent.definition, Self::default());
        state.own = definition.own.iter().flatten().flat_map(|it| glob::Pattern::new(it)).collect();
        state.layers = folder.join("layers");
        agent.paths(&definition.readable)?.iter().for_each(|it| state.rules.set(it, Access::Read));
        for (number, real) in agent.state_folders()?.iter().enumerate() {
            if !real.exists() {
                std::fs::DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(real)
                    .at("create", real)?;
            }
            let Some(login) = &definition.login else {
                state.rules.set(real, Access::Write);
                continue;
            };
            let mut stand_in = folder.join(format!("state-{number}"));
            // Some agents can be told only of the folder above theirs.
            stand_in.extend(real.file_name().filter(|_| means == Means::Links));
            fs::own_dir(&stand_in)?;
            state.clear(&stand_in)?;
            if means == Means::Links {
                state.rules.set(&stand_in, Access::Write);
                state.moved_to = state.moved_to.take().or((number == 0).then(|| stand_in.clone()));
            } else {
                state.rules.show(&stand_in, real, Access::Write);
            }
            state.stand_ins.push(stand_in.clone());
            for entry in fs::list(real) {
                let name = entry.file_name().unwrap_or_default();
                if !state.is_own(name.as_bytes()) && !login.iter().any(|it| name == &**it) {
                    state.show(&entry, &stand_in.join(name), means)?;
                }
            }
            let copies = agent.paths(&definition.copy)?;
            for file in copies.iter().filter(|it| number == 0 && it.is_file()) {
                let name = file.file_name().unwrap_or_default();
                std::fs::copy(file, stand_in.join(name)).at("copy", file)?;
            }
            state
                .logins
                .extend(login.iter().map(|name| Login::new(real.join(name), stand_in.join(name))));
        }
        state.exchange_logins().map(|()| state)
    }

    /// Passes on a login that was refreshed, inside the confinement or outside.
    pub fn exchange_logins(&mut self) -> Result<()> {
        self.logins.iter_mut().try_for_each(Login::exchange)
    }

    /// Shows an `entry` of a real state folder. If it is a small file, its `copy` is made.
    fn show(&mut self, entry: &Path, copy: &Path, means: Means) -> Result<()> {
        let Ok(metadata) = entry.metadata() else { return Ok(()) };
        let source = fs::canonical(entry);
        if metadata.is_file() && metadata.len() <= MAX_COPIED {
            // Another session may remove one of its own files at any moment.
            let gone = |error| if entry.exists() { Err(error) } else { Ok(0) };
            std::fs::copy(entry, copy).or_else(gone).at("copy", entry)?;
        } else if metadata.is_dir() && entry.extension().is_some_and(|it| it == "lock") {
            // A lock that another session holds now would never be given back in a copy.
        } else if means == Means::Links {
            std::os::unix::fs::symlink(&source, copy).at("create", copy)?;
            self.rules.set(&source, Access::Read);
        } else if metadata.is_dir() && means == Means::Layers && Overlay::can_cover(&source) {
            let scratch = self.layers.join(self.rules.rules().count().to_string());
            let overlay = Overlay { lower: vec![source], upper: scratch.join("upper"), scratch };
            self.rules.show_overlay(overlay, entry);
        } else if metadata.is_dir() || metadata.is_file() {
            self.rules.show(&source, entry, Access::Read);
        }
        Ok(())
    }

    fn is_own(&self, name: &[u8]) -> bool {
        self.own.iter().any(|pattern| pattern.matches(&String::from_utf8_lossy(name)))
    }

    /// What is removed may be a link of the agent's, which a later copy or mount would follow.
    fn clear(&self, stand_in: &Path) -> Result<()> {
        let name = stand_in.file_name().unwrap_or_default().as_bytes();
        let Some(folder) = Dir::open(&stand_in.with_file_name(""))?.owned_child(name)? else {
            return Ok(());
        };
        folder
            .names()?
            .iter()
            .filter(|it| !self.is_own(it))
            .try_for_each(|it| folder.remove_all(it))
    }
}

impl Drop for State {
    fn drop(&mut self) {
        // The next attempt clears them again, and `prune` removes the rest.
        self.stand_ins.iter().for_each(|it| _ = self.clear(it));
        let _ = fs::remove_all(&self.layers);
    }
}

/// Gives a run's `own` folder what an `earlier` run has kept of its conversation. Two runs can
/// then go on from the same point.
pub(crate) fn carry_over(earlier: &Path, own: &Path, cancel: &CancelToken) -> Result<()> {
    let rules =
        CopyRules { moves: (own, own), rewrites_all: false, not_after: SystemTime::now(), cancel };
    let entries = fs::list(earlier);
    let mut names = entries.iter().filter_map(|it| it.file_name()).filter(|it| *it != "layers");
    names.try_for_each(|name| {
        fs::copy_tree(earlier, own, &RepoPath::from_path(name.as_ref()), &rules)
    })
}
