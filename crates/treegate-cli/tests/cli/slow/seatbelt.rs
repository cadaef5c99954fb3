//! Gates, the fence and confined workers under Seatbelt. On Linux, `sandbox_exec.py` stands in for it.

use std::net::TcpListener;

use crate::agents::define;
use crate::fixture::Project;

/// Makes Seatbelt the only backend that can fence. Returns `false` if the test is skipped.
pub fn use_seatbelt(p: &mut Project) -> bool {
    if cfg!(target_os = "macos") {
        return true;
    } else if !(p.has_bubblewrap() && p.can("Python", "/usr/bin/python3 -V")) {
        return false;
    }
    let stand_in = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/slow/sandbox_exec.py");
    p.sh(&format!(
        "mkdir $TMP/mac; cp {stand_in} $TMP/mac/sandbox-exec; ln -s /bin/false $TMP/mac/bwrap"
    ));
    p.set("PATH", &p.sh("echo $TMP/mac:$PATH"));
    true
}

/// Its path would end a string in a profile, and allow everything.
fn project(more: &str) -> Option<Project> {
    let mut p = Project::new();
    let odd = p.tmp.join("x\")) (allow default) ;é");
    p.sh("mkdir ~/.ssh $TMP/outside; echo key > ~/.ssh/id; echo mine > .env");
    p.set("XDG_CACHE_HOME", odd.to_str().unwrap());
    p.configure(&format!("[sandbox]\nbackend = 'seatbelt'\n{more}"));
    use_seatbelt(&mut p).then_some(p)
}

#[test]
fn a_gate_writes_only_in_its_slot_and_reaches_no_secret_and_no_port() {
    let Some(p) = project("") else { return };
    let own = "grep more a && git status && touch new \"$TMPDIR/x\" \"$XDG_CACHE_HOME/x\"";
    assert_eq!(p.run(&["--gate", own], "echo more >> a").is("landed").text("/sandbox"), "seatbelt");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect =
        format!("bash -c ': < /dev/tcp/127.0.0.1/{}'", listener.local_addr().unwrap().port());
    for line in [
        "touch $REPO/x",
        "touch $TMP/outside/x",
        "grep key ~/.ssh/id",
        "grep mine $REPO/.env",
        &connect,
    ] {
        p.tg(&["check", "--gate", line]).is("gate_failed");
        p.tg(&["check", "--gate", line, "--sandbox", "none"]).exits(0);
    }
    p.configure(&format!(
        "{}[[gate]]\nname = 'g'\nnetwork = 'host'\nrun = \"{connect}\"",
        p.read("treegate.toml")
    ));
    p.tg(&["check"]).exits(0);
}

#[test]
fn the_fence_keeps_a_worker_and_setup_out_of_the_checkout() {
    let setup = "mkdir -p node_modules; pwd -P > node_modules/place; ! touch $REPO/intruder";
    let Some(p) = project(&format!("[worktrees]\nsetup = '{setup}'")) else { return };
    let worker = "if touch $REPO/intruder || git config x.y z; then exit 1; fi
        touch $TMP/outside/free; test -s node_modules/place; echo more >> a; git commit -qam work";
    p.run(&["--gate", "test -s node_modules/place"], worker).is("landed");
    p.sh("test -e \"$(treegate path $(treegate new side > /dev/null; echo side))/node_modules/place\"");
    assert!(!p.has("intruder") && p.has("../outside/free"));
}

#[test]
fn a_confined_worker_works_at_its_slots_own_path() {
    let Some(p) = project("[[gate]]\nname = 'g'\nrun = 'grep more a'") else { return };
    let worker =
        "if touch $TMP/outside/x || grep key ~/.ssh/id || grep mine $REPO/.env; then exit 1; fi
        test \"$(pwd -P)\" = \"$TREEGATE_WORKTREE\"; touch \"$TMPDIR/x\"
        echo more >> a; git commit -qam work; treegate check";
    assert_eq!(p.run(&["--confine"], worker).is("landed").json["confined"], true);
}

#[test]
fn a_confined_agent_is_told_where_its_stand_in_is() {
    let Some(p) = project("") else { return };
    let script =
        "cat \"$MINE/settings\" \"$MINE/plugins/one\" > seen; echo bad > \"$MINE/settings\"
        echo bad > \"$MINE/plugins/one\"; echo bad > ~/.mine/settings; echo new > \"$MINE/token\"";
    define(&p, script, "state = ['~/.mine']\nlogin = ['token']\nconfined.env.MINE = '{state}'");
    p.sh("mkdir -p ~/.mine/plugins; cd ~/.mine; echo s > settings; echo p > plugins/one; echo old > token");
    assert_eq!(p.tg(&["do", "go"]).is("landed").json["confined"], true);
    assert_eq!(p.sh("cat seen; cd ~/.mine; cat settings plugins/one token"), "s\np\ns\np\nnew");

    define(&p, "touch c", "state = ['~/.mine']\nlogin = ['absent']");
    let answer = p.tg(&["do", "go"]).is("landed");
    assert!(answer.json["confined"] != true && answer.text("/warnings/0").contains("Keychain"));
}
