//! On a file system that ignores case and the encoding of accents, as a Mac's does. On Linux it is `folding_fs.c`.

use crate::fixture::{HOLD, Project, eventually, outcomes};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/slow/folding_fs.c");

struct Mount {
    host: Project,
    server: std::process::Child,
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = self.host.command("fusermount3", &["-uz", "$TMP/mount"]).output();
        let _ = (self.server.kill(), self.server.wait());
    }
}

/// The checkout and the pool are both there.
fn on_folding_fs(test: impl Fn(&Project)) {
    let host = Project::empty_in(&std::env::temp_dir());
    if cfg!(target_os = "macos") {
        host.sh("git init -q -b main");
        return test(&host.populate());
    } else if !host
        .can("FUSE with its headers", "test -w /dev/fuse; pkg-config fuse3; fusermount3 -V")
    {
        return;
    }
    host.sh(&format!(
        "mkdir $TMP/mount; cc -o $TMP/fs {SOURCE} $(pkg-config --cflags --libs fuse3)"
    ));
    let server = host.command(&host.expand("$TMP/fs"), &["-f", "$TMP/mount"]).spawn().unwrap();
    let mount = Mount { host, server };
    mount.host.write("ready", "");
    eventually("the mount", || mount.host.has("../mount/READY"));
    let p = Project::empty_in(&mount.host.tmp.join("mount"));
    assert_eq!(p.sh("git init -q -b main; git config core.ignoreCase"), "true");
    test(&p.populate());
}

#[test]
fn a_change_of_spelling_is_left_out_with_a_warning_and_the_edits_land() {
    for land in ["files", "commit"] {
        on_folding_fs(|p| {
            let options = ["--land", land, "--gate", "ls | grep -x a && grep y b/x"];
            let answer = p
                .run(&options, "git mv a t; git mv t A; mv b t; mv t B; echo y > B/x; touch B/new")
                .is("landed");
            assert_eq!(answer.column("changes", "path"), "b/new b/x");
            assert_eq!(
                answer.json["warnings"].to_string().matches("keeps its spelling").count(),
                2
            );
            p.run(&options, "ls | grep -x a; ls | grep -x b; echo more >> a").is("landed");
            assert_eq!(p.sh("echo * b/*; cat a b/x"), "a b lines b/new b/x\na\nmore\ny");
        });
    }
}

#[test]
fn a_branch_that_changes_a_spelling_is_a_conflict() {
    on_folding_fs(|p| {
        p.sh(
            "git switch -qc side; git mv a t; git mv t A; git commit -qm case; git switch -q main",
        );
        let before = p.state();
        p.tg(&["merge", "side"]).is("conflict").says("one name");
        assert_eq!(p.state(), before);
    });
}

#[test]
fn two_spellings_of_one_name_never_both_land() {
    for (first, second) in
        [("new", "NEW"), ("caf\u{e9}", "cafe\u{301}"), ("d/x", "D/X"), ("d/x", "D")]
    {
        on_folding_fs(|p| {
            p.configure(HOLD);
            let write = |name, text| format!("mkdir -p $(dirname {name}); echo {text} > {name}");
            let answers = p.batch(&[(&[], &write(first, "one")), (&[], &write(second, "two"))]);
            assert_eq!(outcomes(&answers), "landed conflict", "{answers:#?}");
            assert_eq!(
                (p.read(first), p.kept(&answers[1], second)),
                ("one\n".into(), "two".into())
            );
        });
    }
}

#[test]
fn another_spelling_neither_replaces_an_ignored_file_nor_gets_round_a_rule() {
    on_folding_fs(|p| {
        p.sh("git config core.ignoreCase yes");
        p.configure(
            "protect = ['tests/**', 'caf\u{e9}/']\n[[rule]]\npaths = ['ci/']\naction = 'hold'",
        );
        p.write(".env", "mine");
        p.run(&[], "echo theirs > .ENV; git add -f .ENV").is("conflict");
        assert_eq!(p.read(".env"), "mine");
        p.run(&[], "mkdir TESTS; touch TESTS/conftest.py").is("rejected");
        p.run(&[], "mkdir cafe\u{301}; touch cafe\u{301}/x").is("rejected");
        p.run(&[], "mkdir CI; touch CI/run").is("held");
    });
}

#[test]
fn a_branch_is_not_reached_by_another_spelling() {
    on_folding_fs(|p| {
        p.sh("git branch packed; git pack-refs --all; git commit -q --allow-empty -m more");
        let before = p.state();
        for name in ["Main", "PACKED"] {
            p.tg(&["new", name]).exits(2).says("spell it so");
            p.tg(&["rm", name]).exits(2);
            p.run(&["--land", "branch", "--branch", name], "touch c").exits(2);
        }
        assert_eq!(p.state(), before);
    });
}

#[test]
fn the_users_own_change_of_case_is_kept() {
    on_folding_fs(|p| {
        p.run(&["--gate", "true"], "touch c").is("landed");
        p.sh("mv lines t; mv t LINES; mv b t; mv t B");
        let answer =
            p.run(&["--gate", "grep 51 lines"], "echo 51 >> lines; echo y >> b/x").is("landed");
        assert_eq!(answer.column("changes", "status"), "M M");
        assert_eq!(p.sh("LC_ALL=C; echo *; tail -qn1 LINES B/x"), "B LINES a c\n51\ny");
    });
}

/// The Linux sources have such pairs.
#[test]
fn a_repository_with_both_spellings_loses_neither() {
    on_folding_fs(|p| {
        p.sh("git update-index --add --cacheinfo 100644,$(echo other | git hash-object -w --stdin),A
            git update-index --add --cacheinfo 100644,$(git rev-parse :a),B/y; git commit -qm both; git checkout B/y");
        for land in ["commit", "files", "files"] {
            let answer =
                p.run(&["--land", land, "--gate", "true"], "echo more >> lines").is("landed");
            assert_eq!(answer.column("changes", "path"), "lines");
        }
        // As after a pull that changes one of the two.
        p.sh("git add lines; git commit -qm lines");
        p.run(&["--land", "commit"], "touch c").is("landed");
        p.sh("git update-index --cacheinfo 100644,$(echo newer | git hash-object -w --stdin),A; git commit -qm pull");
        assert_eq!(
            p.run(&["--land", "commit"], "touch d").is("landed").column("changes", "path"),
            "d"
        );
        p.run(&[], "echo more >> a").is("conflict").says("one name");
        assert_eq!(
            p.run(&["--gate", "true"], "touch b/new; echo z > b/y")
                .is("landed")
                .column("changes", "status")
                .len(),
            3
        );
        assert_eq!(p.sh("git show HEAD:a HEAD:A; cat a"), "a\nnewer\na");
        // The usual cure is to take one spelling out of the index.
        p.sh("git rm -q --cached A B/y; git add b; git commit -qm cured");
        let answer = p.run(&["--gate", "cat a b/x b/y"], "echo more >> lines").is("landed");
        assert_eq!(answer.column("changes", "path"), "lines");
    });
}
