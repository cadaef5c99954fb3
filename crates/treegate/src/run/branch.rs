//! Settling which branch a change goes to, and for a pull request what the remote has.

use std::sync::Arc;

use super::destination::mode_of;
use crate::cancel::CancelToken;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::forge::Forge;
use crate::fs::Lock;
use crate::git::{RemoteBranch, RemoteHeads};
use crate::ids::StepId;
use crate::report::{Land, PullRequestState};
use crate::request::{Options, Request};
use crate::runtime::Runtime;
use crate::site::TASK_BRANCHES;

#[derive(Default)]
pub(crate) struct Settled {
    /// Until the request is on record, this keeps another task from taking the same name.
    pub claim: Option<Lock>,
    pub forge: Option<Forge>,
    /// The number of the open pull request that the branch has.
    pub pull: Option<u64>,
}

/// Puts the branch and its base into the `request`, and fetches both for a pull request.
pub(crate) fn settle_branch(
    runtime: &Runtime,
    request: &mut Request,
    config: &Config,
    cancel: &CancelToken,
) -> Result<Settled> {
    let is_private = request.private_start().is_some();
    let options = &mut request.options;
    match mode_of(options, config) {
        _ if is_private => Ok(Settled::default()),
        Land::Pr => for_pull_request(runtime, options, cancel),
        _ if options.base.is_some() || options.draft => {
            Err(Error::usage("`--base` and `--draft` are for a pull request; add `--land pr`"))
        }
        Land::Branch => {
            Ok(Settled { claim: name(runtime, options, None, cancel)?, ..Settled::default() })
        }
        _ => Ok(Settled::default()),
    }
}

fn for_pull_request(
    runtime: &Runtime,
    options: &mut Options,
    cancel: &CancelToken,
) -> Result<Settled> {
    let repo = &runtime.site.repo;
    if options.from.is_some() {
        return Err(Error::usage(
            "a pull request starts from a branch of the remote; give `--base BRANCH` in place of `--from`",
        ));
    }
    let remote = repo.remote()?;
    let forge = Forge::of(repo, &remote, Arc::new(runtime.clone()), cancel)?;
    // An agent is not to work for an hour before a missing login shows.
    forge.as_ref().map(Forge::require_login).transpose()?;
    let heads = repo.remote_heads(&remote, cancel)?;
    let pull =
        forge.as_ref().map(|it| leave_if_merged(runtime, options, it)).transpose()?.flatten();
    let base = base_of(options, &remote, &heads)?;
    let claim = name(runtime, options, Some(&heads), cancel)?;
    let own = base.sibling(options.branch.as_deref().unwrap_or_default());
    repo.branch(&own.branch)?;
    if own == base || Some(&own.branch) == heads.default.as_ref() {
        return Err(Error::usage(format!(
            "a pull request needs a branch of its own, and not `{}`; give another with `--branch NAME`",
            own.branch
        )));
    }
    repo.fetch(&[&base, &own], &heads, cancel)?;
    options.base = Some(base.branch);
    Ok(Settled { claim, forge, pull })
}

/// The work that follows a merged pull request gets a new branch. It follows an open one to a new base, and
/// this returns the number of that.
fn leave_if_merged(runtime: &Runtime, options: &mut Options, forge: &Forge) -> Result<Option<u64>> {
    let mut known = runtime
        .site
        .history
        .with_pull_requests()?
        .into_iter()
        .filter_map(|it| it.report.pull_request);
    let known = known.find(|it| Some(&it.branch) == options.branch.as_ref() && it.number.is_some());
    let Some((number, branch)) = known.and_then(|it| it.number.zip(Some(it.branch))) else {
        return Ok(None);
    };
    let pull = match forge.pull(number)? {
        pull if pull.state().is_over() => forge.find_pull(&branch)?.unwrap_or(pull),
        pull => pull,
    };
    if pull.state().is_over() {
        runtime.site.history.note_end_of_pull_request(&branch, pull.state())?;
    }
    match pull.state() {
        PullRequestState::Merged => options.branch = None,
        PullRequestState::Closed => {
            return Err(Error::refused(format!(
                "the pull request {} is closed; reopen it, or make another with `treegate pr {} --branch NAME`",
                pull.url, options.name
            )));
        }
        _ => options.base = Some(pull.base().to_owned()),
    }
    Ok(options.branch.as_ref().map(|_| pull.number))
}

fn base_of(options: &Options, remote: &str, heads: &RemoteHeads) -> Result<RemoteBranch> {
    let has = |name: &&str| heads.branches.contains(*name);
    let found = match options.base.as_deref() {
        Some(base) => {
            [Some(base), base.strip_prefix(&format!("{remote}/"))].into_iter().flatten().find(has)
        }
        None => heads.default.as_deref().into_iter().chain(["main", "master"]).find(has),
    };
    let branch = found.ok_or_else(|| {
        let what = options.base.as_ref().map_or("default branch".into(), |it| format!("branch `{it}`"));
        Error::refused(format!("the remote `{remote}` has no {what}; push it first, or give another with `--base BRANCH`"))
    })?;
    Ok(RemoteBranch { remote: remote.to_owned(), branch: branch.to_owned() })
}

/// A task that has no branch yet gets one that nobody else has, since two tasks can have the same name.
fn name(
    runtime: &Runtime,
    options: &mut Options,
    heads: Option<&RemoteHeads>,
    cancel: &CancelToken,
) -> Result<Option<Lock>> {
    if options.branch.is_some() {
        return Ok(None);
    }
    let site = &runtime.site;
    let claim = Lock::acquire_unless(&site.lock_path("branch-names"), &mut || cancel.check())?;
    let mut taken = site.history.branches()?;
    taken.extend(heads.into_iter().flat_map(|it| it.branches.clone()));
    taken.extend(site.repo.refs("refs/heads/")?.iter().map(ToString::to_string));
    let usual = usual_name(&options.name);
    if taken.iter().any(|it| it == TASK_BRANCHES.trim_end_matches('/')) {
        return Err(Error::refused(format!(
            "there is a branch `treegate`, so git can have none called `{usual}`; give a name with `--branch NAME`"
        )));
    }
    let mut names =
        [usual.clone()].into_iter().chain((2..).map(|number| format!("{usual}-{number}")));
    options.branch = names.find(|name| !taken.iter().any(|it| it.eq_ignore_ascii_case(name)));
    Ok(Some(claim))
}

pub(super) fn usual_name(task: &StepId) -> String {
    format!("{TASK_BRANCHES}{task}")
}
