//! The user's own `config.toml`, which holds for every repository and needs no approval.

use std::path::PathBuf;

use etcetera::BaseStrategy;
use serde::Deserialize;

use super::sandbox::UsersSandbox;
use super::{RemoteSettings, Source, agent};
use crate::error::{Error, Result};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct UsersFile {
    pub agent: Option<String>,
    pub agents: agent::Definitions,
    pub remote: Option<RemoteSettings>,
    pub sandbox: UsersSandbox,
}

impl UsersFile {
    /// It is empty if there is no such file, or no home folder.
    pub fn load() -> Result<Self> {
        let Ok(path) = users_folder().map(|it| it.join("config.toml")) else {
            return Ok(Self::default());
        };
        let source =
            path.symlink_metadata().ok().map(|_| Source::read(&path, &path.to_string_lossy()));
        let Some(source) = source.transpose()?.flatten() else { return Ok(Self::default()) };
        let file: Self = source.parse()?;
        agent::check(&file.agents, &source)?;
        file.remote.iter().try_for_each(|it| it.check(&source))?;
        Ok(file)
    }
}

/// Where the user's own settings are.
pub(crate) fn users_folder() -> Result<PathBuf> {
    let folders = etcetera::choose_base_strategy()
        .map_err(|_| Error::refused("there is no home folder; set HOME"))?;
    Ok(folders.config_dir().join("treegate"))
}
