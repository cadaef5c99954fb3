//! What it means for `setup` to end as it did.

use std::path::Path;

use crate::config::Program;
use crate::error::{Error, Result};
use crate::event::Emit;
use crate::process::{Exit, Log};
use crate::sandbox::distrust_hint;
use crate::secret::Secrets;

/// Has `run` start `setup` with its output in `log`, and fails unless that exits 0.
pub(crate) fn run_setup(
    setup: &Program,
    log: &Path,
    (events, secrets): (&dyn Emit, &Secrets),
    run: impl FnOnce(&Log<'_>) -> std::io::Result<Exit>,
) -> Result<()> {
    let log = Log::create(log, events, secrets)?;
    let reason = match run(&log) {
        Ok(Exit::Code(0)) => return Ok(()),
        Ok(Exit::Cancelled) => return Err(Error::interrupted()),
        Ok(exit) => exit.to_string(),
        Err(error) => format!("could not start: {error}"),
    };
    let excerpt = log.failure_excerpt()?;
    let mut output =
        format!("{}\nAll of its output is in {}", excerpt.trim_end(), log.path().display());
    output.extend(distrust_hint(&excerpt).map(|hint| format!("\nhint: {hint}")));
    Err(Error::SetupFailed { command: setup.text(), reason, output, report: None })
}
