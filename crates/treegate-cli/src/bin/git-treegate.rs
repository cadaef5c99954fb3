//! Makes `git treegate ...` work, by becoming the `treegate` that is installed beside it.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let beside = std::env::current_exe().map(|own| own.with_file_name("treegate"));
    #[allow(clippy::disallowed_methods, reason = "this starts nothing but treegate itself")]
    let error =
        Command::new(beside.unwrap_or("treegate".into())).args(std::env::args_os().skip(1)).exec();
    let _ = writeln!(std::io::stderr(), "error: cannot start treegate: {error}");
    ExitCode::FAILURE
}
