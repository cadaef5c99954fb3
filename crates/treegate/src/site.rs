//! One checkout with treegate's state for it: what every module above works on.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result};
use crate::fs::{self, Lock};
use crate::git::{self, Repo};
use crate::history::History;
use crate::ids::RunId;

/// The version of the state folder's layout and of the refs under `refs/treegate/`.
const FORMAT: u32 = 1;

pub(crate) struct Site {
    pub repo: Repo,
    pub history: History,
    /// `<git common dir>/treegate`.
    pub state: PathBuf,
    /// Tells this repository from one that had the same path before.
    pub id: String,
}

impl Site {
    pub fn open(repo: Repo, history: Option<&Path>) -> Result<Self> {
        let state = repo.common_dir.join("treegate");
        fs::own_dir(&state)?;
        let format_file = state.join("format");
        let lock = state.join("open.lock");
        if !format_file.exists() {
            git::check_version()?;
            let _lock = Lock::acquire(&lock)?;
            if !format_file.exists() {
                fs::replace_durably(
                    &format_file,
                    format!("{FORMAT} {}\n", RunId::random()).as_bytes(),
                )?;
            }
        }
        let (format, id) =
            read_format(&state).ok_or(std::io::ErrorKind::InvalidData).at("read", &format_file)?;
        Error::check_format(&format_file, format, FORMAT)?;
        for folder in ["locks", "live", "runs", "queues", "scratch"] {
            fs::own_dir(&state.join(folder))?;
        }
        let history = History::open(history.unwrap_or(&state.join("history.sqlite")), &lock)?;
        Ok(Self { repo, history, state, id })
    }

    /// The id of the repository whose git common dir is given, if treegate has been there.
    pub fn id_at(common_dir: &Path) -> Option<String> {
        read_format(&common_dir.join("treegate")).map(|(_, id)| id)
    }

    pub fn locks(&self) -> PathBuf {
        self.state.join("locks")
    }

    pub fn lock_path(&self, name: &str) -> PathBuf {
        self.locks().join(name)
    }

    /// Held by a run's process for as long as the run lives.
    pub fn live_path(&self, run: &RunId) -> PathBuf {
        self.state.join("live").join(run.as_str())
    }

    /// The runs that have begun and not been seen to end.
    pub fn unfinished_runs(&self) -> Vec<RunId> {
        let id = |path: &PathBuf| RunId::parse(path.file_name()?.to_str()?);
        fs::list(&self.state.join("live")).iter().filter_map(id).collect()
    }

    pub fn is_alive(&self, run: &RunId) -> bool {
        Lock::is_held(&self.live_path(run))
    }

    pub fn log_dir(&self, run: &RunId) -> PathBuf {
        self.state.join("runs").join(run.as_str())
    }

    /// A free name on the git dir's file system, for whoever holds the lock called `name`.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.state.join("scratch").join(name)
    }

    /// Which of the repository's worktrees the checkout is; empty for the main one.
    pub fn worktree_name(&self) -> String {
        let linked = self.repo.git_dir.strip_prefix(self.repo.common_dir.join("worktrees"));
        linked
            .map(|name| String::from_utf8_lossy(name.as_os_str().as_bytes()).into_owned())
            .unwrap_or_default()
    }
}

fn read_format(state: &Path) -> Option<(u32, String)> {
    let text = std::fs::read_to_string(state.join("format")).ok()?;
    let mut words = text.split_whitespace();
    Some((words.next()?.parse().ok()?, words.next().unwrap_or_default().to_owned()))
}
