//! The contract of a slot. Each test runs on layered slots and on plain ones.

use crate::fixture::{Answer, Project, eventually, is_running, outcomes, pause, signal};

/// Calls `test` with a project whose workers are confined, once for each kind of slot. `more` is
/// added to its configuration, and workers can write to `$TMP/shared`.
fn for_each_kind(more: &str, test: impl Fn(&Project)) {
    for layered in [true, false] {
        let p = Project::new();
        if !p.has_bubblewrap() || layered && !p.has_layers() {
            continue;
        }
        let sandbox = "[sandbox]\nconfine = true\nworker_writable = ['$TMP/shared']";
        p.configure(&format!(
            "symlinks = 'inside'\n{more}\n{sandbox}\n[pool]\nlayered = {layered}"
        ));
        test(&p);
        assert_eq!(p.sh("ls ~/.cache/treegate/*").contains("base-0"), layered);
    }
}

/// Every file with its kind, its executable bit and its content, and every folder.
const LISTING: &str = "find . -name .git -prune -o -type f -printf '%p %M ' -exec cksum {} ';' -o -type l -printf '%p %l\\n' -o -print | sed 's/-rw-[-rw]*/plain/' | sort";

#[test]
fn whatever_a_worker_does_is_what_lands_and_what_gates_see() {
    for_each_kind("", |p| {
        p.sh("mkdir -p d/e/f; echo 1 > d/e/f/g; echo 2 > d/e/h; echo 3 > d/i; git add -A; git commit -qm deep");
        for worker in [
            "rm a; echo more >> lines; chmod +x b/x",
            "git mv d moved",
            "mv moved/e moved/renamed; ln -s ../lines moved/link",
            "perl -e 'rename \"moved\", \"d\" or die $!'",
            "rm -r d; mkdir -p d/renamed; echo new > d/renamed/h",
            "rm -r b; echo file > b; rm lines; mkdir lines; echo in > lines/x",
            "ln lines/x hard; echo more >> hard; mv d/renamed/h d/h; rmdir d/renamed",
            "rm -r lines d; touch -d 2001-01-01 b; echo '*.tmp' > .gitignore; touch x.tmp y.log; rm x.tmp",
        ] {
            p.sh("rm -rf $TMP/copy; cp -a . $TMP/copy; cd $TMP/copy; git add -A");
            let expected = p.sh(&format!("cd $TMP/copy; {worker}; {LISTING}"));
            let answer = p.run(&["--gate", LISTING], worker).is("landed");
            assert_eq!(answer.text("/gates/0/output").trim_end(), expected, "{worker}");
            assert_eq!(p.sh(LISTING), expected, "{worker}");
        }
    });
}

#[test]
fn ignore_rules_and_attributes_from_beneath_count() {
    for_each_kind("", |p| {
        p.sh("echo '*.o' > b/.gitignore; echo '*.txt text eol=crlf' > .gitattributes; git add -A; git commit -qm rules");
        let worker = r"touch b/x.o x.log; mkdir -p b/c target; touch b/c/y.o target/z; printf 'x\r\n' > b/c/new.txt";
        let answer = p.run(&["--gate", "test ! -e target -a ! -e b/x.o"], worker).is("landed");
        assert_eq!(
            (answer.column("changes", "path"), p.kept(&answer, "b/c/new.txt")),
            ("b/c/new.txt".into(), "x".into())
        );
        p.run(
            &["--gate", "! grep -q . b/c/new.txt || ! od -c b/c/new.txt | grep '\\\\r'"],
            "rm .gitattributes; echo y > b/c/new.txt",
        )
        .is("landed");
    });
}

/// A build tool in one line. It builds what is older than its source, and prints the names.
const BUILD: &str = "mkdir -p target; for f in a b/x; do for out in target/${f##*/} $XDG_CACHE_HOME/${f##*/}; do
    if [ ! -e $out ] || [ $f -nt $out ]; then cp $f $out; printf '%s ' $f; fi; cmp -s $f $out || echo STALE; done; done; ! grep -q bad a";

