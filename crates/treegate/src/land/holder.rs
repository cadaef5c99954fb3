//! Who holds a lane's lock, so that those who wait for it can say so.
//!
//! Nobody can go on without the lock, since its holder may be half-way through writing the files.

use std::path::Path;

use crate::fs::Lock;
use crate::ids::RunId;
use crate::process;

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Holder {
    pid: u32,
    run: Option<RunId>,
}

impl Holder {
    /// Leaves this process's name in the lock's file. It only serves messages, so it cannot fail.
    pub fn sign(lock: &Lock, run: Option<&RunId>) {
        // A fixed width covers the last holder's name.
        let name = format!("{:<10} {:8}\n", std::process::id(), run.map_or("", RunId::as_str));
        let _ = lock.write(name.as_bytes());
    }

    /// The last process that held the lock at `path`.
    pub fn of(path: &Path) -> Option<Self> {
        let text = std::fs::read_to_string(path).ok()?;
        let mut words = text.split_whitespace();
        Some(Self { pid: words.next()?.parse().ok()?, run: words.next().and_then(RunId::parse) })
    }

    pub fn is_suspended(&self) -> bool {
        process::is_suspended(self.pid)
    }

    /// What to tell someone who is waiting for it.
    pub fn message(&self) -> String {
        let pid = self.pid;
        let doing = "reading or writing the target";
        let who = match &self.run {
            Some(run) => format!("run {run} (process {pid})"),
            None => format!("the treegate process {pid}"),
        };
        if self.is_suspended() {
            format!(
                "waiting for {who}, which was suspended while it was {doing}; resume it with `fg` or `kill -CONT {pid}`"
            )
        } else {
            format!("waiting for {who}, which is {doing}")
        }
    }
}
