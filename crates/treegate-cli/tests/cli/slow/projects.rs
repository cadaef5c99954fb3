//! Small real projects, with no hand-written configuration and nothing from a registry.

use crate::fixture::Project;

/// `good` and `bad` are edits; `test` is the project's own command.
fn check(p: &Project, good: &str, bad: &str, test: &str) {
    p.sh("treegate init; git add -A; git commit -qm project");
    for backend in ["bubblewrap", "landlock"] {
        if p.can(backend, &format!("treegate check --sandbox {backend} --only test --gate true")) {
            p.run(&["--sandbox", backend], bad).is("gate_failed");
            p.run(&["--sandbox", backend], good).is("landed");
        }
    }
    p.sh(&format!("cd \"$(treegate new side)\"; {test}; {bad}; if {test}; then exit 1; fi"));
}

fn rust() -> Project {
    let p = Project::new();
    p.write("Cargo.toml", "[package]\nname = 'demo'\nedition = '2021'\n[lib]\ndoctest = false\n");
    p.write("src/lib.rs", "#[test]\nfn adds() { assert_eq!(1 + 1, 2); }\n");
    p.sh("cargo test -q");
    p
}

const BREAK_RUST: &str = "sed -i 's/, 2/, 3/' src/lib.rs";

#[test]
fn a_rust_project() {
    check(&rust(), "echo // more >> src/lib.rs", BREAK_RUST, "cargo test -q");
}

#[test]
fn another_trees_build_never_passes_broken_code() {
    let mut p = rust();
    // The checkout's build is newer than any source that a slot could be given.
    p.sh("git add -A; git commit -qm project; find target -exec touch -d '1 hour' {} +");
    p.run(&["--gate", "test -d target/debug && cargo test"], BREAK_RUST)
        .is("gate_failed")
        .says("101");
    p.set("CARGO_TARGET_DIR", "$REPO/target");
    p.run(&["--sandbox", "none", "--gate", "cargo test"], BREAK_RUST).is("gate_failed");
}

#[test]
fn a_node_project() {
    let p = Project::new();
    if p.can("npm", "npm --version") {
        p.write("package.json", r#"{"name": "demo", "scripts": {"test": "node test.js"}}"#);
        p.write("test.js", "require('assert').equal(1 + 1, 2);\n");
        p.sh("printf 'audit=false\\nupdate-notifier=false\\n' > .npmrc");
        check(&p, "echo // more >> test.js", "sed -i 's/, 2/, 3/' test.js", "npm test");
    }
}

#[test]
fn an_environment_that_points_at_the_checkout_passes_nothing() {
    let mut p = Project::new();
    if p.can("python3", "python3 -m venv --without-pip .venv") {
        p.sh("echo .venv >> .gitignore; mkdir src; echo 'VALUE = 1' > src/demo.py; for site in .venv/lib/*/site-packages; do echo $REPO/src > $site/demo.pth; done");
        p.set("PATH", &format!("$REPO/.venv/bin:{}", p.env[1].1));
        let gate = "python -Bc 'import demo; assert demo.VALUE == 1'";
        p.sh(gate);
        let answer = p
            .run(&["--gate", gate], "test ! -e .venv; echo 'VALUE = 2' > src/demo.py")
            .is("gate_failed");
        assert!(answer.text("/gates/0/output").contains("Traceback"));
    }
}
