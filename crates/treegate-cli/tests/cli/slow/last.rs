//! `last` is the latest run that a command can act on.

use crate::fixture::{Project, pause};

#[test]
fn a_check_is_passed_over() {
    let p = Project::new();
    let check = || p.tg(&["check", "--gate", "true"]).exits(0);
    p.run(&["--land", "none"], "echo step > c").is("held");
    check();
    assert!(p.sh("treegate diff last").contains("+step"));
    p.tg(&["continue", "last", "--", "touch", "d"]).is("held");
    check();
    p.run(&[], "true").is("unchanged");
    p.tg(&["apply", "last"]).is("landed");
    let checked = check();
    assert_eq!(p.tg(&["show", "last"]).text("/run"), checked.text("/run"));
    p.tg(&["undo", checked.text("/run")]).exits(1).says("was a `treegate check`");
    p.tg(&["undo", "last"]).is("landed");
    assert_eq!(p.sh("git status -s"), "");
}

#[test]
fn each_command_finds_its_own_kind_of_run() {
    let p = Project::new();
    let live = p.detach(&[], &pause("worker"));
    p.run(&["--name", "first"], "touch c").is("landed");
    let failed = p.run(&["--gate", "false"], "touch d").is("gate_failed");
    p.run(&["--name", "second"], "touch e").is("landed");
    p.run(&[], "true").is("unchanged");
    assert_eq!(p.tg(&["drop", "last"]).exits(0).text("/0/run"), failed.text("/run"));
    assert_eq!(p.tg(&["stop", "last"]).exits(0).text("/run"), live);
    p.sh("treegate commit last; treegate commit last");
    assert_eq!(p.sh("git log -2 --format=%s"), "first\nsecond");
    p.tg(&["undo", "last"]).is("landed");
    assert_eq!(p.sh("git status -s"), " D e");
}
