//! One run up close: which of its tabs is open, and what has been read for that.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use treegate::{Change, FileStat, GateReport, GateStatus, Output, Workspace};

use super::comments::Sheet;
use super::content::{Log, Patch};
use super::feed::{Feed, Pace};
use super::overview::Entry;
use super::pane::{Motion, Pane};

/// Looking at the files of a live run whose diff is in sight.
const LIVE_DIFF: Pace = Pace { factor: 10, shortest: Duration::from_secs(1) };

#[derive(Clone, Copy, PartialEq)]
pub enum Tab {
    Summary,
    Output,
    Diff,
    Gates,
}

impl Tab {
    pub const ALL: [Self; 4] = [Self::Summary, Self::Output, Self::Diff, Self::Gates];

    pub fn name(self) -> &'static str {
        ["Summary", "Output", "Diff", "Gates"][self as usize]
    }
}

/// It is `None` until it has been read.
pub type Loaded<T> = Option<Result<T, String>>;

pub struct Files {
    pub change: Change,
    pub list: Vec<FileStat>,
}

/// A gate with its verdict, or the one that is running.
#[derive(Clone)]
pub struct GateItem {
    pub name: String,
    pub verdict: Option<GateReport>,
}

pub struct Detail {
    pub entry: Arc<Entry>,
    workspace: Workspace,
    /// One for each tab.
    pub panes: [Pane; 4],
    pub output: Option<Feed<Log>>,

    pub files: Loaded<Arc<Files>>,
    files_feed: Option<Feed<Loaded<Arc<Files>>>>,
    pub file: Option<PathBuf>,
    pub patch: Loaded<Patch>,
    patch_feed: Option<(Change, Feed<Loaded<Patch>>)>,
    pub sheet: Sheet,

    /// The gate that the user has picked.
    gate: Option<String>,
    pub gate_log: Option<Feed<Log>>,
    /// The name of the gate that the log is of, and its verdict when that was read.
    logged: Option<(String, Option<GateStatus>)>,
}

impl Detail {
    pub fn new(workspace: &Workspace, entry: Arc<Entry>) -> Self {
        Self {
            entry,
            workspace: workspace.clone(),
            panes: [Pane::default(), Pane::at_end(), Pane::default(), Pane::at_end()],
            output: None,
            files: None,
            files_feed: None,
            file: None,
            patch: None,
            patch_feed: None,
            sheet: Sheet::default(),
            gate: None,
            gate_log: None,
            logged: None,
        }
    }

    /// Takes a later entry of the same run.
    pub fn update(&mut self, entry: Arc<Entry>) {
        let progress =
            |it: &Entry| (it.is_running(), it.report.git_ref.is_some(), it.report.steps.len());
        if progress(&entry) != progress(&self.entry) {
            self.files_feed = None;
        }
        self.entry = entry;
    }

    /// Starts reading what `tab` shows and stops reading the rest, and takes in what has been read.
    pub fn prepare(&mut self, tab: Tab) {
        self.files_feed.take_if(|_| tab != Tab::Diff && self.entry.is_running());
        match tab {
            Tab::Summary => {}
            Tab::Output => {
                let follow =
                    || Log::follow(&self.workspace, self.entry.worked_in(), Output::default());
                self.output.get_or_insert_with(follow);
            }
            // Lines must not move while the user marks them or writes about them.
            Tab::Diff if self.sheet.is_marking() => {}
            Tab::Diff => {
                self.prepare_files();
                if self.file_stat().is_none() {
                    self.pick_file(self.file_list().first().map(|it| it.change.path.clone()));
                }
                self.prepare_patch();
                if matches!(&self.files, Some(Ok(files)) if files.list.is_empty()) {
                    // Comments on files that a live run has since put back are shown under this.
                    self.patch.get_or_insert_with(|| Ok(Patch::saying("It has changed no file.")));
                }
            }
            Tab::Gates => self.prepare_gate(),
        }
    }

    pub fn prepare_files(&mut self) {
        let feed = self.files_feed.get_or_insert_with(|| {
            let workspace = self.workspace.clone();
            let entry = self.entry.clone();
            Feed::repeat(entry.is_running(), LIVE_DIFF, move || {
                // The latest run of a task shows the whole of that.
                let name = entry.report.step.as_str();
                let is_latest = entry.report.parent.is_some()
                    && workspace.show(name).is_ok_and(|it| it.run == *entry.id());
                let change = workspace
                    .change(if is_latest { name } else { entry.id().as_str() }, None::<&str>);
                let files = change.and_then(|change| Ok(Files { list: change.files()?, change }));
                Some(files.map(Arc::new).map_err(|error| error.to_string()))
            })
        });
        self.files = feed.get().take().or(self.files.take());
    }

