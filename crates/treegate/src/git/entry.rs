//! What a tree or an index has for one path.

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use crate::ids::{ObjectId, TreeId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Mode {
    File,
    Executable,
    Symlink,
    Submodule,
    Tree,
}

impl Mode {
    pub(super) fn parse(octal: &[u8]) -> Option<Self> {
        Self::from_bits(u32::from_str_radix(octal.to_str().ok()?, 8).ok()?)
    }

    pub(super) fn from_bits(bits: u32) -> Option<Self> {
        match bits & 0o170000 {
            0o100000 if bits & 0o100 != 0 => Some(Self::Executable),
            0o100000 => Some(Self::File),
            0o120000 => Some(Self::Symlink),
            0o160000 => Some(Self::Submodule),
            0o040000 => Some(Self::Tree),
            _ => None,
        }
    }

    pub(super) fn bits(self) -> u32 {
        match self {
            Self::File => 0o100644,
            Self::Executable => 0o100755,
            Self::Symlink => 0o120000,
            Self::Submodule => 0o160000,
            Self::Tree => 0o040000,
        }
    }

    pub(super) fn octal(self) -> String {
        format!("{:o}", self.bits())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub mode: Mode,
    pub id: ObjectId,
}

impl Entry {
    pub(super) fn tree(tree: TreeId) -> Self {
        Self { mode: Mode::Tree, id: tree.0 }
    }

    pub(super) fn into_tree(self) -> Option<TreeId> {
        (self.mode == Mode::Tree).then_some(TreeId(self.id))
    }
}
