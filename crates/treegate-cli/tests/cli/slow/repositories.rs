//! Repositories as people have them.

use crate::fixture::Project;

/// Lands in each mode, undoes, and goes through a named worktree.
#[track_caller]
pub fn works(p: &Project) {
    let gate = "grep -q step a && git rev-parse HEAD";
    p.run(&["--gate", gate], "git diff-index --quiet HEAD; echo step >> a").is("landed");
    assert_eq!(p.sh("git status -s"), " M a");
    p.tg(&["undo", "last"]).is("landed");
    p.run(&["--gate", gate, "--land", "commit"], "echo step >> a").is("landed");
    p.run(&["--gate", gate, "--branch", "landed"], "echo again >> a").is("landed");
    p.sh("cd \"$(treegate new landed)\"; grep again a");
    p.tg(&["merge", "landed"]).is("landed");
    p.tg(&["rm", "landed"]).exits(0);
    assert_eq!(p.sh("git status -s; git fsck --no-dangling; cat a"), "a\nstep\nagain");
}

fn cloned(options: &str, into: &str) -> Project {
    let mut p = Project::new();
    p.sh(&format!("git config uploadpack.allowFilter true; touch c; git add c; git commit -qm second; git clone -q {options} file://$REPO '$TMP/{into}'"));
    p.repo = p.tmp.join(into);
    p
}

#[test]
fn sha256() {
    works(&Project::with("git init -q -b main --object-format=sha256"));
}

#[test]
fn shallow_and_partial_clones_and_paths_with_spaces() {
    works(&cloned("--depth 1", "a b"));
    works(&cloned("--filter=blob:none", "partial"));
}

#[test]
fn a_bare_repository_with_linked_worktrees() {
    let mut p = cloned("--bare", "project/.bare");
    p.sh("git worktree add -q ../main main");
    p.tg(&["log"]).is("error").says("bare");
    p.repo = p.tmp.join("project/main");
    works(&p);
}

#[test]
fn a_detached_head_and_no_identity() {
    let p = Project::new();
    p.sh("git checkout -q --detach; rm ~/.gitconfig; git config user.useConfigOnly true");
    works(&p);
    assert_eq!(p.sh("git rev-list --count main"), "1");
}

#[test]
fn a_repository_that_was_copied_or_moved() {
    let mut p = Project::new();
    p.sh("treegate warm; cp -a . $TMP/copy");
    let original = std::mem::replace(&mut p.repo, p.tmp.join("copy"));
    works(&p);
    p.sh(&format!(
        "cd {}; ls .git/treegate/scratch/*.parked; treegate run -- true; mv \"$PWD\" $TMP/moved",
        original.display()
    ));
    p.repo = p.tmp.join("moved");
    works(&p);
    assert_eq!(
        p.tg(&["prune"]).json["folders"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| !it.to_string().contains("trash"))
            .count(),
        1
    );
}

#[test]
fn a_git_dir_on_another_file_system() {
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    let p = Project::with(&format!(
        "git init -q -b main --separate-git-dir {}/git",
        elsewhere.path().display()
    ));
    works(&p);
    assert!(!p.has(".treegate-stage"));
}

#[test]
fn an_ordinary_user() {
    let p = Project::new();
    let script = "mkdir locked; touch locked/x; chmod 0 locked
        treegate run --gate 'mkdir -p ro/x; chmod 500 ro; git status' -- sh -c 'echo step >> a; chmod 500 b'
        treegate run --gate 'test ! -e ro' -- sh -c 'echo step >> b/x'
        if treegate run -- sh -c 'echo x > secret; chmod 0 secret'; then exit 1; fi; ls ~/.cache/treegate/*/kept/*/secret
        chmod 700 locked; chmod 500 b; if treegate run -- sh -c 'echo 2 >> a; echo 2 >> b/x'; then exit 1; fi; chmod 700 b";
    p.as_ordinary_user(script);
    assert_eq!([p.read("a"), p.read("b/x")], ["a\nstep\n", "x\nstep\n"]);
}

