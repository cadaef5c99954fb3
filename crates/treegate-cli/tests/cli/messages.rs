//! `continue RUN PROMPT` while the run is alive.

use crate::agents::define;
use crate::fixture::{Answer, Project, eventually, pause};

/// An agent that adds each message to `heard`. At first it also does this `work`.
fn listening(work: &str) -> Project {
    let p = Project::new();
    let hear = "printf '%s\\n' \"$message\" | grep '^say-' >> heard || true";
    let resume = serde_json::json!(format!("message=$(cat); {hear}; echo Second"));
    define(&p, &format!("{hear}; {work}; echo First"), &format!("resume = {resume}"));
    p
}

fn start(p: &Project, options: &[&str]) -> String {
    let line =
        [&["do", "--detach", "--no-confine", "--name", "task"], options, &["say-0"]].concat();
    p.tg(&line).is("running").text("/run").to_owned()
}

#[test]
fn messages_reach_the_same_run_in_order_before_any_gate() {
    let p = listening(&pause("agent"));
    let run = start(&p, &["--gate", "grep say-2 heard", "--retries", "0"]);
    p.wait_for("agent.waiting");
    assert_eq!(p.tg(&["continue", "task", "say-1"]).is("running").text("/run"), run);
    assert_eq!(p.tg(&["continue", "--detach", &run, "say-2"]).is("running").text("/run"), run);
    p.tg(&["continue", "task", "--land", "commit", "say-3"]).exits(1).says("no options");
    p.tg(&["continue", "task", " "]).exits(2).says("empty");
    p.sh("rm $TMP/agent.waiting");
    let ended = p.tg(&["wait", "task"]).is("landed");
    assert_eq!((ended.text("/run"), &ended.json["attempts"]), (&*run, &1.into()));
    assert_eq!(p.read("heard"), "say-0\nsay-1\nsay-2\n");
}

#[test]
fn a_message_during_the_gates_takes_the_work_back_to_the_agent_and_uses_no_retry() {
    for retries in ["0", "2"] {
        let p = listening("true");
        let gate = "grep -q say-1 heard || sleep 600";
        let run = start(&p, &["--gate", gate, "--retries", retries]);
        eventually("the gate", || p.tg(&["status"]).json["runs"][0]["gate"].is_string());
        assert_eq!(p.tg(&["continue", "task", "say-1"]).is("running").text("/run"), run);
        assert_eq!(p.tg(&["wait", &run]).is("landed").json["attempts"], 2);
        assert_eq!(p.read("heard"), "say-0\nsay-1\n");
    }
}

#[test]
fn a_message_outlasts_a_kill() {
    let p = listening(&format!("test -e $TMP/again || {{ {}; }}", pause("agent")));
    let child = p.start(&["do", "--no-confine", "--name", "task", "say-0"]);
    p.wait_for("agent.waiting");
    p.tg(&["continue", "task", "say-1"]).is("running");
    crate::fixture::signal(&child, rustix::process::Signal::KILL);
    child.wait_with_output().unwrap();
    p.sh("touch $TMP/again");
    p.tg(&["wait", "task"]).is("interrupted");
    p.tg(&["continue", "task"]).is("landed");
    assert!(p.read("heard").ends_with("say-1\n"), "{}", p.read("heard"));
}

#[test]
fn a_message_is_heard_once_whenever_it_arrives() {
    let p = listening("true");
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..12 {
        p.sh("rm -f heard");
        start(&p, &["--gate", "true"]);
        std::thread::sleep(std::time::Duration::from_millis(random.u64(0..400)));
        Answer::of(p.start(&["continue", "task", "say-1"])).exits(0);
        p.tg(&["wait", "task"]).is("landed");
        assert_eq!(p.read("heard"), "say-0\nsay-1\n");
    }
}

#[test]
fn messages_that_come_together_after_the_end_make_one_run() {
    let p = Project::new();
    define(
        &p,
        &format!(
            "echo \"$message\" | grep ^say- | sort > heard; case $message in *say-[12]*) test -e $TMP/go || {{ {}; }}; esac",
            pause("agent")
        ),
        "",
    );
    start(&p, &[]);
    p.tg(&["wait", "task"]).is("landed");
    let senders = ["say-1", "say-2"].map(|it| p.start(&["continue", "--detach", "task", it]));
    let [one, two] = senders.map(|it| Answer::of(it).is("running").text("/run").to_owned());
    assert_eq!(one, two);
    p.wait_for("agent.waiting");
    p.sh("touch $TMP/go; rm $TMP/agent.waiting");
    p.tg(&["wait", "task"]).is("landed");
    assert_eq!(p.read("heard"), "say-0\nsay-1\nsay-2\n");
}

#[test]
fn the_answer_to_a_question_does_not_become_the_commit_message() {
    let p = listening(&pause("agent"));
    start(&p, &["--land", "commit"]);
    p.wait_for("agent.waiting");
    p.tg(&["continue", "task", "is it safe?"]).is("running");
    p.sh("rm $TMP/agent.waiting");
    assert_eq!(p.tg(&["wait", "task"]).is("landed").text("/agent/summary"), "Second");
    assert_eq!(p.sh("git log -1 --format=%B"), "First");
}
