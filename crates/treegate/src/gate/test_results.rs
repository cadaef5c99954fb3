//! Gathering what a gate has said of its tests, from its log and from its files.

use std::io::Read;
use std::path::Path;

use super::artifacts::{self, Pattern};
use crate::config::Gate;
use crate::error::{Context, Result};
use crate::fs::{Dir, FileKind, Time};
use crate::pool::Lease;
use crate::process::Log;
use crate::report::TestReport;
use crate::results::{ASKED_FILES, MAX_FILE_BYTES, ResultFile, Results, without_asked_lines};

/// The file in a slot's `tmp` that `TREEGATE_CHANGED` names.
pub(super) const CHANGED: &str = ".treegate_changed";

/// What shows that a gate may run Maven or Gradle, and where those put their results.
const BUILDERS: [(&str, &[&str], &[&str]); 2] = [
    ("mvn", &["pom.xml"], &["**/surefire-reports/TEST-*.xml", "**/failsafe-reports/TEST-*.xml"]),
    (
        "gradle",
        &["build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"],
        &["**/build/test-results/**/TEST-*.xml"],
    ),
];

/// The JUnit files that a gate may write in the project. `checkout` is the root of the user's.
pub(super) fn junit_patterns(gate: &Gate, checkout: &Path) -> Vec<Pattern> {
    let line = gate.run.text();
    let is_used = |(program, files, _): &&(&str, &[&str], _)| {
        line.contains(program) || files.iter().any(|it| checkout.join(&gate.dir).join(it).exists())
    };
    let usual =
        || BUILDERS.iter().filter(is_used).flat_map(|it| it.2).map(|it| (*it).into()).collect();
    let globs: Vec<String> = gate.results.clone().map_or_else(usual, |it| vec![it]);
    artifacts::from_root(gate, &globs)
}

/// The files that the runners were asked for, which this removes, and the `junit` files that the gate
/// has written since it began. One that cannot be read is left out, so its tests are missing.
pub(super) fn take_from_slot(
    gate: &Gate,
    lease: &Lease,
    junit: Option<(&[Pattern], Time)>,
) -> Vec<ResultFile> {
    let mut files = Vec::new();
    if let Ok(tmp) = Dir::open(&lease.tmp()) {
        let start = [CHANGED, ASKED_FILES].concat();
        for name in tmp.names().into_iter().flatten().filter(|it| it.starts_with(start.as_bytes()))
        {
            files.extend(text_of(&tmp, &name).map(|text| ResultFile { text, was_asked_for: true }));
            let _ = tmp.remove_all(&name);
        }
    }
    if let Some(((patterns, began), top)) = junit.zip(Dir::open(lease.path()).ok()) {
        // Gradle runs no test whose inputs are as they were, and its results then stand.
        let may_stand = gate.results.is_none() && gate.run.text().contains("gradle");
        let written = artifacts::written(patterns, &top, (!may_stand).then_some(began));
        for path in written.unwrap_or_default().into_keys() {
            let folder = top.descend(&path.parent()).ok().flatten();
            let text = folder.and_then(|it| text_of(&it, path.name()));
            files.extend(text.map(|text| ResultFile { text, was_asked_for: false }));
        }
    }
    files
}

fn text_of(folder: &Dir, name: &[u8]) -> Option<String> {
    folder.stat(name).ok()?.filter(|it| it.kind == FileKind::File && it.size <= MAX_FILE_BYTES)?;
    let mut bytes = Vec::new();
    folder.open_file(name).ok()?.read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// If the gate `has_failed`, this also takes the lines that it printed only for treegate out of its `log`.
pub(super) fn read(
    gate: &Gate,
    log: &mut Log<'_>,
    mut files: Vec<ResultFile>,
    has_failed: bool,
) -> Result<Option<TestReport>> {
    // A test can be named after a value that it is given.
    files.iter_mut().for_each(|it| log.secrets().mask_text(&mut it.text));
    let output = std::fs::read(log.path()).at("read", log.path())?;
    let output = String::from_utf8_lossy(&output);
    let results = Results::read(if gate.results.is_some() { "" } else { &output }, &files);
    if has_failed
        && !gate.run.text().contains(" -v")
        && let Some(shorter) = without_asked_lines(&output)
    {
        log.rewrite(&shorter)?;
    }
    Ok(results.map(TestReport::of))
}