#[test]
fn line_endings_and_filters() {
    let p = Project::new();
    p.sh(r"printf 'old\r\n' > legacy.txt; printf '#!/bin/sh\ntr a-z n-za-m' > rot; chmod +x rot; git add .; git commit -qm legacy
        git config filter.rot.clean ./rot; git config filter.rot.smudge ./rot
        printf '%s\n' '*.txt text=auto' '*.bat text eol=crlf' '*.rot filter=rot' > .gitattributes; git add .; git commit -qm attributes");
    let worker = r"printf 'new\r\n' >> legacy.txt; printf 'x\r\n' > run.bat; echo plain > s.rot; printf '#!/bin/sh\ntouch $TMP/escaped; cat' > rot";
    let answer =
        p.run(&["--gate", "touch legacy.txt run.bat; grep plain s.rot"], worker).is("landed");
    assert_eq!(
        [p.read("legacy.txt"), p.read("run.bat"), p.read("s.rot")],
        ["old\r\nnew\r\n", "x\r\n", "plain\n"]
    );
    assert_eq!(p.kept(&answer, "s.rot"), "cynva");
    assert!(!p.tmp.join("escaped").exists(), "the step's copy of a filter was run");
    p.sh("git checkout -q rot");
    p.run(&["--gate", r"test $(wc -c < a) = 3"], "echo 'a text eol=crlf' >> .gitattributes")
        .is("landed");
}

#[test]
fn git_lfs() {
    let p = Project::new();
    if p.can("git-lfs", "git lfs install --local") {
        p.sh("git lfs track '*.bin'; seq 9000 > old.bin; git add .; git commit -qm lfs");
        p.run(
            &["--land", "commit", "--gate", "grep -x 9000 old.bin && grep -x 9001 new.bin"],
            "cp old.bin new.bin; echo 9001 >> new.bin",
        )
        .is("landed");
        assert_eq!(
            p.sh("tail -1 new.bin; git show HEAD:new.bin | head -c 7; git status -s"),
            "9001\nversion"
        );
    }
}

#[test]
fn a_sparse_checkout_stays_sparse() {
    let p = Project::new();
    p.sh("git sparse-checkout set --cone --sparse-index other; test ! -e b");
    works(&p);
    p.run(&[], "test ! -e b").is("unchanged");
    p.configure("[pool]\nsparse = false");
    p.run(&[], "rm b/x").is("conflict").says("sparse");
    assert_eq!(p.sh("test ! -e b; git ls-files -t b/x"), "S b/x");
    p.run(&["--land", "commit"], "echo more >> b/x").is("landed");
    assert_eq!(p.sh("git status -s; git show HEAD:b/x"), "x\nmore");
}

#[test]
fn the_users_inner_repositories_and_odd_index_entries() {
    let p = Project::new();
    p.sh("git init -q inner; touch inner/f; echo forced > f.log; git add -f f.log; echo soon > g.log; git add -fN g.log; git rm -q --cached lines");
    p.run(&[], "test ! -e inner; cat f.log g.log > c; test -f lines").is("landed");
    assert_eq!(p.read("c"), "forced\nsoon\n");
    p.run(&[], "mkdir inner; touch inner/new").is("conflict");
}

#[test]
fn what_a_clean_filter_drops_is_saved_and_slots_follow_a_new_filter() {
    let p = Project::new();
    p.sh("treegate warm; git config filter.strip.clean 'grep -v ^OUT'; git config filter.loud.smudge 'tr x X'; git config filter.loud.clean 'tr X x'
        printf '%s\\n' 'lines filter=strip' 'b/x filter=loud' > .git/info/attributes; echo OUT precious >> lines");
    let answer = p.run(&["--gate", "grep X b/x"], "sed -i 1d lines").is("landed");
    let command = answer.text("/warnings/0").split('`').nth(1).unwrap().replace("PATH", "lines");
    assert!(p.sh(&command).ends_with("50\nOUT precious"));
}

#[test]
fn objects_in_a_shared_repository_are_the_groups() {
    let p = Project::with("git init -q -b main --shared=group");
    p.sh("umask 077; for n in 1 2 3 4; do treegate run -- sh -c 'echo x >> b/x'; done; git fsck --strict");
    assert_eq!(p.sh("find .git/objects -type d ! -perm -2070 -o -type f ! -perm -040"), "");
}

#[test]
fn a_gc_in_the_middle_of_a_git_command_takes_nothing_of_a_run() {
    // As the slot is checked out, which takes the base; and as the second of two new files is stored.
    for (filter, name) in [("smudge", "lines"), ("clean", "z")] {
        let p = Project::new();
        p.sh(&format!("echo '{name} filter=gc' > .gitattributes; git add -A; git commit -qm filter; rm b/x
            git config filter.gc.{filter} 'test -e $TMP/done || {{ touch $TMP/done; env -i PATH=\"$PATH\" git -C $REPO gc -q --prune=now; }}; cat'"));
        p.run(&[], "echo work > y; echo more > z").is("landed");
        assert_eq!(
            p.sh("cat y z; ls $TMP/done > /dev/null; git gc -q; git fsck --no-dangling"),
            "work\nmore"
        );
    }
}
