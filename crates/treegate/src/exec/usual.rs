//! Where tools keep things unless a variable says otherwise.

use std::path::PathBuf;

#[derive(Clone, Copy)]
pub(super) enum Usual {
    Nowhere,
    Home(&'static str),
    Cache(&'static str),
    Config(&'static str),
    Data(&'static str),
    State(&'static str),
}

impl Usual {
    /// The folders that all programs share.
    pub const SHARED: [Self; 5] =
        [Self::Home(""), Self::Cache(""), Self::Config(""), Self::Data(""), Self::State("")];

    pub fn path(self) -> Option<PathBuf> {
        let variable = match self {
            Self::Nowhere | Self::Home(_) => "",
            Self::Cache(_) => "XDG_CACHE_HOME",
            Self::Config(_) => "XDG_CONFIG_HOME",
            Self::Data(_) => "XDG_DATA_HOME",
            Self::State(_) => "XDG_STATE_HOME",
        };
        let (_, name) = self.parts()?;
        let path = named_by(variable).map(|it| it.join(name)).or_else(|| self.path_in_home());
        path.map(|it| it.components().collect())
    }

    /// Where a program looks that has no variable but `HOME`.
    pub fn path_in_home(self) -> Option<PathBuf> {
        let (folder, name) = self.parts()?;
        Some(named_by("HOME")?.join(folder).join(name))
    }

    fn parts(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Nowhere => None,
            Self::Home(name) => Some(("", name)),
            Self::Cache(name) => Some((".cache", name)),
            Self::Config(name) => Some((".config", name)),
            Self::Data(name) => Some((".local/share", name)),
            Self::State(name) => Some((".local/state", name)),
        }
    }
}

/// The absolute path in one of the user's variables.
pub(super) fn named_by(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from).filter(|it| it.is_absolute())
}
