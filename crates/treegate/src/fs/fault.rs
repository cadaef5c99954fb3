//! Fault injection for the crash tests. Outside them every function here is empty.
//!
//! Each file operation of a landing or a recovery passes [`point`] first. `TREEGATE_FAULT=fail:N`
//! makes the N-th one fail, `kill:N` and `stop:N` kill and stop the process there, and `TREEGATE_FAULT_TRACE` names a
//! file that lists them all.

pub(crate) use imp::{arm, pause, point};

#[cfg(not(all(feature = "fault-injection", debug_assertions)))]
mod imp {
    pub(crate) struct Armed;

    pub(crate) fn arm() -> Armed {
        Armed
    }

    pub(crate) fn pause() -> Armed {
        Armed
    }

    pub(crate) fn point(_: &str, _: &std::path::Path) -> crate::Result<()> {
        Ok(())
    }
}

#[cfg(all(feature = "fault-injection", debug_assertions))]
mod imp {
    use std::cell::Cell;
    use std::io::Write;
    use std::path::Path;

    use rustix::process::{Signal, getpid, kill_process};

    use crate::error::Context;

    thread_local! {
        static ARMED: Cell<bool> = const { Cell::new(false) };
        static COUNT: Cell<u32> = const { Cell::new(0) };
    }

    /// Puts back the state from before it when dropped.
    pub(crate) struct Armed(bool);

    pub(crate) fn arm() -> Armed {
        Armed(ARMED.replace(true))
    }

    /// This is for work whose number of operations depends on the clock.
    pub(crate) fn pause() -> Armed {
        Armed(ARMED.replace(false))
    }

    impl Drop for Armed {
        fn drop(&mut self) {
            ARMED.set(self.0);
        }
    }

    pub(crate) fn point(operation: &str, path: &Path) -> crate::Result<()> {
        if !ARMED.get() {
            return Ok(());
        }
        COUNT.set(COUNT.get() + 1);
        if let Some(trace) = std::env::var_os("TREEGATE_FAULT_TRACE") {
            let file = std::fs::File::options().append(true).create(true).open(&trace);
            file.and_then(|mut file| writeln!(file, "{operation} {}", path.display()))
                .at("write", &trace)?;
        }
        let fault = std::env::var("TREEGATE_FAULT").unwrap_or_default();
        match fault.strip_suffix(&format!(":{}", COUNT.get())) {
            Some("fail") => Err(std::io::Error::other("injected fault")).at("use", path),
            Some("kill") => kill_process(getpid(), Signal::KILL).at("use", path),
            Some("stop") => kill_process(getpid(), Signal::STOP).at("use", path),
            _ => Ok(()),
        }
    }
}
