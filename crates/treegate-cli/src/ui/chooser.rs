//! The fields under a new prompt, in which its `Task` is chosen.

use crossterm::event::{KeyCode, KeyEvent};
use ratatui_textarea::TextArea;
use treegate::{Land, Workspace};

use super::dialog::{editor, type_in};
use super::feed::Feed;
use super::task::Task;

const LANDINGS: [Option<Land>; 6] = [
    None,
    Some(Land::Files),
    Some(Land::Commit),
    Some(Land::Branch),
    Some(Land::Pr),
    Some(Land::None),
];
const ATTEMPTS: [usize; 4] = [1, 2, 3, 4];

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Prompt,
    Agent,
    Name,
    Land,
    Branch,
    Attempts,
}

pub struct Chooser {
    pub focus: Field,
    /// The text of the field in focus, if that is typed in.
    pub line: Box<TextArea<'static>>,
    agents: Feed<Vec<String>>,
}

impl Field {
    /// Those that `task` has a use for, in their order.
    pub fn all(task: &Task) -> Vec<Self> {
        let all = [Self::Prompt, Self::Agent, Self::Name, Self::Land, Self::Branch, Self::Attempts];
        all.into_iter()
            .filter(|it| *it != Self::Branch || task.land.is_some_and(Land::is_on_branch))
            .collect()
    }

    pub fn is_choice(self) -> bool {
        matches!(self, Self::Agent | Self::Land | Self::Attempts)
    }

    fn text(self, task: &mut Task) -> Option<&mut String> {
        match self {
            Self::Name => Some(&mut task.name),
            Self::Branch => Some(&mut task.branch),
            _ => None,
        }
    }
}

impl Chooser {
    pub fn new(workspace: &Workspace) -> Self {
        let workspace = workspace.clone();
        let agents = Feed::start(move |agents, _| {
            // If the settings cannot be read, `treegate do` says why once the prompt is sent.
            let installed = workspace.agents().unwrap_or_default();
            agents.update(|it| *it = installed);
        });
        Self { focus: Field::Prompt, line: editor(""), agents }
    }

    /// The values that `field` offers, and which of them is chosen.
    pub fn choices(&self, field: Field, task: &Task) -> (Vec<String>, usize) {
        fn named<T: PartialEq + ToString>(
            all: &[Option<T>],
            own: &Option<T>,
        ) -> (Vec<String>, usize) {
            let name = |it: &Option<T>| it.as_ref().map_or("default".into(), T::to_string);
            (all.iter().map(name).collect(), position(all, own))
        }
        match field {
            Field::Agent => named(&self.agents(task), &task.agent),
            Field::Land => named(&LANDINGS, &task.land),
            Field::Attempts => named(&ATTEMPTS.map(Some), &Some(task.attempts)),
            _ => (Vec::new(), 0),
        }
    }

    pub fn choose(&mut self, field: Field, index: usize, task: &mut Task) {
        self.focus_on(field, task);
        match field {
            Field::Agent => task.agent = self.agents(task).into_iter().nth(index).flatten(),
            Field::Land => task.land = LANDINGS.get(index).copied().flatten(),
            Field::Attempts => task.attempts = ATTEMPTS.get(index).copied().unwrap_or(1),
            _ => {}
        }
    }

    pub fn focus_on(&mut self, field: Field, task: &mut Task) {
        self.focus = field;
        self.line = editor(field.text(task).map_or("", |it| it));
    }

    /// Returns whether it has taken the key. If not, that is for the prompt.
    pub fn press(&mut self, key: KeyEvent, task: &mut Task) -> bool {
        match key.code {
            KeyCode::Tab => self.move_focus(1, task),
            KeyCode::BackTab => self.move_focus(-1, task),
            _ if self.focus == Field::Prompt => return false,
            KeyCode::Down => self.move_focus(1, task),
            KeyCode::Up => self.move_focus(-1, task),
            KeyCode::Right | KeyCode::Char(' ') if self.focus.is_choice() => self.turn(1, task),
            KeyCode::Left if self.focus.is_choice() => self.turn(-1, task),
            _ => self.edit(task, |line| type_in(line, key)),
        }
        true
    }

    /// Changes the text of the field in focus, which stays one line.
    pub fn edit(&mut self, task: &mut Task, change: impl FnOnce(&mut TextArea<'static>)) {
        let Some(text) = self.focus.text(task) else { return };
        change(&mut self.line);
        *text = self.line.lines().concat();
        if self.line.lines().len() > 1 {
            self.line = editor(text);
        }
    }

    /// A draft's agent is among them even if it is no longer installed, so that what will be sent is shown.
    fn agents(&self, task: &Task) -> Vec<Option<String>> {
        let mut all = vec![None];
        all.extend(self.agents.get().iter().cloned().map(Some));
        if !all.contains(&task.agent) {
            all.push(task.agent.clone());
        }
        all
    }

    fn move_focus(&mut self, step: isize, task: &mut Task) {
        let fields = Field::all(task);
        let next = around(position(&fields, &self.focus), step, fields.len());
        self.focus_on(fields[next], task);
    }

    fn turn(&mut self, step: isize, task: &mut Task) {
        let (all, chosen) = self.choices(self.focus, task);
        self.choose(self.focus, around(chosen, step, all.len()), task);
    }
}

fn position<T: PartialEq>(all: &[T], one: &T) -> usize {
    all.iter().position(|it| it == one).unwrap_or_default()
}

fn around(index: usize, step: isize, length: usize) -> usize {
    (index as isize + step).rem_euclid(length as isize) as usize
}
