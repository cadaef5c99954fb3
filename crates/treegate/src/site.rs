//! One checkout with treegate's state for it: what every module above works on.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::fs::{self, Lock};
use crate::git::{self, RefName, Repo};
use crate::history::History;
use crate::ids::RunId;

/// The version of the state folder's layout and of treegate's refs. In version 1, those were in the user's repository.
const FORMAT: u32 = 2;

/// How the name of a task's own branch begins.
pub(crate) const TASK_BRANCHES: &str = "treegate/";

const HISTORY: &str = "history.sqlite";

/// Where a landing has its swap folder when the git dir is on another file system than the checkout.
pub(crate) const SWAP_FOLDER_IN_CHECKOUT: &str = ".treegate-stage";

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
        let (repo, id) = match read_format(&state) {
            Some((FORMAT, id)) if repo.has_store() => (repo, id),
            _ => set_up(&repo, &state)?,
        };
        for folder in ["locks", "live", "runs", "queues", "scratch"] {
            fs::own_dir(&state.join(folder))?;
        }
        let history =
            History::open(history.unwrap_or(&state.join(HISTORY)), &state, &repo.store_path())?;
        Ok(Self { repo, history, state, id })
    }

    /// The id of the repository whose git common dir is given, if treegate has been there.
    pub fn id_at(common_dir: &Path) -> Option<String> {
        read_format(&common_dir.join("treegate")).map(|(_, id)| id)
    }

    /// The local branches, apart from `own`.
    pub fn branches_but(&self, own: Option<&str>) -> Result<Vec<RefName>> {
        let mut all = self.repo.refs("refs/heads/")?;
        all.retain(|it| it.branch_name() != own);
        Ok(all)
    }

    pub fn locks(&self) -> PathBuf {
        self.state.join("locks")
    }

    pub fn lock_path(&self, name: &str) -> PathBuf {
        self.locks().join(name)
    }

    /// Held by the process of a run or a group for as long as that lives.
    pub fn live_path(&self, run: &RunId) -> PathBuf {
        self.state.join("live").join(run.as_str())
    }

    /// Takes the lock that says that `run` is alive. If the history is not the usual one, the lock
    /// file names it, so that any process can complete the run's record should it be killed.
    pub fn begin_run(&self, run: &RunId) -> Result<Lock> {
        let lock = Lock::acquire(&self.live_path(run))?;
        // A sweep that began before there was this run has to end first.
        drop(Lock::share(&self.lock_path("sweep"))?);
        if self.history.path() != self.state.join(HISTORY) {
            lock.write(self.history.path().as_os_str().as_bytes())?;
        }
        Ok(lock)
    }

    /// Removes what [`begin_run`](Self::begin_run) and the landing left for a run that is recorded.
    pub fn end_run(&self, run: &RunId, lock: Lock) -> Result<()> {
        fs::remove_all(&self.mailbox(run))?;
        fs::remove_file(&self.receipt_path(run)).and_then(|()| lock.remove())
    }

    /// Removes from the work store what no ref needs. It does nothing while there is a run, which needs more.
    pub fn sweep_store(&self) -> Result<()> {
        let _lock = Lock::acquire(&self.lock_path("sweep"))?;
        if self.unfinished_runs().is_empty() { self.repo.sweep_store() } else { Ok(()) }
    }

    /// Calls `work` with the history that an unfinished run is recorded in.
    pub fn with_history_of<T>(
        &self,
        run: &RunId,
        work: impl FnOnce(&History) -> Result<T>,
    ) -> Result<T> {
        let named = fs::read(&self.live_path(run))?.filter(|path| !path.is_empty());
        let path = named.map_or(self.state.join(HISTORY), |it| OsStr::from_bytes(&it).into());
        let is_elsewhere =
            path != self.history.path() && path.is_file() && self.history.record(run)?.is_none();
        let other =
            is_elsewhere.then(|| History::open(&path, &self.state, &self.repo.store_path()).ok());
        work(other.flatten().as_ref().unwrap_or(&self.history))
    }

    /// Where a live run is told that its change has landed.
    pub fn receipt_path(&self, run: &RunId) -> PathBuf {
        self.live_path(run).with_extension("landed")
    }

    /// Where the user leaves messages for a live run or group.
    pub fn mailbox(&self, id: &RunId) -> PathBuf {
        self.live_path(id).with_extension("mail")
    }

    /// The runs and groups that have begun and not been seen to end.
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

    /// It has a folder for each pipeline.
    pub fn pipelines(&self) -> PathBuf {
        self.state.join("pipelines")
    }

    /// The folder for a pipeline's items and outputs.
    pub fn pipeline_data(&self, id: &RunId) -> PathBuf {
        self.pipelines().join(format!("{id}.data"))
    }

    pub fn pipeline_items(&self, id: &RunId, step: &str) -> PathBuf {
        self.pipeline_data(id).join(format!("items-{step}"))
    }

    /// What all the runs of a step have written to `TREEGATE_OUTPUT`.
    pub fn pipeline_output(&self, id: &RunId, step: &str) -> PathBuf {
        self.pipeline_data(id).join(format!("output-{step}"))
    }

    /// What one run has written there.
    pub fn step_output(&self, run: &RunId) -> PathBuf {
        self.log_dir(run).join("output")
    }

    /// Attempts count from 1.
    pub fn worker_log(&self, run: &RunId, attempt: u32) -> PathBuf {
        self.log_dir(run).join(format!("worker-{attempt}.log"))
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

/// Makes the state folder, mends it, or brings it to today's format. The file that names the format
/// is written last, so the next command begins again if this is cut short.
fn set_up(repo: &Repo, state: &Path) -> Result<(Repo, String)> {
    git::check_version()?;
    let _lock = Lock::acquire(&state.join("open.lock"))?;
    let file = state.join("format");
    // This tells a file that cannot be read from a damaged one, which only costs a new pool.
    fs::read(&file)?;
    let (format, id) = read_format(state).unwrap_or((0, RunId::random().to_string()));
    Error::check_format(&file, format, FORMAT)?;
    let locks = [fs::list(&state.join("live")), fs::list(&state.join("locks"))].concat();
    if format == 1 && locks.iter().any(|lock| Lock::is_held(lock)) {
        return Err(Error::refused(
            "an older treegate is still at work in this repository; try again once it has ended",
        ));
    }
    let repo = repo.with_store()?;
    if format != FORMAT {
        repo.move_refs_to_store()?;
        fs::replace_durably(&file, format!("{FORMAT} {id}\n").as_bytes())?;
    }
    Ok((repo, id))
}

fn read_format(state: &Path) -> Option<(u32, String)> {
    let text = std::fs::read_to_string(state.join("format")).ok()?;
    let mut words = text.split_whitespace();
    Some((words.next()?.parse().ok()?, words.next().unwrap_or_default().to_owned()))
}
