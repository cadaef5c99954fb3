//! The projects of Maven and of Gradle, with their modules.

use super::files::Files;
use super::own_commands::{OwnCommand, Toolbox};
use super::recipe::{Check, Recipe, Standing, fetched_on_first_use, word};
use super::survey::{Ecosystem, Workspace};

pub(super) const MAVEN: Ecosystem =
    Ecosystem { manifests: &["pom.xml"], members: modules, recipe: maven };
pub(super) const GRADLE: Ecosystem = Ecosystem {
    manifests: &["build.gradle", "settings.gradle"],
    members: subprojects,
    recipe: gradle,
};

/// Each gate starts Java, and Maven's tests a module's dependencies too. So a larger project has one gate.
const MAX_MODULES: usize = 8;

/// CI's own command would need the network. Its variables are of use all the same.
const TOOLBOX: Toolbox<'_> = Toolbox {
    runners: &["mvn", "mvnw", "gradle", "gradlew"],
    provides: &|_| None,
    has_one_way: true,
};

/// With those of its modules.
fn modules(files: &Files<'_>) -> Vec<String> {
    let text = files.read("pom.xml").unwrap_or_default();
    let Ok(document) = roxmltree::Document::parse(&text) else { return Vec::new() };
    let is_in_profile =
        |it: &roxmltree::Node<'_, '_>| it.ancestors().any(|it| it.has_tag_name("profile"));
    let nodes = document.descendants().filter(|it| it.has_tag_name("module") && !is_in_profile(it));
    let mut all = Vec::new();
    for name in nodes.filter_map(|it| it.text()).map(str::trim) {
        let inner = files
            .within(name)
            .filter(|it| it.folder != files.folder && it.folder.is_within(&files.folder));
        all.extend(inner.iter().flat_map(modules).map(|it| format!("{name}/{it}")));
        all.push(name.to_owned());
    }
    all
}

/// A build of Gradle's is a program, so every project beneath its settings is taken to be a part of it.
fn subprojects(files: &Files<'_>) -> Vec<String> {
    Vec::from_iter(files.has_any(&["settings.gradle"]).then(|| "**".to_owned()))
}

fn maven(workspace: &Workspace<'_>) -> Option<Recipe> {
    let files = &workspace.files;
    let (tool, mvn) = if files.has("mvnw") { ("java", "./mvnw") } else { ("mvn", "mvn") };
    let mut recipe = Recipe::new("Maven", &files.folder, tool, &["pom.xml", ".mvn"]);
    recipe.advice.extend(files.has("mvnw").then(|| fetched_on_first_use("Maven")));
    // Maven fetches its test runner only when it has tests to run.
    recipe.setup.push(format!("{mvn} -B -q --fail-never test"));
    recipe
        .setup
        .push("find . -name pom.xml -execdir rm -rf target ';' -o -name target -prune".into());
    // Maven leaves the classes and resources of deleted sources there, and goes on using them.
    recipe.do_not_keep = Some("target");
    // The mirror that a download came from is named in settings.xml, which not every sandbox can show.
    let test =
        format!("{mvn} -B --offline -Daether.enhancedLocalRepository.trackingFilename=none test");
    let leaves: Vec<_> = workspace.members.iter().filter(|it| modules(it).is_empty()).collect();
    add_tests(&mut recipe, workspace, &leaves, (r#"test -e "$folder/pom.xml""#, &test), |folder| {
        format!("{test} -am -pl {folder}")
    });
    Some(recipe)
}

fn gradle(workspace: &Workspace<'_>) -> Option<Recipe> {
    let files = &workspace.files;
    let (tool, gradle) =
        if files.has("gradlew") { ("java", "./gradlew") } else { ("gradle", "gradle") };
    let inputs = ["*.gradle", "*.gradle.kts", "gradle.properties", "gradle/"];
    let mut recipe = Recipe::new("Gradle", &files.folder, tool, &inputs);
    recipe.advice.extend(files.has("gradlew").then(|| fetched_on_first_use("Gradle")));
    // Gradle, too, fetches what the tests need only when it runs them.
    recipe.setup.push(format!("({gradle} --no-daemon -q --continue test || true)"));
    recipe.setup.push(format!("{gradle} --no-daemon -q clean && rm -rf .gradle"));

    let scripts = |files: &Files<'_>, start: &str| -> String {
        files
            .names()
            .iter()
            .filter(|it| it.starts_with(start))
            .filter_map(|it| files.read(it))
            .collect()
    };
    let settings = scripts(files, "settings.gradle");
    let is_included = |it: &&Files<'_>| {
        let name = workspace.way_to(&it.folder).replace('/', ":");
        ["\"", "'"].iter().any(|quote| settings.contains(&format!("{name}{quote}")))
    };
    // In these cases a project's own script may not tell all that it depends on.
    let is_plain = workspace.members.iter().all(|it| is_included(&it) && it.has("src"))
        && !settings.contains("project(")
        && !scripts(files, "build.gradle").contains("project(")
        && !files.has("src");
    let projects: Vec<_> = workspace.members.iter().filter(|_| is_plain).collect();
    let test = format!("{gradle} --offline --no-daemon test");
    let is_project = r#"test -e "$folder/src" && grep -qsF -- "${folder##*/}" settings.gradle*"#;
    add_tests(&mut recipe, workspace, &projects, (is_project, &test), |folder| {
        format!("{test} -p {folder}")
    });
    Some(recipe)
}

/// A gate for each of the `modules`, or else one that runs `whole`. The shell line `has_tests` tells a new module.
fn add_tests(
    recipe: &mut Recipe,
    workspace: &Workspace<'_>,
    modules: &[&Files<'_>],
    (has_tests, whole): (&str, &str),
    of_module: impl Fn(&str) -> String,
) {
    let env = OwnCommand::find(workspace.survey, &workspace.files, &TOOLBOX).env;
    if !(2..=MAX_MODULES).contains(&modules.len()) {
        let gate = Check::new("test", workspace.folder(), whole, Standing::Blocks);
        return recipe.gates.push(Check { env, ..gate });
    }
    for module in modules {
        let root = workspace.files.seen_from(&module.folder, "");
        let run = format!(
            "cd {root} && {}",
            of_module(&word(&format!("./{}", workspace.way_to(&module.folder))))
        );
        recipe.gates.push(Check {
            env: env.clone(),
            ..Check::new("test", &module.folder, run, Standing::Blocks)
        });
    }
    let known: Vec<_> = workspace.members.iter().map(|it| it.folder.clone()).collect();
    recipe.gates.push(workspace.gate_for_new_packages(
        &known,
        has_tests,
        &of_module(r#""$folder""#),
    ));
}
