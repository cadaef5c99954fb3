//! `continue` and `shell`: going on from an earlier run's work, conflicts included.

use crate::fixture::{Answer, Project, pause};

fn resume(p: &Project, run: &str, worker: &str) -> Answer {
    p.tg(&["continue", run, "--", "sh", "-ec", worker])
}

/// A run that has changed line 10 and made `c`, and lost line 10 to the user.
fn conflicted(p: &Project) -> Answer {
    let (worker, user) = ("sed -i s/^10$/step/ lines; echo work > c", "sed -i s/^10$/user/ lines");
    p.run_during(&[], worker, user).is("conflict")
}

const KEEP_BOTH: &str = "sed -i -E '/^(<{7}|={7}|>{7})/d; /^\\|{7}/,+1d' lines";

#[test]
fn it_has_the_runs_work_command_gates_and_landing_mode() {
    let p = Project::new();
    let worker = r#"if [ -n "$TREEGATE_FEEDBACK" ]; then grep 'not yet' "$TREEGATE_FEEDBACK"; fi
        echo $(ls ..) >> count"#;
    let gate = "test $(wc -l < b/count) = 3 || { echo not yet; exit 1; }";
    let options = ["-C", "b", "--land", "commit", "--gate", gate, "-m", "Count"];
    let first = p.run(&options, worker).is("gate_failed");
    p.sh("touch mine; git add mine; git commit -qm mine");
    let second = p.tg(&["continue", "last"]).is("gate_failed");
    assert_eq!(p.inbox(), [second.text("/run")]);
    let third = p.tg(&["continue", "last"]).is("landed");
    assert_eq!(second.text("/parent"), first.text("/run"));
    assert_eq!(third.text("/parent"), second.text("/run"));
    assert_eq!(p.sh("git log --format=%s"), "Count\nmine\nfirst");
    assert_eq!(p.read("b/count"), "a b lines\na b lines mine\na b lines mine\n");
    assert_eq!(p.kept(&first, "b/count"), "a b lines");
    assert!(p.inbox().is_empty());
    assert!(p.sh("treegate log").contains(&format!("(from {})", first.text("/run"))));
}

#[test]
fn after_a_run_that_landed_it_is_a_follow_up_on_the_tip() {
    let p = Project::new();
    let landed = p.run(&[], "touch c d").is("landed");
    p.sh("rm d");
    assert_eq!(
        resume(&p, landed.text("/run"), "echo more > c").is("landed").column("changes", "path"),
        "c"
    );
    assert!(!p.has("d"));
}

#[test]
fn a_conflicts_report_has_the_hunks_and_the_other_side() {
    let p = Project::new();
    let lost = conflicted(&p);
    let hunk = lost.text("/conflicts/0/hunks/0/text");
    assert!(hunk.contains("user\n") && hunk.contains("step\n"), "{hunk}");
    assert!(lost.json["conflicts"][0]["lost_to"].is_null());

    let rivals = "treegate run --name rival -- sed -i s/^30$/rival/ lines
        treegate run -- sed -i s/^45$/harmless/ lines";
    let lost = p.run_during(&[], "sed -i s/^30$/step/ lines", rivals).is("conflict");
    assert_eq!(lost.text("/conflicts/0/lost_to"), p.tg(&["show", "rival"]).text("/run"));
}

