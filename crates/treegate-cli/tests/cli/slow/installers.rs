//! Real package managers, through the proxy. The registries are those of `outside.py`.
//!
//! `TREEGATE_TEST_INSTALLERS` lists the folders that have those programs which are not on `PATH`.

use super::network::{beside, project, work};
use crate::fixture::Project;

fn with_installer(program: &str) -> Option<Project> {
    let mut p = project()?;
    let folders = std::env::var("TREEGATE_TEST_INSTALLERS").unwrap_or("/nonexistent".into());
    p.set("PATH", &format!("{}:{folders}", p.sh("echo $PATH")));
    let needs = format!("{program} on PATH or in TREEGATE_TEST_INSTALLERS");
    p.can(&needs, &format!("command -v {program}")).then_some(p)
}

/// A worker runs `install` in a project that has the `manifest`.
fn installs(program: &str, (manifest, text): (&str, &str), install: &str, fetched: &str) {
    let Some(mut p) = with_installer(program) else { return };
    p.set("CARGO_HOME", "$TMP/home/.cargo");
    p.set("GONOSUMDB", "example.com");
    p.write(manifest, text);
    let answer = work(&p, "--land none", &format!("{install} >&2; touch c")).is("held");
    assert!(p.read("../outside/arrived").contains(fetched), "{answer:?}");
}

/// Shell that makes Java trust the servers.
const JAVA: &str = "keytool -importcert -noprompt -file $SSL_CERT_FILE -keystore $TMPDIR/trust -storepass made-up >&2
    JAVA_TOOL_OPTIONS=\"$JAVA_TOOL_OPTIONS -Duser.home=$TMPDIR -Djavax.net.ssl.trustStore=$TMPDIR/trust -Djavax.net.ssl.trustStorePassword=made-up\"";

#[test]
fn npm_and_pnpm_install_through_it() {
    installs("npm", ("package.json", "{}"), "npm install --no-audit left", "left-1.0.0.tgz");
    installs("pnpm", ("package.json", "{}"), "pnpm add left", "left-1.0.0.tgz");
}

#[test]
fn pip_and_uv_install_through_it() {
    let manifest = ("requirements.txt", "left");
    installs("pip", manifest, "pip install --target $TMPDIR/x -r requirements.txt", ".whl");
    installs("uv", manifest, "uv pip install --target $TMPDIR/x -r requirements.txt", ".whl");
}

#[test]
fn cargo_and_go_install_through_it() {
    let manifest =
        "[package]\nname = 'x'\nedition = '2021'\n[lib]\npath = 'a'\n[dependencies]\nleft = '1'";
    installs("cargo", ("Cargo.toml", manifest), "cargo fetch", "static.crates.io");
    installs("go", ("go.mod", "module x\n"), "go mod download example.com/left@v1.0.0", ".zip");
}

#[test]
fn maven_and_gradle_install_through_it() {
    let manifest = "<project><modelVersion>4.0.0</modelVersion><artifactId>x</artifactId>
        <parent><groupId>example</groupId><artifactId>left</artifactId><version>1</version></parent></project>";
    installs("mvn", ("pom.xml", manifest), &format!("{JAVA}; mvn -B validate"), "left-1.pom");
    let manifest = "repositories { mavenCentral() }\nconfigurations { own }\ndependencies { own 'example:left:1@pom' }\nconfigurations.own.files";
    installs("gradle", ("build.gradle", manifest), &format!("{JAVA}; gradle help"), "left-1.pom");
}

#[test]
fn a_worker_adds_to_the_packages_that_pnpm_has_installed_in_setup() {
    let Some(p) = with_installer("pnpm") else { return };
    p.write("package.json", "{}");
    p.configure("[worktrees]\nsetup = 'pnpm install --frozen-lockfile'\n[[gate]]\nname = 'g'\nrun = 'test -e node_modules/left/index.js'");
    beside(&p, "pnpm add left").exits(0);
    work(&p, "", "pnpm add other@npm:left >&2").is("landed");
    assert!(p.read("pnpm-lock.yaml").contains("other:"));
}

#[test]
fn after_init_any_two_workers_add_a_package_with_pnpm_at_once() {
    let Some(p) = with_installer("pnpm") else { return };
    p.write("package.json", "{\n  \"scripts\": {\"test\": \"node -r left -e 0\"}\n}");
    beside(
        &p,
        "pnpm add b@npm:left c@npm:left left; treegate init; git add -A; git commit -qm packages
        treegate run --land none --name one -- pnpm add a@npm:left
        treegate run --confine -- pnpm add z@npm:left
        treegate apply one; pnpm install --frozen-lockfile",
    )
    .exits(0);
    assert_eq!(p.sh("ls node_modules | xargs"), "a b c left z");
}

#[test]
fn gradle_builds_a_steps_own_code_while_the_users_daemon_is_alive() {
    let Some(p) = with_installer("gradle") else { return };
    p.write("build.gradle", "tasks.register('judge') { doLast { file('built.log').text = 'x'; assert file('a').text == 'a\\n' } }");
    p.sh("echo .gradle >> .gitignore; echo build >> .gitignore");
    p.configure("[[gate]]\nname = 'g'\nrun = 'gradle -q judge'\nnetwork = true\nblame = false");
    let script = "export GRADLE_USER_HOME=~/.gradle; trap 'gradle --stop >&2' EXIT; gradle -q judge; rm built.log
        treegate --json run --confine -- sh -c 'echo broken > a; ! gradle -q judge'";
    assert!(beside(&p, script).is("gate_failed").text("/gates/0/output").contains("broken"));
    assert!(!p.has("built.log"));
}
