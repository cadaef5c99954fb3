//! The watch on the checkout, whose reports can replace a look at every file.
//!
//! The kernel does not report a write through a new hard link or an open memory map. So no tree
//! that gates judge should rest on a watch, and no slot has one.

use std::path::{Path, PathBuf};

use super::manifest::Manifest;
use super::scan::{FolderModes, Scan};
use crate::error::Result;
use crate::fs::Watcher;
use crate::process;

/// With fewer files, a watch costs more than it saves.
const MIN_FILES: usize = 1000;

#[derive(Default)]
pub(super) struct Watch {
    /// The folder of the locks that ration watchers. Without it none is started.
    pub permits: Option<PathBuf>,
    watcher: Option<Watcher>,
}

impl Watch {
    pub fn is_on(&self) -> bool {
        self.watcher.is_some()
    }

    /// Starts to watch, if that pays. The next scan examines every file.
    pub fn start(&mut self, root: &Path, known: &Manifest) {
        if let Some(permits) = self.permits.as_ref().filter(|_| !self.is_on())
            && let (MIN_FILES.., folders) = known.root.count()
        {
            self.watcher = Watcher::new(root, folders, permits);
        }
    }

    pub fn scan(&self, root: &Path, known: &mut Manifest) -> Result<Scan> {
        let heard = self.watcher.as_ref().and_then(Watcher::hear);
        known.root.doubt(&|id| heard.as_ref().is_none_or(|folders| folders.contains(&id)));
        known.scan(root, FolderModes::Leave, self.watcher.as_ref())
    }
}

impl Drop for Watch {
    /// The kernel takes milliseconds to remove the watches, for which even the end of this process
    /// would wait. So it is left to another.
    fn drop(&mut self) {
        if let Some(descriptor) = self.watcher.take().and_then(Watcher::into_descriptor) {
            let mut closer = process::helper("true");
            closer.stdin(descriptor);
            let _ = process::detach(closer);
        }
    }
}
