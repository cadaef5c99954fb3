//! What `treegate init` makes of a project's files. `scripts/try-projects` runs the result.

use crate::fixture::Project;

const PACKAGE: &str = r#"echo '{"scripts": {"test": "node test.js"}}' > package.json"#;

/// The text that `init` writes for these `files`. It must be a valid configuration.
fn written(files: &str) -> String {
    let p = Project::new();
    p.sh(&format!("{files}\ntreegate init; treegate doctor"));
    p.read("treegate.toml")
}

#[test]
fn it_recognises_each_kind_of_project() {
    for (files, kind, test) in [
        ("touch Cargo.toml Makefile", "Cargo", "cargo test"),
        (PACKAGE, "npm", "npm test"),
        (&format!("{PACKAGE}; touch pnpm-lock.yaml"), "pnpm", "pnpm test"),
        (&format!("{PACKAGE}; touch yarn.lock"), "yarn", "yarn test"),
        ("echo '[project]' > pyproject.toml; touch uv.lock", "uv", "pytest"),
        ("echo '[tool.poetry]' > pyproject.toml", "Poetry", "pytest"),
        ("touch requirements.txt", "pip", "pytest"),
        ("touch go.mod", "Go", "go test"),
        ("touch pom.xml", "Maven", "--offline"),
        ("touch CMakeLists.txt Makefile", "CMake", "ctest"),
        ("echo 'all check: x' > Makefile", "Make", "make check"),
    ] {
        let p = Project::new();
        p.sh(files);
        assert_eq!(p.tg(&["init"]).exits(0).json["projects"], serde_json::json!([kind]));
        assert!(
            p.read("treegate.toml").contains(test)
                && p.sh("treegate doctor").contains("gates: test")
        );
    }
}

#[test]
fn it_finds_requirements_linters_formatters_and_hooks() {
    let python =
        |text: &str| format!("printf '\\357\\273\\277[project]\\r\\n{text}' > pyproject.toml");
    let node = |text: &str| format!("echo '{{{text}}}' > package.json");
    let nyc = |version: &str| {
        node(&format!(
            r#""scripts": {{"test": "nyc tape"}}, "devDependencies": {{"nyc": "{version}"}}"#
        ))
    };
    for (files, has, lacks) in [
        (nyc("^10.3.2"), "export HOME=$TMPDIR && npm test", "lint"),
        (nyc("^15.1.0"), "npm test", "HOME"),
        (
            python("")
                + "; mkdir requirements; echo pytest==8.0 > requirements/tests.txt; touch requirements/dev.txt",
            "-r requirements/tests.txt",
            "dev.txt",
        ),
        (
            python("[dependency-groups]\\nx = [\"six<2\"]\\ntest = [{include-group = \"x\"}]"),
            "-- 'six<2'",
            "docs",
        ),
        (
            python("") + "; printf '[testenv]\\ndeps =\\n  pytest<9\\n  py38: mock' > tox.ini",
            "'pytest<9'",
            "mock",
        ),
        (
            python("optional-dependencies.dev = [\"ruff==0.9\"]\\n[tool.ruff.format]"),
            "ruff format",
            "warning",
        ),
        (python("[tool.mypy]\\nfiles = \"a\""), "severity = \"warning\"", "mypy ."),
        (
            node(r#""scripts": {"lint": "eslint b/*", "typecheck": "tsc"}"#),
            "\nrun = \"npm run lint\"",
            "warning",
        ),
        (node(r#""scripts": {"lint": "eslint gone/*"}"#), "# run = \"npm run lint\"", "\n[[gate]]"),
        (
            node(r#""scripts": {"lint": "x", "test": "npm run lint && y"}"#),
            "npm test",
            "name = \"lint\"",
        ),
        (
            node(r#""devDependencies": {"typescript": "5"}"#) + "; touch tsconfig.json",
            "tsc --noEmit",
            "fixer",
        ),
        (
            node(r#""devDependencies": {"prettier": "3"}, "prettier": {}"#),
            "[[fixer]]",
            "\n[[gate]]",
        ),
        (node(r#""lint-staged": {}"#), "\nview = \"staged\"", "fixer"),
        (python("") + "; touch .pre-commit-config.yaml", "activate && pre-commit run", "fixer"),
        ("touch lefthook.yml".into(), "\nview = \"staged\"", "setup"),
        (
            "echo 'repos: [{repo: local}]' > .pre-commit-config.yaml".into(),
            "\nview = \"staged\"",
            "fixer",
        ),
        ("touch Cargo.toml rustfmt.toml clippy.toml".into(), "cargo fmt", "keep"),
        ("touch pom.xml".into(), "keep = [", "\"target\""),
        (
            "echo 'cmake_minimum_required(VERSION 2.8.12)' > CMakeLists.txt".into(),
            "POLICY",
            "setup",
        ),
        (
            "echo 'cmake_minimum_required(VERSION 3.0...3.20)' > CMakeLists.txt".into(),
            "ctest",
            "POLICY",
        ),
    ] {
        let text = written(&files);
        assert!(text.contains(has) && !text.contains(lacks), "{files}\n{text}");
    }
}

#[test]
fn it_lets_a_symlink_land_and_says_what_is_missing() {
    let mut p = Project::new();
    p.run(&[], "ln -s a link").is("rejected").says("symlinks = \"inside\"");
    p.sh("treegate init");
    p.tg(&["apply", "last"]).is("landed");

    p.sh(r#"mkdir $TMP/bin; ln -s "$(command -v git)" "$(command -v treegate)" $TMP/bin; rm treegate.toml
        echo '{"packageManager": "pnpm@9.0.0"}' > package.json"#);
    p.set("PATH", "$TMP/bin");
    let answer = p.tg(&["init"]).exits(0);
    assert!(answer.text("/advice/0").contains("`pnpm` is not on PATH"));
    assert!(answer.text("/advice/1").contains("needs the network"));
}

#[test]
fn at_a_terminal_it_offers_to_run_check() {
    let p = Project::new();
    if p.can("script", "script --version") {
        for (answer, runs) in [("n", false), ("", true)] {
            let shown = p.sh(&format!(
                "echo 'test:' > Makefile; rm -f treegate.toml; echo {answer} | script -qec 'treegate init' /dev/null"
            ));
            assert!(shown.contains("[Y/n]") && shown.contains("passed") == runs, "{shown}");
        }
    }
}

#[test]
fn it_warns_when_git_would_take_installed_packages_for_work() {
    let p = Project::new();
    p.write("package.json", r#"{"scripts": {"test": "true"}}"#);
    let warns =
        || p.sh("rm -f treegate.toml; treegate init").contains("does not ignore node_modules");
    assert!(!warns());
    p.write(".gitignore", "");
    assert!(warns());
}
