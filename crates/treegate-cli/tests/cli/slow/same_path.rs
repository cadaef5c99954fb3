//! Gates see the candidate at the checkout's own path, and the checkout's files nowhere.

use crate::fixture::Project;

fn project() -> Option<Project> {
    Some(Project::new()).filter(Project::has_bubblewrap)
}

#[test]
fn a_gate_finds_the_candidate_at_the_checkouts_path() {
    let Some(p) = project() else { return };
    p.sh("echo secret > .env; git tag v1; git worktree add -q .worktrees/other; echo .worktrees > .git/info/exclude");
    let gate = r#"test "$(pwd -P) $TREEGATE_WORKTREE" = '$REPO $REPO' && grep more $REPO/a &&
        test ! -e .env -a ! -e .worktrees -a -d .git && git describe --tags && echo x > $REPO/written &&
        test "$(git rev-parse --show-toplevel)" = $REPO"#;
    p.run(&["--gate", gate], "echo more >> a").is("landed");
    assert!(!p.has("written"));
}

#[test]
fn a_dependency_beside_the_checkout_resolves_and_is_read_only() {
    let Some(p) = project() else { return };
    p.write("../lib/Cargo.toml", "[package]\nname = 'lib'\nedition = '2021'");
    p.write("../lib/src/lib.rs", "pub const TWO: u8 = 2;");
    p.write("Cargo.toml", "[package]\nname = 'demo'\nedition = '2021'\n[lib]\ndoctest = false\n[dependencies]\nlib.path = '../lib'");
    // The program has the path of its sources built in, and stays in a warm `target`.
    p.write("src/lib.rs", r#"#[test] fn reads() { assert_eq!(std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/a")).unwrap().len(), lib::TWO.into()); }"#);
    p.sh("cargo test -q; treegate init");
    p.tg(&["check"]).exits(0);
    p.run(&[], "echo more >> a").is("gate_failed");
    p.run(&[], "echo z > a").is("landed");
    let denied = p.tg(&["check", "--gate", "touch ../lib/x"]).is("gate_failed");
    assert!(denied.text("/gates/1/hint").contains("`writable`") && !p.has("../lib/x"));
}

#[test]
fn caches_do_not_outlive_a_change_of_path() {
    let Some(p) = project() else { return };
    if p.can("Landlock", "treegate check --sandbox landlock --gate true") {
        let gate =
            "mkdir -p target; [ -e target/path ] || pwd > target/path; pwd | cmp - target/path";
        for backend in ["bubblewrap", "landlock", "bubblewrap"] {
            p.tg(&["check", "--sandbox", backend, "--gate", gate]).exits(0);
        }
    }
}

#[test]
fn each_worktree_keeps_warm_caches_of_its_own() {
    let Some(p) = project() else { return };
    let (other, build) = (p.sh("treegate new side"), "mkdir target; pwd > target/path");
    for gate in [build, "pwd | cmp - target/path"] {
        for checkout in ["$REPO", &other] {
            p.tg(&["-C", checkout, "check", "--gate", gate]).exits(0);
        }
    }
}

#[test]
fn without_mounts_the_output_names_the_users_paths_and_doctor_says_what_is_missing() {
    let p = Project::new();
    if p.can("Landlock", "treegate check --sandbox landlock --gate true") {
        p.configure("[sandbox]\nbackend = 'landlock'");
        let answer = p
            .tg(&["check", "--gate", "echo $PWD/a:1: wrong; git status -s; false"])
            .is("gate_failed");
        assert_eq!(answer.text("/gates/0/output"), p.expand("$REPO/a:1: wrong\n"));
        assert_eq!(p.read(answer.text("/gates/0/log")), answer.text("/gates/0/output"));
        assert!(p.sh("treegate doctor").contains("../lib does not resolve"));
    }
}

#[test]
fn paths_that_settings_name_inside_the_checkout_never_cover_the_candidate() {
    let Some(p) = project() else { return };
    p.sh("mkdir -p target/data; echo big > target/data/set; echo x > given.log");
    p.configure(
        "symlinks = 'inside'\n[worktrees]\nkeep = []\n[sandbox]\nreadable = ['target/data', 'given.log', 'a', '.']
        [[gate]]\nname = 'test'\nwritable = ['out.log', 'b']
        run = 'grep big target/data/set && grep x given.log && touch out.log/result && ! grep bad a b/x'",
    );
    p.run(&[], "touch c").is("landed");
    assert!(p.has("out.log/result"));
    p.run(&[], "echo bad >> a").is("gate_failed");
    p.run(&[], "echo bad >> b/x").is("gate_failed");
    // A mount point is never made through a link of the step's.
    p.run(&["--land", "none"], "ln -s b target; git add -f target").is("gate_failed");
    assert_eq!(p.sh("find $TMP/home/.cache -name data -o -name given.log"), "");
}

#[test]
fn a_folder_on_path_that_the_step_removed_is_gone_for_its_gates() {
    let Some(mut p) = project() else { return };
    p.sh("echo true > b/x; chmod +x b/x; mkdir $TMP/bin; ln -s $REPO/b/x $TMP/bin/tool");
    p.set("PATH", &format!("$REPO/b:$TMP/bin:{}", p.env[1].1));
    for worker in ["mv b c", "rm b/x; touch b/y"] {
        p.run(&["--gate", "sh b/x"], worker).is("gate_failed");
    }
}

#[test]
fn sockets_fit_in_tmpdir_and_shared_memory_and_ptys_work() {
    let Some(p) = project() else { return };
    if p.can("python3", "python3 -c 'import multiprocessing'") {
        p.configure(&format!("[pool]\ndir = '$TMP/{}'", "long".repeat(30)));
        let gate =
            "python3 -c 'import multiprocessing as m, os; m.Lock(); os.openpty(); m.Manager()'";
        p.tg(&["check", "--gate", gate]).exits(0);
        let hint = |backend| {
            p.tg(&["check", "--sandbox", backend, "--gate", gate]).text("/gates/0/hint").to_owned()
        };
        assert!(hint("none").contains("[pool]"));
        if p.can("Landlock", "treegate check --sandbox landlock --gate true") {
            assert!(hint("landlock").contains("/dev/shm"));
        }
    }
}

#[test]
fn a_worker_imports_its_own_code_from_an_activated_environment() {
    let mut p = Project::new();
    if !p.can("python3", "python3 -m venv --without-pip $TMP/env") {
        return;
    }
    p.sh("echo .venv >> .gitignore; mkdir src; echo 'VALUE = 1' > src/demo.py; for site in $TMP/env/lib/*/site-packages; do echo $REPO/src > $site/demo.pth; done");
    let worker = |value| {
        format!(
            "echo 'VALUE = {value}' > src/demo.py; python -Bc 'import demo; assert demo.VALUE == {value}'"
        )
    };
    let path = p.env[1].1.clone();
    p.set("PATH", &format!("$TMP/env/bin:{path}"));
    p.set("VIRTUAL_ENV", "$TMP/env");
    p.run(&[], &worker(2)).is("landed");

    // The slot's own environment was made for another path, and is moved with its launchers.
    let setup = r#"python3 -m venv --without-pip .venv; for site in .venv/lib/*/site-packages; do echo $PWD/src > $site/demo.pth; done
        printf '#!%s -B\nimport demo; print(demo.VALUE)' $PWD/.venv/bin/python > .venv/bin/show; chmod +x .venv/bin/show"#;
    p.sh(setup);
    p.configure(&format!("[worktrees]\nsetup = '''{setup}'''"));
    p.set("PATH", &format!("$REPO/.venv/bin:{path}"));
    p.set("VIRTUAL_ENV", "$REPO/.venv");
    let inside = r#"test "$(show) $VIRTUAL_ENV" = "33 $PWD/.venv""#;
    p.run(&["--gate", "test $(show) = 33"], &format!("{}; {inside}", worker(33))).is("landed");
}
