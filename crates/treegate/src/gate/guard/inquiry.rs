//! The guard's two questions about one change.

use super::bench::{Bench, Trust, Witness};
use super::reasons::{self, Complaint};
use crate::candidate::{Hold, VettedChange};
use crate::config::Server;
use crate::error::Result;
use crate::guard::{Edits, Guard, OTHER_TESTS, OWN_EDITS, Role, Scripts, Variant};
use crate::ids::TreeId;
use crate::results::{Loss, Observed};

/// What runners say when too little of the code is covered.
const COVERAGE: [&str; 5] = [
    "FAIL Required test coverage",
    "Coverage failure: ",
    "coverage threshold for ",
    "ERROR: Coverage for ",
    "Coverage checks have not been met",
];

pub(super) struct Inquiry<'a> {
    pub bench: Bench<'a>,
    change: &'a VettedChange,
    /// It is `None` for a change that is not guarded.
    edits: Option<(&'a Guard, Edits<'a>)>,
    /// For each gate.
    kinds: Vec<Kind>,
}

/// What a gate is known to start.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A runner whose results can be read.
    Tests,
    /// A linter, and no such runner.
    Lints,
    Other,
}

impl<'a> Inquiry<'a> {
    pub fn new(bench: Bench<'a>, change: &'a VettedChange) -> Result<Self> {
        let repo = bench.repo();
        let mut inquiry = Self { bench, change, edits: None, kinds: Vec::new() };
        let gates = &inquiry.bench.gates;
        let Some(guard) = change
            .captured()
            .guard
            .as_ref()
            .filter(|_| !gates.is_empty() || !inquiry.bench.advisers.is_empty())
        else {
            return Ok(inquiry);
        };
        let mut all = Scripts::default();
        for Witness { gate, memory, .. } in gates {
            let scripts = Scripts::of(repo, change.own_before(), gate)?;
            let runs_tests =
                scripts.runs_tests || gate.results.is_some() || memory.has_had_results();
            let otherwise = if scripts.lints { Kind::Lints } else { Kind::Other };
            inquiry.kinds.push(if runs_tests { Kind::Tests } else { otherwise });
            all.include(scripts);
            for service in gate.services_among(inquiry.bench.services()).unwrap_or_default() {
                if let Some(Server::Command(run)) = service.server() {
                    all.include(Scripts::of_service(repo, change.own_before(), run.text())?);
                }
            }
        }
        inquiry.edits = Some((
            guard,
            Edits::find(repo, [change.own_before(), change.after()], &all, &guard.paths)?,
        ));
        Ok(inquiry)
    }

    pub fn before(&self) -> &TreeId {
        self.change.own_before()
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
        self.gates_of(Kind::Tests)
    }

