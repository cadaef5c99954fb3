//! Runs that are started at a terminal: the keyboard, job control, and closing the window.

use crate::fixture::{Project, pause};
use crate::slow::terminal::Terminal;

/// Reads a line into `c`, from a terminal only.
const ASKER: &str =
    "test -t 0 -a -t 1 -a -t 2; echo begun > c; echo name?; read name; echo $name > c";

fn ask(p: &Project) -> Terminal<'_> {
    p.write("../asker", ASKER);
    let mut terminal = Terminal::open(p);
    terminal.press("stty -g > $TMP/modes; treegate run -- sh -e $TMP/asker\n").expect("name?");
    terminal
}

fn ends_with(terminal: &mut Terminal<'_>, code: u8) {
    terminal
        .expect("ready> ")
        .press("echo code=$?; stty -g | cmp - $TMP/modes && echo same$((1))\n");
    terminal.expect(&format!("code={code}\r")).expect("same1");
}

#[test]
fn an_interactive_worker_has_a_terminal_and_its_output_is_kept() {
    let p = Project::new();
    ends_with(ask(&p).press("typed\n"), 0);
    assert_eq!(p.sh("cat c; treegate output last"), "typed\nname?\ntyped");
}

#[test]
fn ctrl_c_interrupts_the_run() {
    let p = Project::new();
    ends_with(ask(&p).press("\x03"), 130);
    assert_eq!(p.kept(&p.tg(&["wait", "last"]).is("interrupted"), "c"), "begun");
}

#[test]
fn ctrl_z_suspends_the_run_until_fg() {
    let p = Project::new();
    let mut terminal = ask(&p);
    terminal.press("\x1a").expect("Stopped").expect("ready> ").press("fg\n").expect("asker");
    ends_with(terminal.press("typed\n"), 0);
    assert_eq!(p.read("c"), "typed\n");
}

#[test]
fn closing_the_terminal_ends_its_run_and_spares_a_detached_one() {
    let p = Project::new();
    p.write(
        "../worker",
        &p.expand(&format!("{}; echo out; echo err >&2; touch d", pause("worker"))),
    );
    p.write("../asker", ASKER);
    let mut terminal = Terminal::open(&p);
    terminal.press("treegate run --name away --detach -- sh -e $TMP/worker\n").expect("ready> ");
    terminal.press("treegate run --name here -- sh -e $TMP/asker\n").expect("name?");
    p.wait_for("worker.waiting");
    drop(terminal);
    assert_eq!(p.kept(&p.tg(&["wait", "here"]).is("interrupted"), "c"), "begun");
    p.sh("rm $TMP/worker.waiting");
    p.tg(&["wait", "away"]).is("landed");
    assert_eq!(p.sh("treegate output away"), "out\nerr");
}

#[test]
fn ctrl_c_in_the_shell_of_a_run_does_not_end_the_run() {
    let mut p = Project::new();
    p.set("SHELL", "bash");
    p.write("../home/.bashrc", "PS1='slot> '");
    p.run(&["--gate", "grep good c"], "echo bad > c").is("gate_failed");
    let mut terminal = Terminal::open(&p);
    terminal.press("stty -g > $TMP/modes; treegate shell last\n").expect("slot> ");
    terminal.press("\x03").expect("slot> ");
    terminal.press("sh -c 'echo asleep$((1)); exec sleep 500'\n").expect("asleep1");
    terminal.press("\x03").expect("slot> ");
    ends_with(terminal.press("echo good > c; exit\n"), 0);
    assert_eq!(p.read("c"), "good\n");
}

#[test]
fn leaving_the_shell_of_a_held_run_asks_whether_it_is_to_land() {
    let mut p = Project::new();
    p.set("SHELL", "bash");
    p.write("../home/.bashrc", "PS1='slot> '");
    p.run(&["--land", "none"], "touch c").is("held");
    let mut terminal = Terminal::open(&p);
    for (answer, has_landed) in [("\n", false), ("y\n", true)] {
        terminal.press("stty -g > $TMP/modes; treegate shell last\n").expect("slot> ");
        terminal.press("touch d\n").expect("slot> ").press("\x04").expect("[y/N]");
        ends_with(terminal.press(answer), 0);
        terminal.expect("ready> ");
        assert_eq!((p.has("c"), p.has("d")), (has_landed, has_landed));
    }
}
