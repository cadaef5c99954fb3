//! A report for a client, with the tools that are worth calling next.

use serde_json::{Value, json};
use treegate::{Action, Report, RunKind};

pub fn with_next(report: &Report) -> Value {
    // Nothing but the client's own calls moves a step of `begin_step` on.
    let is_clients = report.kind == RunKind::Run && report.command.is_empty();
    let mut next = Vec::new();
    for it in report.next_actions() {
        let tool = match it.action {
            Action::Follow | Action::Wait if is_clients => None,
            action => tool(action),
        };
        next.extend(tool.map(|tool| json!({"tool": tool, "run": it.run, "label": it.label})));
    }
    if is_clients && report.obstacle(Action::Apply).is_none() {
        next.push(json!({"tool": "continue_step", "run": report.run, "label": "go on with it"}));
    }
    let mut answer = json!(report);
    answer["next"] = next.into();
    answer
}

/// It is `None` for what only the user may decide.
fn tool(action: Action) -> Option<&'static str> {
    Some(match action {
        Action::Show => "read_run",
        Action::Diff => "read_diff",
        Action::Output | Action::Follow => "read_output",
        Action::Wait => "wait_for_runs",
        Action::Stop => "stop_run",
        Action::Continue => "continue_step",
        Action::Reply => "start_agent",
        _ => return None,
    })
}
