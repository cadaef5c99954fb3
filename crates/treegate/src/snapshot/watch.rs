//! Deciding when the kernel's reports of changes can replace a look at every file.
//!
//! The kernel does not report a write through a hard link in a folder that is not watched. A link
//! cannot cross a mount, so a command that has the tree as a mount of its own can make one only
//! inside the tree. It made none if every folder there was watched, no new name is a link, and no
//! name came and went again.

use std::path::{Path, PathBuf};

use super::manifest::Manifest;
use super::scan::{FolderModes, Scan, scan};
use crate::error::Result;
use crate::fs::Watcher;
use crate::process;

/// With fewer files, a watch costs more than it saves.
const MIN_FILES: usize = 1000;

/// What has run in a folder since its last scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Writer {
    /// No command of a step has run there. The watcher reports stray writes, such as an editor's.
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
    /// True if commands have `.git` as a mount of its own, so that no link there leads to the tree.
    pub is_git_dir_apart: bool,
    watcher: Option<Watcher>,
    /// True if the last scan found every folder watched and met no hard link.
    had_no_link: bool,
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
        modes: FolderModes,
        writer: Writer,
    ) -> Result<Scan> {
        let had_no_link = std::mem::take(&mut self.had_no_link);
        let heard = self.watcher.as_ref().and_then(Watcher::hear).filter(|heard| match writer {
            Writer::Nobody => true,
            Writer::Mounted => had_no_link && !heard.name_came_and_went,
            Writer::Anyone => false,
        });
        known.root.doubt(&|id| heard.as_ref().is_none_or(|heard| heard.folders.contains(&id)));
        let mut found = scan(root, &mut known.root, modes, self.watcher.as_ref())?;
        found.may_hide_a_link |= found.git_dir_may_hide_a_link && !self.is_git_dir_apart;
        tracing::debug!("examined {} files in {}", found.examined, root.display());
        known.learned += found.learned;
        if writer == Writer::Mounted && heard.is_some() && found.may_hide_a_link {
            return self.scan(root, known, modes, Writer::Anyone);
        }
        self.had_no_link = !found.may_hide_a_link;
        Ok(found)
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
