//! The tests that `--features _slow` adds: sweeps over many cases, other programs, and the rarer setups.

mod affected;
mod agent_endings;
mod applications;
mod at_a_terminal;
mod backends;
mod best_of;
mod branch_switches;
#[cfg(target_os = "linux")]
mod claude_hooks;
#[cfg_attr(not(feature = "_clusters"), allow(dead_code))]
mod cluster;
mod commit_hooks;
mod crashes;
mod days;
mod drivers;
mod early_checks;
#[cfg(target_os = "linux")]
mod exec;
mod folded_names;
#[cfg(target_os = "linux")]
mod forges;
mod history;
mod init;
mod installers;
mod installs;
mod integrations;
mod interactive;
mod large;
mod last;
mod live;
mod manual;
mod mcp;
mod migrations;
mod model;
mod named;
mod network;
mod newer_git;
mod plans;
mod pool;
mod power_cuts;
mod probes;
mod processes;
mod programs;
mod projects;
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
mod runners;
mod same_path;
mod seatbelt;
#[cfg(target_os = "linux")]
mod services;
mod setups;
mod slots;
mod snapshots;
mod streams;
mod submodules;
mod terminal;
mod test_runners;
mod tmux;
mod ui;
mod ui_drafts;
mod ui_terminal;
mod warm;
mod watches;
