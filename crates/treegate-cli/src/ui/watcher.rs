//! Keeping the overview up to date, at next to no cost while nothing happens.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use treegate::{FileChange, Overlap, Result, Revision, RunId, RunStatus, Stage, Wait, Workspace};

use super::feed::{Feed, Pace, Shared};
use super::overview::{Entry, Overview, Section};

/// So many runs of the history are read at first.
const FIRST_PAGE: usize = 200;
const PERIOD: Duration = Duration::from_millis(150);

/// Reading the history again after it has changed.
const HISTORY: Pace = Pace { factor: 8, shortest: Duration::ZERO };
/// Reading the last lines of live runs.
const OUTPUT: Pace = Pace { factor: 100, shortest: Duration::from_secs(1) };
/// Looking at the files of live runs, if any has shown a sign of work and if none has.
const BUSY_FILES: Pace = Pace { factor: 10, shortest: Duration::from_secs(1) };
const QUIET_FILES: Pace = Pace { factor: 200, shortest: Duration::from_secs(5) };

pub struct Watcher {
    news: Feed<Option<Result<Overview>>>,
    wish: Shared<Wish>,
}

/// Which runs of the history to read.
#[derive(Clone, Default)]
pub struct Wish {
    /// Whether it is all of them, or only the latest.
    pub all: bool,
    /// These are read however old they are.
    pub runs: Vec<RunId>,
}

impl Watcher {
    /// It comes with the first overview.
    pub fn start(workspace: &Workspace) -> Result<(Self, Overview)> {
        let mut reader = Reader::new(workspace.clone());
        let wish = Shared::<Wish>::default();
        reader.read_runs(&Wish::default())?;
        let first = reader.overview();
        let wished = wish.clone();
        let news = Feed::start(move |news, cancel| {
            while !cancel.is_cancelled() {
                std::thread::sleep(PERIOD);
                let wish = wished.get().clone();
                match reader.catch_up(&wish) {
                    Ok(false) => {}
                    Ok(true) => {
                        let overview = reader.overview();
                        news.update(|it| *it = Some(Ok(overview)));
                    }
                    Err(error) => {
                        news.update(|it| *it = Some(Err(error)));
                        std::thread::sleep(PERIOD * 20);
                    }
                }
            }
        });
        Ok((Self { news, wish }, first))
    }

    /// What has been read since the last call.
    pub fn take(&self) -> Option<Result<Overview>> {
        self.news.get().take()
    }

    pub fn ask_for(&self, wish: Wish) {
        *self.wish.get() = wish;
    }
}

struct Reader {
    workspace: Workspace,
    /// What the entries were read at.
    revision: Option<Revision>,
    live: Vec<RunStatus>,
    /// All the other entries.
    rest: Vec<Arc<Entry>>,
    has_more: bool,
    files: HashMap<RunId, Vec<FileChange>>,
    overlaps: Vec<Overlap>,
    history_due: Instant,
    output_due: Instant,
    /// When the files were last looked at, and how long that took.
    files_read: (Instant, Duration),
    /// Whether a live run has done anything since then.
    is_busy: bool,
}

impl Reader {
    fn new(workspace: Workspace) -> Self {
        let (now, (live, rest, files, overlaps)) = (Instant::now(), Default::default());
        Self {
            workspace,
            revision: None,
            live,
            rest,
            has_more: false,
            files,
            overlaps,
            history_due: now,
            output_due: now,
            files_read: (now.checked_sub(BUSY_FILES.shortest).unwrap_or(now), Duration::ZERO),
            is_busy: true,
        }
    }

    /// Does what is due, and returns whether there may be news.
    fn catch_up(&mut self, wish: &Wish) -> Result<bool> {
        let now = Instant::now();
        let is_stale = self.revision != Some(self.workspace.revision()?);
        let files = if self.is_busy { BUSY_FILES } else { QUIET_FILES };
        if wish.all && self.has_more || is_stale && now >= self.history_due {
            self.read_runs(wish)?;
        } else if self
            .live
            .iter()
            .any(|it| !it.report.changes.is_empty() || it.stage == Stage::Work)
            && self.files_read.0.elapsed() >= files.rest_after(self.files_read.1)
        {
            let status = self.workspace.status()?;
            self.files =
                status.runs.into_iter().map(|it| (it.report.run, it.report.changes)).collect();
            (self.overlaps, self.is_busy) = (status.overlaps, false);
            self.files_read = (Instant::now(), now.elapsed());
        } else if now < self.output_due {
            return Ok(false);
        } else if self.live.is_empty() && self.rest.iter().any(|it| it.is_running()) {
            // A pipeline ends after its last run, and the history does not show that.
            self.read_runs(wish)?;
            self.output_due = Instant::now() + OUTPUT.rest_after(now.elapsed());
        } else if !is_stale && !self.live.is_empty() {
            let (live, due) = OUTPUT.time(|| self.workspace.live_runs());
            let lines =
                |runs: &[RunStatus]| runs.iter().map(|it| it.last_line.clone()).collect::<Vec<_>>();
            let live = Some(live?).filter(|it| it.len() == self.live.len());
            self.output_due = due;
            if let Some(live) = live {
                self.is_busy |= lines(&live) != lines(&self.live);
                self.live = live;
            }
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn read_runs(&mut self, wish: &Wish) -> Result<()> {
        let limit = if wish.all { usize::MAX } else { FIRST_PAGE };
        let started = Instant::now();
        let workspace = &self.workspace;
        let revision = workspace.revision()?;
        let live = workspace.live_runs()?;
        let is_alive = |run: &RunId| live.iter().any(|it| it.report.run == *run);
        if let Some(ended) = self.live.iter().find(|it| !is_alive(&it.report.run)) {
            // If its process was killed, this saves its work. Should that fail, the next command says why.
            let _ = workspace
                .wait([ended.report.run.as_str()], &Wait::default().timeout(Duration::ZERO));
        }
        let inbox = workspace.inbox()?.into_iter().map(|it| Entry::new(it, Section::Inbox));
        let mut log = workspace.log(&treegate::Filter::default(), limit)?;
        self.has_more = log.len() == limit;
        log.extend(wish.runs.iter().filter_map(|run| workspace.show(run.as_str()).ok()));
        self.rest =
            inbox.chain(log.into_iter().map(|it| Entry::new(it, Section::History))).collect();

        let reports = live.iter().map(|it| &it.report).chain(self.rest.iter().map(|it| &it.report));
        let pipelines: BTreeSet<_> = reports.filter_map(|it| it.pipeline.clone()).collect();
        // The runs of a pipeline that has no record are listed on their own.
        for whole in pipelines.iter().filter_map(|id| workspace.show(id.as_str()).ok()) {
            let steps = whole.steps.iter().filter(|it| it.pipeline == whole.pipeline).cloned();
            self.rest
                .extend(steps.chain([whole.clone()]).map(|it| Entry::new(it, Section::History)));
        }
        self.overlaps.retain(|it| it.runs.iter().all(is_alive));
        (self.revision, self.live, self.is_busy) = (Some(revision), live, true);
        self.history_due = Instant::now() + HISTORY.rest_after(started.elapsed());
        Ok(())
    }

    fn overview(&self) -> Overview {
        let with_files = |mut run: RunStatus| {
            if run.stage == Stage::Work || run.report.changes.is_empty() {
                run.report.changes =
                    self.files.get(&run.report.run).cloned().unwrap_or(run.report.changes);
            }
            Entry::of_live(run)
        };
        let entries = self.live.iter().cloned().map(with_files).chain(self.rest.iter().cloned());
        Overview::new(entries, self.overlaps.clone(), self.has_more)
    }
}
