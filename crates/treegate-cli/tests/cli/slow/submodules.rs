//! Submodules: present in slots, and moved to another commit by a step.

use crate::fixture::Project;

/// `lib` is at its first commit, on a branch. Its tag `v2` changes `a`, deletes `b/x` and adds `new`.
pub fn add_submodule(p: &Project) {
    p.sh("git clone -q . $TMP/inner; cd $TMP/inner; git checkout -q --detach; echo two > a; git rm -q b/x; touch new
        git add -A; git commit -qm two; git tag v2; git checkout -q main; cd $REPO
        git submodule -q add $TMP/inner lib; git commit -qm submodule");
}

fn project() -> Project {
    let p = Project::new();
    add_submodule(&p);
    p
}

const MOVE: &str = "git -C lib checkout -q v2";

#[test]
fn they_are_present_and_uncommitted_edits_in_them_never_land() {
    let p = project();
    p.sh("rm -rf $TMP/inner");
    let gate = "grep x lib/b/x && git -C lib log && git submodule status";
    p.run(&["--gate", gate], "test -z \"$(git status -s)\"; cp lib/a c").is("landed");
    for worker in ["echo edit > lib/a".to_owned(), format!("{MOVE}; echo edit > lib/a")] {
        let answer = p.run(&[], &worker).is("rejected").says("submodule");
        assert_eq!(p.kept(&answer, "lib/a"), "edit");
    }
    p.run(&[], "rm -rf lib").is("rejected");
    p.run(&["--gate", "echo edit > lib/a"], "grep -x a lib/a; touch d")
        .is("gate_failed")
        .says("lib/a");
    assert_eq!(p.sh("git status -s"), "?? c");
}

#[test]
fn a_move_is_gated_at_its_commit_lands_and_can_be_undone() {
    for (mode, status) in [("files", " M lib"), ("commit", "")] {
        let p = project();
        let before = p.sh("git -C lib rev-parse HEAD; ls -R lib");
        p.run(&["--land", mode, "--gate", "grep -x a lib/a"], MOVE).is("gate_failed");
        let gate = "grep two lib/a && git -C lib describe --tags --exact-match";
        assert_eq!(
            p.run(&["--land", mode, "--gate", gate], MOVE).is("landed").column("changes", "path"),
            "lib"
        );
        assert_eq!(p.sh("git status -s"), status);
        assert_eq!(p.sh("git -C lib status -s; git -C lib describe --tags; cat lib/a lib/new; test ! -e lib/b"), "v2\ntwo");
        p.tg(&["undo", "last"]).is("landed");
        assert_eq!(p.sh("git status -s; git -C lib rev-parse HEAD; ls -R lib"), before);
    }
}

#[test]
fn commits_that_the_step_made_or_fetched_come_along() {
    let p = project();
    p.sh("cd $TMP/inner; echo upstream > a; git commit -qam upstream");
    p.run(&["--gate", "grep upstream lib/a"], "git submodule update --remote").is("landed");
    let worker = "cd lib; git switch -qc fix; echo own > a; echo x > kept.log; git add -f .; git commit -qm own; git gc -q";
    p.run(&["--land", "none", "--gate", "grep own lib/a"], worker).is("held");
    p.sh("rm -rf $TMP/home/.cache $TMP/inner; git -C lib gc -q --prune=now");
    p.tg(&["apply", "last"]).is("landed");
    assert_eq!(
        p.sh("cd lib; git fsck --no-dangling; git status -s; git log -1 --format=%s; cat kept.log"),
        "own\nx"
    );
}

#[test]
fn a_move_that_is_only_staged_or_comes_by_a_merge_lands() {
    let p = project();
    let stage =
        "git update-index --cacheinfo 160000,$(git -C lib rev-parse v2),lib; git commit -qm bump";
    p.run(&["--branch", "bump", "--gate", "grep two lib/a"], stage).is("landed");
    assert_eq!(p.read("lib/a"), "a\n");
    p.tg(&["merge", "bump"]).is("landed");
    assert_eq!(p.sh("git status -s; cat lib/a"), "two");
    p.run(&[], &format!("git update-index --cacheinfo 160000,{},lib", "1".repeat(40)))
        .is("rejected")
        .says("git fetch");
}

#[test]
fn the_users_work_in_a_submodule_is_never_overwritten() {
    let p = project();
    for (edit, path) in [("echo mine > lib/a", "lib/a"), ("echo mine > lib/new", "lib/new")] {
        p.sh(edit);
        p.run(&[], MOVE).is("conflict").says(path);
        assert_eq!(
            p.sh(&format!(
                "cat {path}; cd lib; git branch --show-current; git checkout -q .; git clean -qf"
            )),
            "mine\nmain"
        );
    }
    p.run_during(&[], MOVE, "git -C lib commit -q --allow-empty -m mine").is("conflict");
    p.sh("echo mine >> lib/lines");
    p.run(&[], MOVE).is("landed");
    assert_eq!(p.sh("git -C lib status -s; git -C lib log -1 --format=%s main"), " M lines\nmine");
}

#[test]
fn no_commit_is_lost_that_a_move_leaves_behind() {
    let p = project();
    let worker =
        "cd lib; git switch -qc fix; git commit -q --allow-empty -m left; git switch -q main";
    assert!(
        p.run(&[], worker).is("unchanged").text("/warnings/0").contains("refs/treegate/commits/")
    );
    p.sh("cd lib; git switch -q --detach; git commit -q --allow-empty -m mine");
    p.run(&[], MOVE).is("landed");
    let kept = p.sh("cd lib; git reflog expire --expire=now --all; git gc -q --prune=now; git log --all --format=%s");
    assert!(kept.contains("left") && kept.contains("mine"), "{kept}");
}

#[test]
fn the_files_of_a_move_are_vetted_and_count_for_a_gates_paths() {
    let p = project();
    p.configure("[[gate]]\nname = 'test'\nrun = 'grep -x a lib/a'\npaths = ['lib/**']");
    p.run(&[], MOVE).is("gate_failed");
    p.run(&[], "cd lib; ln -s /etc link; git add link; git commit -qm link")
        .is("rejected")
        .says("lib/link");
    p.configure("protect = ['lib/b']");
    p.run(&[], MOVE).is("rejected").says("lib/b/x");
}

#[test]
fn one_that_is_not_initialised_is_named_by_init_and_by_a_failure() {
    let p = project();
    let commit = p.sh("git -C lib rev-parse v2; git submodule -q deinit lib");
    assert!(
        p.tg(&["init"]).text("/advice/0").contains("lib. To get them: git submodule update --init")
    );
    let failed = p.tg(&["check", "--gate", "cat lib/a"]).is("gate_failed");
    assert!(failed.text("/gates/0/hint").contains("git submodule update --init"));
    p.run(&[], &format!("git update-index --cacheinfo 160000,{commit},lib"))
        .is("rejected")
        .says("--init");
}
