//! What treegate costs while many detached runs are alive and silent.

use std::time::{Duration, Instant};

use crate::fixture::{Project, eventually};

const RUNS: usize = 100;
const LOGIN: &str =
    r#"{"access_token": "made-up", "refresh_token": "made-up", "expires_at": 9999999999}"#;

pub fn idle() {
    let agent = ["do", "--detach", "go"];
    let command = ["run", "--detach", "--", "sleep", "3600"];
    for (what, config, start, working) in [
        ("confined agents with a login", "", &agent[..], RUNS),
        ("commands", "", &command, RUNS),
        ("commands, 96 of them waiting for a seat", "[pool]\nmax_workers = 4", &command, 4),
    ] {
        let p = Project::new();
        p.configure(config);
        p.write("../home/.mine/login.json", LOGIN);
        p.write(
            "../home/.config/treegate/config.toml",
            "agent = 'mine'\n[agents.mine]\nrun = ['sleep', '3600']\nstate = ['~/.mine']\nlogin = ['login.json']",
        );
        let runs: Vec<_> = (0..RUNS).map(|_| p.tg(start).text("/run").to_owned()).collect();
        eventually("the workers", || {
            p.tg(&["status"]).column("runs", "stage").matches("work").count() == working
        });
        std::thread::sleep(Duration::from_secs(5));
        let before = processor_time(&p);
        let started = Instant::now();
        std::thread::sleep(Duration::from_secs(20));
        let share = (processor_time(&p) - before).as_secs_f64() / started.elapsed().as_secs_f64();
        println!("  {RUNS} silent {what}: {:.1}% of a core", share * 100.0);
        p.sh(&format!("treegate stop {}", runs.join(" ")));
    }
}

/// That of every thread of treegate's processes in the project, as the scheduler has counted it.
fn processor_time(p: &Project) -> Duration {
    let entries = |folder: std::path::PathBuf| {
        folder.read_dir().into_iter().flatten().flatten().map(|it| it.path())
    };
    let home = format!("HOME={}", p.tmp.display());
    let is_own = |process: &std::path::PathBuf| {
        let variables = std::fs::read(process.join("environ")).unwrap_or_default();
        process.join("exe").read_link().is_ok_and(|it| it.ends_with("treegate"))
            && String::from_utf8_lossy(&variables).contains(&home)
    };
    let threads = entries("/proc".into()).filter(is_own).flat_map(|it| entries(it.join("task")));
    let counts = threads.map(|it| std::fs::read_to_string(it.join("schedstat")).unwrap());
    let total = counts.map(|it| it.split(' ').next().unwrap().parse::<u64>().unwrap()).sum();
    assert!(total > 0, "no process was found");
    Duration::from_nanos(total)
}
