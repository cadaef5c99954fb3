//! A task's own branch, and the commits that its worker makes.

use crate::fixture::{Answer, Project};

fn on_branch(p: &Project, name: &str, worker: &str) -> Answer {
    p.run(&["--land", "branch", "--name", name], worker)
}

/// The subjects of the commits that `branch` has and `main` lacks, oldest first.
fn subjects(p: &Project, branch: &str) -> String {
    p.sh(&format!("git log --reverse --topo-order --format=%s main..{branch}")).replace('\n', ", ")
}

#[test]
fn a_task_gets_a_branch_of_its_own_with_its_workers_commits() {
    let p = Project::new();
    let worker =
        "for it in one two; do echo $it > $it; git add $it; git commit -qm \"Add $it\"; done";
    for (options, branch) in [(&[][..], "treegate/task"), (&["--confine"], "treegate/task-2")] {
        if options.is_empty() || p.has_bubblewrap() {
            let options = [&["--land", "branch", "--name", "task"], options].concat();
            assert_eq!(p.run(&options, worker).is("landed").text("/branch"), branch);
            assert_eq!(subjects(&p, branch), "Add one, Add two");
        }
    }
    let more = "echo 3 > one; git commit -qam Three; echo 4 > two";
    let next = p.tg(&["continue", "task", "-m", "The rest", "--", "sh", "-ec", more]).is("landed");
    assert_eq!(subjects(&p, next.text("/branch")), "Add one, Add two, Three, The rest");
    assert_eq!(p.sh("git status -s; git fsck --no-dangling 2>&1"), "");
}

