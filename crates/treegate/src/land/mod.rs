//! Writing to a target, whole or not at all: `Passed → Landed`. One routine serves every command:
//!
//! 1. Check every touched path (`check`).
//! 2. Write the new files to the swap folder, sync them, and take the index lock (`prepare`).
//! 3. Write and sync the journal. This is the commit point (`journal`). For a remote's branch, the push comes first.
//! 4. Swap each path with its new file, deletions first (`swap`).
//! 5. Move any submodules (`submodule`), the ref and the index, sync, record the landing, and remove the journal (`finish`).
//!
//! After a crash, whoever next locks the [`Lane`] goes on from 4, or rolls back (`recover`).

mod check;
mod commit;
mod finish;
mod holder;
mod journal;
mod lane;
mod prepare;
mod receipt;
mod recover;
mod submodule;
mod swap;
mod unfiltered;

pub(crate) use commit::{Planned, plan_commits};
use journal::{Journal, RefMove};
pub(crate) use lane::{Lane, Turn};
pub(crate) use receipt::Landed;

use crate::error::{Error, Result};
use crate::event::{Emit, EventKind};
use crate::fs::fault;
use crate::gate::{Passed, PassedChange};
use crate::git::Push;
use crate::history::Target;
use crate::ids::RunId;
use crate::path::RepoPath;

/// Why a landing did not happen.
pub(crate) enum NotLanded {
    /// The target changed under the gates. `runs` are those whose changes this concerns.
    Stale {
        reason: Stale,
        runs: Vec<RunId>,
    },
    Error(Box<Error>),
}

/// How the target has changed since the gates judged it.
#[derive(Debug)]
pub(crate) enum Stale {
    HeadMoved,
    Edited(Vec<RepoPath>),
}

impl Turn<'_> {
    /// In the last round, commits that the user has merely added count as edits to other paths.
    /// Otherwise a user who commits often could never land anything.
    pub fn land(
        &self,
        passed: Passed,
        is_last_round: bool,
        events: &dyn Emit,
    ) -> Result<Landed, NotLanded> {
        let _armed = fault::arm();
        let result = self.try_to_land(&passed, is_last_round, events);
        self.clear_unless_journalled();
        result.map_err(|error| NotLanded::Error(Box::new(error)))?.map_err(|reason| {
            let concerned = passed.changes().iter().filter(|change| reason.concerns(change));
            let runs = concerned.map(|change| change.vetted().captured().run.clone()).collect();
            NotLanded::Stale { reason, runs }
        })
    }

    /// Whatever this leaves, the next command clears.
    fn clear_unless_journalled(&self) {
        if self.is_mid_landing() && !self.journal_file().exists() {
            let _ = self.clear(&self.site.repo).or_else(|_| self.clear(&self.site.repo));
        }
    }

    fn try_to_land(
        &self,
        passed: &Passed,
        is_last_round: bool,
        events: &dyn Emit,
    ) -> Result<Result<Landed, Stale>> {
        let journal = match self.check(passed, is_last_round)? {
            Ok(checked) => self.prepare(passed, checked, events)?,
            Err(stale) => Err(stale),
        };
        match journal {
            Ok(journal) if !self.push(&passed.tip().target, &journal, events)? => {
                Ok(Err(Stale::HeadMoved))
            }
            Ok(journal) => Ok(self.carry_out(&journal, events)?.map(|()| Landed::of(&journal))),
            Err(stale) => Ok(Err(stale)),
        }
    }
}

impl Turn<'_> {
    /// Sends the commits to the remote, if that is the `target`. Returns `false` if somebody else has pushed first.
    fn push(&self, target: &Target, journal: &Journal, events: &dyn Emit) -> Result<bool> {
        let (Target::Ref { remote: Some(to), .. }, Some(RefMove { old, new, .. })) =
            (target, &journal.ref_move)
        else {
            return Ok(true);
        };
        let Push::Done(said) = self.site.repo.push(to, old.as_ref(), new, &self.cancel)? else {
            return Ok(false);
        };
        events.emit(EventKind::Pushed { said });
        Ok(true)
    }
}

impl Stale {
    fn concerns(&self, change: &PassedChange) -> bool {
        match self {
            Self::HeadMoved => true,
            Self::Edited(paths) => {
                let is_edited = |path| paths.iter().any(|edited| edited.is_within(path));
                change.vetted().differences().iter().any(|it| is_edited(&it.path))
            }
        }
    }
}
