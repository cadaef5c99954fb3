//! What goes to a cluster, what comes back, and what it remembers.

use crate::fixture::{Answer, Project, eventually};
use crate::slow::cluster::{COUNT_AND_WAIT, Relay, Server, endpoint, free_port, remote_gate, runs};

/// What it does has to be put back before a gate can pass.
const UNTIDY_SETUP: &str = "[worktrees]\nsetup = 'echo more >> lines; rm -r b'\n";

#[test]
fn a_warm_run_converts_and_sends_only_what_has_changed() {
    let p = Project::new();
    let Some(server) = Server::cluster(&p, &[]) else { return };
    let relay = Relay::to(server.port);
    p.sh("git config filter.count.smudge 'echo %f >> $TMP/converted; cat'; git config filter.count.clean cat
        echo '*.bin filter=count' > .gitattributes
        for d in $(seq 20); do mkdir d$d; for f in 1 2; do head -c 50000 /dev/urandom > d$d/$f.bin; done; done
        git add -A; git commit -qm files");
    p.configure(&remote_gate(relay.port, "test $(cat d*/*.bin | wc -c) -ge 2000000"));
    p.run(&[], "touch c").is("landed");
    assert!(relay.take_sent() > 2_000_000);
    p.sh("echo more >> d7/1.bin; : > $TMP/converted");
    p.tg(&["check"]).exits(0);
    assert!((50_000..80_000).contains(&relay.take_sent()));
    assert_eq!(p.sh("sort -u $TMP/converted"), "d7/1.bin");
}

#[test]
fn a_file_of_200_mb_goes_there_and_long_output_comes_back_over_lines_that_break() {
    let p = Project::new();
    let Some(server) = Server::cluster(&p, &[]) else { return };
    let relay = Relay::to(server.port);
    p.sh("git config core.compression 0; yes 0123456789abcdef | head -c 200000000 > big");
    p.configure(&remote_gate(relay.port, "seq 1000000; cksum big"));
    relay.cut_at([30_000_000, 3_000_000]);
    let answer = p.tg(&["check"]).exits(0);
    assert!(relay.has_made_its_cuts());
    p.sh(&format!("{{ seq 1000000; cksum big; }} | cmp - {}", answer.text("/gates/0/log")));
}

#[test]
fn a_pass_is_shared_between_clones_only_with_cache() {
    let p = Project::new();
    let Some(server) = Server::cluster(&p, &[]) else { return };
    let gate = remote_gate(server.port, &format!("{COUNT_AND_WAIT}; test ! -e /opt/fail"));
    let check_in_a_clone = || {
        p.sh("rm -rf $TMP/clone; git clone -q . $TMP/clone; cd $TMP/clone; treegate trust");
        (p.tg(&["-C", "$TMP/clone", "check"]).column("gates", "status"), runs(&p))
    };
    p.configure(&format!("{gate}blame = false"));
    assert_eq!(
        [check_in_a_clone(), check_in_a_clone()],
        [("passed".into(), 1), ("passed".into(), 2)]
    );
    p.configure(&format!("{gate}blame = false\ncache = true"));
    // This server remembers failures too, which treegate must not believe.
    p.sh("touch $TMP/shared/fail");
    assert_eq!(check_in_a_clone(), ("failed".into(), 3));
    p.sh("rm $TMP/shared/fail");
    assert_eq!(
        [check_in_a_clone(), check_in_a_clone()],
        [("passed".into(), 4), ("cached".into(), 4)]
    );
    p.sh("echo more >> a; git commit -qam more");
    assert_eq!(check_in_a_clone(), ("passed".into(), 5));
}

#[test]
fn only_the_ignored_files_and_the_variables_that_a_gate_names_are_sent() {
    let mut p = Project::new();
    let Some(server) = Server::cluster(&p, &[]) else { return };
    p.set("MINE", "private-variable");
    p.set("NAMED", "named-variable");
    p.sh("echo private-included > .env; echo private-ignored > other.log; echo named-file > b/data.log
        echo private-history > old; git add old; git commit -qm old
        git rm -q old; echo .env > .worktreeinclude; git add -A; git commit -qm include");
    let gate =
        remote_gate(server.port, "git rev-list --count HEAD; echo $NAMED $MINE; cat b/data.log");
    let all = format!("[sandbox]\npass_env = ['MINE']\n{gate}blame = false\n");
    p.configure(&all);
    let lacking = p.run(&[], "touch c").is("gate_failed");
    assert!(lacking.text("/gates/0/hint").contains("`send`"));
    p.sh("! grep -rqE 'private-|named-' $TMP/store/cas");
    p.configure(&format!("{all}send = ['data.log']\npass_env = ['NAMED']"));
    let answer = p.run(&[], "touch c").is("landed");
    assert_eq!(answer.text("/gates/0/output"), "2\nnamed-variable\nnamed-file\n");
    p.sh("grep -rq named-file $TMP/store/cas; ! grep -rq private- $TMP/store/cas");
}

#[test]
fn a_workers_own_check_does_not_vouch_for_a_sent_file_that_changes_later() {
    let p = Project::new();
    let Some(server) = Server::cluster(&p, &[]) else { return };
    p.configure(&(remote_gate(server.port, "grep good data.log") + "send = ['data.log']"));
    p.write("data.log", "good");
    p.run_during(&[], "touch c; treegate check", "echo bad > data.log").is("gate_failed");
}

#[test]
fn remote_gates_hold_no_local_slot_or_core() {
    let p = Project::new();
    if !crate::slow::cluster::can_run_cluster(&p) {
        return;
    }
    let server = Server::cluster_at(&p, free_port(), 6, &[]);
    let local = "[[gate]]\nname = 'here'\nrun = 'true'\n";
    p.configure(&format!("{local}{}", remote_gate(server.port, COUNT_AND_WAIT)));
    p.sh("touch $TMP/shared/hold");
    let children: Vec<_> = (0..6).map(|n| p.start_run(&[], &format!("touch f{n}"))).collect();
    eventually("six gate runs at once", || runs(&p) == 6);
    p.sh("rm $TMP/shared/hold");
    for answer in children.into_iter().map(Answer::of) {
        assert_eq!(answer.is("landed").column("gates", "sandbox"), "bubblewrap remote");
    }
}

#[test]
fn a_gate_that_a_remote_one_needs_goes_with_it_and_setup_can_be_left_to_the_image() {
    let p = Project::new();
    let Some(server) = Server::cluster(&p, &[]) else { return };
    p.configure(&format!(
        "[worktrees]\nsetup = 'mkdir -p node_modules'\n{}setup = false
[[gate]]\nname = 'build'\nrun = 'touch built.log'
[[gate]]\nname = 'test'\nremote = true\nneeds = ['build']\nrun = 'test -e built.log -a ! -e node_modules'",
        endpoint(server.port)
    ));
    assert_eq!(p.run(&[], "touch c").is("landed").column("gates", "sandbox"), "remote remote");
}

#[test]
fn a_machine_with_only_busybox_runs_gates_and_notices_changes() {
    let p = Project::new();
    if !p.can("a static BusyBox", "! ldd $(command -v busybox) && busybox true") {
        return;
    }
    p.sh("mkdir -p $TMP/usr/bin; cp $(command -v busybox) $TMP/usr/bin; cd $TMP/usr/bin
        for name in $(./busybox --list); do [ -e $name ] || ln -s busybox $name; done");
    let only_busybox = "--runner-arg=--bind-mount=$TMP/usr/bin:/usr/bin";
    let Some(server) = Server::cluster(&p, &[only_busybox]) else { return };
    let gate = remote_gate(server.port, "readlink /bin/sh; touch r.log; . ./script");
    p.configure(&format!(
        "{UNTIDY_SETUP}{gate}blame = false\ntimeout = '3s'\nartifacts = ['*.log']"
    ));
    let answer = p.run(&[], "echo true > script").is("landed");
    assert_eq!(answer.text("/gates/0/output"), "busybox\n");
    assert!(answer.text("/gates/0/artifacts/0").ends_with("r.log"));
    let changed = p.run(&[], "echo 'echo y > b/x' > script").is("gate_failed");
    assert!(changed.text("/gates/0/reason").contains("b/x"));
    let late = p.run(&[], "echo 'sleep 600' > script").is("gate_failed");
    assert_eq!(late.column("gates", "status"), "timed_out");
}

#[test]
fn a_cluster_with_a_shorter_time_limit_than_the_gates_runs_it() {
    let p = Project::new();
    let Some(server) = Server::cluster(&p, &[]).filter(|_| p.can("BuildGrid", "command -v bgd"))
    else {
        return;
    };
    let python = p.sh("echo $(dirname $(command -v bgd))/python");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/slow/time_limit.py");
    let port = free_port();
    let _front =
        Server::start(&p, port, &[&python, script, &port.to_string(), &server.port.to_string()]);
    p.configure(&remote_gate(port, "! grep bad a"));
    p.run(&[], "echo good > a").is("landed");
    p.run(&[], "echo bad > a").is("gate_failed");
}

#[test]
fn a_machine_that_keeps_no_file_times_runs_gates_and_notices_changes() {
    let p = Project::new();
    // To this `find`, no file is newer than another.
    let find = r#"for word; do shift; case $word in -newer | -cnewer) word=-path ;; esac; set -- "$@" "$word"; done
        exec /opt/find "$@""#;
    p.write("../find", &format!("#!/bin/sh\n{find}"));
    p.sh("mkdir -p $TMP/shared $TMP/bin; cp /usr/bin/find $TMP/shared; install $TMP/find $TMP/bin");
    let Some(server) = Server::cluster(&p, &["--runner-arg=--bind-mount=$TMP/bin:/usr/local/sbin"])
    else {
        return;
    };
    let gate =
        "test $(command -v find) = /usr/local/sbin/find; if [ -e c ]; then echo spoiled > b/x; fi";
    p.configure(&format!("{UNTIDY_SETUP}{}blame = false", remote_gate(server.port, gate)));
    p.run(&[], "touch d").is("landed");
    p.run(&[], "touch c").is("gate_failed").says("b/x");
}
