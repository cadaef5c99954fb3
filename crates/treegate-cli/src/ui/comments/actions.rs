//! Marking lines, and writing, finding and deleting comments.

use treegate::RunId;

use super::{Comment, Excerpt, Note, Sheet};
use crate::render::{clean, short};
use crate::ui::app::App;
use crate::ui::detail::Tab;
use crate::ui::dialog::{Deed, Dialog};
use crate::ui::drafts::{Draft, Subject};
use crate::ui::form::Form;
use crate::ui::notice::Notice;
use crate::ui::style::tail;

/// The quote is saved with each key that is typed, and many have to fit in one prompt.
const MAX_QUOTE: usize = 256 << 10;

impl App {
    /// Those on any run of its task, in the order of their files and lines.
    pub fn comments_on(&self, run: &RunId) -> Vec<Comment> {
        let task = self.overview.task_of(run);
        let is_own = |it: &RunId| it == run || task.iter().any(|entry| entry.id() == it);
        let own = self.drafts.all().filter(|it| it.draft.subject.run().is_some_and(is_own));
        let mut comments: Vec<_> = own.filter_map(Comment::of).collect();
        comments.sort_by_cached_key(|it| {
            (it.excerpt.path.clone(), it.excerpt.first_line(), it.draft.begun)
        });
        comments
    }

    /// The sheet, if its cursor has the keys. It does when one run's diff fills the screen.
    pub fn sheet(&self) -> Option<&Sheet> {
        let has_keys = self.is_open && self.comparison.is_none() && self.tab() == Tab::Diff;
        self.detail.as_ref().filter(|_| has_keys).map(|it| &it.sheet)
    }

    /// Puts the selected run's comments under their lines.
    pub fn lay_comments(&mut self) {
        let Some(run) = self.detail.as_ref().map(|it| it.entry.id()) else { return };
        let mut comments = self.comments_on(run);
        let typed = self.form().and_then(|it| it.file.clone());
        let Some(detail) = &mut self.detail else { return };
        let Some(Ok(patch)) = &detail.patch else { return };
        // The box shows that text already, and the marked lines need the room.
        comments.retain(|it| !detail.sheet.is_marking() || typed.as_ref() != Some(&it.file));
        let is_own = |it: &Comment| detail.file.as_ref().is_some_and(|path| it.excerpt.is_of(path));
        let (own, mut others): (Vec<_>, Vec<_>) = comments.into_iter().partition(is_own);
        let files = detail.file_list();
        others.retain(|it| !files.iter().any(|file| it.excerpt.is_of(&file.change.path)));
        detail.sheet.lay(patch, own, others);
    }

    pub fn toggle_mark(&mut self) {
        let Some(sheet) = self.sheet_in_full() else { return };
        if sheet.is_marking() { sheet.unmark() } else { sheet.mark(sheet.lines()) }
    }

    /// Opens the comment at the cursor, or a new one.
    pub fn write_comment(&mut self) {
        let Some(sheet) = self.sheet_in_full() else { return };
        let form = match sheet.chosen_note() {
            Some(Note { comment, lines }) => {
                let title = title(&comment.excerpt);
                let file = Some(comment.file.clone());
                let form = Form::new(
                    (*comment.draft).clone(),
                    file,
                    title,
                    "With no text, it is deleted.",
                );
                if let Some(lines) = lines.clone() {
                    sheet.mark(lines);
                }
                Ok(form)
            }
            None => self.begin_comment(),
        };
        match form {
            Ok(form) => self.dialog = Some(Dialog::Form(form)),
            Err(why) => self.say(Notice::plain(why)),
        }
    }

    pub fn ask_to_delete_comment(&mut self) {
        let Some(Note { comment, .. }) = self.sheet().and_then(Sheet::chosen_note) else { return };
        self.dialog = Some(Dialog::Question {
            deed: Deed::Delete(comment.file.clone()),
            title: format!("Delete the comment on {}?", comment.excerpt.lines()),
            text: short(&comment.draft.text, 200),
        });
    }

    /// After a file's last comment comes the first of the next file that has one.
    pub fn go_to_next_comment(&mut self) {
        let Some(run) = self.entry().map(|it| it.id()) else { return };
        let comments = self.comments_on(run);
        self.is_open = true;
        let Some(detail) = &mut self.detail else { return };
        detail.sheet.unmark();
        if detail.sheet.go_to_next_note() {
            return;
        }
        let (index, count) = detail.item(Tab::Diff);
        let has_comment = |index: &usize| {
            let path = &detail.file_list()[*index].change.path;
            comments.iter().any(|it| it.excerpt.is_of(path))
        };
        if let Some(next) = (1..=count).map(|step| (index + step) % count).find(has_comment) {
            detail.pick_item(Tab::Diff, next);
        }
        detail.sheet.seeks_comment = true;
    }

    /// Beside the list no cursor is shown, so there a key only opens the diff in full.
    fn sheet_in_full(&mut self) -> Option<&mut Sheet> {
        if !std::mem::replace(&mut self.is_open, true) {
            self.say(Notice::plain("Move to a line. Then i comments on it, and V marks several."));
            return None;
        }
        self.detail.as_mut().map(|it| &mut it.sheet)
    }

    fn begin_comment(&mut self) -> Result<Box<Form>, &'static str> {
        const NO_CODE: &str =
            "A comment is on lines of code. Move to one, or press c for a message.";
        let detail = self.detail.as_mut().ok_or(NO_CODE)?;
        let (Some(file), Some(Ok(patch))) = (detail.file_stat(), &detail.patch) else {
            return Err(NO_CODE);
        };
        let lines = detail.sheet.lines();
        let excerpt = Excerpt::cut(&file.change, patch, lines.clone()).ok_or(NO_CODE)?;
        if excerpt.quote.iter().map(String::len).sum::<usize>() > MAX_QUOTE {
            return Err("A comment can quote 256 KiB at most. Mark fewer lines.");
        }
        if !detail.sheet.is_marking() {
            detail.sheet.mark(lines);
        }
        let title = title(&excerpt);
        let subject = Subject::Comment { run: detail.entry.id().clone(), excerpt: excerpt.into() };
        Ok(Form::new(Draft::begin(subject), None, title, "What is the agent to know or do here?"))
    }
}

fn title(excerpt: &Excerpt) -> String {
    format!("Comment on {}, {}", tail(&clean(&excerpt.path), 26), excerpt.lines())
}
