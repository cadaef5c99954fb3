//! A gate's shell line, made to fail when any of its commands does.
//!
//! `set -e` and `pipefail` will not do. The first passes over `! grep` and `a && b`. The second
//! turns `! git diff | grep -q BAD` into a pass, and `yes | cmd` into a failure. So the line runs
//! as it is written, with calls added that watch its commands (`checks`). These note a failure in a
//! file, and an outer shell reads that. They can therefore only turn a pass into a failure.

mod checks;
mod idioms;
mod source;
#[cfg(test)]
mod tests;

use std::path::Path;

use crate::config::{Gate, Program};
use crate::results::Asking;

/// The functions that the added calls use.
const FUNCTIONS: &str = include_str!("functions.sh");

/// It is given the line. Its trap lets the line's own traps finish when both are told to end.
const OUTER_SHELL: &str = r#"trap 'exit 143' TERM
: > "$TREEGATE_CHANGED.failed"
/bin/sh -c -- "$1" || exit
if read -r status < "$TREEGATE_CHANGED.failed"; then exit "$status"; fi"#;

const REFUSAL: &str = r#"printf 'treegate cannot read the shell line of this gate: %s\n' "$1" >&2
echo 'Mend it, or move it to a script that the gate runs.' >&2
exit 2"#;

impl Gate {
    /// The command that is really run for it. `checkout` is the root of the user's.
    pub(super) fn watched(&self, asking: Asking, checkout: &Path) -> Program {
        // The gate says itself where its results are.
        let asking = if self.results.is_some() { Asking::Nothing } else { asking };
        let program = match &self.run {
            Program::Shell(line) => watched(&Program::Shell(asking.in_line(line))),
            words => words.clone(),
        };
        match (asking.commands(&self.run.text(), [&checkout.join(&self.dir), checkout]), program) {
            (None, program) => program,
            (Some(first), Program::Shell(line)) => Program::Shell(format!("{first}; {line}")),
            (Some(first), Program::Words(words)) => {
                let shell =
                    ["/bin/sh", "-c", &format!(r#"{first}; exec "$0" "$@""#)].map(String::from);
                Program::Words(shell.into_iter().chain(words).collect())
            }
        }
    }
}

fn watched(program: &Program) -> Program {
    let Program::Shell(line) = program else { return program.clone() };
    let shell = |script: &str, argument: &str| {
        Program::Words(["/bin/sh", "-c", script, "/bin/sh", argument].map(String::from).into())
    };
    match checks::added_to(line) {
        Ok(checked) if checked == *line => program.clone(),
        Ok(checked) => shell(OUTER_SHELL, &format!("{}; {checked}", on_one_line(FUNCTIONS))),
        Err(reason) => shell(REFUSAL, &reason),
    }
}

/// The shell's messages then have the numbers of the gate's own lines.
fn on_one_line(script: &str) -> String {
    let lines = script.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'));
    lines.collect::<Vec<_>>().join("; ").replace("{;", "{")
}
