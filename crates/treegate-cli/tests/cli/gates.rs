//! Gates: what they judge, how they fail, and how they teach.

use crate::fixture::Project;

#[test]
fn gates_run_in_order_and_stop_at_the_first_failure() {
    let p = Project::new();
    p.configure("[[gate]]\nname = '--help'\nrun = ['test', '-f', 'a']");
    let before = p.state();
    let answer =
        p.run(&["--gate", "--version", "--gate", "true"], "echo more >> a").is("gate_failed");
    assert_eq!(answer.column("gates", "status"), "passed failed skipped");
    assert_eq!((p.state(), p.kept(&answer, "a")), (before, "a\nmore".into()));
}

#[test]
fn what_only_the_workers_slot_has_buys_no_pass() {
    let p = Project::new();
    p.write("node_modules/runner", "exit 1");
    p.run(&["--gate", "test -f ok.log"], "touch ok.log c").is("gate_failed");
    for worker in
        ["echo 'exit 0' > node_modules/runner; touch c", "grep 1 node_modules/runner; touch c"]
    {
        p.run(&["--gate", "sh node_modules/runner"], worker).is("gate_failed");
    }
    assert_eq!(p.read("node_modules/runner"), "exit 1");
}

#[test]
fn a_step_cannot_change_its_gates_or_protected_paths() {
    let p = Project::new();
    p.configure("protect = ['tests/**']\n[[gate]]\nname = 'test'\nrun = 'test ! -e bad'");
    p.run(&[], "sed -i 's/test !.*/true/' treegate.toml; touch bad").is("rejected");
    p.run(&[], "mkdir tests; touch tests/new").is("rejected").says("tests/new");
    p.run_during(&[], "echo end >> lines", "mkdir tests; git mv lines tests/lines").is("rejected");
}

#[test]
fn what_a_gate_writes_is_discarded_and_what_it_alters_fails_it() {
    let p = Project::new();
    p.run(&["--gate", "echo x > report.xml; touch a lines"], "echo 1 >> a").is("landed");
    p.run(&["--gate", "test ! -e report.xml"], "echo 2 >> a").is("landed");
    assert!(!p.has("report.xml"));
    for (gate, file) in [
        ("echo a > a", ": a"),
        ("sed -i s/x/y/ b/x", "b/x"),
        ("rm lines", "lines"),
        ("chmod +x lines", "lines"),
    ] {
        p.run(&["--gate", gate], "echo 3 >> a").is("gate_failed").says(file);
    }
}

#[test]
fn a_gate_that_cannot_run_or_times_out_has_failed() {
    let p = Project::new();
    p.configure("[[gate]]\nname = 'missing'\nrun = ['no-such-program']\n[[gate]]\nname = 'slow'\nrun = 'echo so far; sleep 600'\ntimeout = '2s'");
    p.run(&["--only", "missing"], "touch c").is("gate_failed");
    let slow = p.run(&["--only", "slow"], "touch c").is("gate_failed");
    assert_eq!(
        (slow.text("/gates/0/status"), slow.text("/gates/0/output")),
        ("timed_out", "so far\n")
    );
    p.run(&["--only", "slwo"], "touch c").exits(2).says("did you mean `slow`");
}

#[test]
fn long_output_is_whole_in_the_log_and_short_in_the_report() {
    let p = Project::new();
    let answer = p
        .run(&["--gate", "seq 1000000; echo last > /dev/stderr; false"], "touch c")
        .is("gate_failed");
    let output = answer.text("/gates/0/output");
    assert!(
        output.len() <= 2000 && output.starts_with("1\n2\n") && output.ends_with("1000000\nlast\n")
    );
    assert_eq!(p.sh(&format!("wc -l < {}", answer.text("/gates/0/log"))), "1000001");
}

#[test]
fn the_full_definition_of_a_gate() {
    let p = Project::new();
    p.configure(
        "[[gate]]\nname = 'test'\nrun = 'test -f built && test \"$MODE\" = ci && grep -x x x'\nneeds = ['build', 'lint']\ndir = 'b'\nenv = { MODE = 'ci' }
        [[gate]]\nname = 'build'\nrun = 'touch b/built'
        [[gate]]\nname = 'lint'\nrun = 'echo fixed > b/x; false'\nseverity = 'warning'
        [[gate]]\nname = 'docs'\nrun = 'false'\npaths = ['docs/']",
    );
    let answer = p.run(&[], "touch c").is("landed");
    assert_eq!(answer.column("gates", "name"), "build lint test docs");
    assert_eq!(answer.column("gates", "status"), "passed failed passed skipped");
    p.run(&[], "mkdir docs; touch docs/page").is("gate_failed").says("docs");
    let only = p.run(&["--only", "test"], "mkdir docs; touch docs/page").is("landed");
    assert_eq!(only.column("gates", "status"), "passed failed passed skipped");
    p.tg(&["check"]).is("gate_failed");
    p.tg(&["check", "--only", "build"]).exits(0);
}

