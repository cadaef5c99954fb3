//! Every file operation of a landing, and of its recovery, is failed and killed in turn.
//! Fault injection exists only in debug builds.

#![cfg(debug_assertions)]

use crate::fixture::{Answer, Project, eventually, signal, wait_for_stop};

/// Modifies, adds, deletes, and turns a file into a folder and a folder into a file.
const WORKER: &str = "echo more >> lines; rm a; mkdir a; echo in > a/x; rm -r b; echo file > b";

/// A held run, and the checkout before and after it lands.
struct Scene {
    p: Project,
    run: String,
    mode: &'static str,
    old: String,
    new: String,
    trace: Vec<String>,
}

impl Scene {
    fn new(mode: &'static str) -> Self {
        Self::with(mode, |_| {}, WORKER)
    }

    fn with(mode: &'static str, prepare: fn(&Project), worker: &str) -> Self {
        // In memory: this is about order, and thousands of real syncs would only make it slow.
        let p = Project::empty_in("/dev/shm".as_ref());
        p.sh("git init -q -b main --template=");
        let p = p.populate();
        prepare(&p);
        let run = p.run(&["--land", "none"], worker).is("held").text("/run").to_owned();
        p.sh("rm -r .git/worktrees $TMP/home/.cache; cp -a . $TMP/pristine");
        let mut scene =
            Self { old: p.state(), p, run, mode, new: String::new(), trace: Vec::new() };
        scene.apply("").is("landed");
        (scene.new, scene.trace) = (scene.p.state(), scene.take_trace());
        scene
    }

    fn start(&self, fault: &str, args: &[&str]) -> std::process::Child {
        let mut command = self.p.command("treegate", &[&["--json"], args].concat());
        command
            .env("TREEGATE_FAULT", fault)
            .env("TREEGATE_FAULT_TRACE", self.p.tmp.join("trace"))
            .spawn()
            .unwrap()
    }

    fn start_apply(&self, fault: &str) -> std::process::Child {
        self.restore("pristine");
        self.start(fault, &["apply", &self.run, "--land", self.mode])
    }

    fn apply(&self, fault: &str) -> Answer {
        Answer::of(self.start_apply(fault))
    }

    fn restore(&self, copy: &str) {
        self.p.sh(&format!("rm -f $TMP/trace; find . -mindepth 1 -delete; cp -a $TMP/{copy}/. ."));
    }

    fn take_trace(&self) -> Vec<String> {
        let trace = self.p.sh("cat $TMP/trace; rm $TMP/trace");
        trace.lines().map(|line| line.replace(self.p.repo.to_str().unwrap(), "")).collect()
    }

    /// The number of the first operation that reads so.
    fn number_of(&self, operation: &str, ending: &str) -> usize {
        1 + self
            .trace
            .iter()
            .position(|line| line.starts_with(operation) && line.ends_with(ending))
            .unwrap()
    }

    /// Runs the next command, and returns whether the change has landed.
    #[track_caller]
    fn settle(&self, case: &str) -> bool {
        let landed = self.p.tg(&["log"]).exits(0).text("/0/outcome") == "landed";
        assert_eq!(
            self.p.state(),
            *if landed { &self.new } else { &self.old },
            "{} {case}",
            self.mode
        );
        let leftovers =
            "find .git -name index.lock -o -name journal -o -name stage -o -name intent";
        assert_eq!(self.p.sh(leftovers), "", "{} {case}", self.mode);
        landed
    }
}

fn fault_each_operation(scene: &Scene, fault: &str) {
    let mut outcomes = [0, 0];
    for (index, operation) in scene.trace.iter().enumerate() {
        let answer = scene.apply(&format!("{fault}:{}", index + 1));
        let landed = scene.settle(&format!("{fault} at {operation}"));
        let expected = if fault == "kill" { -1 } else { i32::from(!landed) };
        assert_eq!(answer.code, expected, "{fault} at {operation}: {answer:?}");
        outcomes[usize::from(landed)] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > 3), "{outcomes:?}");
}

