//! The work store: a run's work is not in the user's repository, and outlives what they do there.

use crate::fixture::{Answer, Project, pause};

const PRUNE: &str = "git reflog expire --expire=now --all; git gc -q --prune=now";

/// Pushes a mirror, and lists every path that it has.
const MIRROR: &str =
    "rm -rf $TMP/mirror; git init -q --bare $TMP/mirror; git push -q --mirror $TMP/mirror
    git -C $TMP/mirror rev-list --objects --all | cut -s -d' ' -f2 | sort | xargs";

#[test]
fn neither_the_log_nor_a_mirror_shows_a_run() {
    let p = Project::new();
    p.sh("echo private > notes; echo mine >> a");
    let (log, mirror) = (p.sh("git log --all --format=%H"), p.sh(MIRROR));

    let live = p.start_run(&["--gate", "true"], &format!("touch c; {}", pause("worker")));
    p.wait_for("worker.waiting");
    assert_eq!(p.sh(MIRROR), mirror);
    p.sh("rm $TMP/worker.waiting");
    Answer::of(live).is("landed");
    p.run(&["--gate", "false"], "touch d; git add d; git commit -qm own").is("gate_failed");
    p.tg(&["apply", "last", "--no-gates"]).is("landed");
    p.tg(&["undo", "last"]).is("landed");
    p.run(&["--land", "none", "--from", "HEAD"], "touch e").is("held");
    p.tg(&["warm"]).exits(0);

    assert_eq!(p.sh("git log --all --format=%H"), log);
    assert_eq!(p.sh(MIRROR), mirror);
}

#[test]
fn the_log_is_clean_again_after_a_killed_run() {
    let p = Project::new();
    p.sh("echo private > notes");
    let log = p.sh("git log --all --format=%H");
    let live = p.start_run(&[], "touch c $TMP/started; sleep 600");
    p.wait_for("started");
    crate::fixture::signal(&live, rustix::process::Signal::KILL);
    Answer::of(live);
    p.tg(&["wait", "last"]).is("interrupted");
    assert_eq!(p.sh("git log --all --format=%H"), log);
}

#[test]
fn a_prune_during_a_gate_or_a_worker_takes_nothing() {
    for land in ["files", "commit"] {
        let p = Project::new();
        p.sh("echo mine >> a; echo c > $TMP/c; git hash-object -w $TMP/c");
        let gate = format!("{}; git diff HEAD~ | grep -x +c", pause("gate"));
        let options = ["--sandbox", "none", "--land", land, "--gate", &gate];
        let live = p.start_run(&options, &format!("echo c > c; {}; git status", pause("worker")));
        for stage in ["worker", "gate"] {
            p.wait_for(&format!("{stage}.waiting"));
            p.sh(&format!("{PRUNE}; rm $TMP/{stage}.waiting"));
        }
        Answer::of(live).is("landed");
        p.sh(&format!("{PRUNE}; git fsck; git store fsck; git fetch -q ."));
        p.tg(&["undo", "last"]).is("landed");
    }
}

#[test]
fn a_run_outlives_its_base_branch() {
    let p = Project::new();
    p.sh("git switch -qc topic; echo topic > t; git add t; git commit -qm topic; echo mine > u; git add u");
    let failed = p.run(&["--gate", "test -e mended"], "echo step >> a; cp u c").is("gate_failed");
    let run = failed.text("/run");
    p.sh(&format!("git reset -q --hard; git switch -q main; git branch -qD topic; {PRUNE}"));

    assert!(p.sh(&format!("treegate diff {run}")).contains("+mine"));
    p.sh("touch mended");
    assert_eq!(p.tg(&["apply", run]).is("landed").column("gates", "status"), "passed");
    assert_eq!(p.sh("cat a c"), "a\nstep\nmine");

    // The deleted commit is the store's alone, as soon as a run has another base.
    p.sh("git add -A; git commit -qm next");
    p.run(&[], "touch d").is("landed");
    assert_eq!(p.sh(&format!("{PRUNE}; git log --all --format=%s")), "next\nfirst");
    assert_eq!(p.kept(&failed, "t"), "topic");
    p.sh("git store fsck");
}

