//! A history, a journal and refs as version 0.1.0 wrote them. `scripts/make-released-fixture` says
//! what is in them.

use crate::fixture::Project;

fn released() -> Project {
    let p = Project::empty_in(&std::env::temp_dir());
    p.sh(concat!(
        "tar --no-same-owner -xzf '",
        env!("CARGO_MANIFEST_DIR"),
        "/tests/cli/released-0.1.0.tar.gz'"
    ));
    p
}

fn run_of(p: &Project, step: &str) -> String {
    let log = p.tg(&["log"]).exits(0).json;
    let report = log.as_array().unwrap().iter().find(|report| report["step"] == step).unwrap();
    report["run"].as_str().unwrap().to_owned()
}

#[test]
fn its_half_done_landing_is_finished() {
    let p = released();
    assert_eq!(p.sh("test -e .git/index.lock; cat a b/x"), "cut\nx");
    assert!(p.tg(&["status"]).exits(0).stderr.contains("finished the landing"));
    assert_eq!(
        p.sh("git log -1 --format=%s; git status -s a b; cat a b/x; git fsck --no-dangling"),
        "cut\ncut\ncut"
    );
    p.tg(&["undo", "last"]).is("landed");
}

#[test]
fn every_report_and_event_reads_as_that_version_printed_it() {
    let p = released();
    let printed: Vec<serde_json::Value> = serde_json::from_str(&p.read(".git/shown.json")).unwrap();
    assert_eq!(printed.len(), 9);
    for before in printed {
        let now = p.tg(&["show", before["run"].as_str().unwrap()]).exits(0).json;
        for (key, value) in before.as_object().unwrap() {
            assert_eq!(&now[key], value, "{key} of {}", before["step"]);
        }
    }
}

#[test]
fn its_runs_can_be_continued_committed_and_dropped() {
    let p = released();
    let (failed, held) = (run_of(&p, "failed"), run_of(&p, "held"));
    assert!(p.inbox().contains(&failed) && p.inbox().contains(&held));
    p.tg(&["wait", &failed]).is("gate_failed");
    p.tg(&["output", &failed]).exits(1).says("not kept");
    p.tg(&["continue", &held]).exits(2).says("has no command on record");
    p.tg(&["continue", &held, "--land", "files", "--", "cp", "held", "copy"]).is("landed");
    p.tg(&["drop", &failed]).exits(0);
    assert!(!p.inbox().contains(&failed) && !p.inbox().contains(&held));
    p.tg(&["commit", &run_of(&p, "files")]).exits(0);
    assert_eq!(p.sh("git log -1 --format=%s; cat copy"), "files\nheld");
}

#[test]
fn its_runs_can_be_diffed_applied_and_undone() {
    let p = released();
    assert!(p.sh(&format!("treegate diff {}", run_of(&p, "failed"))).contains("+failed"));
    p.tg(&["apply", &run_of(&p, "failed"), "--sandbox", "none"]).is("gate_failed").says("`false`");
    p.tg(&["apply", &run_of(&p, "held")]).is("landed");
    for step in ["files", "commit", "pipeline"] {
        p.tg(&["undo", &run_of(&p, step)]).is("landed");
    }
    p.tg(&["apply", &run_of(&p, "merge-side"), "--no-gates"]).is("landed");
    assert_eq!(p.sh("git log -1 --format=%s HEAD^2; ls"), "side\na\nb\nheld\nmine\nside");
}
