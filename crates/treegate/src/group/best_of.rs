//! `--best-of`: one prompt, several attempts at once, and at most one landing.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::Serialize;

use super::contest::{Contest, Entry};
use super::live_group::Group;
use super::schedule::{self, Agenda, Ready};
use crate::agent::Agent;
use crate::error::{Error, Result};
use crate::ids::{RunId, StepId};
use crate::report::{Land, Outcome, Pick, Report, RunKind};
use crate::request::{Kind, Part, Prompt, Request, Step, Worker};
use crate::run::{NewRun, execute};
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
        report["kind"] = serde_json::json!(RunKind::BestOf);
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
    // No attempt begins unless all can.
    let config = runtime.approved_config()?;
    let mut assignments = Vec::new();
    for index in 0..*count {
        let agent = agents.iter().cycle().nth(index);
        let assignment = agent.into_iter().fold(prompt.clone(), Prompt::agent).after(None)?;
        Agent::choose(&config, assignment.agent.as_deref())?.accept_budget(step.options.budget)?;
        assignments.push(assignment);
    }

    let id = RunId::random();
    let cancel = step.cancel.child();
    // Whichever attempt has its base first, it is the whole that has started.
    let runtime = Runtime { starts_as: Some(id.clone()), ..Runtime::clone(runtime) };
    let mut group =
        Group::claim(runtime, &id, Request::new(Kind::BestOf, step.options.clone()), &cancel)?;
    group.record.report.pick = Some(*pick);
    let step = &group.aim(step);
    let goal = if group.record.report.land == Land::None { Outcome::Held } else { Outcome::Landed };
    let contest = Contest::new(*pick, goal, &cancel);
    let mut attempts =
        Attempts { contest: contest.clone(), waiting: VecDeque::new(), reports: BTreeMap::new() };
    for (index, assignment) in assignments.into_iter().enumerate() {
        let mut new = NewRun::new(Kind::Work(Worker::Agent(assignment)), step);
        new.request.options.name = StepId::new(&format!("{:.60}-{}", step.id(), index + 1));
        new.request.options.budget = step.options.budget.map(|it| it / *count as f64);
        new.request.group = Some(group.member(Part::Attempt(index)));
        new.caller.cancel = contest.over.clone();
        attempts.waiting.push_back((index, new, contest.enter()));
    }
    let make_all = |group: &mut Group| {
        schedule::run(group, &mut attempts)?;
        Ok(choose(&group.runtime, attempts.reports.into_values().collect(), &contest))
    };
    group.run(make_all, |it| it.chosen.outcome)
}

/// All of them start at once. Each is known by its place in the order.
struct Attempts {
    contest: Arc<Contest>,
    waiting: VecDeque<(usize, NewRun, Entry)>,
    reports: BTreeMap<usize, Report>,
}

impl Agenda<'static> for Attempts {
    type Id = usize;
    type Done = Result<Report>;

    fn next(
        &mut self,
        group: &Group,
        _: usize,
        _: usize,
    ) -> Result<Option<(usize, Ready<'static, Self::Done>)>> {
        let runtime = group.runtime.clone();
        let make = Box::new(move |new| execute(&runtime, new));
        Ok(self
            .waiting
            .pop_front()
            .map(|(index, new, entry)| (index, Ready { new, entry: Some(entry), make })))
    }

    fn ended(&mut self, index: usize, result: Self::Done) -> Result<()> {
        self.reports.insert(index, result.or_else(Error::into_report)?);
        Ok(())
    }

    fn stop(&self) {
        self.contest.over.cancel();
    }
}

fn choose(runtime: &Runtime, attempts: Vec<Report>, contest: &Contest) -> BestOfReport {
    let with = |outcome| attempts.iter().find(|it| it.outcome == outcome);
    let chosen = contest
        .winner()
        .and_then(|it| attempts.get(it))
        .or(with(Outcome::Held))
        // That one attempt changed nothing does not show that there was nothing to do.
        .or(attempts.iter().find(|it| it.outcome != Outcome::Unchanged))
        .unwrap_or(&attempts[0])
        .clone();
    // An attempt that has only answered is no question to the user, if another has done the work.
    let is_done = matches!(chosen.outcome, Outcome::Landed | Outcome::Held);
    let idle = attempts.iter().filter(|it| is_done && it.awaits_reply).map(|it| it.run.clone());
    let _ = runtime.site.history.decide(&Vec::from_iter(idle));
    // If this fails, `last` only means another attempt.
    let _ = runtime.site.history.make_latest(&chosen.run);
    BestOfReport { chosen, attempts }
}
