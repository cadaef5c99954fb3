//! `treegate ui` at work, driven through tmux. `ui_terminal` has what it does to the terminal.

use crate::agents::define;
use crate::fixture::{Answer, HOLD, Project, eventually, pause};
use crate::slow::tmux::Window;

/// A long log with the failure in its middle.
const GATE: &str = "[[gate]]\nname = 'test'
run = 'seq 300; if grep -q bad a; then echo \"AssertionError: a is bad\"; seq 1000 1300; exit 1; fi'";

#[test]
fn three_runs_are_started_and_one_fails_is_continued_and_part_of_another_is_applied_and_undone() {
    let p = Project::new();
    p.configure(&format!(
        "{GATE}\n[[rule]]\nreason = 'Look first.'\npaths = ['lines']\naction = 'hold'"
    ));
    let script = format!(
        "case $message in
         *mend-it*) echo good > a; echo Mended;;
         *first-job*) echo Editing a; echo bad > a; [ -e $TMP/agent/paused ] || {{ touch $TMP/agent/paused; {}; }};;
         *second-job*) sed -i 's/^7$/7 up/' lines; echo y > b/x; echo Two files;;
         *) echo Thinking; echo new > c; {};; esac",
        pause("agent/first"),
        pause("agent/third")
    );
    p.sh("mkdir $TMP/agent");
    define(&p, &script, "[sandbox]\nworker_writable = ['$TMP/agent']");
    // An agent that is not confined has a warning, which would be on the screens.
    let Some(ui) = p.has_bubblewrap().then(|| Window::ui(&p)).flatten() else { return };
    ui.looks_like("no_runs").press("?").looks_like("keys").press("Escape");

    ui.press("n").expect("New prompt").enter("first-job").expect("Editing a");
    ui.press("n").enter("second-job").expect(">*second-job*held");
    ui.press("n").enter("third-job").expect(">*third-job*work*s*1").looks_like("three_runs");

    ui.press("j").expect("Editing a");
    p.sh("rm $TMP/agent/first.waiting");
    ui.expect(">*first-job*gate_failed").press("Enter").looks_like("summary_of_a_failure");
    ui.press("BTab").looks_like("gate_at_its_failure").press("G").expect("1300");
    ui.press("Escape c").expect("Continue first-job").enter("mend-it").expect(">*first-job*landed");
    assert_eq!(p.read("a"), "good\n");

    ui.press("/").enter("second").expect(">*second-job").press("Tab Tab").expect("[ ] M b/x");
    ui.press("Enter Right Space").looks_like("a_ticked_file").press("a").expect("▌ landed: 1 file");
    assert_eq!(p.sh("grep up lines; cat b/x"), "7 up\nx");

    ui.expect("u undo").press("u").expect("Undo second-job").press("n").expect("u undo");
    assert_eq!(p.sh("grep -c up lines"), "1");
    ui.press("u").looks_like("undo_asks_first").press("y").expect(">*second-job-part*undone");
    ui.expect("▌ undone")
        .expect("1 running")
        .press("g")
        .expect(">*second-job*held")
        .expect("applied as run*undone");
    assert_eq!(p.sh("git status -s"), " M a");

    ui.press("q").expect("ready>");
    p.sh("rm $TMP/agent/third.waiting");
    p.tg(&["wait", "third-job"]).is("landed");
}

#[test]
fn a_run_is_stopped_dropped_finished_by_hand_and_committed() {
    let mut p = Project::new();
    p.set("SHELL", "/bin/sh");
    let run = p.detach(&["--name", "slow"], &format!("echo begun > c; {}", pause("worker")));
    let Some(ui) = Window::ui(&p) else { return };
    p.wait_for("worker.waiting");
    ui.press("a")
        .expect("It is still running")
        .press("s")
        .expect("Stop slow")
        .press("Enter")
        .expect("s stop");
    p.tg(&["show", &run]).is("running");
    ui.press("s y").expect(">*slow*interrupted").expect("1 in the inbox").expect("d drop");
    ui.press("d").expect("Dropped 1 run").expect("0 in the inbox");

    ui.press("x").expect("Try slow").enter("echo \"$(cat c) there\"; echo tried >> c");
    ui.expect("begun there")
        .expect("Press Enter to go back")
        .press("Enter")
        .expect("0 in the inbox");

    ui.press("!")
        .expect("You are in a worktree")
        .enter("echo by hand >> c; exit 0")
        .expect("slow*landed later");
    ui.expect("m commit")
        .press("m")
        .expect("Commit slow")
        .enter("--my $(message)")
        .expect(">*committed");
    assert_eq!(p.sh("git log -1 --format=%s; git show HEAD:c"), "--my $(message)\nbegun\nby hand");
}

