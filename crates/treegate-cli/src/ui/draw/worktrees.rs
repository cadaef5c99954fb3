//! The worktrees, as `treegate list` has them.

use ratatui::layout::Rect;
use ratatui::text::Span;

use super::{Canvas, split_top};
use crate::render::{WORKTREE_HEADING, worktree_row};
use crate::ui::app::{App, Spot};
use crate::ui::list::top_for;
use crate::ui::notice::Notice;
use crate::ui::style::{DIM, KEY, Row, columns, mark, one_row, rendered, tail};

pub fn draw(canvas: &mut Canvas, area: Rect, app: &mut App) {
    let all = match &app.worktrees {
        None => return canvas.text(area, &[Row::styled("Looking at each worktree…", DIM)]),
        Some(Err(error)) => return canvas.text(area, &rendered(&Notice::error(error).text)),
        Some(Ok(all)) => all,
    };
    let cells: Vec<_> = all
        .iter()
        .map(|it| worktree_row(it, app.workspace.root()).map(|it| one_row(&it)))
        .collect();
    let mut widths: [usize; 9] = std::array::from_fn(|column| {
        cells.iter().map(|row| row[column].width()).fold(WORKTREE_HEADING[column].len(), usize::max)
    });
    let spare = usize::from(area.width).saturating_sub(widths[1..8].iter().sum::<usize>() + 10);
    widths[0] = widths[0].min(spare * 2 / 3);
    widths[8] = spare - widths[0];
    let row = |cells: [Row; 9]| columns(cells.into_iter().zip(widths));
    let [heading, area] = split_top(area, 1);
    canvas
        .rows(heading, [mark(row(WORKTREE_HEADING.map(Row::from)), false, area.width).style(DIM)]);

    let position = app.worktree_index();
    let top = top_for(0, position, all.len(), area.height.into());
    for (place, (index, mut cells)) in area.rows().zip(cells.into_iter().enumerate().skip(top)) {
        cells[8] = tail(&cells[8].to_string(), widths[8]).into();
        canvas.rows(place, [mark(row(cells), index == position, area.width)]);
        canvas.spot(place, Spot::Worktree(index));
    }
    if all.len() == 1 {
        let how = Row::from(vec![
            "To make one for a branch: ".into(),
            Span::styled("treegate new BRANCH", KEY),
        ]);
        canvas.text(split_top(area, 2)[1], &[how]);
    }
}
