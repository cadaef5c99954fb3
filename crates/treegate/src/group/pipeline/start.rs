//! A pipeline from its checks to its report, or to a list of what it would do.

use std::sync::Arc;

use super::atomic::PrivateTip;
use super::definition::Each;
use super::items;
use super::options::Pipeline;
use super::portion::Portion;
use super::report::{PipelineReport, PlannedStep};
use super::resumed::{Resumed, find_pipeline};
use super::steps::Steps;
use crate::agent::Agent;
use crate::config::Program;
use crate::error::{Error, Result};
use crate::group::lineage::latest_runs;
use crate::group::live_group::Group;
use crate::group::schedule;
use crate::plan::{self, Selection};
use crate::report::{Land, Outcome};
use crate::run::mode_of;
use crate::runtime::Runtime;
use crate::site::Site;

/// Whatever would fail every step, or one step for its settings, fails before any runs.
fn check_pipeline(runtime: &Runtime, pipeline: &Pipeline) -> Result<()> {
    let config = runtime.approved_config()?;
    for step in &pipeline.graph.steps {
        let agent = step.prompt.as_ref().map(|_| Agent::choose(&config, step.agent.as_deref()));
        plan::select(config.gates(), &[], &[Selection::new(step.gates.names.clone(), None)], None)
            .and(step.scope().check(&runtime.site.repo.work_tree))
            .and(agent.transpose())
            .map_err(|error| Error::config(format!("step `{}`: {error}", step.id)))?;
    }
    if mode_of(&pipeline.template.options, &config) == Land::None {
        return Err(Error::config(
            "a pipeline's steps must land, so set `land` in its file to something other than \"none\"",
        ));
    }
    Ok(())
}

pub(crate) fn run_pipeline(runtime: &Arc<Runtime>, pipeline: &Pipeline) -> Result<PipelineReport> {
    check_pipeline(runtime, pipeline)?;
    let id = find_pipeline(runtime, pipeline)?;
    let pipeline = &pipeline.clone().cancel_token(pipeline.template.cancel.child());
    let shared = Runtime { private_build: Some(Arc::default()), ..Runtime::clone(runtime) };
    let group = Group::claim(shared, &id, pipeline.request(), &pipeline.template.cancel)?;
    let pipeline = &Pipeline { template: group.aim(&pipeline.template), ..pipeline.clone() };
    let resumed = Resumed::of(runtime, pipeline, id)?;
    group.run(|group| run_steps(group, pipeline, &resumed), |it| it.outcome)
}

fn run_steps(group: &mut Group, pipeline: &Pipeline, resumed: &Resumed) -> Result<PipelineReport> {
    let runtime = &group.runtime.clone();
    let open = || PrivateTip::open(runtime, pipeline, &resumed.id, &resumed.reports);
    let private = pipeline.graph.atomic.then(open).transpose()?;
    runtime.announce_start(&resumed.id);
    let mut steps = Steps::new(runtime, pipeline, resumed, private.as_ref())?;
    schedule::run(group, &mut steps)?;
    let mut report = steps.into_report();
    if let Some(private) = private.filter(|_| report.outcome == Outcome::Landed) {
        resumed.require_all_in(&report)?;
        if resumed.is_whole_landed && report.steps.iter().all(|it| it.skipped.is_some()) {
            return Ok(PipelineReport { outcome: Outcome::Unchanged, ..report });
        }
        let landing = private.land(group, pipeline, &report).or_else(Error::into_report)?;
        report.outcome = landing.outcome;
        report.landing = Some(landing);
    }
    // If this fails, those runs only stay in the inbox.
    let _ = decide_superseded(&runtime.site, &report);
    Ok(report)
}

/// Takes out of the inbox the runs that have been made again, and the losers of a race.
fn decide_superseded(site: &Site, report: &PipelineReport) -> Result<()> {
    let lost = report.steps.iter().filter(|step| step.lost_race).flat_map(|step| &step.report);
    let mut runs = latest_runs(site, &report.run)?.1;
    runs.extend(lost.filter(|it| it.outcome != Outcome::Landed).map(|it| it.run.clone()));
    site.history.decide(&runs)
}

/// The runs that are still to be made. The items of a step are known only if no command is needed
/// to find them, and no other step can change them.
pub(crate) fn plan_pipeline(runtime: &Runtime, pipeline: &Pipeline) -> Result<Vec<PlannedStep>> {
    check_pipeline(runtime, pipeline)?;
    let resumed = Resumed::of(runtime, pipeline, find_pipeline(runtime, pipeline)?)?;
    let target = pipeline.destination(runtime)?.target;
    let mut plan = Vec::new();
    for (step, level) in pipeline.graph.steps.iter().zip(&pipeline.graph.levels) {
        let items = match (items::known(runtime, &resumed.id, step)?, &step.each) {
            (None, Some(Each::Glob(glob))) if step.needs.is_empty() => {
                Some(items::matching(runtime, glob, &target, &pipeline.template.cancel)?)
            }
            (items, _) => items,
        };
        let portions = Portion::all(step, items, &resumed);
        let is_won = step.race && portions.iter().any(Portion::has_landed);
        plan.extend(portions.iter().filter(|portion| portion.skipped.is_none() && !is_won).map(
            |portion| {
                let item = portion.item();
                PlannedStep {
                    id: step.id.clone(),
                    run: step
                        .run
                        .as_ref()
                        .map(Program::text)
                        .or(step.prompt_for(item.as_ref()))
                        .unwrap_or_default(),
                    item,
                    each: step.each.as_ref().filter(|_| portion.lists_items).map(Each::text),
                    needs: step.needs.clone(),
                    level: *level,
                }
            },
        ));
    }
    Ok(plan)
}
