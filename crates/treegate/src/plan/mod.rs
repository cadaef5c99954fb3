//! Gate plans: which gates a change has to pass, in which order, and what they are told.
//!
//! A gate may judge files that an earlier gate wrote, so a verdict is never about one gate. It is
//! about a tree and a whole plan, and [`GatePlan::key`] is the only name under which it is shared.

mod blind;
mod place;
mod select;

use serde::{Deserialize, Serialize};

pub(crate) use select::{Selection, select};

use crate::config::Gate;
use crate::ids::{TreeId, key_of};
use crate::report::{GateReport, GateStatus, Severity};
use crate::results::Asking;

/// The variable that holds a pipeline step's value of `each`.
pub(crate) const ITEM: &str = "TREEGATE_ITEM";

/// The variables that hold a run's id, its step's name, and the checkout's HEAD when it began.
pub(crate) const OF_A_RUN: [&str; 3] = ["TREEGATE_RUN", "TREEGATE_STEP", "TREEGATE_ORIGINAL_HEAD"];

/// What stands between a change and its landing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Gating {
    /// Every plan must pass. There is one, except that the whole of an atomic pipeline has to pass
    /// the plan of each of its steps.
    Plans(Vec<GatePlan>),
    Waived(Waiver),
}

/// The reason why a change may land without a gate. It is recorded with the landing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Waiver {
    /// The user gave `--no-gates`.
    SwitchedOff,
    Undo,
    /// The change goes to a private tip, which is gated as a whole. The history has no word of its
    /// own for this.
    #[serde(rename(serialize = "switched_off"))]
    GatedAtEnd,
    /// Neither the configuration nor the step has a gate.
    NoGatesDefined,
}

/// Gates that run one after the other. The local ones share a slot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct GatePlan {
    /// Each comes after those that it needs.
    gates: Vec<Gate>,
    /// `TREEGATE_RUN` and the like.
    variables: Vec<(String, String)>,
    /// The item to name in reports, when a run has plans for several.
    label: Option<String>,
    /// Whether a failure stops only the gates that need the failed one.
    #[serde(default)]
    pub keep_going: bool,
    /// What its runners are asked to tell of their tests.
    #[serde(default)]
    pub asking: Asking,
}

impl Gating {
    pub fn plans(&self) -> &[GatePlan] {
        match self {
            Self::Plans(plans) => plans,
            Self::Waived(_) => &[],
        }
    }

    pub fn gates(&self) -> impl Iterator<Item = &Gate> {
        self.plans().iter().flat_map(GatePlan::gates)
    }

    /// Gives the gates of every plan these variables too.
    pub fn with_variables(mut self, variables: &[(String, String)]) -> Self {
        if let Self::Plans(plans) = &mut self {
            plans.iter_mut().for_each(|plan| plan.variables.extend_from_slice(variables));
        }
        self
    }

    pub fn keeping_going(mut self, keep_going: bool) -> Self {
        if let Self::Plans(plans) = &mut self {
            plans.iter_mut().for_each(|plan| plan.keep_going = keep_going);
        }
        self
    }

    pub fn asking(mut self, asking: Asking) -> Self {
        if let Self::Plans(plans) = &mut self {
            plans.iter_mut().for_each(|plan| plan.asking = asking);
        }
        self
    }

    /// Takes the reviewers out of the plans. They judge a change once, and not each tree that it is part of.
    pub fn take_reviewers(&mut self) -> Vec<Gate> {
        let Self::Plans(plans) = self else { return Vec::new() };
        let mut reviewers = Vec::new();
        for plan in plans.iter_mut() {
            for gate in plan.gates.extract_if(.., |it| it.is_review()) {
                reviewers.extend((!reviewers.contains(&gate)).then_some(gate));
            }
        }
        plans.retain(|plan| !plan.gates.is_empty());
        reviewers
    }

    /// Has each gate see the change that it seems meant to judge, with a warning for each that would not have.
    pub fn show_change_to_all(&mut self) -> Vec<String> {
        let Self::Plans(plans) = self else { return Vec::new() };
        let gates = plans.iter_mut().flat_map(|plan| &mut plan.gates);
        let warnings: std::collections::BTreeSet<_> =
            gates.filter_map(blind::show_change).collect();
        warnings.into_iter().collect()
    }