#[test]
fn a_stop_at_any_operation_of_a_landing_leaves_it_whole_or_absent() {
    let scene = Scene::new("commit");
    let mut outcomes = [0, 0];
    for (index, operation) in scene.trace.iter().enumerate() {
        let child = scene.start_apply(&format!("stop:{}", index + 1));
        wait_for_stop(&child);
        // Before the run is recorded, `last` is the held one, and there is nothing to stop.
        scene.p.tg(&["stop", "last"]).exits(0);
        signal(&child, rustix::process::Signal::CONT);
        let (answer, landed) = (Answer::of(child), scene.settle(&format!("stop at {operation}")));
        answer.is(if landed { "landed" } else { "interrupted" });
        outcomes[usize::from(landed)] += 1;
    }
    assert!(outcomes[1] > 3, "{outcomes:?}");
}

#[test]
fn commit_is_whole_or_absent_after_a_fault_at_any_operation() {
    let mut scene = Scene::new("files");
    let p = &scene.p;
    let first = p.tg(&["show", "last"]).text("/run").to_owned();
    let second = p.run(&[], "touch c").is("landed").text("/run").to_owned();
    p.sh("rm -r .git/worktrees $TMP/pristine; touch mine; git add mine; cp -a . $TMP/pristine");
    let commit = ["commit", &first, &second];
    scene.old = p.state();
    Answer::of(scene.start("", &commit)).exits(0);
    (scene.new, scene.trace) = (scene.p.state(), scene.take_trace());
    let mut outcomes = [0, 0];
    for fault in (1..=scene.trace.len()).flat_map(|n| [format!("kill:{n}"), format!("fail:{n}")]) {
        scene.restore("pristine");
        let code = Answer::of(scene.start(&fault, &commit)).code;
        let is_done = scene.p.tg(&["show", &second]).exits(0).json["commit"].is_string();
        assert_eq!(scene.p.state(), *if is_done { &scene.new } else { &scene.old }, "{fault}");
        assert!(code == -1 || (code == 0) == is_done, "{fault}");
        assert!(!scene.p.has(".git/index.lock"), "{fault}");
        outcomes[usize::from(is_done)] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > 1), "{outcomes:?}");
}

#[test]
fn each_operation_of_a_files_landing_fails() {
    fault_each_operation(&Scene::new("files"), "fail");
}

#[test]
fn each_operation_of_a_files_landing_is_killed() {
    fault_each_operation(&Scene::new("files"), "kill");
}

#[test]
fn each_operation_of_a_commit_landing_fails() {
    fault_each_operation(&Scene::new("commit"), "fail");
}

#[test]
fn each_operation_of_a_commit_landing_is_killed() {
    fault_each_operation(&Scene::new("commit"), "kill");
}

#[test]
fn each_operation_of_a_landing_that_moves_a_submodule_fails_and_is_killed() {
    let worker = "git -C lib checkout -q v2; echo more >> a";
    let scene = Scene::with("commit", crate::slow::submodules::add_submodule, worker);
    ["fail", "kill"].iter().for_each(|fault| fault_each_operation(&scene, fault));
}

/// `meanwhile` is what the user does between the crash and the next command.
fn fault_each_operation_of_recovery(meanwhile: &str) -> Scene {
    let mut scene = Scene::new("commit");
    scene.apply(&format!("kill:{}", scene.number_of("rename", "/a/x") + 1));
    scene.p.sh(&format!("{meanwhile}; cp -a . $TMP/crashed; rm $TMP/trace"));
    Answer::of(scene.start("", &["log"])).exits(0);
    let (operations, expected) =
        (scene.take_trace(), scene.p.tg(&["log"]).text("/0/outcome") == "landed");
    if !expected {
        scene.old = scene.p.state();
    }
    for (index, operation) in operations.iter().enumerate() {
        for fault in ["fail", "kill"] {
            scene.restore("crashed");
            Answer::of(scene.start(&format!("{fault}:{}", index + 1), &["log"]));
            let landed = scene.settle(&format!("{fault} in recovery at {operation}"));
            assert!(landed == expected || fault == "fail");
        }
    }
    scene
}

