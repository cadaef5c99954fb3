//! The gates of a workspace of packages with a `package.json`.

use super::node::Package;
use super::node_package::{Manager, Member};
use super::recipe::{Check, Standing, word};
use super::survey::Workspace;
use super::task_graph;

pub(super) fn of_workspace(workspace: &Workspace<'_>, manager: &Manager<'_>) -> Vec<Check> {
    let member = |files| Member {
        workspace,
        manager,
        files,
        package: Package::read(files).unwrap_or_default(),
    };
    let root = member(&workspace.files);
    let members: Vec<_> = workspace.members.iter().map(member).collect();
    if let Some(gates) = task_graph::gates(&root, &members) {
        return gates;
    }
    let mut gates = root.gates();
    if members.is_empty() {
        return gates;
    }

    let graph = &workspace.survey.graph;
    let uses = |user: &Member<'_>, used: &Member<'_>| {
        user.files.folder != used.files.folder
            && graph.declared_by(&user.files.folder).contains(&used.files.folder)
    };
    let is_built = |it: &&Member<'_>| {
        it.package.exports_a_build(it.files) && it.reading("build").objection().is_none()
    };
    let built: Vec<_> = members.iter().filter(is_built).collect();
    // Packages that use each other are built in any order.
    let needs = |user: &Member<'_>| -> Vec<_> {
        built
            .iter()
            .filter(|it| uses(user, it) && !uses(it, user))
            .map(|it| it.files.folder.clone())
            .collect()
    };
    for gate in &mut gates {
        gate.needs = built.iter().map(|it| it.files.folder.clone()).collect();
    }
    for member in &members {
        let mut own = member.gates();
        if built.iter().any(|it| it.files.folder == member.files.folder)
            && own.iter().all(|it| it.name != "build")
        {
            own.insert(0, member.check("build", manager.run("build"), Standing::Blocks));
        }
        gates.extend(own.into_iter().map(|gate| Check { needs: needs(member), ..gate }));
    }
    let known = members.iter().filter(|it| it.package.script("test").is_some());
    let known: Vec<_> = known.map(|it| it.files.folder.clone()).collect();
    let has_tests = r#"grep -s '"test" *:' "$folder/package.json" | grep -qv 'no test specified'"#;
    // The gates that build may have been skipped.
    let mut in_order = built.clone();
    in_order.sort_by_key(|it| graph.declared_by(&it.files.folder).len());
    let build = |it: &&Member<'_>| {
        format!(
            "(cd {} && {}) && ",
            word(&format!("./{}", workspace.way_to(&it.files.folder))),
            manager.run("build")
        )
    };
    let builds: String = in_order.iter().map(build).collect();
    let test = format!(r#"{builds}(cd "$folder" && {})"#, manager.run("test"));
    gates.push(workspace.gate_for_new_packages(&known, has_tests, &test));
    gates
}
