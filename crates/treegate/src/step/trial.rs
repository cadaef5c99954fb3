//! Stages 6 to 9 for one prefix of the queue. Each takes the result of the one before, so a tree
//! that was not vetted and gated cannot be landed.

use super::Run;
use super::ticket::{Change, ChangeKind, Ticket};
use crate::cancel::CancelToken;
use crate::error::{Error, Result};
use crate::event::{Emit, Quiet, Stage, stage};
use crate::gate::{Case, Judge};
use crate::git::Author;
use crate::ids::{CommitId, RunId, TreeId};
use crate::land::{Part, Request, Stale, Tip, Turn, Vetted};
use crate::queue::Verdict;
use crate::report::{GateReport, Land};
use crate::worktree::WorktreeExtras;

/// The tip with a prefix of the queue merged onto it and vetted. The run's own change is the last.
pub(super) struct Candidate {
    tip: Tip,
    links: Vec<(Ticket, Vetted)>,
}

/// Why a change cannot be part of a candidate.
pub(super) enum Misfit {
    Error(Error),
    /// What it would be put on has it already.
    Redundant,
}

/// A candidate with its gates' reports, one list for each link.
pub(super) struct Judged {
    candidate: Candidate,
    reports: Vec<Vec<GateReport>>,
}

impl Run {
    /// Stages 6 and 7. The error names the change that does not fit.
    pub(super) fn candidate(
        &self,
        tip: Tip,
        tickets: Vec<Ticket>,
    ) -> Result<Candidate, (RunId, Misfit)> {
        let repo = &self.engine.site.repo;
        let blame = |ticket: &Ticket| {
            let run = ticket.run.clone();
            move |error| (run, Misfit::Error(error))
        };
        let mut trees = vec![tip.tree.clone()];
        stage(self, Stage::Merge, || {
            tickets.iter().try_for_each(|ticket| {
                let merged = ticket
                    .change
                    .merge(repo, &tip, &trees[trees.len() - 1])
                    .map_err(blame(ticket))?;
                trees.push(merged);
                Ok(())
            })
        })?;
        let keeps_commits =
            |ticket: &Ticket| ticket.change.kind == ChangeKind::Merge { squash: false };
        if let Some((ticket, _)) = tickets
            .iter()
            .zip(trees.windows(2))
            .find(|(ticket, pair)| pair[0] == pair[1] && !keeps_commits(ticket))
        {
            return Err((ticket.run.clone(), Misfit::Redundant));
        }
        let links = stage(self, Stage::Vet, || {
            let vet = |(ticket, pair): (Ticket, &[TreeId])| {
                let vetted = ticket.rules.vet(repo, &pair[0], &pair[1]).map_err(blame(&ticket))?;
                // The landing checks again; this spares the gates a change that could not land.
                if pair[0] == tip.tree && self.land != Land::None {
                    tip.admits(repo, &ticket.target, vetted.differences())
                        .map_err(blame(&ticket))?;
                }
                Ok((ticket, vetted))
            };
            tickets.into_iter().zip(trees.windows(2)).map(vet).collect::<Result<Vec<_>, _>>()
        })?;
        Ok(Candidate { tip, links })
    }

    /// Stage 8: the gates of the links from `first` on, this run's own first.
    pub(super) fn judge(
        &self,
        candidate: Candidate,
        first: usize,
        cancel: &CancelToken,
    ) -> Result<Judged> {
        let (repo, links) = (&self.engine.site.repo, &candidate.links);
        let mut reports = vec![Vec::new(); links.len()];
        if let Some((own, vetted)) = links.last().filter(|_| self.executor.is_some()) {
            let tree = vetted.after();
            let commit = || match repo.tree_of(&own.change.capture)? == *tree {
                true => Ok(own.change.capture.clone()),
                false => repo.commit(
                    tree,
                    std::slice::from_ref(&candidate.tip.head.commit),
                    &own.message,
                    Author::Treegate,
                ),
            };
            let extras = self.gather_extras(&candidate.tip)?;
            stage(self, Stage::Gate, || {
                self.with_judge((tree, &commit), extras, self, cancel, |judge| {
                    for (index, (ticket, vetted)) in links.iter().enumerate().skip(first).rev() {
                        let case = Case {
                            gates: &ticket.gates,
                            changed: Some(&vetted.paths()),
                            variables: &ticket.variables,
                        };
                        reports[index] = judge
                            .judge(&case, if ticket.run == self.id { self } else { &Quiet })?;
                        if reports[index].iter().any(GateReport::blocks) {
                            break;
                        }
                    }
                    Ok(())
                })
            })?;
        }
        Ok(Judged { candidate, reports })
    }

