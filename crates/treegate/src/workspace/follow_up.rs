//! What can be done with a run once it is there. In each call, `run` is as for [`Workspace::show_for`].

use std::ffi::OsString;
use std::path::Path;

use super::Workspace;
use crate::action::{self, Delivery, Purpose, Task};
use crate::error::{Error, Result};
use crate::group;
use crate::history::RunRecord;
use crate::observe;
use crate::process::Exit;
use crate::report::{Land, Outcome, Report};
use crate::request::{Prompt, Step, Talk, Words};
use crate::run::{self, StepContext};
use crate::snapshot::NewFiles;

impl Workspace {
    /// As [`show`](Self::show), but `last` is the latest run that can serve the `purpose`.
    pub fn show_for(&self, run: &str, purpose: Purpose) -> Result<Report> {
        if run == "last" { Ok(self.find(run, purpose)?.report) } else { self.show(run) }
    }

    /// The reports of the runs that `run` stands for, oldest first: a task's if it is a name, and otherwise one.
    pub fn task(&self, run: &str) -> Result<Vec<Report>> {
        match group::find_group(&self.runtime.site, run)? {
            Some(group) => Ok(vec![group.report]),
            None => Ok(self.find_task(run, Purpose::Work)?.reports().cloned().collect()),
        }
    }

    fn find(&self, run: &str, purpose: Purpose) -> Result<RunRecord> {
        action::find_run_for(&self.runtime, run, purpose)
    }

    fn find_task(&self, run: &str, purpose: Purpose) -> Result<Task> {
        action::find_task_for(&self.runtime, run, purpose)
    }

    /// Gates and lands an earlier run's work as a run of its own, with that run's gates, the
    /// configured ones and those of `step`. This releases the holds that the run was held for.
    pub fn apply(&self, run: &str, step: &Step) -> Result<Report> {
        self.apply_paths(run, step, None::<&Path>)
    }

