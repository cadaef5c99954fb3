//! Telling a change that is broken from one that only fails after another run's.

use super::Run;
use crate::error::{Error, Result};
use crate::event::Quiet;
use crate::gate::Case;
use crate::git::Author;
use crate::history::{Landing, Work};
use crate::ids::{CommitId, RunId};
use crate::report::{GateReport, GateStatus};

impl Run {
    /// Adds to a gate's failure the run that it clashes with, if there is one. `mark` is that of
    /// the last landing in the change's base.
    pub(super) fn explain_clash(&self, mut error: Error, work: &Work, mark: Option<i64>) -> Error {
        if let (Error::GateFailed { reason, .. }, Some(mark)) = (&mut error, mark)
            && let Ok(Some(other)) = self.find_clash(work, mark)
        {
            let step = self.engine.site.history.record(&other).ok().flatten();
            let step = step.map(|record| format!(" ({})", record.report.step)).unwrap_or_default();
            reason.push_str(&format!(
                "; the change passes alone, but clashes with run {other}{step}, which landed first"
            ));
            self.record().report.clashes_with = Some(other);
        }
        error
    }

    /// Costs one gate run, and a bisection more if several runs came between.
    fn find_clash(&self, work: &Work, mark: i64) -> Result<Option<RunId>> {
        let site = &self.engine.site;
        let mut landings = site.history.landings_since(mark)?;
        landings.retain(|landing| self.shares_target(landing));
        let failed = self
            .record()
            .report
            .gates
            .iter()
            .position(|gate| gate.blocks() && gate.status == GateStatus::Failed);
        let Some(failed) = failed.filter(|_| !landings.is_empty()) else { return Ok(None) };

        let tip = self.lane.lock(self)?.tip(&self.target)?;
        let (repo, extras) = (&site.repo, self.gather_extras(&tip)?);
        let (base, capture) = (repo.tree_of(&work.base)?, repo.tree_of(&work.capture)?);
        let changed: Vec<_> =
            repo.diff(Some(&base), &capture)?.into_iter().map(|it| it.path).collect();
        let case = Case {
            gates: &self.gates[..=failed],
            changed: Some(&changed),
            variables: &self.variables(),
        };
        let passes_on = |onto: &CommitId| -> Result<bool> {
            let tree = repo.merge_trees(&base, &repo.tree_of(onto)?, &capture)?;
            let commit = || {
                repo.commit(
                    &tree,
                    std::slice::from_ref(onto),
                    "treegate: candidate",
                    Author::Treegate,
                )
            };
            let reports =
                self.with_judge((&tree, &commit), extras, &Quiet, self.cancel(), |judge| {
                    judge.judge(&case, &Quiet)
                })?;
            Ok(!reports.iter().any(GateReport::blocks))
        };
        if !passes_on(&work.base)? {
            return Ok(None);
        }
        let last = &landings[landings.len() - 1];
        // If the user has edited since, the failure may be theirs.
        if repo.tree_of(&last.after)? != tip.tree && passes_on(&last.after)? {
            return Ok(None);
        }
        let first = landings[..landings.len() - 1]
            .partition_point(|landing| passes_on(&landing.after).unwrap_or(false));
        self.cancel().check().map(|()| Some(landings[first].run.clone()))
    }

    fn shares_target(&self, landing: &Landing) -> bool {
        use crate::history::Target::Ref;

        match (&landing.target, &self.target) {
            (Ref { name: theirs, .. }, Ref { name: ours, .. }) => theirs == ours,
            (theirs, ours) => {
                theirs == ours && landing.worktree == self.engine.site.worktree_name()
            }
        }
    }
}
