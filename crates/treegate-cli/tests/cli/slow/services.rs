//! The servers that each job gets: Debian's PostgreSQL, Redis and MariaDB, a command, and an image.

use std::net::TcpListener;

use rustix::process::Signal;

use super::backends::{ENGINE_ARGS, IMAGE, has_image};
use crate::fixture::{Answer, Project, eventually, is_running, signal};

const POSTGRES: &str =
    "[[service]]\nname = 'db'\nlike = 'postgres'\nenv = { POSTGRES_DB = 'app' }\n";
const REDIS: &str = "[[service]]\nname = 'cache'\nlike = 'redis'\n";
const MYSQL: &str = r#"[[service]]
name = 'shop'
like = 'mysql'
env = { MYSQL_DATABASE = 'a`b', MYSQL_USER = 'app', MYSQL_PASSWORD = "it's\\" }
"#;

/// Shell that fails unless Redis is empty, and fills it.
const FILLS: &str = "test $(redis-cli incr n) = 1";

pub fn project(config: &str) -> Option<Project> {
    let p = Project::new();
    let servers = "command -v psql; command -v redis-server; command -v mariadb";
    let is_usable = p.has_bubblewrap() && p.can("PostgreSQL, Redis and MariaDB", servers);
    p.configure(config);
    is_usable.then_some(p)
}

fn gate(name: &str, run: &str, more: &str) -> String {
    format!("[[gate]]\nname = '{name}'\nrun = '''{run}'''\n{more}\n")
}

/// Each gate makes a table or a key, and fails if that is there already.
fn with_each_preset() -> Option<Project> {
    let gates = [
        gate(
            "pg",
            r#"psql -c 'create table t ()' "$DATABASE_URL" && psql -c 'table t' app"#,
            "services = ['db']",
        ),
        gate("redis", FILLS, "services = ['cache']"),
        gate(
            "my",
            r#"mariadb -h shop -u app -p"it's\\" -e 'create table t (a int)' 'a`b'"#,
            "services = ['shop']",
        ),
    ];
    project(&[POSTGRES, REDIS, MYSQL, &gates.concat()].concat())
}

const TWO_STEPS: &str = "treegate run -- touch one; treegate run -- touch two";

#[test]
fn each_preset_is_fresh_for_each_run() {
    let Some(p) = with_each_preset() else { return };
    p.sh(TWO_STEPS);
    assert!(p.has("two"));
}

#[test]
fn each_preset_works_for_an_ordinary_user() {
    let Some(p) = with_each_preset() else { return };
    p.as_ordinary_user(TWO_STEPS);
    assert!(p.has("two"));
}

#[test]
fn workers_migrate_their_own_databases_at_once() {
    let migrate = "psql -c 'create table t ()'";
    let Some(p) = project(&[POSTGRES, &gate("g", migrate, "")].concat()) else { return };
    let start = |n| p.start_run(&["--confine"], &format!("{migrate} >&2; sleep 1; touch {n}"));
    for child in [1, 2, 3].map(start) {
        Answer::of(child).is("landed");
    }
}

#[test]
fn the_users_own_server_on_that_port_is_never_reached() {
    let own = TcpListener::bind("127.0.0.1:0").unwrap();
    own.set_nonblocking(true).unwrap();
    let port = own.local_addr().unwrap().port();
    let ping = format!("test $(redis-cli -p {port} ping) = PONG");
    let config = format!("{REDIS}port = {port}\n{}", gate("g", &ping, ""));
    let Some(p) = project(&config) else { return };
    p.run(&["--confine"], &format!("{ping}; touch c")).is("landed");
    assert!(own.accept().is_err());
}

#[test]
fn a_gate_shares_a_server_only_with_those_that_it_needs() {
    let gates = [
        gate("seed", FILLS, ""),
        gate("test", "test $(redis-cli get n) = 1", "needs = ['seed']"),
        gate("build", "true", ""),
        gate("one", FILLS, "needs = ['build']"),
        gate("other", FILLS, "needs = ['build']"),
        gate("without", "! redis-cli ping", "services = []"),
    ];
    let Some(p) = project(&[REDIS, &gates.concat()].concat()) else { return };
    p.run(&[], "touch c").is("landed");
}

#[test]
fn a_command_serves_the_changed_files_and_cannot_alter_them() {
    let config = "[[service]]\nname = 'web'\nrun = 'sh serve'\nport = 9200\nready = 'curl -fs localhost:9200/up'\n";
    let check = gate("g", "curl -fs web:9200/a | grep step && test ! -e up", "");
    let Some(p) = project(&[REDIS, config, &check].concat()).filter(Project::has_layers) else {
        return;
    };
    p.write("serve", "(sleep 0.3; redis-cli ping && touch up) & exec busybox httpd -f -p $PORT");
    let answer = p.run(&[], "echo step >> a").is("landed");
    assert_eq!(answer.column("changes", "path"), "a");
}

#[test]
fn one_that_does_not_start_is_an_error_with_its_log() {
    for (service, reason) in [
        ("run = 'echo no licence; exit 3'", "no licence"),
        ("run = 'true'", "must stay in the foreground"),
        ("run = 'sleep 99'\ntimeout = '1s'", "has not opened port 9200"),
        (
            "run = 'busybox httpd -f -p $PORT'\nready = 'echo not yet; false'\ntimeout = '2s'",
            "not yet",
        ),
    ] {
        let config =
            format!("[[service]]\nname = 'web'\nport = 9200\n{service}\n{}", gate("g", "true", ""));
        let Some(p) = project(&config) else { return };
        let answer = p.run(&[], "touch c").is("error").says("`web`").says(reason);
        assert_eq!(
            (answer.text("/error/kind"), p.kept(&answer, "c").as_str()),
            ("service_failed", "")
        );
    }
}

