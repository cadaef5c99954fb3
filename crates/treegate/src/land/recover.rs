//! After a crash: finishing a half-done landing, or undoing it if the user has changed its files.

use super::journal::{Intent, Journal};
use super::{Stale, Turn};
use crate::error::{Context, Result, listed};
use crate::event::Emit;
use crate::fs::{self, Stored, fault};
use crate::git::{Author, RefName, Repo};
use crate::ids::RunId;
use crate::path::RepoPath;

impl Turn<'_> {
    pub(super) fn recover(&self, events: &dyn Emit) -> Result<()> {
        let _armed = fault::arm();
        let (journal, is_damaged) = match self.read_journal()? {
            Stored::Found(journal) => (Some(journal), false),
            Stored::Missing => (None, false),
            Stored::Unreadable => (None, true),
        };
        let intent = fs::read_json::<Intent>(&self.intent_file());
        let worktree =
            journal.as_ref().map(|it| it.last().worktree.clone()).or(intent.map(|it| it.worktree));
        let on_ref = journal
            .as_ref()
            .is_some_and(|it| it.ref_move.as_ref().is_some_and(|it| !it.with_index));
        // A checkout that is not there now, perhaps on a disk that is not mounted, keeps its journal.
        let Some(repo) = worktree
            .filter(|_| !on_ref)
            .map_or(Some(self.site.repo.clone()), |name| self.checkout(&name))
        else {
            return Ok(());
        };
        if let Some(journal) = journal {
            self.settle(&repo, &journal, events)?;
        } else if is_damaged {
            self.give_up(&repo, events)?;
        }
        self.clear(&repo)
    }

    /// Without its journal a landing can be neither finished nor undone. The checkout stays as it
    /// is, and the journal and the swap folder are kept.
    fn give_up(&self, repo: &Repo, events: &dyn Emit) -> Result<()> {
        let kept = self.dir.join(format!("damaged-{}", RunId::random()));
        let in_checkout = self.swap_folder(repo, true);
        let mut places = vec![kept.clone()];
        fs::own_dir(&kept)?;
        for (folder, to) in [
            (self.swap_folder(repo, false), kept.join("files")),
            (
                in_checkout.clone(),
                in_checkout.with_file_name(format!("treegate-rescued-{}", RunId::random())),
            ),
        ] {
            if folder.exists() {
                std::fs::rename(&folder, &to).at("keep", &folder)?;
                places.extend((!to.starts_with(&kept)).then_some(to));
            }
        }
        std::fs::rename(self.journal_file(), kept.join("journal"))
            .at("keep", self.journal_file())?;
        events.warn(format!(
            "a landing was cut short and its journal is damaged, so {} may hold only part of the change; \
             look at `git status`. The step's work is in its ref, and the files that it had replaced are kept here{}",
            repo.work_tree.display(),
            listed(&places)
        ));
        Ok(())
    }

    fn settle(&self, repo: &Repo, journal: &Journal, events: &dyn Emit) -> Result<()> {
        let run = &journal.last().run;
        if self.is_recorded(journal)? {
            self.record(journal)?;
            return self.close(repo, journal);
        }
        if let Some(ref_move) = &journal.ref_move {
            repo.clear_ref_locks(&ref_move.name, &ref_move.new)?;
        }
        let has_swap_folder = journal.swaps.is_empty() || self.swapper(repo, journal)?.is_some();
        let switched = journal.ref_move.is_none()
            && repo.head().is_ok_and(|head| head.branch != journal.last().branch);
        let resume =
            || if switched { Ok(Err(Stale::HeadMoved)) } else { self.advance(repo, journal, true) };
        let stale = match has_swap_folder.then(resume) {
            Some(Ok(Ok(()))) => {
                events.warn(format!("finished the landing of run {run}, which had been cut short"));
                return self.close(repo, journal);
            }
            Some(Err(error)) if self.ref_has_moved(repo, journal)? => return Err(error),
            Some(Err(error)) => format!("it could not be finished ({error})"),
            Some(Ok(Err(Stale::Edited(paths)))) => {
                format!("you have changed its files since{}", names(&paths))
            }
            Some(Ok(Err(Stale::HeadMoved))) => "HEAD has moved since".to_owned(),
            None => "its new files are gone".to_owned(),
        };
        // Saved first, so that a second crash cannot lose the only word of it.
        let saved = RefName::saved(run);
        if repo.find(&saved)?.is_none() && !journal.swaps.is_empty() {
            let message =
                format!("treegate: the checkout as it was found after run {run} was cut short");
            let files = repo.commit(
                &self.snapshot(repo)?.tree,
                &[journal.last().after.clone()],
                &message,
                Author::Treegate,
            )?;
            repo.keep(&saved, &files)?;
        }
        let left = self.roll_back(repo, journal, events)?;
        let mut message =
            format!("undid the landing of run {run}, which had been cut short, because {stale}");
        if !left.is_empty() {
            message += &format!("\nleft as you changed them{}", names(&left));
        }
        message += &format!("\nthe step's side is in {}", RefName::run(run));
        if !journal.swaps.is_empty() {
            message += &format!(", and yours in {saved}");
        }
        message += &format!("; `{} show` reads those refs", repo.git_line_for(&saved));
        events.warn(message);
        Ok(())
    }

    fn checkout(&self, name: &str) -> Option<Repo> {
        let repo = &self.site.repo;
        if name == self.site.worktree_name() {
            return Some(repo.clone());
        }
        let worktree = match name {
            "" => repo.main_worktree(),
            name => repo.linked_worktrees().into_iter().find(|worktree| worktree.name() == name),
        };
        // A copy of a repository still lists the original's linked worktrees.
        Repo::at(&worktree?.root).filter(|found| found.common_dir == repo.common_dir)
    }
}

fn names(paths: &[RepoPath]) -> String {
    listed(&paths.iter().map(RepoPath::to_path_buf).collect::<Vec<_>>())
}
