//! Pipelines.

use crate::fixture::{Answer, Project, signal};

fn write(p: &Project, head: &str, steps: &[(&str, &str, &str)]) {
    let steps: String = steps
        .iter()
        .map(|(id, run, more)| format!("[[step]]\nid = '{id}'\nrun = '{run}'\n{more}\n"))
        .collect();
    let text = format!("{head}\n{steps}").replace("$TMP", p.tmp.to_str().unwrap());
    std::fs::write(p.tmp.join("plan.toml"), text).unwrap();
}

fn run(p: &Project, options: &[&str]) -> Answer {
    p.tg(&[&["pipeline", "$TMP/plan.toml"], options].concat())
}

#[test]
fn a_failure_skips_only_its_dependants_and_resume_runs_only_the_rest() {
    let p = Project::new();
    write(
        &p,
        "",
        &[
            ("schema", "echo $WORD >> schema", "env = { WORD = 'once' }"),
            ("api", "test -e $TMP/mended && cp schema api", "needs = ['schema']"),
            ("client", "cp api client", "needs = ['api']"),
            ("extra", "sleep 600", "optional = true\ntimeout = '1s'"),
            ("docs", "touch docs", "needs = ['extra']"),
        ],
    );
    assert_eq!(run(&p, &["--dry-run"]).exits(0).json["steps"][2]["level"], 2);
    let first = run(&p, &["--events", "$TMP/events"]).is("worker_failed");
    assert_eq!(first.column("steps", "outcome"), "landed worker_failed - worker_failed landed");
    assert_eq!(p.sh("touch $TMP/mended; grep -c '\"event\":\"finished\"' $TMP/events"), "4");
    run(&p, &["--resume", first.text("/run")]).is("landed");
    assert_eq!(p.read("client"), "once\n");
    assert_eq!(p.tg(&["status"]).json["pool"]["busy"], 0);
}

#[test]
fn a_failed_workers_output_is_shown_beneath_its_name() {
    let p = Project::new();
    write(&p, "", &[("one", "echo the reason; false", "")]);
    let text = p.sh("treegate pipeline $TMP/plan.toml || :");
    assert!(text.contains("status 1 (one, run ") && text.contains(")\n  │ the reason\n"), "{text}");
}

#[test]
fn a_wrong_graph_exits_2_before_anything_runs() {
    let p = Project::new();
    for (id, more, problem) in [
        ("one", "", "duplicate"),
        ("two", "needs = ['on']", "did you mean `one`"),
        ("two", "needs = ['two']", "two -> two"),
        ("two", "gates = ['none']", "no gate called"),
        ("two", "race = true", "each"),
        ("two", "retry = 1", "did you mean `retries`"),
        ("two", "needs = ['tw']", "did you mean `one`"),
        ("two", "atomic = true", "move it above"),
        ("two", "timeout = 5", "10m"),
    ] {
        write(&p, "", &[("one", "touch $TMP/ran", ""), (id, "true", more)]);
        run(&p, &[]).exits(2).says(problem);
    }
    assert!(!p.tmp.join("ran").exists());
}

#[test]
fn items_stay_text_and_jobs_bound_the_steps_at_once() {
    let p = Project::new();
    write(
        &p,
        "",
        &[(
            "each",
            "mkdir $TMP/only && touch \"f$TREEGATE_ITEM\" && sleep 0.1 && rmdir $TMP/only",
            "each = ['$(false)', '; exit 1', 3]",
        )],
    );
    run(&p, &["--jobs", "1"]).is("landed");
    assert!(p.has("f$(false)") && p.has("f; exit 1") && p.has("f3"));
}

