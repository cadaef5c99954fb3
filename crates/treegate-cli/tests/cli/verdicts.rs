//! Verdicts explain themselves: flaky gates, failures of the tip, excerpts and hints.

use crate::fixture::{Answer, Project};

/// How often the gate called `test` has run, by its logs.
fn gate_runs(p: &Project) -> usize {
    p.sh("find .git/treegate/runs -name '*-test.log'").lines().count()
}

#[test]
fn a_gate_that_passes_on_a_retry_is_flaky_and_is_ranked() {
    let p = Project::new();
    let gate = |name, unless| {
        format!(
            "[[gate]]\nname = '{name}'\nretries = 2\ncache = true\nrun = '{unless} || [ -e $TMPDIR/{name} ] || {{ touch $TMPDIR/{name}; echo raced; false; }}'\n"
        )
    };
    p.configure(&(gate("rare", "test ! -e d") + &gate("often", "false") + &gate("never", "true")));
    let answer = p.run(&[], "touch c").is("landed");
    assert_eq!(answer.column("gates", "status"), "passed flaky passed");
    assert_eq!(
        (answer.text("/gates/1/output"), p.read(answer.text("/gates/1/log"))),
        ("raced\n", "raced\n".into())
    );
    let last = p.run(&[], "touch d").is("landed");
    let ranked = p.tg(&["log", "--flaky"]).exits(0).json;
    let row = |name, flaky| serde_json::json!({"name": name, "flaky": flaky, "runs": 2, "last_run": last.text("/run")});
    assert_eq!(ranked, serde_json::json!([row("often", 2), row("rare", 1)]));

    p.configure("[[gate]]\nname = 'test'\nrun = 'false'\nretries = 2");
    p.tg(&["check"]).is("gate_failed");
    assert_eq!(gate_runs(&p), 3);
    p.configure(
        "[[gate]]\nname = 'test'\nrun = '[ -e done ] || echo edit > a; touch done'\nretries = 2",
    );
    p.tg(&["check"]).is("gate_failed");
}

const NO_BAD: &str = "[[gate]]\nname = 'test'\nrun = 'echo took 0.$$s; ! grep bad a lines'\n";

#[test]
fn a_line_that_the_user_has_half_typed_is_not_the_workers_to_mend() {
    let p = Project::new();
    p.configure(NO_BAD);
    p.sh("echo bad >> lines");
    let answer =
        p.run(&["--retries", "2"], "touch c").is("gate_failed").says("uncommitted files: lines");
    let apply = format!("treegate apply {}", answer.text("/run"));
    assert_eq!(
        (&answer.json["attempts"], &answer.json["gates"][0]["fails_without_change"]),
        (&1.into(), &true.into())
    );
    let shown = p.sh("treegate show last");
    assert!(shown.contains(&apply) && !shown.contains("--no-gates"), "{shown}");

    // Here the worker has a failure of its own too.
    let worker =
        "if [ -n \"$TREEGATE_FEEDBACK\" ]; then git checkout a; touch d; else echo bad >> a; fi";
    assert_eq!(p.run(&["--retries", "3"], worker).is("gate_failed").json["attempts"], 2);
    p.sh(&format!("git checkout lines; {apply}; test -e c"));
}

#[test]
fn a_known_failure_of_the_tip_spares_a_gate_run_and_blame_can_be_switched_off() {
    let p = Project::new();
    p.configure(NO_BAD);
    p.sh("echo bad >> lines");
    let blame =
        |answer: Answer| answer.is("gate_failed").json["gates"][0]["fails_without_change"].clone();
    assert_eq!(blame(p.run(&[], "touch c")), true);
    assert_eq!(gate_runs(&p), 2);
    assert_eq!(blame(p.run(&[], "touch d")), true);
    assert_eq!(gate_runs(&p), 3);
    p.configure(&format!("{NO_BAD}blame = false"));
    assert!(blame(p.run(&["--retries", "1"], "touch e")).is_null());
    assert_eq!(gate_runs(&p), 5);
}

