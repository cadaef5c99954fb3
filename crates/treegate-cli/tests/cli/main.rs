//! The program against real git, real sandboxes and real processes.

#![allow(clippy::unwrap_used)]

mod agent_endings;
mod agents;
mod at_a_terminal;
mod backends;
mod best_of;
mod branch_switches;
mod changes;
#[cfg(target_os = "linux")]
mod claude_hooks;
#[cfg_attr(not(feature = "_clusters"), allow(dead_code))]
mod cluster;
mod commit_hooks;
mod config;
#[cfg(target_os = "linux")]
mod confined;
mod continuing;
mod crashes;
mod days;
mod deciding;
mod drivers;
mod early_checks;
mod fixers;
mod fixture;
mod folded_names;
mod gates;
mod history;
mod init;
mod installs;
mod integrations;
mod landing;
mod large;
mod last;
mod live;
mod manual;
mod mcp;
mod migrations;
mod model;
mod modes;
mod named;
mod newer_git;
mod output;
mod pipelines;
mod plans;
mod pool;
mod power_cuts;
mod probes;
mod processes;
mod programs;
mod projects;
mod queue;
#[cfg(target_os = "linux")]
mod real_agents;
mod released;
#[cfg(feature = "_clusters")]
mod remote;
#[cfg(feature = "_clusters")]
mod remote_access;
#[cfg(feature = "_clusters")]
mod remote_faults;
mod repositories;
mod retries;
mod rules;
mod runners;
mod same_path;
mod seatbelt;
mod setups;
mod slots;
mod snapshots;
mod streams;
mod submodules;
mod terminal;
mod tmux;
mod ui;
mod ui_terminal;
mod verdicts;
mod warm;
mod watches;
mod workers;
