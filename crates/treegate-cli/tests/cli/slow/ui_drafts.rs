//! What is typed in `treegate ui`: comments on lines, the choices for a new run, and their drafts.

use crate::agents::define;
use crate::fixture::{Project, eventually, pause};
use crate::slow::tmux::Window;

const CLICK: u8 = 0;
const RECORD: &str = "printf '%s\\n' \"$message\" > seen";
const DRAFTS: &str = ".git/treegate/drafts-$(id -u)";
/// Enter opens the run, and its diff is the third tab.
const TO_DIFF: &str = "Enter Tab Tab";

/// It has a held run, and an agent that lands the prompt which it gets as the file `seen`.
fn reviewed(worker: &str) -> Project {
    let p = Project::new();
    define(&p, RECORD, "");
    p.run(&["--name", "work", "--land", "none"], worker).is("held");
    p
}

/// The prompt that the agent got in the run that has continued the held one.
fn sent(p: &Project) -> String {
    eventually("a second run", || p.tg(&["log"]).json.as_array().unwrap().len() == 2);
    let run = p.tg(&["wait", "last"]).text("/run").to_owned();
    p.sh(&format!("git --git-dir .git/treegate/work.git show refs/treegate/runs/{run}:seen"))
}

fn drafts(p: &Project) -> String {
    p.sh(&format!("cat {DRAFTS}/*.json 2> /dev/null || true"))
}

fn start(ui: &Window<'_>) {
    ui.enter("clear; sh -c 'echo $$ > $TMP/pid; exec treegate ui'").expect("? keys");
}

#[test]
fn comments_across_two_files_arrive_as_one_message_with_their_places_and_code() {
    let p = reviewed("printf '```\\n\\tcode\\n' >> b/x; sed -i 's/^7$/7 up/; /^30$/d' lines");
    let Some(ui) = Window::ui(&p) else { return };
    ui.press(TO_DIFF).expect(">2 + ```").press("V j i").enter("No fences");
    ui.expect("c send 1 comment").press("Right").expect("> 7 - 7");
    ui.press("k V j j i").expect("Comment on lines, old line 7 and new lines 6-7").enter("Why");
    ui.press("i").enter(" up?").expect("▌ Why up?");
    ui.point(CLICK, "10   10").press("i").enter("A slip").expect("c send 3 comments");
    ui.press("D").expect("Delete the comment on new line 10?").press("y");
    ui.press("G k k k").expect(">30 - 30").press("i").paste("Keep\nthis").press("Enter");
    ui.press("]").expect(">*▌ Keep").press("]").expect("▌ No fences").expect(">*On these 2 lines");
    ui.press("]").expect("▌ Why up?").looks_like("comments_in_the_diff");
    ui.press("c").expect("With 3 comments").expect("lines:30 Keep").enter("Nearly there.");

    let message = sent(&p);
    let comments = "## 1. b/x, new lines 2-3\n\n````diff\n+```\n+\tcode\n````\n\nNo fences\n\n\
        ## 2. lines, old line 7 and new lines 6-7\n\n```diff\n 6\n-7\n+7 up\n```\n\nWhy up?\n\n\
        ## 3. lines, old line 30\n\n```diff\n-30\n```\n\nKeep\nthis";
    assert!(message.contains("Nearly there.\n\nThese are comments"), "{message}");
    assert!(message.contains(comments), "{message}");
    eventually("the end of the drafts", || drafts(&p).is_empty());
}

#[test]
fn the_box_leaves_the_marked_lines_in_sight() {
    let p = reviewed("seq 101 160 > c; touch d e f g h");
    let Some(ui) = Window::ui(&p) else { return };
    ui.press(TO_DIFF).expect("> 1 + 101").press("G V").press(&["k"; 11].join(" ")).press("i");
    ui.paste(&"A long comment.\n".repeat(20)).expect("│ A long comment.");
    for line in 149..=160 {
        ui.expect(&format!("+ {line}"));
    }
    ui.looks_like("a_comment_being_typed");

    // A box that takes the cursor's row does not move the cursor.
    ui.press("Enter g NPage").expect(">13 + 113").press(&["j"; 12].join(" ")).expect(">25 + 125");
    ui.press("c").expect("With 1 comment").press("Escape").expect("c send").expect(">25 + 125");

    ui.press("] i");
    for (width, height) in [("50", "14"), ("20", "5"), ("170", "20"), ("80", "24")] {
        ui.tmux(&["resize-window", "-x", width, "-y", height]);
        ui.press("Escape c Escape n Tab Tab Tab Left Escape ] i");
    }
    ui.expect("Comment on c, new lines 49-60");
}

#[test]
fn drafts_survive_quitting_a_kill_a_closed_window_and_a_failed_send() {
    let p = reviewed("echo one > c; echo two >> c");
    let Some(ui) = Window::open(&p) else { return };
    start(&ui);
    ui.press("n").paste("half a thought").press("Tab Tab").paste("named").press("C-c");
    ui.press(TO_DIFF).expect(">1 + one").press("i").enter("First").press("q").expect("ready>");

    start(&ui);
    ui.expect("c send 1 comment").press(TO_DIFF).expect("▌ First");
    ui.press("G i").paste("Half writ").expect("│ Half writ");
    p.sh("kill -KILL $(cat $TMP/pid)");
    drop(ui);

    let Some(ui) = Window::ui(&p) else { return };
    ui.press(TO_DIFF).expect("▌ Half writ").press("G i").enter("ten");
    ui.press("c").paste("Overall").expect("│ Overall");
    drop(ui);
    assert_eq!(p.sh(&format!("ls -ld {DRAFTS} | cut -c-10; git status -s")), "drwx------");

    p.write("treegate.toml", "notify = 'true'");
    let Some(ui) = Window::ui(&p) else { return };
    ui.press("n").expect("half a thought").expect("Name*named").press("Escape");
    ui.press("c").expect("Overall").press("Enter").expect("What you typed is kept");
    p.sh("treegate trust");
    // The screen is left before it has the answer.
    ui.expect("c send 2 comments").press("c Enter q").expect("ready>");
    let message = sent(&p);
    assert!(
        ["Overall", "First", "Half written"].iter().all(|it| message.contains(it)),
        "{message}"
    );
    let left = drafts(&p);
    assert!(left.contains("half a thought") && !left.contains("First"), "{left}");
}

