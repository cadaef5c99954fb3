//! Getting slots ready for one run's worker and gates.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::OnceLock;

use super::RunSpec;
use super::frozen::Frozen;
use crate::cancel::CancelToken;
use crate::candidate::Tip;
use crate::error::Result;
use crate::event::{Emit, Quiet, Stage, stage};
use crate::fs::Lock;
use crate::history::{LandingMark, Target};
use crate::ids::{CommitId, RunId};
use crate::land::Landed;
use crate::plan::ITEM;
use crate::pool::{
    Carried, ColdPool, Lease, OwnBuild, OwnFiles, Pool, Preparation, Role, Start, WorktreeEntry,
};
use crate::runtime::Runtime;
use crate::sandbox::Fence;
use crate::snapshot::Placed;
use crate::worktree::WorktreeExtras;

/// What is the same for all the slots of one run.
pub(super) struct Slots {
    pub pool: Pool,
    /// What the run's gates have built.
    pub build: OwnBuild,
    /// The folder for the output of the run's commands.
    pub logs: PathBuf,
    /// What the worker and `setup` are told of the run.
    pub variables: Vec<(String, OsString)>,
    fence: OnceLock<Option<Fence>>,
    extras: OnceLock<WorktreeExtras>,
    /// What `pool` is, for a cold check.
    _cold: Option<ColdPool>,
}

/// The commit that a worker starts from.
pub(super) struct Base {
    pub commit: CommitId,
    own: OwnFiles,
    /// The landings after this mark are not in it.
    pub mark: LandingMark,
}

impl Slots {
    /// `None` until the first slot has been got ready.
    pub fn extras(&self) -> Option<&WorktreeExtras> {
        self.extras.get()
    }

    pub fn new(
        (runtime, pool): (&Runtime, Pool),
        run: &RunId,
        variables: Vec<(String, String)>,
        spec: &RunSpec,
    ) -> Result<Self> {
        let item = spec.item.clone().map(|item| (ITEM.to_owned(), item));
        let variables = variables.into_iter().chain(item).map(|(name, it)| (name, it.into()));
        let cold = spec.is_cold.then(|| pool.cold(&spec.step.cancel)).transpose()?;
        Ok(Self {
            pool: cold.as_ref().map_or(pool, |it| it.pool.clone()),
            build: OwnBuild::new(runtime.private_build.clone()),
            logs: runtime.site.log_dir(run),
            variables: variables.collect(),
            fence: OnceLock::new(),
            extras: OnceLock::new(),
            _cold: cold,
        })
    }
}

impl Frozen {
    /// Finds the base, which is the revision `from` or else the tip, and what goes into a slot with it.
    pub fn base(&self, from: Option<&str>) -> Result<(Base, &WorktreeExtras)> {
        let turn = self.destination.lane.lock(self.events())?;
        let tip = turn.tip(&self.destination.target)?;
        let mark = self.runtime.site.history.landing_mark()?;
        drop(turn);
        let (tip, _) = self.on_own_branch(tip)?;
        let commit = from.map_or_else(|| tip.commit(self.repo()), |it| self.repo().resolve(it))?;
        self.repo().take_in(&commit)?;
        // A revision that no branch or tag leads to may be the work of a run that did not land.
        let own = match from.is_some() && self.repo().is_on_a_branch(&commit)? {
            true => OwnFiles::at(self.repo(), &commit)?,
            false => self.own_files(&tip)?,
        };
        Ok((Base { commit, own, mark }, self.extras(&tip)?))
    }

    /// They are the tip, except that nothing on an atomic pipeline's private tip has landed yet.
    pub fn own_files(&self, tip: &Tip) -> Result<OwnFiles> {
        match self.spec.private_tip() {
            Some(Target::Ref { start, .. }) => OwnFiles::at(self.repo(), start),
            _ => Ok(OwnFiles { tree: tip.tree.clone(), head: tip.head.commit.clone() }),
        }
    }

    /// Waits until the worker may run. The run counts as started once it has its place in line.
    pub fn take_seat(&self) -> Result<Option<Lock>> {
        let line =
            self.spec.takes_a_seat.then(|| self.slots.pool.join_line(self.id())).transpose()?;
        self.runtime.announce_start(self.id());
        let Some(line) = line.flatten() else { return Ok(None) };
        if let Some(seat) = line.try_seat()? {
            return Ok(Some(seat));
        }
        // Nobody in the queue is to wait for it.
        self.arrival().as_ref().inspect(|it| it.set_working(true));
        stage(self.events(), Stage::Wait, || line.wait_for_seat(self.cancel())).map(Some)
    }

