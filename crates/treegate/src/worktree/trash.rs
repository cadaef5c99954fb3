//! Removing a large folder without making anyone wait.

use std::path::Path;

use crate::error::{Context, Result};
use crate::ids::RunId;
use crate::{fs, process};

/// Moves `folder` into `trash` and has it deleted in the background, or deletes it on the spot if
/// it is small or cannot be moved there. `prune` empties what a reboot leaves.
pub(crate) fn discard(folder: &Path, trash: &Path) -> Result<()> {
    if folder.symlink_metadata().is_err() {
        return Ok(());
    }
    // Checked again here, because deleting through a link would delete someone else's files.
    folder.parent().map(fs::own_dir).transpose()?;
    if fs::has_at_most(folder, 200) {
        return fs::remove_all(folder);
    }
    fs::own_dir(trash)?;
    let doomed = trash.join(RunId::random().as_str());
    if std::fs::rename(folder, &doomed).is_err()
        || !doomed.symlink_metadata().is_ok_and(|it| it.is_dir())
    {
        return fs::remove_all(folder).and(fs::remove_all(&doomed));
    }
    let mut command = process::helper("sh");
    let script = r#"rm -rf -- "$1" || { chmod -R u+rwX "$1"; rm -rf -- "$1"; }"#;
    command.current_dir("/").args(["-c", script, "sh"]).arg(&doomed);
    process::detach(command).at("remove", doomed)
}
