//! Writes that inotify does not report, and what the watch on a large checkout spares.

use treegate::{Gate, Land, Step, WorkerOutput};

use crate::fixture::{PLAIN, Project};
use crate::slow::snapshots::project;

/// With a slot of each role in which nothing is left to learn.
fn warm() -> Option<Project> {
    let p = project();
    p.has_bubblewrap().then(|| {
        p.configure(PLAIN);
        p.sh("treegate warm; sleep 0.05; git status; treegate warm");
        p
    })
}

fn step() -> Step {
    Step::new("step").land(Land::None).output(WorkerOutput::Log)
}

#[test]
fn what_another_program_writes_through_a_link_for_a_worker_is_captured() {
    let Some(p) = warm() else { return };
    let write =
        "ln $TMP/home/.cache/treegate/*/work-0/tree/many/3/7 $TMP/link; echo x >> $TMP/link";
    let answer = p.run_during(&["--land", "none"], "touch c", write).is("held");
    assert_eq!(p.kept(&answer, "many/3/7"), "x");
}

#[test]
fn the_users_write_through_a_new_link_is_judged() {
    let Some(p) = warm() else { return };
    let write = "ln many/3/7 $TMP/link; echo x >> $TMP/link";
    p.run_during(&["--gate", "test ! -s many/3/7"], "touch c", write).is("gate_failed");
}

#[test]
fn what_happens_to_idle_slots_reaches_no_step() {
    let Some(p) = warm() else { return };
    let workspace = p.workspace();
    let pristine = "test -z \"$(git status -s)$(cat many/*/*)\"";
    let step = step().gate(Gate::shell("pristine", pristine));
    for meddling in [
        ":",
        "for slot in $TMP/home/.cache/treegate/*/*/tree; do echo x >> $slot/many/3/7; done",
        "for slot in $TMP/home/.cache/treegate/*/*/tree; do (cd $slot/many; mv 3 old; cp -a old 3; rm -r old; echo x >> 3/7); done",
        "for slot in $TMP/home/.cache/treegate/*/*/tree; do ln -f $slot/many/5/7 $TMP/link; echo x >> $TMP/link; done",
        "treegate run --land none --gate true -- sh -c 'echo x >> many/3/7; rm many/4/1'",
        "rm -r $TMP/home/.cache; treegate run --land none --gate true -- sh -c 'echo x >> many/3/7'",
    ] {
        p.sh(&format!("{meddling}; sleep 0.03"));
        let report =
            workspace.execute_command(&step, ["sh", "-ec", &format!("{pristine}; echo x >> a")]);
        assert_eq!(report.unwrap().changes.len(), 1, "{meddling}");
    }
}

#[test]
fn the_watch_spares_a_run_passes_over_the_checkout() {
    let Some(p) = (!crate::fixture::PORTABLE).then(warm).flatten() else { return };
    let local = "stat -f -c %T . | grep -E '^(ext2/ext3|xfs|btrfs|tmpfs|overlayfs)$'";
    if !p.can("a file system that inotify hears", local) {
        return;
    }
    let log = p.sh("treegate -v run --gate true -- touch many/3/new 2>&1");
    let looks = log.lines().filter(|line| line.ends_with("/repo"));
    let counts = looks.filter_map(|line| line.split_once("examined ")?.1.split(' ').next());
    let passes = counts.filter(|count| count.parse::<usize>().unwrap() >= 1000);
    assert_eq!(passes.count(), 2, "{log}");
}

#[test]
fn a_warm_edit_writes_no_more_in_a_large_repository() {
    let written = |files: usize| {
        let p = Project::empty_in("/dev/shm".as_ref());
        p.sh(&format!("git init -q; for n in $(seq {}); do mkdir -p many/$n; (cd many/$n; touch $(seq 500)); done", files / 500));
        let (p, step) = (p.populate(), "treegate run --gate true -- sh -c 'echo x >> a' >&2");
        p.sh(&format!("{step}; sleep 0.05; {step}"));
        // The least of three, since the history is written out now and then.
        let once = || p.sh(&format!("{step}; sed -n 's/wchar: //p' /proc/$$/io")).parse::<usize>();
        (0..3).map(|_| once().unwrap()).min().unwrap()
    };
    if Project::new().can("the kernel's count of writes", "test -r /proc/self/io") {
        // One index of that many files is 1.6 MB, and one manifest 0.4 MB.
        assert!(written(20_000) < written(500) + 200_000);
    }
}
