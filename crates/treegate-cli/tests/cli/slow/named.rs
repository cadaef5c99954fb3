//! Named worktrees.

use crate::fixture::{Answer, Project, signal};

const COMMIT: &str = "echo work > w; git add w; git commit -qm work";

#[test]
fn folders_are_named_after_branches_and_never_collide() {
    let p = Project::new();
    let folder = |branch| {
        p.tg(&["new", branch])
            .exits(0)
            .text("/path")
            .rsplit_once("/.worktrees/")
            .unwrap()
            .1
            .to_owned()
    };
    assert_eq!(
        ["feature/tk-421", "bugfix/auth-fix", "user/Bob/experiment"].map(folder),
        ["feature-tk-421", "bugfix-auth-fix", "user-bob-experiment"]
    );
    let branches = ["feat/x", "feat-x", "v1.2", "v12", "ветка", "<>"];
    let folders: std::collections::BTreeSet<_> =
        branches.map(folder).into_iter().filter(|name| !name.is_empty()).collect();
    assert_eq!(folders.len(), branches.len());
    for branch in branches {
        assert_eq!(
            p.sh(&format!(
                "cd \"$(treegate path '{branch}')\"; git status -s; git branch --show-current"
            )),
            branch
        );
    }
    assert_eq!(
        p.sh("git status -s; treegate -C .worktrees/v12/b new inner"),
        format!("{}/.worktrees/inner", p.repo.display())
    );
}

#[test]
fn a_failure_leaves_no_branch_or_folder() {
    let p = Project::new();
    p.sh("git branch release/1");
    p.tg(&["new", "release"]).is("error").says("release/1");
    p.configure("[worktrees]\nsetup = 'echo broken; false'");
    p.tg(&["new", "side"]).is("error").says("broken");
    p.tg(&["new", "release/1"]).is("error");
    assert_eq!(
        p.sh("ls .worktrees; git branch --format='%(refname:short)'; git worktree list | wc -l"),
        "main\nrelease/1\n1"
    );
}

#[test]
fn a_kill_during_the_checkout_is_cleared_away() {
    let p = Project::new();
    p.sh("echo 'lines filter=slow' > .gitattributes; git add -A; git commit -qm slow; git config filter.slow.smudge 'touch $TMP/started; while [ -e $TMP/started ]; do sleep 0.02; done; cat'");
    let child = p.start(&["new", "side"]);
    p.wait_for("started");
    signal(&child, rustix::process::Signal::KILL);
    Answer::of(child);
    p.sh(
        "git config --unset filter.slow.smudge; rm $TMP/started; : > .git/worktrees/side/commondir",
    );
    assert_eq!(p.tg(&["list"]).json.as_array().unwrap().len(), 1);
    assert_eq!(p.sh("ls .worktrees; git branch"), "* main");
}

