//! `commit`: which runs can become commits, in what order, and with which messages.

use crate::cancel::CancelToken;
use crate::error::{Error, Result};
use crate::event::Emit;
use crate::git::Author;
use crate::history::{Landing, RunRecord, Target};
use crate::ids::RunId;
use crate::report::FileChange;
use crate::runtime::Runtime;

use super::frozen::NO_IDENTITY;

/// How many of the latest landings are searched for one that a run builds on.
const MAX_LANDINGS: u32 = 200;

/// Returns the runs in the order in which they landed.
pub(crate) fn commit(
    runtime: &Runtime,
    records: &[RunRecord],
    message: Option<&str>,
    cancel: &CancelToken,
) -> Result<Vec<RunId>> {
    let (site, lane) = (&runtime.site, runtime.lane(&Target::Files)?);
    let turn = lane.lock_unless(cancel, runtime)?;
    let runs: Vec<_> = records.iter().map(|it| it.report.run.clone()).collect();
    let (landings, files) = (site.history.landings_of(&runs)?, turn.snapshot(&site.repo)?.tree);
    let mut messages = std::collections::HashMap::new();
    for RunRecord { report, checkout, message: own, .. } in records {
        let run = &report.run;
        super::replay::refuse_check(report)?;
        let refuse = |reason: &str| Err(Error::refused(format!("run {run} {reason}")));
        let Some(landing) = landings.iter().find(|it| it.run == *run) else {
            return refuse(
                "did not land; if it was applied or continued, commit that run, which `treegate log` lists",
            );
        };
        if landing.target != Target::Files {
            return refuse("did not land as files, so there is nothing to commit");
        } else if landing.worktree != site.worktree_name() {
            return refuse(&format!("landed in {checkout}; commit it there"));
        } else if let Some(undo) = &report.undone_by {
            return refuse(&format!("was undone by run {undo}"));
        }
        let change = site.repo.diff(
            Some(&site.repo.tree_of(&landing.before)?),
            &site.repo.tree_of(&landing.after)?,
        )?;
        let now = site.repo.entries(&files, change.iter().map(|it| &it.path))?;
        // One of the later runs may have taken it back.
        let later = landings.iter().skip_while(|it| it.run != *run).skip(1);
        let mut later =
            later.flat_map(|it| records.iter().find(|record| record.report.run == it.run));
        let is_changed_later = later.any(|it| {
            it.report
                .changes
                .iter()
                .flat_map(FileChange::paths)
                .any(|path| change.iter().any(|own| own.path.as_path() == path))
        });
        if !is_changed_later && change.iter().all(|it| now.get(&it.path) == it.old.as_ref()) {
            return refuse(&format!(
                "is no longer in your files; to land it again: treegate apply {run}"
            ));
        }
        let given = message.or(own.as_deref()).filter(|it| !it.trim().is_empty());
        messages.insert(run, given.map_or(report.step.to_string(), String::from));
    }
    let author = if site.repo.has_identity() { Author::User } else { Author::Treegate };
    if author == Author::Treegate {
        runtime.warn(NO_IDENTITY.into());
    }
    let with_message = |it: &Landing| (it.clone(), messages.remove(&it.run).unwrap_or_default());
    let committed = turn.commit(landings.iter().map(with_message).collect(), author, runtime);
    committed.map_err(|error| with_advice(runtime, error, &runs))?;
    Ok(landings.into_iter().map(|it| it.run).collect())
}

/// Names the runs that changed the same files earlier, and are not committed either.
fn with_advice(runtime: &Runtime, error: Error, runs: &[RunId]) -> Error {
    let Error::Conflict { paths, reason, .. } = &error else { return error };
    let (site, undone) = (&runtime.site, runtime.site.history.undone().unwrap_or_default());
    let paths: Vec<_> = paths.iter().map(|it| crate::path::RepoPath::from_path(it)).collect();
    let entries = |commit| site.repo.entries(&site.repo.tree_of(commit).ok()?, &paths).ok();
    let (landings, head) =
        (site.history.latest_landings(MAX_LANDINGS).unwrap_or_default(), site.repo.head());
    let in_head = head.as_ref().ok().and_then(|it| entries(&it.commit));
    let earlier = (landings.iter().skip_while(|it| !runs.contains(&it.run)))
        .filter(|it| it.is_on(&Target::Files, &site.worktree_name()) && !runs.contains(&it.run))
        .take_while(|it| entries(&it.after) != in_head)
        .filter(|it| it.committed.is_none() && entries(&it.before) != entries(&it.after))
        .filter(|it| !undone.contains_key(&it.run) && !undone.values().any(|undo| *undo == it.run));
    let mut all: Vec<_> = earlier.map(|it| it.run.as_str()).collect();
    all.reverse();
    let advice = match all.is_empty() {
        true => "commit or unstage those edits first".to_owned(),
        false => {
            all.extend(runs.iter().map(RunId::as_str));
            format!("try `treegate commit {}`", all.join(" "))
        }
    };
    let reason = format!("nothing was committed, because {reason}; {advice}. The files are");
    error.because(reason)
}
