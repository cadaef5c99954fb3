//! `Frozen → Working → Captured`: a worker's slot through one attempt.

use std::sync::Arc;
use std::time::Instant;

use super::attempt::Attempt;
use super::capture::{Saved, Start, save_work};
use super::carry::{Brought, Earlier, Resolver};
use super::desk::Desk;
use super::frozen::Frozen;
use super::slots::Base;
use super::{change, commits, feedback, waiting};
use crate::candidate::{Captured, Stop};
use crate::error::{Error, Result};
use crate::event::{Stage, stage};
use crate::fs::Lock;
use crate::git::RefName;
use crate::history::Work;
use crate::ids::{CommitId, TreeId};
use crate::path::RepoPath;
use crate::pool::{Carried, Lease, Rebase, Role, Services, SlotState};
use crate::request::Worker;
use crate::snapshot::Placed;

/// A longer summary is an agent's log, and makes no commit message.
const MAX_MESSAGE_LINES: usize = 100;

/// A slot in which a worker may write. Whatever differs from the base there is unsaved work.
#[must_use]
pub(crate) struct Working {
    pub run: Arc<Frozen>,
    /// Those of this attempt. They end before the slot is given back.
    services: Services,
    slot: WorkerSlot,
    /// Counts the worker towards `max_workers`.
    _seat: Option<Lock>,
    pub course: Course,
    /// What went wrong in the attempt before.
    pub feedback: Option<String>,
    pub deadline: Option<Instant>,
    /// What an agent has said of its work in this attempt.
    pub summary: Option<String>,
}

/// What one attempt hands on to the next.
#[derive(Clone, Default)]
pub(crate) struct Course {
    /// The number of the attempt, from 1.
    pub attempt: u32,
    pub cause: Cause,
    /// How many of the attempts were retries.
    pub retries: u32,
    /// What an agent has cost in this run, in US dollars.
    pub cost: f64,
    /// True once the worker has been given conflicts, and has left them.
    pub ignores_markers: bool,
    /// The guard's hold goes back to an agent once, whatever retries it has used.
    pub has_heard_hold: bool,
}

/// Why an attempt is made.
#[derive(Clone, Default, PartialEq)]
pub(crate) enum Cause {
    #[default]
    Request,
    Failure,
    /// The guard holds the change.
    Hold(Standing),
    /// The user has said something while the work was being judged.
    Message(Standing),
    /// A usage limit has reset.
    Limit,
}

/// A change that an agent may leave as it is. Its answer is then no summary of the change.
#[derive(Clone, PartialEq)]
pub(crate) struct Standing {
    pub files: TreeId,
    /// The message that a commit of it would have.
    pub message: Option<String>,
}

/// A leased slot that has been brought to a base.
pub(super) struct WorkerSlot {
    pub lease: Lease,
    pub base: Base,
    placed: Placed,
    pub carried: Option<Carried>,
    pub rebase: Option<Rebase>,
    /// The generated files that both the tip and the carried work had edited.
    pub remade: Vec<RepoPath>,
    /// The message that a commit of the work so far would have had.
    pub message: Option<String>,
}

impl Working {
    pub fn start(run: &Arc<Frozen>, earlier: Option<&Earlier>) -> Result<Self> {
        // Until the first capture that is this run's work, so nothing is lost if it ends before then.
        if let Some(Earlier { work: Some(work), message, .. }) = earlier {
            run.repo().keep(&RefName::run(run.id()), &work.capture)?;
            let work = &commits::fit(run, work.clone())?;
            change::keep(run, work)?;
            run.recorder
                .work_saved(work, run.request.options.message.clone().or(message.clone()))?;
        } else if run.agent.is_some() {
            run.recorder.took_over()?;
        }
        waiting::for_earlier_tasks(run)?;
        let course = Course { attempt: 1, ..Course::default() };
        let from = run.request.options.from.as_deref();
        Self::start_from(run, from, earlier, course, || take_seat(run))
    }

    pub(super) fn start_from(
        run: &Arc<Frozen>,
        from: Option<&str>,
        earlier: Option<&Earlier>,
        course: Course,
        take_seat: impl FnOnce() -> Result<Option<Lock>>,
    ) -> Result<Self> {
        let (slot, seat) = WorkerSlot::lease(run, from, earlier, take_seat)?;
        let feedback = earlier.map(|it| {
            it.reason.clone() + &feedback::about_carried(it, slot.carried.as_ref(), &slot.remade)
        });
        Self::enter(run, (slot, seat), course, feedback)
    }

    pub fn lease(&self) -> &Lease {
        &self.slot.lease
    }

    pub fn base(&self) -> &CommitId {
        &self.slot.base.commit
    }

