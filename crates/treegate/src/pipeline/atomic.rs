//! An atomic pipeline's private tip: its steps land there, and the whole lands as one change.

use std::sync::Arc;

use super::{Pipeline, PipelineReport};
use crate::error::Result;
use crate::git::RefName;
use crate::history::{RunRecord, Target};
use crate::ids::{CommitId, RunId};
use crate::land::Lane;
use crate::report::{Outcome, Report};
use crate::step::{Engine, Membership, Run, Step};

pub(super) struct PrivateTip {
    name: RefName,
    base: CommitId,
}

impl PrivateTip {
    pub fn target(&self) -> Target {
        Target::Ref { name: self.name.clone(), start: self.base.clone() }
    }
}

impl Engine {
    /// A resumed pipeline goes on from the tip that it had reached.
    pub(super) fn private_tip(
        &self,
        pipeline: &Pipeline,
        id: &RunId,
        earlier: &[RunRecord],
    ) -> Result<PrivateTip> {
        let (site, name) = (&self.site, RefName::pipeline(id));
        for record in earlier {
            if let Some(Target::Ref { name: landed_on, start }) =
                site.history.landing(&record.report.run)?.map(|it| it.target)
                && landed_on == name
            {
                return Ok(PrivateTip { name, base: start });
            }
        }
        let (_, target) = self.target(&pipeline.template, &self.config()?, &site.repo.head()?)?;
        let base = Lane::new(site, &target)?.lock(self)?.tip(&target)?.commit(&site.repo)?;
        site.repo.set_ref(&name, &base)?;
        Ok(PrivateTip { name, base })
    }

    /// The whole is gated once more, with every gate that any step had: the checkout may have moved.
    pub(super) fn land_private_tip(
        self: &Arc<Self>,
        pipeline: &Pipeline,
        private: &PrivateTip,
        report: &PipelineReport,
    ) -> Result<Report> {
        let steps = &pipeline.graph.steps;
        let all_gates = steps.iter().any(|step| step.gates.is_empty());
        let tip = self.site.repo.find(&private.name)?.unwrap_or(private.base.clone());
        let step = Step {
            only: steps.iter().filter(|_| !all_gates).flat_map(|step| step.gates.clone()).collect(),
            message: Some(self.site.repo.messages(&private.base, &tip)?.join(", ")),
            items: report
                .steps
                .iter()
                .filter(|step| {
                    step.report.as_ref().is_some_and(|run| run.outcome == Outcome::Landed)
                })
                .filter_map(|step| step.item.clone())
                .collect(),
            membership: Some(Membership {
                pipeline: report.run.clone(),
                name: String::new(),

                registry: report.worktrees.clone(),
                target: None,
                race: None,
            }),
            ..pipeline.template.clone()
        };
        Run::begin(self, &step)?.land_commits(private.base.clone(), tip)
    }
}
