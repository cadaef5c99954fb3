//! The tasks as `status` shows them: by state, each with its cost and what to type next.

use std::fmt::Write;
use std::time::SystemTime;

use treegate::{Action, RunStatus, Stage, Status, TaskState, TaskStatus};

use super::next::command;
use super::{
    BOLD, DIM, ago, clean, count, dollars, line, outcome_word, output_line, pull_request_line,
    quoted, short, table,
};

/// How many tasks are listed for each state but the first.
const SHOWN: usize = 25;
/// How many of an answer's last lines are shown. A question usually comes at the end.
const ANSWER_LINES: usize = 4;

pub fn running_tasks(status: &Status) -> String {
    let task_of = |run: &RunStatus| status.tasks.iter().find(|it| it.report.run == run.report.run);
    let row = |run: &RunStatus| {
        let report = &run.report;
        let gate = run.gate.as_ref().map(|it| format!(" {}", short(it, 24))).unwrap_or_default();
        [
            report.run.to_string(),
            report.step.to_string(),
            ago(report.started),
            task_of(run).and_then(|it| it.cost).map(dollars).unwrap_or_default(),
            report.branch.as_deref().map_or(report.land.to_string(), line),
            run.queue_position.map_or("-".to_owned(), |place| place.to_string()),
            format!("{}{gate}", run.stage),
            report.changes.len().to_string(),
            doing(run),
        ]
    };
    let last_worker = status.runs.iter().rfind(|it| it.stage != Stage::Follow);
    let Some(example) = last_worker.or(status.runs.last()).and_then(task_of) else {
        return "Nothing is running.\n".to_owned();
    };
    let has_costs = status.runs.iter().filter_map(task_of).any(|it| it.cost.is_some());
    let cost = if has_costs { "COST" } else { "" };
    let heading = ["RUN", "STEP", "AGE", cost, "TARGET", "QUEUE", "STAGE", "FILES", "OUTPUT"];
    let mut text = table(heading, status.runs.iter().map(row));
    let _ = match last_worker {
        Some(_) => {
            write!(text, "{DIM}To watch one: {}", next_command(example, example.next.action))
        }
        None => write!(text, "{DIM}To end one: {}", next_command(example, Action::Stop)),
    };
    if example.report.obstacle(Action::Reply).is_none() {
        let _ = write!(text, "\nTo tell it something: {}", next_command(example, Action::Reply));
    }
    format!("{text}{DIM:#}\n")
}

fn doing(RunStatus { report, stage, last_line, .. }: &RunStatus) -> String {
    match (stage, report.waits_until) {
        (_, Some(time)) => until(time),
        (Stage::Follow, _) => report.pull_request.iter().map(pull_request_line).collect(),
        (Stage::After, _) => {
            let runs: Vec<_> = report.after.iter().map(|it| it.as_str()).collect();
            format!("waits for {} to land", runs.join(", "))
        }
        _ => short(&output_line(last_line.as_deref().unwrap_or_default()), 50),
    }
}

pub fn until(time: SystemTime) -> String {
    let minutes = time.duration_since(SystemTime::now()).unwrap_or_default().as_secs().div_ceil(60);
    let left = humantime::format_duration(std::time::Duration::from_secs(minutes * 60));
    format!("waits for a usage limit until {} (in {left})", humantime::format_rfc3339_seconds(time))
}

pub fn ended_tasks(tasks: &[TaskStatus]) -> String {
    let mut text = String::new();
    for (state, heading) in [
        (TaskState::Question, "Inbox, with a question"),
        (TaskState::Held, "Inbox, held"),
        (TaskState::Failed, "Inbox, failed"),
        (TaskState::Uncommitted, "Landed, not committed"),
        (TaskState::PullRequest, "Pull requests"),
    ] {
        let own: Vec<_> = tasks.iter().filter(|it| it.state == state).collect();
        if own.is_empty() {
            continue;
        }
        let hidden = own.len().saturating_sub(SHOWN);
        let note = if hidden > 0 {
            format!(". These are the latest {SHOWN}; `--json` lists all.")
        } else {
            String::new()
        };
        let _ = writeln!(text, "\n{BOLD}{heading}:{BOLD:#} {}{note}", count(own.len(), "task"));
        text.extend(own[hidden..].iter().map(|it| ended_task(it)));
    }
    if text.is_empty() { text } else { text + "\n" }
}

fn ended_task(task: &TaskStatus) -> String {
    let report = &task.report;
    let facts = [
        (task.state == TaskState::Failed)
            .then(|| outcome_word(report.outcome, false, false).to_string()),
        (task.runs.len() > 1).then(|| count(task.runs.len(), "run")),
        (task.files > 0).then(|| count(task.files, "file")),
        task.cost.map(dollars),
        Some(format!("{} ago", ago(report.started))),
    ];
    let facts: Vec<_> = facts.into_iter().flatten().collect();
    let look = match task.state {
        TaskState::Held => format!("{}, then ", next_command(task, Action::Diff)),
        _ => String::new(),
    };
    format!(
        "{BOLD}{}{BOLD:#}  {}  {}\n{}  {DIM}next:{DIM:#} {look}{}\n",
        task.name,
        report.run,
        facts.join(", "),
        quoted(&why(task)),
        next_command(task, task.next.action)
    )
}

fn why(task: &TaskStatus) -> String {
    let (state, report) = (task.state, &task.report);
    let first_line = |text: &String| short(text.lines().next().unwrap_or_default(), 160);
    match state {
        TaskState::Question => {
            let answer = report.agent.as_ref().and_then(|it| it.summary.as_deref());
            let answer = clean(answer.unwrap_or("It gave no answer."));
            let lines: Vec<_> = answer.lines().filter(|it| !it.is_empty()).collect();
            let hidden = lines.len().saturating_sub(ANSWER_LINES);
            let note = (hidden > 0).then(|| format!("… (all of it: treegate show {})", report.run));
            let shown = lines[hidden..].iter().map(|it| short(it, 400));
            note.into_iter().chain(shown).collect::<Vec<_>>().join("\n")
        }
        TaskState::Uncommitted if task.next.action == Action::Undo => {
            "It is pushed, and can be taken out of your checkout.".into()
        }
        TaskState::PullRequest => report.pull_request.iter().map(pull_request_line).collect(),
        TaskState::Held if report.held_for.is_empty() => {
            "It was to be kept, and not to land.".into()
        }
        TaskState::Held => report.held_for.iter().map(first_line).collect::<Vec<_>>().join("\n"),
        _ => report.error.as_ref().map(|it| first_line(&it.message)).unwrap_or_default(),
    }
}

/// It names the task where that name leads to the right runs, and otherwise gives their ids.
fn next_command(task: &TaskStatus, action: Action) -> String {
    let is_latest =
        task.state == TaskState::Uncommitted || task.runs.last() == task.in_state.last();
    let ids: Vec<_> = task.in_state.iter().map(|it| it.as_str()).collect();
    if action == Action::Undo && task.state == TaskState::Uncommitted {
        let undos: Vec<_> = ids.iter().rev().map(|it| command(action, it, &task.report)).collect();
        return undos.join(" && ");
    }
    let run = if task.has_name && is_latest { task.name.to_string() } else { ids.join(" ") };
    command(action, &run, &task.report)
}
