//! What a further attempt starts from, and when there is none.

use crate::fixture::Project;

#[test]
fn after_a_conflict_nothing_is_left_of_the_abandoned_attempt_but_its_ref() {
    let p = Project::new();
    // With two slots the second attempt need not get the one that the first had.
    p.sh("treegate warm 2");
    let worker = r#"echo step >> a; test -z "$TREEGATE_FEEDBACK" || exit 0
        git checkout -qb attempt; git commit -qam abandoned"#;
    let options = ["--name", "fix", "--land", "commit", "--retries", "2"];
    let held = p.workspace().isolate("other").unwrap();
    let child = p.start_run(&options, &format!("{worker}\n{}", crate::fixture::pause("worker")));
    p.wait_for("worker.waiting");
    drop(held);
    p.sh("echo user >> a; git commit -qam user; rm $TMP/worker.waiting");
    crate::fixture::Answer::of(child).is("landed");
    assert_eq!(p.sh("git log -1 --format=%B; git switch -q attempt"), "fix");
}

#[test]
fn the_worker_does_not_run_again_when_the_users_own_files_are_in_the_way() {
    for (mode, mine, worker) in [
        ("commit", "echo mine >> a", "echo step >> a"),
        ("commit", "echo mine > c", "echo step > c"),
        ("files", "echo mine > .env", ": > .gitignore; echo step > .env"),
    ] {
        let p = Project::new();
        p.sh(mine);
        let answer = p.run(&["--land", mode, "--retries", "3"], worker).is("conflict");
        assert_eq!(answer.json["attempts"], 1, "{mine}");
    }
}

#[test]
fn after_a_conflict_a_run_with_from_starts_again_from_the_latest_files() {
    let p = Project::new();
    p.sh("echo second >> a; git commit -qam second");
    let worker =
        r#"echo step >> a; test -z "$TREEGATE_FEEDBACK" || grep latest "$TREEGATE_FEEDBACK""#;
    p.run(&["--from", "HEAD~", "--retries", "2"], worker).is("landed");
    assert_eq!(p.read("a"), "a\nsecond\nstep\n");
}

#[test]
fn a_run_with_from_is_not_tried_again_on_the_edits_that_it_was_kept_from() {
    let p = Project::new();
    p.sh("echo mine > a");
    p.run(&["--from", "HEAD", "--retries", "1"], "echo step > a").is("conflict");
    assert_eq!(p.read("a"), "mine\n");
}

#[test]
fn applying_a_failed_merge_keeps_the_branchs_commits() {
    let p = Project::new();
    p.sh("git switch -qc side; for n in 1 2; do echo $n >> a; git commit -qam side$n; done
        git switch -q main; touch veto; git add veto; git commit -qm veto");
    let failed = p.tg(&["merge", "side", "--gate", "test ! -e veto"]).is("gate_failed");
    let held = p.tg(&["apply", "last", "--no-gates", "--land", "none"]).is("held");
    p.sh("git rm -q veto; git commit -qm allow");
    p.tg(&["apply", held.text("/run")]).is("landed");
    assert_eq!(
        p.sh("git log -1 --format=%s; git log -1 --format=%s HEAD^2"),
        "Merge branch 'side'\nside2"
    );
    p.tg(&["apply", failed.text("/run")]).is("unchanged");

    p.sh("git reset -q --hard HEAD~; echo mine >> lines");
    p.tg(&["apply", failed.text("/run"), "--land", "files"]).is("landed");
    assert_eq!(p.sh("git status -s; tail -1 lines"), " M a\n M lines\nmine");
}
