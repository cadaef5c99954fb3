//! The services that a project's CI, its compose files or its `.env` files tell of.

use std::collections::BTreeMap;

use serde_json::Value;

use super::ci::{Container, container, image_name, variables};
use super::env_files::{self, Settings};
use super::files::{Files, scalars};
use super::recipe::is_installed;
use super::survey::Survey;
use crate::config::Like;

/// The images of each preset's server. Those in the second list have extensions that an installed server may lack.
const IMAGES: [(Like, &[&str], &[&str]); 3] = [
    (
        Like::Postgres,
        &["postgres", "postgresql", "pgautoupgrade"],
        &["postgis", "pgvector", "timescaledb", "timescaledb-ha"],
    ),
    (Like::Redis, &["redis", "valkey"], &["redis-stack", "redis-stack-server"]),
    (Like::Mysql, &["mysql", "mariadb", "mysql-server", "percona"], &[]),
];

/// The variables that a preset heeds, by the names that images have for them.
const KNOWN: [(Like, &str, &[&str]); 8] = [
    (Like::Postgres, "POSTGRES_DB", &["POSTGRESQL_DATABASE"]),
    (Like::Postgres, "POSTGRES_USER", &["POSTGRESQL_USERNAME"]),
    (Like::Postgres, "POSTGRES_PASSWORD", &["POSTGRESQL_PASSWORD"]),
    (Like::Redis, "REDIS_PASSWORD", &[]),
    (Like::Mysql, "MYSQL_DATABASE", &["MARIADB_DATABASE"]),
    (Like::Mysql, "MYSQL_USER", &["MARIADB_USER"]),
    (Like::Mysql, "MYSQL_PASSWORD", &["MARIADB_PASSWORD"]),
    (Like::Mysql, "MYSQL_ROOT_PASSWORD", &["MARIADB_ROOT_PASSWORD"]),
];

/// A service to propose.
pub(super) struct Proposed {
    pub name: String,
    pub like: Option<Like>,
    pub image: Option<String>,
    /// It is `None` for a preset's usual one.
    pub port: Option<u16>,
    pub env: BTreeMap<String, String>,
    /// Why it is written as a comment, if it is.
    pub off: Option<String>,
}

/// The gates take their commands from CI, so its services come first.
pub(super) fn find(survey: &Survey<'_>) -> Vec<Proposed> {
    let root = &survey.files;
    let mut folders: Vec<_> = survey.folders().iter().map(|it| root.at(it)).collect();
    folders.extend(["docker", ".docker", "infra"].iter().filter_map(|it| root.within(it)));
    let of_ci = survey.jobs.iter().flat_map(|job| &job.services).map(|it| (it.clone(), true));
    let of_compose = folders.iter().flat_map(of_compose).map(|it| (it, false));
    let addresses: Vec<_> = folders.iter().flat_map(env_files::addresses).collect();

    let mut all: Vec<Proposed> = Vec::new();
    let of_addresses = addresses.iter().map(|it| (it.container.clone(), true));
    for (container, is_for_tests) in of_ci.chain(of_compose).chain(of_addresses) {
        let Some(mut new) = proposed(container, is_for_tests) else { continue };
        let is_same = |it: &Proposed| {
            it.like.is_some() && it.like == new.like
                || it.name == new.name
                || it.port() == new.port()
        };
        if all.iter().any(is_same) {
            continue;
        }
        // The preset's variable would hide the project's own, whose scheme names a driver.
        let own =
            addresses.iter().find(|it| like_of(&it.container.image).map(|it| it.0) == new.like);
        if let Some(scheme) = own.map(|it| &it.scheme).filter(|it| it.contains('+')) {
            let usual = new.like.map(|like| like.url_for(&new.env, new.port())).unwrap_or_default();
            new.env.extend(
                usual
                    .split_once("://")
                    .map(|(_, rest)| ("DATABASE_URL".into(), format!("{scheme}://{rest}"))),
            );
        }
        all.push(new);
    }
    all
}

impl Proposed {
    pub fn port(&self) -> u16 {
        self.port.or(self.like.map(|it| it.preset().port)).unwrap_or_default()
    }

