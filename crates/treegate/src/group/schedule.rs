//! Making a group's runs, each in a thread of its own.
//!
//! A run's leases belong to its thread, so however that ends, they are released: each by itself,
//! and never another run's.

use std::collections::HashSet;
use std::hash::Hash;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, mpsc};

use super::contest::Entry;
use super::live_group::Group;
use crate::cancel::CancelToken;
use crate::error::Result;
use crate::event::EventKind;
use crate::report::Tally;
use crate::run::{NewRun, Overseer};

type Next<'a, Id, Done> = Option<(Id, Ready<'a, Done>)>;

/// Says which runs a group makes, and what the end of each means for the others.
pub(super) trait Agenda<'a> {
    type Id: Copy + Eq + Hash + Send + Sync + 'static;
    type Done: Send + 'static;

    /// The next run that may start, while so many are `alive` and so many of those are `working`.
    fn next(
        &mut self,
        group: &Group,
        alive: usize,
        working: usize,
    ) -> Result<Next<'a, Self::Id, Self::Done>>;

    fn ended(&mut self, id: Self::Id, done: Self::Done) -> Result<()>;

    /// Ends the runs that are alive, and starts no more.
    fn stop(&self);

    fn progress(&self) -> Option<Tally> {
        None
    }
}

/// A run that is to start now.
pub(super) struct Ready<'a, T> {
    pub new: NewRun,
    /// Its part in a contest, if it has one.
    pub entry: Option<Entry>,
    pub make: Box<dyn FnOnce(NewRun) -> T + Send + 'a>,
}

enum News<T> {
    /// The run's worker will not run again.
    Worked,
    Ended(std::thread::Result<T>),
}

/// After an error or a panic, the other runs are stopped and waited for.
pub(super) fn run<'a, A: Agenda<'a>>(group: &mut Group, agenda: &mut A) -> Result<()> {
    let (send, receive) = mpsc::channel();
    let mut alive = 0;
    let mut working = HashSet::new();
    let mut result = Ok(());
    let mut panic = None;
    std::thread::scope(|scope| {
        loop {
            let step = match agenda.next(group, alive, working.len()) {
                Ok(Some((id, Ready { mut new, entry, make }))) => {
                    alive += 1;
                    working.insert(id);
                    let tell = send.clone();
                    let has_worked = Box::new(move || _ = tell.send((id, News::Worked)));
                    new.caller.overseer = Arc::new(Link { entry, has_worked });
                    let tell = send.clone();
                    scope.spawn(move || {
                        tell.send((id, News::Ended(catch_unwind(AssertUnwindSafe(|| make(new))))))
                            .is_ok()
                    });
                    continue;
                }
                Ok(None) => {
                    if let Some(tally) = agenda.progress() {
                        group.note_progress(tally);
                    }
                    let Some((id, news)) = (alive > 0).then(|| receive.recv().ok()).flatten()
                    else {
                        break;
                    };
                    working.remove(&id);
                    let News::Ended(ended) = news else { continue };
                    alive -= 1;
                    match ended {
                        Ok(done) => agenda.ended(id, done),
                        Err(payload) => {
                            panic = Some(payload);
                            Ok(())
                        }
                    }
                }
                Err(error) => Err(error),
            };
            if result.is_ok() {
                result = step;
            }
            if result.is_err() || panic.is_some() {
                agenda.stop();
            }
        }
    });
    panic.map_or(result, |payload| resume_unwind(payload))
}

/// What a run has of its group.
struct Link {
    entry: Option<Entry>,
    has_worked: Box<dyn Fn() + Send + Sync>,
}

impl Overseer for Link {
    fn has_worked(&self) {
        (self.has_worked)();
    }

    fn picks_what_lands(&self) -> bool {
        self.entry.is_some()
    }

    fn lets_land(&self, lines: u64, cancel: &CancelToken) -> Result<bool> {
        self.entry.as_ref().map_or(Ok(true), |entry| entry.await_lead(lines, cancel))
    }

    fn hear(&self, event: &EventKind) {
        match (&self.entry, event) {
            (Some(entry), EventKind::Retry { .. }) => entry.give_up_lead(None),
            (Some(entry), EventKind::Finished { outcome, .. }) => {
                entry.give_up_lead(Some(*outcome))
            }
            _ => {}
        }
    }
}
