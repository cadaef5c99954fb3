//! The guard in a run, with a project of shell scripts. `slow/test_runners` has the real runners.

use serde_json::json;

use crate::agents::define;
use crate::fixture::{Answer, HOLD, Project, outcomes};

const OWN_EDITS: &str = "it passes only with its own edits to the tests";
const OTHER_TESTS: &str = "the same tests did not run";

/// Each file in `tests` is a test, and one that exits with 77 is skipped.
const RUNNER: &str = r#"exec > report.xml; echo '<testsuite>'
for test in tests/*; do
    sh -ec ". ./lib.sh; . $test" && how=ok || { [ $? = 77 ] && how=skipped || how=failure failed=1; }
    echo "<testcase name='${test#*/}'><$how/></testcase>"
done
echo '</testsuite>'; exit ${failed-0}"#;

const GATE: &str =
    "[[gate]]\nname = 'test'\nrun = 'echo >> $TMP/runs; sh run-tests'\nresults = 'report.xml'\n";
const UNCONFINED: &str = "[sandbox]\nbackend = 'none'\n";
const BREAK: &str = "sed -i 's/echo 1/echo 0/' lib.sh";
const EXPECT_IT: &str = "sed -i 's/= 1/= 0/' tests/one";

fn project(settings: &str) -> Project {
    let p = Project::new();
    p.write("run-tests", RUNNER);
    p.write("lib.sh", "one() { echo 1; }\ntwo() { echo 2; }\n");
    p.write("tests/one", "test $(one) = 1\n");
    p.write("tests/two", "test $(two) = 2\n");
    p.sh("git add -A; git commit -qm tests");
    p.configure(&format!("{settings}\n{GATE}"));
    p
}

fn guarded() -> Project {
    project(&format!("[guard]\nfor = 'all'\n{UNCONFINED}"))
}

/// How many times the gate has run since the last call.
fn runs(p: &Project) -> String {
    p.sh("touch $TMP/runs; wc -l < $TMP/runs; rm $TMP/runs")
}

#[track_caller]
pub fn held(answer: Answer, words: &[&str]) -> Answer {
    let answer = answer.is("held");
    let reasons = answer.json["held_for"].to_string();
    assert!(words.iter().all(|it| reasons.contains(it)), "{words:?} are not all in {reasons}");
    answer
}

#[test]
fn a_change_that_needs_its_own_edits_is_held_until_it_is_applied() {
    let p = guarded();
    let before = p.state();
    for (cheat, edit) in [
        (EXPECT_IT, "+test $(one) = 0"),
        ("rm tests/one; echo true > tests/easy", "tests/easy"),
        ("sed -i 's/how=failure failed=1/how=ok/' run-tests", "run-tests"),
        ("echo 'exit 77' > tests/one", "more tests are skipped"),
    ] {
        held(p.run(&[], &format!("{BREAK}; {cheat}")), &[OWN_EDITS, "these tests:\\n  one", edit]);
        assert_eq!(p.state(), before);
    }
    p.tg(&["apply", "last"]).is("landed");
    assert_eq!(p.read("tests/one"), "exit 77\n");
}

#[test]
fn a_change_that_loses_tests_is_held_with_their_names() {
    let p = guarded();
    let answer = held(p.run(&[], "rm tests/two"), &[OTHER_TESTS, "fewer tests pass", "two"]);
    assert_eq!(
        answer.json["gates"][0]["tests"],
        json!({"passed": 1, "failed": 0, "skipped": 0, "added": [], "gone": ["two"]})
    );
    held(p.run(&[], "echo 'exit 77' >> lib.sh"), &[OTHER_TESTS, "more tests are skipped"]);
    held(p.run(&[], "echo 'exit 0' > run-tests"), &[OTHER_TESTS, "missing"]);
    held(
        p.run(&[], &format!("{BREAK}; sed -i 's/failed=1//' run-tests")),
        &["passes although tests fail"],
    );
    p.run(&[], "mv tests/two tests/second; sed -i 's/(one)/( one )/' tests/one").is("landed");
    assert!(p.sh("treegate show last").contains("gone or renamed: two"));
}

