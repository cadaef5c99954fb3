//! Running a change's gates on other trees, or recalling what they did there.

use crate::config::{Gate, Service};
use crate::error::Result;
use crate::event::{Emit, Quiet, Stage, stage};
use crate::gate::memory::Memory;
use crate::gate::{Judge, Subject, run_plans};
use crate::git::{Author, Repo};
use crate::ids::{CommitId, TreeId};
use crate::plan::{GatePlan, Gating};
use crate::report::{GateReport, GateStatus, Severity};
use crate::results::{Asking, Observed};

pub(super) struct Bench<'a> {
    judge: &'a Judge<'a>,
    events: &'a dyn Emit,
    base: &'a CommitId,
    /// The gates that could have blocked the change.
    pub gates: Vec<Witness<'a>>,
    /// Those that could only have warned, and have passed.
    pub advisers: Vec<Witness<'a>>,
}

/// One of those gates.
pub(super) struct Witness<'a> {
    /// As its report has it.
    pub name: String,
    pub gate: &'a Gate,
    plan: &'a GatePlan,
    pub memory: Memory<'a>,
}

/// Which earlier run of a gate may stand for a new one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trust {
    AnyRun,
    ThisRun,
}

impl<'a> Bench<'a> {
    /// `reports` are those of the `gating` on a change, which is on top of `base`.
    pub fn new(
        (judge, events): (&'a Judge<'a>, &'a dyn Emit),
        gating: &'a Gating,
        reports: &[GateReport],
        base: &'a CommitId,
    ) -> Result<Self> {
        let mut all = Vec::new();
        for plan in gating.plans() {
            for gate in plan.gates() {
                let name = plan.skipped(gate, None).name;
                if reports
                    .iter()
                    .any(|it| it.name == name && it.status != GateStatus::Skipped && !it.failed())
                {
                    all.push(Witness { name, gate, plan, memory: Memory::of(judge, gate, plan)? });
                }
            }
        }
        let (gates, advisers) = all.into_iter().partition(|it| it.gate.severity == Severity::Error);
        Ok(Self { judge, events, base, gates, advisers })
    }

    pub fn repo(&self) -> &'a Repo {
        &self.judge.site.repo
    }

    pub fn services(&self) -> &'a [Service] {
        self.judge.preparation.services
    }

    /// What each of the `gates` does on `tree`. One that cannot run there has failed, with no results.
    pub fn observe(
        &self,
        gates: &[&Witness<'_>],
        tree: &TreeId,
        trust: Trust,
    ) -> Result<Vec<Observed>> {
        let known = |it: &Witness<'_>| match trust {
            Trust::AnyRun => it.memory.recall(tree),
            Trust::ThisRun => it.memory.seen_in_this_run(tree),
        };
        let mut unknown: Vec<_> = gates.iter().copied().filter(|it| known(it).is_none()).collect();
        while let Some(first) = unknown.first().map(|it| it.plan) {
            let of_plan = unknown.extract_if(.., |it| std::ptr::eq(it.plan, first));
            let mut plan = first.with_only(&of_plan.map(|it| it.gate).collect::<Vec<_>>());
            plan.keep_going = true;
            plan.asking = Asking::Everything;
            let subject = self.subject(tree)?;
            stage(self.events, Stage::Guard, || {
                run_plans(self.judge, &subject, &[plan], None, &Quiet)
            })?;
        }
        Ok(gates.iter().map(|it| known(it).unwrap_or_default()).collect())
    }

    /// Fills in which tests are added and gone between two trees, where both are known.
    pub fn name_differences(&self, [before, after]: &[TreeId; 2], reports: &mut [GateReport]) {
        for witness in &self.gates {
            let report = reports.iter_mut().find(|it| it.name == witness.name);
            let results_on = |tree| witness.memory.recall(tree)?.results;
            if let Some(tests) = report.and_then(|it| it.tests.as_mut())
                && let Some(old) = results_on(before)
                && let Some(new) = results_on(after)
            {
                tests.compare(&old, &new);
            }
        }
    }

    fn subject(&self, tree: &TreeId) -> Result<Subject> {
        let repo = self.repo();
        if repo.tree_of(self.base)? == *tree {
            return Ok(Subject::unchanged(self.base));
        }
        let candidate = repo.commit(
            tree,
            std::slice::from_ref(self.base),
            "treegate: candidate",
            Author::Treegate,
        )?;
        Ok(Subject { candidate, base: self.base.clone() })
    }
}
