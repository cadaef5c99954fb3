//! Making a run's gate plans from the configuration and the request.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{GatePlan, Gating, ITEM, Waiver, skipped};
use crate::config::{Gate, in_order, nearest};
use crate::error::{Error, Result};
use crate::ids::key_of;
use crate::report::GateReport;

/// Which of the configured gates judge a change, and for which value of `each`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Selection {
    /// The gates' names. If there are none, all gates are picked.
    pub only: Vec<String>,
    pub item: Option<String>,
    /// The gates that were skipped for this step of a pipeline. If such a gate has `paths` and asks
    /// for the item, it is about the items of other steps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<String>,
}

impl Selection {
    pub fn new(only: Vec<String>, item: Option<String>) -> Self {
        Self { only, item, skipped: Vec::new() }
    }
}

/// Makes a plan for each selection, and a report for each gate that is in none of them. A step's
/// `own` gates are in every plan.
pub(crate) fn select(
    configured: Vec<Gate>,
    own: &[Gate],
    selections: &[Selection],
    waiver: Option<Waiver>,
) -> Result<(Gating, Vec<GateReport>)> {
    let (all, own) = with_own_gates(configured, own)?;
    let whole = GatePlan {
        gates: all,
        variables: Vec::new(),
        label: None,
        keep_going: false,
        asking: Default::default(),
    };
    let has_several_items = selections.iter().filter(|it| it.item.is_some()).count() > 1;
    let mut plans = Vec::new();
    let mut seen = HashSet::new();
    for Selection { only, item, skipped } in selections {
        let mut plan = whole.only(only, &own)?.without(|gate| {
            skipped.contains(&gate.name) && !gate.paths.is_empty() && gate.asks_for(ITEM)
        });
        plan.variables.extend(item.clone().map(|item| (ITEM.to_owned(), item)));
        plan.label = item.clone().filter(|_| has_several_items);
        if !plan.gates.is_empty()
            && seen.insert(key_of(&(&plan.gates, plan.keeping_variables(|_| false).variables)))
        {
            plans.push(plan);
        }
    }
    let left_out = |gate: &Gate| match plans.iter().any(|plan| plan.gates.contains(gate)) {
        true if waiver == Some(Waiver::GatedAtEnd) => {
            Some(skipped(gate, Some("it runs at the end, on the whole pipeline")))
        }
        true => waiver.map(|_| skipped(gate, Some("gates were switched off"))),
        false => Some(skipped(gate, Some("it was not picked"))),
    };
    let left_out = whole.gates.iter().filter_map(left_out).collect();
    let waiver = waiver.or(plans.is_empty().then_some(Waiver::NoGatesDefined));
    Ok((waiver.map_or(Gating::Plans(plans), Gating::Waived), left_out))
}

/// Returns all the gates in order, and the names of the step's own among them.
fn with_own_gates(mut all: Vec<Gate>, own: &[Gate]) -> Result<(Vec<Gate>, Vec<String>)> {
    let mut names = Vec::new();
    for gate in own {
        // A step adds gates; it never replaces one.
        let mut gate = gate.clone();
        if !all.contains(&gate) {
            while all.iter().any(|other| other.name == gate.name) {
                gate.name.push_str(" (step)");
            }
            all.push(gate.clone());
        }
        names.push(gate.name);
    }
    Ok((in_order(&all).map_err(|(_, problem)| Error::usage(problem))?, names))
}

impl GatePlan {
    /// The gates that `only` or `own` name, with those that they need.
    fn only(&self, only: &[String], own: &[String]) -> Result<Self> {
        let names = || self.gates.iter().map(|gate| gate.name.as_str());
        if let Some(unknown) = only.iter().find(|name| !names().any(|known| known == *name)) {
            return Err(Error::usage(format!(
                "there is no gate called `{unknown}`{}",
                nearest(unknown, names())
            )));
        }
        let is_named =
            |gate: &Gate| only.is_empty() || only.contains(&gate.name) || own.contains(&gate.name);
        Ok(self.without(|gate| !is_named(gate)))
    }

    /// Leaves out the `unwanted` gates, except those that another needs.
    pub(super) fn without(&self, unwanted: impl Fn(&Gate) -> bool) -> Self {
        let wanted = self.with_needed(self.gates.iter().map(|gate| !unwanted(gate)).collect());
        let gates = self.gates.iter().zip(wanted).filter(|(_, wanted)| *wanted);
        Self { gates: gates.map(|(gate, _)| gate.clone()).collect(), ..self.clone() }
    }
}
