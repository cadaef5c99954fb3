//! The queue, across processes.

use std::process::Child;

use rustix::process::Signal;

use crate::fixture::{Answer, HOLD, Project, eventually, outcomes, pause, signal, wait_for_stop};

/// Queues `workers` in order behind a run that holds the only gate slot, then lets them go.
/// Each gate run adds the names of its `f*` files to `$TMP/trees`.
fn queued(p: &Project, settings: &str, judge: &str, workers: &[&str]) -> Vec<Answer> {
    let gate = format!(
        "if [ ! -e $TMP/trees ]; then {}; fi; echo f* >> $TMP/trees; {judge}",
        pause("gate")
    );
    p.configure(&format!("[sandbox]\nbackend = 'none'\n[queue]\ndepth = 1\n{settings}\n[[gate]]\nname = 'test'\nrun = '{gate}'"));
    let mut children = Vec::new();
    for worker in workers {
        children.push(p.start_run(&[], worker));
        p.wait_for_queue(children.len());
    }
    p.wait_for("gate.waiting");
    p.sh("rm $TMP/gate.waiting");
    children.into_iter().map(Answer::of).collect()
}

const FOUR: [&str; 4] = ["touch f0", "touch f1", "touch f2", "touch f3"];

#[test]
fn waiting_changes_share_one_gate_run_unless_batching_is_off() {
    for (settings, trees) in
        [("", "f0\nf0 f1 f2 f3"), ("batch = false", "f0\nf0 f1\nf0 f1 f2\nf0 f1 f2 f3")]
    {
        let p = Project::new();
        let answers = queued(&p, settings, "true", &FOUR);
        assert_eq!(
            (outcomes(&answers), p.sh("cat $TMP/trees")),
            ("landed landed landed landed".into(), trees.into())
        );
        assert_eq!(answers[2].column("gates", "status"), "passed");
        p.tg(&["undo", answers[2].text("/run")]).is("landed");
        assert_eq!(p.sh("echo f*"), "f0 f1 f3");
    }
}

#[test]
fn a_bad_or_conflicting_change_in_a_batch_stops_only_itself() {
    let p = Project::new();
    let workers = [
        "touch f0",
        "echo 1 > a; touch f1",
        "touch f2",
        "echo 3 > a; touch f3",
        "echo 4 > lines; touch f2",
        "echo 5 > lines; touch f5",
    ];
    let answers = queued(&p, "", "test ! -e f2", &workers);
    assert_eq!(outcomes(&answers), "landed landed gate_failed conflict gate_failed landed");
    assert_eq!(p.sh("echo f*; cat a lines"), "f0 f1 f5\n1\n5");
    assert!(answers[2].json["clashes_with"].is_null());
}

#[test]
fn of_two_changes_that_each_pass_alone_one_lands_and_the_other_is_told_why() {
    let p = Project::new();
    p.write("defined", "old");
    let judge = "test ! -e caller || cmp caller defined";
    let answers = queued(
        &p,
        "",
        judge,
        &["touch f0", "printf new > defined", "touch f2", "printf old > caller"],
    );
    assert_eq!(outcomes(&answers), "landed landed landed gate_failed");
    assert_eq!(answers[3].text("/clashes_with"), answers[1].text("/run"));
}

/// A run that is stuck in its gate until the test lets it go.
fn holder(p: &Project, worker: &str) -> Child {
    let gate = format!("if [ ! -e $TMP/held ]; then touch $TMP/held; {}; fi", pause("gate"));
    p.configure(&format!(
        "[sandbox]\nbackend = 'none'\n[queue]\ndepth = 1\n[[gate]]\nname = 'test'\nrun = '{gate}'"
    ));
    let child = p.start_run(&[], worker);
    p.wait_for("gate.waiting");
    child
}

#[test]
fn a_batch_runs_every_members_own_gates() {
    let p = Project::new();
    let first = holder(&p, "touch f0");
    let doomed = p.start_run(&["--gate", "test ! -e f1"], "touch f1");
    p.wait_for_queue(2);
    let last = p.start_run(&["--gate", "true"], "touch f2");
    p.wait_for_queue(3);
    p.sh("rm $TMP/gate.waiting");
    assert_eq!(outcomes(&[first, doomed, last].map(Answer::of)), "landed gate_failed landed");
}

#[test]
fn a_dead_or_stopped_member_does_not_block_the_others() {
    for sent in [Signal::KILL, Signal::STOP] {
        let p = Project::new();
        let first = holder(&p, "touch f0");
        let second = p.start_run(&[], "touch f1");
        p.wait_for_queue(2);
        signal(&first, sent);
        Answer::of(second).is("landed");
        assert_eq!(p.sh("echo f*; rm $TMP/gate.waiting"), "f1");
        signal(&first, Signal::CONT);
        Answer::of(first).exits(if sent == Signal::STOP { 0 } else { -1 });
    }
}

