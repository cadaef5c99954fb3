//! What is the same for all the slots of one run, and getting each ready for a worker or for gates.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use crate::cancel::CancelToken;
use crate::candidate::Tip;
use crate::config::{Backend, Config, Server, Service};
use crate::error::{Error, Result};
use crate::event::{Emit, Quiet, Stage, stage};
use crate::gate::{Judge, Judging, Passes};
use crate::history::{LandingMark, Target};
use crate::ids::{CommitId, RunId, StepId};
use crate::land::Landed;
use crate::pool::{
    Carried, ColdPool, Lease, OwnBuild, OwnFiles, Pool, Preparation, Role, Services, Start,
    WorktreeEntry, WorktreeRegistry,
};
use crate::remote::Cluster;
use crate::request::{Kind, Request};
use crate::runtime::Runtime;
use crate::sandbox::Sandbox;
use crate::secret::Secrets;
use crate::snapshot::Placed;
use crate::worktree::WorktreeExtras;

pub(crate) struct Slots {
    runtime: Arc<Runtime>,
    config: Arc<Config>,
    run: RunId,
    pub(super) pool: Pool,
    /// It is `None` if no gate, fixer or hook is to run on this machine.
    pub sandbox: Option<Sandbox>,
    /// It is `None` if no gate is to run on a cluster.
    pub(super) cluster: Option<Cluster>,
    /// What the worker and `setup` are told of the run.
    pub(super) variables: Vec<(String, OsString)>,
    /// Where each leased slot is listed, and under which name.
    pub(super) listed: Option<(WorktreeRegistry, StepId)>,
    /// The folder for the output of the run's commands.
    pub(super) logs: PathBuf,
    /// What is masked in that output, and must not land.
    pub(super) secrets: Arc<Secrets>,
    /// What the run's gates have built, and which plans have passed.
    build: OwnBuild,
    passes: Passes,
    is_private: bool,
    /// The user's own files, if the tip is not: it is an atomic pipeline's, or a remote's.
    pub(super) users_commit: Option<CommitId>,
    /// True if any files of the tip's are not the checkout's.
    pub(super) is_elsewhere: bool,
    fence: OnceLock<Sandbox>,
    extras: OnceLock<Arc<WorktreeExtras>>,
    /// What `pool` is, for a cold check.
    _cold: Option<ColdPool>,
}

/// The commit that a worker starts from.
pub(super) struct Base {
    pub commit: CommitId,
    pub own: OwnFiles,
    pub extras: Arc<WorktreeExtras>,
    /// The landings after this mark are not in it.
    pub mark: LandingMark,
}

impl Slots {
    pub fn new(
        runtime: &Arc<Runtime>,
        config: &Arc<Config>,
        (run, request): (&RunId, &Request),
        cancel: &CancelToken,
    ) -> Result<Self> {
        let pool = runtime.pool(config)?;
        let is_cold = matches!(request.kind, Kind::Check { is_cold: true });
        let cold = is_cold.then(|| pool.cold(cancel)).transpose()?;
        Ok(Self {
            runtime: runtime.clone(),
            config: config.clone(),
            run: run.clone(),
            pool: cold.as_ref().map_or(pool, |it| it.pool.clone()),
            sandbox: None,
            cluster: None,
            variables: Vec::new(),
            listed: None,
            logs: runtime.site.log_dir(run),
            secrets: Arc::default(),
            build: OwnBuild::new(runtime.private_build.clone()),
            passes: Passes::default(),
            is_private: request.private_start().is_some(),
            users_commit: request.private_start().cloned(),
            is_elsewhere: false,
            fence: if request.options.no_fence { Sandbox::None.into() } else { OnceLock::new() },
            extras: OnceLock::new(),
            _cold: cold,
        })
    }

    /// It is [`Sandbox::None`] if the run is to have no fence, or there is none.
    pub(super) fn fence(&self) -> &Sandbox {
        self.fence.get_or_init(|| self.runtime.backends.fence().unwrap_or(Sandbox::None))
    }

    /// The files on which `setup` has the user's rights.
    pub(super) fn own_files(&self, tip: &Tip) -> Result<OwnFiles> {
        match &self.users_commit {
            Some(start) => OwnFiles::at(&self.runtime.site.repo, start),
            None => Ok(OwnFiles { tree: tip.tree.clone(), head: tip.head.commit.clone() }),
        }
    }

    /// What slots get from the checkout. It is found once, and `tip` saves a scan if it has the files.
    pub(super) fn extras(
        &self,
        tip: &Tip,
        events: &dyn Emit,
        cancel: &CancelToken,
    ) -> Result<&Arc<WorktreeExtras>> {
        if let Some(extras) = self.extras.get() {
            return Ok(extras);
        }
        let files = match tip.files.as_ref().filter(|_| !self.is_elsewhere) {
            Some(files) => files,
            None => &self.runtime.snapshot(cancel)?,
        };
        for (path, reason) in files.left_out.iter().filter(|_| tip.target == Target::Files) {
            events.warn(format!("the untracked {path} is left out, because {reason}"));
        }
        let extras = WorktreeExtras::gather(&self.runtime.site.repo, &self.config, files)?;
        self.secrets.learn(extras.secrets());
        Ok(self.extras.get_or_init(|| extras.into()))
    }

    pub(super) fn has_extras(&self) -> bool {
        self.extras.get().is_some()
    }

