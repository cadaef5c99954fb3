//! `pr --follow`: each piece of news on a pull request becomes a run that continues its task.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::continuation::continuing_with;
use super::news::{News, Source};
use super::publication::pull_request;
use super::task::Task;
use crate::error::{Error, Result};
use crate::forge::Forge;
use crate::fs::Lock;
use crate::git::RemoteBranch;
use crate::history::RunRecord;
use crate::ids::{CommitId, StepId};
use crate::report::{Land, Outcome, PullRequest, Report};
use crate::request::{Kind, Options, Step, Worker};
use crate::run::{self, NewRun, Watch};
use crate::runtime::Runtime;

const USUAL_ROUNDS: u32 = 5;
/// The time between two looks grows with the time since anything has happened.
const INTERVALS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];
/// For so long, the forge may be out of reach.
const PATIENCE: Duration = Duration::from_secs(6 * 3600);

/// Opens the pull request first, if that is not done. The step's `retries` are the rounds.
pub(crate) fn follow_pull_request(
    runtime: &Arc<Runtime>,
    task: &Task,
    step: &Step,
) -> Result<Report> {
    let first = &task.first().report;
    let name = StepId::new(&format!("{:.57}-follow", first.step));
    let lock = Lock::try_acquire(&runtime.site.lock_path(&format!("follow-{}", first.run)))?;
    let lock = lock.ok_or_else(|| {
        Error::refused(format!(
            "this pull request is being followed already; `treegate stop {name}` ends that"
        ))
    })?;
    let new =
        NewRun::new(Kind::Follow, &Step::new(name.as_str()).cancel_token(step.cancel.clone()));
    let result = run::watch(runtime, new, |watch| {
        let mut step = step.clone().cancel_token(watch.cancel().clone());
        // As with retries, a command runs again only if the user asks for that.
        let has_agent = task.runs().iter().any(|it| it.request.assignment().is_some());
        let rounds = step.options.retries.take().or(has_agent.then_some(USUAL_ROUNDS));
        let Some(known) = opened(runtime, task, &step, watch)? else { return Ok(()) };
        Follower { runtime, task, step, watch, known }.follow(rounds)
    });
    lock.remove().and(result)
}

/// It is `None` if the change is held.
fn opened(
    runtime: &Arc<Runtime>,
    task: &Task,
    step: &Step,
    watch: &Watch<'_>,
) -> Result<Option<PullRequest>> {
    let asks_for_same =
        |it: &PullRequest| step.options.branch.as_ref().is_none_or(|name| *name == it.branch);
    // Work that has landed elsewhere since is pushed first.
    let since = task.reports().rev().take_while(|it| it.land == Land::Pr);
    let known = since
        .filter_map(|it| it.pull_request.clone())
        .find(|it| it.number.is_some() && asks_for_same(it));
    if known.is_some() {
        return Ok(known);
    }
    let report = pull_request(runtime, task, step)?;
    if report.pull_request.is_none() {
        watch.events().warn(format!(
            "there is no pull request to follow, because run {} is {}",
            report.run, report.outcome
        ));
    }
    Ok(report.pull_request)
}

struct Follower<'a> {
    runtime: &'a Arc<Runtime>,
    task: &'a Task,
    step: Step,
    watch: &'a Watch<'a>,
    known: PullRequest,
}

