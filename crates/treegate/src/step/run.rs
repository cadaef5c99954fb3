//! A run's frozen settings and its record, from stage 1 to its report.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Instant, SystemTime};

use super::{Engine, Step};
use crate::cancel::CancelToken;
use crate::config::{Config, Gate};
use crate::error::{Error, Result};
use crate::event::{Emit, Event, EventKind, Stage};
use crate::fs::Lock;
use crate::gate::{self, Passes};
use crate::git::{Author, Head};
use crate::history::{RunRecord, Target};
use crate::ids::RunId;
use crate::land::{Lane, Tip};
use crate::pool::{Lease, Pool, Preparation, Role, WorktreeEntry};
use crate::report::{GateReport, Land, Outcome, Report};
use crate::sandbox::{Executor, Fence};
use crate::worktree::WorktreeExtras;

pub(crate) struct Run {
    pub engine: Arc<Engine>,
    pub id: RunId,
    pub step: Step,
    pub config: Config,
    pub pool: Pool,
    pub head: Head,
    pub land: Land,
    /// With [`Land::None`], the tip that the change is judged on.
    pub target: Target,
    pub(super) lane: Lane,
    pub(super) gates: Vec<Gate>,
    /// `None` when there are no gates.
    pub(super) executor: Option<Arc<dyn Executor>>,
    pub(super) author: Author,
    pub(super) passes: Passes,
    pub(super) logs: PathBuf,
    left_out: Vec<GateReport>,
    fence: OnceLock<Option<Fence>>,
    extras: OnceLock<WorktreeExtras>,
    record: Mutex<RunRecord>,
    /// While this is held the run is alive.
    live: Mutex<Option<Lock>>,
    started: Instant,
}

impl Run {
    /// Stage 1. Whatever is wrong with the request is found here, before there is a run to record.
    pub fn begin(engine: &Arc<Engine>, step: &Step) -> Result<Self> {
        Self::begin_for(engine, step, None)
    }

    /// As [`begin`](Self::begin), for a run that will have a worker.
    pub fn begin_work(engine: &Arc<Engine>, step: &Step) -> Result<Self> {
        Self::begin_for(engine, step, Some(Role::Work))
    }

    fn begin_for(engine: &Arc<Engine>, step: &Step, worker: Option<Role>) -> Result<Self> {
        let (started, site) = (Instant::now(), &engine.site);
        // With no worker and no gate, as in an undo, nothing that needs approval is used.
        let config =
            if step.undoes.is_some() { engine.config() } else { engine.approved_config() }?;
        let (gates, unpicked) = gate::select(config.gates(), &step.gates, &step.only)?;
        let mut gates = gate::for_each_item(gates, &step.items);
        let mut left_out: Vec<_> =
            unpicked.iter().map(|gate| gate::skipped(gate, "it was not picked")).collect();
        if step.no_gates {
            left_out.extend(
                gates.drain(..).map(|gate| gate::skipped(&gate, "gates were switched off")),
            );
        }
        let pool = engine.pool(&config)?;
        pool.look_ahead(
            worker.into_iter().chain((!gates.is_empty()).then_some(Role::Gate)).collect(),
        );
        // What the watcher cannot hear must not go unseen from one run to the next.
        engine
            .checkout_cache
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .look_afresh(site.locks());
        // Trying the sandbox takes as long as starting git.
        let (executor, head) = std::thread::scope(|scope| {
            let executor =
                scope.spawn(|| (!gates.is_empty()).then(|| engine.executor(step, &config)));
            let head = engine.reclaim(&config).and_then(|()| site.repo.head());
            site.repo.reload_settings();
            (executor.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), head)
        });
        let head = head?;
        let (land, target) = engine.target(step, &config, &head)?;
        let executor = executor.transpose()?;
        let is_private = step.membership.as_ref().is_some_and(|it| it.target.is_some());
        let commits = target != Target::Files && !is_private;
        let author =
            if commits && site.repo.has_identity() { Author::User } else { Author::Treegate };

