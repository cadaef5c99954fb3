//! `merge`: a branch enters the path as a change.

use std::sync::Arc;

use crate::error::{Error, Result, listed};
use crate::git::{RefName, Repo};
use crate::history::{ChangeKind, Work};
use crate::path::RepoPath;
use crate::pool::is_slot;
use crate::process::shell_quote;
use crate::report::{Land, Report};
use crate::request::{Kind, Step};
use crate::run::{NewRun, land_work};
use crate::runtime::Runtime;

pub(crate) fn merge(
    runtime: &Arc<Runtime>,
    branch: &RefName,
    squash: bool,
    step: &Step,
) -> Result<Report> {
    let repo = &runtime.site.repo;
    let capture = repo
        .find(branch)?
        .ok_or_else(|| Error::refused(format!("there is no branch `{branch}`")))?;
    let head = repo.head()?;
    if head.branch.as_ref() == Some(branch) {
        return Err(Error::refused(format!(
            "`{branch}` is the current branch; run this in the worktree that is to receive it"
        )));
    }
    let unrelated = || match repo.is_shallow() {
        true => Error::refused(format!(
            "this clone is shallow, and lacks the history that joins `{branch}` to the current branch; get it with `git fetch --unshallow`"
        )),
        false => Error::refused(format!("`{branch}` shares no history with the current branch")),
    };
    let base = repo.merge_base(&head.commit, &capture)?.ok_or_else(unrelated)?;
    let message = match squash {
        true => repo.messages(&head.commit, &capture)?.join("\n\n"),
        false => format!("Merge branch '{branch}'"),
    };
    let mut new = NewRun::new(Kind::Merge, step);
    new.request.options.land = Some(Land::Commit);
    new.request.options.branch = None;
    new.warnings.extend(uncommitted_edits(repo, branch)?);
    land_work(runtime, new, Work::new(base, capture, ChangeKind::Merge { squash }), Some(message))
}

/// A warning, if the worktree of `branch` has edits that a merge leaves behind.
fn uncommitted_edits(repo: &Repo, branch: &RefName) -> Result<Option<String>> {
    let Some(worktree) = repo.worktree_on(branch)?.filter(|it| !is_slot(it)) else {
        return Ok(None);
    };
    let Some(own) = Repo::at(&worktree.root) else { return Ok(None) };
    let root = shell_quote(&worktree.root.to_string_lossy());
    let paths: Vec<_> = match own.status() {
        Ok(paths) => paths.iter().map(RepoPath::to_path_buf).collect(),
        Err(error) => {
            return Ok(Some(format!("any uncommitted edits in {root} are not merged: {error}")));
        }
    };
    Ok((!paths.is_empty()).then(|| {
        format!(
            "the worktree of `{branch}` has uncommitted edits, which are not merged{}\n\
             To include them: git -C {root} add -A && git -C {root} commit, and then merge again",
            listed(&paths)
        )
    }))
}
