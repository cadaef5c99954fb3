//! The configured `notify` command, which is told of each run that has ended.

use std::io::{self, Seek};
use std::time::{Duration, Instant};

use crate::config::Program;
use crate::error::{Context, Result};
use crate::fs;
use crate::process;
use crate::report::Report;
use crate::site::Site;

const TIME_LIMIT: Duration = Duration::from_secs(30);

/// Returns a warning if it has failed. What it starts in the background may live on.
pub(super) fn notify(site: &Site, program: &Program, report: &Report) -> Option<String> {
    let log = site.log_dir(&report.run).join("notify.log");
    let run = || -> Result<Option<String>> {
        fs::own_dir(&site.log_dir(&report.run))?;
        let output = std::fs::File::create(&log).at("create", &log)?;
        run(site, program, report, output).at("run", program.text())
    };
    let problem = run().unwrap_or_else(|error| Some(format!("failed ({error})")))?;
    Some(format!("`notify` {problem}; its output is in {}", log.display()))
}

fn run(
    site: &Site,
    program: &Program,
    report: &Report,
    output: std::fs::File,
) -> io::Result<Option<String>> {
    // Unlike a pipe, a file cannot hold treegate up when the command does not read it.
    let mut input = tempfile::tempfile()?;
    let argv = program.argv();
    io::Write::write_all(&mut input, format!("{}\n", serde_json::to_string(report)?).as_bytes())?;
    input.rewind()?;
    let (name, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = process::helper(name);
    command.args(arguments).current_dir(&site.repo.work_tree);
    command.env("TREEGATE_RUN", report.run.as_str()).env("TREEGATE_STEP", report.step.as_str());
    let mut child = command.stdin(input).stdout(output.try_clone()?).stderr(output).spawn()?;
    let started = Instant::now();
    while started.elapsed() < TIME_LIMIT {
        match child.try_wait()? {
            Some(status) => return Ok((!status.success()).then(|| format!("failed ({status})"))),
            None => std::thread::sleep(Duration::from_millis(5)),
        }
    }
    let group = rustix::process::Pid::from_child(&child);
    rustix::process::kill_process_group(group, rustix::process::Signal::KILL)?;
    child.wait().map(|_| Some(format!("was stopped after {}s", TIME_LIMIT.as_secs())))
}
