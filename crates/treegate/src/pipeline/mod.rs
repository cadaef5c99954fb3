//! Pipelines: a graph of steps, each started as soon as what it needs has landed.

mod atomic;
mod best_of;
mod definition;
mod earlier;
mod file;
mod items;
mod job;
mod key;
mod ledger;
mod schedule;
mod summary;
mod whole;

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use atomic::PrivateTip;
pub(crate) use best_of::run_best_of;
pub use best_of::{BestOf, BestOfReport};
use definition::Each;
use earlier::Earlier;
use file::Graph;
pub use file::pipeline_schema;
use job::Job;
use serde::Serialize;
use summary::Summary;
pub(crate) use summary::find_summary;
pub(crate) use whole::{change_of, undo};

use crate::agent::Agent;
use crate::cancel::CancelToken;
use crate::config::{Backend, Program, Source};
use crate::error::{Error, Result};

use crate::ids::RunId;
use crate::plan::{self, Selection};
use crate::pool::WorktreeRegistry;
use crate::report::{Land, Outcome, Report, Tally};
use crate::run::{Destination, RunSpec, Step, StopListener, WorkerOutput};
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
    /// If its items are not known yet: the glob or the command that will give them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub each: Option<String>,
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
    /// That of the first step that failed and was not optional; else `held`, `landed` or `unchanged`.
    pub outcome: Outcome,
    /// Whether its steps landed on a private tip, to reach the checkout together or not at all.
    pub atomic: bool,
    /// How many of its items are done, have failed, are held and are left.
    pub progress: Tally,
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
    /// The same, one by one. With `batch` there can be several, and `item` has a line for each.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<String>,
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

    /// How many workers may run at once. The default is the number of processors, and at least 4.
    /// With 1, each run also lands before the next begins.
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

    /// Whether remote gates run on this machine instead. They never do so unasked.
    pub fn local(self, local: bool) -> Self {
        Self { template: self.template.local(local), ..self }
    }

    /// Whether workers run inside the fence, where there is one. They do by default.
    pub fn fence(self, fence: bool) -> Self {
        Self { template: self.template.fence(fence), ..self }
    }

    /// Makes commits without running the repository's commit hooks.
    pub fn no_verify(self, no_verify: bool) -> Self {
        Self { template: self.template.no_verify(no_verify), ..self }
    }

    /// A token that stops every step.
    pub fn cancel_token(self, cancel: CancelToken) -> Self {
        Self { template: self.template.cancel_token(cancel), ..self }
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
        plan::select(config.gates(), &[], &[Selection::new(step.gates.names.clone(), None)], None)
            .and(step.scope().check(&runtime.site.repo.work_tree))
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
    let (earlier, land) = (Earlier::of(runtime, pipeline)?, pipeline.destination(runtime)?.land);
    let mut summary =
        Summary::begin(&runtime.site, &earlier.id, &pipeline.template.id, land, None)?;
    let mut pipeline = pipeline.clone().cancel_token(pipeline.template.cancel.child());
    pipeline.template.began = Some(runtime.site.repo.head()?);
    let pipeline = &pipeline;
    let _listener = StopListener::start(&runtime.site, &earlier.id, &pipeline.template.cancel);
    let runtime =
        &Arc::new(Runtime { private_build: Some(Arc::default()), ..Runtime::clone(runtime) });
    let result = run_steps(runtime, pipeline, &earlier, &mut summary);
    summary.end(result, |it| it.outcome)
}

fn run_steps(
    runtime: &Arc<Runtime>,
    pipeline: &Pipeline,
    earlier: &Earlier,
    summary: &mut Summary<'_>,
) -> Result<PipelineReport> {
    let open = || PrivateTip::open(runtime, pipeline, &earlier.id, &earlier.reports);
    let private = pipeline.graph.atomic.then(open).transpose()?;
    runtime.announce_start(&earlier.id);
    let mut report = schedule::run(
        runtime,
        pipeline,
        (earlier, summary),
        private.as_ref().map(|it| it.target()),
    )?;
    if let Some(private) = private.filter(|_| report.outcome == Outcome::Landed) {
        earlier.require_all_in(&report)?;
        if earlier.is_whole_landed && report.steps.iter().all(|it| it.skipped.is_some()) {
            return Ok(PipelineReport { outcome: Outcome::Unchanged, ..report });
        }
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

/// The runs that are still to be made. The items of a step are known only if no command is needed
/// to find them, and no other step can change them.
pub(crate) fn plan_pipeline(runtime: &Runtime, pipeline: &Pipeline) -> Result<Vec<PlannedStep>> {
    check_pipeline(runtime, pipeline)?;
    let (earlier, target) =
        (Earlier::of(runtime, pipeline)?, pipeline.destination(runtime)?.target);
    let mut plan = Vec::new();
    for (step, level) in pipeline.graph.steps.iter().zip(&pipeline.graph.levels) {
        let items = match (items::known(runtime, &earlier.id, step)?, &step.each) {
            (None, Some(Each::Glob(glob))) if step.needs.is_empty() => {
                Some(items::matching(runtime, glob, &target, &pipeline.template.cancel)?)
            }
            (items, _) => items,
        };
        let jobs = Job::all(step, items, &earlier);
        let is_won = step.race && jobs.iter().any(Job::has_landed);
        plan.extend(jobs.iter().filter(|job| job.skipped.is_none() && !is_won).map(|job| {
            let item = job.item();
            PlannedStep {
                id: step.id.clone(),
                run: step
                    .run
                    .as_ref()
                    .map(Program::text)
                    .or(step.prompt_for(item.as_ref()))
                    .unwrap_or_default(),
                item,
                each: step.each.as_ref().filter(|_| job.lists_items).map(Each::text),
                needs: step.needs.clone(),
                level: *level,
            }
        }));
    }
    Ok(plan)
}
