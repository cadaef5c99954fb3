//! The data folder that a preset's server starts from. It is made once, and each service gets a copy.

use std::path::Path;

use crate::cancel::CancelToken;
use crate::error::{Context, Result};
use crate::fs::{self, CopyRules, Lock};
use crate::ids::{key_of, short_name};
use crate::path::RepoPath;
use crate::pool::Pool;
use crate::worktree;

const DATA: &str = "data";

impl Pool {
    /// Puts the data of the service called `name` into the folder `to`. If none is stored for these `inputs`,
    /// `prepare` makes it there.
    pub(super) fn provide_data(
        &self,
        (name, inputs): (&str, &impl std::fmt::Debug),
        to: &Path,
        prepare: impl FnOnce() -> Result<()>,
        cancel: &CancelToken,
    ) -> Result<()> {
        let name = short_name(name.as_bytes());
        let store = self.root.join("service-data").join(&name);
        // Nothing of it is synced, so it is not trusted after a restart.
        let stored = store.join(key_of(&(inputs, fs::boot_id())));
        let lock = self.site.lock_path(&format!("service-{name}"));
        let _one_at_a_time = Lock::acquire_unless(&lock, &mut || cancel.check())?;
        if !stored.join(DATA).is_dir() {
            prepare()?;
            worktree::discard(&store, &self.trash())?;
            fs::own_dir(&stored)?;
            std::fs::rename(to.join(DATA), stored.join(DATA)).at("keep", to.join(DATA))?;
        }
        fs::copy_tree(&stored, to, &RepoPath::new(DATA), &CopyRules::exact(cancel))
    }
}
