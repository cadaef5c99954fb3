//! `RunSpec → Frozen`: everything about a run that is settled before any of its commands runs.

use std::sync::{Arc, PoisonError};
use std::time::Instant;

use super::recorder::Recorder;
use super::slots::Slots;
use super::{Destination, RunSpec, reclaim};
use crate::cancel::CancelToken;
use crate::config::Config;
use crate::error::Result;
use crate::event::Emit;
use crate::gate::Passes;
use crate::git::{Author, Head, Repo};
use crate::ids::{CommitId, RunId};
use crate::plan::{self, Gating};
use crate::pool::Role;
use crate::report::Report;
use crate::runtime::Runtime;
use crate::sandbox::Sandbox;

pub(super) struct Frozen {
    pub runtime: Arc<Runtime>,
    pub spec: RunSpec,
    pub config: Config,
    /// The checkout's HEAD when the run began.
    pub head: Head,
    pub destination: Destination,
    pub gates: Gates,
    pub slots: Slots,
    pub recorder: Recorder,
}

pub(super) struct Gates {
    pub gating: Gating,
    /// It is `None` if neither a gate nor a fixer is to run.
    pub sandbox: Option<Sandbox>,
    pub passes: Passes,
}

impl Frozen {
    /// Whatever is wrong with the request is found here, before there is a run to record.
    pub fn new(runtime: &Arc<Runtime>, spec: RunSpec) -> Result<Arc<Self>> {
        Self::freeze(runtime, spec, None)
    }

    /// As [`new`](Self::new), and it begins to get a worker's slot ready.
    pub fn for_worker(runtime: &Arc<Runtime>, spec: RunSpec) -> Result<Arc<Self>> {
        Self::freeze(runtime, spec, Some(Role::Work))
    }

    fn freeze(runtime: &Arc<Runtime>, spec: RunSpec, worker: Option<Role>) -> Result<Arc<Self>> {
        let (started, id, step) = (Instant::now(), RunId::random(), &spec.step);
        let config = match spec.waiver() {
            // An undo runs no command, so it needs no approval.
            Some(plan::Waiver::Undo) => runtime.config()?,
            _ => runtime.approved_config()?,
        };
        let (gating, left_out) =
            plan::select(config.gates(), &step.gates, &spec.selections(), spec.waiver())?;
        let has_fixers = config.fixers().next().is_some() && spec.undoes.is_none();
        let has_gates = gating.waiver().is_none() || has_fixers;
        let pool = runtime.pool(&config)?;
        pool.look_ahead(worker.into_iter().chain(has_gates.then_some(Role::Gate)).collect());
        let (head, sandbox) = look_around(runtime, &spec, &config, has_gates)?;

        let mut destination = Destination::of(runtime, &spec, &config, &head)?;
        destination.lane = destination.lane.used_by(&id, &step.cancel);
        let variables = variables(&id, &spec, &head.commit);
        let gating = gating.with_variables(&variables).keeping_going(step.keep_going);
        let gates = Gates { gating, sandbox, passes: Passes::default() };
        let slots = Slots::new(pool, runtime.site.log_dir(&id), variables, &spec);
        let report = first_report(id, &spec, &head, &destination, &gates);
        let recorder = Recorder::begin(runtime, &spec, report, left_out, started)?;
        spec.warnings
            .iter()
            .cloned()
            .chain(gates.gating.warnings())
            .for_each(|it| recorder.warn(it));
        if destination.author == Some(Author::Treegate) {
            recorder.warn("git does not know who you are, so the commit is in treegate's name; set user.name and user.email".into());
        }
        let runtime = runtime.clone();
        Ok(Arc::new(Self { runtime, spec, config, head, destination, gates, slots, recorder }))
    }

    pub fn id(&self) -> &RunId {
        self.recorder.run()
    }

    pub fn repo(&self) -> &Repo {
        &self.runtime.site.repo
    }

    pub fn events(&self) -> &dyn Emit {
        &self.recorder
    }

    pub fn cancel(&self) -> &CancelToken {
        &self.spec.step.cancel
    }
}

/// Clears up after dead runs and reads git's state. Meanwhile it tries the sandbox, which takes
/// as long.
fn look_around(
    runtime: &Runtime,
    spec: &RunSpec,
    config: &Config,
    has_gates: bool,
) -> Result<(Head, Option<Sandbox>)> {
    let site = &runtime.site;
    // A change that the watcher cannot see must not stay hidden from one run to the next.
    runtime.checkout_cache.lock().unwrap_or_else(PoisonError::into_inner).look_afresh(site.locks());
    std::thread::scope(|scope| {
        let sandbox = has_gates.then(|| scope.spawn(|| runtime.sandbox(spec.step.sandbox, config)));
        reclaim(runtime, config, &spec.step.cancel)?;
        let head = site.repo.head()?;
        site.repo.reload_settings();
        let sandbox =
            sandbox.map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        Ok((head, sandbox.transpose()?))
    })
}

/// What workers, gates and `setup` are told of the run.
fn variables(id: &RunId, spec: &RunSpec, head: &CommitId) -> Vec<(String, String)> {
    vec![
        ("TREEGATE_RUN".into(), id.to_string()),
        ("TREEGATE_STEP".into(), spec.step.id.to_string()),
        ("TREEGATE_ORIGINAL_HEAD".into(), head.to_string()),
    ]
}

fn first_report(
    run: RunId,
    spec: &RunSpec,
    head: &Head,
    destination: &Destination,
    gates: &Gates,
) -> Report {
    Report {
        land: destination.land,
        branch: spec.step.branch.clone(),
        sandbox: gates.sandbox.as_ref().map(|sandbox| sandbox.name().to_owned()),
        no_gates: spec.step.no_gates,
        pipeline: spec.pipeline.as_ref().map(|pipeline| pipeline.id.clone()),
        undoes: spec.undoes.clone(),
        ..Report::begun(run, spec.step.id.clone(), head.commit.clone())
    }
}
