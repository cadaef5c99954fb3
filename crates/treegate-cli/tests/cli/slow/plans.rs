//! A verdict belongs to a tree and a whole gate plan.

use crate::fixture::{HOLD, Project, outcomes};

const GEN: &str = "[[gate]]\nname = 'gen'\nrun = 'cp a generated.log'\n";
const LINT: &str = "[[gate]]\nname = 'lint'\nrun = '! grep -s bad *.log'\n";

#[test]
fn a_gate_that_passed_for_another_plan_in_the_batch_runs_again() {
    let p = Project::new();
    p.configure(&format!("{HOLD}{GEN}{LINT}"));
    let answers = p.batch(&[
        (&["--only", "gen", "--only", "lint"], "echo bad > a"),
        (&["--only", "lint"], "touch f2"),
    ]);
    assert_eq!((outcomes(&answers), p.read("a")), ("gate_failed landed".into(), "a\n".into()));
}

#[test]
fn what_one_members_gate_writes_is_gone_before_the_next_members() {
    for place in ["built.log", "built", "$TMPDIR/built"] {
        let p = Project::new();
        p.configure(HOLD);
        let (test, touch) = (format!("test -f {place}"), format!("touch {place}"));
        let answers =
            p.batch(&[(&["--gate", &test], "touch f1"), (&["--gate", &touch], "touch f2")]);
        assert_eq!(outcomes(&answers), "gate_failed landed", "{place}");
    }
}

#[test]
fn a_cached_gate_hides_no_failure_of_a_later_one() {
    for needs in ["needs = ['gen']", ""] {
        let p = Project::new();
        p.configure(&format!("{GEN}cache = true\n{LINT}{needs}"));
        p.run(&["--land", "none", "--only", "gen"], "echo bad > a").is("held");
        for _ in 0..2 {
            p.run(&[], "echo bad > a").is("gate_failed").says("lint");
        }
    }
}

#[test]
fn a_cached_or_skipped_gate_runs_when_one_that_runs_needs_it() {
    let middle =
        "[[gate]]\nname = 'middle'\nrun = 'cp generated.log middle.log'\nneeds = ['gen']\n";
    let last = "[[gate]]\nname = 'last'\nrun = 'cmp a middle.log'\nneeds = ['middle']\n";
    let (cache, paths) = ("cache = true\n", "paths = ['docs/']\n");
    for (first_two, third, second_time) in [
        (cache, "", "passed passed passed"),
        (cache, cache, "cached cached cached"),
        (paths, "", "passed passed passed"),
        (paths, cache, "skipped skipped cached"),
        (paths, paths, "skipped skipped skipped"),
    ] {
        let p = Project::new();
        p.configure(&format!("{GEN}{first_two}{middle}{first_two}{last}{third}"));
        let run =
            || p.run(&["--land", "none"], "echo more >> a").is("held").column("gates", "status");
        assert_eq!([run(), run()][1], second_time, "{first_two}{third}");
    }
}

/// Gates that write, read and remove each other's files, and that mind each other's changes.
const GATES: [(&str, &str, &[&str]); 7] = [
    ("gen", "cat f* > gen.log 2>&1 || true", &[]),
    ("clean", "rm -f *.log", &[]),
    ("build", "touch built.log", &[]),
    ("lint", "! grep -s bad *.log", &[]),
    ("test", "test -f built.log", &[]),
    ("strict", "! grep bad gen.log", &["gen"]),
    ("single", "test $(cat f* | grep -c only) -le 1", &[]),
];

