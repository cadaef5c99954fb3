//! What to type next. Each command can be pasted as it is.

use treegate::{Action, Outcome, Report};

use super::DIM;

pub fn next_steps(report: &Report) -> String {
    let mut text = where_work_is_kept(report);
    for next in report.next_actions() {
        let label = next.label;
        let command = command(next.action, next.run.as_str(), report);
        text += &match next.action {
            // Nothing has gone wrong, so these are only asides.
            Action::Undo | Action::Reply | Action::FollowPr => {
                format!("{DIM}To {label}: {command}{DIM:#}\n")
            }
            Action::ContinueWithHosts
                if report.error.is_none() && report.outcome != Outcome::Held =>
            {
                format!("To {label}: {command}\n")
            }
            _ if report.is_group() => format!("To {label}: {command}\n"),
            _ => format!("  {DIM}{label:18}{DIM:#} {command}\n"),
        };
    }
    text
}

fn where_work_is_kept(report: &Report) -> String {
    if let Some(folder) = &report.kept {
        return format!("Nothing landed. The step's files are kept in {}.\n", super::line(folder));
    }
    let has_failed = !matches!(
        report.outcome,
        Outcome::Running | Outcome::Landed | Outcome::Unchanged | Outcome::Held
    );
    match &report.git_ref {
        Some(work) if has_failed && report.has_change() && !report.is_group() => {
            format!("Nothing landed. The work is kept in {work}.\n")
        }
        _ => String::new(),
    }
}

pub fn command(action: Action, run: &str, report: &Report) -> String {
    match action {
        Action::Follow => format!("treegate output --follow {run}"),
        Action::ApplyProtected => format!("treegate apply --allow-protected {run}"),
        Action::ApplyLocally => format!("treegate apply --local {run}"),
        Action::ContinueWithHosts => {
            let hosts = report.hosts_to_allow().into_iter();
            let options: String =
                hosts.map(|it| format!(" --allow-host {}", super::quote(it))).collect();
            format!("treegate continue {run}{options}")
        }
        Action::ContinueWithBudget => {
            format!("treegate continue {run} --budget {}", report.budget.unwrap_or(1.0) * 2.0)
        }
        Action::CheckLocally => "treegate check --local".to_owned(),
        Action::Reply => format!("treegate continue {run} \"PROMPT\""),
        Action::FollowPr => format!("treegate pr {run} --follow --detach"),
        Action::Resume => format!("treegate pipeline FILE --resume {run}"),
        verb => format!("treegate {verb} {run}"),
    }
}
