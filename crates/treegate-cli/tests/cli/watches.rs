//! What the watch on a large slot spares, and what it must not miss.

use treegate::{Backend, Error, Gate, Land, Step, WorkerOutput};

use crate::fixture::{PLAIN, Project};
use crate::snapshots::project;

/// Each appends to `many/3/7` without an event in its folder.
const UNHEARD: &[&str] = &[
    "ln many/3/7 x; echo x >> x",
    "ln many/3/7 x; echo x >> x; rm x",
    "ln many/3/7 x; echo x >> x; mv x b/y; rm b/y",
    "ln many/3/7 x; echo x >> x; cp a y; mv y x",
    "ln many/3/7 x; echo x >> x; mv x y; mv y z; cp a y; mv y z",
    "cp a y; ln -f many/3/7 a; echo x >> a; mv y a",
    "mkdir new; ln many/3/7 new/x; echo x >> new/x; rm -r new",
    "mv .git y; ln many/3/7 .git; echo x >> .git",
];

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
fn a_workers_write_through_a_link_is_captured() {
    let Some(p) = warm() else { return };
    let outside = "ln many/3/7 $TMP/x; echo x >> $TMP/x; rm $TMP/x";
    let cases = UNHEARD.iter().map(|script| (&[][..], *script));
    for (options, script) in cases.chain([(&["--no-fence"][..], outside)]) {
        // A folder that was written a moment ago is examined anyway.
        p.sh("treegate warm; sleep 0.03");
        let answer = p.run(&[options, &["--land", "none"]].concat(), script).is("held");
        assert_eq!(p.kept(&answer, "many/3/7"), "x", "{script}");
    }
    // What makes the watch enough for a fenced worker.
    p.run(&[], "ln many/3/7 $TMP/x").is("worker_failed");
}

#[test]
fn a_closures_write_through_a_link_is_captured() {
    let Some(p) = warm() else { return };
    let workspace = p.workspace();
    workspace.warm(1, &step()).unwrap();
    p.sh("sleep 0.03");
    let report = workspace.execute_step(&step(), |context| {
        std::fs::hard_link(context.worktree_path().join("many/3/7"), p.tmp.join("x"))?;
        std::fs::write(p.tmp.join("x"), "x")?;
        Ok(().into())
    });
    assert_eq!(report.unwrap().changes[0].path.to_str(), Some("many/3/7"));
}

#[test]
fn a_gates_write_through_a_link_fails_it() {
    let Some(p) = warm() else { return };
    let workspace = p.workspace();
    let check = |script: &str, backend| {
        workspace.check(&step().sandbox(backend).gate(Gate::shell("gate", p.expand(script))))
    };
    let fails = |script, backend| match check(script, backend) {
        Err(Error::GateFailed { reason, .. }) => assert!(reason.contains("many/3/7"), "{reason}"),
        other => panic!("{script}: {other:?}"),
    };
    // A gate's `.git` is a mount of its own.
    check("! mv .git y && ! ln many/3/7 .git/x", Backend::Bubblewrap).unwrap();
    for script in UNHEARD.iter().filter(|script| !script.contains(".git")) {
        fails(script, Backend::Bubblewrap);
        p.sh("sleep 0.03");
        check("test ! -s many/3/7", Backend::Bubblewrap).unwrap();
    }
    fails("ln many/3/7 $TMP/x; echo x >> $TMP/x; rm $TMP/x", Backend::None);
    // A kept folder is not watched.
    check("mkdir target", Backend::Bubblewrap).unwrap();
    fails("ln many/3/7 target/x; echo x >> target/x; rm target/x", Backend::Bubblewrap);
}

#[test]
fn what_happens_to_idle_slots_reaches_no_step() {
    let Some(p) = warm() else { return };
    let (workspace, pristine) = (p.workspace(), "test -z \"$(git status -s)$(cat many/*/*)\"");
    let step = step().gate(Gate::shell("pristine", pristine));
    for meddling in [
        ":",
        "for slot in $TMP/home/.cache/treegate/*/*/tree; do echo x >> $slot/many/3/7; done",
        "for slot in $TMP/home/.cache/treegate/*/*/tree; do (cd $slot/many; mv 3 old; cp -a old 3; rm -r old; echo x >> 3/7); done",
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
fn a_slot_that_another_workspace_used_meanwhile_stays_warm() {
    let (p, written) = (project(), "stat -c %z $TMP/home/.cache/treegate/*/work-0/tree/lines");
    let workspaces = [p.workspace(), p.workspace()];
    let turn = |number: usize| {
        p.sh("echo x >> a");
        workspaces[number % 2].execute_command(&step(), ["touch", "new"]).unwrap();
        p.sh(written)
    };
    let first = turn(0);
    (1..4).for_each(|number| assert_eq!(turn(number), first));
}

#[test]
fn a_process_examines_all_of_a_slot_once() {
    let Some(p) = (!crate::fixture::PORTABLE).then(warm).flatten() else { return };
    let local = "stat -f -c %T . | grep -E '^(ext2/ext3|xfs|btrfs|tmpfs|overlayfs)$'";
    if !p.can("a file system that inotify hears", local) {
        return;
    }
    p.configure(&format!("{PLAIN}[[gate]]\nname = 'true'\nrun = 'true'"));
    let step = |run: &str| format!("[[step]]\nid = '{}'\nrun = '{run}'\n", &run[..3]);
    let plan = ["echo x >> a", "sed -i s/x/y/ b/x", "touch many/3/new", "rm many/4/1"].map(step);
    std::fs::write(p.tmp.join("plan.toml"), plan.concat()).unwrap();
    let log = p.sh("treegate -v pipeline --jobs 1 $TMP/plan.toml 2>&1");
    let passes = |place: &str| {
        let counts = log.lines().filter(|line| line.ends_with(place));
        let counts = counts.filter_map(|line| line.split_once("examined ")?.1.split(' ').next());
        counts.filter(|count| count.parse::<usize>().unwrap() >= 1000).count()
    };
    assert_eq!(["work-0/tree", "gate-0/tree", "/repo"].map(passes), [1, 1, 4], "{log}");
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
