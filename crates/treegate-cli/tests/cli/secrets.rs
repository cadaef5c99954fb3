//! A secret that treegate has supplied does not land, and is in no log or report.

use crate::agents::define;
use crate::fixture::Project;

const KEY: &str = "made-up-4fJ9x2Lq8Zr7Tk3Vb6";

fn with_env_file() -> Project {
    let p = Project::new();
    p.write(".env", &format!("HOST=localhost\nDB_PASSWORD=postgres\nAPI_KEY={KEY}\n"));
    p.sh("echo .env > .worktreeinclude; git add -A; git commit -qm include");
    p
}

#[track_caller]
fn assert_unrecorded(p: &Project) {
    let found = p.sh(&format!("grep -rl {KEY} .git/treegate/runs .git/treegate/history* || true; git log --all --format=%h --grep {KEY}"));
    assert_eq!(found, "");
}

#[test]
fn a_key_from_an_included_file_is_rejected_and_its_ordinary_values_are_not() {
    let p = with_env_file();
    let answer = p
        .run(&[], "cp .env .env.example")
        .is("rejected")
        .says("API_KEY in .env")
        .says(".env.example");
    assert!(!format!("{answer:?}").contains(KEY));
    p.tg(&["apply", "last", "--allow-protected"]).is("rejected");
    p.run(&[], "printf '\\0' | cat - .env > data.bin").is("rejected");
    p.run(&[], ". ./.env; touch $API_KEY").is("rejected");
    p.run(&["--retries", "1"], "cp .env .env.example; [ -z \"${TREEGATE_FEEDBACK-}\" ] || sed -i 's/API_KEY=.*/API_KEY=/' .env.example").is("landed");
    assert_eq!(p.read(".env.example"), "HOST=localhost\nDB_PASSWORD=postgres\nAPI_KEY=\n");
}

#[test]
fn a_value_that_the_user_has_committed_is_no_secret() {
    let p = with_env_file();
    p.sh("cp .env example");
    p.run(&[], "echo more >> example").is("landed");
    p.run(&[], "cp .env other").is("rejected");
    p.sh("git add example; git commit -qm example");
    p.tg(&["apply", "last"]).is("landed");
}

#[test]
fn a_passed_variable_stays_a_secret_for_a_later_run_that_lacks_it() {
    let mut p = Project::new();
    p.configure("[sandbox]\npass_env = ['TOKEN']");
    p.set("TOKEN", KEY);
    p.run(&[], "echo \"token = $TOKEN\" > c").is("rejected").says("the variable TOKEN");
    p.env.pop();
    p.tg(&["apply", "last"]).is("rejected");
    p.tg(&["continue", "last", "--", "mv", "c", "d"]).is("rejected");
    p.tg(&["continue", "last", "--", "sh", "-c", "echo none > d"]).is("landed");
    assert_unrecorded(&p);
}

#[test]
fn a_login_is_rejected_too_and_masked_in_the_answer_and_the_commit() {
    let p = Project::new();
    p.write("../home/.mine/auth.json", &format!(r#"{{"access_token": "{KEY}"}}"#));
    let keys = "state = ['~/.mine']\nlogin = ['auth.json']";
    define(&p, "cp ~/.mine/auth.json c", keys);
    p.tg(&["do", "--retries", "0", "x"]).is("rejected").says("login");
    define(&p, "touch c; cat ~/.mine/auth.json", keys);
    let answer = p.tg(&["do", "--land", "commit", "x"]).is("landed");
    assert_eq!(p.sh("git log -1 --format=%s"), r#"{"access_token": "***"}"#);
    assert!(!format!("{answer:?}").contains(KEY));
    assert_unrecorded(&p);
}

#[test]
fn output_is_masked_even_if_it_comes_in_pieces() {
    let p = with_env_file();
    let print = "head -c -9 .env; sleep 0.1; tail -c 9 .env; printf made";
    p.configure(&format!("[worktrees]\nsetup = '{print}'"));
    let answer = p.run(&["--gate", &format!("{print}; false")], &format!("{print} >&2; touch c"));
    assert_eq!(
        p.tg(&["show", "last"]).text("/gates/0/output").lines().skip(2).collect::<Vec<_>>(),
        ["API_KEY=***", "made"],
        "{answer:?}"
    );
    assert!(p.sh("treegate output last").ends_with("API_KEY=***\nmade"));
    assert_unrecorded(&p);
}

#[test]
fn a_branch_is_not_merged_with_a_secret_in_an_earlier_commit() {
    let p = with_env_file();
    p.sh("git switch -qc side; cp .env c; git add c; git commit -qm add; echo > c; git commit -qam remove; git switch -q main");
    p.tg(&["merge", "side"]).is("rejected");
    p.tg(&["merge", "side", "--squash"]).is("landed");
}
