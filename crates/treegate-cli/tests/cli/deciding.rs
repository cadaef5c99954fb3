//! What becomes of ended runs: the inbox, applying a part, committing, undoing, and finding them.

use crate::fixture::Project;

fn landed(p: &Project, name: &str, worker: &str) -> String {
    p.run(&["--name", name], worker).is("landed").text("/run").to_owned()
}

#[test]
fn the_inbox_has_each_run_until_it_is_applied_continued_or_dropped() {
    let p = Project::new();
    landed(&p, "good", "touch good");
    p.tg(&["check", "--gate", "false"]).is("gate_failed");
    let waiting = [
        p.run(&[], "touch c; exit 1").is("worker_failed"),
        p.run(&["--gate", "false"], "touch d").is("gate_failed"),
        p.run(&[], "touch treegate.toml").is("rejected"),
        p.run_during(&[], "echo step > a", "echo user > a").is("conflict"),
        p.run(&["--land", "none"], "touch e").is("held"),
    ];
    let [failed, gated, rejected, conflict, held] =
        [0, 1, 2, 3, 4].map(|it| waiting[it].text("/run"));
    assert_eq!(p.inbox(), [held, conflict, rejected, gated, failed]);
    assert!(p.sh("treegate status").matches("next: treegate").count() >= 5);
    p.tg(&["apply", held]).is("landed");
    p.tg(&["continue", failed, "--", "true"]).is("landed");
    p.tg(&["drop", rejected, "nonesuch"]).exits(1);
    assert_eq!(p.inbox(), [conflict, rejected, gated]);
    p.tg(&["drop", rejected, gated]).exits(0);
    assert_eq!(p.inbox(), [conflict]);
    p.tg(&["apply", gated, "--no-gates"]).is("landed");
}

#[test]
fn part_of_a_run_is_gated_as_that_part_and_the_rest_can_follow() {
    let p = Project::new();
    let gate = "test ! -e c || grep more a";
    let held = p.run(&["--land", "none", "--gate", gate], "echo more | tee -a a b/x c '*'");
    let run = held.text("/run");
    p.tg(&["apply", run, "--", "c"]).is("gate_failed");
    p.tg(&["drop", "last"]).exits(0);
    p.tg(&["apply", run, "--", "lines"]).exits(2).says("changed nothing at `lines`");
    let part = p.tg(&["-C", "b", "apply", run, "--", ".", "../*"]).is("landed");
    assert_eq!(part.column("changes", "path"), "* b/x");
    assert_eq!(p.inbox(), [run]);
    p.tg(&["apply", run, "--", "a", "c"]).is("landed");
    assert!(p.inbox().is_empty());
    assert_eq!(p.sh("cat a b/x c"), "a\nmore\nx\nmore\nmore");
}

#[test]
fn the_rest_of_a_run_is_found_by_its_name_and_leaves_out_what_has_landed() {
    for rest in [&["apply", "both"][..], &["continue", "both", "--land", "files", "--", "true"]] {
        let p = Project::new();
        p.run(&["--name", "both", "--land", "none"], "echo more | tee -a a b/x").is("held");
        assert!(p.tg(&["apply", "both", "--", "a"]).is("landed").stderr.contains("treegate apply"));
        p.sh("echo mine >> a");
        assert_eq!(p.tg(rest).is("landed").column("changes", "path"), "b/x");
        assert_eq!(p.read("a"), "a\nmore\nmine\n");
    }
}

#[test]
fn a_run_can_be_committed_with_the_one_that_took_its_change_back() {
    let p = Project::new();
    p.tg(&["commit", &landed(&p, "add", "touch n"), &landed(&p, "remove", "rm n")]).exits(0);
    assert_eq!(p.sh("git log --format=%s"), "remove\nadd\nfirst");
}

#[test]
fn commit_keeps_the_users_edits_and_staging_even_in_the_same_file() {
    let p = Project::new();
    p.sh("sed -i s/^1$/staged/ lines; git add lines; sed -i s/^50$/unstaged/ lines; touch mine");
    let one = landed(&p, "one", "sed -i s/^20$/one/ lines; touch c; rm a");
    let two = p.run(&["-m", "Second"], "sed -i s/^30$/two/ lines; chmod +x c").is("landed");
    let files = p.sh("cksum lines c");
    let made = p.tg(&["commit", two.text("/run"), &one]).exits(0);
    assert_eq!(made.text("/1/commit"), p.sh("git rev-parse HEAD"));
    let added = |what: &str| p.sh(&format!("git diff {what} | grep '^+[a-z]'"));
    assert_eq!(p.sh("git log --format=%s"), "Second\none\nfirst");
    assert_eq!(
        ["HEAD~2 HEAD~", "HEAD~ HEAD", "--cached", ""].map(added),
        ["+one", "+two", "+staged", "+unstaged"]
    );
    assert_eq!(p.sh("git status -s"), "MM lines\n?? mine");
    assert_eq!(p.sh("cksum lines c"), files);
    p.tg(&["commit", &one]).exits(0);
    assert_eq!(p.sh("git rev-list --count HEAD"), "3");
}

