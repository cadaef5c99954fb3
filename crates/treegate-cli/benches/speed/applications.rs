//! What an application's database and its many packages cost. These need PostgreSQL, and npm.

use std::time::Instant;

use super::fixture::{Answer, Project};
use super::{STEP, compare, shell, time};

const POSTGRES: &str = "[[service]]\nname = 'db'\nlike = 'postgres'\n";

pub fn services() {
    let [with, without] = [POSTGRES, ""].map(|config| {
        let p = Project::new();
        p.configure(config);
        time(&p, "treegate", STEP);
        p
    });
    compare("a warm step with PostgreSQL / without", 21, || {
        (time(&with, "treegate", STEP), time(&without, "treegate", STEP))
    });

    // A second migration of one database would fail.
    let table = |n| {
        format!("create table t{n} (id serial primary key); insert into t{n} default values;\n")
    };
    with.write("migration.sql", &(0..200).map(table).collect::<String>());
    let migrate = "psql -q -v ON_ERROR_STOP=1 -f migration.sql";
    let at_once = |agents: usize| {
        let started = Instant::now();
        let start = |n| {
            with.start_run(&["--confine", "--gate", migrate], &format!("{migrate}; echo x >> f{n}"))
        };
        let runs: Vec<_> = (0..agents).map(start).collect();
        runs.into_iter().for_each(|run| drop(Answer::of(run).is("landed")));
        started.elapsed().as_secs_f64()
    };
    at_once(8);
    compare(
        "8 confined steps at once that each make 200 tables, as their gate does / one",
        5,
        || (at_once(8), at_once(1)),
    );
}

/// Each package but the first depends on the one with half its number, so the last is a leaf.
pub fn workspace() {
    let p = Project::new();
    p.write("package.json", r#"{"private": true, "workspaces": ["packages/*"]}"#);
    for n in 1..=20 {
        let (dependency, source) = match n / 2 {
            0 => (
                String::new(),
                "exports.hash = (it) => require('crypto').hash('sha256', it);".to_owned(),
            ),
            other => {
                (format!(r#""p{other}": "*""#), format!("exports.hash = require('p{other}').hash;"))
            }
        };
        p.write(
            &format!("packages/{n}/package.json"),
            &format!(r#"{{"name": "p{n}", "version": "1.0.0", "scripts": {{"test": "node --test"}}, "dependencies": {{{dependency}}}}}"#),
        );
        p.write(&format!("packages/{n}/index.js"), &(source + "\n"));
        for file in 0..10 {
            let test = "require('node:test')('hash', () => { let it = ''; for (let n = 0; n < 2e5; n++) it = require('.').hash(it); });";
            p.write(&format!("packages/{n}/{file}.test.js"), test);
        }
    }
    p.sh("npm install --offline --no-audit; treegate init; git add -A; git commit -qm packages; treegate trust");
    let edit = "echo // >> packages/20/index.js";
    let step = || time(&p, "treegate", &["run", "--", "sh", "-c", edit]);
    let by_hand = || shell(&p, "cd packages/20; npm test");
    step();
    compare("a step that edits a leaf of 20 packages / that package's tests by hand", 9, || {
        (step(), by_hand())
    });
}
