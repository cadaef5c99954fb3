//! What one worker is given beyond what every worker is.

use super::mounts::Mounts;
use crate::net::HostPattern;

#[derive(Default)]
pub(crate) struct Allowance {
    /// Such as an agent's state.
    pub mounts: Mounts,
    /// The names of the user's variables that it gets although it is confined.
    pub variables: Vec<String>,
    /// Where its model is.
    pub hosts: Vec<HostPattern>,
    /// Those that it tries unasked, and can do without.
    pub needless_hosts: Vec<HostPattern>,
    /// The address of a proxy that the user has for it alone.
    pub proxy: Option<String>,
}
