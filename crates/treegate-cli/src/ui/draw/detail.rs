//! The selected run: its tabs, the files or gates to pick from, and the text.

use ratatui::layout::Rect;
use ratatui::text::Span;
use treegate::{FileStat, GateStatus};

use super::bars::tab;
use super::diff::{self, Mode};
use super::runs::state;
use super::{Canvas, indented, split_left, split_top};
use crate::render::{self, change_name, count, gate_mark, line, time};
use crate::ui::app::{App, Spot};
use crate::ui::content::{Log, summary};
use crate::ui::detail::{Detail, GateItem, Tab};
use crate::ui::keys::Action;
use crate::ui::list::top_for;
use crate::ui::notice::Notice;
use crate::ui::pane::{Content, Pane};
use crate::ui::style::{
    BOLD, CYAN, DIM, GREEN, RED, Row, YELLOW, columns, fit, mark, one_row, rendered, tail, wrap_all,
};

/// A prompt or an answer is cut to this; the pager shows all of it.
const MAX_TEXT: usize = 16 << 10;
/// From this width on, the files or gates are beside their text and not above it.
const WIDE: u16 = 110;

pub fn draw(canvas: &mut Canvas, area: Rect, app: &mut App) {
    let open = app.tab();
    let can_tick = app.obstacle(Action::Tick).is_none();
    let mode = match app.form() {
        Some(form) if form.is_comment() => Mode::Commenting,
        _ if app.is_open => Mode::Reading,
        _ => Mode::Glancing,
    };
    let comments = app.entry().map(|it| app.comments_on(it.id())).unwrap_or_default();
    let Some(detail) = &mut app.detail else { return };
    let [bar, area] = split_top(area, 1);
    canvas.rule(bar);
    let mut rest = indented(bar);
    for each in Tab::ALL {
        rest = canvas.piece(rest, tab(each.name(), each == open), Some(Spot::Tab(each)));
    }
    canvas.spot(area, Spot::Text);
    let percent = match open {
        Tab::Summary => {
            let mut text =
                rendered(&summary(&detail.entry, &app.overview, app.workspace.root(), MAX_TEXT));
            pane(canvas, area, &mut detail.panes[open as usize], &mut text)
        }
        Tab::Output | Tab::Gates if detail.entry.report.is_group() => {
            remark(canvas, area, "This stands for several runs. Select one of them.")
        }
        Tab::Output => {
            let nothing = if detail.entry.is_running() {
                "The worker has printed nothing yet."
            } else {
                "The worker printed nothing."
            };
            let output = detail.output.as_ref();
            let own = &mut detail.panes[open as usize];
            output.and_then(|it| {
                log(canvas, area, own, &mut it.get(), nothing, detail.entry.is_running())
            })
        }
        Tab::Diff => {
            let ticks = app.ticks.get(detail.entry.id());
            let is_ticked =
                |it: &FileStat| ticks.is_some_and(|all| all.contains_key(&it.change.path));
            let row = |index: usize, width| {
                let file = &detail.file_list()[index];
                let mut parts = app
                    .overview
                    .children(detail.entry.id())
                    .iter()
                    .filter(|it| it.report.is_in_place());
                let has_landed = parts.any(|it| it.report.changes.contains(&file.change));
                let comments =
                    comments.iter().filter(|it| it.excerpt.is_of(&file.change.path)).count();
                file_row(
                    detail,
                    file,
                    has_landed,
                    comments,
                    can_tick.then(|| is_ticked(file)),
                    width,
                )
            };
            // The marked lines need the rows of the files, and the box names the one in sight.
            let area = match mode == Mode::Commenting && area.width < WIDE {
                true => area,
                false => picker(canvas, area, detail.item(open), can_tick, row),
            };
            match (&detail.files, &mut detail.patch) {
                (Some(Ok(_)), Some(Ok(patch))) => {
                    let pane = &mut detail.panes[open as usize];
                    diff::draw(canvas, area, patch, &mut detail.sheet, pane, mode)
                }
                _ => patch(canvas, area, detail, "It has changed no file."),
            }
        }
        Tab::Gates => {
            let all = detail.gates();
            let area = picker(canvas, area, detail.item(open), false, |index, width| {
                gate_row(&all[index], width)
            });
            gate(canvas, area, detail)
        }
    };
    let (index, count) = detail.item(open);
    let item = (count > 1).then(|| format!("{} of {count}", index + 1));
    let place: Vec<_> = [item, percent.map(|it| format!("{it}%"))].into_iter().flatten().collect();
    let place = if place.is_empty() { String::new() } else { format!(" {} ", place.join(", ")) };
    let mut name = Row::from(Span::styled(
        format!(" {} {} ", detail.entry.id(), detail.entry.report.step),
        BOLD,
    ));
    if app.is_open {
        name = [" ".into(), state(&detail.entry), name]
            .into_iter()
            .flat_map(|it| fit(it.clone(), it.width()))
            .collect();
    }
    let room = usize::from(rest.width).saturating_sub(place.len() + 3).min(name.width());
    let rest = canvas.piece(indented(rest), fit(name, room), None);
    canvas.right(rest, Row::styled(place + "─", DIM));
}

