//! Every run that the screen knows of at one moment, in the order in which it lists them.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use treegate::{Outcome, Overlap, Report, RunId, RunStatus, Stage};

use crate::render::outcome_word;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Running,
    Inbox,
    History,
}

/// A run, or a pipeline as a whole.
pub struct Entry {
    pub report: Report,
    pub section: Section,
    pub live: Option<Live>,
    /// All that the filter looks in, in lower case.
    pub words: String,
}

/// What only a live run has.
pub struct Live {
    pub stage: Stage,
    pub gate: Option<String>,
    pub queue_position: Option<usize>,
    pub gated_with: Vec<RunId>,
    pub last_line: Option<String>,
}

/// A run on its own, or a pipeline with its runs. The attempts of `--best-of` are a pipeline too.
pub struct Item {
    pub head: Arc<Entry>,
    pub members: Vec<Arc<Entry>>,
    /// The most pressing of theirs.
    pub section: Section,
}

#[derive(Default)]
pub struct Overview {
    pub items: Vec<Item>,
    pub overlaps: Vec<Overlap>,
    /// Whether the history has older runs than these.
    pub has_more: bool,
    by_id: HashMap<RunId, Arc<Entry>>,
    by_parent: HashMap<RunId, Vec<Arc<Entry>>>,
}

impl Entry {
    pub fn new(report: Report, section: Section) -> Arc<Self> {
        let section = if report.outcome == Outcome::Running { Section::Running } else { section };
        Self::with(report, section, None)
    }

    pub fn of_live(status: RunStatus) -> Arc<Self> {
        let RunStatus { report, stage, gate, queue_position, gated_with, last_line, .. } = status;
        Self::with(
            report,
            Section::Running,
            Some(Live { stage, gate, queue_position, gated_with, last_line }),
        )
    }

    fn with(report: Report, section: Section, live: Option<Live>) -> Arc<Self> {
        let mut entry = Self { report, section, live, words: String::new() };
        let report = &entry.report;
        let paths = report.changes.iter().map(|it| it.path.to_string_lossy().into_owned());
        let words = [
            report.run.to_string(),
            report.step.to_string(),
            report.outcome.to_string(),
            entry.state(),
        ]
        .into_iter()
        .chain(report.prompt.iter().chain(&report.command).chain(&report.branch).cloned())
        .chain(report.agent.iter().map(|it| it.name.clone()))
        .chain(paths);
        entry.words = words.collect::<Vec<_>>().join("\n").to_lowercase();
        Arc::new(entry)
    }

    pub fn id(&self) -> &RunId {
        &self.report.run
    }

    pub fn is_running(&self) -> bool {
        self.report.outcome == Outcome::Running
    }

    /// The run whose worker made its change. A run of `apply` has no worker.
    pub fn worked_in(&self) -> &RunId {
        let is_applied = self.report.kind == treegate::RunKind::Apply;
        self.report.parent.as_ref().filter(|_| is_applied).unwrap_or(self.id())
    }

    /// The worktree that it was started in, unless that is `own`.
    pub fn other_checkout(&self, own: &Path) -> Option<&Path> {
        Some(Path::new(&self.report.checkout))
            .filter(|_| self.report.checkout != own.to_string_lossy())
    }

    /// Where commands about it start: in its own worktree, or in `own` if that is gone.
    pub fn home<'a>(&'a self, own: &'a Path) -> &'a Path {
        self.other_checkout(own).filter(|it| it.join(".git").exists()).unwrap_or(own)
    }

    /// Its stage while it lives, and then what has become of it.
    pub fn state(&self) -> String {
        let report = &self.report;
        let stands = report.error.is_none() && report.undone_by.is_none() && !report.awaits_reply;
        if let Some(pull) = report.pull_request.as_ref().filter(|_| stands) {
            return format!("pr {}", pull.state);
        }
        match &self.live {
            Some(Live { stage, gate, .. }) if self.is_running() => {
                gate.as_ref().map_or(stage.to_string(), |gate| format!("gate {gate}"))
            }
            _ if report.undone_by.is_some() => "undone".into(),
            _ if report.outcome == Outcome::Landed
                && report.commit.is_some()
                && !report.is_private() =>
            {
                "committed".into()
            }
            _ => outcome_word(report.outcome, report.is_private(), false).text,
        }
    }
}

