//! Slots: what they keep, what they forget, and what is cleared up after others.

use crate::fixture::{Answer, PLAIN, Project};

const POOL: &str = "$TMP/home/.cache/treegate/*";

#[test]
fn a_warm_slot_rewrites_only_what_differs_and_keeps_only_its_caches() {
    let p = Project::new();
    let stamps = "stat -c '%i %z' lines b/x";
    p.run(&[], &format!("{stamps} > $TMP/first; echo more >> a; mkdir -p target/deep empty; touch target/deep/cache x.log; mkfifo pipe")).is("landed");
    p.run(&[], "echo junk > junk; mkdir -p d/e; chmod 0 d/e d; rm .gitignore; false")
        .is("worker_failed");
    p.run(&[], &format!("{stamps} | cmp - $TMP/first; test \"$(git status -s --ignored)\" = '!! target/'; test ! -e empty -a ! -e pipe")).is("unchanged");
}

#[test]
fn keep_can_be_emptied() {
    let p = Project::new();
    p.configure("[worktrees]\nkeep = []");
    for _ in 0..2 {
        p.tg(&["check", "--gate", "mkdir target \"$XDG_CACHE_HOME/taint\""]).exits(0);
    }
}

#[test]
fn damage_between_runs_is_never_taken_for_the_steps_work() {
    let p = Project::new();
    p.configure(PLAIN);
    p.sh("mkdir $TMP/outside; touch $TMP/outside/x; git worktree add -q $TMP/stale; rm -r $TMP/stale");
    for damage in [
        "rm work-0/tree/lines; echo junk > gate-0/tree/lines",
        "rm -r work-0/tree/b; ln -s $TMP/outside work-0/tree/b",
        "rm -r work-0/tree; ln -s $TMP/outside work-0/tree",
        "echo junk > work-0/manifest; echo junk > gate-0/index",
        "for slot in $REPO/.git/treegate/scratch/*.parked; do : > $slot/commondir; echo initializing > $slot/locked; done; rm -r work-0/tree/*",
        "rm -r $REPO/.git/treegate/scratch/*.parked",
        "cd $REPO; git gc -q --prune=now; rm -r $TMP/home/.cache",
    ] {
        p.sh(&format!("treegate warm; cd {POOL}; {damage}"));
        let answer = p.run(&["--gate", "grep -x 50 lines"], "echo more >> a").is("landed");
        assert_eq!(answer.column("changes", "path"), "a", "{damage}");
        p.sh("git fsck --no-dangling; git worktree list | grep stale; test -e $TMP/outside/x");
    }
}

#[test]
fn a_damaged_base_is_prepared_again() {
    let p = Project::new();
    if !p.has_bubblewrap() || !p.has_layers() {
        return;
    }
    let taken = "rm base-0/tree/lines; sed -i";
    for damage in [
        "rm -r base-0/tree".to_owned(),
        "echo junk > base-0/stack.json; mkdir base-0/tree/target; touch base-0/tree/target/stale"
            .into(),
        "rm -r layer-0/tree; ln -s $REPO layer-0/tree".into(),
        // These two stand for a restart and for the passing of an hour.
        format!("{taken} 's/\"key\":\"/&other/' base-0/stack.json"),
        format!("{taken} -E 's/(secs_since_epoch\":)[0-9]+/\\11/' base-0/stack.json"),
    ] {
        let gate = ["--gate", "grep -x 50 lines && mkdir -p target && test ! -e target/stale"];
        p.tg(&[&["check"][..], &gate].concat()).exits(0);
        p.sh(&format!("cd {POOL}; {damage}"));
        assert_eq!(
            p.run(&gate, "echo more >> a").is("landed").column("changes", "path"),
            "a",
            "{damage}"
        );
    }
}

#[test]
fn a_folder_without_an_owner_gets_grace_and_a_strangers_is_never_touched() {
    let p = Project::new();
    p.sh(&format!("treegate warm; cd {POOL}; mkdir -p work-7/tree mine; echo x | tee work-7/tree/f > mine/f; touch -d '1 hour ago' mine"));
    p.sh(&format!(
        "treegate log; cd {POOL}; test -e work-7/tree/f; touch -d '6 minutes ago' work-7"
    ));
    p.sh(&format!("treegate log; cd {POOL}; test ! -e work-7; cat kept/*/f mine/f"));
}

