//! Signals, stray processes, and the environment that treegate is started in.

use rustix::process::Signal;

use crate::fixture::{Answer, Project, eventually, is_running, signal};

/// A length of sleep that no other process has in its command line.
fn mark(number: u32) -> String {
    format!("{}.{number}25", 100_000 + std::process::id())
}

#[test]
fn started_from_a_hook_it_leaves_the_index_alone_and_passes_no_git_variable_on() {
    let mut p = Project::new();
    let before = p.sh("cksum .git/index .git/config");
    p.set("GIT_DIR", "$REPO/.git");
    p.set("GIT_INDEX_FILE", "$REPO/.git/index");
    let clean = r#"test -z "$GIT_DIR$GIT_INDEX_FILE""#;
    p.run(&["--no-fence", "--gate", clean], &format!("{clean}; touch c; git add c")).is("landed");
    assert_eq!(p.sh("cksum .git/index .git/config"), before);
}

#[test]
fn a_setsid_child_that_holds_stdout_ends_with_the_step() {
    let p = Project::new();
    for (number, options) in [&[][..], &["--no-fence"]].into_iter().enumerate() {
        let mark = mark(number as u32);
        p.run(options, &format!("(trap '' TERM; setsid sleep {mark} &); echo more >> a"))
            .is("landed");
        assert!(!is_running(&mark));
    }
}

#[test]
fn a_worker_that_times_out_or_is_missing_has_failed() {
    let p = Project::new();
    let answer = p
        .run(&["--timeout", "2s"], &format!("echo half > c; sleep {}", mark(2)))
        .is("worker_failed")
        .says("timed out");
    assert_eq!((p.kept(&answer, "c"), is_running(&mark(2))), ("half".into(), false));
    p.tg(&["run", "--", "no-such-program"]).is("worker_failed").says("no-such-program");
}

#[test]
fn a_signal_stops_the_step_and_keeps_its_work() {
    for (sent, code, in_gate) in
        [(Signal::INT, 130, false), (Signal::TERM, 143, false), (Signal::INT, 130, true)]
    {
        let p = Project::new();
        let wait = format!("touch $TMP/started; sleep {}", mark(3));
        let child = match in_gate {
            true => p.start_run(&["--sandbox", "none", "--gate", &wait], "echo half > c"),
            false => p.start_run(&[], &format!("echo half > c; {wait}")),
        };
        p.wait_for("started");
        signal(&child, sent);
        let answer = Answer::of(child).exits(code);
        assert_eq!((answer.text("/outcome"), &*p.kept(&answer, "c")), ("interrupted", "half"));
        assert!(!p.has("c") && !is_running(&mark(3)));
    }
}

#[test]
fn a_killed_run_is_interrupted_with_its_work_saved_and_no_process_left() {
    let p = Project::new();
    // Without a subreaper, only treegate itself can find a process that has left its group.
    let leave = if crate::fixture::PORTABLE { "" } else { "setsid" };
    let child = p.start_run(
        &[],
        &format!("echo half > c; {leave} sleep {0} & touch $TMP/started; sleep {0}", mark(4)),
    );
    p.wait_for("started");
    assert_eq!(p.tg(&["show", "last"]).text("/outcome"), "running");
    signal(&child, Signal::KILL);
    Answer::of(child);
    eventually("the processes to end", || !is_running(&mark(4)));
    let shown = p.tg(&["show", "last"]).exits(0);
    assert_eq!((shown.text("/outcome"), &*p.kept(&shown, "c")), ("interrupted", "half"));
    p.run(&[], "test ! -e c").is("unchanged");
    p.tg(&["apply", shown.text("/run")]).is("landed");
}

#[test]
fn a_process_that_hides_and_keeps_the_output_open_does_not_hold_a_gate_up() {
    let p = Project::new();
    let hide = "env -i $(command -v setsid) /bin/sh -c ': > $TMP/hidden; while [ -e $TMP/hidden ]; do /bin/sleep 0.1; done' &
        until [ -e $TMP/hidden ]; do sleep 0.02; done; echo last";
    let answer = p.run(&["--sandbox", "none", "--gate", hide], "touch c").is("landed");
    assert_eq!(answer.text("/gates/0/output"), "last\n");
}

#[test]
fn no_repository_and_no_commit_are_named() {
    let p = Project::empty_in(&std::env::temp_dir());
    p.run(&[], "true").is("error").says("not a git repository");
    p.sh("git init -q");
    p.run(&[], "true").is("error").says("no commit yet");
    p.tg(&["run", "--wrong"]).exits(2).says("--wrong");
}

#[test]
fn a_killed_runs_work_is_found_after_the_repository_has_moved() {
    let mut p = Project::new();
    let child = p.start_run(&[], "echo half > c; touch $TMP/started; sleep 600");
    p.wait_for("started");
    signal(&child, Signal::KILL);
    Answer::of(child);
    p.sh("mv $REPO $TMP/moved");
    p.repo = p.tmp.join("moved");
    assert_eq!(p.kept(&p.tg(&["show", "last"]), "c"), "half");
}

#[test]
fn under_nohup_a_hangup_stops_nothing() {
    let p = Project::new();
    let worker = format!("touch c; {}", crate::fixture::pause("worker"));
    let child = p
        .command("nohup", &["treegate", "--json", "run", "--", "sh", "-c", &worker])
        .spawn()
        .unwrap();
    p.wait_for("worker.waiting");
    signal(&child, Signal::HUP);
    p.sh("rm $TMP/worker.waiting");
    Answer::of(child).is("landed");
}
