//! An agent's state folders, as it sees them when it is confined.
//!
//! Such a folder holds settings, hooks and plugins that run with the user's rights the next time
//! that the agent starts outside treegate. So a confined agent gets a stand-in: a private folder with
//! copies of the real one's files, and throwaway layers over its folders. Only the login goes back.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::login::{LoginFile, Refresh, RefreshLock, StoredLogin};
use super::{Agent, settings};
use crate::cancel::CancelToken;
use crate::error::{Context, Error, Result};
use crate::exec::{Access, Mounts, Overlay};
use crate::fs::{self, CopyRules, Dir};
use crate::path::RepoPath;
use crate::request::ConversationId;

/// A larger file is shown read-only, and not copied.
const MAX_COPIED: u64 = 32 << 20;
/// The folder, in the run's own, for the logins that were not copied back.
const UNSAVED: &str = "unsaved-logins";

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
    pub rules: Mounts,
    /// Where it finds its first state folder, if that is not the usual place.
    pub moved_to: Option<PathBuf>,
    /// The variable that tells it where its login is, if it needs one.
    pub variable: Option<(String, PathBuf)>,
    logins: Vec<LoginFile>,
    refresh_lock: Option<RefreshLock>,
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
        let files = self.files_of(self.definition.login.iter().flatten());
        !files.is_empty() && !files.iter().any(|file| file.exists())
    }

    /// Returns when it may start without racing another agent for a refresh.
    pub fn await_login(&self, cancel: &CancelToken) -> Result<StoredLogin> {
        StoredLogin::await_turn(self.files_of(self.secrets()), cancel)
    }

    /// The names of the files that are kept equal to the real ones.
    pub(super) fn secrets(&self) -> impl Iterator<Item = &String> + Clone {
        self.definition.login.iter().chain(&self.definition.tokens).flatten()
    }

    pub(super) fn files_of<'a>(&self, names: impl Iterator<Item = &'a String>) -> Vec<PathBuf> {
        let mut folders = self.state_folders().unwrap_or_default();
        if let Some(first) = folders.first_mut() {
            *first = self.login_folder(first);
        }
        names.flat_map(|name| folders.iter().map(move |it| it.join(name))).collect()
    }

    /// The user may keep the login apart from the `first` state folder.
    fn login_folder(&self, first: &Path) -> PathBuf {
        let given = self.definition.refresh_lock.as_ref().and_then(|lock| {
            let own = self.definition.env.get(&lock.variable).map(Into::into);
            own.or_else(|| std::env::var_os(&lock.variable))
        });
        given.map(PathBuf::from).filter(|it| it.is_absolute()).unwrap_or_else(|| first.to_owned())
    }

    /// Finds the transcript of the conversation `id`, from the agent's first state folder. If it is
    /// confined, that is in the run's own `folder`.
    pub fn find_transcript(
        &self,
        id: &ConversationId,
        folder: &Path,
        means: Option<Means>,
    ) -> Option<PathBuf> {
        let short: String = id.to_string().chars().take(8).collect();
        let pattern = self.definition.import.as_ref()?.file.replace("{short}", &short);
        let state = self.state_in_use(folder, means)?;
        let pattern = format!("{}/{pattern}", glob::Pattern::escape(state.to_str()?));
        let found = glob::glob(&pattern).ok()?.flatten();
        let largest = found.max_by_key(|it| it.metadata().map_or(0, |it| it.len()))?;
        largest.strip_prefix(&state).ok().map(Path::to_owned)
    }

    /// Its first state folder, or the stand-in for that in the run's own `folder`.
    pub(super) fn state_in_use(&self, folder: &Path, means: Option<Means>) -> Option<PathBuf> {
        let real = self.state_folders().ok()?.into_iter().next()?;
        Some(means.map_or(real.clone(), |it| stand_in_for(&real, 0, folder, it)))
    }

    /// They can have `~` and variables, and otherwise start in the home folder.
    pub(super) fn paths(&self, given: &Option<Vec<String>>) -> Result<Vec<PathBuf>> {
        Ok(self.paths_as_written(given)?.iter().map(|it| fs::canonical(it)).collect())
    }

    /// The same, with any links still in them.
    pub(super) fn paths_as_written(&self, given: &Option<Vec<String>>) -> Result<Vec<PathBuf>> {
        let value = |name: &str| std::env::var(name).ok().filter(|it| !it.is_empty());
        let home = std::env::home_dir()
            .ok_or_else(|| Error::refused("there is no home folder; set HOME"))?;
        let expand = |it: &String| shellexpand::env_with_context_no_errors(it, value).into_owned();
        Ok(given.iter().flatten().map(|it| fs::as_written(expand(it).as_ref(), &home)).collect())
    }
}

