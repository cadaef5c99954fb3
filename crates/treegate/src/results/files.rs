//! The files in which runners write their results: JUnit's XML, and the JSON of Jest and Vitest.

use serde::Deserialize;

use super::{Ended, Results};

/// A larger file is not read.
pub(crate) const MAX_FILE_BYTES: u64 = 256 << 20;

pub(crate) struct ResultFile {
    pub text: String,
    /// True if treegate has asked for it. Its runner then prints the same counts too.
    pub was_asked_for: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JestRun {
    test_results: Vec<JestFile>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JestFile {
    name: String,
    status: String,
    assertion_results: Vec<JestTest>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JestTest {
    full_name: String,
    status: String,
}

impl ResultFile {
    /// It is `None` for a file of another kind, or one that was cut short.
    pub(super) fn read(&self) -> Option<Results> {
        let text = self.text.trim_start_matches('\u{feff}').trim_start();
        if text.starts_with('{') { jest(text) } else { junit(text) }
    }
}

fn junit(text: &str) -> Option<Results> {
    // Runners copy their tests' output into the file, with characters that XML forbids.
    let text = text.replace(|it: char| it < ' ' && !it.is_ascii_whitespace(), "");
    let document = roxmltree::Document::parse(&text).ok()?;
    document.root_element().tag_name().name().starts_with("testsuite").then_some(())?;
    let mut results = Results::default();
    for case in document.descendants().filter(|it| it.has_tag_name("testcase")) {
        let has = |tag| case.children().any(|it| it.has_tag_name(tag));
        let ended = if has("failure") || has("error") {
            Ended::Failed
        } else if has("skipped") || matches!(case.attribute("status"), Some("notrun" | "disabled"))
        {
            Ended::Skipped
        } else {
            Ended::Passed
        };
        let parts = ["classname", "name"].into_iter().filter_map(|it| case.attribute(it));
        results.count(parts.filter(|it| !it.is_empty()).collect::<Vec<_>>().join("::"), ended);
    }
    Some(results)
}

fn jest(text: &str) -> Option<Results> {
    let mut results = Results::default();
    for file in serde_json::from_str::<JestRun>(text).ok()?.test_results {
        // Its folder differs from slot to slot.
        let name = file.name.rsplit('/').next().unwrap_or_default();
        if file.status == "failed" && file.assertion_results.is_empty() {
            results.count(name, Ended::Failed);
        }
        for test in file.assertion_results {
            let ended = match &*test.status {
                "passed" => Ended::Passed,
                "failed" => Ended::Failed,
                _ => Ended::Skipped,
            };
            results.count(format!("{name}::{}", test.full_name.trim()), ended);
        }
    }
    Some(results)
}
