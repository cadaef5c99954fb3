//! Two runs side by side.

use ratatui::layout::Rect;
use ratatui::text::Span;

use super::detail::{patch, size};
use super::runs::{cost, gates, state};
use super::{Canvas, indented, split_left, split_top};
use crate::render::{clean, count, duration, line, path_name};
use crate::ui::app::Spot;
use crate::ui::compare::Comparison;
use crate::ui::detail::Detail;
use crate::ui::style::{BOLD, DIM, Row, fit, mark, tail, wrap};

/// The name, two rows of facts, and two of the agent's answer.
const HEADING: u16 = 5;

pub fn draw(canvas: &mut Canvas, area: Rect, comparison: &mut Comparison) {
    let ([headings, rest], paths) = (split_top(area, HEADING), comparison.paths());
    let [bar, texts] = split_top(rest, 1);
    canvas.rule(bar);
    canvas.spot(bar, Spot::Items);
    if let Some(index) = comparison.position(&paths) {
        let place = Row::styled(format!(" {} of {} ─", index + 1, paths.len()), DIM);
        let name = tail(&path_name(&paths[index]), usize::from(bar.width) - place.width() - 4);
        canvas.piece(indented(bar), Row::styled(format!(" {name} "), BOLD), None);
        canvas.right(bar, place);
    }
    let [headings, texts] = [headings, texts].map(|it| {
        let [left, right] = split_left(it, it.width / 2);
        [left, canvas.divide(right)]
    });
    for (side, detail) in comparison.sides.iter_mut().enumerate() {
        canvas
            .rows(headings[side], heading(detail, side == comparison.active, headings[side].width));
        patch(
            canvas,
            texts[side],
            detail,
            if paths.is_empty() {
                "It has changed no file."
            } else {
                "It has not changed this file."
            },
        );
        [headings[side], texts[side]].into_iter().for_each(|it| canvas.spot(it, Spot::Side(side)));
    }
}

fn heading(detail: &Detail, is_active: bool, width: u16) -> Vec<Row> {
    let report = &detail.entry.report;
    let files = detail.file_list();
    let agent = report.agent.as_ref();
    let room = usize::from(width) - 1;
    let lines = size(
        files.iter().filter_map(|it| it.added).sum(),
        files.iter().filter_map(|it| it.removed).sum(),
    );
    let spaced = |cells: Vec<Row>| -> Row {
        let cells = cells.into_iter().filter(|it| it.width() > 0);
        cells
            .flat_map(|it| fit(it.clone(), it.width()).spans.into_iter().chain([Span::raw("  ")]))
            .collect()
    };
    let name = agent.map(|it| line(&it.name)).unwrap_or_default();
    let facts = [
        spaced(vec![
            state(&detail.entry),
            gates(&detail.entry),
            count(files.len(), "file").into(),
            lines,
        ]),
        spaced(vec![name.into(), duration(report).into(), cost([report]).into()]),
    ];
    let answer = agent.and_then(|it| it.summary.as_deref()).unwrap_or_default();
    let answer: String =
        answer.split_whitespace().flat_map(|it| it.chars().chain([' '])).take(room * 2).collect();
    let answer = wrap(&Row::styled(clean(&answer), DIM), room, 0);
    let title = format!("{} {}", report.run, tail(report.step.as_str(), room - 9));
    let rest = facts.into_iter().chain(answer).map(|it| mark(it, false, width));
    [mark(Span::styled(title, BOLD).into(), is_active, width)].into_iter().chain(rest).collect()
}
