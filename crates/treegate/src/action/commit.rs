//! `commit`: which runs can become commits, in what order, and with which messages.

use std::sync::Arc;

use super::find::find_run;
use super::follow::refuse_check;
use super::task::Task;
use crate::candidate::Tip;
use crate::error::{Error, Result, listed};
use crate::event::Emit;
use crate::gate::{CommitKind, Draft, run_hooks};
use crate::git::{Author, Hooks, RefName};
use crate::history::{Landing, RunRecord, Target};
use crate::ids::{RunId, TreeId};
use crate::land::{Planned, plan_commits};
use crate::report::{FileChange, GateReport, Report};
use crate::request::{Kind, Request, Step};
use crate::run::{NO_IDENTITY, Slots};
use crate::runtime::Runtime;
use crate::site::Site;

/// How many of the latest landings are searched for one that a run builds on.
const MAX_LANDINGS: u32 = 200;

/// Makes one commit of each task. Returns the reports of their latest landings, in the order of the commits.
pub(crate) fn commit(runtime: &Arc<Runtime>, tasks: &[Task], step: &Step) -> Result<Vec<Report>> {
    let site = &runtime.site;
    let events: &Runtime = runtime;
    let lane = runtime.lane(&Target::Files)?;
    let turn = lane.lock_unless(&step.cancel, events)?;
    let mut records = Vec::new();
    for task in tasks {
        records.extend(runs_to_commit(runtime, task)?);
    }
    let runs: Vec<_> = records.iter().map(|it| it.report.run.clone()).collect();
    let landings = site.history.landings_of(&runs)?;
    let snapshot = turn.snapshot(&site.repo)?;
    for record in &records {
        require_in_files(site, record, (&records, &landings), &snapshot.tree)?;
    }
    let mut landed = vec![Vec::new(); tasks.len()];
    for landing in &landings {
        // A run that is named twice goes with the larger task.
        let owners = tasks
            .iter()
            .zip(&mut landed)
            .filter(|it| it.0.reports().any(|it| it.run == landing.run));
        let Some((task, own)) = owners.max_by_key(|it| it.0.runs().len()) else { continue };
        let RunRecord { report, message, .. } = task.run(&landing.run);
        let given = step.options.message.as_deref().or(message.as_deref());
        let given = given.filter(|it| !it.trim().is_empty());
        own.push((landing.clone(), given.map_or(report.step.to_string(), String::from)));
    }
    let author = if site.repo.has_identity() { Author::User } else { Author::Treegate };
    if author == Author::Treegate {
        runtime.warn(NO_IDENTITY.into());
    }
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
    // Where the landings of several tasks alternate, either task may build on the other.
    let place = |it: Option<&(Landing, String)>| {
        landings.iter().position(|own| Some(&own.run) == it.map(|it| &it.0.run))
    };
    landed.sort_by_key(|it| place(it.iter().find(|it| it.0.committed.is_none())));
    let mut plan = plan_commits(&site.repo, &head.commit, &landed, events);
    if matches!(plan, Err(Error::Conflict { .. })) {
        landed.sort_by_key(|it| place(it.last()));
        plan = plan_commits(&site.repo, &head.commit, &landed, events);
    }
    let mut plan = plan.map_err(advised)?;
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
    landed.iter().filter_map(|it| report_of(runtime, it).transpose()).collect()
}

/// The report of the latest of the runs that have become one commit, with the changes of them all.
fn report_of(runtime: &Runtime, landed: &[(Landing, String)]) -> Result<Option<Report>> {
    let repo = &runtime.site.repo;
    let Some((latest, _)) = landed.last() else { return Ok(None) };
    let mut report = find_run(runtime, latest.run.as_str())?.report;
    if let Some(commit) = report.commit.as_ref().filter(|_| landed.len() > 1) {
        let parent = repo.resolve(&format!("{commit}^"))?;
        report.changes = repo.changes(&repo.tree_of(&parent)?, &repo.tree_of(commit)?)?;
    }
    Ok(Some(report))
}

/// Its runs that have landed as files and are not undone. If it has none, the one whose refusal will say why.
fn runs_to_commit<'a>(runtime: &Runtime, task: &'a Task) -> Result<Vec<&'a RunRecord>> {
    let site = &runtime.site;
    let mut landings = task.standing_landings(site)?;
    landings.retain(|it| it.target == Target::Files);
    let latest = &task.latest().report;
    if landings.is_empty() {
        let last = task.landings(site)?.pop();
        return Ok(vec![last.map_or(task.latest(), |it| task.run(&it.run))]);
    } else if !latest.has_succeeded() {
        runtime.warn(format!(
            "run {} of the task has not landed, so the commit lacks its work",
            latest.run
        ));
    }
    Ok(landings.iter().map(|it| task.run(&it.run)).collect())
}

/// Fails unless the run's change is in the checkout's `files`. It is one of `all` that are to be committed.
fn require_in_files(
    site: &Site,
    RunRecord { report, .. }: &RunRecord,
    (all, landings): (&[&RunRecord], &[Landing]),
    files: &TreeId,
) -> Result<()> {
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
    let repo = &site.repo;
    let change =
        repo.diff(Some(&repo.tree_of(&landing.before)?), &repo.tree_of(&landing.after)?)?;
    let now = repo.entries(files, change.iter().map(|it| &it.path))?;
    if change.iter().any(|it| now.get(&it.path) != it.old.as_ref()) {
        return Ok(());
    }
    // One of the later runs may have taken it back.
    let later = landings.iter().skip_while(|it| it.run != *run).skip(1);
    let later = later.flat_map(|it| all.iter().find(|record| record.report.run == it.run));
    let mut later_paths = later.flat_map(|it| &it.report.changes).flat_map(FileChange::paths);
    match later_paths.any(|path| change.iter().any(|own| own.path.as_path() == path)) {
        true => Ok(()),
        false => {
            refuse(&format!("is no longer in your files; to land it again: treegate apply {run}"))
        }
    }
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
    for Planned { run, tree, message, .. } in plan {
        let run = &*run;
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
