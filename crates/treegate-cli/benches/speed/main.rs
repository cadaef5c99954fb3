//! Speed, as ratios within one run: `cargo bench --bench speed [-- NAME...]`.
//!
//! `layers`, `large` and `remote` use Debian's `linux-source-6.1` if that is installed, and otherwise a
//! generated tree of the same size. `layers` compares with worktrunk and jj if `wt` and `jj` are on `PATH`.

#![allow(clippy::unwrap_used, dead_code)]

mod applications;
#[path = "../../tests/cli/slow/cluster.rs"]
mod cluster;
mod edits;
#[path = "../../tests/cli/fixture.rs"]
mod fixture;
#[cfg(target_os = "linux")]
mod idle;
mod remote;
mod sealing;
#[cfg(target_os = "linux")]
mod ui;

use std::io::Write;
use std::time::Instant;

use fixture::{Answer, Project};

const STEP: &[&str] = &["run", "--gate", "true", "--", "sh", "-c", "echo x >> a"];
const LINUX: &str = "/usr/src/linux-source-6.1.tar.xz";

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let all: &[(&str, fn())] = &[
        ("remote", remote::one_line),
        ("cluster", remote::sixteen_changes),
        #[cfg(target_os = "linux")]
        ("ui", ui::ui),
        #[cfg(target_os = "linux")]
        ("idle", idle::idle),
        ("migration", migration),
        ("small", small),
        ("proxy", sealing::proxy),
        ("earlier", sealing::against_earlier),
        ("queue", queue),
        ("pipeline", pipeline),
        ("landing", landing),
        ("rust", edits::rust),
        ("python", edits::python),
        ("services", applications::services),
        ("workspace", applications::workspace),
        ("layers", layers),
        ("large", large),
    ];
    for (name, bench) in
        all.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|it| it == name))
    {
        println!("{name}");
        bench();
    }
}

