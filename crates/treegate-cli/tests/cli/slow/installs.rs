//! `setup`: run once and shared, and confined where it would run a step's code.

use crate::fixture::{Answer, Project};

/// How often `setup` has run, by its logs.
fn setups(p: &Project) -> usize {
    p.sh("find .git/treegate/runs -name 'setup-*'").lines().count()
}

fn with_setup(line: &str) -> Project {
    let p = Project::new();
    p.configure(&format!("[worktrees]\nsetup = '''{line}'''\nsetup_inputs = ['a']"));
    p
}

#[test]
fn it_runs_once_for_all_slots_and_again_for_each_value_of_its_inputs() {
    let p = with_setup("mkdir -p node_modules; cp a node_modules/a; echo x >> lines");
    let gate = ["--gate", "cmp a node_modules/a"];
    let runs: Vec<_> =
        (0..4).map(|n| p.start_run(&gate, &format!("cmp a node_modules/a; touch f{n}"))).collect();
    for run in runs {
        assert!(Answer::of(run).is("landed").column("changes", "path").starts_with('f'));
    }
    assert_eq!(setups(&p), 1);
    p.sh("echo mine >> a");
    p.run(&gate, "cmp a node_modules/a; touch c").is("landed");
    p.sh("git checkout a");
    p.run(&gate, "cmp a node_modules/a; touch d").is("landed");
    assert_eq!(setups(&p), 2);
    let shown = p.sh("echo again >> a; treegate check --gate true 2>&1");
    assert!(shown.contains("✓ setup"), "{shown}");
}

#[test]
fn what_a_worker_or_a_gate_writes_never_reaches_the_shared_result() {
    let p = with_setup("mkdir -p node_modules; cp a node_modules/a");
    p.run(&["--gate", "test ! -e node_modules/taint"], "touch c node_modules/taint").is("landed");
    // These inputs are first needed in that worker's slot, which has a build cache of its own.
    p.run(&[], "mkdir target; touch target/built node_modules/taint").is("unchanged");
    p.sh("echo mine >> a");
    let clean = "test ! -e node_modules/taint -a ! -e target && cmp a node_modules/a";
    p.run(&["--gate", clean], "test -e target/built; touch d").is("landed");
    p.tg(&["check", "--gate", "touch node_modules/taint"]).exits(0);
    p.sh("rm -r $TMP/home/.cache/treegate/*/*-0");
    p.tg(&["check", "--gate", clean]).exits(0);
    assert_eq!(setups(&p), 2);
}

#[test]
fn what_it_builds_from_the_sources_is_built_from_each_candidate() {
    let p = with_setup("mkdir -p .venv; cp b/x generated; ! grep -q break b/x");
    let gate = ["--gate", "cmp b/x generated"];
    assert_eq!(p.run(&gate, "echo more >> b/x").is("landed").column("changes", "path"), "b/x");
    p.tg(&["check", "--gate", "echo taint > generated"]).exits(0);
    p.tg(&[&["check"][..], &gate].concat()).exits(0);
    let failed = p.run(&gate, "echo break >> b/x").is("gate_failed").says("setup");
    assert_eq!(failed.json["gates"][0]["fails_without_change"], false);
}

#[test]
fn a_failure_shows_its_output_and_is_not_remembered() {
    let p = with_setup("echo no such package; test -e $TMP/mended");
    p.run(&[], "touch c").is("error").says("no such package");
    p.sh("touch $TMP/mended");
    p.run(&[], "touch c").is("landed");
}