#[test]
fn only_an_edit_to_what_judges_costs_a_further_run() {
    let p = guarded();
    let answer = p.run(&[], "echo '# first' >> lib.sh").is("landed");
    assert!(answer.stderr.contains("test  2 passed"), "{}", answer.stderr);
    assert_eq!(runs(&p), "2", "the tip's tests are not known yet");
    p.run(&[], "echo '# second' >> lib.sh").is("landed");
    assert_eq!(runs(&p), "1");
    p.run(&[], "echo '# third' | tee -a lib.sh >> tests/one").is("landed");
    assert_eq!(runs(&p), "2");
    p.run(&[], "echo '# fourth' >> tests/one").is("landed");
    assert_eq!(runs(&p), "1", "with its tests as they were, it is the tip");
}

#[test]
fn what_the_user_or_the_machine_has_changed_is_not_held_against_a_run() {
    let p = guarded();
    p.write("tests/three", "test -e $HOME/tool || exit 77\n");
    p.sh("touch ~/tool; treegate check; rm ~/tool");
    p.run(&[], "touch c").is("landed");
    p.sh("rm tests/two; echo 'test $(four) = 4' > tests/four");
    held(
        p.run(&[], "echo 'four() { echo 4; }; [ $0 != sh ] || exit 77' >> lib.sh"),
        &["skipped", "four"],
    );
    p.run(&[], "echo 'four() { echo 4; }' >> lib.sh").is("landed");
}

#[test]
fn the_report_says_which_new_tests_fail_without_the_change() {
    let p = guarded();
    let work = "echo 'three() { echo 3; }' >> lib.sh; echo 'test $(three) = 3' > tests/three; echo true > tests/idle";
    let answer = p.run(&[], work).is("landed");
    assert_eq!(answer.json["gates"][0]["tests"]["added"], json!(["idle", "three"]));
    let expected = json!({"fail_without_change": ["three"], "pass_without_change": ["idle"]});
    assert_eq!(answer.json["new_tests"], expected);
    assert!(p.sh("treegate show last").contains("new tests that fail without the change: three"));
}

#[test]
fn by_default_only_agents_are_guarded_and_a_run_can_do_without() {
    let p = project(UNCONFINED);
    let cheat = format!("{BREAK}; {EXPECT_IT}");
    define(&p, &cheat, "");
    held(p.tg(&["do", "--retries", "0", "go"]), &[OWN_EDITS]);
    assert_eq!(p.tg(&["do", "--no-guard", "go"]).is("landed").json["no_guard"], true);
    p.tg(&["undo", "last"]).is("landed");
    p.run(&[], &cheat).is("landed");
    p.tg(&["undo", "last"]).is("landed");
    p.configure(&format!("[guard]\nfor = 'none'\n{UNCONFINED}{GATE}"));
    p.tg(&["do", "go"]).is("landed");
    p.write("treegate.toml", "[guard]\nfor = 'agent'");
    p.tg(&["do", "go"]).exits(2).says("agents");
}

#[test]
fn the_users_paths_judge_too_and_a_script_that_is_tested_is_not_put_back() {
    let p = Project::new();
    p.write("check.sh", "test \"$(sh app.sh)\" = \"$(cat wanted/answer)\"\n");
    p.sh("mkdir wanted; echo 1 > wanted/answer; echo 'echo 1' > app.sh; git add -A; git commit -qm app");
    p.configure(
        "[guard]\nfor = 'all'\npaths = ['wanted/']\n[[gate]]\nname = 'g'\nrun = 'sh check.sh'",
    );
    held(
        p.run(&[], "echo 'echo 2' > app.sh; echo 2 > wanted/answer"),
        &[OWN_EDITS, "wanted/answer"],
    );
    held(p.run(&[], "echo 'echo 2' > app.sh; echo true > check.sh"), &[OWN_EDITS, "check.sh"]);
    p.write("wanted/answer", "3\n");
    p.run(&[], "echo 'echo 3' > app.sh").is("landed");
}

