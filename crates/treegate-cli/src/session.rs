//! What every command needs: the workspace, the signals, and somewhere to send events.

use std::fs::File;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use treegate::{CancelToken, Event, Outcome, Report, Step, Talk, WorkerOutput, Workspace};

use crate::args::Cli;
use crate::failure::{Done, Failure, exit_code};
use crate::render::{self, Stages, clean};

#[derive(Clone)]
pub struct Session {
    pub dir: PathBuf,
    pub json: bool,
    /// True in the process that `--detach` has started.
    pub is_detached: bool,
    /// What a detached process is to find on its standard input.
    pub handed_on: String,
    is_verbose: bool,
    events: Option<Arc<File>>,
    /// The number of the signal that stopped the command.
    signal: Arc<AtomicUsize>,
}

impl Session {
    pub fn new(cli: &Cli) -> Result<Self, Failure> {
        let dir = cli.dir.clone().unwrap_or_else(|| ".".into());
        let open = |path: &PathBuf| {
            let file = File::options().append(true).create(true).open(dir.join(path));
            file.map(Arc::new).map_err(|error| {
                Failure::Usage(format!("cannot write events to {}: {error}", path.display()))
            })
        };
        Ok(Self {
            events: cli.events.as_ref().map(open).transpose()?,
            dir,
            json: cli.json,
            is_detached: cli.is_detached,
            handed_on: String::new(),
            is_verbose: cli.verbose,
            signal: Arc::default(),
        })
    }

    /// The same, as if started in `dir`.
    pub fn within(&self, dir: impl AsRef<std::path::Path>) -> Self {
        Self { dir: self.dir.join(dir), ..self.clone() }
    }

    /// The same, with a `prompt` for the process that `--detach` starts.
    pub fn handing_on(&self, prompt: String) -> Self {
        Self { handed_on: prompt, ..self.clone() }
    }

    /// The workspace, with its progress shown on standard error.
    pub fn open(&self) -> Result<Workspace, Failure> {
        let stages = self.stages();
        self.open_with(move |event| stages.show(event))
    }

    pub fn stages(&self) -> Stages {
        if self.is_detached { Stages::quiet() } else { Stages::new(self.is_verbose) }
    }

    pub fn open_with(
        &self,
        view: impl Fn(&Event) + Send + Sync + 'static,
    ) -> Result<Workspace, Failure> {
        let events = self.events.clone();
        let observer = move |event: &Event| {
            if let (Some(mut file), Ok(line)) = (events.as_deref(), serde_json::to_string(event)) {
                // A reader that has gone away must not stop the run.
                let _ = file.write_all(format!("{line}\n").as_bytes());
            }
            view(event);
        };
        Ok(Workspace::builder(&self.dir).observer(observer).unattended(self.is_detached).open()?)
    }

    /// For a command that acts on the configuration: at a terminal, asks for any approval it needs.
    pub fn approved(&self, workspace: Workspace) -> Result<Workspace, Failure> {
        if self.can_ask()
            && let Some(content) = workspace.untrusted()?
        {
            let question = format!(
                "treegate.toml has settings that reach outside the sandbox:\n\n{}\n\nAllow them for this repository?",
                clean(&content)
            );
            if !self.ask(&question, false)? {
                return Err(Failure::Refused("not approved, so nothing ran".into()));
            }
            workspace.trust(&content)?;
        }
        Ok(workspace)
    }

    /// Whether a person is there to answer.
    pub fn can_ask(&self) -> bool {
        !self.json && Self::is_at_terminal()
    }

    pub fn is_at_terminal() -> bool {
        std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
    }

    /// An empty line gives the `usual` answer, and the end of the input means no.
    pub fn ask(&self, question: &str, usual: bool) -> Result<bool, Failure> {
        self.ask_unless(&CancelToken::new(), question, usual)
    }

