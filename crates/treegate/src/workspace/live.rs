//! Runs that go on while their caller does something else.

use std::io::Write;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use super::Workspace;
use crate::action::find_run;
use crate::cancel::CancelToken;
use crate::error::{Error, Result};
use crate::ids::RunId;
use crate::observe::{self, Output, Wait};
use crate::report::Report;
use crate::runtime::Runtime;

/// A call that goes on in a thread of its own. Dropping this leaves it running.
#[derive(Debug)]
pub struct Started<T> {
    run: RunId,
    thread: JoinHandle<Result<T>>,
}

impl<T> Started<T> {
    /// The id of its run, or of its pipeline.
    pub fn run(&self) -> &RunId {
        &self.run
    }

    /// Waits for what the call returns.
    pub fn join(self) -> Result<T> {
        join(self.thread)
    }
}

fn join<T>(thread: JoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Workspace {
    /// Makes `call` in a new thread, and returns once its run is recorded and has its base. An error
    /// before then is returned here. The run lives for as long as this process does.
    ///
    /// ```no_run
    /// # use treegate::{Step, WorkerOutput, Workspace};
    /// let step = Step::new("format").output(WorkerOutput::Log);
    /// let started = Workspace::open(".")?.start(move |it| it.execute_command(&step, ["cargo", "fmt"]))?;
    /// println!("{} has begun", started.run());
    /// started.join()?;
    /// # Ok::<(), treegate::Error>(())
    /// ```
    pub fn start<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<Started<T>> {
        let (send, receive) = mpsc::channel();
        let runtime = Arc::new(Runtime { starts: Some(send), ..Runtime::clone(&self.runtime) });
        let thread = std::thread::spawn(move || call(&Self { runtime }));
        match receive.recv() {
            Ok(run) => Ok(Started { run, thread }),
            Err(_) => join(thread).and(Err(Error::usage("the call that was started made no run"))),
        }
    }

    /// Waits for runs or pipelines of any process, and returns their reports in the order given.
    /// Those that have not ended when the wait does have the outcome `running`.
    pub fn wait(
        &self,
        runs: impl IntoIterator<Item = impl AsRef<str>>,
        options: &Wait,
    ) -> Result<Vec<Report>> {
        let runs =
            runs.into_iter().map(|run| self.show(run.as_ref())).collect::<Result<Vec<_>>>()?;
        observe::wait(&self.runtime, &runs, options)
    }

    /// Ends a run or a pipeline of any process as its cancel token would, and returns when it has
    /// ended. `cancel` ends only the wait for that.
    pub fn stop(&self, run: &str, cancel: &CancelToken) -> Result<Report> {
        observe::stop(&self.runtime, self.show_for(run, crate::Purpose::Stop)?.run.as_str(), cancel)
    }

    /// Streams the output of a run's worker, or of one of its gates. The run may be live.
    pub fn output(&self, run: &str, options: &Output, to: &mut dyn Write) -> Result<()> {
        observe::write_output(&self.runtime, &find_run(&self.runtime, run)?.report.run, options, to)
    }
}
