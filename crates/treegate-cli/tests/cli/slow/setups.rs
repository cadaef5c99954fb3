//! Slots and named worktrees behave like the checkout, however git has been set up.

use crate::fixture::{Answer, Project};

#[test]
fn settings_of_the_checkout_alone_reach_slots_and_named_worktrees() {
    let p = Project::new();
    p.sh("treegate warm; git config extensions.worktreeConfig true
        git config --worktree user.email work@example.com; git config --worktree core.autocrlf true");
    let has_them = "test $(git config user.email) = work@example.com && test $(wc -c < b/x) = 3";
    p.run(&["--gate", has_them], &format!("{has_them}; touch c")).is("landed");
    p.sh(&format!("treegate new side; cd $(treegate path side); {has_them}"));
    p.sh("git config --worktree --unset user.email");
    p.run(&[], "test $(git config user.email) = test@example.com").is("unchanged");
}

#[test]
fn beside_a_bare_repository_rm_removes_what_new_made() {
    let p = Project::new();
    p.sh("echo .env > .worktreeinclude; git add -A; git commit -qm include
        git clone -q --bare . $TMP/bare.git; git -C $TMP/bare.git worktree add -q $TMP/main main
        cd $TMP/main; echo secret > .env; treegate new side; side=$(treegate path side); test -e $side/.env
        treegate rm side; test ! -e $side");
}

#[test]
fn git_crypt_works_in_a_worker_a_gate_and_a_named_worktree() {
    let p = Project::new();
    if p.can("git-crypt", "git-crypt --version") {
        p.sh("git-crypt init; echo 'secret filter=git-crypt diff=git-crypt' > .gitattributes
            echo plain > secret; git add -A; git commit -qm secret");
        let works = "touch secret && git status -s && grep plain secret";
        p.run(&["--land", "commit", "--gate", works], &format!("{works}; echo more >> secret"))
            .is("landed");
        assert_eq!(
            p.sh("git cat-file blob HEAD:secret | grep -ac GITCRYPT; cat secret"),
            "1\nplain\nmore"
        );
        p.sh(&format!(
            "treegate new side; (cd $(treegate path side); {works}); treegate rm side; git status"
        ));
        p.run(&["--no-fence"], "rm $(git rev-parse --git-dir)/git-crypt/keys/default")
            .is("unchanged");
        p.run(&[], works).is("unchanged");
        p.sh("treegate new side; (cd $(treegate path side); git-crypt lock); test -s .git/git-crypt/keys/default");
    }
}

/// A project that other users can reach. In its scripts, `$TMP/as UID COMMAND` runs a command as
/// that user of the group 61000, and `$TMP/as 0` as root.
fn with_users(init: &str) -> Option<Project> {
    let p = Project::with(init);
    p.write("../as", &p.expand(r#"uid=$1; shift; [ $(id -u) = 0 ] || sudo='sudo -n'
        exec $sudo setpriv --reuid $uid --regid 61000 --clear-groups env HOME=$TMP/homes/$uid "PATH=$TMP/bin:$PATH" "$@""#));
    p.sh("chmod 755 $TMP/ $TMP/as; mkdir $TMP/bin $TMP/homes; cp $(command -v treegate) $TMP/bin
        for uid in 61001 61002; do mkdir -m 777 $TMP/homes/$uid; cp ~/.gitconfig $TMP/homes/$uid
        git config -f $TMP/homes/$uid/.gitconfig safe.directory '*'; done");
    p.can("root or sudo, to act as other users", "$TMP/as 61001 true").then_some(p)
}

#[test]
fn two_users_of_a_shared_repository_each_land_their_steps() {
    let Some(p) = with_users("git init -q -b main --shared=group") else { return };
    p.sh("$TMP/as 0 chown -R 61001:61000 .; $TMP/as 0 chmod -R g+rwX .; $TMP/as 0 find . -type d -exec chmod g+s {} +");
    let log = p.sh("umask 022; for land in commit files; do for uid in 61001 61002; do
        $TMP/as $uid treegate run --land $land --gate true -- sh -c \"echo $uid >> a\" > /dev/null; done; done
        $TMP/as 61001 treegate prune > /dev/null; $TMP/as 61001 treegate log | grep -c landed; cat a
        $TMP/as 0 rm -r $TMP/homes $REPO");
    assert_eq!(log, "4\na\n61001\n61002\n61001\n61002");
}

#[test]
fn an_ordinary_user_can_delete_the_idle_pool() {
    for layered in [true, false] {
        let Some(p) = with_users("git init -q -b main") else { return };
        if !p.can("bubblewrap", "$TMP/as 61001 bwrap --ro-bind / / true") {
            return;
        }
        let close = |place: &str| format!("mkdir -p {place}/closed/inner; chmod 0 {place}/closed");
        let all = ["target", "out.log", "$XDG_CACHE_HOME", "$TMPDIR"].map(close).join("; ");
        let config = format!(
            "[worktrees]\nsetup = 'mkdir -p node_modules/x; chmod a-w node_modules'\n[pool]\nlayered = {layered}
            [[gate]]\nname = 'test'\nrun = '{all}'"
        );
        p.write("treegate.toml", &config);
        let worker = close("target");
        p.write("../day", &format!("treegate trust; treegate run -- sh -c '{worker}; touch c'
            treegate run --confine -- sh -c '{worker}; touch d'; rm -rf ~/.cache/treegate; treegate check"));
        p.sh("$TMP/as 0 chown -R 61001 .; $TMP/as 61001 sh -e $TMP/day; $TMP/as 0 rm -r $TMP/homes $REPO");
    }
}

#[test]
fn ssh_in_the_fence_reads_settings_that_belong_to_root() {
    let Some(p) = with_users("git init -q -b main") else { return };
    if p.can("ssh and bubblewrap", "ssh -V; $TMP/as 61001 bwrap --ro-bind / / true") {
        // The name in the user's own settings shows that this file was read. Nothing is connected to.
        let port = p.sh("echo 'Port 2201' > $TMP/port.conf; $TMP/as 0 chown 0 $TMP/port.conf; $TMP/as 0 chown -R 61001 .
            printf 'root:x:0:0::/:/bin/sh\\nsomeone:x:61001:61000::%s:/bin/sh\\n' $TMP/homes/61001 > $TMP/passwd
            $TMP/as 61001 sh -c 'mkdir ~/.ssh; echo Include $TMP/port.c* > ~/.ssh/config'
            $TMP/as 0 unshare -m sh -c 'mount --bind $TMP/passwd /etc/passwd
                $TMP/as 61001 treegate --json run -- sh -c \"ssh -G example.invalid > said\"' | grep fenced
            grep '^port ' said; $TMP/as 0 rm -r $TMP/homes $REPO");
        assert!(port.contains("\"fenced\": true") && port.ends_with("port 2201"), "{port}");
    }
}

#[test]
fn a_warm_run_in_a_sparse_clone_without_blobs_fetches_at_most_once() {
    let mut p = Project::new();
    let change = "for n in $(seq 60); do echo $n $(git rev-parse HEAD) > far/$n; done; git add -A; git commit -qm far";
    p.sh(&format!("mkdir far; {change}; git config uploadpack.allowFilter true; git config uploadpack.allowAnySHA1InWant true
        git clone -q --sparse --filter=blob:none file://$REPO $TMP/clone"));
    let upstream = std::mem::replace(&mut p.repo, p.tmp.join("clone"));
    p.run(&["--gate", "true"], "touch c").is("landed");
    p.sh(&format!("(cd {}; {change}); git pull -q", upstream.display()));
    p.set("GIT_TRACE", "$TMP/trace");
    p.run(&["--gate", "true"], "touch d").is("landed");
    assert!(p.sh("grep -c 'built-in: git fetch' $TMP/trace || :").parse::<u32>().unwrap() <= 1);
}

#[test]
fn a_merge_across_a_shallow_boundary_says_that_the_clone_is_shallow() {
    let mut p = Project::new();
    p.sh("git branch side; git commit -q --allow-empty -m main; git switch -q side; touch c; git add c; git commit -qm side
        git clone -q --depth 1 --no-single-branch -b main file://$REPO $TMP/clone");
    p.repo = p.tmp.join("clone");
    p.sh("git branch side origin/side");
    p.tg(&["merge", "side"]).is("error").says("shallow").says("--unshallow");
}

#[test]
fn a_merge_says_what_it_leaves_behind_and_list_does_not_call_that_merged() {
    let p = Project::new();
    p.sh("treegate new side; cd $(treegate path side); touch c; git add c; git commit -qm c; echo more >> a; touch d");
    let merged = p.tg(&["merge", "side"]).is("landed");
    let warning = merged.text("/warnings/0");
    assert!(warning.contains("uncommitted edits") && p.sh("treegate list").contains("unmerged"));
    p.sh(&format!(
        "GIT_EDITOR='echo rest >'; export GIT_EDITOR; {}",
        warning.split("To include them: ").nth(1).unwrap().split(", and then").next().unwrap()
    ));
    assert_eq!(p.tg(&["merge", "side"]).is("landed").json["warnings"], serde_json::json!([]));
    assert!(p.has("d") && p.sh("treegate list").contains(" merged"));
}

#[test]
fn each_of_six_removals_at_once_says_what_is_true() {
    let p = Project::new();
    let path = p.sh("treegate new side > /dev/null; treegate path side");
    let removals: Vec<_> = (0..6).map(|_| p.start(&["rm", "side"])).collect();
    let (done, late): (Vec<_>, Vec<_>) =
        removals.into_iter().map(Answer::of).partition(|it| it.code == 0);
    assert!(done.len() == 1 && !p.has(&path), "{done:#?} {late:#?}");
    for answer in late {
        let message = answer.text("/error/message");
        assert!(
            message.contains("no worktree") || message.contains("another command"),
            "{message}"
        );
    }
}

#[test]
fn path_never_prints_a_folder_that_is_not_there() {
    let mut p = Project::empty_in(&std::env::temp_dir());
    p.sh("mkdir -p $TMP/old/repo");
    p.repo = p.tmp.join("old/repo");
    p.sh("git init -q -b main");
    let mut p = p.populate();
    p.sh("treegate new side; mv $TMP/old $TMP/new");
    p.repo = p.tmp.join("new/repo");
    p.tg(&["path", "side"]).exits(1).says("git worktree repair");
}
