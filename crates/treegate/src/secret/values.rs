//! Telling the secrets in a file or a variable from its ordinary values.
//!
//! A value is one if it looks random, if it is the password in an address, or if its name says so and
//! it is no plain word. Anything shorter than eight bytes would be found everywhere by chance.

use std::path::Path;

use bstr::ByteSlice;
use serde_json::Value;

/// A larger file is data, and no list of settings.
const MAX_FILE_BYTES: u64 = 1 << 20;
const MIN_BYTES: usize = 8;
/// A value of this length can be told to be random without a name.
const MIN_RANDOM_BYTES: usize = 20;

const NAMED_AS_SECRET: &[&str] =
    &["auth", "credential", "key", "pass", "private", "pwd", "salt", "secret", "token"];
/// With one of these as its last word, a name says that its value is one.
const LAST_WORDS: &[&str] = &[
    "apikey",
    "auth",
    "authorization",
    "authtoken",
    "credential",
    "credentials",
    "pass",
    "passphrase",
    "passwd",
    "password",
    "pgpassword",
    "pwd",
    "salt",
    "secret",
    "token",
];
/// So it does with one of these before a last `key`.
const KINDS_OF_KEY: &[&str] = &[
    "access",
    "api",
    "app",
    "auth",
    "encryption",
    "license",
    "master",
    "private",
    "secret",
    "signing",
];
/// With one of these as its last word, a name is only about a secret.
const NAMED_AS_ORDINARY: &[&str] = &[
    "algorithm",
    "commit",
    "dir",
    "domain",
    "email",
    "file",
    "hash",
    "header",
    "host",
    "id",
    "integrity",
    "mode",
    "model",
    "name",
    "path",
    "provider",
    "region",
    "rev",
    "sha",
    "tier",
    "type",
    "user",
    "username",
    "uuid",
    "var",
    "version",
];
/// What people write where no real secret is needed.
const PLACEHOLDERS: &[&str] = &[
    "admin",
    "api",
    "change",
    "changeme",
    "changethis",
    "default",
    "dev",
    "development",
    "dummy",
    "example",
    "fake",
    "here",
    "insecure",
    "key",
    "local",
    "localhost",
    "me",
    "minioadmin",
    "my",
    "mysql",
    "none",
    "password",
    "placeholder",
    "postgres",
    "root",
    "secret",
    "test",
    "testing",
    "this",
    "todo",
    "token",
    "your",
];

pub(crate) struct Secret {
    pub value: Vec<u8>,
    /// Where it comes from, in words that do not give it away.
    pub origin: String,
}

pub(crate) fn is_named_as_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace("author", "").replace("passthrough", "");
    NAMED_AS_SECRET.iter().any(|word| name.contains(word)) || name.ends_with("ization")
}

pub(crate) fn in_variable(name: &str, value: &[u8]) -> Vec<Secret> {
    let origin = format!("the variable {name}");
    let mut found = Vec::new();
    match value.contains(&b'\n') || value.starts_with(b"{") {
        true => add_document(&value.to_str_lossy(), &mut found),
        false => add_value(name, &value.to_str_lossy(), &mut found),
    }
    found.into_iter().map(|(_, value)| Secret { value, origin: origin.clone() }).collect()
}

/// Those in the file at `path`, which messages call `file`.
pub(crate) fn at(path: &Path, file: &str) -> Vec<Secret> {
    let is_small = path.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_FILE_BYTES);
    let contents = is_small.then(|| std::fs::read(path).ok()).flatten();
    in_file(file, &contents.unwrap_or_default())
}

/// A binary file has none.
pub(crate) fn in_file(file: &str, contents: &[u8]) -> Vec<Secret> {
    let mut found = Vec::new();
    if !contents.contains(&0) {
        add_document(&contents.to_str_lossy(), &mut found);
    }
    let origin = |name: String| match name.is_empty() || looks_random(&name) {
        true => file.to_owned(),
        false => format!("{name} in {file}"),
    };
    found.into_iter().map(|(name, value)| Secret { value, origin: origin(name) }).collect()
}

/// Values, each with its name.
type Found = Vec<(String, Vec<u8>)>;

