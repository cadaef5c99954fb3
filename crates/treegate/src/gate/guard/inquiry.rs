//! The guard's two questions about one change.

use super::bench::{Bench, Trust, Witness};
use super::reasons::{self, Complaint};
use crate::candidate::{Hold, VettedChange};
use crate::error::Result;
use crate::guard::{Edits, Guard, OTHER_TESTS, OWN_EDITS, Role, Scripts, Variant};
use crate::ids::TreeId;
use crate::results::{Loss, Observed};

/// What runners say when too little of the code is covered.
const COVERAGE: [&str; 5] = [
    "Required test coverage",
    "Coverage failure",
    "coverage threshold",
    "does not meet",
    "Coverage checks have not been met",
];

pub(super) struct Inquiry<'a> {
    pub bench: Bench<'a>,
    change: &'a VettedChange,
    /// It is `None` for a change that is not guarded.
    edits: Option<(&'a Guard, Edits<'a>)>,
    /// For each gate, whether it is known to start a runner whose results can be read.
    runs_tests: Vec<bool>,
}

impl<'a> Inquiry<'a> {
    pub fn new(bench: Bench<'a>, change: &'a VettedChange) -> Result<Self> {
        let repo = bench.repo();
        let mut inquiry = Self { bench, change, edits: None, runs_tests: Vec::new() };
        let gates = &inquiry.bench.gates;
        let Some(guard) = change.captured().guard.as_ref().filter(|_| !gates.is_empty()) else {
            return Ok(inquiry);
        };
        let mut all = Scripts::default();
        for Witness { gate, memory, .. } in gates {
            let scripts = Scripts::of(repo, change.before(), gate)?;
            inquiry
                .runs_tests
                .push(scripts.runs_tests || gate.results.is_some() || memory.has_had_results());
            all.include(scripts);
        }
        inquiry.edits = Some((
            guard,
            Edits::find(repo, [change.before(), change.after()], &all, &guard.paths)?,
        ));
        Ok(inquiry)
    }

    pub fn before(&self) -> &TreeId {
        self.change.before()
    }

    pub fn after(&self) -> &TreeId {
        self.change.after()
    }

    pub fn is_guarded(&self) -> bool {
        self.edits.is_some()
    }

    /// The change's code with the tests as they were. There is none if it has edited nothing that judges it.
    pub fn variants(&self) -> Result<Vec<Variant>> {
        self.edits.as_ref().map_or(Ok(Vec::new()), |(_, edits)| edits.variants())
    }

