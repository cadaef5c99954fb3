//! A request's options, and which of them a later run keeps.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::{Backend, Gate, RunScope};
use crate::error::{Error, Result};
use crate::ids::{ObjectId, RunId, StepId};
use crate::path::RepoPath;
use crate::plan::Selection;
use crate::report::Land;

/// [`Step`](super::Step) says what most of them mean. A field that an older record lacks has its default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Options {
    pub name: StepId,
    pub gates: Vec<OwnGate>,
    pub only: Vec<String>,
    pub no_gates: bool,
    pub no_guard: bool,
    pub no_verify: bool,
    pub keep_going: bool,
    pub sandbox: Option<Backend>,
    pub local: bool,
    /// For the whole of an atomic pipeline: the gates and the item of each of its steps, in place of `only`.
    pub selections: Vec<Selection>,

    pub scope: RunScope,
    pub allow_protected: bool,
    /// The reasons of the holds that the user has released.
    pub reviewed: Vec<String>,
    /// Whether any of its work is an agent's.
    pub by_agent: bool,
    /// The secrets that were found in its work. A later run may not be given them, and must still know them.
    pub leaks: Vec<Leak>,
    /// What `--allow-host` adds to `hosts`.
    pub hosts: Vec<String>,

    pub land: Option<Land>,
    pub branch: Option<String>,
    pub message: Option<String>,
    /// For a pull request: the branch of the remote that it is for.
    pub base: Option<String>,
    pub draft: bool,
    /// The checks, comments and conflicts of a pull request that the run is to answer.
    pub heard: Vec<String>,

    pub from: Option<String>,
    pub after: Vec<RunId>,
    /// In US dollars, as is the next.
    pub budget: Option<f64>,
    /// What the runs that this one continues have cost.
    pub spent_before: f64,
    /// Where the worker starts. It is `None` until the run is frozen, if that is where the user stands.
    pub subfolder: Option<RepoPath>,
    pub timeout: Option<Duration>,
    pub retries: Option<u32>,
    pub require_changes: bool,
    pub no_fence: bool,
    pub confine: Option<bool>,
    /// The worker's variables from a pipeline's file.
    pub variables: Vec<(String, String)>,
    /// Those from the library's caller. They may be secrets, so they are not stored.
    #[serde(skip)]
    pub env: Vec<(String, String)>,
    pub handover: Option<Handover>,
}

/// A gate that the request adds to the configured ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum OwnGate {
    Known(Box<Gate>),
    /// A later treegate has given it a key that this one does not know. That must not hide the run,
    /// but running the gate without the key could pass a bad change.
    Unknown(serde_json::Value),
}

/// Where a secret stands in a run's work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Leak {
    pub blob: ObjectId,
    pub bytes: Range<usize>,
    pub origin: String,
}

/// What a pipeline gives the worker of one of its runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Handover {
    pub pipeline: RunId,
    pub items: Vec<String>,
    /// The names of the earlier steps' outputs that it can read.
    pub inputs: Vec<String>,
}

/// How a run goes on from an earlier one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sequel {
    /// With no worker, or with the library's caller as the worker.
    WorkAlone,
    InShell,
    /// With the same command or agent.
    SameWorker,
    /// With another command, or with an agent in place of a command.
    OtherWorker,
    CommandAfterAgent,
}

impl Options {
    /// A gate that cannot be run is an error, unless no gate is to run.
    pub fn own_gates(&self) -> Result<Vec<Gate>> {
        let mut gates = Vec::new();
        for gate in &self.gates {
            match gate {
                OwnGate::Known(gate) => gates.push(Gate::clone(gate)),
                OwnGate::Unknown(_) if self.no_gates => {}
                OwnGate::Unknown(stored) => gates.push(Gate::deserialize(stored).map_err(|error| {
                    Error::refused(format!(
                        "the run has a gate that this treegate cannot run ({error}); upgrade treegate"
                    ))
                })?),
            }
        }
        Ok(gates)
    }

    /// Whether these ask for anything but the name of the run that has the `other` options.
    pub fn asks_for_more(&self, other: &Self) -> bool {
        let plain = Self { name: other.name.clone(), ..Self::default() };
        !self.env.is_empty() || serde_json::json!(self) != serde_json::json!(plain)
    }

