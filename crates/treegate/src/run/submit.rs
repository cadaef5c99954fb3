//! What the queue and the gates need from a run.

use super::contest::{Entry, Lead};
use super::frozen::Frozen;
use crate::cancel::CancelToken;
use crate::candidate::{Captured, Hold, Rules, Stop, Tip};
use crate::error::{Error, Result};
use crate::event::{Emit, Stage, stage};
use crate::gate::{Judge, Judging, Passed, Subject};
use crate::git::Author;
use crate::history::{ChangeKind, Dropped, Work};
use crate::ids::key_of;
use crate::land::Landed;
use crate::queue::{Actions, Member, Queue, Trial};
use crate::report::GateReport;
use crate::sandbox::Environment;

/// In a contest, a file whose lines cannot be counted weighs as much as so many lines.
const BINARY_SIZE: u64 = 1000;

/// Why the gates run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    /// The change is in the queue, and lands if it passes.
    Landing,
    /// The work is captured, and the verdict is all that is wanted.
    Alone,
    /// The worker has asked while it works, and nobody else hears of it.
    Early,
}

impl Frozen {
    /// Records work that is in the run's ref. The inner result is the change, if it can go on.
    pub fn captured(
        &self,
        work: Work,
        workers_message: Option<String>,
    ) -> Result<Result<Captured, Stop>> {
        let message = self.spec.step.message.clone().or(workers_message);
        self.recorder.work_saved(&work, message.clone())?;
        self.change(work, message)
    }

    /// As [`captured`](Self::captured), without recording anything.
    pub fn change(&self, work: Work, message: Option<String>) -> Result<Result<Captured, Stop>> {
        let (step, rules) = (&self.spec.step, self.rules());
        let (kind, Work { base, capture, flaw, unresolved, dropped, .. }) =
            (work.kind.unwrap_or(ChangeKind::Work), work);
        let is_empty = match kind {
            // A branch can bring commits without changing any file.
            ChangeKind::Merge { .. } => base == capture,
            _ => self.repo().tree_of(&base)? == self.repo().tree_of(&capture)?,
        };
        let hold = |it: &Dropped| Hold { reason: it.describe(), paths: vec![it.path.clone()] };
        let holds = dropped.iter().map(hold).filter(|it| !self.is_settled(&it.reason)).collect();
        Ok(match flaw {
            Some(flaw) => Err(flaw.error().into()),
            None if !unresolved.is_empty() => {
                let reason = "conflict markers or undecided conflicts are left in";
                Err(Stop::Unresolved(
                    Error::rejected(reason, unresolved.iter().map(|it| &it.path)).into(),
                ))
            }
            None if is_empty => Err(Stop::NothingToLand),
            None => Ok(Captured {
                run: self.id().clone(),
                base,
                capture,
                kind,
                message: message.filter(|it| !it.trim().is_empty()).unwrap_or(step.id.to_string()),
                author: self.destination.author.unwrap_or(Author::Treegate),
                rules: if kind == ChangeKind::Undo { rules.for_undo() } else { rules },
                gating: self.gates.gating.clone(),
                dropped,
                holds,
                began: self.began().cloned(),
                must_fast_forward: false,
            }),
        })
    }

    pub fn rules(&self) -> Rules {
        let rules = Rules::new(&self.config, &self.spec.step.scope);
        if self.spec.step.allow_protected { rules.allowing_protected() } else { rules }
            .without_holds(|reason| self.is_settled(reason))
    }

    /// Whether a hold for this `reason` does not apply. Nothing is held on its way to a private tip:
    /// the whole is, before it lands.
    fn is_settled(&self, reason: &String) -> bool {
        self.spec.private_tip().is_some() || self.spec.reviewed.contains(reason)
    }

    /// A trial of the run's change alone on the tip, outside the queue.
    pub fn trial_alone(&self, change: &Captured, cancel: &CancelToken) -> Result<Trial> {
        let (to, differences) = (&self.destination, change.differences(self.repo())?);
        let now = to.lane.lock_unless(cancel, self.events())?.tip_for(&to.target, &differences)?;
        let (tip, hold) = self.on_own_branch(now)?;
        let mut change = change.clone();
        change.holds.extend(hold);
        Ok(Trial { tip, changes: vec![change], judged: 1, cancel: cancel.clone() })
    }

