//! The proof that a change may land. No other file can make one.

use super::guard::{Entrant, guard};
use super::plans::run_plans;
use super::{Judge, Subject};
use crate::candidate::{Hold, Stop, Stopped, Tip, Vetted, VettedChange};
use crate::error::{Error, Result};
use crate::event::{Emit, Quiet};
use crate::git::{Author, Repo};
use crate::ids::{CommitId, RunId};
use crate::report::GateReport;

/// One or more changes in a row, each of which has a waiver or has passed its gates on the tree
/// that they make together. A landing accepts nothing else.
///
/// The examples compile the whole library once more, so that they stand where a new module of it
/// would. Such a module can land what has passed:
///
/// ```no_run
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/doc/library.rs"));
/// fn land(turn: &land::Turn<'_>, passed: gate::Passed, _: candidate::Vetted) {
///     let _ = turn.land(passed, false, &event::Quiet);
/// }
/// fn make(tip: candidate::Tip, changes: Vec<gate::PassedChange>) -> gate::Passed {
///     unimplemented!()
/// }
/// # fn main() {}
/// ```
///
/// It cannot land what was only vetted:
///
/// ```compile_fail,E0308
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/doc/library.rs"));
/// fn land(turn: &land::Turn<'_>, _: gate::Passed, vetted: candidate::Vetted) {
///     let _ = turn.land(vetted, false, &event::Quiet);
/// }
/// # fn main() {}
/// ```
///
/// And it cannot make the proof itself:
///
/// ```compile_fail,E0451
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/doc/library.rs"));
/// fn make(tip: candidate::Tip, changes: Vec<gate::PassedChange>) -> gate::Passed {
///     gate::Passed { tip, changes }
/// }
/// # fn main() {}
/// ```
#[must_use]
pub(crate) struct Passed {
    tip: Tip,
    /// In order, and never empty.
    changes: Vec<PassedChange>,
}

pub(crate) struct PassedChange {
    vetted: VettedChange,
    reports: Vec<GateReport>,
    /// Those of its rules, and those of the guard.
    holds: Vec<Hold>,
}

/// What a pass is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WantedFor {
    /// A change that the guard holds stops the trial.
    Landing,
    Verdict,
}

/// Runs the gates of the last `count` changes on the whole candidate, beginning with the last,
/// which is the caller's own. If that one passes and an earlier one fails, the result holds only
/// the changes after the failure. The guard then has its say on each. `judge` can be `None` if all of them have waivers.
pub(crate) fn pass(
    vetted: Vetted,
    count: usize,
    (own, purpose): (&RunId, WantedFor),
    judge: Option<&Judge<'_>>,
) -> Result<Passed, Stopped> {
    let (tip, mut waiting) = vetted.into_parts();
    let (reports, base) =
        reports_of(&tip, &waiting, count, judge).map_err(|it| Stop::from(it).of(own))?;
    let mut changes = Vec::new();
    for (reports, vetted) in reports.into_iter().zip(waiting.drain(..).rev()) {
        match reports.iter().any(GateReport::blocks) {
            false => {
                changes.insert(0, PassedChange { holds: vetted.holds().to_vec(), vetted, reports })
            }
            true if changes.is_empty() => {
                return Err(Stop::gate_failed(reports, base).of(own));
            }
            true => break,
        }
    }
    if let Some((judge, base)) = judge.zip(base) {
        let entrants = changes.iter_mut().map(|it| Entrant {
            change: &it.vetted,
            reports: &mut it.reports,
            holds: &mut it.holds,
        });
        guard(judge, &base, entrants.collect()).map_err(|it| Stop::from(it).of(own))?;
    }
    for change in &mut changes {
        let captured = change.vetted.captured();
        if purpose == WantedFor::Landing && !change.holds.is_empty() {
            return Err(Stop::NeedsReview.of(&captured.run));
        }
        change.reports.extend(captured.reviews.iter().cloned());
    }
    if changes.is_empty() { Err(Stop::NothingToLand.of(own)) } else { Ok(Passed { tip, changes }) }
}

/// The reports for each of the last `count` changes, last first, up to the first that fails. With
/// them comes the commit that those changes were merged onto.
fn reports_of(
    tip: &Tip,
    changes: &[VettedChange],
    count: usize,
    judge: Option<&Judge<'_>>,
) -> Result<(Vec<Vec<GateReport>>, Option<CommitId>)> {
    let judged = &changes[changes.len().saturating_sub(count)..];
    let subject = judge
        .and_then(|judge| subject_of(&judge.site.repo, tip, judged).transpose())
        .transpose()?;
    let mut all = Vec::new();
    for change in judged.iter().rev() {
        let reports = match (&change.captured().gating, judge.zip(subject.as_ref())) {
            (gating, _) if gating.plans().is_empty() => Vec::new(),
            (gating, Some((judge, subject))) => {
                let events: &dyn Emit =
                    if all.is_empty() { judge.preparation.events } else { &Quiet };
                run_plans(judge, subject, gating.plans(), Some(change.paths()), events)?
            }
            (_, None) => return Err(Error::refused("no sandbox was chosen")),
        };
        let blocks = reports.iter().any(GateReport::blocks);
        all.push(reports);
        if blocks {
            break;
        }
    }
    Ok((all, subject.map(|subject| subject.base)))
}

/// What the gates of the `judged` changes are shown: all of those changes, on top of what is
/// before them. The worker's own commits are used where they fit.
fn subject_of(repo: &Repo, tip: &Tip, judged: &[VettedChange]) -> Result<Option<Subject>> {
    let Some((first, last)) = judged.first().zip(judged.last()) else { return Ok(None) };
    let own = last.captured();
    let head = &tip.head.commit;
    let commit = |tree, parent: &CommitId, message| {
        repo.commit(tree, std::slice::from_ref(parent), message, Author::Treegate)
    };
    // With uncommitted edits, the commit that the worker started from is as good as a new one.
    let on_tip = match repo.tree_of(head)? != tip.tree && repo.tree_of(&own.base)? == tip.tree {
        true => own.base.clone(),
        false => tip.commit(repo)?,
    };
    let base = match *first.before() == tip.tree {
        true => on_tip,
        false => commit(first.before(), &on_tip, "treegate: the changes ahead in the queue")?,
    };
    let candidate = match base == own.base && repo.tree_of(&own.capture)? == *last.after() {
        true => own.capture.clone(),
        // The verdict may count for other runs too, so the message says nothing of this one.
        false => commit(last.after(), &base, "treegate: candidate")?,
    };
    Ok(Some(Subject { base, candidate }))
}

impl Passed {
    /// The tip that the gates judged the changes on.
    pub fn tip(&self) -> &Tip {
        &self.tip
    }

    pub fn changes(&self) -> &[PassedChange] {
        &self.changes
    }

    /// The last change, which is that of the run that ran the gates.
    pub fn own(&self) -> &PassedChange {
        &self.changes[self.changes.len() - 1]
    }

    /// Keeps the last `count` changes, for when those before them have landed meanwhile. Returns
    /// `None` if fewer than that have passed.
    pub fn last(mut self, count: usize) -> Option<Self> {
        let first = self.changes.len().checked_sub(count).filter(|_| count > 0)?;
        self.changes.drain(..first);
        Some(self)
    }
}

impl PassedChange {
    pub fn vetted(&self) -> &VettedChange {
        &self.vetted
    }

    pub fn reports(&self) -> &[GateReport] {
        &self.reports
    }

    pub fn holds(&self) -> &[Hold] {
        &self.holds
    }
}
