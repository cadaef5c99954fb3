//! Projects that Cargo, Go, Maven, CMake or Make builds.

use super::{Files, Formatter, Recipe, Standing, fetched_on_first_use, is_installed};

pub(super) fn cargo(files: Files<'_>) -> Option<Recipe> {
    let manifest = files.read("Cargo.toml")?;
    let mut recipe =
        Recipe::new("Cargo", "cargo", &["Cargo.toml", "Cargo.lock", "rust-toolchain*"]);
    recipe.setup.push("cargo fetch".into());
    if manifest.contains("lints.clippy") || files.has_any(&["clippy.toml", ".clippy.toml"]) {
        // Each release of Clippy finds more.
        let is_pinned = files.has_any(&["rust-toolchain"]);
        recipe.gate("lint", "cargo clippy --workspace", Standing::blocks_if(is_pinned));
    }
    recipe.gate("test", "cargo test --workspace", Standing::Blocks);
    if files.has_any(&["rustfmt.toml", ".rustfmt.toml"]) || files.ci_mentions("cargo fmt") {
        recipe.fixer = Some(Formatter { run: "cargo fmt --all".into(), paths: &["*.rs"] });
    }
    Some(recipe)
}

pub(super) fn go(files: Files<'_>) -> Option<Recipe> {
    let module = files.read("go.mod")?;
    let mut recipe = Recipe::new("Go", "go", &["go.mod", "go.sum", "go.work"]);
    recipe.setup.push("go mod download".into());
    if module.lines().any(|line| line.starts_with("toolchain ")) {
        recipe.advice.push(fetched_on_first_use("the Go toolchain that go.mod names"));
    }
    if files.has_any(&[".golangci."]) {
        let missing = Standing::Off("golangci-lint is not installed");
        let standing = if is_installed("golangci-lint") { Standing::Warns } else { missing };
        recipe.gate("lint", "golangci-lint run", standing);
    }
    recipe.gate("test", "go test ./...", Standing::Blocks);
    recipe.fixer = Some(Formatter { run: "go fmt ./...".into(), paths: &["*.go"] });
    Some(recipe)
}

pub(super) fn maven(files: Files<'_>) -> Option<Recipe> {
    files.has("pom.xml").then_some(())?;
    let (tool, mvn) = if files.has("mvnw") { ("java", "./mvnw") } else { ("mvn", "mvn") };
    let mut recipe = Recipe::new("Maven", tool, &["pom.xml", ".mvn"]);
    recipe.advice.extend(files.has("mvnw").then(|| fetched_on_first_use("Maven")));
    // Maven fetches its test runner only when it has tests to run.
    recipe.setup.push(format!("{mvn} -B -q --fail-never test"));
    recipe
        .setup
        .push("find . -name pom.xml -execdir rm -rf target ';' -o -name target -prune".into());
    // The mirror that a download came from is named in settings.xml, which not every sandbox can show.
    let any_mirror = "-Daether.enhancedLocalRepository.trackingFilename=none";
    recipe.gate("test", format!("{mvn} -B --offline {any_mirror} test"), Standing::Blocks);
    // Maven leaves the classes and resources of deleted sources there, and goes on using them.
    recipe.do_not_keep = Some("target");
    Some(recipe)
}

pub(super) fn cmake(files: Files<'_>) -> Option<Recipe> {
    let text = files.read("CMakeLists.txt")?.to_lowercase();
    let mut recipe = Recipe::new("CMake", "cmake", &[]);
    let minimum = text.split_once("cmake_minimum_required").and_then(|(_, rest)| {
        let numbers = rest.split(')').next()?.rsplit(|it: char| !it.is_ascii_digit() && it != '.');
        let version = numbers.into_iter().find(|it| !it.is_empty())?.rsplit("...").next()?;
        Some(version.split('.').filter_map(|it| it.parse().ok()).collect::<Vec<u32>>())
    });
    // CMake 4 refuses a project that was written for a version before this one.
    let is_old = minimum.is_some_and(|version| version[..] < [3, 5][..]);
    let policy = if is_old { " -DCMAKE_POLICY_VERSION_MINIMUM=3.5" } else { "" };
    let downloads = ["fetchcontent", "cpmaddpackage"].iter().any(|it| text.contains(it));
    let build = if downloads { "build" } else { r#""$XDG_CACHE_HOME/cmake""# };
    let configure = format!("cmake -S . -B {build}{policy}");
    if downloads {
        (recipe.keep, recipe.inputs) =
            (Some("build"), vec!["CMakeLists.txt".into(), "*.cmake".into()]);
        recipe.setup.push(configure.clone());
        recipe.advice.push(fetched_on_first_use("what CMakeLists.txt downloads"));
    }
    let test = format!("ctest --test-dir {build} --output-on-failure");
    let line = format!("{configure} && cmake --build {build} -j \"$(nproc)\" && {test}");
    recipe.gate("test", line, Standing::Blocks);
    Some(recipe)
}

pub(super) fn make(files: Files<'_>) -> Option<Recipe> {
    let text = ["GNUmakefile", "makefile", "Makefile"].iter().find_map(|name| files.read(name))?;
    let is_defined = |target: &&str| {
        text.lines().filter_map(|line| line.split_once(':')).any(|(targets, _)| {
            !targets.starts_with(['\t', '#']) && targets.split_whitespace().any(|it| it == *target)
        })
    };
    let target = ["test", "check"].into_iter().find(is_defined);
    let mut recipe = Recipe::new("Make", "make", &[]);
    recipe.gate("test", target.map_or("make".into(), |it| format!("make {it}")), Standing::Blocks);
    Some(recipe)
}
