//! Whether a worker could mend what has stopped its change, and what it is told.

use super::carry::Resolver;
use super::explain::is_due_to_uncommitted_edits;
use super::feedback;
use super::frozen::Frozen;
use crate::candidate::Stop;
use crate::error::{Error, Result};

/// How the worker is to try again.
pub(super) struct Retry {
    pub feedback: String,
    pub resolver: Resolver,
}

/// It is `None` if another attempt would be of no use. `ignores_markers` is true if the worker has been
/// given conflicts before, and has left them.
pub(super) fn retry_after(
    run: &Frozen,
    stop: &Stop,
    ignores_markers: bool,
) -> Result<Option<Retry>> {
    let go_on = |feedback| Retry { feedback, resolver: Resolver::Worker };
    let afresh = || Retry {
        feedback: format!("{stop}\nYou are starting again from the latest files.\n"),
        resolver: Resolver::Afresh,
    };
    Ok(match stop {
        // An agent is often asked to mend the very thing that the user has begun.
        Stop::GateFailed(failure)
            if run.agent.is_none() && is_due_to_uncommitted_edits(run, failure)? =>
        {
            None
        }
        Stop::GateFailed(failure) => Some(go_on(feedback::about_gates(failure))),
        Stop::DoesNotMerge(error) if meets_edits_kept_from_worker(run, error)? => None,
        Stop::DoesNotMerge(_) if ignores_markers => Some(afresh()),
        Stop::DoesNotMerge(_) => Some(go_on(format!("{stop}\n"))),
        // Starting again would lose an agent's work, or that of the run that this one continues.
        Stop::Unresolved(_) if run.request.parent.is_some() || run.agent.is_some() => {
            Some(go_on(format!("{stop}\n")))
        }
        // A codemod knows nothing of markers, but it can make its change once more.
        Stop::Unresolved(_) => Some(afresh()),
        Stop::Error(error) => feedback::about_rejection(error).map(go_on),
        Stop::NothingToLand | Stop::NeedsReview | Stop::NeedsHooks => None,
    })
}

/// Whether the conflict is with uncommitted edits that `--from` kept the worker away from. Another
/// attempt would start from those, and could overwrite them.
fn meets_edits_kept_from_worker(run: &Frozen, error: &Error) -> Result<bool> {
    let (Error::Conflict { paths, .. }, Some(_)) = (error, &run.request.options.from) else {
        return Ok(false);
    };
    let repo = run.repo();
    let tip = run.tip(run.cancel())?;
    let edits = repo.diff(Some(&repo.tree_of(&tip.head.commit)?), &tip.tree)?;
    Ok(edits.iter().any(|edit| paths.iter().any(|path| path == edit.path.as_path())))
}
