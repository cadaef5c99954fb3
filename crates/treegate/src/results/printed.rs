//! The results that runners print. Each has a reader, which is shown every line of the output.

use std::cell::LazyCell;

use super::{Counts, Ended, Results};

pub(super) struct Printed {
    /// Those of the runners that write no file.
    pub results: Option<Results>,
    /// The counts of each run of a runner that is asked for a file too.
    pub beside_files: Vec<Counts>,
    /// True if a task runner has printed an earlier run's output from its cache, and has run nothing.
    pub is_replayed: bool,
}

type Reader = fn(&[&str]) -> Option<Results>;

/// Each reader is spared an output that has none of its words.
const READERS: [(&[&str], Reader); 6] = [
    (&["test result: "], cargo),
    (&["Summary ["], nextest),
    (&["--- "], go),
    (&["Ran "], unittest),
    (&[" Test ", "No tests were"], ctest),
    (&["# pass", "ℹ pass", " passing", "1.."], node),
];
const OF_SUMMARIES: [&str; 7] =
    ["passed", "failed", "skipped", "error", "deselected", "o tests ", "No test files"];
const OF_REPLAYS: [&str; 4] =
    ["cache hit, replaying logs", "[local cache]", "[remote cache]", "match the cache"];

pub(super) fn read(output: &str) -> Printed {
    let plain = output.contains('\x1b').then(|| anstream::adapter::strip_str(output).to_string());
    let output = plain.as_deref().unwrap_or(output);
    let has = |words: &[&str]| words.iter().any(|it| output.contains(it));
    // A progress bar redraws its line.
    let lines = LazyCell::new(|| {
        output.lines().map(|it| it.trim_end().rsplit('\r').next().unwrap_or(it)).collect::<Vec<_>>()
    });
    let mut results = None::<Results>;
    for found in READERS.iter().filter(|it| has(it.0)).filter_map(|it| it.1(&lines)) {
        results.get_or_insert_default().include(found);
    }
    let summaries = if has(&OF_SUMMARIES) { &lines[..] } else { &[] };
    let beside_files: Vec<_> =
        summaries.iter().filter_map(|it| pytest(it).or_else(|| jest_or_vitest(it))).collect();
    Printed { results, is_replayed: !beside_files.is_empty() && has(&OF_REPLAYS), beside_files }
}

/// The counts in a summary such as `3 passed, 1 skipped`.
fn counts_in(summary: &str) -> Counts {
    let words: Vec<_> = summary.split([' ', ',', ';']).filter(|it| !it.is_empty()).collect();
    let mut counts = Counts::default();
    for pair in words.windows(2) {
        if let (Ok(number), Some(ended)) = (pair[0].parse(), ending(pair[1])) {
            counts.add(ended, number);
        }
    }
    counts
}

/// What one of the runners' words means.
fn ending(word: &str) -> Option<Ended> {
    Some(match &*word.to_ascii_lowercase() {
        "ok" | "pass" | "passed" | "passing" | "xpassed" | "leak" => Ended::Passed,
        "fail" | "failed" | "failing" | "failures" | "error" | "errors" | "cancelled" | "timed"
        | "timeout" => Ended::Failed,
        "skip" | "skipped" | "ignored" | "pending" | "todo" | "xfailed" => Ended::Skipped,
        _ => return None,
    })
}

fn first_word(text: &str) -> &str {
    text.split(|it: char| !it.is_ascii_alphabetic()).next().unwrap_or_default()
}

fn begins_with_digit(text: &str) -> bool {
    text.starts_with(|it: char| it.is_ascii_digit())
}

/// `==== 3 passed, 1 skipped in 0.12s ====`
fn pytest(line: &str) -> Option<Counts> {
    let (summary, time) = line.trim_matches(['=', ' ']).rsplit_once(" in ")?;
    time.split(' ').next()?.strip_suffix('s')?.parse::<f64>().ok()?;
    let counts = counts_in(summary);
    let is_summary = summary.split(", ").all(begins_with_digit) && counts.total() > 0;
    (is_summary || summary == "no tests ran" || summary.ends_with(" deselected")).then_some(counts)
}

/// `Tests: 3 passed, 3 total` or `Tests  3 passed (3)`. A task runner may put its task's name first.
fn jest_or_vitest(line: &str) -> Option<Counts> {
    if line.starts_with("No tests found") || line.starts_with("No test files found") {
        return Some(Counts::default());
    }
    let of_jest = line.split_once("Tests:  ").filter(|_| line.ends_with(" total"));
    let of_vitest = || line.split_once(" Tests  ").filter(|_| line.ends_with(')'));
    of_jest.or_else(of_vitest).map(|(_, summary)| counts_in(summary))
}

