//! Steps 3 to 5: from the journal to the recorded landing, or back to where it began.

use std::path::{Path, PathBuf};

use super::journal::{Journal, RefMove};
use super::swap::Swapper;
use super::{Stale, Turn};
use crate::error::{Context, Error, Result};
use crate::event::Emit;
use crate::fs;
use crate::git::{Difference, Repo};
use crate::ids::CommitId;
use crate::path::RepoPath;

impl Turn<'_> {
    pub(super) fn carry_out(
        &self,
        journal: &Journal,
        events: &dyn Emit,
    ) -> Result<Result<(), Stale>> {
        let repo = &self.site.repo;
        let result = self.write_journal(journal).and_then(|()| self.advance(repo, journal, false));
        if !matches!(result, Ok(Ok(()))) {
            let settled = match self.ref_has_moved(repo, journal) {
                // There is no way back from a moved ref, so what follows it gets a second try.
                Ok(true) => self.advance(repo, journal, true).map(|_| true),
                Ok(false) => self.roll_back(repo, journal, events).map(|_| false),
                Err(error) => Err(error),
            };
            let unsettled = |error| {
                Error::refused(format!(
                    "{error}; the landing is half-done, and the next treegate command will finish or undo it"
                ))
            };
            if !settled.map_err(unsettled)? {
                return result;
            }
        }
        // It is recorded, so a journal that stays behind is simply removed by the next command.
        let _ = self.close(repo, journal).or_else(|_| self.close(repo, journal));
        Ok(Ok(()))
    }

    /// Does whatever is still to do, up to recording the landing.
    pub(super) fn advance(
        &self,
        repo: &Repo,
        journal: &Journal,
        resuming: bool,
    ) -> Result<Result<(), Stale>> {
        let moved = resuming && self.ref_has_moved(repo, journal)?;
        if !moved && let Some(swapper) = self.swapper(repo, journal)? {
            let edited = swapper.forward(resuming)?;
            if !edited.is_empty() {
                return Ok(Err(Stale::Edited(edited)));
            }
        }
        for submodule in journal.submodules.iter().filter(|_| !moved) {
            // Once every swap is made, what the user does is done on top of the landing.
            if !self.move_submodule(repo, submodule)? && !resuming {
                return Ok(Err(Stale::Edited(vec![submodule.path.clone()])));
            }
        }
        if let Some(ref_move) = &journal.ref_move
            && !self.move_ref_and_index(
                repo,
                ref_move,
                moved,
                &format!("treegate: run {}", journal.last().run),
            )?
        {
            return Ok(Err(Stale::HeadMoved));
        }
        self.record(journal).map(Ok)
    }

    /// Puts the checkout back, and returns the paths that the user's later changes made it leave.
    pub(super) fn roll_back(
        &self,
        repo: &Repo,
        journal: &Journal,
        events: &dyn Emit,
    ) -> Result<Vec<RepoPath>> {
        self.withdraw_receipts(journal)?;
        journal.submodules.iter().try_for_each(|it| self.move_submodule_back(repo, it))?;
        let swapper = self.swapper(repo, journal)?;
        let left = swapper.as_ref().map(Swapper::back).transpose()?.unwrap_or_default();
        if swapper.as_ref().map(Swapper::holds_strays).transpose()? == Some(true) {
            let swap_folder = self.swap_folder(repo, journal.swap_folder_in_checkout);
            let kept =
                swap_folder.with_file_name(format!("treegate-rescued-{}", journal.last().run));
            std::fs::rename(&swap_folder, &kept).at("keep", &swap_folder)?;
            events.warn(format!(
                "files that you saved during a landing are kept in {}",
                kept.display()
            ));
        }
        // Durably, because the swap folder goes next and the journal makes no sense without it.
        fs::remove_file(&self.journal_file())?;
        fs::sync_all(std::slice::from_ref(&self.dir)).map(|()| left)
    }

    pub(super) fn close(&self, repo: &Repo, journal: &Journal) -> Result<()> {
        self.swapper(repo, journal)?.map(|swapper| swapper.tidy()).transpose()?;
        fs::remove_file(&self.journal_file())
    }

    pub(super) fn ref_has_moved(&self, repo: &Repo, journal: &Journal) -> Result<bool> {
        let Some(RefMove { name, old, new, .. }) = &journal.ref_move else { return Ok(false) };
        match repo.find(name)? {
            Some(now) if Some(&now) != old.as_ref() => {
                Ok(now == *new || repo.is_ancestor(new, &now)?)
            }
            _ => Ok(false),
        }
    }

    /// `None` if there are no files, or their swap folder has been cleared away.
    pub(super) fn swapper<'j>(
        &self,
        repo: &Repo,
        journal: &'j Journal,
    ) -> Result<Option<Swapper<'j>>> {
        let swap_folder = self.swap_folder(repo, journal.swap_folder_in_checkout);
        let needed = !journal.swaps.is_empty()
            && ["new", "gone"].iter().all(|name| swap_folder.join(name).exists());
        needed.then(|| Swapper::open(journal, &repo.work_tree, &swap_folder)).transpose()
    }

    /// `false` if someone else moved the ref first.
    fn move_ref_and_index(
        &self,
        repo: &Repo,
        ref_move: &RefMove,
        moved: bool,
        reason: &str,
    ) -> Result<bool> {
        let RefMove { name, old, new, with_index, staged } = ref_move;
        let mut follows = false;
        if *with_index {
            self.take_index_lock(repo)?;
            let head = repo.head()?;
            follows = head.moving_ref() == *name
                && Some(&head.commit) == if moved { Some(new) } else { old.as_ref() };
            if !follows && !moved {
                return Ok(false);
            }
        }
        let draft = || match staged {
            Some([before, after]) => self.draft_with_git(repo, &repo.diff(Some(before), after)?),
            None => self.draft_index(repo, old.as_ref(), new),
        };
        let draft = follows.then(draft).transpose()?;
        if !moved && let Err(error) = repo.move_ref(name, old.as_ref(), new, reason) {
            let now = repo.find(name)?;
            // A git that a killed treegate left running may have got there first. Or the ref has
            // moved and could not be synced, which is tried again below.
            if now.as_ref() != Some(new) {
                return if now == *old { Err(error) } else { Ok(false) };
            }
        }
        draft.map(|draft| self.replace_index(repo, &draft)).transpose()?;
        fs::sync_all(&[repo.ref_files(name), vec![repo.git_dir.clone()]].concat()).map(|()| true)
    }

    /// Writes and syncs a copy of the index in which the change from `old` to `new` is made.
    pub(super) fn draft_index(
        &self,
        repo: &Repo,
        old: Option<&CommitId>,
        new: &CommitId,
    ) -> Result<PathBuf> {
        let draft = self.empty_draft(repo)?;
        let before = old.map(|old| repo.tree_of(old)).transpose()?;
        let differences = repo.diff(before.as_ref(), &repo.tree_of(new)?)?;
        if !repo.draft_plain_index(&differences, &draft)? {
            return self.draft_with_git(repo, &differences);
        }
        fs::sync_all(std::slice::from_ref(&draft)).map(|()| draft)
    }

    /// The slower way, which works on any index, and whether or not the files have the `differences`.
    fn draft_with_git(&self, repo: &Repo, differences: &[Difference]) -> Result<PathBuf> {
        let index = repo.git_dir.join("index");
        let draft = self.empty_draft(repo)?;
        repo.hand_out_entries(differences.iter().flat_map(|it| &it.new))?;
        index.exists().then(|| fs::copy_with_time(&index, &draft)).transpose()?;
        let copy = repo.index(&draft, &repo.work_tree);
        copy.set(differences.iter().map(|it| (&it.path, it.new.as_ref())))?;
        copy.refresh()?;
        fs::sync_all(std::slice::from_ref(&draft)).map(|()| draft)
    }

    fn empty_draft(&self, repo: &Repo) -> Result<PathBuf> {
        let draft = self.dir.join("new-index");
        repo.index(&draft, &repo.work_tree).emptied()?;
        Ok(draft)
    }

    pub(super) fn replace_index(&self, repo: &Repo, draft: &Path) -> Result<()> {
        let index = repo.git_dir.join("index");
        fs::fault::point("rename", &index)?;
        std::fs::rename(draft, &index).at("replace", &index)
    }
}
