//! The ways in which an agent ends other than with its work done, and what is left of its conversation.

use serde_json::{Value, json};

use super::Bench;

const DO: &str = "treegate --json do --agent $AGENT go";

/// The run has failed with these `words`, and has kept the file `half.txt`.
fn assert_gives_up(b: &Bench, turns: Value, script: &str, words: &str) {
    let answer = b.beside(turns, script).is("worker_failed").says(words);
    assert_eq!(b.p.kept(&answer, "half.txt"), "half");
    assert!(!b.p.has("half.txt"));
}

fn half() -> Value {
    json!({"write": "half.txt", "text": "half\n"})
}

#[test]
fn a_message_that_meets_a_busy_service_is_sent_again_in_the_same_conversation() {
    let at_capacity = json!({"status": 503, "error": {"code": "server_is_overloaded"}});
    for (agent, busy) in [("claude", json!({"status": 529})), ("codex", at_capacity)] {
        let Some(b) = Bench::new(agent) else { continue };
        let turns = [
            b.edit("one.txt", "x\n", "FIRST-ANSWER"),
            vec![busy],
            b.edit("two.txt", "x\n", "Mend it"),
        ];
        let script = "CLAUDE_CODE_MAX_RETRIES=0 treegate --json do --agent $AGENT go \
            --gate 'test -e two.txt || { echo EXPECTED-$((6*7)); false; }'";
        let answer = b.beside(json!(turns.concat()), script).is("landed");
        assert!(answer.stderr.contains("its service is busy"), "{}", answer.stderr);
        assert_eq!(answer.json["attempts"], 2);
        let last = b.requests().pop().unwrap();
        assert!(last.contains("FIRST-ANSWER") && last.contains("EXPECTED-42"), "{agent}");
    }
}

#[test]
fn a_conversation_outlasts_a_service_that_refuses_every_message() {
    let Some(b) = Bench::new("claude") else { return };
    b.beside(json!([{"say": "FIRST-ANSWER"}]), DO).is("unchanged");
    b.beside(json!([{"status": 400}]), "treegate --json continue last more").is("worker_failed");
    b.beside(json!([{"say": "ok"}]), "treegate --json continue last again").is("unchanged");
    assert!(b.requests()[0].contains("FIRST-ANSWER"));
}

#[test]
fn gemini_has_failed_when_it_loops_or_is_cut_off() {
    let Some(b) = Bench::new("gemini") else { return };
    let again = json!({"shell": "true"});
    assert_gives_up(&b, json!([half(), again]), DO, "Loop detected");
    let cut = json!({"say": "Now I will", "stop": "MAX_TOKENS"});
    assert_gives_up(&b, json!([half(), cut]), DO, "cut off by a limit on tokens");
}

#[test]
fn aider_has_failed_when_it_runs_out_of_reflections_or_tokens() {
    let Some(b) = Bench::new("aider") else { return };
    let tested = format!("AIDER_AUTO_TEST=true AIDER_TEST_CMD='echo no; false' {DO}");
    assert_gives_up(&b, json!([half()]), &tested, "Only 3 reflections allowed");
    assert_gives_up(&b, json!([half(), {"say": "cut", "stop": "length"}]), &tested, "token limit");
}

