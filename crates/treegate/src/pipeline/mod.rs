//! Pipelines: a graph of steps, each started as soon as what it needs has landed.

mod atomic;
mod best_of;
mod file;
mod schedule;
mod summary;

use std::collections::{HashMap, HashSet};
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use atomic::PrivateTip;
pub(crate) use best_of::run_best_of;
pub use best_of::{BestOf, BestOfReport};
use file::Graph;
use serde::Serialize;
use summary::Summary;
pub(crate) use summary::find_summary;

use crate::agent::Agent;
use crate::cancel::CancelToken;
use crate::config::{Backend, Program, Source};
use crate::error::{Error, Result};
use crate::history::RunRecord;
use crate::ids::RunId;
use crate::plan::{self, Selection};
use crate::pool::WorktreeRegistry;
use crate::report::{Land, Outcome, Report};
use crate::run::{Destination, RunSpec, Step, StopListener, WorkerOutput, find_run};
use crate::runtime::Runtime;

/// A checked graph of steps, with the options to run it with.
#[derive(Clone, Debug)]
#[must_use]
pub struct Pipeline {
    graph: Graph,
    jobs: NonZeroUsize,
    fail_fast: bool,
    resume: Option<String>,
    /// What every step starts from.
    template: Step,
}

/// One run that a pipeline will make.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PlannedStep {
    /// The step's id in the file.
    pub id: String,
    /// Its value of `each`.
    pub item: Option<String>,
    /// Its command, or its prompt.
    pub run: String,
    /// The steps that it waits for.
    pub needs: Vec<String>,
    /// The length of the longest chain of steps that it waits for.
    pub level: usize,
}

/// What became of a pipeline.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PipelineReport {
    /// The id to resume it by.
    pub run: RunId,
    /// That of the first step that failed and was not optional; else `landed` or `unchanged`.
    pub outcome: Outcome,
    /// Whether its steps landed on a private tip, to reach the checkout together or not at all.
    pub atomic: bool,
    /// Every planned run, in the file's order.
    pub steps: Vec<PipelineStep>,
    /// The run that landed an atomic pipeline in the checkout, or failed to.
    pub landing: Option<Report>,
    /// Every worktree that its steps leased. All have been released.
    #[serde(skip)]
    pub worktrees: WorktreeRegistry,
}

/// What became of one planned run.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PipelineStep {
    /// The step's id in the file.
    pub id: String,
    /// Its value of `each`.
    pub item: Option<String>,
    /// Why it was not run this time, or why its run does not count.
    pub skipped: Option<String>,
    /// Whether its failure fails nothing.
    pub optional: bool,
    /// Whether it is a variant of a race that another one won.
    pub lost_race: bool,
    /// Its run; an earlier one if that had landed before a resume.
    #[serde(flatten)]
    pub report: Option<Report>,
}

impl Pipeline {
    /// Reads and checks a pipeline file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().display().to_string();
        Self::new(
            &Source::read(path.as_ref(), &name)?
                .ok_or_else(|| Error::config(format!("there is no file {name}")))?,
        )
    }

    /// Checks the text of a pipeline file.
    pub fn parse(text: &str) -> Result<Self> {
        Self::new(&Source::new("the pipeline", text))
    }

    /// How many steps may run at once. The default is the number of processors, and at least 4.
    pub fn jobs(self, jobs: NonZeroUsize) -> Self {
        Self { jobs, ..self }
    }

    /// Whether a failure stops every other step, and not only its dependants.
    pub fn fail_fast(self, fail_fast: bool) -> Self {
        Self { fail_fast, ..self }
    }

    /// Runs only what did not land in an earlier run, given by its id, by that of one of its
    /// steps, or as `last`.
    pub fn resume(self, run: impl Into<String>) -> Self {
        Self { resume: Some(run.into()), ..self }
    }

    /// What confines the gates.
    pub fn sandbox(self, backend: Backend) -> Self {
        Self { template: self.template.sandbox(backend), ..self }
    }

    /// Whether workers run inside the fence, where there is one. They do by default.
    pub fn fence(self, fence: bool) -> Self {
        Self { template: self.template.fence(fence), ..self }
    }

    /// A token that stops every step.
    pub fn cancel_token(self, cancel: CancelToken) -> Self {
        Self { template: self.template.cancel_token(cancel), ..self }
    }

    /// The runs that it will make, in the file's order.
    fn plan(&self) -> Vec<PlannedStep> {
        let planned = |(node, item): (usize, Option<&String>)| {
            let (step, level) = (&self.graph.steps[node], self.graph.levels[node]);
            PlannedStep {
                id: step.id.clone(),
                item: item.cloned(),
                run: step
                    .run
                    .as_ref()
                    .map(Program::text)
                    .or(step.prompt_for(item))
                    .unwrap_or_default(),
                needs: step.needs.clone(),
                level,
            }
        };
        self.graph.runs().map(planned).collect()
    }

    /// Where its steps land, or the whole of it if it is atomic.
    fn destination(&self, runtime: &Runtime) -> Result<Destination> {
        let (spec, head) = (RunSpec::new(self.template.clone()), runtime.site.repo.head()?);
        Destination::of(runtime, &spec, &runtime.config()?, &head)
    }

    fn new(source: &Source) -> Result<Self> {
        let graph = Graph::parse(source)?;
        let least = NonZeroUsize::MIN.saturating_add(3);
        let jobs = std::thread::available_parallelism().map_or(least, |cores| cores.max(least));
        let template = Step {
            land: graph.land,
            branch: graph.branch.clone(),
            ..Step::new("pipeline").output(WorkerOutput::Log)
        };
        Ok(Self { graph, jobs, fail_fast: false, resume: None, template })
    }
}

