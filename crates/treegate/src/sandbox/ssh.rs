//! Keeping ssh working inside the fence.
//!
//! In an ordinary user's namespace, root's files seem to belong to nobody, and ssh refuses to read
//! its settings from such a file. So the fence covers each with a copy that is the user's own.

use std::ffi::OsString;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::fs;

/// Bubblewrap's options for that. The copies are made in `tmp`.
pub(super) fn config_mounts(tmp: &Path) -> Vec<OsString> {
    if rustix::process::geteuid().is_root() {
        return Vec::new();
    }
    let mut files = Vec::new();
    add_with_includes("/etc/ssh/ssh_config".as_ref(), "/etc/ssh".as_ref(), &mut files);
    if let Some(folder) = std::env::home_dir().map(|home| home.join(".ssh")) {
        add_with_includes(&folder.join("config"), &folder, &mut files);
    }
    // Outside, too, ssh refuses a file that others can write to.
    files.retain(|file| file.metadata().is_ok_and(|it| it.uid() == 0 && it.mode() & 0o022 == 0));
    let cover = |(number, file): (usize, PathBuf)| {
        let copy = tmp.join(format!(".ssh-config-{number}"));
        fs::replace(&copy, &std::fs::read(&file).ok()?).ok()?;
        std::fs::set_permissions(&copy, std::fs::Permissions::from_mode(0o600)).ok()?;
        Some(["--ro-bind".into(), copy.into(), file.into()])
    };
    files.into_iter().enumerate().filter_map(cover).flatten().collect()
}

/// A relative path in an `Include` starts at `folder`.
fn add_with_includes(file: &Path, folder: &Path, files: &mut Vec<PathBuf>) {
    let Some(file) = file.canonicalize().ok().filter(|it| it.is_file() && !files.contains(it))
    else {
        return;
    };
    let text = String::from_utf8_lossy(&std::fs::read(&file).unwrap_or_default()).into_owned();
    files.push(file);
    for line in text.lines() {
        let Some((keyword, patterns)) = line.trim().split_once([' ', '\t', '=']) else { continue };
        let patterns =
            shlex::split(patterns.trim_start_matches([' ', '\t', '='])).unwrap_or_default();
        for pattern in patterns.iter().filter(|_| keyword.eq_ignore_ascii_case("include")) {
            let pattern = fs::resolve(pattern.as_ref(), folder);
            let found = glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten();
            found.for_each(|file| add_with_includes(&file, folder, files));
        }
    }
}