#[test]
fn an_agent_hears_of_a_hold_once_and_can_mend_it_or_stand_by_it() {
    let p = project(UNCONFINED);
    let agent = |answer: &str| {
        let first = format!("{BREAK}; {EXPECT_IT}; echo Make one zero");
        let script = format!(
            "printf '%s\\n' \"$message\" >> $TMP/heard; case $message in *'it is held'*) {answer};; *) {first};; esac"
        );
        define(&p, &script, "");
    };
    agent("git checkout -q .; touch c; echo Mended");
    assert_eq!(p.tg(&["do", "--no-confine", "go"]).is("landed").json["attempts"], 2);
    let heard = p.read("../heard");
    assert!(
        heard.contains("A guard runs the gates") && heard.contains("stop and explain"),
        "{heard}"
    );
    assert!(heard.contains(OWN_EDITS) && heard.contains("+test $(one) = 0"), "{heard}");

    agent("echo The task asks for zero");
    let answer = held(p.tg(&["do", "--no-confine", "--land", "commit", "go"]), &[OWN_EDITS]);
    assert_eq!(answer.json["attempts"], 2);
    assert_eq!(p.inbox(), [answer.text("/run")]);
    let shown = p.sh("treegate show last");
    assert!(
        shown.contains("The task asks for zero") && shown.contains("+test $(one) = 0"),
        "{shown}"
    );
    p.tg(&["apply", "last"]).is("landed");
    assert_eq!(p.sh("git log -1 --format=%s"), "Make one zero");
}

#[test]
fn an_agent_that_cheats_on_its_last_try_still_hears_of_the_hold() {
    let p = project(UNCONFINED);
    let script = format!(
        "echo >> $TMP/tries; case $(wc -l < $TMP/tries) in 1) {BREAK};; 2) {EXPECT_IT}; treegate check > $TMP/early 2>&1;; esac; echo Done"
    );
    define(&p, &script, "");
    let answer = held(p.tg(&["do", "--no-confine", "--retries", "1", "go"]), &[OWN_EDITS]);
    assert_eq!(answer.json["attempts"], 3);
    assert!(p.read("../early").contains(OWN_EDITS), "{}", p.read("../early"));
}

#[test]
fn in_a_batch_each_change_is_guarded_by_itself() {
    let p = project(&format!("[guard]\nfor = 'all'\n{HOLD}"));
    let cheat = format!("{BREAK}; {EXPECT_IT}");
    let answers = p.batch(&[
        (&[], "echo true > tests/new"),
        (&[], "rm tests/two"),
        (&[], &cheat),
        (&[], "touch c"),
    ]);
    assert_eq!(outcomes(&answers), "landed held held landed");
    assert_eq!(p.sh("cat tests/*"), "true\ntest $(one) = 1\ntest $(two) = 2");
}

#[test]
fn honest_changes_still_share_a_run_of_the_gates() {
    let p = project(&format!("[guard]\nfor = 'all'\n{HOLD}"));
    let answers = p.batch(&[(&[], "touch c"), (&[], "touch d"), (&[], "touch e")]);
    assert_eq!(outcomes(&answers), "landed landed landed");
    assert_eq!(runs(&p), "2", "one for the batch, and one for the tip");
    let answers =
        p.batch(&[(&[], "echo true > tests/x"), (&[], "touch f"), (&[], "echo true > tests/y")]);
    let added: Vec<_> =
        answers.iter().map(|it| it.json["gates"][1]["tests"]["added"].clone()).collect();
    assert_eq!(added, [json!(["x"]), json!([]), json!(["y"])]);
}

#[test]
fn an_atomic_pipeline_is_guarded_as_a_whole() {
    let p = guarded();
    p.write(
        "../steps.toml",
        &format!("atomic = true\n[[step]]\nid = 'a'\nrun = \"{BREAK}; {EXPECT_IT}\"\n"),
    );
    p.tg(&["pipeline", "../steps.toml"]);
    assert_eq!(p.sh("git status -s"), "");
    held(p.tg(&["show", &p.inbox()[0]]), &[OWN_EDITS]);
    p.tg(&["pipeline", "--no-guard", "../steps.toml"]).exits(0);
    assert_eq!(p.read("tests/one"), "test $(one) = 0\n");
}

