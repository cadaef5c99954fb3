//! Landing files: what the step and the user each do, and what must be there afterwards.

use crate::fixture::{Answer, Project, pause};

#[test]
fn steps_in_a_row_see_each_other_and_leave_index_and_head_alone() {
    let p = Project::new();
    let index = p.sh("cksum .git/index; git rev-parse HEAD");
    p.run(&[], "echo one >> a").is("landed");
    let second = p
        .run(
            &["--gate", "grep one a"],
            "git diff-index --quiet HEAD; git reset -q --hard; echo two >> a",
        )
        .is("landed");
    assert_eq!(p.read("a"), "a\none\ntwo\n");
    assert_eq!(p.sh("cksum .git/index; git rev-parse HEAD"), index);
    assert_eq!(second.text("/original_head"), p.sh("git rev-parse HEAD"));
    p.run(&[], "touch a").is("unchanged");
}

#[test]
fn edits_to_different_lines_merge_and_the_gates_see_both() {
    let p = Project::new();
    let gate = ["--gate", "grep -x user lines && grep -x step lines"];
    p.run_during(&gate, "sed -i 40s/.*/step/ lines", "sed -i 1s/.*/user/ lines").is("landed");
    assert_eq!(p.sh("sed -n '1p;40p' lines"), "user\nstep");
}

#[test]
fn edits_to_one_line_conflict() {
    let p = Project::new();
    let answer = p
        .run_during(&[], "echo step > a; echo new > c", "echo user > a")
        .is("conflict")
        .says(": a");
    assert_eq!(
        (p.read("a"), p.has("c"), p.kept(&answer, "a")),
        ("user\n".into(), false, "step".into())
    );
}

#[test]
fn an_unrelated_commit_and_untracked_neighbours_are_no_obstacle() {
    let p = Project::new();
    p.write("notes/mine", "mine");
    p.run_during(&[], "echo theirs > notes/theirs", "echo more >> a; git commit -qam more")
        .is("landed");
    assert_eq!(p.sh("cat notes/mine notes/theirs a"), "minetheirs\na\nmore");
}

#[test]
fn whatever_the_worker_does_to_its_index_or_head_its_files_land() {
    for git in [
        "git commit -qam one",
        "git commit -qam one; git checkout -q -b side",
        "git update-index --assume-unchanged a lines",
        "git update-index --skip-worktree a lines",
        "git rm -rq --cached .",
        "echo junk > \"$(git rev-parse --git-dir)/index\"",
        "git checkout -q --orphan none",
        "rm .git",
        "echo 'gitdir: $REPO/.git' > .git",
    ] {
        let p = Project::new();
        p.run(&[], &format!("echo one >> a; {git}; echo two >> lines")).is("landed");
        assert_eq!(p.sh("git status -s; tail -qn1 a lines"), " M a\n M lines\none\ntwo", "{git}");
        p.run(&[], "test -z \"$(git status -s)\"; test -z \"$(git branch --show-current)\"")
            .is("unchanged");
    }
}

#[test]
fn an_edit_that_keeps_size_and_time_is_seen_on_both_sides() {
    let p = Project::new();
    let sneak = |text| format!("touch -r a $TMP/time; echo {text} > a; touch -r $TMP/time a");
    p.run(&[], &sneak("b")).is("landed");
    p.sh(&sneak("c"));
    p.run(&[], "grep c a").is("unchanged");
}

#[test]
fn kinds_modes_and_renames_land_exactly() {
    let p = Project::new();
    p.sh("chmod 600 .gitignore");
    let worker = "rm a; mkdir a; echo in > a/x; rm -r b; echo file > b; git mv lines c; chmod +x c; echo more >> .gitignore";
    let answer = p.run(&["--gate", "test -x c && test -f b"], worker).is("landed");
    assert_eq!(
        p.sh("cat a/x b; test -x c; test ! -e lines; stat -c %a .gitignore"),
        "in\nfile\n600"
    );
    let renamed = serde_json::json!({"path": "c", "status": "R", "old_path": "lines"});
    assert!(answer.json["changes"].as_array().unwrap().contains(&renamed));
    p.tg(&["undo", "last"]).is("landed");
    assert_eq!(p.sh("git status -s"), "");
}