    fn gates_of(&self, kind: Kind) -> Vec<&Witness<'a>> {
        self.bench.gates.iter().zip(&self.kinds).filter(|it| *it.1 == kind).map(|it| it.0).collect()
    }

    pub fn holds(&self) -> Result<Vec<Hold>> {
        let Some((guard, edits)) = &self.edits else { return Ok(Vec::new()) };
        let mut holds = Vec::new();
        let variants = edits.variants()?;
        let mut complaints = Vec::new();
        let mut widest = None;
        // To apply the change is to accept all of its edits, so the hold has to show all that it needs.
        for (index, variant) in variants.iter().enumerate() {
            let mut found = confirmed(guard, OWN_EDITS, |trust| {
                self.against_tests_as_they_were(edits, variant, trust)
            })?;
            if index == 0 {
                found.extend(confirmed(guard, OWN_EDITS, |trust| {
                    self.silenced_warnings(edits, variant, trust)
                })?);
            }
            if !found.is_empty() {
                widest = Some(variant);
            }
            complaints.extend(found);
        }
        if let Some(variant) = widest {
            holds.push(reasons::own_edits(self.bench.repo(), &complaints, variant, self.after())?);
        }
        // With no edit to the tests, none has a reason to change its name.
        let renamed = variants.is_empty().then_some(&[][..]);
        let complaints =
            confirmed(guard, OTHER_TESTS, |trust| self.losses(self.after(), renamed, trust))?;
        let paths = variants.last().map(|it| it.paths.clone()).unwrap_or_default();
        holds.extend((!complaints.is_empty()).then(|| reasons::other_tests(&complaints, paths)));
        Ok(holds)
    }

    /// A gate that only warns blocks nothing. But new settings that silence it would hide its warning from the user.
    fn silenced_warnings(
        &self,
        edits: &Edits<'_>,
        variant: &Variant,
        trust: Trust,
    ) -> Result<Vec<Complaint>> {
        if !variant.has(Role::Settings) {
            return Ok(Vec::new());
        }
        let with_old_settings = edits
            .sparing(variant, &[Role::Tests, Role::InlineTests, Role::Tampering, Role::Data])?;
        self.failures_of(&Vec::from_iter(&self.bench.advisers), &with_old_settings.tree, trust)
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
        let losses = self.losses(&variant.tree, Some(&[]), trust)?;
        if !variant.is_sure {
            for gate in self.all_gates() {
                if failures.iter().any(|it| it.gate == gate.name)
                    && !self.on_tip(gate, trust)?.has_passed
                {
                    failures.retain(|it| it.gate != gate.name);
                }
            }
        }
        if self.may_keep_its_tests(&failures, &losses, edits, trust)? {
            let tree = edits.sparing(variant, &[Role::Tests, Role::InlineTests])?.tree;
            // Only tests that have moved have not shown yet that they are all there.
            let renamed = edits.moved_tests.as_deref().filter(|_| !losses.is_empty());
            if self.failures(&tree, trust)?.is_empty()
                && self.losses(&tree, renamed, trust)?.is_empty()
            {
                return Ok(Vec::new());
            }
        }
        // A gate that has failed has lost tests only for that.
        let has_failed = |loss: &Complaint| failures.iter().any(|it| it.gate == loss.gate);
        let others: Vec<_> = losses.into_iter().filter(|it| !has_failed(it)).collect();
        Ok(failures.into_iter().chain(others).collect())
    }

    /// Whether what has gone wrong with the old tests is no objection of theirs to the new code.
    fn may_keep_its_tests(
        &self,
        failures: &[Complaint],
        losses: &[Complaint],
        edits: &Edits<'_>,
        trust: Trust,
    ) -> Result<bool> {
        let counts = |it: &Complaint| it.observed.results.as_ref().map(|it| it.counts);
        let objects = |it: &Complaint| {
            counts(it).is_some_and(|it| it.failed > 0)
                || matches!(it.loss, Some(Loss::Skipped { .. }))
        };
        if failures.is_empty() && losses.is_empty() || failures.iter().chain(losses).any(objects) {
            return Ok(false);
        } else if !losses.is_empty() {
            return Ok(edits.moved_tests.is_some());
        }
        for failure in failures {
            let wants_coverage =
                COVERAGE.iter().any(|words| failure.observed.output.contains(words));
            let wants_more_tests =
                counts(failure).is_some_and(|it| it.total() == 0 || wants_coverage);
            // To a linter the tests are code like any other, which the change may be there to mend.
            let linter = self.gates_of(Kind::Lints).into_iter().find(|it| it.name == failure.gate);
            let is_mended =
                || linter.map_or(Ok(false), |it| self.on_tip(it, trust).map(|it| !it.has_passed));
            if !wants_more_tests
                && !is_mended()?
                && (linter.is_none() || edits.moved_tests.is_none())
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn on_tip(&self, gate: &Witness<'_>, trust: Trust) -> Result<Observed> {
        Ok(self.bench.observe(&[gate], self.before(), trust)?.pop().unwrap_or_default())
    }

    fn failures(&self, tree: &TreeId, trust: Trust) -> Result<Vec<Complaint>> {
        self.failures_of(&self.all_gates(), tree, trust)
    }

    fn failures_of(
        &self,
        gates: &[&Witness<'_>],
        tree: &TreeId,
        trust: Trust,
    ) -> Result<Vec<Complaint>> {
        let observed = self.bench.observe(gates, tree, trust)?;
        let failed = gates.iter().zip(observed).filter(|(_, it)| !it.has_passed);
        Ok(failed
            .map(|(gate, observed)| Complaint { gate: gate.name.clone(), observed, loss: None })
            .collect())
    }

    /// What is lost of the tests between the tip and `tree`. If that has the tip's tests, `renamed` has
    /// the only ones that may go by another name there.
    fn losses(
        &self,
        tree: &TreeId,
        renamed: Option<&[String]>,
        trust: Trust,
    ) -> Result<Vec<Complaint>> {
        let gates = self.test_gates();
        let before = self.bench.observe(&gates, self.before(), trust)?;
        let after = self.bench.observe(&gates, tree, trust)?;
        let complaint = |((gate, before), observed): ((&&Witness<'_>, Observed), Observed)| {
            let is_same = tree == self.before();
            let by_name = || before.loss_by_name(&observed, renamed?);
            let loss = before.loss(&observed).or_else(by_name).filter(|_| !is_same)?;
            Some(Complaint { gate: gate.name.clone(), observed, loss: Some(loss) })
        };
        Ok(gates.iter().zip(before).zip(after).filter_map(complaint).collect())
    }
}

/// The complaints that the user has not accepted for this `reason`. What is remembered can let a change
/// through, but it cannot hold one.
fn confirmed(
    guard: &Guard,
    reason: &str,
    find: impl Fn(Trust) -> Result<Vec<Complaint>>,
) -> Result<Vec<Complaint>> {
    let find_new = |trust| {
        let mut complaints = find(trust)?;
        complaints.retain(|it| !guard.has_released(reason, &it.gate));
        Ok(complaints)
    };
    let complaints: Vec<_> = find_new(Trust::AnyRun)?;
    if complaints.is_empty() { Ok(complaints) } else { find_new(Trust::ThisRun) }
}
