//! The box for typing. It has rows of its own at the bottom, so it covers nothing.

use ratatui::layout::Rect;
use ratatui::text::Span;
use ratatui::widgets::Widget;

use super::bars::tab;
use super::dialog::framed;
use super::{Canvas, split_left, split_top};
use crate::render::{count, line, short};
use crate::ui::app::Spot;
use crate::ui::chooser::{Chooser, Field};
use crate::ui::comments::Comment;
use crate::ui::drafts::Subject;
use crate::ui::form::{Extra, Form};
use crate::ui::style::{CHOSEN, DIM, KEY, PLAIN, Row, fit, tail};
use crate::ui::task::Task;

/// So many rows list the comments that are to be sent.
const MAX_LISTED: usize = 5;
const LABELS: u16 = 10;

/// How much it takes of the `room` between the head and the foot.
pub fn height(form: &Form, room: u16) -> u16 {
    let text = if form.is_comment() { (room / 6).max(2) } else { (room / 4).max(2) };
    (text + extra_height(form) + 2).min(room)
}

/// With the rule above it.
fn extra_height(form: &Form) -> u16 {
    match (&form.extra, &form.subject) {
        (Extra::Chooser(_), Subject::New(task)) => Field::all(task).len() as u16,
        (Extra::Comments { all, .. }, _) => all.len().min(MAX_LISTED) as u16 + 1,
        _ => 0,
    }
}

pub fn draw(canvas: &mut Canvas, area: Rect, form: &mut Form) {
    let inside = framed(canvas, area, &form.title);
    let [text, rest] = split_top(inside, inside.height.saturating_sub(extra_height(form)).max(1));
    form.editor.set_cursor_style(if form.focus() == Field::Prompt { CHOSEN } else { PLAIN });
    form.editor.render(text, canvas.buffer);
    canvas.spot(text, Spot::Field(Field::Prompt));
    let [rule, rest] = split_top(rest, 1);
    canvas.rule(rule);
    match (&form.extra, &form.subject) {
        (Extra::Chooser(chooser), Subject::New(task)) => {
            let fields = Field::all(task).into_iter().filter(|it| *it != Field::Prompt);
            for (place, each) in rest.rows().zip(fields) {
                field(canvas, place, each, chooser, task);
            }
        }
        (Extra::Comments { all, are_sent }, _) => {
            let word = if *are_sent { "With" } else { "Without" };
            canvas.piece(rule, format!("{word} {} ", count(all.len(), "comment")).into(), None);
            let style = if *are_sent { PLAIN } else { DIM };
            canvas.rows(rest, listed(all, rest).into_iter().map(|it| it.patch_style(style)));
        }
        _ => {}
    }
}

fn field(canvas: &mut Canvas, area: Rect, field: Field, chooser: &Chooser, task: &Task) {
    let (label, text, blank) = match field {
        Field::Prompt => return,
        Field::Agent => ("Agent", "", ""),
        Field::Name => ("Name", &*task.name, "the prompt's first words"),
        Field::Land => ("Land as", "", ""),
        Field::Branch => ("Branch", &*task.branch, "its name; it is made if it is missing"),
        Field::Attempts => ("Attempts", "", ""),
    };
    let has_focus = chooser.focus == field;
    let label = match has_focus {
        true => Row::styled(format!(">{label}"), KEY),
        false => Row::from(format!(" {label}")),
    };
    canvas.spot(area, Spot::Field(field));
    let [left, value] = split_left(area, LABELS);
    canvas.rows(left, [label]);
    let typed = split_left(value, 1)[1];
    if field.is_choice() {
        choices(canvas, value, field, chooser.choices(field, task));
    } else if has_focus {
        chooser.line.render(typed, canvas.buffer);
    } else if text.is_empty() {
        canvas.rows(typed, [Row::styled(blank, DIM)]);
    } else {
        canvas.rows(typed, [fit(line(text), typed.width.into())]);
    }
}

fn choices(canvas: &mut Canvas, area: Rect, field: Field, (names, chosen): (Vec<String>, usize)) {
    let rows: Vec<_> =
        names.iter().enumerate().map(|(index, it)| tab(&short(it, 24), index == chosen)).collect();
    let fits_from = |first: &usize| {
        rows[*first..=chosen].iter().map(Row::width).sum::<usize>() <= area.width.into()
    };
    let first = (0..chosen).find(fits_from).unwrap_or(chosen);
    let mut rest = area;
    for (index, row) in rows.into_iter().enumerate().skip(first) {
        rest = canvas.piece(rest, row, Some(Spot::Choice(field, index)));
    }
}

fn listed(comments: &[Comment], area: Rect) -> Vec<Row> {
    let room = usize::from(area.height);
    let shown = if comments.len() > room { room.saturating_sub(1) } else { comments.len() };
    let row = |Comment { excerpt, draft, .. }: &Comment| {
        let place = format!("{}:{} ", tail(&line(&excerpt.path), 30), excerpt.first_line());
        let text = short(draft.text.trim().lines().next().unwrap_or_default(), 200);
        fit(vec![Span::styled(place, DIM), text.into()], area.width.into())
    };
    let mut rows: Vec<_> = comments[..shown].iter().map(row).collect();
    if shown < comments.len() {
        rows.push(Row::styled(format!("and {} more", comments.len() - shown), DIM));
    }
    rows
}
