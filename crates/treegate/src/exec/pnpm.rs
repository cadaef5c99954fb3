//! Keeping pnpm to one store.
//!
//! Where it cannot link from its usual store, it makes one in the project. In another slot it then
//! refuses to add to those packages.

use super::invocation::{Invocation, Isolation};
use super::mounts::Access;
use super::usual::{Usual, named_by};
use crate::fs;

const VARIABLE: &str = "npm_config_store_dir";

impl Invocation<'_> {
    /// Names the usual store, if the command can write there and the user has chosen no other.
    pub fn pin_pnpm_store(&mut self) {
        let Some(home) = named_by("PNPM_HOME").or(Usual::Data("pnpm").path()) else { return };
        let store = home.join("store");
        let can_write = self.isolation == Isolation::Fenced
            || self.mounts.access(&fs::canonical(&store)) == Some(Access::Write);
        let files =
            [Usual::Home(".npmrc"), Usual::Config("pnpm/rc")].into_iter().filter_map(Usual::path);
        let mut texts = files.filter_map(|it| std::fs::read_to_string(it).ok());
        let is_chosen =
            texts.any(|it| it.contains("store-dir")) || self.environment.get(VARIABLE).is_some();
        if cfg!(target_os = "linux") && can_write && !is_chosen {
            self.environment.set(VARIABLE, store);
        }
    }
}
