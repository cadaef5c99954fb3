//! Names that cannot be mixed up: runs, steps and git objects.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The short unique id of one execution of a step.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(transparent)]
pub struct RunId(String);

impl RunId {
    /// The id as text: eight lower-case letters and digits.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn random() -> Self {
        const ALPHABET: &[u8] = b"0123456789abcdefghjkmnpqrstvwxyz";
        // Seeded by the system: fastrand's own seed can repeat in processes that start together.
        let seed = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
        let mut rng = fastrand::Rng::with_seed(seed);
        Self((0..8).map(|_| char::from(ALPHABET[rng.usize(..ALPHABET.len())])).collect())
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let valid = text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
        valid.then(|| Self(text.to_owned()))
    }
}

/// A step's name, made safe for paths and refs: at most 64 characters, never empty, no leading dot.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(transparent)]
pub struct StepId(String);

impl StepId {
    /// Keeps ASCII letters, digits, `_`, `-` and inner dots; any other stretch becomes one `-`.
    pub fn new(name: &str) -> Self {
        let mut safe = String::new();
        for c in name.chars() {
            let after_separator = safe.is_empty() || safe.ends_with(['-', '.']);
            match c {
                _ if safe.len() == 64 => break,
                _ if c.is_ascii_alphanumeric() || c == '_' => safe.push(c),
                _ if after_separator => {}
                '.' => safe.push('.'),
                _ => safe.push('-'),
            }
        }
        let safe = safe.trim_end_matches(['-', '.']);
        Self(match safe.strip_suffix(".lock") {
            Some(stem) => format!("{stem}-lock"),
            None if safe.is_empty() => "step".to_owned(),
            None => safe.to_owned(),
        })
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

macro_rules! object_id {
    ($(#[$doc:meta])* $visibility:vis $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        $visibility struct $name(pub(crate) ObjectId);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

object_id!(
    /// The id of a git commit.
    pub CommitId
);
object_id!(pub(crate) TreeId);

impl CommitId {
    /// The id in hexadecimal.
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

/// The hexadecimal id of any git object, SHA-1 or SHA-256.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(transparent)]
pub(crate) struct ObjectId(String);

impl ObjectId {
    pub(crate) fn parse(hex: &[u8]) -> Option<Self> {
        let valid = matches!(hex.len(), 40 | 64) && hex.iter().all(u8::is_ascii_hexdigit);
        valid.then(|| Self(String::from_utf8_lossy(hex).into_owned()))
    }

    pub(crate) fn from_raw(raw: &[u8]) -> Self {
        Self(hex::encode(raw))
    }

    pub(crate) fn to_raw(&self) -> Vec<u8> {
        hex::decode(&self.0).unwrap_or_default()
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

macro_rules! display_as_text {
    ($($name:ident),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )*};
}

display_as_text!(RunId, StepId, ObjectId);

impl Default for StepId {
    fn default() -> Self {
        Self::new("")
    }
}

impl From<&str> for StepId {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<String> for StepId {
    fn from(name: String) -> Self {
        Self::new(&name)
    }
}

impl PartialEq<str> for StepId {
    fn eq(&self, other: &str) -> bool {
        self.0 == other
    }
}

impl PartialEq<&str> for StepId {
    fn eq(&self, other: &&str) -> bool {
        self.0 == *other
    }
}

/// A collision-free key for whatever `value` holds, in hexadecimal.
pub(crate) fn key_of(value: &impl fmt::Debug) -> String {
    blake3::hash(format!("{value:?}").as_bytes()).to_hex().to_string()
}

/// A short, stable file name that stands for `bytes`.
pub(crate) fn short_name(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..16].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn step_names_are_safe_for_paths_and_refs() {
        for (name, safe) in [
            ("fix-parser", "fix-parser"),
            ("../../etc/passwd", "etc-passwd"),
            (".hidden", "hidden"),
            ("a..b", "a.b"),
            ("-rf", "rf"),
            ("x.lock", "x-lock"),
            ("", "step"),
            ("шаг", "step"),
        ] {
            assert_eq!(StepId::new(name), safe);
        }
        assert_eq!(StepId::new(&"x".repeat(500)).as_str().len(), 64);
    }
}
