//! What a further attempt starts from, and when there is none.

use crate::fixture::{Answer, Project, pause};

#[test]
fn after_a_conflict_nothing_is_left_of_the_abandoned_attempt_but_its_ref() {
    let p = Project::new();
    // With two slots the second attempt need not get the one that the first had.
    p.sh("treegate warm 2");
    let worker = r#"echo step >> a; test -z "$TREEGATE_FEEDBACK" || exit 0
        git checkout -qb attempt; git commit -qam abandoned"#;
    let options = ["--name", "fix", "--land", "commit", "--retries", "2"];
    let held = p.workspace().isolate("other").unwrap();
    let child = p.start_run(&options, &format!("{worker}\n{}", pause("worker")));
    p.wait_for("worker.waiting");
    drop(held);
    p.sh("echo user >> a; git commit -qam user; rm $TMP/worker.waiting");
    Answer::of(child).is("landed");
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

/// The worker changes line 2 while `meanwhile` happens, and then goes on with `retry`.
fn resolve(p: &Project, options: &[&str], meanwhile: &str, retry: &str) -> Answer {
    let worker =
        format!(r#"if [ "$TREEGATE_FEEDBACK" ]; then {retry}; exit; fi; sed -i 2s/.*/step/ lines"#);
    p.run_during(&[&["--retries", "3"], options].concat(), &worker, meanwhile)
}

const MINE: &str = "sed -i 2s/.*/mine/ lines";
const THEIRS: &str = "git checkout --theirs lines";
const BOTH: &str = "sed -i '/^[<=>|]\\{7\\}/d' lines";

#[test]
fn a_retry_that_drops_an_uncommitted_line_is_held_with_that_line() {
    for retry in [THEIRS, "git checkout --ours lines; sed -i 2s/.*/neither/ lines"] {
        let p = Project::new();
        let held = resolve(&p, &[], MINE, retry).is("held");
        assert_eq!(
            held.text("/held_for/0"),
            "the worker's resolution drops your uncommitted edits to lines\n-mine"
        );
        assert!(p.sh("treegate show last").contains("-mine"));
        p.tg(&["continue", "last", "--", "touch", "c"]).is("held");
        assert_eq!(p.sh("sed -n 2p lines; git status -s"), "mine\n M lines");
        p.tg(&["apply", "last"]).is("landed");
        assert_ne!(p.sh("sed -n 2p lines"), "mine");
    }
}

#[test]
fn a_retry_that_keeps_both_sides_lands() {
    let p = Project::new();
    resolve(&p, &[], MINE, BOTH).is("landed");
    assert_eq!(p.sh("sed -n 2,3p lines"), "mine\nstep");
    // Another run's line is not the user's own, so it may be rewritten.
    let p = Project::new();
    let other = "treegate run -- sed -i 2s/.*/other/ lines";
    resolve(&p, &[], other, "git checkout --ours lines; sed -i 2s/.*/joined/ lines").is("landed");
}

#[test]
fn a_retry_that_keeps_only_its_own_side_or_reverts_the_other_elsewhere_is_held() {
    let commit = |edit: &str| format!("{MINE}; {edit}; git add -A; git commit -qm other");
    for (meanwhile, retry, shown) in [
        (commit("true"), THEIRS.to_owned(), "lines\n-mine"),
        (
            "treegate run --land commit -- sed -i 2s/.*/other/ lines".into(),
            THEIRS.into(),
            "lines\n-other",
        ),
        (
            commit("sed -i 40s/.*/far/ lines"),
            format!("{BOTH}; sed -i s/far/40/ lines"),
            "lines\n-far\n+40",
        ),
        (commit("echo more >> a"), format!("{BOTH}; echo a > a"), "a\n-more"),
        (commit("echo new > c"), format!("{BOTH}; rm c"), "c\n-new"),
        (commit("rm a"), format!("{BOTH}; echo a > a"), "a\n+a"),
        (commit("printf '\\0' > c"), format!("{BOTH}; rm c"), "to c"),
        (commit("chmod +x a"), format!("{BOTH}; chmod -x a"), "to a"),
    ] {
        let held = resolve(&Project::new(), &["--land", "commit"], &meanwhile, &retry).is("held");
        assert!(held.text("/held_for/0").ends_with(shown), "{:#}", held.json["held_for"]);
    }
}

#[test]
fn a_codemod_that_starts_afresh_does_not_overwrite_the_users_line() {
    let p = Project::new();
    let retry = "grep -q '^<<<' lines || sed -i 2s/.*/step/ lines";
    assert!(resolve(&p, &[], MINE, retry).is("held").text("/held_for/0").ends_with("-mine"));
}

#[test]
fn a_dropped_line_is_remembered_through_later_attempts_and_fixers() {
    let p = Project::new();
    p.configure("[[fixer]]\nname = 'f'\nrun = 'echo fixed >> lines'\n[[gate]]\nname = 'g'\nrun = 'test -e c'");
    let retry = format!(
        "if grep -q '^<<<' lines; then {THEIRS}; (cd $REPO; treegate run --no-gates -- touch d); else test -e d; touch c; fi"
    );
    let held = resolve(&p, &["--no-fence"], MINE, &retry).is("held");
    assert!(held.json["attempts"] == 3 && held.text("/held_for/0").ends_with("-mine"));
}

#[test]
fn a_retry_after_a_failed_gate_or_a_rejection_starts_on_the_latest_tip() {
    let add = "rm -f m/*-own; mkdir -p m; touch m/$(($(ls m | wc -l) + 1))-own";
    let worker = format!(r#"{add}; test -z "$TREEGATE_FEEDBACK" || {{ rm -f forbidden; exit; }}"#);
    let gate = ["--retries", "1", "--gate", "test -z \"$(ls m | cut -d- -f1 | uniq -d)\""];
    for (options, more) in
        [(&gate[..], ""), (&["--retries", "1", "--protect", "forbidden"], "; touch forbidden")]
    {
        let p = Project::new();
        let winner = "treegate run -- sh -c 'mkdir m; touch m/1-other'";
        p.run_during(options, &format!("{worker}{more}"), winner).is("landed");
        assert_eq!(p.sh("ls m"), "1-other\n2-own");
    }
}

#[test]
fn only_a_failure_that_uncommitted_edits_cause_stops_a_retry() {
    let worker = r#"touch c; test -z "$TREEGATE_FEEDBACK" || touch fix"#;
    for mine in ["true", "echo unrelated > a"] {
        let p = Project::new();
        p.sh(mine);
        p.run(&["--retries", "1", "--gate", "test -e fix || { echo MISSING; false; }"], worker)
            .is("landed");
    }
    let p = Project::new();
    p.sh("echo broken > a");
    let answer = p.run(&["--retries", "1", "--gate", "! grep broken a"], worker).is("gate_failed");
    assert_eq!(answer.json["attempts"], 1);
}