    pub fn waiver(&self) -> Option<Waiver> {
        match self {
            Self::Plans(_) => None,
            Self::Waived(waiver) => Some(*waiver),
        }
    }
}

impl GatePlan {
    pub fn gates(&self) -> &[Gate] {
        &self.gates
    }

    /// Adds to the `wanted` gates all that they need, directly or not.
    pub fn with_needed(&self, mut wanted: Vec<bool>) -> Vec<bool> {
        for (index, gate) in self.gates.iter().enumerate().rev() {
            for (earlier, other) in self.gates[..index].iter().enumerate() {
                wanted[earlier] |= wanted[index] && gate.needs.contains(&other.name);
            }
        }
        wanted
    }

    /// Two plans have the same key only if they would do the same on the same `trees`.
    pub fn key(&self, trees: &[&TreeId], touched: &[bool]) -> String {
        key_of(&(trees, &self.gates, touched, &self.variables))
    }

    /// The same plan, with only the variables that a gate asks for or that `is_read` otherwise.
    pub fn keeping_variables(&self, is_read: impl Fn(&str) -> bool) -> Self {
        let is_asked_for = |name: &str| self.gates.iter().any(|gate| gate.asks_for(name));
        let mut plan = self.clone();
        plan.variables.retain(|(name, _)| is_asked_for(name) || name != ITEM && is_read(name));
        plan
    }

    /// A gate gets the item only if it asks for it. Otherwise it would judge one item, and its
    /// pass would count for all.
    pub fn variables_for(&self, gate: &Gate) -> impl Iterator<Item = &(String, String)> {
        let gets_item = gate.asks_for(ITEM);
        self.variables.iter().filter(move |(name, _)| name != ITEM || gets_item)
    }

    /// The report of a gate that has not run.
    pub fn skipped(&self, gate: &Gate, reason: Option<&str>) -> GateReport {
        let name = match self.label.as_ref().filter(|_| gate.asks_for(ITEM)) {
            Some(item) => format!("{} ({item})", gate.name),
            None => gate.name.clone(),
        };
        GateReport { name, ..skipped(gate, reason) }
    }

    /// The report of a gate that is about to run under the backend called `sandbox`.
    pub fn blank(&self, gate: &Gate, sandbox: &str) -> GateReport {
        GateReport { sandbox: Some(sandbox.into()), ..self.skipped(gate, None) }
    }

    /// Whether `gate` is skipped once the `earlier` one has failed.
    pub fn is_stopped_by(&self, gate: &Gate, earlier: &Gate) -> bool {
        earlier.severity == Severity::Error
            && (!self.keep_going || self.alone(gate).gates.iter().any(|it| it.name == earlier.name))
    }

    /// The plan up to the gate called `last`, which then runs whatever its `paths`.
    pub fn up_to(&self, last: &str) -> Option<Self> {
        let mut plan = self.clone();
        plan.gates.truncate(self.gates.iter().position(|gate| gate.name == last)? + 1);
        plan.gates.last_mut()?.run_for_any_change();
        Some(plan)
    }

    /// The plan of one of its gates, with those that this needs. They run whatever their `paths`,
    /// and whatever passes are remembered.
    pub fn alone(&self, gate: &Gate) -> Self {
        self.with_only(&[gate])
    }

    /// As [`alone`](Self::alone), for several of its gates.
    pub fn with_only(&self, gates: &[&Gate]) -> Self {
        let mut plan = self.without(|other| gates.iter().all(|it| it.name != other.name));
        for gate in &mut plan.gates {
            gate.run_for_any_change();
            gate.cache = false;
        }
        plan
    }
}

/// The report of a gate that has not run.
pub(crate) fn skipped(gate: &Gate, reason: Option<&str>) -> GateReport {
    GateReport {
        name: gate.name.clone(),
        status: GateStatus::Skipped,
        severity: gate.severity,
        output: String::new(),
        reason: reason.map(str::to_owned),
        hint: None,
        log: None,
        duration_ms: 0,
        sandbox: None,
        fails_without_change: None,
        artifacts: Vec::new(),
        tests: None,
        findings: Vec::new(),
    }
}