    pub fn prepare_patch(&mut self) {
        let (Some(Ok(files)), Some(file)) = (&self.files, self.file_stat()) else { return };
        if self.patch_feed.as_ref().is_none_or(|(change, _)| *change != files.change) {
            let change = files.change.clone();
            let file = file.clone();
            let feed = Feed::start(move |patch, _| {
                let read = Patch::read(&change, &file).map_err(|error| error.to_string());
                patch.update(|it| *it = Some(read));
            });
            self.patch_feed = Some((files.change.clone(), feed));
        }
        let Some(read) = self.patch_feed.as_ref().and_then(|it| it.1.get().take()) else { return };
        if let (Ok(patch), Some(file)) = (&read, self.file_stat().map(|it| it.change.clone())) {
            let earlier = self.patch.as_ref().and_then(|it| it.as_ref().ok());
            self.sheet.turn_to(&file, earlier, patch);
        }
        self.patch = Some(read);
    }

    pub fn move_cursor(&mut self, motion: Motion) {
        let Some(Ok(patch)) = &self.patch else { return };
        self.sheet.go(motion, patch.length());
        if let Motion::Pages(_) = motion {
            // The text leads, so that no row of a long line is passed over.
            self.panes[Tab::Diff as usize].scroll(motion);
            self.sheet.has_moved = false;
        }
    }

    fn prepare_gate(&mut self) {
        let Some(GateItem { name, verdict }) = self.gate() else { return self.logged = None };
        let wanted = Some((name.clone(), verdict.as_ref().map(|it| it.status)));
        if self.logged != wanted {
            let workspace = &self.workspace;
            let run = self.entry.id();
            let log = match verdict {
                Some(it) => Log::of_gate(
                    workspace,
                    run,
                    &name,
                    it.failed() || it.status == GateStatus::Flaky,
                ),
                None => Log::follow(workspace, run, Output::default().gate(name)),
            };
            (self.gate_log, self.logged) = (Some(log), wanted);
            self.panes[Tab::Gates as usize] = Pane::at_end();
        }
        if let Some(line) = self.gate_log.as_ref().and_then(|log| log.get().take_opening()) {
            self.panes[Tab::Gates as usize] = Pane::at_line(line.saturating_sub(1));
        }
    }

    pub fn file_list(&self) -> &[FileStat] {
        self.files.as_ref().and_then(|it| it.as_ref().ok()).map_or(&[], |it| &it.list)
    }

    pub fn file_stat(&self) -> Option<&FileStat> {
        self.file_list().iter().find(|it| self.file.as_ref() == Some(&it.change.path))
    }

    pub fn pick_file(&mut self, path: Option<PathBuf>) {
        if self.file != path {
            (self.file, self.patch, self.patch_feed) = (path, None, None);
            self.panes[Tab::Diff as usize] = Pane::default();
            self.sheet = Sheet::default();
        }
    }

    pub fn gates(&self) -> Vec<GateItem> {
        let running = self.entry.live.as_ref().and_then(|it| it.gate.clone());
        let ended = self
            .entry
            .report
            .gates
            .iter()
            .map(|it| GateItem { name: it.name.clone(), verdict: Some(it.clone()) });
        let mut gates: Vec<_> = ended.collect();
        let running = running.filter(|name| gates.iter().all(|it| it.name != *name));
        gates.extend(running.map(|name| GateItem { name, verdict: None }));
        gates
    }

    /// The one that the user has picked, else the running one, else the first that failed.
    pub fn gate(&self) -> Option<GateItem> {
        let gates = self.gates();
        let picked = gates.iter().find(|it| self.gate.as_ref() == Some(&it.name));
        let running = gates.iter().find(|it| it.verdict.is_none());
        let failed = gates.iter().find(|it| it.verdict.as_ref().is_some_and(GateReport::failed));
        picked.or(running).or(failed).or(gates.first()).cloned()
    }

    /// The position of the picked file or gate, and how many there are.
    pub fn item(&self, tab: Tab) -> (usize, usize) {
        let (position, count) = match tab {
            Tab::Diff => {
                let files = self.file_list();
                (
                    files.iter().position(|it| self.file.as_ref() == Some(&it.change.path)),
                    files.len(),
                )
            }
            Tab::Gates => {
                let gates = self.gates();
                let name = self.gate().map(|it| it.name);
                (gates.iter().position(|it| name.as_ref() == Some(&it.name)), gates.len())
            }
            _ => (None, 0),
        };
        (position.unwrap_or_default(), count)
    }

    pub fn pick_item(&mut self, tab: Tab, index: usize) {
        match tab {
            Tab::Diff => {
                self.pick_file(self.file_list().get(index).map(|it| it.change.path.clone()))
            }
            Tab::Gates => self.gate = self.gates().get(index).map(|it| it.name.clone()),
            _ => {}
        }
    }

    pub fn go_to_item(&mut self, tab: Tab, motion: Motion) {
        let (index, count) = self.item(tab);
        self.pick_item(tab, motion.in_list(index, count, 1));
    }
}
