//! `do --best-of`

use crate::fixture::{Project, eventually, is_running};

/// Each agent writes `out`. The one with the fewest lines is slow, and `bad` fails the gate.
fn project() -> Project {
    let p = Project::new();
    p.configure(
        "[[gate]]\nname = 'good'\nrun = '! grep bad out'
        [agents]
        big.run = 'seq 30 > out'
        small.run = 'until [ -e $TMP/shared/go ]; do sleep 0.02; done; seq 2 > out'
        small.readable = ['$TMP/shared']
        bad.run = 'echo bad > out'
        broken.run = 'exit 1'
        idle.run = 'true'",
    );
    p.sh("mkdir $TMP/shared");
    p
}

fn arguments<'a>(agents: &[&'a str], more: &[&'a str]) -> Vec<&'a str> {
    let agents = agents.iter().flat_map(|it| ["--agent", it]);
    ["do", "the task"].into_iter().chain(agents).chain(more.iter().copied()).collect()
}

#[test]
fn the_smallest_change_that_passes_lands_and_the_others_are_kept() {
    let p = project();
    let whole = p
        .tg(&arguments(&["big", "bad", "small", "idle"], &["--best-of", "5", "--detach"]))
        .is("running");
    eventually("the wait", || {
        p.tg(&["status"]).column("runs", "stage").matches("queue").count() == 2
    });
    assert!(!p.has("out"));
    p.sh("touch $TMP/shared/go");
    let ended = p.tg(&["wait", whole.text("/run")]).is("landed");
    assert_eq!(ended.column("steps", "outcome"), "held gate_failed landed unchanged held");
    assert_eq!((p.read("out"), p.inbox().len()), ("1\n2\n".into(), 3));
    assert_eq!(p.tg(&["show", "last"]).text("/agent/name"), "small");
    let table = p.sh(&format!("treegate show {}", whole.text("/run")));
    assert!(table.contains("COST") && table.contains("+30 -0") && table.contains("0/1"), "{table}");
    assert!(!table.contains("nothing checked"), "{table}");
    p.tg(&["commit", whole.text("/run")]).exits(0);
    assert_eq!(p.sh("git show HEAD:out"), "1\n2");
    p.write("../p.toml", "[[step]]\nid = 'a'\nrun = 'true'");
    p.tg(&["pipeline", "../p.toml", "--resume", "last"]).exits(2).says("no pipeline");
}

#[test]
fn the_first_to_pass_stops_the_rest() {
    let p = project();
    let answer = p.tg(&arguments(&["small", "big"], &["--pick", "first"])).is("landed");
    assert_eq!(
        (answer.text("/agent/name"), answer.column("attempts", "outcome")),
        ("big", "interrupted landed".into())
    );
    assert!(!is_running(&p.expand("$TMP/go")));
    let held = project().tg(&arguments(&["small", "big"], &["--pick", "first", "--land", "none"]));
    assert_eq!(held.is("held").column("attempts", "outcome"), "interrupted held");
}

#[test]
fn with_no_pick_all_are_held_for_their_target() {
    let p = project();
    let answer = p
        .tg(&arguments(&["bad", "big"], &["--best-of", "4", "--pick", "none", "--branch", "side"]))
        .is("held");
    assert_eq!(answer.column("attempts", "outcome"), "gate_failed held gate_failed held");
    assert_eq!(p.sh("git branch --list side; git status -s"), "");
    p.tg(&["apply", "last"]).is("landed");
    assert_eq!(p.sh("git show side:out | wc -l"), "30");
}

#[test]
fn if_none_passes_it_exits_as_the_first_failure_did_and_wrong_requests_start_nothing() {
    let p = project();
    p.tg(&arguments(&["big", "nobody"], &[])).exits(2).says("no agent");
    p.tg(&arguments(&["big", "bad"], &["--best-of", "1"])).exits(2).says("--best-of");
    p.tg(&arguments(&["big"], &["--best-of", "0"])).exits(2).says("from 1");
    assert_eq!(p.tg(&["log"]).json, serde_json::json!([]));
    p.tg(&arguments(&["broken", "bad"], &[])).is("worker_failed");
    p.tg(&arguments(&["bad", "broken"], &[])).is("gate_failed");
    p.tg(&arguments(&["idle", "bad"], &[])).is("gate_failed");
    p.tg(&arguments(&["idle", "idle"], &[])).is("unchanged");
}

#[test]
fn stop_ends_every_attempt_and_lands_none() {
    let p = project();
    let whole = p.tg(&arguments(&["big", "small"], &["--detach"])).is("running");
    eventually("the wait", || p.tg(&["status"]).column("runs", "stage").contains("queue"));
    let ended = p.tg(&["stop", whole.text("/run")]).exits(0);
    assert_eq!(
        (ended.column("steps", "outcome"), p.has("out")),
        ("interrupted interrupted".into(), false)
    );
}
