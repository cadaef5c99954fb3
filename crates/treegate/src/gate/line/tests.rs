//! Lines in the real `/bin/sh`, with their checks and without.

use crate::config::Program;
use crate::process;

/// Its exit code and its standard output.
fn run(program: &Program) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    let argv = program.argv();
    let mut command = process::helper(argv[0].to_str().unwrap());
    command
        .args(&argv[1..])
        .current_dir(&folder)
        .env("TREEGATE_CHANGED", folder.path().join(".changed"));
    let output = command.output().unwrap();
    (output.status.code().unwrap_or(-1), String::from_utf8(output.stdout).unwrap())
}

fn plain(line: &str) -> (i32, String) {
    run(&Program::Shell(line.into()))
}

fn watched(line: &str) -> (i32, String) {
    run(&super::watched(&Program::Shell(line.into())))
}

#[test]
fn a_failure_that_the_shell_would_pass_over_ends_the_line() {
    for line in [
        "false\necho went on",
        "false; echo went on",
        "true\n\n# a comment\nfalse # é\necho went on\n",
        "! true\necho went on",
        "! true; ! false",
        "false && true\necho went on",
        "false && true; echo went on",
        "test -e missing && true\necho went on",
        "false\necho \"went on after $?\"",
        "false 2>&1 | tail -20",
        "true | false | cat",
        "false | yes | head -1 > /dev/null",
        "cd . && false 2>&1 | cat && echo went on",
        "false | cat || exit 1",
        "if false | cat; then echo went on; fi",
        "< /dev/null 2>&1 grep é | cat",
        "{ false; echo went on; } | cat",
        "(false | cat) && true",
        "out=$(false | cat); echo went on",
        "out=\"$(false; true)\"",
        "for it in false true; do $it; done",
        "if true; then\n  false\n  echo went on\nfi",
        "case a in a|b) false; echo went on ;; esac",
        "f() { false; echo went on; }\nf",
        "grep b <<END\na | b;\nEND\ngrep c <<-'END' | cat\n\ta\n\tEND\necho went on",
        "grep b <<END\na\nEND\necho went on",
        "trap 'exit 0' EXIT; false; echo went on",
        "set +e; false; set -e; ! true; echo went on",
        "(false; echo went on) || exit 1",
        "f() { false; echo went on; }; f || { echo failed; exit 1; }",
        "test -d . && false; echo went on",
        "for it in . missing; do [ -d $it ] && [ -d . ] && false; done; echo went on",
        "test -e missing && test -d .; echo went on",
        "(set +e; true); false; echo went on",
        "set +e; false; set -o errexit; ! true; echo went on",
        "false\n: '$?'",
        "out=`false | cat`; echo went on",
        "cat missing \\\n | \\\n cat",
    ] {
        assert_eq!(plain(line).0, 0, "{line}");
        let (code, output) = watched(line);
        assert!(code == 1 && !output.contains("went on"), "{line}: {code} {output}");
    }
    assert_eq!(watched("sh -c 'exit 7' | cat").0, 7);
    assert_eq!(watched("! no-such-program | grep -q BAD").0, 127);
}

#[test]
fn a_closed_pipe_and_a_failure_that_the_line_handles_change_nothing() {
    for line in [
        "yes | head -1",
        "{ yes; true; } | head -1",
        "! seq 1000000 | grep -q 1",
        "if seq 1000000 | grep -q 1; then exit 3; fi",
        "seq 1000000 | grep -q 1 && exit 3; true",
        "! grep TODO /dev/null | grep -v allowed",
        "! false | true",
        "test \"$(grep x /dev/null | wc -l)\" -eq 0",
        "test -z \"$(false; echo found)\"",
        "grep x /dev/null | cat || true\necho b",
        "false || echo a\necho b",
        "false; status=$?; echo $status",
        "sh -c 'exit 5'\ntest $? = 5",
        "false && exit 1\ntrue",
        "false && { echo found; exit 1; }\ntrue",
        "[ -e missing ] && echo a; echo b",
        "for it in a b; do\n  [ $it = a ] && echo $it\ndone\necho c",
        "for it in false true; do $it && break; done",
        "f() { false; true; }; if f; then echo a; fi",
        "f() { false; echo cleaned; }; trap f EXIT; true",
        "set +e\nfalse\necho a",
        "set -eu; echo a | cat; echo $0 $#",
        "false & wait; echo a",
        "cat <<END | tr a b\na $((1 + 1)); c | d\nEND\ncat <<A; cat <<B\n1\nA\n2\nB",
        "echo 'a | b; c' \"$(echo d | cat)\" \\; | cat # e | f",
        "x=$((1 | 2)); y=$(echo a)$(echo b | cat); echo $x $y",
        "> file; echo a > file; while read -r it; do echo $it; done < file | cat",
        "if true; then { echo a; } fi; echo b",
        "exec echo a | cat",
        "time true | cat",
        "command -v missing && missing; true",
        "set +o errexit; false; true",
        "false | cat || echo warning > /dev/null\ntrue",
        "(false; true) || exit 0; false",
        "true; kill -9 $$ 2> /dev/null; true",
    ] {
        let before = plain(line);
        let after = watched(line);
        assert_eq!((before.0 == 0, before.1), (after.0 == 0, after.1), "{line}");
    }
}

#[test]
fn a_line_that_cannot_be_read_fails() {
    assert_eq!(watched("true\nif true; then").0, 2);
}

fn random_line(random: &mut fastrand::Rng, depth: u32) -> String {
    const COMMANDS: [&str; 7] =
        ["true", "true", "false", "echo a", "exit 0", "echo $? 2>&1", "test $? = 0"];
    const FORMS: [&str; 15] = [
        "A; B",
        "A\nB",
        "A && B",
        "A || B",
        "A | { cat; B; }",
        "{ ! { A; }; }",
        "( A )",
        "[ -d . ] && A",
        "if A; then B; fi",
        "for i in 1 2; do A; done",
        "x=$( A )",
        "{ trap 'exit 0' EXIT; A; }",
        "while true; do A; break; done",
        "case a in (a) A ;; esac; true",
        "if false; then :; else A; fi 2>&1",
    ];
    if depth == 0 || random.u8(..5) == 0 {
        return COMMANDS[random.usize(..COMMANDS.len())].to_owned();
    }
    let form = FORMS[random.usize(..FORMS.len())];
    let fill =
        |it| if "AB".contains(it) { random_line(random, depth - 1) } else { String::from(it) };
    form.chars().map(fill).collect()
}

#[test]
fn no_line_that_fails_begins_to_pass_and_one_that_passes_does_the_same_work() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut passes = 0;
    for _ in 0..400 {
        let line = random_line(&mut random, 3);
        let after = watched(&line);
        assert_ne!(after.0, 2, "{line}");
        if after.0 == 0 {
            assert_eq!(plain(&line), after, "{line}");
            passes += 1;
        }
    }
    assert!((100..350).contains(&passes), "{passes}");
}
