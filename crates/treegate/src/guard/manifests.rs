//! Manifests, in which only the runners' and linters' part is put back. What a package needs and
//! what it offers stay as the change has them.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use toml_edit::{DocumentMut, Item, TableLike};

use super::splice::{Section, Splice};

/// The keys of `package.json` that describe the package. Any other may be a tool's settings.
const OF_A_NODE_PACKAGE: &str = "name version description keywords homepage bugs license author contributors maintainers \
    funding files main module browser exports imports type types typings typesVersions bin man directories repository \
    dependencies devDependencies peerDependencies peerDependenciesMeta optionalDependencies bundleDependencies \
    bundledDependencies overrides resolutions pnpm engines os cpu private publishConfig workspaces packageManager sideEffects";

/// The tables under `[tool]` that build or install the package.
const PYTHON_BUILDERS: &str = "cibuildwheel flit hatch maturin meson-python pdm pixi poetry rye scikit-build setuptools setuptools_scm uv";

/// What is put back even so.
const OF_PYTHON_RUNNERS: [&[&str]; 5] = [
    &["project", "entry-points", "pytest11"],
    &["tool", "hatch", "envs"],
    &["tool", "pdm", "scripts"],
    &["tool", "pixi", "tasks"],
    &["tool", "poetry", "plugins", "pytest11"],
];

const OF_CARGOS_RUNNER: [&[&str]; 10] = [
    &["test"],
    &["lints"],
    &["profile"],
    &["lib", "test"],
    &["lib", "doctest"],
    &["lib", "harness"],
    &["package", "autotests"],
    &["workspace", "lints"],
    &["workspace", "default-members"],
    &["workspace", "exclude"],
];

/// The `new` text with the runners' part of the `old` one. It is `None` if either cannot be read.
pub(super) type PutBack = fn(&str, &str) -> Option<String>;

/// How to put back the manifest called `name`, if that is one.
pub(super) fn of(name: &[u8]) -> Option<PutBack> {
    Some(match name {
        b"package.json" => package_json,
        b"pyproject.toml" => pyproject,
        b"Cargo.toml" => cargo,
        b"setup.cfg" => setup_cfg,
        b"pom.xml" => pom,
        _ => return None,
    })
}

fn package_json(old: &str, new: &str) -> Option<String> {
    fn entries(text: &str) -> Option<Vec<(String, &str)>> {
        let text = Some(text.trim_start_matches('\u{feff}')).filter(|it| !it.is_empty());
        let all: BTreeMap<String, &RawValue> = serde_json::from_str(text.unwrap_or("{}")).ok()?;
        let mut all: Vec<_> = all.into_iter().map(|(key, value)| (key, value.get())).collect();
        all.sort_by_key(|(_, value)| value.as_ptr());
        Some(all)
    }
    let is_runners = |key: &str| !OF_A_NODE_PACKAGE.split_whitespace().any(|it| it == key);
    let runners_part = |all: &[(String, &str)]| -> BTreeMap<_, Option<serde_json::Value>> {
        let part = all.iter().filter(|it| is_runners(&it.0));
        part.map(|(key, value)| (key.clone(), serde_json::from_str(value).ok())).collect()
    };
    let mut was = entries(old)?;
    let is = entries(new)?;
    if runners_part(&was) == runners_part(&is) {
        return Some(new.into());
    }
    was.retain(|it| is_runners(&it.0));
    let mut all = Vec::new();
    for entry in is {
        match was.iter().position(|it| it.0 == entry.0) {
            Some(index) => all.push(was.remove(index)),
            None => all.extend((!is_runners(&entry.0)).then_some(entry)),
        }
    }
    let gap = new
        .split_once('{')?
        .1
        .split('"')
        .next()
        .filter(|it| it.trim().is_empty())
        .unwrap_or_default();
    let line = |(key, value): &(String, &str)| format!("{gap}{}: {value}", serde_json::json!(key));
    let lines: Vec<_> = all.iter().chain(&was).map(line).collect();
    let end = new[..new.rfind('}')?].trim_end().len();
    Some(format!("{{{}{}", lines.join(","), &new[end..]))
}

fn pyproject(old: &str, new: &str) -> Option<String> {
    let documents = [document(old)?, document(new)?];
    let tables = documents.iter().filter_map(|it| it.get("tool")?.as_table_like());
    let mut tools: Vec<_> =
        tables.flat_map(TableLike::iter).map(|(name, _)| ["tool", name]).collect();
    tools.retain(|[_, name]| !PYTHON_BUILDERS.split(' ').any(|it| it == *name));
    with_old_keys(old, new, tools.iter().map(|it| &it[..]).chain(OF_PYTHON_RUNNERS))
}

