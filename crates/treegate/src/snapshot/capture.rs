//! What a command did to a mirror: a worker's change as a tree, or a gate's tampering.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::ignores::Ignores;
use super::untracked::{
    InnerRepositories, MAX_FILE_BYTES, among, files_within, leave_out_caches, list, untracked,
};
use super::{Found, Mirror};
use crate::error::{Error, Result, listed};
use crate::fs::{self, Content, Dir, Time};
use crate::git::{Entry, IndexEntry, Mode, RefName, lent_commits, lent_head};
use crate::history::Flaw;
use crate::ids::{CommitId, TreeId};
use crate::path::RepoPath;

/// What treegate put in a slot beside the tree, which is no part of a step's work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Placed {
    /// Left out, unless changed after `until`.
    pub paths: Vec<RepoPath>,
    pub until: Time,
    /// Left out whatever happens in them: the `keep` folders that `setup` made.
    pub caches: Vec<RepoPath>,
}

impl Placed {
    pub(super) fn holds(&self, file: &Found) -> bool {
        let within = |paths: &[RepoPath]| paths.iter().any(|path| file.path.is_within(path));
        within(&self.caches) || file.stat.stamp.changed <= self.until && within(&self.paths)
    }
}

impl Mirror {
    /// The folder as a tree, and any reason why that must not land. It fails rather than leave
    /// out a file that is not ignored. `index` is the worker's, if it changed that.
    pub fn capture(
        &mut self,
        placed: &Placed,
        index: &[IndexEntry],
    ) -> Result<(TreeId, Option<Flaw>)> {
        let mut scan = self.scan()?;
        let top = Dir::open(&self.root)?;
        self.warnings.extend(scan.respelled.iter().map(|path| {
            format!("{path} keeps its spelling, because your file system ignores case; rename it yourself with `git mv`")
        }));
        // What a sparse checkout of the worker's leaves out is not deleted.
        let sparse: BTreeSet<_> =
            index.iter().filter(|it| it.skip_worktree).map(|it| &it.path).collect();
        scan.missing.retain(|path| !sparse.contains(path));
        let base =
            self.tree().cloned().ok_or_else(|| Error::worktree(&self.root, "it has no base"))?;
        // A layer shows nothing of a submodule that was only staged at another commit.
        let staged =
            index.iter().filter(|it| it.entry.mode == Mode::Submodule && it.path.is_safe());
        for IndexEntry { path, entry, .. } in staged.filter(|_| self.beneath.is_some()) {
            let old =
                self.repo.entries(&base, [path])?.remove(path).filter(|it| it.mode == entry.mode);
            if old.is_some_and(|old| old != *entry) && !scan.missing.contains(path) {
                top.descend_creating(path)?;
                scan.submodules.push(path.clone());
            }
        }
        let mut edited_submodules = Vec::new();
        let mut submodules = BTreeMap::new();
        for (path, entry) in self.repo.entries(&base, &scan.submodules)? {
            let staged = index.iter().find(|it| it.path == path && it.entry.mode == entry.mode);
            let staged = staged.map(|it| CommitId(it.entry.id.clone()));
            match self.commit_of_submodule(&top, &path, CommitId(entry.id), staged)? {
                Some(CommitId(id)) => _ = submodules.insert(path, Entry { mode: entry.mode, id }),
                None => {
                    let inside = list(&top, &path)?.into_iter();
                    scan.others.extend(inside.filter(|it| it.path.name() != b".git"));
                    scan.missing.push(path.clone());
                    edited_submodules.push(path);
                }
            }
        }
        scan.others.retain(|other| !placed.caches.contains(&other.path));
        let mut ignores = Ignores::default();
        let mut judge = |found: &[Found]| {
            self.bring_up_ignore_rules(found)?;
            ignores.judge(&self.repo, &self.root, found)
        };
        let mut new = untracked(&self.root, scan.others, InnerRepositories::Enter, &mut judge)?;
        // As in git, a file that the worker tracks is not ignored: else a move would land as a deletion.
        let is_ignored = among(&new.ignored);
        for IndexEntry { path, .. } in
            index.iter().filter(|it| is_ignored(&it.path) && it.path.is_safe())
        {
            let stat = top.stat_path(path)?.filter(|stat| stat.is_blob());
            new.files.extend(stat.map(|stat| Found { path: path.clone(), stat }));
        }
        new.files.retain(|file| !placed.holds(file));
        let caches = leave_out_caches(&mut new.files, (&self.repo, &base), &self.root)?;
        self.warnings.extend(caches.iter().map(|folder| {
            format!("the new folder {folder} is left out, because its CACHEDIR.TAG says that it is a cache")
        }));
        new.repositories.retain(|repository| !repository.is_within_any(&caches));
        new.repositories
            .retain(|repository| !placed.paths.iter().any(|path| repository.is_within(path)));
        self.refuse("these cannot be read", new.unreadable.iter())?;
        let oversized = new.files.iter().filter(|file| file.stat.size > MAX_FILE_BYTES);
        self.refuse("these are larger than the limit of 2 GiB", oversized.map(|file| &file.path))?;

        let paths: BTreeSet<_> =
            scan.changed.into_iter().chain(new.files).map(|file| file.path).collect();
        let onto = self.repo.without_attributes(&base, &scan.missing)?;
        let stored =
            self.repo.store_files(&self.root, &onto, &paths, &self.store.join("scratch-index"))?;
        let refused: Vec<_> =
            paths.iter().filter(|path| !path.is_safe() || !stored.contains_key(path)).collect();
        if !refused.is_empty() {
            return Err(Error::rejected("git cannot store these names", refused));
        }
        let edits: BTreeMap<_, _> = scan
            .missing
            .iter()
            .map(|path| (path, None))
            .chain(stored.iter().chain(&submodules).map(|(path, entry)| (path, Some(entry))))
            .collect();
        // Files with conflict markers look like any others; only the index knows.
        let unmerged: BTreeSet<_> =
            index.iter().filter(|it| it.unmerged).map(|it| it.path.clone()).collect();
        let flaw =
            Flaw::if_any("the step left uncommitted edits inside a submodule", edited_submodules)
                .or(Flaw::if_any("the worker left unmerged paths", unmerged.into_iter().collect()))
                .or(Flaw::if_any("the step made a repository inside this one", new.repositories));
        Ok((self.repo.edit(&base, edits)?, flaw))
    }

