//! `exec`: a command on a copy of a run's work. It is no run, so nothing of it is captured or recorded.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use super::capture::commit_on;
use super::reclaim::reclaim;
use super::settle;
use super::slots::{Base, Slots};
use crate::config::Backend;
use crate::error::{Context, Error, Result};
use crate::event::{Emit, EventKind};
use crate::exec::Allowance;
use crate::fs;
use crate::history::Target;
use crate::ids::{RunId, TreeId};
use crate::net::{Entrance, Published};
use crate::periodic::meanwhile;
use crate::pool::{Command, Grant, Rights, Role, SlotState, Start, invoke};
use crate::process::{Exit, Streams};
use crate::request::{Kind, Request, Step, WorkerOutput};
use crate::runtime::Runtime;
use crate::sandbox::Sandbox;

/// How often the command's loopback is searched for new ports.
const PERIOD: Duration = Duration::from_millis(100);

pub(crate) struct Preview<'a> {
    pub tree: TreeId,
    pub argv: Vec<OsString>,
    /// These are shown from the start, whoever listens there.
    pub ports: &'a [u16],
    pub step: &'a Step,
}

pub(crate) fn preview(runtime: &Arc<Runtime>, preview: Preview<'_>) -> Result<Exit> {
    let site = &runtime.site;
    let request = Request::new(Kind::Warm, preview.step.options.clone());
    let mut config = runtime.approved_config()?;
    config.sandbox.hosts.extend(settle::hosts(&request)?);
    let cancel = &preview.step.cancel;
    reclaim(runtime, &config, cancel)?;
    let sandbox = runtime.backends.confinement()?;

    // The pool knows by this lock that the slot's user is alive.
    let id = RunId::random();
    let lock = site.begin_run(&id)?;
    let slots = Slots::new(runtime, &Arc::new(config), (&id, &request), cancel);
    let exit = slots.and_then(|slots| start(runtime, (&slots, &id), &sandbox, preview));
    // An error may name a log.
    if exit.is_ok() {
        let _ = fs::remove_all(&site.log_dir(&id));
    }
    site.end_run(&id, lock).and(exit)
}

fn start(
    runtime: &Runtime,
    (slots, id): (&Slots, &RunId),
    sandbox: &Sandbox,
    Preview { tree, argv, ports, step }: Preview<'_>,
) -> Result<Exit> {
    let repo = &runtime.site.repo;
    let cancel = &step.cancel;
    let tip = runtime.lane(&Target::Files)?.lock_unless(cancel, runtime)?.tip(&Target::Files)?;
    let base = Base {
        commit: commit_on(repo, &tip.head.commit, &tree)?,
        own: slots.own_files(&tip)?,
        extras: slots.extras(&tip, runtime, cancel)?.clone(),
        mark: runtime.site.history.landing_mark()?,
    };
    let with = slots.preparation(base.own.clone(), &base.extras, runtime, cancel);
    let (mut lease, _) =
        slots.pool.ready((Role::Confined, id), &base.commit, &Start::default(), &with)?;
    lease.enter(SlotState::InUse(id.clone()))?;
    lease.lend(&base.commit)?;
    let services = slots.start_services((&lease, sandbox), &base, false, (runtime, cancel))?;

    if !ports.is_empty() && !sandbox.is(Backend::Bubblewrap) {
        return Err(Error::refused(
            "only under bubblewrap can the command open a port; leave out `--port`",
        ));
    }
    let entrance = Entrance::default();
    let mut published = Published::new(&entrance).at("show the ports of", lease.path())?;
    for port in ports {
        publish(&mut published, *port, runtime);
    }
    let grant = Grant::for_worker(Allowance::default(), &lease, &with);
    let command = Command {
        // The shell says so if there is no such program, and exits with 127.
        argv: ["/bin/sh", "-c", r#"exec "$@""#, "treegate"]
            .map(OsString::from)
            .into_iter()
            .chain(argv)
            .collect(),
        dir: &runtime.subfolder,
        variables: step.options.env.iter().map(|(name, it)| (name.clone(), it.into())).collect(),
        rights: Rights::Confined(grant.using(&services).entered_by(&entrance).into()),
        streams: Streams::Shared { to_stderr: step.output != WorkerOutput::Inherit, copy: None },
        timeout: None,
        trace: None,
    };
    let look_for_ports = || {
        for port in published.new_ports() {
            publish(&mut published, port, runtime);
        }
    };
    let ran = meanwhile(PERIOD, look_for_ports, || invoke(&lease, sandbox, command, &with));
    ran.exit.at("run a command in", lease.path())
}

fn publish(published: &mut Published, port: u16, events: &dyn Emit) {
    match published.publish(port) {
        Ok(number) => {
            events.emit(EventKind::Listening { port, address: format!("localhost:{number}") })
        }
        Err(error) => events.warn(format!("port {port} cannot be shown on your loopback: {error}")),
    }
}
