//! Starting each job that the ledger has ready, in a thread of its own.
//!
//! A job's leases belong to its thread, so however that ends, they are released: each by itself,
//! and never another run's.

use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, mpsc};

use super::definition::Definition;
use super::earlier::Earlier;
use super::job::Job;
use super::key::Key;
use super::ledger::{JobId, Ledger};
use super::summary::Summary;
use super::{Pipeline, PipelineReport, items};
use crate::config::Program;
use crate::error::{Context, Error, Result};
use crate::event::{Emit, EventKind};
use crate::fs;
use crate::history::{Assignment, Handover, Target};
use crate::pool::WorktreeRegistry;
use crate::report::Report;
use crate::run::{Contest, InPipeline, RunSpec, Step, Worker, execute};
use crate::runtime::Runtime;

struct Schedule<'a> {
    runtime: &'a Arc<Runtime>,
    pipeline: &'a Pipeline,
    earlier: &'a Earlier,
    ledger: Ledger<'a>,
    worktrees: WorktreeRegistry,
    private_tip: Option<Target>,
    /// For each step that is over, whether it has written any output.
    has_output: HashMap<usize, bool>,
}

enum News {
    /// The job's worker will not run again.
    Worked,
    Ran(Box<Result<Report>>),
    Listed(Box<Result<Vec<String>>>),
    Panicked(Box<dyn std::any::Any + Send>),
}

