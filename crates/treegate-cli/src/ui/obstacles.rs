//! Which actions are of use now. The foot line offers only those, and any other key is told why not.

use std::sync::Arc;

use treegate::{Obstacle, RunId};

use super::app::App;
use super::detail::Tab;
use super::keys::{Action, Page};
use super::overview::{Entry, Section};

impl App {
    /// Why `action` cannot be done now, and what to do instead. The library has the last word.
    pub fn obstacle(&self, action: Action) -> Option<&'static str> {
        use Action::{
            Apply, Back, Comment, Commit, Continue, DeleteComment, Drop, Editor, Exec, Filter,
            Fold, Help, Item, Mark, Move, New, NextComment, Quit, Scroll, Shell, Show, Stop, Tick,
            Undo,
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
            _ if self.page == Page::Worktrees => {
                return Some("Press ! for a shell in that worktree, or e for your editor.");
            }
            (_, None) => {
                return Some(
                    "No run is selected. Press 1 for the list of runs, or n to start one.",
                );
            }
            (_, Some(entry)) => entry,
        };
        let report = &entry.report;
        let has_landed =
            |it: &Arc<Entry>| it.report.is_in_place() || self.overview.has_landed_later(it);
        let has_ticks = self.ticks.get(entry.id()).is_some_and(|it| !it.is_empty());
        let is_busy = self.pending.iter().any(|it| it.order.runs().contains(entry.id()));
        let in_report = on_run(action).and_then(|it| report.obstacle(it));
        match (action, in_report) {
            (
                Continue | Shell | Stop | Apply | Commit | Drop | Undo | Comment | DeleteComment,
                _,
            ) if is_busy => {
                return Some("Wait for what you last asked of this run.");
            }
            (Mark | Comment, _) if report.is_group() => return Some(explain(Obstacle::Group)),
            // Comments can wait until the run takes a message.
            (Mark | Comment, Some(Obstacle::Running)) => {}
            // For a group, these depend on its runs.
            (Commit | Drop | Undo, _) if !entry.is_running() => {}
            (_, Some(obstacle)) => return Some(explain(obstacle)),
            (_, None) => {}
        }
        match action {
            Apply | Tick if has_landed(entry) => {
                Some("Its work has landed as a later run, which its summary names.")
            }
            Apply if !has_ticks && self.overview.attempts_with(entry).iter().any(has_landed) => {
                Some(
                    "Another attempt has landed. To land this one in its place, first undo that one with u.",
                )
            }
            Tick if self.comparison.is_some() => {
                Some("To apply only some files, press Esc and tick them in the run's Diff tab.")
            }
            Tick => unless(
                self.tab() == Tab::Diff,
                "Files are ticked in the Diff tab. Press Tab to go there.",
            ),
            Mark | Comment | DeleteComment | NextComment if self.comparison.is_some() => {
                Some("To comment on lines, press Esc and go to the run's Diff tab.")
            }
            Mark | Comment | DeleteComment | NextComment if self.tab() != Tab::Diff => {
                Some("Comments are in the Diff tab. Press Tab to go there.")
            }
            DeleteComment => unless(
                self.sheet().is_some_and(|it| it.chosen_note().is_some()),
                "The cursor is on no comment. Press ] to go to one.",
            ),
            NextComment => unless(
                !self.comments_on(entry.id()).is_empty(),
                "It has no comments. Press i to write one.",
            ),
            Commit => unless(
                !self.runs_for(Commit).is_empty(),
                "Only a run that has landed as files, and has no commit yet, can be committed.",
            ),
            Drop => unless(!self.runs_for(Drop).is_empty(), "It is not in the inbox."),
            Undo => unless(
                entry.report.is_in_place()
                    || entry.report.is_group()
                        && self.overview.group_of(entry).iter().any(|it| it.report.is_in_place()),
                "Nothing of it is in place to be undone.",
            ),
            Exec => unless(!report.is_group(), explain(Obstacle::Group)),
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
    pub fn runs_for(&self, action: Action) -> Vec<RunId> {
        let Some(entry) = self.entry() else { return Vec::new() };
        let all = if entry.report.is_group() {
            self.overview.group_of(entry)
        } else {
            std::slice::from_ref(entry)
        };
        let is_of_use = |Entry { report, section, .. }: &Entry| match action {
            Action::Drop => *section == Section::Inbox,
            _ => report.obstacle(treegate::Action::Commit).is_none(),
        };
        all.iter().filter(|it| is_of_use(it)).map(|it| it.id().clone()).collect()
    }
}

/// What the key does to a run, in the library's terms.
fn on_run(action: Action) -> Option<treegate::Action> {
    Some(match action {
        Action::Apply | Action::Tick => treegate::Action::Apply,
        Action::Commit => treegate::Action::Commit,
        Action::Continue | Action::Mark | Action::Comment => treegate::Action::Reply,
        Action::Drop => treegate::Action::Drop,
        Action::Shell => treegate::Action::Shell,
        Action::Stop => treegate::Action::Stop,
        Action::Undo => treegate::Action::Undo,
        _ => return None,
    })
}

fn explain(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::Running => "It is still running. Press s to stop it; its work is kept.",
        Obstacle::Ended => "It has ended already.",
        Obstacle::Group => "This stands for several runs. Select one of them.",
        Obstacle::Atomic => "It lands only with the whole of its atomic pipeline.",
        Obstacle::NoChange => "It has no change to apply.",
        Obstacle::InPlace => "It has landed already. Press u to take it back.",
        _ => "That is of no use for this run.",
    }
}
