//! `RunSpec → Frozen`: everything about a run that is settled before any of its commands runs.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::recorder::Recorder;
use super::slots::Slots;
use super::{Destination, RunSpec, StopListener, reclaim};
use crate::cancel::CancelToken;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::event::Emit;
use crate::gate::Passes;
use crate::git::{Author, Head, Repo};
use crate::history::Task;
use crate::ids::{CommitId, RunId};
use crate::plan::{self, Gating};
use crate::pool::Role;
use crate::queue::Arrival;
use crate::report::{Land, Report};
use crate::runtime::Runtime;
use crate::sandbox::{Fence, Sandbox};

pub(super) const NO_IDENTITY: &str = "git does not know who you are, so the commit is in treegate's name; set user.name and user.email";

pub(super) struct Frozen {
    pub runtime: Arc<Runtime>,
    pub spec: RunSpec,
    pub config: Config,
    /// The checkout's HEAD when the run began.
    pub head: Head,
    pub destination: Destination,
    pub gates: Gates,
    /// What confines the worker, if it is to be confined.
    pub confinement: Option<Fence>,
    /// Tells the queue that the change is on its way.
    arrival: Mutex<Option<Arrival>>,
    /// True once the worker has been given conflicts, and has left them.
    pub ignores_markers: AtomicBool,
    pub stop_listener: StopListener,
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
    pub fn for_worker(
        runtime: &Arc<Runtime>,
        spec: RunSpec,
        is_command: bool,
    ) -> Result<Arc<Self>> {
        if spec.step.confine == Some(true) && !is_command {
            return Err(Error::usage("only a command can be confined; use `execute_command`"));
        }
        Self::freeze(runtime, spec, Some(is_command))
    }

    /// `is_command` is `None` if there is no worker.
    fn freeze(
        runtime: &Arc<Runtime>,
        mut spec: RunSpec,
        is_command: Option<bool>,
    ) -> Result<Arc<Self>> {
        // `stop` ends this run alone, and not the others that have the caller's token.
        spec.step.cancel = spec.step.cancel.child();
        let (started, id, step) = (Instant::now(), RunId::random(), &spec.step);
        let config = match spec.waiver() {
            // An undo runs no command, so it needs no approval.
            Some(plan::Waiver::Undo) if is_command.is_none() => runtime.config()?,
            _ => runtime.approved_config()?,
        };
        let (gating, left_out) =
            plan::select(config.gates(), &step.gates, &spec.selections(), spec.waiver())?;
        let has_fixers =
            config.fixers().next().is_some() && (spec.undoes.is_none() || is_command.is_some());
        let has_gates = gating.waiver().is_none() || has_fixers;
        let pool = runtime.pool(&config)?;
        let is_confined =
            is_command == Some(true) && step.confine.unwrap_or(config.sandbox.confine);
        if is_confined && !step.fence {
            return Err(Error::usage(
                "a confined worker cannot run without the fence; leave out `--no-fence`",
            ));
        }
        let worker = is_command.map(|_| if is_confined { Role::Confined } else { Role::Work });
        let roles = worker.into_iter().chain(has_gates.then_some(Role::Gate));
        pool.look_ahead(
            roles.filter(|role| *role == Role::Work || !pool.has_slot(Role::Base)).collect(),
        );
        let (head, sandbox) = look_around(runtime, &spec, &config, has_gates)?;

        let confinement = is_confined.then(|| runtime.backends.confinement()).transpose()?;

        let mut destination = Destination::of(runtime, &spec, &config, &head)?;
        destination.lane = destination.lane.used_by(&id, &step.cancel);
        let will_queue = is_command == Some(true)
            && gating.waiver().is_none()
            && destination.land != Land::None
            && config.queue.batch;
        let arrival =
            will_queue.then(|| Arrival::announce(&destination.lane, &id)).transpose()?.into();
        let variables = variables(&id, &spec, &head.commit);
        let gating = gating.with_variables(&variables).keeping_going(step.keep_going);
        let gates = Gates { gating, sandbox, passes: Passes::default() };
        let slots = Slots::new(pool, runtime.site.log_dir(&id), variables, &spec);
        let report = first_report(id, &spec, &head, &destination, &gates);
        let report = Report { confined: is_confined, ..report };
        let recorder = Recorder::begin(runtime, (&spec, &config), report, left_out, started)?;
        let stop_listener = StopListener::start(&runtime.site, recorder.run(), &step.cancel);
        spec.warnings
            .iter()
            .cloned()
            .chain(gates.gating.warnings())
            .for_each(|it| recorder.warn(it));
        if destination.author == Some(Author::Treegate) {
            recorder.warn(NO_IDENTITY.into());
        }
        let runtime = runtime.clone();
        Ok(Arc::new(Self {
            runtime,
            spec,
            config,
            head,
            destination,
            gates,
            confinement,
            arrival,
            ignores_markers: false.into(),
            stop_listener,
            slots,
            recorder,
        }))
    }

    /// The run's notice to the queue, until it has joined that or cannot.
    pub fn arrival(&self) -> MutexGuard<'_, Option<Arrival>> {
        self.arrival.lock().unwrap_or_else(PoisonError::into_inner)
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
    let argv = spec.task.as_ref().map(Task::argv).unwrap_or_default();
    Report {
        land: destination.land,
        branch: spec.step.branch.clone(),
        sandbox: gates.sandbox.as_ref().map(|sandbox| sandbox.name().to_owned()),
        no_gates: spec.step.no_gates,
        pipeline: spec.pipeline.as_ref().map(|pipeline| pipeline.id.clone()),
        undoes: spec.undoes.clone(),
        parent: spec.parent.clone(),
        command: argv.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
        ..Report::begun(run, spec.step.id.clone(), head.commit.clone())
    }
}
