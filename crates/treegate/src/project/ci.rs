//! The jobs of a project's GitHub workflows and of its GitLab pipeline, as far as they run for each change.

use std::collections::BTreeMap;

use serde_json::Value;

use super::files::{Files, scalar, scalars};
use crate::path::RepoPath;

const WORKFLOWS: &str = ".github/workflows";
const GITLAB: &str = ".gitlab-ci.yml";

#[derive(Default)]
pub(super) struct Job {
    pub name: String,
    pub lines: Vec<Line>,
    pub services: Vec<Container>,
    /// False if nothing in its definition could start a database.
    pub may_have_database: bool,
}

/// One shell line of a job.
pub(super) struct Line {
    pub text: String,
    pub dir: RepoPath,
    pub env: BTreeMap<String, String>,
    /// False if it runs only at times, needs the lines round it, or has a value that only CI knows.
    pub is_plain: bool,
}

/// A server that a job or a compose file has.
#[derive(Clone)]
pub(super) struct Container {
    pub name: String,
    pub image: String,
    pub env: BTreeMap<String, String>,
    /// Each port inside it, with the one at which it is found outside.
    pub ports: Vec<(u16, u16)>,
}

/// Those with "test" in their names come first.
pub(super) fn jobs(root: &Files<'_>) -> Vec<Job> {
    let mut jobs = gitlab(root);
    for name in root.within(WORKFLOWS).map(|it| it.names()).unwrap_or_default() {
        jobs.extend(github(root, &root.public_yaml(&format!("{WORKFLOWS}/{name}"))));
    }
    jobs.sort_by_key(|it| !it.name.to_lowercase().contains("test"));
    jobs
}

/// Whether a workflow or the pipeline mentions `words`.
pub(super) fn mentions(root: &Files<'_>, words: &str) -> bool {
    let workflows = root
        .within(WORKFLOWS)
        .is_some_and(|it| it.names().iter().any(|name| it.mentions(name, words)));
    workflows || root.mentions(GITLAB, words)
}

fn github(root: &Files<'_>, workflow: &Value) -> Vec<Job> {
    let triggers = workflow["on"].to_string();
    if !["push", "pull_request", "merge_group", "workflow_call"]
        .iter()
        .any(|it| triggers.contains(it))
    {
        return Vec::new();
    }
    let mut jobs = Vec::new();
    for (name, job) in workflow["jobs"].as_object().into_iter().flatten() {
        if ["windows", "macos"]
            .iter()
            .any(|it| job["runs-on"].as_str().is_some_and(|os| os.contains(it)))
        {
            continue;
        }
        let services = job["services"].as_object().into_iter().flatten();
        let services: Vec<_> =
            services.filter_map(|(name, it)| container(name, it, variables(&it["env"]))).collect();
        let mut lines = Vec::new();
        for step in job["steps"].as_array().into_iter().flatten() {
            let places = [step, &job["defaults"]["run"], &workflow["defaults"]["run"]];
            let dir = places.iter().find_map(|it| it["working-directory"].as_str()).unwrap_or(".");
            let env = [workflow, job, step].iter().flat_map(|it| variables(&it["env"])).collect();
            let is_plain = step["if"].is_null() && step["continue-on-error"].is_null();
            if let Some((script, dir)) = step["run"].as_str().zip(root.within(dir)) {
                lines.extend(lines_of(script, dir, env, is_plain));
            }
        }
        jobs.push(Job {
            name: name.clone(),
            lines,
            services,
            may_have_database: names_a_server(job),
        });
    }
    jobs
}

fn gitlab(root: &Files<'_>) -> Vec<Job> {
    let pipeline = root.public_yaml(GITLAB);
    let mut jobs = Vec::new();
    for (name, job) in
        pipeline.as_object().into_iter().flatten().filter(|it| !it.0.starts_with('.'))
    {
        let inherited = |key: &str| {
            [&job[key], &pipeline["default"][key], &pipeline[key]]
                .into_iter()
                .find(|it| !it.is_null())
        };
        let env: BTreeMap<_, _> =
            [&pipeline, job].iter().flat_map(|it| variables(&it["variables"])).collect();
        let as_container = |service: &Value| {
            let image = service.as_str().or(service["name"].as_str())?;
            let name = service["alias"].as_str().unwrap_or(image_name(image));
            let env = env.clone().into_iter().chain(variables(&service["variables"])).collect();
            Some(Container { name: name.into(), image: image.into(), env, ports: Vec::new() })
        };
        let services = inherited("services").and_then(Value::as_array).into_iter().flatten();
        let services: Vec<_> = services.filter_map(as_container).collect();
        let script =
            inherited("before_script").into_iter().chain([&job["script"]]).flat_map(scalars);
        let script = script.collect::<Vec<_>>().join("\n");
        let is_plain = job["when"] != "manual" && job["allow_failure"] != true;
        let lines = lines_of(&script, root.clone(), env, is_plain);
        jobs.extend((!job["script"].is_null()).then(|| Job {
            name: name.clone(),
            lines,
            services,
            may_have_database: names_a_server(&pipeline),
        }));
    }
    jobs
}