#[test]
fn a_gate_under_which_one_has_ended_says_so() {
    let ends = gate("g", "redis-cli shutdown; sleep 0.5; redis-cli ping", "blame = false");
    let Some(p) = project(&[REDIS, &ends].concat()) else { return };
    assert!(p.run(&[], "touch c").text("/gates/0/hint").contains("`cache` has ended too early"));
}

#[test]
fn a_worker_can_go_on_to_mend_a_server_that_does_not_start() {
    let config = "[[service]]\nname = 'web'\nrun = 'sh serve'\nport = 9200\n";
    let Some(p) = project(&[config, &gate("g", "curl -fs web:9200/a", "")].concat()) else {
        return;
    };
    p.run(&["--confine"], "echo 'exec busybox httpd -f -p $PORT' > serve").is("error");
    p.tg(&["continue", "last"]).is("landed");
}

#[test]
fn hooks_have_them_and_so_do_fixers_and_generators_that_ask() {
    let ask = "test $(redis-cli -u $REDIS_URL incr n) = 1";
    let Some(p) = project(&format!(
        "{REDIS}env = {{ REDIS_PASSWORD = 'a/b' }}
        [[fixer]]\nname = 'f'\nrun = '{ask} && echo fixed >> a'\nservices = ['cache']
        [[generated]]\npaths = ['made']\nfrom = ['a']\nrun = '{ask} && touch made'\nservices = ['cache']"
    )) else {
        return;
    };
    p.write(".git/hooks/pre-commit", &format!("#!/bin/sh\n{ask}"));
    p.sh("chmod +x .git/hooks/pre-commit");
    p.run(&["--land", "commit"], "echo step > a").is("landed");
    assert_eq!(p.sh("cat a made"), "step\nfixed");
}

#[test]
fn none_outlives_a_killed_run() {
    let config =
        format!("{POSTGRES}port = 41871\n{}", gate("g", "psql -c 'select pg_sleep(41872)'", ""));
    let Some(p) = project(&config) else { return };
    let mut child = p.start_run(&[], "touch c");
    eventually("the gate", || is_running("pg_sleep(41872)") && is_running("-p\u{0}41871"));
    signal(&child, Signal::KILL);
    child.wait().unwrap();
    eventually("the server's end", || !is_running("-p\u{0}41871"));
}

#[test]
fn an_image_is_reached_and_is_gone_even_after_a_kill() {
    let image = format!("{IMAGE}-web");
    let fetch =
        "curl -fs localhost:8080/greeting | grep hello && if [ -e hang ]; then sleep 41873; fi";
    let Some(p) = project(&format!(
        "[sandbox.container]\nargs = {ENGINE_ARGS}\n[[service]]\nname = 'web'\nimage = '{image}'\nport = 8080
        env = {{ GREETING = 'hello' }}\n{}",
        gate("g", fetch, "")
    )) else {
        return;
    };
    if !has_image(&p) {
        return;
    }
    p.write(
        "../Containerfile",
        &format!("FROM {IMAGE}\nCMD echo $GREETING > /greeting; exec httpd -f -p 8080"),
    );
    p.sh(&format!("podman build -q -t {image} -f $TMP/Containerfile $TMP/home"));
    let containers = || p.sh(&format!("podman ps -aq --filter ancestor={image}"));
    p.run(&[], "touch c").is("landed");
    eventually("the container's end", || containers().is_empty());

    let mut child = p.start_run(&[], "touch hang");
    eventually("the gate", || is_running("sleep\u{0}41873"));
    assert!(!containers().is_empty());
    signal(&child, Signal::KILL);
    child.wait().unwrap();
    eventually("the container's end", || containers().is_empty());
}

#[test]
fn a_test_that_misses_its_database_is_told_of_services() {
    let Some(p) = project(&gate("g", "psql -h localhost -c 'select 1'", "")) else { return };
    let hint = p.run(&[], "touch c").is("gate_failed").text("/gates/0/hint").to_owned();
    assert!(
        hint.contains("[[service]]") && hint.contains("postgres") && !hint.contains("network ="),
        "{hint}"
    );
}

#[test]
fn a_wrong_definition_is_refused_with_its_cause() {
    let p = Project::new();
    for (config, cause) in [
        ("[[service]]\nname = 'x'".into(), "`like`, `run` or `image`"),
        ("[[service]]\nname = 'x'\nlike = 'oracle'".into(), "postgres"),
        ("[[service]]\nname = 'x'\nrun = 'y'".into(), "needs `port`"),
        ([REDIS, REDIS].concat(), "duplicate"),
        ([REDIS, &REDIS.replace("cache", "queue")].concat(), "port 6379 too"),
        ([REDIS, &gate("g", "true", "services = ['cach']")].concat(), "`cache`"),
        (
            [REDIS, &gate("g", "true", "services = ['cache']\nnetwork = 'host'")].concat(),
            "can have no `services`",
        ),
    ] {
        p.write("treegate.toml", &config);
        p.tg(&["check"]).exits(2).says(cause);
    }
}
