//! `RunSpec → Frozen`: everything about a run that is settled before any of its commands runs.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::recorder::Recorder;
use super::slots::Slots;
use super::worker::WorkerKind;
use super::{Destination, RunSpec, StopListener, reclaim};
use crate::agent::Agent;
use crate::beside::beside;
use crate::cancel::CancelToken;
use crate::config::{Config, REMOTE};
use crate::error::{Error, Result};
use crate::event::Emit;
use crate::gate::Passes;
use crate::git::{Author, Head, Hooks, Repo};
use crate::history::{Target, Task};
use crate::ids::{CommitId, RunId, TreeId};
use crate::plan::{self, Gating};
use crate::pool::Role;
use crate::queue::Arrival;
use crate::remote::Cluster;
use crate::report::{AgentReport, Land, Report};
use crate::runtime::Runtime;
use crate::sandbox::{Fence, Sandbox};

pub(super) const NO_IDENTITY: &str = "git does not know who you are, so the commit is in treegate's name; set user.name and user.email";

const NOT_CONFINED: &str = "the agent is not confined, because no sandbox for workers works here (`treegate doctor` says why). \
    It keeps its own safeguards, and may refuse to run commands";

const LOGIN_IN_KEYCHAIN: &str = "the agent is not confined, because its login may be in the Keychain, which Seatbelt would hide. \
    It keeps its own safeguards, and may refuse to run commands. If a variable holds its key, add `--confine`";

pub(super) struct Frozen {
    pub runtime: Arc<Runtime>,
    pub spec: RunSpec,
    pub config: Config,
    /// The checkout's HEAD when the run began.
    pub head: Head,
    /// The tip's files and HEAD when the checkout was last seen on that branch.
    pub last_tip: Mutex<Option<(TreeId, Head)>>,
    pub destination: Destination,
    pub gates: Gates,
    /// What confines the worker, if it is to be confined.
    pub confinement: Option<Fence>,
    /// The worker, if that is an agent.
    pub agent: Option<Arc<Agent>>,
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
    /// It is `None` if no gate, fixer or hook is to run on this machine.
    pub sandbox: Option<Sandbox>,
    /// It is `None` if no gate is to run on a cluster.
    pub cluster: Option<Cluster>,
    pub passes: Passes,
    /// It is `None` if the run makes no commit that a hook is to see.
    pub hooks: Option<Hooks>,
}

impl Frozen {
    /// Whether the worker finds its slot at the checkout's path, and its other folders at fixed ones.
    pub fn worker_has_mounts(&self) -> bool {
        self.confinement.as_ref().is_some_and(Fence::can_mount)
    }

    /// Whatever is wrong with the request is found here, before there is a run to record.
    pub fn new(runtime: &Arc<Runtime>, spec: RunSpec) -> Result<Arc<Self>> {
        Self::freeze(runtime, spec, None)
    }

    /// As [`new`](Self::new), and it begins to get a worker's slot ready.
    pub fn for_worker(
        runtime: &Arc<Runtime>,
        spec: RunSpec,
        worker: WorkerKind,
    ) -> Result<Arc<Self>> {
        if spec.step.confine == Some(true) && worker == WorkerKind::Caller {
            return Err(Error::usage("only a command can be confined; use `execute_command`"));
        }
        Self::freeze(runtime, spec, Some(worker))
    }

