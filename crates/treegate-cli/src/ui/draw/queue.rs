//! The queues: who waits for which target, and whose changes are being gated together.

use std::path::Path;
use std::sync::Arc;

use ratatui::layout::Rect;

use super::runs::gates;
use super::{Canvas, split_top};
use crate::render::{ago, count, line};
use crate::ui::app::{App, Spot};
use crate::ui::list::top_for;
use crate::ui::overview::{Entry, target};
use crate::ui::style::{BOLD, CYAN, DIM, Row, columns, mark};

/// A heading or a run.
fn rows<'a>(queued: &'a [Arc<Entry>], root: &Path) -> Vec<(String, Option<&'a Entry>)> {
    let own = format!("the checkout at {}", root.display());
    let name = |it: &Entry| {
        Some(target(&it.report))
            .filter(|it| *it != own)
            .map_or("this checkout".into(), |it| line(&it))
    };
    let queues = queued.chunk_by(|a, b| target(&a.report) == target(&b.report));
    let rows = queues.flat_map(|queue| {
        let heading = format!(" {} for {}", count(queue.len(), "change"), name(&queue[0]));
        [(heading, None)].into_iter().chain(queue.iter().map(|it| (doing(it, queue), Some(&**it))))
    });
    rows.collect()
}

pub fn height(app: &App) -> usize {
    rows(&app.overview.queued(), app.workspace.root()).len()
}

pub fn draw(canvas: &mut Canvas, area: Rect, app: &mut App) {
    let queued = app.overview.queued();
    if queued.is_empty() {
        let why = "A run joins it when its worker has ended. Changes that wait together are gated together.";
        return canvas.text(
            area,
            &["".into(), Row::styled("The queue is empty.", BOLD), "".into(), why.into()],
        );
    }
    let spare = usize::from(area.width).saturating_sub(1 + 3 + 8 + 3 + 5 + 6);
    let step = (spare * 2 / 5).min(40);
    let row = |cells: [Row; 6]| columns(cells.into_iter().zip([3, 8, step, 3, 5, spare - step]));
    let [heading, area] = split_top(area, 1);
    let names = ["#", "RUN", "STEP", "AGE", "GATES", "NOW"];
    canvas.rows(heading, [mark(row(names.map(Row::from)), false, area.width).style(DIM)]);

    let rows = rows(&queued, app.workspace.root());
    let is_selected = |entry: &Entry| app.list.selected.as_ref() == Some(entry.id());
    let position = rows.iter().position(|it| it.1.is_some_and(is_selected)).unwrap_or_default();
    let top = top_for(0, position, rows.len(), area.height.into());
    for (place, (text, entry)) in area.rows().zip(rows.into_iter().skip(top)) {
        let Some(entry) = entry else {
            canvas.rows(place, [Row::styled(text, BOLD.underlined())]);
            continue;
        };
        let run = entry.id();
        let report = &entry.report;
        let cells = [
            place_of(entry).to_string().into(),
            Row::styled(run.to_string(), DIM),
            report.step.to_string().into(),
            ago(report.started).into(),
            gates(entry),
            Row::styled(text, CYAN),
        ];
        canvas.rows(place, [mark(row(cells), is_selected(entry), area.width)]);
        canvas.spot(place, Spot::Run(run.clone()));
    }
}

fn place_of(entry: &Entry) -> usize {
    entry.live.as_ref().and_then(|it| it.queue_position).unwrap_or_default()
}

fn doing(entry: &Entry, queue: &[Arc<Entry>]) -> String {
    let Some(live) = &entry.live else { return String::new() };
    let has_it = |other: &&Arc<Entry>| {
        other.live.as_ref().is_some_and(|it| it.gated_with.contains(entry.id()))
    };
    match (live.gated_with.len(), queue.iter().find(has_it)) {
        (0, Some(other)) if live.stage == treegate::Stage::Queue => {
            format!("gated together with #{}", place_of(other))
        }
        (0, None) if live.stage == treegate::Stage::Queue => "waiting".into(),
        (0, _) => line(&entry.state()),
        (ahead, _) => format!("#1 to #{} together: {}", ahead + 1, line(&entry.state())),
    }
}
