//! What the pool still calls of the watches that slots no longer have. None of it has any effect.

use std::path::PathBuf;

use super::Mirror;

#[derive(Clone, Copy)]
pub(crate) enum Writer {
    Mounted,
    Anyone,
}

impl Mirror {
    pub fn watched(self, _: PathBuf, _: bool) -> Self {
        self
    }

    pub fn start_no_watch(&mut self) {}

    pub fn survey(&mut self) -> bool {
        false
    }

    pub fn take_if_watched(&mut self) -> Option<Self> {
        None
    }

    pub fn expose(&mut self) {}
}
