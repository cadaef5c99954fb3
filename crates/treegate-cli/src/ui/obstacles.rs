//! Which actions are of use now. The foot line offers only those, and any other key is told why not.

use std::sync::Arc;

use treegate::{Land, Outcome, RunId};

use super::app::App;
use super::detail::Tab;
use super::keys::{Action, Page};
use super::overview::{Entry, Section};
use crate::render::is_private;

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
        let has_landed = |it: &Arc<Entry>| it.is_in_place() || self.overview.has_landed_later(it);
        let has_ticks = self.ticks.get(entry.id()).is_some_and(|it| !it.is_empty());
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
            Apply | Tick if entry.is_in_place() => {
                Some("It has landed already. Press u to take it back.")
            }
            Apply | Tick if has_landed(entry) => {
                Some("Its work has landed as a later run, which its summary names.")
            }
            Apply | Tick if is_private(report) && report.outcome == Outcome::Landed => {
                Some("It lands only with the whole of its atomic pipeline.")
            }
            Apply if !has_ticks && self.overview.attempts_with(entry).iter().any(has_landed) => {
                Some(
                    "Another attempt has landed. To land this one in its place, first undo that one with u.",
                )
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
                entry.is_in_place()
                    || entry.is_pipeline()
                        && self.overview.group_of(entry).iter().any(|it| it.is_in_place()),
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
    pub fn runs_for(&self, action: Action) -> Vec<RunId> {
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
}
