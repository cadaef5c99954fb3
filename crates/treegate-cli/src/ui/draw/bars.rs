//! The head line, the notices and the foot line.

use crossterm::event::KeyCode;
use ratatui::layout::Rect;
use ratatui::text::Span;
use ratatui::widgets::Widget;

use super::Canvas;
use crate::render::{count, line, short};
use crate::ui::app::{App, Spot};
use crate::ui::detail::Tab;
use crate::ui::dialog::Dialog;
use crate::ui::keys::{Action, Page};
use crate::ui::order::Order;
use crate::ui::overview::Section;
use crate::ui::style::{BOLD, CHOSEN, DIM, KEY, PLAIN, RED, Row, YELLOW, rendered, wrap_all};

/// A name that can be clicked. The brackets show which is open where styles do not.
pub fn tab(name: &str, is_open: bool) -> Row {
    match is_open {
        true => Row::styled(format!("[{name}]"), CHOSEN.bold()),
        false => Row::from(format!(" {name} ")),
    }
}

pub fn head(canvas: &mut Canvas, area: Rect, app: &App) {
    let mut rest = canvas.piece(area, Row::styled(" treegate ", BOLD), None);
    for (page, name) in
        [(Page::Runs, "1 Runs"), (Page::Queue, "2 Queue"), (Page::Worktrees, "3 Worktrees")]
    {
        rest =
            canvas.piece(rest, tab(name, app.page == page), Some(Spot::Action(Action::Show(page))));
    }
    let [running, inbox] = [Section::Running, Section::Inbox].map(|it| app.overview.count(it));
    let mut counts = Row::from(vec![
        Span::styled(format!("{running} running"), if running > 0 { PLAIN } else { DIM }),
        Span::styled(", ", DIM),
        Span::styled(format!("{inbox} in the inbox "), if inbox > 0 { BOLD } else { DIM }),
    ]);
    let name = line(&app.workspace.root().file_name().unwrap_or_default().to_string_lossy());
    let name = Span::styled(format!(" {name}: "), DIM);
    if counts.width() + name.width() <= rest.width.into() {
        counts.spans.insert(0, name);
    }
    canvas.right(rest, counts);
}

/// In at most `height` rows. The middle goes first, since an error ends in its next step.
pub fn notices(app: &App, width: u16, height: u16) -> Vec<Row> {
    let mut lines: Vec<_> = app.notices.iter().flat_map(|it| rendered(&it.text)).collect();
    lines.retain(|it| it.width() > 0);
    lines.extend(app.pending.iter().map(|it| Row::styled(it.order.progress(), YELLOW)));
    lines.extend(
        app.marked
            .iter()
            .map(|run| format!("Select the run to compare with {run}, and press v.").into()),
    );
    let mut rows = wrap_all(&lines, width - 2);
    let height = usize::from(height);
    if rows.len() > height {
        rows.splice(height / 2 - 1..rows.len() - height.div_ceil(2), [Row::styled("…", DIM)]);
    }
    let bar = Span::styled("▌ ", if app.notices.iter().any(|it| it.is_error) { RED } else { DIM });
    rows.iter_mut().for_each(|row| row.spans.insert(0, bar.clone()));
    rows
}

fn hint(key: &str, what: &str) -> Row {
    Row::from(vec![Span::styled(format!(" {key}"), KEY), format!(" {what} ").into()])
}

/// The keys that work now. Those that do not fit are left to the help.
pub fn foot(canvas: &mut Canvas, area: Rect, app: &App) {
    if let Some(dialog) = &app.dialog {
        return dialog_foot(canvas, area, dialog);
    }
    let offers = offers(app).into_iter().filter(|(action, _)| app.obstacle(*action).is_none());
    let hint = |(action, what): (Action, String)| (action, hint(action.key(), &what));
    let last = [(Action::Help, "keys".into()), (Action::Quit, "quit".into())].map(hint);
    let mut used = last.iter().map(|it| it.1.width()).sum::<usize>();
    let mut rest = area;
    let fits = |(_, row): &(Action, Row)| {
        used += row.width();
        used <= area.width.into()
    };
    for (action, row) in offers.map(hint).take_while(fits).chain(last) {
        rest = canvas.piece(rest, row, Some(Spot::Action(action)));
    }
}

