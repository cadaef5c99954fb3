//! Deciding how far the kernel's word may stand in for a look at every file.
//!
//! It does not tell of a write through a hard link in a folder that is not watched. A link cannot
//! cross a mount, so a command that has the tree as a mount of its own can only make one inside
//! it. If every folder there was watched, and no new name is a link or has gone again, there was none.

use std::path::{Path, PathBuf};

use super::manifest::Manifest;
use super::scan::{Access, Scan, scan};
use crate::error::Result;
use crate::fs::Watcher;

/// With fewer files, a watch costs more than it saves.
const MIN_FILES: usize = 1000;

/// What has run in a folder since its last scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Writer {
    /// Nothing of a step's. Stray writes, as from an editor, are heard.
    Nobody,
    /// A command that had the folder as a mount of its own, and whose processes are gone.
    Mounted,
    /// Anything else. Every file is examined.
    Anyone,
}

#[derive(Default)]
pub(super) struct Watch {
    /// The folder of the locks that ration watchers. Without it none is started.
    pub permits: Option<PathBuf>,
    watcher: Option<Watcher>,
    /// Whether the last scan found every folder watched, and no hard link.
    sealed: bool,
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

    pub fn scan(
        &mut self,
        root: &Path,
        known: &mut Manifest,
        access: Access,
        writer: Writer,
    ) -> Result<Scan> {
        let sealed = std::mem::take(&mut self.sealed);
        let heard = self.watcher.as_ref().and_then(Watcher::hear).filter(|heard| match writer {
            Writer::Nobody => true,
            Writer::Mounted => sealed && !heard.fleeting,
            Writer::Anyone => false,
        });
        known.root.doubt(&|id| heard.as_ref().is_none_or(|heard| heard.folders.contains(&id)));
        let found = scan(root, &mut known.root, access, self.watcher.as_ref())?;
        tracing::debug!("examined {} files in {}", found.examined, root.display());
        known.learned += found.learned;
        if writer == Writer::Mounted && heard.is_some() && found.porous {
            return self.scan(root, known, access, Writer::Anyone);
        }
        self.sealed = !found.porous;
        Ok(found)
    }
}
