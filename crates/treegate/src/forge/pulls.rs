//! Finding, opening and reading pull requests.

use serde::Deserialize;
use serde_json::json;

use super::{Forge, encode};
use crate::error::Result;
use crate::ids::{CommitId, ObjectId};
use crate::report::PullRequestState;

#[derive(Clone, Deserialize)]
pub(crate) struct Pull {
    pub number: u64,
    #[serde(rename = "html_url")]
    pub url: String,
    state: String,
    merged_at: Option<String>,
    #[serde(default)]
    merged: bool,
    /// It is `None` while the forge is finding that out. It is false for a draft on Gitea too.
    pub mergeable: Option<bool>,
    head: Side,
    base: Side,
}

#[derive(Clone, Deserialize)]
struct Side {
    #[serde(rename = "ref")]
    branch: String,
    #[serde(default)]
    sha: String,
    repo: Option<Repository>,
}

#[derive(Clone, Deserialize, PartialEq)]
struct Repository {
    id: Option<u64>,
}

/// What a new pull request is to be.
pub(crate) struct Proposal<'a> {
    pub branch: &'a str,
    pub base: &'a str,
    pub title: String,
    pub body: String,
    pub is_draft: bool,
}

impl Pull {
    /// It tells nothing of the checks.
    pub fn state(&self) -> PullRequestState {
        match &*self.state {
            _ if self.merged || self.merged_at.is_some() => PullRequestState::Merged,
            "closed" => PullRequestState::Closed,
            _ => PullRequestState::Open,
        }
    }

    pub fn base(&self) -> &str {
        &self.base.branch
    }

    /// The last commit of its branch.
    pub fn head(&self) -> Option<CommitId> {
        ObjectId::parse(self.head.sha.as_bytes()).map(CommitId)
    }
}

impl Forge {
    pub fn pull(&self, number: u64) -> Result<Pull> {
        self.api.get(&self.path(&format!("/pulls/{number}")))
    }

    /// The open pull request of a `branch` of this repository. One of a fork's does not count.
    pub fn find_pull(&self, branch: &str) -> Result<Option<Pull>> {
        let head = encode(&format!("{}:{branch}", self.address.owner));
        let filter = if self.is_github() { format!("&head={head}") } else { String::new() };
        let all: Vec<Pull> =
            self.api.list(&self.path(&format!("/pulls?state=open{filter}")), None)?;
        Ok(all.into_iter().find(|it| it.head.branch == branch && it.head.repo == it.base.repo))
    }

    pub fn open_pull(&self, proposal: &Proposal<'_>) -> Result<Pull> {
        let Proposal { branch, base, title, body, is_draft } = proposal;
        let mut fields = json!({"head": branch, "base": base, "title": title, "body": body});
        match self.is_github() {
            true => fields["draft"] = json!(is_draft),
            false if *is_draft => fields["title"] = json!(format!("WIP: {title}")),
            false => {}
        }
        // Another process may have opened it first, or only the answer was lost.
        let opened = self.api.post(&self.path("/pulls"), &fields);
        opened.or_else(|error| self.find_pull(branch).ok().flatten().ok_or(error))
    }
}