/// The most useful come first.
fn offers(app: &App) -> Vec<(Action, String)> {
    let entry = app.entry();
    let is_comparing = app.comparison.is_some();
    let ticked = entry.and_then(|it| app.ticks.get(it.id())).map_or(0, |it| it.len());
    let apply =
        if ticked > 0 { format!("apply {}", count(ticked, "file")) } else { "apply".into() };
    let attempts = entry.map_or(0, |it| app.overview.attempts_with(it).len());
    let items =
        if is_comparing { usize::MAX } else { app.current().map_or(0, |it| it.item(app.tab()).1) };
    let is_in_list = !app.is_open && !is_comparing;
    let back = match () {
        _ if app.notices.iter().any(|it| it.is_error) => "dismiss".into(),
        _ if !is_in_list || app.marked.is_some() => "back".into(),
        _ if app.page == Page::Runs && !app.list.filter.is_empty() => {
            format!("clear /{}", short(&app.list.filter, 12))
        }
        _ => String::new(),
    };
    let all = [
        (Action::Back, !back.is_empty(), &*back),
        (Action::Tab(1), is_comparing, "side"),
        (Action::Apply, true, &apply),
        (Action::Tick, true, "tick"),
        (Action::Item(1), items > 1, if app.tab() == Tab::Gates { "gate" } else { "file" }),
        (Action::Compare, attempts > 2 && is_comparing, "next attempt"),
        (Action::Compare, (attempts > 1 || app.marked.is_some()) && !is_comparing, "compare"),
        (Action::Stop, true, "stop"),
        (Action::Commit, true, "commit"),
        (Action::Undo, true, "undo"),
        (Action::Continue, true, "continue"),
        (Action::Drop, true, "drop"),
        (
            Action::New,
            is_in_list,
            if app.drafts.iter().any(|it| matches!(it.0, Order::New { .. })) {
                "draft"
            } else {
                "new"
            },
        ),
        (Action::Tab(1), !is_comparing, "tab"),
        (Action::Open, is_in_list, "open"),
        (Action::Shell, true, "shell"),
        (
            Action::Filter,
            is_in_list && app.page == Page::Runs && !app.overview.items.is_empty(),
            "filter",
        ),
        (Action::Fold, is_in_list, "fold"),
        (Action::Exec, true, "try"),
        (Action::Pager, true, "pager"),
        (Action::Editor, true, "editor"),
    ];
    all.into_iter().filter(|it| it.1).map(|(action, _, what)| (action, what.to_owned())).collect()
}

fn dialog_foot(canvas: &mut Canvas, area: Rect, dialog: &Dialog) {
    let enter = |what| (KeyCode::Enter, hint("Enter", what));
    let escape = |what| (KeyCode::Esc, hint("Esc", what));
    let mut rest = area;
    let hints = match dialog {
        Dialog::Help => vec![escape("back")],
        Dialog::Question { .. } => {
            vec![(KeyCode::Char('y'), hint("y", "yes")), (KeyCode::Char('n'), hint("n", "no"))]
        }
        Dialog::Form(form) => {
            let mut hints = vec![enter("send"), escape("keep for later")];
            if let Order::New { attempts } = form.order {
                hints.push((KeyCode::Tab, hint("Tab", &count(attempts, "attempt"))));
            }
            hints
        }
        Dialog::Filter(editor) => {
            let [field, keys] = super::split_left(area, area.width - 24);
            let field = canvas.piece(field, Row::styled(" /", KEY), None);
            editor.render(field, canvas.buffer);
            rest = keys;
            vec![enter("keep"), escape("clear")]
        }
    };
    for (key, row) in hints {
        rest = canvas.piece(rest, row, Some(Spot::Key(key)));
    }
    if matches!(dialog, Dialog::Form(_)) {
        canvas.piece(rest, hint("Ctrl-J", "new line"), None);
    }
}
