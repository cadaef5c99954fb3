//! `--land commit`, `branch` and `none`; `--from`; `apply`, `undo` and the history.

use crate::fixture::Project;

const COMMIT: [&str; 2] = ["--land", "commit"];

#[test]
fn a_commit_holds_only_the_change_and_spares_the_users_staging() {
    let p = Project::new();
    p.sh("echo staged >> lines; git add lines; echo edited >> b/x");
    p.run(
        &["--land", "commit", "-m", "-n $(words)"],
        "git diff --quiet main; echo step >> a; echo new > c",
    )
    .is("landed");
    assert_eq!(
        p.sh("git show --format='%an: %s' --name-only; git status -s"),
        "Test: -n $(words)\n\na\nc\n M b/x\nM  lines"
    );
    p.sh("git diff-files --quiet a c; test ! -e .git/index.lock");
    p.tg(&["undo", "last"]).is("landed");
    assert_eq!(p.sh("git diff --stat HEAD~2 HEAD; git status -s"), " M b/x\nM  lines");
}

#[test]
fn an_uncommitted_edit_to_a_committed_path_is_a_conflict() {
    for edit in [
        "sed -i 1d lines",
        "sed -i 1d lines; git add lines; seq 50 > lines",
        "echo mine > c",
        "mkdir c; touch c/d; git add c; rm -r c",
    ] {
        let p = Project::new();
        p.sh(edit);
        let before = p.state();
        p.run(&COMMIT, "echo end >> lines; echo new > c").is("conflict");
        assert_eq!(p.state(), before);
    }
}

#[test]
fn the_message_is_the_workers_own_or_else_the_steps_name() {
    let p = Project::new();
    p.run(&COMMIT, "echo 1 >> a; git commit -qam one; echo 2 >> a; git commit -qam two")
        .is("landed");
    p.run(&["--land", "commit", "--name", "../tidy up"], "echo 3 >> a").is("landed");
    assert_eq!(p.sh("git log -2 --format=%B"), "tidy-up\n\none\n\ntwo");
}

#[test]
fn commits_are_signed_as_the_user_has_set() {
    let p = Project::new();
    if p.can("ssh-keygen", "ssh-keygen -q -t ed25519 -N '' -f $TMP/key") {
        p.sh("git config gpg.format ssh; git config user.signingKey $TMP/key; git config commit.gpgSign true");
        p.run(&COMMIT, "echo more >> a").is("landed");
        assert!(p.sh("git cat-file commit HEAD").contains("SSH SIGNATURE"));
    }
}

#[test]
fn a_branch_is_made_extended_and_undone_without_touching_the_checkout() {
    let p = Project::new();
    p.sh("echo dirty >> lines");
    for _ in 0..2 {
        p.run(&["--land", "branch", "--branch", "side"], "echo more >> a").is("landed");
    }
    assert_eq!(
        p.sh("git show side:a; git diff --name-only main side; git status -s"),
        "a\nmore\nmore\na\n M lines"
    );
    p.tg(&["undo", "last"]).is("landed");
    assert_eq!(p.sh("git show side:a"), "a\nmore");
    p.run(&["--land", "branch", "--branch", "main"], "echo more >> a")
        .is("error")
        .says("checked out");
    assert_eq!(p.run(&["--land", "branch"], "true").is("unchanged").text("/branch"), "treegate/sh");
    p.run(&["--branch", "a..b"], "true").exits(2);
}

#[test]
fn a_held_run_is_applied_with_its_recorded_gates() {
    let p = Project::new();
    let before = p.state();
    let held = p.run(&["--land", "none", "--gate", "test ! -e veto"], "echo more >> a").is("held");
    assert_eq!(p.state(), before);
    let prefix = &held.text("/run")[..6];
    p.write("veto", "");
    p.tg(&["apply", prefix]).is("gate_failed");
    assert_eq!(p.tg(&["apply", prefix, "--no-gates"]).is("landed").json["no_gates"], true);
    p.tg(&["apply", prefix]).is("unchanged");
    assert_eq!(p.read("a"), "a\nmore\n");
    p.tg(&["undo", prefix]).is("error").says("did not land");
}

