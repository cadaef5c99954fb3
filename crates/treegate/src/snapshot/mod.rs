//! Between files and trees, without asking git about files that have not changed.
//!
//! A [`Manifest`](manifest::Manifest) remembers the stamp at which each file was known to equal
//! its entry in a tree. A scan finds the few that differ, and only those go to git.

mod beneath;
pub(crate) mod cache;
mod capture;
mod checkout;
mod edits;
mod folder;
mod ignores;
mod inventory;
mod layer;
mod manifest;
mod mirror;
mod outdated;
mod peek;
mod scan;
mod seed;
mod spelling;
mod sync;
mod unfiltered;
mod untracked;
mod watch;

pub(crate) use capture::Placed;
pub(crate) use checkout::{CheckoutCache, Snapshot, snapshot};
pub(crate) use inventory::{Contents, Inventory, Tally, copy_over};
pub(crate) use layer::write_layer;
pub(crate) use mirror::{LastScan, Mirror};
pub(crate) use outdated::Changed;
pub(crate) use peek::NewFiles;
pub(crate) use scan::Found;
pub(crate) use sync::Spare;
pub(crate) use unfiltered::unrestorable;
pub(crate) use untracked::{among, files_within, list};