#[test]
fn a_newer_draft_is_left_alone_and_a_damaged_one_is_set_aside() {
    let p = reviewed("echo one > c");
    p.sh(&format!(
        "mkdir {DRAFTS}; cd {DRAFTS}; echo '{{\"version\": 2}}' > a.json; echo '{{\"ver' > b.json"
    ));
    let Some(ui) = Window::ui(&p) else { return };
    ui.expect("a newer treegate wrote a draft").expect("a draft is damaged").press("Escape");
    ui.press(TO_DIFF).expect(">1 + one").press("i").enter("Mine").press("c Enter");
    assert!(sent(&p).contains("Mine"));
    eventually("the end of the draft", || drafts(&p) == "{\"version\": 2}");
    assert_eq!(p.sh(&format!("ls {DRAFTS}")), "a.json\nb.damaged");
}

#[test]
fn comments_on_a_live_run_follow_their_code_and_outlast_it() {
    let p = Project::new();
    define(&p, RECORD, "");
    let worker = format!(
        "printf 'first\\nsecond\\n' > c; {}; sed -i '1i above' c; {}; sed -i /second/d c; {}; rm c; {}; touch d",
        pause("one"),
        pause("two"),
        pause("three"),
        pause("four")
    );
    let run = p.detach(&["--land", "none"], &worker);
    p.wait_for("one.waiting");
    let Some(ui) = Window::ui(&p) else { return };
    ui.expect("[Output]")
        .press("Enter Tab")
        .expect(">1 + first")
        .press("j i")
        .expect("Comment on c");
    p.sh("rm $TMP/one.waiting");
    p.wait_for("two.waiting");
    ui.enter("Mine").expect("1 comment waiting").expect(">3 + second");
    assert!(ui.screen().contains("+ second\n   ▌ Mine"), "{}", ui.screen());
    p.sh("rm $TMP/two.waiting");
    ui.expect("On c, new line 2, no longer in the diff").expect("▌ +second");
    p.wait_for("three.waiting");
    p.sh("rm $TMP/three.waiting");
    ui.expect("It has changed no file").expect("▌ Mine");
    p.wait_for("four.waiting");
    p.sh("rm $TMP/four.waiting");
    p.tg(&["wait", &run]).is("held");
    ui.expect("c send 1 comment").press("c Enter");
    assert!(sent(&p).contains("c, new line 2\n\n```diff\n+second\n```\n\nMine"));
}

#[test]
fn a_new_run_gets_the_agent_the_name_and_the_landing_that_are_chosen() {
    let p = Project::new();
    let others = "[agents.absent]\nrun = ['no-such-program']\n[agents.other]\nrun = 'cat > other'";
    define(&p, RECORD, others);
    let Some(ui) = Window::ui(&p) else { return };
    ui.press("n").paste("--help me").expect("Agent*[default]*mine*other");
    assert!(!ui.screen().contains("absent"));
    ui.press("Tab Left Tab").paste("--my-name").press("Tab Right Right Right Tab");
    ui.expect("[other]").expect("[branch]").enter("topic/x").expect(">*my-name*committed");
    assert!(p.sh("git show topic/x:other").contains("--help me"));

    ui.press("n").paste("again").point(CLICK, " commit  branch").expect("[commit]");
    ui.press("Enter").expect(">*again*committed");
    assert!(p.sh("git show HEAD:seen").contains("again"));
}

#[test]
fn a_comment_reaches_an_agent_that_is_still_at_work() {
    let p = Project::new();
    define(
        &p,
        &format!("if [ -e c ]; then {RECORD}; else echo one > c; {}; fi", pause("agent")),
        "",
    );
    p.tg(&["do", "--detach", "--no-confine", "go"]).is("running");
    p.wait_for("agent.waiting");
    let Some(ui) = Window::ui(&p) else { return };
    ui.expect("1 running")
        .press("Enter Tab")
        .expect(">1 + one")
        .press("i")
        .enter("Say two")
        .press("c")
        .enter("");
    ui.expect("sent to the agent");
    p.sh("rm $TMP/agent.waiting");
    p.tg(&["wait", "last"]).is("landed");
    assert!(p.read("seen").contains("+one\n```\n\nSay two"), "{}", p.read("seen"));
}

#[test]
fn comments_stay_with_a_task_that_goes_on_and_its_diff_is_the_whole() {
    let p = Project::new();
    define(&p, RECORD, "");
    p.run(&["--name", "work"], "echo one > c").is("landed");
    let Some(ui) = Window::ui(&p) else { return };
    ui.press(TO_DIFF).expect(">1 + one").press("i").enter("Say two").press("q").expect("ready>");
    let second = p.tg(&["continue", "work", "--", "touch", "d"]).is("landed");
    start(&ui);
    ui.press(TO_DIFF).expect("A d").expect("▌ Say two").press("c").enter("").expect("started");
    assert_eq!(p.tg(&["wait", "work"]).is("landed").text("/parent"), second.text("/run"));
    assert!(p.read("seen").contains("Say two"));
}
