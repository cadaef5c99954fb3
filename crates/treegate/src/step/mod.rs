//! The ten stages of a run.
//!
//! | stage | where |
//! |---|---|
//! | 1 freeze | `run` |
//! | 2 base, 3 lease, 5 capture, 10 release | `context` |
//! | 4 work, and retries | `work` |
//! | 6 queue | `submit` |
//! | 6 merge, 7 vet, 8 gate, 9 land | `trial` |
//!
//! `replay` enters at stage 6, and `reclaim` ends the runs of processes that died.

mod clash;
mod context;
mod engine;
mod reclaim;
mod replay;
mod run;
mod save;
mod spec;
mod submit;
mod ticket;
mod trial;
mod watchdog;
mod work;

pub use context::StepContext;
pub(crate) use engine::Engine;
pub(crate) use run::Run;
pub(crate) use spec::{Membership, Race};
pub use spec::{Step, WorkerOutput};