#[test]
fn a_pass_is_cached_only_for_the_same_tree_and_definition() {
    let mut p = Project::new();
    p.write(".worktreeinclude", ".env");
    p.configure("[[gate]]\nname = 'cached'\nrun = 'true'\ncache = true\n[[gate]]\nname = 'plain'\nrun = 'true'");
    let statuses = |p: &Project, options: &[&str]| {
        p.tg(&[&["check"], options].concat()).exits(0).column("gates", "status")
    };
    assert_eq!([statuses(&p, &[]), statuses(&p, &[])], ["passed passed", "cached passed"]);
    for change in ["echo more >> a", "chmod +x a", "echo secret > .env"] {
        p.sh(change);
        assert_eq!(statuses(&p, &[]), "passed passed", "{change}");
    }
    assert_eq!(statuses(&p, &["--sandbox", "none"]), "passed passed");
    p.set("LANG", "C");
    assert_eq!(statuses(&p, &[]), "passed passed");
}

#[test]
fn a_retry_goes_on_from_the_workers_own_work_with_the_gates_output() {
    let p = Project::new();
    let options =
        ["--retries", "2", "--gate", "test -f second || { ls; echo lacks the second; false; }"];
    let answer = p.run(&options, r#"if [ -n "$TREEGATE_FEEDBACK" ]; then test -f first; cp "$TREEGATE_FEEDBACK" second; else touch first; fi"#).is("landed");
    assert!(p.has("first") && p.read("second").contains("lacks the second\n"));
    assert_eq!(answer.json["attempts"], 2);
    assert_eq!(
        p.tg(&["show", "last"]).column("events", "event").matches("gate_finished").count(),
        2
    );
    // A silent gate that fails on a clean tip may be just what the step is to bring about.
    p.sh("git add -A; git commit -qm second");
    assert_eq!(
        p.run(&["--retries", "1", "--gate", "false"], "echo x >> a").is("gate_failed").json["attempts"],
        2
    );
    p.run(&["--require-changes"], "true").is("worker_failed");
}

#[test]
fn a_worker_that_leaves_the_markers_starts_afresh_and_its_first_attempt_is_kept() {
    let p = Project::new();
    let worker =
        r#"echo step >> a; if [ -n "$TREEGATE_FEEDBACK" ]; then exit; fi; touch first-try"#;
    let answer = p.run_during(&["--retries", "2"], worker, "echo user >> a").is("landed");
    assert_eq!((p.read("a"), p.has("first-try")), ("a\nuser\nstep\n".into(), false));
    p.sh(&format!("git store show {}^2:first-try", answer.text("/ref")));
}

#[test]
fn workers_and_gates_are_told_of_the_run() {
    let p = Project::new();
    let show = r#"echo $TREEGATE_RUN $TREEGATE_STEP $TREEGATE_ORIGINAL_HEAD; test "$TREEGATE_WORKTREE" = "$PWD""#;
    let answer = p.run(&["--name", "fix", "--gate", show], &format!("({show}) > c")).is("landed");
    let expected = format!("{} fix {}\n", answer.text("/run"), answer.text("/original_head"));
    assert_eq!([&p.read("c"), answer.text("/gates/0/output")], [&expected, &expected]);
}

#[test]
fn check_suits_a_pre_push_hook() {
    let p = Project::new();
    p.configure("[[gate]]\nname = 'test'\nrun = 'test ! -e bad'");
    p.sh("git init -q --bare $TMP/remote; printf '#!/bin/sh\\nexec treegate check\\n' > .git/hooks/pre-push; chmod +x .git/hooks/pre-push
        git push -q $TMP/remote main; touch bad; git add bad; git commit -qm bad
        if git push -q $TMP/remote main; then exit 1; fi");
}

#[test]
fn a_second_attempt_on_the_same_tree_runs_the_gates_that_a_failed_one_needs() {
    let p = Project::new();
    let gates = ["--retries", "1", "--gate", "cp a built.log", "--gate", "! grep -s bad built.log"];
    p.run(&gates, "echo bad > a").is("gate_failed");
}
