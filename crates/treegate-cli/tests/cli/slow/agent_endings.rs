//! How an agent's start can end, with shell scripts that print what the real agents do.

use rustix::process::Signal;
use serde_json::json;

use crate::agents::define;
use crate::fixture::{Answer, PORTABLE, Project, eventually, signal};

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

/// Prints the events of a Gemini that makes these `calls` and then `says` this. A call that is
/// refused begins with `!`.
fn gemini_turn(calls: &[&str], says: &str) -> String {
    let mut events = vec![];
    for call in calls {
        let (tool, object) = call.trim_start_matches('!').split_once(' ').unwrap();
        let error = call.starts_with('!').then(|| json!({"type": "policy_violation"}));
        events.push(
            json!({"type": "tool_use", "tool_name": tool, "parameters": {"file_path": object}}),
        );
        events.push(json!({"type": "tool_result", "error": error}));
    }
    events.push(json!({"type": "message", "role": "assistant", "content": says}));
    events.push(json!({"type": "result", "status": "success"}));
    prints(events.into())
}

#[test]
fn an_agent_that_was_refused_a_tool_is_asked_whether_it_has_finished() {
    let p = Project::new();
    let work = |calls: &[&str]| format!("echo x >> new; {}", gemini_turn(calls, "Add a file"));
    let answers = |word| {
        let resume = format!("grep -q 'run npm' || exit 9; {}", gemini_turn(&[], word));
        format!("output = 'gemini'\nresume = {}", json!(resume))
    };
    let refused = work(&["write_file new", "!run_shell_command npm", "run_shell_command ls"]);
    define(&p, &refused, &answers("INCOMPLETE: no parser"));
    p.tg(&["do", "x"]).is("worker_failed").says("not allowed to run npm").says("no parser");

    define(&p, &refused, &answers("COMPLETE"));
    let answer = p.tg(&["do", "--retries", "0", "--land", "commit", "x"]).is("landed");
    assert!(answer.text("/warnings/0").contains("`run npm`"));
    assert_eq!(answer.text("/agent/summary"), "Add a file");
    assert_eq!(p.sh("git log -1 --format=%B"), "Add a file");

    define(&p, &work(&["!write_file new", "!run_shell_command npm"]), &answers("COMPLETE"));
    p.tg(&["do", "x"]).is("worker_failed").says("not allowed to edit new");

    // One that cannot resume gets the task and its own answer with the question.
    let asked = gemini_turn(&[], "COMPLETE");
    let script = format!(
        "case $message in *THE-TASK*'Add a file'*'run npm'*) {asked} ;; *) {refused} ;; esac"
    );
    define(&p, &script, "output = 'gemini'");
    p.tg(&["do", "THE-TASK"]).is("landed");
}

#[test]
fn plain_text_about_a_status_of_500_fails_at_once() {
    let p = Project::new();
    define(&p, "echo x >> tries; echo expected status 200, got status 500; exit 1", "");
    let answer = p.tg(&["do", "x"]).is("worker_failed");
    assert_eq!(p.kept(&answer, "tries"), "x");
}

#[test]
fn a_codex_that_waits_for_the_network_is_stopped_and_started_again() {
    let p = Project::new();
    let waits =
        prints(json!([{"type": "error", "message": "Reconnecting... waiting for network"}]));
    define(&p, &format!("test -e new && exit; touch new; {waits} sleep 30"), "output = 'codex'");
    let answer = p.tg(&["do", "--timeout", "20s", "x"]).is("landed");
    assert!(answer.stderr.contains("its service is busy"));
}

const LOGIN: &str = "../home/.mine/auth.json";
const LOGIN_KEYS: &str = "state = ['~/.mine']\nlogin = ['auth.json']";