    /// Stages 6 to 8 for this run's change alone, outside the queue. `None` if the tip has it already.
    pub(super) fn judge_alone(&self, change: &Change) -> Result<Option<Vec<GateReport>>> {
        let tip = self.lane.lock(self)?.tip(&self.target)?;
        match self.candidate(tip, vec![self.ticket(change)]) {
            Ok(candidate) => Ok(Some(self.judge(candidate, 0, self.cancel())?.own_reports())),
            Err((_, Misfit::Redundant)) => Ok(None),
            Err((_, Misfit::Error(error))) => Err(error),
        }
    }

    /// As [`judge_alone`](Self::judge_alone), and with nothing to merge the gates judge the tip.
    pub(super) fn try_out(&self, change: &Change) -> Result<Vec<GateReport>> {
        self.judge_alone(change)?.map_or_else(|| self.judge_tip(), Ok)
    }

    pub(super) fn judge_tip(&self) -> Result<Vec<GateReport>> {
        let tip = stage(self, Stage::Base, || self.lane.lock(self)?.tip(&self.target))?;
        let case = Case { gates: &self.gates, changed: None, variables: &self.variables() };
        let extras = self.gather_extras(&tip)?;
        stage(self, Stage::Gate, || {
            self.with_judge(
                (&tip.tree, &|| tip.commit(&self.engine.site.repo)),
                extras,
                self,
                self.cancel(),
                |judge| judge.judge(&case, self),
            )
        })
    }

    /// With no gates there is no judge, and the result is the default.
    pub(super) fn with_judge<T: Default>(
        &self,
        (tree, commit): (&TreeId, &dyn Fn() -> Result<CommitId>),
        extras: &WorktreeExtras,
        events: &dyn Emit,
        cancel: &CancelToken,
        work: impl FnOnce(&mut Judge<'_>) -> Result<T>,
    ) -> Result<T> {
        let Some(executor) = &self.executor else { return Ok(T::default()) };
        work(&mut Judge {
            site: &self.engine.site,
            config: &self.config,
            pool: &self.pool,
            executor: executor.as_ref(),
            passes: &self.passes,
            run: &self.id,
            preparation: self.preparation(extras, events, cancel),
            on_lease: &|lease| self.register(lease),
            tree,
            commit,
            lease: None,
            passed: Default::default(),
        })
    }

    /// Stage 9 for the last `count` links; those before them have landed since the trial began.
    pub(super) fn land(
        &self,
        turn: &Turn<'_>,
        judged: &Judged,
        count: usize,
        tolerate_commits: bool,
    ) -> Result<Result<(), Stale>> {
        let Judged { candidate, reports } = judged;
        let mut parts = Vec::new();
        for ((ticket, vetted), gates) in
            candidate.links.iter().zip(reports).skip(reports.len().saturating_sub(count))
        {
            if gates.len() != ticket.gates.len() || gates.iter().any(GateReport::blocks) {
                return Err(Error::refused(format!(
                    "run {} has not passed its gates; this is a bug in treegate",
                    ticket.run
                )));
            }
            let Change { base, capture, kind } = ticket.change.clone();
            parts.push(Part {
                run: ticket.run.clone(),
                change: vetted.clone(),
                merged: (kind == ChangeKind::Merge { squash: false }).then(|| capture.clone()),
                work: (base, capture),
                message: ticket.message.clone(),
                author: self.author,
                gates: gates.clone(),
            });
        }
        let request = Request {
            target: &self.target,
            parts: &parts,
            judged: &candidate.tip,
            tolerate_commits,
        };
        // The stage counts as failed when the verdict has gone stale, too.
        match stage(self, Stage::Land, || turn.land(&request, self).map_err(Err)?.map_err(Ok)) {
            Ok(()) => Ok(Ok(())),
            Err(stale) => stale.map(Err),
        }
    }
}

impl Judged {
    pub fn verdict(&self) -> Verdict {
        match self.reports.iter().rposition(|reports| reports.iter().any(GateReport::blocks)) {
            None => Verdict::Passed,
            Some(index) if index + 1 == self.reports.len() => Verdict::Failed,
            Some(_) => Verdict::OthersFailed,
        }
    }

    pub fn own_reports(&self) -> Vec<GateReport> {
        self.reports.last().cloned().unwrap_or_default()
    }

    /// The runs whose changes `stale` concerns.
    pub fn struck_by(&self, stale: &Stale) -> Vec<RunId> {
        let struck = |vetted: &Vetted| match stale {
            Stale::HeadMoved => true,
            Stale::Edited(paths) => vetted.differences().iter().any(|it| paths.contains(&it.path)),
        };
        self.candidate
            .links
            .iter()
            .filter(|(_, vetted)| struck(vetted))
            .map(|(ticket, _)| ticket.run.clone())
            .collect()
    }
}
