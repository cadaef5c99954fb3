//! Fixers tidy a step's work before it is merged.

use crate::fixture::Project;

const SHOUT: &str = "[[fixer]]\nname = 'shout'\nrun = 'sed -i s/x/X/ a b/x; touch made'\n";

#[test]
fn edits_to_the_steps_paths_join_the_change_and_are_gated() {
    let p = Project::new();
    p.configure(&format!("{SHOUT}[[gate]]\nname = 'test'\nrun = '! grep x a'"));
    let answer = p.run(&[], "echo x >> a; touch c").is("landed");
    assert_eq!(answer.column("changes", "path"), "a c");
    assert_eq!(
        (answer.text("/fixers/0/name"), answer.text("/fixers/0/changes/0/path")),
        ("shout", "a")
    );
    assert_eq!((p.read("a"), p.read("b/x"), p.has("made")), ("a\nX\n".into(), "x\n".into(), false));
    assert_eq!(p.sh(&format!("git store show {}^2:a", answer.text("/ref"))), "a\nx");
    assert!(p.sh("treegate show last").contains("fixer `shout` changed a"));
    p.tg(&["undo", "last"]).is("landed");
    assert_eq!(p.sh("git status -s"), "");
}

#[test]
fn with_scope_all_every_edit_joins_and_is_vetted() {
    let p = Project::new();
    p.configure(&format!("{SHOUT}scope = 'all'"));
    assert_eq!(
        p.run(&["--land", "none"], "touch c").is("held").column("changes", "path"),
        "b/x c made"
    );
    p.configure(&format!("protect = ['b']\n{SHOUT}scope = 'all'"));
    p.run(&[], "touch c").is("rejected").says("b/x");
}

#[test]
fn none_runs_a_protected_script_that_the_step_has_changed() {
    let p = Project::new();
    p.sh("echo true > fix.sh");
    p.configure("protect = ['fix.sh']\n[[fixer]]\nname = 'fix'\nrun = 'sh fix.sh'");
    let answer = p.run(&[], "touch c; echo 'echo true > fix.sh' > fix.sh").is("rejected");
    assert_eq!(answer.column("fixers", "name"), "");
}

#[test]
fn they_run_in_order_and_a_failure_drops_only_its_own_edits() {
    let p = Project::new();
    p.configure(
        "[[fixer]]\nname = 'one'\nrun = 'xargs -0 sed -i s/0/$TO/ < $TREEGATE_CHANGED'\nenv = { TO = '1' }
        [[fixer]]\nname = 'broken'\nrun = 'echo junk > c; echo syntax error; false'
        [[fixer]]\nname = 'slow'\nrun = 'echo junk > c; sleep 600'\ntimeout = '100ms'
        [[fixer]]\nname = 'other'\nrun = 'echo junk > c'\npaths = ['*.rs']
        [[fixer]]\nname = 'two'\nrun = 'sed -i s/1/2/ ../c'\ndir = 'b'",
    );
    let answer = p.run(&[], "echo 0 > c").is("landed");
    assert_eq!(
        (p.read("c"), answer.column("fixers", "name")),
        ("2\n".into(), "one broken slow two".into())
    );
    assert!(
        answer.text("/warnings/0").contains("syntax error")
            && answer.text("/fixers/2/reason").contains("timed out")
    );
}

#[test]
fn they_run_once_on_any_work_and_may_leave_nothing_to_land() {
    let p = Project::new();
    p.configure(
        "[[fixer]]\nname = 'count'\nrun = 'echo fixed >> c; git checkout -q $TREEGATE_BASE a'",
    );
    p.run(&["--land", "none"], "touch c").is("held");
    p.tg(&["apply", "last"]).is("landed");
    assert_eq!(p.read("c"), "fixed\n");
    p.run(&[], ": > c; false").is("worker_failed");
    p.sh("treegate apply last; echo mine >> lines");
    assert_eq!(p.read("c"), "fixed\n");
    p.run(&[], "echo more >> a").is("unchanged");
    p.run_during(&[], "sed -i 40d lines", "sed -i 1d lines").is("landed");
}

#[test]
fn they_are_confined_and_checked_as_gates_are() {
    let p = Project::new();
    p.configure("[[fixer]]\nname = 'stray'\nrun = 'touch $TMP/home/intruder'");
    assert!(p.run(&[], "touch c").is("landed").text("/warnings/0").contains("`stray`"));
    assert!(!p.has("../home/intruder"));
    p.write("treegate.toml", "[sandbox]\nbackend = 'none'\n[[fixer]]\nname = 'x'\nrun = 'evil'");
    p.run(&[], "touch d").is("error").says("evil");
    p.write("treegate.toml", "[[fixer]]\nname = 'x'\nrun = ''");
    p.run(&[], "touch d").exits(2).says("fixer `x`");
}
