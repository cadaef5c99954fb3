//! The messages that an agent gets. None begins with the user's words, which an agent could take
//! for one of its own commands.

use std::fmt::Write;

use crate::report::Severity;
use crate::run::change;
use crate::run::frozen::Frozen;
use crate::run::working::{Cause, Working};

const PLACE: &str = "You are working in a copy of the user's project. When you end, treegate takes the files as you have \
    left them, so there is no need to commit. Work in no other worktree.";
const NO_QUESTIONS: &str = "Nobody can answer questions.";
const QUESTIONS_LATER: &str = "Nobody can answer questions now. If the task cannot be done without the user's answer, change \
    nothing and end with one clear question, which they will read later.";
const SUMMARY: &str = "If you have changed anything, end with a summary of the whole change, written as its commit \
    message: one short line, a blank line, and then any details.";

/// The first message of a run. `prompts` are those that the conversation has not had yet.
pub(super) fn opening(run: &Frozen, prompts: &[String], feedback: Option<&str>) -> String {
    let questions = if run.runtime.is_unattended { QUESTIONS_LATER } else { NO_QUESTIONS };
    let mut text = format!("{PLACE} {questions}\n\n{}\n{SUMMARY}\n", rules(run));
    text += &task(prompts, feedback);
    if prompts.is_empty() {
        text += "\nGo on with your task from here, and finish it.\n";
    }
    text
}

/// What the user has said while the agent was at work.
pub(super) fn addition(prompts: &[String], feedback: Option<&str>) -> String {
    let mut text = "The user has sent a message about your task.\n".to_owned();
    text.extend(prompts.iter().map(|it| format!("\n# What the user added\n\n{it}\n")));
    format!("{text}{}\n{SUMMARY}\n", task(&[], feedback))
}

/// For an agent that the user works with in its terminal interface.
pub(super) fn instructions(run: &Frozen) -> String {
    format!("{PLACE}\n\n{}", rules(run))
}

/// The first message in a terminal interface. It is empty if the user is to speak first.
pub(super) fn for_interface(working: &Working, rules: Option<&str>, prompts: &[String]) -> String {
    let feedback = working.feedback.as_deref();
    let text = match (&working.course.cause, feedback) {
        (Cause::Failure | Cause::Hold(..), Some(feedback)) => {
            format!("{}\nYour change has not landed: {feedback}", task(prompts, None))
        }
        _ if prompts.is_empty() => return String::new(),
        _ => task(prompts, feedback),
    };
    format!("{}{text}", rules.unwrap_or_default()).trim().to_owned()
}

fn task(prompts: &[String], feedback: Option<&str>) -> String {
    let mut text = String::new();
    for (number, prompt) in prompts.iter().enumerate() {
        let heading = if number == 0 { "Your task" } else { "What the user added later" };
        let _ = write!(text, "\n# {heading}\n\n{prompt}\n");
    }
    let feedback = feedback.filter(|it| !it.is_empty());
    text.extend(feedback.map(|it| format!("\n# What has happened so far\n\n{it}")));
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
    let mut text = String::new();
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
    text + &change::describe(run)
}
