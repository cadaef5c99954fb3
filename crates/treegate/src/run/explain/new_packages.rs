//! Telling the user what to run after a change to the project's packages has landed in their checkout.

use crate::candidate::Captured;
use crate::project::install_command;
use crate::run::frozen::Frozen;
use crate::run::recorder::Ending;

/// Treegate does not run it for them, since it would start the packages' scripts outside the sandbox.
pub(crate) fn tell_of_new_packages(run: &Frozen, change: &Captured, ending: &Ending) {
    if !matches!(ending, Ending::Landed(_)) || run.destination.land.is_on_branch() {
        return;
    }
    for edit in change.differences(run.repo()).unwrap_or_default() {
        let Some(command) = edit.new.as_ref().and_then(|_| install_command(&edit.path)) else {
            continue;
        };
        let tool = command.split(' ').next().unwrap_or_default();
        let setup = run.config.worktrees.setup.as_ref().map(|it| it.text().replace("&&\n", "&& "));
        // The project's own line has the options that it needs.
        let command = match (setup.filter(|it| it.contains(tool)), edit.path.parent()) {
            (Some(setup), _) => setup,
            (None, folder) if folder.is_root() => command,
            (None, folder) => {
                format!("(cd {} && {command})", crate::process::shell_quote(&format!("./{folder}")))
            }
        };
        let path = edit.path;
        run.events().warn(format!(
            "{path} has changed, so your installed packages are out of date. Run: {command}"
        ));
    }
}
