//! Asking the runners that would not name their tests to do so. It is done through their own
//! variables, so it reaches them behind any script.

use std::path::Path;
use std::sync::LazyLock;

use etcetera::BaseStrategy;
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

/// How the names of the files that runners are asked for begin, after that of `TREEGATE_CHANGED`.
pub(crate) const ASKED_FILES: &str = ".results-";

const PYTEST_SETTINGS: [&str; 6] =
    ["pyproject.toml", "pytest.ini", ".pytest.ini", "pytest.toml", "setup.cfg", "tox.ini"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Asking {
    /// The gates run exactly as they are written.
    #[default]
    Nothing,
    Names,
    /// A failure is expected, and as many tests as possible are to run all the same.
    Everything,
}

impl Asking {
    /// The shell commands, on one line, to run before a gate's `line`. `folders` are where the gate
    /// starts and the root, both in the user's checkout.
    pub fn commands(self, line: &str, folders: [&Path; 2]) -> Option<String> {
        if self == Self::Nothing {
            return None;
        }
        let text_of = |name: &str| folders.map(|it| std::fs::read_to_string(it.join(name)).ok());
        let go_flags = shlex::try_quote(&stored_go_flags()).ok()?.into_owned();
        let mut commands = vec![format!(r#"export GOFLAGS="-test.v "${{GOFLAGS:-{go_flags}}}"#)];
        // The project has its own plans for that file, or has switched it off.
        let settings = PYTEST_SETTINGS.into_iter().flat_map(text_of).flatten();
        if !settings.chain([line.into()]).any(|it| it.replace('-', "").contains("junitxml")) {
            let more =
                if self == Self::Everything { "--continue-on-collection-errors " } else { "" };
            commands.push(format!(
                r#"export PYTEST_ADDOPTS="--junitxml=\"$TREEGATE_CHANGED{ASKED_FILES}pytest.xml\" -o junit_family=xunit1 {more}${{PYTEST_ADDOPTS-}}""#
            ));
        }
        let manifests =
            ["package.json", "pnpm-workspace.yaml"].into_iter().flat_map(text_of).flatten();
        let texts = manifests.chain([line.into()]).collect::<String>();
        let may_start_one = ["jest", "vitest", "react-scripts", "workspaces", "packages:"]
            .iter()
            .any(|it| texts.contains(it));
        // Under its permission model, Node may not read the file.
        if may_start_one && !texts.contains("-permission") {
            let lines = include_str!("asking.cjs").lines().map(str::trim);
            let script: Vec<_> = lines.filter(|it| !it.starts_with("//")).collect();
            commands.push(format!(
                r#"printf %s '{}' > "$TREEGATE_CHANGED.cjs" && export NODE_OPTIONS="--require \"$TREEGATE_CHANGED.cjs\" ${{NODE_OPTIONS-}}""#,
                script.join(" ")
            ));
        }
        Some(commands.join("; "))
    }

    /// A gate's `line`, with the option that has unittest name its tests. That has no variable.
    pub fn in_line(self, line: &str) -> String {
        const COMMAND: &str = " -m unittest";
        // Something else may read the output, or the command may go on in the next line.
        if line.contains(['|', '>', '`', '\\']) || line.contains("$(") {
            return line.into();
        }
        let mut parts = line.split(COMMAND);
        let mut asked = parts.next().unwrap_or_default().to_owned();
        for rest in parts {
            let (action, rest) =
                rest.strip_prefix(" discover").map_or(("", rest), |it| (" discover", it));
            let is_whole = rest.is_empty() || rest.starts_with([' ', ';', '\n']);
            let option = if is_whole && self != Self::Nothing { " -v" } else { "" };
            asked.extend([COMMAND, action, option, rest]);
        }
        asked
    }
}

/// Those that `go env -w` has stored. The variable would hide them.
fn stored_go_flags() -> String {
    let folder = etcetera::base_strategy::choose_native_strategy()
        .ok()
        .map(|it| if cfg!(target_os = "macos") { it.data_dir() } else { it.config_dir() });
    let text = folder.and_then(|it| std::fs::read_to_string(it.join("go/env")).ok());
    let text = text.unwrap_or_default();
    text.lines().find_map(|it| it.strip_prefix("GOFLAGS=")).unwrap_or_default().to_owned()
}

/// Go's `output` without its lines about the tests that went well, which would bury a failure.
pub(crate) fn without_asked_lines(output: &str) -> Option<String> {
    let starts = ["=== RUN ", "=== PAUSE ", "=== CONT ", "=== NAME ", "--- PASS: "];
    let is_asked = |line: &&str| starts.iter().any(|it| line.trim_start().starts_with(it));
    output
        .contains(starts[0])
        .then(|| output.split_inclusive('\n').filter(|it| !is_asked(it)).collect())
}

/// Whether a script starts a runner whose results can be read.
pub(crate) fn names_a_runner(script: &str) -> bool {
    #[allow(clippy::expect_used, reason = "the pattern is constant, and a test uses it")]
    static RUNNER: LazyLock<Regex> = LazyLock::new(|| {
        let runners = concat!(
            r"(?-u)\b(pytest|unittest|manage\.py test|jest|vitest|mocha|nextest|ctest)(\s|$|[;&|'\x22])",
            r"|\b(cargo( \+\S+)?|go) test\b|\bnode\b.* --test\b|\b(mvn|gradle)w?\b.* (test|verify|check)\b"
        );
        Regex::new(runners).expect("a valid pattern")
    });
    let may_run =
        |line: &&str| !["--no-run", "install", "/dev/null"].iter().any(|it| line.contains(it));
    script
        .lines()
        .flat_map(|it| it.split("&&"))
        .filter(may_run)
        .any(|it| RUNNER.is_match(it.as_bytes()))
}
