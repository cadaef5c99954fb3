//! Writing to a target, whole or not at all. One routine serves every command:
//!
//! 1. Check every touched path (`check`).
//! 2. Stage the new contents and sync them with the objects; take the index lock (`stage`).
//! 3. Write and sync the journal. This is the commit point (`journal`).
//! 4. Swap each path with its staged file, deletions first (`swap`).
//! 5. Move the ref and the index, sync, record the landing, remove the journal (`finish`).
//!
//! After a crash, whoever next locks the [`Lane`] goes on from 4, or rolls back (`recover`).

mod check;
mod finish;
mod journal;
mod lane;
mod prepare;
mod recover;
mod swap;
mod unfiltered;
mod vet;

pub(crate) use lane::{Lane, Tip, Turn, UNCOMMITTED};
pub(crate) use vet::{Rules, Vetted};

use crate::error::Result;
use crate::event::Emit;
use crate::fs::fault;
use crate::git::Author;
use crate::history::Target;
use crate::ids::{CommitId, RunId};
use crate::path::RepoPath;
use crate::report::GateReport;

/// One run's change within a landing.
pub(crate) struct Part {
    pub run: RunId,
    pub change: Vetted,
    /// The step's own base and capture, which serve as the record when nothing came between.
    pub work: (CommitId, CommitId),
    /// For a merge that keeps its commits: the branch's tip.
    pub merged: Option<CommitId>,
    pub message: String,
    pub author: Author,
    pub gates: Vec<GateReport>,
}

pub(crate) struct Request<'a> {
    pub target: &'a Target,
    /// In order, each on top of the one before. Never empty.
    pub parts: &'a [Part],
    /// The tip that the gates judged.
    pub judged: &'a Tip,
    /// Whether commits that the user merely added meanwhile count as hand edits to other paths.
    pub tolerate_commits: bool,
}

/// The target changed under the gates, and nothing was written.
#[derive(Debug)]
pub(crate) enum Stale {
    HeadMoved,
    Edited(Vec<RepoPath>),
}

impl Turn<'_> {
    pub fn land(&self, request: &Request<'_>, events: &dyn Emit) -> Result<Result<(), Stale>> {
        let _armed = fault::arm();
        let checked = match self.check_request(request)? {
            Ok(checked) => checked,
            Err(stale) => return Ok(Err(stale)),
        };
        let landed = self.prepare(request, checked, events).and_then(|prepared| match prepared {
            Ok(journal) => self.carry_out(&journal, events),
            Err(stale) => Ok(Err(stale)),
        });
        // Whatever this leaves, the next command clears.
        if !self.journal_file().exists() {
            let _ = self.clear(&self.site.repo).or_else(|_| self.clear(&self.site.repo));
        }
        landed
    }
}