fn cargo(old: &str, new: &str) -> Option<String> {
    // New lints of a workspace are for its new members, since the others do not ask for them.
    let had_lints = document(old)?.get("workspace").is_some_and(|it| it.get("lints").is_some());
    with_old_keys(
        old,
        new,
        OF_CARGOS_RUNNER.into_iter().filter(|it| had_lints || *it != ["workspace", "lints"]),
    )
}

/// The paths that a `Cargo.toml` gives under `[[test]]`.
pub(super) fn test_targets(text: &str) -> Vec<String> {
    let manifest = text.contains("[[test]]").then(|| document(text)).flatten().unwrap_or_default();
    let targets = manifest.get("test").and_then(Item::as_array_of_tables).into_iter().flatten();
    targets
        .filter_map(|it| Some(it.get("path")?.as_str()?.trim_start_matches("./").to_owned()))
        .collect()
}

fn document(text: &str) -> Option<DocumentMut> {
    text.parse().ok()
}

fn with_old_keys<'a>(
    old: &str,
    new: &str,
    keys: impl Iterator<Item = &'a [&'a str]>,
) -> Option<String> {
    let values: [toml::Value; 2] = [toml::from_str(old).ok()?, toml::from_str(new).ok()?];
    let differs = |path: &&[&str]| {
        let [was, is] =
            values.each_ref().map(|all| path.iter().try_fold(all, |it, key| it.get(key)));
        was != is
    };
    let was = document(old)?;
    let mut is = document(new)?;
    let mut is_changed = false;
    for path in keys.filter(differs) {
        is_changed = true;
        let (key, tables) = path.split_last()?;
        let mut table: &mut dyn TableLike = is.as_table_mut();
        for name in tables {
            let mut implicit = toml_edit::Table::new();
            implicit.set_implicit(true);
            table = table.entry(name).or_insert(Item::Table(implicit)).as_table_like_mut()?;
        }
        match path.iter().try_fold(was.as_item(), |it, key| it.get(key)) {
            Some(item) => table.insert(key, item.clone()),
            None => table.remove(key),
        };
    }
    Some(if is_changed { is.to_string() } else { new.into() })
}

fn setup_cfg(old: &str, new: &str) -> Option<String> {
    let sections = |text: &str| {
        let mut sections = Vec::<Section>::new();
        let mut start = 0;
        for line in text.split_inclusive('\n') {
            let end = start + line.trim_end().len();
            if line.starts_with('[') {
                sections.push(Section {
                    scope: String::new(),
                    name: line.trim().into(),
                    range: start..end,
                });
            } else if let Some(last) = sections.last_mut().filter(|_| end > start) {
                last.range.end = end;
            }
            start += line.len();
        }
        sections.retain(|it| it.name != "[metadata]" && !it.name.starts_with("[options"));
        sections
    };
    let mut splice = Splice::new(old, new);
    splice.put_back([&sections(old), &sections(new)], |_| Some(new.len()));
    Some(splice.finish())
}

/// Its plugins are put back, and the properties that are no versions.
fn pom(old: &str, new: &str) -> Option<String> {
    const PROPERTIES: &str = "properties";
    let read = |text: &str| {
        let mut sections = Vec::new();
        let mut ends = BTreeMap::new();
        if text.is_empty() {
            return Some((sections, ends));
        }
        let document = roxmltree::Document::parse(text).ok()?;
        let project = document.root_element();
        let properties = project.children().find(|it| it.has_tag_name(PROPERTIES));
        for (scope, parent) in
            [("", project)].into_iter().chain(properties.map(|it| (PROPERTIES, it)))
        {
            let closing = text[parent.range()].rfind("</");
            ends.extend(closing.map(|it| (scope, parent.range().start + it)));
            for child in parent.children().filter(roxmltree::Node::is_element) {
                let name = child.tag_name().name();
                let is_version =
                    name.to_lowercase().ends_with("version") || name.starts_with("maven.compiler.");
                let is_runners = if scope == PROPERTIES {
                    !is_version
                } else {
                    ["build", "profiles"].contains(&name)
                };
                let section =
                    Section { scope: scope.into(), name: name.into(), range: child.range() };
                sections.extend(is_runners.then_some(section));
            }
        }
        Some((sections, ends))
    };
    let (was, _) = read(old)?;
    let (is, ends) = read(new)?;
    let mut splice = Splice::new(old, new);
    splice.put_back([&was, &is], |scope| ends.get(scope).copied());
    Some(splice.finish())
}
