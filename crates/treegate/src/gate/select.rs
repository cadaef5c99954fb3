//! Which gates a run has.

use crate::config::{Gate, in_order, nearest};
use crate::error::{Error, Result};

/// The gates to run in order, and those that `only` leaves out. A step's own gates always run.
pub(crate) fn select(
    configured: Vec<Gate>,
    own: &[Gate],
    only: &[String],
) -> Result<(Vec<Gate>, Vec<Gate>)> {
    let mut all = configured;
    let mut wanted = only.to_vec();
    for gate in own {
        // A step adds gates; it never replaces one.
        let mut gate = gate.clone();
        if !all.contains(&gate) {
            while all.iter().any(|other| other.name == gate.name) {
                gate.name.push_str(" (step)");
            }
            all.push(gate.clone());
        }
        wanted.push(gate.name);
    }
    let all = in_order(&all).map_err(|(_, problem)| Error::usage(problem))?;
    let names = || all.iter().map(|gate| gate.name.as_str());
    if let Some(unknown) = only.iter().find(|name| !names().any(|known| known == *name)) {
        return Err(Error::usage(format!(
            "there is no gate called `{unknown}`{}",
            nearest(unknown, names())
        )));
    }
    for gate in all.iter().rev() {
        if wanted.contains(&gate.name) {
            wanted.extend(gate.needs.iter().cloned());
        }
    }
    Ok(all.into_iter().partition(|gate| only.is_empty() || wanted.contains(&gate.name)))
}

/// For a change made of several items' work: a gate that asks for its item runs once for each.
pub(crate) fn for_each_item(gates: Vec<Gate>, items: &[String]) -> Vec<Gate> {
    let copies = |gate: Gate| match gate.asks_for(super::ITEM) && items.len() > 1 {
        true => items
            .iter()
            .map(|item| {
                Gate { name: format!("{} ({item})", gate.name), ..gate.clone() }
                    .env(super::ITEM, item)
            })
            .collect(),
        false => vec![gate],
    };
    gates.into_iter().flat_map(copies).collect()
}
