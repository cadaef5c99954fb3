//! Calls to Gitea or Forgejo, with the credentials that git has for that server.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use bstr::ByteSlice;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::address::Address;
use super::api::{Call, Reply};
use crate::error::{Error, Result};
use crate::git::Repo;

const LIMIT: Duration = Duration::from_secs(120);
const CONNECT_LIMIT: Duration = Duration::from_secs(5);
const MAX_BYTES: u64 = 64 << 20;

pub(super) struct Gitea {
    pub site: String,
    agent: ureq::Agent,
    /// The value of the header `Authorization`.
    login: Option<String>,
}

impl Gitea {
    /// It is `None` unless the server answers as one of them. It gets no credentials before that.
    pub fn at(repo: &Repo, address: &Address) -> Result<Option<Self>> {
        let mut gitea = Self { site: address.site.clone(), agent: agent(), login: None };
        let version = Call { path: "version", body: None, etag: None, is_text: false };
        // A server that is only for git over ssh has no pages at all.
        let Ok(Reply { status, body, .. }) = gitea.send(&version) else { return Ok(None) };
        let said: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let is_private = status == 403 && body.contains_str("signed in user");
        if !said["version"].is_string() && !is_private {
            return Ok(None);
        }
        let [user, password] = repo.credentials(&address.credentials_url).ok_or_else(|| {
            Error::forge(
                format!("git has no credentials for {}; {}", gitea.site, gitea.cure()),
                false,
            )
        })?;
        let pair = base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}"));
        gitea.login = Some(format!("Basic {pair}"));
        Ok(Some(gitea))
    }

    pub fn send(&self, call: &Call<'_>) -> Result<Reply> {
        let send = || {
            let url = format!("{}/api/v1/{}", self.site, call.path);
            let mut request = ureq::http::Request::builder().uri(url);
            if let Some(login) = &self.login {
                request = request.header("Authorization", login);
            }
            let response = match call.body {
                Some(body) => {
                    let request = request.method("POST").header("Content-Type", "application/json");
                    self.agent.run(request.body(body.to_string())?)
                }
                None => self.agent.run(request.body(())?),
            };
            let (head, body) = response?.into_parts();
            let body = body.into_with_config().limit(MAX_BYTES).read_to_vec()?;
            Ok(Reply { status: head.status.as_u16(), headers: head.headers, body })
        };
        send().map_err(|it: ureq::Error| {
            Error::forge(format!("cannot reach {}: {it}", self.site), true)
        })
    }

    pub fn cure(&self) -> String {
        format!(
            "make a token there that may write to repositories and read issues and organisations, set git's `credential.helper`, and store \
             the token: printf 'url={}\\nusername=NAME\\npassword=TOKEN\\n' | git credential approve",
            self.site
        )
    }
}

#[allow(
    deprecated,
    reason = "the calls to a cluster use this provider too, and the other needs a long build"
)]
fn agent() -> ureq::Agent {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots: Vec<_> = roots.iter().map(|it| Certificate::from_der(it).to_owned()).collect();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::Specific(Arc::new(roots)))
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = ureq::Agent::config_builder().tls_config(tls.build()).user_agent("treegate");
    let config = config.redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost);
    let config = config.timeout_connect(Some(CONNECT_LIMIT)).timeout_global(Some(LIMIT));
    config.http_status_as_error(false).build().into()
}
