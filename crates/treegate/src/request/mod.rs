//! What a run is asked to do. A [`Request`] is stored whole with its run, and later runs start from it.

mod conversation;
mod kind;
mod member;
mod options;
mod prompt;
mod step;
mod talk;
mod worker;

use serde::{Deserialize, Serialize};

pub(crate) use conversation::{Assignment, Conversation, ConversationId, Usage};
pub(crate) use kind::{Kind, Undone};
pub(crate) use member::{Member, Part};
pub(crate) use options::{Handover, Leak, Options, Sequel};
pub use prompt::Prompt;
pub use step::{Step, WorkerOutput};
pub use talk::Talk;
pub(crate) use worker::{Words, Worker};

use crate::error::{Error, Result};
use crate::ids::{CommitId, RunId};
use crate::plan::{Selection, Waiver};

const AGENT_RETRIES: u32 = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Request {
    pub kind: Kind,
    pub options: Options,
    pub parent: Option<Parent>,
    pub group: Option<Member>,
}

/// The run that this one continues or applies. What is needed of it is copied, since it may be pruned first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Parent {
    pub run: RunId,
    /// Its [`task`](Request::task), if this run has none of its own.
    pub task: Option<Box<Task>>,
    /// What its work takes back.
    pub undoes: Option<Undone>,
}

/// A worker that can run again, with the options that it had.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Task {
    pub worker: Worker,
    pub options: Options,
}

impl Request {
    pub fn new(kind: Kind, options: Options) -> Self {
        Self { kind, options, parent: None, group: None }
    }

    pub fn worker(&self) -> Option<&Worker> {
        match &self.kind {
            Kind::Work(worker) => Some(worker),
            _ => None,
        }
    }

    /// What `continue` does by default: the run's own command or agent, or else the latest before it.
    pub fn task(&self) -> Option<Task> {
        let Some(worker) = self.worker().filter(|it| it.can_run_again()) else {
            return self.parent.as_ref()?.task.as_deref().cloned();
        };
        let mut options = self.options.clone();
        // That is only the step's name.
        options.message.take_if(|_| matches!(self.part(), Some(Part::Step { .. })));
        Some(Task { worker: worker.clone(), options })
    }

    /// The assignment of the [task](Self::task), if that is an agent's.
    pub fn task_assignment(&self) -> Option<Assignment> {
        self.task()?.worker.assignment().cloned()
    }

    /// What its own worker is asked, if that is an agent.
    pub fn assignment(&self) -> Option<&Assignment> {
        self.worker()?.assignment()
    }

    pub fn assignment_mut(&mut self) -> Option<&mut Assignment> {
        match &mut self.kind {
            Kind::Work(Worker::Agent(assignment)) => Some(assignment),
            _ => None,
        }
    }

    pub fn retries(&self) -> u32 {
        let usual = if self.assignment().is_some() { AGENT_RETRIES } else { 0 };
        self.options.retries.unwrap_or(usual)
    }

    /// What its agent may cost yet, once it has had this `cost` in this run. It fails if that is nothing.
    pub fn budget_left(&self, cost: f64) -> Result<Option<f64>> {
        let spent = self.options.spent_before + cost;
        match self.options.budget.filter(|_| self.assignment().is_some()) {
            Some(budget) if spent >= budget => {
                Err(Error::OverBudget { budget, spent, report: None })
            }
            budget => Ok(budget.map(|it| it - spent)),
        }
    }

    pub fn undoes(&self) -> Option<&Undone> {
        match &self.kind {
            Kind::Undo(undone) => Some(undone),
            _ => self.parent.as_ref()?.undoes.as_ref(),
        }
    }

    /// Whether its change takes a landing back, and no worker has a say in it. Like `git revert`, that
    /// is put to no fixer and no commit hook.
    pub fn only_reverts(&self) -> bool {
        self.undoes().is_some() && self.worker().is_none()
    }

    pub fn part(&self) -> Option<&Part> {
        self.group.as_ref().map(|member| &member.part)
    }

    /// Where the private tip began, if the run is a step of an atomic pipeline.
    pub fn private_start(&self) -> Option<&CommitId> {
        self.group.as_ref()?.private_start.as_ref()
    }

    /// The value of `TREEGATE_ITEM`: a line for each item.
    pub fn item(&self) -> Option<String> {
        let items = &self.options.handover.as_ref()?.items;
        (!items.is_empty()).then(|| items.join("\n"))
    }

    /// One for each gate plan. A gate that asks for the item judges one at a time.
    pub fn selections(&self) -> Vec<Selection> {
        let Options { selections, only, handover, .. } = &self.options;
        let items = handover.as_ref().map_or(&[][..], |it| &it.items);
        match items {
            _ if !selections.is_empty() => selections.clone(),
            [] => vec![Selection::new(only.clone(), None)],
            _ => {
                items.iter().map(|item| Selection::new(only.clone(), Some(item.clone()))).collect()
            }
        }
    }

    pub fn waiver(&self) -> Option<Waiver> {
        match self.part() {
            _ if self.options.no_gates && self.undoes().is_some() => Some(Waiver::Undo),
            _ if self.options.no_gates => Some(Waiver::SwitchedOff),
            Some(Part::Step { is_gated_at_end: true, .. }) => Some(Waiver::GatedAtEnd),
            _ => None,
        }
    }
}