#[test]
fn a_build_is_never_stale_and_rebuilds_only_what_has_changed() {
    for_each_kind(&format!("[[gate]]\nname = 'build'\nblame = false\nrun = '''{BUILD}'''"), |p| {
        let built =
            |options: &[&str], worker| p.run(options, worker).text("/gates/0/output").to_owned();
        assert_eq!(built(&[], "touch c"), "a a b/x b/x ");
        assert_eq!(built(&[], "touch d"), "");
        assert_eq!(built(&[], "echo more >> b/x"), "b/x b/x ");
        // Neither of these lands, so the next build must not use what they built.
        assert_eq!(built(&[], "echo bad >> a"), "a a ");
        assert!(["", "a a "].contains(&&*built(&[], "touch e")));
        assert_eq!(built(&["--land", "none"], "echo held >> a"), "a a ");
        assert!(["", "a a "].contains(&&*built(&[], "touch f")));
        // The user's own edits are as new as any, whatever their times.
        p.sh("echo mine >> a; touch -d 2001-01-01 a; mkdir many; cd many; touch $(seq 50)");
        assert_eq!(built(&[], "touch g"), "a a ");
        let swap = "cp a keep; echo other > a; cp a target/a; mv keep a; touch -d 2001-01-01 a";
        p.tg(&["check", "--gate", swap]).exits(0);
        assert_eq!(built(&[], "touch h"), "a a ");
    });
}

#[test]
fn a_build_outside_the_slot_is_never_stale_and_a_clean_lasts() {
    let build = BUILD.replace("target", "$TMP/out");
    for_each_kind(
        &format!("[[gate]]\nname = 'build'\nwritable = ['$TMP/out']\nrun = '''{build}'''"),
        |p| {
            for (options, worker) in [(&["--land", "none"][..], "echo held >> a"), (&[], "touch c")]
            {
                assert!(!p.run(options, worker).exits(0).text("/gates/0/output").contains("STALE"));
            }
            for gate in ["mkdir target", "rmdir target", "test ! -e target"] {
                p.tg(&["check", "--gate", gate]).exits(0);
            }
        },
    );
}

#[test]
fn a_worker_that_is_stopped_during_a_rename_is_saved_with_the_folder_whole() {
    for_each_kind("", |p| {
        p.sh("mkdir many; cd many; touch $(seq 2000); git add .; git commit -qm many");
        let child = p.start_run(&[], "touch $TMP/shared/ready; mv many moved; sleep 600");
        p.wait_for("shared/ready");
        signal(&child, rustix::process::Signal::INT);
        let answer = Answer::of(child).is("interrupted");
        let folders = format!(
            "git store ls-tree -r --name-only {} | grep '/[0-9]' | cut -d/ -f1 | uniq -c",
            answer.text("/ref")
        );
        assert!(["2000 many", "2000 moved"].contains(&p.sh(&folders).trim()), "{}", p.sh(&folders));
    });
}

#[test]
fn nothing_that_a_worker_writes_reaches_a_gate() {
    for_each_kind("[worktrees]\nsetup = 'mkdir node_modules; echo clean > node_modules/m'", |p| {
        let gate = [
            "--gate",
            "grep -x clean node_modules/m && test ! -e target/taint -a ! -e $XDG_CACHE_HOME/taint && mkdir -p target",
        ];
        for name in ["c", "d"] {
            let worker = format!(
                "echo taint > node_modules/m; mkdir -p target; touch target/taint $XDG_CACHE_HOME/taint {name}"
            );
            assert_eq!(p.run(&gate, &worker).is("landed").column("changes", "path"), name);
        }
    });
}

#[test]
fn a_gate_that_alters_the_files_has_failed_and_the_next_sees_the_candidate() {
    for_each_kind("", |p| {
        for (gate, path) in [
            ("echo x >> a", "a"),
            ("rm -r b", "b/x"),
            ("rm -r b; mkdir b", "b/x"),
            ("mv b c", "b/x"),
            ("chmod +x a", "a"),
            ("rm -r b; touch b", "b/x"),
        ] {
            let options = [
                "check",
                "--keep-going",
                "--gate",
                gate,
                "--gate",
                "test -z \"$(git status -s a b)\"",
            ];
            assert_eq!(
                p.tg(&options).is("gate_failed").says(path).column("gates", "status"),
                "failed passed",
                "{gate}"
            );
        }
        p.tg(&["check", "--gate", "touch a; mv b c; mv c b"]).exits(0);
    });
}

