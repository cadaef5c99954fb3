//! Runs that go on by themselves: detaching, waiting, stopping, and looking at them meanwhile.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fixture::{Answer, HOLD, Project, eventually, is_running, pause, signal, wait_for_stop};

fn live(p: &Project, run: &str) -> Value {
    let runs = p.tg(&["status"]).json["runs"].take();
    runs.as_array().unwrap().iter().find(|it| it["run"] == run).cloned().unwrap_or_default()
}

#[test]
fn a_detached_run_has_its_base_before_the_command_returns() {
    let p = Project::new();
    let worker = format!("{}; cp a copy", pause("worker"));
    let run = p.sh(&format!("treegate run --detach -- sh -c '{worker}'; echo later > a"));
    p.wait_for("worker.waiting");
    let waited = p.tg(&["wait", &run, "--timeout", "50ms"]).exits(124);
    assert_eq!(waited.text("/outcome"), "running");
    p.tg(&["continue", &run]).exits(1).says("is still running");
    p.sh("rm $TMP/worker.waiting");
    p.tg(&["wait", &run]).is("landed");
    assert_eq!(p.sh("cat a copy"), "later\na");
}

#[test]
fn a_wrong_request_to_detach_fails_at_once() {
    let p = Project::new();
    p.run(&["--detach", "--only", "missing"], "true").exits(2).says("missing");
    p.run(&["--detach", "--branch", "a..b"], "true").exits(2);
    assert_ne!(p.run(&["--detach", "--from", "nowhere"], "true").says("nowhere").code, 0);
    p.write("treegate.toml", "lnad = 'files'");
    p.run(&["--detach"], "true").exits(2).says("lnad");
    assert_eq!(p.tg(&["status"]).json["runs"], json!([]));
}

#[test]
fn wait_exits_as_the_runs_did() {
    let p = Project::new();
    let slow = p.detach(&[], &format!("{}; exit 9", pause("slow")));
    let (good, bad) = (p.detach(&[], "touch c"), p.detach(&["--gate", "false"], "touch d"));
    p.tg(&["wait", &good]).is("landed");
    let first = p.tg(&["wait", "--any", &slow, &bad]).exits(4);
    assert_eq!([first.text("/0/run"), first.text("/1/outcome")], [&*bad, "running"]);
    p.tg(&["wait", &bad, &slow, "--timeout", "50ms"]).exits(124);
    p.wait_for("slow.waiting");
    p.sh("rm $TMP/slow.waiting");
    p.tg(&["wait", &good, &slow, &bad]).exits(3);
    assert_eq!(p.tg(&["wait", &good, &bad, &slow]).exits(4).text("/2/outcome"), "worker_failed");
}

/// Has `end` end a run in each stage in which one can last, and checks what is left.
fn end_in_each_stage(end: impl Fn(&Project, &std::process::Child, &str)) {
    for (number, stage) in ["wait", "setup", "work", "fix", "queue", "gate"].into_iter().enumerate()
    {
        let (p, mark) = (Project::new(), format!("{}.{number}", 600_000 + std::process::id()));
        let hang = |at: &str| format!("if [ -e $TMP/in-{at} ]; then sleep {mark}; fi");
        p.configure(&format!(
            "{HOLD}[[gate]]\nname = 'test'\nrun = '{}'\n[[fixer]]\nname = 'tidy'\nrun = '{}'
            [worktrees]\nsetup = '{}'\n[pool]\nmax_workers = 1",
            hang("gate"),
            hang("fix"),
            hang("setup"),
        ));
        let ahead = match stage {
            "wait" => Some(format!("touch first; {}", pause("gate"))),
            "queue" => Some("touch first $TMP/hold".to_owned()),
            _ => None,
        };
        let ahead = ahead.map(|worker| p.detach(&[], &worker));
        ahead.iter().for_each(|_| p.wait_for("gate.waiting"));
        p.sh(&format!("touch $TMP/in-{stage}"));
        p.write("../worker", &p.expand(&format!("echo work > c; {}", hang("work"))));
        let child = p.start_run(&["--name", "it"], ". $TMP/worker");
        eventually(stage, || p.tg(&["show", "it"]).code == 0);
        let run = p.tg(&["show", "it"]).text("/run").to_owned();
        eventually(stage, || match stage {
            "wait" => live(&p, &run)["stage"] == "wait",
            "queue" => live(&p, &run)["queue_position"] == 2,
            _ => is_running(&format!("sleep\0{mark}")),
        });
        let waiter = p.start(&["wait", &run]);
        end(&p, &child, &run);
        let ended = Answer::of(waiter).is("interrupted");
        Answer::of(child);
        eventually("its processes to end", || !is_running(&mark));
        assert!(!p.has("c"), "{stage}");
        if !["wait", "setup"].contains(&stage) {
            assert_eq!(p.kept(&ended, "c"), "work", "{stage}");
        }
        p.sh(&format!("rm -f $TMP/in-{stage} $TMP/gate.waiting"));
        ahead.iter().for_each(|run| drop(p.tg(&["wait", run]).is("landed")));
        p.tg(&["continue", &run]).is("landed");
    }
}

