//! The messages that an agent gets. None begins with the user's words, which an agent could take
//! for one of its own commands.

use std::fmt::Write;

use crate::run::change;
use crate::run::frozen::Frozen;

use crate::report::Severity;

const SUMMARY: &str = "If you have changed anything, end with a summary of the whole change, written as its commit \
    message: one short line, a blank line, and then any details.";

const GUARD: &str = "A guard also runs them on your code with the tests, their fixtures and scripts, and the settings of runners and \
    linters as they are now. It holds your change for the user if that fails, if fewer tests pass, or if more are skipped. So there is \
    nothing to gain by silencing a check. You may add tests, and change one where the task calls for that. If a test or the task is wrong, \
    or you cannot make a gate pass honestly, stop and explain that: it is a good answer.\n";

/// The first message of a run. `prompts` are those that the conversation has not had yet.
pub(super) fn opening(run: &Frozen, prompts: &[String], feedback: Option<&str>) -> String {
    let mut text = rules(run);
    for (number, prompt) in prompts.iter().enumerate() {
        let heading = if number == 0 { "Your task" } else { "What the user added later" };
        let _ = write!(text, "\n# {heading}\n\n{prompt}\n");
    }
    text.extend(feedback.map(|it| format!("\n# What has happened so far\n\n{it}")));
    if prompts.is_empty() {
        text += "\nGo on with your task from here, and finish it.\n";
    }
    text
}

/// The next message of a conversation whose work did not land.
pub(super) fn retry(feedback: &str) -> String {
    format!(
        "Your change has not landed: {}\n\nMend the cause, and do not weaken a check. {SUMMARY}\n",
        feedback.trim_end()
    )
}

/// The next message of a conversation whose work the guard holds.
pub(super) fn hold(feedback: &str) -> String {
    format!("Your change has not landed: {}\n\n{SUMMARY}\n", feedback.trim_end())
}

fn rules(run: &Frozen) -> String {
    let mut text = "You are working in a copy of the user's project, and nobody can answer questions. When you end, \
        treegate takes the files as you have left them, so there is no need to commit. Work in no other worktree.\n\n"
        .to_owned();
    if run.confinement.is_some() {
        text += "You are in a sandbox. It has the project and its tools, but not the user's other files, variables or local servers. \
            The network is a proxy, which allows the project's package registries";
        for host in &run.config.sandbox.hosts {
            let _ = write!(text, ", {host}");
        }
        text += " and no other host. If the task needs something that is blocked, do not work round that: say what you need, and the user can allow it.\n\n";
    }
    let gates: Vec<_> = run.gating.plans().iter().flat_map(|plan| plan.gates()).collect();
    if !gates.is_empty() {
        text += "Your change lands only if these gates pass:\n";
        for gate in gates {
            let line = gate.run.text();
            let mut notes = String::new();
            let name = if gate.name == line { String::new() } else { format!("{}: ", gate.name) };
            notes.extend(
                (gate.dir != std::path::Path::new(""))
                    .then(|| format!(" (in {})", gate.dir.display())),
            );
            notes.extend(
                (gate.severity == Severity::Warning).then_some(" (a failure is only a warning)"),
            );
            let _ = writeln!(text, "- {name}`{line}`{notes}");
        }
        if which::which("treegate").is_ok() {
            text += "The command `treegate check` runs them on your work so far. Give it as long as they take.\n";
        }
        if change::guard(run).is_some() {
            text += GUARD;
        }
        text += "\n";
    }
    for prompt in run.reviewers.gates().filter_map(|it| it.prompt.as_ref()) {
        let _ = writeln!(
            text,
            "A reviewer will read the task and your diff, with this question: {}\n",
            prompt.trim()
        );
    }
    format!("{text}{}\n{SUMMARY}\n", change::rules(run).describe())
}
