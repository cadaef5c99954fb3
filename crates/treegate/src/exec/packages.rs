//! The folders in the user's home where package managers keep their downloads.
//!
//! `setup` fills them, and gates read them. A `setup` that runs a step's code must not write there,
//! so it gets private ones. They are kept with its result, and the gates that use that find them too.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::environment::Environment;
use super::mounts::{Access, Mounts};
use super::overlay::Overlay;
use crate::error::Result;
use crate::fs;

/// Each folder's variable, and its place when that is not set.
const FOLDERS: &[(&str, Usual)] = &[
    ("CARGO_HOME", Usual::Home(".cargo")),
    ("GOPATH", Usual::Home("go")),
    ("GOMODCACHE", Usual::Nowhere),
    ("GRADLE_USER_HOME", Usual::Home(".gradle")),
    ("MAVEN_USER_HOME", Usual::Irreplaceable(".m2")),
    ("XDG_DATA_HOME", Usual::Irreplaceable(".local/share")),
    ("npm_config_cache", Usual::Home(".npm")),
    ("PIP_CACHE_DIR", Usual::Cache("pip")),
    ("UV_CACHE_DIR", Usual::Cache("uv")),
    ("YARN_CACHE_FOLDER", Usual::Cache("yarn")),
    ("COREPACK_HOME", Usual::ToolsInCache("node/corepack")),
    ("CYPRESS_CACHE_FOLDER", Usual::ToolsInCache("Cypress")),
    ("PLAYWRIGHT_BROWSERS_PATH", Usual::ToolsInCache("ms-playwright")),
    ("PRE_COMMIT_HOME", Usual::ToolsInCache("pre-commit")),
];

/// The names of a layer over one of the user's folders, and of a folder in its place.
const UPPER: &str = "upper";
const PRIVATE: &str = "private";

/// Where a folder is unless its variable says otherwise.
enum Usual {
    Nowhere,
    Home(&'static str),
    /// It is in the home folder, and an empty folder would not do in its place.
    Irreplaceable(&'static str),
    Cache(&'static str),
    /// It holds programs that gates run. A gate has a cache folder of its own, so it has to be
    /// told where they are.
    ToolsInCache(&'static str),
}

/// Which package folders a command gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Packages {
    /// The user's own, read-only.
    #[default]
    Shared,
    /// The user's own, under a private layer that takes all writes.
    Layered,
    /// Private folders that start empty.
    Private,
}

/// The package folders of one command.
pub(crate) struct PackageFolders {
    pub kind: Packages,
    /// Where its own downloads go.
    pub own: PathBuf,
    /// What was the `own` folder of a `setup`. The command finds those downloads, and cannot change them.
    pub of_setup: Option<PathBuf>,
}

impl PackageFolders {
    pub fn provide(&self, mounts: &mut Mounts, environment: &mut Environment) -> Result<()> {
        for (variable, place) in FOLDERS {
            let Some(named) = users_folder(variable, place) else { continue };
            let users = Some(named).filter(|it| it.is_dir());
            let own = self.own.join(variable);
            let of_setup = |name| {
                let folder = self.of_setup.as_ref()?.join(variable).join(name);
                folder.is_dir().then_some(folder)
            };
            // The user may have said that the command is to write there.
            let access = users.as_ref().and_then(|it| mounts.access(&fs::canonical(it)));
            match (self.kind, users, of_setup(PRIVATE)) {
                (Packages::Layered | Packages::Private, Some(users), _)
                    if access == Some(Access::Write) =>
                {
                    environment.set(variable, users);
                }
                (Packages::Shared, Some(users), _) if matches!(place, Usual::ToolsInCache(_)) => {
                    mounts.reveal(&users);
                    environment.set(variable, users);
                }
                (Packages::Shared, ..) => {}
                (Packages::Layered, Some(users), None)
                    if Overlay::can_cover(&fs::canonical(&users)) =>
                {
                    let folder = fs::canonical(&users);
                    let lower = of_setup(UPPER).into_iter().chain([folder.clone()]).collect();
                    let overlay = Overlay { lower, upper: own.join(UPPER), scratch: own };
                    mounts.show_overlay(overlay, &folder);
                    environment.set(variable, users);
                }
                (Packages::Layered, _, Some(downloads)) => {
                    let lower = vec![downloads.clone()];
                    let overlay = Overlay { lower, upper: own.join(UPPER), scratch: own };
                    mounts.show_overlay(overlay, &downloads);
                    environment.set(variable, downloads);
                }
                (Packages::Private, _, Some(downloads)) => {
                    mounts.set(&downloads, Access::Read);
                    environment.set(variable, downloads);
                }
                _ if matches!(place, Usual::Irreplaceable(_)) => {}
                (_, users, None) => {
                    let own = own.join(PRIVATE);
                    fs::own_dir(&own)?;
                    // Cargo keeps its settings, such as a mirror's address, with its downloads.
                    let settings = users.map(|it| it.join("config.toml")).filter(|it| it.is_file());
                    settings.map(|it| std::os::unix::fs::symlink(it, own.join("config.toml")));
                    mounts.set(&own, Access::Write);
                    environment.set(variable, own);
                }
            }
        }
        Ok(())
    }
}

fn users_folder(variable: &str, place: &Usual) -> Option<PathBuf> {
    let named = |name| std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
    named(variable).or_else(|| match place {
        Usual::Nowhere => None,
        Usual::Home(path) | Usual::Irreplaceable(path) => Some(named("HOME")?.join(path)),
        Usual::Cache(path) | Usual::ToolsInCache(path) => {
            Some(named("XDG_CACHE_HOME").or(named("HOME").map(|it| it.join(".cache")))?.join(path))
        }
    })
}
