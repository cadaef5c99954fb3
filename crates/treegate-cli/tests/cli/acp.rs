//! Agents that speak the Agent Client Protocol, here a scripted one. `real_agents` has the real ones.

use crate::fixture::{Project, eventually};

fn project(switch: &str) -> Option<Project> {
    let p = Project::new();
    p.write("../bin/agent.py", include_str!("acp_agent.py"));
    let settings = format!(
        "agent = 'mine'\n[agents.mine]\nrun = ['python3', '$TMP/bin/agent.py', '{switch}']\nprotocol = 'acp'"
    );
    p.write("../home/.config/treegate/config.toml", &p.expand(&settings));
    (p.has_bubblewrap() && p.can("python3", "python3 -V")).then_some(p)
}

#[test]
fn its_edits_land_and_its_session_and_its_cost_go_on() {
    let Some(p) = project("") else { return };
    let first = p.tg(&["do", "do edit one\ndo note first\ndo spend 0.25"]).is("landed");
    assert!(first.stderr.contains("· edit one"), "{}", first.stderr);
    assert_eq!((p.read("one"), &first.json["agent"]["cost"]), ("allow_once".into(), &0.25.into()));
    let next = p.tg(&["continue", "last", "do note second\ndo spend 0.75"]).is("landed");
    assert_eq!(
        (next.text("/agent/summary"), &next.json["agent"]["cost"]),
        ("All done.", &0.5.into())
    );
    assert_eq!(p.read("notes"), "first in a new session\nsecond in a loaded session\n");
}

#[test]
fn one_that_cannot_load_a_session_gets_all_the_prompts() {
    let Some(p) = project("forgetful") else { return };
    p.tg(&["do", "do note first"]).is("landed");
    let next = p.tg(&["continue", "last", "do note second"]).is("landed");
    assert!(p.read("notes").ends_with("first in a new session\nsecond in a new session\n"));
    assert_eq!(next.json["warnings"], serde_json::json!([]));
}

#[test]
fn only_a_confined_one_is_given_permission_and_none_is_served_files_or_terminals() {
    let Some(p) = project("") else { return };
    p.tg(&["do", "--no-confine", "do edit one"])
        .is("worker_failed")
        .says("not allowed to edit one");
    p.write("../home/private", "mine");
    for option in ["--confine", "--no-confine"] {
        p.tg(&["do", option, "do reach $TMP/home/private"]).is("landed");
    }
    assert_eq!((p.read("notes"), p.read("../home/private")), ("-32601\n".repeat(6), "mine".into()));
}

#[test]
fn a_turn_that_is_cut_short_has_failed_and_a_program_that_lingers_has_not() {
    let Some(p) = project("") else { return };
    for (order, words) in [
        ("stop max_tokens", "limit on tokens"),
        ("stop refusal", "refused"),
        ("garble", "Invalid Request"),
        ("stop new", "protocol"),
        ("crash", "without an answer"),
    ] {
        p.tg(&["do", &format!("do note half\ndo {order}")]).is("worker_failed").says(words);
    }
    let Some(p) = project("lingering") else { return };
    p.tg(&["do", "do note all"]).is("landed");
}

#[test]
fn a_stop_a_time_out_and_a_budget_each_cancel_the_turn() {
    let Some(p) = project("") else { return };
    p.tg(&["do", "--detach", "do wait"]).is("running");
    eventually("the turn", || p.sh("treegate diff last").contains("waiting"));
    for ended in [
        p.tg(&["stop", "last"]),
        p.tg(&["do", "--timeout", "3s", "do wait"]).is("worker_failed").says("timed out"),
        p.tg(&["do", "--budget", "1", "do spend 1.5\ndo wait"]).is("error").says("$1.5000"),
    ] {
        assert_eq!(p.kept(&ended, "notes"), "waiting\nsession/cancel");
    }
    p.tg(&["do", "--budget", "1", "do note free"]).is("error").says("reported no cost");
}
