//! Pipelines over many items: where those come from, batches, outputs, and the whole as one change.

use serde_json::json;

use crate::fixture::{Answer, Project};

const NO_BAD: &str = "[[gate]]\nname = 'g'\nrun = '! grep -r bad src'\n";

/// It has so many files in `src`, each of which says "old".
fn project(files: usize) -> Project {
    let p = Project::new();
    p.sh(&format!("mkdir src; for n in $(seq {files}); do echo old > src/$n; done; git add -A; git commit -q --allow-empty -m src"));
    p
}

fn start(p: &Project, file: &str, options: &[&str]) -> Answer {
    p.write("../plan.toml", &p.expand(file));
    again(p, options)
}

fn again(p: &Project, options: &[&str]) -> Answer {
    p.tg(&[&["pipeline", "$TMP/plan.toml"], options].concat())
}

fn each_file(head: &str, run: &str, more: &str) -> String {
    format!("{head}\n[[step]]\nid = 'm'\neach = {{ glob = 'src/*' }}\nrun = '''{run}'''\n{more}\n")
}

#[test]
fn items_come_from_the_files_that_earlier_steps_left_and_stay_text() {
    let p = project(1);
    let names = ["-rf", "a b", "$(touch owned)", "it's é*", "two\nlines"];
    names.iter().for_each(|name| p.write(&format!("../odd/{name}"), "old\n"));
    for each in ["glob = 'odd/**'", "command = 'git grep -lz old odd'"] {
        let file = format!(
            "[[step]]\nid = 'make'\nrun = 'cp -r $TMP/odd .'
            [[step]]\nid = 'm'\nneeds = ['make']\neach = {{ {each} }}\nrun = 'echo new > \"$TREEGATE_ITEM\"'"
        );
        assert!(start(&p, &file, &["--dry-run"]).json["steps"][1]["each"].is_string());
        assert_eq!(again(&p, &[]).is("landed").json["progress"]["done"], 6);
        assert!(
            names.iter().all(|name| p.read(&format!("odd/{name}")) == "new\n") && !p.has("owned")
        );
    }
}

#[test]
fn what_each_finds() {
    let p = project(2);
    p.sh("mkdir -p src/x/y; touch src/x/y/z.py top.py src/ignored; echo ignored > .gitignore");
    for (each, items) in [
        ("glob = '*.py'", "top.py"),
        ("glob = './**/*.{py,rs}'", "src/x/y/z.py top.py"),
        ("glob = 'src/*'", "src/1 src/2 src/x"),
        ("glob = 'src/*/'", "src/x"),
        ("glob = 'none/*'", "-"),
        ("command = 'touch made; printf \"b\\r\\n\\r\\na\\r\\nb\\r\\n\"; echo noise >&2'", "b a"),
        ("command = ['git', 'grep', '-l', 'nowhere']", "-"),
    ] {
        let answer =
            start(&p, &format!("[[step]]\nid = 'm'\neach = {{ {each} }}\nrun = 'true'"), &[]);
        assert_eq!(answer.is("unchanged").column("steps", "item"), items, "{each}");
    }
    let step =
        |more: &str| start(&p, &format!("[[step]]\nid = 'm'\nrun = 'touch ran'\n{more}"), &[]);
    step("each = { command = 'echo one; false' }").is("worker_failed");
    step("each = { command = 'git grep --wrong' }").is("worker_failed");
    step("each = { command = './missing | grep x' }").is("worker_failed");
    step("each = { command = 'printf \"\\377\"' }").is("error");
    for (more, problem) in [
        ("each = { globs = '*' }", "must be a list"),
        ("each = { glob = '../*' }", "where you stand"),
        ("each = { glob = '[' }", "unclosed"),
        ("batch = 2", "needs the items"),
        ("gates = 'end'", "atomic = true"),
        ("gates = 'test'", "a list of names"),
    ] {
        step(more).exits(2).says(problem);
    }
    assert!(!p.has("made") && !p.has("ran") && p.inbox().is_empty());
}

#[test]
fn a_bad_item_in_a_batch_fails_alone_and_resume_does_only_that() {
    let p = project(7);
    p.configure(NO_BAD);
    let worker =
        "xargs -0 -n1 < $TREEGATE_ITEMS | while read it; do echo $it >> $TMP/seen; touch $it.copy
        if [ $it = src/3 -a ! -e $TMP/mended ]; then echo bad; else echo new; fi >> $it; done";
    let first = start(&p, &each_file("", worker, "batch = 4"), &[]).is("gate_failed");
    assert_eq!(first.json["progress"], json!({"done": 6, "failed": 1, "held": 0, "left": 0}));
    assert_eq!(first.column("steps", "outcome"), "landed gate_failed landed landed");
    assert_eq!(first.json["steps"][3]["item"], "src/5\nsrc/6\nsrc/7");
    assert_eq!(p.inbox(), [first.text("/steps/1/run")]);
    assert_eq!(p.tg(&["show", first.text("/run")]).json["steps"].as_array().unwrap().len(), 4);

    p.sh("rm $TMP/seen; touch $TMP/mended");
    again(&p, &["--resume", "last"]).is("landed");
    assert_eq!(p.sh("cat $TMP/seen; cat src/? | grep -c new"), "src/3\n7");
    assert!(p.inbox().is_empty());
}

