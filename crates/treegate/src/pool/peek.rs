//! What a live worker has in its slot so far, read without its lease.

use super::{Pool, SlotState};
use crate::error::{Context, Error, Result};
use crate::ids::{RunId, TreeId};
use crate::snapshot::{Mirror, NewFiles};

/// Git fails on a file that is written or removed while it reads.
const TRIES: usize = 4;

impl Pool {
    /// The base of `run` and its files now. It is `None` unless the run has unsaved work in a slot.
    pub fn peek(&self, run: &RunId, new_files: NewFiles) -> Result<Option<[TreeId; 2]>> {
        let repo = &self.site.repo;
        let mut failure = None::<Error>;
        for _ in 0..TRIES {
            let Some((slot, state)) = self.slot_at_work(run) else { return Ok(None) };
            let SlotState::Working { base, placed, carried, .. } = &state else { return Ok(None) };
            let scratch = tempfile::tempdir().at("write in", std::env::temp_dir())?;
            let mut mirror = Mirror::open(repo, &slot.registration.root, &slot.dir);
            let edits = mirror.peek(placed, new_files, scratch.path());
            match edits {
                // The slot may have gone to another run meanwhile.
                _ if slot.owner().is_none_or(|owner| owner.state != state) => {}
                Ok(edits) => {
                    let start = repo.tree_of(carried.as_ref().map_or(base, |it| &it.commit))?;
                    let now =
                        repo.edit(&start, edits.iter().map(|(path, it)| (path, it.as_ref())))?;
                    return Ok(Some([repo.tree_of(base)?, now]));
                }
                Err(error) => failure = Some(error),
            }
        }
        failure.map_or(Ok(None), Err)
    }

    fn slot_at_work(&self, run: &RunId) -> Option<(super::Slot, SlotState)> {
        let states = self.slots().into_iter().filter_map(|it| Some((it.owner()?.state, it)));
        let mut states = states.map(|(state, slot)| (slot, state));
        states.find(|(_, state)| matches!(state, SlotState::Working { run: its, .. } if its == run))
    }
}
