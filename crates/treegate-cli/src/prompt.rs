//! What is said to an agent: a prompt from an argument, a file or standard input, and the options that go with it.

use std::io::{IsTerminal, Read};
use std::path::PathBuf;

use treegate::{Prompt, Step};

use crate::failure::Failure;
use crate::render;
use crate::session::Session;

#[derive(clap::Args)]
pub struct PromptOptions {
    /// Read the prompt from FILE
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    file: Option<PathBuf>,
    /// What the agent is to do, or `-` to read that from standard input
    #[arg(allow_hyphen_values = true)]
    prompt: Option<String>,
}

#[derive(clap::Args)]
pub struct AgentOptions {
    /// Work with the agent in its own terminal interface; the work is gated when you leave that
    #[arg(short, long, conflicts_with_all = ["detach", "timeout", "retries", "budget"])]
    pub interactive: bool,
    /// Stop the task once its agent has cost so many US dollars, with its retries and earlier runs; the last answer can go over
    #[arg(long, value_name = "DOLLARS", value_parser = dollars)]
    budget: Option<f64>,
}

impl AgentOptions {
    pub fn apply(&self, step: Step) -> Step {
        self.budget.into_iter().fold(step, Step::budget)
    }
}

pub fn dollars(text: &str) -> Result<f64, String> {
    let amount =
        text.trim_start_matches('$').parse().ok().filter(|it: &f64| *it > 0.0 && it.is_finite());
    amount.ok_or("give a number of US dollars above 0, such as 5 or 0.50".into())
}

impl PromptOptions {
    pub fn is_given(&self) -> bool {
        self.file.is_some() || self.prompt.is_some()
    }

    /// With `-i` there need be none.
    pub fn for_talk(&self, session: &Session) -> Result<Option<String>, Failure> {
        self.is_given().then(|| self.require(session).map(|(text, _)| text)).transpose()
    }

    /// The prompt, and a session that hands it on to a detached process.
    pub fn require(&self, session: &Session) -> Result<(String, Session), Failure> {
        let text = match (&self.file, self.prompt.as_deref()) {
            _ if session.is_detached => read(std::io::stdin(), "standard input")?,
            (Some(path), _) => {
                let name = path.to_string_lossy();
                read(
                    std::fs::File::open(session.dir.join(path))
                        .map_err(|it| unreadable(&name, &it))?,
                    &name,
                )?
            }
            (None, Some("-")) => {
                if std::io::stdin().is_terminal() {
                    render::say("Type the prompt, and end it with Ctrl-D.\n");
                }
                read(std::io::stdin(), "standard input")?
            }
            // An option with a typing mistake must not set an agent to work.
            (None, Some(word)) if is_like_option(word) && !follows_separator(word) => {
                return Err(Failure::Usage(format!(
                    "there is no option `{word}`; `--help` lists them. If it is the prompt, give it on standard input, with `-`"
                )));
            }
            (None, Some(text)) => text.to_owned(),
            (None, None) => {
                return Err(Failure::Usage("there is no prompt; give one in quotes, or `--file FILE`, or `-` for standard input".into()));
            }
        };
        Ok((text.clone(), session.handing_on(text)))
    }
}

fn is_like_option(word: &str) -> bool {
    word.starts_with('-') && !word.contains(char::is_whitespace)
}

fn follows_separator(word: &str) -> bool {
    std::env::args_os().skip_while(|it| it != "--").any(|it| it == word)
}

/// It stops reading at the limit.
fn read(source: impl Read, name: &str) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    source
        .take(Prompt::MAX_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|it| unreadable(name, &it))?;
    if bytes.len() > Prompt::MAX_BYTES {
        return Err(Failure::Usage(format!(
            "{name} is longer than the limit of 4 MiB for a prompt"
        )));
    }
    let text = String::from_utf8(bytes).ok().filter(|it| !it.contains('\0'));
    let text =
        text.ok_or_else(|| Failure::Usage(format!("{name} is not UTF-8 text; save it as UTF-8")))?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(&text).replace("\r\n", "\n"))
}

fn unreadable(name: &str, error: &std::io::Error) -> Failure {
    Failure::Usage(format!("cannot read the prompt from {name}: {error}"))
}