#[test]
fn stop_ends_a_run_in_any_stage_and_keeps_its_work() {
    end_in_each_stage(|p, _, run| {
        for _again in 0..2 {
            assert_eq!(p.tg(&["stop", run]).exits(0).text("/outcome"), "interrupted");
        }
    });
}

#[test]
fn a_run_that_is_killed_in_any_stage_never_makes_wait_hang() {
    end_in_each_stage(|_, child, _| signal(child, Signal::KILL));
}

#[test]
fn stop_wakes_a_suspended_run() {
    let p = Project::new();
    let child = p.start_run(&[], &format!("echo work > c; {}", pause("worker")));
    p.wait_for("worker.waiting");
    signal(&child, Signal::STOP);
    wait_for_stop(&child);
    p.tg(&["stop", "last"]).exits(0);
    assert_eq!(p.kept(&Answer::of(child).is("interrupted"), "c"), "work");
}

#[test]
fn thirty_two_detached_runs_lose_nothing() {
    let p = Project::new();
    p.sh("for n in $(seq 32); do
            treegate run --detach --gate true -- sh -c \"echo $n > out$n\" >> $TMP/runs &
            echo $n >> mine
        done; wait; treegate wait $(cat $TMP/runs)");
    assert_eq!(p.sh("sort -u $TMP/runs | wc -l"), "32");
    assert_eq!(p.sh("cat out* | sort -n"), p.sh("seq 32"));
    assert_eq!(p.sh("cat mine"), p.sh("seq 32"));
}

#[test]
fn surplus_workers_take_their_turns_in_order() {
    let p = Project::new();
    p.configure("[pool]\nmax_workers = 1");
    let mut runs = vec![p.detach(&[], &pause("worker"))];
    p.wait_for("worker.waiting");
    for number in 1..=3 {
        let worker = format!("mkdir $TMP/alone; echo {number} >> $TMP/order; rmdir $TMP/alone");
        runs.push(p.detach(&[], &worker));
        eventually("the wait", || live(&p, &runs[number])["stage"] == "wait");
    }
    p.sh(&format!(
        "test ! -e $TMP/order; rm $TMP/worker.waiting; treegate wait {}",
        runs.join(" ")
    ));
    assert_eq!(p.sh("cat $TMP/order"), "1\n2\n3");
}

#[test]
fn a_detached_pipeline_can_be_stopped_and_resumed() {
    let p = Project::new();
    let second = p.expand(&format!("test -e $TMP/again || {{ {}; }}; touch d", pause("worker")));
    p.write(
        "../steps.toml",
        &format!(
            "[[step]]\nid = 'one'\nrun = 'touch c'\n[[step]]\nid = 'two'\nneeds = ['one']\nrun = '{second}'"
        ),
    );
    let id = p.sh("treegate pipeline --detach $TMP/steps.toml");
    p.wait_for("worker.waiting");
    p.tg(&["wait", &id, "--timeout", "50ms"]).exits(124);
    p.tg(&["stop", &id]).exits(0);
    assert_eq!(p.tg(&["wait", &id]).exits(130).column("steps", "outcome"), "landed interrupted");
    let again = p
        .sh(&format!("touch $TMP/again; treegate pipeline --detach $TMP/steps.toml --resume {id}"));
    p.tg(&["wait", &again]).is("landed");
    assert!(p.has("d"));
    p.tg(&["pipeline", "--detach", "missing.toml"]).exits(2);
}

#[test]
fn notify_needs_trust_and_hears_of_each_run_once() {
    let p = Project::new();
    p.write("treegate.toml", &p.expand("notify = 'cat >> $TMP/heard'"));
    p.run(&[], "touch c").exits(1).says("notify");
    p.sh("treegate trust");
    p.run(&[], "touch c").is("landed");
    p.run(&["--gate", "false"], "touch d").is("gate_failed");
    let child = p.start_run(&[], &pause("worker"));
    p.wait_for("worker.waiting");
    signal(&child, Signal::KILL);
    Answer::of(child);
    p.tg(&["wait", "last"]).is("interrupted");
    let outcome = |line| serde_json::from_str::<Value>(line).unwrap()["outcome"].take();
    let heard = p.read("../heard");
    assert_eq!(
        Vec::from_iter(heard.lines().map(outcome)),
        ["landed", "gate_failed", "interrupted"]
    );

    p.configure("notify = 'exit 7'");
    assert!(p.run(&[], "touch e").is("landed").text("/warnings/0").contains("notify"));
}

#[test]
fn output_is_there_while_the_run_goes_on_and_afterwards() {
    let p = Project::new();
    p.configure(&format!(
        "[sandbox]\nbackend = 'none'\n[[gate]]\nname = 'test'\nrun = 'echo testing; {}'",
        pause("gate")
    ));
    let run = p.detach(&[], &format!("echo one; {}; echo two >&2; touch c", pause("worker")));
    p.wait_for("worker.waiting");
    let follower = p.command("treegate", &["output", "--follow", &run]).spawn().unwrap();
    eventually("the output", || p.sh(&format!("treegate output {run}")) == "one");
    assert_eq!(live(&p, &run)["last_line"], "one");
    p.sh("rm $TMP/worker.waiting");
    p.wait_for("gate.waiting");
    eventually("the gate's", || p.sh("treegate output last --gate test") == "testing");
    assert_eq!(live(&p, &run)["last_line"], "testing");
    p.sh("rm $TMP/gate.waiting");
    assert_eq!(follower.wait_with_output().unwrap().stdout, b"one\ntwo\n");
    assert_eq!(p.tg(&["output", &run, "--gate", "test"]).text("/output"), "testing\n");
    p.tg(&["output", &run, "--gate", "tset"]).exits(2).says("`test`");
}

#[test]
fn a_long_log_keeps_its_head_and_its_tail() {
    let p = Project::new();
    // The output reaches its reader whole.
    assert_eq!(p.sh("treegate run -- seq 6000000 | grep -c '^[0-9]*$'"), "6000000");
    p.sh("treegate output last > $TMP/kept; test $(wc -c < $TMP/kept) -lt 33600000");
    assert_eq!(
        p.sh("head -1 $TMP/kept; grep -c 'bytes omitted' $TMP/kept; tail -1 $TMP/kept"),
        "1\n1\n6000000"
    );
}

#[test]
fn diff_shows_a_live_runs_work_and_does_not_disturb_it() {
    for options in [&[][..], &["--confine"]] {
        let p = Project::new();
        if !options.is_empty() && !p.has_layers() {
            continue;
        }
        p.configure("[sandbox]\nworker_writable = ['$TMP/signs']");
        p.sh("mkdir $TMP/signs");
        let state = "git status -s; cksum < $(git rev-parse --git-path index)";
        let worker = format!(
            "echo new > c; echo more >> a; git add a; rm -r b; echo no > x.log; before=$({state})
            {}; test \"$before\" = \"$({state})\"",
            pause("signs/worker")
        );
        let run = p.detach(options, &worker);
        p.wait_for("signs/worker.waiting");
        let so_far = p.tg(&["diff", &run]).exits(0);
        assert_eq!(so_far.column("changes", "path"), "a b/x c");
        assert_eq!(live(&p, &run)["changes"].as_array().unwrap().len(), 3);
        assert!(!p.sh(&format!("treegate diff {run} -- c")).contains("+more"));
        p.sh("rm $TMP/signs/worker.waiting");
        p.tg(&["wait", &run]).is("landed");
        assert_eq!(p.tg(&["diff", &run]).text("/patch"), so_far.text("/patch"));
    }
}

#[test]
fn status_warns_when_two_hands_change_one_file() {
    let p = Project::new();
    p.sh("echo before >> b/x");
    let one = p.detach(&[], &format!("echo 1 | tee -a a b/x lines; {}", pause("one")));
    p.wait_for("one.waiting");
    assert_eq!(p.tg(&["status"]).json["overlaps"], json!([]));
    let two = p.detach(&[], &format!("echo 2 | tee -a a c; {}", pause("two")));
    p.wait_for("two.waiting");
    p.sh("echo mine >> lines");
    assert_eq!(
        p.tg(&["status"]).json["overlaps"],
        json!([
            {"path": "a", "runs": [one, two], "in_checkout": false},
            {"path": "lines", "runs": [one], "in_checkout": true},
        ])
    );
    assert!(p.sh("treegate status").contains(&format!("runs {one}, {two} are changing a")));
    p.sh(&format!("treegate stop {one}; treegate stop {two}"));
}
