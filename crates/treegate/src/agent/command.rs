//! An agent's command line and variables, with its placeholders filled in. The prompt is among them
//! only for a terminal interface, whose input is the user's.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use aho_corasick::AhoCorasick;

use super::Agent;
use crate::config::{Format, Program};
use crate::error::{Error, Result};
use crate::process::shell_quote;
use crate::request::ConversationId;

const ARGS: &str = "{args}";
const PROMPT_FILE: &str = "{prompt_file}";
const PORT: &str = "{port}";
const INSTRUCTIONS: &str = "{instructions}";
/// Linux refuses an argument that is much longer.
const MAX_ARGUMENT_BYTES: usize = 100_000;

/// How a start of an agent comes by its conversation.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Opening {
    New,
    Resume,
    /// From this transcript, whose path begins in the first state folder.
    Import(PathBuf),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form<'a> {
    Headless,
    /// Its terminal interface, with these instructions for the model.
    Interface(&'a str),
}

/// What an agent finds on its standard input.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Input {
    Nothing,
    Message,
    /// Lines of JSON, for as long as it works.
    Line,
}

/// What the placeholders stand for. The paths are those by which the agent knows them.
pub(crate) struct Places<'a> {
    pub prompt_file: &'a Path,
    pub conversation: &'a ConversationId,
    pub conversation_folder: &'a Path,
    pub scratch: &'a Path,
    /// Its first state folder, if that is not in its usual place.
    pub state: Option<&'a Path>,
    pub project: &'a Path,
    pub budget: Option<f64>,
    pub has_moved: bool,
    /// It is `None` if the agent may use any.
    pub port: Option<u16>,
}

pub(crate) struct Command {
    pub argv: Vec<OsString>,
    pub env: Vec<(String, OsString)>,
    pub input: Input,
}

impl Agent {
    /// Whether its interface can be given this `message` as it opens.
    pub fn takes_message_in_interface(&self, opening: &Opening, message: &str) -> bool {
        let (program, prompt_args) = self.interface_for(opening);
        let fits = message.len() <= MAX_ARGUMENT_BYTES && !message.contains('\0');
        program.is_some_and(|it| it.text().contains(PROMPT_FILE)) || prompt_args.is_some() && fits
    }

    /// Whether it talks to a server of its own.
    pub fn needs_port(&self) -> bool {
        self.definition.run.as_ref().is_some_and(|it| it.text().contains(PORT))
    }

    pub fn takes_instructions_in_interface(&self) -> bool {
        self.definition.interactive.as_ref().is_some_and(|it| it.text().contains(INSTRUCTIONS))
    }

    /// Whether its interface is told which conversation to keep, by its id or by its folder.
    pub fn names_conversation_in_interface(&self) -> bool {
        self.definition.interactive.as_ref().is_some_and(|it| it.text().contains("{conversation"))
    }

    /// The command, and the arguments that give it a first message.
    fn interface_for(&self, opening: &Opening) -> (Option<&Program>, Option<&Vec<String>>) {
        match &self.definition.interface {
            Some(interface) if *opening != Opening::New && interface.resume.is_some() => {
                (interface.resume.as_ref(), interface.resume_prompt_args.as_ref())
            }
            interface => (
                self.definition.interactive.as_ref(),
                interface.as_ref().and_then(|it| it.prompt_args.as_ref()),
            ),
        }
    }