pub(super) fn run(
    runtime: &Arc<Runtime>,
    pipeline: &Pipeline,
    (earlier, summary): (&Earlier, &mut Summary<'_>),
    private_tip: Option<Target>,
) -> Result<PipelineReport> {
    let (id, steps) = (&earlier.id, &pipeline.graph.steps);
    let target = &private_tip
        .clone()
        .map_or_else(|| pipeline.destination(runtime).map(|it| it.target), Ok)?;
    fs::own_dir(&runtime.site.pipeline_data(id))?;
    let jobs = steps.iter().map(|it| Ok(Job::all(it, items::known(runtime, id, it)?, earlier)));
    let jobs = jobs.collect::<Result<Vec<_>>>()?.into_iter();
    let (ledger, (worktrees, has_output)) = (Ledger::new(pipeline, jobs), Default::default());
    let mut schedule =
        Schedule { runtime, pipeline, earlier, ledger, worktrees, private_tip, has_output };

    let (send, receive) = mpsc::channel();
    let (mut alive, mut working, mut error, mut panic) = (0, HashSet::new(), None, None);
    std::thread::scope(|scope| {
        loop {
            while let Some(job) = schedule.ledger.next(alive, working.len()) {
                if schedule.ledger.job(job).skipped.is_some() {
                    error = error
                        .take()
                        .or(schedule.finish(job).inspect_err(|_| schedule.ledger.stop()).err());
                    continue;
                }
                let (send, tell) = (send.clone(), send.clone());
                let spec = schedule.spec(job, Box::new(move || _ = tell.send((job, News::Worked))));
                (alive, _) = (alive + 1, working.insert(job));
                let work = move || match spec.lands_nothing {
                    true => News::Listed(
                        items::work_out(runtime, (id, target), &steps[job.node], spec).into(),
                    ),
                    false => News::Ran(run_job(runtime, &steps[job.node], spec).into()),
                };
                scope.spawn(move || {
                    _ = send.send((
                        job,
                        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(News::Panicked),
                    ))
                });
            }
            let tally = schedule.ledger.tally();
            if summary.note_progress(tally) {
                runtime.emit(EventKind::Tally { tally });
            }
            let Some((job, news)) = (alive > 0).then(|| receive.recv().ok()).flatten() else {
                break;
            };
            working.remove(&job);
            let noted = match news {
                News::Worked => continue,
                News::Ran(result) => schedule.ran(job, *result),
                News::Listed(result) => schedule.listed(job, *result),
                News::Panicked(payload) => {
                    panic = Some(payload);
                    Ok(())
                }
            };
            (alive, error) = (alive - 1, error.take().or(noted.err()));
            if error.is_some() || panic.is_some() {
                schedule.ledger.stop();
            }
        }
    });
    if let Some(payload) = panic {
        resume_unwind(payload);
    }
    let Schedule { ledger, worktrees, .. } = schedule;
    let (progress, (outcome, steps), atomic) =
        (ledger.tally(), ledger.conclude(), pipeline.graph.atomic);
    let report = PipelineReport {
        run: id.clone(),
        outcome,
        atomic,
        progress,
        steps,
        landing: None,
        worktrees,
    };
    error.map_or(Ok(report), Err)
}

fn run_job(runtime: &Arc<Runtime>, step: &Definition, spec: RunSpec) -> Result<Report> {
    let argv = step.run.as_ref().map(Program::argv).unwrap_or_default();
    let spec = match step.prompt_for(spec.item.as_ref()) {
        Some(prompt) => spec.of_assignment(runtime, Assignment::new(step.agent.clone(), prompt)),
        None => spec.of_command(runtime, &argv),
    };
    execute(runtime, spec, Worker::of(&argv))
}

impl Schedule<'_> {
    /// The request for a job's run.
    fn spec(&mut self, id: JobId, has_worked: Box<dyn Fn() + Send + Sync>) -> RunSpec {
        let (graph, job) = (&self.pipeline.graph, self.ledger.job(id));
        let (step, item, items, lists) =
            (&graph.steps[id.node], job.item(), job.items.clone(), job.lists_items);
        let name = match &items[..] {
            _ if lists => format!("{}-each", step.id),
            [] => step.id.clone(),
            [item] => format!("{}-{item}", step.id),
            [first, rest @ ..] => format!("{}-{first} and {} more", step.id, rest.len()),
        };
        // A step that is further back is an input only if it has something to say.
        let is_input = |node: &usize| {
            graph.needs[id.node].contains(node) || self.has_output.get(node) == Some(&true)
        };
        let inputs = graph
            .before(id.node)
            .into_iter()
            .filter(is_input)
            .map(|it| graph.steps[it].file_name());
        let pipeline = InPipeline {
            id: self.earlier.id.clone(),
            step: if lists { format!("items of {}", step.id) } else { Key::text(&step.id, &items) },
            optional: step.optional,
            registry: self.worktrees.clone(),
            private_tip: self.private_tip.clone(),
            contest: self.ledger.race(id.node).filter(|_| !lists).map(Contest::enter),
            has_worked: Some(has_worked),
        };
        let request = Step {
            id: name.as_str().into(),
            only: step.gates.names.clone(),
            no_gates: lists,
            timeout: step.timeout,
            retries: step.retries,
            confine: step.confine,
            scope: step.scope(),
            env: step.env.clone().into_iter().collect(),
            // An agent's summary is its message.
            message: step.run.is_some().then_some(name),
            cancel: self.ledger.cancel_token(id.node).clone(),
            ..self.pipeline.template.clone()
        };
        RunSpec {
            item,
            handover: Some(Handover {
                pipeline: pipeline.id.clone(),
                items,
                inputs: inputs.collect(),
            }),
            pipeline: Some(pipeline),
            is_gated_at_end: step.gates.are_at_end,
            lands_nothing: lists,
            ..RunSpec::new(request)
        }
    }

    /// It fails if the request was refused, as every other job's would be.
    fn ran(&mut self, id: JobId, result: Result<Report>) -> Result<()> {
        let report = result.or_else(|it| it.report().cloned().ok_or(it))?;
        let run = [self.ledger.job(id).report.insert(report).run.clone()];
        if self.ledger.split(id) { self.runtime.site.history.decide(&run) } else { self.finish(id) }
    }

    fn listed(&mut self, id: JobId, result: Result<Vec<String>>) -> Result<()> {
        match result {
            Ok(items) => {
                let step = &self.pipeline.graph.steps[id.node];
                self.ledger.replace(id, Job::all(step, Some(items), self.earlier));
                Ok(())
            }
            Err(error) if error.report().is_some() => self.ran(id, Err(error)),
            Err(error) => {
                let job = self.ledger.job(id);
                job.is_broken = !matches!(error, Error::Interrupted { .. });
                job.skipped = Some(error.to_string());
                self.finish(id)
            }
        }
    }

    /// Once a step is over, the outputs of its runs are joined for those that need it.
    fn finish(&mut self, id: JobId) -> Result<()> {
        let (graph, site) = (&self.pipeline.graph, &self.runtime.site);
        if !self.ledger.finish(id) || graph.dependants[id.node].is_empty() {
            return Ok(());
        }
        let path = site.pipeline_output(&self.earlier.id, &graph.steps[id.node].file_name());
        let (mut joined, mut size) = (std::fs::File::create(&path).at("create", &path)?, 0);
        let runs = self
            .ledger
            .jobs_of(id.node)
            .flat_map(|job| &job.report)
            .filter(|it| it.has_succeeded());
        for report in runs {
            // A run that applies held work has had no worker of its own.
            let parent = |it: &Report| Some(site.history.record(it.parent.as_ref()?).ok()??.report);
            let mut line = std::iter::successors(Some(report.clone()), parent);
            if let Some(mut file) =
                line.find_map(|it| std::fs::File::open(site.step_output(&it.run)).ok())
            {
                size += std::io::copy(&mut file, &mut joined).at("write", &path)?;
            }
        }
        self.has_output.insert(id.node, size > 0);
        Ok(())
    }
}