fn pane(
    canvas: &mut Canvas,
    area: Rect,
    pane: &mut Pane,
    content: &mut dyn Content,
) -> Option<usize> {
    let area = indented(area);
    let sight = pane.look(content, area.width, area.height);
    canvas.rows(area, sight.rows);
    sight.percent
}

fn remark(canvas: &mut Canvas, area: Rect, text: &str) -> Option<usize> {
    canvas.text(area, &[Row::styled(text.to_owned(), DIM)]);
    None
}

fn failure(canvas: &mut Canvas, area: Rect, error: &str) -> Option<usize> {
    canvas.text(area, &rendered(&Notice::error(error).text));
    None
}

fn log(
    canvas: &mut Canvas,
    area: Rect,
    own: &mut Pane,
    log: &mut Log,
    nothing: &str,
    is_live: bool,
) -> Option<usize> {
    match &log.end {
        _ if !log.range().is_empty() => pane(canvas, area, own, log),
        Some(Err(error)) => remark(canvas, area, &render::clean(error)),
        None if !is_live => None,
        _ => remark(canvas, area, nothing),
    }
}

/// Draws the files or the gates, of which the one at `index` is picked. Returns the room for its text.
fn picker(
    canvas: &mut Canvas,
    area: Rect,
    (index, count): (usize, usize),
    has_boxes: bool,
    row: impl Fn(usize, usize) -> Row,
) -> Rect {
    if count == 0 {
        return area;
    }
    let [list, text] = if area.width >= WIDE {
        let [list, rest] = split_left(area, (area.width * 3 / 10).min(50));
        [list, canvas.divide(rest)]
    } else {
        let [list, rest] = split_top(area, count.min(usize::from(area.height / 4).max(1)) as u16);
        let [rule, text] = split_top(rest, 1);
        canvas.rule(rule);
        [list, text]
    };
    canvas.spot(list, Spot::Items);
    let top = top_for(0, index, count, list.height.into());
    for (place, each) in list.rows().zip(top..count) {
        canvas
            .rows(place, [mark(row(each, usize::from(list.width) - 1), each == index, list.width)]);
        canvas.spot(place, Spot::Item(each));
        if has_boxes {
            canvas.spot(split_left(place, 4)[0], Spot::TickBox(each));
        }
    }
    text
}

/// How many lines a file gains and loses.
pub fn size(added: u64, removed: u64) -> Row {
    Row::from(vec![
        Span::styled(format!("+{added}"), GREEN),
        Span::styled(format!(" -{removed}"), RED),
    ])
}

