//! Code that ends the process with success, from inside a library.
//!
//! Where a test is a program of its own, as with CTest, that passes it with no sign in the results. So
//! the gates are also run with each such call that a change adds made to end in failure.

const CALLS: [&str; 2] = ["exit(", "_Exit("];
const EXTENSIONS: &str = "c cc cjs cpp cxx go h hpp java js kt mjs php py rb rs ts";
/// A file with one of these is a program, which has every right to end.
const OF_A_PROGRAM: [&str; 6] = ["#!/", "main(", "__main__", "argv", "argparse", "click"];

/// `new`, with a status of 1 in its new calls. It is `None` if it has no more of them than `old`.
pub(super) fn made_to_fail(old: &str, new: &str) -> Option<String> {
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
