//! `pr` and `--land pr` with a remote that is plain git. `slow::forges` has the pull requests themselves.

use crate::agents::define;
use crate::fixture::{Answer, Project, pause};

/// With a remote, and a colleague's clone of it.
fn team() -> Project {
    let p = Project::new();
    p.sh("git clone -q --bare . $TMP/origin; git remote add origin $TMP/origin; git clone -q $TMP/origin $TMP/colleague
        printf '#!/bin/sh\\necho Open a request at the usual place\\n' > $TMP/origin/hooks/post-receive; chmod +x $TMP/origin/hooks/post-receive");
    p
}

fn colleague(branch: &str, edit: &str) -> String {
    format!(
        "cd $TMP/colleague; git fetch -q; git switch -qC {branch} origin/{branch}; {edit}; git add -A
        git commit -qm Colleague --author 'Other <other@example.com>'; git push -q origin {branch}"
    )
}

fn remote(p: &Project, git: &str) -> String {
    p.sh(&format!("git -C $TMP/origin {git}"))
}

fn pushed(p: &Project) -> String {
    remote(p, "log --reverse --topo-order --format=%s main..treegate/task").replace('\n', ", ")
}

fn go_on(p: &Project, options: &[&str], worker: &str) -> Answer {
    p.tg(&[&["continue", "task"], options, &["--", "sh", "-ec", worker]].concat())
}

#[test]
fn only_the_tasks_change_is_published_however_it_had_landed() {
    for land in ["files", "commit", "branch", "none"] {
        let p = team();
        p.sh(&colleague("main", "echo new > theirs"));
        p.sh("sed -i 's/^1$/private/' lines; git commit -qam Unpushed; git tag -am Tag private; git config push.followTags true
            echo private > b/x; echo private > untracked");
        let first = p.run(
            &["--name", "task", "--land", land],
            "sed -i 's/^30$/own/' lines; git commit -qm Own lines",
        );
        if land != "none" {
            p.sh("sed -i 's/^10$/private/' lines; git commit -qm Between lines");
            go_on(&p, &["-m", "More"], "sed -i 's/^40$/own/' lines").is("landed");
        }
        let state = p.sh("git status -s; git diff; git rev-parse HEAD");
        let answer = p
            .tg(&["pr", "task", "--gate", "test -e theirs && ! grep -r private lines b"])
            .is("landed");
        assert_eq!(answer.text("/pull_request/branch"), "treegate/task");
        assert_eq!(answer.text("/pull_request/remote_said"), "Open a request at the usual place");
        assert!(
            !remote(&p, "cat-file --batch-all-objects --batch | cat -v").contains("private"),
            "{land}"
        );
        assert!(pushed(&p).starts_with("Own"), "{land}: {}", pushed(&p));
        assert_eq!(
            remote(&p, "show treegate/task:lines | grep -c own"),
            if land == "none" { "1" } else { "2" }
        );
        assert_eq!(
            p.sh("git rev-parse treegate/task"),
            remote(&p, "rev-parse treegate/task"),
            "{land}"
        );
        assert_eq!(p.sh("git status -s; git diff; git rev-parse HEAD"), state);

        let undo = format!("treegate undo {}", first.text("/run"));
        assert_eq!(p.sh("treegate status").contains("treegate undo"), land == "files");
        let again = p.sh("treegate pr task");
        assert!(again.contains("pushed already"), "{again}");
        assert_eq!(again.contains(&undo), land == "files");
    }
}

#[test]
fn a_change_that_needs_what_is_not_pushed_is_a_conflict() {
    for (mine, worker, gate) in [
        ("echo private > a", "echo more >> a", "true"),
        ("echo private > new; git add new; git commit -qm Unpushed", "git mv new moved", "true"),
        (
            "git switch -qc wip; echo private > new; git add new; GIT_COMMITTER_DATE='2020-01-01 12:00' git commit -qm Wip; git switch -q main",
            "git merge -q wip",
            "test -d .",
        ),
        ("echo private > helper", "echo 1 > user", "test ! -e user || test -e helper"),
    ] {
        let p = team();
        p.sh(mine);
        p.run(&["--name", "task", "--gate", gate], worker).is("landed");
        p.tg(&["pr", "task"]).is("conflict").says("needs your").says("unpushed commit");
        if gate == "true" {
            go_on(&p, &[], "git add -A").is("conflict").says("never publishes");
        }
        assert_eq!(remote(&p, "branch"), "* main");
    }
}

#[test]
fn a_worker_starts_from_the_remote_and_cannot_bring_unpushed_commits() {
    let p = team();
    p.sh("echo private > a; git commit -qam Unpushed; echo private > b/x");
    let options = ["--name", "task", "--land", "pr", "--retries", "1"];
    let merged =
        p.run(&options, "git merge -q main; echo 1 > one").is("conflict").says("unpushed commit");
    assert_eq!(merged.json["attempts"], 1);
    p.tg(&["apply", "task"]).is("conflict");
    go_on(&p, &[], "true").is("conflict");
    assert_eq!(remote(&p, "branch"), "* main");
    p.run(&["--land", "pr", "--branch", "treegate/task"], "cat a b/x > seen").is("landed");
    assert_eq!(remote(&p, "show treegate/task:seen"), "a\nx");
    p.sh("git push -q origin main");
    p.tg(&["apply", merged.text("/run"), "--land", "pr", "--branch", "later"]).is("landed");
    assert_eq!(remote(&p, "diff --name-only main later"), "one");
}

#[test]
fn a_held_or_failed_change_is_not_pushed_until_it_is_released() {
    let p = team();
    p.configure("[[rule]]\nreason = 'Look first.'\npaths = ['a']\naction = 'hold'");
    p.run(&["--land", "pr", "--gate", "false"], "echo 1 > one").is("gate_failed");
    p.run(&["--name", "task"], "echo new > a").is("held");
    for _ in 0..2 {
        p.tg(&["pr", "task"]).is("held");
    }
    assert_eq!(remote(&p, "branch"), "* main");
    p.tg(&["apply", "task"]).is("landed");
    assert_eq!((remote(&p, "show treegate/task:a"), p.read("a")), ("new".into(), "a\n".into()));
}

#[test]
fn a_follow_up_takes_in_what_others_have_pushed_even_during_its_gates() {
    let p = team();
    p.run(&["--name", "task", "--land", "pr", "-m", "First"], "echo 1 > one").is("landed");
    p.sh(&colleague("treegate/task", "echo 1 > before"));
    let gate = format!("test -e during || {{ {}; }}", pause("gate"));
    let worker = "cp before two";
    let child = p.start(&[
        "continue",
        "task",
        "-m",
        "Second",
        "--sandbox",
        "none",
        "--gate",
        &gate,
        "--",
        "sh",
        "-ec",
        worker,
    ]);
    p.wait_for("gate.waiting");
    p.sh(&format!("{}; rm $TMP/gate.waiting", colleague("treegate/task", "echo 1 > during")));
    Answer::of(child).is("landed");
    assert_eq!(pushed(&p), "First, Colleague, Colleague, Second");

    p.sh(&colleague("main", "echo new > a"));
    let theirs = remote(&p, "rev-parse treegate/task");
    go_on(&p, &["--no-gates"], "git rebase -q origin/main").is("landed");
    remote(&p, &format!("merge-base --is-ancestor {theirs} treegate/task"));
    remote(&p, "merge-base --is-ancestor main treegate/task");
}

#[test]
fn the_local_branch_follows_unless_it_has_the_users_own_work() {
    let p = team();
    p.run(&["--name", "task", "--land", "pr"], "echo 1 > one").is("landed");
    let path = p.sh("treegate new treegate/task > /dev/null; treegate path treegate/task");
    go_on(&p, &[], "echo 2 > one").is("landed");
    assert_eq!(p.sh(&format!("cd {path}; cat one; git status -s")), "2");
    let mine = p.sh(&format!("cd {path}; echo private > a; git commit -qam Mine; git switch -q --detach; git rev-parse HEAD"));
    assert!(go_on(&p, &[], "echo 3 > one").is("landed").stderr.contains("is left as it is"));
    assert_eq!(
        (p.sh("git rev-parse treegate/task"), remote(&p, "show treegate/task:a")),
        (mine, "a".into())
    );
}

#[test]
fn the_users_hook_sees_the_push_and_a_kill_after_it_is_mended_by_a_second_try() {
    let p = team();
    let hook = |path: &str, line: &str| {
        p.sh(&format!("printf '#!/bin/sh\\n%s\\n' '{line}' > {path}; chmod +x {path}"))
    };
    hook(
        ".git/hooks/pre-push",
        "read name commit rest; git show $commit:one; echo Not on a Friday; exit 1",
    );
    p.run(&["--name", "task", "--land", "pr"], "echo content > one")
        .is("error")
        .says("content\nNot on a Friday");
    assert_eq!(remote(&p, "branch"), "* main");

    p.sh("rm .git/hooks/pre-push");
    hook("$TMP/origin/hooks/post-receive", &pause("push"));
    let child = p.start(&["pr", "task"]);
    p.wait_for("push.waiting");
    crate::fixture::signal(&child, rustix::process::Signal::KILL);
    child.wait_with_output().unwrap();
    p.sh("rm $TMP/push.waiting");
    assert_eq!(p.tg(&["pr", "task"]).is("unchanged").text("/pull_request/branch"), "treegate/task");
    assert_eq!((pushed(&p), p.inbox().len()), ("task".into(), 0));
}

#[test]
fn tasks_with_one_name_get_a_branch_each_and_no_agent_sees_a_token() {
    let mut p = team();
    p.set("GH_TOKEN", "made-up-token");
    p.sh("git config http.extraHeader 'Authorization: made-up-token'; echo https://me:made-up-token@forge.test > ~/.git-credentials
        git -C $TMP/origin branch treegate/add-a-test");
    define(
        &p,
        "{ env; git config -l; cat ~/.git-credentials $REPO/.git/config; } > $TREEGATE_RUN 2>&1; echo Add one",
        "",
    );
    if !p.has_bubblewrap() {
        return;
    }
    let children: Vec<_> = (0..3).map(|_| p.start(&["do", "--land", "pr", "add a test"])).collect();
    let mut branches: Vec<_> = children
        .into_iter()
        .map(|it| Answer::of(it).is("landed").text("/branch").to_owned())
        .collect();
    branches.sort();
    assert_eq!(branches, [2, 3, 4].map(|it| format!("treegate/add-a-test-{it}")));
    assert!(!remote(&p, "log --all -p").contains("made-up-token"));
    assert_eq!(p.tg(&["status"]).column("tasks", "state"), ["pull_request"; 3].join(" "));
}

#[test]
fn what_cannot_be_a_pull_request_is_refused_before_any_work() {
    let p = team();
    for (options, words) in [
        (&["--land", "pr", "--branch", "main"][..], "a branch of its own"),
        (&["--land", "pr", "--branch", "a:b"], "not a valid branch"),
        (&["--land", "pr", "--base", "--upload-pack=x"], ""),
        (&["--land", "pr", "--base", "absent"], "has no branch `absent`"),
        (&["--land", "pr", "--from", "HEAD"], "--base"),
        (&["--draft"], "--land pr"),
    ] {
        assert_ne!(p.run(options, "touch $TMP/ran").says(words).code, 0);
    }
    p.sh("git remote remove origin");
    p.run(&["--land", "pr"], "touch $TMP/ran").exits(1).says("needs a remote");
    assert!(!p.has("../ran"));
}

#[test]
fn what_the_user_has_released_once_does_not_release_a_follow_up() {
    for (config, outcome) in [
        ("[[rule]]\nreason = 'Look first.'\npaths = ['a', 'lines']\naction = 'hold'", "held"),
        ("protect = ['a', 'lines']", "rejected"),
    ] {
        let p = team();
        p.configure(config);
        p.run(&["--name", "task"], "echo new > a").is(outcome);
        p.tg(&["apply", "task", "--allow-protected"]).is("landed");
        go_on(&p, &[], "echo new > lines").is(outcome);
        let refused = p.tg(&["pr", "task"]).is(outcome);
        assert_eq!(remote(&p, "branch"), "* main");
        p.tg(&["drop", refused.text("/run")]).exits(0);
        p.tg(&["pr", "task"]).is("landed");
        assert_eq!(remote(&p, "diff --name-only main treegate/task"), "a");
    }
}

#[test]
fn the_branch_has_all_that_the_task_has_and_the_user_has_not_dropped() {
    let first = "treegate run --name task --land";
    let both = format!("{first} none -- touch one two; treegate apply task -- one");
    let pushed = format!("{first} pr -- touch one");
    for (before, expected) in [
        (both.clone(), "one two"),
        (format!("{both}; treegate drop task"), "one"),
        (format!("{pushed}; git -C $TMP/origin branch -D treegate/task"), "one"),
        (format!("{pushed}; git -C $TMP/origin branch -f treegate/task main"), "one"),
        (
            format!(
                "{pushed}; git -C $TMP/origin branch -D treegate/task; treegate continue task -- touch two"
            ),
            "one two",
        ),
        (
            format!(
                "{pushed}; git -C $TMP/origin branch -f main treegate/task; treegate continue task -- touch two"
            ),
            "two",
        ),
        (format!("{pushed}; treegate undo task"), "one"),
        (format!("{pushed}; treegate continue task --land files -- touch two"), "one two"),
        (
            format!(
                "{first} files -- touch one; echo 'land = \"pr\"' > treegate.toml; treegate continue task --branch treegate/task -- touch two"
            ),
            "one two",
        ),
    ] {
        let p = team();
        p.sh(&format!("{before}; treegate pr task"));
        assert_eq!(remote(&p, "diff --name-only main treegate/task | xargs"), expected, "{before}");
    }
}

#[test]
fn no_commit_of_the_users_is_published_through_a_worker() {
    let wip = |branch| {
        format!(
            "git switch -qC {branch}; echo private > new; git add new; git commit -qm Wip; git switch -q main"
        )
    };
    for (mine, options, merged) in [
        (wip("treegate/other"), &[][..], "treegate/other"),
        (wip("feature"), &["--branch", "feature"], "feature"),
        ("echo private > a; git stash -q".into(), &[], "stash"),
    ] {
        let p = team();
        p.sh(&mine);
        p.run(&[&["--land", "pr"], options].concat(), &format!("git merge -q {merged}"))
            .is("conflict");
    }
    let p = team();
    p.run(&["--name", "task"], "echo 1 > one").is("landed");
    p.sh(&wip("wip"));
    go_on(&p, &[], "git merge -q --no-edit wip").is("landed");
    p.tg(&["pr", "task"]).is("conflict").says("unpushed commit");

    p.sh("sed -i 's/^1$/private/' lines");
    let stray = "cp lines copy; echo 2 > two; git add -A; git commit -qm Copy; git rm -q copy; git commit -qm Tidy";
    p.run(&["--name", "stray"], stray).is("landed");
    p.tg(&["pr", "stray"]).is("landed");
    assert!(!remote(&p, "log --all -p").contains("private"));
    p.tg(&["pr", "stray", "--base", "other"]).exits(1).says("another branch");
}

#[test]
fn a_worker_cannot_pass_its_own_commit_off_as_the_base() {
    for (land, name) in [("branch", "refs/heads/master"), ("pr", "refs/remotes/origin/main")] {
        let p = team();
        p.configure("protect = ['a']");
        let worker =
            format!("echo new > a; git commit -qam Own; git update-ref {name} HEAD; echo 1 > one");
        p.run(&["--land", land], &worker).is("rejected");
        p.tg(&["apply", "last"]).is("rejected");
    }
}

#[test]
fn what_was_built_from_the_users_edits_is_built_again() {
    let build = "cat lines > built";
    for (config, also) in [
        (format!("[[generated]]\npaths = ['built']\nfrom = ['lines']\nrun = '{build}'"), "true"),
        (
            format!("[[generated]]\npaths = ['built']\nfrom = ['lines']\nrun = '{build}'"),
            "cat lines > built; git commit -qam Both",
        ),
        (format!("[[fixer]]\nname = 'build'\nscope = 'all'\nrun = '{build}'"), "true"),
    ] {
        let p = team();
        p.configure(&config);
        p.sh("seq 50 | tac > built; git add built; git commit -qm Built; git push -q origin main; sed -i 's/^1$/private/' lines");
        p.run(&["--name", "task"], &format!("sed -i 's/^30$/own/' lines; {also}")).is("landed");
        p.tg(&["pr", "task"]).is("landed");
        assert!(!remote(&p, "log --all -p").contains("private"), "{config}");
        assert_eq!(remote(&p, "show treegate/task:built"), remote(&p, "show treegate/task:lines"));
    }
}

#[test]
fn an_attempt_that_has_lost_gets_a_branch_of_its_own() {
    let p = team();
    define(&p, "echo 1 > $TREEGATE_STEP", "");
    let best = p.tg(&["do", "--name", "task", "--best-of", "2", "--land", "pr", "go"]).is("landed");
    assert_eq!(best.text("/branch"), "treegate/task");
    let other = p.inbox().remove(0);
    let applied = p.tg(&["apply", &other]).is("landed");
    assert_eq!(
        remote(&p, &format!("diff --name-only main {}", applied.text("/branch"))),
        applied.text("/step")
    );
}
