//! What only one worktree has, and so stands in the way of removing it.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::NamedRecord;
use crate::config::Config;
use crate::error::{Error, Result, listed};
use crate::fs::{self, Content, Dir, FileKind};
use crate::git::{Author, Registration, Repo};
use crate::history::Target;
use crate::ids::CommitId;
use crate::land::Lane;
use crate::path::RepoPath;
use crate::site::Site;
use crate::snapshot::{Found, Snapshot, files_within, unrestorable};
use crate::step::Engine;
use crate::worktree::{self, WorktreeExtras};

/// Ignored things that tools make again by themselves, beside the `keep` folders.
const REGENERATED: &[&str] =
    &["__pycache__", ".pyc", ".egg-info", ".DS_Store", ".eslintcache", ".tsbuildinfo"];

/// What only this worktree has.
pub(super) struct Unsaved {
    repo: Repo,
    files: Snapshot,
    edited: Vec<RepoPath>,
    ignored: BTreeSet<RepoPath>,
}

impl Engine {
    /// Fails if the worktree must stay. Otherwise returns what has to be saved first, which only
    /// `force` allows.
    pub(super) fn check_removal(
        &self,
        worktree: &Registration,
        force: bool,
    ) -> Result<Option<Unsaved>> {
        let (repo, root) = (&self.site.repo, &worktree.root);
        let refuse = |reason: String| {
            Err(Error::refused(format!("{} was not removed: {reason}", root.display())))
        };
        let names = |paths: &mut dyn Iterator<Item = &RepoPath>| {
            listed(&paths.map(RepoPath::to_path_buf).collect::<Vec<_>>())
        };
        let Some(record) = NamedRecord::of(worktree) else {
            return refuse("treegate did not make it; use `git worktree remove`".into());
        };
        if worktree.is_locked() {
            return refuse("it is locked; `git worktree unlock` lifts that".into());
        } else if let Some(inner) = repo
            .linked_worktrees()
            .iter()
            .find(|other| other.root != *root && other.root.starts_with(root))
        {
            return refuse(format!(
                "another worktree is inside it, at {}; remove that first",
                inner.root.display()
            ));
        } else if let Some(run) = self.running_in(worktree)?.first() {
            return refuse(format!("run {run} is at work there"));
        }
        let advice = "`--force` saves that to a ref and removes the worktree";
        if let Some(commit) = repo.commit_of(worktree)?
            && !force
            && repo.branch_of(worktree)?.is_none()
            && !repo.is_on_a_branch(&commit)?
        {
            return refuse(format!("it has commits that are on no branch; {advice}"));
        }
        if root.symlink_metadata().is_err() {
            let moved = worktree::named_folder(repo, &self.config().unwrap_or_default())
                .join(worktree.name());
            if moved.join(".git").exists() {
                return refuse(format!(
                    "it has moved; run `git worktree repair {}`",
                    moved.display()
                ));
            }
            return Ok(None);
        }
        let Some(own) = Repo::at(root).filter(|own| own.git_dir == worktree.git_dir) else {
            return refuse(
                "it does not lead back to this repository; try `git worktree repair`".into(),
            );
        };
        let site = Arc::new(Site::open(own.clone(), Some(self.site.history.path()))?);
        let lane = Lane::new(&site, &Target::Files)?;
        let mut files = lane.lock(self)?.snapshot(&own)?;
        let raw = unrestorable(
            &own,
            &files.tree,
            &own.filtered_files()?,
            &own.git_dir.join("treegate-compare"),
        )?;
        files.tree = own.with_entries(&files.tree, &raw)?;
        let (ignored, mut unsavable) = self.precious_ignored(&own, &files, &record)?;
        unsavable.extend(
            files.repositories.iter().chain(files.left_out.iter().map(|(path, _)| path)).cloned(),
        );
        unsavable.extend(
            files
                .submodules
                .iter()
                .filter(|path| !is_expendable_submodule(&root.join(path.as_path())))
                .cloned(),
        );
        if !unsavable.is_empty() {
            return refuse(format!(
                "no ref can hold these repositories or files, so move them away first{}",
                names(&mut unsavable.iter())
            ));
        }
        let head = own.tree_of(&own.head()?.commit)?;
        let edited: BTreeSet<_> =
            [own.diff(Some(&head), &files.tree)?, own.diff(Some(&head), &files.index_tree)?]
                .concat()
                .into_iter()
                .map(|it| it.path)
                .collect();
        if !force && !edited.is_empty() {
            return refuse(format!(
                "it has uncommitted work{}; {advice}",
                names(&mut edited.iter())
            ));
        } else if !force && !ignored.is_empty() {
            return refuse(format!(
                "it has ignored files that the main worktree does not have as they are{}; {advice}",
                names(&mut ignored.iter())
            ));
        } else if let Some(operation) = own.operation_in_progress()?.filter(|_| !force) {
            return refuse(format!("it is in the middle of a {operation}; {advice}"));
        }
        let unsaved = Unsaved { repo: own, files, edited: edited.into_iter().collect(), ignored };
        Ok(Some(unsaved).filter(|it| !it.edited.is_empty() || !it.ignored.is_empty()))
    }

    /// The ignored files that exist nowhere else, and the repositories among them.
    fn precious_ignored(
        &self,
        own: &Repo,
        files: &Snapshot,
        record: &NamedRecord,
    ) -> Result<(BTreeSet<RepoPath>, Vec<RepoPath>)> {
        let (top, main) = (Dir::open(&own.work_tree)?, Dir::open(&worktree::main_root(own))?);
        let caches =
            WorktreeExtras::bare(own, &self.config().unwrap_or_else(|_| Config::default()));
        let is_cache = |found: &Found| {
            caches.keeps(found)
                || found.stat.kind == FileKind::Symlink
                || REGENERATED.iter().any(|ending| found.path.name().ends_with(ending.as_bytes()))
                || top.stat_path(&found.path.join("CACHEDIR.TAG")).is_ok_and(|tag| tag.is_some())
        };
        let (mut precious, mut repositories) = (BTreeSet::new(), BTreeSet::new());
        for found in files.ignored.iter().filter(|found| !is_cache(found)) {
            for file in
                files_within(&top, &found.path)?.into_iter().filter(|file| file.stat.is_blob())
            {
                let theirs = Content::at(&main, &file.path).unwrap_or(Content::Absent);
                let is_ours = theirs == Content::Absent
                    && file.stat.stamp.changed <= record.ready
                    && !record.included.contains(&file.path);
                let in_kept = || {
                    file.path
                        .ancestors()
                        .any(|path| caches.keeps(&Found { path, stat: found.stat }))
                };
                if is_ours
                    || in_kept()
                    || theirs != Content::Absent && Content::at(&top, &file.path)? == theirs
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

    /// The files as a commit on `head`, with the index as a second parent where that differs.
    pub(super) fn commit_unsaved(&self, unsaved: &Unsaved, head: &CommitId) -> Result<CommitId> {
        let Unsaved { repo, files, ignored, .. } = unsaved;
        let stored = repo.store_files(
            &repo.work_tree,
            &files.tree,
            ignored,
            &repo.git_dir.join("treegate-index"),
        )?;
        let tree = repo.with_entries(&files.tree, &stored)?;
        let mut parents = vec![head.clone()];
        if files.index_tree != repo.tree_of(head)? && files.index_tree != tree {
            parents.push(repo.commit(
                &files.index_tree,
                &parents,
                "treegate: the index",
                Author::Treegate,
            )?);
        }
        repo.commit(
            &tree,
            &parents,
            &format!("treegate: the files of {}", repo.work_tree.display()),
            Author::Treegate,
        )
    }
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