impl Follower<'_> {
    /// With no number of `rounds`, it only watches.
    fn follow(&self, rounds: Option<u32>) -> Result<()> {
        let (watch, repo) = (self.watch, &self.runtime.site.repo);
        watch.seen(self.known.clone());
        let branch = RemoteBranch { remote: repo.remote()?, branch: self.known.branch.clone() };
        let forge = Forge::of(repo, &branch.remote, self.runtime.clone(), watch.cancel())?;
        let (forge, number) = forge.zip(self.known.number).ok_or_else(|| {
            Error::refused("the branch is pushed, but only a pull request on GitHub, Gitea or Forgejo can be followed")
        })?;
        let runs = self.task.runs();
        // What a mend was to answer is news again if that has been dropped.
        let stands = |run: &&RunRecord| {
            let is_continued =
                runs.iter().any(|it| it.report.parent.as_ref() == Some(&run.report.run));
            run.report.has_succeeded() || !run.is_decided || is_continued
        };
        let heard = runs.iter().filter(stands).flat_map(|it| it.request.options.heard.clone());
        let (events, cancel) = (watch.events(), watch.cancel());
        let mut source =
            Source { repo, forge: &forge, branch: &branch, events, cancel, heard: heard.collect() };
        let (mut left, mut outdated) = (rounds.unwrap_or(0), None);
        let (mut quiet_since, mut last_answer) = (Instant::now(), Instant::now());
        loop {
            match self.look(&mut source, number, outdated.as_ref()) {
                Err(error) if is_outage(&error) && last_answer.elapsed() < PATIENCE => {
                    events.warn(format!("it goes on trying, although {error}"));
                }
                Err(error) => return Err(error),
                Ok(Look::Over) => return Ok(()),
                Ok(Look::Quiet) => last_answer = Instant::now(),
                Ok(Look::News(..)) if rounds.is_none() => {
                    last_answer = Instant::now();
                    events.warn("the task has no agent, so nothing is mended; `--retries N` gives the news to its command".into());
                }
                Ok(Look::News(..)) if left == 0 => break,
                Ok(Look::News(news, head)) => {
                    let keys = news.keys.clone();
                    let Some(mend) = self.mend(*news)? else {
                        cancel.pause(interval(quiet_since))?;
                        continue;
                    };
                    source.heard.extend(keys);
                    if mend.outcome == Outcome::Held {
                        events.warn(format!("run {0} is held for your review, so this ends; see `treegate diff {0}`", mend.run));
                        return Ok(());
                    } else if mend.outcome == Outcome::Landed {
                        outdated = head;
                        watch.seen(self.known.clone());
                    }
                    left -= 1;
                    if left == 0 {
                        break;
                    }
                    (quiet_since, last_answer) = (Instant::now(), Instant::now());
                }
            }
            cancel.pause(interval(quiet_since))?;
        }
        let rounds = rounds.unwrap_or(0);
        events.warn(format!(
            "the limit of {rounds} for its rounds is reached; to go on: treegate pr {} --follow",
            self.task.first().report.step
        ));
        Ok(())
    }

    /// A forge may show the `outdated` commit for a while after a push.
    fn look(
        &self,
        source: &mut Source<'_>,
        number: u64,
        outdated: Option<&CommitId>,
    ) -> Result<Look> {
        let pull = source.forge.pull(number)?;
        let seen = |state| {
            self.watch.seen(PullRequest {
                state,
                base: pull.base().to_owned(),
                ..self.known.clone()
            })
        };
        if pull.state().is_over() {
            seen(pull.state());
            return Ok(Look::Over);
        } else if outdated.is_some() && pull.head().as_ref() == outdated {
            return Ok(Look::Quiet);
        }
        let news = source.news(&pull)?;
        seen(news.state);
        Ok(if news.keys.is_empty() { Look::Quiet } else { Look::News(Box::new(news), pull.head()) })
    }

    /// It is `None` while another run of the task is alive, or has work that awaits the user.
    fn mend(&self, news: News) -> Result<Option<Report>> {
        let site = &self.runtime.site;
        let lock =
            Lock::acquire_unless(&site.lock_path("continue"), &mut || self.step.cancel.check())?;
        let task = Task::from(site, self.task.first().clone())?;
        let latest = task.latest();
        if !latest.report.has_succeeded() {
            let run = &latest.report.run;
            if latest.report.outcome != Outcome::Running {
                self.watch.events().warn(format!(
                    "it waits until run {run} has been applied, continued or dropped"
                ));
            }
            return Ok(None);
        }
        let step = self.step.clone().land(Land::Pr).branch(&self.known.branch);
        let mut new = continuing_with(self.runtime, &with_own_worker(&task, latest), &step, None)?;
        if new.earlier.as_ref().is_some_and(|it| it.work.is_some()) {
            let name = &latest.report.step;
            self.watch.events().warn(format!("it waits, because the task has work that is not pushed; to push that: treegate pr {name}"));
            return Ok(None);
        }
        new.request.options.heard = news.keys;
        new.held_until_recorded = Some(lock);
        if let Some(earlier) = &mut new.earlier {
            (earlier.reason, earlier.work) = (news.text, news.merge);
        }
        run::execute(self.runtime, new).map(Some)
    }
}

/// The `latest` run as if its worker had been the task's last agent, or else its first command. A command that
/// the user has run on it since was meant to run once.
fn with_own_worker(task: &Task, latest: &RunRecord) -> RunRecord {
    let workers =
        || task.runs().iter().filter(|it| it.request.worker().is_some_and(Worker::can_run_again));
    let mut record = latest.clone();
    if let Some(own) = workers().rfind(|it| it.request.assignment().is_some()).or(workers().next())
    {
        let Options { gates, scope, budget, leaks, .. } = record.request.options;
        record.request.options =
            Options { gates, scope, budget, leaks, ..own.request.options.clone() };
        record.request.kind = own.request.kind.clone();
    }
    record
}

enum Look {
    /// It has been merged or closed.
    Over,
    Quiet,
    /// With the commit that it is about.
    News(Box<News>, Option<CommitId>),
}

fn interval(quiet_since: Instant) -> Duration {
    (quiet_since.elapsed() / 8).clamp(INTERVALS[0], INTERVALS[1])
}

/// Git fails like that when the network is down.
fn is_outage(error: &Error) -> bool {
    error.may_pass() || matches!(error, Error::Git { .. })
}
