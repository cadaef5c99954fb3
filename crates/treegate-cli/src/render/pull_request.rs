//! A pull request and its state.

use treegate::{PullRequest, PullRequestState};

use super::{BAD, BOLD, DIM, GOOD, clean, line, quoted};

/// Where it is, and how it stands.
pub fn pull_request_line(pull: &PullRequest) -> String {
    match &pull.url {
        Some(url) => format!("pull request {} {}", line(url), pull_request_state(pull)),
        None => {
            format!(
                "the remote has the branch {}, which is for {}",
                line(&pull.branch),
                line(&pull.base)
            )
        }
    }
}

fn pull_request_state(PullRequest { state, .. }: &PullRequest) -> String {
    let (style, words) = match state {
        PullRequestState::Green => (GOOD, "is green"),
        PullRequestState::Merged => (GOOD, "is merged"),
        PullRequestState::Failing => (BAD, "has a failed check"),
        PullRequestState::Conflict => (BAD, "conflicts with its base"),
        PullRequestState::Pending => (BOLD, "awaits its checks"),
        PullRequestState::Closed => (BOLD, "is closed"),
        _ => (BOLD, "is open"),
    };
    format!("{style}{words}{style:#}")
}

/// For the end of a run.
pub(super) fn pull_request_notes(pull: &PullRequest) -> String {
    let mut text = format!("  {}\n", pull_request_line(pull));
    if pull.url.is_none() {
        text += &quoted(&clean(&pull.remote_said));
    }
    let undos: Vec<_> =
        pull.in_checkout.iter().rev().map(|it| format!("treegate undo {it}")).collect();
    if !undos.is_empty() {
        let undos = undos.join(" && ");
        text +=
            &format!("  {DIM}The change is in your checkout too. To take it out: {undos}{DIM:#}\n");
    }
    text
}