#[test]
fn treegates_own_folders_must_not_be_symlinks() {
    let p = Project::new();
    p.sh("mkdir -p $TMP/outside $TMP/home/.cache; ln -s $TMP/outside .git/treegate");
    p.run(&[], "true").is("error").says("symlink");
    p.sh(&format!("rm .git/treegate; treegate warm; pool=$(echo {POOL}); rm -r $pool; ln -s $TMP/outside $pool"));
    p.run(&[], "true").is("error").says("symlink");
    assert_eq!(p.sh("ls -A $TMP/outside"), "");
}

#[test]
fn the_least_recently_used_slots_are_evicted() {
    let p = Project::new();
    p.configure(PLAIN);
    p.sh("treegate warm 3");
    p.configure("[pool]\nmax_slots = 2");
    p.sh(&format!("touch -d '1 hour ago' {POOL}/work-1/owner.json {POOL}/work-2/owner.json"));
    p.run(&[], "true").is("unchanged");
    assert_eq!(p.sh(&format!("cd {POOL}; echo gate-* work-*")), "gate-0 work-0");
    assert!(p.tg(&["doctor"]).exits(0).json["pool_bytes"].as_u64().unwrap() > 0);
}

#[test]
fn copied_node_modules_follow_the_lock_file() {
    let p = Project::new();
    let gate = [
        "--gate",
        "cmp package-lock.json node_modules/.package-lock.json && test -L node_modules/own && cmp node_modules/own a",
    ];
    for version in ["1", "2"] {
        p.sh(&format!("mkdir -p node_modules; ln -sf $REPO/a node_modules/own; echo {version} | tee package-lock.json > node_modules/.package-lock.json"));
        p.run(&gate, "echo more >> a").is("landed");
    }
    p.run(&["--gate", "test -d node_modules"], "echo 3 > package-lock.json").is("gate_failed");
    p.run(&gate, "echo more >> a").is("landed");
}

#[test]
fn included_files_reach_slots_and_are_no_part_of_the_change() {
    let p = Project::new();
    p.sh("printf '\\357\\273\\277.env\\r\\ntarget/deep/*.key\\r\\nuntracked\\r\\n' > .worktreeinclude; echo secret > .env; mkdir -p target/deep; touch target/deep/a.key x.log");
    p.configure("[worktrees]\nkeep = []");
    let present = "grep secret .env && test -e target/deep/a.key -a ! -e x.log";
    let answer =
        p.run(&["--gate", "true"], &format!("{present}; echo '*.log' > .gitignore")).is("landed");
    assert_eq!(answer.column("changes", "path"), ".gitignore");
    p.sh("git checkout .gitignore");
    p.tg(&["check", "--gate", present]).exits(0);
}

#[test]
fn many_runs_at_once_all_land() {
    let p = Project::new();
    let runs: Vec<_> = (0..16)
        .map(|n| p.start_run(&["--gate", "true", "--land", "commit"], &format!("touch f{n}")))
        .collect();
    runs.into_iter().for_each(|run| drop(Answer::of(run).is("landed")));
    assert_eq!(p.sh("git fsck --no-dangling; git status -s; git rev-list --count HEAD"), "17");
}

#[test]
fn a_large_gate_slot_that_was_written_while_idle_gives_no_false_verdict() {
    let p = Project::new();
    p.configure(PLAIN);
    p.sh("mkdir many; cd many; touch $(seq 1000); git add .; git commit -qm many");
    for (gate, code) in
        [("grep tampered b/x", 4), ("grep -x x b/x", 0), ("grep tampered b/x && echo x > b/x", 4)]
    {
        // Until a sync has found the folders settled, there is no shortcut to test.
        p.sh(
            "for n in 1 2 3; do sleep 0.05; treegate run --gate true -- sh -c 'echo x >> a'; done",
        );
        p.sh(&format!("echo tampered | tee {POOL}/gate-0/tree/b/x"));
        p.tg(&["check", "--gate", gate]).exits(code);
    }
}