    pub fn command(
        &self,
        (opening, form, message): (&Opening, Form<'_>, &str),
        is_confined: bool,
        places: &Places<'_>,
    ) -> Result<Command> {
        let own = &self.definition;
        let mut additions =
            Vec::from_iter(if is_confined { &own.confined } else { &own.unconfined });
        let mut env: Vec<_> =
            own.env.iter().chain(additions.iter().flat_map(|it| &it.env)).collect();
        let mut last_args = &Vec::new();
        let program = match (form, opening) {
            (Form::Interface(_), _) => {
                let confined =
                    own.interface.iter().flat_map(|it| &it.confined).filter(|_| is_confined);
                env.extend(own.interface.iter().flat_map(|it| &it.env));
                env.extend(confined.clone().flat_map(|it| &it.env));
                additions.extend(confined);
                let (program, prompt_args) = self.interface_for(opening);
                last_args = prompt_args.filter(|_| !message.is_empty()).unwrap_or(last_args);
                program
            }
            _ if own.protocol.is_some() => own.run.as_ref(),
            (_, Opening::New) => own.run.as_ref(),
            (_, Opening::Resume) => own.resume.as_ref(),
            (_, Opening::Import(_)) => own.import.as_ref().map(|it| &it.run),
        };
        let program = program
            .ok_or_else(|| Error::config(format!("agent `{}` has no command", self.name)))?;
        let for_budget = own.budget_args.iter().flatten().filter(|_| places.budget.is_some());
        let args =
            own.args.iter().chain(additions.iter().flat_map(|it| &it.args)).chain(for_budget);
        let args: Vec<_> = args.cloned().collect();

        let placeholders = self.placeholders((opening, form, message), places)?;
        let line = program.text();
        let templates = || args.iter().chain([&line]).chain(env.iter().map(|(_, value)| *value));
        let input = match self.format() {
            Format::Acp => Input::Line,
            Format::Claude if templates().any(|it| it.contains("--input-format=stream-json")) => {
                Input::Line
            }
            _ if templates().any(|it| it.contains(PROMPT_FILE)) => Input::Nothing,
            _ => Input::Message,
        };
        let mut argv = placeholders.fill_command(program, &args, last_args).argv();
        if let Some(first) = own.relocate.as_ref().filter(|_| places.has_moved) {
            argv = after(&placeholders.fill_command(first, &[], &[]), argv);
        }
        Ok(Command {
            input,
            argv,
            env: env
                .iter()
                .map(|(name, value)| {
                    ((*name).clone(), with_users(name, placeholders.fill(value)).into())
                })
                .collect(),
        })
    }

    fn placeholders(
        &self,
        (opening, form, message): (&Opening, Form<'_>, &str),
        places: &Places<'_>,
    ) -> Result<Placeholders> {
        let state = self.state_folders()?;
        let state = places.state.or(state.first().map(|it| &**it));
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let transcript = match opening {
            Opening::Import(file) => state.map(|it| it.join(file)),
            Opening::New | Opening::Resume => None,
        };
        let mut all = vec![
            (PROMPT_FILE, text(places.prompt_file)),
            ("{conversation}", places.conversation.to_string()),
            ("{conversation_folder}", text(places.conversation_folder)),
            ("{scratch}", text(places.scratch)),
            (PORT, places.port.unwrap_or_default().to_string()),
            ("{random}", ConversationId::random().to_string()),
            ("{project}", text(places.project)),
            ("{state}", state.map(text).unwrap_or_default()),
            ("{state_parent}", state.and_then(Path::parent).map(text).unwrap_or_default()),
            ("{transcript}", transcript.as_deref().map(text).unwrap_or_default()),
        ];
        all.extend(places.budget.map(|it| ("{budget}", it.to_string())));
        if let Form::Interface(instructions) = form {
            all.extend([("{prompt}", message.to_owned()), (INSTRUCTIONS, instructions.to_owned())]);
        }
        all.push((ARGS, String::new()));
        let (names, values): (Vec<_>, Vec<_>) = all.into_iter().unzip();
        let finder = AhoCorasick::new(names).map_err(|error| Error::config(error.to_string()))?;
        Ok(Placeholders { finder, values })
    }
}

/// Where both this `value` and the user's variable are JSON objects, the user's keys stay. They may forbid something.
fn with_users(name: &str, value: String) -> String {
    let object = |text: &str| serde_json::from_str::<serde_json::Map<_, _>>(text).ok();
    let users = std::env::var(name).ok().and_then(|it| object(&it));
    let Some((mut all, users)) = object(&value).zip(users) else { return value };
    all.extend(users);
    serde_json::Value::Object(all).to_string()
}

/// A command that runs `first`, and then becomes the one that `argv` is. That alone has the input and the output.
fn after(first: &Program, argv: Vec<OsString>) -> Vec<OsString> {
    let words: Vec<_> = first.argv().iter().map(|it| shell_quote(&it.to_string_lossy())).collect();
    let line = format!("{} < /dev/null >&2 && exec \"$@\"", words.join(" "));
    ["/bin/sh", "-c", &line, "sh"].map(OsString::from).into_iter().chain(argv).collect()
}

/// The last of them is [`ARGS`].
struct Placeholders {
    finder: AhoCorasick,
    values: Vec<String>,
}

impl Placeholders {
    fn fill(&self, word: &str) -> String {
        self.replace(word, &self.values)
    }

    /// What looks like `${port}` is a variable of a shell or a script.
    fn replace(&self, text: &str, values: &[String]) -> String {
        let mut filled = String::new();
        self.finder.replace_all_with(text, &mut filled, |found, name, filled| {
            let is_variable = text[..found.start()].ends_with('$');
            filled.push_str(if is_variable { name } else { &values[found.pattern()] });
            true
        });
        filled
    }

    /// The `args` stand where the `program` has them, and the `last` ones follow it.
    fn fill_command(&self, program: &Program, args: &[String], last: &[String]) -> Program {
        match program {
            Program::Words(words) => {
                let spread = words
                    .iter()
                    .flat_map(|it| if it == ARGS { args } else { std::slice::from_ref(it) });
                Program::Words(spread.chain(last).map(|it| self.fill(it)).collect())
            }
            Program::Shell(line) => {
                let quote = |words: &[String]| {
                    words.iter().map(|it| shell_quote(&self.fill(it))).collect::<Vec<_>>().join(" ")
                };
                let mut quoted: Vec<_> = self.values.iter().map(|it| shell_quote(it)).collect();
                quoted.pop();
                quoted.push(quote(args));
                let line = self.replace(line, &quoted);
                Program::Shell(if last.is_empty() {
                    line
                } else {
                    format!("{} {}", line.trim_end(), quote(last))
                })
            }
        }
    }
}