fn file_row(
    detail: &Detail,
    file: &FileStat,
    has_landed: bool,
    comments: usize,
    tick: Option<bool>,
    width: usize,
) -> Row {
    let tick = Row::styled(tick.map_or("", |it| if it { "[x]" } else { "[ ]" }), BOLD);
    let mut size = file.added.zip(file.removed).map_or("binary".into(), |it| size(it.0, it.1));
    let mut paths = file.change.old_path.iter().chain([&file.change.path]);
    if has_landed {
        size.spans.insert(0, Span::styled("landed ", GREEN.bold()));
    } else if paths.any(|path| {
        detail.entry.report.held_paths.iter().any(|it| path == std::path::Path::new(it))
    }) {
        size.spans.insert(0, Span::styled("review ", YELLOW.bold()));
    }
    if comments > 0 {
        size.spans.insert(0, Span::styled(count(comments, "comment") + " ", YELLOW));
    }
    let boxes = tick.width();
    let sizes = size.width();
    let room = width.saturating_sub(boxes + usize::from(boxes > 0) + sizes + 4);
    let name = tail(&change_name(&file.change), room);
    columns([
        (tick, boxes),
        (file.change.status.to_string().into(), 1),
        (name.into(), room),
        (size, sizes),
    ])
}

/// The change to the picked file. If the run has none to that, it says `nothing`.
pub fn patch(canvas: &mut Canvas, area: Rect, detail: &mut Detail, nothing: &str) -> Option<usize> {
    let has_file = detail.file_stat().is_some();
    match (&detail.files, &mut detail.patch) {
        (Some(Err(error)), _) => remark(canvas, area, &render::clean(error)),
        (Some(_), _) if !has_file => remark(canvas, area, nothing),
        (_, Some(Err(error))) => failure(canvas, area, error),
        (_, Some(Ok(patch))) => pane(canvas, area, &mut detail.panes[Tab::Diff as usize], patch),
        (_, None) => None,
    }
}

fn gate_row(GateItem { name, verdict }: &GateItem, width: usize) -> Row {
    let (mark, state) = match verdict {
        Some(it) if it.status == GateStatus::Skipped => {
            (one_row(&gate_mark(it)), it.status.to_string())
        }
        Some(it) => (one_row(&gate_mark(it)), format!("{} {}", it.status, time(it.duration_ms))),
        None => (Row::styled("…", CYAN), "running".into()),
    };
    let length = state.len();
    columns([
        (mark, 1),
        (line(name).into(), width.saturating_sub(length + 4)),
        (Row::styled(state, DIM), length),
    ])
}

/// Why the picked gate failed or was skipped, above its output.
fn gate(canvas: &mut Canvas, area: Rect, detail: &mut Detail) -> Option<usize> {
    let Some(GateItem { verdict, .. }) = detail.gate() else {
        return remark(
            canvas,
            area,
            if detail.entry.is_running() {
                "It is running no gate now."
            } else {
                "No gate judged it."
            },
        );
    };
    let reason =
        verdict.as_ref().and_then(|it| it.reason.as_deref()).map(|it| Row::styled(line(it), DIM));
    let hints = verdict.iter().flat_map(|it| &it.hint).flat_map(|it| it.lines());
    let hints =
        hints.map(|it| Row::from(vec![Span::styled("hint: ", YELLOW.bold()), line(it).into()]));
    let notes = wrap_all(&reason.into_iter().chain(hints).collect::<Vec<_>>(), area.width - 1);
    let [above, area] = split_top(area, notes.len().min(usize::from(area.height / 2)) as u16);
    canvas.rows(indented(above), notes);
    let output = detail.gate_log.as_ref()?;
    let own = &mut detail.panes[Tab::Gates as usize];
    match verdict.map(|it| it.status) {
        Some(GateStatus::Skipped) => None,
        Some(GateStatus::Cached) => {
            remark(canvas, area, "It has passed on the same files before, so it did not run.")
        }
        status => log(
            canvas,
            area,
            own,
            &mut output.get(),
            "The gate has printed nothing.",
            status.is_none(),
        ),
    }
}
