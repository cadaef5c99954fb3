//! What can be done next with a run. The program's hints, its screen and its MCP server all ask here.

use serde::Serialize;

use crate::guard;
use crate::ids::RunId;
use crate::net::HostPattern;
use crate::report::{FailureCause, Land, Outcome, Report, RunKind, words};

words!(
    /// Something that can be done with a run.
    Action {
        /// Read its report.
        Show = "show",
        /// Look at its change.
        Diff = "diff",
        /// Read what its worker has printed.
        Output = "output",
        /// Read that as it comes.
        Follow = "follow",
        /// Wait for its end.
        Wait = "wait",
        /// End it, and keep its work.
        Stop = "stop",
        /// Gate and land its work.
        Apply = "apply",
        /// The same, with protected paths allowed.
        ApplyProtected = "apply_protected",
        /// The same, with remote gates on this machine.
        ApplyLocally = "apply_locally",
        /// Run the gates on the checkout again, all on this machine.
        CheckLocally = "check_locally",
        /// Have a command or an agent go on with its work.
        Continue = "continue",
        /// The same, with the hosts allowed that were blocked.
        ContinueWithHosts = "continue_with_hosts",
        /// The same, with a larger budget.
        ContinueWithBudget = "continue_with_budget",
        /// Answer its agent, or give it a message while it works.
        Reply = "reply",
        /// Go on with its work by hand.
        Shell = "shell",
        /// Take back what it has landed.
        Undo = "undo",
        /// Make a commit of the files that it has landed.
        Commit = "commit",
        /// Take it out of the inbox.
        Drop = "drop",
        /// Run the rest of its pipeline.
        Resume = "resume",
        /// Push its task's change, and open a pull request.
        Pr = "pr",
        /// Follow its pull request.
        FollowPr = "follow_pr",
    }
);

/// Why an action is of no use for a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Obstacle {
    /// It has not ended.
    Running,
    /// It has ended.
    Ended,
    /// It stands for several runs.
    Group,
    /// It lands only with the whole of its atomic pipeline.
    Atomic,
    /// It has no change.
    NoChange,
    /// Its change is in its target already.
    InPlace,
    /// Its change has not landed, or has been undone.
    NotInPlace,
    /// It has landed as a commit, or has been given one.
    Committed,
}

/// An action that is worth suggesting.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct NextAction {
    /// What to do.
    pub action: Action,
    /// The run to do it with. For a group, that may be one of its runs.
    pub run: RunId,
    /// What it is good for here, in a few words.
    pub label: &'static str,
}

impl Report {
    /// Why `action` is of no use for this run, as far as its report tells.
    pub fn obstacle(&self, action: Action) -> Option<Obstacle> {
        use Action::{
            Apply, ApplyLocally, ApplyProtected, Commit, Continue, ContinueWithBudget,
            ContinueWithHosts, Drop, Reply, Shell, Undo,
        };
        let unless = |holds: bool, obstacle| (!holds).then_some(obstacle);
        let is_running = self.outcome == Outcome::Running;
        let takes_up_work = matches!(
            action,
            Apply
                | ApplyLocally
                | ApplyProtected
                | Continue
                | ContinueWithBudget
                | ContinueWithHosts
                | Reply
                | Shell
                | Action::Pr
                | Action::FollowPr
        );
        match action {
            Action::Show | Action::Diff | Action::Output | Action::CheckLocally => None,
            Action::Follow | Action::Wait | Action::Stop => unless(is_running, Obstacle::Ended),
            Reply if is_running && self.agent.is_some() => None,
            _ if is_running => Some(Obstacle::Running),
            _ if takes_up_work && self.is_group() => Some(Obstacle::Group),
            _ if takes_up_work && self.is_private() => Some(Obstacle::Atomic),
            Apply | ApplyLocally | ApplyProtected if self.is_in_place() => Some(Obstacle::InPlace),
            Apply | ApplyLocally | ApplyProtected => unless(self.has_change(), Obstacle::NoChange),
            Undo if self.steps.iter().any(Self::is_in_place) => None,
            Undo | Commit if !self.is_in_place() => Some(Obstacle::NotInPlace),
            Commit => {
                unless(self.land == Land::Files && self.commit.is_none(), Obstacle::Committed)
            }
            Drop if self.outcome == Outcome::Unchanged && !self.awaits_reply => {
                Some(Obstacle::NoChange)
            }
            Drop => unless(self.outcome != Outcome::Landed, Obstacle::InPlace),
            Continue
            | ContinueWithBudget
            | ContinueWithHosts
            | Reply
            | Shell
            | Undo
            | Action::Pr
            | Action::FollowPr
            | Action::Resume => None,
        }
    }

