//! A history, a journal and refs as each release wrote them. `scripts/make-released-fixture` says
//! what is in them.

use crate::fixture::Project;

const RELEASES: [&str; 2] = ["2fbb000", "9d58309"];

fn released(commit: &str) -> Project {
    let p = Project::empty_in(&std::env::temp_dir());
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/slow");
    p.sh(&format!("tar --no-same-owner -xzf '{folder}/released-{commit}.tar.gz'"));
    p
}

fn run_of(p: &Project, step: &str) -> String {
    let log = p.tg(&["log"]).exits(0).json;
    let report = log.as_array().unwrap().iter().find(|report| report["step"] == step).unwrap();
    report["run"].as_str().unwrap().to_owned()
}

#[test]
fn its_half_done_landing_is_finished() {
    for p in RELEASES.map(released) {
        assert_eq!(p.sh("test -e .git/index.lock; cat a b/x"), "cut\nx");
        assert!(p.tg(&["status"]).exits(0).stderr.contains("finished the landing"));
        assert_eq!(
            p.sh("git log -1 --format=%s; git status -s a b; cat a b/x; git fsck --no-dangling"),
            "cut\ncut\ncut"
        );
        p.tg(&["undo", "last"]).is("landed");
    }
}

/// No release had that key.
fn forget_causes(report: &mut serde_json::Value) {
    if let Some(error) = report.get_mut("error").and_then(|it| it.as_object_mut()) {
        error.remove("cause");
    }
}

#[test]
fn every_report_and_event_reads_as_that_release_printed_it() {
    for p in RELEASES.map(released) {
        let printed: Vec<serde_json::Value> =
            serde_json::from_str(&p.read(".git/shown.json")).unwrap();
        assert!(printed.len() >= 9);
        for before in printed {
            let mut now = p.tg(&["show", before["run"].as_str().unwrap()]).exits(0).json;
            forget_causes(&mut now);
            for (key, value) in before.as_object().unwrap() {
                assert_eq!(&now[key], value, "{key} of {}", before["step"]);
            }
        }
    }
}

#[test]
fn its_runs_can_be_continued_committed_and_dropped() {
    for p in RELEASES.map(released) {
        let (failed, held) = (run_of(&p, "failed"), run_of(&p, "held"));
        assert!(p.inbox().contains(&failed) && p.inbox().contains(&held));
        p.tg(&["wait", &failed]).is("gate_failed");
        p.tg(&["continue", &held, "--land", "files", "--", "cp", "held", "copy"]).is("landed");
        p.tg(&["drop", &failed]).exits(0);
        assert!(!p.inbox().contains(&failed) && !p.inbox().contains(&held));
        p.tg(&["commit", &run_of(&p, "files")]).exits(0);
        assert_eq!(p.sh("git log -1 --format=%s; cat copy"), "files\nheld");
    }
}

#[test]
fn what_the_first_release_did_not_record_is_refused_clearly() {
    let p = released("2fbb000");
    p.tg(&["output", "failed"]).exits(1).says("not kept");
    p.tg(&["continue", "held"]).exits(2).says("has no command on record");
}

#[test]
fn its_runs_can_be_diffed_applied_and_undone() {
    for p in RELEASES.map(released) {
        assert!(p.sh(&format!("treegate diff {}", run_of(&p, "failed"))).contains("+failed"));
        p.tg(&["apply", &run_of(&p, "failed"), "--sandbox", "none"])
            .is("gate_failed")
            .says("`false`");
        p.tg(&["apply", &run_of(&p, "held")]).is("landed");
        for step in ["files", "commit", "pipeline"] {
            p.tg(&["undo", &run_of(&p, step)]).is("landed");
        }
        p.tg(&["apply", &run_of(&p, "merge-side"), "--no-gates"]).is("landed");
        assert_eq!(
            p.sh("git log -1 --format=%s HEAD^2; ls | grep -v rest"),
            "side\na\nb\nheld\nmine\nside"
        );
    }
}

#[test]
fn each_run_gets_its_kind() {
    let p = released("9d58309");
    let kind = |run: &str| p.tg(&["show", run]).exits(0).text("/kind").to_owned();
    let steps = ["files", "asked", "timed", "merge-side", "undo-undone", "check", "warm", "cut"];
    assert_eq!(steps.map(kind).join(" "), "run do run merge undo check warm apply");
    let groups = ["tried-1", "rest-good"].map(|step| kind(&group_of(&p, step)));
    assert_eq!(groups, ["best_of", "pipeline"]);
}

fn group_of(p: &Project, step: &str) -> String {
    p.tg(&["show", step]).text("/pipeline").to_owned()
}

#[test]
fn a_command_an_agent_and_a_pipeline_go_on_with_their_options() {
    let p = released("9d58309");
    // A pipeline is resumed only in its own checkout, which was elsewhere when the fixture was made.
    let relocate = "import json, os, sqlite3; db = sqlite3.connect('.git/treegate/history.sqlite')
old = json.load(open('.git/shown.json'))[0]['checkout']
db.execute('UPDATE runs SET record = replace(record, ?, ?)', [old, os.getcwd()]); db.commit()";
    if !p.can("Python with SQLite", &format!("python3 -c \"{relocate}\"")) {
        return;
    }
    crate::agents::define(&p, "echo y >> agent", "");
    assert_eq!(p.tg(&["continue", "timed"]).is("landed").column("gates", "status"), "passed");
    p.tg(&["continue", "asked", "more"]).is("gate_failed");
    p.sh("touch mended");
    p.tg(&["apply", "last"]).is("landed");
    p.tg(&["pipeline", ".git/rest.toml", "--resume", &group_of(&p, "rest-good")]).exits(0);
    assert_eq!(p.sh("cat agent rest-good rest-bad"), "x\ny\nx\nx");
}

const OLD_REFS: &str = "git for-each-ref --format='%(objectname) %(refname)' refs/treegate/";

#[test]
fn its_refs_move_to_the_store_wherever_the_first_command_is_killed() {
    for calls in ["rename,renameat", "link,linkat"] {
        for count in [1, 3, 5, 9, 14] {
            let p = released("9d58309");
            if !p.can("strace", "strace -f -o /dev/null true") {
                return;
            }
            let before = p.sh(OLD_REFS);
            let kill = format!("-e inject={calls}:signal=KILL:when={count}");
            p.sh(&format!("! strace -o /dev/null {kill} treegate log; treegate log"));
            assert_eq!(p.sh(OLD_REFS), "", "{kill}");
            assert_eq!(p.sh(&OLD_REFS.replace("git", "git store")), before, "{kill}");
            p.sh("git reflog expire --expire=now --all; git gc -q --prune=now; git store fsck");
        }
    }
}
