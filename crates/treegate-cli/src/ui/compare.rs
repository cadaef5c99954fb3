//! Two runs side by side, a file at a time.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::detail::{Detail, Tab};
use super::pane::Motion;

pub struct Comparison {
    pub sides: [Detail; 2],
    /// The side that keys act on.
    pub active: usize,
}

impl Comparison {
    /// The files that either run changes.
    pub fn paths(&self) -> Vec<PathBuf> {
        let files = self.sides.iter().flat_map(Detail::file_list);
        files.map(|it| &it.change.path).collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }

    /// The position of the file in sight among `paths`.
    pub fn position(&self, paths: &[PathBuf]) -> Option<usize> {
        paths.iter().position(|it| self.sides.iter().any(|side| side.file.as_ref() == Some(it)))
    }

    pub fn prepare(&mut self) {
        self.sides.iter_mut().for_each(Detail::prepare_files);
        if self.sides.iter().all(|it| it.files.is_some()) {
            self.go_to_file(Motion::Rows(0));
            self.sides.iter_mut().for_each(Detail::prepare_patch);
        }
    }

    pub fn go_to_file(&mut self, motion: Motion) {
        let paths = self.paths();
        let index = motion.in_list(self.position(&paths).unwrap_or_default(), paths.len(), 1);
        self.sides.iter_mut().for_each(|side| side.pick_file(paths.get(index).cloned()));
    }

    pub fn scroll(&mut self, motion: Motion) {
        self.sides.iter_mut().for_each(|side| side.panes[Tab::Diff as usize].scroll(motion));
    }
}
