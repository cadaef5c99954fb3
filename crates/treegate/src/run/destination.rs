//! How and where a run's change is to land, and the tip as that run sees it.
//!
//! A run stays with the branch on which it began. Once the checkout has left that, the run goes on
//! with the files that it last saw there, and is held.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::branch::usual_name;
use crate::cancel::CancelToken;
use crate::candidate::{Captured, Hold, Tip};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::event::Emit;
use crate::git::{Author, Head, RefName, RemoteBranch, Repo};
use crate::history::Target;
use crate::ids::TreeId;
use crate::land::Lane;
use crate::path::RepoPath;
use crate::queue::Trial;
use crate::report::Land;
use crate::request::{Member, Options, Request};
use crate::runtime::Runtime;
use crate::site::Site;

pub(crate) const NO_IDENTITY: &str = "git does not know who you are, so the commit is in treegate's name; set user.name and user.email";

pub(crate) struct Destination {
    pub land: Land,
    /// With [`Land::None`], this is what the change is judged on.
    pub target: Target,
    pub lane: Lane,
    /// For a pull request: the branch that it is for.
    pub(super) base: Option<RemoteBranch>,
    /// For a pull request: the paths in which the change's first base differed from the remote's, if only by the user's own edits.
    pub(super) left_out: OnceLock<Vec<RepoPath>>,
    /// Whose name is on the commit. It is `None` if the user gets no commit.
    pub(super) author: Option<Author>,
    /// The HEAD that the run began on, if its change is for the checkout.
    pub(super) began: Option<Head>,
    /// The tip's files and HEAD when the checkout was last seen on that branch.
    last_tip: Mutex<Option<(TreeId, Head)>>,
}

impl Destination {
    pub fn of(runtime: &Runtime, request: &Request, config: &Config, head: &Head) -> Result<Self> {
        let repo = &runtime.site.repo;
        let mut land = mode_of(&request.options, config);
        let (mut target, base) = match &request.group {
            Some(Member { id, private_start: Some(start), .. }) => {
                land = Land::Branch;
                (
                    Target::Ref { name: RefName::pipeline(id), start: start.clone(), remote: None },
                    None,
                )
            }
            _ => requested(repo, &request.options, land, head)?,
        };
        let mut began = (!land.is_on_branch()).then(|| head.clone());
        let lane = match clean_worktree(&runtime.site, &target)? {
            Some(site) => {
                (target, began) = (Target::Commit, Some(site.repo.head()?));
                Lane::new(&site, &target)?
            }
            None => runtime.lane(&target)?,
        };
        let commits = target != Target::Files && request.private_start().is_none();
        let author = || if repo.has_identity() { Author::User } else { Author::Treegate };
        Ok(Self {
            land,
            lane,
            author: commits.then(author),
            began,
            last_tip: Mutex::default(),
            target,
            base,
            left_out: OnceLock::new(),
        })
    }

    /// The repository, as seen from the worktree that the change is for.
    pub(super) fn repo(&self) -> &Repo {
        &self.lane.site.repo
    }

    /// Whether it gets the commits that a worker makes.
    pub(super) fn keeps_commits(&self) -> bool {
        self.land.is_on_branch() && self.author.is_some()
    }

    pub(super) fn tip(&self, events: &dyn Emit, cancel: &CancelToken) -> Result<Tip> {
        let now = self.lane.lock_unless(cancel, events)?.tip(&self.target)?;
        Ok(self.on_own_branch(now)?.0)
    }

    /// A trial of `change` alone on the tip, outside the queue.
    pub(super) fn trial_alone(
        &self,
        change: &Captured,
        events: &dyn Emit,
        cancel: &CancelToken,
    ) -> Result<Trial> {
        let differences = change.differences(&self.lane.site.repo)?;
        let now =
            self.lane.lock_unless(cancel, events)?.tip_to_judge(&self.target, &differences)?;
        let (tip, hold) = self.on_own_branch(now)?;
        let mut change = change.clone();
        change.holds.extend(hold);
        Ok(Trial { tip, changes: vec![change], judged: 1, cancel: cancel.clone() })
    }

    /// The tip that stands for the target as it is `now`, with a hold if the checkout has left the run's branch.
    pub(super) fn on_own_branch(&self, now: Tip) -> Result<(Tip, Option<Hold>)> {
        let repo = &self.lane.site.repo;
        let mut last = self.last_tip.lock().unwrap_or_else(PoisonError::into_inner);
        let began = match &self.began {
            Some(began) if repo.has_left(began, &now.head)? => began,
            _ => {
                *last = Some((now.tree.clone(), now.head.clone()));
                return Ok((now, None));
            }
        };
        let (tree, head) = last.clone().unwrap_or((repo.tree_of(&began.commit)?, began.clone()));
        let from = began.moving_ref().as_place();
        let to = now.head.moving_ref().as_place();
        let reason = match from == to {
            true => format!(
                "the run began on commit {}, and the checkout is now on {}",
                began.commit, now.head.commit
            ),
            false => format!("the run began on {from}, and the checkout is now on {to}"),
        };
        let reason = reason + "; switch back before you apply it, unless it is to land here";
        let tip = Tip { target: now.target, tree, head, files: None };
        Ok((tip, Some(Hold { reason, paths: Vec::new() })))
    }
}

/// How a change with these `options` lands.
pub(crate) fn mode_of(options: &Options, config: &Config) -> Land {
    let for_branch = if config.land == Land::Pr { Land::Pr } else { Land::Branch };
    options.land.or(options.branch.as_ref().map(|_| for_branch)).unwrap_or(config.land)
}

/// With the target comes the base of a pull request.
fn requested(
    repo: &Repo,
    options: &Options,
    land: Land,
    head: &Head,
) -> Result<(Target, Option<RemoteBranch>)> {
    let from = options.from.as_deref().map(|revision| repo.resolve(revision)).transpose()?;
    let branch = options.branch.clone().unwrap_or_else(|| usual_name(&options.name));
    let target = match (land, &options.branch) {
        (Land::Branch, _) => {
            let start = from.unwrap_or(head.commit.clone());
            Target::Ref { name: repo.branch(&branch)?, start, remote: None }
        }
        (Land::Pr, _) => {
            let own = RemoteBranch { remote: repo.remote()?, branch };
            let base = own.sibling(options.base.as_deref().unwrap_or("HEAD"));
            let gone = || Error::refused(format!("{base} is gone; try again"));
            let start = repo.find(&base.tracking_ref())?.ok_or_else(gone)?;
            return Ok((
                Target::Ref { name: own.tracking_ref(), start, remote: Some(own) },
                Some(base),
            ));
        }
        (_, Some(_)) => {
            return Err(Error::usage(format!(
                "a branch name goes with `--land branch` or `--land pr`, not with `--land {land}`"
            )));
        }
        (Land::Commit, None) => Target::Commit,
        (Land::Files | Land::None, None) => Target::Files,
    };
    Ok((target, None))
}

/// The named worktree that has the `target` checked out, if that is clean. A landing there brings its files along.
fn clean_worktree(site: &Site, target: &Target) -> Result<Option<Arc<Site>>> {
    let Target::Ref { name, remote: None, .. } = target else { return Ok(None) };
    let Some(worktree) = site.repo.worktree_on(name)? else { return Ok(None) };
    let Some(repo) = worktree.named_and_clean_on(name)? else { return Ok(None) };
    Site::open(repo, Some(site.history.path())).map(|it| Some(it.into()))
}
