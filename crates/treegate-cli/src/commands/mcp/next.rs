//! A report for a client, with the tools that are worth calling next.

use serde_json::{Value, json};
use treegate::{Action, Report};

pub fn with_next(report: &Report) -> Value {
    let mut next = Vec::new();
    for it in report.next_actions() {
        let Some(tool) = tool(it.action) else { continue };
        next.push(json!({"tool": tool, "run": it.run, "label": it.label}));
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
