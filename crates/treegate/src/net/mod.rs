//! The only way out of a sandbox's network: a proxy, and the ports that are passed on to the user's loopback
//! or to a service.
//!
//! A [`Reach`] says what one command may connect to, and a [`Gateway`] serves it from treegate's own
//! process. The proxy never reads what is inside TLS.

mod address;
mod gateway;
mod hello;
mod host;
mod inside;
mod proxy;
mod published;
mod reach;
mod upstream;

pub(crate) use gateway::Gateway;
pub(crate) use host::{Destination, HostPattern, without_passwords};
pub(crate) use inside::{Connection, Entrance, Loopback, Route, listening_in};
pub(crate) use published::Published;
pub(crate) use reach::{Hosts, Reach};