fn names_a_server(definition: &Value) -> bool {
    let text = definition.to_string().to_lowercase();
    ["compose", "database", "docker", "mariadb", "mysql", "podman", "postg", "services"]
        .iter()
        .any(|it| text.contains(it))
}

fn lines_of(
    script: &str,
    mut dir: Files<'_>,
    mut env: BTreeMap<String, String>,
    is_plain: bool,
) -> Vec<Line> {
    env.retain(|_, value| !value.contains('$'));
    let script = script.replace("\\\n", " ").replace("${{ github.sha }}", "HEAD");
    let texts = script.lines().map(without_comment).flat_map(|it| it.split(" && ")).map(str::trim);
    let texts: Vec<_> = texts.filter(|it| !it.is_empty() && !it.starts_with('#')).collect();
    let is_compound = |line: &&str| {
        ["if ", "for ", "while ", "until ", "case ", "pushd "].iter().any(|it| line.starts_with(it))
            || line.contains("<<")
    };
    let mut is_plain = is_plain && !texts.iter().any(is_compound);
    let mut lines = Vec::new();
    for text in texts {
        if let Some(folder) = text.strip_prefix("cd ") {
            is_plain &= dir.within(folder).map(|it| dir = it).is_some();
            continue;
        }
        let is_plain = is_plain
            && !text.contains(['$', '`', ';', '|', '>'])
            && !text.ends_with('&')
            && shlex::split(text).is_some();
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        lines.push(Line { text, dir: dir.folder.clone(), env: env.clone(), is_plain });
    }
    lines
}

fn without_comment(line: &str) -> &str {
    let mut starts = line.match_indices(" #").map(|(place, _)| &line[..place]);
    starts.find(|it| shlex::split(it).is_some()).unwrap_or(line)
}

/// The variables of a table, or of a list of `NAME=VALUE`. Those whose values only CI knows are left out.
pub(super) fn variables(value: &Value) -> BTreeMap<String, String> {
    let of_table = value
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(name, it)| Some((name.clone(), scalar(it)?)));
    let of_list = scalars(value)
        .into_iter()
        .filter_map(|it| it.split_once('=').map(|(a, b)| (a.into(), b.into())));
    of_table.chain(of_list).filter(|(_, value): &(String, String)| !value.contains("${{")).collect()
}

/// A service as GitHub and compose files both write it.
pub(super) fn container(
    name: &str,
    service: &Value,
    env: BTreeMap<String, String>,
) -> Option<Container> {
    let port = |entry: &Value| {
        if let Some((inner, outer)) = scalar(&entry["target"]).zip(scalar(&entry["published"])) {
            return inner.parse().ok().zip(outer.parse().ok());
        }
        let text = scalar(entry)?;
        let mut numbers = text.trim_end_matches("/tcp").rsplit(':').map(|it| it.parse().ok());
        let inner = numbers.next()??;
        Some((inner, numbers.next().flatten().unwrap_or(inner)))
    };
    let ports = service["ports"].as_array().into_iter().flatten().filter_map(port).collect();
    Some(Container { name: name.into(), image: service["image"].as_str()?.into(), env, ports })
}

/// The last part of an image's name, without its tag.
pub(super) fn image_name(image: &str) -> &str {
    let name = image.split([':', '@']).find(|it| !it.is_empty()).unwrap_or(image);
    let with_port = image.rsplit('/').next().and_then(|it| it.split([':', '@']).next());
    with_port.filter(|_| !image.contains("${{")).unwrap_or(name.rsplit('/').next().unwrap_or(name))
}
