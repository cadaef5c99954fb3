//! Calls to a forge's REST API, one at a time, with its paging, its rate limits and its errors.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::HeaderMap;

use super::gh::Gh;
use super::http::Gitea;
use crate::cancel::CancelToken;
use crate::error::{Error, Result};
use crate::event::Emit;
use crate::truncate::truncate_output;

/// A call that meets a rate limit, or a read that meets an outage, is tried so often.
const TRIES: u32 = 4;
const MAX_PAGES: usize = 200;
const MAX_WAIT: Duration = Duration::from_secs(2 * 3600);

pub(super) enum Transport {
    Gh(Gh),
    Gitea(Gitea),
}

pub(super) struct Call<'a> {
    pub path: &'a str,
    /// With this it is a POST.
    pub body: Option<&'a Value>,
    /// The tag of the answer that is known already.
    pub etag: Option<&'a str>,
    /// True if the answer is a log, and not JSON.
    pub is_text: bool,
}

#[derive(Clone)]
pub(super) struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

pub(super) struct Api {
    pub transport: Transport,
    /// The latest answer for each path. On GitHub, asking whether one has changed is free of the rate limit.
    known: Mutex<HashMap<String, Reply>>,
    events: Arc<dyn Emit + Send + Sync>,
    cancel: CancelToken,
}

impl Api {
    pub fn new(
        transport: Transport,
        events: Arc<dyn Emit + Send + Sync>,
        cancel: &CancelToken,
    ) -> Self {
        Self { transport, known: Mutex::default(), events, cancel: cancel.clone() }
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.parse(path, &self.read(path)?)
    }

    /// The inner error is the status of an answer that says "forbidden", "not found" or "not allowed".
    pub fn get_if_allowed<T: DeserializeOwned>(&self, path: &str) -> Result<Result<T, u16>> {
        match self.read(path)? {
            reply if matches!(reply.status, 403..=405) && reply.wait(0).is_none() => {
                Ok(Err(reply.status))
            }
            reply => self.parse(path, &reply).map(Ok),
        }
    }

    /// All the pages of a list. It is under `key`, if each page is an object.
    pub fn list<T: DeserializeOwned>(&self, path: &str, key: Option<&str>) -> Result<Vec<T>> {
        let (bare, query) = path.split_once('?').unwrap_or((path, ""));
        let size = match self.transport {
            Transport::Gh(_) => "per_page=100",
            Transport::Gitea(_) => "limit=50&page=1",
        };
        let mut query = [query, size].join("&").trim_start_matches('&').to_owned();
        let mut all = Vec::new();
        for _ in 0..MAX_PAGES {
            let reply = self.read(&format!("{bare}?{query}"))?;
            let page: Value = self.parse(bare, &reply)?;
            let items = key.map_or(Some(&page), |key| page.get(key)).unwrap_or(&Value::Null);
            let items = serde_json::from_value::<Option<Vec<T>>>(items.clone());
            all.extend(items.map_err(|it| self.unreadable(bare, &it))?.into_iter().flatten());
            match reply.next_query() {
                Some(next) => query = next,
                None => return Ok(all),
            }
        }
        Err(Error::forge(format!("{} has over {MAX_PAGES} pages for {bare}", self.name()), false))
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T> {
        self.parse(path, &self.send(&Call { path, body: Some(body), etag: None, is_text: false })?)
    }

    pub fn text(&self, path: &str) -> Result<String> {
        let reply = self.send(&Call { path, body: None, etag: None, is_text: true })?;
        self.require_success(path, &reply)?;
        Ok(String::from_utf8_lossy(&reply.body).into_owned())
    }

    fn read(&self, path: &str) -> Result<Reply> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier = known.get(path);
        let etag = earlier.and_then(|it| it.header("etag"));
        let reply = self.send(&Call { path, body: None, etag, is_text: false })?;
        if let Some(earlier) = earlier.filter(|_| reply.status == 304) {
            return Ok(earlier.clone());
        }
        // A list can gain a page while its last one stays the same.
        let is_full =
            serde_json::from_slice::<Vec<Value>>(&reply.body).is_ok_and(|it| it.len() >= 50);
        match reply.status == 200 && !is_full {
            true => known.insert(path.to_owned(), reply.clone()),
            false => known.remove(path),
        };
        Ok(reply)
    }

