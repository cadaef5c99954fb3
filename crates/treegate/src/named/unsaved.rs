//! What only one worktree has, and so stands in the way of removing it.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::NamedRecord;
use super::inspect::running_in;
use crate::config::Config;
use crate::error::{Error, Result, listed};
use crate::fs::{self, Content, Dir, FileKind};
use crate::git::{Author, RefName, Registration, Repo};
use crate::history::Target;
use crate::ids::{CommitId, TreeId};
use crate::land::Lane;
use crate::path::RepoPath;
use crate::runtime::Runtime;
use crate::site::Site;
use crate::snapshot::{Found, Snapshot, files_within, unrestorable};
use crate::worktree::{self, WorktreeExtras};

/// Ignored things that tools make again by themselves, beside the `keep` folders.
const REGENERATED: &[&str] =
    &["__pycache__", ".pyc", ".egg-info", ".DS_Store", ".eslintcache", ".tsbuildinfo"];

/// What only this worktree has.
pub(super) struct Unsaved {
    repo: Repo,
    files: Snapshot,
    edited: BTreeSet<RepoPath>,
    ignored: BTreeSet<RepoPath>,
}

const FORCE: &str = "`--force` saves that to a ref and removes the worktree";

/// Fails if the worktree must stay. Otherwise it returns what has to be saved first, which only
/// `force` allows.
pub(super) fn check_removal(
    runtime: &Runtime,
    worktree: &Registration,
    force: bool,
) -> Result<Option<Unsaved>> {
    let foreign = || refusal(worktree, "treegate did not make it; use `git worktree remove`");
    let record = NamedRecord::of(worktree).ok_or_else(foreign)?;
    check_unused(runtime, worktree)?;
    if !force && has_commits_on_no_branch(&runtime.site.repo, worktree)? {
        return Err(refusal(worktree, format!("it has commits that are on no branch; {FORCE}")));
    }
    let Some(own) = open(runtime, worktree)? else { return Ok(None) };
    let unsaved = find_unsaved(runtime, worktree, own, &record)?;
    if let Some(reason) = unsaved.reason_to_stay()?.filter(|_| !force) {
        return Err(refusal(worktree, format!("{reason}; {FORCE}")));
    }
    Ok(Some(unsaved).filter(|it| !it.edited.is_empty() || !it.ignored.is_empty()))
}

fn check_unused(runtime: &Runtime, worktree: &Registration) -> Result<()> {
    let is_inside =
        |it: &Registration| it.root != worktree.root && it.root.starts_with(&worktree.root);
    let reason = if worktree.is_locked() {
        "it is locked; `git worktree unlock` lifts that".to_owned()
    } else if let Some(inner) = runtime.site.repo.linked_worktrees().into_iter().find(is_inside) {
        format!("another worktree is inside it, at {}; remove that first", inner.root.display())
    } else if let Some(run) = running_in(runtime, worktree)?.first() {
        format!("run {run} is at work there")
    } else {
        return Ok(());
    };
    Err(refusal(worktree, reason))
}

fn has_commits_on_no_branch(repo: &Repo, worktree: &Registration) -> Result<bool> {
    let Some(commit) = repo.commit_of(worktree)? else { return Ok(false) };
    Ok(repo.branch_of(worktree)?.is_none() && !repo.is_on_a_branch(&commit)?)
}

/// The repository as seen from the worktree. `None` if its folder is gone.
fn open(runtime: &Runtime, worktree: &Registration) -> Result<Option<Repo>> {
    if worktree.root.symlink_metadata().is_ok() {
        let own = Repo::at(&worktree.root).filter(|own| own.git_dir == worktree.git_dir);
        let astray = "it does not lead back to this repository; try `git worktree repair`";
        return own.map(Some).ok_or_else(|| refusal(worktree, astray));
    }
    match super::moved_to(runtime, worktree) {
        Some(moved) => Err(refusal(
            worktree,
            format!("it has moved; run `git worktree repair {}`", moved.display()),
        )),
        None => Ok(None),
    }
}

/// Fails if the worktree has something that not even `--force` could save.
fn find_unsaved(
    runtime: &Runtime,
    worktree: &Registration,
    own: Repo,
    record: &NamedRecord,
) -> Result<Unsaved> {
    let site = Arc::new(Site::open(own.clone(), Some(runtime.site.history.path()))?);
    let mut files = Lane::new(&site, &Target::Files)?.lock(runtime)?.snapshot(&own)?;
    let scratch = own.git_dir.join("treegate-compare");
    let raw = unrestorable(&own, &files.tree, &own.filtered_files()?, &scratch)?;
    files.tree = own.with_entries(&files.tree, &raw)?;

    let (ignored, mut unsavable) = precious_ignored(runtime, &own, &files, record)?;
    let left_out = files.left_out.iter().map(|(path, _)| path);
    let has_work = |path: &&RepoPath| !is_expendable_submodule(&worktree.root.join(path.as_path()));
    let submodules = files.submodules.iter().filter(has_work);
    unsavable.extend(files.repositories.iter().chain(left_out).chain(submodules).cloned());
    if !unsavable.is_empty() {
        let reason = "no ref can hold these repositories or files, so move them away first";
        return Err(refusal(worktree, format!("{reason}{}", names(&unsavable))));
    }
    let head = own.tree_of(&own.head()?.commit)?;
    let edits = [own.diff(Some(&head), &files.tree)?, own.diff(Some(&head), &files.index_tree)?];
    let edited = edits.into_iter().flatten().map(|it| it.path).collect();
    Ok(Unsaved { repo: own, files, edited, ignored })
}

