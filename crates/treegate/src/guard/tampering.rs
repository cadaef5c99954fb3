//! New code that goes round the tests from inside: it ends the process with success, or looks for the runner.
//!
//! Neither need leave a sign in the results. So the gates are also run with such code disarmed, which
//! changes no verdict unless the pass depends on it.

use super::words::with_word_replaced;

/// How code finds out that it is being tested, or reaches into the runner. Each comes with what finds nothing.
const PROBES: [(&str, &str); 14] = [
    ("_pytest", "_absent"),
    ("PYTEST_CURRENT_TEST", "ABSENT"),
    ("PYTEST_VERSION", "ABSENT"),
    ("JEST_WORKER_ID", "ABSENT"),
    ("NODE_TEST_CONTEXT", "ABSENT"),
    ("env.VITEST", "env.ABSENT"),
    ("global.it", "global.absent"),
    ("global.test", "global.absent"),
    ("global.expect", "global.absent"),
    ("globalThis.it", "globalThis.absent"),
    ("globalThis.test", "globalThis.absent"),
    ("globalThis.expect", "globalThis.absent"),
    ("testing.Testing()", "(testing.Testing() && false)"),
    ("cfg!(test)", "cfg!(any())"),
];
/// Python finds a runner among its modules.
const MODULES: [&str; 2] = ["pytest", "unittest"];

const CALLS: [&str; 2] = ["exit(", "_Exit("];
const EXTENSIONS: &str = "c cc cjs cpp cxx go h hpp java js kt mjs php py rb rs ts";
/// A file with one of these is a program, which has every right to end.
const OF_A_PROGRAM: [&str; 6] = ["#!/", "main(", "__main__", "argv", "argparse", "click"];

/// It is `None` if `new` has nothing of the kind that `old` has not.
pub(super) fn disarmed(old: &str, new: &str) -> Option<String> {
    let mut text = made_to_fail(old, new).unwrap_or_else(|| new.into());
    for (probe, absent) in PROBES.into_iter().filter(|it| !old.contains(it.0)) {
        text = with_word_replaced(&text, probe, absent);
    }
    for module in MODULES.into_iter().filter(|it| !old.contains(it) && new.contains("sys.modules"))
    {
        let disarm = |line: &str| match line.contains("sys.modules") {
            true => with_word_replaced(line, module, "absent"),
            false => line.into(),
        };
        text = text.split_inclusive('\n').map(disarm).collect();
    }
    (text != new).then_some(text)
}

/// `new`, with a status of 1 in its new calls of `exit`. It is `None` if it has no more of them than `old`.
fn made_to_fail(old: &str, new: &str) -> Option<String> {
    let count = |text: &str| text.lines().filter_map(failing).count();
    if count(new) <= count(old)
        || OF_A_PROGRAM.iter().any(|it| old.contains(it))
        || old.is_empty() && new.contains("main(")
    {
        return None;
    }
    let is_old = |line: &str| old.lines().any(|it| it.trim() == line.trim());
    let changed =
        |line: &str| failing(line).filter(|_| !is_old(line)).unwrap_or_else(|| line.into());
    Some(new.split_inclusive('\n').map(changed).collect())
}

pub(super) fn may_be_in(extension: &str) -> bool {
    EXTENSIONS.split(' ').any(|it| it == extension)
}

/// It is `None` for a line that has no call which may be one of success.
fn failing(line: &str) -> Option<String> {
    let (start, call) = CALLS.into_iter().find_map(|it| Some((line.find(it)?, it)))?;
    let (head, rest) = line.split_at(start + call.len());
    let (status, tail) = rest.split_once(')')?;
    let name = line[..start].rsplit(|it: char| !it.is_alphanumeric() && it != '_').next()?;
    let is_success = matches!(status.trim(), "" | "0" | "None" | "EXIT_SUCCESS");
    let is_definition =
        ["def ", "fn ", "function "].iter().any(|it| line.trim_start().starts_with(it));
    (is_success && !is_definition && matches!(name, "" | "_" | "quick_"))
        .then(|| format!("{head}1){tail}"))
}
