//! Which of a workspace's gates a change runs, with the configuration that `init` writes.

use crate::fixture::Project;

/// Shell that writes the package `name`, which depends on `other`.
fn package(name: &str, other: &str) -> String {
    let dependency = if other.is_empty() { String::new() } else { format!(r#""{other}": "*""#) };
    format!(
        r#"mkdir -p packages/{name}; echo '{{"name": "{name}", "scripts": {{"test": "test ! -e broken"}}, "dependencies": {{{dependency}}}}}' > packages/{name}/package.json"#
    )
}

/// `app` depends on `ui`, and that on `core`. `tool` stands alone.
fn workspace() -> Project {
    let p = Project::new();
    p.write("package.json", r#"{"private": true, "workspaces": ["packages/*"]}"#);
    for (name, other) in [("app", "ui"), ("ui", "core"), ("core", ""), ("tool", "")] {
        p.sh(&package(name, other));
    }
    p.sh("git add .; treegate init");
    // Nothing is installed, and npm takes long to start.
    let mut config: toml::Table = p.read("treegate.toml").parse().unwrap();
    config.retain(|key, _| key == "gate");
    let text = config.to_string().replace("\"npm test\"", "\"test ! -e broken\"");
    p.sh("git commit -qm packages");
    p.configure(&text);
    p
}

/// The packages whose gates run for what `worker` does.
fn ran(p: &Project, worker: &str) -> String {
    let answer = p.run(&[], worker).is("landed");
    let gates =
        answer.json["gates"].as_array().unwrap().iter().filter(|it| it["status"] != "skipped");
    let mut names: Vec<_> =
        gates.map(|it| it["name"].as_str().unwrap().trim_start_matches("test-")).collect();
    names.retain(|it| *it != "new-packages");
    names.sort();
    names.join(" ")
}

#[test]
fn a_change_runs_the_gates_of_its_package_and_of_those_that_depend_on_it() {
    let p = workspace();
    assert_eq!(ran(&p, "touch packages/app/x"), "app");
    assert_eq!(ran(&p, "touch packages/core/x"), "app core ui");
    assert_eq!(ran(&p, "mv packages/app/x packages/tool/x"), "app tool");
    assert_eq!(ran(&p, "echo more >> a"), "app core tool ui");
}

#[test]
fn a_new_link_runs_them_all_and_counts_from_then_on() {
    let p = workspace();
    assert_eq!(ran(&p, &package("tool", "ui")), "app core tool ui");
    assert_eq!(ran(&p, "touch packages/core/x"), "app core tool ui");
}

#[test]
fn a_package_that_has_no_gate_yet_is_tested_too() {
    let p = workspace();
    p.run(&[], &format!("{}; touch packages/new/broken", package("new", ""))).is("gate_failed");
    ran(&p, &package("new", ""));
    p.run(&[], "touch packages/new/broken").is("gate_failed");
}

#[test]
fn so_is_one_in_a_new_folder() {
    let p = workspace();
    let new = package("new", "") + "; touch packages/new/broken; mkdir apps; mv packages/new apps";
    p.run(&[], &new).is("gate_failed");
    p.run(&[], &new.replace("apps", "examples")).is("landed");
}

#[test]
fn what_the_root_depends_on_counts_for_every_package() {
    let p = workspace();
    p.write("package.json", r#"{"workspaces": ["packages/*"], "devDependencies": {"tool": "*"}}"#);
    assert_eq!(ran(&p, "touch packages/tool/x"), "app core tool ui");
}

#[test]
fn a_package_can_be_removed_but_the_guard_holds_the_loss_of_its_tests() {
    let p = workspace();
    assert_eq!(ran(&p, "rm -r packages/app"), "core tool ui");
    p.tg(&["check"]).is("unchanged");

    p.configure(&format!("[guard]\nfor = 'all'\n{}", p.read("treegate.toml")));
    p.run(&[], "rm -r packages/tool").is("held");
    p.tg(&["apply", "last"]).is("landed");
}