    fn freeze(
        runtime: &Arc<Runtime>,
        mut spec: RunSpec,
        worker: Option<WorkerKind>,
    ) -> Result<Arc<Self>> {
        // `stop` ends this run alone, and not the others that have the caller's token.
        spec.step.cancel = spec.step.cancel.child();
        let (started, id) = (Instant::now(), RunId::random());
        let config = match spec.waiver() {
            // An undo runs no command, so it needs no approval.
            Some(plan::Waiver::Undo) if worker.is_none() => runtime.config()?,
            _ => runtime.approved_config()?,
        };
        if spec.step.allow_protected && worker.is_some() {
            return Err(Error::usage("only `apply` and `merge` can let protected paths change"));
        }
        spec.step
            .scope
            .check(&runtime.site.repo.work_tree)
            .and_then(|()| spec.require_user(&runtime.site))?;
        let agent = settle_agent(&mut spec, &config, worker)?;
        let is_confined =
            settle_confinement(runtime, &mut spec, &config, worker, agent.as_deref())?;
        let step = &spec.step;
        let (gating, left_out) =
            plan::select(config.gates(), &step.gates, &spec.selections(), spec.waiver())?;
        let mut gating = gating.placed(step.local);
        let about_gates = gating.show_change_to_all();
        let cluster = settle_cluster(runtime, &gating, &config)?;
        let has_fixers =
            config.fixers().next().is_some() && (spec.undoes.is_none() || worker.is_some());
        let needs_sandbox = gating.gates().any(|gate| !gate.remote) || has_fixers;
        let pool = runtime.pool(&config)?;
        let role = worker.map(|_| if is_confined { Role::Confined } else { Role::Work });
        let roles = role.into_iter().chain(needs_sandbox.then_some(Role::Gate));
        pool.look_ahead(
            roles.filter(|role| *role == Role::Work || !pool.has_slot(Role::Base)).collect(),
        );
        let (head, mut sandbox) = look_around(runtime, &spec, &config, needs_sandbox)?;
        let head = step.began.clone().unwrap_or(head);
        let confinement = is_confined.then(|| runtime.backends.confinement()).transpose()?;

        let mut destination = Destination::of(runtime, &spec, &config, &head)?;
        destination.lane = destination.lane.used_by(&id, &step.cancel);
        // Like `git revert`, an undo is not put to the hooks.
        let is_verified = destination.author.is_some()
            && !step.no_verify
            && (spec.undoes.is_none() || worker.is_some());
        let hooks = is_verified.then(|| runtime.site.repo.commit_hooks()).flatten();
        if hooks.is_some() && sandbox.is_none() {
            sandbox = Some(runtime.sandbox(step.sandbox, &config)?);
        }
        let will_queue = worker.is_some_and(|it| it != WorkerKind::Caller)
            && gating.waiver().is_none()
            && destination.land != Land::None
            && config.queue.batch;
        let arrival =
            will_queue.then(|| Arrival::announce(&destination.lane, &id)).transpose()?.into();
        let variables = variables(&id, &spec, &head.commit);
        let gating = gating.with_variables(&variables).keeping_going(step.keep_going);
        let gates = Gates { gating, sandbox, cluster, passes: Passes::default(), hooks };
        let slots = Slots::new((runtime, pool), &id, variables, &spec)?;
        let report = first_report(id, &spec, &head, &destination, &gates);
        let agent_report = agent.as_ref().map(|it| AgentReport::new(&it.name));
        let report = Report { confined: is_confined, agent: agent_report, ..report };
        let recorder =
            Recorder::begin(runtime, (&spec, &config, &head), report, left_out, started)?;
        let stop_listener = StopListener::start(&runtime.site, recorder.run(), &step.cancel);
        spec.warnings.iter().cloned().chain(about_gates).for_each(|it| recorder.warn(it));
        if destination.author == Some(Author::Treegate) {
            recorder.warn(NO_IDENTITY.into());
        }
        let runtime = runtime.clone();
        Ok(Arc::new(Self {
            runtime,
            spec,
            config,
            head,
            last_tip: Mutex::default(),
            destination,
            gates,
            confinement,
            agent,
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

/// Finds the agent, if the worker is one, and puts its name on record.
fn settle_agent(
    spec: &mut RunSpec,
    config: &Config,
    worker: Option<WorkerKind>,
) -> Result<Option<Arc<Agent>>> {
    let assignment = spec.task.as_mut().and_then(|task| task.assignment.as_mut());
    let Some(assignment) = assignment.filter(|_| worker == Some(WorkerKind::Agent)) else {
        return Ok(None);
    };
    let agent = Agent::choose(config, assignment.agent.as_deref())?;
    assignment.agent = Some(agent.name.clone());
    Ok(Some(Arc::new(agent)))
}

/// The cluster, if a gate is to run on one. It is first called when there is something to gate, so
/// that a worker's work is done and kept even while the cluster is down.
fn settle_cluster(runtime: &Runtime, gating: &Gating, config: &Config) -> Result<Option<Cluster>> {
    let mut passed = gating.gates().flat_map(|gate| &gate.pass_env).chain(&config.sandbox.pass_env);
    if let Some(name) = passed.find(|name| config.sandbox.secrets.variables.contains(name)) {
        return Err(Error::config(format!(
            "{name} holds the cluster's token, which no gate may have; take it out of `pass_env`"
        )));
    }
    let Some(gate) = gating.gates().find(|gate| gate.remote) else { return Ok(None) };
    let settings = config.cluster().ok_or_else(|| {
        Error::config(format!(
            "gate `{}` is to run on a cluster, and none is named; set `endpoint` under [remote], or run it here with `--local`",
            gate.name
        ))
    })?;
    Cluster::new(settings, &runtime.site.repo.work_tree).map(Some)
}

/// Whether the worker is to be confined. An agent is, wherever that works.
fn settle_confinement(
    runtime: &Runtime,
    spec: &mut RunSpec,
    config: &Config,
    worker: Option<WorkerKind>,
    agent: Option<&Agent>,
) -> Result<bool> {
    let is_asked_for = spec.step.confine.or(config.sandbox.confine.then_some(true));
    match (worker, is_asked_for) {
        (None | Some(WorkerKind::Caller), _) | (_, Some(false)) => Ok(false),
        (_, Some(true)) if !spec.step.fence => Err(Error::usage(
            "a confined worker cannot run without the fence; leave out `--no-fence`",
        )),
        (Some(WorkerKind::Agent), None) if spec.step.fence => {
            let obstacle = match runtime.backends.fence() {
                Err(_) => Some(NOT_CONFINED),
                Ok(Fence::Seatbelt(_)) if agent.is_some_and(Agent::lacks_login_file) => {
                    Some(LOGIN_IN_KEYCHAIN)
                }
                Ok(_) => None,
            };
            spec.warnings.extend(obstacle.map(String::from));
            Ok(obstacle.is_none())
        }
        (_, is_asked_for) => Ok(is_asked_for.is_some()),
    }
}

/// Clears up after dead runs and reads git's state. Meanwhile it tries the sandbox, which takes
/// as long.
fn look_around(
    runtime: &Runtime,
    spec: &RunSpec,
    config: &Config,
    needs_sandbox: bool,
) -> Result<(Head, Option<Sandbox>)> {
    let site = &runtime.site;
    runtime.lane(&Target::Files)?.look_afresh();
    let try_sandbox =
        || needs_sandbox.then(|| runtime.sandbox(spec.step.sandbox, config)).transpose();
    let (sandbox, head) = beside(try_sandbox, || {
        reclaim(runtime, config, &spec.step.cancel)?;
        let head = site.repo.head()?;
        site.repo.reload_settings();
        Ok::<_, Error>(head)
    });
    Ok((head?, sandbox?))
}

/// What workers, gates and `setup` are told of the run.
fn variables(id: &RunId, spec: &RunSpec, head: &CommitId) -> Vec<(String, String)> {
    let values = [id.to_string(), spec.step.id.to_string(), head.to_string()];
    plan::OF_A_RUN.map(String::from).into_iter().zip(values).collect()
}

fn first_report(
    run: RunId,
    spec: &RunSpec,
    head: &Head,
    destination: &Destination,
    gates: &Gates,
) -> Report {
    let argv = spec.task.as_ref().map(Task::argv).unwrap_or_default();
    let remote = gates.cluster.as_ref().map(|_| REMOTE);
    Report {
        land: destination.land,
        branch: spec.step.branch.clone(),
        sandbox: remote.or(gates.sandbox.as_ref().map(Sandbox::name)).map(String::from),
        no_gates: spec.step.no_gates,
        no_verify: spec.step.no_verify,
        allow_protected: spec.step.allow_protected,
        pipeline: spec.pipeline.as_ref().map(|pipeline| pipeline.id.clone()),
        undoes: spec.undoes.clone(),
        parent: spec.parent.clone(),
        prompt: spec.assignment().and_then(|it| it.prompts.last().cloned()),
        command: argv.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
        ..Report::begun(run, spec.step.id.clone(), head.commit.clone())
    }
}