    /// What is worth doing next, the likeliest first. None of it overwrites anybody's edits.
    pub fn next_actions(&self) -> Vec<NextAction> {
        if self.is_group() {
            return self.next_for_group();
        }
        let mut actions = self.suggestions();
        let has_task = !self.command.is_empty() || self.prompt.is_some();
        if self.hosts_to_allow().len() > self.allowed_hosts.len() {
            let is_stuck = self.error.is_some() || self.outcome == Outcome::Unchanged;
            let place = if is_stuck { 0 } else { actions.len() };
            actions.insert(place, (Action::ContinueWithHosts, "allow and go on"));
        }
        actions.retain(|(action, _)| match action {
            Action::Continue | Action::ContinueWithHosts | Action::Output if !has_task => false,
            Action::Output => self.attempts > 0,
            Action::Shell => self.git_ref.is_some() && self.obstacle(*action).is_none(),
            _ => self.obstacle(*action).is_none(),
        });
        let is_stopped = self.kind == RunKind::Follow && self.outcome == Outcome::Interrupted;
        let is_over = self.has_succeeded() || self.kept.is_some() || is_stopped;
        if actions.is_empty() && !is_over && self.outcome != Outcome::Held {
            actions.push((Action::Show, "see what happened"));
        }
        let is_kept = !is_over && self.outcome != Outcome::Running
            || self.is_private() && self.has_succeeded();
        if is_kept && self.has_change() {
            actions.insert(0, (Action::Diff, "see it"));
        }
        actions.into_iter().map(|(action, label)| self.next(action, label)).collect()
    }

    /// The one action that would take it furthest.
    pub(crate) fn likeliest_action(&self) -> Option<NextAction> {
        let mut actions = self.next_actions();
        actions.retain(|it| !matches!(it.action, Action::Diff | Action::Output));
        let cause = self.error.as_ref().and_then(|it| it.cause);
        // Unfinished or failed work is an agent's to go on with, unless the cause lies elsewhere.
        if self.prompt.is_some()
            && self.error.is_some()
            && !matches!(cause, Some(FailureCause::Tip | FailureCause::Cluster))
        {
            actions.sort_by_key(|it| matches!(it.action, Action::Apply | Action::Shell));
        }
        actions.into_iter().next()
    }

    /// The hosts for a run that goes on from this one: those that it was allowed, and those that it was kept from.
    /// This machine and its link are left out, since no task should need them unasked.
    pub fn hosts_to_allow(&self) -> Vec<&str> {
        let is_far = |it: &&String| it.parse::<HostPattern>().is_ok_and(|it| !it.is_near());
        self.allowed_hosts
            .iter()
            .chain(self.blocked_hosts.iter().filter(is_far))
            .map(String::as_str)
            .collect()
    }

    /// Whether its change is in its target now.
    pub fn is_in_place(&self) -> bool {
        self.outcome == Outcome::Landed && self.undone_by.is_none() && !self.is_private()
    }

    /// Whether it has saved work that changes something.
    pub fn has_change(&self) -> bool {
        self.git_ref.is_some() && !self.changes.is_empty()
    }