/// Whatever would fail every step, or one step for its settings, fails before any runs.
fn check_pipeline(runtime: &Runtime, pipeline: &Pipeline) -> Result<()> {
    let config = runtime.approved_config()?;
    for step in &pipeline.graph.steps {
        let agent = step.prompt.as_ref().map(|_| Agent::choose(&config, step.agent.as_deref()));
        plan::select(config.gates(), &[], &[Selection::new(step.gates.clone(), None)], None)
            .and(agent.transpose())
            .map_err(|error| Error::config(format!("step `{}`: {error}", step.id)))?;
    }
    if pipeline.destination(runtime)?.land == Land::None {
        return Err(Error::config(
            "a pipeline's steps must land, so set `land` in its file to something other than \"none\"",
        ));
    }
    Ok(())
}

pub(crate) fn run_pipeline(runtime: &Arc<Runtime>, pipeline: &Pipeline) -> Result<PipelineReport> {
    check_pipeline(runtime, pipeline)?;
    let (id, earlier) = progress_of(runtime, pipeline)?;
    let land = pipeline.destination(runtime)?.land;
    let summary = Summary::begin(&runtime.site, &id, &pipeline.template.id, land, None)?;
    let pipeline = &pipeline.clone().cancel_token(pipeline.template.cancel.child());
    let _listener = StopListener::start(&runtime.site, &id, &pipeline.template.cancel);
    summary.end(run_steps(runtime, pipeline, id, &earlier), |it| it.outcome)
}

fn run_steps(
    runtime: &Arc<Runtime>,
    pipeline: &Pipeline,
    id: RunId,
    earlier: &[RunRecord],
) -> Result<PipelineReport> {
    let private = pipeline
        .graph
        .atomic
        .then(|| PrivateTip::open(runtime, pipeline, &id, earlier))
        .transpose()?;
    runtime.announce_start(&id);
    let mut report =
        schedule::run(runtime, pipeline, id, earlier, private.as_ref().map(|it| it.target()))?;
    if let Some(private) = private.filter(|_| report.outcome == Outcome::Landed) {
        let landing = private
            .land(runtime, pipeline, &report)
            .or_else(|error| error.report().cloned().ok_or(error))?;
        report.outcome = landing.outcome;
        report.landing = Some(landing);
    }
    // If this fails, those runs only stay in the inbox.
    let _ = summary::decide_superseded(&runtime.site, &report);
    Ok(report)
}

/// The runs that are still to be made.
pub(crate) fn plan_pipeline(runtime: &Runtime, pipeline: &Pipeline) -> Result<Vec<PlannedStep>> {
    check_pipeline(runtime, pipeline)?;
    let earlier = progress_of(runtime, pipeline)?.1.into_iter();
    let done: HashMap<_, _> =
        earlier.filter_map(|record| Some((record.pipeline_step?, record.report.outcome))).collect();
    let outcome = |step: &PlannedStep| done.get(&schedule::key(&step.id, step.item.as_ref()));
    let mut plan = pipeline.plan();
    let races: HashSet<_> =
        pipeline.graph.steps.iter().filter(|step| step.race).map(|step| &step.id).collect();
    let winners = plan
        .iter()
        .filter(|step| races.contains(&step.id) && outcome(step) == Some(&Outcome::Landed));
    let won: HashSet<_> = winners.map(|step| step.id.clone()).collect();
    plan.retain(|step| outcome(step).is_none() && !won.contains(&step.id));
    Ok(plan)
}

/// The pipeline's id, and its earlier runs whose work is still where it is now meant to go.
fn progress_of(runtime: &Runtime, pipeline: &Pipeline) -> Result<(RunId, Vec<RunRecord>)> {
    let Some(run) = &pipeline.resume else { return Ok((RunId::random(), Vec::new())) };
    let (id, site) = (find_pipeline(runtime, run)?, &runtime.site);
    if find_summary(site, id.as_str())?.is_some_and(|it| it.report.pick.is_some()) {
        return Err(Error::usage(format!("{id} is no pipeline, but the attempts of `--best-of`")));
    }
    let mut records = site.history.steps_of(&id)?;
    let undone = site.history.undone()?;
    records.retain(|RunRecord { report, checkout, .. }| {
        let is_private = report.land == Land::Branch && report.branch.is_none();
        schedule::succeeded(report)
            && is_private == pipeline.graph.atomic
            && *checkout == site.repo.work_tree.to_string_lossy()
            && !undone.contains_key(&report.run)
    });
    Ok((id, records))
}

fn find_pipeline(runtime: &Runtime, run: &str) -> Result<RunId> {
    let history = &runtime.site.history;
    let found =
        if run == "last" { history.last_pipeline() } else { history.pipeline_with_prefix(run) }?;
    if let Some(id) = found.filter(|_| !run.is_empty()) {
        return Ok(id);
    }
    let record = find_run(runtime, run).map_err(|error| match error {
        Error::Refused { .. } if run == "last" => Error::usage("no pipeline has run yet"),
        Error::Refused { message, .. } => Error::usage(message),
        error => error,
    })?;
    record.report.pipeline.ok_or_else(|| {
        Error::usage(format!("run {} was not part of a pipeline", record.report.run))
    })
}
