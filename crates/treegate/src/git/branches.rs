//! Branches that are in use: which they are, and keeping a worker from moving them.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::{RefName, Registration, Repo};
use crate::error::{Error, Result};
use crate::fs;
use crate::ids::{CommitId, ObjectId};
use crate::process::shell_quote;

/// The variable in which git passes `-c` settings on to other git commands.
const PARAMETERS: &str = "GIT_CONFIG_PARAMETERS";

impl Repo {
    /// Every branch that `git branch -f` would refuse to move, with the worktree that uses it.
    pub fn branches_in_use(&self) -> Result<Vec<(RefName, Registration)>> {
        let mut worktrees = self.linked_worktrees();
        // From a linked worktree, the main one cannot always be found. Its git dir can.
        let unknown =
            || Registration { root: self.common_dir.clone(), git_dir: self.common_dir.clone() };
        worktrees.extend(self.main_worktree().or_else(|| (!self.is_bare()).then(unknown)));
        let mut branches = Vec::new();
        for worktree in worktrees {
            let own = self
                .symbolic_head(&worktree.git_dir)?
                .into_iter()
                .chain(worktree.branches_under_way());
            let updated = std::fs::read(worktree.git_dir.join("rebase-merge/update-refs"))
                .unwrap_or_default();
            let updated =
                updated.lines().step_by(3).map(|name| RefName(name.to_str_lossy().into_owned()));
            branches.extend(own.chain(updated).map(|branch| (branch, worktree.clone())));
        }
        Ok(branches)
    }

    /// Fails if treegate must not move `branch` without a checkout.
    pub fn require_movable(&self, branch: &RefName) -> Result<()> {
        if branch.branch_name().is_none() {
            return Ok(());
        }
        let advice = "use `--land commit` there, or name another branch";
        if let Some((_, user)) =
            self.branches_in_use()?.into_iter().find(|(name, _)| name == branch)
        {
            let place = user.root.display();
            return Err(Error::refused(
                match self.symbolic_head(&user.git_dir)?.as_ref() == Some(branch) {
                    true => format!("branch `{branch}` is checked out in {place}; {advice}"),
                    false => format!(
                        "branch `{branch}` is part of a rebase or a bisection in {place}; finish that first"
                    ),
                },
            ));
        }
        let is_plain_file = || {
            fs::read(&self.ref_file(branch))
                .is_ok_and(|it| it.is_none_or(|it| !it.starts_with(b"ref:")))
        };
        if !self.uses_reftable() && is_plain_file() {
            return Ok(());
        }
        match self.git("symbolic-ref").args(["-q", branch.as_str()]).ask()? {
            (true, target) => {
                let target = RefName(target.trim_ascii().to_str_lossy().into_owned());
                Err(Error::refused(format!(
                    "`{branch}` is only another name for `{target}`; name that branch"
                )))
            }
            (false, _) => Ok(()),
        }
    }

    /// The file of a branch, which a fence can make read-only. A packed branch is given one, with
    /// the commit that it has. There is none in a reftable, or while git is changing the branch.
    pub fn loose_file_of(&self, branch: &RefName) -> Option<PathBuf> {
        let file = self.ref_file(branch);
        let lock = self.ref_lock_file(branch);
        if !self.uses_reftable() && !file.exists() && fs::own_dir(file.parent()?).is_ok() {
            let held = fs::create_new(&lock).ok()?;
            // It is read under the lock, so nobody moves it meanwhile.
            let unpack = || {
                let commit = self.find(branch).ok()?.filter(|_| !file.exists())?;
                std::io::Write::write_all(&mut &held, format!("{commit}\n").as_bytes()).ok()?;
                held.sync_all().and_then(|()| std::fs::rename(&lock, &file)).ok()
            };
            if unpack().is_none() {
                fs::remove_file(&lock).ok()?;
            }
        }
        file.is_file().then_some(file)
    }

    /// Where the reflog of a worktree's HEAD last saw it. Moving its branch from another worktree
    /// adds nothing to that reflog.
    pub fn last_logged_head(&self, worktree: &Registration) -> Option<CommitId> {
        let git = self.git("rev-list").env("GIT_DIR", &worktree.git_dir);
        ObjectId::parse(git.args(["--walk-reflogs", "-1", "HEAD", "--"]).run().ok()?.trim_ascii())
            .map(CommitId)
    }

    /// The variable with which a worker's own git syncs what it writes to the user's repository,
    /// and refuses to move the `guarded` branches, which takes git 2.54. It applies in `worktree`
    /// alone, and needs a `file` to keep the settings in.
    pub fn settings_for_worker(
        &self,
        worktree: &Registration,
        guarded: &[RefName],
        file: &Path,
    ) -> Result<(String, OsString)> {
        let mut text =
            "[core]\nfsync = loose-object,reference,index\nfsyncMethod = fsync\n".to_owned();
        // The backup would have the conflict's markers, and be part of the work.
        text += "[mergetool]\nkeepBackup = false\n";
        if !guarded.is_empty() {
            let names: Vec<_> = guarded.iter().map(|name| shell_quote(name.as_str())).collect();
            let refuse =
                r#"echo "treegate: a step may not move $name, which is in use" >&2; exit 1"#;
            let line = format!(
                "guard() {{ while read -r old new name; do case $1:$name in prepared:{}) {refuse};; esac; done; }}; guard",
                names.join("|prepared:")
            );
            let line = line.replace('\\', r"\\").replace('"', "\\\"");
            text += &format!(
                "[hook \"treegate-guard\"]\nevent = reference-transaction\ncommand = \"{line}\"\n"
            );
        }
        fs::replace(file, text.as_bytes())?;
        let mut value = std::env::var_os(PARAMETERS).unwrap_or_default().into_vec();
        value.extend((!value.is_empty()).then_some(b' '));
        value.extend(format!("'includeIf.gitdir:**/worktrees/{}.path'='", worktree.name()).bytes());
        value.extend(file.as_os_str().as_bytes().replace("'", r"'\''").into_iter().chain(*b"'"));
        Ok((PARAMETERS.to_owned(), OsString::from_vec(value)))
    }
}
