//! What is known of particular build tools. It decides only how much of a cache can stay: a cache of
//! any other tool is treated with the most suspicion.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::fs::{self, FileKind};
use crate::path::RepoPath;

/// Whether `folder` in these `layers` is the own folder of a tool that keeps a record of its sources
/// and its settings, as Cargo, mypy and Python do.
pub(crate) fn tracks_everything(layers: &[PathBuf], folder: &RepoPath) -> bool {
    folder.components().any(|name| name == b"__pycache__")
        || ["CACHEDIR.TAG", ".rustc_info.json"].iter().any(|name| has(layers, folder, name))
}

/// The same for its sources alone. CMake goes on with the first value that an option has had.
pub(super) fn tracks_its_sources(layers: &[PathBuf], folder: &RepoPath) -> bool {
    tracks_everything(layers, folder) || has(layers, folder, "CMakeCache.txt")
}

/// Whether `path` says how to build, for a tool that does not build again when that changes. The gates'
/// own lines may give flags to any tool.
pub(super) fn is_recipe(path: &RepoPath) -> bool {
    let name = path.name().to_ascii_lowercase();
    let endings = [".mk", ".mak", ".make", ".cmake", "cmakelists.txt", "cmakepresets.json"];
    path.as_bytes() == crate::config::FILE.as_bytes()
        || name.starts_with(b"makefile")
        || [&b"gnumakefile"[..], b"meson.options", b"meson_options.txt"].contains(&&*name)
        || endings.iter().any(|it| name.ends_with(it.as_bytes()))
}

/// The programs that Cargo has put in `folder`, such as `target/debug/app`. It never removes one, and
/// it puts back those that still exist at no cost.
pub(crate) fn cargo_programs(layers: &[PathBuf], folder: &RepoPath) -> Vec<RepoPath> {
    let inside = |folder: &RepoPath| -> BTreeSet<RepoPath> {
        let paths = fs::merged_at(layers, folder).into_iter().flat_map(|it| fs::list(&it));
        paths.filter_map(|it| Some(folder.join(it.file_name()?.as_bytes()))).collect()
    };
    let is_profile = |it: &RepoPath| has(layers, it, ".cargo-lock");
    let is_program = |path: &RepoPath| {
        fs::find_in(layers, path)
            .is_some_and(|(_, it)| it.kind == FileKind::File && it.permissions & 0o100 != 0)
    };
    if !has(layers, folder, ".rustc_info.json") {
        return Vec::new();
    }
    // With `--target`, the profiles are one folder further down.
    let (mut profiles, platforms): (Vec<_>, Vec<_>) =
        inside(folder).into_iter().partition(is_profile);
    profiles.extend(platforms.iter().flat_map(inside).filter(is_profile));
    let places = profiles.into_iter().flat_map(|it| [it.join("examples"), it]);
    places.flat_map(|it| inside(&it)).filter(is_program).collect()
}

fn has(layers: &[PathBuf], folder: &RepoPath, name: &str) -> bool {
    fs::find_in(layers, &folder.join(name)).is_some()
}