#[test]
fn git_reads_no_file_that_has_not_changed() {
    for_each_kind("", |p| {
        p.sh("echo '* filter=spy' > .gitattributes; git add -A; git commit -qm spy; git config filter.spy.clean 'echo x >> \"${SPY:-/dev/null}\"; cat'");
        // Git reads a file again if it is as new as the index, so that gets a later time.
        let status = "touch -d '1 hour' .git/index; : > $TMPDIR/spy; SPY=$TMPDIR/spy git status -s; test ! -s $TMPDIR/spy";
        for name in ["c", "d"] {
            p.sh("echo mine >> lines");
            p.run(
                &["--gate", &format!("mkdir -p target; {status}")],
                &format!("{status}; touch {name}; echo more >> a"),
            )
            .is("landed");
        }
    });
}

#[test]
fn a_killed_workers_files_are_saved_and_nothing_stays_mounted() {
    for_each_kind("", |p| {
        let mark = format!("{}.25", 200_000 + std::process::id());
        let worker = format!(
            "rm a; echo work > c; git add -A; git commit -qm mine; echo more >> b/x; touch $TMP/shared/ready; sleep {mark}"
        );
        let child = p.start_run(&[], &worker);
        p.wait_for("shared/ready");
        assert!(!p.read("/proc/self/mountinfo").contains(p.tmp.to_str().unwrap()));
        signal(&child, rustix::process::Signal::KILL);
        Answer::of(child);
        eventually("the worker's end", || !is_running(&format!("sleep\0{mark}")));
        assert_eq!(p.tg(&["apply", "last"]).is("landed").column("changes", "path"), "a b/x c");
        assert!(p.sh("git store log --all --format=%s").contains("mine"));
    });
}

#[test]
fn a_worker_keeps_its_files_while_others_land_and_builds_go_on() {
    for_each_kind(&format!("[[gate]]\nname = 'build'\nrun = '''{BUILD}'''"), |p| {
        p.run(&[], "touch c").is("landed");
        let look = "cat a b/x lines; ls -R . $XDG_CACHE_HOME";
        let slow = p.start_run(
            &[],
            &format!(
                "({look}) > $TMPDIR/before; {}; ({look}) | cmp - $TMPDIR/before; touch slow",
                pause("shared/slow")
            ),
        );
        p.wait_for("shared/slow.waiting");
        for (worker, built) in [
            ("echo one >> a; rm c", "a a "),
            ("echo two >> b/x; rm lines", "b/x b/x "),
            ("touch c", ""),
        ] {
            assert_eq!(p.run(&[], worker).is("landed").text("/gates/0/output"), built);
        }
        p.sh("rm $TMP/shared/slow.waiting");
        assert_eq!(Answer::of(slow).is("landed").text("/gates/0/output"), "");
        let answer = p.tg(&["check", "--gate", "LC_ALL=C ls"]).exits(0);
        assert_eq!(answer.text("/gates/1/output"), "a\nb\nc\nslow\ntarget\ntreegate.toml\n");
        assert!(
            p.sh("find ~/.cache/treegate -path '*/stack/*' -prune -type d").lines().count() <= 2
        );
    });
}

#[test]
fn a_submodule_is_there_and_can_be_moved() {
    for_each_kind("", |p| {
        crate::slow::submodules::add_submodule(p);
        p.run(&["--gate", "git -C lib log && grep x lib/b/x"], "git -C lib status; touch c")
            .is("landed");
        p.run(&[], "echo edit > lib/a").is("rejected").says("submodule");
        p.run(&["--gate", "rm lib/a"], "touch d").is("gate_failed").says("lib/a");
        let stage = "git update-index --cacheinfo 160000,$(git -C lib rev-parse v2),lib";
        assert_eq!(p.run(&["--land", "none"], stage).is("held").column("changes", "path"), "lib");
        let worker = "cd lib; git checkout -q v2; echo own > a; git commit -qam own";
        p.run(&["--gate", "grep own lib/a && test ! -e lib/b"], worker).is("landed");
        p.run(&["--gate", "grep own lib/a"], "grep own lib/a; touch e").is("landed");
    });
}