    /// The tree's files that no longer hold what was checked out, byte for byte.
    pub fn altered(&mut self) -> Result<Vec<RepoPath>> {
        let scan = self.scan()?;
        let mut altered = [scan.missing, scan.respelled].concat();
        let touched: BTreeSet<_> = scan.changed.into_iter().map(|file| file.path).collect();
        if let Some(tree) = self.tree().filter(|_| !touched.is_empty()) {
            // Compared with a second checkout, because storing a file does not always give back its blob.
            let fresh = self.store.join("compare");
            fs::remove_all(&fresh)?;
            fs::own_dir(&fresh)?;
            self.repo.export_files(tree, &touched, &fresh, &self.store.join("scratch-index"))?;
            let ours = Dir::open(&fresh)?;
            let theirs = Dir::open(&self.root)?;
            for path in touched {
                if Content::at(&theirs, &path).ok() != Some(Content::at(&ours, &path)?) {
                    altered.push(path);
                }
            }
            fs::remove_all(&fresh)?;
        }
        for path in scan.submodules {
            if let Some(mut inner) = self.submodule(&path).filter(|inner| inner.tree().is_some()) {
                altered.extend(inner.altered()?.iter().map(|file| path.join(file.as_bytes())));
            }
        }
        altered.sort();
        Ok(altered)
    }

    /// The commit at which the worker has left a submodule that was at `old`: the one that it
    /// checked out, or else the one that it `staged`. It is `None` if the files are not that commit's.
    fn commit_of_submodule(
        &mut self,
        top: &Dir,
        path: &RepoPath,
        old: CommitId,
        staged: Option<CommitId>,
    ) -> Result<Option<CommitId>> {
        let Some(mut inner) = self.submodule(path).filter(|inner| inner.tree().is_some()) else {
            return Ok(files_within(top, path)?.is_empty().then(|| staged.unwrap_or(old)));
        };
        let head = lent_head(&inner.git_dirs()).unwrap_or(old.clone());
        let wanted = staged.filter(|_| head == old).unwrap_or(head.clone());
        // The vetting rejects a commit that is nowhere to be had.
        let keep = |commit: &CommitId| match inner.repo.take_back(&inner.root, commit, &old)? {
            true => inner.repo.keep(&RefName::commit(commit), commit).map(|()| true),
            false => Ok(false),
        };
        let is_there = wanted == old || keep(&wanted)?;
        let mut kept = vec![wanted.clone()];
        for commit in lent_commits(&inner.root) {
            let is_reached =
                kept.iter().any(|it| inner.repo.is_ancestor(&commit, it).unwrap_or(false));
            if !is_reached && keep(&commit)? {
                let name = RefName::commit(&commit);
                self.warnings.push(format!(
                    "the worker left a commit behind in {path}; it is kept there as {name}"
                ));
                kept.push(commit);
            }
        }
        if !is_there && wanted == head {
            return Ok(None);
        }
        // A file that the new commit tracks counts even if it is ignored.
        let expected = inner.repo.tree_of(&head)?;
        let tracked = inner.repo.diff(inner.tree(), &expected)?.into_iter();
        let tracked: Vec<_> =
            tracked.filter_map(|it| Some(IndexEntry::plain(it.path, it.new?))).collect();
        let (tree, flaw) = inner.capture(&Placed::default(), &tracked)?;
        self.warnings.append(&mut inner.warnings);
        Ok((flaw.is_none() && tree == expected).then_some(wanted))
    }

    fn refuse<'a>(&self, reason: &str, paths: impl Iterator<Item = &'a RepoPath>) -> Result<()> {
        let paths: Vec<_> = paths.map(RepoPath::to_path_buf).collect();
        if paths.is_empty() {
            Ok(())
        } else {
            Err(Error::refused(format!("{reason}{}", listed(&paths))))
        }
    }
}
