//! Go's modules and workspaces.

use super::files::Files;
use super::own_commands::{OwnCommand, Toolbox};
use super::recipe::{
    Check, Formatter, LockFile, Recipe, Standing, fetched_on_first_use, is_installed, word,
};
use super::survey::{Ecosystem, Workspace};

pub(super) const GO: Ecosystem = Ecosystem { manifests: &["go.mod", "go.work"], members, recipe };

const TOOLBOX: Toolbox<'_> = Toolbox { runners: &["go"], provides: &|_| None, has_one_way: true };

fn members(files: &Files<'_>) -> Vec<String> {
    let text = files.read("go.work").unwrap_or_default();
    let lines = text
        .lines()
        .filter(|it| !it.contains("=>"))
        .map(|it| it.split("//").next().unwrap_or_default());
    lines.flat_map(str::split_whitespace).map(|it| it.trim_matches('"').to_owned()).collect()
}

fn recipe(workspace: &Workspace<'_>) -> Option<Recipe> {
    let Workspace { survey, files, members } = workspace;
    let mut recipe = Recipe::new("Go", &files.folder, "go", &["go.mod", "go.sum", "go.work"]);
    recipe.setup.push("go mod download".into());
    if ["go.mod", "go.work"].iter().any(|it| files.mentions(it, "\ntoolchain ")) {
        recipe.advice.push(fetched_on_first_use("the Go toolchain that the project names"));
    }
    // `go mod tidy` would edit go.mod too.
    let run = "go mod download && go list -mod=mod -deps -test ./... > /dev/null".into();
    let is_alone = !files.has("go.work") && !files.has("vendor");
    recipe.lock = is_alone.then_some(LockFile { name: "go.sum", run, from: &["go.mod"] });

    // A module that only pins the versions of tools has nothing to test.
    let is_for_tools = |it: &Files<'_>| {
        let mut sources = it.walk().filter(|it| it.name().ends_with(b".go"));
        it.folder.name() == b"tools"
            && sources.all(|path| it.root().mentions(&path.to_string(), "build tools"))
    };
    let modules = [files].into_iter().chain(members);
    let modules: Vec<_> = modules.filter(|it| it.has("go.mod") && !is_for_tools(it)).collect();
    for module in &modules {
        if files.has_any(&[".golangci."]) {
            let missing = Standing::Off("golangci-lint is not installed");
            let standing = if is_installed("golangci-lint") { Standing::Warns } else { missing };
            recipe.gates.push(Check::new("lint", &module.folder, "golangci-lint run", standing));
        }
        let usual = Check::new("test", &module.folder, "go test ./...", Standing::Blocks);
        let mut own = OwnCommand::find(survey, module, &TOOLBOX);
        // CI's race detector needs cgo, which many builds of Go lack.
        own.run = own.run.map(|it| it.replace(" -race", ""));
        recipe.gates.push(own.apply(usual, ""));
    }
    if !members.is_empty() {
        let known: Vec<_> = members.iter().map(|it| it.folder.clone()).collect();
        let has_tests = r#"test -e "$folder/go.mod""#;
        recipe.gates.push(workspace.gate_for_new_packages(
            &known,
            has_tests,
            r#"(cd "$folder" && go test ./...)"#,
        ));
    }
    let pattern = |it: &&Files<'_>| match workspace.way_to(&it.folder) {
        way if way.is_empty() => "./...".to_owned(),
        way => word(&format!("./{way}/...")),
    };
    let run = format!("go fmt {}", modules.iter().map(pattern).collect::<Vec<_>>().join(" "));
    recipe.fixer = Some(Formatter { run, paths: &["*.go"] });
    Some(recipe).filter(|_| !modules.is_empty())
}