#[test]
fn an_error_is_shown_with_its_next_step_and_the_prompt_is_not_lost() {
    let p = Project::new();
    define(&p, "echo \"$message\" > seen", "");
    p.write("treegate.toml", "notify = 'true'");
    let Some(ui) = Window::ui(&p) else { return };
    ui.paste("a q").expect("press n and paste it again");
    ui.press("n").expect("New prompt").paste("one\n\x1b[2J日本").press("Escape").expect("n draft");
    ui.press("n")
        .expect("日本")
        .press("Enter")
        .expect("treegate trust")
        .expect("What you typed is kept");
    p.sh("treegate trust");
    ui.press("n").expect("日本").press("Enter").expect(">*landed");
    assert_eq!(p.tg(&["show", "last"]).text("/prompt"), "one\n\x1b[2J日本");

    p.run(&["--name", "kept", "--land", "none"], "echo theirs > a").is("held");
    p.write("a", "mine\n");
    ui.expect("kept*held")
        .press("g")
        .expect(">*kept")
        .press("a")
        .expect("▌ conflict")
        .expect("▌*! opens a shell");
    assert_eq!(p.read("a"), "mine\n");
}

#[test]
fn attempts_are_grouped_and_compared_and_one_is_landed() {
    let p = Project::new();
    let other = "[agents.other]\nrun = 'echo a or b > a; echo y > b/x; echo Changed both'";
    define(&p, "echo a and b > a; echo Changed one", other);
    p.tg(&["do", "--agent", "mine", "--agent", "other", "--pick", "none", "choose"]).is("held");
    let Some(ui) = Window::ui(&p) else { return };
    ui.expect("×2 choose").press("v").looks_like("two_attempts");
    ui.press("Right").expect("It has not changed this file").expect("│*- x");
    ui.press("Tab a").expect("landed: 2 files");
    assert_eq!(p.sh("cat a b/x"), "a or b\ny");
    ui.expect("landed later")
        .expect("0 running")
        .point(0, "choose-1")
        .press("a")
        .expect("Another attempt has landed");
}

#[test]
fn a_pipeline_folds_and_is_undone_as_a_whole() {
    let p = Project::new();
    let step = "[[step]]\nid = 'make'\neach = { command = 'seq 9' }\nrun = 'test $TREEGATE_ITEM != 4 && touch f$TREEGATE_ITEM'";
    p.write("../plan.toml", step);
    p.tg(&["pipeline", "--jobs", "1", "$TMP/plan.toml"]).is("worker_failed");
    let Some(ui) = Window::ui(&p) else { return };
    ui.expect("▸ 8/9").expect("│ make*worker_failed");
    assert!(!ui.screen().lines().any(|it| it.contains("│ make") && it.contains("landed")));
    ui.press("z")
        .expect("▾ 8/9")
        .expect("│ make*landed")
        .press("u")
        .point(0, "y yes")
        .expect("undone: 8 files");
    assert_eq!(p.sh("git status -s"), "");
}

#[test]
fn the_queue_shows_what_is_gated_together_and_the_worktrees_have_a_tab() {
    let p = Project::new();
    p.configure(HOLD);
    p.sh("treegate new feature/x; touch $TMP/hold");
    let Some(ui) = Window::ui(&p) else { return };
    ui.press("3").expect("feature/x").press("2").expect("The queue is empty");
    let mut runs = Vec::new();
    for name in ["one", "two", "three"] {
        runs.push(p.start_run(&["--name", name], &format!("touch {name}")));
        p.wait_for("gate.waiting");
        p.wait_for_queue(runs.len());
    }
    ui.expect("1 *one*gate hold").expect("3 *three*waiting");
    p.sh("touch $TMP/hold; rm $TMP/gate.waiting");
    ui.expect("#1 to #2 together: gate hold").press("g").looks_like("queue");
    p.wait_for("gate.waiting");
    let status = p.tg(&["status"]).json;
    assert_eq!(status["runs"][1]["gated_with"][0], status["runs"][0]["run"]);
    p.sh("rm $TMP/gate.waiting");
    runs.into_iter().for_each(|it| drop(Answer::of(it).is("landed")));
}

#[test]
fn the_diff_of_a_live_run_grows_and_its_work_is_saved_when_it_is_killed() {
    let p = Project::new();
    let worker = format!("echo early > c; {}; echo late >> c; {}", pause("one"), pause("two"));
    let Some(ui) = Window::ui(&p) else { return };
    let mut run = p.start_run(&[], &worker);
    p.wait_for("one.waiting");
    ui.expect("[Output]").press("Tab").expect("+ early");
    p.sh("rm $TMP/one.waiting");
    ui.expect("+ late");
    run.kill().and_then(|()| run.wait()).unwrap();
    ui.expect("interrupted").expect("a apply").press("a").expect("landed: 1 file");
    assert_eq!(p.read("c"), "early\nlate\n");
}

