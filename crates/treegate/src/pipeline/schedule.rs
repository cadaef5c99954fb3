//! Starting each step when its needs are met, up to the limit of jobs.
//!
//! A step's leases belong to its thread, so however that ends, they are released: each by itself,
//! and never another run's.

use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, mpsc};

use super::file::Definition;
use super::{Pipeline, PipelineReport, PipelineStep};
use crate::cancel::CancelToken;
use crate::config::Program;
use crate::error::Result;
use crate::history::{Assignment, RunRecord, Target};
use crate::ids::RunId;
use crate::pool::WorktreeRegistry;
use crate::report::{Outcome, Pick, Report};
use crate::run::{Contest, InPipeline, RunSpec, Step, Worker, execute};
use crate::runtime::Runtime;

const STOPPED: &str = "the pipeline was stopped";
const LOST_RACE: &str = "another variant won";

struct Schedule<'a> {
    pipeline: &'a Pipeline,
    report: PipelineReport,
    target: Option<Target>,
    stop: CancelToken,
    /// For each planned run, its step's position in the file.
    nodes: Vec<usize>,
    progress: Vec<Progress>,
    ready: VecDeque<usize>,
    failure: Option<Outcome>,
}

struct Progress {
    runs: Vec<usize>,
    unfinished: usize,
    unmet: usize,
    race: Option<Arc<Contest>>,
}

pub(super) fn run(
    runtime: &Arc<Runtime>,
    pipeline: &Pipeline,
    id: RunId,
    earlier: &[RunRecord],
    target: Option<Target>,
) -> Result<PipelineReport> {
    let mut schedule = Schedule::new(pipeline, id, target);

    let done: HashMap<_, _> = earlier
        .iter()
        .filter_map(|record| Some((record.pipeline_step.clone()?, &record.report)))
        .collect();
    for (index, step) in schedule.report.steps.iter_mut().enumerate() {
        if let Some(report) = done.get(&key(&step.id, step.item.as_ref())) {
            (step.skipped, step.report) =
                (Some("it was done before".into()), Some((*report).clone()));
            let race = &schedule.progress[schedule.nodes[index]].race;
            race.iter()
                .filter(|_| report.outcome == Outcome::Landed)
                .for_each(|race| race.over.cancel());
        }
    }

    let (send, receive) = mpsc::channel();
    let (mut error, mut panic) = (None, None);
    std::thread::scope(|scope| {
        let mut running = 0;
        loop {
            while running < pipeline.jobs.get()
                && let Some(index) = schedule.ready.pop_front()
            {
                let Some(spec) = schedule.spec(index) else {
                    schedule.finished(index);
                    continue;
                };
                let send = send.clone();
                running += 1;
                let definition = &pipeline.graph.steps[schedule.nodes[index]];
                scope.spawn(move || {
                    let run = || run_step(runtime, definition, spec);
                    send.send((index, catch_unwind(AssertUnwindSafe(run)))).ok()
                });
            }
            let Some((index, result)) = (running > 0).then(|| receive.recv().ok()).flatten() else {
                break;
            };
            running -= 1;
            match result.map(|result| result.or_else(|error| error.report().cloned().ok_or(error)))
            {
                Ok(Ok(report)) => schedule.report.steps[index].report = Some(report),
                Ok(Err(refusal)) => error = error.take().or(Some(refusal)),
                Err(payload) => panic = Some(payload),
            }
            if error.is_some() || panic.is_some() {
                schedule.stop.cancel();
            }
            schedule.finished(index);
        }
    });
    if let Some(payload) = panic {
        resume_unwind(payload);
    }
    error.map_or_else(|| Ok(schedule.conclude()), Err)
}

fn run_step(runtime: &Arc<Runtime>, definition: &Definition, spec: RunSpec) -> Result<Report> {
    let argv = definition.run.as_ref().map(Program::argv).unwrap_or_default();
    let spec = match definition.prompt_for(spec.item.as_ref()) {
        Some(prompt) => {
            spec.of_assignment(runtime, Assignment::new(definition.agent.clone(), prompt))
        }
        None => spec.of_command(runtime, &argv),
    };
    execute(runtime, spec, Worker::of(&argv))
}

impl<'a> Schedule<'a> {
    fn new(pipeline: &'a Pipeline, run: RunId, target: Option<Target>) -> Self {
        let (graph, stop) = (&pipeline.graph, pipeline.template.cancel.child());
        let race = || Contest::new(Pick::First, &stop);
        let fresh = |node: usize| Progress {
            runs: Vec::new(),
            unfinished: 0,
            unmet: graph.needs[node].len(),
            race: graph.steps[node].race.then(race),
        };
        let mut progress: Vec<_> = (0..graph.steps.len()).map(fresh).collect();
        let (mut nodes, mut steps) = (Vec::new(), Vec::new());
        for (index, (node, item)) in graph.runs().enumerate() {
            progress[node].runs.push(index);
            progress[node].unfinished += 1;
            nodes.push(node);
            steps.push(PipelineStep {
                id: graph.steps[node].id.clone(),
                item: item.cloned(),
                skipped: None,
                optional: graph.steps[node].optional,
                lost_race: false,
                report: None,
            });
        }
        let ready =
            (0..nodes.len()).filter(|index| graph.needs[nodes[*index]].is_empty()).collect();
        let report = PipelineReport {
            run,
            outcome: Outcome::Running,
            atomic: graph.atomic,
            steps,
            landing: None,
            worktrees: WorktreeRegistry::new(),
        };
        Self { pipeline, report, target, stop, nodes, progress, ready, failure: None }
    }