#[test]
fn a_waiting_member_can_leave() {
    let p = Project::new();
    let first = holder(&p, "touch f0");
    let second = p.start_run(&[], "touch f1");
    p.wait_for_queue(2);
    assert_eq!(p.tg(&["status"]).column("runs", "gate"), "test -");
    signal(&second, Signal::INT);
    Answer::of(second).is("interrupted");
    p.sh("rm $TMP/gate.waiting");
    Answer::of(first).is("landed");
    assert_eq!(p.sh("echo f*"), "f0");
}

const QUEUE: &str = "$(echo .git/treegate/queues/*)/queue.json";

#[test]
fn a_damaged_queue_is_reported_and_its_members_are_gated_again() {
    let p = Project::new();
    let first = holder(&p, "touch f0");
    let doomed = p.start_run(&["--gate", "false"], "touch f1");
    p.wait_for_queue(2);
    p.sh(&format!("echo '{{\"members\": [' > {QUEUE}"));
    let doomed = Answer::of(doomed).is("gate_failed");
    p.sh("rm -f $TMP/gate.waiting");
    let first = Answer::of(first).is("landed");
    assert!((first.stderr + &doomed.stderr).contains("is damaged"));
    assert_eq!(p.sh("echo f*"), "f0");
}

#[test]
fn a_queue_or_a_ticket_of_a_later_version_is_refused() {
    let p = Project::new();
    let first = holder(&p, "touch f0");
    p.sh("sed -i 's/\"version\":1/\"version\":2/' .git/treegate/queues/*/ticket-*");
    let second = p.start_run(&[], "touch f1");
    p.wait_for_queue(2);
    // A second gate slot makes it read the ticket of the run ahead.
    p.sh(&format!("sed -i 's/\"depth\":1/\"depth\":2/' {QUEUE}"));
    let second = Answer::of(second).is("error").says("upgrade treegate");
    p.sh("rm $TMP/gate.waiting");
    Answer::of(first).is("landed");
    p.sh(&format!("sed -i 's/\"version\":1/\"version\":2/' {QUEUE}"));
    p.tg(&["apply", second.text("/run")]).is("error").says("upgrade treegate");
}

#[test]
fn those_who_wait_for_a_suspended_holder_of_the_lock_say_which_run_it_is() {
    let p = Project::new();
    p.configure(HOLD);
    // A filter that runs while the lock is held, and suspends the run that asked for it.
    p.sh("echo 'f0 filter=stop' > .git/info/attributes
        git config filter.stop.smudge 'case $OLDPWD in */stage/*) kill -STOP $(cat $TMP/pid);; esac; cat'");
    let first = p.start_run(&[], "touch f0 $TMP/hold");
    p.wait_for("gate.waiting");
    let start = |name: &str| {
        let child = p.start_run(&["--events", &format!("$TMP/{name}")], &format!("touch {name}"));
        (child, p.tmp.join(name))
    };
    let queued = start("queued");
    p.wait_for_queue(2);
    let run = p.tg(&["status"]).text("/runs/0/run").to_owned();
    p.sh(&format!("echo {} > $TMP/pid; rm $TMP/gate.waiting", first.id()));
    wait_for_stop(&first);
    let late = start("late");
    for (_, events) in [&queued, &late] {
        let words = format!("waiting for run {run} (process {}), which was suspended", first.id());
        eventually("the warning", || {
            std::fs::read_to_string(events).is_ok_and(|it| it.contains(&words))
        });
    }
    p.write("../steps.toml", "atomic = true\n[[step]]\nid = 'one'\nrun = 'touch one'");
    for command in ["new waits", "pipeline $TMP/steps.toml"] {
        let stop =
            format!("timeout --preserve-status -s INT -k 60 2 treegate {command} || echo $?");
        assert!(p.sh(&stop).ends_with("130"), "{command}");
    }
    signal(&first, Signal::CONT);
    assert_eq!(outcomes(&[first, queued.0, late.0].map(Answer::of)), "landed landed landed");
}

#[test]
fn a_run_that_is_about_to_arrive_is_waited_for_but_not_for_long_and_a_lone_run_never_waits() {
    let p = Project::new();
    p.configure("[[gate]]\nname = 'test'\nrun = 'true'");
    let waited = |answer: &Answer| {
        p.tg(&["show", answer.text("/run")]).column("events", "stage").contains("queue")
    };
    assert!(!waited(&p.run(&[], "touch c").is("landed")));

    // This one has finished its work, and is held up by a filter while that is saved.
    let filter = format!(
        "case $(cat) in slow) if mkdir $TMP/once; then {}; fi;; esac",
        crate::fixture::pause("filter")
    );
    p.write("../filter.sh", &p.expand(&filter));
    p.sh("echo 'slow filter=wait' > .gitattributes; git add -A; git commit -qm filter; git config filter.wait.clean 'sh $TMP/filter.sh'");
    let slow = p.start_run(&[], "echo slow > slow");
    p.wait_for("filter.waiting");
    let quick = p.run(&[], "touch d").is("landed");
    p.sh("rm $TMP/filter.waiting");
    Answer::of(slow).is("landed");
    assert!(waited(&quick));
}
