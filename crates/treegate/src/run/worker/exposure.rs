//! Saying why a worker is not fenced, or not confined.

use crate::request::Worker;
use crate::run::frozen::Frozen;

const KEEPS_SAFEGUARDS: &str = "It keeps its own safeguards, and may refuse to run commands";

pub(super) enum Exposure {
    /// The user has asked for it, or it is the usual thing.
    Chosen(String),
    /// This machine allows no better, which the user is warned of.
    Forced(String),
}

/// It is `None` if the worker is confined.
pub(super) fn exposure(run: &Frozen) -> Option<Exposure> {
    let options = &run.request.options;
    let who = if run.agent.is_some() { "the agent" } else { "the worker" };
    let chosen = |why: &str| Some(Exposure::Chosen(format!("{who} is {why}")));
    if run.confinement.is_some() {
        return None;
    } else if !run.request.worker().is_some_and(Worker::is_a_program) {
        return chosen("not fenced, because it is a part of the program that calls treegate");
    } else if options.no_fence {
        return chosen("not fenced and not confined, because of `--no-fence`");
    }
    let forced = match (run.runtime.backends.fence(), &run.agent) {
        (Err(reason), Some(_)) => {
            format!(
                "the agent is not confined and not fenced. {KEEPS_SAFEGUARDS}. The cause is that {reason}"
            )
        }
        (Err(reason), None) => {
            format!(
                "{who} is not fenced, so it can write in your checkout. The cause is that {reason}"
            )
        }
        (Ok(_), None) => {
            return chosen("fenced and not confined, because `--confine` is not given");
        }
        (Ok(_), Some(_)) if options.confine.is_some() => {
            return chosen("not confined, because of `--no-confine`");
        }
        (Ok(_), Some(_)) => format!(
            "{who} is not confined, because its login may be in the Keychain, which Seatbelt would hide. \
             {KEEPS_SAFEGUARDS}. If a variable holds its key, add `--confine`"
        ),
    };
    Some(Exposure::Forced(forced.trim_end().to_owned()))
}
