//! The server that has a remote's pull requests: GitHub through `gh`, or Gitea or Forgejo through their API.
//!
//! Gitea's API is modelled on GitHub's, so most calls serve both. All that a forge says is other people's text.

mod address;
mod api;
mod checks;
mod comments;
mod description;
mod gh;
mod http;
mod pulls;
mod writers;

use std::sync::Arc;

use address::Address;
use api::{Api, Transport};
pub(crate) use checks::{Check, CheckState};
pub(crate) use comments::Comment;
pub(crate) use description::{Account, describe};
pub(crate) use pulls::{Proposal, Pull};

use crate::cancel::CancelToken;
use crate::error::Result;
use crate::event::Emit;
use crate::git::Repo;

pub(crate) struct Forge {
    api: Api,
    address: Address,
}

impl Forge {
    /// It is `None` if the `remote` is at no forge that treegate knows. `events` hears of long waits.
    pub fn of(
        repo: &Repo,
        remote: &str,
        events: Arc<dyn Emit + Send + Sync>,
        cancel: &CancelToken,
    ) -> Result<Option<Self>> {
        let urls = repo.remote_urls(remote)?;
        let addresses: Vec<_> = urls.iter().filter_map(|it| Address::parse(it)).collect();
        let at = |address: &Address, transport| {
            Some(Self { api: Api::new(transport, events, cancel), address: address.clone() })
        };
        for address in &addresses {
            if let Some(gh) = gh::Gh::at(address, cancel)? {
                return Ok(at(address, Transport::Gh(gh)));
            }
        }
        // Only the last is where git itself goes.
        let Some(address) = urls.last().and_then(|it| Address::parse(it)) else { return Ok(None) };
        Ok(http::Gitea::at(repo, &address)?.and_then(|it| at(&address, Transport::Gitea(it))))
    }

    /// Fails unless the user's login reaches the repository.
    pub fn require_login(&self) -> Result<()> {
        self.api.get::<serde::de::IgnoredAny>(&self.path("")).map(drop)
    }

    fn is_github(&self) -> bool {
        matches!(self.api.transport, Transport::Gh(_))
    }

    /// The path of something in the repository.
    fn path(&self, rest: &str) -> String {
        let Address { owner, name, .. } = &self.address;
        format!("repos/{}/{}{rest}", encode(owner), encode(name))
    }
}

/// `text` as one part of a path or a query.
fn encode(text: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    percent_encoding::utf8_percent_encode(text, RESERVED).to_string()
}
