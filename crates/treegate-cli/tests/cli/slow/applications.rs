//! What `init` makes of applications and workspaces. `scripts/try-projects --applications` runs the result on real ones.

use toml::{Table, Value};

use crate::fixture::Project;

const COMPOSE: &str = "services:
  db:
    image: postgres:17
    env_file: .env
    environment:
      POSTGRES_DB: ${DB_NAME:-app}
  adminer:
    image: adminer
    ports: ['8080:8080']
";

/// The configuration for these files, and what `init` has said.
fn proposed(files: &[(&str, &str)]) -> (Table, String) {
    let p = Project::new();
    files.iter().for_each(|(path, text)| p.write(path, text));
    let said = p.sh(
        // `init` only looks whether a program is there.
        "git add .; mkdir $TMP/bin; ln -s /bin/false $TMP/bin/go; PATH=$PATH:$TMP/bin treegate init; treegate doctor",
    );
    (p.read("treegate.toml").parse().unwrap(), said)
}

/// For each table of the `list`, those of the `keys` that it has.
fn lines(config: &Table, list: &str, keys: &[&str]) -> Vec<String> {
    let show = |it: &Value| it.as_str().map_or(it.to_string(), Into::into);
    let tables = config.get(list).and_then(Value::as_array).into_iter().flatten();
    tables
        .map(|it| {
            keys.iter().filter_map(|key| it.get(key)).map(show).collect::<Vec<_>>().join(" | ")
        })
        .collect()
}

