//! An atomic pipeline's private tip: its steps land there, and the whole lands as one change.

use super::options::Pipeline;
use super::report::{PipelineReport, PipelineStep};
use crate::config::RunScope;
use crate::error::{Error, Result};
use crate::git::RefName;
use crate::group::lineage::units;
use crate::group::live_group::Group;
use crate::history::{ChangeKind, Target, Work};
use crate::ids::{CommitId, RunId};
use crate::plan::Selection;
use crate::report::{GateStatus, Outcome, Report};
use crate::request::{Kind, Part};
use crate::run::{Destination, NewRun, land_work};
use crate::runtime::Runtime;

pub(super) struct PrivateTip {
    name: RefName,
    pub start: CommitId,
}

impl PrivateTip {
    /// A resumed pipeline goes on from the tip that its `earlier` runs had reached.
    pub fn open(
        runtime: &Runtime,
        pipeline: &Pipeline,
        id: &RunId,
        earlier: &[Report],
    ) -> Result<Self> {
        let site = &runtime.site;
        let name = RefName::pipeline(id);
        for report in earlier {
            if let Some(Target::Ref { name: landed_on, start, .. }) =
                site.history.landing(&report.run)?.map(|it| it.target)
                && landed_on == name
            {
                let gone = || {
                    Error::refused(format!(
                        "{name}, which held the pipeline's work so far, is gone or broken; run it again without `--resume`"
                    ))
                };
                site.repo.find(&name)?.ok_or_else(gone)?;
                return Ok(Self { name, start });
            }
        }
        let Destination { lane, target, .. } = pipeline.destination(runtime)?;
        let turn = lane.lock_unless(&pipeline.template.cancel, runtime)?;
        let start = turn.tip(&target)?.commit(&site.repo)?;
        site.repo.keep(&name, &start)?;
        Ok(Self { name, start })
    }

    pub fn target(&self) -> Target {
        Target::Ref { name: self.name.clone(), start: self.start.clone(), remote: None }
    }

    /// Lands the whole. It has to pass the plan of each step that is part of it, with that step's
    /// own item, because the checkout may have changed and later steps may have broken earlier ones.
    pub fn land(
        self,
        group: &Group,
        pipeline: &Pipeline,
        report: &PipelineReport,
    ) -> Result<Report> {
        let runtime = &group.runtime;
        let repo = &runtime.site.repo;
        let graph = &pipeline.graph;
        let tip = repo.find(&self.name)?.unwrap_or(self.start.clone());
        // The gates of a step that changed nothing count too, but not for an item that it passed over.
        let counts = |step: &PipelineStep| match step.report.as_ref().map(|run| run.outcome) {
            Some(Outcome::Landed) => true,
            outcome => outcome == Some(Outcome::Unchanged) && step.item.is_none(),
        };
        let mut selections = Vec::new();
        let mut dropped = Vec::new();
        let mut by_agent = false;
        for step in report.steps.iter().filter(|it| counts(it)) {
            let wanted = graph.steps.iter().find(|it| it.id == step.id).map(|it| it.gates.clone());
            let wanted = wanted.unwrap_or_default();
            let gates = step.report.iter().flat_map(|it| &it.gates);
            // A gate that was put off until now has not passed over anything.
            let skipped = gates.filter(|it| it.status == GateStatus::Skipped && !wanted.are_at_end);
            let skipped: Vec<_> = skipped.map(|gate| gate.name.clone()).collect();
            let record =
                step.report.as_ref().map(|it| runtime.site.history.record(&it.run)).transpose()?;
            if let Some(record) = record.flatten() {
                by_agent |= record.request.options.by_agent;
                dropped.extend(record.work.into_iter().flat_map(|it| it.dropped));
            }
            selections.extend(units(&step.id, &step.items).into_iter().map(|(_, item)| {
                Selection { only: wanted.names.clone(), item, skipped: skipped.clone() }
            }));
        }
        let message = Some(repo.messages(&self.start, &tip)?.join(", "));
        let changed = repo.diff(Some(&repo.tree_of(&self.start)?), &repo.tree_of(&tip)?)?;
        let scopes = graph.steps.iter().map(|it| it.scope());
        let scope = RunScope::of_steps(scopes, changed.into_iter().map(|it| it.path))?;
        let mut new = NewRun::new(Kind::Apply, &pipeline.template);
        new.request.options.scope = scope;
        new.request.options.by_agent = by_agent;
        new.request.options.selections = selections;
        new.request.group = Some(group.member(Part::Whole));
        new.caller.worktrees = Some(report.worktrees.clone());
        // The fixers have run on each step's work.
        let work = Work { is_fixed: true, dropped, ..Work::new(self.start, tip, ChangeKind::Work) };
        land_work(runtime, new, work, message)
    }
}