    fn suggestions(&self) -> Vec<(Action, &'static str)> {
        use Action::{Apply, Continue, Shell};
        let cause = self.error.as_ref().and_then(|it| it.cause);
        let release = if self.land == Land::Pr { "push it" } else { "land it" };
        let is_checkouts = self.kind == RunKind::Check;
        match self.outcome {
            Outcome::Running => vec![(Action::Follow, "watch it"), (Action::Wait, "wait for it")],
            _ if self.kept.is_some() || self.kind == RunKind::Follow => Vec::new(),
            Outcome::Landed if self.land == Land::Pr => match &self.pull_request {
                Some(it) if it.number.is_some() => {
                    vec![(Action::FollowPr, "have it mended until it is green")]
                }
                Some(_) => Vec::new(),
                None => vec![(Action::Pr, "open its pull request")],
            },
            Outcome::Unchanged if self.pull_request.is_some() && self.agent.is_none() => Vec::new(),
            Outcome::Landed if self.has_change() => vec![(Action::Undo, "take it back")],
            Outcome::Unchanged if self.agent.is_some() => vec![(Action::Reply, "reply")],
            Outcome::Landed | Outcome::Unchanged => Vec::new(),
            Outcome::Held if self.held_for.iter().any(|it| guard::reason_in(it).is_some()) => {
                vec![(Apply, release), (Continue, "have it mended")]
            }
            Outcome::Held => vec![(Apply, release)],
            Outcome::Rejected => {
                let mut actions = vec![(Shell, "mend it by hand"), (Continue, "run it again")];
                if cause == Some(FailureCause::Rules) && !self.allow_protected {
                    actions.push((Action::ApplyProtected, "allow it"));
                }
                actions
            }
            // The user's own files are in the way, which no worker can mend.
            Outcome::Conflict if self.conflicts.is_empty() => vec![(Apply, "then try again")],
            Outcome::Conflict => vec![(Shell, "resolve by hand"), (Continue, "have it resolved")],
            Outcome::GateFailed if is_checkouts => vec![(Action::Show, "find the logs")],
            Outcome::GateFailed if cause == Some(FailureCause::Tip) => {
                vec![(Apply, "then gate it again"), (Continue, "or go on with it")]
            }
            Outcome::GateFailed => {
                vec![
                    (Apply, "gate it again"),
                    (Shell, "mend it by hand"),
                    (Continue, "have it mended"),
                ]
            }
            Outcome::WorkerFailed | Outcome::Interrupted => {
                vec![
                    (Action::Output, "read its output"),
                    (Apply, "gate and land it"),
                    (Continue, "go on with it"),
                ]
            }
            Outcome::Error => match cause {
                Some(FailureCause::Budget) => {
                    vec![(Action::ContinueWithBudget, "give it more"), (Apply, "gate and land it")]
                }
                Some(FailureCause::Cluster) if self.has_change() => {
                    vec![(Apply, "try again"), (Action::ApplyLocally, "or gate it here")]
                }
                Some(FailureCause::Cluster) => vec![(Action::CheckLocally, "run the gates here")],
                _ if !self.has_change() => vec![(Continue, "try again")],
                _ if self.agent.is_some() => {
                    vec![(Continue, "go on with it"), (Apply, "gate and land it")]
                }
                _ => vec![(Apply, "gate and land it")],
            },
        }
    }

    fn next_for_group(&self) -> Vec<NextAction> {
        let held = self.steps.iter().find(|it| it.outcome == Outcome::Held);
        match (self.outcome, held) {
            (Outcome::Held, Some(held)) => return vec![held.next(Action::Apply, "land one")],
            (Outcome::Landed, _) if self.undone_by.is_some() => return Vec::new(),
            (Outcome::Landed, _) => return vec![self.next(Action::Undo, "take it back")],
            _ => {}
        }
        let failed = self.steps.iter().find(|it| it.error.is_some());
        let mut actions = Vec::from_iter(failed.map(|it| it.next(Action::Show, "see why")));
        if self.progress.is_some_and(|it| it.failed + it.left > 0)
            && self.obstacle(Action::Resume).is_none()
        {
            actions.push(self.next(Action::Resume, "run the rest"));
        }
        actions
    }

    pub(crate) fn next(&self, action: Action, label: &'static str) -> NextAction {
        NextAction { action, run: self.run.clone(), label }
    }
}
