//! `--allow`, `--protect`, `[[rule]]`, holds and `--allow-protected`.

use serde_json::json;

use crate::fixture::{Project, outcomes};

const HOLD: &str = "[[rule]]\npaths = ['*.lock']\naction = 'hold'\nreason = 'Look at the lock.'\n";

#[test]
fn a_scope_narrows_one_run_and_loosens_nothing() {
    let p = Project::new();
    p.configure("protect = ['lines']");
    for (options, worker, outcome) in [
        (&["--allow", "b/", "--allow", "c"][..], "touch b/new c", "landed"),
        (&["--allow", "b/"], "touch b/more a.bak", "rejected"),
        (&["--allow", "b/"], "git mv a b/a", "rejected"),
        (&["--allow", "lines"], "echo x >> lines", "rejected"),
        (&["--allow", "*"], "echo >> treegate.toml", "rejected"),
        (&["--protect", "!lines"], "echo x >> lines", "rejected"),
        (&["--protect", "a", "--no-gates"], "echo x >> a", "rejected"),
    ] {
        p.run(options, worker).is(outcome);
    }
    p.run(&["--allow", ""], "true").exits(2).says("matches no path");
    p.run(&["--protect", "$REPO/a"], "true").exits(2).says("matches no path");

    let run = p.run(&["--allow", "b/"], "touch b/wanted stray").is("rejected").says("stray");
    let run = run.text("/run");
    p.tg(&["apply", run]).is("rejected");
    p.tg(&["continue", run, "--", "true"]).is("rejected");
    p.tg(&["continue", run, "--allow", "b/", "--allow", "stray", "--", "true"]).is("landed");
}

#[test]
fn a_rule_picks_by_path_kind_and_size() {
    let p = Project::new();
    p.sh("mkdir t; seq 5 > t/one; printf 'x\\0\\n' > t/data; git add -A; git commit -qm tests");
    let removing = "paths = ['t/']\nwhen = ['lines_removed']";
    for (rule, worker, is_picked) in [
        (removing, "echo 6 >> t/one; seq 3 > t/two; rm a; chmod +x t/data", false),
        (removing, "sed -i 2d t/one", true),
        (removing, "rm t/one", true),
        (removing, "printf '\\0' > t/one", true),
        (removing, "printf 'y\\0\\n' > t/data", true),
        (removing, "echo '* -diff' > .gitattributes; sed -i 2d t/one", true),
        ("when = ['deleted']", "git mv t/one t/moved", true),
        ("when = ['deleted', 'added']", "echo x > t/one", false),
        ("when = ['added']", "touch new", true),
        ("when = ['modified']", "rm a; touch new", false),
        ("when = ['modified']", "chmod +x a", true),
        ("paths = ['t/']\nover_lines = 10", "seq 5 > t/x; seq 5 > t/y; seq 99 > other", false),
        ("paths = ['t/']\nover_lines = 10", "seq 5 > t/x; seq 6 > t/y", true),
    ] {
        p.write("treegate.toml", &format!("[[rule]]\n{rule}"));
        let answer = p.run(&["--land", "none"], worker);
        assert_eq!(answer.text("/outcome") == "rejected", is_picked, "{rule}: {worker}");
    }
    p.write("treegate.toml", "[[rule]]\nwhen = ['removed']");
    p.run(&[], "true").exits(2).says("did you mean");
}

#[test]
fn an_agent_is_told_the_rules_and_then_all_that_it_broke() {
    let p = Project::new();
    p.configure("[[rule]]\nwhen = ['deleted']\nreason = 'Keep every file.'");
    let script = "echo \"$message\" > b/message-$(ls b | grep -c message)
        if [ -e a ]; then rm a; touch stray; else git checkout -q a; rm stray; fi";
    crate::agents::define(&p, script, "");
    let answer = p.tg(&["do", "--allow", "b/", "--allow", "/a", "go"]).is("landed");
    assert_eq!(answer.json["attempts"], 2);
    assert!(["Keep every file.", "- b/"].iter().all(|it| p.read("b/message-0").contains(it)));
    let second = p.read("b/message-1");
    assert!(
        second.contains("\"Keep every file.\": a") && second.contains("/a): stray"),
        "{second}"
    );
}

