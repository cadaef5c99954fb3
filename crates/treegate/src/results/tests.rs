//! The real runners are in the program's tests. These are the rules for comparing their results.

use super::{Asking, Loss, Observed, ResultFile, Results, names_a_runner};

/// A passing gate's results, from words such as `a b:skipped c:failure`.
fn ran(tests: &str) -> Observed {
    let case = |word: &str| match word.rsplit_once(':').filter(|it| !it.0.ends_with(':')) {
        Some((name, how)) => format!("<testcase name='{name}'><{how}/></testcase>"),
        None => format!("<testcase name='{word}'/>"),
    };
    let text = format!(
        "\u{feff}<testsuite>{}</testsuite>",
        tests.split_whitespace().map(case).collect::<String>()
    );
    let results = Results::read("", &[ResultFile { text, was_asked_for: true }]);
    Observed { has_passed: true, results, output: String::new() }
}

fn failing(tests: &str) -> Observed {
    Observed { has_passed: false, ..ran(tests) }
}

fn printed(output: &str) -> Observed {
    Observed { has_passed: true, results: Results::read(output, &[]), output: String::new() }
}

fn names(words: &str) -> Vec<String> {
    words.split_whitespace().map(String::from).collect()
}

#[test]
fn a_test_that_is_added_renamed_or_moved_is_no_loss() {
    for after in [
        "x::a x::b s:skipped",
        "x::a x::c s:skipped",
        "y::a y::b t:skipped",
        "x::a x::b s",
        "x::a x::b n",
    ] {
        assert_eq!(ran("x::a x::b s:skipped").loss(&ran(after)), None, "{after}");
    }
}

#[test]
fn a_loss_has_the_names_of_its_tests() {
    let before = ran("x::a x::b s:skipped");
    let fewer = Loss::Fewer { before: 2, after: 1, names: names("x::b") };
    assert_eq!(before.loss(&ran("y::a s:skipped")), Some(fewer));
    let swapped = Loss::Skipped { before: 1, after: 1, names: names("x::b") };
    assert_eq!(before.loss(&ran("x::a x::b:skipped s")), Some(swapped));
    assert_eq!(
        before.loss(&ran("x::a x::b:failure n s:skipped")),
        Some(Loss::Ignored { names: names("x::b") })
    );
    assert_eq!(before.loss(&printed("")), Some(Loss::Missing));
    assert_eq!(before.loss(&printed("2 passed, 1 skipped in 0.1s")), Some(Loss::Missing));
    assert_eq!(
        before
            .loss(&printed("a:test: cache hit, replaying logs\na:test: Tests:  2 passed, 2 total")),
        None
    );
}

#[test]
fn a_test_that_fails_on_the_tip_has_to_pass() {
    let before = failing("a b:failure");
    assert_eq!(before.loss(&ran("a b")), None);
    assert!(matches!(before.loss(&ran("a")), Some(Loss::Fewer { .. })));
    assert!(matches!(before.loss(&ran("a b:skipped n")), Some(Loss::Skipped { .. })));

    let unbuilt = Observed::default();
    assert_eq!(unbuilt.loss(&printed("")), Some(Loss::Missing));
    let none = "running 0 tests\ntest result: ok. 0 passed; 0 failed\n";
    assert_eq!(unbuilt.loss(&printed(none)), None);
    assert_eq!(unbuilt.loss(&printed(&format!("running 2 tests\n{none}"))), Some(Loss::Missing));
    assert_eq!(unbuilt.loss(&printed("test result: ok. 1 passed; 0 failed; 2 ignored")), None);
}

#[test]
fn in_a_batch_one_changes_new_test_does_not_make_up_for_anothers_loss() {
    assert!(ran("a b").is_kept_in(&ran("a b n"), true));
    assert!(!ran("a b").is_kept_in(&ran("a n"), true));
    let unnamed = printed("Ran 2 tests in 0.1s\n\nOK\n");
    assert!(unnamed.is_kept_in(&unnamed, false) && !unnamed.is_kept_in(&unnamed, true));
}

#[test]
fn a_quiet_unittest_names_its_failures() {
    let output =
        "F.\n====\nFAIL: test_a (m.T.test_a)\n----\nRan 2 tests in 0.1s\n\nFAILED (failures=1)\n";
    let failed = Loss::Ignored { names: names("m.T::test_a") };
    assert_eq!(printed("Ran 2 tests in 0.1s\n\nOK\n").loss(&printed(output)), Some(failed));
}

#[test]
fn other_output_is_not_taken_for_results() {
    let output = "Found 2 errors in 1 file\n--- a/x\n3 pending requests\nRan 3 hooks\nFinished in 0.2s\n1..x\n";
    assert_eq!(
        Results::read(
            output,
            &[ResultFile { text: "<testsuite><testc".into(), was_asked_for: false }]
        ),
        None
    );
}

#[test]
fn a_runner_is_known_by_its_command() {
    for line in [
        ". .venv/bin/activate && python -m pytest",
        "cargo +nightly test",
        "./mvnw -B verify",
        "node --test",
    ] {
        assert!(names_a_runner(line), "{line}");
    }
    for line in [
        "pip install pytest",
        "cargo test --no-run",
        "mvn compile",
        "test -f pytest.ini",
        "sh test.sh",
    ] {
        assert!(!names_a_runner(line), "{line}");
    }
    assert_eq!(
        Asking::Names.in_line("python -m unittest discover -s t"),
        "python -m unittest discover -v -s t"
    );
    assert_eq!(
        Asking::Names.in_line("python -m unittest 2>&1 | grep OK"),
        "python -m unittest 2>&1 | grep OK"
    );
    assert_eq!(Asking::Nothing.in_line("python -m unittest"), "python -m unittest");
}
