//! Doing without warm state: a pool that starts empty for one check, and dropping what the pool has.

use std::path::PathBuf;

use super::Pool;
use crate::cancel::CancelToken;
use crate::error::Result;
use crate::fs::{self, Lock};
use crate::ids::RunId;
use crate::worktree;

/// An empty pool inside the usual one. It goes when this is dropped.
pub(crate) struct ColdPool {
    pub pool: Pool,
    _one_at_a_time: Lock,
}

impl Pool {
    pub fn cold(&self, cancel: &CancelToken) -> Result<ColdPool> {
        self.create()?;
        let lock = Lock::acquire_unless(&self.site.lock_path("cold"), &mut || cancel.check())?;
        let cold = self.cold_with(lock);
        cold.empty().map(|()| cold)
    }

    pub fn is_cold(&self) -> bool {
        self.root != self.top
    }

    /// Makes sure that no job which begins from now on gets any of the pool's dependencies or build
    /// caches. What is idle goes at once.
    pub fn drop_warm_state(&self) -> Result<()> {
        fs::replace(&self.top.join("generation"), RunId::random().as_str().as_bytes())?;
        Self { root: self.top.clone(), ..self.clone() }.clear(false).map(drop)
    }

    /// It is part of the key of all warm state, and changes when that is dropped.
    pub(super) fn generation(&self) -> Option<String> {
        std::fs::read_to_string(self.top.join("generation")).ok()
    }

    /// Once a warm verdict has been wrong, the checkout's own builds are under suspicion too.
    pub(super) fn may_copy_users_builds(&self) -> bool {
        !self.is_cold() && self.generation().is_none()
    }

    /// Removes what a cold check that was killed has left.
    pub fn remove_cold_leftover(&self) -> Result<()> {
        if self.cold_folder().exists()
            && let Some(lock) = Lock::try_acquire(&self.site.lock_path("cold"))?
        {
            drop(self.cold_with(lock));
        }
        Ok(())
    }

    fn cold_with(&self, lock: Lock) -> ColdPool {
        let pool = Self { root: self.cold_folder(), ..self.clone() };
        ColdPool { pool, _one_at_a_time: lock }
    }

    fn cold_folder(&self) -> PathBuf {
        self.top.join("cold")
    }
}

impl ColdPool {
    fn empty(&self) -> Result<()> {
        self.pool.clear(false)?;
        worktree::discard(&self.pool.root, &self.pool.trash())
    }
}

impl Drop for ColdPool {
    fn drop(&mut self) {
        let _ = self.empty();
    }
}
