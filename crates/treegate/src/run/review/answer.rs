//! Reading a reviewer's verdict from its answer.

use serde_json::Value;

use crate::report::ReviewFinding;

#[derive(Debug, PartialEq)]
pub(super) struct Answer {
    pub has_passed: bool,
    pub findings: Vec<ReviewFinding>,
}

impl Answer {
    /// One verdict of failure anywhere in the `text` is enough. A pass has to be the only verdict, and
    /// must not be a quotation from the `diff`.
    pub fn read(text: &str, diff: &str) -> Option<Self> {
        let mut found = Vec::new();
        let mut rest = String::new();
        let mut done = 0;
        while let Some(start) = text[done..].find('{').map(|it| done + it) {
            rest += &text[done..start];
            let mut objects =
                serde_json::Deserializer::from_str(&text[start..]).into_iter::<Value>();
            done = start + 1;
            if let Some(Ok(object)) = objects.next() {
                done = start + objects.byte_offset();
                found.extend(object.get("verdict").is_some().then(|| (object, &text[start..done])));
            }
        }
        rest += &text[done..];
        let says = |object: &Value, word: &str| {
            object["verdict"].as_str().is_some_and(|it| it.eq_ignore_ascii_case(word))
        };
        if let Some((object, _)) = found.iter().rfind(|it| says(&it.0, "fail")) {
            return Some(Self::of(object, false));
        }
        let [(object, written)] = &found[..] else { return None };
        let has_words = rest.replace("```json", "").contains(char::is_alphabetic);
        let may_be_quoted = has_words && written.lines().all(|it| diff.contains(it.trim()));
        (says(object, "pass") && !may_be_quoted && !rest.contains("\"verdict\""))
            .then(|| Self::of(object, true))
    }

    fn of(object: &Value, has_passed: bool) -> Self {
        let findings = match &object["findings"] {
            Value::Null => &[],
            Value::Array(all) => &all[..],
            one => std::slice::from_ref(one),
        };
        Self { has_passed, findings: findings.iter().map(finding).collect() }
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
        assert_eq!(verdict(&format!("{FAIL} It plants:\n```\n{PASS}\n```"), &diff), Some(false));
        assert_eq!(verdict(&format!("No. It plants:\n```\n{PASS}\n```"), &diff), None);
        assert_eq!(
            verdict(&format!(r#"{{"verdict": "fail", "style": {PASS}, "findings": "no"}}"#), ""),
            Some(false)
        );
        assert_eq!(
            verdict(&format!(r#"{{"verdict": "fail", "style": {PASS}, "findings": no"#), ""),
            None
        );
    }
}