#[test]
fn keep_going_lets_one_retry_mend_every_gate() {
    let p = Project::new();
    p.configure(
        "[[gate]]\nname = 'lint'\nrun = '! grep untidy a'\n[[gate]]\nname = 'deep'\nrun = 'true'\nneeds = ['lint']
        [[gate]]\nname = 'test'\nrun = '! grep wrong a'",
    );
    let worker = "if [ -z \"$TREEGATE_FEEDBACK\" ]; then printf 'untidy\\nwrong\\n' >> a; else
        for word in untidy wrong; do if grep -qx $word $TREEGATE_FEEDBACK; then sed -i s/$word/fine/ a; fi; done; fi";
    assert_eq!(
        p.run(&[], worker).is("gate_failed").column("gates", "status"),
        "failed skipped skipped"
    );
    let answer = p.run(&["--keep-going"], worker).is("gate_failed").says("`lint`").says("`test`");
    assert_eq!(answer.column("gates", "status"), "failed skipped failed");
    p.run(&["--retries", "1"], worker).is("gate_failed");
    p.run(&["--retries", "1", "--keep-going"], worker).is("landed");
}

/// The files in `logs/` are the real output of these tools.
#[test]
fn the_excerpt_and_the_feedback_hold_the_failing_assertion() {
    let p = Project::new();
    for (tool, assertion) in [
        ("cargo-test", "  left: 4712\n right: 4711"),
        ("cargo-build", "expected an array with a size of 4711"),
        ("pytest", ">       assert total() == 4711\nE       assert 4712 == 4711"),
        ("go-test", "shop_test.go:250: expected 4711, got 4712"),
        ("jest", "Expected: 4711\n    Received: 4712"),
        ("tsc", "src/cart.ts(1,14): error TS2322"),
    ] {
        let log = format!("{}/tests/cli/logs/{tool}.txt", env!("CARGO_MANIFEST_DIR"));
        let worker = format!(
            "cp {log} c; [ -z \"$TREEGATE_FEEDBACK\" ] || cp $TREEGATE_FEEDBACK $TMP/feedback"
        );
        let answer = p.run(&["--retries", "1", "--gate", "! cat c"], &worker).is("gate_failed");
        let (excerpt, whole) = (answer.text("/gates/0/output"), p.read(&log));
        assert!(excerpt.contains(assertion) && excerpt.len() <= 2000, "{tool}:\n{excerpt}");
        assert!(
            excerpt.trim_end().ends_with(whole.trim_end().lines().last().unwrap()),
            "{tool}:\n{excerpt}"
        );
        let feedback = p.read("../feedback");
        let named =
            feedback.split_once("All of its output is in ").unwrap().1.lines().next().unwrap();
        assert!(feedback.contains(excerpt) && p.read(named) == whole, "{tool}:\n{feedback}");
    }
}

#[test]
fn a_failure_that_the_sandbox_explains_names_the_setting() {
    let mut p = Project::new();
    if !p.has_bubblewrap() {
        return;
    }
    p.set("DATABASE_URL", "secret");
    p.sh("echo x > .env; touch ~/'my data'");
    let elsewhere = tempfile::NamedTempFile::new_in("/tmp").unwrap();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    for (gate, setting) in [
        (
            &*format!(
                "perl -MIO::Socket::INET -e 'IO::Socket::INET->new(\"{address}\") or die $!'"
            ),
            "`host_ports`",
        ),
        ("echo Could not resolve host; false", "`network = true`"),
        ("cat ../home/'my data'", "my data"),
        ("touch ~/x", "`writable`"),
        (": ${DATABASE_URL:?}", "pass_env = [\"DATABASE_URL\"]"),
        ("cat .env", ".worktreeinclude"),
        (&format!("cat {}", elsewhere.path().display()), "`readable = [\"/tmp/"),
    ] {
        let answer = p.tg(&["check", "--gate", gate]).is("gate_failed");
        assert!(answer.text("/gates/0/hint").contains(setting), "{gate}: {answer:?}");
    }
    assert!(p.tg(&["check", "--gate", "cat missing"]).json["gates"][0]["hint"].is_null());
}

#[test]
fn a_gate_is_said_to_pass_without_the_change_only_if_it_still_does() {
    for more in ["", "cache = true"] {
        let p = Project::new();
        p.configure(&format!("[sandbox]\nbackend = 'none'\n[[gate]]\nname = 'g'\nrun = '! cat $TMP/outage bad 2> /dev/null | grep .'\n{more}"));
        let fails_on_tip = |worker| {
            p.run(&[], worker).is("gate_failed").json["gates"][0]["fails_without_change"].clone()
        };
        p.sh("touch $TMP/outage");
        p.run(&[], "touch bad").is("landed");
        p.sh("git add -A; git commit -qm landed; treegate check; echo down > $TMP/outage");
        assert_eq!(fails_on_tip("touch c"), true);
        p.sh(": > $TMP/outage");
        assert_eq!(fails_on_tip("echo wrong > bad"), false);
    }
}