/// `test a::b ... ok`, and `test result: ok. 3 passed; 0 failed` for each program.
fn cargo(lines: &[&str]) -> Option<Results> {
    let mut results = Results { is_cargos: true, ..Results::default() };
    let mut summaries = 0;
    for line in lines.iter().filter_map(|it| it.strip_prefix("test ")) {
        if let Some(summary) = line.strip_prefix("result: ") {
            summaries += 1;
            results.counts.include(counts_in(summary));
        } else if let Some((name, rest)) = line.split_once(" ... ")
            && let Some(ended) = ending(first_word(rest))
        {
            // A documentation test is `src/lib.rs - item (line 12)`, and its line often changes.
            let name = name.split("(line ").next().unwrap_or(name).trim_end();
            results
                .name(name.trim_end_matches(" - should panic").replace(".rs - ", ".rs::"), ended);
        }
    }
    let counted = lines.iter().filter_map(|it| it.strip_prefix("running ")?.split_once(' '));
    results.is_cut_short =
        counted.filter(|it| begins_with_digit(it.0) && matches!(it.1, "test" | "tests")).count()
            > summaries;
    (summaries > 0).then_some(results)
}

/// `PASS [ 0.01s] (1/3) crate a::b`, and then `Summary [ 0.1s] 3 tests run: 3 passed`.
fn nextest(lines: &[&str]) -> Option<Results> {
    let mut all = None::<Results>;
    let mut run = Results::default();
    for (status, rest) in lines.iter().filter_map(|it| it.trim_start().split_once(" [")) {
        let Some((_, rest)) = rest.split_once("] ") else { continue };
        if status == "Summary" && rest.contains(" run: ") {
            run.counts = counts_in(rest);
            run.is_cargos = true;
            all.get_or_insert_default().include(std::mem::take(&mut run));
        } else if let Some(ended) = status.rsplit(' ').next().and_then(ending) {
            let name =
                rest.split_once(") ").filter(|_| rest.starts_with('(')).map_or(rest, |it| it.1);
            run.name(name.replacen(' ', "::", 1), ended);
        }
    }
    all
}

