//! `treegate log`

use std::path::PathBuf;
use std::time::SystemTime;

use treegate::{Filter, Land, Outcome, Report};

use crate::args::{duration, word};
use crate::failure::Done;
use crate::render::{self, DIM, ago, cost, line, outcome_word, short, table};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    /// How many runs to list
    #[arg(short = 'n', long, value_name = "N", default_value_t = 50)]
    limit: usize,
    /// List the gates that failed and then passed, those that did so most often first
    #[arg(long, conflicts_with_all = ["outcome", "since", "paths"])]
    flaky: bool,
    /// Only runs with this outcome; give it again for more
    #[arg(long, value_delimiter = ',', value_parser = word::<Outcome>(&[
        "running", "landed", "held", "unchanged", "error", "worker_failed", "gate_failed", "conflict", "rejected", "interrupted",
    ]))]
    outcome: Vec<Outcome>,
    /// Only runs that began since then: an age such as 2h, or a date such as 2026-03-01, in UTC
    #[arg(long, value_name = "TIME", value_parser = since)]
    since: Option<SystemTime>,
    /// Only runs that changed these files or folders
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

pub fn run(args: Args, session: &Session) -> Done {
    if args.flaky {
        return flaky_gates(args.limit, session);
    }
    let is_filtered = !args.outcome.is_empty() || args.since.is_some() || !args.paths.is_empty();
    let filter = args.outcome.into_iter().fold(Filter::default(), Filter::outcome);
    let filter = args
        .paths
        .into_iter()
        .fold(args.since.into_iter().fold(filter, Filter::since), Filter::path);
    let reports = session.open()?.log(&filter, args.limit)?;
    let row = |report: &Report| {
        let outcome = outcome_word(report.outcome, report.is_private(), false).to_string();
        [
            report.run.to_string(),
            ago(report.started),
            outcome,
            place(report),
            report.changes.len().to_string(),
            render::duration(report),
            report.agent.as_ref().and_then(cost).unwrap_or_default(),
            format!("{}{}{}", report.step, prompt(report), notes(report)),
        ]
    };
    session.print(&reports, || match reports.is_empty() {
        true if is_filtered => "No run matches.\n".to_owned(),
        true => "No runs yet. Start one with: treegate do \"PROMPT\"\n".to_owned(),
        false => {
            let has_costs = reports.iter().flat_map(|it| &it.agent).any(|it| it.cost.is_some());
            let cost = if has_costs { "COST" } else { "" };
            table(
                ["RUN", "AGE", "OUTCOME", "WHERE", "FILES", "TIME", cost, "STEP"],
                reports.iter().map(row),
            )
        }
    })
}

/// Where it has landed.
fn place(report: &Report) -> String {
    let commit = report.commit.as_ref().map(|it| format!("{:.7}", it.as_str()));
    match (report.land, commit) {
        _ if report.outcome != Outcome::Landed || report.is_private() => "-".into(),
        (Land::Files, None) => "files".into(),
        (Land::Files, Some(commit)) => format!("files, then {commit}"),
        (_, commit) => {
            let branch = report.branch.as_deref().map_or("HEAD".into(), |it| short(it, 30));
            format!("{branch} {}", commit.unwrap_or_default())
        }
    }
}

fn prompt(report: &Report) -> String {
    let words = |it: &String| it.split_whitespace().take(40).collect::<Vec<_>>().join(" ");
    report.prompt.as_ref().map(|it| format!(": {}", short(&words(it), 60))).unwrap_or_default()
}

/// How it is linked to other runs.
fn notes(report: &Report) -> String {
    let links = [("from", &report.parent), ("undone by", &report.undone_by)].into_iter();
    links
        .filter_map(|(what, run)| Some(format!(" {DIM}({what} {}){DIM:#}", run.as_ref()?)))
        .collect()
}

fn since(text: &str) -> Result<SystemTime, String> {
    let age = duration(text)
        .ok()
        .map(|it| SystemTime::now().checked_sub(it).unwrap_or(SystemTime::UNIX_EPOCH));
    let time = |rest| humantime::parse_rfc3339_weak(&format!("{text}{rest}")).ok();
    age.or_else(|| ["", ":00", " 00:00:00"].into_iter().find_map(time))
        .ok_or("give an age such as 2h or 7d, or a date such as 2026-03-01".into())
}

fn flaky_gates(limit: usize, session: &Session) -> Done {
    let mut gates = session.open()?.flaky_gates()?;
    gates.truncate(limit);
    let row = |gate: &treegate::FlakyGate| {
        [gate.flaky.to_string(), gate.runs.to_string(), gate.last_run.to_string(), line(&gate.name)]
    };
    session.print(&gates, || match gates.is_empty() {
        true => "No gate has been flaky. That can be seen only for a gate that has `retries`.\n"
            .to_owned(),
        false => table(["FLAKY", "OF", "LAST RUN", "GATE"], gates.iter().map(row)),
    })
}
