//! Races, kills, power cuts and random days, at a size that is too slow for the tests:
//! `cargo bench --bench soak [-- NAME...]`. `TREEGATE_SOAK_PATH` names the folder of another
//! treegate to try.
//!
//! For `days`, `TREEGATE_SOAK_RUNS` is how many runs to compare, and `TREEGATE_SOAK_SEED` is the
//! first day's seed. With `TREEGATE_SOAK_RUNS=1` it plays that day alone, and prints its events.

#![allow(clippy::unwrap_used, dead_code)]

#[path = "../tests/cli/slow/days/mod.rs"]
mod days;
#[path = "../tests/cli/fixture.rs"]
mod fixture;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use days::{Diary, Setting};
use fixture::{Answer, Project, eventually, signal};

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let all: [(&str, fn()); 4] =
        [("crowd", crowd), ("kills", kills), ("cuts", cuts), ("days", days)];
    for (name, soak) in all {
        if wanted.is_empty() || wanted.iter().any(|it| it == name) {
            soak();
        }
    }
}

/// The file system is shut down under running steps, so that what was not on the disk is lost.
/// It needs root, a loop device, `mkfs.ext4` and xfsprogs.
fn cuts() {
    for (kind, rounds) in [("ext4", 60), ("xfs", 30)] {
        let mut p = Project::empty_in(&std::env::temp_dir());
        if let Ok(folder) = std::env::var("TREEGATE_SOAK_PATH") {
            p.set("PATH", &format!("{folder}:{}", p.env[1].1));
        }
        let mount = "mount -o loop $TMP/image $TMP/disk";
        let make = format!(
            "cd /; truncate -s 1G $TMP/image; mkfs.{kind} -q $TMP/image; mkdir $TMP/disk; command -v xfs_io; {mount}"
        );
        if !p.can(&format!("root and a loop device with {kind}"), &make) {
            continue;
        }
        p.set("XDG_CACHE_HOME", "$TMP/disk/cache");
        let mut rng = fastrand::Rng::with_seed(2);
        let damaged =
            (0..rounds).filter(|round| !survives_a_cut(&p, *round, &mut rng, mount)).count();
        p.sh("umount $TMP/disk");
        println!("{rounds} power cuts on {kind}: {damaged} left damage");
    }
}

fn survives_a_cut(p: &Project, round: usize, rng: &mut fastrand::Rng, mount: &str) -> bool {
    let mode = ["files", "commit", "branch --branch side"][round % 3];
    // Git can leave the index of a worker's slot empty. The next treegate command mends that.
    let (commit, mend) = [("", ":"), ("git commit -qam work", "treegate log")][round / 6 % 2];
    let step = format!(
        "treegate run --land {mode} --gate true -- sh -c 'echo $TREEGATE_RUN | tee -a a >> b/x; {commit}'"
    );
    p.sh("cd $TMP/disk; rm -rf repo cache; git init -q -b main repo; cd repo; mkdir b; echo 0 | tee a > b/x
        git add -A; git commit -qm first; echo mine > notes; sync -f .");
    let steps =
        format!("cd $TMP/disk/repo; while {step}; do touch $TMP/landed-{round}-$(date +%N); done");
    let child = p.command("sh", &["-c", &steps]).spawn().unwrap();
    std::thread::sleep(Duration::from_millis(rng.u64(50..700)));
    // With `-f` the journal reaches the disk without the data, as it does every few seconds.
    p.sh(&format!("xfs_io -x -c 'shutdown {}' $TMP/disk", ["-f", ""][round / 3 % 2]));
    Answer::of(child);
    eventually("the disk to be free", || {
        p.command("umount", &["$TMP/disk"]).status().unwrap().success()
    });
    let tip = if round % 3 == 2 { "git show side:$1 || cat $1" } else { "cat $1" };
    let check = format!(
        "{mount}; cd $TMP/disk/repo; {mend}; git fsck --no-dangling; git log --all --oneline; treegate log
        tip() {{ {tip}; }}; test \"$(tip a)\" = \"$(tip b/x)\"; grep mine notes
        test $(tip a | wc -l) -gt $(ls $TMP/. | grep -c landed-{round}-)
        {step}; git add -A; git commit -qm after; git fsck --no-dangling"
    );
    let output = p.command("sh", &["-exc", &check]).output().unwrap();
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        println!(
            "  cut {round}, --land {mode}: {}",
            Vec::from_iter(said.lines().rev().take(3)).join(" / ")
        );
    }
    output.status.success()
}

/// 32 runs at once, 20 times, while the user edits and commits as fast as a script does.
fn crowd() {
    let (p, done) = (Project::new(), AtomicBool::new(false));
    let (commits, answers) = std::thread::scope(|scope| {
        let user = scope.spawn(|| {
            let mut commits = 0;
            while !done.load(Ordering::SeqCst) {
                commits += 1;
                p.sh(&format!("echo {commits} >> a; git commit -qm edit a; sleep 0.1"));
            }
            commits
        });
        let round = |round| {
            let runs: Vec<_> = (0..32)
                .map(|n| p.start_run(&["--gate", "true"], &format!("echo {round} >> f{n}")))
                .collect();
            runs.into_iter().map(Answer::of).collect::<Vec<_>>()
        };
        let answers: Vec<_> = (0..20).flat_map(round).collect();
        done.store(true, Ordering::SeqCst);
        (user.join().unwrap(), answers)
    });
    answers.into_iter().for_each(|answer| drop(answer.is("landed")));
    p.sh(&format!("git fsck --no-dangling; (echo a; seq {commits}) | cmp - a; for n in $(seq 0 31); do seq 0 19 | cmp - f$n; done"));
    println!("640 of 640 runs landed beside {commits} commits; no edit lost; git fsck is clean");
}

