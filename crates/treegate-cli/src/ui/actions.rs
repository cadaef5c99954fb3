//! What each action does.

use std::time::SystemTime;

use super::app::{App, Awaited, Request};
use super::dialog::{Deed, Dialog, editor};
use super::drafts::Subject;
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
            Action::Move(motion) if self.sheet().is_some() => {
                self.detail.as_mut()?.move_cursor(motion)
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
            Action::Mark => self.toggle_mark(),
            Action::Comment => self.write_comment(),
            Action::DeleteComment => self.ask_to_delete_comment(),
            Action::NextComment => self.go_to_next_comment(),
            Action::New => self.open_new_form(),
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
            Action::Continue => self.open_continue_form(&entry, &name),
            Action::Exec => {
                let hint =
                    "A command, such as `npm run dev`. It runs on a copy, and nothing lands.";
                self.open_form(Subject::Exec { run }, format!("Try {name}"), hint);
            }
            Action::Commit => {
                let hint = "The message. With none, each run has its own.";
                self.open_form(
                    Subject::Commit { runs: self.runs_for(action) },
                    format!("Commit {name}"),
                    hint,
                );
            }
            Action::Stop => {
                let text = "Its work so far is kept, and can be applied or continued.".into();
                self.dialog = Some(Dialog::Question {
                    deed: Deed::Send(Order::Stop(run)),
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
                    deed: Deed::Send(Order::Undo(run)),
                    title: format!("Undo {name}?"),
                    text,
                });
            }
            Action::Apply => {
                let ticked = self.ticks.get(&run).into_iter().flatten();
                let paths = ticked.flat_map(|(path, old)| old.iter().chain([path]));
                self.send(Order::Apply(run, paths.cloned().collect()));
            }
            Action::Drop => {
                let runs = self.runs_for(action);
                self.select_next_in_inbox(&runs);
                self.send(Order::Drop(runs));
            }
            _ => {}
        }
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
