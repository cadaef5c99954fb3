//! `Request → Frozen`: everything about a run that is settled before any of its commands runs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::branch::{Settled, settle_branch};
use super::destination::{Destination, NO_IDENTITY};
use super::known_refs::KnownRefs;
use super::new_run::{Caller, NewRun};
use super::reclaim::reclaim;
use super::recorder::Recorder;
use super::settle::Reviewer;
use super::slots::{Base, Slots};
use super::{leaks, settle};
use crate::agent::Agent;
use crate::beside::beside;
use crate::cancel::CancelToken;
use crate::candidate::Tip;
use crate::config::{Config, Guarded, REMOTE};
use crate::error::{Error, Result};
use crate::event::Emit;
use crate::forge::Forge;
use crate::git::{Author, Head, Hooks, Repo};
use crate::history::{RunRecord, Target};
use crate::ids::RunId;
use crate::path::RepoPath;
use crate::plan::{self, Gating, ITEM, Waiver};
use crate::pool::OwnFiles;
use crate::queue::Arrival;
use crate::report::{AgentReport, Land};
use crate::request::{Request, Worker};
use crate::results::Asking;
use crate::runtime::Runtime;
use crate::sandbox::Sandbox;

const NO_SERVICES: &str =
    "an agent that is not confined gets no services, and reaches your own servers at their ports";

pub(crate) struct Frozen {
    pub runtime: Arc<Runtime>,
    pub request: Request,
    pub caller: Caller,
    pub config: Arc<Config>,
    /// The checkout's HEAD when the run began.
    pub head: Head,
    pub destination: Destination,
    /// Where its pull request is opened, if it is to have one.
    pub forge: Option<Forge>,
    /// The number of the pull request that was open when it began.
    pub pull: Option<u64>,
    /// They are there if its worker could change them.
    known_refs: Option<KnownRefs>,
    pub gating: Gating,
    pub reviewers: Vec<Reviewer>,
    /// It is `None` if the run makes no commit that a hook is to see.
    pub hooks: Option<Hooks>,
    /// What confines the worker, if it is to be confined.
    pub confinement: Option<Sandbox>,
    /// The worker, if that is an agent.
    pub agent: Option<Arc<Agent>>,
    /// Tells the queue that the change is on its way.
    arrival: Mutex<Option<Arrival>>,
    pub slots: Slots,
    pub recorder: Recorder,
}