#[test]
fn a_landed_commit_is_whole_without_the_store() {
    let p = Project::new();
    p.run(&["--land", "commit"], "mkdir -p d/e; echo c > d/e/c").is("landed");
    p.run(&["--land", "branch", "--branch", "side"], "echo f > f").is("landed");
    p.sh("rm -r .git/treegate; git fsck; git show HEAD:d/e/c side:f");
}

#[test]
fn plain_git_reaches_a_run_and_prune_removes_its_objects() {
    let p = Project::new();
    let held = p.run(&["--land", "none"], "echo held > c").is("held");
    let fetch = format!(
        "git clone -q . $TMP/other; cd $TMP/other; git fetch -q '{}' {}",
        held.text("/store"),
        held.text("/ref")
    );
    assert_eq!(p.sh(&format!("{fetch}; git show FETCH_HEAD:c")), "held");

    p.sh("treegate prune --older-than 0s");
    p.sh("! git store cat-file -e $(echo held | git hash-object --stdin)");
    assert_eq!(p.sh("git for-each-ref --format='%(refname)'"), "refs/heads/main");
    p.run(&["--gate", "true"], "echo held > c").is("landed");
}

const LOG: &str = "git log --all --format=%s";

#[test]
fn a_commit_that_the_user_drops_leaves_with_the_next_command() {
    for (drop, left) in [
        ("git commit -q --amend --allow-empty -m clean", "clean\nfirst"),
        ("git reset -q --hard HEAD~", "first"),
    ] {
        let p = Project::new();
        p.run(&["--land", "none"], "touch c").is("held");
        p.sh("echo secret > oops; git add oops; git commit -qm oops");
        let held = p.run(&["--land", "none"], "touch d").is("held");
        p.sh(&format!("git rm -q oops; {drop}; treegate status; {PRUNE}"));
        assert_eq!(p.sh(LOG), left);
        assert_eq!(p.kept(&held, "oops"), "secret");
    }
}

#[test]
fn a_base_whose_ref_a_rewrite_has_moved_blocks_no_prune() {
    let p = Project::new();
    p.run(&["--land", "none"], "touch c").is("held");
    p.sh(&format!(
        "git commit -q --amend -m rewritten
        git update-ref $(git for-each-ref --format='%(refname)' refs/treegate-bases) HEAD; {PRUNE}"
    ));
    assert!(!p.tg(&["prune", "--older-than", "0s"]).exits(0).stderr.contains("warning"));
    assert_eq!(p.sh("git for-each-ref --format='%(refname)'"), "refs/heads/main");
}

#[test]
fn releasing_a_base_fetches_nothing_and_keeps_a_shallow_history_whole() {
    for kind in ["--filter=blob:none", "--depth=1 --no-single-branch"] {
        let mut p = Project::new();
        p.sh(&format!(
            "git config uploadpack.allowFilter true; git switch -qc topic
            for n in 1 2 3; do echo $n >> a; git commit -qam $n; done; git switch -q main
            git clone -q {kind} file://$REPO $TMP/clone; git -C $TMP/clone switch -q topic"
        ));
        p.repo = p.tmp.join("clone");
        let held = p.run(&["--land", "none"], "touch c").is("held");
        p.sh("git switch -q main; git branch -qD topic; git branch -qdr origin/topic
            git config remote.origin.uploadpack 'touch $TMP/fetched; git upload-pack'; treegate status");
        assert!(!p.has("../fetched"));
        assert_eq!(p.sh(LOG).contains('3'), kind.contains("depth"));
        p.sh(PRUNE);
        let short = held.text("/ref").strip_prefix("refs/").unwrap();
        p.run(&["--land", "none", "--from", short], "grep 3 a; git log; touch d").is("held");
    }
}

#[test]
fn prune_removes_what_no_run_needs_and_the_repository_can_be_copied() {
    let p = Project::new();
    p.sh("echo passing > notes; treegate check --gate true; cp -rL . $TMP/copy");
    let is_stored = "git store cat-file -e $(echo passing | git hash-object --stdin)";
    p.sh(&format!("{is_stored}; rm notes; treegate prune; {PRUNE}; ! {is_stored}"));
}

#[test]
fn a_branch_that_a_worker_leaves_is_named() {
    let p = Project::new();
    let landed = p.run(&[], "git switch -qc mine; touch c").is("landed");
    assert!(landed.text("/warnings/0").contains("`mine`"));
}
