//! Whether a worker could mend what has stopped its change, and what it is told.

use std::sync::atomic::Ordering;

use super::carry::Resolver;
use super::feedback;
use super::frozen::Frozen;
use crate::candidate::Stop;
use crate::error::{Error, Result};

/// How the worker is to try again.
pub(super) struct Retry {
    pub feedback: String,
    pub resolver: Resolver,
}

impl Frozen {
    /// It is `None` if another attempt would be of no use.
    pub fn retry_after(&self, stop: &Stop) -> Result<Option<Retry>> {
        let go_on = |feedback| Retry { feedback, resolver: Resolver::Worker };
        let afresh = || Retry {
            feedback: format!("{stop}\nYou are starting again from the latest files.\n"),
            resolver: Resolver::Afresh,
        };
        Ok(match stop {
            // An agent is often asked to mend the very thing that the user has begun.
            Stop::GateFailed(failure)
                if self.agent.is_none() && self.is_due_to_uncommitted_edits(failure)? =>
            {
                None
            }
            Stop::GateFailed(failure) => Some(go_on(feedback::about_gates(failure))),
            Stop::DoesNotMerge(error) if self.meets_edits_kept_from_worker(error)? => None,
            Stop::DoesNotMerge(_) if self.ignores_markers.load(Ordering::Relaxed) => Some(afresh()),
            Stop::DoesNotMerge(_) => Some(go_on(format!("{stop}\n"))),
            // Starting again would lose an agent's work, or that of the run that this one continues.
            Stop::Unresolved(_) if self.spec.earlier.is_some() || self.agent.is_some() => {
                Some(go_on(format!("{stop}\n")))
            }
            // A codemod knows nothing of markers, but it can make its change once more.
            Stop::Unresolved(_) => {
                self.ignores_markers.store(true, Ordering::Relaxed);
                Some(afresh())
            }
            Stop::Error(error) => feedback::about_rejection(error).map(go_on),
            Stop::NothingToLand | Stop::NeedsReview | Stop::NeedsHooks => None,
        })
    }

    /// Whether the conflict is with uncommitted edits that `--from` kept the worker away from. Another
    /// attempt would start from those, and could overwrite them.
    fn meets_edits_kept_from_worker(&self, error: &Error) -> Result<bool> {
        let (Error::Conflict { paths, .. }, Some(_)) = (error, &self.spec.step.from) else {
            return Ok(false);
        };
        let (repo, tip) = (self.repo(), self.tip(&[], self.cancel())?);
        let edits = repo.diff(Some(&repo.tree_of(&tip.head.commit)?), &tip.tree)?;
        Ok(edits.iter().any(|edit| paths.iter().any(|path| path == edit.path.as_path())))
    }
}
