//! Records that are incomplete, or were written by another version.

use rustix::process::Signal;

use crate::fixture::{Answer, Project, signal};

/// `None` without Python, whose SQLite stands in for another treegate.
fn with_sql() -> Option<Project> {
    Some(Project::new()).filter(|p| p.can("python3", "python3 -c 'import sqlite3'"))
}

fn sql(p: &Project, statement: &str) {
    let script = "import sqlite3, sys; db = sqlite3.connect('.git/treegate/history.sqlite'); db.execute(sys.argv[1]); db.commit()";
    assert!(p.command("python3", &["-c", script, statement]).status().unwrap().success());
}

#[test]
fn an_unknown_key_hides_no_run_and_weakens_no_gate() {
    let Some(p) = with_sql() else { return };
    p.run(&["--land", "none", "--gate", "true"], "touch c").is("held");
    let keys = "'$.new', 1, '$.report.new', 1, '$.report.gates[0].new', 1, '$.request.options.gates[0].new', 1";
    sql(&p, &format!("UPDATE runs SET record = json_set(record, {keys})"));
    sql(&p, r#"INSERT INTO events (run, event) SELECT id, '{"event": "new"}' FROM runs"#);
    let run = p.tg(&["log"]).exits(0).text("/0/run").to_owned();
    p.sh("treegate show last; treegate diff last");
    p.tg(&["apply", &run]).is("error").says("upgrade treegate");
    p.tg(&["apply", &run, "--no-gates"]).is("landed");
}

#[test]
fn a_row_that_cannot_be_read_spoils_no_other() {
    for record in ["json_set(record, '$.report.outcome', 'new')", "'{cut'"] {
        let Some(p) = with_sql() else { return };
        let good = p.run(&[], "touch c").is("landed");
        let bad = p.run(&[], "false").is("worker_failed");
        sql(&p, &format!("UPDATE runs SET record = {record} WHERE seq = 2"));
        let log = p.tg(&["log"]).exits(0);
        assert!(log.text("/0/run") == good.text("/run") && log.stderr.contains(bad.text("/run")));
        // `last` must never mean an earlier run.
        p.tg(&["undo", "last"]).is("error").says("cannot be read");
        p.sh("treegate prune --older-than 1d");
    }
}

#[test]
fn show_lists_the_gates_that_were_left_out() {
    let p = Project::new();
    p.configure("[[gate]]\nname = 'one'\nrun = 'true'\n[[gate]]\nname = 'two'\nrun = 'false'");
    for (option, statuses, reason) in [
        ("--only=one", "passed skipped", "it was not picked"),
        ("--no-gates", "skipped skipped", "gates were switched off"),
    ] {
        let run = p.run(&[option], "echo more >> a").is("landed");
        assert_eq!(
            [run.column("gates", "status"), p.tg(&["show", "last"]).column("gates", "status")],
            [statuses; 2]
        );
        assert!(p.sh("treegate show last").contains(&format!("two (skipped: {reason})")));
    }
}

const OWN_HISTORY: &str = "TREEGATE_TEST_OWN_HISTORY";

/// It starts this very test again as the process to kill, since only the library has the option.
#[test]
fn a_killed_run_is_completed_in_its_own_history_by_any_command() {
    let open = |repo: &std::path::Path| {
        let builder = treegate::Workspace::builder(repo).history_path(repo.join("../own.sqlite"));
        builder.pool_dir(repo.join("../home/.cache/treegate")).open().unwrap()
    };
    if std::env::var_os(OWN_HISTORY).is_some() {
        let (step, repo) = (treegate::Step::new("killed"), std::env::current_dir().unwrap());
        let worker = format!("echo half > c; touch {}/../started; sleep 600", repo.display());
        open(&repo).execute_command(&step, ["sh", "-c", &worker]).unwrap();
    }
    let (p, name) = (
        Project::new(),
        "slow::history::a_killed_run_is_completed_in_its_own_history_by_any_command",
    );
    let program = std::env::current_exe().unwrap();
    let child = p
        .command(program.to_str().unwrap(), &["--exact", name])
        .env(OWN_HISTORY, "1")
        .spawn()
        .unwrap();
    p.wait_for("started");
    signal(&child, Signal::KILL);
    Answer::of(child);
    assert!(p.tg(&["log"]).exits(0).stderr.contains("was killed"));
    let workspace = open(&p.repo);
    assert_eq!(workspace.show("last").unwrap().outcome, treegate::Outcome::Interrupted);
    workspace.apply("last", &treegate::Step::new("apply")).unwrap();
    assert_eq!(p.read("c"), "half\n");
}

#[test]
fn damage_that_sqlite_does_not_call_damage_blocks_no_command() {
    for statement in [
        "ALTER TABLE runs RENAME COLUMN record TO recorf",
        "UPDATE runs SET record = CAST(x'ff00' AS TEXT)",
    ] {
        let Some(p) = with_sql() else { return };
        p.run(&[], "touch c").is("landed");
        sql(&p, statement);
        p.tg(&["log"]).exits(0);
        p.run(&[], "touch d").is("landed");
    }
}

#[test]
fn a_named_worktree_whose_record_is_damaged_can_be_removed_and_keeps_its_ignored_files() {
    let p = Project::new();
    p.sh("treegate new side; : > .git/worktrees/side/treegate.json; touch .worktrees/side/.env");
    p.tg(&["rm", "side"]).exits(1).says(".env");
    p.sh("rm .worktrees/side/.env; treegate rm side; test ! -e .worktrees/side");
}

#[test]
fn no_damage_to_the_state_folder_blocks_a_command_or_loses_held_work() {
    for damage in [
        "rm history.sqlite-*; truncate -s 100 history.sqlite",
        "rm history.sqlite-*; echo 'not a database at all' > history.sqlite",
        ": > history.sqlite",
        "rm history.sqlite*",
        "find . ~/.cache/treegate -name tree -prune -o -path './work.git/objects/??' -prune -o -path ./work.git/refs -prune -o -type f -print | xargs truncate -s 3",
        "find . ~/.cache/treegate -name tree -prune -o -path './work.git/objects/??' -prune -o -path ./work.git/refs -prune -o -type f -print | xargs truncate -s 0",
    ] {
        let p = Project::new();
        let held = p.run(&["--land", "none", "--gate", "true"], "echo held > c").is("held");
        p.sh(&format!("cd .git/treegate; {damage}"));
        p.sh("treegate log; treegate status; treegate doctor; treegate prune");
        p.run(&["--gate", "true"], "touch d").is("landed");
        if damage.contains("history.sqlite") {
            let applied = p.tg(&["apply", held.text("/run")]).is("landed");
            assert_eq!(applied.column("gates", "name"), "true");
        } else {
            let applied = p.tg(&["apply", held.text("/run")]).is("landed");
            assert!(applied.stderr.contains("`--gate` do not run"), "{applied:?}");
        }
        assert_eq!(p.read("c"), "held\n", "{damage}");
    }
}
