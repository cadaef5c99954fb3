//! `-i`, with an interface that is a shell script. `real_agents/talking.rs` has the real ones.

use crate::agents::define;
use crate::fixture::Project;
use crate::slow::tmux::Window;

/// Its interface shows its first message, and runs each line that is typed.
fn project() -> Option<Project> {
    let p = Project::new();
    let interface = "cat {prompt_file}; trap 'echo CAUGHT' INT; while printf 'agent: '; read -r line; [ \"$line\" != bye ]; do eval \"$line\"; done";
    let script = "printf '%s\\n' \"$message\" | grep ^say- >> heard";
    define(&p, script, &format!("interactive = {}", serde_json::json!(interface)));
    p.has_bubblewrap().then_some(p)
}

#[test]
fn it_is_sealed_can_check_and_is_offered_again_with_the_feedback() {
    let Some(p) = project() else { return };
    p.tg(&["do", "-i"]).exits(2).says("needs a terminal");
    p.write("../home/private", "PRIVATE");
    p.configure("[[gate]]\nname = 'sum'\nrun = 'echo EXPECTED-$((6*7)); grep -q right new'");
    let Some(window) = Window::open(&p) else { return };
    window.enter("treegate do -i").expect("agent:");
    window
        .enter("cat ~/private; echo wrong > new; treegate check")
        .expect("No such file")
        .expect("EXPECTED-42");
    window
        .enter("clear; echo SLEEP$((1+1)); sleep 600")
        .expect("SLEEP2")
        .press("C-c")
        .expect("CAUGHT");
    window.enter("bye").expect("Reopen the conversation with this feedback? [Y/n]").enter("");
    window.expect("All of its output is in").enter("clear; echo again >> new").enter("bye");
    window.expect("[Y/n]").enter("n").expect("gate_failed").expect("ready>");
    assert!(!p.has("new"));

    window.enter("clear; treegate continue talk -i 'THE PROMPT'").expect("agent:");
    window.enter("echo right >> new").enter("bye").expect("landed: 1 file");
    assert_eq!(p.read("new"), "wrong\nagain\nright\n");
}

#[test]
fn a_message_from_elsewhere_is_given_to_the_agent_when_the_user_leaves() {
    let Some(p) = project() else { return };
    let Some(window) = Window::open(&p) else { return };
    window.enter("treegate do -i").expect("agent:");
    p.tg(&["continue", "talk", "say-1"]).is("running");
    window.enter("bye").expect("landed: 1 file");
    assert_eq!(p.read("heard"), "say-1\n");
}

#[test]
fn a_live_run_is_not_stopped_for_an_agent_that_has_no_interface() {
    let p = Project::new();
    define(&p, "sleep 600", "");
    p.tg(&["do", "--detach", "go"]).is("running");
    let Some(window) = Window::open(&p) else { return };
    window.enter("treegate continue last -i").expect("has no terminal interface");
    p.tg(&["show", "last"]).is("running");
    p.tg(&["stop", "last"]).exits(0);
}

#[test]
fn a_message_or_a_stop_ends_the_question() {
    let Some(p) = project() else { return };
    let Some(window) = Window::open(&p) else { return };
    window.enter("treegate do -i --gate 'grep -q say-1 heard'").expect("agent:");
    window.enter("touch new").enter("bye").expect("[Y/n]");
    p.tg(&["continue", "talk", "say-1"]).is("running");
    window.expect("landed: 2 files").enter("clear; treegate do -i --gate false").expect("agent:");
    window.enter("touch other").enter("bye").expect("[Y/n]");
    assert_eq!(p.tg(&["stop", "talk"]).text("/outcome"), "gate_failed");
    p.tg(&["continue", "talk"]).is("error").says("with a prompt");
}
