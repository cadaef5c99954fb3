//! A pipeline's agenda: the request for each portion that the ledger has ready, and what its end leads to.

use std::collections::HashMap;
use std::sync::Arc;

use super::atomic::PrivateTip;
use super::items;
use super::ledger::{Ledger, PortionId};
use super::options::Pipeline;
use super::portion::Portion;
use super::report::PipelineReport;
use super::resumed::Resumed;
use crate::error::{Context, Error, Result};
use crate::fs;
use crate::group::contest::Contest;
use crate::group::live_group::Group;
use crate::group::schedule::{Agenda, Ready};
use crate::history::Target;
use crate::pool::WorktreeRegistry;
use crate::report::{Report, RunKind, Tally};
use crate::request::{Assignment, Handover, Kind, Member, Part, Words, Worker};
use crate::run::{NewRun, execute};
use crate::runtime::Runtime;

pub(super) struct Steps<'a> {
    runtime: &'a Arc<Runtime>,
    pipeline: &'a Pipeline,
    resumed: &'a Resumed,
    ledger: Ledger<'a>,
    worktrees: WorktreeRegistry,
    private: Option<&'a PrivateTip>,
    /// What its steps land on.
    target: Target,
    /// For each step that is over, whether it has written any output.
    has_output: HashMap<usize, bool>,
}

pub(super) enum Done {
    Ran(Box<Result<Report>>),
    Listed(Box<Result<Vec<String>>>),
}

impl<'a> Agenda<'a> for Steps<'a> {
    type Id = PortionId;
    type Done = Done;

    fn next(
        &mut self,
        group: &Group,
        alive: usize,
        working: usize,
    ) -> Result<Option<(PortionId, Ready<'a, Done>)>> {
        while let Some(id) = self.ledger.next(alive, working) {
            if self.ledger.portion(id).skipped.is_none() {
                return self.ready(group, id).map(|ready| Some((id, ready)));
            }
            self.finish(id)?;
        }
        Ok(None)
    }

    fn ended(&mut self, id: PortionId, done: Done) -> Result<()> {
        match done {
            Done::Ran(result) => self.ran(id, *result),
            Done::Listed(result) => self.listed(id, *result),
        }
    }

    fn stop(&self) {
        self.ledger.stop();
    }

    fn progress(&self) -> Option<Tally> {
        Some(self.ledger.tally())
    }
}

impl<'a> Steps<'a> {
    pub fn new(
        runtime: &'a Arc<Runtime>,
        pipeline: &'a Pipeline,
        resumed: &'a Resumed,
        private: Option<&'a PrivateTip>,
    ) -> Result<Self> {
        let target = match private {
            Some(private) => private.target(),
            None => pipeline.destination(runtime)?.target,
        };
        fs::own_dir(&runtime.site.pipeline_data(&resumed.id))?;
        let mut portions = Vec::new();
        for step in &pipeline.graph.steps {
            portions.push(Portion::all(step, items::known(runtime, &resumed.id, step)?, resumed));
        }
        let ledger = Ledger::new(pipeline, portions.into_iter());
        let worktrees = WorktreeRegistry::default();
        Ok(Self {
            runtime,
            pipeline,
            resumed,
            ledger,
            worktrees,
            private,
            target,
            has_output: HashMap::new(),
        })
    }

    pub fn into_report(self) -> PipelineReport {
        let progress = self.ledger.tally();
        let (outcome, steps) = self.ledger.conclude();
        PipelineReport {
            run: self.resumed.id.clone(),
            kind: RunKind::Pipeline,
            outcome,
            atomic: self.pipeline.graph.atomic,
            progress,
            steps,
            landing: None,
            worktrees: self.worktrees,
        }
    }

    fn ready(&mut self, group: &Group, id: PortionId) -> Result<Ready<'a, Done>> {
        let Self { runtime, pipeline, resumed, .. } = *self;
        let step = &pipeline.graph.steps[id.node];
        let portion = self.ledger.portion(id);
        if portion.lists_items {
            let part = Part::Items { id: step.id.clone(), is_optional: step.optional };
            // `items` gives it a worker, if it takes one to find them.
            let mut new =
                self.request(group.member(part), id, Worker::Caller, &format!("{}-each", step.id));
            new.request.options.no_gates = true;
            let target = self.target.clone();
            let make = move |new| {
                Done::Listed(items::work_out(runtime, (&resumed.id, &target), step, new).into())
            };
            return Ok(Ready { new, entry: None, make: Box::new(make) });
        }