fn add_document(text: &str, found: &mut Found) {
    let text = text.trim_start_matches('\u{feff}');
    if let Ok(json @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(text) {
        return add_json("", &json, found);
    }
    // The lines of a key in PEM form are often joined by the two characters `\n`.
    let text = text.replace("\\n", "\n");
    let mut is_public = false;
    for line in text.lines().map(|it| it.trim().trim_start_matches(['#', ' '])) {
        if let Some((_, kind)) = line.split_once("-----BEGIN ") {
            is_public = !kind.contains("PRIVATE");
        } else if line.contains("-----END ") {
            is_public = false;
        } else if !is_public {
            add_line(line, found);
        }
    }
}

fn add_line(line: &str, found: &mut Found) {
    let line = line.strip_prefix("export ").unwrap_or(line);
    let pair = line
        .split_once('=')
        .filter(|(name, value)| !name.contains(": ") && !value.trim_matches('=').is_empty());
    let (name, value) = pair.or_else(|| line.split_once(": ")).unwrap_or(("", line));
    let value = value.trim();
    let quoted = ['"', '\''].into_iter().find_map(|it| value.strip_prefix(it)?.split(it).next());
    let value = quoted.unwrap_or_else(|| value.split(" #").next().unwrap_or_default().trim_end());
    add_value(name.trim_matches([' ', '\t', '"', '\'']), value, found);
}

fn add_json(name: &str, json: &Value, found: &mut Found) {
    match json {
        Value::Object(fields) => fields.iter().for_each(|(name, it)| add_json(name, it, found)),
        Value::Array(items) => items.iter().for_each(|it| add_json(name, it, found)),
        Value::String(text) if text.contains('\n') => add_document(text, found),
        Value::String(text) => add_value(name, text, found),
        _ => {}
    }
}

fn add_value(name: &str, value: &str, found: &mut Found) {
    let mut add = |value: &str| found.push((name.to_owned(), value.into()));
    if let Some((_, rest)) = value.split_once("://") {
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let password = login.split_once(':').map(|it| it.1).filter(|it| may_be_secret(it));
        let parts =
            rest.split(['/', '?', '&', '=']).skip(1).chain(password.is_none().then_some(login));
        password.into_iter().chain(parts.filter(|it| looks_random(it))).for_each(add);
        return;
    }
    let words = words_of(name);
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let value = value.strip_prefix("Bearer ").unwrap_or(value);
    let is_secret = match words[..] {
        _ if words.iter().any(|it| ["public", "publishable"].contains(it)) => false,
        // Its value is the name of a variable.
        [.., "env", "key"] => false,
        [.., last] if NAMED_AS_ORDINARY.contains(&last) => {
            is_named_as_secret(name) && looks_random(value)
        }
        [.., last] if LAST_WORDS.contains(&last) => may_be_secret(value),
        [.., kind, "key"] if KINDS_OF_KEY.contains(&kind) => may_be_secret(value),
        _ => {
            looks_random(value)
                || is_named_as_secret(name) && may_be_secret(value) && !is_made_of_words(value)
        }
    };
    if is_secret {
        add(value);
    }
}

/// In lower case, whether the `name` joins them by capitals or by other characters.
fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut before = ' ';
    for letter in name.chars() {
        spaced.extend((before.is_ascii_lowercase() && letter.is_ascii_uppercase()).then_some(' '));
        spaced.push(letter.to_ascii_lowercase());
        before = letter;
    }
    let words = spaced.split(|it: char| !it.is_ascii_alphabetic()).filter(|it| !it.is_empty());
    words.map(String::from).collect()
}

/// As `client_credentials`, `className` and `bert-base-v2` are.
fn is_made_of_words(value: &str) -> bool {
    value.bytes().filter(u8::is_ascii_digit).count() < 3
        && words_of(value).iter().all(|it| it.len() < 16)
}

