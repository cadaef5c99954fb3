//! The program against real git, real sandboxes and real processes.

#![allow(clippy::unwrap_used)]

mod backends;
mod config;
mod crashes;
mod fixture;
mod gates;
mod integrations;
mod landing;
mod model;
mod modes;
mod named;
mod pipelines;
mod pool;
mod processes;
mod projects;
mod queue;
mod repositories;
mod snapshots;
mod watches;
mod workers;
