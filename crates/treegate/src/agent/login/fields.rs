//! The fields of a login, and their places in it.
//!
//! A *place* is written as a JSON pointer is, except that an entry of a list goes by the name of its
//! server. So it keeps its place when an entry before it is removed.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Map, Value, json};

/// How the names of the fields end that say whose a login is, or for which server.
const OWNER: &[&str] = &[
    "account",
    "accountid",
    "accountuuid",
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
const SECRET: &[&str] = &["token", "key", "secret", "password"];

/// A JSON value that has no parts.
pub(super) struct Field<'a> {
    pub place: String,
    /// Its key in small letters, with nothing between the words.
    pub name: String,
    pub value: &'a Value,
}

impl Field<'_> {
    pub fn parent(&self) -> &str {
        self.place.rsplit_once('/').map_or("", |(parent, _)| parent)
    }

    pub fn is_token(&self) -> bool {
        let is_named_so =
            self.name.ends_with("token") || ["access", "refresh"].contains(&&*self.name);
        is_named_so && self.value.is_string() && !is_blank(self.value)
    }

    pub fn is_refresh_token(&self) -> bool {
        self.is_token() && self.name.contains("refresh")
    }

    pub fn is_secret(&self) -> bool {
        self.is_token() || ends_with_any(&self.name, SECRET) && !is_blank(self.value)
    }

    pub fn is_api_key(&self) -> bool {
        self.name.ends_with("apikey")
    }

    pub fn is_account(&self) -> bool {
        self.name.ends_with("accountid") || self.name.ends_with("accountuuid")
    }

    pub fn is_owner(&self) -> bool {
        ends_with_any(&self.name, OWNER) && !is_blank(self.value)
    }

    /// When the access token expires, in seconds since 1970, if this field tells.
    pub fn expiry(&self) -> Option<f64> {
        if self.name.starts_with("expir") && self.name != "expiresin" {
            // A number this large counts milliseconds.
            self.value.as_f64().map(|it| if it > 1e11 { it / 1000.0 } else { it })
        } else {
            self.claims().filter(|_| self.name.starts_with("access"))?["exp"].as_f64()
        }
    }

    /// What it says, if it is a JSON Web Token.
    pub fn claims(&self) -> Option<Value> {
        let middle = self.value.as_str()?.split('.').nth(1)?;
        let bytes = URL_SAFE_NO_PAD.decode(middle.trim_end_matches('=')).ok()?;
        serde_json::from_slice(&bytes).ok()
    }
}

pub(super) fn fields(value: &Value) -> Vec<Field<'_>> {
    let mut found = Vec::new();
    let mut open = vec![(String::new(), "", value)];
    while let Some((place, key, value)) = open.pop() {
        match value {
            Value::Object(parts) => open.extend(
                parts.iter().map(|(key, part)| (format!("{place}/{}", escape(key)), &**key, part)),
            ),
            Value::Array(parts) => open.extend(
                parts
                    .iter()
                    .enumerate()
                    .map(|(at, part)| (format!("{place}/{}", step_to(at, part)), "", part)),
            ),
            _ => found.push(Field { place, name: name_of(key), value }),
        }
    }
    found
}

/// The JSON pointer of a `place`, if the `value` has it.
pub(super) fn pointer_to(mut value: &Value, place: &str) -> Option<String> {
    let mut pointer = String::new();
    for step in place.split('/').skip(1) {
        let step = match value.as_array() {
            Some(parts) => {
                let at = parts.iter().enumerate().position(|(at, it)| step_to(at, it) == step)?;
                format!("/{at}")
            }
            None => format!("/{step}"),
        };
        value = value.pointer(&step)?;
        pointer += &step;
    }
    Some(pointer)
}

pub(super) fn find<'a>(value: &'a Value, place: &str) -> Option<&'a Value> {
    value.pointer(&pointer_to(value, place)?)
}

/// The fields of a file that is not JSON: all of its `text`, and those of its lines that read as
/// `token: …` or `token = …` do. Other names are passed over, since sealed bytes can look the same.
pub(super) fn from_text(text: &str) -> Value {
    let mut all = Map::from_iter([("text".to_owned(), json!(text))]);
    for (key, value) in text.lines().filter_map(|it| it.split_once([':', '='])) {
        let name = name_of(unquoted(key));
        if !(ends_with_any(&name, SECRET)
            || ends_with_any(&name, OWNER)
            || name.starts_with("expir"))
        {
            continue;
        }
        let value = match unquoted(value) {
            "null" | "~" => Value::Null,
            words if name.starts_with("expir") => json!(words.parse::<f64>().ok()),
            words => json!(words),
        };
        if let Value::Array(namesakes) = all.entry(name.clone()).or_insert(json!([])) {
            namesakes.push(json!({name: value}));
        }
    }
    Value::Object(all)
}

pub(super) fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_str().is_some_and(|it| it.trim().is_empty())
}

/// The last step in the place of the `entry` that is `at` that position in a list.
fn step_to(at: usize, entry: &Value) -> String {
    let mut parts = entry.as_object().into_iter().flatten();
    let server = parts.find(|(key, _)| name_of(key) == "servername");
    server
        .and_then(|(_, name)| name.as_str())
        .map_or(at.to_string(), |it| format!("={}", escape(it)))
}

fn escape(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

fn name_of(key: &str) -> String {
    key.replace(['_', '-'], "").to_lowercase()
}

fn unquoted(words: &str) -> &str {
    words.trim().trim_matches(['"', '\''])
}

fn ends_with_any(name: &str, ends: &[&str]) -> bool {
    ends.iter().any(|it| name.ends_with(it))
}