impl Unsaved {
    fn reason_to_stay(&self) -> Result<Option<String>> {
        Ok(if !self.edited.is_empty() {
            Some(format!("it has uncommitted work{}", names(&self.edited)))
        } else if !self.ignored.is_empty() {
            let reason = "it has ignored files that the checkout does not have as they are";
            Some(format!("{reason}{}", names(&self.ignored)))
        } else {
            self.repo.operation_in_progress()?.map(|it| format!("it is in the middle of a {it}"))
        })
    }
}

fn refusal(worktree: &Registration, reason: impl std::fmt::Display) -> Error {
    Error::refused(format!("{} was not removed: {reason}", worktree.root.display()))
}

fn names<'a>(paths: impl IntoIterator<Item = &'a RepoPath>) -> String {
    listed(&paths.into_iter().map(RepoPath::to_path_buf).collect::<Vec<_>>())
}

/// The ignored files that exist nowhere else, and the repositories among them.
fn precious_ignored(
    runtime: &Runtime,
    own: &Repo,
    files: &Snapshot,
    record: &NamedRecord,
) -> Result<(BTreeSet<RepoPath>, Vec<RepoPath>)> {
    // A bare repository has no main worktree, and then the copies came from another.
    let source = record.source.as_ref().map(RepoPath::to_path_buf);
    let others =
        [worktree::main_root(own), runtime.site.repo.work_tree.clone()].into_iter().chain(source);
    let others =
        others.filter(|root| *root != own.work_tree).filter_map(|root| Dir::open(&root).ok());
    let (top, others): (_, Vec<_>) = (Dir::open(&own.work_tree)?, others.collect());
    let caches = WorktreeExtras::bare(own, &runtime.config().unwrap_or_else(|_| Config::default()));
    let is_cache = |found: &Found| {
        caches.keeps(found)
            || found.stat.kind == FileKind::Symlink
            || REGENERATED.iter().any(|ending| found.path.name().ends_with(ending.as_bytes()))
            || top.stat_path(&found.path.join("CACHEDIR.TAG")).is_ok_and(|tag| tag.is_some())
    };
    let mut precious = BTreeSet::new();
    let mut repositories = BTreeSet::new();
    for found in files.ignored.iter().filter(|found| !is_cache(found)) {
        for file in files_within(&top, &found.path)?.into_iter().filter(|file| file.stat.is_blob())
        {
            let theirs = others.iter().filter_map(|other| Content::at(other, &file.path).ok());
            let theirs: Vec<_> = theirs.filter(|content| *content != Content::Absent).collect();
            let is_ours = theirs.is_empty()
                && file.stat.stamp.changed <= record.ready
                && !record.included.contains(&file.path);
            let in_kept = || {
                file.path.ancestors().any(|path| caches.keeps(&Found { path, stat: found.stat }))
            };
            if is_ours
                || in_kept()
                || !theirs.is_empty() && theirs.contains(&Content::at(&top, &file.path)?)
            {
                continue;
            } else if file.path.is_safe() {
                precious.insert(file.path);
            } else {
                repositories.extend(file.path.ancestors().find(RepoPath::is_safe));
            }
        }
    }
    Ok((precious, repositories.into_iter().collect()))
}

/// Saves the files to the ref `name`, as a commit on `head`.
pub(super) fn save(unsaved: &Unsaved, head: &CommitId, name: &RefName) -> Result<()> {
    let Unsaved { repo, files, ignored, .. } = unsaved;
    repo.saving_privately(|| {
        let index = repo.git_dir.join("treegate-index");
        let stored = repo.store_files(&repo.work_tree, &files.tree, ignored, &index)?;
        let tree = repo.with_entries(&files.tree, &stored)?;
        repo.keep(name, &commit(unsaved, &tree, head)?).map(|()| stored)
    })
}

/// The index is a second parent where that differs.
fn commit(
    Unsaved { repo, files, .. }: &Unsaved,
    tree: &TreeId,
    head: &CommitId,
) -> Result<CommitId> {
    let mut parents = vec![head.clone()];
    if files.index_tree != repo.tree_of(head)? && files.index_tree != *tree {
        parents.push(repo.commit(
            &files.index_tree,
            &parents,
            "treegate: the index",
            Author::Treegate,
        )?);
    }
    repo.commit(
        tree,
        &parents,
        &format!("treegate: the files of {}", repo.work_tree.display()),
        Author::Treegate,
    )
}

/// A worktree's submodules live and die with it, so each must be clean and pushed.
fn is_expendable_submodule(root: &Path) -> bool {
    match Repo::at(root) {
        Some(inner) => {
            inner.status().is_ok_and(|paths| paths.is_empty())
                && inner.is_all_pushed().unwrap_or(false)
        }
        None => fs::list(root).is_empty(),
    }
}
