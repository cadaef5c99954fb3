//! The exit code is the outcome's, whatever happens to standard output and standard error.

use std::process::Stdio;

use crate::fixture::Project;

#[test]
fn a_closed_pipe_or_a_full_disk_changes_no_exit_code() {
    let p = Project::new();
    p.write("../steps.toml", "[[step]]\nid = 'one'\nrun = 'echo loud; false'");
    let closed = || Stdio::from(std::io::pipe().unwrap().1);
    let full = || Stdio::from(std::fs::File::create("/dev/full").unwrap());
    for (args, code) in [
        (&["check", "--gate", "echo loud; false"][..], 4),
        (&["run", "--gate", "false", "--", "touch", "c"], 4),
        (&["run", "--", "false"], 3),
        (&["run", "--gate", "echo loud", "--", "sh", "-c", "echo more >> a"], 0),
        (&["pipeline", "$TMP/steps.toml"], 3),
        (&["run", "--no-such-flag"], 2),
        (&["show", "no-such-run"], p.tg(&["show", "no-such-run"]).code),
    ] {
        for json in [&[][..], &["--json"]] {
            for broken in [&closed as &dyn Fn() -> Stdio, &full] {
                let mut command = p.command("treegate", &[json, args].concat());
                let status = command.stdout(broken()).stderr(broken()).status().unwrap();
                assert_eq!(status.code(), Some(code), "{json:?} {args:?}");
            }
        }
    }
    assert_eq!(p.sh("grep -c more a"), "4");
}

#[test]
fn a_command_whose_output_is_its_result_fails_if_that_cannot_be_written() {
    let p = Project::new();
    p.run(&[], "touch c").is("landed");
    for command in ["diff last", "--json diff last", "log", "completions bash"] {
        let said = p.sh(&format!("treegate {command} 2>&1 > /dev/full || echo $?"));
        assert!(said.contains("No space") && said.ends_with("\n1"), "{command}: {said}");
    }
}
