//! The keys. The foot line, the help and the handling of input all read this one table.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::pane::Motion;

#[derive(Clone, Copy, PartialEq)]
pub enum Page {
    Runs,
    Queue,
    Worktrees,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    /// Through the list, or through the text when that fills the screen.
    Move(Motion),
    /// Through the text, wherever it is.
    Scroll(Motion),
    /// To another tab, or to the other side of a comparison.
    Tab(isize),
    /// To another file or gate.
    Item(isize),
    Show(Page),
    Open,
    Back,
    Filter,
    Fold,
    Tick,
    Mark,
    Comment,
    DeleteComment,
    NextComment,
    Compare,
    New,
    Continue,
    Shell,
    Exec,
    Stop,
    Apply,
    Commit,
    Drop,
    Undo,
    Pager,
    Editor,
    Help,
    Quit,
}

/// The keys of one line of the help, and what each of them does.
pub struct Binding {
    pub name: &'static str,
    pub help: &'static str,
    pub keys: &'static [(KeyCode, Action)],
}

macro_rules! bindings {
    ($($name:literal, $help:literal: $($key:expr => $action:expr),+;)*) => {
        &[$(Binding { name: $name, help: $help, keys: &[$(($key, $action)),+] }),*]
    };
}

pub const GROUPS: [(&str, &[Binding]); 2] = {
    use Action::*;
    use KeyCode::{BackTab, Char, Down, End, Enter, Esc, Home, Left, PageDown, PageUp, Right, Up};
    use Motion::{Pages, Rows, Start};
    let looking = bindings! {
        "↑↓ k j", "move": Up => Move(Rows(-1)), Char('k') => Move(Rows(-1)), Down => Move(Rows(1)), Char('j') => Move(Rows(1));
        "PgUp PgDn", "a page; or Ctrl-U, Ctrl-D": PageUp => Move(Pages(-1)), PageDown => Move(Pages(1));
        "g G", "go to the start or the end": Char('g') => Move(Start), Home => Move(Start), Char('G') => Move(Motion::End), End => Move(Motion::End);
        "K J", "scroll the run's text": Char('K') => Scroll(Rows(-3)), Char('J') => Scroll(Rows(3));
        "Enter", "open the run in full": Enter => Open;
        "Esc", "go back, or dismiss": Esc => Back;
        "Tab", "next tab, or other side": KeyCode::Tab => Tab(1), BackTab => Tab(-1);
        "←→ h l", "another file or gate": Left => Item(-1), Char('h') => Item(-1), Right => Item(1), Char('l') => Item(1);
        "1 2 3", "runs, queue, worktrees": Char('1') => Show(Page::Runs), Char('2') => Show(Page::Queue), Char('3') => Show(Page::Worktrees);
        "/", "filter the runs": Char('/') => Filter;
        "z", "fold or unfold a pipeline": Char('z') => Fold;
        "v", "compare two runs": Char('v') => Compare;
        "]", "go to the next comment": Char(']') => NextComment;
        "?", "show these keys": Char('?') => Help;
        "q", "quit; all runs go on": Char('q') => Quit;
    };
    let acting = bindings! {
        "n", "give an agent a new prompt": Char('n') => New;
        "V", "mark lines in the diff": Char('V') => Mark;
        "i", "write or edit a comment there": Char('i') => Comment;
        "D", "delete that comment": Char('D') => DeleteComment, KeyCode::Delete => DeleteComment;
        "c", "continue, or send the comments": Char('c') => Continue;
        "!", "continue it in your shell": Char('!') => Shell;
        "x", "try it with a command": Char('x') => Exec;
        "s", "stop it, and keep its work": Char('s') => Stop;
        "Space", "tick a file in the diff": Char(' ') => Tick;
        "a", "apply it, or the ticked files": Char('a') => Apply;
        "m", "make a commit of what landed": Char('m') => Commit;
        "u", "undo what landed": Char('u') => Undo;
        "d", "drop it from the inbox": Char('d') => Drop;
        "p", "open the tab in $PAGER": Char('p') => Pager;
        "e", "open it in $EDITOR": Char('e') => Editor;
    };
    [("Looking", looking), ("Acting", acting)]
};

fn all() -> impl Iterator<Item = &'static Binding> {
    GROUPS.iter().flat_map(|(_, bindings)| *bindings)
}

pub fn is_control(key: KeyEvent, letter: char) -> bool {
    (key.code, key.modifiers) == (KeyCode::Char(letter), KeyModifiers::CONTROL)
}

impl Action {
    pub fn of(key: KeyEvent) -> Option<Self> {
        let key = match (key.code, key.modifiers) {
            (KeyCode::Char('u'), KeyModifiers::CONTROL) => KeyCode::PageUp.into(),
            (KeyCode::Char('d'), KeyModifiers::CONTROL) => KeyCode::PageDown.into(),
            _ => key,
        };
        let is_plain = (key.modifiers - KeyModifiers::SHIFT).is_empty();
        all().flat_map(|it| it.keys).find(|it| is_plain && it.0 == key.code).map(|it| it.1)
    }

    /// The name of its first key.
    pub fn key(self) -> &'static str {
        let binding = all().find(|it| it.keys.iter().any(|key| key.1 == self));
        binding.and_then(|it| it.name.split(' ').next()).unwrap_or_default()
    }
}
