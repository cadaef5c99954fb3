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

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;

use crate::fs::Dir;

const MAX_BYTES: u64 = 1 << 20;
/// Agents refresh a token when it has this long to live.
const MARGIN: Duration = Duration::from_secs(5 * 60);

/// How the names of the fields end that say whose a login is, or for which server.
const OWNER: &[&str] = &[
    "account",
    "accountid",
    "accountuuid",
    "apikey",
    "email",
    "emailaddress",
    "organizationid",
    "organizationuuid",
    "servername",
    "serverurl",
    "user",
    "userid",
    "username",
];

#[derive(Clone, PartialEq)]
pub(super) struct Content {
    bytes: Vec<u8>,
    value: Value,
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
        let text = || Value::String(String::from_utf8_lossy(&bytes).into_owned());
        let value = serde_json::from_slice(&bytes).ok().filter(has_parts).unwrap_or_else(text);
        Self { bytes, value }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Where its grants are, as JSON pointers.
    pub fn grants(&self) -> Vec<String> {
        let tokens = fields(&self.value).into_iter().filter(Field::is_token);
        let mut places: Vec<_> = tokens.map(|it| it.parent().to_owned()).collect();
        places.sort();
        places.dedup();
        if places.is_empty() { vec![String::new()] } else { places }
    }

    pub fn grant(&self, place: &str) -> Option<&Value> {
        self.value.pointer(place)
    }

    /// Takes the grant at `place` from `other`, and leaves the rest as it is.
    pub fn take_grant(&mut self, place: &str, other: &Self) {
        if place.is_empty() {
            *self = other.clone();
        } else if let (Some(own), Some(new)) = (self.value.pointer_mut(place), other.grant(place)) {
            *own = new.clone();
            self.bytes = self.value.to_string().into_bytes();
        }
    }

    /// Whether the grant at `place` has lost a token that it had `before`. So it has in a file that is
    /// only half written.
    pub fn is_emptied(&self, place: &str, before: &Self) -> bool {
        let (Some(old), Some(new)) = (before.grant(place), self.grant(place)) else { return true };
        let mut needed = fields(old);
        if needed.iter().any(Field::is_token) {
            needed.retain(Field::is_token);
        }
        let is_lost =
            |it: &Field<'_>| !is_blank(it.value) && new.pointer(&it.pointer).is_none_or(is_blank);
        has_parts(old) != has_parts(new) || needed.iter().any(is_lost)
    }

    /// False if it names another owner than the content `before` did.
    pub fn has_owner_of(&self, before: &Self) -> bool {
        let own = self.owners();
        before.owners().iter().all(|(place, old)| own.get(place).is_none_or(|new| new == old))
    }

    fn owners(&self) -> BTreeMap<String, Value> {
        let mut owners = BTreeMap::new();
        for field in fields(&self.value) {
            // The other claims of a signed token, such as an address, can change with a refresh.
            for claim in claims(field.value).iter().flat_map(fields) {
                if claim.name == "sub" || claim.is_account() {
                    owners
                        .insert(format!("{}{}", field.pointer, claim.pointer), claim.value.clone());
                }
            }
            if OWNER.iter().any(|it| field.name.ends_with(it)) {
                owners.insert(field.pointer, field.value.clone());
            }
        }
        owners
    }

    /// Whether an agent that starts now is likely to refresh one of its grants.
    pub fn is_due(&self, now: SystemTime) -> bool {
        let soon = (now + MARGIN).duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        self.grants().iter().filter_map(|it| self.grant(it)).map(fields).any(|grant| {
            let can_refresh = grant.iter().any(|it| it.is_token() && it.name.contains("refresh"));
            can_refresh && grant.iter().find_map(Field::expiry).is_none_or(|it| it < soon)
        })
    }
}

/// The account that an agent's settings name. Claude Code has it there, and not beside its tokens.
pub(super) fn account_in(settings: &[u8]) -> Option<Value> {
    let settings = serde_json::from_slice(settings).ok()?;
    let is_near_top = |it: &Field<'_>| it.pointer.matches('/').count() <= 2;
    let account = fields(&settings).into_iter().find(|it| it.is_account() && is_near_top(it))?;
    Some(account.value.clone())
}

/// A JSON value that has no parts.
struct Field<'a> {
    pointer: String,
    /// Its key in small letters, with nothing between the words.
    name: String,
    value: &'a Value,
}

impl Field<'_> {
    fn parent(&self) -> &str {
        self.pointer.rsplit_once('/').map_or("", |(parent, _)| parent)
    }

    fn is_token(&self) -> bool {
        let is_named_so =
            self.name.ends_with("token") || ["access", "refresh"].contains(&&*self.name);
        is_named_so && self.value.is_string() && !is_blank(self.value)
    }

    fn is_account(&self) -> bool {
        self.name.ends_with("accountid") || self.name.ends_with("accountuuid")
    }

    /// When the access token expires, in seconds since 1970, if this field tells.
    fn expiry(&self) -> Option<f64> {
        if self.name.starts_with("expir") && self.name != "expiresin" {
            // A number this large counts milliseconds.
            self.value.as_f64().map(|it| if it > 1e11 { it / 1000.0 } else { it })
        } else {
            claims(self.value).filter(|_| self.name.starts_with("access"))?["exp"].as_f64()
        }
    }
}

fn fields(value: &Value) -> Vec<Field<'_>> {
    let mut found = Vec::new();
    let mut open = vec![(String::new(), "", value)];
    while let Some((pointer, key, value)) = open.pop() {
        match value {
            Value::Object(parts) => open.extend(parts.iter().map(|(key, part)| {
                let step = key.replace('~', "~0").replace('/', "~1");
                (format!("{pointer}/{step}"), key.as_str(), part)
            })),
            Value::Array(parts) => open.extend(
                parts.iter().enumerate().map(|(at, part)| (format!("{pointer}/{at}"), "", part)),
            ),
            _ => {
                let name = key.replace(['_', '-'], "").to_lowercase();
                found.push(Field { pointer, name, value });
            }
        }
    }
    found
}

/// What a JSON Web Token says.
fn claims(token: &Value) -> Option<Value> {
    let middle = token.as_str()?.split('.').nth(1)?;
    let bytes = URL_SAFE_NO_PAD.decode(middle.trim_end_matches('=')).ok()?;
    serde_json::from_slice(&bytes).ok()
}

fn has_parts(value: &Value) -> bool {
    value.is_object() || value.is_array()
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_str().is_some_and(|it| it.trim().is_empty())
}

#[cfg(test)]
mod tests {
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
