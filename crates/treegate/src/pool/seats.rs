//! `max_workers`: a worker runs only while it holds a seat, and seats go out in order of asking.
//!
//! A seat and a place in line are both held locks, so a run that dies gives them up.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::Pool;
use crate::cancel::CancelToken;
use crate::error::Result;
use crate::fs::{self, Lock};
use crate::ids::RunId;

/// A run's place in line for a seat.
pub(crate) struct Line {
    folder: PathBuf,
    seats: usize,
    place: PathBuf,
    _lock: Lock,
}

impl Pool {
    /// `None` if there is no limit.
    pub fn join_line(&self, run: &RunId) -> Result<Option<Line>> {
        let Some(seats) = self.settings.max_workers else { return Ok(None) };
        let folder = self.site.state.join("seats");
        fs::own_dir(&folder).and_then(|()| fs::own_dir(&folder.join("line")))?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let place = folder.join("line").join(format!("{now:024}-{run}"));
        Ok(Some(Line { _lock: Lock::acquire(&place)?, folder, seats: seats.get(), place }))
    }
}

impl Line {
    /// A seat, if one is free and nobody is ahead in line.
    pub fn try_seat(&self) -> Result<Option<Lock>> {
        for ahead in self.ahead() {
            match Lock::try_acquire(&ahead)? {
                Some(of_a_dead_run) => of_a_dead_run.remove()?,
                None => return Ok(None),
            }
        }
        let take = |number: usize| Lock::try_acquire(&self.folder.join(number.to_string()));
        (0..self.seats).map(take).find_map(Result::transpose).transpose()
    }

    fn ahead(&self) -> Vec<PathBuf> {
        fs::list(&self.folder.join("line")).into_iter().filter(|it| *it < self.place).collect()
    }

    pub fn wait_for_seat(&self, cancel: &CancelToken) -> Result<Lock> {
        loop {
            cancel.check()?;
            if let Some(seat) = self.try_seat()? {
                return Ok(seat);
            }
            // Only the first in line looks for a seat. Each of the others waits for the one before it.
            match self.ahead().into_iter().max() {
                Some(next) => Lock::acquire_unless(&next, &mut || cancel.check())?.remove()?,
                None => cancel.pause(Duration::from_millis(50))?,
            }
        }
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.place);
    }
}