#[test]
fn each_operation_of_rolling_forward_fails_and_is_killed() {
    assert!(fault_each_operation_of_recovery("true").settle("at the end"));
}

#[test]
fn each_operation_of_rolling_back_from_a_users_edit_fails_and_is_killed() {
    let scene = fault_each_operation_of_recovery("echo mine > lines");
    assert_eq!(scene.p.sh("git status -s; cat lines; git store show $(git store for-each-ref --format='%(refname)' refs/treegate/saved):lines"), " M lines\nmine\nmine");
    scene.restore("crashed");
    let told = scene.p.tg(&["log"]).stderr;
    assert!(
        told.contains("changed its files since: lines") && told.contains("refs/treegate/saved/"),
        "{told}"
    );
}

#[test]
fn a_save_at_the_last_moment_is_noticed_and_kept() {
    let scene = Scene::new("files");
    let child = scene.start_apply(&format!("stop:{}", scene.number_of("rename", "/lines")));
    wait_for_stop(&child);
    scene.p.sh("sed -i 1s/.*/mine/ lines");
    signal(&child, rustix::process::Signal::CONT);
    Answer::of(child).is("landed");
    assert_eq!(scene.p.sh("sed -n '1p;$p' lines"), "mine\nmore");
}

#[test]
fn writes_and_syncs_are_in_an_order_that_survives_a_power_cut() {
    let scene = Scene::new("commit");
    let at = |operation, ending| scene.number_of(operation, ending);
    let after = |start: usize, wanted: &str| {
        1 + start
            + scene.trace[start..]
                .iter()
                .position(|line| line.trim_end_matches('/') == wanted)
                .unwrap()
    };
    let commit_point = at("rename", "/journal");
    let lane = scene.trace[commit_point - 1].replace("rename", "sync").replace("/journal", "");
    for staged in [
        "/stage/new/lines",
        "/stage/new/a/x",
        "/stage/new/a",
        "/stage/new/b",
        "/.git/objects",
        "/journal.draft",
    ] {
        assert!(at("sync", staged) < commit_point, "{staged}");
    }
    let order = [
        at("sync", "/intent"),
        at("lock", "/index.lock"),
        commit_point,
        after(commit_point, &lane),
        at("rename", "/gone/0"),
        at("rename", "/a/x"),
        at("rename", "/lines"),
        after(commit_point, "sync /a"),
        at("sync", "/new-index"),
        at("update-ref", "main"),
        at("sync", "/refs/heads/main"),
        at("rename", "/.git/index"),
        at("record", ".sqlite"),
        at("remove", "/journal"),
        at("remove", "/gone/0"),
    ];
    assert!(order.is_sorted(), "{order:?} in {:#?}", scene.trace);
    assert!(after(at("rename", "/lines"), "sync ") < at("update-ref", "main"));
}