    /// The same. If `cancel` comes first, the answer is no.
    fn ask_unless(
        &self,
        cancel: &CancelToken,
        question: &str,
        usual: bool,
    ) -> Result<bool, Failure> {
        render::say(&format!("{question} {} ", if usual { "[Y/n]" } else { "[y/N]" }));
        let mut keys = [PollFd::from_borrowed_fd(rustix::stdio::stdin(), PollFlags::IN)];
        while poll(&mut keys, Some(&Timespec { tv_sec: 0, tv_nsec: 100_000_000 })) != Ok(1) {
            if cancel.is_cancelled() {
                render::say("\n");
                return Ok(false);
            }
        }
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer)?;
        Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") || usual && answer == "\n")
    }

    /// For `-i`: a conversation that the user is offered again if its work does not land.
    pub fn talk(&self, prompt: Option<String>, agent: Option<String>) -> Result<Talk, Failure> {
        if !Self::is_at_terminal() || !self.json && !std::io::stdout().is_terminal() {
            return Err(Failure::Usage(
                "`-i` needs a terminal; leave it out, and give a prompt".into(),
            ));
        }
        let asker = self.clone();
        let talk = Talk::new(move |reason, cancel| {
            let reason = clean(&treegate::truncate_output(reason.trim_end(), 2000));
            let question = format!(
                "The work has not landed: {reason}\nReopen the conversation with this feedback?"
            );
            asker.ask_unless(cancel, &question, true).unwrap_or(false)
        });
        Ok(agent.into_iter().fold(prompt.into_iter().fold(talk, Talk::prompt), Talk::agent))
    }

    /// From now on Ctrl-C cancels the token instead of ending the program.
    pub fn cancel_token(&self) -> Result<CancelToken, Failure> {
        let token = CancelToken::new();
        let signals = [SIGINT, SIGTERM].into_iter().chain((!ignores_hangups()).then_some(SIGHUP));
        for signal in signals.clone() {
            signal_hook::flag::register_usize(signal, self.signal.clone(), signal as usize)?;
            signal_hook::flag::register(signal, token.flag())?;
        }
        // A signal handler can set the flag, but cannot wake an idle run.
        let mut arrivals = signal_hook::iterator::Signals::new(signals)?;
        let waker = token.clone();
        std::thread::spawn(move || arrivals.forever().for_each(|_| waker.cancel()));
        Ok(token)
    }

    pub fn step(&self, name: &str) -> Result<Step, Failure> {
        Ok(Step::new(name).cancel_token(self.cancel_token()?))
    }

    /// Gives the step's worker this program's input and output.
    pub fn in_foreground(&self, step: Step) -> Step {
        step.output(if self.json { WorkerOutput::Stderr } else { WorkerOutput::Inherit })
            .keep_output(true)
    }

    /// Prints `value` as JSON, or else the text.
    pub fn print(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> Done {
        render::print(&if self.json {
            format!("{}\n", serde_json::to_string_pretty(value)?)
        } else {
            text()
        })
        .map_err(Failure::Output)?;
        Ok(ExitCode::SUCCESS)
    }

    /// As [`print`](Self::print), for a command whose exit code is its outcome even if this fails.
    pub fn print_outcome(&self, value: &impl Serialize, text: impl FnOnce() -> String) {
        if let Err(failure) = self.print(value, text) {
            let _ = failure.report(false);
        }
    }

    /// Tells how a run ended.
    pub fn conclude(&self, result: treegate::Result<Report>) -> Done {
        let report = result.or_else(treegate::Error::into_report)?;
        if report.outcome == Outcome::Running {
            self.print_outcome(&report, || render::message_sent(&report));
            return Ok(ExitCode::SUCCESS);
        } else if report.error.is_some() && !self.json {
            render::say(&render::summary(&report));
        } else {
            self.print_outcome(&report, || render::summary(&report));
        }
        Ok(self.code_of(&report).into())
    }

    pub fn code_of(&self, report: &Report) -> u8 {
        let is_wrong_input =
            report.error.as_ref().is_some_and(|it| matches!(&*it.kind, "usage" | "config"));
        if is_wrong_input { 2 } else { self.exit_code(report.outcome) }
    }

    pub fn exit_code(&self, outcome: Outcome) -> u8 {
        match self.signal.load(Ordering::SeqCst) as i32 {
            SIGTERM | SIGHUP if outcome == Outcome::Interrupted => 143,
            _ => exit_code(outcome),
        }
    }
}

/// Whether the program was started by `nohup`.
#[allow(unsafe_code, reason = "nothing else can read a signal's disposition on every system")]
fn ignores_hangups() -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(SIGHUP, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
