//! A name means a run with all that continue it, and `status` lists tasks by what they need.

use crate::agents::define;
use crate::fixture::Project;

/// Each task as its name and its state.
pub fn states(p: &Project) -> String {
    let status = p.tg(&["status"]);
    let tasks = status.json["tasks"].as_array().unwrap().iter();
    let word = |task: &serde_json::Value, key: &str| task[key].as_str().unwrap().to_owned();
    tasks
        .map(|it| format!("{}:{}", word(it, "name"), word(it, "state")))
        .collect::<Vec<_>>()
        .join(" ")
}

fn go_on(p: &Project, options: &[&str], worker: &str) -> crate::fixture::Answer {
    p.tg(&[&["continue", "task"], options, &["--", "sh", "-ec", worker]].concat())
}

/// The task has two landings, with another task's and an edit by hand between them.
fn followed_up() -> (Project, String) {
    let p = Project::new();
    p.run(&["--name", "task", "-m", "First"], "sed -i 's/^3$/three/' lines; echo 1 > one")
        .is("landed");
    p.run(&["--name", "other"], "sed -i 's/^15$/fifteen/' lines").is("landed");
    p.sh("echo mine >> a");
    let second =
        go_on(&p, &["-m", "Second"], "sed -i 's/^three$/THREE/' lines; echo 2 > two").is("landed");
    let id = second.text("/run").to_owned();
    (p, id)
}

fn changed_lines(p: &Project, command: &str) -> String {
    p.sh(&format!("{command} | grep '^[-+][^-+]' | tr '\\n' ' '"))
}

#[test]
fn diff_shows_the_whole_task_for_a_name_and_one_run_for_an_id() {
    let (p, second) = followed_up();
    assert_eq!(changed_lines(&p, "treegate diff task"), "-3 +THREE +1 +2");
    assert_eq!(changed_lines(&p, &format!("treegate diff {second}")), "-three +THREE +2");

    go_on(&p, &["--gate", "false"], "echo 3 > three").is("gate_failed");
    assert_eq!(changed_lines(&p, "treegate diff task"), "-3 +THREE +1 +3 +2");
    p.tg(&["drop", "task"]).exits(0);
    assert_eq!(p.tg(&["show", "task"]).text("/run"), second, "dropped work is not gone on from");
    p.tg(&["undo", &second]).is("landed");
    assert_eq!(changed_lines(&p, "treegate diff task"), "-3 +three +1");

    p.run(&["--name", "task"], "echo new > new").is("landed");
    assert_eq!(
        changed_lines(&p, "treegate diff task"),
        "+new",
        "a name that is used again is a new task"
    );
}

#[test]
fn commit_makes_one_commit_of_a_task_and_only_of_what_is_left() {
    let (p, _) = followed_up();
    assert_eq!(states(&p), "task:uncommitted other:uncommitted");
    assert_eq!(p.tg(&["commit", "task"]).exits(0).json[0]["changes"].as_array().unwrap().len(), 3);
    assert_eq!(p.sh("git log -1 --format=%B; git rev-list --count HEAD"), "First\n\nSecond\n\n2");
    assert_eq!(changed_lines(&p, "git show"), "-3 +THREE +1 +2");
    assert_eq!(states(&p), "other:uncommitted");

    go_on(&p, &["-m", "Third"], "echo again >> one").is("landed");
    p.tg(&["commit", "task", "other"]).exits(0);
    assert_eq!(p.sh("git log -2 --format=%s; git status -s"), "Third\nother\n M a");
    assert_eq!(states(&p), "");
    assert_eq!(p.sh("treegate log | grep -c 'landed  *files, then [0-9a-f]'"), "4");
}

#[test]
fn a_task_is_committed_after_the_one_that_its_follow_up_builds_on() {
    let p = Project::new();
    p.run(&["--name", "task"], "echo 1 > one").is("landed");
    p.run(&["--name", "other"], "echo 2 > two").is("landed");
    go_on(&p, &[], "echo 3 > two").is("landed");
    p.tg(&["commit", "task"]).exits(5);
    p.tg(&["commit", "task", "other"]).exits(0);
    assert_eq!(p.sh("git log -2 --format=%s; git status -s"), "task\nother");
}

#[test]
fn undo_takes_a_whole_task_back_in_one_landing() {
    let (p, _) = followed_up();
    go_on(&p, &["--name", "renamed", "--land", "none"], "echo 3 > three").is("held");
    p.tg(&["apply", "task"]).is("landed");
    let undo = p.tg(&["undo", "task"]).is("landed");
    assert_eq!(changed_lines(&p, "git add -A; git diff HEAD"), "+mine -15 +fifteen");
    assert_eq!(states(&p), "other:uncommitted");
    p.tg(&["undo", undo.text("/run")]).is("landed");
    assert_eq!(p.sh("cat one two three"), "1\n2\n3");
}

#[test]
fn what_the_user_has_committed_or_thrown_away_is_not_listed() {
    let (p, _) = followed_up();
    p.sh("git add -A; git commit -qm all");
    assert_eq!(states(&p), "");
    p.sh("sed -i 's/THREE/drei/; s/fifteen/15/' lines");
    assert_eq!(states(&p), "");
    p.run(&["--name", "gone"], "echo x >> a").is("landed");
    p.sh("git checkout -q a");
    assert_eq!(states(&p), "");
}

#[test]
fn status_gives_each_task_its_reason_and_a_command_that_works() {
    let p = Project::new();
    define(
        &p,
        "case $message in *blue*) echo blue > colour;; *) printf 'I looked.\\nWhich colour?\\n';; esac",
        "",
    );
    p.tg(&["do", "--name", "seen", "paint it"]).is("unchanged");
    p.tg(&["do", "--detach", "--name", "asks", "paint it"]).is("running");
    assert_eq!(p.tg(&["wait", "asks"]).is("unchanged").json["awaits_reply"], true);
    p.run(&["--name", "kept", "--land", "none"], "touch kept").is("held");
    p.run(&["--name", "broken", "--gate", "false"], "touch broken").is("gate_failed");
    p.run(&["--name", "done"], "touch done").is("landed");
    assert_eq!(states(&p), "asks:question kept:held broken:failed done:uncommitted");
    let text = p.sh("treegate status");
    for part in [
        "Which colour?\n  next: treegate continue asks \"PROMPT\"",
        "next: treegate diff kept, then treegate apply kept",
        "gate `false`",
        "next: treegate commit done",
    ] {
        assert!(text.contains(part), "no {part:?} in\n{text}");
    }

    p.tg(&["continue", "asks", "blue"]).is("landed");
    p.tg(&["do", "--detach", "--name", "again", "paint it"]).is("running");
    p.tg(&["wait", "again"]).is("unchanged");
    p.tg(&["drop", "again", "broken"]).exits(0);
    p.run(&["--name", "done"], "touch later").is("landed");
    assert_eq!(states(&p), "kept:held done:uncommitted asks:uncommitted done:uncommitted");
    p.sh("treegate status | sed -n 's/.*next: \\(treegate commit\\)/\\1/p' | sh -e");
    assert_eq!(p.sh("git status -s"), "");
}

#[test]
fn a_name_leads_to_the_run_that_is_alive() {
    let p = Project::new();
    let first = p.run(&["--name", "task"], "touch one").is("landed");
    let alive = go_on(&p, &["--detach"], "sleep 600").is("running");
    p.tg(&["continue", first.text("/run"), "--", "touch", "two"]).is("landed");
    p.tg(&["undo", "task"]).exits(1).says("still running");
    assert_eq!(p.tg(&["stop", "task"]).text("/run"), alive.text("/run"));
}
