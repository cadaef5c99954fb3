//! The drafts that the screen knows of, kept equal to their folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::folder::{Folder, Unread};
use super::{Draft, DraftFile};
use crate::ui::notice::Notice;

#[derive(Clone)]
pub struct Kept {
    pub file: DraftFile,
    pub draft: Arc<Draft>,
    /// If not, it could not be written, and only this screen has it.
    pub is_saved: bool,
}

pub struct Drafts {
    folder: Folder,
    kept: BTreeMap<DraftFile, Kept>,
    /// Files that are not to be read again.
    passed_over: BTreeSet<DraftFile>,
    /// What has gone wrong, for the user to be told.
    pub troubles: Vec<Notice>,
}

impl Drafts {
    pub fn open(state: &Path) -> Self {
        Self {
            folder: Folder::within(state),
            kept: BTreeMap::new(),
            passed_over: BTreeSet::new(),
            troubles: Vec::new(),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Kept> {
        self.kept.values()
    }

    pub fn get(&self, file: &DraftFile) -> Option<&Kept> {
        self.kept.get(file)
    }

    /// Takes in what other screens have written and removed.
    pub fn refresh(&mut self) {
        // A folder that cannot be used is reported when there is something to save.
        let Ok(files) = self.folder.list() else { return };
        let files = BTreeSet::from_iter(files);
        self.kept.retain(|file, it| !it.is_saved || files.contains(file));
        let mut replaced = Vec::new();
        for file in &files {
            if self.kept.contains_key(file) || self.passed_over.contains(file) {
                continue;
            }
            match self.folder.read(file) {
                Ok(record) => {
                    replaced.extend(record.replaces.filter(|it| files.contains(it)));
                    self.remember(file.clone(), record.draft, true);
                }
                Err(why) => self.pass_over(file, why),
            }
        }
        for file in replaced {
            if self.get(&file).is_some_and(|it| it.is_saved) {
                self.remove(&file);
            }
        }
    }

    /// Keeps `draft` in place of the `earlier` one. Returns its file, unless it is blank.
    pub fn save(&mut self, draft: Draft, earlier: Option<DraftFile>) -> Option<DraftFile> {
        if draft.is_blank() {
            if let Some(earlier) = &earlier {
                self.remove(earlier);
            }
            return None;
        }
        if earlier.as_ref().and_then(|it| self.get(it)).is_some_and(|it| *it.draft == draft) {
            return earlier;
        }
        match self.folder.write(&draft, earlier.as_ref()) {
            Ok(file) => {
                if let Some(earlier) = &earlier {
                    self.remove(earlier);
                }
                self.remember(file.clone(), draft, true);
                Some(file)
            }
            Err(error) => {
                self.troubles.push(Notice::error(&format!(
                    "cannot save drafts in {}: {error}\nWhat you type is kept only until you quit.",
                    self.folder.path().display()
                )));
                let file = earlier.unwrap_or_else(|| DraftFile::fresh(&draft));
                self.remember(file.clone(), draft, false);
                Some(file)
            }
        }
    }

    pub fn remove(&mut self, file: &DraftFile) {
        let was_saved = self.kept.remove(file).is_some_and(|it| it.is_saved);
        if let Err(error) = self.folder.remove(file) {
            self.passed_over.insert(file.clone());
            if was_saved {
                let path = self.folder.path_of(file);
                self.troubles.push(Notice::error(&format!(
                    "cannot remove the draft {}: {error}",
                    path.display()
                )));
            }
        }
    }

    fn remember(&mut self, file: DraftFile, draft: Draft, is_saved: bool) {
        self.kept.insert(file.clone(), Kept { file, draft: Arc::new(draft), is_saved });
    }

    fn pass_over(&mut self, file: &DraftFile, why: Unread) {
        let path = self.folder.path_of(file);
        let message = match why {
            Unread::Gone => return,
            Unread::Newer(version) => format!(
                "a newer treegate wrote a draft, in format {version}. Upgrade to see it; it is left alone in {}",
                path.display()
            ),
            Unread::Damaged => {
                format!(
                    "a draft is damaged, and is kept as {}",
                    self.folder.set_aside(file).display()
                )
            }
            Unread::Failed(error) => format!("cannot read the draft {}: {error}", path.display()),
        };
        self.passed_over.insert(file.clone());
        self.troubles.push(Notice::error(&message));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ui::drafts::Subject;
    use crate::ui::task::Task;

    fn prompt(text: &str) -> Draft {
        Draft { text: text.into(), ..Draft::begin(Subject::New(Task::default())) }
    }

    fn texts(state: &Path) -> Vec<String> {
        let mut drafts = Drafts::open(state);
        drafts.refresh();
        let mut texts: Vec<_> = drafts.all().map(|it| it.draft.text.clone()).collect();
        texts.sort();
        texts
    }

    #[test]
    fn two_screens_that_edit_one_draft_both_keep_their_text() {
        let state = tempfile::tempdir().unwrap();
        let [mut one, mut other] = [(); 2].map(|()| Drafts::open(state.path()));
        let shared = one.save(prompt("shared"), None);
        other.refresh();
        let sent = one.save(prompt("one"), shared.clone()).unwrap();
        other.save(prompt("other"), shared);
        assert_eq!(texts(state.path()), ["one", "other"]);
        one.remove(&sent);
        assert_eq!(texts(state.path()), ["other"]);
    }

    #[test]
    fn a_kill_in_the_middle_of_an_edit_leaves_one_draft() {
        let state = tempfile::tempdir().unwrap();
        let folder = Folder::within(state.path());
        let first = folder.write(&prompt("a"), None).unwrap();
        folder.write(&prompt("ab"), Some(&first)).unwrap();
        assert_eq!(texts(state.path()), ["ab"]);
        assert_eq!(folder.list().unwrap().len(), 1);
    }

    #[test]
    fn a_draft_that_cannot_be_saved_stays_in_memory() {
        let state = tempfile::tempdir().unwrap();
        let mut drafts = Drafts::open(state.path());
        std::fs::write(drafts.folder.path(), "in the way").unwrap();
        let file = drafts.save(prompt("a"), None).unwrap();
        std::fs::remove_file(drafts.folder.path()).unwrap();
        drafts.refresh();
        assert!(!drafts.get(&file).unwrap().is_saved && drafts.troubles.len() == 1);
        drafts.save(prompt("ab"), Some(file));
        assert_eq!(texts(state.path()), ["ab"]);
    }
}
