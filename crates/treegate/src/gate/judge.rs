//! What running gates takes: the run's side of it, and the commits that they are shown.

use super::passes::Passes;
use crate::config::Gate;
use crate::error::{Error, Result};
use crate::event::{Emit, Quiet};
use crate::git::Repo;
use crate::ids::{CommitId, RunId};
use crate::pool::{Lease, OwnBuild, Pool, Preparation};
use crate::remote::Cluster;
use crate::report::GateReport;
use crate::sandbox::Sandbox;
use crate::site::Site;

/// All that one run needs in order to run gates.
pub(crate) struct Judge<'a> {
    pub site: &'a Site,
    pub pool: &'a Pool,
    /// Where the remote gates run, if there are any.
    pub cluster: Option<&'a Cluster>,
    pub passes: &'a Passes,
    /// True while the worker is still at work, and has asked for the verdict.
    pub is_early: bool,
    pub judging: Judging,
    pub build: &'a OwnBuild,
    pub run: &'a RunId,
    pub preparation: Preparation<'a>,
    pub on_lease: Box<dyn Fn(&Lease) + 'a>,
}

/// Whose code the gates are given, which decides who may use what they build.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Judging {
    /// The run's change, on the tip.
    Change,
    /// The run's change, on top of others that are ahead of it in the queue.
    Changes,
    /// A tree that is not to land: the tip, or one that is tried to find the cause of a failure.
    Other,
}

/// A place where the gates of one plan run: this machine, or a cluster.
pub(super) trait Runner {
    /// Runs `gate`, with its retries. The gates that it needs have been given to this runner before.
    /// An error is no verdict on the change.
    fn run(&mut self, gate: &Gate, events: &dyn Emit) -> Result<GateReport>;
}

/// What gates are shown.
pub(crate) struct Subject {
    /// The files that they judge.
    pub candidate: CommitId,
    /// The commit that the change was merged onto.
    pub base: CommitId,
}

impl Subject {
    /// For a commit with no change on top.
    pub fn unchanged(commit: &CommitId) -> Self {
        Self { candidate: commit.clone(), base: commit.clone() }
    }

    /// What `TREEGATE_CHANGED` holds.
    pub(super) fn changed_paths(&self, repo: &Repo) -> Result<Vec<u8>> {
        let differences =
            repo.diff(Some(&repo.tree_of(&self.base)?), &repo.tree_of(&self.candidate)?)?;
        Ok(differences
            .iter()
            .flat_map(|it| [it.path.as_bytes(), b"\0"])
            .collect::<Vec<_>>()
            .concat())
    }
}

impl<'a> Judge<'a> {
    /// The same, for trees that are not to land, and with no word of its gates to anybody.
    pub(super) fn aside(&'a self) -> Self {
        Self {
            is_early: false,
            judging: Judging::Other,
            preparation: Preparation { events: &Quiet, ..self.preparation.clone() },
            on_lease: Box::new(|lease| (self.on_lease)(lease)),
            ..*self
        }
    }

    /// What confines the commands that run on this machine.
    pub(super) fn sandbox(&self) -> Result<&'a Sandbox> {
        self.preparation.sandbox.ok_or_else(|| Error::refused("no sandbox was chosen"))
    }
}
