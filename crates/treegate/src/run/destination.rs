//! How and where a run's change is to land.

use super::RunSpec;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::git::{Author, Head, Repo};
use crate::history::Target;
use crate::land::Lane;
use crate::report::Land;
use crate::runtime::Runtime;

pub(crate) struct Destination {
    pub land: Land,
    /// With [`Land::None`], this is what the change is judged on.
    pub target: Target,
    pub lane: Lane,
    /// Whose name is on the commit. It is `None` if the user gets no commit.
    pub(super) author: Option<Author>,
}

impl Destination {
    pub fn of(runtime: &Runtime, spec: &RunSpec, config: &Config, head: &Head) -> Result<Self> {
        let repo = &runtime.site.repo;
        let (land, target) = match spec.private_tip() {
            Some(target) => (Land::Branch, target.clone()),
            None => requested(repo, spec, config, head)?,
        };
        let commits = target != Target::Files && spec.private_tip().is_none();
        let author = || if repo.has_identity() { Author::User } else { Author::Treegate };
        Ok(Self { land, lane: runtime.lane(&target)?, target, author: commits.then(author) })
    }
}

fn requested(repo: &Repo, spec: &RunSpec, config: &Config, head: &Head) -> Result<(Land, Target)> {
    let step = &spec.step;
    let from = step.from.as_deref().map(|revision| repo.resolve(revision)).transpose()?;
    let land = step.land.or(step.branch.as_ref().map(|_| Land::Branch)).unwrap_or(config.land);
    let target = match (land, &step.branch) {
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