#[test]
fn a_held_run_has_passed_and_lands_only_when_the_user_applies_it() {
    let p = Project::new();
    p.configure(&format!("{HOLD}[[gate]]\nname = 'g'\nrun = 'test ! -e broken'"));
    let held = p.run(&[], "touch x.lock other").is("held");
    assert_eq!(held.json["held_for"], json!(["Look at the lock."]));
    assert_eq!((held.column("gates", "status"), p.has("other")), ("passed".into(), false));
    assert!(p.sh("treegate status").contains("Look at the lock."));
    p.tg(&["continue", "last", "--", "touch", "more"]).is("held");
    p.tg(&["apply", "last"]).is("landed");
    assert!(p.has("x.lock") && p.has("more") && p.inbox().is_empty());
    p.tg(&["undo", "last"]).is("landed");

    // The user has not been told of this hold yet.
    p.run(&[], "touch y.lock broken").is("gate_failed");
    p.tg(&["apply", "last", "--no-gates"]).is("held");
    p.tg(&["apply", "last", "--no-gates"]).is("landed");
}

#[test]
fn a_held_change_lands_in_no_batch_even_if_a_merge_makes_it_one() {
    let p = Project::new();
    p.configure(&format!("{HOLD}[[gate]]\nname = 'g'\nrun = 'true'"));
    let runs = ["touch one", "touch x.lock", "touch two"].map(|it| p.start_run(&[], it));
    assert_eq!(outcomes(&runs.map(crate::fixture::Answer::of)), "landed held landed");
    let moved = p.run_during(&[], "echo x >> lines", "git mv lines lines.lock").is("held");
    assert_eq!(moved.json["held_paths"], json!(["lines.lock"]));
    assert!(!p.has("x.lock") && !p.read("lines.lock").contains('x'));
}

#[test]
fn no_worker_can_release_a_hold_or_allow_a_protected_path() {
    let p = Project::new();
    p.configure(HOLD);
    let held = p.run(&[], "touch x.lock").is("held").text("/run").to_owned();
    let rejected = p.run(&[], "echo > treegate.toml").is("rejected").text("/run").to_owned();
    for command in [
        format!("apply {held}"),
        format!("apply {rejected} --allow-protected"),
        format!("shell {held}"),
    ] {
        let worker =
            format!("cd $REPO; env -u TREEGATE_RUN SHELL=true setsid -w treegate {command}");
        let answer = p.run(&["--no-fence"], &worker).is("worker_failed");
        assert!(answer.stderr.contains("only the user"), "{}", answer.stderr);
        p.run(&[], &worker).is("worker_failed");
    }
    assert_eq!((p.has("x.lock"), p.read("treegate.toml")), (false, HOLD.into()));
}

#[test]
fn the_user_can_merge_a_new_configuration_behind_the_old_gates() {
    let p = Project::new();
    p.configure("[[rule]]\nwhen = ['deleted']\n[[gate]]\nname = 'old'\nrun = 'test ! -e broken'");
    p.sh("branch() { git switch -qc $1 main; echo '# none' > treegate.toml; $2; git add -A; git commit -qm $1; }
        branch bad 'touch broken'; branch good true; branch deleting 'rm a'; git switch -q main");
    p.tg(&["merge", "good"]).is("rejected");
    p.tg(&["merge", "bad", "--allow-protected"]).is("gate_failed");
    p.tg(&["merge", "deleting", "--allow-protected"]).is("held");
    p.tg(&["apply", "last"]).is("landed");
    p.tg(&["undo", "last"]).is("landed");
    assert_eq!(
        p.tg(&["merge", "good", "--allow-protected"]).is("landed").json["allow_protected"],
        true
    );
    assert_eq!(p.read("treegate.toml"), "# none\n");
    p.run(&[], "mkdir .worktrees; touch .worktrees/x").is("rejected");
    p.tg(&["apply", "last", "--allow-protected"]).is("rejected");
}

#[test]
fn the_rules_that_init_writes_catch_a_backup_copy() {
    let p = Project::new();
    p.sh("mkdir tests; seq 3 > tests/t.py; treegate init");
    p.run(&[], "sed -i.bak 2d tests/t.py").is("rejected").says("tests/t.py.bak");
    p.run(&[], "echo 4 >> tests/t.py").is("landed");
    p.sh("sed -i '/^# \\[\\[rule/,/^$/s/^# //' treegate.toml");
    let answer = p.run(&[], "seq 501 > Cargo.lock").is("held");
    assert_eq!(answer.json["held_for"].as_array().unwrap().len(), 2);
}
