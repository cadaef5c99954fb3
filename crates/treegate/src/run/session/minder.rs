//! Looking after an agent while it runs: its login, its time, and stopping it without harm.

use std::time::{Duration, Instant};

use crate::agent::{Agent, State, StoredLogin};
use crate::cancel::CancelToken;
use crate::event::EventKind;
use crate::periodic::Pace;
use crate::run::desk::Desk;

const QUICKEST: Duration = Duration::from_millis(50);
/// An agent that is stopped in the middle of a refresh loses the user's login. So a stop waits this
/// long for a refresh that is under way.
const KNOWN_REFRESH: Duration = Duration::from_secs(30);
/// It waits this long if a token is due, and nothing tells whether the agent has begun.
const LIKELY_REFRESH: Duration = Duration::from_secs(5);

pub(super) struct Minder<'a> {
    pub agent: &'a Agent,
    pub desk: Desk<'a>,
    pub state: &'a mut State,
    pub login: &'a mut StoredLogin,
    /// It ends the agent's processes.
    pub kill: &'a CancelToken,
}

/// What is known of the agent at one moment.
pub(super) struct Sighting {
    pub has_answered: bool,
    /// If it is to end: how long it is left alone before it is stopped.
    pub grace: Option<Duration>,
}

impl Minder<'_> {
    /// Returns when the agent has `ended`. It calls `look` now and then, and tells it whether the agent is to stop.
    pub fn mind(self, ended: &CancelToken, mut look: impl FnMut(bool) -> Sighting) {
        let run = self.desk.run;
        let mut pace = Pace::new(QUICKEST);
        let mut stopping_since = None;
        let mut has_told = false;
        let arrival = &run.recorder.messages.arrival;
        let news = ended.or(run.cancel()).or(arrival);
        loop {
            let left = self.desk.deadline.map(|it| it.saturating_duration_since(Instant::now()));
            let _ = match stopping_since {
                Some(_) => ended.pause(QUICKEST),
                None => news.pause(pace.interval().min(left.unwrap_or(Duration::MAX))),
            };
            if ended.is_cancelled() {
                return;
            }
            arrival.reset();
            let is_to_stop = self.desk.is_late() || run.cancel().is_cancelled();
            let sighting = look(is_to_stop);
            let _ = self.state.tend_logins();
            run.slots.secrets.learn(self.agent.logins());
            self.login.tend(sighting.has_answered);
            let refresh = match (self.state.is_refreshing(), self.login.has_lead()) {
                (true, _) => KNOWN_REFRESH,
                (false, true) => LIKELY_REFRESH,
                (false, false) => Duration::ZERO,
            };
            if !refresh.is_zero() {
                pace.hurry();
            }
            if !is_to_stop && sighting.grace.is_none() {
                continue;
            }
            if !refresh.is_zero() && !std::mem::replace(&mut has_told, true) {
                let line = "wait for the agent to refresh its login, and then stop it".into();
                run.events().emit(EventKind::Activity { line });
            }
            let patience = refresh.max(sighting.grace.unwrap_or_default());
            if stopping_since.get_or_insert_with(Instant::now).elapsed() >= patience {
                self.kill.cancel();
            }
        }
    }
}