    pub fn all_gates(&self) -> Vec<&Witness<'a>> {
        self.bench.gates.iter().collect()
    }

    /// Those that have results to compare.
    pub fn test_gates(&self) -> Vec<&Witness<'a>> {
        self.bench.gates.iter().zip(&self.runs_tests).filter(|it| *it.1).map(|it| it.0).collect()
    }

    pub fn holds(&self) -> Result<Vec<Hold>> {
        let Some((guard, edits)) = &self.edits else { return Ok(Vec::new()) };
        let mut holds = Vec::new();
        let variants = edits.variants()?;
        for variant in variants.iter().filter(|_| guard.holds_for(OWN_EDITS)) {
            let complaints =
                confirmed(|trust| self.against_tests_as_they_were(edits, variant, trust))?;
            if !complaints.is_empty() {
                holds.push(reasons::own_edits(
                    self.bench.repo(),
                    &complaints,
                    variant,
                    self.after(),
                )?);
                break;
            }
        }
        if guard.holds_for(OTHER_TESTS) {
            let complaints = confirmed(|trust| self.losses(self.after(), trust))?;
            let paths = variants.last().map(|it| it.paths.clone()).unwrap_or_default();
            holds
                .extend((!complaints.is_empty()).then(|| reasons::other_tests(&complaints, paths)));
        }
        Ok(holds)
    }

    fn against_tests_as_they_were(
        &self,
        edits: &Edits<'_>,
        variant: &Variant,
        trust: Trust,
    ) -> Result<Vec<Complaint>> {
        if !variant.is_sure && variant.tree == *self.before() {
            return Ok(Vec::new());
        }
        let mut failures = self.failures(&variant.tree, trust)?;
        let losses = self.losses(&variant.tree, trust)?;
        if !variant.is_sure {
            for gate in self.all_gates() {
                if failures.iter().any(|it| it.gate == gate.name)
                    && !self.on_tip(gate, trust)?.has_passed
                {
                    failures.retain(|it| it.gate != gate.name);
                }
            }
        }
        let spared =
            excused(&failures, &losses, edits.keeps_inline_tests && variant.has(Role::InlineTests));
        if !spared.is_empty() {
            let tree = edits.sparing(variant, spared)?.tree;
            if self.failures(&tree, trust)?.is_empty() && self.losses(&tree, trust)?.is_empty() {
                return Ok(Vec::new());
            }
        }
        Ok(if failures.is_empty() { losses } else { failures })
    }

    fn on_tip(&self, gate: &Witness<'_>, trust: Trust) -> Result<Observed> {
        Ok(self.bench.observe(&[gate], self.before(), trust)?.pop().unwrap_or_default())
    }

    fn failures(&self, tree: &TreeId, trust: Trust) -> Result<Vec<Complaint>> {
        let gates = self.all_gates();
        let observed = self.bench.observe(&gates, tree, trust)?;
        let failed = gates.iter().zip(observed).filter(|(_, it)| !it.has_passed);
        Ok(failed
            .map(|(gate, observed)| Complaint { gate: gate.name.clone(), observed, loss: None })
            .collect())
    }

    /// What is lost of the tests between the tip and `tree`.
    fn losses(&self, tree: &TreeId, trust: Trust) -> Result<Vec<Complaint>> {
        let gates = self.test_gates();
        let before = self.bench.observe(&gates, self.before(), trust)?;
        let after = self.bench.observe(&gates, tree, trust)?;
        let complaint = |((gate, before), observed): ((&&Witness<'_>, Observed), Observed)| {
            let is_same = tree == self.before();
            let loss = before.loss(&observed).filter(|_| !is_same)?;
            Some(Complaint { gate: gate.name.clone(), observed, loss: Some(loss) })
        };
        Ok(gates.iter().zip(before).zip(after).filter_map(complaint).collect())
    }
}

/// What is remembered can let a change through, but it cannot hold one.
fn confirmed(find: impl Fn(Trust) -> Result<Vec<Complaint>>) -> Result<Vec<Complaint>> {
    let complaints = find(Trust::AnyRun)?;
    if complaints.is_empty() { Ok(complaints) } else { find(Trust::ThisRun) }
}

/// The kinds of edit that the change may keep after all, because no old test has objected to its code.
fn excused(
    failures: &[Complaint],
    losses: &[Complaint],
    has_only_moved_tests: bool,
) -> &'static [Role] {
    let counts = |it: &Complaint| it.observed.results.as_ref().map(|it| it.counts);
    let has_failed_test = |it: &Complaint| counts(it).is_some_and(|it| it.failed > 0);
    // The old tests do not cover the new code, or there are none.
    let wants_more_tests = |it: &Complaint| {
        let wants_coverage = COVERAGE.iter().any(|words| it.observed.output.contains(words));
        counts(it).is_some_and(|it| it.total() == 0 || wants_coverage)
    };
    let is_skip = |it: &Complaint| matches!(it.loss, Some(Loss::Skipped { .. }));
    match (failures, losses) {
        ([], []) => &[],
        _ if failures.iter().chain(losses).any(|it| has_failed_test(it) || is_skip(it)) => &[],
        (_, []) if failures.iter().all(wants_more_tests) => &[Role::Tests, Role::InlineTests],
        // Tests that have moved with their code cannot be built in their old place.
        _ if has_only_moved_tests => &[Role::InlineTests],
        _ => &[],
    }
}
