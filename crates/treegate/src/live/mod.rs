//! The one channel to a live run or group, for whatever another process asks of it.
//!
//! Each message is a file in a [`Mailbox`], named for what it asks, and any answer is a file beside
//! it. Only a prompt has content. Unlike a signal, that reaches one run in a process that has many, and unlike a socket
//! it passes through any sandbox. A run has one mailbox for the user, which [`Presence`] serves, and one in
//! its worker's scratch folder, which `run/worker/early_check.rs` serves.

mod bell;
mod mailbox;
mod presence;

pub(crate) use mailbox::{Mailbox, Message, Sent, send, send_prompt};
pub(crate) use presence::Presence;