    /// The request for a planned run, unless there is a reason not to run it.
    fn spec(&mut self, index: usize) -> Option<RunSpec> {
        let (node, planned) = (self.nodes[index], &mut self.report.steps[index]);
        let (definition, race) = (&self.pipeline.graph.steps[node], &self.progress[node].race);
        let cancel = race.as_ref().map_or(&self.stop, |race| &race.over).clone();
        if planned.skipped.is_none() && cancel.is_cancelled() {
            planned.skipped =
                Some(if self.stop.is_cancelled() { STOPPED } else { LOST_RACE }.into());
        }
        let name = planned
            .item
            .as_ref()
            .map_or(planned.id.clone(), |item| format!("{}-{item}", planned.id));
        let step = Step {
            id: name.as_str().into(),
            only: definition.gates.clone(),
            timeout: definition.timeout,
            retries: definition.retries,
            confine: definition.confine,
            env: definition.env.clone().into_iter().collect(),
            // An agent's summary is its message.
            message: definition.run.is_some().then_some(name),
            cancel,
            ..self.pipeline.template.clone()
        };
        let pipeline = Some(InPipeline {
            id: self.report.run.clone(),
            step: key(&planned.id, planned.item.as_ref()),
            optional: definition.optional,
            registry: self.report.worktrees.clone(),
            private_tip: self.target.clone(),
            contest: race.as_ref().map(Contest::enter),
        });
        let spec = RunSpec { item: planned.item.clone(), pipeline, ..RunSpec::new(step) };
        planned.skipped.is_none().then_some(spec)
    }

    fn finished(&mut self, index: usize) {
        let (graph, node) = (&self.pipeline.graph, self.nodes[index]);
        let definition = &graph.steps[node];
        let failure_of = |index: &usize| {
            self.report.steps[*index]
                .report
                .as_ref()
                .filter(|report| !succeeded(report))
                .map(|it| it.outcome)
        };
        self.progress[node].unfinished -= 1;
        let Progress { runs, unfinished, .. } = &self.progress[node];
        let won = || {
            runs.iter().any(|index| {
                self.report.steps[*index]
                    .report
                    .as_ref()
                    .is_some_and(|it| it.outcome == Outcome::Landed)
            })
        };
        let failure = match (definition.race, unfinished) {
            _ if definition.optional => None,
            (true, 0) if won() => None,
            (_, 0) => runs.iter().find_map(failure_of),
            (false, _) => failure_of(&index),
            (true, _) => None,
        };
        self.failure = self.failure.or(failure);
        if failure.is_some() && self.pipeline.fail_fast {
            self.stop.cancel();
        }
        if *unfinished == 0 && failure.is_none() && !self.stop.is_cancelled() {
            for &next in &graph.dependants[node] {
                self.progress[next].unmet -= 1;
                if self.progress[next].unmet == 0 {
                    self.ready.extend(&self.progress[next].runs);
                }
            }
        }
    }

    fn conclude(mut self) -> PipelineReport {
        for race in self.progress.iter().filter(|progress| progress.race.is_some()) {
            let won = |step: &PipelineStep| {
                step.report.as_ref().is_some_and(|it| it.outcome == Outcome::Landed)
            };
            if let Some(winner) = race.runs.iter().find(|index| won(&self.report.steps[**index])) {
                for loser in race.runs.iter().filter(|index| *index != winner) {
                    let loser = &mut self.report.steps[*loser];
                    (loser.lost_race, loser.skipped) = (true, Some(LOST_RACE.into()));
                }
            }
        }
        let reason =
            if self.stop.is_cancelled() { STOPPED } else { "a step that it needs did not land" };
        for step in self.report.steps.iter_mut().filter(|step| step.report.is_none()) {
            step.skipped.get_or_insert(reason.into());
        }
        let landed = self
            .report
            .steps
            .iter()
            .flat_map(|step| &step.report)
            .any(|report| report.outcome == Outcome::Landed);
        self.report.outcome = match self.failure {
            _ if self.pipeline.template.cancel.is_cancelled() => Outcome::Interrupted,
            Some(failure) => failure,
            None if landed => Outcome::Landed,
            None => Outcome::Unchanged,
        };
        self.report
    }
}

pub(super) fn succeeded(report: &Report) -> bool {
    matches!(report.outcome, Outcome::Landed | Outcome::Unchanged)
}

/// Names a planned run in the history, without loss.
pub(super) fn key(id: &str, item: Option<&String>) -> String {
    serde_json::json!([id, item]).to_string()
}
