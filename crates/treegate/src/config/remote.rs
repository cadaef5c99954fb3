//! The build cluster that remote gates run on.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Source;
use crate::error::Result;

/// The build cluster for gates that have `remote = true`. It speaks the Remote Execution API.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RemoteSettings {
    /// Its address, such as "grpcs://build.example.com". With grpc:// nothing is encrypted.
    #[schemars(with = "String")]
    pub endpoint: Endpoint,
    /// The name of the instance, if the cluster has several.
    #[serde(default)]
    pub instance: String,
    /// What the cluster is to provide, such as `container-image`. Each cluster has its own names.
    #[serde(default)]
    pub platform: BTreeMap<String, String>,
    /// The variable whose value goes in the authorization header.
    pub token_env: Option<String>,
    /// Another header for the token, such as "x-buildbuddy-api-key".
    pub token_header: Option<String>,
    /// A PEM file of the authorities that may vouch for the cluster, in place of the system's.
    pub ca_cert: Option<PathBuf>,
    /// A PEM file with your certificate, for a cluster that asks for one.
    pub client_cert: Option<PathBuf>,
    /// A PEM file with the key of that certificate.
    pub client_key: Option<PathBuf>,
    /// Whether `setup` runs there before the gates. Switch it off if the image has all they need.
    #[serde(default = "super::gate::yes")]
    pub setup: bool,
    /// How long a gate may wait for one of the cluster's machines, such as "10m".
    #[serde(default = "default_queue_timeout", with = "humantime_serde")]
    #[schemars(with = "String")]
    pub queue_timeout: Duration,
}

fn default_queue_timeout() -> Duration {
    Duration::from_secs(10 * 60)
}

impl RemoteSettings {
    /// Finds what is wrong with the `[remote]` table of a file.
    pub(super) fn check(&self, source: &Source) -> Result<()> {
        let is_name = |it: &String| {
            !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let has_certificates = self.ca_cert.is_some() || self.client_cert.is_some();
        let problem = if self.client_cert.is_some() != self.client_key.is_some() {
            "`client_cert` and `client_key` go together; give both"
        } else if has_certificates && !self.endpoint.is_encrypted() {
            "certificates are used only with TLS; begin `endpoint` with grpcs://"
        } else if self.token_header.is_some() && self.token_env.is_none() {
            "`token_header` needs `token_env`, the variable that holds the token"
        } else if !self.token_env.iter().all(is_name) {
            "`token_env` takes the name of a variable, such as \"BUILD_TOKEN\", and not the token"
        } else {
            return Ok(());
        };
        Err(source.error_at_text("[remote]", problem))
    }
}

/// The address of a cluster: `grpc://` or `grpcs://`, a host, and perhaps a port.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Endpoint(String);

impl Endpoint {
    pub fn is_encrypted(&self) -> bool {
        self.0.starts_with("grpcs://")
    }
}

impl TryFrom<String> for Endpoint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.trim_end_matches('/');
        let is_of_a_host = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte);
        match text.strip_prefix("grpc://").or(text.strip_prefix("grpcs://")) {
            Some(host) if host.contains('@') => {
                Err("the endpoint cannot hold a password; name a variable in `token_env`")
            }
            Some(host) if host.contains('/') => {
                Err("the endpoint cannot have a path; an instance's name goes in `instance`")
            }
            Some(host) if !host.is_empty() && host.bytes().all(is_of_a_host) => {
                Ok(Self(text.into()))
            }
            _ => Err(
                "write the endpoint as grpcs://HOST:PORT, or as grpc://HOST:PORT for plain text",
            ),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What lets its holder use a cluster. No worker, gate or `setup` is given it.
#[derive(Clone, Debug, Default)]
pub(crate) struct ClusterKeys {
    pub variables: Vec<String>,
    pub files: Vec<PathBuf>,
}

impl ClusterKeys {
    pub(super) fn of<'a>(clusters: impl Iterator<Item = &'a RemoteSettings> + Clone) -> Self {
        Self {
            variables: clusters.clone().filter_map(|it| it.token_env.clone()).collect(),
            files: clusters.filter_map(|it| it.client_key.clone()).collect(),
        }
    }
}
