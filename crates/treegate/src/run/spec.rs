//! The request for a run: the caller's step, and what treegate itself adds to it.

use std::ffi::OsString;
use std::path::PathBuf;

use super::Step;
use super::carry::{Earlier, Resolver};
use super::contest::Entry;
use crate::history::{Assignment, Handover, Target, Task};
use crate::ids::RunId;
use crate::path::RepoPath;
use crate::plan::{Selection, Waiver};
use crate::pool::WorktreeRegistry;
use crate::report::Land;
use crate::runtime::Runtime;

const AGENT_RETRIES: u32 = 2;

pub(crate) struct RunSpec {
    pub step: Step,
    /// The value of `each` that the change is for.
    pub item: Option<String>,
    /// For the whole of an atomic pipeline: the gates and the item of each of its steps. They take
    /// the place of `item` and of the step's `only`.
    pub selections: Vec<Selection>,
    /// The run or the pipeline that it takes back.
    pub undoes: Option<RunId>,
    /// The runs of that pipeline.
    pub undoes_runs: Vec<RunId>,
    /// The reasons of the holds that the user has released.
    pub reviewed: Vec<String>,
    pub handover: Option<Handover>,
    /// True for a step of an atomic pipeline whose gates judge only the whole.
    pub is_gated_at_end: bool,
    /// True if the worker is there only for its output.
    pub lands_nothing: bool,
    /// The run that it continues or applies.
    pub parent: Option<RunId>,
    /// The run that leaves the inbox once this one has its work.
    pub decides: Option<RunId>,
    /// True if it applies only some paths of its parent's work.
    pub is_part: bool,
    /// What its worker goes on from.
    pub earlier: Option<Earlier>,
    /// What `continue` is to do by default.
    pub task: Option<Task>,
    /// Where its command starts, if not where the user stood.
    pub subfolder: Option<PathBuf>,
    /// Whether its worker counts towards `max_workers`.
    pub takes_a_seat: bool,
    pub pipeline: Option<InPipeline>,
    /// True for a check that is to use no warm state.
    pub is_cold: bool,
    /// What the user should know about the request.
    pub warnings: Vec<String>,
    /// It is asked, once the work is saved, whether that is to be gated and landed. It is told
    /// whether the worker has left its files as it found them.
    pub confirm: Option<Box<dyn Fn(bool) -> bool + Send + Sync>>,
}

/// A run's place in a pipeline.
pub(crate) struct InPipeline {
    pub id: RunId,
    /// The step's exact name there. It is empty for the landing of an atomic pipeline.
    pub step: String,
    pub optional: bool,
    pub registry: WorktreeRegistry,
    /// Where the steps of an atomic pipeline land.
    pub private_tip: Option<Target>,
    /// Its part in a race, or among the attempts of `--best-of`.
    pub contest: Option<Entry>,
    /// It is called once the worker will not run again.
    pub has_worked: Option<Box<dyn Fn() + Send + Sync>>,
}

impl RunSpec {
    pub fn new(step: Step) -> Self {
        let (item, selections, undoes, pipeline, warnings) = Default::default();
        let (parent, decides, earlier, task, subfolder) = Default::default();
        let (undoes_runs, reviewed, handover) = Default::default();
        Self {
            undoes_runs,
            reviewed,
            handover,
            is_gated_at_end: false,
            lands_nothing: false,
            step,
            item,
            selections,
            undoes,
            parent,
            decides,
            earlier,
            task,
            subfolder,
            is_part: false,
            is_cold: false,
            takes_a_seat: true,
            pipeline,
            warnings,
            confirm: None,
        }
    }

    /// The same request, with the command `argv` and its options on record.
    pub fn of_command(self, runtime: &Runtime, argv: &[OsString]) -> Self {
        let Step {
            only,
            keep_going,
            timeout,
            retries,
            require_changes,
            sandbox,
            fence,
            confine,
            env,
            ..
        } = self.step.clone();
        let task = Task {
            command: argv.iter().map(Into::into).collect(),
            assignment: None,
            message: self
                .step
                .message
                .clone()
                .filter(|_| self.pipeline.as_ref().is_none_or(|it| it.contest.is_some())),
            subfolder: RepoPath::from_path(self.subfolder.as_ref().unwrap_or(&runtime.subfolder)),
            env: if self.pipeline.is_some() { env } else { Vec::new() },
            only,
            keep_going,
            timeout,
            retries,
            require_changes,
            sandbox,
            fence,
            confine,
        };
        Self { task: Some(task), ..self }
    }

    /// The same request, with an agent's `assignment` and its options on record.
    pub fn of_assignment(mut self, runtime: &Runtime, assignment: Assignment) -> Self {
        self.step.retries.get_or_insert(AGENT_RETRIES);
        self = self.of_command(runtime, &[]);
        self.task = self.task.map(|task| Task { assignment: Some(assignment), ..task });
        self
    }

    pub(super) fn resolved_by(self, resolver: Resolver) -> Self {
        Self { earlier: self.earlier.map(|it| Earlier { resolver, ..it }), ..self }
    }

    pub(super) fn assignment(&self) -> Option<&Assignment> {
        self.task.as_ref()?.assignment.as_ref()
    }

    /// The same request, with nowhere to land.
    pub(super) fn held(self) -> Self {
        Self { step: Step { land: Some(Land::None), branch: None, ..self.step }, ..self }
    }

    pub(super) fn selections(&self) -> Vec<Selection> {
        let of = |item| Selection::new(self.step.only.clone(), item);
        match self.handover.as_ref().map(|it| &it.items[..]) {
            _ if !self.selections.is_empty() => self.selections.clone(),
            // A gate that asks for the item judges one at a time.
            Some(batch @ [_, _, ..]) => batch.iter().cloned().map(Some).map(of).collect(),
            _ => vec![of(self.item.clone())],
        }
    }

    pub(super) fn waiver(&self) -> Option<Waiver> {
        let waiver = if self.undoes.is_some() { Waiver::Undo } else { Waiver::SwitchedOff };
        self.step.no_gates.then_some(waiver).or(self.is_gated_at_end.then_some(Waiver::GatedAtEnd))
    }

    pub(super) fn private_tip(&self) -> Option<&Target> {
        self.pipeline.as_ref()?.private_tip.as_ref()
    }
}
