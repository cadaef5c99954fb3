//! `treegate check` inside a worker.

use crate::fixture::{Project, is_running};

const GATE: &str = "protect = ['lines']\n[[gate]]\nname = 'good'\nwritable = ['$TMP/count']
run = 'echo >> $TMP/count/runs; echo SAW $(cat new); grep -q good new'\nblame = false\n";

fn gate_runs(p: &Project) -> usize {
    p.sh("cat $TMP/count/runs | wc -l; rm $TMP/count/runs").trim().parse().unwrap()
}

#[test]
fn a_worker_gets_the_verdict_and_an_unchanged_tree_is_not_gated_again() {
    for option in ["--no-fence", "--no-confine", "--confine"] {
        let p = Project::new();
        if !p.has_bubblewrap() {
            return;
        }
        p.configure(GATE);
        let worker = "treegate check || echo baseline $?
            echo bad > new; treegate check || echo failed $?
            echo good > new; echo x >> lines; treegate check || echo rejected $?
            git checkout -q lines; cd b; treegate --json check";
        let answer = p.run(&[option], worker).is("landed");
        for words in ["baseline 4", "│ SAW bad", "failed 4", "rejected 6", "\"status\": \"passed\""]
        {
            assert!(answer.stderr.contains(words), "{option}: no {words} in {}", answer.stderr);
        }
        assert_eq!((gate_runs(&p), answer.column("gates", "status")), (3, "passed".into()));
        assert_eq!(p.sh("treegate output last --gate good"), "SAW good");
        assert_eq!(p.tg(&["log"]).json.as_array().unwrap().len(), 1);

        p.run(&[option], "echo bad > new; treegate check || true").is("gate_failed");
        assert_eq!(gate_runs(&p), 1);
        p.run(&[option], "echo good again > new; treegate check; echo bad > new").is("gate_failed");
        assert_eq!(gate_runs(&p), 2);
    }
}

#[test]
fn a_pass_does_not_outlast_a_change_to_the_tip() {
    let p = Project::new();
    let options = ["--gate", "! grep -q user a"];
    p.run_during(&options, "echo x > new; treegate check", "echo user > a").is("gate_failed");
}

#[test]
fn fixers_run_first_as_they_will_at_the_end() {
    let p = Project::new();
    p.configure(&format!("{GATE}[[fixer]]\nname = 'mend'\nrun = 'sed -i s/bad/good/ new'"));
    p.run(&[], "echo bad > new; treegate check; grep bad new").is("landed");
    assert_eq!((gate_runs(&p), p.read("new")), (1, "good\n".into()));
}

#[test]
fn it_gives_a_worker_no_other_power() {
    let p = Project::new();
    if !p.has_bubblewrap() {
        return;
    }
    p.configure(GATE);
    p.sh("mkdir ~/victim");
    assert!(
        p.run(&[], "treegate check --gate true")
            .is("worker_failed")
            .stderr
            .contains("takes no options")
    );
    p.run(&["--confine"], "treegate check --keep-going").is("worker_failed");
    let elsewhere = "git worktree add -q --detach inner; cd inner; treegate check || s=$?; cd ..; rm -rf inner; exit $s";
    assert!(
        p.run(&["--confine"], elsewhere).is("worker_failed").stderr.contains("a further worktree")
    );
    // Neither a made-up answer nor a link in the folder's place has any effect.
    let worker = "echo bad > new; d=$TREEGATE_CHECK; mv $d $d.old; ln -s ~/victim $d
        echo '{\"outcome\": \"unchanged\"}' > $d.old/y.answer; touch $d.old/x.check
        until [ -e $d.old/x.answer ]; do sleep 0.02; done";
    p.run(&["--confine"], worker).is("gate_failed");
    assert_eq!(p.sh("ls ~/victim"), "");
}

#[test]
fn a_check_ends_with_its_worker() {
    let p = Project::new();
    let gate = "if [ -e slow ]; then touch $TMP/began; sleep 600; fi # $TMP/mark";
    let worker =
        "touch slow; treegate check & until [ -e $TMP/began ]; do sleep 0.02; done; mv slow fast";
    p.run(&["--sandbox", "none", "--gate", gate], worker).is("landed");
    assert!(!is_running(&p.expand("$TMP/mark")));
}
