//! What only a later git than the oldest supported one can do.

use crate::fixture::Project;
use crate::slow::programs::{SPOIL, assert_never_runs, with_script};
use crate::slow::repositories::works;
use crate::workers::MOVE_MAIN;

/// `None` if git is too old for that.
pub fn with_reftable() -> Option<Project> {
    Project::new().has_git(45).then(|| Project::with("git init -q -b main --ref-format=reftable"))
}

#[test]
fn reftable() {
    with_reftable().inspect(works);
}

#[test]
fn a_reftable_is_synced_before_anything_relies_on_it() {
    with_reftable().inspect(crate::slow::power_cuts::check_each_mode);
}

#[test]
fn a_hook_in_the_settings_never_starts_a_script_that_a_step_wrote() {
    let p = with_script(Project::new());
    if p.has_git(54) {
        p.sh("git config hook.x.command ./scripts/h
            for event in post-index-change post-checkout reference-transaction; do git config --add hook.x.event $event; done");
        assert_never_runs(&p, SPOIL, "hook.x");
    }
}

#[test]
fn a_hook_in_the_settings_that_refuses_unknown_refs_stops_no_run() {
    let p = Project::new();
    if p.has_git(54) {
        p.sh("git config hook.x.event reference-transaction; git config hook.x.command '! grep refs/treegate #'
            ! git update-ref refs/treegate/test HEAD");
        p.run(&["--gate", "true"], "touch c").is("landed");
        p.run(&["--land", "commit"], "touch d").is("landed");
    }
}

#[test]
fn a_worker_cannot_move_the_checkouts_branch_in_a_reftable() {
    if let Some(p) = with_reftable().filter(|p| p.has_git(54) && p.has_bubblewrap()) {
        p.run(&[], MOVE_MAIN).is("worker_failed");
        assert_eq!(p.sh("git log --format=%s"), "first");
        let unguarded = p.run(&[], &format!("unset GIT_CONFIG_PARAMETERS; {MOVE_MAIN}"));
        assert!(unguarded.text("/warnings/0").contains("`main`"));
        let renamed = p.run(&[], "unset GIT_CONFIG_PARAMETERS; git branch -m main old");
        assert!(renamed.text("/warnings/0").contains("`main`"));
    }
}

#[test]
fn a_commit_hook_in_the_settings_is_obeyed() {
    let p = Project::new();
    if p.has_git(54) {
        p.sh("git config hook.x.event pre-commit; git config hook.x.command '! git diff --cached | grep SECRET #'");
        p.run(&["--land", "commit"], "echo SECRET > c").is("gate_failed");
        p.run(&["--land", "commit"], "echo fine > c").is("landed");
    }
}
