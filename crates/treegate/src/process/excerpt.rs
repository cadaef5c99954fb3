//! Finding the lines of a long output that say what failed.
//!
//! Test runners print a failed assertion somewhere in the middle, after the passing tests and
//! before the summary. So a failed command's excerpt is made of the lines that look like failures,
//! each with the few that follow it, and of the end.

use std::collections::BTreeSet;
use std::io::{self, BufRead, Read};
use std::sync::LazyLock;

use bstr::ByteSlice;
use regex::bytes::{Regex, RegexSet};

/// A pattern, how many lines after a match belong to it, and whether it names the cause of a
/// failure and not merely its place.
const SIGNS: &[(&str, usize, bool)] = &[
    // Rust's test harness and compiler.
    (r"^thread .* panicked at", 4, true),
    (r"^error(\[E\d+\])?: ", 7, true),
    // Pytest marks the failing line, and then explains it.
    (r"^(E|>) {3,}", 0, true),
    (r"^\S+\.py:\d+: \w*(Error|Exception|Failed)", 0, true),
    (r"^_{3,} .* _{3,}$", 0, true),
    (r"^\w*(Error|Exception)( \[\w+\])?: ", 1, true),
    // Go's tests and compiler.
    (r"^\s*--- FAIL: ", 4, true),
    (r"^\S+\.go:\d+:\d+: |^panic: ", 2, true),
    (r"^\s+\S+_test\.go:\d+: .*\b(want|expected|got)\b", 1, false),
    // Jest, Vitest, Mocha and Node's own runner.
    (r"^\s*\xE2\x97\x8F (?:[^C]|C[^o]|Co[^n]|Con[^s]|Cons[^o])", 14, true),
    (r"^\s*AssertionError\b", 6, true),
    (r"^\s*not ok ", 8, false),
    // TypeScript, C compilers, mypy and Maven.
    (r"\berror TS\d+: ", 1, true),
    (r"^\S+:\d+(:\d+)?: (fatal )?error: ", 2, true),
    (r"^\[ERROR\] .*(expected|Exception|\.java)", 1, true),
    (r"\bFAIL(ED|URE)?\b|\*\*\*Failed|[Aa]ssert(ion)?.* failed", 0, false),
];

/// A line is cut to so many bytes.
const MAX_LINE: usize = 400;
/// No more than so many bytes of each kind of line are collected.
const MAX_COLLECTED: usize = 256 << 10;

#[allow(clippy::expect_used, reason = "the patterns are constant, and a test uses them")]
static PATTERNS: LazyLock<(RegexSet, Regex, Regex)> = LazyLock::new(|| {
    let bytes = |pattern: &str| format!("(?-u){pattern}");
    let colours = r"\x1b\[[0-9;]*m";
    let varying = concat!(
        r"\d+(\.\d+)? ?(ms|s|secs?|seconds?)\b|duration_ms:? [\d.]+|\d\d:\d\d(:\d\d)?([.,]\d+)?",
        r"|0x[0-9a-f]+|' \(\d+\)|/tmp\S*|\.tmp\w+|pytest-\d+|\d+ (passed|passing|total)"
    );
    let one = |pattern| Regex::new(&bytes(pattern)).expect("a valid pattern");
    let signs = RegexSet::new(SIGNS.iter().map(|sign| bytes(sign.0))).expect("valid patterns");
    (signs, one(colours), one(varying))
});

/// The lines of an output that look like failures, with their numbers.
#[derive(Default)]
pub(super) struct Failures {
    causes: Vec<(usize, String)>,
    places: Vec<(usize, String)>,
}

impl Failures {
    pub fn find(mut output: impl BufRead) -> io::Result<Self> {
        let (signs, colours, _) = &*PATTERNS;
        let mut found = Self::default();
        let mut raw = Vec::new();
        let mut to_follow = [0; 2];
        let mut collected = [0; 2];
        for number in 0.. {
            raw.clear();
            if output.by_ref().take(4 * MAX_LINE as u64).read_until(b'\n', &mut raw)? == 0 {
                break;
            } else if !raw.ends_with(b"\n") {
                output.skip_until(b'\n')?;
            }
            let line = colours.replace_all(raw.trim_ascii_end(), b"");
            if signs.is_match(&line) {
                for (_, after, is_cause) in signs.matches(&line).iter().map(|it| SIGNS[it]) {
                    let left = &mut to_follow[usize::from(!is_cause)];
                    *left = (after + 1).max(*left);
                }
            }
            let kind = to_follow.iter().position(|left| *left > 0);
            if let Some(kind) = kind.filter(|kind| collected[*kind] < MAX_COLLECTED) {
                let text = line[..line.len().min(MAX_LINE)].to_str_lossy().into_owned();
                collected[kind] += text.len() + 1;
                [&mut found.causes, &mut found.places][kind].push((number, text));
            }
            to_follow = to_follow.map(|left| left.saturating_sub(1));
        }
        Ok(found)
    }

    pub fn is_empty(&self) -> bool {
        self.causes.is_empty() && self.places.is_empty()
    }

    /// As many of the lines as fit in `room` bytes, causes before places, in the output's order.
    pub fn text(&self, mut room: usize) -> String {
        const GAP: &str = "[...]\n";
        let mut chosen = BTreeSet::new();
        for lines in [&self.causes, &self.places] {
            let mut last = None;
            for line @ (number, text) in lines {
                let gap = if last == number.checked_sub(1) { 0 } else { GAP.len() };
                let Some(left) = room.checked_sub(text.len() + 1 + gap) else { break };
                (room, last) = (left, Some(*number));
                chosen.insert(line);
            }
        }
        let mut text = String::new();
        let mut next = 0;
        for (number, line) in chosen {
            text.extend([if *number == next { "" } else { GAP }, line, "\n"]);
            next = number + 1;
        }
        text
    }

    pub fn lines(&self) -> impl Iterator<Item = &str> {
        self.causes.iter().chain(&self.places).map(|(_, line)| line.as_str())
    }
}

/// The number, from 0, of the first line of a command's output that says what failed. It knows the
/// usual test runners and compilers.
pub fn find_failure(output: &[u8]) -> Option<usize> {
    let found = Failures::find(output).ok()?;
    found.causes.first().or(found.places.first()).map(|(number, _)| *number)
}

/// The lines without what differs from one run to the next: their order, times, addresses and
/// temporary names.
pub(super) fn essence<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<Vec<u8>> {
    let steady = |line: &str| PATTERNS.2.replace_all(line.trim().as_bytes(), b"").into_owned();
    let mut lines: Vec<_> = lines.map(steady).filter(|line| !line.is_empty()).collect();
    lines.sort();
    lines
}