#[test]
fn a_gate_that_names_the_item_judges_each_one_of_a_batch() {
    let p = project(2);
    p.configure("[[gate]]\nname = 'g'\nrun = '! grep -q bad \"$TREEGATE_ITEM\"'");
    let worker = "for it in $TREEGATE_ITEM; do echo bad > $it; done";
    start(&p, &each_file("", worker, "batch = 2"), &[]).is("gate_failed");
    start(&p, &each_file("atomic = true", worker, "batch = 2\ngates = 'end'"), &[])
        .is("gate_failed");
    assert_eq!(p.sh("cat src/* | uniq"), "old");
}

#[test]
fn a_resume_refuses_what_would_land_the_wrong_work() {
    let p = project(2);
    let file = |each| {
        format!(
            "atomic = true\n[[step]]\nid = 'm'\neach = {each}\nrun = 'touch $TREEGATE_ITEM; test $TREEGATE_ITEM != z'"
        )
    };
    start(&p, &file("['x', 'y', 'z']"), &[]).is("worker_failed");
    start(&p, &file("['x']"), &["--resume", "last"]).exits(1).says("for `y`");
    start(&p, &file("['x', 'y']"), &["--resume", "last"]).is("landed");

    start(&p, &each_file("", "false", ""), &[]).is("worker_failed");
    p.tg(&["-C", "b", "pipeline", "$TMP/plan.toml", "--resume", "last"])
        .exits(2)
        .says("resume the pipeline there");
}

#[test]
fn an_item_that_the_user_lands_later_is_part_of_the_pipeline() {
    let p = project(2);
    p.configure("[[rule]]\npaths = ['src/2']");
    let file = each_file("", "echo new | tee $TREEGATE_OUTPUT > $TREEGATE_ITEM", "");
    let id = start(&p, &file, &[]).is("rejected").text("/run").to_owned();
    p.tg(&["apply", "m-src-2", "--allow-protected"]).is("held");
    p.tg(&["apply", "last"]).is("landed");
    assert_eq!(p.tg(&["wait", &id]).is("landed").json["progress"]["done"], 2);
    let more = file + "[[step]]\nid = 'n'\nneeds = ['m']\nrun = 'cp $TREEGATE_INPUTS/m got'";
    start(&p, &more, &["--resume", &id]).is("landed");
    assert_eq!(p.read("got"), "new\nnew\n");
    p.tg(&["undo", &id]).is("landed");
    assert_eq!(p.sh("git status -s"), "");
}

#[test]
fn max_failures_stops_a_migration_that_is_going_wrong() {
    let p = project(30);
    p.configure(NO_BAD);
    let file = each_file("max_failures = 3", "echo bad > $TREEGATE_ITEM", "");
    let answer = start(&p, &file, &["--jobs", "2"]).is("gate_failed");
    assert!(matches!(answer.json["progress"]["failed"].as_u64(), Some(3 | 4)));
    assert!(answer.text("/steps/29/skipped").contains("max_failures"));
}

#[test]
fn jobs_bounds_the_workers_while_more_runs_wait_for_their_gates() {
    let p = project(16);
    p.configure("[[gate]]\nname = 'g'\nrun = 'sleep 1'");
    let worker = "touch $TMP/busy-$TREEGATE_RUN; ls $TMP | grep -c busy >> $TMP/counts
        ls $REPO/.git/treegate/live | wc -l >> $TMP/alive; echo new > $TREEGATE_ITEM; rm $TMP/busy-$TREEGATE_RUN";
    start(&p, &each_file("", worker, ""), &["--jobs", "2"]).is("landed");
    let most = |file: &str| p.sh(&format!("sort -n $TMP/{file} | tail -1")).parse::<u32>().unwrap();
    assert!(most("counts") <= 2 && most("alive") > 2);
}

#[test]
fn the_manuals_rename_is_gated_once_at_the_end() {
    let manual = include_str!("../../../../../docs/migrations.md");
    let file = manual.rsplit_once("```toml\n").unwrap().1.split_once("```").unwrap().0;
    let p = project(0);
    p.sh("for it in users one two; do echo get_user > src/$it.py; done");
    let gate_runs = || p.sh("ls .git/treegate/runs/*/*-g.log | wc -l");
    p.configure("[[gate]]\nname = 'g'\nrun = 'false'\nblame = false");
    let failed = start(&p, file, &[]).is("gate_failed");
    assert_eq!((p.sh("cat src/* | uniq"), gate_runs()), ("get_user".into(), "1".into()));
    assert_eq!(p.tg(&["diff", failed.text("/run")]).column("changes", "status"), "M M M");

    p.configure("[[gate]]\nname = 'g'\nrun = 'test $(cat src/* | uniq) = fetch_user'");
    let whole = again(&p, &["--resume", "last"]).is("landed");
    assert_eq!((p.sh("cat src/* | uniq"), gate_runs()), ("fetch_user".into(), "2".into()));
    p.tg(&["undo", whole.text("/run")]).is("landed");
    assert_eq!(p.sh("cat src/* | uniq"), "get_user");
}

