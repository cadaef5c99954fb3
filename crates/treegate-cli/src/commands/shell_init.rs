//! `treegate shell-init`

use treegate::Worktree;

use crate::failure::Done;
use crate::session::Session;

/// The program cannot change its shell's folder, so it leaves a port and a path in this file.
const FILE_VARIABLE: &str = "TREEGATE_CD_FILE";

const POSIX: &str = r#"treegate() {
  local file code port dir
  file=$(mktemp) || return
  code=0
  TREEGATE_CD_FILE=$file command treegate "$@" || code=$?
  if { IFS= read -r port && IFS= read -r dir; } < "$file" && builtin cd -- "$dir"; then
    if [ -n "$port" ]; then export TREEGATE_PORT="$port"; else unset TREEGATE_PORT; fi
  fi
  command rm -f -- "$file"
  return "$code"
}
"#;

const FISH: &str = r#"function treegate
    set -l file (mktemp); or return
    TREEGATE_CD_FILE=$file command treegate $argv
    set -l code $status
    set -l lines (command cat -- $file)
    command rm -f -- $file
    if set -q lines[2]; and cd $lines[2]
        if test -n "$lines[1]"; set -gx TREEGATE_PORT $lines[1]; else; set -e TREEGATE_PORT; end
    end
    return $code
end
"#;

#[derive(clap::Args)]
#[command(
    after_help = "Add to the shell's start-up file:\n  bash, zsh:  eval \"$(treegate shell-init bash)\"\n  fish:       treegate shell-init fish | source"
)]
pub struct Args {
    /// The shell to write it for
    #[arg(value_parser = ["bash", "zsh", "fish"])]
    shell: String,
}

pub fn run(args: Args, session: &Session) -> Done {
    let script = if args.shell == "fish" { FISH } else { POSIX };
    session.print(&serde_json::json!({"script": script}), || script.to_owned())
}

/// Asks the shell function to go to `worktree`. `false` if there is none to ask.
pub fn change_folder(worktree: &Worktree) -> std::io::Result<bool> {
    // A worker inherits the variable, but not the right to move its user's shell.
    let Some(file) =
        std::env::var_os(FILE_VARIABLE).filter(|_| std::env::var_os("TREEGATE_RUN").is_none())
    else {
        return Ok(false);
    };
    let port = worktree.port().map(|port| port.to_string()).unwrap_or_default();
    std::fs::write(
        file,
        [port.as_bytes(), b"\n", worktree.path().as_os_str().as_encoded_bytes(), b"\n"].concat(),
    )
    .map(|()| true)
}
