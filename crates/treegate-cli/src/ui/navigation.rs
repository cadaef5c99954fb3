//! Moving about, and picking the runs and files that an action is for.

use std::path::PathBuf;
use std::sync::Arc;

use treegate::{FileChange, RunId};

use super::app::App;
use super::compare::Comparison;
use super::detail::{Detail, Tab};
use super::keys::Page;
use super::list::ListRow;
use super::notice::Notice;
use super::overview::{Entry, Section};
use super::pane::Motion;

impl App {
    pub fn show(&mut self, page: Page) {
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

    pub fn switch_tab(&mut self, step: isize) {
        let next = (self.tab() as isize + step).rem_euclid(Tab::ALL.len() as isize);
        match &mut self.comparison {
            Some(comparison) => comparison.active = 1 - comparison.active,
            None => self.tab = Some(Tab::ALL[next as usize]),
        }
    }

    /// Takes away one thing, the latest first.
    pub fn go_back(&mut self) {
        if !self.notices.is_empty() {
            self.notices.clear();
        } else if let Some(comparison) = self.comparison.take() {
            self.select(comparison.sides[comparison.active].entry.id());
        } else if let Some(detail) = self.detail.as_mut().filter(|it| it.sheet.is_marking()) {
            detail.sheet.unmark();
        } else if self.is_open {
            self.is_open = false;
        } else if self.page != Page::Runs {
            self.page = Page::Runs;
        } else if self.marked.take().is_none() {
            self.tab.take_if(|_| self.list.filter.is_empty());
            self.list.set_filter(String::new(), &self.overview);
        }
    }

    /// The runs that are `leaving` go to the history, which may be far down the list.
    pub fn select_next_in_inbox(&mut self, leaving: &[RunId]) {
        let (above, below) = self.list.rows.split_at(self.list.position().unwrap_or_default());
        let mut near = below
            .iter()
            .chain(above.iter().rev())
            .filter_map(ListRow::id)
            .filter(|it| !leaving.contains(it));
        let next =
            near.find(|it| self.overview.get(it).is_some_and(|it| it.section == Section::Inbox));
        next.cloned().inspect(|it| self.select(it));
    }

    /// Where a folder takes the place of a file, or the reverse, neither can land alone, so all are ticked together.
    pub fn tick(&mut self) {
        let Some((detail, file)) = self.detail.as_ref().and_then(|it| Some((it, it.file_stat()?)))
        else {
            return;
        };
        let paths =
            |it: &FileChange| it.old_path.iter().chain([&it.path]).cloned().collect::<Vec<_>>();
        let mut tied = vec![&file.change];
        let mut rest = detail.file_list().iter().map(|it| &it.change).collect::<Vec<_>>();
        let ticks = self.ticks.entry(detail.entry.id().clone()).or_default();
        let was_ticked = ticks.contains_key(&file.change.path);
        while let Some(change) = tied.pop() {
            let own = paths(change);
            let is_tied =
                |path: &PathBuf| own.iter().any(|it| it.starts_with(path) || path.starts_with(it));
            tied.extend(rest.extract_if(.., |it| paths(it).iter().any(is_tied)));
            match was_ticked {
                true => ticks.remove(&change.path),
                false => ticks.insert(change.path.clone(), change.old_path.clone()),
            };
        }
    }

    /// An attempt is compared with another at once. Any other run is marked, to be compared with the next.
    pub fn compare(&mut self) {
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
        let first = if entry.report.is_group() { attempts.first() } else { Some(&entry) };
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
