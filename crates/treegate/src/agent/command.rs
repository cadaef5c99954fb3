//! An agent's command line and variables, with its placeholders filled in. The prompt is never
//! among them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use aho_corasick::AhoCorasick;

use super::Agent;
use crate::config::Program;
use crate::error::{Error, Result};
use crate::process::shell_quote;
use crate::request::ConversationId;

const ARGS: &str = "{args}";
const PROMPT_FILE: &str = "{prompt_file}";

/// How a start of an agent comes by its conversation.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Opening {
    New,
    Resume,
    /// From this transcript, whose path begins in the first state folder.
    Import(PathBuf),
}

/// What the placeholders stand for. The paths are those by which the agent knows them.
pub(crate) struct Places<'a> {
    pub prompt_file: &'a Path,
    pub conversation: &'a ConversationId,
    pub conversation_folder: &'a Path,
    pub scratch: &'a Path,
    /// Its first state folder, if that is not in its usual place.
    pub state: Option<&'a Path>,
}

pub(crate) struct Command {
    pub argv: Vec<OsString>,
    pub env: Vec<(String, OsString)>,
    /// False if it reads its prompt from the file.
    pub reads_input: bool,
}

impl Agent {
    pub fn command(
        &self,
        opening: &Opening,
        is_confined: bool,
        places: &Places<'_>,
    ) -> Result<Command> {
        let own = &self.definition;
        let state = self.state_folders()?;
        let state = places.state.or(state.first().map(|it| &**it));
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let (program, transcript) = match opening {
            Opening::New => (own.run.as_ref(), None),
            Opening::Resume => (own.resume.as_ref(), None),
            Opening::Import(file) => {
                (own.import.as_ref().map(|it| &it.run), state.map(|it| it.join(file)))
            }
        };
        let (names, values): (Vec<_>, Vec<_>) = [
            (PROMPT_FILE, text(places.prompt_file)),
            ("{conversation}", places.conversation.to_string()),
            ("{conversation_folder}", text(places.conversation_folder)),
            ("{scratch}", text(places.scratch)),
            ("{state}", state.map(text).unwrap_or_default()),
            ("{state_parent}", state.and_then(Path::parent).map(text).unwrap_or_default()),
            ("{transcript}", transcript.as_deref().map(text).unwrap_or_default()),
            (ARGS, String::new()),
        ]
        .into_iter()
        .unzip();
        let finder = AhoCorasick::new(names).map_err(|error| Error::config(error.to_string()))?;
        let fill = |word: &String| finder.replace_all(word, &values);

        let extra =
            if is_confined { &own.confined } else { &own.unconfined }.clone().unwrap_or_default();
        let args = [own.args.clone(), extra.args].concat();
        let env: Vec<_> = own.env.iter().chain(&extra.env).collect();
        let program = program
            .ok_or_else(|| Error::config(format!("agent `{}` has no command", self.name)))?;
        let filled = match program {
            Program::Words(words) => {
                let spread = words
                    .iter()
                    .flat_map(|it| if it == ARGS { &args } else { std::slice::from_ref(it) });
                Program::Words(spread.map(fill).collect())
            }
            Program::Shell(line) => {
                let mut quoted: Vec<_> = values.iter().map(|it| shell_quote(it)).collect();
                quoted.pop();
                quoted.push(
                    args.iter().map(|it| shell_quote(&fill(it))).collect::<Vec<_>>().join(" "),
                );
                Program::Shell(finder.replace_all(line, &quoted))
            }
        };
        let line = program.text();
        let mut templates = args.iter().chain([&line]).chain(env.iter().map(|(_, value)| *value));
        Ok(Command {
            reads_input: !templates.any(|it| it.contains(PROMPT_FILE)),
            argv: filled.argv(),
            env: env.iter().map(|(name, value)| ((*name).clone(), fill(value).into())).collect(),
        })
    }
}
