//! What stands in for the module `remote` in a build without that feature.

use std::path::Path;

use crate::config::RemoteSettings;
use crate::error::{Error, Result};

/// None can be made.
pub(crate) struct Cluster {
    pub settings: RemoteSettings,
    never: std::convert::Infallible,
}

impl Cluster {
    pub fn new(settings: &RemoteSettings, _checkout: &Path) -> Result<Self> {
        Err(Error::refused(format!(
            "this build of treegate cannot run gates on {}; build it with the feature `remote`, or run them here with `--local`",
            settings.endpoint
        )))
    }

    pub fn check(&self) -> Result<String> {
        match self.never {}
    }
}
