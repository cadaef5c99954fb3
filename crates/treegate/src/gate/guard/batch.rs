//! Guarding each change of a batch by itself, without running the gates after each.
//!
//! The run with a change's tests as they were has the tests of all the changes before it. So those
//! runs stand between the changes that edit tests, and what differs from one to the next is one change's doing.

use super::bench::Trust;
use super::inquiry::Inquiry;
use crate::error::Result;
use crate::guard::Role;
use crate::ids::TreeId;

/// Two trees between which one change's tests, and no other's, have changed.
type Span = [TreeId; 2];

/// If this is a batch that plainly loses nothing, it returns a span for each change that edits tests.
/// Otherwise each change needs an inquiry of its own.
pub(super) fn spans_without_loss(inquiries: &[Inquiry<'_>]) -> Result<Option<Vec<Option<Span>>>> {
    let [first, .., last] = inquiries else { return Ok(None) };
    let mut marks = vec![first.before().clone()];
    let mut own_marks = Vec::new();
    for inquiry in inquiries {
        let variants = inquiry.variants()?;
        let [variant] = &variants[..] else {
            if !variants.is_empty() {
                return Ok(None);
            }
            own_marks.push(None);
            continue;
        };
        let observed = inquiry.bench.observe(&inquiry.all_gates(), &variant.tree, Trust::AnyRun)?;
        let may_silence_warning = variant.has(Role::Settings) && !inquiry.bench.advisers.is_empty();
        if may_silence_warning || !observed.iter().all(|it| it.has_passed) {
            return Ok(None);
        }
        own_marks.push(Some(marks.len()));
        marks.push(variant.tree.clone());
    }
    marks.push(last.after().clone());

    let has_unguarded = inquiries.iter().any(|it| !it.is_guarded());
    for inquiry in inquiries {
        let observe = |tree| inquiry.bench.observe(&inquiry.test_gates(), tree, Trust::AnyRun);
        for (index, pair) in marks.windows(2).enumerate() {
            let may_have_new_tests = index > 0 || has_unguarded;
            let mut both = observe(&pair[0])?.into_iter().zip(observe(&pair[1])?);
            if !both.all(|(before, after)| before.is_kept_in(&after, may_have_new_tests)) {
                return Ok(None);
            }
        }
    }
    let span = |mark: usize| [marks[mark].clone(), marks[mark + 1].clone()];
    Ok(Some(own_marks.into_iter().map(|it| it.map(span)).collect()))
}