#[test]
fn a_race_lands_one_variant_that_passes_and_stops_the_others() {
    let p = Project::new();
    p.configure("[[gate]]\nname = 'test'\nrun = 'test ! -e f-bad'");
    write(
        &p,
        "",
        &[
            (
                "best",
                "touch f-$TREEGATE_ITEM; if [ $TREEGATE_ITEM = slow ]; then sleep 600; fi",
                "race = true\neach = ['bad', 'slow', 'good', 'good-too']",
            ),
            ("then", "ls f-* > winner", "needs = ['best']"),
        ],
    );
    let answer = run(&p, &[]).is("landed");
    assert!(
        ["f-good\n", "f-good-too\n"].contains(&&*p.read("winner")) && p.sh("ls f-* | wc -l") == "1"
    );
    assert_eq!(answer.text("/steps/1/outcome"), "interrupted");
    let steps = answer.json["steps"].as_array().unwrap();
    assert_eq!(steps.iter().filter(|step| step["lost_race"] == true).count(), 3);
    // `last` is the last pipeline, whatever has run since.
    p.tg(&["undo", answer.text("/steps/4/run")]).is("landed");
    assert_eq!(run(&p, &["--resume", "last", "--dry-run"]).exits(0).column("steps", "id"), "then");
}

#[test]
fn an_atomic_pipeline_lands_all_at_the_end_or_nothing() {
    let p = Project::new();
    p.sh("echo dirty >> a");
    let before = p.state();
    write(
        &p,
        "atomic = true",
        &[
            ("one", "cat a >> one", ""),
            ("two", "test -e $TMP/mended && cp one two", "needs = ['one']"),
        ],
    );
    run(&p, &[]).is("worker_failed");
    assert_eq!(p.state(), before);
    p.sh("touch $TMP/mended");
    run(&p, &["--resume", "last"]).is("landed");
    assert_eq!(p.read("two"), "a\ndirty\n");
    p.tg(&["undo", "last"]).is("landed");
    assert_eq!(p.state(), before);
}

#[test]
fn fail_fast_and_signals_stop_every_step_and_release_every_slot() {
    let p = Project::new();
    let slow = ("slow", "touch work $TMP/started; sleep 600", "");
    write(&p, "", &[slow, ("bad", "while [ ! -e $TMP/started ]; do sleep 0.02; done; false", "")]);
    assert_eq!(
        run(&p, &["--fail-fast"]).is("worker_failed").column("steps", "outcome"),
        "interrupted worker_failed"
    );
    write(&p, "", &[slow]);
    for sent in [rustix::process::Signal::INT, rustix::process::Signal::KILL] {
        p.sh("rm $TMP/started");
        let child = p.start(&["pipeline", "$TMP/plan.toml"]);
        p.wait_for("started");
        signal(&child, sent);
        Answer::of(child);
        let last = p.tg(&["show", "last"]);
        assert_eq!((last.text("/outcome"), last.text("/changes/0/path")), ("interrupted", "work"));
        assert_eq!(p.tg(&["status"]).json["pool"]["busy"], 0);
    }
}

#[test]
fn a_gate_that_asks_for_its_item_judges_each_and_no_other_gate_sees_one() {
    let p = Project::new();
    p.write("script", "test -z \"$TREEGATE_ITEM\"");
    p.configure("[[gate]]\nname = 'each'\nrun = 'grep -v bad f-$TREEGATE_ITEM'\n[[gate]]\nname = 'blind'\nrun = 'sh script'");
    let worker = "echo $TREEGATE_ITEM > f-$TREEGATE_ITEM";
    write(&p, "", &[("s", worker, "each = ['a', 'bad', 'c', 'd']")]);
    let answer = run(&p, &[]).is("gate_failed");
    assert_eq!(answer.column("steps", "outcome"), "landed gate_failed landed landed");
    p.tg(&["apply", answer.text("/steps/1/run")]).is("gate_failed").says("status 1");
    write(&p, "atomic = true", &[("s", worker, "each = ['x', 'y']")]);
    assert_eq!(run(&p, &[]).is("landed").text("/landing/gates/1/name"), "each (y)");
}

