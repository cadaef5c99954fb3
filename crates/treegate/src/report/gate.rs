//! What a report says of gates, reviewers and fixers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FileChange, GateStatus, Severity, TestReport};
use crate::ids::RunId;

/// One gate's verdict.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GateReport {
    /// The gate's name.
    pub name: String,
    /// The verdict.
    pub status: GateStatus,
    /// Whether a failure blocks the change.
    pub severity: Severity,
    /// At most 2,000 bytes of its output: the lines that say what failed, or else both ends. For a
    /// flaky gate, this and `log` are those of the try that failed.
    pub output: String,
    /// Why it failed or was skipped.
    pub reason: Option<String>,
    /// The setting that would help, when the sandbox may have caused the failure.
    pub hint: Option<String>,
    /// The file with all of its output.
    pub log: Option<String>,
    /// How long it ran.
    pub duration_ms: u64,
    /// The backend that it ran under, or `remote` for a cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<String>,
    /// For a gate that failed: whether it fails without the change too, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fails_without_change: Option<bool>,
    /// Where the files that its `artifacts` names are kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<String>,
    /// The tests that it has run, if their results could be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests: Option<TestReport>,
    /// What it has found, if it is a reviewer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<ReviewFinding>,
}

/// One thing that a reviewer has found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ReviewFinding {
    /// The file that it is about, if it is about one.
    pub file: Option<String>,
    /// The line there, as the change has the file.
    pub line: Option<u64>,
    /// What the reviewer says.
    pub message: String,
}

/// One line, which begins with its place.
impl std::fmt::Display for ReviewFinding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => writeln!(f, "{file}:{line}: {}", self.message),
            (Some(file), None) => writeln!(f, "{file}: {}", self.message),
            (None, _) => writeln!(f, "{}", self.message),
        }
    }
}

/// What one fixer did to the work.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FixerReport {
    /// The fixer's name.
    pub name: String,
    /// Its edits that joined the change. There are none if it failed.
    pub changes: Vec<FileChange>,
    /// How it failed, if it did.
    pub reason: Option<String>,
    /// The file with all of its output.
    pub log: Option<String>,
}

/// How often one gate has failed and then passed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FlakyGate {
    /// The gate's name.
    pub name: String,
    /// How many times it was flaky.
    pub flaky: u64,
    /// How many times it ran.
    pub runs: u64,
    /// The latest run in which it was flaky.
    pub last_run: RunId,
}

impl GateReport {
    /// Whether it ran and did not pass, whatever its severity.
    pub fn failed(&self) -> bool {
        matches!(self.status, GateStatus::Failed | GateStatus::TimedOut)
    }

    pub(crate) fn blocks(&self) -> bool {
        self.failed() && self.severity == Severity::Error
    }
}
