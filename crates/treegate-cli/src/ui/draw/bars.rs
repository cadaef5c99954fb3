//! The head line, the notices and the foot line.

use crossterm::event::KeyCode;
use ratatui::layout::Rect;
use ratatui::text::Span;
use ratatui::widgets::Widget;

use super::Canvas;
use crate::render::{count, line, short};
use crate::ui::app::{App, Spot};
use crate::ui::chooser::Field;
use crate::ui::detail::Tab;
use crate::ui::dialog::Dialog;
use crate::ui::drafts::Subject;
use crate::ui::form::{Extra, Form};
use crate::ui::keys::{Action, Page};
use crate::ui::overview::Section;
use crate::ui::style::{BOLD, CHOSEN, DIM, KEY, PLAIN, RED, Row, YELLOW, rendered, wrap_all};
use crate::ui::task::Task;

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
    let waiting = waiting_comments(app);
    // Where they can be sent, the key for that has their number.
    if waiting > 0 && app.obstacle(Action::Continue).is_some() {
        let row = Row::styled(format!(" {} waiting ", count(waiting, "comment")), YELLOW);
        used += row.width();
        rest = canvas.piece(rest, row, None);
    }
    let fits = |(_, row): &(Action, Row)| {
        used += row.width();
        used <= area.width.into()
    };
    for (action, row) in offers.map(hint).take_while(fits).chain(last) {
        rest = canvas.piece(rest, row, Some(Spot::Action(action)));
    }
}

fn waiting_comments(app: &App) -> usize {
    app.entry().map_or(0, |it| app.comments_on(it.id()).len())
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
    let sheet = app.sheet();
    let is_marking = sheet.is_some_and(|it| it.is_marking());
    let is_on_comment = sheet.is_some_and(|it| it.chosen_note().is_some());
    let waiting = waiting_comments(app);
    let send = format!("send {}", count(waiting, "comment"));
    let item = if app.tab() == Tab::Gates { "gate" } else { "file" };
    let has_draft = |subject: Subject| app.draft_for(&subject).is_some();
    let has_reply = entry.is_some_and(|it| has_draft(Subject::Continue { run: it.id().clone() }));
    let reply = match entry {
        _ if has_reply => "draft",
        Some(entry) if entry.is_running() => "message",
        _ => "continue",
    };
    let back = match () {
        _ if app.notices.iter().any(|it| it.is_error) => "dismiss".into(),
        _ if is_marking => "unmark".into(),
        _ if !is_in_list || app.marked.is_some() => "back".into(),
        _ if app.page == Page::Runs && !app.list.filter.is_empty() => {
            format!("clear /{}", short(&app.list.filter, 12))
        }
        _ => String::new(),
    };
    let all = [
        (Action::Back, !back.is_empty(), &*back),
        (Action::Tab(1), is_comparing, "side"),
        (Action::Continue, waiting > 0, &send),
        (Action::Comment, sheet.is_some(), if is_on_comment { "edit" } else { "comment" }),
        (Action::DeleteComment, true, "delete"),
        (Action::Mark, sheet.is_some() && !is_marking && !is_on_comment, "mark"),
        (Action::Item(1), items > 1 && waiting > 0, item),
        (Action::NextComment, true, "next"),
        (Action::Apply, true, &apply),
        (Action::Tick, true, "tick"),
        (Action::Item(1), items > 1 && waiting == 0, item),
        (Action::Comment, sheet.is_none(), "comment"),
        (Action::Compare, attempts > 2 && is_comparing, "next attempt"),
        (Action::Compare, (attempts > 1 || app.marked.is_some()) && !is_comparing, "compare"),
        (Action::Stop, true, "stop"),
        (Action::Commit, true, "commit"),
        (Action::Undo, true, "undo"),
        (Action::Continue, waiting == 0, reply),
        (Action::Drop, true, "drop"),
        (
            Action::New,
            is_in_list,
            if has_draft(Subject::New(Task::default())) { "draft" } else { "new" },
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
        Dialog::Form(form) => form_hints(form),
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
    if matches!(dialog, Dialog::Form(form) if form.focus() == Field::Prompt) {
        canvas.piece(rest, hint("Ctrl-J", "new line"), None);
    }
}

fn form_hints(form: &Form) -> Vec<(KeyCode, Row)> {
    if form.is_comment() {
        return vec![(KeyCode::Enter, hint("Enter", "keep, to send with the others"))];
    }
    let mut hints = vec![
        (KeyCode::Enter, hint("Enter", "send")),
        (KeyCode::Esc, hint("Esc", "keep for later")),
    ];
    let tab = match form.extra {
        Extra::Nothing => return hints,
        Extra::Chooser(_) => "next field",
        Extra::Comments { are_sent: true, .. } => "without comments",
        Extra::Comments { are_sent: false, .. } => "with comments",
    };
    hints.push((KeyCode::Tab, hint("Tab", tab)));
    if form.focus().is_choice() {
        hints.push((KeyCode::Right, hint("←→", "choose")));
    }
    hints
}
