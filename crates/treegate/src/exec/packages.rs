//! The folders in the user's home where package managers keep their downloads.
//!
//! `setup` fills them, and gates read them. A `setup` that runs a step's code must not write there,
//! so it gets private ones. They are kept with its result, and the gates that use that find them too.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::environment::Environment;
use super::mounts::{Access, Mounts};
use super::overlay::Overlay;
use super::tool_settings::ToolSettings;
use super::usual::{Usual, named_by};
use crate::error::Result;
use crate::fs;

/// One such folder.
struct Folder {
    variable: &'static str,
    usual: Usual,
    /// Where in it the downloads are, if it holds logins and other things too.
    parts: &'static [&'static str],
    holds: Holds,
}

#[derive(PartialEq)]
enum Holds {
    /// Packages that gates read.
    Packages,
    /// The same, and an empty folder would not do in its place.
    Irreplaceable,
    /// What only an installer reads.
    Downloads,
    /// Programs that gates run. A gate has a cache folder of its own, so it has to be told where they are.
    Programs,
}

const FOLDERS: &[Folder] = &[
    folder("CARGO_HOME", Usual::Home(".cargo"), &["bin", "git", "registry"], Holds::Packages),
    folder("GOPATH", Usual::Home("go"), &["bin", "pkg"], Holds::Packages),
    folder("GOMODCACHE", Usual::Nowhere, &[], Holds::Packages),
    folder(
        "GRADLE_USER_HOME",
        Usual::Home(".gradle"),
        &["caches", "jdks", "wrapper"],
        Holds::Packages,
    ),
    folder("MAVEN_USER_HOME", Usual::Home(".m2"), &["repository", "wrapper"], Holds::Irreplaceable),
    folder(
        "XDG_DATA_HOME",
        Usual::Data(""),
        &["mise", "pnpm", "uv/python", "uv/tools", "virtualenvs"],
        Holds::Irreplaceable,
    ),
    folder("npm_config_cache", Usual::Home(".npm"), &["_cacache", "_npx"], Holds::Downloads),
    folder("BUN_INSTALL_CACHE_DIR", Usual::Home(".bun/install/cache"), &[], Holds::Downloads),
    folder("PIP_CACHE_DIR", Usual::Cache("pip"), &[], Holds::Downloads),
    folder("UV_CACHE_DIR", Usual::Cache("uv"), &[], Holds::Downloads),
    folder("YARN_CACHE_FOLDER", Usual::Cache("yarn"), &[], Holds::Packages),
    folder("YARN_GLOBAL_FOLDER", Usual::Home(".yarn/berry"), &[], Holds::Packages),
    folder("COREPACK_HOME", Usual::Cache("node/corepack"), &[], Holds::Programs),
    folder("CYPRESS_CACHE_FOLDER", Usual::Cache("Cypress"), &[], Holds::Programs),
    folder("PLAYWRIGHT_BROWSERS_PATH", Usual::Cache("ms-playwright"), &[], Holds::Programs),
    folder("PRE_COMMIT_HOME", Usual::Cache("pre-commit"), &[], Holds::Programs),
    folder("PUPPETEER_CACHE_DIR", Usual::Home(".cache/puppeteer"), &[], Holds::Programs),
];

const fn folder(
    variable: &'static str,
    usual: Usual,
    parts: &'static [&'static str],
    holds: Holds,
) -> Folder {
    Folder { variable, usual, parts, holds }
}

/// The names of a layer over one of the user's folders, and of a folder in its place.
const UPPER: &str = "upper";
const PRIVATE: &str = "private";
/// The folder for what is written beside the parts of a folder.
const REST: &str = "rest";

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
    /// True if it is a `setup`, whose `own` folder later commands will get.
    pub is_setup: bool,
}

impl PackageFolders {
    pub fn provide(
        &self,
        settings: &ToolSettings,
        mounts: &mut Mounts,
        environment: &mut Environment,
    ) -> Result<()> {
        for folder in FOLDERS {
            let Folder { variable, usual, holds, .. } = folder;
            let Some(named) = named_by(variable).or(usual.path()) else { continue };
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
                (Packages::Shared, Some(users), _) if *holds != Holds::Downloads => {
                    folder.reveal(&users, mounts);
                    if *holds == Holds::Programs {
                        environment.set(variable, users);
                    }
                }
                (Packages::Shared, ..) => {}
                (Packages::Layered, Some(users), None)
                    if Overlay::can_cover(&fs::canonical(&users)) =>
                {
                    let lower =
                        of_setup(UPPER).into_iter().chain([fs::canonical(&users)]).collect();
                    let of_rest = of_setup(REST).map(|it| it.join(UPPER));
                    let rest = (self.is_setup || of_rest.is_some())
                        .then(|| rest_in(own.join(REST), of_rest))
                        .transpose()?;
                    folder.cover(
                        &users,
                        Overlay { lower, upper: own.join(UPPER), scratch: own },
                        rest,
                        mounts,
                    );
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
                (_, users, _) if *holds == Holds::Irreplaceable => {
                    users.inspect(|it| folder.reveal(it, mounts));
                }
                (_, _, None) => {
                    // Each mount slows the start, so a worker's folders share one. Those of a `setup` are used one by one later.
                    let shared = self.own.join(PRIVATE);
                    let own = if self.is_setup { own.join(PRIVATE) } else { shared.join(variable) };
                    fs::own_dir(&own)?;
                    // Cargo keeps its settings, such as a mirror's address, with its downloads.
                    if let Some(text) = settings.of_cargo().filter(|_| *variable == "CARGO_HOME") {
                        fs::replace(&own.join("config.toml"), text)?;
                    }
                    mounts.set(if self.is_setup { &own } else { &shared }, Access::Write);
                    environment.set(variable, own);
                }
            }
        }
        Ok(())
    }
}

impl Folder {
    /// Makes the downloads in the user's own folder readable.
    fn reveal(&self, users: &Path, mounts: &mut Mounts) {
        let parts = if self.parts.is_empty() { &[""] } else { self.parts };
        for part in parts {
            mounts.reveal(&users.join(part));
        }
    }

    /// Shows the downloads in the user's own folder through an `overlay` of that.
    fn cover(&self, users: &Path, overlay: Overlay, rest: Option<Overlay>, mounts: &mut Mounts) {
        let place = fs::canonical(users);
        mounts.keep_links_to(users);
        // The user may have said that all of it is to be read.
        if self.parts.is_empty() || !mounts.hides(&place) {
            return mounts.show_overlay(overlay, &place);
        }
        let mut parts = Vec::new();
        for part in self.parts {
            match place.join(part) {
                path if path.is_dir() && fs::canonical(&path) == path => parts.push(*part),
                // An overlay does not reach what a link leads to.
                path => mounts.reveal(&path),
            }
        }
        mounts.show_overlay_parts(&overlay, &place, &parts, rest);
    }
}

/// An overlay in the folder `scratch`, on what a `setup` has written or else on nothing.
fn rest_in(scratch: PathBuf, of_setup: Option<PathBuf>) -> Result<Overlay> {
    let lower = of_setup.unwrap_or_else(|| scratch.join("empty"));
    fs::own_dir(&lower)?;
    Ok(Overlay { lower: vec![lower], upper: scratch.join(UPPER), scratch })
}
