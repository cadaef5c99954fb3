//! The queue's decisions, as a pure function of its state.
//!
//! A member's *trial* is a gate run on the tip plus every change from the front up to its own. It
//! vouches for the member and for those of its class directly ahead of it. Whenever someone leaves
//! without landing, the trials that included them are void, so a trial always stands for exactly
//! the prefix that ends at its member.

use serde::{Deserialize, Serialize};

use crate::ids::RunId;
use crate::report::Land;

/// How often a change is merged and gated before a moving target makes it a conflict.
pub(crate) const ROUNDS: u32 = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct QueueState {
    pub members: Vec<Member>,
    /// The serial number of the latest trial.
    trials: u64,
    /// Set while a landing goes on, so that its owner's death is noticed.
    pub landing: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub run: RunId,
    /// Equal for members whose gates one process may run for the others.
    pub class: String,
    /// Changes of different modes have different tips, so no trial spans them.
    pub mode: Land,
    pub depth: usize,
    /// It is tried only from the front, and nobody is tried on top of it.
    pub alone: bool,
    /// How many of its passes went stale.
    pub rounds: u32,
    /// How long it may show no sign of life before the others go on without it.
    pub patience_ms: u64,
    pub trial: Option<TrialState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TrialState {
    pub serial: u64,
    pub verdict: Option<Verdict>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Verdict {
    Passed,
    /// One of the member's own gates failed.
    Failed,
    /// Its own gates passed, and one of another member's did not.
    OthersFailed,
}

/// What is to happen next, and the position of the member that has to do it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Move {
    Test(usize),
    /// Land the whole prefix.
    Land(usize),
    /// The front member has failed.
    Fail,
}

impl QueueState {
    /// An empty queue. Its serial numbers start from the time, so that a trial of a queue that was
    /// lost is never taken for one of this queue.
    pub fn fresh() -> Self {
        let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { trials: now.as_micros() as u64, ..Self::default() }
    }

    /// `None` when there is nothing to do but wait for a verdict.
    pub fn next(&self) -> Option<Move> {
        let front = self.members.first()?;
        let joins = |member: &&Member| !front.alone && !member.alone && member.mode == front.mode;
        let reach = 1 + self.members[1..].iter().take_while(joins).count();

        let lands = |index: &usize| match self.verdict(*index) {
            Some(Verdict::Passed) => self.vouches_from(*index) == 0,
            Some(Verdict::OthersFailed) => *index == 0,
            _ => false,
        };
        if let Some(index) = (0..reach).rev().find(lands) {
            return Some(Move::Land(index));
        } else if self.verdict(0) == Some(Verdict::Failed) {
            return Some(Move::Fail);
        }
        let running = self
            .members
            .iter()
            .filter(|member| member.trial.is_some_and(|trial| trial.verdict.is_none()));
        let room = front.depth.saturating_sub(running.count());
        if room == 0 {
            return None;
        }

        // Beyond a failure nothing is worth testing: someone up to there is going to leave.
        let failure = (0..reach)
            .find(|&index| self.verdict(index).is_some_and(|verdict| verdict != Verdict::Passed));
        let limit = failure.unwrap_or(reach);
        let untested = |index: &usize| self.members[*index].trial.is_none();
        let ends_batch =
            |index: &usize| index + 1 == reach || self.vouches_from(index + 1) == index + 1;
        let whole_batch = (0..limit).filter(ends_batch).find(untested);
        let halfway = || {
            let low = (self.vouches_from(failure?)..limit).rev().take_while(untested).last()?;
            Some((low + limit - 1) / 2)
        };
        let is_covered = |index: usize| {
            (index..limit).any(|later| {
                self.verdict(later) == Some(Verdict::Passed) && self.vouches_from(later) <= index
            })
        };
        let mut open = (0..limit).filter(untested).filter(|&index| !is_covered(index));
        // With room for them all, the shortest go first. A cluster that has fewer machines takes
        // them in that order, and a failure then calls off the longer ones.
        let shortest = open.clone().nth(room).is_none().then(|| open.clone().next()).flatten();
        whole_batch.or(shortest).or_else(halfway).or_else(|| open.next_back()).map(Move::Test)
    }

    /// The position of the first member that the trial at `index` vouches for.
    pub fn vouches_from(&self, index: usize) -> usize {
        let class = &self.members[index].class;
        index
            - self.members[..index].iter().rev().take_while(|member| member.class == *class).count()
    }

    pub fn position(&self, run: &RunId) -> Option<usize> {
        self.members.iter().position(|member| member.run == *run)
    }

    /// The members ahead of the one at `index`, if its trial is going on.
    pub fn gated_with(&self, index: usize) -> Vec<RunId> {
        let is_gating = self.members[index].trial.is_some_and(|trial| trial.verdict.is_none());
        self.members[..index].iter().filter(|_| is_gating).map(|it| it.run.clone()).collect()
    }

    /// The position of the member whose trial this is, unless that is void.
    pub fn trial_position(&self, serial: u64) -> Option<usize> {
        self.members
            .iter()
            .position(|member| member.trial.is_some_and(|trial| trial.serial == serial))
    }

    pub fn start_trial(&mut self, index: usize) -> u64 {
        self.trials += 1;
        self.members[index].trial = Some(TrialState { serial: self.trials, verdict: None });
        self.trials
    }

    pub fn conclude(&mut self, serial: u64, verdict: Verdict) {
        let Some(index) = self.trial_position(serial) else { return };
        self.members[index].trial = Some(TrialState { serial, verdict: Some(verdict) });
        if verdict != Verdict::Passed {
            // Their gate slots are better spent on finding the culprit.
            for member in &mut self.members[index + 1..] {
                member.trial.take_if(|trial| trial.verdict.is_none());
            }
        }
    }

    /// The prefix up to `index` has landed. The trials behind it included it, and still stand.
    pub fn landed(&mut self, index: usize) {
        self.members.drain(..=index);
    }

    pub fn leave(&mut self, run: &RunId) {
        if let Some(index) = self.position(run) {
            self.void_from(index);
            self.members.remove(index);
        }
    }

    /// The member's change does not fit on those ahead of it, which may yet leave.
    pub fn single_out(&mut self, run: &RunId) {
        if let Some(index) = self.position(run) {
            self.void_from(index);
            self.members[index].alone = true;
        }
    }

    /// The target changed under the gates of `runs`, so every trial has to be made again.
    pub fn another_round(&mut self, runs: &[RunId]) {
        let concerned = self.members.iter_mut().filter(|member| runs.contains(&member.run));
        concerned.for_each(|member| member.rounds += 1);
        self.void_from(0);
    }

    /// Whether a landing is going on that includes the change of `run`.
    pub fn is_landing(&self, run: &RunId) -> bool {
        match (self.next(), self.position(run)) {
            (Some(Move::Land(last)), Some(index)) => self.landing && index <= last,
            _ => false,
        }
    }

    pub fn void_trial(&mut self, serial: u64) {
        self.trial_position(serial).inspect(|index| self.void_from(*index));
    }

    pub fn void_from(&mut self, index: usize) {
        self.members[index..].iter_mut().for_each(|member| member.trial = None);
    }

    fn verdict(&self, index: usize) -> Option<Verdict> {
        self.members[index].trial?.verdict
    }
}

#[cfg(test)]
#[path = "decide_tests.rs"]
mod tests;
