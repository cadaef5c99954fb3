//! From keys, pasted text and the mouse to actions.

use crossterm::event::{
    Event, KeyCode, KeyEvent, KeyEventKind, MouseButton, MouseEvent, MouseEventKind,
};
use ratatui::layout::Position;
use treegate::Prompt;

use super::app::{App, Request, Spot};
use super::dialog::{Deed, Dialog};
use super::keys::{Action, is_control};
use super::notice::Notice;
use super::pane::Motion;

/// The terminal also reports each move of the mouse, which is not worth a drawing.
pub fn matters(event: &Event) -> bool {
    use MouseEventKind::{Down, ScrollDown, ScrollUp};
    match event {
        Event::Mouse(mouse) => {
            matches!(mouse.kind, Down(MouseButton::Left) | ScrollUp | ScrollDown)
        }
        Event::Key(key) => key.kind != KeyEventKind::Release,
        _ => true,
    }
}

pub fn handle(app: &mut App, event: Event) -> Option<Request> {
    if matches!(event, Event::Key(_) | Event::Mouse(_)) {
        app.awaited = None;
        app.notices.retain(|it| it.is_error);
    }
    match event {
        Event::Key(key) => press(app, key),
        Event::Mouse(mouse) => point(app, mouse),
        Event::Paste(text) => paste(app, &text),
        // A terminal may have moved its text about even if it has its old size again.
        Event::Resize(..) => Some(Request::Redraw),
        _ => None,
    }
}

fn press(app: &mut App, key: KeyEvent) -> Option<Request> {
    if is_control(key, 'z') {
        return Some(Request::Suspend);
    } else if is_control(key, 'l') {
        return Some(Request::Redraw);
    }
    let is_cancel = key.code == KeyCode::Esc || is_control(key, 'c');
    match app.dialog.take() {
        None if is_control(key, 'c') => return Some(Request::Quit),
        None => return app.act(Action::of(key)?),
        Some(Dialog::Question { deed, .. }) if matches!(key.code, KeyCode::Char('y' | 'Y')) => {
            match deed {
                Deed::Send(order) => app.send(order),
                Deed::Delete(file) => app.drafts.remove(&file),
            }
        }
        Some(Dialog::Help | Dialog::Question { .. }) => {}
        Some(Dialog::Form(form)) if is_cancel => app.put_away(form),
        Some(Dialog::Form(form)) if key.code == KeyCode::Enter && key.modifiers.is_empty() => {
            return app.submit(form);
        }
        Some(Dialog::Form(mut form)) => {
            form.press(key);
            app.dialog = Some(Dialog::Form(form));
        }
        Some(Dialog::Filter(_)) if is_cancel => app.list.set_filter(String::new(), &app.overview),
        Some(Dialog::Filter(_)) if key.code == KeyCode::Enter || is_control(key, 'j') => {}
        Some(Dialog::Filter(mut editor)) => {
            match Action::of(key) {
                Some(Action::Move(motion)) if matches!(key.code, KeyCode::Up | KeyCode::Down) => {
                    app.list.go(motion)
                }
                _ if editor.input(key) => {
                    app.list.set_filter(editor.lines().join(" "), &app.overview)
                }
                _ => {}
            }
            app.dialog = Some(Dialog::Filter(editor));
        }
    }
    None
}

/// Pasted text is never taken for keys.
fn paste(app: &mut App, text: &str) -> Option<Request> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    match &mut app.dialog {
        _ if text.len() > Prompt::MAX_BYTES => {
            app.say(Notice::error("the pasted text is longer than the limit of 4 MiB for a prompt"))
        }
        Some(Dialog::Form(form)) => form.paste(&text),
        Some(Dialog::Filter(editor)) => {
            editor.insert_str(text.replace('\n', " "));
            app.list.set_filter(editor.lines().join(" "), &app.overview);
        }
        _ => app.say(Notice::plain("To use that text as a prompt, press n and paste it again.")),
    }
    None
}

fn point(app: &mut App, mouse: MouseEvent) -> Option<Request> {
    let position = Position::new(mouse.column, mouse.row);
    let spot = app.spots.iter().rfind(|(area, _)| area.contains(position)).map(|it| it.1.clone());
    // A dialog that is only read closes, and one that is typed in stays.
    if !matches!(spot, Some(Spot::Key(_) | Spot::Field(_) | Spot::Choice(..)))
        && (app.dialog.take_if(|it| !matches!(it, Dialog::Form(_))).is_some()
            || app.dialog.is_some())
    {
        return None;
    }
    let spot = spot?;
    let turn = match mouse.kind {
        MouseEventKind::ScrollUp => -1,
        MouseEventKind::ScrollDown => 1,
        _ => return click(app, spot),
    };
    match spot {
        Spot::List | Spot::Run(_) | Spot::Worktree(_) => app.move_selection(Motion::Rows(turn)),
        Spot::Items | Spot::Item(_) | Spot::TickBox(_) => app.go_to_item(Motion::Rows(turn)),
        Spot::Text | Spot::Line(_) | Spot::Side(_) => app.scroll(Motion::Rows(turn * 3)),
        Spot::Action(_) | Spot::Key(_) | Spot::Tab(_) | Spot::Field(_) | Spot::Choice(..) => {}
    }
    None
}

fn click(app: &mut App, spot: Spot) -> Option<Request> {
    let tab = app.tab();
    match spot {
        Spot::Action(action) => return app.act(action),
        Spot::Key(key) => return press(app, key.into()),
        Spot::Run(run) if app.list.selected.as_ref() == Some(&run) => return app.act(Action::Open),
        Spot::Run(run) => app.select(&run),
        Spot::Worktree(index) => {
            app.worktree = app.worktree_list().get(index).map(|it| it.worktree.path().to_owned())
        }
        Spot::Tab(tab) => app.tab = Some(tab),
        Spot::Item(index) => app.detail.as_mut()?.pick_item(tab, index),
        Spot::TickBox(index) => {
            app.detail.as_mut()?.pick_item(tab, index);
            return app.act(Action::Tick);
        }
        Spot::Line(stop) => {
            app.detail.as_mut()?.sheet.go_to(stop);
            app.is_open = true;
        }
        Spot::Field(field) => {
            let (chooser, task) = app.form_mut()?.chooser()?;
            chooser.focus_on(field, task);
        }
        Spot::Choice(field, index) => {
            let (chooser, task) = app.form_mut()?.chooser()?;
            chooser.choose(field, index, task);
        }
        Spot::Side(side) => app.comparison.as_mut()?.active = side,
        Spot::List | Spot::Items | Spot::Text => {}
    }
    None
}
