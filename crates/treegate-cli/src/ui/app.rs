//! All that the screen remembers between two keys. Only the drafts are stored.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crossterm::event::KeyCode;
use ratatui::layout::Rect;
use treegate::{RunId, Workspace, WorktreeStatus};

use super::chooser::Field;
use super::comments::Stop;
use super::compare::Comparison;
use super::detail::{Detail, Loaded, Tab};
use super::dialog::Dialog;
use super::drafts::{DraftFile, Drafts};
use super::feed::{Feed, Pace, Shared};
use super::keys::{Action, Page};
use super::list::List;
use super::notice::Notice;
use super::order::{Order, Pending, Reply};
use super::overview::{Entry, Overview};
use super::programs::Visit;
use super::watcher::{Watcher, Wish};
use crate::render;

/// Looking at the worktrees while they are in sight, which costs a `git status` in each.
const WORKTREES: Pace = Pace { factor: 150, shortest: Duration::from_secs(3) };
/// All of the history is read once the selection is below so many rows.
const FAR_DOWN: usize = 100;

/// What only the owner of the terminal can do.
pub enum Request {
    Quit,
    Suspend,
    Redraw,
    Visit(Visit),
}

/// What is under the mouse.
#[derive(Clone)]
pub enum Spot {
    Action(Action),
    List,
    Run(RunId),
    Worktree(usize),
    Tab(Tab),
    Items,
    Item(usize),
    TickBox(usize),
    Text,
    Line(Stop),
    Field(Field),
    Choice(Field, usize),
    Side(usize),
    /// An answer to a dialog.
    Key(KeyCode),
}

pub enum Awaited {
    /// The one that the order which was sent at this time makes.
    Reply(SystemTime),
    Run(RunId),
    /// One that continues this run, and has begun since this time.
    Child(RunId, SystemTime),
}

pub struct App {
    pub workspace: Workspace,
    /// Where new runs start.
    dir: PathBuf,
    watcher: Watcher,
    warnings: Shared<Vec<String>>,
    pub overview: Overview,

    pub page: Page,
    pub list: List,
    pub detail: Option<Detail>,
    /// Whether the detail fills the screen.
    pub is_open: bool,
    /// The tab that the user has picked.
    pub tab: Option<Tab>,
    pub comparison: Option<Comparison>,
    /// The first of two runs that are to be compared.
    pub marked: Option<RunId>,
    /// The ticked files of each run, each with its old path if it has moved.
    pub ticks: HashMap<RunId, BTreeMap<PathBuf, Option<PathBuf>>>,
    pub worktrees: Loaded<Vec<WorktreeStatus>>,
    worktrees_feed: Option<Feed<Loaded<Vec<WorktreeStatus>>>>,
    pub worktree: Option<PathBuf>,

    pub dialog: Option<Dialog>,
    pub drafts: Drafts,
    pub pending: Vec<Pending>,
    pub notices: Vec<Notice>,
    /// The run to select when it appears. Any key forgets it, so that the selection never moves under the user's hand.
    pub awaited: Option<Awaited>,
    /// Where things were last drawn. Later ones cover earlier ones.
    pub spots: Vec<(Rect, Spot)>,
}

impl App {
    pub fn new(
        workspace: Workspace,
        dir: &Path,
        warnings: Shared<Vec<String>>,
    ) -> treegate::Result<Self> {
        let (watcher, overview) = Watcher::start(&workspace)?;
        let mut list = List::default();
        list.arrange(&overview);
        Ok(Self {
            drafts: Drafts::open(workspace.state_dir()),
            workspace,
            dir: dir.to_owned(),
            watcher,
            warnings,
            overview,
            page: Page::Runs,
            list,
            detail: None,
            is_open: false,
            tab: None,
            comparison: None,
            marked: None,
            ticks: HashMap::new(),
            worktrees: None,
            worktrees_feed: None,
            worktree: None,
            dialog: None,
            pending: Vec::new(),
            notices: Vec::new(),
            awaited: None,
            spots: Vec::new(),
        })
    }

    /// The detail of the run that keys act on.
    pub fn current(&self) -> Option<&Detail> {
        let is_queued =
            |it: &&Detail| it.entry.live.as_ref().is_some_and(|it| it.queue_position.is_some());
        match (&self.comparison, self.page) {
            (Some(comparison), _) => comparison.sides.get(comparison.active),
            (_, Page::Queue) if !self.is_open => self.detail.as_ref().filter(is_queued),
            (_, Page::Worktrees) => None,
            _ => self.detail.as_ref(),
        }
    }

    pub fn entry(&self) -> Option<&Arc<Entry>> {
        self.current().map(|it| &it.entry)
    }

    /// Unless the user has picked one, it is the tab with the news.
    pub fn tab(&self) -> Tab {
        let live = self.entry().and_then(|it| it.live.as_ref());
        match (self.tab, live) {
            _ if self.comparison.is_some() => Tab::Diff,
            (Some(tab), _) => tab,
            (None, Some(live)) if live.gate.is_some() => Tab::Gates,
            (None, Some(live)) if live.stage == treegate::Stage::Work => Tab::Output,
            _ => Tab::Summary,
        }
    }

    pub fn worktree_list(&self) -> &[WorktreeStatus] {
        self.worktrees.as_ref().and_then(|it| it.as_deref().ok()).unwrap_or_default()
    }

    pub fn worktree_index(&self) -> usize {
        let is_selected =
            |it: &WorktreeStatus| self.worktree.as_deref() == Some(it.worktree.path());
        self.worktree_list().iter().position(is_selected).unwrap_or_default()
    }

    pub fn select(&mut self, run: &RunId) {
        self.list.selected = Some(run.clone());
        self.list.arrange(&self.overview);
    }

