//! `--best-of`: one prompt, several attempts at once, and at most one landing. Other processes see
//! the whole as a pipeline whose steps are the attempts.

use std::sync::Arc;

use serde::Serialize;

use super::summary::Summary;
use crate::agent::Agent;
use crate::error::{Error, Result};
use crate::ids::{RunId, StepId};
use crate::report::{Outcome, Pick, Report};
use crate::run::{
    Contest, Destination, InPipeline, Prompt, RunSpec, Step, StopListener, Worker, execute,
};
use crate::runtime::Runtime;

const MAX_ATTEMPTS: usize = 32;

/// How many attempts to make at a prompt, by whom, and which one lands.
#[derive(Clone, Debug)]
#[must_use]
pub struct BestOf {
    count: usize,
    agents: Vec<String>,
    pick: Pick,
}

/// What became of the attempts. As JSON it is the chosen one's report, with all of them in `attempts`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BestOfReport {
    /// The attempt that was picked, else the first that passed, else the first that failed, else the first.
    pub chosen: Report,
    /// All of them, in order.
    pub attempts: Vec<Report>,
}

impl BestOf {
    /// So many attempts, from 1 to 32.
    pub fn new(count: usize) -> Self {
        Self { count, agents: Vec::new(), pick: Pick::default() }
    }

    /// Adds an agent. The attempts go to the agents in turn, or else all to the prompt's.
    pub fn agent(mut self, name: impl Into<String>) -> Self {
        self.agents.push(name.into());
        self
    }

    /// Which attempt lands.
    pub fn pick(self, pick: Pick) -> Self {
        Self { pick, ..self }
    }
}

impl Serialize for BestOfReport {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut report = serde_json::json!(self.chosen);
        report["attempts"] = serde_json::json!(self.attempts);
        report.serialize(serializer)
    }
}

pub(crate) fn run_best_of(
    runtime: &Arc<Runtime>,
    step: &Step,
    prompt: &Prompt,
    options: &BestOf,
) -> Result<BestOfReport> {
    let BestOf { count, agents, pick } = options;
    if !(1..=MAX_ATTEMPTS).contains(count) {
        return Err(Error::usage(format!(
            "there can be from 1 to {MAX_ATTEMPTS} attempts, not {count}"
        )));
    } else if agents.len() > *count {
        return Err(Error::usage(format!(
            "{} agents need as many attempts; raise `--best-of`",
            agents.len()
        )));
    }
    let (config, id, cancel) = (runtime.approved_config()?, RunId::random(), step.cancel.child());
    let contest = Contest::new(*pick, &cancel);
    let request = |index: usize| {
        let prompt =
            agents.iter().cycle().nth(index).into_iter().fold(prompt.clone(), Prompt::agent);
        let assignment = prompt.after(None)?;
        // No attempt begins unless all can.
        Agent::choose(&config, assignment.agent.as_deref())?;
        let name = StepId::new(&format!("{:.60}-{}", step.id, index + 1));
        let pipeline = Some(InPipeline {
            id: id.clone(),
            step: format!("attempt {index}"),
            optional: false,
            registry: Default::default(),
            private_tip: None,
            contest: Some(contest.enter()),
            has_worked: None,
        });
        let spec = RunSpec::new(Step { id: name, cancel: contest.over.clone(), ..step.clone() });
        Ok(RunSpec { pipeline, ..spec.of_assignment(runtime, assignment) })
    };
    let specs = (0..*count).map(request).collect::<Result<Vec<_>>>()?;
    let head = runtime.site.repo.head()?;
    let land = Destination::of(runtime, &RunSpec::new(step.clone()), &config, &head)?.land;
    let summary = Summary::begin(&runtime.site, &id, &step.id, land, Some(*pick))?;
    let _listener = StopListener::start(&runtime.site, &id, &cancel);
    // Whichever attempt has its base first, it is the whole that has started.
    let runtime = Arc::new(Runtime { starts_as: Some(id), ..Runtime::clone(runtime) });
    summary.end(run_all(&runtime, specs, &contest), |it| it.chosen.outcome)
}

fn run_all(runtime: &Arc<Runtime>, specs: Vec<RunSpec>, contest: &Contest) -> Result<BestOfReport> {
    let attempts = std::thread::scope(|scope| {
        let start = |spec| scope.spawn(|| execute(runtime, spec, Worker::Agent(None)));
        let threads: Vec<_> = specs.into_iter().map(start).collect();
        let results = threads
            .into_iter()
            .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        results
            .map(|it| it.or_else(|error| error.report().cloned().ok_or(error)))
            .collect::<Result<Vec<_>>>()
    })?;
    let with = |outcome| attempts.iter().find(|it| it.outcome == outcome);
    let chosen = contest
        .winner()
        .and_then(|it| attempts.get(it))
        .or(with(Outcome::Held))
        // That one attempt changed nothing does not show that there was nothing to do.
        .or(attempts.iter().find(|it| it.outcome != Outcome::Unchanged))
        .unwrap_or(&attempts[0])
        .clone();
    // If this fails, `last` only means another attempt.
    let _ = runtime.site.history.make_latest(&chosen.run);
    Ok(BestOfReport { chosen, attempts })
}