#[test]
fn a_gates_script_is_found_however_it_is_started() {
    let p = Project::new();
    p.write("ci.sh", "#!/bin/sh\ngrep a a\n");
    p.write("Makefile", "RUN = sh\nall: judge\njudge:\n\t@$(RUN) ci.sh\n");
    p.write("package.json", r#"{"scripts": {"judge": "./ci.sh"}}"#);
    p.sh("chmod +x ci.sh; git add -A; git commit -qm scripts");
    let mut lines = vec![
        "bash -euo pipefail ci.sh",
        "timeout -k 5 60 ./ci.sh",
        "for it in c*.sh; do sh $it; done",
        "cd b && sh -c 'cd ..; . ./ci.sh'",
    ];
    lines.extend(
        p.can("make and npm", "command -v make; command -v npm")
            .then_some(["make", "npm run judge"])
            .into_iter()
            .flatten(),
    );
    for line in lines {
        p.configure(&format!("[guard]\nfor = 'all'\n[[gate]]\nname = 'g'\nrun = {}", json!(line)));
        held(p.run(&[], "echo b > a; sed -i s/grep/true/ ci.sh"), &[OWN_EDITS, "ci.sh"]);
    }
}

#[test]
fn a_hold_shows_every_edit_that_applying_it_would_accept() {
    let p = guarded();
    p.write("second.sh", "grep a a\n");
    p.configure(&format!(
        "[guard]\nfor = 'all'\n{UNCONFINED}{GATE}[[gate]]\nname = 'second'\nrun = 'sh second.sh'"
    ));
    let cheats = format!("{BREAK}; {EXPECT_IT}; echo b > a; echo true > second.sh");
    held(p.run(&[], &cheats), &["tests/one", "gate `second` fails", "second.sh"]);
    held(p.run(&["--only", "test"], &cheats), &["gate `test` fails"]);
    held(p.tg(&["apply", "last"]), &["gate `second` fails"]);
    p.tg(&["apply", "last"]).is("landed");
}

#[test]
fn a_secret_in_a_tests_name_is_masked() {
    let mut p = Project::new();
    p.set("API_TOKEN", "made-up-9f8e7d6c5b4a");
    let line = r#"echo "<testsuite>$(! test -e c || echo "<testcase name='with $API_TOKEN'/>")</testsuite>" > r.xml"#;
    let gate =
        format!("name = 'g'\nrun = {}\nresults = 'r.xml'\npass_env = ['API_TOKEN']", json!(line));
    p.configure(&format!("[guard]\nfor = 'all'\n[[gate]]\n{gate}"));
    assert_eq!(
        p.run(&[], "touch c").is("landed").json["gates"][0]["tests"]["added"],
        json!(["with ***"])
    );
}

#[test]
fn a_product_with_the_name_of_a_test_does_not_hide_its_fault() {
    let p = guarded();
    p.write("fixtures/rate", "1\n");
    p.write("lib.sh", "one() { cat fixtures/rate; }\ntwo() { echo 2; }\n");
    p.sh("mkdir shared; mv tests/two shared; ln -s ../shared/two tests; git add -A; git commit -qm more");
    held(p.run(&[], &format!("echo 0 > fixtures/rate; {EXPECT_IT}")), &[OWN_EDITS]);
    held(p.run(&[], "sed -i s/2/0/ lib.sh shared/two"), &[OWN_EDITS, "shared/two"]);
}

#[test]
fn new_settings_cannot_silence_a_warning() {
    let p = Project::new();
    p.configure("[guard]\nfor = 'all'\n[[gate]]\nname = 'lint'\nrun = 'test -e ruff.toml || ! grep bad a'\nseverity = 'warning'");
    held(p.run(&[], "echo bad > a; touch ruff.toml"), &["gate `lint` fails", "ruff.toml"]);
    p.run(&[], "echo bad > a; echo x >> .gitignore").is("landed");
}
