//! Reading the history.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Workspace;
use crate::action::{Purpose, find_task_for, latest_runs};
use crate::error::Result;
use crate::event::Event;
use crate::group;
use crate::history::{Criteria, RunRecord};
use crate::ids::TreeId;
use crate::observe;
use crate::path::RepoPath;
use crate::report::{FileChange, FileStat, FlakyGate, Outcome, Report};

/// Which runs to list. By default it is all of them.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Filter {
    outcomes: Vec<Outcome>,
    since: Option<SystemTime>,
    paths: Vec<PathBuf>,
}

impl Filter {
    /// Only those that have one of the outcomes that are given so.
    pub fn outcome(mut self, outcome: Outcome) -> Self {
        self.outcomes.push(outcome);
        self
    }

    /// Only those that began at this time or later.
    pub fn since(self, time: SystemTime) -> Self {
        Self { since: Some(time.max(SystemTime::UNIX_EPOCH)), ..self }
    }

    /// Only those that changed something at or beneath one of the paths that are given so.
    pub fn path(mut self, path: impl Into<PathBuf>) -> Self {
        self.paths.push(path.into());
        self
    }
}

impl Workspace {
    /// The latest `limit` runs that `filter` picks, newest first.
    pub fn log(&self, filter: &Filter, limit: usize) -> Result<Vec<Report>> {
        let Filter { outcomes, since, paths } = filter.clone();
        let criteria = Criteria { outcomes, since, paths: self.repo_paths(paths)? };
        Ok(latest_runs(&self.runtime, &criteria, limit)?.into_iter().map(|it| it.report).collect())
    }

    /// The gates that have failed and then passed, those that did so most often first.
    pub fn flaky_gates(&self) -> Result<Vec<FlakyGate>> {
        self.runtime.site.history.flaky_gates()
    }

    /// A run's report. `run` is an id, a unique prefix of one, a task's name for its latest run, or
    /// `last`. The id of a pipeline gives one report for all of it.
    pub fn show(&self, run: &str) -> Result<Report> {
        Ok(group::find(&self.runtime, run)?.report)
    }

    /// A run's events, in order.
    pub fn events(&self, run: &str) -> Result<Vec<Event>> {
        self.runtime.site.history.events(&self.show(run)?.run)
    }

    /// Streams a run's change as a patch that `git apply` accepts.
    pub fn diff(&self, run: &str, to: &mut dyn Write) -> Result<()> {
        self.change(run, None::<&Path>)?.write_patch(to)
    }

    /// A run's change at or beneath `paths`, or all of it if there are none. For a live run it is
    /// what the worker has done so far, and the worker is not disturbed. For a pipeline it is all
    /// that has landed, and for a name it is the whole task's.
    pub fn change(
        &self,
        run: &str,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Change> {
        let site = &self.runtime.site;
        let repo = &site.repo;
        let (head, trees) = match group::find_group(site, run)? {
            Some(RunRecord { report, .. }) => {
                (report.original_head, group::change_of(site, &report.run)?)
            }
            None => {
                let task = find_task_for(&self.runtime, run, Purpose::Work)?;
                let trees = observe::change_of(&self.runtime, &task)?;
                (task.first().report.original_head.clone(), trees)
            }
        };
        let [old, new] = match trees {
            Some(trees) => trees,
            None => repo.tree_of(&head).map(|it| [it.clone(), it])?,
        };
        let paths = self.repo_paths(paths)?;
        let new = if paths.is_empty() { new } else { repo.only_paths([&old, &new], &paths)? };
        Ok(Change { workspace: self.clone(), old, new })
    }

    pub(super) fn repo_paths(
        &self,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Vec<RepoPath>> {
        paths.into_iter().map(|path| self.runtime.repo_path(path.as_ref())).collect()
    }
}

/// What a run had changed at one moment.
#[derive(Clone, Debug)]
pub struct Change {
    workspace: Workspace,
    old: TreeId,
    new: TreeId,
}

/// Two are equal if they lead from the same files to the same files.
impl PartialEq for Change {
    fn eq(&self, other: &Self) -> bool {
        (&self.old, &self.new) == (&other.old, &other.new)
    }
}

impl Change {
    /// The change to one of its [`files`](Self::files) alone, even if a folder has taken that name.
    pub fn of_file(&self, file: &FileChange) -> Result<Self> {
        let only = |tree, path: &PathBuf| {
            self.workspace.runtime.site.repo.only_file(tree, &RepoPath::from_path(path))
        };
        let old = only(&self.old, file.old_path.as_ref().unwrap_or(&file.path))?;
        Ok(Self { workspace: self.workspace.clone(), old, new: only(&self.new, &file.path)? })
    }

    /// Each changed file, with how many lines it gains and loses.
    pub fn files(&self) -> Result<Vec<FileStat>> {
        self.workspace.runtime.site.repo.line_counts(&self.old, &self.new)
    }

    /// Streams it as a patch that `git apply` accepts.
    pub fn write_patch(&self, to: &mut dyn Write) -> Result<()> {
        self.workspace.runtime.site.repo.write_patch(&self.old, &self.new, to)
    }
}