        let id = RunId::random();
        let report = Report {
            run: id.clone(),
            step: step.id.clone(),
            outcome: Outcome::Running,
            original_head: head.commit.clone(),
            git_ref: None,
            changes: Vec::new(),
            gates: Vec::new(),
            land,
            branch: step.branch.clone(),
            commit: None,
            sandbox: executor.as_ref().map(|executor| executor.name().to_owned()),
            fenced: false,
            no_gates: step.no_gates,
            ungated_paths: Vec::new(),
            clashes_with: None,
            pipeline: step.membership.as_ref().map(|it| it.pipeline.clone()),
            undoes: step.undoes.clone(),
            attempts: 0,
            value: serde_json::Value::Null,
            warnings: Vec::new(),
            started: SystemTime::now(),
            duration_ms: 0,
            error: None,
        };
        let record = RunRecord {
            report,
            checkout: site.repo.work_tree.to_string_lossy().into_owned(),
            work: None,
            gates: step.gates.clone(),
            message: step.message.clone(),
            items: step.items.clone(),
            pipeline_step: step.membership.as_ref().map(|it| it.name.clone()),
        };
        let run = Self {
            engine: engine.clone(),
            step: step.clone(),
            pool,
            lane: Lane::new(site, &target)?
                .remembering(&engine.checkout_cache)
                .cancelled_by(&step.cancel),
            logs: site.log_dir(&id),
            live: Mutex::new(Some(Lock::acquire(&site.live_path(&id))?)),
            record: Mutex::new(record),
            passes: Passes::default(),
            fence: OnceLock::new(),
            extras: OnceLock::new(),
            id,
            config,
            head,
            land,
            target,
            gates,
            executor,
            author,
            left_out,
            started,
        };
        run.save_record()?;
        run.emit(EventKind::StageFinished {
            stage: Stage::Freeze,
            ok: true,
            duration_ms: started.elapsed().as_millis() as u64,
        });
        if commits && author == Author::Treegate {
            run.warn("git does not know who you are, so the commit is in treegate's name; set user.name and user.email".into());
        }
        Ok(run)
    }

    /// Records how the run ended, and turns that into what the caller gets.
    pub fn finish(&self, result: Result<Outcome>) -> Result<Report> {
        let outcome = result.as_ref().map_or_else(Error::outcome, |outcome| *outcome);
        {
            let report = &mut self.record().report;
            report.outcome = outcome;
            report.error = result.as_ref().err().map(Error::failure);
            report.duration_ms = self.started.elapsed().as_millis() as u64;
            report.gates.extend(self.left_out.iter().cloned());
        }
        self.emit(EventKind::Finished { outcome });
        // What has happened stands, recorded or not. The lock file that stays behind otherwise
        // has the next command complete the record.
        let live = self.live.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Err(error) = self.save_record().and_then(|()| live.map_or(Ok(()), Lock::remove)) {
            self.warn(format!("the run is not fully recorded: {error}"));
        }
        let report = self.record().report.clone();
        match result {
            Ok(_) => Ok(report),
            Err(error) => Err(error.with_report(report)),
        }
    }

    pub(super) fn record(&self) -> MutexGuard<'_, RunRecord> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn save_record(&self) -> Result<()> {
        self.engine.site.history.save(&self.record())
    }

    pub(super) fn cancel(&self) -> &CancelToken {
        &self.step.cancel
    }

    /// What workers and gates are told of the run.
    pub(super) fn variables(&self) -> Vec<(String, String)> {
        let item = self.step.items.first().cloned();
        let all = [
            ("TREEGATE_RUN", Some(self.id.to_string())),
            ("TREEGATE_STEP", Some(self.step.id.to_string())),
            ("TREEGATE_ORIGINAL_HEAD", Some(self.head.commit.to_string())),
            (gate::ITEM, item),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }

    pub(super) fn fence(&self) -> Option<&Fence> {
        self.fence
            .get_or_init(|| self.step.fence.then(|| self.engine.backends.fence()).flatten())
            .as_ref()
    }

    /// Notes, once, what slots get from the checkout. `tip` saves a scan if it has the files.
    pub(super) fn gather_extras(&self, tip: &Tip) -> Result<&WorktreeExtras> {
        if let Some(extras) = self.extras.get() {
            return Ok(extras);
        }
        let fresh;
        let files = match &tip.files {
            Some(files) => files,
            None => {
                fresh = self.engine.snapshot()?;
                &fresh
            }
        };
        for (path, reason) in files.left_out.iter().filter(|_| self.target == Target::Files) {
            self.warn(format!("the untracked {path} is left out, because {reason}"));
        }
        let extras = WorktreeExtras::gather(&self.engine.site.repo, &self.config, files)?;
        Ok(self.extras.get_or_init(|| extras))
    }

    pub(super) fn preparation<'a>(
        &'a self,
        extras: &'a WorktreeExtras,
        events: &'a dyn Emit,
        cancel: &'a CancelToken,
    ) -> Preparation<'a> {
        let variables = self
            .variables()
            .into_iter()
            .map(|(name, value)| (name, OsString::from(value)))
            .collect();
        let fence = extras.settings.setup.as_ref().and_then(|_| self.fence());
        Preparation { extras, fence, variables, logs: &self.logs, events, cancel }
    }

    pub(super) fn register(&self, lease: &Lease) {
        if let Some(membership) = &self.step.membership {
            let checkout = &self.engine.site.repo.work_tree;
            membership.registry.register(WorktreeEntry::new(
                self.step.id.clone(),
                lease.path(),
                checkout,
            ));
        }
    }
}

impl Emit for Run {
    fn emit(&self, kind: EventKind) {
        if let EventKind::Warning { message } = &kind {
            self.record().report.warnings.push(message.clone());
        }
        let event = Event {
            run: Some(self.id.clone()),
            step: Some(self.step.id.clone()),
            time: SystemTime::now(),
            kind,
        };
        if !matches!(event.kind, EventKind::Progress { .. } | EventKind::Output { .. }) {
            // A full disk must not stop a run from saving its work.
            let _ = self.engine.site.history.append(&self.id, &event);
        }
        if let Some(observer) = &self.engine.observer {
            observer(&event);
        }
    }
}