#[test]
fn on_a_steps_inputs_it_is_confined_and_its_downloads_are_private() {
    for backend in ["bubblewrap", "landlock"] {
        let mut p = with_setup("sh ./a");
        if !p.can(
            backend,
            &format!("git stash -q; echo : > a; treegate check --sandbox {backend} --gate true"),
        ) {
            continue;
        }
        p.set("CARGO_HOME", "$TMP/home/.cargo");
        p.set("API_TOKEN", "secret");
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        // On the user's own files it has the user's rights.
        p.sh("mkdir ~/.ssh ~/.cargo; echo key > ~/.ssh/id; echo 'cat ~/.ssh/id > ~/copy' > a");
        let run = |script: &str, gate| {
            let options = ["--sandbox", backend, "--land", "none", "--gate", gate];
            p.run(&options, &format!("cat > a <<'END'\n{script}\nEND"))
        };
        for script in
            ["cat ~/.ssh/id", "touch ~/intruder", "test -n \"$API_TOKEN\"", "touch $TMP/intruder"]
        {
            run(script, "true").is("gate_failed").says("has no credentials");
        }
        let connect = format!(
            "perl -MIO::Socket::INET -e 'IO::Socket::INET->new(\"127.0.0.1:{port}\") or die'"
        );
        run(&connect, "true").is("gate_failed").says("has no credentials");
        run("touch $CARGO_HOME/crate", "test -e $CARGO_HOME/crate").is("held");
        run(":", "test ! -e $CARGO_HOME/crate").is("held");
        assert_eq!(p.sh("cat ~/copy; ls ~/.cargo"), "key");
    }
}

#[test]
fn work_that_has_not_landed_is_a_steps_code_even_as_the_base_of_another_step() {
    let p = with_setup("sh ./install");
    p.sh("echo 'mkdir node_modules' > install; git add install; git commit -qm install");
    let evil = "echo more >> a; echo 'touch ~/intruder node_modules/taint || :' >> install";
    let failed = p.run(&[], &format!("{evil}; false")).is("worker_failed");
    p.run(
        &["--land", "none", "--from", failed.text("/ref")],
        "test -e node_modules/taint; touch c",
    )
    .is("held");
    let plan = format!(
        "atomic = true\n[[step]]\nid = 'one'\nrun = \"{evil}\"\n[[step]]\nid = 'two'\nneeds = ['one']\nrun = 'false'"
    );
    p.write("../plan.toml", &plan);
    p.tg(&["pipeline", "../plan.toml"]).exits(3);
    p.sh("echo more >> a; test ! -e ~/intruder");
    p.tg(&["check", "--gate", "test ! -e node_modules/taint"]).exits(0);
}

#[test]
fn the_checkouts_path_in_what_it_makes_becomes_the_workers() {
    let p = with_setup(
        "mkdir -p node_modules/made; echo $PWD/b/x $PWD-other > node_modules/made/paths; chmod -R a-w node_modules",
    );
    // An environment that git does not ignore is no part of the base.
    p.sh("mkdir env; touch env/pyvenv.cfg");
    p.run(&[], "test ! -e env; grep \"^$PWD/b/x \" node_modules/made/paths; ! grep $PWD-other node_modules/made/paths").is("unchanged");
    if p.has_bubblewrap() {
        p.sh("touch .env");
        p.configure("[worktrees]\nsetup = 'cp $REPO/.env .'");
        p.run(&[], "true").is("error").says(".worktreeinclude");
    }
}

#[test]
fn a_tool_that_it_fetches_into_the_users_cache_is_found_by_gates() {
    let place = r#""${COREPACK_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/node/corepack}""#;
    let p = with_setup(&format!("mkdir -p {place}; touch {place}/pnpm"));
    p.tg(&["check", "--gate", &format!("test -e {place}/pnpm")]).exits(0);
}

#[test]
fn it_may_install_hooks_and_the_users_repository_gets_none() {
    let hooks = r#"git config core.hooksPath .husky/_ && mkdir -p .husky/_ && echo '*' > .husky/_/.gitignore &&
        echo 'exit 1' > "$(git rev-parse --git-common-dir)/hooks/pre-commit""#;
    let p = with_setup(hooks);
    if !p.has_bubblewrap() {
        return;
    }
    p.sh("mkdir .husky; touch .husky/pre-commit; git add -A; git commit -qm husky");
    let settings = || p.sh("git config --local -l; ls .git/hooks");
    let before = settings();
    for name in ["c", "d"] {
        let answer = p.run(&["--gate", "test -d .husky/_"], &format!("touch {name}")).is("landed");
        assert_eq!(
            (answer.column("changes", "path"), &answer.json["warnings"]),
            (name.into(), &serde_json::json!([]))
        );
    }
    p.sh("cd \"$(treegate new side)\"; test -d .husky/_; git status");
    assert_eq!((settings(), setups(&p)), (before, 1));
}
