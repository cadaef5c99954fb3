//! A task: a run with all the runs that continue or apply it. A step's name stands for one.

use super::find::up_to_date;
use crate::error::Result;
use crate::history::{Landing, RunRecord};
use crate::ids::RunId;
use crate::report::{Outcome, Report};
use crate::request::Kind;
use crate::site::Site;

pub(crate) struct Task {
    /// In the order in which they began. There is at least one.
    runs: Vec<RunRecord>,
}

impl Task {
    /// The task that the name of `record` stands for. It begins with the first run that had this name.
    pub fn of(site: &Site, record: RunRecord) -> Result<Self> {
        let mut first = record;
        while let Some(parent) = &first.report.parent
            && let Some(parent) = site.history.record(parent)?
            && parent.report.step == first.report.step
        {
            first = parent;
        }
        Self::from(site, first)
    }

    /// This run, with those that continue or apply it.
    pub fn from(site: &Site, first: RunRecord) -> Result<Self> {
        let undone = site.history.undone()?;
        let runs = site.history.with_descendants(first)?.into_iter();
        let runs = runs.map(|it| up_to_date(site, it, &undone));
        Ok(Self { runs: runs.collect::<Result<_>>()? })
    }

    /// One run, taken by itself.
    pub fn alone(record: RunRecord) -> Self {
        Self { runs: vec![record] }
    }

    /// The same without the runs that began after `last`, apart from those that have landed a part of the others.
    pub fn up_to(mut self, last: &RunId) -> Self {
        let count = self.runs.iter().position(|it| it.report.run == *last).map(|it| it + 1);
        let mut later = self.runs.split_off(count.unwrap_or(self.runs.len()));
        later.retain(|it| {
            matches!(it.request.kind, Kind::ApplyPart)
                && self.reports().any(|earlier| it.report.parent.as_ref() == Some(&earlier.run))
        });
        self.runs.extend(later);
        self
    }

    pub fn map(self, complete: impl Fn(RunRecord) -> RunRecord) -> Self {
        Self { runs: self.runs.into_iter().map(complete).collect() }
    }

    pub fn runs(&self) -> &[RunRecord] {
        &self.runs
    }

    pub fn reports(&self) -> impl DoubleEndedIterator<Item = &Report> + Clone {
        self.runs.iter().map(|it| &it.report)
    }

    pub fn first(&self) -> &RunRecord {
        &self.runs[0]
    }

    /// The run to go on from: one that is alive, or else the last. One that has landed a part of the work does
    /// not have the rest, and a follow-up that the user has dropped does not count.
    pub fn latest(&self) -> &RunRecord {
        let whole = || self.runs.iter().filter(|it| !matches!(it.request.kind, Kind::ApplyPart));
        let alive = whole().rfind(|it| it.report.outcome == Outcome::Running);
        let stands = |it: &&RunRecord| it.report.has_succeeded() || !it.is_decided;
        alive.or(whole().rfind(stands)).or(whole().next_back()).unwrap_or(self.first())
    }

    pub fn run(&self, id: &RunId) -> &RunRecord {
        self.runs.iter().find(|it| it.report.run == *id).unwrap_or(self.first())
    }

    /// In the order in which they landed, with those that were undone.
    pub fn landings(&self, site: &Site) -> Result<Vec<Landing>> {
        site.history.landings_of(&self.reports().map(|it| it.run.clone()).collect::<Vec<_>>())
    }

    /// The same, without those that were undone.
    pub fn standing_landings(&self, site: &Site) -> Result<Vec<Landing>> {
        let mut landings = self.landings(site)?;
        landings.retain(|it| self.run(&it.run).report.undone_by.is_none());
        Ok(landings)
    }

    /// In US dollars, if any of its agents has reported a cost.
    pub fn cost(&self) -> Option<f64> {
        self.reports().filter_map(|it| it.agent.as_ref()?.cost).reduce(|a, b| a + b)
    }
}
