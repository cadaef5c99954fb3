//! What a forge's checks say of a commit, and their logs.

use serde::Deserialize;

use super::Forge;
use crate::error::Result;
use crate::ids::CommitId;

pub(crate) struct Check {
    /// It differs each time that the check runs.
    pub key: String,
    pub name: String,
    pub state: CheckState,
    /// What it says in short.
    pub summary: String,
    log: Option<Log>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CheckState {
    Pending,
    Failed,
    /// It has passed, or has ended without a verdict.
    Done,
}

enum Log {
    /// A check run on GitHub, which may be a job of its own CI.
    CheckRun { id: u64, is_job: bool },
    /// A status on Gitea that its own CI has set for this commit.
    Actions(CommitId),
}

#[derive(Deserialize)]
struct Status {
    id: u64,
    context: String,
    #[serde(alias = "status")]
    state: String,
    description: Option<String>,
    target_url: Option<String>,
}

#[derive(Deserialize)]
struct CheckRun {
    id: u64,
    name: String,
    conclusion: Option<String>,
    #[serde(default)]
    output: serde_json::Value,
    #[serde(default)]
    app: serde_json::Value,
}

#[derive(Deserialize)]
struct Annotation {
    path: String,
    start_line: u64,
    message: Option<String>,
}

#[derive(Deserialize)]
struct Job {
    id: u64,
    name: String,
    head_sha: String,
}

impl Forge {
    /// The latest result of each check.
    pub fn checks(&self, commit: &CommitId) -> Result<Vec<Check>> {
        let path = |what| self.path(&format!("/commits/{commit}/{what}"));
        let statuses: Vec<Status> = self.api.list(&path("status"), Some("statuses"))?;
        let mut all: Vec<_> = statuses.into_iter().map(|it| self.of_status(it, commit)).collect();
        if self.is_github() {
            let runs: Vec<CheckRun> = self.api.list(&path("check-runs"), Some("check_runs"))?;
            all.extend(runs.into_iter().map(of_check_run));
        }
        Ok(all)
    }

    /// It is empty unless the forge itself has the log. An address that a check names is never visited.
    pub fn log(&self, check: &Check) -> Result<String> {
        let of_job = |id| self.api.text(&self.path(&format!("/actions/jobs/{id}/logs")));
        match &check.log {
            None => Ok(String::new()),
            Some(Log::CheckRun { id, is_job: true }) => of_job(*id),
            Some(Log::CheckRun { id, .. }) => {
                let path = self.path(&format!("/check-runs/{id}/annotations"));
                let line = |it: Annotation| {
                    format!("{}:{}: {}\n", it.path, it.start_line, it.message.unwrap_or_default())
                };
                Ok(self.api.list(&path, None)?.into_iter().map(line).collect())
            }
            Some(Log::Actions(commit)) => {
                let jobs: Vec<Job> =
                    self.api.list(&self.path("/actions/jobs?status=failure"), Some("jobs"))?;
                // The check is called "WORKFLOW / JOB (EVENT)".
                let is_own = |it: &Job| {
                    it.head_sha == commit.as_str()
                        && check.name.contains(&format!("/ {} (", it.name))
                };
                let latest = jobs.into_iter().filter(is_own).map(|it| it.id).max();
                latest.map_or(Ok(String::new()), of_job)
            }
        }
    }

    fn of_status(&self, status: Status, commit: &CommitId) -> Check {
        let Status { id, context, state, description, target_url } = status;
        let is_actions = target_url.as_ref().is_some_and(|it| it.contains("/actions/runs/"));
        Check {
            key: format!("status {commit} {id}"),
            name: context,
            state: match &*state {
                "pending" => CheckState::Pending,
                "failure" | "error" => CheckState::Failed,
                _ => CheckState::Done,
            },
            summary: Vec::from_iter(description.into_iter().chain(target_url)).join("\n"),
            log: (is_actions && !self.is_github()).then(|| Log::Actions(commit.clone())),
        }
    }
}

fn of_check_run(CheckRun { id, name, conclusion, output, app }: CheckRun) -> Check {
    let parts = ["title", "summary", "text"].into_iter().filter_map(|it| output[it].as_str());
    Check {
        key: format!("check {id}"),
        name,
        state: match conclusion.as_deref() {
            None | Some("action_required" | "cancelled" | "stale") => CheckState::Pending,
            Some("failure" | "timed_out" | "startup_failure") => CheckState::Failed,
            Some(_) => CheckState::Done,
        },
        summary: Vec::from_iter(parts).join("\n"),
        log: Some(Log::CheckRun { id, is_job: app["slug"] == "github-actions" }),
    }
}
