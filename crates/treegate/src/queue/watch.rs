//! What a member does on the side: showing that it is alive, and getting past those who are not.

use std::collections::HashMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, SystemTime};

use super::Queue;
use crate::cancel::CancelToken;
use crate::error::Result;
use crate::fs::{Stamp, Stat};
use crate::ids::RunId;

const BEAT: Duration = Duration::from_millis(250);

impl Queue<'_> {
    /// Runs `work` as the member `run`.
    pub fn attend<T>(&self, run: &RunId, work: impl FnOnce() -> T) -> T {
        let mut silences = HashMap::new();
        beside(BEAT, || _ = self.beat(run, &mut silences), work)
    }

    /// Runs `work`, and cancels `cancel` if the trial becomes void meanwhile.
    pub fn while_standing<T>(
        &self,
        serial: u64,
        cancel: &CancelToken,
        work: impl FnOnce() -> T,
    ) -> T {
        let check = || {
            if self.peek().trial_position(serial).is_none() {
                cancel.cancel();
            }
        };
        beside(Duration::from_millis(30), check, work)
    }

    /// Silence is counted in this member's own beats, so a suspended machine evicts nobody. One
    /// that is evicted and wakes up joins again at the back.
    fn beat(
        &self,
        run: &RunId,
        silences: &mut HashMap<RunId, (Option<Stamp>, Duration)>,
    ) -> Result<()> {
        if let Ok(ticket) = std::fs::File::open(self.ticket_file(run)) {
            let _ = ticket.set_modified(SystemTime::now());
        }
        let mut gone = Vec::new();
        for member in self.peek().members.into_iter().filter(|member| member.run != *run) {
            let stamp = Stat::of(&self.ticket_file(&member.run)).map(|stat| stat.stamp);
            let silence = silences.entry(member.run.clone()).or_default();
            *silence = (stamp, if silence.0 == stamp { silence.1 + BEAT } else { Duration::ZERO });
            if silence.1 >= Duration::from_millis(member.patience_ms)
                || !self.lane.site.is_alive(&member.run)
            {
                gone.push(member.run);
            }
        }
        if !gone.is_empty()
            && let Some(turn) = self.lane.try_lock(self.events)?
        {
            let mut locked = self.enter(turn)?;
            gone.iter().for_each(|run| locked.state.leave(run));
            locked.save()?;
        }
        Ok(())
    }
}

/// Calls `tick` every `period` for as long as `work` runs.
fn beside<T>(period: Duration, mut tick: impl FnMut() + Send, work: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        let (_done, wait) = mpsc::channel::<()>();
        scope.spawn(move || {
            while wait.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                tick();
            }
        });
        work()
    })
}