/// 200 kills at random moments of a landing of 1,000 files.
fn kills() {
    let (p, mut rng) = (Project::new(), fastrand::Rng::with_seed(1));
    let write = |text: &str| {
        format!(
            "for d in $(seq 10); do mkdir -p d$d; for f in $(seq 100); do echo {text} > d$d/$f; done; done"
        )
    };
    p.sh(&format!("{}; git add -A; git commit -qm files", write("old")));
    let run = p.run(&["--land", "none"], &write("new")).is("held").text("/run").to_owned();
    let lane = std::fs::read_dir(p.repo.join(".git/treegate/queues"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let (mut kills, mut mixed, mut landed) = (0, 0, 0);
    let mut spans = [Duration::ZERO; 2];
    for round in 0.. {
        // Half of the kills are timed from the journal, since staging takes most of a landing.
        let (mode, phase) = (["files", "commit"][round / 2 % 2], round % 2);
        let mut child = p.start(&["apply", &run, "--land", mode]);
        while !lane.join(["intent", "journal"][phase]).exists()
            && child.try_wait().unwrap().is_none()
        {
            std::thread::sleep(Duration::from_micros(200));
        }
        let started = Instant::now();
        if round < 2 {
            eventually("the landing", || !lane.join(["intent", "journal"][phase]).exists());
            spans[phase] = started.elapsed();
        } else if child.try_wait().unwrap().is_none() {
            std::thread::sleep(spans[phase].mul_f64(rng.f64()));
            signal(&child, rustix::process::Signal::KILL);
        }
        kills += usize::from(Answer::of(child).code == -1);
        let contents =
            || p.sh("cat d*/* | sort | uniq -c").split_whitespace().collect::<Vec<_>>().join(" ");
        mixed += usize::from(contents().contains("new ") && contents().contains("old"));
        let is_new = p.tg(&["show", "last"]).exits(0).text("/outcome") == "landed";
        assert_eq!(contents(), if is_new { "1000 new" } else { "1000 old" }, "round {round}");
        if is_new {
            landed += 1;
            assert_eq!(p.sh("git status -s | wc -l"), if mode == "files" { "1000" } else { "0" });
            p.sh(if mode == "files" { "git reset -q --hard" } else { "git reset -q --hard HEAD~" });
        }
        if kills == 200 {
            break;
        }
    }
    p.sh("git fsck --no-dangling");
    println!(
        "200 kills: {mixed} caught the files half-swapped, and the next command left none so; {landed} rounds ended landed"
    );
}

/// 2,000 runs on random days, two days at a time. Each verdict must equal that of a fresh clone.
fn days() {
    const RUNS_IN_A_DAY: usize = 25;
    let number = |name, usual| std::env::var(name).map_or(usual, |it| it.parse::<u64>().unwrap());
    let first_seed = number("TREEGATE_SOAK_SEED", 0);
    let count = number("TREEGATE_SOAK_RUNS", 2000).div_ceil(RUNS_IN_A_DAY as u64);
    let program_folder = std::env::var("TREEGATE_SOAK_PATH").ok();
    let started = Instant::now();

    let next = AtomicU64::new(0);
    let play_days = || {
        let mut diaries = Vec::new();
        loop {
            let index = next.fetch_add(1, Ordering::SeqCst);
            if index >= count {
                return diaries;
            }
            let setting = Setting::of(first_seed + index);
            let Some(diary) = days::play(setting, RUNS_IN_A_DAY, program_folder.as_deref()) else {
                continue;
            };
            let mut progress = format!(
                "day {} of {count}, seed {}, {}, after {} s: {}",
                index + 1,
                setting.seed,
                kind_of_day(&diary),
                started.elapsed().as_secs(),
                counts(&[&diary])
            );
            if diary.differences > 0 || count == 1 {
                progress += &format!("\n{diary}");
            }
            println!("{progress}");
            diaries.push(diary);
        }
    };
    let diaries: Vec<_> = std::thread::scope(|scope| {
        let threads = [scope.spawn(play_days), scope.spawn(play_days)];
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });

    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    for diary in &diaries {
        by_kind.entry(kind_of_day(diary)).or_default().push(diary);
    }
    for (kind, diaries) in by_kind {
        println!("  {kind}: {}", counts(&diaries));
    }
    let total = counts(&Vec::from_iter(&diaries));
    println!("{} of {count} days in {} s: {total}", diaries.len(), started.elapsed().as_secs());
    let faulty = diaries.iter().filter(|it| it.differences > 0);
    let seeds = Vec::from_iter(faulty.map(|it| it.setting.seed));
    assert!(seeds.is_empty(), "warm and cold verdicts differ on the days with the seeds {seeds:?}");
}

fn kind_of_day(diary: &Diary) -> String {
    format!("{:?} on {:?} slots", diary.setting.toolchain, diary.setting.slots)
}

fn counts(diaries: &[&Diary]) -> String {
    let sum = |count: fn(&Diary) -> usize| diaries.iter().map(|it| count(it)).sum::<usize>();
    format!(
        "{} runs compared ({} passed, {} failed), {} not compared, {} differences",
        sum(Diary::runs),
        sum(|it| it.passes),
        sum(|it| it.failures),
        sum(|it| it.uncompared),
        sum(|it| it.differences)
    )
}
