//! Projects that CMake or Make builds.

use super::files::Files;
use super::reading::Reading;
use super::recipe::{Recipe, Standing, fetched_on_first_use};
use super::tasks;

pub(super) fn cmake(files: &Files<'_>) -> Option<Recipe> {
    let text = files.read("CMakeLists.txt")?.to_lowercase();
    let mut recipe = Recipe::new("CMake", &files.folder, "cmake", &[]);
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

/// If the subfolders `have_tests` of their own, it counts only if its task does more than to run those.
pub(super) fn make(files: &Files<'_>, have_tests: bool) -> Option<Recipe> {
    ["GNUmakefile", "makefile", "Makefile"].iter().find(|name| files.has(name))?;
    let target = ["test", "check"].into_iter().find(|it| tasks::find(files, "make", it).is_some());
    let line = target.map_or("make".into(), |it| format!("make {it}"));
    let reading = Reading::of(files, &line);
    if have_tests
        && (target.is_none()
            || reading.delegates
            || !reading.tests.is_empty()
            || reading.objection().is_some())
    {
        return None;
    }
    let mut recipe = Recipe::new("Make", &files.folder, "make", &[]);
    recipe.gate("test", line, reading.objection().map_or(Standing::Blocks, Standing::Off));
    Some(recipe)
}
