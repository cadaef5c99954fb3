//! Comments on the lines of a diff. Each is a draft until all of a run's are sent as one message.

mod actions;
mod excerpt;
mod message;
mod sheet;

use std::sync::Arc;

pub use self::excerpt::Excerpt;
pub use self::message::message;
pub use self::sheet::{Note, Sheet, Stop};
use super::drafts::{Draft, DraftFile, Kept, Subject};

/// A draft that is known to be a comment.
#[derive(Clone)]
pub struct Comment {
    pub file: DraftFile,
    pub excerpt: Box<Excerpt>,
    pub draft: Arc<Draft>,
}

impl Comment {
    fn of(kept: &Kept) -> Option<Self> {
        let Subject::Comment { excerpt, .. } = &kept.draft.subject else { return None };
        Some(Self { file: kept.file.clone(), excerpt: excerpt.clone(), draft: kept.draft.clone() })
    }
}
