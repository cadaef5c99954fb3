//! What the user says to a run's agent while the run is alive.
//!
//! A prompt is taken only while the agent is sure to have another turn. If one comes while the work is
//! being judged, it cancels that, and the work goes back to the agent. Any other stays in the mailbox, and
//! if the run ends first, its sender makes a new run of it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::cancel::CancelToken;

pub(crate) struct Messages {
    state: Mutex<State>,
    /// The run's own token is cancelled with this one, which alone can be reset.
    recall: CancelToken,
    /// It is cancelled to wake whoever passes a new prompt on.
    pub(super) arrival: CancelToken,
}

struct State {
    phase: Phase,
    /// The request's prompts, and those that have been taken since.
    prompts: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Open,
    Shut,
    Judging,
}

impl Messages {
    /// The `prompts` are `None` if the worker is no agent.
    pub(super) fn new(prompts: Option<&[String]>) -> Self {
        let phase = if prompts.is_some() { Phase::Open } else { Phase::Shut };
        let state = State { phase, prompts: prompts.unwrap_or_default().to_vec() };
        Self { state: state.into(), recall: CancelToken::new(), arrival: CancelToken::new() }
    }

    pub(super) fn recall(&self) -> &CancelToken {
        &self.recall
    }

    /// Takes a `prompt` if the time is right and `record` has stored it.
    pub(super) fn offer(&self, prompt: String, record: impl FnOnce(&str) -> bool) -> bool {
        let mut state = self.state();
        if state.phase == Phase::Judging {
            self.recall.cancel();
        }
        let is_taken = state.phase == Phase::Open && record(&prompt);
        state.prompts.extend(is_taken.then_some(prompt));
        is_taken.then(|| self.arrival.cancel());
        is_taken
    }

    /// All the prompts after the first so many.
    pub(super) fn after(&self, count: usize) -> Vec<String> {
        self.state().prompts.get(count..).unwrap_or_default().to_vec()
    }

    /// The agent is to have another turn.
    pub(super) fn open(&self) {
        self.state().phase = Phase::Open;
    }

    /// Takes no more, unless there are more than the agent has `had`. Returns whether that is so.
    pub(super) fn shut_unless_beyond(&self, had: usize) -> bool {
        let mut state = self.state();
        let has_more = state.prompts.len() > had;
        state.phase = if has_more { Phase::Open } else { Phase::Shut };
        has_more
    }

    pub(super) fn shut(&self) {
        self.state().phase = Phase::Shut;
    }

    /// Lets a prompt cancel `judge`. The flag is true if one has come.
    pub(super) fn while_judging<T>(&self, judge: impl FnOnce() -> T) -> (T, bool) {
        self.state().phase = Phase::Judging;
        let result = judge();
        self.shut();
        (result, self.recall.reset())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
