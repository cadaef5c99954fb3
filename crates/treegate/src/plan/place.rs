//! Where each gate of a plan runs. A gate can use the files of those that it needs, so gates that
//! `needs` joins run in one place.

use super::{GatePlan, Gating};
use crate::config::Gate;

impl Gating {
    /// Makes each gate remote that is joined to a remote one, or none at all if they are to be `local`.
    pub fn placed(mut self, local: bool) -> Self {
        let Self::Plans(plans) = &mut self else { return self };
        for plan in plans {
            let all = vec![true; plan.gates.len()];
            let is_remote = |gate| !local && plan.joined_to(gate, &all).iter().any(|it| it.remote);
            let places: Vec<_> = plan.gates.iter().map(is_remote).collect();
            plan.gates.iter_mut().zip(places).for_each(|(gate, remote)| gate.remote = remote);
        }
        self
    }
}

impl GatePlan {
    /// `gate` and those that `needs` joins to it in either direction, in the plan's order. Only the
    /// gates that `run` count.
    pub fn joined_to(&self, gate: &Gate, run: &[bool]) -> Vec<&Gate> {
        let running = || self.gates.iter().zip(run).filter(|(_, runs)| **runs).map(|(it, _)| it);
        let mut joined = vec![gate];
        let is_next = |joined: &[&Gate], it: &Gate| {
            joined.iter().all(|other| other.name != it.name)
                && joined
                    .iter()
                    .any(|other| other.needs.contains(&it.name) || it.needs.contains(&other.name))
        };
        while let Some(next) = running().find(|it| is_next(&joined, it)) {
            joined.push(next);
        }
        running().filter(|it| joined.iter().any(|other| other.name == it.name)).collect()
    }

    /// Whether a local gate that is to `run` after the one at `index` needs one from before it.
    pub fn needs_slot_after(&self, index: usize, run: &[bool]) -> bool {
        let is_earlier = |name: &String| self.gates[..index].iter().any(|it| it.name == *name);
        let mut later = self.gates.iter().zip(run).skip(index);
        later.any(|(gate, runs)| *runs && !gate.remote && gate.needs.iter().any(is_earlier))
    }
}
