//! The questions about a request that freezing it settles.

use std::sync::Arc;

use crate::agent::Agent;
use crate::config::{Backend, Config, Gate};
use crate::error::{Error, Result};
use crate::net::HostPattern;
use crate::plan::{self, Gating};
use crate::process;
use crate::remote::Cluster;
use crate::report::GateReport;
use crate::request::{Kind, Request};
use crate::runtime::Runtime;
use crate::sandbox::Sandbox;
use crate::site::Site;

/// A gate that is an agent.
pub(crate) struct Reviewer {
    pub gate: Gate,
    pub agent: Agent,
    /// It is `None` if the agent is only fenced.
    pub confinement: Option<Sandbox>,
}

/// Only the user may release a hold or let a protected path change. This fails if a worker asks for either.
pub(super) fn permission(site: &Site, request: &Request) -> Result<()> {
    let options = &request.options;
    if options.allow_protected && request.worker().is_some() {
        return Err(Error::usage("only `apply` and `merge` can let protected paths change"));
    }
    options.scope.check(&site.repo.work_tree)?;
    let what = match (options.allow_protected, options.reviewed.is_empty()) {
        (_, false) => "release a hold",
        (true, _) => "let protected paths change",
        _ => return Ok(()),
    };
    let ancestors = process::ancestors();
    let own = std::env::var("TREEGATE_RUN").ok();
    for run in site.unfinished_runs().iter().filter(|run| site.is_alive(run)) {
        let process = site.history.record(run)?.and_then(|record| record.process);
        if own.as_deref() == Some(run.as_str()) || process.is_some_and(|it| ancestors.contains(&it))
        {
            return Err(Error::refused(format!(
                "only the user can {what}, and this command is part of run {run}; type it in a terminal of your own"
            )));
        }
    }
    Ok(())
}

/// The hosts that the request adds to the configured ones.
pub(super) fn hosts(request: &Request) -> Result<Vec<HostPattern>> {
    request.options.hosts.iter().map(|it| it.parse().map_err(Error::usage)).collect()
}

/// Finds the agent, if the worker is one, and puts its name on record.
pub(super) fn agent(request: &mut Request, config: &Config) -> Result<Option<Arc<Agent>>> {
    let Some(assignment) = request.assignment_mut() else { return Ok(None) };
    let agent = Agent::choose(config, assignment.agent.as_deref())?;
    assignment.agent = Some(agent.name.clone());
    agent.accept_budget(request.options.budget)?;
    request.options.by_agent = true;
    Ok(Some(Arc::new(agent)))
}

/// A run can come after only those that are on record.
pub(super) fn order(site: &Site, request: &Request) -> Result<()> {
    for run in &request.options.after {
        if request.options.from.is_some() {
            return Err(Error::usage(
                "a run that comes after another starts from the tip; leave out `--from`",
            ));
        } else if site.history.record(run)?.is_none() && site.history.group(run)?.is_none() {
            return Err(Error::refused(format!("there is no run {run} to come after")));
        }
    }
    Ok(())
}

/// The cluster, if a gate is to run on one. It is first called when there is something to gate, so
/// that a worker's work is done and kept even while the cluster is down.
pub(super) fn cluster(
    runtime: &Runtime,
    gating: &Gating,
    config: &Config,
) -> Result<Option<Cluster>> {
    let mut passed = gating.gates().flat_map(|gate| &gate.pass_env).chain(&config.sandbox.pass_env);
    if let Some(name) = passed.find(|name| config.sandbox.cluster_keys.variables.contains(name)) {
        return Err(Error::config(format!(
            "{name} holds the cluster's token, which no gate may have; take it out of `pass_env`"
        )));
    }
    let Some(gate) = gating.gates().find(|gate| gate.remote) else { return Ok(None) };
    let settings = config.cluster().ok_or_else(|| {
        Error::config(format!(
            "gate `{}` is to run on a cluster, and none is named; set `endpoint` under [remote], or run it here with `--local`",
            gate.name
        ))
    })?;
    Cluster::new(settings, &runtime.site.repo.work_tree).map(Some)
}

/// Whether the worker is to be confined. An `agent` is, wherever that works.
pub(super) fn confinement(
    runtime: &Runtime,
    request: &Request,
    config: &Config,
    agent: Option<&Agent>,
) -> Result<bool> {
    let options = &request.options;
    match request.worker() {
        Some(worker) if worker.is_a_program() => {}
        Some(_) if options.confine == Some(true) => {
            return Err(Error::usage("only a command can be confined; use `execute_command`"));
        }
        _ => return Ok(false),
    }
    match (options.confine.or(config.sandbox.confine.then_some(true)), agent) {
        (Some(true), _) if options.no_fence => Err(Error::usage(
            "a confined worker cannot run without the fence; leave out `--no-fence`",
        )),
        (None, Some(agent)) if !options.no_fence => Ok(can_confine(runtime, agent)),
        (is_asked_for, _) => Ok(is_asked_for == Some(true)),
    }
}

fn can_confine(runtime: &Runtime, agent: &Agent) -> bool {
    // Seatbelt would hide a login that is in the Keychain.
    runtime
        .backends
        .fence()
        .is_ok_and(|fence| !(fence.is(Backend::Seatbelt) && agent.lacks_login_file()))
}

/// Finds the agent of each of these `gates`. If the run has nothing to review, they are `left_out`.
pub(super) fn reviewers(
    runtime: &Runtime,
    request: &Request,
    config: &Config,
    gates: Vec<Gate>,
    left_out: &mut Vec<GateReport>,
) -> Result<Vec<Reviewer>> {
    let options = &request.options;
    let mut all = Vec::new();
    for gate in gates {
        if matches!(request.kind, Kind::Check { .. }) || request.only_reverts() {
            left_out.push(plan::skipped(&gate, Some("there is no new work to review")));
            continue;
        }
        let agent = Agent::choose(config, gate.agent.as_deref()).map_err(|error| {
            Error::config(format!("gate `{}` needs an agent to review: {error}", gate.name))
        })?;
        let is_wanted = !options.no_fence && options.confine != Some(false);
        let is_confined = is_wanted && can_confine(runtime, &agent);
        let confinement = is_confined.then(|| runtime.backends.confinement()).transpose()?;
        all.push(Reviewer { gate, agent, confinement });
    }
    Ok(all)
}
