//! A pipeline, as its caller describes it.

use std::num::NonZeroUsize;
use std::path::Path;

use super::file::Graph;
use crate::cancel::CancelToken;
use crate::config::{Backend, Source};
use crate::error::{Error, Result};
use crate::request::{Kind, Request, Step, WorkerOutput};
use crate::run::Destination;
use crate::runtime::Runtime;

/// A checked graph of steps, with the options to run it with.
#[derive(Clone, Debug)]
#[must_use]
pub struct Pipeline {
    pub(super) graph: Graph,
    pub(super) jobs: NonZeroUsize,
    pub(super) fail_fast: bool,
    pub(super) resume: Option<String>,
    /// What every step starts from.
    pub(super) template: Step,
}

impl Pipeline {
    /// Reads and checks a pipeline file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().display().to_string();
        Self::new(
            &Source::read(path.as_ref(), &name)?
                .ok_or_else(|| Error::config(format!("there is no file {name}")))?,
        )
    }

    /// Checks the text of a pipeline file.
    pub fn parse(text: &str) -> Result<Self> {
        Self::new(&Source::new("the pipeline", text))
    }

    /// How many workers may run at once. The default is the number of processors, and at least 4.
    /// With 1, each run also lands before the next begins.
    pub fn jobs(self, jobs: NonZeroUsize) -> Self {
        Self { jobs, ..self }
    }

    /// Whether a failure stops every other step, and not only its dependants.
    pub fn fail_fast(self, fail_fast: bool) -> Self {
        Self { fail_fast, ..self }
    }

    /// Runs only what did not land in an earlier run, given by its id, by that of one of its
    /// steps, or as `last`.
    pub fn resume(self, run: impl Into<String>) -> Self {
        Self { resume: Some(run.into()), ..self }
    }

    /// What confines the gates.
    pub fn sandbox(self, backend: Backend) -> Self {
        Self { template: self.template.sandbox(backend), ..self }
    }

    /// Whether remote gates run on this machine instead. They never do so unasked.
    pub fn local(self, local: bool) -> Self {
        Self { template: self.template.local(local), ..self }
    }

    /// Whether workers run inside the fence, where there is one. They do by default.
    pub fn fence(self, fence: bool) -> Self {
        Self { template: self.template.fence(fence), ..self }
    }

    /// Switches the guard off for every step. This is recorded.
    pub fn no_guard(self, no_guard: bool) -> Self {
        Self { template: self.template.no_guard(no_guard), ..self }
    }

    /// Makes commits without running the repository's commit hooks.
    pub fn no_verify(self, no_verify: bool) -> Self {
        Self { template: self.template.no_verify(no_verify), ..self }
    }

    /// A token that stops every step.
    pub fn cancel_token(self, cancel: CancelToken) -> Self {
        Self { template: self.template.cancel_token(cancel), ..self }
    }

    /// The request that stands for all of it.
    pub(super) fn request(&self) -> Request {
        Request::new(Kind::Pipeline, self.template.options.clone())
    }

    /// Where its steps land, or the whole of it if it is atomic.
    pub(super) fn destination(&self, runtime: &Runtime) -> Result<Destination> {
        Destination::of(runtime, &self.request(), &runtime.config()?, &runtime.site.repo.head()?)
    }

    fn new(source: &Source) -> Result<Self> {
        let graph = Graph::parse(source)?;
        let least = NonZeroUsize::MIN.saturating_add(3);
        let jobs = std::thread::available_parallelism().map_or(least, |cores| cores.max(least));
        let mut template = Step::new("pipeline").output(WorkerOutput::Log);
        template.options.land = graph.land;
        template.options.branch.clone_from(&graph.branch);
        Ok(Self { graph, jobs, fail_fast: false, resume: None, template })
    }
}