    pub fn take_part_in_queue(
        &self,
        change: &Captured,
        actions: Actions<'_>,
    ) -> Result<Landed, Stop> {
        let (member, arrival) = (self.member(change), self.arrival().take());
        let queue = Queue { lane: &self.destination.lane, events: self.events() };
        queue.take_part(
            (member, arrival),
            (change, &self.destination.target),
            self.cancel(),
            actions,
        )
    }

    /// Waits until a `change` that has `passed` leads its contest. It is `None` if it never will.
    pub fn await_turn<'a>(
        &self,
        entry: &'a Entry,
        change: &Captured,
        passed: &Passed,
    ) -> Result<Option<Lead<'a>>> {
        self.recorder.gates_ran(passed.own().reports());
        let (base, capture) =
            (self.repo().tree_of(&change.base)?, self.repo().tree_of(&change.capture)?);
        let files = self.repo().line_counts(&base, &capture)?;
        let size = files
            .iter()
            .map(|it| it.added.zip(it.removed).map_or(BINARY_SIZE, |(a, b)| (a + b).max(1)))
            .sum();
        stage(self.events(), Stage::Queue, || entry.await_turn(size, self.cancel()))
    }

    /// `None` if the run has no gate to run.
    pub fn judge<'a>(
        &'a self,
        tip: &Tip,
        events: &'a dyn Emit,
        cancel: &'a CancelToken,
    ) -> Result<Option<Judge<'a>>> {
        if self.gates.sandbox.is_none() && self.gates.cluster.is_none() {
            return Ok(None);
        }
        Ok(Some(Judge {
            site: &self.runtime.site,
            pool: &self.slots.pool,
            cluster: self.gates.cluster.as_ref(),
            passes: &self.gates.passes,
            is_early: false,
            judging: Judging::Change,
            build: &self.slots.build,
            run: self.id(),
            preparation: self.preparation(self.own_files(tip)?, self.extras(tip)?, events, cancel),
            on_lease: Box::new(|lease| self.note_lease(lease)),
        }))
    }

    /// Runs every gate on the tip as it is.
    pub fn gate_tip(&self, events: &dyn Emit, cancel: &CancelToken) -> Result<Vec<GateReport>> {
        let to = &self.destination;
        let tip =
            stage(events, Stage::Base, || to.lane.lock_unless(cancel, events)?.tip(&to.target))?;
        let Some(judge) = self.judge(&tip, events, cancel)? else { return Ok(Vec::new()) };
        let judge = Judge { judging: Judging::Other, ..judge };
        let subject =
            Subject { base: tip.head.commit.clone(), candidate: tip.commit(self.repo())? };
        stage(events, Stage::Gate, || {
            judge.run_plans(&subject, self.gates.gating.plans(), None, events)
        })
    }

    fn member(&self, change: &Captured) -> Member {
        let (config, mode) = (&self.config, self.destination.target.mode());
        // One process may run another's gates and make its commit only if that makes no difference.
        let git_variables: Vec<_> = std::env::vars_os()
            .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"GIT_"))
            .collect();
        let passed: Vec<_> = change.gating.gates().flat_map(|it| it.pass_env.clone()).collect();
        let environment =
            Environment::allowed(&[&config.sandbox.pass_env[..], &passed].concat(), true);
        let cluster = self.gates.cluster.as_ref().map(|it| &it.settings);
        let class = key_of(&(
            (mode, change.author, git_variables, self.runtime.site.history.path()),
            (self.gates.sandbox.as_ref().map(|it| it.name()), cluster, self.spec.step.fence),
            (&config.sandbox, &config.worktrees, &config.pool, environment),
            (self.began().map(|it| &it.branch), (!config.queue.batch).then_some(self.id())),
        ));
        let longest_gate = change.gating.gates().map(|gate| gate.timeout.as_millis()).max();
        Member {
            run: self.id().clone(),
            class: class[..16].to_owned(),
            mode,
            depth: config.queue.depth(cluster.is_some()),
            alone: matches!(change.kind, ChangeKind::Merge { .. }),
            rounds: 0,
            patience_ms: longest_gate.unwrap_or(u128::MAX).clamp(2_000, 10_000) as u64,
            trial: None,
        }
    }
}
