//! The user's pager, editor and shell. Each gets the terminal until it ends.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use tempfile::TempDir;
use treegate::{Land, Output, RunId, Workspace};

use super::content::summary;
use super::detail::{Detail, Tab};
use super::overview::Overview;
use crate::detach::own_program;
use crate::failure::Failure;
use crate::render::{self, DIM, Pieces, clean, decode, exact, output_piece};

/// Nobody has read what a program printed if it ends this soon.
const AT_ONCE: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, PartialEq)]
pub enum UsersProgram {
    Pager,
    Editor,
    Shell,
}

pub enum Visit {
    /// `treegate shell`, in this checkout.
    Run(RunId, PathBuf),
    /// The words of a `treegate exec`, and its checkout.
    Exec(Vec<OsString>, PathBuf),
    /// The program starts in a folder of the user's. An editor opens it.
    Folder(UsersProgram, PathBuf),
    /// The editor on a file of the user's.
    File(PathBuf),
    /// The program on a read-only copy.
    Copy(UsersProgram, RunId, Source),
}

pub enum Source {
    Summary(String),
    Output(Output),
    Patch,
}

impl Visit {
    /// For the `tab` of a run. Only a file that has landed in a checkout can be edited.
    pub fn of(
        program: UsersProgram,
        detail: &Detail,
        tab: Tab,
        overview: &Overview,
        root: &Path,
    ) -> Self {
        let run = detail.entry.id().clone();
        let report = &detail.entry.report;
        let home = detail.entry.home(root);
        let is_in_checkout = detail.entry.report.is_in_place()
            && matches!(report.land, Land::Files | Land::Commit)
            && home.to_string_lossy() == report.checkout;
        let file = detail
            .file
            .as_ref()
            .map(|it| home.join(it))
            .filter(|it| is_in_checkout && it.is_file());
        let source = match (program, tab, file, detail.gate()) {
            (UsersProgram::Shell, ..) => return Self::Run(run, home.to_owned()),
            (UsersProgram::Editor, Tab::Diff, Some(file), _) => return Self::File(file),
            (_, Tab::Diff, ..) => Source::Patch,
            (_, Tab::Output, ..) => {
                return Self::Copy(
                    program,
                    detail.entry.worked_in().clone(),
                    Source::Output(Output::default()),
                );
            }
            (_, Tab::Gates, _, Some(gate)) => Source::Output(Output::default().gate(gate.name)),
            _ => {
                Source::Summary(render::plain(&summary(&detail.entry, overview, root, usize::MAX)))
            }
        };
        Self::Copy(program, run, source)
    }
}

pub struct Programs {
    workspace: Workspace,
    /// They stay until the screen ends, since an editor with a window may read one after its command has returned.
    copies: Vec<TempDir>,
}

impl Programs {
    pub fn new(workspace: &Workspace) -> Self {
        Self { workspace: workspace.clone(), copies: Vec::new() }
    }

    /// If something was printed that the user has had no time to read, it waits for them.
    pub fn visit(&mut self, visit: &Visit) -> Result<(), Failure> {
        let (program, mut command) = self.command(visit)?;
        let started = Instant::now();
        let status = command.status()?;
        let is_unread = match visit {
            Visit::Run(..) => !status.success(),
            // Ctrl-C is the usual end of a server, and the user is at the keys then.
            Visit::Exec(..) => status.code() != Some(130),
            _ => program == UsersProgram::Pager && started.elapsed() < AT_ONCE,
        };
        if let Some(failure) = program.failure(status) {
            return Err(failure);
        } else if is_unread {
            render::say(&format!("\n{DIM}Press Enter to go back.{DIM:#} "));
            std::io::stdin().read_line(&mut String::new())?;
        }
        Ok(())
    }

    fn command(&mut self, visit: &Visit) -> Result<(UsersProgram, Command), Failure> {
        let root = self.workspace.root().to_owned();
        Ok(match visit {
            Visit::Run(run, checkout) => {
                let mut command = own_program()?;
                command.arg("-C").arg(checkout).args(["shell", run.as_str()]);
                (UsersProgram::Shell, command)
            }
            Visit::Exec(words, checkout) => {
                let mut command = own_program()?;
                command.arg("-C").arg(checkout).args(words);
                (UsersProgram::Shell, command)
            }
            Visit::Folder(program, folder) => (
                *program,
                program.command(folder, Some(folder).filter(|_| *program != UsersProgram::Shell)),
            ),
            Visit::File(file) => {
                (UsersProgram::Editor, UsersProgram::Editor.command(&root, Some(file)))
            }
            Visit::Copy(program, run, source) => {
                (*program, program.command(&root, Some(&self.copy(run, source)?)))
            }
        })
    }

    /// Pagers pass escape sequences on to the terminal, so the copy has none.
    fn copy(&mut self, run: &RunId, source: &Source) -> Result<PathBuf, Failure> {
        let folder = tempfile::Builder::new().prefix("treegate-").tempdir()?;
        let (extension, shown): (_, fn(&str) -> String) = match source {
            Source::Summary(_) => ("txt", clean),
            Source::Output(_) => ("log", output_piece),
            Source::Patch => ("diff", exact),
        };
        let path = folder.path().join(format!("{run}.{extension}"));
        let mut file =
            BufWriter::new(File::options().write(true).create_new(true).mode(0o400).open(&path)?);
        let mut to = Pieces::new(|piece| file.write_all(shown(&decode(piece)).as_bytes()));
        match source {
            Source::Summary(text) => to.write_all(text.as_bytes())?,
            Source::Output(output) => self.workspace.output(run.as_str(), output, &mut to)?,
            Source::Patch => self.workspace.diff(run.as_str(), &mut to)?,
        }
        to.flush()?;
        file.flush()?;
        self.copies.push(folder);
        Ok(path)
    }
}

impl UsersProgram {
    /// The variables that may name it, and what it is without them.
    fn sources(self) -> (&'static [&'static str], &'static str) {
        match self {
            Self::Pager => (&["PAGER"], "less"),
            Self::Editor => (&["VISUAL", "EDITOR"], "vi"),
            Self::Shell => (&["SHELL"], "sh"),
        }
    }

    fn line(self) -> String {
        let (variables, usual) = self.sources();
        let mut values = variables.iter().filter_map(|name| std::env::var(name).ok());
        values.find(|it| !it.trim().is_empty()).unwrap_or(usual.into())
    }

    /// As with git, the variable is a line of shell, and the file is an argument to it.
    fn command(self, folder: &Path, file: Option<&PathBuf>) -> Command {
        #[allow(
            clippy::disallowed_methods,
            reason = "it is the user's own program, at their terminal"
        )]
        let mut command = Command::new("sh");
        // Ctrl-C is for the program, and must not end the shell that waits for it.
        let script = format!("trap : INT QUIT; {} \"$@\"", self.line());
        command.args(["-c", &script, "sh"]).args(file).current_dir(folder);
        command
    }

    /// A shell's exit code is only that of its last command.
    fn failure(self, status: ExitStatus) -> Option<Failure> {
        let line = self.line();
        let variables = self.sources().0.join(" or ");
        let how = if status.code() == Some(127) {
            "was not found".into()
        } else {
            format!("ended with {status}")
        };
        let has_failed = self != Self::Shell && !status.success() && status.code() != Some(130);
        has_failed.then(|| {
            Failure::Refused(format!("`{line}` {how}; to use another program, set {variables}"))
        })
    }
}