    /// As [`apply`](Self::apply), for only the changes at or beneath `paths`. Those start in the
    /// folder that the workspace was opened in. With no paths, it is all of the work.
    pub fn apply_paths(
        &self,
        run: &str,
        step: &Step,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Report> {
        action::apply(
            &self.runtime,
            &self.find(run, Purpose::Apply)?,
            step,
            &self.repo_paths(paths)?,
        )
    }

    /// Runs `command` on an earlier run's work, merged onto the tip, and lands the whole as one
    /// change. Conflicts are there as markers, and the feedback says why that run did not land. An
    /// empty command stands for that run's command or agent, and so does any option that `step` leaves unsaid.
    pub fn continue_run(
        &self,
        run: &str,
        step: &Step,
        command: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Report> {
        let record = self.find(run, Purpose::Work)?;
        let new = action::continuing_with(&self.runtime, &record, step, Words::new(command).ok())?;
        run::execute(&self.runtime, new)
    }

    /// As [`continue_run`](Self::continue_run), with an agent as the worker. Unless the prompt names
    /// another, it is the earlier run's agent, and goes on in the same conversation.
    ///
    /// If that run is alive, its agent gets the prompt, and nothing lands before it has. This then returns that
    /// run's report without waiting, and `step` may have no options.
    pub fn continue_with_prompt(&self, run: &str, step: &Step, prompt: &Prompt) -> Result<Report> {
        match action::deliver(&self.runtime, run, step, prompt)? {
            Delivery::Taken(RunRecord { report, .. }) => {
                self.runtime.announce_start(&report.run);
                Ok(Report { outcome: Outcome::Running, error: None, ..report })
            }
            Delivery::ForNewRun(record, lock) => {
                let new = action::continuing_with_prompt(&self.runtime, &record, step, prompt)?;
                run::execute(&self.runtime, run::NewRun { held_until_recorded: Some(lock), ..new })
            }
        }
    }

    /// As [`continue_with_prompt`](Self::continue_with_prompt), with the user in the agent's own terminal
    /// interface. If the run is alive, it is stopped first, and its work and its conversation are taken over.
    pub fn continue_with_talk(&self, run: &str, step: &Step, talk: &Talk) -> Result<Report> {
        let mut record = self.find(run, Purpose::Work)?;
        if record.report.outcome == Outcome::Running && record.report.agent.is_some() {
            action::require_talk(&self.runtime, &record, talk)?;
            let ended = observe::stop(&self.runtime, record.report.run.as_str(), &step.cancel)?;
            record = self.find(ended.run.as_str(), Purpose::Work)?;
        }
        run::execute(&self.runtime, action::continuing_in_talk(&self.runtime, &record, step, talk)?)
    }

    /// As [`continue_run`](Self::continue_run), with the user's shell as the worker.
    /// If the run was held, or the user has only had a look at its work, `confirm` is asked whether
    /// that is to be gated and landed. If not, it is held.
    pub fn shell(
        &self,
        run: &str,
        step: &Step,
        confirm: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Result<Report> {
        let record = self.find(run, Purpose::Work)?;
        run::execute(
            &self.runtime,
            action::continuing_by_hand(&self.runtime, &record, step, confirm)?,
        )
    }

    /// As [`continue_run`](Self::continue_run), with the caller as the worker: see [`begin`](Self::begin).
    pub fn begin_from(&self, run: &str, step: &Step) -> Result<StepContext> {
        let new =
            action::continuing_by_caller(&self.runtime, &self.find(run, Purpose::Work)?, step)?;
        StepContext::open(&self.runtime, new)
    }

    /// Runs `command` on a copy of a run's work, live or ended, with its dependencies, warm builds and services. It is
    /// confined as an agent is, and nothing of it lands. The ports that it opens, and these `ports`, appear on the
    /// user's loopback, and an [event](crate::EventKind::Listening) tells of each. Of `step`, only the cancel
    /// token, the output, the variables and the allowed hosts count.
    pub fn exec(
        &self,
        run: &str,
        step: &Step,
        ports: &[u16],
        command: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Exit> {
        let argv = Words::new(command)?.argv();
        let record = self.find(run, Purpose::Work)?;
        let no_work =
            || Error::refused(format!("run {} has no work to look at", record.report.run));
        let [_, tree] =
            observe::files_so_far(&self.runtime, &record, NewFiles::Stored)?.ok_or_else(no_work)?;
        run::preview(&self.runtime, run::Preview { tree, argv, ports, step })
    }

    /// Puts a task's change alone on the remote's base branch, gates it there, pushes it, and opens a pull request
    /// unless there is one. An id stands for its task up to that run. A change that is held is not pushed.
    pub fn pull_request(&self, run: &str, step: &Step) -> Result<Report> {
        action::pull_request(&self.runtime, &self.task_to_publish(run)?, step)
    }

    /// As [`pull_request`](Self::pull_request), and then gives each failed check, review and conflict to the task's
    /// worker, as a run that continues it. It returns when the pull request is merged or closed, when such a run does not
    /// land, or after as many rounds as the step has [`retries`](Step::retries), which is 5 for an agent. It never merges.
    pub fn follow_pull_request(&self, run: &str, step: &Step) -> Result<Report> {
        let task = Task::of(&self.runtime.site, self.find(run, Purpose::Work)?)?;
        action::follow_pull_request(&self.runtime, &task, step)
    }

    fn task_to_publish(&self, run: &str) -> Result<Task> {
        let record = self.find(run, Purpose::Work)?;
        let (site, id) = (&self.runtime.site, record.report.run.clone());
        let task = Task::of(site, record)?;
        // What has been pushed since must not be pushed again.
        let has_pushed = task.reports().any(|it| it.land == Land::Pr);
        Ok(if has_pushed { task } else { task.up_to(&id) })
    }

    /// Reverts what a run landed, by a three-way merge and without gates, as a run of its own.
    /// A task's name, or the id of a pipeline, stands for all that has landed of it, which goes in one landing.
    pub fn undo(&self, run: &str, step: &Step) -> Result<Report> {
        self.take_back(run, &step.clone().no_gates(true))
    }

    /// As [`undo`](Self::undo), if the configured gates and those of `step` pass on the result.
    /// Where there are none, the run's own gates judge it.
    pub fn undo_gated(&self, run: &str, step: &Step) -> Result<Report> {
        self.take_back(run, &step.clone().no_gates(false))
    }

    fn take_back(&self, run: &str, step: &Step) -> Result<Report> {
        match group::find_group(&self.runtime.site, run)? {
            Some(summary) => group::undo(&self.runtime, &summary, step),
            None => action::undo(&self.runtime, &self.find_task(run, Purpose::Undo)?, step),
        }
    }

    /// Makes a commit of each run or task that landed as files, all or none. Returns a report for each
    /// commit, in order: that of its latest run, with the changes of all. No file changes, and what the user has staged stays staged.
    /// Of `step`, only the message, the cancel token and what bears on the commit hooks count.
    pub fn commit(
        &self,
        runs: impl IntoIterator<Item = impl AsRef<str>>,
        step: &Step,
    ) -> Result<Vec<Report>> {
        let tasks = runs.into_iter().map(|run| self.find_task(run.as_ref(), Purpose::Commit));
        action::commit(&self.runtime, &tasks.collect::<Result<Vec<_>>>()?, step)
    }

    /// Takes runs out of the inbox, and returns their reports. Nothing is deleted.
    pub fn drop_runs(
        &self,
        runs: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Vec<Report>> {
        let mut reports = Vec::new();
        for run in runs {
            let record = self.find(run.as_ref(), Purpose::Drop)?;
            action::require_ended(&record)?;
            if reports.iter().all(|it: &Report| it.run != record.report.run) {
                reports.push(record.report);
            }
        }
        let ids: Vec<_> = reports.iter().map(|it| it.run.clone()).collect();
        self.runtime.site.history.decide(&ids).map(|()| reports)
    }
}