#[test]
fn an_output_reaches_the_steps_that_need_it_even_after_a_resume() {
    for confine in [false, true] {
        let p = project(2);
        let more = format!("confine = {}", confine && p.has_bubblewrap());
        let file = each_file("", "echo $TREEGATE_ITEM > $TREEGATE_OUTPUT", &more)
            + &format!(
                "[[step]]\nid = 'a/b'\nneeds = ['m']\nrun = 'true'
                [[step]]\nid = 'last'\nneeds = ['a/b']\n{more}\nrun = 'tail $TREEGATE_INPUTS/m $TREEGATE_INPUTS/a-b-* -q > out; test -e mended'"
            );
        start(&p, &file, &[]).is("worker_failed");
        p.sh("touch mended");
        again(&p, &["--resume", "last"]).is("landed");
        assert_eq!(p.read("out"), "src/1\nsrc/2\n");
    }
    let link = "[[step]]\nid = 'a'\nrun = 'ln -sf $REPO/a $TREEGATE_OUTPUT'";
    assert!(
        start(&project(0), link, &[])
            .is("worker_failed")
            .text("/steps/0/error/message")
            .contains("no plain file")
    );
}

#[test]
fn a_pipeline_is_undone_whole_or_not_at_all() {
    for mode in ["files", "commit"] {
        let p = project(3);
        let worker = "echo new > $TREEGATE_ITEM; echo $TREEGATE_ITEM >> lines; echo $TREEGATE_RUN >> $REPO/a";
        let file = each_file(&format!("land = '{mode}'"), worker, "");
        let id =
            start(&p, &file, &["--jobs", "1", "--no-fence"]).is("landed").text("/run").to_owned();
        assert_eq!(p.tg(&["diff", &id]).column("changes", "path"), "lines src/1 src/2 src/3");

        p.sh("echo mine > src/1; git commit -qm mine src/1");
        let before = p.state();
        p.tg(&["undo", &id]).exits(5).says("src/1");
        assert_eq!(p.state(), before);
        p.sh("echo new > src/1; git commit -qm back src/1");
        let undo = p.tg(&["undo", &id]).is("landed");
        assert_eq!(p.sh("cat src/* | uniq; grep -c src lines || wc -l < a"), "old\n0\n4");
        assert_eq!(p.tg(&["show", &id]).text("/undone_by"), undo.text("/run"));
        p.tg(&["undo", &id]).exits(1).says("undone already");
        assert_eq!(
            again(&p, &["--resume", &id, "--dry-run"]).column("steps", "item"),
            "src/1 src/2 src/3"
        );
        p.tg(&["undo", undo.text("/run")]).is("landed");
        assert_eq!(again(&p, &["--resume", &id, "--dry-run"]).json["steps"], json!([]));
    }
}

#[test]
fn a_held_item_waits_for_the_user_and_an_atomic_pipeline_is_held_whole() {
    let p = project(3);
    p.configure("[[rule]]\npaths = ['src/2']\naction = 'hold'");
    let steps = |head| {
        each_file(head, "echo x >> $TREEGATE_ITEM", "allow = ['src/']")
            + "[[step]]\nid = 'then'\nneeds = ['m']\nrun = 'touch then'"
    };
    let first = start(&p, &steps(""), &[]).is("held");
    assert_eq!(first.column("steps", "outcome"), "landed held landed -");
    again(&p, &["--resume", "last"]).is("held");
    p.tg(&["apply", first.text("/steps/1/run")]).is("landed");
    again(&p, &["--resume", "last"]).is("landed");
    assert_eq!((p.sh("cat src/* | grep -c x"), p.has("then")), ("3".into(), true));
    p.tg(&["undo", first.text("/run")]).is("landed");
    assert_eq!(p.sh("git status -s src then"), "");

    let atomic = start(&p, &steps("atomic = true"), &[]).is("held");
    assert_eq!(p.sh("git status -s src then"), "");
    p.tg(&["apply", atomic.text("/run")]).is("landed");
    p.tg(&["wait", atomic.text("/run")]).is("landed");
    again(&p, &["--resume", "last"]).is("unchanged");
    assert_eq!(p.sh("cat src/* | grep -c x"), "3");
    start(&p, &each_file("", "touch stray", "allow = ['src/']"), &[]).is("rejected");
}
