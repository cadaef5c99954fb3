//! The program against real git, real sandboxes and real processes.

#![allow(clippy::unwrap_used)]

mod acp;
mod agents;
mod branches;
mod changes;
mod config;
#[cfg(target_os = "linux")]
mod confined;
mod continuing;
mod deciding;
mod fixers;
#[cfg_attr(not(feature = "_slow"), allow(dead_code))]
mod fixture;
mod gates;
mod generated;
mod guard;
mod landing;
mod messages;
mod modes;
mod output;
mod pipelines;
mod pushing;
mod queue;
mod retries;
mod reviewers;
mod rules;
mod sealing;
mod secrets;
mod self_starting;
#[cfg(feature = "_slow")]
mod slow;
mod store;
mod tasks;
mod unattended;
mod verdicts;
mod workers;