#[test]
fn from_sets_the_base_and_only_the_workers_change_lands() {
    let p = Project::new();
    p.sh("echo second >> a; git commit -qam second; echo dirty >> a");
    p.run(&["--from", "HEAD"], "cp a clean").is("landed");
    p.run(&["--from", "HEAD~"], "cp a old").is("landed");
    assert_eq!(p.sh("wc -l < old; wc -l < clean; wc -l < a"), "1\n2\n3");
    p.run(&["--from=--all"], "true").exits(2);
}

#[test]
fn undo_keeps_later_edits_even_after_gc_and_conflicts_on_the_same_line() {
    let p = Project::new();
    let run =
        p.run_during(&[], "sed -i 40s/.*/step/ lines", "sed -i 1s/.*/user/ lines").is("landed");
    p.sh("sed -i 40s/.*/mine/ lines; git gc -q --prune=now");
    p.tg(&["undo", run.text("/run")]).is("conflict");
    p.sh("sed -i -e 40s/.*/step/ -e 20s/.*/later/ lines");
    p.tg(&["undo", run.text("/run")]).is("landed");
    assert_eq!(p.sh("sed -n '1p;20p;40p' lines"), "user\nlater\n40");
}

#[test]
fn the_history_tells_of_every_run_until_it_is_pruned() {
    let p = Project::new();
    let failed = p.run(&[], "echo half > c; echo noise; exit 7").is("worker_failed").says("7");
    assert_eq!(p.kept(&failed, "c"), "half");
    p.run(&["--gate", "echo because; false"], "echo more >> a").is("gate_failed");
    let log = p.tg(&["log"]).exits(0);
    assert_eq!((log.text("/0/outcome"), log.text("/1/outcome")), ("gate_failed", "worker_failed"));
    let shown = p.sh("treegate show last");
    assert!(
        shown.starts_with("gate_failed: gate `echo because; false` exited with status 1")
            && shown.contains("│ because"),
        "{shown}"
    );
    let stages = p.tg(&["show", "last"]).exits(0).column("events", "stage");
    assert!(
        ["freeze", "base", "lease", "work", "capture", "queue", "merge", "vet", "gate", "release"]
            .iter()
            .filter(|it| stages.contains(*it))
            .count()
            >= 9
    );

    p.sh("treegate prune --older-than 1d; treegate prune --older-than 0s --dry-run");
    assert_eq!(p.sh("git store for-each-ref refs/treegate | wc -l"), "2");
    p.sh("treegate prune --older-than 0s");
    assert_eq!(
        p.sh("git store for-each-ref refs/treegate; treegate --json log; ls .git/treegate/runs"),
        "[]"
    );
}

#[test]
fn stored_data_of_a_newer_format_is_refused() {
    let p = Project::new();
    p.run(&[], "echo more >> a").is("landed");
    for damage in [
        "sed -i s/^2/3/ .git/treegate/format",
        "for lane in .git/treegate/queues/*; do echo '{\"version\": 3}' > $lane/journal; done",
        "rm .git/treegate/history.sqlite-*; printf '\\0\\0\\0\\3' | dd of=.git/treegate/history.sqlite bs=1 seek=60 conv=notrunc",
    ] {
        p.sh(&format!("cp -a .git/treegate $TMP/sound; {damage}"));
        p.tg(&["log"]).is("error").says("upgrade treegate");
        p.sh("rm -r .git/treegate; mv $TMP/sound .git/treegate; treegate show last");
    }
}

#[test]
fn others_text_cannot_drive_the_terminal() {
    let p = Project::new();
    let worker = r#"touch "$(printf 'x\033]0;title\007')""#;
    let shown = p.sh(&format!(
        r#"CLICOLOR_FORCE=1 treegate run --gate 'printf "\033[2J"; false' -- sh -c '{}' 2>&1 || :"#,
        worker.replace('\'', "'\\''")
    ));
    assert!(
        shown.contains("\x1b[1m") && !shown.contains("\x1b]") && !shown.contains("\x1b[2J"),
        "{shown:?}"
    );
    assert!(!p.sh("treegate show last").contains('\x1b'));
}

#[test]
fn a_commit_is_undone_only_on_its_own_branch() {
    let p = Project::new();
    assert_eq!(p.run(&COMMIT, "touch c").is("landed").text("/branch"), "main");
    p.sh("git switch -qc other");
    p.tg(&["undo", "last"]).is("error").says("`main`");
}