#[test]
fn a_diff_hides_nothing_and_files_that_cannot_land_alone_are_ticked_together() {
    let p = Project::new();
    p.sh(r"printf 'if admin\nx\377\n' > c; printf '\0' > d");
    let worker = r"rm a; mkdir a; echo in > a/1; echo in > a/2; chmod +x d; printf 'if ad\342\200\213min\nx\376\n' > c; printf 'y\r\n' > b/x
        head -c 200000 /dev/urandom >> d";
    p.run(&["--land", "none"], worker).is("held");
    let Some(ui) = Window::ui(&p) else { return };
    ui.press("Enter Tab Tab").expect("1 - a");
    assert!(!ui.screen().contains("+ in"));
    ui.press("Space").expect("apply 3 files").press("l l l").expect(r"+ y\r");
    ui.press("l").expect(r"+ if ad\u{200b}min").expect(r"- x\xff").expect(r"+ x\xfe");
    ui.press("l").expect("new mode 100755").expect("The file is binary");
    ui.press("a")
        .expect("landed: 3 files")
        .expect(">*sh-part*landed")
        .expect("0 running")
        .press("g Tab Tab")
        .expect("D a*landed");
}

#[test]
fn a_run_of_another_worktree_is_named_so_and_keys_act_there() {
    let p = Project::new();
    p.sh("git worktree add -q $TMP/side; treegate -C $TMP/side run --land none -- touch c");
    let Some(ui) = Window::ui(&p) else { return };
    ui.expect("side: touch").expect("another worktree").press("a").expect("▌ landed: 1 file");
    assert!(p.has("../side/c") && !p.has("c"));
    ui.expect("u undo").press("u y").expect("undone: 1 file");
    assert!(!p.has("../side/c"));
}

#[test]
fn the_selection_stays_where_the_user_has_put_it_and_dropping_goes_to_the_next_in_the_inbox() {
    let p = Project::new();
    for name in ["third", "second", "first"] {
        p.run(&["--name", name, "--land", "none"], &format!("touch {name}")).is("held");
    }
    p.configure(HOLD);
    p.sh("touch $TMP/hold");
    let Some(ui) = Window::ui(&p) else { return };
    ui.press("a").expect(">*first*gate hold").point(0, "second").press("d").expect("Dropped 1 run");
    p.wait_for("gate.waiting");
    p.sh("rm $TMP/gate.waiting");
    ui.expect("landed: 1 file").expect("first*landed later").expect(">*third*held");
}

#[test]
fn the_filter_finds_a_run_far_back_in_the_history() {
    let p = Project::new();
    p.run(&["--name", "oldest"], "touch Needle").is("landed");
    p.run(&["--name", "filler"], "true").is("unchanged");
    let fill = "import sqlite3; db = sqlite3.connect('.git/treegate/history.sqlite')
for n in range(500): db.execute('INSERT INTO runs (id, record) SELECT ?1, replace(record, id, ?1) FROM runs WHERE seq = 2', ['%08d' % n])
db.commit()";
    if !p.can("Python with SQLite", &format!("python3 -c \"{fill}\"")) {
        return;
    }
    let Some(ui) = Window::ui(&p) else { return };
    ui.press("/").enter("landed needle").expect(">*oldest").press("Escape").expect("filler");
    ui.expect(">*oldest").press("/").enter("no such").expect("No run matches");
}

#[test]
fn the_pager_gets_a_safe_copy_and_the_editor_a_file_that_has_landed() {
    let mut p = Project::new();
    p.set("PAGER", "cp -t $TMP/paged");
    p.set("EDITOR", "sed -i s/old/edited/");
    p.sh("mkdir $TMP/paged");
    p.run(&[], r"printf 'old \033[2J\n' | tee '$(touch owned) -x'").is("landed");
    let Some(ui) = Window::ui(&p) else { return };
    ui.press("Tab Tab").expect("+ old").press("p").expect("Press Enter to go back").press("Enter");
    assert!(p.sh("cat $TMP/paged/*.diff").ends_with(r"+old \u{1b}[2J"));
    ui.expect("? keys").press("e");
    eventually("the edit", || p.read("$(touch owned) -x").starts_with("edited"));
    p.sh("rm -r $TMP/paged");
    ui.expect("? keys").press("p").expect("error:*ended with").expect("set PAGER");
    assert!(!p.has("owned"));
}
