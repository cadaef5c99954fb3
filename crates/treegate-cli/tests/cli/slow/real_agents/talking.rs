//! Talking to the real agents: a message while one works, and its own terminal interface, through tmux.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Bench, ISOLATED, MODEL};
use crate::fixture::eventually;
use crate::slow::tmux::Window;

impl Bench {
    /// A window whose shell runs beside a model that takes these `turns`.
    fn window(&self, turns: Vec<Value>) -> Option<Window<'_>> {
        self.script_model(json!(turns));
        let window = Window::open(&self.p)?;
        window.tmux(&["resize-window", "-x", "120", "-y", "50"]);
        let isolated = ISOLATED[2..].join(" ");
        window.enter(&format!(
            "clear; AGENT={} PS1='near> ' exec {isolated} python3 {MODEL} $TMP/model bash --norc",
            self.agent
        ));
        window.until("the shell", |it| it.screen().lines().any(|line| line == "near>"));
        Some(window)
    }

    fn await_interface(&self, window: &Window<'_>) {
        let sign = match self.agent {
            "claude" => "bypass permissions on",
            "codex" => "Ask Codex to do anything",
            "opencode" => "ctrl+p commands",
            "aider" => {
                window.until("its prompt", |it| it.screen().trim_end().ends_with("\n>"));
                return;
            }
            _ => "Type your message",
        };
        window.expect(sign);
    }

    /// An interface that is still starting drops keys, and one takes Enter straight after them for part of a paste.
    fn type_in(&self, window: &Window<'_>, text: &str) {
        self.await_interface(window);
        window.until(text, |it| {
            it.press("C-u").tmux(&["send-keys", "-l", text]);
            soon(|| it.screen().contains(text))
        });
        std::thread::sleep(Duration::from_millis(500));
        window.press("Enter");
    }

    /// Gemini also drops an Enter while it loads a conversation.
    fn say(&self, window: &Window<'_>, text: &str) {
        let count = || self.p.sh("cat $TMP/model/requests.jsonl 2> /dev/null | wc -l");
        let before = count();
        self.type_in(window, text);
        window.until("a request", |it| {
            let is_sent = soon(|| count() != before);
            if !is_sent {
                it.press("Enter");
            }
            is_sent
        });
    }

    fn leave(&self, window: &Window<'_>) {
        self.type_in(
            window,
            if ["gemini", "qwen"].contains(&self.agent) { "/quit" } else { "/exit" },
        );
        // On a busy machine, Gemini can drop that Enter too.
        window.until("the end", |it| {
            let is_taken = self.agent != "gemini" || soon(|| !it.screen().contains("Ctrl+Y"));
            if !is_taken && it.screen().contains("* /quit") {
                it.press("Enter");
            }
            is_taken
        });
    }

    #[track_caller]
    fn last_request_has(&self, parts: &[&str]) {
        let last = self.requests().pop().unwrap();
        let missing: Vec<_> = parts.iter().filter(|it| !last.contains(**it)).collect();
        assert!(missing.is_empty(), "the model has not had {missing:?}");
    }
}

/// Whether it `holds` within four seconds.
fn soon(holds: impl Fn() -> bool) -> bool {
    (0..20).any(|_| {
        std::thread::sleep(Duration::from_millis(200));
        holds()
    })
}

pub fn an_interactive_edit_lands_once_it_has_had_the_feedback(b: &Bench) {
    b.p.configure(
        "[[gate]]\nname = 'sum'\nrun = 'test -e two.txt || { echo EXPECTED-$((6*7)); false; }'",
    );
    let turns =
        [b.edit("one.txt", "x\n", "FIRST-ANSWER"), b.edit("two.txt", "x\n", "SECOND-ANSWER")];
    let home = b.home();
    let Some(window) = b.window(turns.concat()) else { return };
    window.enter("treegate do -i --agent $AGENT FIRST-PROMPT").expect("FIRST-ANSWER");
    b.leave(&window);
    window.expect("Reopen the conversation").enter("y").expect("SECOND-ANSWER");
    b.leave(&window);
    window.expect("landed: 2 files");
    b.last_request_has(&["FIRST-PROMPT", "FIRST-ANSWER", "EXPECTED-42"]);
    let report = b.p.tg(&["show", "last"]);
    assert_eq!((&report.json["confined"], &report.json["warnings"]), (&json!(true), &json!([])));
    assert_eq!(report.json["blocked_hosts"], json!([]));
    assert_eq!(b.home(), home, "it has written in the home folder");
}

