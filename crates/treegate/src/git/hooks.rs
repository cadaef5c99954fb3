//! The repository's commit hooks: which there are, and where. They run only in a sandbox.

use std::fmt;
use std::path::PathBuf;

use rustix::fs::Access;

use super::{Mode, Repo};
use crate::error::Result;
use crate::fs;
use crate::path::RepoPath;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hook {
    PreCommit,
    PreMergeCommit,
    PrepareCommitMsg,
    CommitMsg,
}

const ALL: [Hook; 4] =
    [Hook::PreCommit, Hook::PreMergeCommit, Hook::PrepareCommitMsg, Hook::CommitMsg];

pub(crate) struct Hooks {
    pub folder: HooksFolder,
    /// The hooks in that folder, each with the file that it really is.
    pub files: Vec<(Hook, PathBuf)>,
    /// The hooks that git's settings define, each with its command.
    pub commands: Vec<(Hook, Vec<u8>)>,
    /// The hooks that HEAD has, and that are gone from the checkout. A step may have removed them.
    removed: Vec<Hook>,
}

pub(crate) enum HooksFolder {
    /// By its path from the git dir that all worktrees share.
    InGitDir(RepoPath),
    InCheckout(RepoPath),
    Elsewhere(PathBuf),
}

impl fmt::Display for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PreCommit => "pre-commit",
            Self::PreMergeCommit => "pre-merge-commit",
            Self::PrepareCommitMsg => "prepare-commit-msg",
            Self::CommitMsg => "commit-msg",
        })
    }
}

impl Hooks {
    pub fn has(&self, hook: Hook) -> bool {
        self.has_file(hook)
            || self.commands.iter().any(|it| it.0 == hook)
            || self.removed.contains(&hook)
    }

    pub fn has_file(&self, hook: Hook) -> bool {
        self.files.iter().any(|it| it.0 == hook)
    }
}

impl Repo {
    /// It is `None` if `git commit` and `git merge` would run no hook before they commit.
    pub fn commit_hooks(&self) -> Option<Hooks> {
        let settings = self.settings();
        let folder =
            self.hooks_path().unwrap_or_else(|| fs::canonical(&self.common_dir.join("hooks")));
        let mut files = Vec::new();
        let mut commands = Vec::new();
        for hook in ALL {
            let file = folder.join(hook.to_string());
            if file.is_file() && rustix::fs::access(&file, Access::EXEC_OK).is_ok() {
                files.push((hook, fs::canonical(&file)));
            }
            for setting in settings.all.iter().filter(|it| it.value == hook.to_string()) {
                if let Some((name, b"event")) = setting.parts("hook") {
                    let command =
                        settings.get(&format!("hook.{}.command", String::from_utf8_lossy(name)));
                    commands.extend(command.map(|it| (hook, it.to_vec())));
                }
            }
        }
        let within =
            |root: &PathBuf| folder.strip_prefix(fs::canonical(root)).ok().map(RepoPath::from_path);
        let folder = match (within(&self.common_dir), within(&self.work_tree)) {
            (Some(path), _) => HooksFolder::InGitDir(path),
            (None, Some(path)) => HooksFolder::InCheckout(path),
            (None, None) => HooksFolder::Elsewhere(folder),
        };
        let is_removed = |hook: &Hook| {
            files.iter().all(|it| it.0 != *hook) && self.is_in_head(&folder, *hook).unwrap_or(false)
        };
        let removed = ALL.into_iter().filter(is_removed).collect();
        let hooks = Hooks { folder, files, commands, removed };
        ALL.into_iter().any(|it| hooks.has(it)).then_some(hooks)
    }

    fn is_in_head(&self, folder: &HooksFolder, hook: Hook) -> Result<bool> {
        let HooksFolder::InCheckout(folder) = folder else { return Ok(false) };
        let files =
            self.entries(&self.tree_of(&self.head()?.commit)?, [&folder.join(hook.to_string())])?;
        Ok(files.values().any(|it| it.mode == Mode::Executable))
    }
}