    /// These options, with what they leave unsaid taken from those of the `earlier` run. The
    /// options for the worker come from the `task`, which may be further back.
    ///
    /// Every field is named here, so that no new one can be forgotten.
    pub fn after(mut self, earlier: &Self, task: Option<&Self>, sequel: Sequel) -> Self {
        let Self {
            gates,
            keep_going,
            sandbox,
            selections,
            scope,
            handover,
            by_agent,
            leaks,
            budget,
            // Whatever skips a check or lifts a rule has to be asked for each time.
            no_gates: _,
            no_guard: _,
            no_verify: _,
            local: _,
            allow_protected: _,
            reviewed: _,
            hosts: _,
            // The earlier report has the place where its change was to land.
            land: _,
            branch: _,
            base: _,
            draft: _,
            // These are about that run alone.
            name: _,
            from: _,
            after: _,
            spent_before: _,
            env: _,
            heard: _,
            // These come from the task, below.
            only: _,
            message: _,
            subfolder: _,
            timeout: _,
            retries: _,
            require_changes: _,
            no_fence: _,
            confine: _,
            variables: _,
        } = earlier;
        let kept: Vec<_> = gates.iter().filter(|it| !self.gates.contains(it)).cloned().collect();
        self.gates.splice(..0, kept);
        self.keep_going |= keep_going;
        self.sandbox = self.sandbox.or(sandbox.filter(|it| *it != Backend::None));
        self.selections.clone_from(selections);
        self.scope = self.scope.after(scope);
        self.handover.clone_from(handover);
        self.by_agent |= by_agent;
        self.leaks.clone_from(leaks);
        self.budget = self.budget.or(*budget);
        self.from = None;

        let Some(task) = task.filter(|_| sequel != Sequel::WorkAlone) else { return self };
        if self.only.is_empty() && !self.no_gates {
            self.only.clone_from(&task.only);
        }
        self.sandbox = self.sandbox.or(task.sandbox);
        if sequel == Sequel::InShell {
            return self;
        }

        let is_same = sequel == Sequel::SameWorker;
        self.message = self.message.or_else(|| task.message.clone());
        self.timeout = self.timeout.or(task.timeout);
        self.retries =
            self.retries.or(task.retries.filter(|_| sequel != Sequel::CommandAfterAgent));
        self.require_changes |= task.require_changes;
        self.confine =
            self.confine.or(task.confine.filter(|it| !self.no_fence && (*it || is_same)));
        self.variables.clone_from(&task.variables);
        if is_same {
            self.no_fence |= task.no_fence && self.confine != Some(true);
            self.subfolder.clone_from(&task.subfolder);
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The options that differ from the defaults, after a run that had the `earlier` ones.
    fn kept(earlier: &Value, given: Value, sequel: Sequel) -> serde_json::Result<Value> {
        let earlier = Options::deserialize(earlier)?;
        let options = Options::deserialize(given)?.after(&earlier, Some(&earlier), sequel);
        let defaults = serde_json::to_value(Options::default())?;
        let mut all: serde_json::Map<_, _> =
            serde_json::from_value(serde_json::to_value(options)?)?;
        all.retain(|key, value| defaults[key] != *value);
        Ok(all.into())
    }

    #[test]
    fn nothing_that_skips_a_check_is_inherited() -> serde_json::Result<()> {
        let earlier = json!({"no_gates": true, "no_guard": true, "no_verify": true, "allow_protected": true, "reviewed": ["a"], "hosts": ["*"]});
        for sequel in [Sequel::WorkAlone, Sequel::InShell, Sequel::SameWorker, Sequel::OtherWorker]
        {
            assert_eq!(kept(&earlier, json!({}), sequel)?, json!({}));
        }
        let unfenced = json!({"no_fence": true, "confine": false});
        assert_eq!(kept(&unfenced, json!({}), Sequel::OtherWorker)?, json!({}));
        assert_eq!(kept(&json!({"sandbox": "none"}), json!({}), Sequel::WorkAlone)?, json!({}));
        Ok(())
    }

    #[test]
    fn the_same_worker_keeps_its_options_unless_others_are_given() -> serde_json::Result<()> {
        let mut earlier = json!({
            "only": ["test"], "keep_going": true, "message": "Mine", "retries": 2,
            "require_changes": true, "confine": true, "variables": [["A", "b"]],
        });
        assert_eq!(kept(&earlier, json!({}), Sequel::SameWorker)?, earlier);
        assert_eq!(kept(&earlier, json!({}), Sequel::WorkAlone)?, json!({"keep_going": true}));

        let with_retries = kept(&earlier, json!({"retries": 0}), Sequel::SameWorker)?;
        earlier["retries"] = 0.into();
        assert_eq!(with_retries, earlier);
        Ok(())
    }
}
