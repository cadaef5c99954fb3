//! Services: the servers that one job has to itself.
//!
//! Each runs in a sandbox or a container of its own, with a loopback of its own. The job's gateway passes the
//! service's port on to that. A service ends when the last [`Services`] that has it is dropped.

mod background;
mod data;
mod names;
mod start;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) use names::provide_names;
use start::Running;

use super::{Lease, Preparation};
use crate::config::{Backend, Gate, Server, Service};
use crate::error::{Error, Result};
use crate::net::Route;
use crate::sandbox::{Sandbox, remove_leftover_container};
use crate::{fs, worktree};

/// The folder of a slot in which each of its services has one.
const FOLDER: &str = "services";

#[derive(Clone, Default)]
pub(crate) struct Services(Vec<Arc<Running>>);

/// Where a job finds one service.
pub(crate) struct Address {
    pub name: String,
    pub port: u16,
    pub route: Route,
}

impl Services {
    /// Returns once the `wanted` services are ready. Those among the `inherited` ones are not started again.
    pub fn start(
        wanted: &[&Service],
        inherited: &Self,
        (lease, sandbox): (&Lease, &Sandbox),
        with: &Preparation<'_>,
    ) -> Result<Self> {
        let mut services = Self::default();
        let mut starting = Vec::new();
        for service in wanted {
            if !sandbox.is(Backend::Bubblewrap) {
                return Err(Error::refused(format!(
                    "service `{}` needs a loopback of the job's own, which bubblewrap gives and `{}` does not; use \
                     bubblewrap, or set `services = []` on the gates that can do without",
                    service.name,
                    sandbox.name()
                )));
            } else if let Some(running) = inherited.find(&service.name) {
                services.0.push(running.clone());
                continue;
            }
            // A command may use the services before it. The others start side by side.
            if matches!(service.server(), Some(Server::Command(_))) {
                services.await_all(&mut starting, (lease, sandbox), with)?;
            }
            starting.push(Running::start(service, &services, (lease, sandbox), with)?);
        }
        services.await_all(&mut starting, (lease, sandbox), with).map(|()| services)
    }

    /// As [`start`](Self::start), with those that a gate, a fixer or a hook is to have.
    pub fn of(
        gate: &Gate,
        inherited: &Self,
        place: (&Lease, &Sandbox),
        with: &Preparation<'_>,
    ) -> Result<Self> {
        let wanted = gate.services_among(with.services).map_err(Error::usage)?;
        Self::start(&wanted, inherited, place, with)
    }

    /// Ends those to which no job has connected. They have nothing that another job could need.
    pub fn end_unused(&mut self) {
        self.0.retain(|it| it.is_used());
    }

    /// What to tell of a job that has failed, if one of them has ended under it.
    pub fn early_end(&self, with: &Preparation<'_>) -> Option<String> {
        self.0.iter().find_map(|it| it.early_end(with))
    }

    /// Adds those of the `others` that it has none of.
    pub fn add(&mut self, others: &Self) {
        for running in &others.0 {
            if self.find(&running.service.name).is_none() {
                self.0.push(running.clone());
            }
        }
    }

    pub(super) fn addresses(&self) -> Vec<Address> {
        self.0.iter().map(|it| it.address()).collect()
    }

    /// Where two services give the same variable, that of the first counts.
    pub(super) fn variables(&self) -> BTreeMap<String, String> {
        self.0.iter().rev().flat_map(|it| it.service.given_variables()).collect()
    }

    fn find(&self, name: &str) -> Option<&Arc<Running>> {
        self.0.iter().find(|it| it.service.name == name)
    }

    fn await_all(
        &mut self,
        starting: &mut Vec<Running>,
        place: (&Lease, &Sandbox),
        with: &Preparation<'_>,
    ) -> Result<()> {
        for mut running in starting.drain(..) {
            running.await_ready(place, with)?;
            self.0.push(running.into());
        }
        Ok(())
    }
}

impl Lease {
    /// Removes the containers and the services' files that a dead run has left. Returns `false` if a container may still be there.
    pub fn remove_leftovers(&self) -> bool {
        let services = self.dir().join(FOLDER);
        let folders = fs::list(&services).into_iter().chain([self.dir().to_owned()]);
        let are_gone = folders.filter(|it| !remove_leftover_container(it)).count() == 0;
        if are_gone {
            let _ = worktree::discard(&services, &self.pool.trash());
        }
        are_gone
    }
}
