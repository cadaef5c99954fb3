//! A run, from the request to the report. `path` shows the whole of it; the other files each make
//! one of its values.

mod blame;
mod brief;
mod capture;
mod carry;
mod clash;
mod commit;
mod contest;
mod context;
mod continuation;
mod destination;
mod dialogue;
mod dropped;
mod feedback;
mod find;
mod fix;
mod frozen;
mod handover;
mod hooks;
mod inquiry;
mod last;
mod launch;
mod narrator;
mod notify;
mod part;
mod path;
mod prompt;
mod reclaim;
mod recorder;
mod replay;
mod restore;
mod retry;
mod review;
mod rival;
mod slots;
mod spec;
mod step;
mod stop_request;
mod submit;
mod tip;
mod undo;
mod watchdog;
mod worker;
mod working;

pub(crate) use commit::commit;
pub(crate) use contest::Contest;
pub use context::StepContext;
pub(crate) use continuation::{
    continuing, continuing_by_hand, continuing_with, continuing_with_prompt,
};
pub(crate) use destination::Destination;
pub(crate) use find::{find_run, inbox, latest_runs};
pub(crate) use inquiry::ask;
pub use last::Purpose;
pub(crate) use last::find_run_for;
pub(crate) use path::{check, execute, land_work, warm};
pub use prompt::Prompt;
pub(crate) use reclaim::reclaim;
pub(crate) use replay::{apply, merge, require_ended, saved_work};
pub(crate) use restore::restore_lost_records;
pub(crate) use spec::{InPipeline, RunSpec};
pub use step::{Step, WorkerOutput};
pub(crate) use stop_request::StopListener;
pub(crate) use undo::{undo, undo_together};
pub(crate) use worker::Worker;