#[test]
fn a_confined_worker_and_its_children_get_a_moment_when_they_are_stopped() {
    let p = Project::new();
    if !p.has_bubblewrap() || PORTABLE {
        return;
    }
    let saves = "trap 'sleep .3; echo saved > saved; exit' TERM; echo READY; sleep 30 & wait";
    for worker in [saves.to_owned(), format!("({saves}); true")] {
        let run = p.detach(&["--confine"], &worker);
        eventually("the worker", || {
            p.sh(&format!("treegate output {run} || true")).contains("READY")
        });
        assert_eq!(p.kept(&p.tg(&["stop", &run]), "saved"), "saved");
    }
}

#[test]
fn a_stop_waits_for_a_token_that_is_being_refreshed() {
    let p = Project::new();
    if !p.has_bubblewrap() {
        return;
    }
    let lasting = |token| json!({"refresh_token": token, "expires_at": 9_999_999_999_u64});
    // The first takes a lock as Claude Code does. Of the second, only its token tells.
    let locked = format!("{LOGIN_KEYS}\nrefresh_lock = {{ name = 'lock', variable = 'STORE' }}");
    let takes_lock =
        "rmdir $STORE/lock; while test -e $STORE.lock; do sleep .02; done; mkdir $STORE/lock;";
    for (first, keys, lock) in
        [(lasting("1"), &*locked, takes_lock), (json!({"refresh_token": "1"}), LOGIN_KEYS, "")]
    {
        p.write(LOGIN, &first.to_string());
        let refresh =
            format!("sleep 1.5; echo '{}' > ~/.mine/auth.json; rm -rf ~/.mine/lock", lasting("2"));
        define(&p, &format!("{lock} echo READY; {refresh}; sleep 30"), keys);
        let child = p.start(&["do", "--timeout", "20s", "x"]);
        eventually("the refresh", || {
            p.sh("treegate show last 2>&1 | grep -q running && treegate output last || true")
                .contains("READY")
        });
        signal(&child, Signal::TERM);
        Answer::of(child).exits(143);
        assert_eq!(p.read(LOGIN).trim(), lasting("2").to_string());
    }
}

#[test]
fn a_login_that_is_not_copied_back_is_kept_in_a_private_file() {
    let p = Project::new();
    if !p.has_bubblewrap() {
        return;
    }
    p.write(LOGIN, r#"{"user":"me","token":"1"}"#);
    define(&p, "sed -i 's/me/you/; s/1/2/' ~/.mine/auth.json", LOGIN_KEYS);
    let answer = p.tg(&["do", "x"]).is("unchanged");
    let (_, kept) = answer.text("/warnings/0").split_once("It is kept in ").unwrap();
    assert_eq!(
        p.sh(&format!("stat -c %a {kept}; cat {kept}")),
        "600\n{\"user\":\"you\",\"token\":\"2\"}"
    );
    assert!(p.read(LOGIN).contains("me"));
}

#[test]
fn a_login_that_is_a_mount_is_written_in_place() {
    let p = Project::new();
    if !p.has_bubblewrap() || !p.can("unshare", "unshare -rm true") {
        return;
    }
    p.write(LOGIN, "");
    p.write("../mounted", r#"{"token":"a long one"}"#);
    define(&p, r#"echo '{"token":"2"}' > ~/.mine/auth.json"#, LOGIN_KEYS);
    p.sh("unshare -rm sh -ec 'mount --bind $TMP/mounted ~/.mine/auth.json; treegate do x'");
    assert_eq!(p.read("../mounted").trim(), r#"{"token":"2"}"#);
}

#[test]
fn the_users_own_telemetry_of_gemini_is_left_alone() {
    let p = Project::new();
    define(&p, "env | sed -n s/.*_TELEMETRY_ENABLED=//p > seen", "output = 'gemini'");
    p.tg(&["do", "x"]).is("landed");
    assert_eq!(p.read("seen"), "true\n");
    p.write("../home/.gemini/settings.json", r#"{"telemetry": {"enabled": true}}"#);
    p.tg(&["do", "x"]).is("landed");
    assert_eq!(p.read("seen"), "");
}
