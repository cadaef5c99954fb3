//! The messages that an agent gets. None begins with the user's words, which an agent could take
//! for one of its own commands.

use std::fmt::Write;

use crate::run::change;
use crate::run::frozen::Frozen;

use crate::report::Severity;

const SUMMARY: &str = "If you have changed anything, end with a summary of the whole change, written as its commit \
    message: one short line, a blank line, and then any details.";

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
    if run.confinement.is_some() && !run.config.services.is_empty() {
        text += "These servers run for you alone. They start empty, for each gate too, and again whenever treegate sends you feedback:\n";
        for service in &run.config.services {
            let given = Vec::from_iter(service.given_variables().into_keys()).join(", ");
            let given = if given.is_empty() { given } else { format!(" (see {given})") };
            let _ = writeln!(text, "- {}, at localhost:{}{given}", service.name, service.port());
        }
        text += "\n";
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
        text += "\n";
    }
    format!("{text}{}\n{SUMMARY}\n", change::describe(run))
}