#[test]
fn resume_does_again_what_was_undone_and_refuses_a_running_pipeline() {
    let p = Project::new();
    write(
        &p,
        "",
        &[("one", "touch one", ""), ("two", &crate::fixture::pause("worker"), "needs = ['one']")],
    );
    let child = p.start(&["pipeline", "$TMP/plan.toml"]);
    p.wait_for("worker.waiting");
    run(&p, &["--resume", "last"]).is("error").says("still running");
    p.sh("rm $TMP/worker.waiting");
    let first = Answer::of(child).is("landed");
    p.tg(&["undo", first.text("/steps/0/run")]).is("landed");
    assert_eq!(
        run(&p, &["--resume", first.text("/run"), "--dry-run"]).column("steps", "id"),
        "one"
    );
    run(&p, &["--resume", first.text("/run")]).is("landed");
    assert!(p.has("one"));
}

#[test]
fn the_whole_of_an_atomic_pipeline_is_gated_with_each_steps_own_gates_and_items() {
    let p = Project::new();
    let gate = |name: &str, run: &str| format!("[[gate]]\nname = '{name}'\nrun = '{run}'\n");
    p.configure(
        &[
            gate("gen", "cp api-$TREEGATE_ITEM api.log"),
            gate("api", "! grep bad api.log") + "needs = ['gen']\n",
            gate("web", "test -f web-$TREEGATE_ITEM -a ! -e api.log"),
        ]
        .concat(),
    );
    let api = ("api", "touch api-$TREEGATE_ITEM", "each = ['a', 'b']\ngates = ['api']");
    let web = "each = ['x', 'y']\ngates = ['web']\nneeds = ['api']";
    write(&p, "atomic = true", &[api, ("web", "touch web-$TREEGATE_ITEM; echo bad > api-a", web)]);
    let failed = run(&p, &[]).is("gate_failed");
    assert!(failed.text("/landing/error/message").starts_with("gate `api`"));

    write(&p, "atomic = true", &[api, ("web", "touch web-$TREEGATE_ITEM", web)]);
    let landing = run(&p, &[]).is("landed").text("/landing/run").to_owned();
    p.tg(&["undo", &landing]).is("landed");
    let applied = p.tg(&["apply", &landing]).is("landed");
    assert_eq!(applied.column("gates", "name"), "gen (a) gen (b) api web (x) web (y)");
}

#[test]
fn resuming_an_unknown_run_is_a_wrong_argument() {
    let p = Project::new();
    write(&p, "", &[("one", "true", "")]);
    run(&p, &["--resume", "last"]).exits(2).says("no pipeline");
    run(&p, &["--resume", "zzzz"]).exits(2).says("no run `zzzz`");
}

#[test]
fn an_atomic_pipelines_scopes_outlast_it_and_no_step_lands_alone() {
    let p = Project::new();
    let steps = [
        ("one", "echo one > b/x", "allow = ['b', 'lines']\nprotect = ['b/kept', 'lines']"),
        ("two", "echo two >> lines", "allow = ['lines']\nneeds = ['one']"),
    ];
    write(&p, "atomic = true", &steps);
    p.configure("[[rule]]\npaths = ['lines']\naction = 'hold'");
    let whole = run(&p, &[]).is("held");
    let (step, landing) = (whole.text("/steps/0/run"), whole.text("/landing/run"));
    p.tg(&["apply", step]).exits(1).says("whole or not at all");
    p.tg(&["apply", step, "--land", "none"]).exits(1).says("whole or not at all");
    p.tg(&["continue", step]).exits(1).says("whole or not at all");
    p.tg(&["continue", landing, "--", "touch", "b/kept"]).is("rejected").says("protected");
    p.tg(&["continue", landing, "--", "touch", "c"]).is("rejected").says("allowed paths");
    p.tg(&["continue", "last", "--", "mv", "c", "b/c"]).is("held");
    assert_eq!(p.sh("git status -s"), "");
    p.tg(&["apply", "last"]).is("landed");
    p.tg(&["apply", step, "--branch", "rescued"]).is("landed");
}
