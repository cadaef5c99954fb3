//! What a login file says: which grants it holds, whose they are, and when they expire.
//!
//! Each agent has its own format, so this goes by the words that OAuth gives to fields. A *grant* is
//! a JSON object with tokens in it. A file can have several, such as one for each MCP server. A file
//! of any other form is one grant.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::Value;

use super::fields::{Field, fields, find, from_text, is_blank, pointer_to};
use crate::fs::Dir;

const MAX_BYTES: u64 = 1 << 20;
/// Agents refresh a token when it has this long to live.
const MARGIN: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, PartialEq)]
pub(super) struct Content {
    bytes: Vec<u8>,
    value: Value,
    is_json: bool,
}

impl Content {
    /// It is `None` for anything but a plain file of a login's size. A link is not followed.
    pub fn read(path: &Path) -> Option<Self> {
        let file = Dir::open(path.parent()?).ok()?.open_file(path.file_name()?.as_bytes()).ok()?;
        file.metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_BYTES)?;
        let mut bytes = Vec::new();
        file.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
        Some(Self::new(bytes))
    }

    pub fn new(bytes: Vec<u8>) -> Self {
        let json = serde_json::from_slice(&bytes).ok();
        let json = json.filter(|it: &Value| it.is_object() || it.is_array());
        let is_json = json.is_some();
        let value = json.unwrap_or_else(|| from_text(&String::from_utf8_lossy(&bytes)));
        Self { bytes, value, is_json }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Where its grants are.
    pub fn grants(&self) -> Vec<String> {
        let tokens = fields(&self.value).into_iter().filter(Field::is_token);
        let mut places: Vec<_> = tokens.map(|it| it.parent().to_owned()).collect();
        places.sort();
        places.dedup();
        if places.is_empty() || !self.is_json { vec![String::new()] } else { places }
    }

    pub fn grant(&self, place: &str) -> Option<&Value> {
        find(&self.value, place)
    }

    /// Takes the grant at `place` from `other`, and leaves the rest as it is.
    pub fn take_grant(&mut self, place: &str, other: &Self) {
        if place.is_empty() {
            *self = other.clone();
        } else if let Some(new) = other.grant(place)
            && let Some(pointer) = pointer_to(&self.value, place)
            && let Some(own) = self.value.pointer_mut(&pointer)
        {
            *own = new.clone();
            self.bytes = self.value.to_string().into_bytes();
        }
    }

    /// Whether the grant at `place` has lost a token that it had `before`. So it has in a file that is
    /// only half written.
    pub fn is_emptied(&self, place: &str, before: &Self) -> bool {
        let (Some(old), Some(new)) = (before.grant(place), self.grant(place)) else { return true };
        let mut needed = fields(old);
        // A refresh need not bring a new ID token.
        let is_needed = |it: &Field<'_>| it.is_token() && it.name != "idtoken";
        if needed.iter().any(is_needed) {
            needed.retain(is_needed);
        }
        let is_lost =
            |it: &Field<'_>| !is_blank(it.value) && find(new, &it.place).is_none_or(is_blank);
        self.is_json != before.is_json || needed.iter().any(is_lost)
    }

    /// Whether the grant at `place` expires sooner than it did `before`.
    pub fn is_older(&self, place: &str, before: &Self) -> bool {
        let expiry = |it: &Self| fields(it.grant(place)?).iter().find_map(Field::expiry);
        expiry(self).zip(expiry(before)).is_some_and(|(new, old)| new < old)
    }

    /// Whether it has a secret that none of the `others` has. Where no field is named as a secret, any
    /// could be one.
    pub fn has_news_for(&self, others: &[&Self]) -> bool {
        let known: Vec<_> = others.iter().flat_map(|it| fields(&it.value)).collect();
        let mut own = fields(&self.value);
        let has_same_form = others.iter().all(|it| it.is_json == self.is_json);
        if has_same_form && known.iter().any(Field::is_secret) {
            own.retain(Field::is_secret);
        }
        own.iter().any(|it| !is_blank(it.value) && known.iter().all(|old| old.value != it.value))
    }

    /// False if it names another owner than the content `before` did.
    pub fn has_owner_of(&self, before: &Self) -> bool {
        let own = self.owners();
        let is_same = |(place, old): (&String, &Value)| own.get(place).is_none_or(|new| new == old);
        before.owners().iter().all(is_same) && self.has_api_keys_of(before)
    }

    /// An API key stands for an owner, unless it is replaced together with the refresh token beside it.
    fn has_api_keys_of(&self, before: &Self) -> bool {
        let old = fields(&before.value);
        let has_changed =
            |it: &Field<'_>| find(&self.value, &it.place).is_some_and(|new| new != it.value);
        old.iter().filter(|it| it.is_api_key() && has_changed(it)).all(|key| {
            let mut beside = old.iter().filter(|it| !self.is_json || it.parent() == key.parent());
            !is_blank(key.value) && beside.any(|it| it.is_refresh_token() && has_changed(it))
        })
    }

    fn owners(&self) -> BTreeMap<String, Value> {
        let mut owners = BTreeMap::new();
        for field in fields(&self.value) {
            // The other claims of a signed token, such as an address, can change with a refresh.
            for claim in field.claims().iter().flat_map(fields) {
                if claim.name == "sub" || claim.is_account() {
                    owners.insert(format!("{}{}", field.place, claim.place), claim.value.clone());
                }
            }
            if field.is_owner() {
                owners.insert(field.place, field.value.clone());
            }
        }
        owners
    }

    /// Whether an agent that starts now is likely to refresh one of its grants.
    pub fn is_due(&self, now: SystemTime) -> bool {
        let soon = (now + MARGIN).duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        self.grants().iter().filter_map(|it| self.grant(it)).map(fields).any(|grant| {
            let can_refresh = grant.iter().any(Field::is_refresh_token);
            can_refresh && grant.iter().find_map(Field::expiry).is_none_or(|it| it < soon)
        })
    }
}

/// The account that an agent's settings name. Claude Code has it there, and not beside its tokens.
pub(super) fn account_in(settings: &[u8]) -> Option<Value> {
    let settings = serde_json::from_slice(settings).ok()?;
    let is_near_top = |it: &Field<'_>| it.place.matches('/').count() <= 2;
    let account = fields(&settings).into_iter().find(|it| it.is_account() && is_near_top(it))?;
    Some(account.value.clone())
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::URL_SAFE_NO_PAD;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_login_is_due_unless_it_is_known_to_last_or_cannot_be_refreshed() {
        let now = UNIX_EPOCH + Duration::from_secs(2_000_000_000);
        let signed =
            |exp: u64| format!("h.{}.s", URL_SAFE_NO_PAD.encode(json!({"exp": exp}).to_string()));
        for (login, is_due) in [
            (json!({"a": {"refreshToken": "r", "expiresAt": 2_000_000_100_000_u64}}), true),
            (json!({"a": {"refreshToken": "r", "expiresAt": 2_000_003_600_000_u64}}), false),
            (json!({"a": {"refreshToken": "", "accessToken": "a", "expiresAt": 0}}), false),
            (json!({"refresh_token": "r", "access_token": signed(1)}), true),
            (
                json!({"refresh_token": "r", "access_token": signed(2_000_003_600), "id_token": signed(1)}),
                false,
            ),
            (json!({"refresh_token": "r", "access_token": "opaque"}), true),
            (json!({"OPENAI_API_KEY": "key"}), false),
        ] {
            assert_eq!(Content::new(login.to_string().into()).is_due(now), is_due, "{login}");
        }
    }
}
