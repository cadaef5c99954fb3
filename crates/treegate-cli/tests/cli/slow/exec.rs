//! `exec`: a look at a run's work before it lands.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use rustix::process::Signal;

use super::services::project;
use crate::fixture::{Answer, eventually, is_running, pause, signal};

#[test]
fn it_has_the_work_its_packages_and_its_services_and_lands_nothing() {
    let config =
        "[worktrees]\nsetup = 'mkdir node_modules'\n[[service]]\nname = 'r'\nlike = 'redis'";
    let Some(p) = project(config) else { return };
    let held = p.run(&["--land", "none"], "echo step > a").is("held");
    let before = p.state();
    let script = "cat a; test -d node_modules; redis-cli incr n; echo exec > a; touch $REPO/new || true; exit 7";
    for _ in 0..2 {
        let line = format!("treegate exec {} -- sh -ec '{script}' || echo $?", held.text("/run"));
        assert_eq!(p.sh(&line), "step\n1\n7");
    }
    assert_eq!((p.state(), p.kept(&held, "a").as_str()), (before, "step"));
    p.tg(&["exec", "nothing", "--", "true"]).is("error").says("nothing");
    p.tg(&["exec", "last", "--", "no-such-program"]).exits(127);
}

#[test]
fn it_has_the_work_so_far_of_a_live_run() {
    let Some(p) = project("") else { return };
    let child = p.start_run(&["--name", "live"], &format!("echo so far > a\n{}", pause("worker")));
    p.wait_for("worker.waiting");
    assert_eq!(
        p.sh("treegate exec live -- sh -c 'cat a; touch b/exec'; rm $TMP/worker.waiting"),
        "so far"
    );
    assert_eq!(Answer::of(child).is("landed").column("changes", "path"), "a");
}

#[test]
fn its_ports_are_shown_at_their_own_number_or_at_a_free_one() {
    let Some(p) = project("") else { return };
    p.run(&["--land", "none"], "echo step > a").is("held");
    let [taken, free] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let ports = [&taken, &free].map(|it| it.local_addr().unwrap().port());
    drop(free);
    let serve = format!(
        "busybox httpd -p 127.0.0.1:{}; busybox httpd -f -p {} -r exec-41874",
        ports[0], ports[1]
    );
    let mut child =
        p.command("treegate", &["exec", "last", "--", "sh", "-c", &serve]).spawn().unwrap();

    let mut lines = BufReader::new(child.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    let mut shown = Vec::new();
    while shown.len() < 2 {
        let line = lines.next().unwrap();
        let Some((about, address)) = line.split_once(" is at ") else { continue };
        assert_eq!(p.sh(&format!("curl -fs {address}/a")), "step");
        let port = ports.iter().position(|it| about.ends_with(&format!("port {it}"))).unwrap();
        shown.push((port, address.ends_with(&format!(":{}", ports[port]))));
    }
    shown.sort();
    assert_eq!(shown, [(0, false), (1, true)]);
    signal(&child, Signal::TERM);
    child.wait().unwrap();
    eventually("the server's end", || !is_running("exec-41874"));
}