/// For a value whose name says that it is a secret.
fn may_be_secret(value: &str) -> bool {
    let lower = value.to_ascii_lowercase();
    let mut words = lower.split(|it: char| !it.is_ascii_alphabetic()).filter(|it| !it.is_empty());
    let digits = value.bytes().filter(u8::is_ascii_digit).count();
    let is_placeholder = digits < 4 && words.all(|it| PLACEHOLDERS.contains(&it));
    let is_one_word = value.len() < 12 && value.bytes().all(|it| it.is_ascii_lowercase());
    let is_number = value.len() < 12 && digits == value.len();
    let is_reference = ["/", "./", "../", "~/", "${", "<"].iter().any(|it| value.starts_with(it))
        || value.contains('(') && value.trim_end_matches([',', ';']).ends_with(')');
    value.len() >= MIN_BYTES
        && !(is_placeholder || is_one_word || is_number)
        && (!is_reference || looks_random(value))
}

/// A name or a path has long stretches of one kind of character. What was drawn by chance has not.
fn looks_random(value: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=_.-~".contains(&byte);
    let kind = |byte: u8| [byte.is_ascii_digit(), byte.is_ascii_uppercase()];
    let pairs = value.as_bytes().windows(2).filter(|it| it.iter().all(u8::is_ascii_alphanumeric));
    let changes = pairs.filter(|it| kind(it[0]) != kind(it[1])).count();
    value.len() >= MIN_RANDOM_BYTES
        && value.bytes().all(is_plain)
        && value.bytes().any(|it| it.is_ascii_digit())
        && changes * 5 >= value.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(contents: &str) -> Vec<String> {
        let found = in_file(".env", contents.as_bytes());
        found.into_iter().map(|it| String::from_utf8(it.value).unwrap()).collect()
    }

    #[test]
    fn a_secret_is_found_in_the_forms_that_people_save() {
        let value = "made-up-4fJ9x2Lq8Zr7Tk3Vb6";
        for form in [
            "API_KEY=VALUE",
            "\u{feff}export STRIPE=\"VALUE\" # live\r\n",
            "# OLD_TOKEN = 'VALUE'",
            "db:\n  password: VALUE # yes",
            "//registry.example.com/:_authToken=VALUE",
            "DATABASE_URL=postgres://app:VALUE@localhost/app",
            "HOOK=https://hooks.example.com/services/VALUE",
            r#"{"oauth": {"accessToken": "VALUE", "scopes": ["user:inference"]}}"#,
            "VALUE\n",
            r#"PEM="-----BEGIN PRIVATE KEY-----\nVALUE\n-----END PRIVATE KEY-----""#,
        ] {
            assert_eq!(values(&form.replace("VALUE", value)), [value], "{form}");
        }
        assert_eq!(
            values(
                "DB_PASS=hunter2!x\nSECRET=correct horse\napiKey: top-hat-rabbit\nSTRIPE_KEY=live_12345"
            ),
            ["hunter2!x", "correct horse", "top-hat-rabbit", "live_12345"]
        );
    }

    #[test]
    fn ordinary_values_are_no_secrets() {
        let ordinary = "HOST=localhost\nPORT=5432\nNODE_ENV=development\nPOSTGRES_PASSWORD=postgres
            SECRET_KEY=changethis\nAPI_KEY=your-api-key-here\nKEY_FILE=certs/dev.pem\nTOKEN_TTL=86400000
            DATABASE_URL=postgres://postgres:password@localhost:5432/app_development
            MODEL=claude-sonnet-4-5-20250929\nAUTH_URL=https://auth.example.com/oauth2/token
            AUTHOR=Somebody Else\nAUTH_PROVIDER=keycloak-oidc\nTOKEN=${OTHER_TOKEN}
            OAUTH_GRANT=client_credentials\nOAUTH_SCOPE='openid profile email'\nKEYCLOAK_REALM=acme-internal
            CACHE_KEY_PREFIX=myapp_cache\nTOKENIZER=bert-base-uncased\nPARTITION_KEY=customer_id\nAUTH_BACKEND=django.contrib.auth
            env_key = 'OPENAI_API_KEY'\nbearer_token_env_var = 'GITHUB_TOKEN'\nkey: 'className',
            NEXT_PUBLIC_KEY=pk_4fJ9x2Lq8Zr7Tk3Vb6aa\nBUCKET=my-company-assets-eu-west-1
            -----BEGIN CERTIFICATE-----\n4fJ9x2Lq8Zr7Tk3Vb64fJ9x2Lq8Zr7Tk3Vb6\n-----END CERTIFICATE-----";
        assert_eq!(values(ordinary), [""; 0]);
    }
}