#[test]
fn claude_code_has_failed_when_a_setting_keeps_it_from_its_work() {
    let Some(b) = Bench::new("claude") else { return };
    let set = |settings: Value| b.p.write("../home/.claude/settings.json", &settings.to_string());
    let sorry = json!({"say": "I could not."});
    set(json!({"permissions": {"disableBypassPermissionsMode": "disable"}}));
    b.beside(json!([half(), sorry]), DO).is("worker_failed").says("not allowed to edit half.txt");

    set(json!({"permissions": {"deny": ["Bash(touch:*)"]}}));
    let denied = json!({"shell": "touch other.txt"});
    assert_gives_up(&b, json!([half(), denied, sorry]), DO, "not allowed to run touch other.txt");
    let turns =
        json!([{"write": "other.txt", "text": ""}, denied, {"say": "Done"}, {"say": "COMPLETE"}]);
    assert_eq!(b.beside(turns, DO).is("landed").text("/agent/summary"), "Done");

    let hook = json!({"type": "command", "command": "echo NOT-TODAY >&2; exit 2"});
    set(json!({"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}}));
    b.beside(json!([sorry]), DO).is("worker_failed").says("NOT-TODAY");
}

#[test]
fn codex_has_failed_when_it_may_not_write() {
    let Some(b) = Bench::new("codex") else { return };
    let settings =
        "agents.codex.confined.args = ['--sandbox', 'read-only', '-c', 'approval_policy=never']";
    b.p.write("../home/.config/treegate/config.toml", settings);
    b.beside(json!([half(), {"say": "I could not."}]), DO)
        .is("worker_failed")
        .says("not allowed to edit");
}

#[test]
fn claude_code_leaves_nothing_in_the_background_to_wait_for() {
    let Some(b) = Bench::new("claude") else { return };
    b.p.configure("[[gate]]\nname = 'slow'\nrun = 'sleep 1'");
    let bash = |input: Value| json!({"tool": "Bash", "input": input});
    let turns = json!([
        {"write": "new.txt", "text": "x\n"},
        bash(json!({"command": "treegate check", "timeout": 200})),
        bash(json!({"command": "sleep 500", "run_in_background": true})),
        {"shell": "sleep 500 &"},
        {"say": "Add a file"},
        {"say": "The check has passed."},
    ]);
    b.beside(turns, "treegate --json do --land commit --timeout 2m go").is("landed");
    assert_eq!(b.p.sh("git log -1 --format=%B"), "Add a file");
}

#[test]
fn an_unconfined_gemini_remembers_in_another_slot() {
    let Some(b) = Bench::new("gemini") else { return };
    let turns = b.edit("one.txt", "x\n", "FIRST-ANSWER");
    let first =
        b.beside(json!(turns), "treegate --json do --no-confine --agent gemini go").is("landed");
    let script = "treegate run --detach -- sh -c 'touch $TMP/busy; exec sleep 500' > $TMP/other
        until test -e $TMP/busy; do sleep 0.02; done
        treegate --json continue $FIRST why; treegate stop $(cat $TMP/other) >&2";
    let script = script.replace("$FIRST", first.text("/run"));
    let next = b.beside(json!([{"say": "Because."}]), &script).is("unchanged");
    assert!(
        b.requests()[0].contains("FIRST-ANSWER") && !next.stderr.contains("warning"),
        "{}",
        next.stderr
    );
    assert_eq!(b.p.sh("ls -d ~/.gemini/tmp/*/chats | wc -l"), "2", "it ran in the same slot");
}

#[test]
fn a_budget_stops_claude_code_in_mid_turn_and_opencode_before_a_retry() {
    for (agent, turns) in [
        ("claude", json!([half(), {"shell": "true"}])),
        ("opencode", json!([half(), {"say": "Done"}])),
    ] {
        let Some(b) = Bench::new(agent) else { continue };
        let answer = b.beside(turns, &format!("{DO} --budget 0.0008 --gate false")).is("error");
        assert_eq!((answer.text("/error/kind"), b.requests().len()), ("over_budget", 2));
        assert_eq!(b.p.kept(&answer, "half.txt"), "half");
    }
    for b in ["codex", "gemini", "qwen"].into_iter().filter_map(Bench::new) {
        b.beside(json!([half()]), &format!("{DO} --budget 1")).exits(2).says("reports no cost");
    }
}

#[test]
fn a_detached_agent_waits_until_the_time_that_its_service_names() {
    let reset = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 7384;
    let headers = json!({"anthropic-ratelimit-unified-status": "rejected", "anthropic-ratelimit-unified-reset": reset.to_string(),
        "anthropic-ratelimit-unified-representative-claim": "five_hour"});
    let retry = json!({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "7384s"});
    for (agent, limit) in [
        ("claude", json!({"status": 429, "headers": headers})),
        (
            "codex",
            json!({"status": 429, "error": {"type": "usage_limit_reached", "code": null, "resets_at": reset}}),
        ),
        ("gemini", json!({"status": 429, "error": {"details": [retry]}})),
    ] {
        let Some(b) = Bench::new(agent) else { continue };
        let login = json!({"accessToken": "STORED-TOKEN", "expiresAt": 9_999_999_999_999_u64, "scopes": ["user:inference"]});
        b.p.write(
            "../home/.claude/.credentials.json",
            &json!({"claudeAiOauth": login}).to_string(),
        );
        let script = "unset ANTHROPIC_API_KEY; run=$(TZ=Asia/Tokyo treegate do --detach --agent $AGENT go)
            until treegate --json show $run | grep -q waits_until; do treegate wait $run --timeout 200ms >&2 || test $? = 124; done
            treegate --json show $run; treegate stop $run >&2";
        let answer = b.beside(json!([limit]), script).is("running");
        let until = humantime::parse_rfc3339(answer.text("/waits_until")).unwrap();
        let until = until.duration_since(std::time::UNIX_EPOCH).unwrap().as_secs();
        assert!((reset..reset + 240).contains(&until), "{agent}: {until} for {reset}");
    }
}

#[test]
fn an_agent_that_ties_a_conversation_to_its_folder_goes_on_in_another_slot() {
    for b in ["opencode", "qwen"].into_iter().filter_map(Bench::new) {
        let turns = b.edit("one.txt", "x\n", "FIRST-ANSWER");
        b.beside(json!(turns), &format!("{DO} --no-confine --name task")).is("landed");
        let script = "treegate run --detach -- sh -c 'touch $TMP/busy; exec sleep 500' > $TMP/other
            until test -e $TMP/busy; do sleep 0.02; done
            treegate --json continue task more; treegate stop $(cat $TMP/other) >&2";
        let next = b.beside(json!(b.edit("two.txt", "x\n", "Done")), script).is("landed");
        assert!(
            b.requests()[0].contains("FIRST-ANSWER") && !next.stderr.contains("warning"),
            "{}",
            next.stderr
        );
    }
}