    /// The folder in which the command for `order` starts.
    pub fn home_of(&self, order: &Order) -> PathBuf {
        let entry = order.runs().first().and_then(|run| self.overview.get(run));
        entry.map_or(self.dir.as_path(), |it| it.home(self.workspace.root())).to_owned()
    }

    pub fn send(&mut self, order: Order) {
        self.send_typed(order, String::new(), Vec::new());
    }

    /// The `drafts` that the `text` was made of are cleared once it has been accepted.
    pub fn send_typed(&mut self, order: Order, text: String, drafts: Vec<DraftFile>) {
        let now = SystemTime::now();
        let dir = self.home_of(&order);
        self.awaited = match &order {
            Order::New(_) => Some(Awaited::Reply(now)),
            Order::Continue(run) | Order::Apply(run, _) => Some(Awaited::Child(run.clone(), now)),
            _ => None,
        };
        self.notices.clear();
        self.pending.push(order.send(&dir, text, drafts, now));
    }

    pub fn say(&mut self, notice: Notice) {
        self.notices.retain(|it| it.text != notice.text);
        self.notices.push(notice);
    }

    /// Takes in what other threads have read, and has them read what is in sight now.
    pub fn catch_up(&mut self) {
        self.take_replies();
        self.drafts.refresh();
        self.save_open_form();
        for trouble in std::mem::take(&mut self.drafts.troubles) {
            self.say(trouble);
        }
        let warnings = std::mem::take(&mut *self.warnings.get());
        warnings.iter().for_each(|it| self.say(Notice::plain(render::warning(it))));
        match self.watcher.take() {
            Some(Ok(overview)) => {
                let old = std::mem::replace(&mut self.overview, overview);
                self.list.arrange(&self.overview);
                // Freeing a long history would hold up the next key.
                std::thread::spawn(|| drop(old));
            }
            Some(Err(error)) => self.say(Notice::error(&format!(
                "{error}\nThe list may be out of date; `treegate doctor` tells more."
            ))),
            None => {}
        }
        let arrived = match &self.awaited {
            Some(Awaited::Run(run)) => self.overview.get(run),
            Some(Awaited::Child(run, since)) => {
                self.overview.children(run).iter().find(|it| it.report.started >= *since)
            }
            _ => None,
        };
        if let Some(run) = arrived.map(|it| it.id().clone()) {
            (self.page, self.is_open, self.comparison) = (Page::Runs, false, None);
            (self.tab, self.awaited) = (None, None);
            self.select(&run);
        }
        // All of a long history is slow to read again, so that is done only while it is of use.
        let is_far_down = |row: usize| row > FAR_DOWN || row + 1 == self.list.rows.len();
        let all = !self.list.filter.is_empty() || self.list.position().is_some_and(is_far_down);
        let sides = self.comparison.iter().flat_map(|it| &it.sides).map(|it| it.entry.id());
        let runs = sides.chain(&self.list.selected).chain(&self.marked).cloned().collect();
        self.watcher.ask_for(Wish { all, runs });
        self.prepare_details();
        self.lay_comments();
        self.prepare_worktrees();
    }

    pub fn take_replies(&mut self) {
        for pending in std::mem::take(&mut self.pending) {
            let Some(Reply { mut notice, run }) = pending.reply.get().take() else {
                self.pending.push(pending);
                continue;
            };
            if !notice.is_error {
                for file in &pending.drafts {
                    self.drafts.remove(file);
                }
                if let Order::Apply(run, _) = &pending.order {
                    self.ticks.remove(run);
                }
            } else if !pending.drafts.is_empty() {
                notice.text += "What you typed is kept for your next try.\n";
            }
            if matches!(self.awaited, Some(Awaited::Reply(sent)) if sent == pending.sent) {
                self.awaited = run.map(Awaited::Run);
            }
            self.say(notice);
        }
    }

    fn prepare_details(&mut self) {
        let entry = self.list.selected.as_ref().and_then(|run| self.overview.get(run));
        self.detail.take_if(|it| entry.is_none_or(|entry| entry.id() != it.entry.id()));
        if let Some(entry) = entry {
            self.detail.get_or_insert_with(|| Detail::new(&self.workspace, entry.clone()));
        }
        self.is_open &= self.detail.is_some();
        self.comparison
            .take_if(|it| it.sides.iter().any(|side| self.overview.get(side.entry.id()).is_none()));
        let sides = self.comparison.iter_mut().flat_map(|it| &mut it.sides);
        for detail in self.detail.iter_mut().chain(sides) {
            self.overview.get(detail.entry.id()).inspect(|entry| detail.update(Arc::clone(entry)));
        }
        let is_in_sight = self.comparison.is_none() && self.current().is_some();
        let tab = if is_in_sight { self.tab() } else { Tab::Summary };
        let has_cursor = self.sheet().is_some();
        if let Some(detail) = &mut self.detail {
            // Marked lines hold a live diff still, so they must not be left out of sight.
            if !has_cursor && detail.sheet.is_marking() {
                detail.sheet.unmark();
            }
            detail.prepare(tab);
        }
        self.comparison.iter_mut().for_each(Comparison::prepare);
    }

    fn prepare_worktrees(&mut self) {
        if self.page != Page::Worktrees {
            return self.worktrees_feed = None;
        }
        let feed = self.worktrees_feed.get_or_insert_with(|| {
            let workspace = self.workspace.clone();
            Feed::repeat(true, WORKTREES, move || {
                Some(workspace.worktree_statuses().map_err(|it| it.to_string()))
            })
        });
        self.worktrees = feed.get().take().or(self.worktrees.take());
    }
}