#[test]
fn markers_that_are_left_never_land_however_they_travel() {
    let p = Project::new();
    let (lost, before) = (conflicted(&p), p.state());
    let left = resume(&p, lost.text("/run"), r#"grep lines "$TREEGATE_FEEDBACK"; git add -A"#);
    let left = left.is("rejected").says("lines");
    assert!(p.kept(&left, "lines").contains("<<<<<<<"));
    p.tg(&["apply", left.text("/run"), "--no-gates"]).is("rejected");
    p.tg(&["apply", left.text("/run"), "--", "lines"]).is("rejected");
    for worker in [
        "true",
        "mv lines moved",
        "cp lines copy; git checkout HEAD lines",
        "sed -i '/^<<</d' lines",
        "sed -i 's/^[<=>]/  &/' lines",
    ] {
        resume(&p, left.text("/run"), worker).is("rejected");
    }
    assert_eq!(p.state(), before);
    assert_eq!(
        resume(&p, left.text("/run"), KEEP_BOTH).is("landed").column("changes", "path"),
        "c lines"
    );
    assert_eq!(p.sh("sed -n 9,12p lines"), "9\nuser\nstep\n11");
}

#[test]
fn markers_are_known_after_a_rename_and_when_they_are_short() {
    let p = Project::new();
    p.sh("echo '* conflict-marker-size=4' > .gitattributes; git add -A; git commit -qm short");
    conflicted(&p);
    resume(&p, "last", "echo more >> lines").is("rejected");
    p.sh("git mv lines moved");
    resume(&p, "last", "git add -A").is("rejected").says("moved");
    resume(&p, "last", "sed -i '/^[<=>]/d' moved").is("landed");
}

#[test]
fn running_the_same_command_again_does_not_overwrite_the_other_side() {
    let p = Project::new();
    let lost = p.run_during(
        &[],
        "echo made > new; rm -f a; test -n \"$TREEGATE_FEEDBACK\" && exit",
        "echo mine | tee new a",
    );
    let (lost, before) = (lost.is("conflict"), p.state());
    p.tg(&["continue", lost.text("/run")]).is("rejected").says("a, new");
    assert_eq!(p.state(), before);
    let chosen = resume(&p, lost.text("/run"), "echo made > new; git add a").is("landed");
    assert!(chosen.text("/warnings/0").ends_with("bring the other back: new"));
}

#[test]
fn a_file_that_meets_a_folder_is_reported_by_its_name() {
    let p = Project::new();
    let lost = p.run_during(&[], "touch n", "mkdir n; touch n/q").is("conflict");
    assert!(lost.text("/error/message").ends_with(": n") && lost.text("/conflicts/0/path") == "n");
}

#[test]
fn the_parents_work_cannot_be_applied_in_the_name_of_a_live_continuation() {
    let p = Project::new();
    p.run(&[], "touch old; false").is("worker_failed");
    p.tg(&["continue", "last", "--detach", "--", "sh", "-c", &pause("worker")]).is("running");
    p.tg(&["apply", "last"]).is("error").says("still running");
    p.tg(&["stop", "last"]).exits(0);
}

#[test]
fn a_shell_lands_work_that_was_held() {
    let p = Project::new();
    p.run(&["--land", "none"], "touch c").is("held");
    assert_eq!(p.sh("echo 'touch d' | treegate shell last >&2; git status -s"), "?? c\n?? d");
}

#[test]
fn a_file_that_shows_markers_as_its_own_text_can_be_resolved() {
    let p = Project::new();
    p.sh("printf '<<<<<<< ours\\n=======\\n>>>>>>> theirs\\n' >> lines; git commit -qam example");
    conflicted(&p);
    resume(&p, "last", "git checkout --theirs lines").is("landed");
    assert_eq!(p.sh("grep -c -e step -e ours lines"), "2");
}

#[test]
fn a_conflict_that_has_no_markers_is_described_and_must_be_decided() {
    for (worker, user, path, words) in [
        ("echo step >> a", "rm a", "a", "deleted"),
        ("rm a", "echo user >> a", "a", "deleted"),
        ("mv lines step", "mv lines user", "step", "renamed"),
        ("printf 's\\0' > a", "printf 'u\\0' > a", "a", "binary"),
    ] {
        let p = Project::new();
        let lost = p.run_during(&[], &format!("{worker}; touch c"), user).is("conflict");
        let tell = r#"cp "$TREEGATE_FEEDBACK" $TMP/feedback"#;
        resume(&p, lost.text("/run"), tell).is("rejected");
        let feedback = p.read("../feedback");
        let is_told = |line: &str| line.starts_with(&format!("  {path}: ")) && line.contains(words);
        assert!(feedback.lines().any(is_told), "{feedback}");
        resume(&p, "last", "git add -A").is("landed");
        assert!(p.has("c"));
    }
}

#[test]
fn retries_resolve_a_conflict_without_throwing_work_away() {
    let p = Project::new();
    let worker = format!(
        r#"if [ -n "$TREEGATE_FEEDBACK" ]; then {KEEP_BOTH}; exit; fi; sed -i s/^10$/step/ lines; touch c"#
    );
    p.run_during(&["--retries", "1"], &worker, "sed -i s/^10$/user/ lines").is("landed");
    assert_eq!(p.sh("test -e c; sed -n 10,11p lines"), "user\nstep");
}

#[test]
fn a_confined_worker_finds_the_conflict_too() {
    let p = Project::new();
    if p.has_bubblewrap() {
        conflicted(&p);
        let worker = "git status -s | grep '^UU lines'; git checkout --theirs lines";
        p.tg(&["continue", "last", "--confine", "--", "sh", "-ec", worker]).is("landed");
        assert_eq!(p.sh("cat c; sed -n 10p lines"), "work\nstep");
    }
}

#[test]
fn two_continuations_of_one_run_both_keep_their_work() {
    let p = Project::new();
    let failed = p.run(&[], "echo work > c; exit 1").is("worker_failed");
    let worker = format!("touch d; {}", pause("worker"));
    let slow = p.start(&["continue", failed.text("/run"), "--", "sh", "-ec", &worker]);
    p.wait_for("worker.waiting");
    resume(&p, failed.text("/run"), "touch e").is("landed");
    p.sh("rm $TMP/worker.waiting");
    Answer::of(slow).is("landed");
    assert_eq!(p.sh("cat c d e"), "work");
}

#[test]
fn a_run_whose_ref_was_pruned_is_refused_clearly() {
    let p = Project::new();
    let failed = p.run(&[], "touch c; exit 1").is("worker_failed");
    p.sh(&format!("git store update-ref -d {}", failed.text("/ref")));
    p.tg(&["continue", "last"]).exits(1).says("was pruned or deleted");
    p.sh("git gc -q --prune=now; rm -r .git/treegate/work.git/objects/??");
    for command in ["shell", "diff", "apply"] {
        p.tg(&[command, failed.text("/run")]).exits(1).says("was pruned or deleted");
    }
}

#[test]
fn a_shell_lands_on_exit_0_and_otherwise_keeps_what_was_done() {
    let p = Project::new();
    conflicted(&p);
    p.sh("git config --global merge.tool mine
        git config --global mergetool.mine.cmd 'grep -h -e user -e step $LOCAL $REMOTE > $MERGED'
        git config --global mergetool.mine.trustExitCode true");
    p.sh("echo 'touch d; exit 1' | treegate shell last || test $? = 3; test ! -e d");
    p.sh("echo 'git mergetool -y' | treegate shell last");
    assert_eq!(p.sh("git status -s; cat lines"), " M lines\n?? c\n?? d\nuser\nstep");
}
