//! How treegate and a cluster prove who they are: certificates, and a token in a header.

use std::path::{Path, PathBuf};

use prost::Message;
use tonic::metadata::{AsciiMetadataKey, AsciiMetadataValue, MetadataValue};
use tonic::service::Interceptor;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};
use tonic::{Request, Status};

use super::api;
use crate::config::RemoteSettings;
use crate::error::{Context, Error, Result};
use crate::fs;

const ABOUT_REQUEST: &str = "build.bazel.remote.execution.v2.requestmetadata-bin";

/// It has no `Debug`, so that it cannot get into a key, a log or a record.
#[derive(Clone)]
pub(crate) struct Credentials {
    token: Option<(AsciiMetadataKey, AsciiMetadataValue)>,
    pub(super) tls: Option<ClientTlsConfig>,
}

impl Credentials {
    /// Reads the token and the certificates, whose paths start at the `checkout`.
    pub fn read(settings: &RemoteSettings, checkout: &Path) -> Result<Self> {
        let read = |path: &PathBuf| {
            let path = fs::resolve(path, checkout);
            std::fs::read(&path).at("read the [remote] table's file", path)
        };
        let mut tls = match &settings.ca_cert {
            Some(path) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(path)?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some((certificate, key)) =
            settings.client_cert.as_ref().zip(settings.client_key.as_ref())
        {
            tls = tls.identity(Identity::from_pem(read(certificate)?, read(key)?));
        }
        let token = settings.token_env.as_ref().map(|name| token(name, settings)).transpose()?;
        Ok(Self { token, tls: settings.endpoint.is_encrypted().then_some(tls) })
    }

    /// `text`, which a cluster has sent, with no token in it.
    pub(super) fn redact(&self, text: &str) -> String {
        let value = self.token.as_ref().and_then(|(_, value)| value.to_str().ok());
        match value.and_then(|it| it.split_whitespace().last()) {
            Some(token) => text.replace(token, "[token]"),
            None => text.to_owned(),
        }
    }

    /// `invocation` lets a cluster show the calls of one run together.
    pub(super) fn headers(&self, invocation: &str) -> Headers {
        let tool = api::ToolDetails {
            tool_name: "treegate".into(),
            tool_version: env!("CARGO_PKG_VERSION").into(),
        };
        let about = api::RequestMetadata {
            tool_details: Some(tool),
            tool_invocation_id: invocation.into(),
            ..Default::default()
        };
        Headers { token: self.token.clone(), about: about.encode_to_vec() }
    }
}

fn token(
    variable: &str,
    settings: &RemoteSettings,
) -> Result<(AsciiMetadataKey, AsciiMetadataValue)> {
    let wrong = |problem| {
        Error::refused(format!("{} needs a token, and {variable} {problem}", settings.endpoint))
    };
    let token = std::env::var_os(variable).unwrap_or_default();
    let value = match token.to_string_lossy().trim() {
        "" => return Err(wrong("is not set; set it, or run the gates here with `--local`")),
        // With a space in it, it names its own scheme.
        token if token.contains(' ') || settings.token_header.is_some() => token.to_owned(),
        token => format!("Bearer {token}"),
    };
    let value = value.parse::<AsciiMetadataValue>().ok().filter(|it| it.to_str().is_ok());
    let mut value = value.ok_or_else(|| wrong("has characters that no header can hold"))?;
    value.set_sensitive(true);
    let name = settings.token_header.as_deref().unwrap_or("authorization");
    let bad_name = |_| Error::config(format!("`token_header`: `{name}` cannot be a header's name"));
    Ok((name.parse().map_err(bad_name)?, value))
}

/// What is added to every call.
#[derive(Clone)]
pub(super) struct Headers {
    token: Option<(AsciiMetadataKey, AsciiMetadataValue)>,
    about: Vec<u8>,
}

impl Interceptor for Headers {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert_bin(ABOUT_REQUEST, MetadataValue::from_bytes(&self.about));
        if let Some((name, value)) = self.token.clone() {
            request.metadata_mut().insert(name, value);
        }
        Ok(request)
    }
}