#[test]
fn a_sparse_checkout_gets_sparse_slots() {
    for_each_kind("", |p| {
        p.sh("mkdir -p in/deep out/deep; echo 1 | tee in/deep/f out/deep/f > out/g; git add -A; git commit -qm more; git sparse-checkout set in");
        let sparse = "test -e in/deep/f -a -e a -a ! -e out -a ! -e b && test -z \"$(git status -s)\" && git ls-files -t out/g | grep ^S";
        let changes = |options: &[&str], worker: &str| {
            p.run(&[options, &["--land", "commit"]].concat(), worker)
                .is("landed")
                .column("changes", "path")
        };
        assert_eq!(
            changes(
                &["--gate", sparse],
                &format!("{sparse}; echo 2 > in/deep/f; git commit -qam two")
            ),
            "in/deep/f"
        );
        assert_eq!(
            changes(
                &["--gate", "grep 3 out/g && test ! -e b"],
                "git sparse-checkout add out; echo 3 > out/g; rm out/deep/f"
            ),
            "out/deep/f out/g"
        );
        for (worker, path) in [("echo mine > b", "b"), ("mkdir b; echo mine >> b/x", "b/x")] {
            assert_eq!(
                p.kept(&p.run(&[], worker).is("rejected").says("sparse-checkout add"), path),
                "mine"
            );
        }
        p.run(&[], "git read-tree --empty; git add -A").is("unchanged");
        assert_eq!(changes(&[], "git rm -q --sparse b/x"), "b/x");
        assert_eq!(p.sh("git ls-tree -r --name-only HEAD | grep /"), "in/deep/f\nout/g");
    });
}

#[test]
fn eight_at_once_from_an_empty_pool_share_one_checkout_and_one_setup() {
    let p = Project::new();
    if p.has_bubblewrap() && p.has_layers() {
        p.configure("[worktrees]\nsetup = 'mkdir node_modules; echo >> $TMP/count'\n[[gate]]\nname = 'test'\nrun = 'test -d node_modules'");
        let runs: Vec<_> =
            (0..8).map(|n| p.start_run(&["--confine"], &format!("touch f{n}"))).collect();
        assert_eq!(
            outcomes(&runs.into_iter().map(Answer::of).collect::<Vec<_>>()),
            ["landed"; 8].join(" ")
        );
        assert_eq!(p.sh("wc -l < $TMP/count; find ~/.cache/treegate -name lines | wc -l"), "1\n1");
        assert!(p.sh("treegate doctor").contains("layered for gates"));
        p.configure("[pool]\nlayered = false");
        assert!(p.sh("treegate doctor").contains("plain, because `layered` is off"));
    }
}

#[test]
fn the_pool_keeps_to_its_size_and_prune_frees_it() {
    let p = Project::new();
    p.sh("head -c 3000000 /dev/urandom > big; git add big; git commit -qm big; treegate warm 3");
    let bytes = || p.tg(&["status"]).json["pool"]["bytes"].as_u64().unwrap();
    assert!((12_000_000..14_000_000).contains(&bytes()));
    p.configure("[pool]\nmax_size = '8MB'");
    p.run(&["--gate", "true"], "touch c").is("landed");
    assert!(
        (3_000_000..=8_000_000).contains(&bytes())
            && p.sh("treegate status").contains("of at most 8.0 MB")
    );

    let slots = || p.tg(&["status"]).json["pool"]["slots"].as_u64().unwrap();
    let busy = p.start_run(&[], &format!("touch d; {}", pause("worker")));
    p.wait_for("worker.waiting");
    assert!(
        p.tg(&["prune", "--slots", "--dry-run"]).json["bytes_freed"].as_u64().unwrap() > 3_000_000
    );
    assert!(slots() > 1);
    p.sh("treegate prune --slots");
    assert_eq!(slots(), 1);
    p.sh("rm $TMP/worker.waiting");
    Answer::of(busy).is("landed");
    p.sh("treegate prune --slots; test $(git worktree list | wc -l) = 1");
    assert_eq!(bytes(), 0);
    p.write("treegate.toml", "[pool]\nmax_size = 'big'");
    p.tg(&["check"]).exits(2);
}
