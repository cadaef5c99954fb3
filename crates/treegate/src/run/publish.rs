//! What follows a push: the local branch catches up, and the pull request is opened if there is none.

use super::frozen::Frozen;
use super::local_branch::catch_up;
use super::recorder::Ending;
use crate::candidate::Stop;
use crate::error::{Error, Result};
use crate::forge::{self, Account, Forge, Proposal, Pull};
use crate::git::RemoteBranch;
use crate::history::{Landing, RunRecord, Target};
use crate::report::{PullRequest, PullRequestState, Report};
use crate::request::Worker;

const MAX_TITLE: usize = 200;

/// Ends the run. One that has had nothing to push opens a missing pull request too, so that a kill is mended by a second try.
pub(super) fn finish(run: &Frozen, result: Result<Ending, Stop>) -> Result<Report> {
    let is_in_place = matches!(result, Ok(Ending::Landed(_)) | Err(Stop::NothingToLand));
    let failure = is_in_place.then(|| publish(run).err()).flatten().map(|error| {
        Error::refused(format!(
            "the change is pushed, but its pull request could not be opened: {error}\nTo try again: treegate pr {}",
            run.id()
        ))
    });
    failure.iter().for_each(|it| run.recorder.keep_warning(it.to_string()));
    let report = run.recorder.finish(result)?;
    // A group goes on with its other runs.
    failure.filter(|_| run.request.group.is_none()).map_or(Ok(report), Err)
}

/// Fails if the pull request has been merged or closed while the run was at work.
pub(super) fn require_open(run: &Frozen) -> Result<()> {
    let Some((forge, number)) = run.forge.as_ref().zip(run.pull) else { return Ok(()) };
    let pull = forge.pull(number)?;
    let state = pull.state();
    if !state.is_over() {
        return Ok(());
    }
    let branch = run.request.options.branch.as_deref().unwrap_or_default();
    run.runtime.site.history.note_end_of_pull_request(branch, state)?;
    Err(Error::refused(format!(
        "the pull request {} has been {state} meanwhile, so nothing is pushed",
        pull.url
    )))
}

fn publish(run: &Frozen) -> Result<()> {
    let to = &run.destination;
    let (Target::Ref { name, remote: Some(own), .. }, Some(base)) = (&to.target, &to.base) else {
        return Ok(());
    };
    let Some(pushed) = run.repo().find(name)? else { return Ok(()) };
    let runs = with_earlier_runs(run)?;
    let history = &run.runtime.site.history;
    let landings =
        history.landings_of(&Vec::from_iter(runs.iter().map(|it| it.report.run.clone())))?;
    if let Err(error) = catch_up(run, own, &pushed, &landings) {
        run.events().warn(format!(
            "the change is on {own}, and your own `{}` is left as it is, because {error}",
            own.branch
        ));
    }
    let undone = history.undone()?;
    let in_checkout = landings.iter().filter(|it| {
        it.target == Target::Files && it.committed.is_none() && !undone.contains_key(&it.run)
    });
    let unopened = PullRequest {
        url: None,
        number: None,
        branch: own.branch.clone(),
        base: base.branch.clone(),
        state: PullRequestState::Pushed,
        remote_said: run.recorder.remote_said(),
        in_checkout: in_checkout.map(|it| it.run.clone()).collect(),
    };
    run.recorder.pull_request_seen(unopened.clone());
    let Some(forge) = &run.forge else { return Ok(()) };
    let known = run.pull.map(|it| forge.pull(it).map(Some));
    let pull = match known.unwrap_or_else(|| forge.find_pull(&own.branch))? {
        Some(pull) => pull,
        None => open(run, forge, [own, base], &runs, &landings)?,
    };
    let state = pull.state();
    run.recorder.pull_request_seen(PullRequest {
        url: Some(pull.url),
        number: Some(pull.number),
        state,
        ..unopened
    });
    Ok(())
}

/// The run as it stands, and then those that it goes on from, the latest first.
fn with_earlier_runs(run: &Frozen) -> Result<Vec<RunRecord>> {
    let mut runs = vec![run.recorder.so_far()];
    while let Some(parent) = runs.last().and_then(|it| it.report.parent.as_ref())
        && let Some(parent) = run.runtime.site.history.record(parent)?
    {
        runs.push(parent);
    }
    Ok(runs)
}

fn open(
    run: &Frozen,
    forge: &Forge,
    [own, base]: [&RemoteBranch; 2],
    runs: &[RunRecord],
    landings: &[Landing],
) -> Result<Pull> {
    let repo = run.repo();
    let gone = || Error::refused(format!("{base} is gone"));
    let base_tree = repo.tree_of(&repo.find(&base.tracking_ref())?.ok_or_else(gone)?)?;
    let account = account(run, runs, landings);
    let first_message =
        runs.iter().rev().filter(|it| it.work.is_some()).filter_map(|it| it.message.as_deref());
    let name = run.request.options.name.as_str();
    let titles = first_message.filter(|it| *it != name).chain([&*account.task, name]);
    let title = titles.filter_map(|it| it.lines().map(str::trim).find(|it| !it.is_empty())).next();
    let mut title: String = title.unwrap_or(name).chars().filter(|it| !it.is_control()).collect();
    let mut body = forge::describe(repo, &base_tree, &account)?;
    [&mut title, &mut body].into_iter().for_each(|it| run.slots.secrets.mask_text(it));
    let title = title.chars().take(MAX_TITLE).collect();
    let is_draft = run.request.options.draft;
    forge.open_pull(&Proposal { branch: &own.branch, base: &base.branch, title, body, is_draft })
}

fn account(run: &Frozen, runs: &[RunRecord], landings: &[Landing]) -> Account {
    let pushed = landings.iter().rfind(|it| it.is_on(&run.destination.target, ""));
    let judged = runs.iter().find(|it| Some(&it.report.run) == pushed.map(|it| &it.run));
    let mut task = match run.request.task().map(|it| it.worker) {
        Some(Worker::Agent(assignment)) => assignment.prompts.join("\n\n"),
        _ => runs[0].report.command.join(" "),
    };
    // A secret that is cut in two would not be found later.
    run.slots.secrets.mask_text(&mut task);
    let mut summaries: Vec<_> =
        runs.iter().rev().filter_map(|it| it.report.agent.as_ref()?.summary.clone()).collect();
    summaries.dedup();
    let options = judged.map(|it| &it.request.options);
    let released = options.map(|it| it.reviewed.clone()).unwrap_or_default();
    let gates = pushed.map(|it| it.gates.clone()).unwrap_or_default();
    let guard = match options {
        None => "There is no record of it.",
        Some(it) if it.no_guard || it.no_gates => "It was switched off.",
        Some(_) if super::change::guard(run).is_none() => "It does not apply to this change.",
        Some(_) if gates.is_empty() => "There was no gate for it to compare.",
        Some(_) if !released.is_empty() => "The change was held for review.",
        Some(_) => {
            "It found no sign that the change owes its pass to edits of the tests, or loses any."
        }
    };
    Account {
        task,
        summary: summaries.join("\n\n"),
        gates,
        guard,
        released,
        new_tests: judged.and_then(|it| it.report.new_tests.clone()).unwrap_or_default(),
    }
}
