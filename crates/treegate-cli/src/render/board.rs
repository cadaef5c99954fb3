//! Many runs at once: a live line for each, and at the end a timeline of where the time went.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use treegate::{Event, EventKind, Report, RunId, Stage, Tally};

use super::outcome::outcome_word;
use super::stages::{describe, output_line};
use super::{BOLD, DIM, GOOD, WARN, line, table, time};

const WIDTH: usize = 32;
/// Without a terminal, a pipeline's progress is printed at most this often.
const TALLY_PERIOD: Duration = Duration::from_secs(5);
/// Beyond so many runs, they are not listed one by one.
pub const MAX_ROWS: usize = 40;

pub fn tally(Tally { done, failed, held, left, .. }: &Tally) -> String {
    let held = if *held > 0 { format!(" {held} held,") } else { String::new() };
    format!("{done} done, {failed} failed,{held} {left} left")
}

#[derive(Default)]
pub struct Board {
    bars: MultiProgress,
    runs: Mutex<HashMap<RunId, Row>>,
    /// The line of a pipeline's progress, and when that was last printed.
    progress: Mutex<Option<(ProgressBar, Instant)>>,
}

#[derive(Default)]
struct Row {
    bar: Option<ProgressBar>,
    optional: bool,
    /// When each stretch began, and its mark.
    stretches: Vec<(SystemTime, char)>,
}

impl Board {
    pub fn show(&self, event: &Event) {
        let say = |text: String| self.bars.suspend(|| super::say(&format!("{text}\n")));
        if let EventKind::Tally { tally: counts, .. } = &event.kind {
            return self.show_progress(tally(counts)).into_iter().for_each(say);
        }
        let (Some(run), Some(step)) = (&event.run, &event.step) else {
            return describe(&event.kind).into_iter().for_each(say);
        };
        let mut runs = self.runs.lock().unwrap_or_else(PoisonError::into_inner);
        let row = runs.entry(run.clone()).or_default();
        let bar = row.bar.get_or_insert_with(|| self.new_bar()).clone();
        match &event.kind {
            EventKind::StageStarted { stage, .. } => {
                let mark = match stage {
                    Stage::Work => '█',
                    Stage::Queue => '░',
                    _ => '─',
                };
                row.stretches.push((event.time, mark));
                bar.set_prefix(format!("{step:24} {stage:8}"));
                bar.set_message("");
            }
            EventKind::GateStarted { name, .. } => {
                row.stretches.push((event.time, '▒'));
                bar.set_prefix(format!("{step:24} gate    "));
                bar.set_message(line(name));
            }
            EventKind::Output { line, .. } | EventKind::Activity { line, .. } => {
                bar.set_message(output_line(line))
            }
            EventKind::Progress { done, total, .. } => {
                bar.set_message(format!("checking out {done} of {total} files"))
            }
            EventKind::Finished { outcome, private_tip, optional, .. } => {
                row.optional = *optional;
                row.bar = None;
                bar.finish_and_clear();
                self.bars.remove(&bar);
                let word = outcome_word(*outcome, *private_tip, *optional);
                let elapsed = time(bar.elapsed().as_millis() as u64);
                say(format!("  {word:13} {step} {DIM}{elapsed}{DIM:#}{}", word.note()));
            }
            EventKind::Retry { .. } | EventKind::Warning { .. } => describe(&event.kind)
                .into_iter()
                .for_each(|text| say(format!("{step}: {}", text.trim_start()))),
            _ => {}
        }
    }

    /// Returns the line to print, if one is due.
    fn show_progress(&self, text: String) -> Option<String> {
        let mut progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        let new_line = || {
            let style = ProgressStyle::with_template("  {msg}");
            let bar = style.into_iter().fold(ProgressBar::new_spinner(), ProgressBar::with_style);
            (self.bars.insert(0, bar), Instant::now())
        };
        let (bar, printed) = progress.get_or_insert_with(new_line);
        bar.set_message(text.clone());
        let is_due = self.bars.is_hidden() && printed.elapsed() >= TALLY_PERIOD;
        is_due.then(|| *printed = Instant::now()).map(|()| format!("  {BOLD}{text}{BOLD:#}"))
    }

    /// Takes the live lines away.
    pub fn close(&self) {
        let progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner).take();
        progress.inspect(|(bar, _)| bar.finish_and_clear());
    }

    /// One row for each of `reports` that ran here, on a common scale.
    pub fn timeline(&self, reports: &[&Report]) -> String {
        let runs = self.runs.lock().unwrap_or_else(PoisonError::into_inner);
        let rows: Vec<_> =
            reports.iter().filter_map(|report| Some((*report, runs.get(&report.run)?))).collect();
        if rows.len() > MAX_ROWS {
            return String::new();
        }
        let end_of = |report: &Report| report.started + Duration::from_millis(report.duration_ms);
        let (Some(start), Some(end)) = (
            rows.iter().map(|(it, _)| it.started).min(),
            rows.iter().map(|(it, _)| end_of(it)).max(),
        ) else {
            return String::new();
        };
        let total = end.duration_since(start).unwrap_or_default();
        let draw = |(report, row): &(&Report, &Row)| {
            let cell = |column: usize| {
                let moment = start + total.mul_f64((column as f64 + 0.5) / WIDTH as f64);
                let mark = row
                    .stretches
                    .iter()
                    .rfind(|(began, _)| *began <= moment)
                    .filter(|_| moment <= end_of(report));
                let mark = mark.map_or(' ', |(_, mark)| *mark);
                let style = [('█', BOLD), ('▒', GOOD), ('░', WARN)]
                    .into_iter()
                    .find(|it| it.0 == mark)
                    .map_or(DIM, |it| it.1);
                format!("{style}{mark}{style:#}")
            };
            let word = outcome_word(report.outcome, report.is_private(), row.optional);
            [
                report.step.to_string(),
                report.run.to_string(),
                format!("{word}{}", word.note()),
                time(report.duration_ms),
                (0..WIDTH).map(cell).collect(),
            ]
        };
        let scale = format!("0{:>1$}", time(total.as_millis() as u64), WIDTH - 1);
        format!(
            "\n{}{DIM}█ work  ▒ gates  ░ queue  ─ treegate{DIM:#}\n",
            table(["STEP", "RUN", "OUTCOME", "TIME", &scale], rows.iter().map(draw))
        )
    }

    fn new_bar(&self) -> ProgressBar {
        let bar = self.bars.add(ProgressBar::new_spinner());
        if let Ok(style) =
            ProgressStyle::with_template("  {spinner} {prefix} {elapsed:>4}  {wide_msg}")
            && !self.bars.is_hidden()
        {
            bar.set_style(style);
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        bar
    }
}
