//! A form's life: it opens with its draft, is saved as it changes, and is sent or put away.

use std::time::{Duration, Instant};

use treegate::RunId;

use super::app::{App, Request};
use super::chooser::Chooser;
use super::comments::message;
use super::dialog::Dialog;
use super::drafts::{Draft, Kept, Subject};
use super::form::{Extra, Form};
use super::notice::Notice;
use super::order::Order;
use super::overview::Entry;
use super::programs::Visit;
use super::task::Task;
use crate::render::count;

/// On leaving, the screen waits so long to hear whether what it has just sent was accepted.
const LAST_REPLIES: Duration = Duration::from_secs(3);

impl App {
    pub fn form(&self) -> Option<&Form> {
        if let Some(Dialog::Form(form)) = &self.dialog { Some(form) } else { None }
    }

    pub fn form_mut(&mut self) -> Option<&mut Form> {
        if let Some(Dialog::Form(form)) = &mut self.dialog { Some(form) } else { None }
    }

    /// The latest that is not on its way already.
    pub fn draft_for(&self, subject: &Subject) -> Option<&Kept> {
        let is_sent = |kept: &Kept| self.pending.iter().any(|it| it.drafts.contains(&kept.file));
        let like = self.drafts.all().filter(|it| it.draft.subject.is_like(subject) && !is_sent(it));
        like.max_by_key(|it| it.draft.begun)
    }

    fn form_for(&self, subject: Subject, title: String, hint: &str) -> Box<Form> {
        match self.draft_for(&subject) {
            Some(kept) => Form::new((*kept.draft).clone(), Some(kept.file.clone()), title, hint),
            None => Form::new(Draft::begin(subject), None, title, hint),
        }
    }

    pub fn open_form(&mut self, subject: Subject, title: String, hint: &str) {
        self.dialog = Some(Dialog::Form(self.form_for(subject, title, hint)));
    }

    pub fn open_new_form(&mut self) {
        let subject = Subject::New(Task::default());
        let mut form = self.form_for(subject, "New prompt".into(), "What is the agent to do?");
        form.extra = Extra::Chooser(Chooser::new(&self.workspace));
        self.dialog = Some(Dialog::Form(form));
    }

    pub fn open_continue_form(&mut self, entry: &Entry, name: &str) {
        let comments = self.comments_on(entry.id());
        // Comments are about the task, and only its latest run has all of the conversation.
        let latest =
            self.overview.task_of(entry.id()).pop().filter(|_| !comments.is_empty()).cloned();
        let entry = latest.as_deref().unwrap_or(entry);
        let report = &entry.report;
        let hint = if !comments.is_empty() {
            "A remark on the whole change, if you have one."
        } else if entry.is_running() {
            "What is the agent to know? It is still at work."
        } else if report.prompt.is_some() || report.command.is_empty() {
            "What is the agent to do next? With no prompt, it is told what failed."
        } else {
            "A prompt hands this work to an agent. With none, its command runs again."
        };
        let subject = Subject::Continue { run: entry.id().clone() };
        let mut form = self.form_for(subject, format!("Continue {name}"), hint);
        if !comments.is_empty() {
            form.extra = Extra::Comments { all: comments, are_sent: true };
        }
        self.dialog = Some(Dialog::Form(form));
    }

    /// This also writes the draft again if another screen has taken its file.
    pub fn save_open_form(&mut self) {
        if let Some(Dialog::Form(form)) = &mut self.dialog {
            form.file = self.drafts.save(form.draft(), form.file.take());
        }
    }

    pub fn put_away(&mut self, mut form: Box<Form>) {
        self.drafts.save(form.draft(), form.file.take());
        if let Some(detail) = self.detail.as_mut().filter(|_| form.is_comment()) {
            detail.sheet.unmark();
        }
    }

    /// Acts on a form that is filled in. One that needs a text and has none stays open.
    pub fn submit(&mut self, mut form: Box<Form>) -> Option<Request> {
        let text = message(&form.text(), form.comments());
        let (order, needs_text) = match form.subject.clone() {
            Subject::Comment { .. } => {
                self.put_away(form);
                return None;
            }
            Subject::New(task) => (Order::New(task), true),
            Subject::Exec { run } => (Order::Exec(run), true),
            Subject::Commit { runs } => (Order::Commit(runs), false),
            Subject::Continue { run } => {
                let needs_text = !self.can_continue_unprompted(&run);
                (Order::Continue(run), needs_text)
            }
        };
        if needs_text && text.trim().is_empty() || self.renew_comments(&mut form) {
            self.dialog = Some(Dialog::Form(form));
            return None;
        }
        if let Order::Exec(_) = order {
            if let Some(file) = &form.file {
                self.drafts.remove(file);
            }
            return Some(Request::Visit(Visit::Exec(order.words(&text), self.home_of(&order))));
        }
        let mut drafts = Vec::from_iter(self.drafts.save(form.draft(), form.file.take()));
        drafts.extend(form.comments().iter().map(|it| it.file.clone()));
        self.send_typed(order, text, drafts);
        None
    }

    /// Settles the drafts as the screen ends. Returns the texts that could not be saved.
    pub fn leave(&mut self) -> Vec<String> {
        self.save_open_form();
        let deadline = Instant::now() + LAST_REPLIES;
        while self.pending.iter().any(|it| !it.drafts.is_empty()) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
            self.take_replies();
        }
        self.drafts.all().filter(|it| !it.is_saved).map(|it| it.draft.text.clone()).collect()
    }

    fn can_continue_unprompted(&self, run: &RunId) -> bool {
        let entry = self.overview.get(run);
        entry.is_none_or(|it| it.report.obstacle(treegate::Action::Continue).is_none())
    }

    /// Returns whether another screen has edited or sent a comment since the form listed it.
    fn renew_comments(&mut self, form: &mut Form) -> bool {
        self.drafts.refresh();
        let is_stale = form.comments().iter().any(|it| self.drafts.get(&it.file).is_none());
        let Some(run) = form.subject.run().filter(|_| is_stale) else { return false };
        let all = self.comments_on(run);
        self.say(Notice::plain(format!(
            "Nothing was sent: another screen has changed the comments. The run now has {}.",
            count(all.len(), "comment")
        )));
        form.extra = Extra::Comments { all, are_sent: true };
        true
    }
}