#[test]
fn commits_outlast_a_failed_gate_a_hold_and_a_branch_that_moves() {
    let p = Project::new();
    let worker = "if [ -e one ]; then echo 2 > two; git add two; git commit -qm Second
        else echo 1 > one; git add one; git commit -qm First; fi";
    p.run(&["--branch", "retried", "--retries", "1", "--gate", "test -e two"], worker).is("landed");
    assert_eq!(subjects(&p, "retried"), "First, Second");

    p.run(&["--branch", "continued", "--gate", "test -e two"], worker).is("gate_failed");
    p.sh("git branch continued; git worktree add -q ../w continued; cd ../w; echo c > c; git add c; git commit -qm Colleague
        git worktree remove ../w");
    p.tg(&["continue", "last"]).is("landed");
    assert_eq!(subjects(&p, "continued"), "Colleague, First, Second");

    p.sh("echo mine > a");
    p.run(&["--land", "none", "--name", "held"], worker).is("held");
    p.tg(&["apply", "held", "--land", "branch"]).is("landed");
    assert_eq!(subjects(&p, "treegate/held"), "First");
    assert_eq!(p.sh("git show treegate/held:a"), "a");
}

#[test]
fn a_merge_or_a_rebase_onto_the_base_stays_one_and_is_not_the_workers_change() {
    for (command, expected) in [("merge --no-edit", 3), ("rebase", 2)] {
        let p = Project::new();
        p.configure("protect = ['b/']");
        on_branch(&p, "task", "echo own > a; git commit -qam Own").is("landed");
        p.sh("echo colleague > b/x; git commit -qam Colleague");
        let worker = format!("git {command} -q main; echo more > a; git commit -qam More");
        let gate = "grep colleague b/x";
        let next =
            p.tg(&["continue", "task", "--gate", gate, "--", "sh", "-ec", &worker]).is("landed");
        assert_eq!(next.column("changes", "path"), "a");
        assert_eq!(subjects(&p, "treegate/task").split(", ").count(), expected, "{command}");
        assert_eq!(p.sh("git merge-base --is-ancestor main treegate/task; git diff --name-only main...treegate/task"), "a");
        assert!(!p.sh("treegate diff task").contains("colleague"));
    }
}

#[test]
fn no_commit_leaves_a_branch_unless_it_is_the_users_and_was_rebased() {
    let p = Project::new();
    on_branch(
        &p,
        "task",
        "echo 1 > one; git add one; git commit -qm Theirs --author 'Other <other@example.com>'",
    )
    .is("landed");
    p.sh("echo new > a; git commit -qam Later");
    for worker in [
        "git rebase -q main",
        "git reset -q --hard main; echo 2 > two; git add two; git commit -qm Afresh",
    ] {
        let before = p.sh("git rev-parse treegate/task");
        p.tg(&["continue", "task", "--", "sh", "-ec", worker]).is("landed");
        p.sh(&format!("git merge-base --is-ancestor {before} treegate/task"));
    }
}

#[test]
fn nothing_rides_in_an_earlier_commit() {
    const SECRET: &str = "made-up-9fK2mQ7xLp4Zr8Tw";
    let mut p = Project::new();
    p.set("MY_TOKEN", SECRET);
    p.configure("protect = ['b/']\n[sandbox]\npass_env = ['MY_TOKEN']");
    let take_back = "git add -A; git commit -qm In; git revert --no-edit HEAD";
    for (worker, words) in [
        (format!("echo $MY_TOKEN > key; {take_back}"), "adds a secret"),
        (format!("echo y > b/x; {take_back}"), "protected"),
        (format!("git switch -qc side; echo y > b/x; {take_back}; git switch -q --detach"), "protected"),
        ("git commit -q --allow-empty -m \"Use $MY_TOKEN\"".into(), "message has a secret"),
        ("git commit -q --allow-empty -m Side; side=$(git rev-parse HEAD); git reset -q HEAD^; git merge -q --no-ff --no-commit $side
            echo y > b/x; git commit -qam Merge; echo x > b/x; git commit -qam Back".into(), "protected"),
    ] {
        let answer = on_branch(&p, "task", &format!("{worker}; echo fine > a")).is("rejected").says(words).says("in commit");
        assert!(!answer.json["error"].to_string().contains(SECRET));
        p.tg(&["apply", "task"]).is("rejected");
        assert_eq!(p.sh("git branch --list 'treegate/*'"), "");
    }
    let mended = p.tg(&["continue", "task", "--", "true"]).is("landed");
    assert_eq!(
        p.sh(&format!("git log --format= --name-only main..{}", mended.text("/branch"))),
        "a"
    );
}

#[test]
fn a_branch_in_a_clean_named_worktree_is_continued_there() {
    let p = Project::new();
    on_branch(&p, "task", "echo 1 > one").is("landed");
    let path = p.sh("treegate new treegate/task > /dev/null; treegate path treegate/task");
    p.sh("echo unrelated > two");
    let more =
        ["continue", "task", "--", "sh", "-c", "echo 2 >> two; git add two; git commit -qm Two"];
    let landed = p.tg(&more).is("landed");
    assert_eq!(
        p.sh(&format!("cat two; cd {path}; cat two; git status -s; git log -1 --format=%s")),
        "unrelated\n2\nTwo"
    );
    p.tg(&["undo", landed.text("/run")]).is("landed");
    assert_eq!(p.sh(&format!("cd {path}; git status -s; ls one t* 2> /dev/null || true")), "one");
    p.sh(&format!("echo mine > {path}/one"));
    p.tg(&more).is("error").says("is checked out in");
}

#[test]
fn list_shows_the_branches_and_prune_removes_the_merged_ones() {
    let p = Project::new();
    for name in ["merged", "squashed", "open"] {
        on_branch(
            &p,
            name,
            &format!("echo 1 > {name}; git add -A; git commit -qm One; echo 2 > {name}"),
        )
        .is("landed");
    }
    p.sh("git merge -q treegate/merged; git merge -q --squash treegate/squashed; git commit -qm Squash; git branch treegate/mine");
    let listed = p.tg(&["list"]).json;
    let row =
        |it: &serde_json::Value| format!("{} {}", it["branch"].as_str().unwrap(), it["merged"]);
    let rows: Vec<_> =
        listed.as_array().unwrap().iter().filter(|it| it["path"].is_null()).map(row).collect();
    assert_eq!(rows, ["treegate/merged true", "treegate/open false", "treegate/squashed true"]);
    assert!(p.sh("treegate list").contains("treegate/open"));
    assert!(
        p.sh("treegate prune --dry-run")
            .contains("Would remove the merged branch treegate/squashed")
    );
    p.sh("git rev-parse treegate/merged; treegate prune; git switch -q --detach treegate/open; treegate prune; git switch -q main");
    assert_eq!(
        p.sh("git branch --format='%(refname:short)' | xargs"),
        "main treegate/mine treegate/open"
    );
}

#[test]
fn the_steps_of_a_pipeline_share_one_branch() {
    let p = Project::new();
    p.write("../p.toml", "land = 'branch'\n[[step]]\nid = 'a'\nrun = 'echo 1 > one'\n[[step]]\nid = 'b'\nrun = 'echo 2 > two'");
    p.tg(&["pipeline", "../p.toml"]).is("landed");
    assert_eq!(
        p.sh("git diff --name-only main treegate/pipeline; git branch | wc -l"),
        "one\ntwo\n2"
    );
}

#[test]
fn the_commit_hooks_see_the_last_message_and_their_edits_follow_the_workers_commits() {
    let p = Project::new();
    p.sh("cd .git/hooks; echo 'grep -q ^feat: $1' > commit-msg; echo 'echo tidy > one; git add one' > pre-commit
        sed -i '1i #!/bin/sh' commit-msg pre-commit; chmod +x commit-msg pre-commit");
    let worker = |message| format!("echo 1 > one; git add one; git commit -qnm '{message}'");
    on_branch(&p, "bad", &worker("Add one")).is("gate_failed");
    on_branch(&p, "task", &worker("feat: one")).is("landed");
    assert_eq!(p.sh("git show treegate/task^:one treegate/task:one"), "1\ntidy");
}
