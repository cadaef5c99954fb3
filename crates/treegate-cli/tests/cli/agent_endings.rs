//! How an agent's start can end, with shell scripts that print what the real agents do.

use serde_json::json;

use crate::agents::define;
use crate::fixture::Project;

fn prints(events: serde_json::Value) -> String {
    events.as_array().unwrap().iter().map(|it| format!("echo '{it}'; ")).collect()
}

#[test]
fn an_error_without_a_message_shows_the_end_of_the_output() {
    let p = Project::new();
    let result = prints(json!([{"type": "result", "status": "error"}]));
    define(&p, &format!("echo THE-$((6*7)) >&2; {result}"), "output = 'gemini'");
    p.tg(&["do", "x"]).is("worker_failed").says("THE-42");
}

#[test]
fn an_agent_that_ends_without_an_answer_is_asked_once_more() {
    let p = Project::new();
    let success = json!({"type": "result", "status": "success"});
    let silent = prints(json!([{"type": "tool_use", "tool_name": "glob"}, success]));
    let answers =
        prints(json!([{"type": "message", "role": "assistant", "content": "Done"}, success]));
    let keys = |resume: &str| format!("output = 'gemini'\nresume = {}", json!(resume));
    define(&p, &format!("echo x >> tries; {silent}"), &keys(&format!("echo x >> tries; {silent}")));
    let answer = p.tg(&["do", "x"]).is("worker_failed").says("without an answer");
    assert_eq!(p.kept(&answer, "tries"), "x\nx");
    define(&p, &format!("echo x >> tries; {silent}"), &keys(&answers));
    assert_eq!(p.tg(&["do", "x"]).is("landed").text("/agent/summary"), "Done");
}

#[test]
fn a_service_that_stays_busy_ends_the_run_within_its_time_and_keeps_the_conversation() {
    let p = Project::new();
    let resume = "resume = 'test -e back || { echo x >> tries; echo API Error: 529 >&2; exit 1; }; cp {conversation_folder}/note note'";
    define(&p, "echo kept > {conversation_folder}/note; touch new", resume);
    let answer = p.tg(&["do", "--gate", "test -e note", "--timeout", "9s", "x"]).is("error");
    assert_eq!(answer.text("/error/kind"), "rate_limited");
    assert_eq!(p.kept(&answer, "tries"), "x\nx");
    p.sh("touch back");
    p.tg(&["continue", "last"]).is("landed");
    assert_eq!(p.read("note"), "kept\n");
}

#[test]
fn an_agent_that_loses_the_race_for_a_refresh_starts_again_with_the_winners_token() {
    let p = Project::new();
    p.write("../home/.mine/auth.json", r#"{"refresh_token":"1"}"#);
    let script = "grep -q 2 ~/.mine/auth.json && exec touch new
        echo '{\"refresh_token\":\"2\"}' > ~/.mine/auth.json; echo 'Your access token could not be refreshed' >&2; exit 1";
    define(&p, script, "state = ['~/.mine']\nlogin = ['auth.json']");
    p.tg(&["do", "--no-confine", "x"]).is("landed");
}

#[test]
fn a_login_stays_inside_while_the_agents_settings_name_another_account() {
    let p = Project::new();
    if !p.has_bubblewrap() {
        return;
    }
    p.write("../home/.mine/auth.json", r#"{"token":"1"}"#);
    p.write("../home/.mine.json", r#"{"oauthAccount":{"accountUuid":"mine"}}"#);
    let keys = "state = ['~/.mine']\nlogin = ['auth.json']\ncopy = ['~/.mine.json']";
    for (account, token) in [("other", "1"), ("mine", "2")] {
        define(
            &p,
            &format!("cd ~/.mine; sed -i s/mine/{account}/ .mine.json; sed -i s/1/2/ auth.json"),
            keys,
        );
        p.tg(&["do", "x"]).is("unchanged");
        assert_eq!(p.read("../home/.mine/auth.json"), json!({"token": token}).to_string());
    }
}

#[test]
fn a_flood_of_text_is_logged_whole_and_shown_in_part() {
    let p = Project::new();
    define(&p, "seq 200000", "");
    let answer = p.tg(&["do", "x"]).is("unchanged");
    assert!(answer.text("/agent/summary").ends_with("199999\n200000"));
    assert!(answer.stderr.contains("· 1\n") && answer.stderr.lines().count() < 20_000);
    assert_eq!(p.sh("treegate output last | grep -c '^[0-9]*$'"), "200000");
}