#[test]
fn every_landed_tree_passes_its_runs_gates_when_they_run_alone() {
    let (mut landed, mut failed, mut batched) = (0, 0, 0);
    for seed in 0..8 {
        let (mut rng, p) = (fastrand::Rng::with_seed(seed), Project::new());
        let table = |(name, run, needs): (&str, &str, &[&str])| {
            // Only a gate that nothing depends on unannounced can be skipped for its paths.
            let options =
                ["", "cache = true", if name == "single" { "paths = ['f*']" } else { "" }];
            let option = rng.choice(options).unwrap();
            format!("[[gate]]\nname = '{name}'\nrun = '{run}'\nneeds = {needs:?}\n{option}\n")
        };
        p.configure(&format!("{HOLD}{}", GATES.map(table).concat()));
        let mut step = |number| {
            let mut picked: Vec<_> =
                GATES.iter().map(|it| it.0).filter(|_| rng.usize(..3) == 0).collect();
            picked.push(rng.choice(["gen", "build", "lint"]).unwrap());
            let text = rng.choice(["good", "good", "bad", "only"]).unwrap();
            (picked, format!("echo {text} > f{number}"))
        };
        let steps: Vec<_> = (0..5).map(&mut step).collect();
        let options = |picked: &[&'static str]| {
            let only = picked.iter().flat_map(|name| ["--only", name]);
            only.chain(["--land", "commit"]).collect::<Vec<_>>()
        };
        let options: Vec<_> = steps.iter().map(|(picked, _)| options(picked)).collect();
        let workers: Vec<_> =
            options.iter().zip(&steps).map(|(it, step)| (&it[..], &*step.1)).collect();

        for (answer, (picked, _)) in p.batch(&workers).into_iter().zip(&steps) {
            if answer.code != 0 {
                answer.is("gate_failed");
                failed += 1;
                continue;
            }
            // A batch moves the branch once, to the commit of its last change.
            let commit = answer.text("/commit");
            let tree = p.sh(&format!(
                "for it in $(git rev-list -g main | tac); do git merge-base --is-ancestor {commit} $it && break; done; echo $it"
            ));
            let is_needed =
                |name: &str| GATES.iter().any(|it| picked.contains(&it.0) && it.2.contains(&name));
            let own = GATES.iter().filter(|gate| picked.contains(&gate.0) || is_needed(gate.0));
            let script: String = own.map(|gate| format!("sh -c '{}'\n", gate.1)).collect();
            p.sh(&format!("# seed {seed}\ncd $(mktemp -d -p $TMP/.); git -C $REPO archive {tree} | tar x\n{script}"));
            landed += 1;
            batched += usize::from(tree != commit);
        }
    }
    assert!(landed >= 10 && failed >= 5 && batched >= 3, "{landed} {failed} {batched}");
}

#[test]
fn the_whole_of_an_atomic_pipeline_is_not_judged_with_the_item_of_another_step() {
    let p = Project::new();
    let each = |text: &str| ["js", "py"].map(|kind| text.replace("KIND", kind)).concat();
    p.configure(&each(
        "[[gate]]\nname = 'KIND'\npaths = ['*.KIND']\nrun = 'grep KIND $TREEGATE_ITEM'\n",
    ));
    let steps =
        each("[[step]]\nid = 'KIND'\neach = ['a.KIND']\nrun = 'echo KIND > $TREEGATE_ITEM'\n");
    p.write("../steps.toml", &format!("atomic = true\n{steps}"));
    p.tg(&["pipeline", "$TMP/steps.toml"]).exits(0);
    assert_eq!(p.sh("cat a.js a.py"), "js\npy");
}

#[test]
fn a_script_that_reads_the_steps_name_gives_each_member_its_own_verdict() {
    for script in ["b/check", "../check"] {
        let p = Project::new();
        p.write(script, "test \"$TREEGATE_STEP\" != bad");
        let path = if script.starts_with("..") { "$TMP/check" } else { "b/c*" };
        p.configure(&format!("{HOLD}[[gate]]\nname = 'g'\nrun = 'sh {path}'"));
        let answers = p.batch(&[(&["--name", "bad"], "touch c"), (&["--name", "good"], "touch d")]);
        assert_eq!(outcomes(&answers), "gate_failed landed");
        p.run(&["--name", "bad"], "touch e").is("gate_failed");
    }
    let check = "test x$TREEGATE_STEP != xbad";
    for (prepare, gate, setup) in [
        (
            format!("echo '{check}' > $TMP/inner; echo sh $TMP/inner > $TMP/outer"),
            "sh $TMP/outer",
            "true".to_owned(),
        ),
        (
            format!("echo '{check}' > .env; echo .env > .worktreeinclude"),
            "sh .e*",
            "true".to_owned(),
        ),
        ("true".to_owned(), "sh made.log", format!("echo '{check}' > made.log")),
    ] {
        let p = Project::new();
        p.sh(&prepare);
        p.configure(&format!("[sandbox]\nbackend = 'none'\n[worktrees]\nsetup = \"{setup}\"\n[[gate]]\nname = 'g'\nrun = '{gate}'"));
        p.run(&["--name", "bad"], "touch c").is("gate_failed");
        p.run(&["--name", "good"], "touch c").is("landed");
    }
}

#[test]
fn a_shared_gate_run_is_told_nothing_of_its_members() {
    let p = Project::new();
    let gate = "printenv | grep -e =one -e =two; git log -1 --format=%s";
    p.configure(&format!("{HOLD}[[gate]]\nname = 'g'\nrun = 'set +e; ({gate}) >> $TMP/told'"));
    let answers = p.batch(&[(&["--name", "one"], "touch c"), (&["--name", "two"], "touch d")]);
    assert_eq!(
        (outcomes(&answers), p.read("../told")),
        ("landed landed".into(), "treegate: candidate\n".into())
    );
}
