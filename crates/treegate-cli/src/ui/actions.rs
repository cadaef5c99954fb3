//! What each key does, and when it can.

use std::sync::Arc;

use treegate::{Land, Outcome, RunId};

use super::app::{App, Request};
use super::compare::Comparison;
use super::detail::{Detail, Tab};
use super::dialog::{Dialog, Form, editor};
use super::keys::{Action, Page};
use super::notice::Notice;
use super::order::Order;
use super::overview::{Entry, Section};
use super::pane::Motion;
use super::programs::{Program, Visit};
use crate::render::{self, count, is_private};

impl App {
    /// Why `action` cannot be done now, and what to do instead. The library has the last word.
    pub fn obstacle(&self, action: Action) -> Option<&'static str> {
        use Action::{
            Apply, Back, Commit, Continue, Drop, Editor, Filter, Fold, Help, Item, Move, New, Quit,
            Scroll, Shell, Show, Stop, Tick, Undo,
        };
        let unless = |holds: bool, why| (!holds).then_some(why);
        let entry = match (action, self.entry()) {
            (Move(_) | Scroll(_) | Show(_) | Back | Filter | New | Help | Quit, _) => return None,
            (Shell | Editor, _) if self.page == Page::Worktrees => {
                let worktree = self.worktree_list().get(self.worktree_index());
                return unless(
                    worktree.is_some_and(|it| !it.missing),
                    "That worktree has no folder.",
                );
            }
            (_, None) => {
                return Some(
                    "No run is selected. Press 1 for the list of runs, or n to start one.",
                );
            }
            (_, Some(entry)) => entry,
        };
        let report = &entry.report;
        let is_landed = |it: &Entry| {
            it.report.outcome == Outcome::Landed
                && it.report.undone_by.is_none()
                && !is_private(&it.report)
        };
        let is_busy = self.pending.iter().any(|it| it.order.runs().contains(entry.id()));
        match action {
            Continue | Shell | Stop | Apply | Commit | Drop | Undo if is_busy => {
                Some("Wait for what you last asked of this run.")
            }
            Stop => unless(entry.is_running(), "It has ended already."),
            Continue | Shell | Apply | Commit | Drop | Undo | Tick if entry.is_running() => {
                Some("It is still running. Press s to stop it; its work is kept.")
            }
            Continue | Shell | Apply | Tick if entry.is_pipeline() => {
                Some("This stands for several runs. Select one of them.")
            }
            Apply | Tick if is_landed(entry) => {
                Some("It has landed already. Press u to take it back.")
            }
            Apply | Tick if report.changes.is_empty() || report.git_ref.is_none() => {
                Some("It has no change to apply.")
            }
            Tick if self.comparison.is_some() => {
                Some("To apply only some files, press Esc and tick them in the run's Diff tab.")
            }
            Tick => unless(
                self.tab() == Tab::Diff,
                "Files are ticked in the Diff tab. Press Tab to go there.",
            ),
            Commit => unless(
                !self.runs_for(Commit).is_empty(),
                "Only a run that has landed as files, and has no commit yet, can be committed.",
            ),
            Drop => unless(!self.runs_for(Drop).is_empty(), "It is not in the inbox."),
            Undo => unless(
                is_landed(entry)
                    || entry.is_pipeline()
                        && self.overview.group_of(entry).iter().any(|it| is_landed(it)),
                "Nothing of it is in place to be undone.",
            ),
            Fold => {
                unless(!self.overview.group_of(entry).is_empty(), "It is no part of a pipeline.")
            }
            Item(_) => unless(
                matches!(self.tab(), Tab::Diff | Tab::Gates),
                "Press Tab for the diff or the gates.",
            ),
            _ => None,
        }
    }

    /// The selected run, or those of the selected pipeline, if `commit` or `drop` is of use for them.
    fn runs_for(&self, action: Action) -> Vec<RunId> {
        let Some(entry) = self.entry() else { return Vec::new() };
        let all = if entry.is_pipeline() {
            self.overview.group_of(entry)
        } else {
            std::slice::from_ref(entry)
        };
        let is_of_use = |Entry { report, section, .. }: &Entry| match action {
            Action::Drop => *section == Section::Inbox,
            _ => {
                (report.outcome, report.land) == (Outcome::Landed, Land::Files)
                    && report.commit.is_none()
                    && report.undone_by.is_none()
            }
        };
        all.iter().filter(|it| is_of_use(it)).map(|it| it.id().clone()).collect()
    }

    pub fn act(&mut self, action: Action) -> Option<Request> {
        if let Some(why) = self.obstacle(action) {
            self.say(Notice::plain(why));
            return None;
        }
        match action {
            Action::Quit => return Some(Request::Quit),
            Action::Shell | Action::Pager | Action::Editor => {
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
        let (run, report) = (entry.id().clone(), &entry.report);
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
                let text = match entry.is_pipeline() {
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
                let paths = paths.map(|it| self.workspace.root().join(it)).collect();
                self.send(Order::Apply(run, paths), String::new());
            }
            Action::Drop => self.send(Order::Drop(self.runs_for(action)), String::new()),
            _ => {}
        }
    }

    fn open_form(&mut self, order: Order, title: String, hint: &str) {
        let draft = self.drafts.iter().rposition(|(it, _)| it.is_like(&order));
        let (order, text) = draft.map_or((order, String::new()), |it| self.drafts.remove(it));
        self.dialog = Some(Dialog::Form(Form::new(order, title, hint, &text)));
    }

    fn visit(&self, action: Action) -> Option<Visit> {
        let program = match action {
            Action::Pager => Program::Pager,
            Action::Editor => Program::Editor,
            _ => Program::Shell,
        };
        if self.page == Page::Worktrees {
            let path = self.worktree_list().get(self.worktree_index())?.worktree.path();
            return Some(Visit::Folder(program, path.to_owned()));
        }
        Some(Visit::of(program, self.current()?, self.tab(), &self.overview, self.workspace.root()))
    }

    fn show(&mut self, page: Page) {
        (self.page, self.is_open, self.comparison) = (page, false, None);
        if page == Page::Queue {
            self.move_selection(Motion::Rows(0));
        }
    }

    pub fn move_selection(&mut self, motion: Motion) {
        match self.page {
            Page::Runs => self.list.go(motion),
            Page::Queue => {
                let queued = self.overview.queued();
                let index =
                    queued.iter().position(|it| self.list.selected.as_ref() == Some(it.id()));
                let index =
                    index.map_or(0, |it| motion.in_list(it, queued.len(), self.list.height));
                queued.get(index).inspect(|it| self.select(it.id()));
            }
            Page::Worktrees => {
                let all = self.worktree_list();
                let index = motion.in_list(self.worktree_index(), all.len(), self.list.height);
                self.worktree = all.get(index).map(|it| it.worktree.path().to_owned());
            }
        }
    }

    pub fn scroll(&mut self, motion: Motion) {
        let tab = self.tab();
        match (&mut self.comparison, &mut self.detail) {
            (Some(comparison), _) => comparison.scroll(motion),
            (_, Some(detail)) if self.page != Page::Worktrees => {
                detail.panes[tab as usize].scroll(motion)
            }
            _ => {}
        }
    }

    pub fn go_to_item(&mut self, motion: Motion) {
        let tab = self.tab();
        match &mut self.comparison {
            Some(comparison) => comparison.go_to_file(motion),
            None => self.detail.iter_mut().for_each(|it| it.go_to_item(tab, motion)),
        }
    }

    fn switch_tab(&mut self, step: isize) {
        let next = (self.tab() as isize + step).rem_euclid(Tab::ALL.len() as isize);
        match &mut self.comparison {
            Some(comparison) => comparison.active = 1 - comparison.active,
            None => self.tab = Some(Tab::ALL[next as usize]),
        }
    }

    /// Takes away one thing, the latest first.
    fn go_back(&mut self) {
        if !self.notices.is_empty() {
            self.notices.clear();
        } else if let Some(comparison) = self.comparison.take() {
            self.select(comparison.sides[comparison.active].entry.id());
        } else if self.is_open {
            self.is_open = false;
        } else if self.page != Page::Runs {
            self.page = Page::Runs;
        } else if self.marked.take().is_none() {
            self.tab.take_if(|_| self.list.filter.is_empty());
            self.list.set_filter(String::new(), &self.overview);
        }
    }

    fn tick(&mut self) {
        let Some(Detail { entry, .. }) = &self.detail else { return };
        let Some(file) = self.detail.as_ref().and_then(Detail::file_stat) else { return };
        let paths = (file.change.path.clone(), file.change.old_path.clone());
        let ticks = self.ticks.entry(entry.id().clone()).or_default();
        if !ticks.remove(&paths) {
            ticks.insert(paths);
        }
    }

    /// An attempt is compared with another at once. Any other run is marked, to be compared with the next.
    fn compare(&mut self) {
        let Some(entry) = self.entry().cloned() else { return };
        let detail = |it: &Arc<Entry>| Detail::new(&self.workspace, it.clone());
        let attempts = self.overview.attempts_with(&entry);
        let after = |run: &RunId| {
            attempts
                .iter()
                .cycle()
                .skip(attempts.iter().position(|it| it.id() == run).map_or(0, |it| it + 1))
                .take(attempts.len())
        };
        if let Some(Comparison { sides, active }) = &mut self.comparison {
            let is_hidden = |it: &&Arc<Entry>| sides.iter().all(|side| side.entry.id() != it.id());
            match after(entry.id()).find(is_hidden) {
                Some(next) => sides[*active] = detail(next),
                None => self.notices.push(Notice::plain("There is no other attempt.")),
            }
            return;
        }
        let marked = self.marked.take().and_then(|run| self.overview.get(&run));
        let first = if entry.is_pipeline() { attempts.first() } else { Some(&entry) };
        let pair = match marked {
            Some(marked) if marked.id() == entry.id() => return,
            Some(marked) => Some((marked, &entry)),
            None => first.and_then(|first| {
                Some((first, after(first.id()).find(|it| it.id() != first.id())?))
            }),
        };
        match pair {
            Some((left, right)) => {
                self.comparison = Some(Comparison { sides: [left, right].map(detail), active: 0 })
            }
            None => (self.marked, self.is_open) = (Some(entry.id().clone()), false),
        }
    }
}
