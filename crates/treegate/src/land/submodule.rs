//! The part of a landing that is in a submodule. Its files are swapped with all the others, and
//! then its HEAD and index follow, as after `git submodule update`.

use std::collections::BTreeSet;

use super::Turn;
use super::journal::SubmoduleMove;
use crate::candidate::{Part, Tip};
use crate::error::{Error, Result};
use crate::fs;
use crate::git::{RefName, Repo};
use crate::history::Target;
use crate::ids::{CommitId, short_name};
use crate::snapshot::{CheckoutCache, snapshot};

impl Turn<'_> {
    /// Fails if the user has edits in the submodule that the move would overwrite. It is `None` for
    /// the checkout's own part.
    pub(super) fn check_submodule(&self, part: &Part) -> Result<Option<SubmoduleMove>> {
        let Some([old, new]) = part.commits.clone() else { return Ok(None) };
        let head = part.repo.head()?;
        let _unarmed = fs::fault::pause();
        let store = self.dir.join(format!("snapshot-{}", short_name(part.root.as_bytes())));
        let files = snapshot(&part.repo, &store, &mut CheckoutCache::default(), &BTreeSet::new())?;
        let branch = head.branch.clone();
        // It may be a commit of the user's that nothing but the detached HEAD leads to.
        part.repo.keep(&RefName::commit(&old), &old)?;
        let tip =
            Tip { target: Target::Commit, tree: part.before.clone(), head, files: Some(files) };
        tip.admits(&part.repo, &part.differences).map_err(|mut error| {
            if let Error::Conflict { paths, .. } = &mut error {
                paths.iter_mut().for_each(|path| *path = part.root.as_path().join(&path));
            }
            error
        })?;
        Ok(Some(SubmoduleMove { path: part.root.clone(), old, new, branch }))
    }

    /// Returns `false` if the user has moved the submodule elsewhere.
    pub(super) fn move_submodule(&self, checkout: &Repo, step: &SubmoduleMove) -> Result<bool> {
        self.move_head_and_index(checkout, step, [&step.old, &step.new], None)
    }

    pub(super) fn move_submodule_back(&self, checkout: &Repo, step: &SubmoduleMove) -> Result<()> {
        self.move_head_and_index(checkout, step, [&step.new, &step.old], step.branch.as_ref())
            .map(drop)
    }

    /// The submodule's index lock is held from before HEAD moves until the index has followed. So
    /// after a crash, the lock tells that there is something left to do.
    fn move_head_and_index(
        &self,
        checkout: &Repo,
        step: &SubmoduleMove,
        [from, to]: [&CommitId; 2],
        branch: Option<&RefName>,
    ) -> Result<bool> {
        let Some(repo) = Repo::at(&checkout.work_tree.join(step.path.as_path())) else {
            return Ok(false);
        };
        let was_locked = self.holds_index_lock(&repo)?;
        if !was_locked && repo.head()?.commit != *from {
            return Ok(repo.head()?.commit == *to);
        }
        self.take_index_lock(&repo)?;
        fs::sync_all(std::slice::from_ref(&repo.git_dir))?;
        let head = repo.head()?.commit;
        let name = RefName::detached_head();
        let is_ours = head == *from || head == *to;
        if is_ours {
            let draft = self.draft_index(&repo, Some(from), to)?;
            if was_locked {
                repo.clear_ref_locks(&name, to)?;
            }
            if head == *from {
                repo.move_ref(&name, Some(from), to, "treegate: move the submodule")?;
            }
            if let Some(branch) =
                branch.filter(|it| repo.find(it).is_ok_and(|it| it.as_ref() == Some(to)))
            {
                repo.attach_head(branch)?;
            }
            self.replace_index(&repo, &draft)?;
            fs::sync_all(std::slice::from_ref(&repo.git_dir))?;
        }
        self.release_index_lock(&repo).map(|()| is_ours)
    }
}
