//! What `treegate ui` does with the terminal: sizes, colours, the mouse, others' text, and giving it back.

use crate::fixture::{Project, eventually, is_running, pause};
use crate::slow::tmux::Window;

const CLICK: u8 = 0;
const WHEEL_UP: u8 = 64;

/// Starts the screen after `prefix`, with its process id in `$TMP/pid`.
fn start(ui: &Window<'_>, prefix: &str) {
    ui.enter(&format!(
        "clear; stty -g > $TMP/modes; {prefix} sh -c 'echo $$ > $TMP/pid; exec treegate ui'"
    ));
}

#[track_caller]
fn is_given_back(ui: &Window<'_>, code: u8) {
    let modes = "#{alternate_on}#{mouse_any_flag}#{cursor_flag}";
    ui.until("the usual modes", |it| it.tmux(&["display", "-p", modes]).trim() == "001");
    ui.until("the prompt", |it| it.screen().trim_end().ends_with("ready>"));
    ui.enter("echo code=$?.$(stty -g | cmp - $TMP/modes && echo same)")
        .expect(&format!("code={code}.same"));
}

#[test]
fn without_a_terminal_it_points_to_status() {
    let p = Project::new();
    p.tg(&["ui"]).exits(2).says("treegate status");
    let output = p.command("treegate", &["ui"]).output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
    assert!(String::from_utf8_lossy(&output.stderr).contains("`treegate status`"));
}

#[test]
fn the_terminal_is_given_back_however_it_ends() {
    let p = Project::new();
    let Some(ui) = Window::open(&p) else { return };
    for key in ["q", "C-c"] {
        start(&ui, "");
        is_given_back(ui.expect("? keys").press(key), 0);
    }
    for (signal, code) in [("TERM", 143), ("INT", 130), ("HUP", 129), ("QUIT", 131)] {
        start(&ui, "");
        ui.expect("? keys");
        p.sh(&format!("kill -{signal} $(cat $TMP/pid)"));
        is_given_back(&ui, code);
    }
    if cfg!(debug_assertions) {
        start(&ui, "TREEGATE_UI_PANIC=1");
        is_given_back(ui.expect("a test has asked for a panic"), 101);
    }
}

#[test]
fn it_is_suspended_by_ctrl_z_or_a_signal_and_comes_back() {
    let p = Project::new();
    let Some(ui) = Window::open(&p) else { return };
    start(&ui, "");
    is_given_back(ui.expect("? keys").press("C-z"), 148);
    ui.enter("clear; fg").expect("There are no runs yet");
    p.sh("kill -TSTP $(cat $TMP/pid)");
    is_given_back(&ui, 148);
    ui.enter("clear; fg").expect("There are no runs yet").press("2").expect("The queue is empty");
    is_given_back(ui.press("q"), 0);
}

#[test]
fn closing_the_window_ends_the_screen_and_not_what_it_started() {
    let p = Project::new();
    p.run(&["--land", "none"], "touch c").is("held");
    p.configure(&format!(
        "[sandbox]\nbackend = 'none'\n[[gate]]\nname = 'slow'\nrun = '{}'",
        pause("gate")
    ));
    let Some(ui) = Window::open(&p) else { return };
    ui.enter("treegate -C $REPO ui").expect("a apply").press("a").expect("Applying");
    p.wait_for("gate.waiting");
    let command = p.expand("$REPO\0ui");
    assert!(is_running(&command));
    drop(ui);
    eventually("the end of the screen", || !is_running(&command));
    p.sh("rm $TMP/gate.waiting");
    p.tg(&["wait", "last"]).is("landed");
    assert!(p.has("c"));
}

#[test]
fn escape_sequences_stay_text_and_wide_characters_keep_to_their_columns() {
    let p = Project::new();
    let trap = r"\033]2;owned\007\033[?1049l\033[31mred";
    let worker = format!(
        r#"printf '{trap}\rlast {trap}\tend\r\n\377\n'; printf '日本語 %.0s' $(seq 30) > 日本語のとても長い名前.txt
        printf '{trap}\n' > "$(printf 'x\033]2;owned\007\nname')""#
    );
    p.write("../worker", &worker);
    p.run(&["--land", "none"], ". $TMP/worker").is("held");
    let Some(ui) = Window::ui(&p) else { return };
    ui.expect(r"A x\u{1b}]2;owned\u{7}\nname").press("Enter Tab").expect("last red    end");
    ui.press("Tab").expect(r"+ \u{1b}]2;owned").press("Right").looks_like("wide_characters");
    let state = ui.tmux(&["display", "-p", "#{alternate_on} #{pane_title}"]);
    assert!(state.starts_with('1') && !state.contains("owned"), "{state}");
}

#[test]
fn code_has_colours_from_the_terminals_palette_and_none_with_no_color() {
    let p = Project::new();
    p.sh("echo 'fn old() -> u8 { 1 }' > m.rs");
    p.run(&["--land", "none"], "sed -i s/old/new/ m.rs").is("held");
    let Some(ui) = Window::ui(&p) else { return };
    let has = |pattern: &str| regex::Regex::new(pattern).unwrap().is_match(&ui.styled());
    let (changed_word, keyword) = (r"\[7m(\x1b\[[\d;]*m)*new", r"(\[35|;5;5)m(\x1b\[[\d;]*m)*fn");
    ui.press("Tab Tab").until("colours", |_| has(changed_word) && has(keyword));
    assert!(!has(r"\[(4[0-8]|38;2|38;5;\d\d)[;m]"), "{}", ui.styled());
    ui.press("q").expect("ready>").enter("NO_COLOR=1 treegate ui").expect("? keys");
    ui.press("Tab Tab").until("a marked word", |_| has(changed_word));
    assert!(!has(r"\[[349][0-8][;m]"), "{}", ui.styled());
}

#[test]
fn it_is_used_with_the_mouse_and_follows_the_size_of_the_window() {
    let p = Project::new();
    p.run(&["--name", "older", "--land", "none"], "seq 100 | sed s/^/line/; touch c; echo two > d")
        .is("held");
    p.run(&["--name", "newer"], "true").is("unchanged");
    let Some(ui) = Window::ui(&p) else { return };
    ui.point(CLICK, "newer").expect(">*newer").point(CLICK, "older").expect(">*older");
    ui.point(CLICK, "Output").point(WHEEL_UP, "line100").expect("97%");
    ui.point(CLICK, "Diff").point(CLICK, "[ ] A d").expect("+ two");
    for (width, height) in [("20", "5"), ("1", "1"), ("50", "14"), ("170", "20")] {
        ui.tmux(&["resize-window", "-x", width, "-y", height]);
        ui.press("? Escape n Escape");
    }
    ui.looks_like("wide_window").point(CLICK, "a apply 1 file").expect("landed: 1 file");
    assert!(p.has("d") && !p.has("c"));
}
