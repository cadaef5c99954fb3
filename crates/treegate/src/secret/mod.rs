//! The secret values that treegate has given to a run's commands. They are masked in its logs and
//! reports, and a change that adds one is rejected.
//!
//! Only the value as it is can be found. A command that encodes it gets past this.

mod values;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use aho_corasick::{AhoCorasick, MatchKind};

pub(crate) use values::{Secret, at, in_file, in_variable, is_named_as_secret};

const MASK: &[u8] = b"***";

#[derive(Default)]
pub(crate) struct Secrets(RwLock<Known>);

#[derive(Default)]
struct Known {
    /// Each value, with where it comes from.
    origins: BTreeMap<Vec<u8>, String>,
    finder: Option<AhoCorasick>,
}

/// For a command that has been given none.
pub(crate) static NONE: Secrets =
    Secrets(RwLock::new(Known { origins: BTreeMap::new(), finder: None }));

impl Secrets {
    pub fn learn(&self, secrets: impl IntoIterator<Item = Secret>) {
        let mut known = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let before = known.origins.len();
        for Secret { value, origin } in secrets {
            let in_json = serde_json::Value::from(String::from_utf8_lossy(&value)).to_string();
            let in_json = in_json.as_bytes()[1..in_json.len() - 1].to_vec();
            // The name of a host is reported in lower case.
            for form in [value.to_ascii_lowercase(), value, in_json] {
                known.origins.entry(form).or_insert_with(|| origin.clone());
            }
        }
        if known.origins.len() > before {
            let mut builder = AhoCorasick::builder();
            builder.match_kind(MatchKind::LeftmostLongest);
            known.finder = builder.build(known.origins.keys()).ok();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.known().origins.is_empty()
    }

    /// Where in `bytes` each is, with its origin.
    pub fn find(&self, bytes: &[u8]) -> Vec<(Range<usize>, String)> {
        let known = self.known();
        let found = known.finder.iter().flat_map(|it| it.find_iter(bytes)).map(|it| it.range());
        found.filter_map(|it| Some((it.clone(), known.origins.get(&bytes[it])?.clone()))).collect()
    }

    pub fn mask<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let known = self.known();
        let Some(finder) = known.finder.as_ref().filter(|it| it.is_match(bytes)) else {
            return bytes.into();
        };
        let mut masked = Vec::new();
        finder.replace_all_with_bytes(bytes, &mut masked, |_, _, masked| {
            masked.extend(MASK);
            true
        });
        masked.into()
    }

    pub fn mask_text(&self, text: &mut String) {
        if let Cow::Owned(masked) = self.mask(text.as_bytes()) {
            *text = String::from_utf8_lossy(&masked).into_owned();
        }
    }

    /// How much of `bytes` can be masked now. The rest may be the beginning of a secret.
    pub fn settled(&self, bytes: &[u8]) -> usize {
        let known = self.known();
        let Some(finder) = &known.finder else { return bytes.len() };
        let begins_one = |start: &usize| {
            let end = &bytes[*start..];
            let mut longer =
                known.origins.range::<[u8], _>((Bound::Excluded(end), Bound::Unbounded));
            longer.next().is_some_and(|(value, _)| value.starts_with(end))
        };
        let mut starts = bytes.len().saturating_sub(finder.max_pattern_len())..bytes.len();
        let Some(cut) = starts.find(begins_one) else { return bytes.len() };
        // A whole secret may end in what begins another.
        finder.find_iter(bytes).find(|it| it.end() > cut).map_or(cut, |it| it.start().min(cut))
    }

    fn known(&self) -> RwLockReadGuard<'_, Known> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_is_masked_alike_wherever_it_is_cut() {
        let secrets = Secrets::default();
        let secret = |value: &str| Secret { value: value.into(), origin: String::new() };
        secrets.learn(["abcabd", "bdxy", "abcabd-long"].map(secret));
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let words = ["abcabd", "abc", "bd", "xy", "-long", "\n"];
            let text: String = (0..8).filter_map(|_| random.choice(words)).collect();
            let mut written = Vec::<u8>::new();
            let mut pending = Vec::new();
            for piece in text.as_bytes().chunks(random.usize(1..9)) {
                pending.extend(piece);
                let rest = pending.split_off(secrets.settled(&pending));
                written.extend(&*secrets.mask(&pending));
                pending = rest;
            }
            written.extend(&*secrets.mask(&pending));
            assert_eq!(written, &*secrets.mask(text.as_bytes()), "{text}");
        }
    }
}