impl Frozen {
    /// Whatever is wrong with the request is found here, before there is a run to record.
    pub fn new(runtime: &Arc<Runtime>, new: NewRun) -> Result<Arc<Self>> {
        let started = Instant::now();
        let id = RunId::random();
        let NewRun { mut request, mut caller, mut warnings, held_until_recorded, .. } = new;
        // `stop` ends this run alone, and not the others that have the caller's token.
        caller.cancel = caller.cancel.child();
        request.options.subfolder.get_or_insert_with(|| RepoPath::from_path(&runtime.subfolder));

        // A plain undo runs no command, so it needs no approval.
        let runs_nothing = request.only_reverts() && request.waiver() == Some(Waiver::Undo);
        let mut config =
            if runs_nothing { runtime.config()? } else { runtime.approved_config()? };
        config.sandbox.hosts.extend(settle::hosts(&request)?);
        let config = Arc::new(config);
        settle::permission(&runtime.site, &request)?;
        let agent = settle::agent(&mut request, &config)?;
        match &agent {
            Some(agent) if caller.talk.is_some() => agent.require_interface()?,
            _ => _ = request.budget_left(0.0)?,
        }
        settle::order(&runtime.site, &request)?;
        let is_confined = settle::confinement(runtime, &request, &config, agent.as_deref())?;

        if agent.is_some() && !is_confined && !config.services.is_empty() {
            warnings.push(NO_SERVICES.into());
        }

        let options = &request.options;
        let (mut gating, mut left_out) = plan::select(
            config.gates(),
            &options.own_gates()?,
            &request.selections(),
            request.waiver(),
        )?;
        let reviewers =
            settle::reviewers(runtime, &request, &config, gating.take_reviewers(), &mut left_out)?;
        let asking =
            if config.guard.guarded == Guarded::None { Asking::Nothing } else { Asking::Names };
        let mut gating = gating.placed(options.local).asking(asking);
        warnings.extend(gating.show_change_to_all());
        let cluster = settle::cluster(runtime, &gating, &config)?;
        let has_fixers = config.fixers().next().is_some() && !request.only_reverts();
        let needs_sandbox = gating.gates().any(|gate| !gate.remote) || has_fixers;

        let backend = options.sandbox;
        let find_sandbox = || runtime.sandbox(backend, &config);
        runtime.lane(&Target::Files)?.look_afresh();
        // Trying the sandbox takes as long as the rest.
        let (sandbox, head) = beside(
            || needs_sandbox.then(find_sandbox).transpose(),
            || look_around(runtime, &config, &caller.cancel),
        );
        let head = request.group.as_ref().and_then(|member| member.head.clone()).unwrap_or(head?);
        let mut sandbox = sandbox?;
        let confinement = is_confined.then(|| runtime.backends.confinement()).transpose()?;

        let Settled { claim, forge, pull } =
            settle_branch(runtime, &mut request, &config, &caller.cancel)?;
        let options = &request.options;
        let mut destination = Destination::of(runtime, &request, &config, &head)?;
        destination.lane = destination.lane.used_by(&id, &caller.cancel);
        let may_move_refs = request.worker().is_some() && !is_confined;
        let known_refs = may_move_refs
            .then(|| KnownRefs::read(&runtime.site, &request, &destination))
            .transpose()?;
        if destination.author == Some(Author::Treegate) {
            warnings.push(NO_IDENTITY.into());
        }
        let is_verified =
            destination.author.is_some() && !options.no_verify && !request.only_reverts();
        let hooks = is_verified.then(|| runtime.site.repo.commit_hooks()).flatten();
        if hooks.is_some() && sandbox.is_none() {
            sandbox = Some(find_sandbox()?);
        }
        let will_queue = request.worker().is_some_and(Worker::is_a_program)
            && gating.waiver().is_none()
            && destination.land != Land::None
            && config.queue.batch;
        let arrival = will_queue.then(|| Arrival::announce(&destination.lane, &id)).transpose()?;

        let values = [id.to_string(), options.name.to_string(), head.commit.to_string()];
        let variables: Vec<_> = plan::OF_A_RUN.map(String::from).into_iter().zip(values).collect();
        let gating = gating.with_variables(&variables).keeping_going(options.keep_going);
        let item = request.item().map(|item| (ITEM.to_owned(), item));
        let mut slots = Slots::new(runtime, &config, (&id, &request), &caller.cancel)?;
        slots.variables =
            variables.into_iter().chain(item).map(|(name, it)| (name, it.into())).collect();
        slots.listed = caller.worktrees.clone().map(|registry| (registry, options.name.clone()));
        slots.secrets.learn(leaks::given(&runtime.site.repo, &request, &config, &gating));
        slots.sandbox = sandbox;
        slots.cluster = cluster;
        slots.is_elsewhere = destination.land.is_on_branch();
        if destination.base.is_some() {
            slots.users_commit = Some(head.commit.clone());
        }

        let mut record = RunRecord::new(id, request.clone(), &head.commit, &runtime.site.repo);
        record.began_on = Some(head.moving_ref());
        let report = &mut record.report;
        report.land = destination.land;
        report.gates = left_out;
        report.sandbox = match slots.cluster {
            Some(_) => Some(REMOTE.to_owned()),
            None => slots.sandbox.as_ref().map(Sandbox::name),
        };
        report.confined = is_confined;
        report.agent = agent.as_ref().map(|it| AgentReport::new(&it.name));
        let recorder =
            Recorder::begin(runtime, record, &caller, (&config, &slots.secrets), started)?;
        drop((held_until_recorded, claim));
        caller.cancel = caller.cancel.or(recorder.messages.recall());
        for warning in warnings {
            recorder.warn(warning);
        }
        Ok(Arc::new(Self {
            runtime: runtime.clone(),
            request,
            caller,
            config,
            head,
            destination,
            forge,
            pull,
            known_refs,
            gating,
            reviewers,
            hooks,
            confinement,
            agent,
            arrival: arrival.into(),
            slots,
            recorder,
        }))
    }

    /// The run's notice to the queue, until it has joined that or cannot.
    pub fn arrival(&self) -> MutexGuard<'_, Option<Arrival>> {
        self.arrival.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn known_refs(&self) -> Result<KnownRefs> {
        let now = || KnownRefs::read(&self.runtime.site, &self.request, &self.destination);
        self.known_refs.clone().map_or_else(now, Ok)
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
        &self.caller.cancel
    }

    /// Whether the user works with the agent in its own terminal interface.
    pub fn is_interactive(&self) -> bool {
        self.caller.talk.is_some()
    }

    /// What the task may cost yet, once this run has had this `cost`. It fails if that is nothing.
    pub fn budget_left(&self, cost: f64) -> Result<Option<f64>> {
        if self.is_interactive() { Ok(None) } else { self.request.budget_left(cost) }
    }

    pub fn tip(&self, cancel: &CancelToken) -> Result<Tip> {
        self.destination.tip(self.events(), cancel)
    }

    /// Finds the base, which is the revision `from` or else the tip, and what goes into a slot with it.
    pub fn base(&self, from: Option<&str>) -> Result<Base> {
        let repo = self.repo();
        let turn = self.destination.lane.lock(self.events())?;
        let tip = turn.tip(&self.destination.target)?;
        let mark = self.runtime.site.history.landing_mark()?;
        drop(turn);
        let (tip, _) = self.destination.on_own_branch(tip)?;
        let commit = from.map_or_else(|| tip.commit(repo), |it| repo.resolve(it))?;
        repo.take_in(&commit)?;
        // A revision that no branch or tag leads to may be the work of a run that did not land.
        let own = match from.is_some() && repo.is_on_a_branch(&commit)? {
            true => OwnFiles::at(repo, &commit)?,
            false => self.slots.own_files(&tip)?,
        };
        let extras = self.slots.extras(&tip, self.events(), self.cancel())?.clone();
        Ok(Base { commit, own, extras, mark })
    }
}

/// Clears up after dead runs and reads git's state.
fn look_around(runtime: &Runtime, config: &Config, cancel: &CancelToken) -> Result<Head, Error> {
    reclaim(runtime, config, cancel)?;
    let head = runtime.site.repo.head()?;
    runtime.site.repo.reload_settings();
    Ok(head)
}
