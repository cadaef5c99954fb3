//! Work that nobody watches: `--after`, usage limits and `--budget`.

use serde_json::json;

use crate::agents::define;
use crate::fixture::{Project, eventually, pause};
use crate::tasks::states;

fn stage_of(p: &Project, run: &str) -> String {
    let status = p.tg(&["status"]);
    let own = status.json["runs"].as_array().unwrap().iter().find(|it| it["run"] == run);
    own.map_or("ended", |it| it["stage"].as_str().unwrap()).to_owned()
}

#[test]
fn a_run_starts_once_the_tasks_before_it_have_landed_and_waits_while_one_is_in_the_inbox() {
    let p = Project::new();
    p.configure("[pool]\nmax_workers = 1");
    p.detach(
        &["--name", "one", "--gate", "test -e good"],
        &format!("echo 1 > one; {}", pause("one")),
    );
    p.detach(&["--name", "two", "--land", "none"], "echo 2 > two");
    let last = p.detach(&["--after", "one", "--after", "two"], "cat one two > both");
    p.wait_for("one.waiting");
    p.sh("rm $TMP/one.waiting");
    p.tg(&["wait", "one"]).is("gate_failed");
    p.tg(&["wait", "two"]).is("held");
    p.tg(&["continue", "one", "--", "touch", "good"]).is("landed");
    p.tg(&["wait", &last, "--timeout", "1s"]).exits(124);
    assert_eq!(stage_of(&p, &last), "after");
    p.tg(&["apply", "two"]).is("landed");
    p.tg(&["wait", &last]).is("landed");
    assert_eq!(p.read("both"), "1\n2\n");
}

#[test]
fn a_run_does_not_start_after_a_task_that_was_dropped_or_landed_elsewhere() {
    let p = Project::new();
    p.run(&["--after", "nothing"], "true").exits(1).says("no run `nothing`");
    p.run(&["--name", "one", "--gate", "false"], "touch one").is("gate_failed");
    let waiting = p.detach(&["--after", "one"], "touch two");
    p.tg(&["stop", &waiting]).exits(0);
    let again = p.tg(&["continue", "--detach", &waiting]).is("running");
    assert_eq!(stage_of(&p, again.text("/run")), "after");
    p.tg(&["drop", "one"]).exits(0);
    p.tg(&["wait", again.text("/run")]).is("error").says("dropped");
    assert!(!p.has("two"));
    assert!(p.tg(&["continue", again.text("/run")]).is("landed").stderr.contains("starts without"));

    p.run(&["--name", "files"], "touch files").is("landed");
    p.tg(&["continue", "files", "--", "false"]).is("worker_failed");
    p.tg(&["drop", "files"]).exits(0);
    p.run(&["--after", "files", "--land", "commit"], "cp files copy").is("error").says("commit it");
    p.sh("git add -A; git commit -qm files");
    p.tg(&["continue", "last"]).is("landed");

    p.run(&["--name", "side", "--branch", "side"], "touch side").is("landed");
    p.run(&["--after", "side"], "touch next").is("error").says("--branch side");
    p.run(&["--after", "side", "--branch", "side"], "mv side next").is("landed");
}

#[test]
fn a_detached_run_waits_for_a_usage_limit_without_a_seat_and_then_goes_on() {
    let p = Project::new();
    p.configure("[pool]\nmax_workers = 1");
    let limited = "case $message in *HOURS*) wait=2h;; *) wait=1s;; esac
        if [ -e half ]; then printf '%s' \"$message\" > rest; else touch half; echo \"usage limit reached; try again in $wait\"; exit 1; fi";
    define(&p, limited, "");
    p.tg(&["do", "go"]).is("error").says("usage limit");

    let long =
        p.tg(&["do", "--detach", "--name", "long", "HOURS"]).is("running").text("/run").to_owned();
    eventually("the wait", || stage_of(&p, &long) == "limit");
    let until = p.tg(&["show", &long]).text("/waits_until").to_owned();
    let left =
        humantime::parse_rfc3339(&until).unwrap().duration_since(std::time::SystemTime::now());
    assert!((7000..=7200).contains(&left.unwrap().as_secs()), "{until}");
    assert!(p.sh("treegate status").contains(&format!("until {}", &until[..16])));
    p.tg(&["continue", "long", "a message"]).is("running");

    p.tg(&["do", "--detach", "--name", "short", "--retries", "0", "go"]).is("running");
    assert_eq!(p.tg(&["wait", "short"]).is("landed").column("changes", "path"), "half rest");
    assert!(p.read("rest").contains("usage limit stopped you"));
    assert!(p.tg(&["stop", &long]).json["waits_until"].is_null());
}

#[test]
fn a_detached_run_does_not_wait_for_credit_or_for_a_failed_test() {
    let p = Project::new();
    for words in ["Your credit balance is too low", "FAILED test_rate_limit.py"] {
        define(&p, &format!("echo {words}; exit 1"), "");
        p.tg(&["do", "--detach", "go"]).is("running");
        assert_eq!(p.tg(&["wait", "last"]).is("error").text("/error/kind"), "rate_limited");
    }
}

#[test]
fn a_budget_bounds_a_task_with_its_retries_and_its_later_runs() {
    let p = Project::new();
    define(&p, "touch new", "");
    p.tg(&["do", "--budget", "1", "go"]).exits(2).says("reports no cost");
    for wrong in ["0", "NaN", "a lot"] {
        p.tg(&["do", "--budget", wrong, "go"]).exits(2).says("above 0");
    }
    define(&p, "touch new", "reports_cost = true");
    p.tg(&["do", "--budget", "1", "go"]).is("error").says("reported no cost");
    p.tg(&["drop", "last"]).exits(0);

    let result = json!({"type": "result", "result": "Done", "total_cost_usd": 0.4, "modelUsage": {"m": {"inputTokens": 9}}});
    let script = format!("echo {{args}} >> left; printf %s \"$message\" > seen; echo '{result}'");
    define(&p, &script, "output = 'claude'\nreports_cost = true\nbudget_args = ['{budget}']");
    let gate = "echo EXPECTED-$((6*7)); test $(wc -l < left) = 4";
    let first =
        p.tg(&["do", "--name", "task", "--budget", "$1", "--retries", "9", "--gate", gate, "go"]);
    let first = first.is("error").says("$1.2000");
    assert_eq!((first.text("/error/kind"), &first.json["attempts"]), ("over_budget", &json!(3)));
    assert!(p.sh("treegate status").contains("$1.20") && states(&p) == "task:failed");
    p.tg(&["continue", first.text("/run"), "more"]).exits(1).says("budget");
    p.sh("treegate status | sed -n 's/.*next: //p' | sh -e");
    assert_eq!(p.sh("xargs printf '%.1f ' < left"), "1.0 0.6 0.2 0.8");
    assert!(p.read("seen").contains("EXPECTED-42"));
}
