//! Running fixers on a step's work. They run as gates do, and their edits are taken from the slot.

use super::command::{run_command, verdict};
use super::explain::explain;
use super::local::ready_slot;
use super::{Judge, Subject};
use crate::config::{Fixer, Scope};
use crate::error::{Error, Result};
use crate::git::{Author, Mode};
use crate::ids::{CommitId, TreeId};
use crate::path::RepoPath;
use crate::pool::{Services, Start};
use crate::report::FixerReport;

/// Runs the fixers in turn on the change from `base` to `capture`. Returns the tree with
/// their edits, and a report for each one that ran.
pub(crate) fn fix<'f>(
    judge: &Judge<'_>,
    fixers: impl Iterator<Item = &'f Fixer>,
    base: &CommitId,
    capture: &CommitId,
) -> Result<(TreeId, Vec<FixerReport>)> {
    let repo = &judge.site.repo;
    let mut subject = Subject { candidate: capture.clone(), base: base.clone() };
    let base_tree = repo.tree_of(base)?;
    let mut tree = repo.tree_of(capture)?;
    let mut reports = Vec::new();
    let touched: Vec<_> =
        repo.diff(Some(&base_tree), &tree)?.into_iter().map(|it| it.path).collect();
    for fixer in fixers {
        let paths = fixer.paths.matcher()?;
        if !fixer.paths.is_empty() && !touched.iter().any(|path| paths.matches(path)) {
            continue;
        }
        let name = fixer.name.clone();
        let mut report = FixerReport { name, changes: Vec::new(), reason: None, log: None };
        match run_fixer(judge, fixer, &subject, &mut report) {
            Ok(result) => {
                let fixed = within_scope(judge, fixer, &tree, &result, &touched)?;
                report.changes = repo.changes(&tree, &fixed)?;
                let parent = std::slice::from_ref(&subject.candidate);
                subject.candidate = repo.commit(&fixed, parent, &fixer.name, Author::Treegate)?;
                tree = fixed;
            }
            Err(error) => {
                judge.preparation.cancel.check()?;
                let warning =
                    format!("the edits of fixer `{}` are dropped, because {error}", fixer.name);
                judge.preparation.events.warn(warning);
                report.reason = error.to_string().lines().next().map(String::from);
            }
        }
        reports.push(report);
    }
    Ok((tree, reports))
}

/// Returns the slot's files after the fixer, as a tree. It notes the log in `report`.
fn run_fixer(
    judge: &Judge<'_>,
    fixer: &Fixer,
    subject: &Subject,
    report: &mut FixerReport,
) -> Result<TreeId> {
    let (mut lease, placed) = ready_slot(judge, subject, Start::default())?;
    let lease = &mut lease;
    let gate = fixer.as_gate();
    let variables = judge.preparation.variables.to_vec();
    let services =
        Services::of(&gate, &Services::default(), (lease, judge.sandbox()?), &judge.preparation)?;
    let (ran, log) = run_command(
        judge,
        (&gate, &gate.run),
        &fixer.name,
        variables,
        subject,
        (lease, &services),
    )?;
    report.log = Some(log.path().to_string_lossy().into_owned());
    if let (_, Some(reason)) = verdict(&gate, &ran.exit, &[]) {
        let hint = explain(judge, &gate, &ran, &log, lease).map(|hint| format!("\nhint: {hint}"));
        let output = format!("{}{}", log.failure_excerpt()?.trim_end(), hint.unwrap_or_default());
        return Err(Error::refused(format!("it {reason}\n{output}").trim_end()));
    }
    match lease.capture(&subject.candidate, &placed, &[])? {
        (tree, None) => Ok(tree),
        (_, Some(flaw)) => Err(flaw.error()),
    }
}

/// `before` with those of the edits in `after` that may join the change.
fn within_scope(
    judge: &Judge<'_>,
    fixer: &Fixer,
    before: &TreeId,
    after: &TreeId,
    touched: &[RepoPath],
) -> Result<TreeId> {
    let mut edits = judge.site.repo.diff(Some(before), after)?;
    edits.retain(|it| {
        !it.involves(Mode::Submodule)
            && (fixer.scope == Scope::All || touched.binary_search(&it.path).is_ok())
    });
    judge.site.repo.edit(before, edits.iter().map(|it| (&it.path, it.new.as_ref())))
}
