//! A change, repository by repository. Moving a submodule to another commit changes its files too.

use crate::error::{Error, Result};
use crate::git::{Difference, Entry, Mode, Repo};
use crate::ids::{CommitId, TreeId};
use crate::path::RepoPath;

/// What a change does in the checkout itself, or in one submodule.
pub(crate) struct Part {
    pub repo: Repo,
    /// Where that repository is in the checkout.
    pub root: RepoPath,
    /// For a submodule: the commit that it leaves, and the one that it moves to.
    pub commits: Option<[CommitId; 2]>,
    pub before: TreeId,
    pub after: TreeId,
    /// Their paths start at `root`.
    pub differences: Vec<Difference>,
}

impl Part {
    /// The checkout's own part comes first. It fails if a submodule cannot follow the change.
    pub fn all(repo: &Repo, before: &TreeId, after: &TreeId) -> Result<Vec<Self>> {
        let mut parts = vec![Self::of_checkout(repo, before, after)?];
        let mut next = 0;
        while let Some(part) = parts.get(next) {
            let moves = part.differences.iter().filter(|it| it.involves(Mode::Submodule));
            let inner = moves.map(|it| part.submodule(it)).collect::<Result<Vec<_>>>()?;
            parts.extend(inner);
            next += 1;
        }
        Ok(parts)
    }

    pub fn of_checkout(repo: &Repo, before: &TreeId, after: &TreeId) -> Result<Self> {
        Self::new(repo.clone(), RepoPath::default(), None, [before, after])
    }

    /// The differences that are files or links.
    pub fn files(&self) -> impl Iterator<Item = &Difference> {
        self.differences.iter().filter(|it| !it.involves(Mode::Submodule))
    }

    /// One of its paths, from the root of the checkout.
    pub fn in_checkout(&self, path: &RepoPath) -> RepoPath {
        self.root.join(path.as_bytes())
    }

    fn new(
        repo: Repo,
        root: RepoPath,
        commits: Option<[CommitId; 2]>,
        [before, after]: [&TreeId; 2],
    ) -> Result<Self> {
        let differences = repo.diff(Some(before), after)?;
        Ok(Self { repo, root, commits, before: before.clone(), after: after.clone(), differences })
    }

    fn submodule(&self, difference: &Difference) -> Result<Self> {
        let root = self.in_checkout(&difference.path);
        let reject = |reason| Error::rejected(reason, [&root]);
        let commit = |entry: &Option<Entry>| {
            entry.clone().filter(|it| it.mode == Mode::Submodule).map(|it| CommitId(it.id))
        };
        let (old, new) = commit(&difference.old)
            .zip(commit(&difference.new))
            .ok_or_else(|| reject("the change adds, renames or removes a submodule"))?;
        let repo = Repo::at(&self.repo.work_tree.join(difference.path.as_path())).ok_or_else(|| {
            reject("the change moves a submodule that no gate could see; get it with `git submodule update --init`")
        })?;
        let (before, after) = repo.tree_of(&old).ok().zip(repo.tree_of(&new).ok()).ok_or_else(|| {
            reject("the change moves a submodule to a commit that your copy lacks; run `git fetch` in it")
        })?;
        Self::new(repo, root.clone(), Some([old, new]), [&before, &after])
    }
}