        let name = match &portion.items[..] {
            [] => step.id.clone(),
            [item] => format!("{}-{item}", step.id),
            [first, rest @ ..] => format!("{}-{first} and {} more", step.id, rest.len()),
        };
        let worker = match step.prompt_for(portion.item().as_ref()) {
            Some(prompt) => Worker::Agent(Assignment::new(step.agent.clone(), prompt)),
            None => Worker::Command(Words::new(step.run.iter().flat_map(|it| it.argv()))?),
        };
        let part = Part::Step {
            id: step.id.clone(),
            is_optional: step.optional,
            is_gated_at_end: step.gates.are_at_end,
        };
        let mut new = self.request(group.member(part), id, worker, &name);
        // An agent's summary is its message.
        new.request.options.message = step.run.is_some().then_some(name);
        let entry = self.ledger.race(id.node).map(Contest::enter);
        Ok(Ready { new, entry, make: Box::new(move |new| Done::Ran(execute(runtime, new).into())) })
    }

    fn request(&mut self, mut member: Member, id: PortionId, worker: Worker, name: &str) -> NewRun {
        let graph = &self.pipeline.graph;
        let step = &graph.steps[id.node];
        // A step that is further back is an input only if it has something to say.
        let is_input = |node: &usize| {
            graph.needs[id.node].contains(node) || self.has_output.get(node) == Some(&true)
        };
        let inputs = graph.before(id.node).into_iter().filter(is_input);
        let inputs = inputs.map(|it| graph.steps[it].file_name()).collect();
        let items = self.ledger.portion(id).items.clone();

        let mut new = NewRun::new(Kind::Work(worker), &self.pipeline.template);
        let options = &mut new.request.options;
        options.name = name.into();
        options.only.clone_from(&step.gates.names);
        options.timeout = step.timeout;
        options.retries = step.retries;
        options.confine = step.confine;
        options.scope = step.scope();
        options.variables = step.env.clone().into_iter().collect();
        options.handover = Some(Handover { pipeline: member.id.clone(), items, inputs });
        member.private_start = self.private.map(|it| it.start.clone());
        new.request.group = Some(member);
        new.caller.cancel = self.ledger.cancel_token(id.node).clone();
        new.caller.worktrees = Some(self.worktrees.clone());
        new
    }

    /// It fails if the request was refused, as every other portion's would be.
    fn ran(&mut self, id: PortionId, result: Result<Report>) -> Result<()> {
        let report = result.or_else(Error::into_report)?;
        let run = [self.ledger.portion(id).report.insert(report).run.clone()];
        if self.ledger.split(id) { self.runtime.site.history.decide(&run) } else { self.finish(id) }
    }

    fn listed(&mut self, id: PortionId, result: Result<Vec<String>>) -> Result<()> {
        match result {
            Ok(items) => {
                let step = &self.pipeline.graph.steps[id.node];
                self.ledger.replace(id, Portion::all(step, Some(items), self.resumed));
                Ok(())
            }
            Err(error) if error.report().is_some() => self.ran(id, Err(error)),
            Err(error) => {
                let portion = self.ledger.portion(id);
                portion.is_broken = !matches!(error, Error::Interrupted { .. });
                portion.skipped = Some(error.to_string());
                self.finish(id)
            }
        }
    }

    /// Once a step is over, the outputs of its runs are joined for those that need it.
    fn finish(&mut self, id: PortionId) -> Result<()> {
        let graph = &self.pipeline.graph;
        let site = &self.runtime.site;
        if !self.ledger.finish(id) || graph.dependants[id.node].is_empty() {
            return Ok(());
        }
        let path = site.pipeline_output(&self.resumed.id, &graph.steps[id.node].file_name());
        let mut joined = std::fs::File::create(&path).at("create", &path)?;
        let mut size = 0;
        let runs = self
            .ledger
            .portions_of(id.node)
            .flat_map(|portion| &portion.report)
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