#[test]
fn a_backend_with_a_frontend_beside_it() {
    let frontend =
        r#"{"scripts": {"dev": "vite", "build": "vite build", "lint": "biome check --write ."}}"#;
    let (config, said) = proposed(&[
        ("backend/pyproject.toml", "[project]\nname = 'app'\ndependencies = ['pytest']"),
        ("backend/uv.lock", ""),
        ("backend/tests/test_a.py", ""),
        ("frontend/package.json", frontend),
        ("frontend/bun.lock", ""),
        ("compose.yml", COMPOSE),
        (".env", "POSTGRES_PASSWORD=made-up-password\nPOSTGRES_USER=shop\n"),
    ]);
    let gates = lines(&config, "gate", &["dir", "run"]).join("\n");
    assert!(gates.contains("backend | . .venv/bin/activate && python -m pytest"), "{gates}");
    assert!(
        gates.contains("frontend | bun run build")
            && !gates.contains("run lint")
            && !gates.contains("--write"),
        "{gates}"
    );
    assert_eq!(
        lines(&config, "generated", &["paths"]),
        [r#"["/frontend/bun.lock"]"#, r#"["/backend/uv.lock"]"#]
    );
    assert_eq!(
        lines(&config, "service", &["like", "env"]),
        [r#"postgres | { POSTGRES_DB = "app", POSTGRES_USER = "shop" }"#]
    );
    assert!(said.contains(".worktreeinclude") && !said.contains("made-up"), "{said}");
}

#[test]
fn the_members_of_each_kind_of_workspace_get_gates() {
    let npm = r#"{"name": "NAME", "scripts": {"test": "node --test"}}"#;
    let root = r#"{"workspaces": ["libs/*"]}"#;
    let maven =
        "<project><modules><module>libs/one</module><module>libs/two</module></modules></project>";
    for (top, (manifest, text)) in [
        (
            &[("Cargo.toml", "[workspace]\nmembers = ['libs/*']")][..],
            ("Cargo.toml", "[package]\nname = 'NAME'"),
        ),
        (&[("package.json", root)], ("package.json", npm)),
        (&[("package.json", root), ("yarn.lock", "")], ("package.json", npm)),
        (&[("package.json", root), ("bun.lock", "")], ("package.json", npm)),
        (
            &[("package.json", "{}"), ("pnpm-workspace.yaml", "packages: ['libs/*']")],
            ("package.json", npm),
        ),
        (
            &[("pyproject.toml", "[tool.uv.workspace]\nmembers = ['libs/*']"), ("uv.lock", "")],
            ("pyproject.toml", "[project]\nname = 'NAME'"),
        ),
        (&[("go.work", "go 1.22\nuse (\n./libs/one\n./libs/two\n)")], ("go.mod", "module NAME")),
        (&[("pom.xml", maven)], ("pom.xml", "<project><artifactId>NAME</artifactId></project>")),
        (&[("settings.gradle", "include 'libs:one', 'libs:two'")], ("build.gradle", "")),
    ] {
        let members =
            ["one", "two"].map(|it| (format!("libs/{it}/{manifest}"), text.replace("NAME", it)));
        let mut files = vec![("libs/one/src/test_a.py", ""), ("libs/two/src/test_a.py", "")];
        files.extend(top);
        files.extend(members.iter().map(|(path, text)| (path.as_str(), text.as_str())));
        let packages = lines(&proposed(&files).0, "gate", &["package"]);
        assert!(
            ["libs/one", "libs/two"].iter().all(|it| packages.contains(&(*it).to_owned())),
            "{top:?}: {packages:?}"
        );
    }
}

#[test]
fn turbo_is_left_to_choose() {
    let (config, _) = proposed(&[
        ("package.json", r#"{"workspaces": ["libs/*"], "devDependencies": {"turbo": "2"}}"#),
        ("turbo.json", r#"{"tasks": {"test": {"dependsOn": ["^test"]}}}"#),
        ("libs/one/package.json", r#"{"name": "one", "scripts": {"test": "node --test"}}"#),
    ]);
    assert_eq!(
        lines(&config, "gate", &["run", "package", "paths"]),
        ["node_modules/.bin/turbo run test"]
    );
}

#[test]
fn a_command_that_rewrites_files_or_waits_is_no_gate() {
    for script in [
        r#""lint": "eslint --fix .""#,
        r#""lint": "npm run format", "format": "prettier --write .""#,
        r#""test": "jest --watchAll""#,
        r#""test": "jest -u""#,
        r#""test": "nodemon test.js""#,
        r#""typecheck": "tsc --watch""#,
        r#""test": "ava -w""#,
        r#""lint": "vue-cli-service lint""#,
        r#""types": "node types.js > a""#,
    ] {
        let manifest = format!(r#"{{"scripts": {{{script}}}}}"#);
        for gate in lines(&proposed(&[("package.json", &manifest)]).0, "gate", &["run"]) {
            let is_harmful =
                ["npm ", "ava -w", "> a", " --fix", "--write", "--watch", " -u", "nodemon"]
                    .iter()
                    .any(|it| gate.contains(it))
                    || gate.ends_with("lint");
            assert!(!is_harmful, "{script}: {gate}");
        }
    }
}

#[test]
fn the_command_and_the_services_of_ci_are_taken_over() {
    let workflow = "on: push
jobs:
  test:
    services:
      cache:
        image: redis:7
        ports: ['6380:6379']
    steps:
      - run: npm ci
      - run: mkdir data
      - run: npm run migrate && npm test
        env:
          QUEUE: redis://localhost:6380
          TOKEN: ${{ secrets.TOKEN }}
      - run: npm publish";
    let (config, _) = proposed(&[
        ("package.json", r#"{"scripts": {"migrate": "node migrate.js", "test": "node --test"}}"#),
        (".github/workflows/ci.yml", workflow),
    ]);
    assert_eq!(
        lines(&config, "gate", &["run", "env"]),
        [r#"mkdir -p data && npm run migrate && npm test | { QUEUE = "redis://localhost:6380" }"#]
    );
    assert_eq!(lines(&config, "service", &["like", "port"]), ["redis | 6380"]);
}

#[test]
fn a_command_of_ci_is_left_if_setup_lacks_one_of_its_programs() {
    let workflow = "on: push\njobs: {test: {steps: [{run: 'coverage run -m pytest unit'}]}}";
    for (requirements, command) in [("pytest", "python -m pytest"), ("coverage", "pytest unit")] {
        let files = [("requirements.txt", requirements), (".github/workflows/ci.yml", workflow)];
        assert!(lines(&proposed(&files).0, "gate", &["run"])[0].ends_with(command));
    }
}

#[test]
fn no_secret_of_a_private_file_is_written() {
    let compose = "services: {db: {image: postgres, env_file: FILE}, x: {build: ., depends_on: [y]}, y: {image: y, ports: [1], env_file: FILE}}";
    let secret = "echo POSTGRES_PASSWORD=made-up >";
    for (file, make) in [
        ("none", "echo 'services: {db: {environment: [POSTGRES_PASSWORD=made-up]}}' > compose.override.yml; echo '*.override.*' >> .gitignore".to_owned()),
        (".env", "echo 'DATABASE_URL=sqlserver://localhost:1433;password=made-up' > .env".into()),
        (".env", "echo 'APP_DB=Server=x;Password=made-up' > .env".into()),
        ("new.env", format!("{secret} new.env")),
        ("none", "echo 'test: {services: [postgres], variables: {POSTGRES_PASSWORD: made-up}, script: x}' > ../ci; ln -s ../ci .gitlab-ci.yml".into()),
        ("../outside", format!("{secret} ../outside")),
        ("link", format!("{secret} .env; ln -s .env link")),
    ] {
        let p = Project::new();
        p.write("compose.yml", &compose.replace("FILE", file));
        let said = p.sh(&format!("{make}; treegate init; cat treegate.toml"));
        assert!(said.contains("like = ") && !said.contains("made-up"), "{make}\n{said}");
    }
}

#[test]
fn no_test_of_the_project_is_left_out() {
    let ci = |jobs: &str| (".github/workflows/ci.yml", format!("on: push\njobs: {jobs}"));
    let file = |path, text: &str| (path, text.to_owned());
    let python =
        [file("requirements.txt", "pytest"), file("tests/unit/a", ""), file("tests/api/a", "")];
    let root = |test| {
        file("package.json", &format!(r#"{{"workspaces": ["libs/*"], "scripts": {{{test}}}}}"#))
    };
    let member = |folder| file(folder, r#"{"scripts": {"test": "node t.js"}}"#);
    for (files, gate) in [
        ([&python[..], &[ci("{a: {steps: [{run: pytest tests/unit}]}, b: {steps: [{run: pytest tests/api}]}}")]].concat(), "pytest tests/unit && pytest tests/api"),
        ([&python[..], &[ci(r#"{a: {steps: [{run: "pytest tests/unit # quick\npytest tests/api"}]}}"#)]].concat(), "pytest tests/unit && pytest tests/api"),
        (vec![file("Cargo.toml", ""), ci("{doctest: {steps: [{run: cargo test --doc}]}, test: {steps: [{run: cargo test}]}}")], "cargo test --workspace"),
        (vec![
            file("Cargo.toml", "workspace.members = ['x', 'y']"),
            file("x/Cargo.toml", "package.name = 'x'"),
            file("y/Cargo.toml", "dependencies.x = { path = '../x', features = ['extra'] }"),
        ], "x | cargo test --features extra"),
        (vec![root(r#""test": "node check.js && npm test -ws""#), member("libs/a/package.json")], "&& node check.js"),
        (vec![root(r#""pretest": "prettier --write .", "test": "node --test""#)], "&& node --test"),
        (vec![root(r#""test": "mocha --ui tdd""#)], "npm test"),
        (vec![file("requirements.txt", ""), file("tests.py", "")], "pytest tests.py"),
        (vec![file("go.mod", ""), ci("{a: {steps: [{run: go test -race -v ./...}]}}")], "go test -v ./..."),
        (vec![member("package.json"), member("client/package.json")], "client | npm test"),
        (vec![file("requirements.txt", ""), file("Makefile", "test:\n\tvenv/bin/pytest")], "python -m pytest"),
    ] {
        let files: Vec<_> = files.iter().map(|(path, text)| (*path, text.as_str())).collect();
        let gates = lines(&proposed(&files).0, "gate", &["dir", "run"]);
        assert!(gates.iter().any(|it| it.ends_with(gate)), "{files:?}\n{gates:?}");
    }
}

#[test]
fn tests_that_ci_runs_without_a_database_are_not_sent_to_one() {
    for (first, is_told) in [("echo", false), ("docker compose up -d", true), ("make up", true)] {
        let workflow =
            format!("on: push\njobs: {{test: {{steps: [{{run: {first}}}, {{run: pytest}}]}}}}");
        let (config, _) = proposed(&[
            ("requirements.txt", "pytest"),
            ("Makefile", "up:\n\tdocker run postgres"),
            ("compose.yml", COMPOSE),
            (
                ".github/workflows/image.yml",
                "on: push\njobs: {image: {steps: [{run: docker run app pytest}]}}",
            ),
            (".github/workflows/ci.yml", &workflow),
        ]);
        assert_eq!(lines(&config, "gate", &["run"])[0].starts_with("unset DATABASE_URL"), !is_told);
    }
}

#[test]
fn on_an_existing_file_it_shows_what_it_would_add() {
    let p = Project::new();
    p.write("package.json", r#"{"scripts": {"test": "node --test"}}"#);
    p.sh("treegate init");
    let before = p.read("treegate.toml");
    assert!(p.sh("treegate init").contains("has all that"));
    p.write("api/go.mod", "module api");
    let shown = p.sh("treegate init");
    assert!(shown.contains("go test") && !shown.contains("npm test"), "{shown}");
    assert_eq!(p.read("treegate.toml"), before);
}

#[test]
fn a_folder_that_calls_itself_a_cache_is_left_out() {
    let p = Project::new();
    let build = "mkdir out; echo 'Signature: 8a477f597d28d172789f06886806bc55' > out/CACHEDIR.TAG; touch out/x c";
    let answer = p.run(&[], build).is("landed");
    assert_eq!(answer.column("changes", "path"), "c");
    assert!(answer.text("/warnings/0").contains("out is left out"), "{answer:?}");
}

#[test]
fn a_confined_worker_is_not_sent_to_a_compiler_cache_that_it_cannot_write() {
    let mut p = Project::new();
    p.set("CCACHE_DIR", "$TMP/home/ccache");
    if p.has_bubblewrap() {
        p.run(&["--confine"], "mkdir -p ${CCACHE_DIR:-$XDG_CACHE_HOME/ccache}/new; touch c")
            .is("landed");
    }
}

#[test]
fn a_gate_that_fails_for_its_place_is_told_the_cure() {
    let p = Project::new();
    let rename = r#"perl -e 'open F, ">$ENV{TMPDIR}/x"; rename "$ENV{TMPDIR}/x", "x" or die $!'"#;
    let mise = "echo 'Config files are not trusted. Trust them with `mise trust`.'; false";
    for (gate, cure) in [(rename, "TMPDIR"), (mise, "mise trust &&")] {
        if p.has_bubblewrap() {
            let answer = p.run(&["--gate", gate], "touch c").is("gate_failed");
            assert!(answer.text("/gates/0/hint").contains(cure), "{answer:?}");
        }
    }
}
