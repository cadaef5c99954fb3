//! The hash function that a repository names its objects by.

use sha1::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hash {
    Sha1,
    Sha256,
}

impl Hash {
    /// Of a digest, in bytes.
    pub fn length(self) -> usize {
        match self {
            Self::Sha1 => 20,
            Self::Sha256 => 32,
        }
    }

    /// The least that a repository's `config` has to say.
    pub fn least_config(self) -> &'static str {
        match self {
            Self::Sha1 => "[core]\nrepositoryformatversion = 0\n",
            Self::Sha256 => {
                "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"
            }
        }
    }

    /// The digest of `pieces`, one after the other.
    pub fn of(self, pieces: &[&[u8]]) -> Vec<u8> {
        fn digest<D: Digest>(pieces: &[&[u8]]) -> Vec<u8> {
            pieces.iter().fold(D::new(), D::chain_update).finalize().to_vec()
        }
        match self {
            Self::Sha1 => digest::<sha1::Sha1>(pieces),
            Self::Sha256 => digest::<sha2::Sha256>(pieces),
        }
    }
}