/// `--- PASS: TestA (0.00s)` for each test, and then `ok  \tpackage`. With `-json`, those lines are in events.
fn go(lines: &[&str]) -> Option<Results> {
    let mut results = None::<Results>;
    let mut pending = Vec::new();
    for line in lines {
        let event = line.starts_with(r#"{"Time":"#).then(|| serde_json::from_str(line).ok());
        let event: serde_json::Value = event.flatten().unwrap_or_default();
        let line = event["Output"].as_str().map_or(*line, str::trim_end);
        // A test's own output may lack a line break, and what it logs begins with its place.
        let verdict = ["--- PASS: ", "--- FAIL: ", "--- SKIP: "].into_iter().find_map(|mark| {
            let (_, rest) = line.split_once(mark).filter(|it| !it.0.contains(".go:"))?;
            let (name, _) = rest.rsplit_once(" (")?;
            Some((name.to_owned(), ending(first_word(&mark[4..]))?))
        });
        match (verdict, event["Package"].as_str()) {
            (Some((name, ended)), Some(package)) => {
                results.get_or_insert_default().count(format!("{package}::{name}"), ended);
            }
            (Some(verdict), None) => pending.push(verdict),
            (None, _) => {
                let Some(rest) = line.strip_prefix("ok  \t").or(line.strip_prefix("FAIL\t")) else {
                    continue;
                };
                let package = rest.split('\t').next().unwrap_or_default();
                for (name, ended) in pending.drain(..) {
                    results.get_or_insert_default().count(format!("{package}::{name}"), ended);
                }
            }
        }
    }
    results
}

/// `test_a (module.Class.test_a) ... ok`, then `Ran 3 tests in 0.1s`, and then `OK (skipped=1)`.
fn unittest(lines: &[&str]) -> Option<Results> {
    let mut results = Results::default();
    let mut has_summary = false;
    let mut name = None;
    let mut total = None;
    for line in lines.iter().filter(|it| !it.is_empty()) {
        if let Some(total) =
            total.take().filter(|_| matches!(first_word(line), "OK" | "FAILED" | "NO"))
        {
            let mut counts = Counts::default();
            let details = line.split_once('(').map_or("", |it| it.1.trim_end_matches(')'));
            for (word, number) in details.split(", ").filter_map(|it| it.split_once('=')) {
                let other =
                    if word == "expected failures" { Ended::Skipped } else { Ended::Failed };
                counts.add(ending(word).unwrap_or(other), number.parse().unwrap_or_default());
            }
            // Each of a test's subtests can fail.
            counts.failed = counts.failed.min(u64::saturating_sub(total, counts.skipped));
            counts.passed = u64::saturating_sub(total, counts.total());
            results.counts.include(counts);
            has_summary = true;
            continue;
        }
        total = line.strip_prefix("Ran ").and_then(|it| it.split_once(" test")?.0.parse().ok());
        // A docstring puts the verdict on the next line.
        let failed = line.strip_prefix("FAIL: ").or(line.strip_prefix("ERROR: "));
        if let Some((method, rest)) =
            failed.unwrap_or(line).split_once(" (").filter(|it| !it.0.contains(' '))
            && let Some((place, _)) = rest.split_once(')').filter(|it| !it.0.contains(' '))
        {
            let class = place.strip_suffix(method).map_or(place, |it| it.trim_end_matches('.'));
            name = Some(format!("{class}::{method}"));
        }
        // Without `-v`, only the account of a failure has a name.
        if failed.is_some() {
            if let Some(name) = name.take().filter(|it| !results.has(it, Ended::Failed)) {
                results.name(name, Ended::Failed);
            }
            continue;
        }
        let said = line.split_once(" ... ").map_or(*line, |it| it.1);
        let ended =
            ending(first_word(said)).or((said == "expected failure").then_some(Ended::Skipped));
        if let Some(ended) = ended
            && let Some(name) = name.take()
        {
            results.name(name, ended);
        }
    }
    has_summary.then_some(results)
}

/// `1/3 Test #1: name ......   Passed    0.01 sec`
fn ctest(lines: &[&str]) -> Option<Results> {
    let mut results = lines.contains(&"No tests were found!!!").then(Results::default);
    for line in lines.iter().filter(|it| it.ends_with(" sec") && begins_with_digit(it.trim_start()))
    {
        let rest = line.split_once(" Test ").and_then(|(_, rest)| rest.split_once(": "));
        let Some((name, said)) = rest.and_then(|(_, rest)| rest.rsplit_once(" .")) else {
            continue;
        };
        let said = said.trim_start_matches(['.', '*', ' ']);
        let ended = match first_word(said) {
            "Passed" => Ended::Passed,
            word if word == "Skipped" || said.contains("(Disabled)") => Ended::Skipped,
            _ => Ended::Failed,
        };
        results.get_or_insert_default().count(name, ended);
    }
    results
}

/// Node's own runner, Mocha, and whatever prints TAP.
fn node(lines: &[&str]) -> Option<Results> {
    let mut summary = None::<Counts>;
    let mut tests = Vec::new();
    let mut groups = Vec::new();
    let mut has_plan = false;
    for line in lines {
        let text = line.trim_start();
        let of_node = line.strip_prefix("# ").or(line.strip_prefix("ℹ "));
        let of_node =
            of_node.and_then(|it| it.split_once(' ')).map(|(word, number)| (number, word));
        let of_mocha = text.split_once(' ').map(|(number, rest)| (number, first_word(rest)));
        let of_mocha = of_mocha.filter(|it| matches!(it.1, "passing" | "failing" | "pending"));
        let of_mocha = of_mocha.filter(|it| it.1 == "passing" || summary.is_some());
        if let Some((number, word)) = of_node.or(of_mocha)
            && let (Ok(number), Some(ended)) = (number.trim().parse(), ending(word))
        {
            summary.get_or_insert_default().add(ended, number);
        } else if text == "type: 'suite'" {
            tests.pop();
        } else if let Some(group) = text.strip_prefix("▶ ") {
            groups.push(group);
        } else {
            has_plan |= line.strip_prefix("1..").is_some_and(begins_with_digit);
            let test = tap_line(text).or_else(|| marked_line(text));
            tests.extend(test.filter(|it| groups.pop_if(|group| *group == it.0).is_none()));
        }
    }
    let mut results = Results::default();
    let mut files = 0;
    for (name, ended) in tests {
        // Node takes a file that has ended before it reported any test for one that has passed.
        let is_file = [".js", ".cjs", ".mjs", ".ts", ".mts"].iter().any(|it| name.ends_with(it));
        match is_file && ended == Ended::Passed && (name.starts_with('/') || !name.contains(' ')) {
            true => files += 1,
            false => results.count(name, ended),
        }
    }
    if let Some(counts) = summary {
        results.counts = Counts { passed: counts.passed.saturating_sub(files), ..counts };
    }
    (summary.is_some() || has_plan).then_some(results)
}

/// `ok 1 - name # SKIP`
fn tap_line(line: &str) -> Option<(&str, Ended)> {
    let failed = line.strip_prefix("not ");
    let rest = failed.unwrap_or(line).strip_prefix("ok ").filter(|it| begins_with_digit(it))?;
    let name =
        rest.trim_start_matches(|it: char| it.is_ascii_digit()).trim_start_matches([' ', '-']);
    Some(with_directive(name, if failed.is_some() { Ended::Failed } else { Ended::Passed }))
}

/// `✔ name (1.5ms)`
fn marked_line(line: &str) -> Option<(&str, Ended)> {
    let (mark, rest) = line.split_once(' ').filter(|it| it.1 != "failing tests:")?;
    let ended = match mark {
        "✔" | "✓" => Ended::Passed,
        "✖" => Ended::Failed,
        "﹣" => Ended::Skipped,
        _ => return None,
    };
    let (name, ended) = with_directive(rest, ended);
    let timed = name.rsplit_once(" (").filter(|it| it.1.ends_with("ms)"));
    Some((timed.map_or(name, |it| it.0), ended))
}

fn with_directive(text: &str, ended: Ended) -> (&str, Ended) {
    match text.split_once(" # ") {
        Some((name, note))
            if ended == Ended::Skipped || ending(first_word(note)) == Some(Ended::Skipped) =>
        {
            (name, Ended::Skipped)
        }
        Some((name, _)) => (name, ended),
        None => (text, ended),
    }
}
