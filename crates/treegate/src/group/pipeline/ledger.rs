//! Which portions of a pipeline are ready, and what the end of one means for the others. It starts nothing.

use std::collections::VecDeque;
use std::sync::Arc;

use super::options::Pipeline;
use super::portion::Portion;
use super::report::PipelineStep;
use crate::cancel::CancelToken;
use crate::group::contest::Contest;
use crate::report::{Outcome, Pick, Tally};

/// A step may have so many runs alive, although only `jobs` of them have a worker at work.
const MAX_ALIVE: usize = 128;
const LOST_RACE: &str = "another variant won";

/// A step's position in the file, and a portion's among all that the step has had.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct PortionId {
    pub node: usize,
    number: usize,
}

pub(super) struct Ledger<'a> {
    pipeline: &'a Pipeline,
    nodes: Vec<Node>,
    ready: VecDeque<PortionId>,
    stop: CancelToken,
    /// The first failure that counts, and how many there have been.
    failure: Option<Outcome>,
    failures: usize,
    is_held: bool,
}

struct Node {
    portions: Vec<Portion>,
    /// The numbers of the portions that others have not replaced, in the order of their items.
    current: Vec<usize>,
    unfinished: usize,
    /// How many of the steps that it needs have yet to land.
    unmet: usize,
    race: Option<Arc<Contest>>,
    /// How many of its runs have landed since the last that had a conflict.
    landed: usize,
}

impl<'a> Ledger<'a> {
    /// `portions` gives those of each step.
    pub fn new(pipeline: &'a Pipeline, portions: impl Iterator<Item = Vec<Portion>>) -> Self {
        let graph = &pipeline.graph;
        let stop = pipeline.template.cancel.child();
        let node = |(node, portions): (usize, Vec<Portion>)| {
            let race =
                graph.steps[node].race.then(|| Contest::new(Pick::First, Outcome::Landed, &stop));
            if let Some(race) = race.as_ref().filter(|_| portions.iter().any(Portion::has_landed)) {
                race.over.cancel();
            }
            let current = (0..portions.len()).collect();
            let unfinished = portions.len();
            Node { portions, current, unfinished, unmet: graph.needs[node].len(), race, landed: 0 }
        };
        let nodes = portions.enumerate().map(node).collect();
        let ready = VecDeque::new();
        let mut ledger =
            Self { pipeline, nodes, ready, stop, failure: None, failures: 0, is_held: false };
        (0..graph.steps.len()).for_each(|node| ledger.start_if_met(node));
        ledger
    }

    pub fn portion(&mut self, id: PortionId) -> &mut Portion {
        &mut self.nodes[id.node].portions[id.number]
    }

    pub fn portions_of(&self, node: usize) -> impl Iterator<Item = &Portion> {
        self.nodes[node].current.iter().map(move |number| &self.nodes[node].portions[*number])
    }

    pub fn race(&self, node: usize) -> Option<&Arc<Contest>> {
        self.nodes[node].race.as_ref()
    }

    /// The token that ends the runs of a step.
    pub fn cancel_token(&self, node: usize) -> &CancelToken {
        self.race(node).map_or(&self.stop, |race| &race.over)
    }

    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// The next portion that may start, while so many runs are `alive` and so many of them are `working`.
    ///
    /// Runs that wait for their gates can share them, so a step whose items keep landing gets ever
    /// more of those. One that is going wrong never does.
    pub fn next(&mut self, alive: usize, working: usize) -> Option<PortionId> {
        let jobs = self.pipeline.jobs.get();
        let node = &self.nodes[self.ready.front()?.node];
        let room = if jobs == 1 { 1 } else { (jobs + 4 * node.landed).min(MAX_ALIVE).max(jobs) };
        let id = (alive < room && working < jobs).then(|| self.ready.pop_front()).flatten()?;
        if self.cancel_token(id.node).is_cancelled() {
            let why = if self.stop.is_cancelled() { self.why_stopped() } else { LOST_RACE.into() };
            self.portion(id).skipped.get_or_insert(why);
        }
        Some(id)
    }

    /// Puts `portions` in the place of one that has ended. They are the next to start.
    pub fn replace(&mut self, id: PortionId, portions: Vec<Portion>) {
        let node = &mut self.nodes[id.node];
        let numbers = node.portions.len()..node.portions.len() + portions.len();
        node.unfinished += portions.len() - 1;
        node.portions.extend(portions);
        if let Some(place) = node.current.iter().position(|it| *it == id.number) {
            node.current.splice(place..=place, numbers.clone());
        }
        numbers.rev().for_each(|number| self.ready.push_front(PortionId { number, ..id }));
    }