#[test]
fn commit_makes_all_its_commits_or_none() {
    let p = Project::new();
    let (first, other) = (landed(&p, "first", "echo 1 > a"), landed(&p, "other", "touch c"));
    let (second, undone) = (landed(&p, "second", "echo 2 > a"), landed(&p, "undone", "touch d"));
    p.tg(&["undo", &undone]).is("landed");
    let (held, before) = (p.run(&["--land", "none"], "touch e"), p.state());
    p.tg(&["commit", &other, &second]).exits(5).says(&format!("treegate commit {first} "));
    p.tg(&["commit", &other, &undone]).exits(1).says("was undone");
    p.tg(&["commit", &other, held.text("/run")]).exits(1).says("did not land");
    assert_eq!(p.state(), before);
    p.tg(&["commit", &first, &other, &second]).exits(0);
    assert_eq!(p.sh("git status -s; git log --format=%s -3"), "second\nother\nfirst");
}

#[test]
fn a_gated_undo_is_judged_and_a_plain_one_warns_of_later_runs() {
    let p = Project::new();
    p.configure("[[gate]]\nname = 'test'\nrun = 'test -e defined -o ! -e used'");
    let (defines, uses) = (landed(&p, "define", "touch defined"), landed(&p, "use", "touch used"));
    p.tg(&["undo", &defines, "--gated"]).is("gate_failed");
    assert!(p.has("defined"));
    let undo = p.tg(&["undo", &defines]).is("landed");
    assert!(undo.text("/warnings/0").contains(&uses));
    assert_eq!(p.tg(&["show", &defines]).text("/undone_by"), undo.text("/run"));
    assert!(p.sh("treegate log").contains(&format!("(undone by {})", undo.text("/run"))));
    assert_eq!(p.tg(&["undo", &uses, "--gated"]).is("landed").column("gates", "status"), "passed");
}

#[test]
fn runs_are_found_by_name_outcome_time_and_path() {
    let p = Project::new();
    landed(&p, "fix", "echo 1 >> a");
    let again = landed(&p, "fix", "echo said; mv b/x moved; seq 3 >> a");
    p.run(&["--name", "bad"], "touch bb; exit 1").is("worker_failed");
    let shown = p.tg(&["show", "fix"]);
    assert_eq!([shown.text("/run"), shown.text("/command/0")], [&*again, "sh"]);
    assert_eq!(p.sh("treegate output fix"), "said");
    assert_eq!(p.tg(&["diff", "fix", "--stat", "--", "a"]).json["changes"][0]["added"], 3);
    for (filter, steps) in [
        (&["--outcome", "landed"][..], "fix fix"),
        (&["--outcome", "held,worker_failed"], "bad"),
        (&["--since", "1h", "-n", "2"], "bad fix"),
        (&["--since", "2999-01-01"], ""),
        (&["--", "b"], "fix"),
        (&["-n", "1", "--", "a"], "fix"),
        (&["--", "%"], ""),
    ] {
        let found = p.tg(&[&["log"], filter].concat()).exits(0).json;
        let found = found.as_array().unwrap().iter().map(|it| it["step"].as_str().unwrap());
        assert_eq!(Vec::from_iter(found).join(" "), steps, "{filter:?}");
    }
    p.tg(&["log", "--since", "soon"]).exits(2);
}

#[test]
fn commands_say_when_a_run_is_not_what_they_are_for() {
    let p = Project::new();
    p.tg(&["check", "--gate", "true"]).exits(0);
    for command in ["undo", "commit", "diff", "apply"] {
        p.tg(&[command, "last"]).is("error").says("was a `treegate check`");
    }
    p.run(&["--name", "done"], "touch c").is("landed");
    assert!(p.sh("treegate drop done").contains("was not waiting for you"));
    assert!(p.sh("treegate stop done").contains("had ended already"));
    let (one, two) = (p.detach(&[], "sleep 600"), p.detach(&[], "sleep 600"));
    let stopped = p.tg(&["stop", &one, &two]).exits(0).json;
    assert_eq!([&stopped[0]["outcome"], &stopped[1]["outcome"]], ["interrupted"; 2]);
}
