//! The reports of the gates that have run in one action.

use std::path::Path;

use super::Remote;
use super::inputs::Shipment;
use super::results::{Results, Try};
use super::script::Command;
use crate::config::Gate;
use crate::error::{Context, Result, listed};
use crate::fs;
use crate::gate::command::{EDITS_NEVER_LAND, flaky, open_log, verdict};
use crate::gate::{artifacts, explain, test_results};
use crate::path::RepoPath;
use crate::process::Exit;
use crate::remote::Session;
use crate::report::{GateReport, GateStatus};
use crate::results::{MAX_FILE_BYTES, ResultFile};

/// What the shell exits with when it does not find a program.
const NOT_FOUND: Exit = Exit::Code(127);

const KILLED: Exit = Exit::Code(137);

/// One action that has ended.
pub(super) struct Reporter<'a> {
    pub remote: &'a Remote<'a>,
    pub session: &'a Session<'a>,
    pub inputs: &'a Shipment,
    pub results: &'a Results,
}

impl Reporter<'_> {
    /// A report for each gate that has a verdict, by the gate's name.
    pub fn reports(&self) -> Result<Vec<(String, GateReport)>> {
        let plan = self.remote.plan;
        // Once there is one of these, the later gates have not had the candidate to judge.
        let mut obstacle = None::<GateReport>;
        let mut reports = Vec::new();
        for (command, tries) in self.inputs.commands.iter().zip(&self.results.tries) {
            let gate = &command.gate;
            let blank = plan.blank(gate, Remote::NAME);
            if let Some(obstacle) = obstacle.clone() {
                let GateReport { name, severity, .. } = blank;
                reports.push((gate.name.clone(), GateReport { name, severity, ..obstacle }));
            } else if let Some(report) = self.of_tries(command, tries, &blank)? {
                let has_altered =
                    !command.is_undone && tries.iter().any(|it| !it.altered.is_empty());
                if command.is_setup && report.failed() || has_altered {
                    let who = if command.is_setup {
                        "setup".into()
                    } else {
                        format!("gate `{}`", gate.name)
                    };
                    let why = report.reason.as_deref().unwrap_or_default();
                    let reason = Some(format!("could not run, because {who} {why}"));
                    let status = GateStatus::Failed;
                    let artifacts = Vec::new();
                    obstacle = Some(GateReport {
                        status,
                        reason,
                        artifacts,
                        tests: None,
                        ..report.clone()
                    });
                }
                reports.extend((!command.is_setup).then(|| (gate.name.clone(), report)));
            }
        }
        Ok(reports)
    }

    /// `None` if the gate was skipped.
    fn of_tries(
        &self,
        command: &Command,
        tries: &[Try],
        blank: &GateReport,
    ) -> Result<Option<GateReport>> {
        let mut report = None::<GateReport>;
        let mut duration_ms = 0;
        for attempt in tries {
            let next =
                self.of_try(command, attempt, command.held_against(attempt), blank.clone())?;
            duration_ms += attempt.duration.as_millis() as u64;
            report = Some(match report {
                Some(failed) if !next.failed() => flaky(failed, next),
                _ => next,
            });
            // A gate that has changed the files may have learned from them how to pass.
            if !attempt.altered.is_empty() {
                break;
            }
        }
        Ok(report.map(|report| GateReport { duration_ms, ..report }))
    }

    fn of_try(
        &self,
        command: &Command,
        attempt: &Try,
        altered: &[RepoPath],
        blank: GateReport,
    ) -> Result<GateReport> {
        let Remote { site, preparation, .. } = self.remote;
        let gate = &command.gate;
        let mut log = open_log(preparation, &blank.name)?;
        let copied = std::fs::File::open(&attempt.output).and_then(|file| log.drain(file));
        copied.at("write", log.path())?;
        if !self.results.place.is_root() {
            log.replace_path(self.results.place.as_path(), &site.repo.work_tree)?;
        }
        let (status, reason) = verdict(gate, &Ok(attempt.exit), altered);
        let files = self.result_files(command, attempt)?;
        let tests = test_results::read(gate, &mut log, files, reason.is_some())?;
        let output = if reason.is_some() { log.failure_excerpt()? } else { log.excerpt()? };
        let ends = [output.clone(), log.ends(8 << 10)?].join("\n");
        let hint = reason.as_ref().map(|_| match altered {
            [] => self.explain(attempt, &ends),
            _ => EDITS_NEVER_LAND.to_owned(),
        });
        let artifacts = self.keep_artifacts(gate, attempt, log.path());
        let log = Some(log.path().to_string_lossy().into_owned());
        Ok(GateReport {
            status,
            output,
            reason,
            hint: hint.filter(|it| !it.is_empty()),
            log,
            artifacts,
            tests,
            ..blank
        })
    }

    fn result_files(&self, command: &Command, attempt: &Try) -> Result<Vec<ResultFile>> {
        let is_junit = |path: &RepoPath| command.junit.iter().any(|it| it.matches(path));
        let junit = attempt.artifacts.iter().filter(|it| is_junit(&it.0)).map(|it| (it.1, false));
        let mut wanted: Vec<_> =
            junit.chain(attempt.results.iter().map(|it| (*it, true))).collect();
        wanted.retain(|(digest, _)| digest.size <= MAX_FILE_BYTES);
        let copies = self.session.download(wanted.iter().map(|it| it.0))?;
        let read = |(copy, (_, was_asked_for))| {
            let bytes = std::fs::read(&copy).at("read", &copy)?;
            Ok(ResultFile { text: String::from_utf8_lossy(&bytes).into_owned(), was_asked_for })
        };
        copies.into_iter().zip(wanted).map(read).collect()
    }

    fn explain(&self, attempt: &Try, output: &str) -> String {
        let Remote { site, preparation, cluster, .. } = self.remote;
        let is_sent = |path: &RepoPath| {
            let names = |gate: &Gate| gate.send.matcher().is_ok_and(|it| it.matches(path));
            self.inputs.commands.iter().any(|it| names(&it.gate))
        };
        let missed = explain::missed_file(output, &site.repo, preparation.extras, &is_sent);
        let missed = missed.map(|path| {
            format!(
                "your checkout has {path}, but git ignores it, so it was not sent to the cluster. Have `setup` \
                 under [worktrees] make it, or name it in the gate's `send`"
            )
        });
        let lacking = (attempt.exit == NOT_FOUND).then(|| {
            let names: Vec<_> = self.inputs.commands.iter().map(|it| it.gate.name.clone().into()).collect();
            format!(
                "{} may lack a program that your machine has; `platform` under [remote] chooses its image. \
                 Some clusters clear the image's variables, and the gate then needs its `PATH` in `env`. \
                 Gates that `needs` joins to a remote gate run there too. These were sent{}",
                cluster.settings.endpoint,
                listed(&names)
            )
        });
        let killed = (attempt.exit == KILLED).then(|| {
            "it was killed, perhaps because the cluster's machine ran out of memory. If so, ask for a \
             larger one with `platform` under [remote], or use `--local`".to_owned()
        });
        let hints = killed
            .or(missed)
            .or(lacking)
            .into_iter()
            .chain(explain::absent_submodules(preparation.extras));
        hints.collect::<Vec<_>>().join("\n")
    }

    fn keep_artifacts(&self, gate: &Gate, attempt: &Try, log: &Path) -> Vec<String> {
        let patterns = artifacts::patterns(gate);
        let is_wanted =
            |path: &RepoPath| path.is_safe() && patterns.iter().any(|it| it.matches(path));
        let files = attempt.artifacts.iter().filter(|(path, _)| is_wanted(path));
        let files = files.map(|(path, digest)| (path.clone(), (digest.size, *digest))).collect();
        artifacts::keep(gate, Ok(files), log, self.remote.preparation.events, |wanted| {
            let copies = self.session.download(wanted.iter().map(|(digest, _)| *digest))?;
            copies.iter().zip(wanted).try_for_each(|(copy, (_, to))| {
                to.parent().map(fs::own_dir).transpose()?;
                std::fs::rename(copy, to).at("write", to)
            })
        })
    }
}
