//! A run stays with the branch on which it began.

use crate::fixture::{Answer, Project, pause};

fn on_feature() -> Project {
    let p = Project::new();
    p.sh("git switch -qc feature; echo feature > a; git commit -qam feature");
    p
}

#[track_caller]
fn names_both(answer: Answer) -> Answer {
    let reason = answer.text("/held_for/0");
    assert!(reason.contains("began on `feature`") && reason.contains("now on `main`"), "{reason}");
    answer.is("held")
}

#[test]
fn a_run_is_held_once_the_checkout_has_left_its_branch_and_apply_says_where_it_lands() {
    for mode in ["files", "commit"] {
        let p = on_feature();
        let held = names_both(p.run_during(&["--land", mode], "touch c", "git switch -q main"));
        assert_eq!(p.sh("git status -s; git log --format=%s main"), "first");
        let applied = p.tg(&["apply", held.text("/run")]).is("landed");
        let warning = applied.text("/warnings/0");
        assert!(
            warning.contains("began on `feature`") && warning.contains("goes to `main`"),
            "{warning}"
        );
        assert_eq!(p.sh("cat a c; git ls-tree feature c"), "a");
    }
}

#[test]
fn it_is_gated_and_retried_on_its_own_branch() {
    let p = on_feature();
    p.sh("echo uncommitted > b/x");
    let options =
        ["--retries", "1", "--gate", "grep feature a && grep uncommitted b/x && test -e c"];
    let worker = r#"echo step >> a; test -z "$TREEGATE_FEEDBACK" || { touch c; exit; }"#;
    let held = names_both(p.run_during(&options, worker, "git stash -q; git switch -q main"));
    assert_eq!(
        (held.column("gates", "status"), &held.json["attempts"]),
        ("passed".into(), &2.into())
    );
    p.sh("git switch -q feature; git stash pop -q");
    assert_eq!(p.tg(&["apply", "last"]).is("landed").json["warnings"], serde_json::json!([]));
}

#[test]
fn a_switch_during_the_gates_holds_it_even_if_no_file_changes() {
    for mode in ["files", "commit"] {
        let p = Project::new();
        p.sh("git switch -qc feature");
        let gate = format!("test -e $TMP/once || {{ touch $TMP/once; {}; }}", pause("gate"));
        let child = p.start_run(&["--land", mode, "--sandbox", "none", "--gate", &gate], "touch c");
        p.wait_for("gate.waiting");
        p.sh("git switch -q main; rm $TMP/gate.waiting");
        names_both(Answer::of(child));
        assert!(!p.has("c"));
    }
}

#[test]
fn coming_back_in_time_and_landing_on_a_named_branch_are_not_held() {
    let p = on_feature();
    p.run_during(&[], "touch c", "git switch -q main; git switch -q feature").is("landed");
    p.run_during(&["--branch", "side"], "touch d", "git switch -q main").is("landed");
    p.run_during(&[], "touch e", "git switch -q --detach").is("held");
    p.run_during(&[], "touch f", "git commit -q --allow-empty -m more").is("landed");
    p.run_during(&[], "touch g", "git switch -q --detach feature").is("held");
}

#[test]
fn a_pipeline_stays_with_its_branch_too() {
    for atomic in [false, true] {
        let p = on_feature();
        let steps = format!(
            "atomic = {atomic}\n[[step]]\nid = 'one'\nrun = '{}'\n[[step]]\nid = 'two'\nneeds = ['one']\nrun = 'cp a c'",
            pause("worker")
        );
        p.write("../plan.toml", &p.expand(&steps));
        let child = p.start(&["pipeline", "$TMP/plan.toml"]);
        p.wait_for("worker.waiting");
        p.sh("git switch -q main; rm $TMP/worker.waiting");
        Answer::of(child).is("held");
        assert_eq!(p.kept(&names_both(p.tg(&["show", "last"])), "c"), "feature");
        p.tg(&["pipeline", "$TMP/plan.toml", "--resume", "last"]).exits(1).says("`feature`");
        assert!(!p.has("c"));
    }
}
