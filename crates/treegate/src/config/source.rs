//! Reading a TOML file, with errors that show the line and the likely mend.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

const MAX_BYTES: u64 = 4 << 20;

pub(crate) struct Source {
    name: String,
    text: String,
}

impl Source {
    /// `None` if the file does not exist. `name` is what messages call it.
    pub fn read(path: &Path, name: &str) -> Result<Option<Self>> {
        let not_utf8 = |_| Error::config(format!("{name} is not UTF-8 text; save it as UTF-8"));
        let text = read_text(path, name)?.map(String::from_utf8).transpose().map_err(not_utf8)?;
        Ok(text.map(|text| Self::new(name, &text)))
    }

    pub fn new(name: &str, text: &str) -> Self {
        // A carriage return would otherwise end up inside a multi-line shell command.
        Self {
            name: name.to_owned(),
            text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n"),
        }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let message = error.message();
            // "unknown field `x`, expected one of `a`, `b`", and the same for a variant.
            let mut quoted = message.split('`').skip(1).step_by(2);
            let mend = match quoted.next() {
                // TOML gives a key to the table above it.
                Some(
                    key @ ("agent" | "atomic" | "max_failures" | "land" | "branch" | "protect"
                    | "symlinks"),
                ) if message.starts_with("unknown field") && self.is_in_table(error.span()) => {
                    format!("; if `{key}` is for the whole file, move it above the first [table]")
                }
                Some(word) if message.starts_with("unknown ") => nearest(word, quoted),
                _ if message.ends_with("expected a duration") => {
                    "; write one such as \"10m\"".into()
                }
                _ if message.ends_with("expected a sequence") => {
                    "; write a list, as in [\"a\"]".into()
                }
                _ if message.ends_with("expected a string") => "; put it in quotes".into(),
                _ if message.ends_with("expected a boolean") => {
                    "; write true or false, without quotes".into()
                }
                _ => String::new(),
            };
            let message = message
                .replace("unknown field", "unknown key")
                .replace("unknown variant", "unknown value");
            self.error_at(error.span().unwrap_or_default(), &format!("{message}{mend}"))
        })
    }

    fn is_in_table(&self, span: Option<Range<usize>>) -> bool {
        let above = self.text.get(..span.unwrap_or_default().start).unwrap_or_default();
        above.lines().any(|line| line.starts_with('['))
    }

    pub fn error_at(&self, span: Range<usize>, problem: &str) -> Error {
        let number = self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
        let line: String =
            self.text.lines().nth(number - 1).unwrap_or_default().chars().take(200).collect();
        Error::config(format!("{}, line {number}: {problem}\n{number:>5} | {line}", self.name))
    }

    /// An error at the first line that sets `key`.
    pub fn error_near(&self, key: &str, problem: &str) -> Error {
        self.error_at_text(&format!("{key} ="), problem)
    }

    /// An error at one of the tables with this `heading`, which are counted from 0.
    pub fn error_in_table(&self, heading: &str, index: usize, problem: &str) -> Error {
        let begins_line = |start: &usize| *start == 0 || self.text[..*start].ends_with('\n');
        let mut starts = self.text.match_indices(heading).map(|it| it.0).filter(begins_line);
        let start = starts.nth(index).unwrap_or_default();
        self.error_at(start..start, problem)
    }

    /// An error at the first line that has `text`.
    pub fn error_at_text(&self, text: &str, problem: &str) -> Error {
        let start = self.text.find(text).unwrap_or_default();
        self.error_at(start..start, problem)
    }
}

/// The bytes of a file of settings. It is `None` only if nothing at all has that name.
pub(super) fn read_text(path: &Path, name: &str) -> Result<Option<Vec<u8>>> {
    let wrong = |problem: String| Err(Error::config(format!("{name} {problem}")));
    let mut bytes = Vec::new();
    match std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
    {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => match path.read_link() {
            Ok(target) => wrong(format!(
                "is a symlink to {}, which does not exist; mend or remove the link",
                target.display()
            )),
            Err(_) => Ok(None),
        },
        Err(error) => Err(Error::config(format!("cannot read {name}: {error}"))),
        Ok(length) if length as u64 > MAX_BYTES => {
            wrong("is larger than the limit of 4 MiB".into())
        }
        Ok(_) if bytes.contains(&0) => {
            wrong("is not UTF-8 text, and may be UTF-16; save it as UTF-8".into())
        }
        Ok(_) => Ok(Some(bytes)),
    }
}

/// "; did you mean `x`?", with the choice that is most like `word`.
pub(crate) fn nearest<'a>(word: &str, choices: impl Iterator<Item = &'a str>) -> String {
    let likeness = |choice: &str| strsim::jaro_winkler(&word.to_lowercase(), choice);
    let best = choices.max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    best.map(|choice| format!("; did you mean `{choice}`?")).unwrap_or_default()
}