#[test]
fn remote_branches_are_tracked_and_start_points_are_not() {
    let p = Project::new();
    p.sh("git clone -q . $TMP/origin; git -C $TMP/origin branch theirs; git remote add origin $TMP/origin; git fetch -q
        treegate new mine --from origin/main; treegate new theirs");
    assert_eq!(p.sh("git config --get-regexp '^branch.*remote'"), "branch.theirs.remote origin");
}

#[test]
fn an_existing_worktree_is_an_error_or_reused_or_recreated() {
    let p = Project::new();
    let path = p.tg(&["new", "side"]).text("/path").to_owned();
    p.write(".worktrees/side/note", "work");
    assert_eq!(
        p.tg(&["new", "side"]).is("error").says(&path).text("/error/kind"),
        "worktree_exists"
    );
    assert!(
        p.tg(&["new", "side", "--reuse"]).text("/path") == path && p.has(".worktrees/side/note")
    );
    assert!(
        p.tg(&["new", "side", "--recreate"]).text("/path") == path
            && !p.has(".worktrees/side/note")
    );
    assert_eq!(
        p.sh("git store show $(git store for-each-ref --format='%(refname)' refs/treegate/saved):note"),
        "work"
    );
}

#[test]
fn a_new_worktree_is_ready_with_or_without_a_spare_slot() {
    let p = Project::new();
    p.sh("echo secret > .env; echo .env > .worktreeinclude; mkdir node_modules; echo dependency > node_modules/x");
    p.configure("[worktrees]\nsetup = 'echo $TREEGATE_PORT $PWD > port.log'");
    p.sh("treegate new cold; echo dirty >> a; treegate warm; treegate new warm; echo changed > .worktrees/cold/node_modules/x");
    assert!(!p.sh("ls ~/.cache/treegate/*").contains("work-"));
    let ports = ["cold", "warm"].map(|name| {
        let port = p.tg(&["path", name]).json["port"].to_string();
        let seen = p.sh(&format!(
            "cd .worktrees/{name}; git status -s; git diff-files --quiet; cat a .env port.log"
        ));
        assert_eq!(seen, format!("a\nsecret\n{port} {}/.worktrees/{name}", p.repo.display()));
        port
    });
    assert!(
        ports[0] != ports[1]
            && p.sh("cat node_modules/x .worktrees/warm/node_modules/x")
                == "dependency\ndependency"
    );
    p.tg(&["rm", "warm"]).exits(0);
}

#[test]
fn removal_refuses_to_lose_work_and_force_saves_it() {
    for (work, named, file) in [
        ("echo work > a", ": a", "a"),
        ("echo work > new", "new", "new"),
        ("echo work > .env", ".env", ".env"),
        (&format!("git checkout -q --detach; {COMMIT}"), "no branch", "w"),
    ] {
        let p = Project::new();
        p.sh(&format!(
            "echo secret > .env; echo .env > .worktreeinclude; cd \"$(treegate new side)\"; {work}"
        ));
        p.tg(&["rm", "side"]).is("error").says(named);
        p.sh("treegate prune; test -d .worktrees/side");
        let saved = p.tg(&["rm", "side", "--force"]).exits(0).text("/saved").to_owned();
        assert_eq!(
            (
                p.sh(&format!("git gc -q --prune=now; git store show {saved}:{file}")),
                p.has(".worktrees/side")
            ),
            ("work".into(), false)
        );
    }
}

#[test]
fn removal_spares_inner_worktrees_link_targets_and_others_worktrees() {
    let p = Project::new();
    p.sh("mkdir node_modules; touch node_modules/x; git worktree add -q $TMP/theirs; cd \"$(treegate new side)\"
        rm -r node_modules; ln -s $REPO/node_modules .; git worktree add -q target/inner");
    p.tg(&["rm", "side", "--force"]).is("error").says("target/inner");
    p.tg(&["rm", "theirs"]).is("error").says("did not make it");
    p.sh("git worktree remove .worktrees/side/target/inner; cd .worktrees/side; treegate rm side");
    assert!(p.has("node_modules/x") && !p.has(".worktrees/side"));
}

#[test]
fn a_branch_goes_only_when_merged_and_a_squash_counts() {
    let p = Project::new();
    p.sh(&format!("for name in squashed open; do (cd \"$(treegate new $name)\"; touch $name; git add $name; {COMMIT}); done
        treegate new gone; rm -r .worktrees/gone; mkdir .worktrees/mine
        git merge -q --squash squashed; git commit -qm squash; echo later > w; git commit -qam later; touch .worktrees/open/dirty"));
    let list = p.tg(&["list"]).json;
    let row = |branch: &str| {
        let row = list.as_array().unwrap().iter().find(|row| row["branch"] == branch).unwrap();
        format!("{} {} {} {}", row["merged"], row["ahead"], row["behind"], row["uncommitted"])
    };
    assert_eq!([row("squashed"), row("open")], ["true 1 2 0", "false 1 2 1"]);
    p.sh("treegate prune --dry-run; test -d .worktrees/squashed");
    assert!(p.tg(&["prune"]).json["bytes_freed"].as_u64().unwrap() > 0);
    assert_eq!(p.sh("ls .worktrees; ls .git/worktrees"), "mine\nopen\nopen");
    assert_eq!(p.sh("rm .worktrees/open/dirty; treegate rm open > /dev/null; git branch --format='%(refname:short)'"), "main\nopen");
    p.sh("treegate new open");
    p.sh(&format!(
        "git store show {}:open; test -z \"$(git branch -l open)\"",
        p.tg(&["rm", "open", "--delete-branch"]).text("/saved")
    ));
}

#[test]
fn merge_is_gated_keeps_commits_and_can_be_undone() {
    let p = Project::new();
    p.sh(&format!("(cd \"$(treegate new side)\"; {COMMIT}); touch c; git add c; git commit -qm c; echo dirty >> a"));
    let before = p.state();
    p.tg(&["merge", "side", "--gate", "test ! -e w -o ! -e c"]).is("gate_failed");
    assert_eq!(p.state(), before);
    p.tg(&["merge", "side", "--squash"]).is("landed");
    assert_eq!(p.sh("git log --format=%s; git reset -q --keep HEAD~"), "work\nc\nfirst");
    p.tg(&["merge", "side"]).is("landed");
    assert_eq!(p.sh("git merge-base --is-ancestor side HEAD; git status -s; cat w"), " M a\nwork");
    p.tg(&["undo", "last"]).is("landed");
    assert!(!p.has("w"));
    p.tg(&["merge", "side"]).is("unchanged");
}

#[test]
fn thirty_two_at_once_all_succeed() {
    let p = Project::new();
    p.sh("git remote add origin .; for n in $(seq 0 2 31); do git update-ref refs/remotes/origin/b$n HEAD; done");
    let children: Vec<_> = (0..32).map(|n| p.start(&["new", &format!("b{n}")])).collect();
    let ports: std::collections::BTreeSet<_> = children
        .into_iter()
        .map(|child| Answer::of(child).exits(0).json["port"].to_string())
        .collect();
    assert_eq!(
        (
            ports.len(),
            p.sh("git fsck; git worktree list | wc -l; git config -l | grep -c '^branch.*remote'")
        ),
        (32, "33\n16".into())
    );
}

#[test]
fn the_shell_functions_change_folder_and_completions_know_branches() {
    for (shell, load) in [
        ("bash", "eval \"$(treegate shell-init bash)\""),
        ("zsh", "eval \"$(treegate shell-init zsh)\""),
        ("fish", "treegate shell-init fish | source"),
    ] {
        let p = Project::new();
        if p.can(shell, &format!("command -v {shell}")) {
            let script = format!(
                "{load}; treegate new side > /dev/null; pwd; treegate switch main > /dev/null; pwd; treegate switch none || echo failed"
            );
            let output = p.command(shell, &["-c", &script]).output().unwrap();
            assert_eq!(
                String::from_utf8_lossy(&output.stdout),
                format!("{0}/.worktrees/side\n{0}\nfailed\n", p.repo.display()),
                "{shell}"
            );
            assert_eq!(p.sh("TREEGATE_COMPLETE=fish treegate -- treegate rm si"), "side");
        }
    }
}

#[test]
fn nothing_of_value_goes_unasked() {
    let mut p = Project::new();
    p.sh(&format!("cd \"$(treegate new under)\"; {COMMIT}; cd \"$(treegate new over)\"; treegate prune; test -d ../under"));
    p.sh("cd \"$(treegate new busy)\"; treegate -C $REPO prune; test -d ../busy");
    p.sh("git switch -qc topic; treegate new main; treegate rm main; git rev-parse main");
    p.sh("echo only > .env; echo .env > .worktreeinclude; treegate new copy; rm .env");
    p.tg(&["rm", "copy"]).is("error").says(".env");
    p.sh("mv $REPO $TMP/moved");
    p.repo = p.tmp.join("moved");
    p.sh("treegate prune; git worktree repair .worktrees/copy; git -C .worktrees/copy status");
    p.configure("[worktrees]\ndir = 'b'");
    p.tg(&["new", "side"]).exits(2).says("tracked files");
}

#[test]
fn what_a_filter_hides_is_work_too() {
    let p = Project::new();
    p.sh("git config filter.mask.clean \"sed s/PIN=..../PIN=XXXX/\"; echo 'conf filter=mask' > .gitattributes; echo PIN=1234 > conf
        git add -A; git commit -qm conf; treegate new clean; treegate rm clean; treegate new side; echo PIN=5678 > .worktrees/side/conf");
    p.tg(&["rm", "side"]).is("error").says("conf");
    assert_eq!(
        p.sh(&format!("git store show {}:conf", p.tg(&["rm", "side", "--force"]).text("/saved"))),
        "PIN=5678"
    );
    let landed = p.run(&[], "echo more >> conf").is("landed");
    assert_eq!(
        p.sh(&landed.text("/warnings/0").split('`').nth(1).unwrap().replace("PATH", "conf")),
        "PIN=1234"
    );
}
