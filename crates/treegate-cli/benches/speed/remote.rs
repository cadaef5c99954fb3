//! Remote gates, on a cluster that shares this machine.

use std::time::Instant;

use crate::cluster::{Relay, Server, can_run_cluster, free_port, remote_gate};
use crate::fixture::{Answer, Project};
use crate::{compare, large_project, shell, time};

/// Each round has another two bad changes.
pub fn sixteen_changes() {
    if !can_run_cluster(&Project::new()) {
        return;
    }
    const GATE: &str = "sleep 10; ! grep -q bad f*";
    let finish = |p: &Project, bad: [usize; 2]| {
        let started = Instant::now();
        let word = |n| if bad.contains(&n) { "bad" } else { "good" };
        let runs: Vec<_> =
            (0..16).map(|n| p.start_run(&[], &format!("echo {} > f{n}", word(n)))).collect();
        for (n, run) in runs.into_iter().enumerate() {
            Answer::of(run).is(if bad.contains(&n) { "gate_failed" } else { "landed" });
        }
        started.elapsed().as_secs_f64()
    };
    let mut places = [[4, 11], [1, 8], [9, 14], [5, 6], [2, 13]].into_iter();
    compare("16 changes, two of them bad, with local gates / on 8 workers", places.len(), || {
        let (here, there, bad) = (Project::new(), Project::new(), places.next().unwrap());
        let server = Server::cluster_at(&there, free_port(), 8, &[]);
        here.configure(&format!("[[gate]]\nname = 'g'\nrun = '{GATE}'"));
        there.configure(&remote_gate(server.port, GATE));
        let times = (finish(&here, bad), finish(&there, bad));
        println!("  with {bad:?} bad: {:.1} s / {:.1} s", times.0, times.1);
        times
    });
}

pub fn one_line() {
    if !can_run_cluster(&Project::new()) {
        return;
    }
    let p = large_project();
    let server = Server::cluster_at(&p, free_port(), 8, &[]);
    let relay = Relay::to(server.port);
    let file = p.sh("git ls-files drivers/net/ethernet/intel/e1000/e1000_param.c a | tail -1");
    let step = |options: &[&str]| {
        let worker = ["--", "sh", "-c", &format!("echo x >> {file}")];
        time(&p, "treegate", &[&["run", "--confine"], options, &worker].concat())
    };
    p.configure(&remote_gate(relay.port, "true"));
    println!(
        "  the first step: {:.1} s, and it sends {} MB",
        step(&[]),
        relay.take_sent() / 1_000_000
    );
    step(&["--local"]);
    shell(&p, "sync");
    let mut most = 0;
    compare(&format!("a warm step on {file} with a remote gate / with a local one"), 11, || {
        let times = (step(&[]), step(&["--local"]));
        most = most.max(relay.take_sent());
        times
    });
    println!("  such a step sends at most {} kB", most.div_ceil(1000));
}
