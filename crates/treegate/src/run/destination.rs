//! How and where a run's change is to land, and the tip as that run sees it.
//!
//! A run stays with the branch on which it began. Once the checkout has left that, the run goes on
//! with the files that it last saw there, and is held.

use std::sync::{Mutex, PoisonError};

use crate::cancel::CancelToken;
use crate::candidate::{Captured, Hold, Tip};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::event::Emit;
use crate::git::{Author, Head, RefName, Repo};
use crate::history::Target;
use crate::ids::TreeId;
use crate::land::Lane;
use crate::queue::Trial;
use crate::report::Land;
use crate::request::{Member, Options, Request};
use crate::runtime::Runtime;

pub(crate) const NO_IDENTITY: &str = "git does not know who you are, so the commit is in treegate's name; set user.name and user.email";

pub(crate) struct Destination {
    pub land: Land,
    /// With [`Land::None`], this is what the change is judged on.
    pub target: Target,
    pub lane: Lane,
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
        let (land, target) = match &request.group {
            Some(Member { id, private_start: Some(start), .. }) => {
                (Land::Branch, Target::Ref { name: RefName::pipeline(id), start: start.clone() })
            }
            _ => requested(repo, &request.options, config, head)?,
        };
        let commits = target != Target::Files && request.private_start().is_none();
        let author = || if repo.has_identity() { Author::User } else { Author::Treegate };
        Ok(Self {
            land,
            lane: runtime.lane(&target)?,
            author: commits.then(author),
            began: (!matches!(target, Target::Ref { .. })).then(|| head.clone()),
            last_tip: Mutex::default(),
            target,
        })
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

fn requested(
    repo: &Repo,
    options: &Options,
    config: &Config,
    head: &Head,
) -> Result<(Land, Target)> {
    let from = options.from.as_deref().map(|revision| repo.resolve(revision)).transpose()?;
    let land =
        options.land.or(options.branch.as_ref().map(|_| Land::Branch)).unwrap_or(config.land);
    let target = match (land, &options.branch) {
        (Land::Branch, Some(branch)) => {
            Target::Ref { name: repo.branch(branch)?, start: from.unwrap_or(head.commit.clone()) }
        }
        (Land::Branch, None) => {
            return Err(Error::usage("landing on a branch needs its name: give `--branch NAME`"));
        }
        (_, Some(_)) => {
            return Err(Error::usage(format!(
                "a branch name goes with `--land branch`, not with `--land {land}`"
            )));
        }
        (Land::Commit, None) => Target::Commit,
        (Land::Files | Land::None, None) => Target::Files,
    };
    Ok((land, target))
}