impl Overview {
    /// If a run is among the `entries` twice, the first counts.
    pub fn new(
        entries: impl Iterator<Item = Arc<Entry>>,
        overlaps: Vec<Overlap>,
        has_more: bool,
    ) -> Self {
        let mut seen = HashSet::new();
        let mut entries: Vec<_> = entries.filter(|it| seen.insert(it.id().clone())).collect();
        entries.sort_by_key(|it| it.report.started);
        let by_id: HashMap<_, _> = entries.iter().map(|it| (it.id().clone(), it.clone())).collect();
        let (mut members, mut heads) = (HashMap::<RunId, Vec<_>>::new(), Vec::new());
        let mut by_parent = HashMap::<_, Vec<_>>::new();
        for entry in entries {
            if let Some(parent) = &entry.report.parent {
                by_parent.entry(parent.clone()).or_default().push(entry.clone());
            }
            match entry
                .report
                .pipeline
                .clone()
                .filter(|it| it != entry.id() && by_id.contains_key(it))
            {
                Some(pipeline) => members.entry(pipeline).or_default().push(entry),
                None => heads.push(entry),
            }
        }
        let item = |head: Arc<Entry>| {
            let mut members = members.remove(head.id()).unwrap_or_default();
            if head.report.pick.is_some() {
                // The names end in the attempts' numbers.
                members.sort_by_key(|it| (it.report.step.as_str().len(), it.report.step.clone()));
            }
            let section = members.iter().map(|it| it.section).fold(head.section, Section::min);
            Item { head, members, section }
        };
        let mut items: Vec<_> = heads.into_iter().rev().map(item).collect();
        items.sort_by_key(|it| it.section);
        Self { items, overlaps, has_more, by_id, by_parent }
    }

    pub fn get(&self, run: &RunId) -> Option<&Arc<Entry>> {
        self.by_id.get(run)
    }

    /// The runs that continue or apply `run`, oldest first.
    pub fn children(&self, run: &RunId) -> &[Arc<Entry>] {
        self.by_parent.get(run).map_or(&[], Vec::as_slice)
    }

    /// The runs of its task that are listed, oldest first.
    pub fn task_of(&self, run: &RunId) -> Vec<&Arc<Entry>> {
        let earlier = |it: &&Arc<Entry>| {
            self.get(it.report.parent.as_ref()?)
                .filter(|parent| parent.report.step == it.report.step)
        };
        let mut runs = Vec::from_iter(std::iter::successors(self.get(run), earlier).last());
        let mut asked = 0;
        while let Some(parent) = runs.get(asked) {
            runs.extend(
                self.children(parent.id()).iter().filter(|it| it.report.step == parent.report.step),
            );
            asked += 1;
        }
        runs.sort_by_key(|it| it.report.started);
        runs
    }

    /// Whether it did not land, and a later run has landed its work.
    pub fn has_landed_later(&self, entry: &Entry) -> bool {
        let has_landed = |it: &Arc<Entry>| it.report.is_in_place() || self.has_landed_later(it);
        entry.section == Section::History
            && entry.report.outcome != Outcome::Landed
            && !entry.report.changes.is_empty()
            && self.children(entry.id()).iter().any(has_landed)
    }

    /// The runs of the pipeline that `entry` is, or is part of.
    pub fn group_of(&self, entry: &Entry) -> &[Arc<Entry>] {
        let pipeline = entry.report.pipeline.as_ref();
        let item = pipeline.and_then(|id| self.items.iter().find(|it| it.head.id() == id));
        item.map_or(&[], |it| &it.members)
    }

    /// The same, if those are the attempts of `--best-of`.
    pub fn attempts_with(&self, entry: &Entry) -> &[Arc<Entry>] {
        let whole = entry.report.pipeline.as_ref().and_then(|it| self.get(it));
        if whole.is_some_and(|it| it.report.pick.is_some()) { self.group_of(entry) } else { &[] }
    }

    /// The runs that are in a queue, by target and then in order.
    pub fn queued(&self) -> Vec<Arc<Entry>> {
        let place = |entry: &Entry| entry.live.as_ref()?.queue_position;
        let running = self.items.iter().take_while(|it| it.section == Section::Running);
        let runs = running.flat_map(|it| it.members.iter().chain([&it.head]));
        let mut queued: Vec<_> = runs.filter(|it| place(it).is_some()).cloned().collect();
        queued.sort_by_key(|it| (target(&it.report), place(it)));
        queued
    }

    /// How many runs are in a section. A pipeline is not counted beside its runs.
    pub fn count(&self, section: Section) -> usize {
        self.by_id.values().filter(|it| it.section == section && !it.report.is_group()).count()
    }
}

/// What the run is to land on.
pub fn target(report: &Report) -> String {
    match (&report.branch, &report.pipeline) {
        (Some(branch), _) if report.land.is_on_branch() => format!("branch {branch}"),
        (_, Some(pipeline)) if report.is_private() => format!("pipeline {pipeline}"),
        _ => format!("the checkout at {}", report.checkout),
    }
}
