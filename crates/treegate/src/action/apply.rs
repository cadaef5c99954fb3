//! `apply`: a run's saved work enters the path again.

use std::sync::Arc;

use super::follow::{following, require_ended, reviewed, saved_work};
use super::part::{landed_paths, part_of, without_landed_parts};
use super::publication::work_to_go_on_from;
use crate::error::Result;
use crate::event::Emit;
use crate::history::RunRecord;
use crate::ids::StepId;
use crate::path::RepoPath;
use crate::report::Report;
use crate::request::{Kind, Sequel, Step};
use crate::run::land_work;
use crate::runtime::Runtime;

/// With `paths`, only the part of the work that is at or beneath them lands.
pub(crate) fn apply(
    runtime: &Arc<Runtime>,
    record: &RunRecord,
    step: &Step,
    paths: &[RepoPath],
) -> Result<Report> {
    let site = &runtime.site;
    let report = &record.report;
    // Until its worker ends, a run that continues another has only that one's work on record.
    if report.parent.is_some() {
        require_ended(record)?;
    }
    let saved = saved_work(&site.repo, record)?;
    let message = record.message.clone().or(Some(report.step.to_string()));
    let mut new = following(runtime, record, step, (Kind::Apply, Sequel::WorkAlone))?;
    let request = &mut new.request;
    request.options.reviewed = reviewed(record);
    request.options.allow_protected |= report.allow_protected;
    let part =
        (!paths.is_empty()).then(|| part_of(&site.repo, record, &saved, paths)).transpose()?;
    let Some(part) = part.flatten() else {
        let work = work_to_go_on_from(runtime, record, &mut new)?;
        let work = work.map_or_else(|| without_landed_parts(site, record, saved), Ok)?;
        return land_work(runtime, new, work, message);
    };

    request.kind = Kind::ApplyPart;
    if let Some(parent) = &mut request.parent {
        parent.undoes = None;
    }
    // The step's name goes on meaning the run that has all of the work.
    if request.options.name == report.step {
        request.options.name = StepId::new(&format!("{:.59}-part", report.step));
    }
    let applied = land_work(runtime, new, part, message)?;
    match landed_paths(site, record)?.1 {
        true => site.history.decide(std::slice::from_ref(&report.run))?,
        false => runtime
            .warn(format!("the rest has not landed; to land it: treegate apply {}", report.run)),
    }
    Ok(applied)
}
