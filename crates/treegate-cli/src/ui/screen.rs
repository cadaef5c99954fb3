//! Taking the terminal, and giving it back: on quitting, a panic, a signal, Ctrl-Z, or to another program.

use std::io::{self, BufWriter, IsTerminal, Stdout};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use crossterm::event::{self, Event};
use crossterm::{cursor, execute, terminal};
use ratatui::backend::CrosstermBackend;
use ratatui::style::Color;
use ratatui::{Frame, Terminal};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH};

use super::feed;

const SHORT_WAIT: Duration = Duration::from_millis(4);
const LONG_WAIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 80_000_000 };

/// Whether the terminal is in the modes that [`take`] sets.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

pub struct Screen {
    terminal: Terminal<CrosstermBackend<BufWriter<Stdout>>>,
    has_colour: bool,
    /// The number of a signal that asks the program to end.
    ending: Arc<AtomicUsize>,
    /// The same for the signals that keys send, which may be meant for another program.
    interrupt: Arc<AtomicUsize>,
    is_told_to_stop: Arc<AtomicBool>,
    was_continued: Arc<AtomicBool>,
    was_resized: Arc<AtomicBool>,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        let output = BufWriter::with_capacity(64 << 10, io::stdout());
        let screen = Self {
            terminal: Terminal::new(CrosstermBackend::new(output))?,
            has_colour: std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty()),
            ending: Arc::default(),
            interrupt: Arc::default(),
            is_told_to_stop: Arc::default(),
            was_continued: Arc::default(),
            was_resized: Arc::default(),
        };
        for (signals, flag) in
            [([SIGTERM, SIGHUP], &screen.ending), ([SIGINT, SIGQUIT], &screen.interrupt)]
        {
            for signal in signals {
                signal_hook::flag::register_usize(signal, flag.clone(), signal as usize)?;
            }
        }
        signal_hook::flag::register(SIGTSTP, screen.is_told_to_stop.clone())?;
        signal_hook::flag::register(SIGCONT, screen.was_continued.clone())?;
        signal_hook::flag::register(SIGWINCH, screen.was_resized.clone())?;
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            // The lock keeps any other thread from drawing over the message.
            let _output = io::stdout().lock();
            give_back();
            report_panic(panic);
            std::process::exit(101);
        }));
        take().map(|()| screen)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        let has_colour = self.has_colour;
        let draw = |frame: &mut Frame| {
            draw(frame);
            for cell in &mut frame.buffer_mut().content {
                if !has_colour {
                    cell.set_fg(Color::Reset).set_bg(Color::Reset);
                }
                // Others' text is cleaned where it is read. This holds even if that is forgotten.
                if cell.symbol().contains(char::is_control) {
                    cell.set_char(char::REPLACEMENT_CHARACTER);
                }
            }
        };
        self.terminal.draw(draw).map(drop)
    }

    /// Makes the next drawing write every cell.
    pub fn clear(&mut self) -> io::Result<()> {
        feed::announce();
        // Unlike `Terminal::clear`, this does not wait for the terminal to say where its cursor is.
        self.terminal.resize(self.terminal.size()?.into())
    }

    /// Waits briefly if the user `is_active`, when more is likely to come, and otherwise for longer.
    pub fn next_event(&self, is_active: bool) -> io::Result<Option<Event>> {
        // Crossterm spins through the last millisecond of each wait, so it is not used for idling.
        let input = io::stdin();
        let has_input =
            || poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&LONG_WAIT)) != Ok(0);
        let is_due = is_active || self.was_resized.swap(false, Ordering::SeqCst) || has_input();
        (is_due && event::poll(SHORT_WAIT)?).then(event::read).transpose()
    }

    /// Returns the exit code if the program is to end.
    pub fn attend_to_signals(&mut self) -> io::Result<Option<ExitCode>> {
        let is_closed = !io::stdin().is_terminal();
        let signals = [&self.ending, &self.interrupt].map(|it| it.load(Ordering::SeqCst));
        let hangup = is_closed.then_some(SIGHUP as usize);
        if let Some(signal) = signals.into_iter().find(|it| *it != 0).or(hangup) {
            return Ok(Some(ExitCode::from(128 + signal as u8)));
        }
        if self.is_told_to_stop.swap(false, Ordering::SeqCst) {
            self.lend(|| signal_hook::low_level::raise(SIGTSTP))??;
        } else if self.was_continued.load(Ordering::SeqCst) {
            // After SIGSTOP, which cannot be caught, the shell has used the terminal.
            self.lend(|| ())?;
        }
        Ok(None)
    }

    /// Stops the whole job, as Ctrl-Z would if the terminal were not taken.
    pub fn suspend(&mut self) -> io::Result<()> {
        Ok(self.lend(|| {
            rustix::process::kill_current_process_group(rustix::process::Signal::TSTP)
        })??)
    }

    /// Gives the terminal back for as long as `work` takes.
    pub fn lend<T>(&mut self, work: impl FnOnce() -> T) -> io::Result<T> {
        give_back();
        let result = while_stoppable(work);
        self.interrupt.store(0, Ordering::SeqCst);
        if self.ending.load(Ordering::SeqCst) == 0 {
            while_stoppable(take)?;
            self.clear()?;
        }
        self.was_continued.store(false, Ordering::SeqCst);
        Ok(result)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
        // Ratatui would otherwise do this itself, and panic if the terminal has been closed.
        if self.terminal.show_cursor().is_err()
            && let Ok(nowhere) = std::fs::File::options().write(true).open("/dev/null")
        {
            let _ = rustix::stdio::dup2_stderr(nowhere);
        }
    }
}

fn take() -> io::Result<()> {
    // In the background, this waits until the job is in the foreground again.
    terminal::enable_raw_mode()?;
    IS_TAKEN.store(true, Ordering::SeqCst);
    execute!(
        io::stdout(),
        terminal::EnterAlternateScreen,
        event::EnableMouseCapture,
        event::EnableBracketedPaste
    )
}

/// If the terminal has gone, there is nothing to restore.
fn give_back() {
    if IS_TAKEN.swap(false, Ordering::SeqCst) {
        let _ = execute!(
            io::stdout(),
            event::DisableBracketedPaste,
            event::DisableMouseCapture,
            terminal::LeaveAlternateScreen,
            cursor::Show
        );
        let _ = terminal::disable_raw_mode();
    }
}

/// Gives SIGTSTP its usual effect during `work`. Unlike SIGSTOP, it then does nothing where there is
/// no shell to continue the program.
#[allow(unsafe_code, reason = "no safe call sets a signal's action and puts the old one back")]
fn while_stoppable<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: All zeroes is a valid `sigaction`, and stands for the default action.
    let [usual, mut own]: [libc::sigaction; 2] = unsafe { std::mem::zeroed() };
    // SAFETY: Both pointers are valid for the call.
    unsafe { libc::sigaction(SIGTSTP, &usual, &mut own) };
    let result = work();
    // SAFETY: This is the action that the first call returned.
    unsafe { libc::sigaction(SIGTSTP, &own, std::ptr::null_mut()) };
    result
}