fn time(p: &Project, program: &str, args: &[&str]) -> f64 {
    let (mut command, started) = (p.command(program, args), Instant::now());
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{program} {args:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    started.elapsed().as_secs_f64()
}

fn shell(p: &Project, script: &str) -> f64 {
    time(p, "sh", &["-ec", script])
}

/// Prints the medians of `rounds` pairs, and of their ratios.
fn compare(what: &str, rounds: usize, mut pair: impl FnMut() -> (f64, f64)) {
    let pairs: Vec<_> = (0..rounds).map(|_| pair()).collect();
    let median = |pick: fn(&(f64, f64)) -> f64| {
        let mut values: Vec<_> = pairs.iter().map(pick).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    println!(
        "  {what}: {:.4} s / {:.4} s = {:.2}",
        median(|it| it.0),
        median(|it| it.1),
        median(|it| it.0 / it.1)
    );
}

fn peak_memory(p: &Project, what: &str, command: &str) {
    if std::path::Path::new("/usr/bin/time").exists() {
        let kilobytes: u64 = p
            .sh(&format!(
                "/usr/bin/time -o $TMP/memory -f %M {command} > /dev/null; cat $TMP/memory"
            ))
            .parse()
            .unwrap();
        println!("  peak memory of {what}: {} MB", kilobytes / 1000);
    }
}

fn write_pipeline(p: &Project, steps: usize, chained: bool) {
    let needs =
        |n: usize| if chained && n > 0 { format!("needs = ['{}']", n - 1) } else { String::new() };
    let text: String = (0..steps)
        .map(|n| format!("[[step]]\nid = '{n}'\nrun = 'echo x >> f{n}'\n{}\n", needs(n)))
        .collect();
    std::fs::write(p.tmp.join("plan.toml"), text).unwrap();
}

/// Adds copies of a run that landed, and as every fiftieth a copy of one that is in the inbox.
fn fill_history(p: &Project, numbers: std::ops::Range<usize>) -> bool {
    if numbers.start == 0 {
        time(p, "treegate", STEP);
        p.run(&["--gate", "false"], "touch c").is("gate_failed");
    }
    let fill = "import sqlite3, sys; db = sqlite3.connect('.git/treegate/history.sqlite')
for n in range(int(sys.argv[1]), int(sys.argv[2])):
    db.execute('INSERT INTO runs (id, record) SELECT ?1, replace(record, id, ?1) FROM runs WHERE seq = ?2', ['%08d' % n, 1 + (n % 50 == 0)])
    db.execute('INSERT INTO events (run, event) SELECT ?, event FROM events WHERE seq <= 20', ['%08d' % n])
db.commit()";
    let [from, to] = [numbers.start, numbers.end].map(|it| it.to_string());
    p.command("python3", &["-c", fill, &from, &to]).output().is_ok_and(|it| it.status.success())
}

fn small() {
    for (place, folder) in
        [("on disk", std::env::temp_dir()), ("in memory, so without syncs", "/dev/shm".into())]
    {
        let p = Project::empty_in(&folder);
        p.sh("git init -q; for n in $(seq 96); do echo $n > f$n; done");
        let p = p.populate();
        time(&p, "treegate", STEP);
        compare(&format!("a warm step on 100 files {place} / git --version"), 31, || {
            (time(&p, "treegate", STEP), time(&p, "git", &["--version"]))
        });
    }
    let (long, short) = (Project::new(), Project::new());
    if fill_history(&long, 0..10_000) {
        (0..50).for_each(|_| _ = time(&short, "treegate", STEP));
        shell(&long, "sync");
        for args in [&["status"][..], &["log"], &["show", "last"], &["show", "sh"]] {
            compare(&format!("{} after 10,000 runs / after 50", args.join(" ")), 31, || {
                (time(&long, "treegate", args), time(&short, "treegate", args))
            });
        }
        assert!(fill_history(&long, 10_000..100_000));
        shell(&long, "sync");
        for args in [STEP, &["log"]] {
            compare(&format!("{} after 100,000 runs / after 50", args[0]), 15, || {
                (time(&long, "treegate", args), time(&short, "treegate", args))
            });
        }
    }
}

/// Every hundredth item is bad. A gate run counts as soon as it has begun, even if it is cut short.
fn migration() {
    let p = Project::new();
    p.sh("mkdir src; for n in $(seq -w 500); do echo old > src/$n; done; git add -A; git commit -qm files");
    p.configure("[[gate]]\nname = 'slow'\nrun = 'sleep 2; ! grep -rq bad src'");
    let worker = "case $TREEGATE_ITEM in *37) echo bad;; *) echo new;; esac > $TREEGATE_ITEM";
    p.write(
        "../plan.toml",
        &format!("[[step]]\nid = 'm'\neach = {{ glob = 'src/*' }}\nrun = '{worker}'"),
    );
    let started = Instant::now();
    let progress = p.tg(&["pipeline", "$TMP/plan.toml"]).is("gate_failed").json["progress"].take();
    let elapsed = started.elapsed().as_secs_f64();
    assert_eq!(
        p.sh("grep -rl new src | wc -l; grep -rl old src | sort | xargs"),
        "495\nsrc/037 src/137 src/237 src/337 src/437".to_owned()
    );
    println!("  500 items, 5 of them bad: {progress}");
    println!("  gate runs begun: {}", p.sh("ls .git/treegate/runs/*/*-slow.log | wc -l"));
    compare("all of it / one gate", 1, || (elapsed, shell(&p, "sleep 2")));
}

fn queue() {
    for depth in [2, 8] {
        let p = Project::new();
        p.configure(&format!("[queue]\ndepth = {depth}\n[[gate]]\nname = 'slow'\nrun = 'sleep 3'"));
        let mut gate_runs = Vec::new();
        compare(&format!("8 changes from 8 processes at depth {depth} / one gate"), 3, || {
            p.sh("rm -rf .git/treegate/runs");
            let started = Instant::now();
            let runs: Vec<_> =
                (0..8).map(|n| p.start_run(&[], &format!("echo x >> f{n}"))).collect();
            runs.into_iter().for_each(|run| drop(Answer::of(run).is("landed")));
            let elapsed = started.elapsed().as_secs_f64();
            gate_runs.push(p.sh("ls .git/treegate/runs/*/*-slow.log | wc -l"));
            (elapsed, shell(&p, "sleep 3"))
        });
        println!("  gate runs begun: {}", gate_runs.join(", "));
    }
}

fn pipeline() {
    let run = |steps| {
        let p = Project::new();
        write_pipeline(&p, steps, false);
        let started = Instant::now();
        peak_memory(&p, &format!("{steps} steps"), "treegate pipeline $TMP/plan.toml");
        if !p.has("f0") {
            shell(&p, "treegate pipeline $TMP/plan.toml");
        }
        started.elapsed().as_secs_f64()
    };
    compare("1,000 steps / 100 steps", 3, || (run(1000), run(100)));
}

fn landing() {
    let land = |folders: usize| {
        let p = Project::new();
        let write = |text| {
            format!(
                "for d in $(seq {folders}); do mkdir -p d$d; for f in $(seq 100); do echo {text} $d $f > d$d/$f; done; done"
            )
        };
        p.sh(&format!("{}; git add -A; git -c gc.auto=0 commit -qm files", write("old")));
        p.run(&["--land", "none"], &write("new")).is("held");
        shell(&p, "sync");
        time(&p, "treegate", &["apply", "last"])
    };
    compare("landing 10,000 files / 1,000 files", 3, || (land(100), land(10)));
    let p = Project::new();
    peak_memory(
        &p,
        "landing a 1 GB file",
        "treegate run -- sh -c 'yes | head -c 1000000000 > big'",
    );
    peak_memory(
        &Project::new(),
        "a gate with 1 GB of output",
        "treegate check --gate 'yes | head -c 1000000000'",
    );
}

fn large_project() -> Project {
    let p = Project::empty_in(&std::env::temp_dir());
    p.sh(&format!("git init -q -b main; git config gc.auto 0
        if [ -e {LINUX} ]; then tar xf {LINUX} --strip-components=1; rm .gitignore
        else for d in $(seq 5200); do mkdir -p $((d % 70))/$d; for f in $(seq 15); do echo $d $f > $((d % 70))/$d/$f; done; done; fi
        echo a > a; git -c core.compression=1 add -Af; git commit -qm tree; git repack -adq --window=0; sleep 1; git status"));
    println!("  {} files", p.sh("git ls-files | wc -l"));
    p
}

/// Layered slots, and other tools on the same work.
fn layers() {
    let p = large_project();
    let confined = |options: &[&str], gate: &str| {
        let run = ["run", "--confine", "--gate", gate];
        time(&p, "treegate", &[&run, options, &["--", "sh", "-c", "echo x >> a"]].concat())
    };
    let megabytes = |path: &str| p.sh(&format!("du -sm {path} | cut -f1"));
    p.configure("[worktrees]\nsetup = 'echo >> $TMP/setups'");
    compare("8 confined, gated steps from an empty pool / git worktree add", 3, || {
        shell(&p, "rm -rf ~/.cache $TMP/setups $TMP/plain; git worktree prune; sync");
        let started = Instant::now();
        let start = |n| p.start_run(&["--confine", "--gate", "true"], &format!("echo x >> f{n}"));
        (0..8)
            .map(start)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|it| drop(Answer::of(it).is("landed")));
        let steps = started.elapsed().as_secs_f64();
        shell(&p, "sync");
        (steps, shell(&p, "git worktree add -q --detach $TMP/plain"))
    });
    let (pool, plain, setups) =
        (megabytes("~/.cache"), megabytes("$TMP/plain"), p.sh("wc -l < $TMP/setups"));
    println!("  the pool has {pool} MB and one checkout {plain} MB; setup ran {setups} time(s)");
    p.sh("git worktree remove $TMP/plain; git rm -q treegate.toml; git add -A; git commit -qm steps; sync");

    let status = || time(&p, "git", &["status"]);
    let warm = |what: &str, rounds, step: &dyn Fn() -> f64| {
        step();
        shell(&p, "sync");
        step();
        compare(&format!("{what} / git status"), rounds, || (step(), status()));
    };
    warm("a warm confined step", 15, &|| confined(&[], "true"));
    peak_memory(&p, "a warm confined step", "treegate run --confine --gate true -- touch c");
    warm("the same, if its gate writes a file", 9, &|| confined(&[], "touch t"));
    warm("a warm step that is not confined", 15, &|| time(&p, "treegate", STEP));
    p.sh("git add -A; git commit -qm steps");
    warm("a warm confined step that lands as a commit", 9, &|| {
        confined(&["--land", "commit"], "true")
    });
    p.sh("echo target > .git/info/exclude");
    confined(
        &[],
        "for d in $(seq 500); do mkdir -p target/$d; (cd target/$d; touch $(seq 100)); done",
    );
    warm("a warm confined step with 50,000 kept files", 9, &|| confined(&[], "test -e target/9/9"));
    p.sh("git add -A; git commit -qm steps");

    let is_installed = |program| p.command(program, &["--version"]).output().is_ok();
    let against = |what: &str, script: &str| {
        shell(&p, script);
        compare(&format!("{what} / a warm confined step that lands as a commit"), 3, || {
            (
                (shell(&p, "sync"), shell(&p, script)).1,
                (shell(&p, "sync"), confined(&["--land", "commit"], "true")).1,
            )
        });
    };
    if is_installed("wt") {
        let work = "cd $REPO.wt; echo x >> a; git commit -qam x; wt merge -y";
        let wait = "cd $REPO; while [ -e $REPO.wt ]; do sleep 0.05; done";
        against(
            "worktrunk: create, merge and remove",
            &format!("wt switch --create wt -y; {work}; {wait}"),
        );
    }
    if is_installed("jj") {
        p.sh("git clone -q . $TMP/jj; cd $TMP/jj; jj git init --colocate");
        against("jj run", "cd $TMP/jj; jj run -r @ -- sh -c 'echo x >> a'");
    }
}

fn large() {
    let p = large_project();
    println!("  the first step, with two checkouts: {:.1} s", time(&p, "treegate", STEP));
    shell(&p, "sync");
    let status = || time(&p, "git", &["status"]);
    compare("a warm step / git status", 21, || (time(&p, "treegate", STEP), status()));
    peak_memory(&p, "a warm step", "treegate run --gate true -- touch c");
    p.configure("[[gate]]\nname = 'true'\nrun = 'true'");
    let pipeline = |steps| {
        write_pipeline(&p, steps, true);
        time(&p, "treegate", &["pipeline", "$TMP/plan.toml"])
    };
    compare("each further step of a pipeline / git status", 5, || {
        ((pipeline(11) - pipeline(1)) / 10.0, status())
    });

    let workspace = p.workspace();
    let step = treegate::Step::new("step");
    let clocked = |work: &dyn Fn() -> treegate::Result<treegate::Report>| {
        let started = Instant::now();
        assert_eq!(work().unwrap().outcome, treegate::Outcome::Landed);
        started.elapsed().as_secs_f64()
    };
    let command = || workspace.execute_command(&step, ["sh", "-c", "echo x >> a"]);
    let closure = || {
        workspace.execute_step(&step, |context| {
            writeln!(
                std::fs::File::options().append(true).open(context.worktree_path().join("a"))?,
                "x"
            )?;
            Ok(().into())
        })
    };
    clocked(&command);
    compare("each further command of one workspace / git status", 21, || {
        (clocked(&command), status())
    });
    compare("each further closure of one workspace / git status", 21, || {
        (clocked(&closure), status())
    });
    drop(workspace);
    let other = |what: &str, gate: &str, mode: &str| {
        let args = ["run", "--land", mode, "--gate", gate, "--", "sh", "-c", "echo x >> a"];
        compare(&format!("a warm step {what} / git status"), 7, || {
            (time(&p, "treegate", &args), status())
        });
    };
    other("whose gate makes and removes a file", "touch t; rm t", "files");
    p.sh("echo target > .git/info/exclude; mkdir target; touch target/built");
    other("with a kept build folder", "true", "files");
    p.sh("rm -r target; git add -A; git commit -qm steps");
    other("that lands as a commit", "true", "commit");
    named(&p);
}

/// Each round has git and treegate make and remove a worktree, on a disk that has come to rest.
fn named(p: &Project) {
    let settle =
        || shell(p, "while ls .git/treegate/trash/* > /dev/null 2>&1; do sleep 0.2; done; sync");
    let timed = |script: &str| (settle(), shell(p, script)).1;
    let round = |_| {
        let [add, remove] = ["add -q --detach", "remove"]
            .map(|verb| timed(&format!("git worktree {verb} $TMP/plain")));
        shell(p, "treegate warm; sync; treegate warm");
        let step = timed("treegate run -- sh -c 'echo x >> a'");
        let [spare, rm, cold, _] = ["new spare", "rm spare", "new cold", "rm cold"]
            .map(|words| timed(&format!("treegate {words}")));
        [(add + remove, step), (add, spare), (add, cold), (remove, rm)]
    };
    let rounds: Vec<_> = (0..3).map(round).collect();
    let names = [
        "git worktree add and remove / a warm step",
        "git worktree add / new with a spare slot",
        "git worktree add / new with no spare slot",
        "git worktree remove / rm",
    ];
    for (index, name) in names.into_iter().enumerate() {
        let mut pairs = rounds.iter().map(|round| round[index]);
        compare(name, rounds.len(), || pairs.next().unwrap());
    }
}
