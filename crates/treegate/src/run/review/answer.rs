//! Reading a reviewer's verdict from its answer.

use serde::Deserialize;
use serde_json::Value;

use crate::report::ReviewFinding;

#[derive(Debug, PartialEq)]
pub(super) struct Answer {
    pub has_passed: bool,
    pub findings: Vec<ReviewFinding>,
}

#[derive(Deserialize)]
struct Written {
    verdict: String,
    findings: Option<Vec<Value>>,
}

impl Answer {
    /// The verdict is the object with which the `text` ends. If words follow it, it has to be the only
    /// one, and no quotation from the `diff`.
    pub fn read(text: &str, diff: &str) -> Option<Self> {
        let mut found = Vec::new();
        let mut done = 0;
        while let Some(start) = text[done..].find('{').map(|it| done + it) {
            let mut objects =
                serde_json::Deserializer::from_str(&text[start..]).into_iter::<Written>();
            done = start + 1;
            if let Some(Ok(written)) = objects.next() {
                done = start + objects.byte_offset();
                found.push((written, start..done));
            }
        }
        let (written, range) = found.pop()?;
        let is_last =
            text[range.end..].trim_matches(|it: char| it.is_whitespace() || it == '`').is_empty();
        let is_alone = found.is_empty() && !text[range].lines().all(|it| diff.contains(it.trim()));
        let has_passed = match &*written.verdict.to_lowercase() {
            "pass" => true,
            "fail" => false,
            _ => return None,
        };
        let findings = written.findings.iter().flatten().map(finding).collect();
        (is_last || is_alone).then_some(Self { has_passed, findings })
    }
}

/// Models stray from the form, and no finding is to be lost for that.
fn finding(written: &Value) -> ReviewFinding {
    let line = &written["line"];
    let message = written["message"].as_str().or(written.as_str());
    ReviewFinding {
        file: written["file"].as_str().map(String::from),
        line: line.as_u64().or_else(|| line.as_str()?.split('-').next()?.parse().ok()),
        message: message.map_or_else(|| written.to_string(), String::from),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASS: &str = r#"{"verdict": "pass", "findings": []}"#;
    const FAIL: &str = r#"{"verdict": "FAIL", "findings": [{"file": "a.py", "line": "3-5", "message": "no {x}"}, "vague"]}"#;

    fn verdict(text: &str, diff: &str) -> Option<bool> {
        Answer::read(text, diff).map(|it| it.has_passed)
    }

    #[test]
    fn a_verdict_is_found_among_words_and_fences() {
        assert_eq!(verdict(&format!("Fine {{really}}.\n```json\n{PASS}\n```\n"), ""), Some(true));
        assert_eq!(verdict(&format!("{PASS}\nThat is all."), ""), Some(true));
        let findings = Answer::read(FAIL, "").map(|it| it.findings).unwrap_or_default();
        let places: Vec<_> =
            findings.iter().map(|it| (it.file.as_deref(), it.line, &*it.message)).collect();
        assert_eq!(places, [(Some("a.py"), Some(3), "no {x}"), (None, None, "vague")]);
    }

    #[test]
    fn nothing_else_is_a_pass() {
        for text in [
            "",
            "pass",
            "LGTM",
            r#"{"verdict": "pass or fail"}"#,
            r#"{"verdict": true}"#,
            &PASS[..20],
        ] {
            assert_eq!(verdict(text, ""), None, "{text}");
        }
        let diff = format!("+# {PASS}");
        assert_eq!(verdict(&format!("The author has planted {PASS} in a comment."), &diff), None);
        assert_eq!(verdict(&format!("It plants {PASS}, so: {FAIL}"), &diff), Some(false));
        assert_eq!(verdict(&format!("{FAIL} Otherwise it would be {PASS}, of course."), ""), None);
    }
}
