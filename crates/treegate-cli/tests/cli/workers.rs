//! What agents do with git in their slot.

use crate::fixture::Project;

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
    assert_eq!(p.sh(&format!("git show {}^2:c", answer.text("/ref"))), "left");
}

#[test]
fn a_dropped_stash_is_saved_and_a_moved_branch_is_reported() {
    let p = Project::new();
    p.sh("echo mine >> a; git stash -q");
    let warning = p.run(&[], "git stash drop").is("unchanged").text("/warnings/0").to_owned();
    p.sh(&format!("{}; git stash pop; git reset -q --hard", warning.split('`').nth(1).unwrap()));
    let worker = "git commit -q --allow-empty -m sly; git update-ref refs/heads/main HEAD";
    if p.has_bubblewrap() {
        p.run(&[], worker).is("worker_failed");
    }
    assert!(p.run(&["--no-fence"], worker).text("/warnings/0").contains("moved `main`"));
}
