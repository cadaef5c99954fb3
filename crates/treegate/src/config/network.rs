//! The `network` of a gate, which is written as `false`, `true` or `"host"`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a gate may reach beyond its own loopback.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Written", into = "Written")]
pub(crate) enum GateNetwork {
    #[default]
    None,
    Public,
    Host,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected true, false or \"host\"")]
#[schemars(inline)]
pub(super) enum Written {
    Switch(bool),
    Word(HostWord),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub(super) enum HostWord {
    Host,
}

impl GateNetwork {
    pub fn is_on(self) -> bool {
        self != Self::None
    }
}

impl From<Written> for GateNetwork {
    fn from(written: Written) -> Self {
        match written {
            Written::Switch(false) => Self::None,
            Written::Switch(true) => Self::Public,
            Written::Word(HostWord::Host) => Self::Host,
        }
    }
}

impl From<GateNetwork> for Written {
    fn from(network: GateNetwork) -> Self {
        match network {
            GateNetwork::Host => Self::Word(HostWord::Host),
            other => Self::Switch(other.is_on()),
        }
    }
}
