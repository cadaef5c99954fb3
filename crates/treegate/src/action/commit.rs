//! `commit`: which runs can become commits, in what order, and with which messages.

use std::sync::Arc;

use super::follow::refuse_check;
use crate::candidate::Tip;
use crate::error::{Error, Result, listed};
use crate::event::Emit;
use crate::gate::{CommitKind, Draft, run_hooks};
use crate::git::{Author, Hooks, RefName};
use crate::history::{Landing, RunRecord, Target};
use crate::ids::RunId;
use crate::land::{Planned, plan_commits};
use crate::report::{FileChange, GateReport};
use crate::request::{Kind, Request, Step};
use crate::run::{NO_IDENTITY, Slots};
use crate::runtime::Runtime;

/// How many of the latest landings are searched for one that a run builds on.
const MAX_LANDINGS: u32 = 200;

/// Returns the runs in the order in which they landed.
pub(crate) fn commit(
    runtime: &Arc<Runtime>,
    records: &[RunRecord],
    step: &Step,
) -> Result<Vec<RunId>> {
    let site = &runtime.site;
    let events: &Runtime = runtime;
    let lane = runtime.lane(&Target::Files)?;
    let turn = lane.lock_unless(&step.cancel, events)?;
    let runs: Vec<_> = records.iter().map(|it| it.report.run.clone()).collect();
    let landings = site.history.landings_of(&runs)?;
    let snapshot = turn.snapshot(&site.repo)?;
    let mut messages = std::collections::HashMap::new();
    for RunRecord { report, message: own, .. } in records {
        let run = &report.run;
        refuse_check(report)?;
        let refuse = |reason: &str| Err(Error::refused(format!("run {run} {reason}")));
        let Some(landing) = landings.iter().find(|it| it.run == *run) else {
            return refuse(
                "did not land; if it was applied or continued, commit that run, which `treegate log` lists",
            );
        };
        if landing.target != Target::Files {
            return refuse("did not land as files, so there is nothing to commit");
        } else if landing.worktree != site.worktree_name() {
            return refuse(&format!("landed in {}; commit it there", report.checkout));
        } else if let Some(undo) = &report.undone_by {
            return refuse(&format!("was undone by run {undo}"));
        }
        let change = site.repo.diff(
            Some(&site.repo.tree_of(&landing.before)?),
            &site.repo.tree_of(&landing.after)?,
        )?;
        let now = site.repo.entries(&snapshot.tree, change.iter().map(|it| &it.path))?;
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
        let given =
            step.options.message.as_deref().or(own.as_deref()).filter(|it| !it.trim().is_empty());
        messages.insert(run, given.map_or(report.step.to_string(), String::from));
    }
    let author = if site.repo.has_identity() { Author::User } else { Author::Treegate };
    if author == Author::Treegate {
        runtime.warn(NO_IDENTITY.into());
    }
    let with_message = |it: &Landing| (it.clone(), messages.remove(&it.run).unwrap_or_default());
    let advised = |error| with_advice(runtime, error, &runs);
    site.repo.refuse_if_mid_operation()?;
    let head = site.repo.head()?;
    for landing in landings.iter().filter(|it| it.branch != head.branch) {
        let landed_on = landing.branch.clone().unwrap_or_else(RefName::detached_head).as_place();
        runtime.warn(format!(
            "run {} landed on {landed_on}; its commit goes to {}",
            landing.run,
            head.moving_ref().as_place()
        ));
    }
    let landed = landings.iter().map(with_message).collect();
    let mut plan = plan_commits(&site.repo, &head.commit, landed, events).map_err(advised)?;
    site.repo.reload_settings();
    let turn = match site.repo.commit_hooks().filter(|_| !step.options.no_verify) {
        Some(hooks) => {
            // Others may land while the hooks run.
            drop(turn);
            let tree = snapshot.tree.clone();
            let tip =
                Tip { target: Target::Commit, tree, head: head.clone(), files: Some(snapshot) };
            put_to_hooks(runtime, step, &hooks, &tip, &mut plan)?;
            lane.lock_unless(&step.cancel, events)?
        }
        None => turn,
    };
    turn.commit(head, plan, author, events).map_err(advised)?;
    Ok(landings.into_iter().map(|it| it.run).collect())
}

/// Gives each planned commit the message that the hooks leave. It fails if they refuse one.
fn put_to_hooks(
    runtime: &Arc<Runtime>,
    step: &Step,
    hooks: &Hooks,
    tip: &Tip,
    plan: &mut [Planned],
) -> Result<()> {
    let site = &runtime.site;
    let config = Arc::new(runtime.approved_config()?);
    let request = Request::new(Kind::Apply, step.options.clone());
    let mut parent = tip.head.clone();
    for Planned { landing, tree, message } in plan {
        let run = &landing.run;
        let mut slots = Slots::new(runtime, &config, (run, &request), &step.cancel)?;
        slots.sandbox = Some(runtime.sandbox(step.options.sandbox, &config)?);
        let Some(judge) = slots.judge(tip, &**runtime, &step.cancel)? else { continue };
        let draft = Draft {
            kind: CommitKind::Plain,
            parent: parent.clone(),
            tree: tree.clone(),
            message: message.clone(),
        };
        let draft = run_hooks(judge, hooks, draft)?.map_err(
            |GateReport { name, reason, output, hint, .. }| {
                let [reason, hint] = [reason, hint].map(Option::unwrap_or_default);
                let reason = format!(
                    "{reason} for run {run}, so nothing was committed\n{}\nhint: {hint}",
                    output.trim_end()
                );
                Error::GateFailed { gate: name, output, reason, is_due_to_tip: false, report: None }
            },
        )?;
        let edited: Vec<_> = site
            .repo
            .diff(Some(tree), &draft.tree)?
            .iter()
            .map(|it| it.path.to_path_buf())
            .collect();
        if !edited.is_empty() {
            return Err(Error::refused(format!(
                "nothing was committed, because the pre-commit hook edits files of run {run}, and `commit` changes no file{}\n\
                 Use `git commit` for this run. With `--land commit`, the hook's edits land with the change",
                listed(&edited)
            )));
        }
        *message = draft.message;
        parent.commit = site.repo.commit(tree, &[parent.commit], message, Author::Treegate)?;
    }
    Ok(())
}

/// Names the runs that changed the same files earlier, and are not committed either.
fn with_advice(runtime: &Runtime, error: Error, runs: &[RunId]) -> Error {
    let Error::Conflict { paths, reason, .. } = &error else { return error };
    let site = &runtime.site;
    let undone = runtime.site.history.undone().unwrap_or_default();
    let paths: Vec<_> = paths.iter().map(|it| crate::path::RepoPath::from_path(it)).collect();
    let entries = |commit| site.repo.entries(&site.repo.tree_of(commit).ok()?, &paths).ok();
    let landings = site.history.latest_landings(MAX_LANDINGS).unwrap_or_default();
    let head = site.repo.head();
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
