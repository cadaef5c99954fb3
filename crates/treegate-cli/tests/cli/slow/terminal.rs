//! An interactive shell on a real pseudo-terminal, for tests that type at it.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::pty::{self, OpenptFlags};

use crate::fixture::{Project, eventually};

/// Dropping it is like closing the window.
pub struct Terminal<'a> {
    p: &'a Project,
    master: Option<File>,
    shell: Child,
    unread: String,
}

impl<'a> Terminal<'a> {
    pub fn open(p: &'a Project) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY;
        #[cfg(target_os = "linux")]
        let flags = flags | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags).unwrap();
        pty::unlockpt(&master).and_then(|()| rustix::io::ioctl_fionbio(&master, true)).unwrap();
        let name = pty::ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
        let start = format!("exec setsid --ctty bash --norc -i <>{name} >&0 2>&0");
        let mut command = p.command("sh", &["-c", &start]);
        let shell = command.env("PS1", "ready> ").env("TERM", "dumb").spawn().unwrap();
        let mut terminal = Self { p, master: Some(master.into()), shell, unread: String::new() };
        terminal.expect("ready> ");
        terminal
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.master.as_ref().unwrap().write_all(self.p.expand(keys).as_bytes()).unwrap();
        self
    }

    /// Reads up to and including `text`.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        eventually(text, || {
            let mut bytes = Vec::new();
            let _ = self.master.as_ref().unwrap().read_to_end(&mut bytes);
            print!("{}", String::from_utf8_lossy(&bytes));
            self.unread += &String::from_utf8_lossy(&bytes);
            self.unread.contains(text)
        });
        self.unread.drain(..self.unread.find(text).unwrap() + text.len());
        self
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.master = None;
        self.shell.wait().unwrap();
    }
}