    /// Leases a worker's slot and brings it to `base`, or to the work that is `carried` onto that.
    pub fn lease_for_worker(
        &self,
        Base { commit: base, own, .. }: &Base,
        carried: Option<&Carried>,
        extras: &WorktreeExtras,
    ) -> Result<(Lease, Placed)> {
        let (pool, run) = (&self.slots.pool, self.id());
        std::thread::scope(|scope| {
            // The first gate slot is checked out beside the worker's. If that fails, it fails again
            // when it is needed, and is reported then.
            if self.gates.sandbox.is_some() && self.confinement.is_none() {
                let quietly = self.preparation(own.clone(), extras, &Quiet, self.cancel());
                scope.spawn(move || pool.check_out_for_gates(run, &quietly));
            }
            let role = if self.confinement.is_some() { Role::Confined } else { Role::Work };
            let with = Preparation {
                can_do_without_setup: carried.is_some(),
                ..self.preparation(own.clone(), extras, self.events(), self.cancel())
            };
            pool.ready((role, run), carried.map_or(base, |it| &it.commit), &Start::default(), &with)
        })
    }

    /// Leases `workers` worker slots and a gate slot at once, and brings them to the base.
    pub fn warm(&self, workers: usize) -> Result<()> {
        let (base, extras) = self.base(self.spec.step.from.as_deref())?;
        // A gate's slot is made ready for the sandbox that will be used.
        let sandbox = self.runtime.sandbox(self.spec.step.sandbox, &self.config).ok();
        let preparation = Preparation {
            sandbox: sandbox.as_ref(),
            ..self.preparation(base.own, extras, self.events(), self.cancel())
        };
        let role = if self.config.sandbox.confine { Role::Confined } else { Role::Work };
        let ready = |role| {
            let ready = || {
                self.slots.pool.ready(
                    (role, self.id()),
                    &base.commit,
                    &Start::default(),
                    &preparation,
                )
            };
            stage(self.events(), Stage::Lease, ready)
        };
        std::iter::repeat_n(role, workers)
            .chain([Role::Gate])
            .map(ready)
            .collect::<Result<Vec<_>>>()
            .map(drop)
    }

    pub fn fence(&self) -> Option<&Fence> {
        let find = || self.spec.step.fence.then(|| self.runtime.backends.fence().ok()).flatten();
        self.slots.fence.get_or_init(find).as_ref()
    }

    /// What slots get from the checkout. It is found once, and `tip` saves a scan if it has the files.
    pub fn extras(&self, tip: &Tip) -> Result<&WorktreeExtras> {
        if let Some(extras) = self.slots.extras.get() {
            return Ok(extras);
        }
        let files = match &tip.files {
            Some(files) => files,
            None => &self.runtime.snapshot(self.cancel())?,
        };
        for (path, reason) in files.left_out.iter().filter(|_| tip.target == Target::Files) {
            self.events().warn(format!("the untracked {path} is left out, because {reason}"));
        }
        let extras = WorktreeExtras::gather(self.repo(), &self.config, files)?;
        Ok(self.slots.extras.get_or_init(|| extras))
    }

    pub fn preparation<'a>(
        &'a self,
        own: OwnFiles,
        extras: &'a WorktreeExtras,
        events: &'a dyn Emit,
        cancel: &'a CancelToken,
    ) -> Preparation<'a> {
        let fence = extras.settings.setup.as_ref().and_then(|_| self.fence());
        let Slots { variables, logs, .. } = &self.slots;
        let (settings, backends) = (&self.config.sandbox, &self.runtime.backends);
        let sandbox = self.gates.sandbox.as_ref();
        let cone = self.config.pool.sparse.then(|| self.repo().cone()).flatten();
        Preparation {
            own,
            cone,
            extras,
            settings,
            sandbox,
            backends,
            fence,
            can_do_without_setup: false,
            variables,
            logs,
            events,
            cancel,
        }
    }

    /// Lets later runs start from what the gates of the change that has `landed` have built.
    pub fn share_build(&self, landed: &Landed) {
        let Slots { pool, build, .. } = &self.slots;
        if let Ok(tree) = self.repo().tree_of(&landed.landing().after) {
            build.has_landed(pool, self.id(), &tree, self.spec.private_tip().is_some());
        }
    }

    /// Lists a slot among the worktrees of the run's pipeline, if it has one.
    pub fn note_lease(&self, lease: &Lease) {
        if let Some(pipeline) = &self.spec.pipeline {
            let (step, checkout) = (self.spec.step.id.clone(), &self.repo().work_tree);
            pipeline.registry.register(WorktreeEntry::new(step, lease.path(), checkout));
        }
    }
}
