//! What agents do with git in their slot.

use crate::fixture::Project;

pub const MOVE_MAIN: &str =
    "git commit -q --allow-empty -m sly; git update-ref refs/heads/main HEAD";

#[test]
fn leaving_the_base_commit_does_not_revert_the_users_edits() {
    let p = Project::new();
    p.sh("echo mine >> a; echo mine > notes");
    let answer = p.run(&[], "git checkout -qb fix main; touch fix").is("landed");
    assert_eq!(answer.column("changes", "path"), "fix");
    p.run(&[], "git reset -q --hard main; echo step | tee -a a fix notes")
        .is("rejected")
        .says("uncommitted edits");
    p.run(&[], "echo step >> a; git commit -qa --amend -m amended").is("landed");
    assert_eq!(p.sh("cat a notes"), "a\nmine\nstep\nmine");
}

#[test]
fn a_file_that_the_worker_tracks_lands_even_if_ignored_and_can_be_undone() {
    let p = Project::new();
    p.run(&[], "mkdir target; git mv a target/a; touch target/junk").is("landed");
    assert_eq!(p.sh("ls target; cat target/a"), "a\na");
    p.tg(&["undo", "last"]).is("landed");
    assert_eq!(p.sh("git status -s --ignored"), "");
}

#[test]
fn a_sparse_checkout_in_the_slot_deletes_nothing() {
    let p = Project::new();
    p.sh("git config extensions.worktreeConfig true");
    p.run(&[], "git sparse-checkout set --cone nothing; test ! -e b").is("unchanged");
}

#[test]
fn a_commit_that_the_worker_leaves_is_kept() {
    let p = Project::new();
    let answer = p
        .run(&[], "echo left > c; git add c; git commit -qm left; git checkout -q HEAD~")
        .is("unchanged");
    assert_eq!(p.sh(&format!("git store show {}^2:c", answer.text("/ref"))), "left");
}

#[test]
fn a_dropped_stash_is_saved() {
    let p = Project::new();
    p.sh("echo mine >> a; git stash -q");
    let warning = p.run(&[], "git stash drop").is("unchanged").text("/warnings/0").to_owned();
    p.sh(&format!("{}; git stash pop; git reset -q --hard", warning.split('`').nth(1).unwrap()));
}

#[test]
fn the_checkouts_branch_is_guarded_whether_it_is_loose_or_packed() {
    for pack in ["", "git gc -q; test ! -e .git/refs/heads/main"] {
        let p = Project::new();
        // This gets round the hook that newer gits are given.
        let worker = format!("unset GIT_CONFIG_PARAMETERS; {MOVE_MAIN}");
        if p.has_bubblewrap() {
            p.sh(pack);
            p.run(&[], &worker).is("worker_failed");
            assert_eq!(p.sh("git log --format=%s"), "first");
        }
        p.sh(pack);
        assert!(p.run(&["--no-fence"], &worker).text("/warnings/0").contains("`main`"));
    }
}

#[test]
fn no_branch_is_moved_that_git_would_refuse_to_move() {
    let stop = "GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi";
    for (busy, branch) in [
        (format!("{stop} main"), "top"),
        (format!("{stop} --update-refs main"), "middle"),
        ("git bisect start HEAD main; git checkout -q --detach".to_owned(), "top"),
    ] {
        let p = Project::new();
        p.sh(&format!(
            "git worktree add -qb top $TMP/other; cd $TMP/other
            for n in 1 2; do git branch -f middle; touch $n; git add $n; git commit -qm $n; done
            {busy}; ! git branch -f {branch} main"
        ));
        p.run(&["--land", "branch", "--branch", branch], "touch c").is("error").says("other");
    }
    let p = Project::new();
    p.sh("git symbolic-ref refs/heads/alias refs/heads/main");
    p.run(&["--land", "branch", "--branch", "alias"], "touch c").is("error").says("another name");
}

/// Git removes a branch's file when it packs refs, which can be just as the fence is put up.
#[test]
fn a_branch_is_fenced_in_a_way_that_packing_the_refs_cannot_break() {
    let mut p = Project::new();
    if !p.has_bubblewrap() {
        return;
    }
    // Bubblewrap would make an empty file in its place, so it must not be the one to mount it.
    let real = p.sh("command -v bwrap");
    let stand_in = format!(
        "#!/bin/sh
        case \"$*\" in *'--ro-bind-try $REPO/.git/refs/heads/main '*) touch $TMP/was-asked; esac
        exec {real} \"$@\""
    );
    p.write("../bin/bwrap", &p.expand(&stand_in));
    p.sh("chmod +x $TMP/bin/bwrap");
    let path = p.sh("echo $TMP/bin:$PATH");
    p.set("PATH", &path);
    p.run(&[], "echo 0 > $REPO/.git/refs/heads/main").is("worker_failed");
    assert!(!p.has("../was-asked") || !p.has_layers());
    assert_eq!(p.sh("git log --format=%s"), "first");
}