    pub(super) fn preparation<'a>(
        &'a self,
        own: OwnFiles,
        extras: &'a WorktreeExtras,
        events: &'a dyn Emit,
        cancel: &'a CancelToken,
    ) -> Preparation<'a> {
        Preparation {
            own,
            cone: self.config.pool.sparse.then(|| self.runtime.site.repo.cone()).flatten(),
            extras,
            settings: &self.config.sandbox,
            services: &self.config.services,
            sandbox: self.sandbox.as_ref(),
            backends: &self.runtime.backends,
            fence: if extras.settings.setup.is_some() { self.fence() } else { &Sandbox::None },
            can_do_without_setup: false,
            variables: &self.variables,
            logs: &self.logs,
            secrets: &self.secrets,
            events,
            cancel,
        }
    }

    /// Leases a slot for `role`, and brings it to `base` or to the work that is `carried` onto that.
    pub(super) fn lease_for_worker(
        &self,
        role: Role,
        (base, carried): (&Base, Option<&Carried>),
        events: &dyn Emit,
        cancel: &CancelToken,
    ) -> Result<(Lease, Placed)> {
        let preparation = |events| self.preparation(base.own.clone(), &base.extras, events, cancel);
        let (lease, placed) = std::thread::scope(|scope| {
            // The first gate slot is checked out beside the worker's. If that fails, it fails again
            // when it is needed, and is reported then.
            if self.sandbox.is_some() && role == Role::Work {
                let quietly = preparation(&Quiet);
                scope.spawn(move || self.pool.check_out_for_gates(&self.run, &quietly));
            }
            let with =
                Preparation { can_do_without_setup: carried.is_some(), ..preparation(events) };
            let commit = carried.map_or(&base.commit, |it| &it.commit);
            self.pool.ready((role, &self.run), commit, &Start::default(), &with)
        })?;
        self.list(&lease);
        Ok((lease, placed))
    }

    /// Starts the project's services, for a confined worker or for `exec`. A worker that `may_mend` earlier work
    /// does without those that run the project's own code, if one of them fails.
    pub(super) fn start_services(
        &self,
        place: (&Lease, &Sandbox),
        base: &Base,
        may_mend: bool,
        (events, cancel): (&dyn Emit, &CancelToken),
    ) -> Result<Services> {
        let with = self.preparation(base.own.clone(), &base.extras, events, cancel);
        let mut wanted: Vec<_> = self.config.services.iter().collect();
        let is_command = |it: &Service| matches!(it.server(), Some(Server::Command(_)));
        match Services::start(&wanted, &Services::default(), place, &with) {
            Err(error @ Error::ServiceFailed { .. })
                if may_mend && wanted.iter().any(|it| is_command(it)) =>
            {
                wanted.retain(|it| !is_command(it));
                let others = Services::start(&wanted, &Services::default(), place, &with)?;
                events.warn(format!(
                    "the worker starts without the services that have `run`, because {error}"
                ));
                Ok(others)
            }
            result => result,
        }
    }

    /// Leases `workers` worker slots and a gate slot at once, and brings them to the base.
    pub(super) fn warm(
        &self,
        base: &Base,
        workers: usize,
        backend: Option<Backend>,
        events: &dyn Emit,
        cancel: &CancelToken,
    ) -> Result<()> {
        // A gate's slot is made ready for the sandbox that will be used.
        let sandbox = self.runtime.sandbox(backend, &self.config).ok();
        let with = self.preparation(base.own.clone(), &base.extras, events, cancel);
        let with = Preparation { sandbox: sandbox.as_ref(), ..with };
        let role = if self.config.sandbox.confine { Role::Confined } else { Role::Work };
        let mut leases = Vec::new();
        for role in std::iter::repeat_n(role, workers).chain([Role::Gate]) {
            let ready =
                || self.pool.ready((role, &self.run), &base.commit, &Start::default(), &with);
            leases.push(stage(events, Stage::Lease, ready)?);
        }
        Ok(())
    }

    /// `None` if the run has no gate, fixer or hook to run.
    pub fn judge<'a>(
        &'a self,
        tip: &Tip,
        events: &'a dyn Emit,
        cancel: &'a CancelToken,
    ) -> Result<Option<Judge<'a>>> {
        if self.sandbox.is_none() && self.cluster.is_none() {
            return Ok(None);
        }
        let extras = self.extras(tip, events, cancel)?;
        Ok(Some(Judge {
            site: &self.runtime.site,
            pool: &self.pool,
            cluster: self.cluster.as_ref(),
            passes: &self.passes,
            is_early: false,
            judging: Judging::Change,
            build: &self.build,
            run: &self.run,
            preparation: self.preparation(self.own_files(tip)?, extras, events, cancel),
            on_lease: Box::new(|lease| self.list(lease)),
        }))
    }

    /// Lets later runs start from what the gates of the change that has `landed` have built.
    pub(super) fn share_build(&self, landed: &Landed) {
        if let Ok(tree) = self.runtime.site.repo.tree_of(&landed.landing().after) {
            self.build.has_landed(&self.pool, &self.run, &tree, self.is_private);
        }
    }

    fn list(&self, lease: &Lease) {
        if let Some((registry, step)) = &self.listed {
            registry.register(WorktreeEntry::new(
                step.clone(),
                lease.path(),
                &self.runtime.site.repo.work_tree,
            ));
        }
    }
}
