//! The refs that tell a worker's commits from other people's.
//!
//! A worker that is not confined can make and move refs, so for that one they are read before it starts.

use super::destination::Destination;
use crate::error::Result;
use crate::git::RefName;
use crate::history::Target;
use crate::ids::CommitId;
use crate::request::Request;
use crate::site::Site;

#[derive(Clone)]
pub(super) struct KnownRefs {
    /// The commits that count as upstream. For a pull request that is only its base, since the user's own branches may be ahead.
    pub trunks: Vec<CommitId>,
    /// The branches whose commits are the user's.
    pub users: Vec<RefName>,
    /// For a pull request: the commits of its local branch that are not pushed, and that the task has not made.
    pub beside_landings: Vec<CommitId>,
}

impl KnownRefs {
    pub fn read(site: &Site, request: &Request, to: &Destination) -> Result<Self> {
        let trunks = match &to.base {
            Some(base) => Vec::from_iter(site.repo.find(&base.tracking_ref())?),
            None if to.keeps_commits() => site.repo.trunks()?,
            None => Vec::new(),
        };
        let branch = request.options.branch.as_deref();
        let mut beside_landings = Vec::new();
        if let Target::Ref { remote: Some(own), .. } = &to.target {
            let mut known = site.repo.tips(&["refs/remotes"])?;
            let mut parent = request.parent.as_ref().map(|it| it.run.clone());
            while let Some(record) =
                parent.map(|it| site.history.record(&it)).transpose()?.flatten()
            {
                known.extend(
                    record.report.commit.filter(|_| record.report.branch.as_deref() == branch),
                );
                parent = record.report.parent;
            }
            let local = Vec::from_iter(site.repo.find(&own.local_ref())?);
            beside_landings
                .extend(site.repo.series(&local, &known)?.into_iter().map(|it| it.commit));
        }
        Ok(Self { trunks, users: site.branches_but(branch)?, beside_landings })
    }
}