#[test]
fn odd_names_land_exactly() {
    let p = Project::new();
    let each = r#"for name in "$(printf %0255d 0)" ':(glob)x' : "$(printf 'new\nline')" -rf '*' "$(printf 'caf\351')" 'back\slash' ' "q" '; do"#;
    let answer = p
        .run(&["--gate", "true"], &format!("{each} printf %s \"$name\" > \"./$name\"; done"))
        .is("landed");
    p.sh(&format!("{each} test \"$(cat \"./$name\")\" = \"$name\"; done"));
    assert!(
        answer.json["changes"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["path_bytes"] == serde_json::json!(b"caf\xe9"))
    );
    p.run(&[], &format!("{each} rm \"./$name\"; done")).is("landed");
    assert_eq!(p.sh("git status -s"), "");
}

#[test]
fn the_users_git_settings_change_nothing() {
    let p = Project::new();
    p.sh("git config status.showUntrackedFiles no; git config diff.external false; git config color.ui always
        git config diff.noprefix true; git config core.splitIndex true; git config core.untrackedCache true
        git config core.ignoreStat true; git config core.fsmonitor false; git update-index --assume-unchanged a
        echo mine >> a; echo new > untracked");
    p.run(&["--gate", "true"], "cat a untracked > c").is("landed");
    assert_eq!(p.read("c"), "a\nmine\nnew\n");
    p.sh("rm c; treegate diff last | git apply; test -f c");
}

#[test]
fn ignored_files_and_links_of_the_users_are_never_overwritten() {
    let p = Project::new();
    p.sh(
        "echo secret > .env; echo log > b/keep.log; mkdir $TMP/outside; ln -s $TMP/outside target",
    );
    let before = p.state();
    for worker in [
        ": > .gitignore; echo mine > .env",
        "rm -r b; echo file > b",
        ": > .gitignore; mkdir target; echo x > target/x",
    ] {
        p.run(&[], worker).is("conflict").says("in the way");
    }
    assert_eq!((p.state(), p.sh("ls $TMP/outside")), (before, String::new()));
}

#[test]
fn the_vetting_rejects_and_keeps() {
    let p = Project::new();
    let before = p.state();
    for (worker, reason, file) in [
        ("ln -s a link", "symlink", "link"),
        ("git init -q sub; echo a > sub/f", "repository", "sub/f"),
        ("git init -q b; cd b; echo a > f; git add f; git commit -qm x", "repository", "b/f"),
        ("echo a > treegate.toml", "protected", "treegate.toml"),
        ("echo a > .worktreeinclude", "protected", ".worktreeinclude"),
        ("mkdir .worktrees; echo a > .worktrees/x", "protected", ".worktrees/x"),
        (
            "echo a > c; echo 1 > a; git commit -qam 1; one=$(git rev-parse HEAD); git checkout -q HEAD~; echo 2 > a; git commit -qam 2; git merge $one || :",
            "unmerged",
            "c",
        ),
    ] {
        let answer = p.run(&[], worker).is("rejected").says(reason);
        assert_eq!(p.kept(&answer, file), "a");
        p.tg(&["apply", "last", "--no-gates"]).is("rejected");
    }
    assert_eq!(p.state(), before);
}

#[test]
fn work_that_no_ref_can_hold_stays_in_a_folder() {
    let p = Project::new();
    p.run(&[], "mkdir .GIT; echo x > .GIT/config; echo work > c").is("rejected").says("/kept/");
    p.run(&[], "truncate -s 5G huge; echo work > c").is("error").says("2 GiB").says("/kept/");
    assert_eq!(p.sh("cat $TMP/home/.cache/treegate/*/kept/*/c"), "work\nwork");
}

#[test]
fn a_huge_untracked_file_is_left_out_with_a_warning() {
    let p = Project::new();
    p.sh("truncate -s 5G huge");
    let answer = p.run(&[], "test ! -e huge; echo more >> a").is("landed");
    assert!(answer.text("/warnings/0").contains("huge"));
    p.run(&[], "echo small > huge").is("conflict");
}

#[test]
fn symlinks_may_land_when_they_stay_inside() {
    let p = Project::new();
    p.sh("ln -s /etc target");
    p.configure("symlinks = 'inside'");
    p.run(&[], "ln -s ../a b/up; ln -s . here; ln -s missing/yet dangling").is("landed");
    for target in
        ["/etc/passwd", "..", "b/../..", ".git/config", "here/..", "target/passwd", "link"]
    {
        p.run(&[], &format!("ln -s {target} link")).is("rejected");
    }
}

#[test]
fn a_failing_filter_leaves_the_checkout_as_it_was() {
    let p = Project::new();
    p.sh("git config filter.f.clean cat; git config filter.f.smudge 'grep -v poison'; git config filter.f.required true
        echo '*.f filter=f' > .gitattributes");
    let before = p.state();
    let answer = p.run(&[], "echo more >> a; echo poison > z.f").is("error");
    assert_eq!((p.state(), p.kept(&answer, "z.f")), (before, "poison".into()));
}

#[test]
fn four_landings_at_once_keep_the_users_edit_and_index() {
    let p = Project::new();
    p.sh("echo staged >> a; git add a; echo edited >> a");
    let before = p.sh("cksum .git/index a");
    let runs: Vec<_> =
        (0..4).map(|n| p.start_run(&["--gate", "true"], &format!("echo {n} > f{n}"))).collect();
    runs.into_iter().for_each(|run| drop(Answer::of(run).is("landed")));
    assert_eq!(
        (p.sh("cksum .git/index a"), p.sh("cat f0 f1 f2 f3; git stash list")),
        (before, "0\n1\n2\n3".into())
    );
}

#[test]
fn a_checkout_in_the_middle_of_a_merge_or_rebase_is_refused() {
    for operation in ["merge", "rebase"] {
        let p = Project::new();
        p.sh(&format!("git checkout -qb side; echo 1 > a; git commit -qam 1; git checkout -q main; echo 2 > a; git commit -qam 2; git {operation} side || :"));
        let answer = p.run(&[], "echo new > c").is("error").says(operation);
        assert_eq!((p.has("c"), p.kept(&answer, "c")), (false, "new".into()));
        p.sh(&format!("git {operation} --abort"));
        p.tg(&["apply", "last"]).is("landed");
    }
}

#[test]
fn edits_made_while_the_gates_run() {
    let p = Project::new();
    let during = |worker: &str, edit: &str| {
        p.sh("rm -f $TMP/count");
        let gate = format!("echo >> $TMP/count; n=$(wc -l < $TMP/count); cd $REPO; {edit}");
        (p.run(&["--sandbox", "none", "--gate", &gate], worker), p.sh("wc -l < $TMP/count"))
    };
    let (elsewhere, gate_runs) = during("echo 1 > c", "echo edit >> a");
    assert_eq!((elsewhere.is("landed").text("/ungated_paths/0"), &*gate_runs), ("a", "1"));

    let (once, gate_runs) = during("sed -i 40s/.*/step/ lines", "sed -i 1s/.*/user/ lines");
    once.is("landed");
    assert_eq!((&*p.sh("sed -n '1p;40p' lines"), &*gate_runs), ("user\nstep", "2"));

    let (always, gate_runs) = during("sed -i 30s/.*/step/ lines", "sed -i 1s/.*/user$n/ lines");
    always.is("conflict");
    assert_eq!((&*p.sh("sed -n '1p;30p' lines"), &*gate_runs), ("user3\n30", "3"));

    let (commit, gate_runs) =
        during("echo 2 > c", "if [ $n = 1 ]; then echo x >> a; git commit -qam x; fi");
    assert_eq!(
        (commit.is("landed").json["ungated_paths"].to_string(), &*gate_runs),
        ("[]".into(), "2")
    );
}

#[test]
fn the_worker_starts_in_the_users_subfolder_with_their_input() {
    let p = Project::new();
    p.sh("mkdir empty; echo typed | treegate -C b run -- sh -c 'cat > input'; cd empty; treegate run -- touch here");
    assert_eq!((p.read("b/input"), p.has("empty/here")), ("typed\n".into(), true));
}

#[test]
fn a_deleted_slot_is_not_read_as_every_file_deleted() {
    let p = Project::new();
    let child = p.start_run(&["--no-fence"], &pause("worker"));
    p.wait_for("worker.waiting");
    p.sh("rm -r $TMP/home/.cache $TMP/worker.waiting");
    Answer::of(child).is("error");
    p.run(&[], "echo more >> a").is("landed");
    assert_eq!(p.sh("git status -s"), " M a");
}
