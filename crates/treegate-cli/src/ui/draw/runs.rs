//! The list of runs.

use ratatui::layout::Rect;
use ratatui::text::Span;
use treegate::{Outcome, Report};

use super::{Canvas, split_top};
use crate::render::{self, ago, gate_mark, line, outcome_style, output_line};
use crate::ui::app::{App, Spot};
use crate::ui::list::{ListRow, Role, top_for};
use crate::ui::overview::{Entry, Overview, Section};
use crate::ui::style::{BOLD, CYAN, DIM, KEY, Row, YELLOW, columns, mark, one_row};

const HEADING: [&str; 8] = ["RUN", "STEP", "STATE", "AGE", "FILES", "GATES", "COST", "LATEST"];
/// With more gates than this, they are counted and not shown one by one.
const MAX_MARKS: usize = 5;

pub fn draw(canvas: &mut Canvas, area: Rect, app: &mut App) {
    if app.list.rows.is_empty() {
        return canvas.text(area, &nothing(app));
    }
    let spare = usize::from(area.width).saturating_sub(1 + 8 + 13 + 3 + 5 + 5 + 7 + 7);
    let step = if spare >= 50 { (spare * 2 / 5).min(40) } else { spare };
    let widths = [8, step, 13, 3, 5, 5, 7, (spare - step).saturating_sub(1)];
    let row = |cells: [Row; 8]| columns(cells.into_iter().zip(widths));
    let [heading, area] = split_top(area, 1);
    canvas.rows(heading, [mark(row(HEADING.map(Row::from)), false, area.width).style(DIM)]);

    let position = app.list.position().unwrap_or_default();
    let list = &mut app.list;
    list.top = top_for(list.top, position, list.rows.len(), area.height.into());
    for (place, (index, listed)) in area.rows().zip(list.rows.iter().enumerate().skip(list.top)) {
        let shown = match listed {
            ListRow::Heading(section) => Row::styled(
                [" Running", " Inbox", " History"][*section as usize],
                BOLD.underlined(),
            ),
            ListRow::Run { entry, role } => {
                canvas.spot(place, Spot::Run(entry.id().clone()));
                mark(
                    row(cells(entry, *role, &app.overview, app.workspace.root())),
                    index == position,
                    area.width,
                )
            }
        };
        canvas.rows(place, [shown]);
    }
}

fn nothing(app: &App) -> Vec<Row> {
    let offer = |key: &'static str, what: &'static str| {
        Row::from(vec![Span::styled(key, KEY), what.into()])
    };
    match app.list.filter.as_str() {
        "" => vec![
            "".into(),
            Row::styled("There are no runs yet.", BOLD),
            "".into(),
            Row::from(vec![
                "Press ".into(),
                Span::styled("n", KEY),
                " to give a coding agent a prompt, or use another terminal:".into(),
            ]),
            "".into(),
            offer("  treegate init", "                          makes your tests the gates"),
            offer("  treegate do --detach \"PROMPT\"", "          starts an agent"),
            offer("  treegate run --detach -- COMMAND", "       starts any command"),
        ],
        _ if app.overview.has_more => vec!["".into(), "Searching the older runs…".into()],
        filter => vec![
            "".into(),
            format!("No run matches `{}`. Press Esc to see them all.", line(filter)).into(),
        ],
    }
}

fn cells(entry: &Entry, role: Role, overview: &Overview, root: &std::path::Path) -> [Row; 8] {
    let report = &entry.report;
    let prefix = match role {
        Role::Alone => "",
        Role::Pipeline { is_folded: true } => "▸ ",
        Role::Pipeline { is_folded: false } => "▾ ",
        Role::Member => "│ ",
    };
    let mut step = Row::from(vec![Span::styled(prefix, DIM), report.step.to_string().into()]);
    if let Some(name) =
        entry.other_checkout(root).filter(|_| role != Role::Member).and_then(|it| it.file_name())
    {
        step.spans.insert(
            1,
            Span::styled(format!("{}: ", render::short(&name.to_string_lossy(), 14)), YELLOW),
        );
    }
    let mut files = Row::from(report.changes.len().to_string());
    let mut spent = cost([report]);
    if entry.report.is_group() {
        let members = overview.group_of(entry);
        let tally = report.progress;
        let size = tally.map_or(format!(" ×{}", members.len()), |it| {
            format!(" {}/{}", it.done, it.done + it.failed + it.held + it.left)
        });
        step.spans.insert(1, Span::styled(format!("{} ", size.trim()), BOLD));
        (files, spent) = (Row::default(), cost(members.iter().map(|it| &it.report)));
    } else if overview.overlaps.iter().any(|it| it.runs.contains(&report.run)) {
        files.push_span(Span::styled(" !", YELLOW.bold()));
    }
    [
        Row::styled(report.run.to_string(), DIM),
        step,
        if overview.has_landed_later(entry) {
            Row::styled("landed later", DIM)
        } else {
            state(entry)
        },
        ago(report.started).into(),
        files,
        gates(entry),
        spent.into(),
        Row::styled(latest(entry), DIM),
    ]
}

pub fn state(entry: &Entry) -> Row {
    let text = line(&entry.state());
    let style = outcome_style(entry.report.outcome);
    match entry.section {
        Section::Running => Row::styled(text, CYAN),
        Section::History
            if entry.report.outcome != Outcome::Landed || entry.report.undone_by.is_some() =>
        {
            Row::styled(text, DIM)
        }
        _ => one_row(&format!("{style}{text}{style:#}")),
    }
}

pub fn gates(entry: &Entry) -> Row {
    let gates = &entry.report.gates;
    let is_gating = entry.live.as_ref().is_some_and(|it| it.gate.is_some());
    let running = if is_gating { "…" } else { "" };
    let marks = match gates.iter().find(|it| it.failed()).or(gates.first()) {
        Some(worst) if gates.len() + usize::from(is_gating) > MAX_MARKS => {
            format!(
                "{}{}",
                gate_mark(worst),
                gates.iter().filter(|it| it.failed() == worst.failed()).count()
            )
        }
        _ => gates.iter().map(gate_mark).collect(),
    };
    one_row(&(marks + running))
}

pub fn cost<'a>(reports: impl IntoIterator<Item = &'a Report>) -> String {
    let costs = reports.into_iter().filter_map(|it| it.agent.as_ref()?.cost);
    costs.reduce(|sum, cost| sum + cost).map(render::dollars).unwrap_or_default()
}

/// Its last line of output, why it did not land, or what it has done.
fn latest(Entry { report, live, .. }: &Entry) -> String {
    let texts = [
        live.as_ref().and_then(|it| it.last_line.clone()),
        report.progress.as_ref().map(render::tally),
        report.error.as_ref().map(|it| it.message.clone()),
        report.held_for.first().and_then(|it| it.lines().next()).map(String::from),
        report.agent.as_ref().and_then(|it| it.summary.clone()),
    ];
    let text = texts.into_iter().flatten().next().unwrap_or_default();
    output_line(&text.lines().next().unwrap_or_default().chars().take(300).collect::<String>())
}