impl State {
    /// `folder` is the run's own, and `root` that of the checkout.
    pub fn open(agent: &Agent, folder: &Path, root: &Path, means: Means) -> Result<Self> {
        let definition = &agent.definition;
        let mut state = Self::default();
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
            let stand_in = stand_in_for(real, number, folder, means);
            // Nothing says what in such a folder is the conversation, so all of it stays.
            let is_kept_whole = definition.login.is_none() && definition.own.is_none();
            if is_kept_whole && !stand_in.exists() {
                copy_whole(real, &stand_in)?;
            }
            fs::own_dir(&stand_in)?;
            if means == Means::Links {
                state.rules.set(&stand_in, Access::Write);
                state.moved_to = state.moved_to.take().or((number == 0).then(|| stand_in.clone()));
            } else {
                state.rules.show(&stand_in, real, Access::Write);
            }
            if is_kept_whole {
                continue;
            }
            state.clear(&stand_in)?;
            state.stand_ins.push(stand_in.clone());
            for entry in fs::list(real) {
                let name = entry.file_name().unwrap_or_default();
                if !state.is_own(name.as_bytes()) && !agent.secrets().any(|it| name == &**it) {
                    state.show(&entry, &stand_in.join(name), means)?;
                }
            }
            let home = if number == 0 { agent.login_folder(real) } else { real.clone() };
            let secrets =
                agent.secrets().map(|it| LoginFile::new(home.join(it), stand_in.join(it)));
            state.logins.extend(secrets);
            if number == 0 {
                state.copy_settings(agent, &stand_in, root)?;
                state.guard_refresh(agent, &home, &stand_in)?;
            }
        }
        state.tend_logins().map(|()| state)
    }

    /// Passes on a login that was refreshed, inside the confinement or outside. While the agent runs,
    /// this is to be called many times a second.
    pub fn tend_logins(&mut self) -> Result<()> {
        // A file that cannot be written must not hold up the others.
        let mut exchange = |refresh| {
            let results: Vec<_> = self.logins.iter_mut().map(|it| it.exchange(refresh)).collect();
            results.into_iter().collect()
        };
        match &mut self.refresh_lock {
            Some(lock) => lock.tend(exchange),
            None => exchange(Refresh::Unseen),
        }
    }

    /// Whether the agent has been let through to refresh its login.
    pub fn is_refreshing(&self) -> bool {
        self.refresh_lock.as_ref().is_some_and(RefreshLock::is_held)
    }

    /// Saves the logins of an agent that has ended, and returns warnings about those that have not
    /// reached the real files. `folder` is the run's own.
    pub fn close(mut self, folder: &Path) -> Vec<String> {
        let failure = self.tend_logins().err();
        let failure = failure.map(|it| format!("the agent's refreshed login was not saved: {it}"));
        let kept = self.logins.iter_mut().flat_map(|it| it.keep_unsaved(&folder.join(UNSAVED)));
        failure.into_iter().chain(kept).collect()
    }

    fn copy_settings(&mut self, agent: &Agent, stand_in: &Path, root: &Path) -> Result<()> {
        for file in agent.paths(&agent.definition.copy)?.iter().filter(|it| it.is_file()) {
            let copy = stand_in.join(file.file_name().unwrap_or_default());
            std::fs::copy(file, &copy).at("copy", file)?;
            for login in &mut self.logins {
                login.follow_account(file.clone(), copy.clone());
            }
        }
        let settings = agent.paths_as_written(&agent.definition.settings)?;
        for copy in settings.iter().filter_map(|it| Some(stand_in.join(it.file_name()?))) {
            // A large file is a link to the real one.
            if copy.symlink_metadata().is_ok_and(|it| it.is_file()) {
                let contents = std::fs::read(&copy).at("read", &copy)?;
                fs::replace(&copy, &settings::for_stand_in(contents, root))?;
            }
        }
        Ok(())
    }

    /// The agent is told of its stand-in by the real path, beside which it can read and not write.
    fn guard_refresh(&mut self, agent: &Agent, real: &Path, stand_in: &Path) -> Result<()> {
        let Some(lock) = &agent.definition.refresh_lock else { return Ok(()) };
        let stand_in = fs::canonical(stand_in);
        self.refresh_lock = Some(RefreshLock::new(real, &stand_in, &lock.name)?);
        self.rules.set(&stand_in.with_file_name(""), Access::Read);
        self.rules.set(&stand_in, Access::Write);
        self.variable = Some((lock.variable.clone(), stand_in));
        Ok(())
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

/// A copy that was cut short is never taken for a whole one.
fn copy_whole(real: &Path, stand_in: &Path) -> Result<()> {
    let draft = stand_in.with_extension("draft");
    fs::remove_all(&draft).and_then(|()| fs::own_dir(&draft))?;
    let cancel = CancelToken::new();
    for entry in fs::list(real) {
        let name = RepoPath::from_path(entry.file_name().unwrap_or_default().as_ref());
        fs::copy_tree(real, &draft, &name, &CopyRules::exact(&cancel))?;
    }
    std::fs::rename(&draft, stand_in).at("move", &draft)
}

/// The stand-in for the `real` state folder with that `number`, in the run's own `folder`.
fn stand_in_for(real: &Path, number: usize, folder: &Path, means: Means) -> PathBuf {
    let mut stand_in = folder.join(format!("state-{number}"));
    // Some agents can be told only of the folder above theirs.
    stand_in.extend(real.file_name().filter(|_| means == Means::Links));
    stand_in
}

/// Gives a run's `own` folder what an `earlier` run has kept of its conversation. Two runs can
/// then go on from the same point.
pub(crate) fn carry_over(earlier: &Path, own: &Path, cancel: &CancelToken) -> Result<()> {
    let rules =
        CopyRules { moves: (own, own), rewrites_all: false, not_after: SystemTime::now(), cancel };
    let entries = fs::list(earlier);
    let mut names = entries
        .iter()
        .filter_map(|it| it.file_name())
        .filter(|it| *it != "layers" && *it != UNSAVED);
    names.try_for_each(|name| {
        fs::copy_tree(earlier, own, &RepoPath::from_path(name.as_ref()), &rules)
    })
}