    fn send(&self, call: &Call<'_>) -> Result<Reply> {
        let mut tries = 0;
        loop {
            self.cancel.check()?;
            let reply = match &self.transport {
                Transport::Gh(gh) => gh.send(call, &self.cancel),
                Transport::Gitea(gitea) => gitea.send(call),
            };
            let is_outage = reply.as_ref().map_or_else(Error::may_pass, |it| it.status >= 500);
            let wait = match reply.as_ref().ok().and_then(|it| it.wait(tries)) {
                _ if tries + 1 == TRIES => return reply,
                Some(wait) => {
                    let (name, length) = (self.name(), humantime::format_duration(wait));
                    self.events.warn(format!("{name} limits the rate of calls; waiting {length}"));
                    wait
                }
                // A POST may have taken effect.
                None if is_outage && call.body.is_none() => Duration::from_millis(500 << tries),
                None => return reply,
            };
            self.cancel.pause(wait)?;
            tries += 1;
        }
    }

    fn parse<T: DeserializeOwned>(&self, path: &str, reply: &Reply) -> Result<T> {
        self.require_success(path, reply)?;
        serde_json::from_slice(&reply.body).map_err(|it| self.unreadable(path, &it))
    }

    fn require_success(&self, path: &str, reply: &Reply) -> Result<()> {
        if (200..300).contains(&reply.status) {
            return Ok(());
        }
        let may_pass = reply.status >= 500 || reply.wait(0).is_some();
        let cure = match (&self.transport, reply.status) {
            _ if may_pass => "; try again later".into(),
            (Transport::Gh(gh), 401 | 403 | 404) => format!("; {}", gh.cure()),
            (Transport::Gitea(gitea), 401 | 403 | 404) => format!("; {}", gitea.cure()),
            _ => String::new(),
        };
        let (name, status, said) = (self.name(), reply.status, reply.complaint());
        Err(Error::forge(format!("{name} answers {status} for {path}: {said}{cure}"), may_pass))
    }

    fn unreadable(&self, path: &str, error: &serde_json::Error) -> Error {
        Error::forge(
            format!("the answer of {} for {path} cannot be read: {error}", self.name()),
            true,
        )
    }

    fn name(&self) -> &str {
        match &self.transport {
            Transport::Gh(gh) => &gh.host,
            Transport::Gitea(gitea) => &gitea.site,
        }
    }
}

impl Reply {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// How long to wait, if this says that a rate limit is reached. GitHub asks for a minute or more where it names no time.
    fn wait(&self, earlier_tries: u32) -> Option<Duration> {
        let number = |name| self.header(name)?.parse::<u64>().ok();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let reset =
            number("x-ratelimit-reset").filter(|_| number("x-ratelimit-remaining") == Some(0));
        let is_limit = || self.status == 429 || self.complaint().contains("rate limit");
        let seconds = match self.status {
            403 | 429 => number("retry-after")
                .or(reset.map(|it| it.saturating_sub(now) + 1))
                .or_else(|| is_limit().then_some(60 << earlier_tries)),
            _ => None,
        };
        Some(Duration::from_secs(seconds?).min(MAX_WAIT))
    }

    /// Of the next page's address, only the query is used. So the login goes to no other place.
    fn next_query(&self) -> Option<String> {
        let next = self.header("link")?.split('<').find(|it| it.contains("rel=\"next\""))?;
        Some(next.split_once('>')?.0.split_once('?')?.1.to_owned())
    }

    fn complaint(&self) -> String {
        let said: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let details = said["errors"].as_array().into_iter().flatten();
        let details = details.map(|it| it["message"].as_str().map_or(it.to_string(), Into::into));
        let all: Vec<_> =
            said["message"].as_str().map(Into::into).into_iter().chain(details).collect();
        if all.is_empty() {
            "it gives no reason".into()
        } else {
            truncate_output(&all.join(": "), 600)
        }
    }
}
