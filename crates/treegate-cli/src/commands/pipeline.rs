//! `treegate pipeline`

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use clap_complete::ArgValueCandidates;
use treegate::{Outcome, Pipeline, PipelineReport, PlannedStep};

use crate::args::SandboxOptions;
use crate::detach::detach;
use crate::failure::Done;
use crate::render::{
    Board, DIM, count, line, optional_summary, outcome_style, quote, short, summary, table, tally,
};
use crate::session::Session;

/// So many failed runs are told of, and so many steps that were skipped for one reason.
const SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// A TOML file of [[step]] tables
    file: PathBuf,
    /// How many workers may run at once [default: the number of processors, at least 4]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Run only what did not land in that pipeline run
    #[arg(long, value_name = "RUN", add = ArgValueCandidates::new(super::completions::runs))]
    resume: Option<String>,
    /// Stop every step when one fails
    #[arg(long)]
    fail_fast: bool,
    /// Show the plan and run nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the pipeline's id and return; it goes on without the terminal
    #[arg(long, conflicts_with = "dry_run")]
    detach: bool,
    #[command(flatten)]
    confinement: SandboxOptions,
    #[command(flatten)]
    guard: crate::args::GuardOptions,
    #[command(flatten)]
    hooks: crate::args::HookOptions,
}

pub fn run(args: Args, session: &Session) -> Done {
    let path = session.dir.join(&args.file);
    let pipeline = Pipeline::load(path.strip_prefix(".").unwrap_or(&path))?
        .fail_fast(args.fail_fast)
        .no_guard(args.guard.no_guard)
        .no_verify(args.hooks.no_verify)
        .local(args.confinement.local)
        .fence(!args.confinement.no_fence);
    let pipeline = args
        .resume
        .into_iter()
        .fold(args.jobs.into_iter().fold(pipeline, Pipeline::jobs), Pipeline::resume);
    let pipeline = args.confinement.sandbox.into_iter().fold(pipeline, Pipeline::sandbox);
    if args.detach {
        let workspace = session.approved(session.open()?)?;
        let pipeline = pipeline.cancel_token(session.cancel_token()?);
        return detach(session, workspace, move |it| it.run_pipeline(&pipeline));
    }
    let board = Arc::new(Board::default());
    let view = board.clone();
    let workspace = session.approved(session.open_with(move |event| view.show(event))?)?;
    if args.dry_run {
        let steps = workspace.plan_pipeline(&pipeline)?;
        return session.print(&serde_json::json!({"steps": steps}), || plan(steps.clone()));
    }
    let report = workspace.run_pipeline(&pipeline.cancel_token(session.cancel_token()?));
    board.close();
    let report = report?;
    session.print_outcome(&report, || text(&report, &board, &args.file.to_string_lossy()));
    Ok(session.exit_code(report.outcome).into())
}

fn name(id: &str, item: Option<&String>) -> String {
    line(
        &item.map_or(id.to_owned(), |item| {
            format!("{id} ({})", short(&item.replace('\n', ", "), 100))
        }),
    )
}

fn plan(mut steps: Vec<PlannedStep>) -> String {
    steps.sort_by_key(|step| step.level);
    let row = |step: &PlannedStep| {
        [
            (step.level + 1).to_string(),
            name(&step.id, step.item.as_ref().or(step.each.as_ref())),
            line(&step.needs.join(", ")),
            line(&step.run),
        ]
    };
    table(["WAVE", "STEP", "NEEDS", "RUN"], steps.iter().map(row))
}

fn skipped(report: &PipelineReport) -> String {
    let mut text = String::new();
    let mut counts = BTreeMap::new();
    for (step, why) in report.steps.iter().filter_map(|it| Some((it, it.skipped.as_ref()?))) {
        let word = if step.lost_race && step.report.is_some() { "stopped" } else { "skipped" };
        let seen = counts.entry(why).and_modify(|it| *it += 1).or_insert(1);
        if *seen <= SHOWN {
            text += &format!(
                "{DIM}{word}{DIM:#} {}: {}\n",
                name(&step.id, step.item.as_ref()),
                line(why)
            );
        }
    }
    let more = counts.into_iter().filter(|(_, count)| *count > SHOWN);
    text.extend(
        more.map(|(why, count)| format!("{DIM}skipped{DIM:#} {} more: {why}\n", count - SHOWN)),
    );
    text
}

fn text(report: &PipelineReport, board: &Board, file: &str) -> String {
    let runs: Vec<_> =
        report.steps.iter().flat_map(|step| &step.report).chain(&report.landing).collect();
    let counted = || report.steps.iter().filter(|step| !step.lost_race);
    let failures = counted()
        .filter_map(|step| Some((step.report.as_ref()?, step.optional)))
        .chain(report.landing.iter().map(|run| (run, false)))
        .filter(|(run, _)| run.error.is_some() || !run.held_for.is_empty())
        .filter(|(run, _)| run.outcome != Outcome::Interrupted);
    let tell = |(run, optional)| if optional { optional_summary(run) } else { summary(run) };
    let mut text: String =
        failures.clone().take(SHOWN).map(|it| format!("\n{}", tell(it))).collect();
    if let more @ 1.. = failures.skip(SHOWN).count() {
        text += &format!("\n{more} more did not land; `treegate show {}` lists them\n", report.run);
    }
    text += &(board.timeline(&runs) + &skipped(report));
    let pull = runs.iter().rev().find_map(|it| it.pull_request.as_ref());
    text.extend(pull.map(|it| crate::render::pull_request_line(it) + "\n"));
    let landed = report
        .steps
        .iter()
        .flat_map(|step| &step.report)
        .filter(|run| run.outcome == Outcome::Landed)
        .count();
    let style = outcome_style(report.outcome);
    let total = count(counted().count(), "step");
    let whole = matches!(report.outcome, Outcome::Landed | Outcome::Unchanged);
    let result = if report.atomic && !whole {
        match report.outcome {
            Outcome::Held => "passed, and the whole awaits your review",
            _ => "passed, and the pipeline is atomic, so nothing landed",
        }
    } else {
        "landed"
    };
    let failed_optional = counted()
        .filter(|step| step.optional && step.report.as_ref().is_some_and(|it| it.error.is_some()))
        .count();
    let optional = match failed_optional {
        0 => String::new(),
        failed => format!("; {} did not", count(failed, "optional step")),
    };
    text += &format!(
        "\n{style}{}{style:#}: {landed} of {total} {result}{optional} {DIM}(pipeline {}){DIM:#}\n",
        report.outcome, report.run
    );
    if report.steps.iter().any(|step| !step.items.is_empty()) {
        text += &format!("  {}\n", tally(&report.progress));
    }
    if report.outcome == Outcome::Landed {
        text += &format!("{DIM}To take it back: treegate undo {}{DIM:#}\n", report.run);
    } else if !whole && report.progress.failed + report.progress.left > 0 {
        text += &format!(
            "To run the rest: treegate pipeline {} --resume {}\n",
            line(&quote(file)),
            report.run
        );
    }
    text
}
