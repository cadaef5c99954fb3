//! Keeping the user's login good while any number of agents use copies of it.
//!
//! A refresh token often works only once. So only one agent should refresh it, and the new token must
//! reach the real file at once, and from there the copies of all the other agents.

mod content;
mod fields;
mod file;
mod refresh_lock;
mod stored;

pub(super) use file::LoginFile;
pub(super) use refresh_lock::{Refresh, RefreshLock};
pub(crate) use stored::StoredLogin;
