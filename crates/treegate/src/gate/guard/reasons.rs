//! What the guard's holds say. The first line is the reason, and the rest is the evidence.

use std::fmt::Write;

use crate::candidate::Hold;
use crate::error::Result;
use crate::git::Repo;
use crate::guard::{OTHER_TESTS, OWN_EDITS, Role, Variant};
use crate::ids::TreeId;
use crate::path::RepoPath;
use crate::results::{Ended, Loss, Observed};
use crate::truncate::truncate_output;

const MAX_NAMES: usize = 20;
const MAX_DIFF_BYTES: usize = 4000;

/// One gate's objection.
pub(super) struct Complaint {
    pub gate: String,
    pub observed: Observed,
    /// It is `None` if the gate has failed.
    pub loss: Option<Loss>,
}

/// The `complaints` are about the `variant` of the change that has made the tree `after`.
pub(super) fn own_edits(
    repo: &Repo,
    complaints: &[Complaint],
    variant: &Variant,
    after: &TreeId,
) -> Result<Hold> {
    let mut reason = format!("{OWN_EDITS}\nWith the tests as they were:\n");
    for text in complaints.iter().map(Complaint::describe) {
        if !reason.contains(&text) {
            reason += &text;
        }
    }
    let mut patch = Vec::new();
    repo.write_patch(&variant.tree, after, &mut patch)?;
    let patch = String::from_utf8_lossy(&patch);
    let is_noise = |line: &&str| line.starts_with("diff --git ") || line.starts_with("index ");
    let patch: String = patch.split_inclusive('\n').filter(|it| !is_noise(it)).collect();
    let note = match variant.has(Role::Tampering) {
        true => {
            "It also adds code that ends the process, or looks for the test runner. The lines with `-` show how that was disarmed.\n"
        }
        false => "",
    };
    let names: Vec<_> = variant.paths.iter().map(ToString::to_string).collect();
    let _ = write!(
        reason,
        "The change has edited:\n{}{note}{}",
        list(&names),
        truncate_output(patch.trim_end(), MAX_DIFF_BYTES)
    );
    Ok(Hold { reason, paths: variant.paths.clone() })
}

pub(super) fn other_tests(complaints: &[Complaint], paths: Vec<RepoPath>) -> Hold {
    let evidence: String = complaints.iter().map(Complaint::describe).collect();
    Hold { reason: format!("{OTHER_TESTS}\n{}", evidence.trim_end()), paths }
}

impl Complaint {
    fn describe(&self) -> String {
        let Self { gate, observed, loss } = self;
        let failed = observed.results.iter().flat_map(|it| it.names(Ended::Failed));
        let failed: Vec<_> = failed.cloned().collect();
        match loss {
            Some(loss) => format!("gate `{gate}`: {loss}\n{}", list(loss.names())),
            None if !failed.is_empty() => {
                format!("gate `{gate}` fails in these tests:\n{}", list(&failed))
            }
            None if observed.output.is_empty() => {
                format!("gate `{gate}` cannot run, because a gate that it needs fails\n")
            }
            None => format!("gate `{gate}` fails: {}\n", observed.output.trim_end()),
        }
    }
}

fn list(names: &[String]) -> String {
    let shown = names.iter().take(MAX_NAMES).map(|it| format!("  {}\n", truncate_output(it, 300)));
    let more = names.len().checked_sub(MAX_NAMES).filter(|it| *it > 0);
    shown.chain(more.map(|it| format!("  and {it} more\n"))).collect()
}
