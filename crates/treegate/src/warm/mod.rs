//! Warm state: what a slot has beside its sources, and the rules that make a warm verdict equal a cold one.
//!
//! - The [`Dependencies`] are a value: made from nothing, named by its inputs, and never changed.
//! - A [`Build`] cache belongs to the tree that it was built from. Every source that differs from
//!   that tree is newer than all of the cache. [`Outside`] does the same for `writable` folders.
//!
//! A layered slot has these as a [`Stack`]. A plain one has copies, which [`Installed`] and [`Saved`]
//! put back. Nothing here knows of slots or runs, except that a slot's folder has `tree` and `cache` in it.

mod build;
mod caches;
mod dependencies;
mod dropped;
mod inputs;
mod installed;
mod outside;
mod saved;
mod stack;
mod tools;
mod value;

pub(crate) use build::{Build, Update, in_slot, in_tree};
pub(crate) use caches::{find_caches, is_tools_cache};
pub(crate) use dependencies::{Dependencies, Draft, Made, Store, Wanted};
pub(crate) use inputs::{Inputs, Origin};
pub(crate) use installed::Installed;
pub(crate) use outside::Outside;
pub(crate) use saved::Saved;
pub(crate) use stack::Stack;
pub(crate) use tools::{cargo_programs, tracks_everything};
pub(crate) use value::{Checked, Value};
