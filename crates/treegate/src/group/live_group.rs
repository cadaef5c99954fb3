//! A group for as long as its process is at work on it.

use std::sync::Arc;

use crate::cancel::CancelToken;
use crate::error::{Error, Result};
use crate::event::{Emit, EventKind};
use crate::history::RunRecord;
use crate::ids::RunId;
use crate::live::Presence;
use crate::report::{Outcome, Tally};
use crate::request::{Member, Part, Request, Step};
use crate::run::{Destination, mode_of, settle_branch};
use crate::runtime::Runtime;

pub(super) struct Group {
    pub runtime: Arc<Runtime>,
    /// What its runs have in common.
    member: Member,
    pub record: RunRecord,
    presence: Presence,
    /// Keeps the name of its branch for it, until that is on record.
    claim: Option<crate::fs::Lock>,
}

impl Group {
    /// Takes the group's lock, and records nothing yet. A stop cancels `cancel`.
    pub fn claim(
        runtime: Runtime,
        id: &RunId,
        mut request: Request,
        cancel: &CancelToken,
    ) -> Result<Self> {
        let site = &runtime.site;
        if site.is_alive(id) {
            return Err(Error::refused(format!(
                "pipeline {id} is still running; `treegate status` shows it"
            )));
        }
        let head = site.repo.head()?;
        let config = runtime.config()?;
        // A pipeline that is resumed stays on its branch.
        let earlier = site
            .history
            .group(id)?
            .filter(|it| it.report.land == mode_of(&request.options, &config));
        request.options.branch = request.options.branch.or(earlier.and_then(|it| it.report.branch));
        let claim = settle_branch(&runtime, &mut request, &config, cancel)?.claim;
        let land = Destination::of(&runtime, &request, &config, &head)?.land;
        let mut record = RunRecord::new(id.clone(), request, &head.commit, &site.repo);
        record.report.pipeline = Some(id.clone());
        record.report.land = land;
        let member =
            Member { id: id.clone(), part: Part::Whole, head: Some(head), private_start: None };
        let presence = Presence::begin(site, id, cancel, |_| false)?;
        Ok(Self { runtime: Arc::new(runtime), member, record, presence, claim })
    }

    /// The same `step`, for the one branch that all the runs of the group share.
    pub fn aim(&self, step: &Step) -> Step {
        let mut step = step.clone();
        step.options.branch.clone_from(&self.record.request.options.branch);
        step.options.base.clone_from(&self.record.request.options.base);
        step
    }

    pub fn member(&self, part: Part) -> Member {
        Member { part, ..self.member.clone() }
    }

    /// Records the group, calls `work`, and records the outcome that `outcome_of` finds in its result.
    pub fn run<T>(
        mut self,
        work: impl FnOnce(&mut Self) -> Result<T>,
        outcome_of: fn(&T) -> Outcome,
    ) -> Result<T> {
        self.save()?;
        self.claim = None;
        let result = work(&mut self);
        let report = &mut self.record.report;
        report.duration_ms = report.started.elapsed().unwrap_or_default().as_millis() as u64;
        report.outcome = result.as_ref().map_or_else(Error::outcome, outcome_of);
        report.error = result.as_ref().err().map(Error::failure);
        // What has happened stands even if it cannot be recorded.
        let _ = self.presence.end(|| self.save());
        result
    }

    /// Tells the observer and other processes how far it has come, if that is news.
    pub fn note_progress(&mut self, tally: Tally) {
        if self.record.report.progress.replace(tally) != Some(tally) {
            // It goes on even if this cannot be recorded.
            let _ = self.save();
            self.runtime.emit(EventKind::Tally { tally });
        }
    }

    fn save(&self) -> Result<()> {
        self.runtime.site.history.save_group(&self.record)
    }
}
