//! What each action does.

use std::time::SystemTime;

use super::app::{App, Awaited, Request};
use super::dialog::{Dialog, Form, editor};
use super::keys::{Action, Page};
use super::notice::Notice;
use super::order::Order;
use super::pane::Motion;
use super::programs::{UsersProgram, Visit};
use crate::render::{self, count};

impl App {
    pub fn act(&mut self, action: Action) -> Option<Request> {
        if let Some(why) = self.obstacle(action) {
            self.say(Notice::plain(why));
            return None;
        }
        match action {
            Action::Quit => return Some(Request::Quit),
            Action::Shell | Action::Pager | Action::Editor => {
                let run =
                    self.entry().filter(|_| action == Action::Shell).map(|it| it.id().clone());
                self.awaited = run.map(|run| Awaited::Child(run, SystemTime::now()));
                return self.visit(action).map(Request::Visit);
            }
            Action::Help => self.dialog = Some(Dialog::Help),
            Action::Move(motion) if !self.is_open && self.comparison.is_none() => {
                self.move_selection(motion)
            }
            Action::Move(motion) | Action::Scroll(motion) => self.scroll(motion),
            Action::Tab(step) => self.switch_tab(step),
            Action::Item(step) => self.go_to_item(Motion::Rows(step)),
            Action::Show(page) => self.show(page),
            Action::Open => self.is_open = true,
            Action::Back => self.go_back(),
            Action::Filter => {
                self.show(Page::Runs);
                self.dialog = Some(Dialog::Filter(editor(&self.list.filter)));
            }
            Action::Fold => {
                let pipeline = self.entry()?.report.pipeline.clone()?;
                self.list.selected = Some(pipeline.clone());
                self.list.fold(&pipeline, &self.overview);
            }
            Action::Tick => self.tick(),
            Action::Compare => self.compare(),
            Action::New => self.open_form(
                Order::New { attempts: 1 },
                "New prompt".into(),
                "What is the agent to do?",
            ),
            _ => self.act_on_run(action),
        }
        None
    }

    fn act_on_run(&mut self, action: Action) {
        let Some(entry) = self.entry().cloned() else { return };
        let run = entry.id().clone();
        let report = &entry.report;
        let name = format!("{} ({run})", report.step);
        match action {
            Action::Continue => {
                let hint = match report.prompt.is_some() || report.command.is_empty() {
                    true => "What is the agent to do next? With no prompt, it is told what failed.",
                    false => {
                        "A prompt hands this work to an agent. With none, its command runs again."
                    }
                };
                self.open_form(Order::Continue(run), format!("Continue {name}"), hint);
            }
            Action::Exec => {
                let hint =
                    "A command, such as `npm run dev`. It runs on a copy, and nothing lands.";
                self.open_form(Order::Exec(run), format!("Try {name}"), hint);
            }
            Action::Commit => {
                let hint = "The message. With none, each run has its own.";
                self.open_form(
                    Order::Commit(self.runs_for(action)),
                    format!("Commit {name}"),
                    hint,
                );
            }
            Action::Stop => {
                let text = "Its work so far is kept, and can be applied or continued.".into();
                self.dialog = Some(Dialog::Question {
                    order: Order::Stop(run),
                    title: format!("Stop {name}?"),
                    text,
                });
            }
            Action::Undo => {
                let text = match entry.report.is_group() {
                    true => "All that has landed of it is taken back.".to_owned(),
                    false => format!(
                        "Its change to {} is taken back.\n{}",
                        count(report.changes.len(), "file"),
                        render::changes(report, 5)
                    ),
                };
                self.dialog = Some(Dialog::Question {
                    order: Order::Undo(run),
                    title: format!("Undo {name}?"),
                    text,
                });
            }
            Action::Apply => {
                let ticked = self.ticks.get(&run).into_iter().flatten();
                let paths = ticked.flat_map(|(path, old)| old.iter().chain([path]));
                self.send(Order::Apply(run, paths.cloned().collect()), String::new());
            }
            Action::Drop => {
                let runs = self.runs_for(action);
                self.select_next_in_inbox(&runs);
                self.send(Order::Drop(runs), String::new());
            }
            _ => {}
        }
    }

    /// Acts on a form that is filled in. One that needs a text and has none stays open.
    pub fn submit(&mut self, form: Form) -> Option<Request> {
        let text = form.text();
        match &form.order {
            Order::New { .. } | Order::Exec(_) if text.trim().is_empty() => {
                self.dialog = Some(Dialog::Form(form));
            }
            Order::Exec(_) => {
                let visit = Visit::Exec(form.order.words(&text), self.home_of(&form.order));
                return Some(Request::Visit(visit));
            }
            _ => self.send(form.order, text),
        }
        None
    }

    fn open_form(&mut self, order: Order, title: String, hint: &str) {
        let draft = self.drafts.iter().rposition(|(it, _)| it.is_like(&order));
        let (order, text) = draft.map_or((order, String::new()), |it| self.drafts.remove(it));
        self.dialog = Some(Dialog::Form(Form::new(order, title, hint, &text)));
    }

    fn visit(&self, action: Action) -> Option<Visit> {
        let program = match action {
            Action::Pager => UsersProgram::Pager,
            Action::Editor => UsersProgram::Editor,
            _ => UsersProgram::Shell,
        };
        if self.page == Page::Worktrees {
            let path = self.worktree_list().get(self.worktree_index())?.worktree.path();
            return Some(Visit::Folder(program, path.to_owned()));
        }
        Some(Visit::of(program, self.current()?, self.tab(), &self.overview, self.workspace.root()))
    }
}
