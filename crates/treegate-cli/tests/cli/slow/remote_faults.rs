//! A cluster that is down, slow or wrong gives an error, and never a verdict.

use rustix::process::{Pid, Signal, kill_process};

use crate::fixture::{Answer, Project, eventually};
use crate::slow::cluster::{
    COUNT_AND_WAIT, Relay, Server, can_run_cluster, free_port, remote_gate, runs,
};

/// Starts a run, and waits until its gate has begun. That goes on until `$TMP/shared/hold` is removed.
fn held_run(p: &Project, port: u16) -> std::process::Child {
    p.configure(&remote_gate(port, COUNT_AND_WAIT));
    p.sh("touch $TMP/shared/hold");
    let child = p.start_run(&[], "echo work > c");
    eventually("the gate", || runs(p) == 1);
    child
}

#[track_caller]
fn is_the_clusters_fault(p: &Project, answer: Answer, port: u16) -> Answer {
    let answer = answer.is("error").says(&format!("grpc://127.0.0.1:{port}"));
    assert!(!answer.column("gates", "status").contains("ed"), "{:#}", answer.json);
    assert_eq!((p.has("c"), p.kept(&answer, "c")), (false, "work".into()));
    answer
}

fn signal_all(server: &Server, name: &str, signal: Signal) {
    let ids = server.processes(name);
    assert!(!ids.is_empty(), "there is no {name}");
    ids.into_iter().for_each(|id| _ = kill_process(Pid::from_raw(id).unwrap(), signal));
}

#[test]
fn with_the_cluster_down_the_work_is_kept_and_runs_here_only_if_asked() {
    let (p, port) = (Project::new(), free_port());
    p.configure(&format!("[sandbox]\nbackend = 'none'\n{}", remote_gate(port, "touch $TMP/ran")));
    let answer = p.run(&["--retries", "2"], "echo work > c; echo >> $TMP/attempts");
    let answer = is_the_clusters_fault(&p, answer, port);
    assert_eq!(answer.text("/error/kind"), "remote_unavailable");
    assert_eq!(p.sh("test ! -e $TMP/ran; wc -l < $TMP/attempts"), "1");
    assert!(p.sh("treegate show last").contains("apply --local"));
    assert!(p.sh("treegate doctor || true").contains("is not available"));
    assert_eq!(p.tg(&["apply", "--local", "last"]).is("landed").text("/sandbox"), "none");
    p.sh("test -e $TMP/ran");
}

#[test]
fn a_server_that_cannot_do_the_job_is_named_with_the_reason() {
    let p = Project::new();
    if !can_run_cluster(&p) {
        return;
    }
    let refuses = |server: Server, reason: &str| {
        p.configure(&remote_gate(server.port, "true"));
        is_the_clusters_fault(&p, p.run(&[], "echo work > c"), server.port).says(reason);
    };
    let port = free_port();
    let only_a_store = ["buildbox-casd", &format!("--bind=127.0.0.1:{port}"), "$TMP/cache"];
    refuses(Server::start(&p, port, &only_a_store), "runs no commands");
    refuses(Server::cluster_at(&p, free_port(), 1, &["--digest-function=SHA512"]), "SHA-256");
    p.sh("touch $TMP/empty");
    let lacking = "--runner-arg=--bind-mount=$TMP/empty:/usr/bin/timeout";
    refuses(Server::cluster_at(&p, free_port(), 1, &[lacking]), "no program called timeout");
}

#[test]
fn stop_ends_the_gate_on_the_cluster() {
    let p = Project::new();
    let Some(server) = Server::cluster(&p, &[]) else { return };
    let child = held_run(&p, server.port);
    assert_eq!(server.processes("timeout").len(), 1);
    p.tg(&["stop", "last"]).exits(0);
    assert_eq!(p.kept(&Answer::of(child).is("interrupted"), "c"), "work");
    eventually("the gate's end", || server.processes("timeout").is_empty());
}

#[test]
fn a_runner_that_is_killed_is_not_a_failure_of_the_change() {
    for victim in ["buildbox-run", "bwrap"] {
        let p = Project::new();
        let Some(server) = Server::cluster(&p, &[]) else { return };
        let child = held_run(&p, server.port);
        signal_all(&server, victim, Signal::KILL);
        is_the_clusters_fault(&p, Answer::of(child), server.port);
        p.sh("rm $TMP/shared/hold");
        p.tg(&["apply", "last"]).is("landed");
    }
}

#[test]
fn after_a_broken_stream_the_same_execution_is_waited_for() {
    let p = Project::new();
    let Some(server) = Server::cluster(&p, &[]) else { return };
    let relay = Relay::to(server.port);
    let child = held_run(&p, relay.port);
    relay.take_sent();
    relay.cut();
    eventually("a new connection", || relay.take_sent() > 0);
    p.sh("sleep 0.5; rm $TMP/shared/hold");
    Answer::of(child).is("landed");
    assert_eq!(runs(&p), 1);
}

#[test]
fn a_gate_runs_again_on_a_server_that_has_restarted_with_an_empty_store() {
    let p = Project::new();
    let Some(server) = Server::cluster(&p, &[]) else { return };
    let (child, port) = (held_run(&p, server.port), server.port);
    drop(server);
    p.sh("mv $TMP/store $TMP/old; rm $TMP/shared/hold");
    let _server = Server::cluster_at(&p, port, 2, &[]);
    Answer::of(child).is("landed");
    assert_eq!(runs(&p), 2);
}

#[test]
fn a_server_that_stops_answering_is_given_up() {
    let p = Project::new();
    let Some(server) = Server::cluster(&p, &[]) else { return };
    let child = held_run(&p, server.port);
    signal_all(&server, "buildbox-casd", Signal::STOP);
    is_the_clusters_fault(&p, Answer::of(child), server.port).says("no answer");
}

#[test]
fn a_file_that_the_cluster_has_thrown_away_is_sent_again() {
    let p = Project::new();
    let Some(server) = Server::cluster(&p, &[]) else { return };
    let evict =
        "sum=$(sha256sum < b/x); rm $TMP/store/cas/objects/$(echo ${sum%% *} | sed 's,..,&/,')";
    p.configure(&remote_gate(server.port, "grep x b/x"));
    p.run(&[], "touch c").is("landed");
    p.sh(evict);
    assert_eq!(p.run(&[], "touch d").is("landed").text("/gates/0/output"), "x\n");
}

#[test]
fn a_damaged_list_of_digests_is_made_again() {
    let p = Project::new();
    let Some(server) = Server::cluster(&p, &[]) else { return };
    p.configure(&remote_gate(server.port, "grep x b/x"));
    p.run(&[], "touch c").is("landed");
    p.sh("cd .git/treegate/remote; test -s digests-1.sqlite; seq 9999 > digests-1.sqlite");
    p.run(&[], "touch d").is("landed");
}