    pub fn is_database(&self) -> bool {
        self.off.is_none() && matches!(self.like, Some(Like::Postgres | Like::Mysql))
    }
}

/// With it comes whether an installed server can stand for the image.
fn like_of(image: &str) -> Option<(Like, bool)> {
    let name = image_name(image);
    let found = IMAGES
        .iter()
        .find(|(_, plain, extended)| plain.contains(&name) || extended.contains(&name));
    found.map(|(like, plain, _)| (*like, plain.contains(&name)))
}

/// An image of another kind is started unasked only if it `is_for_tests`.
fn proposed(
    Container { name, image, env, ports }: Container,
    is_for_tests: bool,
) -> Option<Proposed> {
    let has_engine = ["podman", "docker"].into_iter().any(is_installed) && !image.contains('$');
    let no_sandbox = (!is_installed("bwrap")).then(|| "services need bubblewrap".to_owned());
    let Some((like, is_plain)) = like_of(&image) else {
        let off = match (is_for_tests, has_engine) {
            (false, _) => Some("the tests may not need it".into()),
            (_, false) => Some("its image needs Podman or Docker".into()),
            _ => no_sandbox,
        };
        let port = ports.iter().map(|it| it.0).min()?;
        return Some(Proposed {
            name,
            like: None,
            image: Some(qualified(&image)),
            port: Some(port),
            env,
            off,
        });
    };
    let preset = like.preset();
    let is_there = preset.installed().is_some();
    let known = KNOWN.iter().filter(|it| it.0 == like).filter_map(|(_, name, others)| {
        let value = [name].into_iter().chain(*others).find_map(|it| env.get(*it));
        Some(((*name).to_owned(), value.filter(|it| !it.is_empty() && !it.contains('$'))?.clone()))
    });
    let missing = || format!("`{}` is not installed", preset.programs[0]);
    Some(Proposed {
        name,
        like: Some(like),
        image: (has_engine && !(is_there && is_plain)).then(|| qualified(&image)),
        port: ports.iter().find(|it| it.0 == preset.port && it.1 != preset.port).map(|it| it.1),
        env: known.collect(),
        off: no_sandbox.or_else(|| (!is_there && !has_engine).then(missing)),
    })
}

/// Podman asks which registry a short name is from.
fn qualified(image: &str) -> String {
    match image.split_once('/') {
        None => format!("docker.io/library/{image}"),
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => image.to_owned(),
        Some(_) => format!("docker.io/{image}"),
    }
}

/// The servers in a folder's compose files. A file for tests comes first, and private ones and those for production are left out.
fn of_compose(files: &Files<'_>) -> Vec<Container> {
    let mut names = files.names();
    names.retain(|name| {
        let is_for_users =
            !["prod", "deploy", "staging", "traefik"].iter().any(|it| name.contains(it));
        name.contains("compose")
            && (name.ends_with(".yml") || name.ends_with(".yaml"))
            && is_for_users
    });
    names.sort_by_key(|name| (!name.contains("test"), name.len()));
    let settings = Settings::of(files);

    let mut merged = serde_json::Map::new();
    for name in &names {
        for (name, service) in files.public_yaml(name)["services"].as_object().into_iter().flatten()
        {
            let known = merged.entry(name).or_insert(serde_json::json!({}));
            for (key, value) in service.as_object().into_iter().flatten() {
                if known[key].is_null() {
                    known[key] = settings.filled_in(value);
                }
            }
        }
    }
    let is_built = |it: &&Value| !it["build"].is_null();
    let needed: String =
        merged.values().filter(is_built).map(|it| it["depends_on"].to_string()).collect();
    let mut all = Vec::new();
    for (name, service) in &merged {
        let of_files = scalars(&service["env_file"])
            .into_iter()
            .flat_map(|it| env_files::public_values(files, &it));
        let env = of_files.chain(variables(&service["environment"])).collect();
        let mut service = service.clone();
        // A project may build its database's image from the official one.
        if is_built(&&service) {
            service["image"] = like_of(name).map(|_| name.as_str()).into();
        }
        let is_wanted = |it: &Container| {
            like_of(&it.image).is_some() || needed.contains(&format!("\"{name}\""))
        };
        all.extend(container(name, &service, env).filter(is_wanted));
    }
    all
}
