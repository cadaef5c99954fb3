//! Learning from Gemini's telemetry why its model has stopped.
//!
//! Nothing else tells that a limit or a filter has cut an answer off. The telemetry goes to a file in
//! the scratch folder, without the prompts, and is removed once it has been read.

use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::command::Command;
use super::{Agent, Failure};
use crate::config::Format;
use crate::fs::Dir;

const FILE: &str = "gemini-telemetry.json";
/// The last answer is within so many bytes of the file's end.
const TAIL_BYTES: u64 = 4 << 20;
const SYSTEM_FOLDERS: [&str; 2] = ["/etc/gemini-cli", "/Library/Application Support/GeminiCli"];

pub(crate) struct Telemetry {
    folder: Dir,
}

impl Telemetry {
    /// Makes the `command` write it, if the agent is Gemini. It knows the `scratch` folder as
    /// `seen_scratch`, and works on a copy of the user's `project` folder.
    ///
    /// Telemetry has one destination, so the user's own is left alone. And a sandbox of Gemini's own
    /// may lack the folder, without which it does not start.
    pub fn ask_for(
        agent: &Agent,
        command: &mut Command,
        is_confined: bool,
        project: &Path,
        (scratch, seen_scratch): (&Path, &Path),
    ) -> Option<Self> {
        if agent.definition.output != Some(Format::Gemini) {
            return None;
        }
        let settings = settings(agent, command, project).to_lowercase();
        let has_any = |signs: &[&str]| signs.iter().any(|it| settings.contains(it));
        if has_any(&["\"telemetry\"", "gemini_telemetry", "--telemetry"])
            || !is_confined && has_any(&["\"sandbox\"", "gemini_sandbox", "--sandbox", "\n-s\n"])
        {
            return None;
        }
        let folder = Dir::open(scratch).ok()?;
        folder.remove_all(FILE.as_bytes()).ok()?;
        command.env.extend([
            ("GEMINI_TELEMETRY_ENABLED".into(), "true".into()),
            ("GEMINI_TELEMETRY_TARGET".into(), "local".into()),
            ("GEMINI_TELEMETRY_LOG_PROMPTS".into(), "false".into()),
            ("GEMINI_TELEMETRY_OUTFILE".into(), seen_scratch.join(FILE).into()),
        ]);
        Some(Self { folder })
    }

    /// For an agent that has ended: the failure, if its last answer was cut off.
    pub fn failure(self) -> Option<Failure> {
        let mut file = self.folder.open_file(FILE.as_bytes()).ok()?;
        let _ = self.folder.remove_all(FILE.as_bytes());
        let length = file.metadata().ok()?.len();
        file.seek(SeekFrom::Start(length.saturating_sub(TAIL_BYTES))).ok()?;
        let mut tail = Vec::new();
        file.take(TAIL_BYTES).read_to_end(&mut tail).ok()?;
        let cause = cause_of_cut(&String::from_utf8_lossy(&tail))?;
        Some(Failure::GaveUp(format!("its last answer was cut off by {cause}")))
    }
}

/// All that Gemini may take a setting from, as one text.
fn settings(agent: &Agent, command: &Command, project: &Path) -> String {
    let state = agent.state_folders().unwrap_or_default();
    let above = project.ancestors().map(Path::to_owned).chain(std::env::home_dir());
    let own = above.flat_map(|it| {
        [it.join(".env"), it.join(".gemini/.env"), it.join(".gemini/settings.json")]
    });
    let folders = state.into_iter().chain(SYSTEM_FOLDERS.map(PathBuf::from));
    let shared = folders
        .flat_map(|it| [".env", "settings.json", "system-defaults.json"].map(|name| it.join(name)));
    let moved = ["GEMINI_CLI_SYSTEM_SETTINGS_PATH", "GEMINI_CLI_SYSTEM_DEFAULTS_PATH"];
    let moved = moved.into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let files = own.chain(shared).chain(moved).filter(|it| it.is_file());
    let mut parts: Vec<_> = files.filter_map(|it| std::fs::read_to_string(it).ok()).collect();
    parts.extend(std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned()));
    parts.extend(command.env.iter().map(|(name, _)| name.clone()));
    parts.extend(command.argv.iter().map(|it| it.to_string_lossy().into_owned()));
    parts.join("\n") + "\n"
}

/// The `records` are indented JSON, and the first may lack its beginning.
fn cause_of_cut(records: &str) -> Option<&'static str> {
    let answers = records.rsplit("\n}\n").filter(|it| it.contains("\"gemini_cli.api_response\""));
    let mut answers =
        answers.filter_map(|it| serde_json::from_str::<Value>(&format!("{it}}}")).ok());
    let last = answers.find(|it| it["attributes"]["role"] == "main")?;
    last["attributes"]["finish_reasons"].as_array()?.iter().find_map(|it| match it.as_str()? {
        "length" => Some("a limit on tokens"),
        "content_filter" => Some("a safety filter"),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_last_answer_of_the_main_model_counts() {
        let record = |(role, reason): &(&str, &str)| {
            let event = json!({"event.name": "gemini_cli.api_response", "role": role, "finish_reasons": [reason]});
            format!("{:#}\n", json!({"attributes": event}))
        };
        for (answers, cause) in [
            ([("main", "stop"), ("main", "length")], Some("a limit on tokens")),
            ([("main", "content_filter"), ("utility", "stop")], Some("a safety filter")),
            ([("main", "length"), ("main", "stop")], None),
            ([("main", "stop"), ("subagent", "length")], None),
        ] {
            assert_eq!(cause_of_cut(&answers.iter().map(record).collect::<String>()), cause);
        }
    }
}
