//! All that another member of the queue needs in order to merge, vet, gate and land a change.

use serde::{Deserialize, Serialize};

use super::Run;
use crate::config::Gate;
use crate::error::Result;
use crate::git::{Difference, Repo};
use crate::history::{Target, Work};
use crate::ids::{CommitId, RunId, TreeId, key_of};
use crate::land::{Rules, Tip};
use crate::queue::Member;
use crate::sandbox::Environment;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Change {
    pub base: CommitId,
    pub capture: CommitId,
    pub kind: ChangeKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum ChangeKind {
    Work,
    Undo,
    /// `capture` is a branch's tip, and its history decides the base.
    Merge {
        squash: bool,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Ticket {
    pub run: RunId,
    pub change: Change,
    pub target: Target,
    pub rules: Rules,
    pub gates: Vec<Gate>,
    pub variables: Vec<(String, String)>,
    pub message: String,
}

impl Change {
    pub fn of_work(work: &Work) -> Result<Self> {
        match &work.flaw {
            Some(flaw) => Err(flaw.error()),
            None => Ok(Self {
                base: work.base.clone(),
                capture: work.capture.clone(),
                kind: ChangeKind::Work,
            }),
        }
    }

    pub fn differences(&self, repo: &Repo) -> Result<Vec<Difference>> {
        repo.diff(Some(&repo.tree_of(&self.base)?), &repo.tree_of(&self.capture)?)
    }

    /// Stage 6. `onto` is the tip's tree, or that with the changes ahead in the queue.
    pub fn merge(&self, repo: &Repo, tip: &Tip, onto: &TreeId) -> Result<TreeId> {
        match self.kind {
            ChangeKind::Merge { .. } => repo.merge_commits(&tip.head.commit, &self.capture),
            _ => repo.merge_trees(&repo.tree_of(&self.base)?, onto, &repo.tree_of(&self.capture)?),
        }
    }
}

impl Run {
    pub(super) fn ticket(&self, change: &Change) -> Ticket {
        let rules = Rules::new(&self.config);
        let message = self.record().message.clone().filter(|message| !message.trim().is_empty());
        Ticket {
            run: self.id.clone(),
            change: change.clone(),
            target: self.target.clone(),
            rules: if change.kind == ChangeKind::Undo { rules.for_undo() } else { rules },
            gates: self.gates.clone(),
            variables: self.variables(),
            message: message.unwrap_or_else(|| self.step.id.to_string()),
        }
    }

    pub(super) fn member(&self, change: &Change) -> Member {
        let config = &self.config;
        // One process may run another's gates, and make its commit, only where that makes no difference.
        let identity: Vec<_> = std::env::vars_os()
            .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"GIT_"))
            .collect();
        let class = key_of(&(
            (self.target.mode(), self.author, identity, self.engine.site.history.path()),
            (self.executor.as_ref().map(|executor| executor.name()), self.step.fence),
            (
                &config.sandbox,
                &config.worktrees,
                Environment::allowed(&config.sandbox.pass_env, true),
            ),
            (!config.queue.batch).then_some(&self.id),
        ));
        let longest_gate = self.gates.iter().map(|gate| gate.timeout.as_millis()).max();
        Member {
            run: self.id.clone(),
            class: class[..16].to_owned(),
            mode: self.target.mode(),
            depth: config.queue.depth.get(),
            alone: matches!(change.kind, ChangeKind::Merge { .. }),
            rounds: 0,
            patience_ms: longest_gate.unwrap_or(u128::MAX).clamp(2_000, 10_000) as u64,
            trial: None,
        }
    }
}