#[test]
fn a_full_disk_is_an_error_with_nothing_lost() {
    let p = Project::new();
    if !p.has_bubblewrap() {
        return;
    }
    // The first fills the disk when the work is stored, the second when it is staged.
    let script = r#"cp -a $REPO/. $TMP/small; cd $TMP/small; treegate log
        for worker in 'head -c 9000000 /dev/urandom' 'yes | head -c 9000000'; do
            code=0; treegate run --no-fence -- sh -c "echo more >> a; $worker > big" || code=$?
            test $code = 1; git --no-optional-locks status -s > $TMP/status; test ! -s $TMP/status; rm -f .git/treegate/work.git/objects/tmp* .git/treegate/work.git/objects/*/tmp*
            if [ "$worker" != "${worker#head}" ]; then
                kept=$(ls -d ~/.cache/treegate/*/kept/*)
                for command in show apply; do treegate $command last 2>&1 | grep -F "$kept"; done
            fi
        done
        test "$(cat ~/.cache/treegate/*/kept/*/big | wc -c)" = 9000000
        treegate diff last | grep -x +more; treegate run --no-fence -- touch c"#;
    p.sh("mkdir $TMP/small");
    let output = p
        .command(
            "bwrap",
            &[
                "--dev-bind",
                "/",
                "/",
                "--size",
                "4000000",
                "--tmpfs",
                "$TMP/small",
                "sh",
                "-exc",
                script,
            ],
        )
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn a_reset_after_the_crash_is_not_rolled_forward_into_a_mix() {
    let scene = Scene::new("files");
    scene.apply(&format!("kill:{}", scene.number_of("rename", "/a/x")));
    scene.p.sh("git checkout -q b");
    assert!(!scene.settle("after a partial reset"));
}

#[test]
fn waiting_for_a_suspended_landing_can_be_interrupted() {
    let scene = Scene::new("files");
    let stopped = scene.start_apply(&format!("stop:{}", scene.number_of("rename", "/lines")));
    eventually("the journal", || scene.p.sh("find .git -name journal").contains("journal"));
    let waiting = scene.p.start_run(&["--name", "second"], "touch c");
    eventually("the second run", || scene.p.tg(&["log"]).text("/0/step") == "second");
    signal(&waiting, rustix::process::Signal::INT);
    Answer::of(waiting).is("interrupted");
    signal(&stopped, rustix::process::Signal::CONT);
    Answer::of(stopped).is("landed");
}

#[test]
fn a_landing_is_recovered_without_the_history_which_is_set_aside() {
    for mode in ["files", "commit"] {
        let scene = Scene::new(mode);
        scene.apply(&format!("kill:{}", scene.number_of("rename", "/a/x")));
        scene.p.sh("cd .git/treegate; rm history.sqlite-*; truncate -s 100 history.sqlite");
        let told = scene.p.sh("treegate doctor 2>&1");
        assert!(told.contains("history was damaged") && told.contains(".damaged-"), "{told}");
        assert!(scene.settle("with a damaged history"));
        assert_eq!(scene.p.sh("cat .git/treegate/history.sqlite.damaged-???????? | wc -c"), "100");
        scene.p.run(&[], "touch c").is("landed");
    }
}

#[test]
fn a_damaged_journal_is_set_aside_with_the_files_that_it_was_about() {
    let scene = Scene::new("commit");
    scene.apply(&format!("kill:{}", scene.number_of("rename", "/a/x")));
    scene.p.sh("truncate -s 20 .git/treegate/queues/*/journal");
    assert!(scene.p.tg(&["log"]).exits(0).stderr.contains("journal is damaged"));
    assert_eq!(scene.p.sh("grep -rlx -e a -e in .git/treegate/queues/*/damaged-* | wc -l"), "2");
    scene.p.run(&[], "touch c").is("landed");
    scene.p.sh("git add -A; git commit -qm 'the index is not locked'");
}

#[test]
fn a_file_that_is_saved_during_a_landing_is_not_blamed_on_filters() {
    let p = Project::new();
    p.run(&["--land", "none"], "echo step >> lines").is("held");
    let mut apply = p.command("treegate", &["--json", "apply", "last"]);
    let child = apply.env("TREEGATE_FAULT", "stop:1").spawn().unwrap();
    wait_for_stop(&child);
    p.sh("sed -i 1s/.*/mine/ lines");
    signal(&child, rustix::process::Signal::CONT);
    assert_eq!(Answer::of(child).is("landed").json["warnings"], serde_json::json!([]));
    assert_eq!(p.sh("head -1 lines; tail -1 lines"), "mine\nstep");
}
