//! Making a worker that was started from an activated virtual environment import its slot's code.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::fs;

/// The variables to set for a worker in `slot`. If the slot has an environment where the checkout
/// has the active one, that becomes active. Otherwise the slot's copy of each folder that the
/// active one imports from the checkout comes first in Python's path.
pub(crate) fn python_variables(checkout: &Path, slot: &Path) -> Vec<(String, OsString)> {
    let in_slot = |path: &Path| {
        let copy = slot.join(fs::canonical(path).strip_prefix(checkout).ok()?);
        Some(copy.components().collect::<PathBuf>()).filter(|copy| copy.is_dir())
    };
    let folders = |name| -> Vec<_> {
        std::env::var_os(name).iter().flat_map(std::env::split_paths).collect()
    };
    let moved = |it: PathBuf| in_slot(&it).filter(|_| it.is_absolute()).unwrap_or(it);
    let given = folders("PYTHONPATH");
    let mut imports: Vec<_> = given.iter().cloned().map(moved).collect();
    let mut variables = Vec::new();
    for name in ["VIRTUAL_ENV", "CONDA_PREFIX"] {
        let Some(active) = std::env::var_os(name).map(PathBuf::from) else { continue };
        match in_slot(&active).filter(|own| own.join("bin/python").exists()) {
            Some(own) => {
                let replace =
                    |it: PathBuf| if it == active.join("bin") { own.join("bin") } else { it };
                variables.push(("PATH", folders("PATH").into_iter().map(replace).collect()));
                variables.push((name, vec![own]));
            }
            None => imports.extend(editable_folders(&active).iter().filter_map(|it| in_slot(it))),
        }
    }
    variables.extend((imports != given).then_some(("PYTHONPATH", imports)));
    let joined = |(name, it): (&str, Vec<_>)| Some((name.into(), std::env::join_paths(it).ok()?));
    variables.into_iter().filter_map(joined).collect()
}

/// The folders that the editable installs in `environment` import from.
fn editable_folders(environment: &Path) -> Vec<PathBuf> {
    let versions = fs::list(&environment.join("lib"));
    let mut folders = Vec::new();
    for file in versions.iter().flat_map(|it| fs::list(&it.join("site-packages"))) {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let text = || std::fs::read_to_string(&file).unwrap_or_default();
        if name.ends_with(".pth") || name.ends_with(".egg-link") {
            folders.extend(text().lines().filter(|line| line.starts_with('/')).map(PathBuf::from));
        } else if name.starts_with("__editable__") {
            // Setuptools maps each package's name to its path.
            let text = text();
            let mapping = text.lines().filter(|line| line.starts_with("MAPPING"));
            let paths = mapping.flat_map(|line| line.split('\'')).filter(|it| it.starts_with('/'));
            folders.extend(paths.filter_map(|path| Some(Path::new(path).parent()?.to_owned())));
        }
    }
    folders.dedup();
    folders
}
