//! The gates of a workspace with Turbo or Nx. These know what a change affects, and skip the rest by their caches.

use super::files::{Files, scalars};
use super::node_package::{LINT, Member, TEST, TYPES};
use super::recipe::{Check, Standing, word};

/// It is `None` for a workspace that uses neither.
pub(super) fn gates(root: &Member<'_>, members: &[Member<'_>]) -> Option<Vec<Check>> {
    let Member { files, package, manager, .. } = root;
    let turbo = ["turbo.json", "turbo.jsonc"]
        .iter()
        .find_map(|it| files.read(it))
        .filter(|_| package.depends_on("turbo"));
    let nx = files.read("nx.json").filter(|_| package.depends_on("nx"));
    let settings = turbo.as_ref().or(nx.as_ref())?;

    let mut gates = Vec::new();
    for (gate, names) in [("lint", &LINT[..1]), ("types", TYPES), ("test", &TEST[..1])] {
        let is_set = |name: &&str| settings.contains(&format!("\"{name}\""));
        let has_script = |name: &&str| members.iter().any(|it| it.package.script(name).is_some());
        let is_defined = |name: &&&str| match turbo {
            Some(_) => is_set(name) && has_script(name),
            // Its plugins and `project.json` make tasks too.
            None => is_set(name) || has_script(name),
        };
        let Some(task) = names.iter().find(is_defined) else {
            gates.extend(root.gates().into_iter().filter(|it| it.name == gate));
            continue;
        };
        let is_unfit = |it: &&Member<'_>| {
            it.package.script(task).is_some_and(|script| {
                script.contains("no test specified") || it.reading(task).objection().is_some()
            })
        };
        let unfit = members.iter().filter(is_unfit).filter_map(|it| it.package.name());
        let line = match turbo {
            Some(_) => {
                // Turbo would otherwise keep the services' variables from the tasks.
                let mode = if root.workspace.survey.has_database && gate == "test" {
                    " --env-mode=loose"
                } else {
                    ""
                };
                let filters: String =
                    unfit.map(|it| format!(" --filter={}", word(&format!("!{it}")))).collect();
                format!("turbo run {task}{mode}{filters}")
            }
            None => format!(
                "nx run-many -t {task}{}",
                unfit.map(|it| format!(" --exclude={}", word(it))).collect::<String>()
            ),
        };
        let mut run = manager.exec(&line, true);
        // Unless a task depends on those of other packages, turbo keeps its old result when they change.
        if turbo.is_some() && gate != "lint" && !follows_dependencies(files, task) {
            let first = format!(
                r#"{run} --force --output-logs=errors-only --filter="...^[$TREEGATE_BASE]""#
            );
            run = format!("{first} && {run}");
        }
        let mut check = root.check(gate, run, Standing::Blocks);
        let quiet = if turbo.is_some() {
            ("TURBO_TELEMETRY_DISABLED", "1")
        } else {
            ("NX_DAEMON", "false")
        };
        check.env.insert(quiet.0.into(), quiet.1.into());
        gates.push(check);
    }
    Some(gates)
}

/// Whether turbo's `task` waits for one of the packages that it depends on, directly or through another task.
fn follows_dependencies(files: &Files<'_>, task: &str) -> bool {
    let settings = files.yaml("turbo.json");
    let needs = |task: &str| {
        ["tasks", "pipeline"]
            .into_iter()
            .flat_map(|it| scalars(&settings[it][task]["dependsOn"]))
            .collect::<Vec<_>>()
    };
    needs(task).iter().flat_map(|it| needs(it)).chain(needs(task)).any(|it| it.starts_with('^'))
}