    /// Replaces a batch that has failed by its halves, and returns whether it has. In an atomic
    /// pipeline that is of no use, since the good items cannot land without the bad one.
    pub fn split(&mut self, id: PortionId) -> bool {
        let is_of_use = !self.pipeline.graph.atomic && !self.stop.is_cancelled();
        self.portion(id)
            .halves()
            .filter(|_| is_of_use)
            .map(|halves| self.replace(id, halves))
            .is_some()
    }

    /// Takes note of a portion's end. It returns true if that has let the step's dependants go on.
    pub fn finish(&mut self, id: PortionId) -> bool {
        let graph = &self.pipeline.graph;
        let step = &graph.steps[id.node];
        let node = &mut self.nodes[id.node];
        let portion = &node.portions[id.number];
        match portion.outcome().filter(|_| portion.skipped.is_none()) {
            Some(Outcome::Landed) => node.landed += 1,
            Some(Outcome::Conflict) => node.landed = 0,
            _ => {}
        }
        node.unfinished -= 1;
        let own_failure = portion.failure();
        let is_last = node.unfinished == 0;
        let portions = || self.portions_of(id.node).take(if is_last { usize::MAX } else { 0 });
        let is_excused = step.optional || step.race && portions().any(Portion::has_landed);
        let is_held = portions().any(|portion| portion.outcome() == Some(Outcome::Held));
        let any_failure = portions().find_map(Portion::failure);
        let failure = if step.race { any_failure.filter(|_| !is_held) } else { own_failure };
        if let Some(failure) = failure.filter(|_| !is_excused) {
            self.count(failure);
        }
        self.is_held |= is_held && !is_excused;
        let is_met = is_last
            && (is_excused || !is_held && any_failure.is_none())
            && !self.stop.is_cancelled();
        for &next in graph.dependants[id.node].iter().filter(|_| is_met) {
            self.nodes[next].unmet -= 1;
            self.start_if_met(next);
        }
        is_met
    }

    /// It counts items, and a step without any as one.
    pub fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        for (index, node) in self.nodes.iter().enumerate() {
            let is_won = node.race.is_some() && self.portions_of(index).any(Portion::has_landed);
            for portion in self.portions_of(index).filter(|portion| !is_won || portion.has_landed())
            {
                *match portion.outcome() {
                    Some(Outcome::Landed | Outcome::Unchanged) => &mut tally.done,
                    Some(Outcome::Held) => &mut tally.held,
                    None if self.pipeline.graph.steps[index].each.is_some()
                        && portion.items.is_empty()
                        && !portion.lists_items =>
                    {
                        continue;
                    }
                    None | Some(Outcome::Interrupted) => &mut tally.left,
                    Some(_) => &mut tally.failed,
                } += portion.items.len().max(1);
            }
        }
        tally
    }

    /// The pipeline's outcome, and its steps in the file's order.
    pub fn conclude(self) -> (Outcome, Vec<PipelineStep>) {
        let why = match self.stop.is_cancelled() {
            true => self.why_stopped(),
            false => "a step that it needs did not land".into(),
        };
        let mut steps = Vec::new();
        let mut has_landed = false;
        for (step, mut node) in self.pipeline.graph.steps.iter().zip(self.nodes) {
            let winner = node.portions.iter().position(Portion::has_landed);
            has_landed |= winner.is_some();
            for number in node.current {
                let mut portion = std::mem::take(&mut node.portions[number]);
                if step.race && winner.is_some_and(|it| it != number) {
                    (portion.lost_race, portion.skipped) = (true, Some(LOST_RACE.into()));
                } else if portion.report.is_none() {
                    portion.skipped.get_or_insert(why.clone());
                }
                steps.push(portion.into_step(step));
            }
        }
        let outcome = match self.failure {
            _ if self.pipeline.template.cancel.is_cancelled() => Outcome::Interrupted,
            Some(failure) => failure,
            None if self.is_held => Outcome::Held,
            None if has_landed => Outcome::Landed,
            None => Outcome::Unchanged,
        };
        (outcome, steps)
    }

    fn start_if_met(&mut self, node: usize) {
        if self.nodes[node].unmet == 0 {
            self.ready
                .extend(self.nodes[node].current.iter().map(|&number| PortionId { node, number }));
        }
    }

    fn count(&mut self, failure: Outcome) {
        self.failure.get_or_insert(failure);
        self.failures += usize::from(!self.stop.is_cancelled());
        if self.pipeline.fail_fast || self.has_too_many_failures() {
            self.stop.cancel();
        }
    }

    fn has_too_many_failures(&self) -> bool {
        self.pipeline.graph.max_failures.is_some_and(|max| self.failures >= max.max(1))
    }

    fn why_stopped(&self) -> String {
        match self.has_too_many_failures() {
            true => "the pipeline was stopped, because it reached `max_failures`".into(),
            false => "the pipeline was stopped".into(),
        }
    }
}
