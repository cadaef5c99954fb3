//! A project's `.env` files. No secret from a private one gets into the configuration.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::ci::Container;
use super::files::Files;
use super::recipe::{Recipe, word};
use crate::config::{INCLUDE_FILE, Patterns};
use crate::secret::is_named_as_secret;

const EXAMPLES: [&str; 4] = [".env.example", ".env.sample", ".env.template", ".env.dist"];
/// Those that tests read, the likeliest first.
const FOR_TESTS: [&str; 3] = [".env.test", ".env", ".env.local"];

/// The variables that a compose file is filled in with.
pub(super) struct Settings(BTreeMap<String, String>);

/// A server on the loopback that a file names by its URL.
pub(super) struct Address {
    pub scheme: String,
    pub container: Container,
}

impl Settings {
    pub fn of(files: &Files<'_>) -> Self {
        Self(EXAMPLES.iter().chain(&[".env"]).flat_map(|name| public_values(files, name)).collect())
    }

    /// `value` with its `${NAME}` and `${NAME:-default}` replaced. What is not known becomes empty.
    pub fn filled_in(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.fill(text).into(),
            Value::Array(items) => items.iter().map(|it| self.filled_in(it)).collect(),
            Value::Object(table) => {
                table.iter().map(|(key, it)| (key.clone(), self.filled_in(it))).collect()
            }
            other => other.clone(),
        }
    }

    fn fill(&self, text: &str) -> String {
        let value_of = |expression: &str| {
            let end = expression.find([':', '-', '?']).unwrap_or(expression.len());
            let (name, rest) = expression.split_at(end);
            let default = rest.trim_start_matches(':').strip_prefix('-').unwrap_or_default();
            Some(self.0.get(name).map_or(default, String::as_str).to_owned())
        };
        // The crate knows only one of compose's ways to give a default.
        shellexpand::env_with_context_no_errors(&text.replace(":-", "-"), value_of).into_owned()
    }
}

/// The variables of the file called `name`, without the secrets unless it is public.
pub(super) fn public_values(files: &Files<'_>, name: &str) -> BTreeMap<String, String> {
    let Some(text) = files.read(name) else { return BTreeMap::new() };
    // A new file of variables may only not be ignored yet.
    let is_shared = EXAMPLES.contains(&name) || files.is_committed(name);
    let is_private = !(is_shared && files.is_public(name));
    let mut values = Settings(BTreeMap::new());
    for (name, value) in
        text.lines().filter(|it| !it.starts_with('#')).filter_map(|it| it.split_once('='))
    {
        let name = name.trim_start_matches("export ").trim();
        let value = values
            .fill(value.split(" #").next().unwrap_or_default().trim().trim_matches(['"', '\'']));
        let is_harmless = |name: &str| {
            ["_DB", "_DATABASE", "_USER", "_PORT", "_NAME", "_URL"]
                .iter()
                .any(|it| name.ends_with(it))
        };
        if !is_private {
            values.0.insert(name.into(), value);
        } else if is_harmless(name) && !is_named_as_secret(name) {
            let value = match name.ends_with("_URL") {
                true => local_without_password(&value),
                false => Some(value).filter(|it| is_name(it)),
            };
            values.0.extend(value.map(|it| (name.into(), it)));
        }
    }
    values.0
}

/// The parts of a URL on the loopback: its scheme, its login, its port, and its path.
fn local_parts(url: &str) -> Option<[&str; 4]> {
    let (scheme, rest) = url.split_once("://")?;
    let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
    let (place, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (host, port) = place.split_once(':').unwrap_or((place, ""));
    ["localhost", "127.0.0.1"].contains(&host).then_some([
        scheme,
        login,
        port,
        path.split('?').next()?,
    ])
}

fn local_without_password(url: &str) -> Option<String> {
    let [scheme, login, port, path] = local_parts(url).filter(|_| address(url).is_some())?;
    let user = login.split(':').next()?;
    let is_plain = [user, port, path].into_iter().all(is_name);
    is_plain.then(|| format!("{scheme}://{user}@localhost:{port}/{path}"))
}

/// Whether `text` is one word, and so has no room for a password beside what it names.
fn is_name(text: &str) -> bool {
    text.chars().all(|it| it.is_alphanumeric() || "-_.".contains(it))
}

/// The databases on the loopback that the folder's files name.
pub(super) fn addresses(files: &Files<'_>) -> Vec<Address> {
    let values = FOR_TESTS.iter().chain(&EXAMPLES).flat_map(|name| public_values(files, name));
    values.filter(|(name, _)| name.ends_with("_URL")).filter_map(|(_, url)| address(&url)).collect()
}

fn address(url: &str) -> Option<Address> {
    let [scheme, login, port, database] = local_parts(url)?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (image, usual, names): (_, _, &[&str]) = match scheme.split('+').next()? {
        "postgres" | "postgresql" => {
            ("postgres", 5432, &["POSTGRES_PASSWORD", "POSTGRES_USER", "POSTGRES_DB"])
        }
        "mysql" if user == "root" => {
            ("mysql", 3306, &["MYSQL_ROOT_PASSWORD", "MYSQL_USER", "MYSQL_DATABASE"])
        }
        "mysql" => ("mysql", 3306, &["MYSQL_PASSWORD", "MYSQL_USER", "MYSQL_DATABASE"]),
        "redis" => ("redis", 6379, &["REDIS_PASSWORD"]),
        _ => return None,
    };
    let values = [password, user, database]
        .map(|it| percent_decode_str(it).decode_utf8_lossy().into_owned());
    let env = names.iter().map(|it| (*it).to_owned()).zip(values).collect();
    let ports = Vec::from_iter(port.parse().ok().map(|outer| (usual, outer)));
    Some(Address {
        scheme: scheme.into(),
        container: Container { name: image.into(), image: image.into(), env, ports },
    })
}

/// What to do about the folder's ignored files of variables, which slots lack.
pub(super) fn recipe(files: &Files<'_>) -> Recipe {
    let mut recipe = Recipe { folder: files.folder.clone(), ..Recipe::default() };
    let included = files.root().read(INCLUDE_FILE).unwrap_or_default();
    let included = Patterns(included.lines().map(String::from).collect()).matcher();
    let example = EXAMPLES.into_iter().find(|it| files.shares(it));
    for name in FOR_TESTS {
        let path = files.folder.join(name);
        let is_included = included.as_ref().is_ok_and(|it| it.matches(&path));
        let example = example.filter(|_| name == ".env");
        if !(files.has(name) || example.is_some()) || is_included || !files.ignores(name) {
            continue;
        }
        let own = format!(
            "To give gates and agents your own, with any secrets in it: echo {} >> {INCLUDE_FILE}",
            word(&format!("/{path}"))
        );
        match example {
            Some(example) if files.has(name) || super::ci::mentions(&files.root(), example) => {
                recipe.setup.push(format!("(test -e .env || cp {example} .env)"));
                recipe.inputs.push(example.into());
                recipe.advice.push(format!(
                    "git ignores {path}, so `setup` makes one from {example}. {own}"
                ));
            }
            Some(example) => recipe
                .advice
                .push(format!("if the tests need {path}, add `cp {example} .env` to `setup`")),
            None => {
                recipe.advice.push(format!("git ignores {path}, so gates do not have it. {own}"))
            }
        }
    }
    recipe
}