    pub(super) fn desk(&self) -> Desk<'_> {
        let run = &*self.run;
        Desk {
            run,
            lease: &self.slot.lease,
            base: &self.slot.base,
            confinement: run.confinement.as_ref(),
            deadline: self.deadline,
            services: &self.services,
        }
    }

    /// Saves the slot's files to the run's ref. The first result is the change, if it can go on.
    pub(super) fn capture(self) -> Result<(Result<Captured, Stop>, Attempt)> {
        let Self { run, mut slot, course, feedback, summary, .. } = self;
        drop(self.services);
        let (captured, work, message) = stage(run.events(), Stage::Capture, || {
            let WorkerSlot { lease, base, placed, carried, rebase, message: earlier, .. } =
                &mut slot;
            let start = Start {
                base: &base.commit,
                placed,
                carried: carried.as_ref(),
                rebase: rebase.as_ref(),
            };
            let Saved { work, worker_head, warnings } =
                save_work(&run.runtime.site, lease, run.id(), start)?;
            for warning in warnings {
                run.events().warn(warning);
            }
            let message = worker_head.and_then(|head| own_message(&run, &work, &head));
            let summary = summary.filter(|it| it.lines().count() <= MAX_MESSAGE_LINES);
            let message = match &course.cause {
                Cause::Hold(before) | Cause::Message(before)
                    if before.files == run.repo().tree_of(&work.capture)? =>
                {
                    before.message.clone()
                }
                _ => summary.or(message).or(earlier.clone()),
            };
            Ok::<_, Error>((change::record(&run, work.clone(), message.clone())?, work, message))
        })?;
        let changed_nothing = matches!(captured, Err(Stop::NothingToLand));
        Ok((
            captured,
            Attempt::new(run, (course, feedback), (work, message, slot), changed_nothing),
        ))
    }

    pub(super) fn enter(
        run: &Arc<Frozen>,
        (mut slot, _seat): (WorkerSlot, Option<Lock>),
        course: Course,
        feedback: Option<String>,
    ) -> Result<Self> {
        let services = match &run.confinement {
            Some(sandbox) => {
                let may_mend = course.attempt > 1 || run.request.parent.is_some();
                let watch = (run.events(), run.cancel());
                run.slots.start_services((&slot.lease, sandbox), &slot.base, may_mend, watch)?
            }
            None => Services::default(),
        };
        slot.lease.enter(SlotState::Working {
            run: run.id().clone(),
            base: slot.base.commit.clone(),
            placed: slot.placed.clone(),
            carried: slot.carried.clone(),
            rebase: slot.rebase.clone().map(Box::new),
        })?;
        let timeout = run.request.options.timeout.filter(|_| !run.is_interactive());
        let deadline = timeout.and_then(|it| Instant::now().checked_add(it));
        Ok(Self {
            run: run.clone(),
            services,
            slot,
            _seat,
            course,
            feedback,
            deadline,
            summary: None,
        })
    }
}

impl WorkerSlot {
    /// The base is settled first, and only then does the run wait for a seat.
    fn lease(
        run: &Frozen,
        from: Option<&str>,
        earlier: Option<&Earlier>,
        take_seat: impl FnOnce() -> Result<Option<Lock>>,
    ) -> Result<(Self, Option<Lock>)> {
        let base = stage(run.events(), Stage::Base, || run.base(from))?;
        let brought = earlier.map(|it| it.bring_to(run, &base.commit)).transpose()?;
        let Brought { carried, rebase, remade } = brought.unwrap_or_default();
        let seat = take_seat()?;
        let role = if run.confinement.is_some() { Role::Confined } else { Role::Work };
        let (lease, mut placed) = stage(run.events(), Stage::Lease, || {
            run.slots.lease_for_worker(role, (&base, carried.as_ref()), run.events(), run.cancel())
        })?;
        run.cancel().check()?;
        placed.caches.extend(run.agent.iter().flat_map(|agent| agent.leaves()));
        lease.open_to_worker(&base.commit, carried.as_ref())?;
        let message =
            earlier.filter(|it| it.resolver != Resolver::Afresh).and_then(|it| it.message.clone());
        Ok((Self { lease, base, placed, carried, rebase, remade, message }, seat))
    }
}

/// The message that the worker's commits, up to `head`, give to a commit of its `work`.
fn own_message(run: &Frozen, work: &Work, head: &CommitId) -> Option<String> {
    let repo = run.repo();
    let mut messages = repo.messages(&work.base, head).ok()?;
    let message = match run.destination.keeps_commits() {
        // The hooks are to see that of the last. What is left uncommitted needs a message of its own.
        true => messages
            .pop()
            .filter(|_| repo.tree_of(head).ok() == repo.tree_of(&work.capture).ok())?,
        false => messages.join("\n\n"),
    };
    Some(message).filter(|it| !it.is_empty())
}

/// Waits until the worker may run. The run counts as started once it has its place in line.
pub(super) fn take_seat(run: &Frozen) -> Result<Option<Lock>> {
    let is_counted =
        run.request.worker().is_some_and(Worker::takes_a_seat) && !run.is_interactive();
    let line = is_counted.then(|| run.slots.pool.join_line(run.id())).transpose()?;
    run.runtime.announce_start(run.id());
    let Some(line) = line.flatten() else { return Ok(None) };
    if let Some(seat) = line.try_seat()? {
        return Ok(Some(seat));
    }
    // Nobody in the queue is to wait for it.
    run.arrival().as_ref().inspect(|it| it.set_working(true));
    stage(run.events(), Stage::Wait, || line.wait_for_seat(run.cancel())).map(Some)
}