pub fn a_takeover_of_a_live_run_remembers_and_is_remembered(b: &Bench) {
    let stuck = json!({"say": "never", "wait": "never"});
    let turns = [
        b.edit("one.txt", "x\n", "FIRST-ANSWER"),
        vec![stuck],
        b.edit("two.txt", "x\n", "TYPED-ANSWER"),
    ];
    let Some(window) = b.window(turns.concat()) else { return };
    window.enter(
        "treegate do --detach --name task --gate 'test -e two.txt' --agent $AGENT FIRST-PROMPT",
    );
    eventually("the retry", || b.p.has("../model/never.waiting"));
    window.enter("clear; treegate continue task -i");
    // Gemini takes input before it has loaded the conversation.
    window.expect(if b.agent == "aider" { "Restored previous" } else { "FIRST-ANSWER" });
    b.say(&window, "TYPED-WORDS");
    window.expect("TYPED-ANSWER");
    b.last_request_has(&["FIRST-PROMPT", "FIRST-ANSWER", "TYPED-WORDS"]);
    b.leave(&window);
    window.expect("landed: 2 files");
    drop(window);

    let next =
        b.beside(json!([{"say": "Because."}]), "treegate --json continue task why").is("unchanged");
    b.last_request_has(&["FIRST-ANSWER", "TYPED-WORDS", "TYPED-ANSWER"]);
    assert!(!next.stderr.contains("warning"), "{}", next.stderr);
}

pub fn a_closed_window_loses_neither_work_nor_conversation(b: &Bench) {
    let Some(window) = b.window(b.edit("one.txt", "x\n", "TYPED-ANSWER")) else { return };
    window.enter("treegate do -i --agent $AGENT");
    b.say(&window, "TYPED-WORDS");
    window.expect("TYPED-ANSWER");
    eventually("the edit", || b.p.sh("treegate diff talk").contains("one.txt"));
    b.await_interface(&window);
    // Qwen shows an answer a moment before it saves that.
    let saved = "grep -rl TYPED-ANSWER --include '*.jsonl' ~/.cache/treegate || true";
    eventually("the saved answer", || b.agent != "qwen" || !b.p.sh(saved).is_empty());
    drop(window);
    let ended = b.p.tg(&["wait", "talk"]).is("interrupted");
    assert_eq!(b.p.kept(&ended, "one.txt"), "x");
    assert_eq!(ended.json["agent"]["cost"].is_number(), b.agent == "claude");
    b.beside(json!([{"say": "Done"}]), "treegate --json continue talk").is("landed");
    b.last_request_has(&["TYPED-WORDS", "TYPED-ANSWER"]);
}

pub fn a_message_in_mid_run_reaches_the_same_conversation(b: &Bench) {
    // The model answers once the run has the message, with a command that leaves time to pass it on.
    let first = match b.agent {
        "aider" => json!({"say": "FIRST-ANSWER", "wait": "sent"}),
        _ => json!({"shell": "sleep 2; echo FIRST-ANSWER", "wait": "sent"}),
    };
    let takes_it_at_once = ["claude", "opencode", "qwen"].contains(&b.agent);
    let end_of_turn = (!takes_it_at_once && b.agent != "aider").then(|| json!({"say": "So far."}));
    let turns =
        [vec![first], end_of_turn.into_iter().collect(), b.edit("new.txt", "x\n", "Done")].concat();
    let script = "run=$(treegate do --detach --retries 0 --gate 'test -e new.txt' --agent $AGENT FIRST-PROMPT)
        until test -e $TMP/model/sent.waiting; do sleep 0.05; done
        treegate continue $run '/help THE-MESSAGE' >&2; rm $TMP/model/sent.waiting
        treegate --json wait $run";
    assert_eq!(b.beside(json!(turns), script).is("landed").text("/agent/summary"), "Done");
    b.last_request_has(&["FIRST-PROMPT", "FIRST-ANSWER", "THE-MESSAGE"]);
    let requests = b.requests();
    assert_eq!(requests.len(), turns.len());
    assert_eq!(requests[1].contains("THE-MESSAGE"), takes_it_at_once || b.agent == "aider");
    assert_eq!(requests[turns.len() - 1].matches("THE-MESSAGE").count(), 1);
}

#[test]
fn after_a_clear_claude_code_goes_on_with_the_last_conversation_that_has_an_answer() {
    let Some(b) = Bench::new("claude") else { return };
    let Some(window) =
        b.window(vec![json!({"say": "FIRST-ANSWER"}), json!({"say": "SECOND-ANSWER"})])
    else {
        return;
    };
    window.enter("treegate do -i --name task FIRST-PROMPT").expect("FIRST-ANSWER");
    let clear = |answer: &str| {
        b.type_in(&window, "/clear");
        window.until("a clear screen", |it| !it.screen().contains(answer));
    };
    clear("FIRST-ANSWER");
    b.say(&window, "TYPED-WORDS");
    window.expect("SECOND-ANSWER");
    clear("SECOND-ANSWER");
    b.leave(&window);
    window.expect("unchanged");
    drop(window);
    let cost = b.p.tg(&["show", "task"]).json["agent"]["cost"].as_f64().unwrap();
    let next = b.beside(json!([{"say": "Because."}]), "treegate --json continue task why");
    b.last_request_has(&["TYPED-WORDS", "SECOND-ANSWER"]);
    let one_answer = next.json["agent"]["cost"].as_f64().unwrap();
    assert!(one_answer > 0.0 && cost >= 2.0 * one_answer, "{cost} and {one_answer}");
}
