//! One contract for gates on this machine and on each kind of cluster. The clusters take part
//! only with the feature `_clusters`.

use crate::fixture::{Answer, Project, outcomes};
use crate::guard::held;
use crate::slow::cluster::{Server, can_run_cluster, endpoint, free_port};

/// Stands in for bubblewrap on a cluster whose commands run in a folder, with the machine's own `/`.
const IN_A_FOLDER: &str = r#"#!/bin/sh
for word; do
    shift
    case $word in /bin/sh) has_command=true ;; esac
    if [ "$has_command" ]; then set -- "$@" "$word"
    elif [ "$word" = / ] && [ "$before" = --bind ]; then folder=$last; fi
    before=$last last=$word
done
[ "$folder" ] || exit 1
cd "$folder" && exec env -i "$@"
"#;

struct Runner {
    p: Project,
    server: Option<Server>,
}

impl Runner {
    /// Each `[[gate]]` of `text` runs in this place.
    fn configure(&self, text: &str) {
        self.p.configure(&match &self.server {
            Some(server) => {
                text.replace("[[gate]]\n", "[[gate]]\nremote = true\n")
                    + "\n"
                    + &endpoint(server.port)
            }
            None => text.into(),
        });
    }

    fn gate(&self, line: &str, more: &str) {
        self.configure(&format!("[[gate]]\nname = 'g'\nrun = '''{line}'''\n{more}"));
    }

    #[track_caller]
    fn run(&self, worker: &str, outcome: &str) -> Answer {
        let answer = self.p.run(&[], worker).is(outcome);
        assert_eq!(answer.text("/sandbox") == "remote", self.server.is_some());
        answer
    }
}

fn for_each_runner(test: impl Fn(&Runner, &Project)) {
    let clusters = cfg!(feature = "_clusters").then_some(["its own root", "in a folder"]);
    for kind in ["local"].into_iter().chain(clusters.into_iter().flatten()) {
        let mut p = Project::new();
        if !(p.has_bubblewrap() && (kind == "local" || can_run_cluster(&p))) {
            return;
        }
        println!("the runner: {kind}");
        let usual = p.env.clone();
        if kind == "in a folder" {
            p.write("../bin/bwrap", IN_A_FOLDER);
            p.set("PATH", &p.sh("chmod +x $TMP/bin/bwrap; echo $TMP/bin:$PATH"));
        }
        let server = (kind != "local").then(|| Server::cluster_at(&p, free_port(), 2, &[]));
        p.env = usual;
        let mut runner = Runner { p, server };
        test(&runner, &runner.p);
        runner.server = None;
    }
}

#[test]
fn a_pass_lands_and_a_failure_is_kept_with_its_output() {
    for_each_runner(|r, p| {
        r.gate("echo \"in $PWD/a\"; echo said >&2; ! grep bad a", "");
        let passed = r.run("echo good > a", "landed");
        assert_eq!(p.read("a"), "good\n");
        assert_eq!(passed.text("/gates/0/output").trim(), p.expand("in $REPO/a\nsaid"));
        let failed = r.run("echo bad > a", "gate_failed");
        assert_eq!((p.read("a"), p.kept(&failed, "a")), ("good\n".into(), "bad".into()));
        assert_eq!(failed.json["gates"][0]["fails_without_change"], false);
        assert!(p.sh("treegate output last --gate g").ends_with("said\nbad"));
    });
}

#[test]
fn a_gate_that_takes_too_long_or_cannot_start_has_failed() {
    for_each_runner(|r, _| {
        r.gate("echo began; sleep 600 & sleep 600", "timeout = '1s'\nblame = false");
        let late = r.run("touch c", "gate_failed");
        assert_eq!(late.column("gates", "status"), "timed_out");
        assert!(late.text("/gates/0/output").contains("began"));
        for run in ["['no-such-program']", "['a=b']", "'kill -9 $$'", "'exit 124'"] {
            r.configure(&format!("[[gate]]\nname = 'g'\nblame = false\nrun = {run}"));
            assert_eq!(
                r.run("touch c", "gate_failed").column("gates", "status"),
                "failed",
                "{run}"
            );
        }
        r.gate("true", "dir = 'missing'\nblame = false");
        r.run("touch c", "gate_failed");
    });
}

#[test]
fn a_gate_has_its_folder_its_variables_and_the_list_of_changes() {
    for_each_runner(|r, _| {
        let line = "cat x; echo \"$WORDS $TREEGATE_STEP\"; tr '\\0' , < $TREEGATE_CHANGED
            touch $TMPDIR/t $XDG_CACHE_HOME/t; test -f $TREEGATE_WORKTREE/lines";
        r.gate(line, "dir = 'b'\nenv = { WORDS = \"it's $(here)\\n*\" }");
        let answer = r.run("rm a; echo y > b/x", "landed");
        assert_eq!(answer.text("/gates/0/output"), "y\nit's $(here)\n* sh\na,b/x,");
    });
}

#[test]
fn gates_use_the_files_of_setup_and_of_those_that_they_need() {
    for_each_runner(|r, p| {
        r.configure(
            "[worktrees]\nsetup = 'mkdir -p node_modules; echo tool > node_modules/t; test ! -e broken'
setup_inputs = ['broken']
[[gate]]\nname = 'build'\nrun = '! grep bad a && cat node_modules/t a > built.log'
[[gate]]\nname = 'style'\nrun = 'false'\nseverity = 'warning'\nneeds = ['build']
[[gate]]\nname = 'docs'\nrun = 'false'\npaths = ['*.md']
[[gate]]\nname = 'test'\nrun = 'cat built.log'\nneeds = ['build', 'style']",
        );
        let passed = r.run("echo good > a", "landed");
        assert_eq!(passed.column("gates", "status"), "passed failed skipped passed");
        assert_eq!(passed.text("/gates/3/output").trim(), "tool\ngood");
        assert!(!p.has("built.log"));
        let failed = r.run("echo bad > a", "gate_failed");
        assert_eq!(failed.column("gates", "status"), "failed skipped skipped skipped");
        let broken = r.run("touch broken", "gate_failed");
        assert!(broken.text("/gates/0/reason").contains("because setup"));
    });
}

#[test]
fn a_second_try_is_flaky_and_artifacts_are_kept() {
    for_each_runner(|r, p| {
        let line = "test -e out/deep/r.xml || { mkdir -p out/deep; echo report > out/deep/r.xml; echo first; exit 1; }
            echo again > out/deep/r.xml; touch out/other";
        r.gate(line, "retries = 1\nartifacts = ['out/**/*.xml', 'lines']");
        let answer = r.run("touch c", "landed");
        assert_eq!(answer.column("gates", "status"), "flaky");
        assert!(answer.text("/gates/0/output").contains("first"));
        let kept = answer.json["gates"][0]["artifacts"].as_array().unwrap();
        assert!(kept.iter().all(|it| it.as_str().unwrap().ends_with("out/deep/r.xml")), "{kept:?}");
        assert_eq!(p.read(kept.last().unwrap().as_str().unwrap()), "again\n");
    });
}

#[test]
fn a_gate_that_changes_the_candidate_has_failed() {
    for_each_runner(|r, p| {
        p.sh("ln -s a link; mkdir -p b/d/e; echo deep > b/d/e/f; git add -A; git commit -qm link");
        let changes = [
            "echo more >> b/d/e/f",
            "rm b/d/e/f",
            "echo more >> b/x",
            "cp -p a t; echo z > a; touch -r t a",
            "rm b/x",
            "mv lines a",
            "mv b moved",
            "chmod +x a",
            "ln -sf lines link",
        ];
        for line in changes {
            r.gate(line, "blame = false\nretries = 1");
            let answer = r.run("touch c", "gate_failed");
            assert!(
                answer.text("/gates/0/reason").contains("changed"),
                "{line}: {:#}",
                answer.json
            );
        }
        r.gate("cp a t; mv t a; touch lines b/new; mkdir d", "");
        r.run("touch c", "landed");
    });
}

#[test]
fn a_gate_sees_the_files_as_a_checkout_has_them() {
    for_each_runner(|r, p| {
        if !p.can("git-lfs", "git lfs version") {
            return;
        }
        p.sh("git init -q $TMP/lib; cd $TMP/lib; echo inner > i; git add i; git commit -qm i; cd $REPO
            git submodule add -q $TMP/lib lib; git lfs install --local
            git config filter.up.smudge 'tr a-z A-Z'; git config filter.up.clean 'tr A-Z a-z'
            printf '*.big filter=lfs -text\\n*.up filter=up\\n*.bat eol=crlf\\n' > .gitattributes
            echo large > f.big; echo LOUD > f.up; printf 'dos\\r\\n' > f.bat; : > empty
            printf '#!/bin/sh\\necho ran' > run; chmod +x run; ln -s b/x link; ln -s /usr/bin outside
            git add -A; git commit -qm kinds");
        r.gate("cat *.big f.up f.bat empty link lib/i; ./run; test ! -x a && readlink outside", "");
        let answer = r.run("echo new > g.big", "landed");
        let log = p.read(answer.text("/gates/0/log"));
        assert_eq!(log, "large\nnew\nLOUD\ndos\r\nx\ninner\nran\n/usr/bin\n");
        // The same blob has other bytes under other attributes.
        let answer = r.run("echo '*.up -filter' >> .gitattributes; echo loud > f.up", "landed");
        assert!(answer.text("/gates/0/output").contains("\nloud\n"));
    });
}

#[test]
fn odd_names_reach_the_gate_and_are_watched_there() {
    for_each_runner(|r, _| {
        let names = r#"for name in 'a b' "it's" -n '$(x)' '*' 'é' 'back\slash' "$(printf 'new\nline')" "$(printf 'raw\377')"; do"#;
        r.gate(&format!("{names} test \"$(cat \"./$name/$name\")\" = x && touch \"./$name/new\" || exit 1; done"), "");
        r.run(&format!("{names} mkdir -- \"$name\"; echo x > \"./$name/$name\"; done"), "landed");
        r.gate("for file in raw*/raw* new*/new?l*; do echo y > \"$file\"; done", "blame = false");
        let reason = r.run("touch c", "gate_failed").text("/gates/0/reason").to_owned();
        assert!(reason.contains("raw") && reason.contains("line"), "{reason}");
    });
}

#[test]
fn git_shows_a_gate_the_change() {
    for_each_runner(|r, p| {
        r.configure(
            "[[gate]]\nname = 'base'\nrun = 'git status --short; git diff --name-status $TREEGATE_BASE'
[[gate]]\nname = 'staged'\nview = 'staged'\nrun = 'git status --short'",
        );
        p.write("lines", "the user's\n");
        let answer = r.run("echo more >> a; touch c", "landed");
        assert_eq!(answer.column("gates", "output"), "M\ta\nA\tc\n M  a\nA  c\n");
    });
}

#[test]
fn git_works_for_a_script_inside_submodules_and_on_a_merged_branch() {
    for_each_runner(|r, p| {
        p.sh("git init -q $TMP/lib; cd $TMP/lib; echo inner > i; git add i; git commit -qm i; cd $REPO
            git submodule add -q $TMP/lib lib
            echo 'git grep -l --recurse-submodules inne[r]; git log --oneline > /dev/null && ! git grep -q ba[d] 2> /dev/null' > check
            git add -A; git commit -qm lib; git branch side");
        r.gate("env -i PATH=$PATH sh check", "blame = false");
        assert_eq!(r.run("touch c", "landed").text("/gates/0/output"), "lib/i\n");
        r.gate("sh check 2> /dev/null", "blame = false");
        r.run("echo bad > a", "gate_failed");
        assert_eq!(r.run("echo good > a", "landed").text("/gates/0/output"), "lib/i\n");
        p.sh("git commit -qam good; git switch -q side; touch s; git add s; git commit -qm s; git switch -q main");
        p.tg(&["merge", "side"]).is("landed");
    });
}

#[test]
fn what_setup_or_a_warning_changes_is_put_back_for_the_next_gate() {
    for_each_runner(|r, p| {
        p.sh(
            r"mkdir d e; touch d/.hidden e/f $(printf 'd/raw\377'); ln -s /usr d/out; ln -s a link
            git add -A; git commit -qm kinds",
        );
        r.configure(
            "[worktrees]\nsetup = 'echo more >> lines; rm -r b d/.hidden d/*'
[[gate]]\nname = 'w'\nrun = 'echo z > a; ln -sf lines link; rm -r e; ln -s b e; chmod +x b/x'\nseverity = 'warning'
[[gate]]\nname = 't'\nrun = 'test -e d/.hidden -a -e d/raw? -a -h d/out -a -e e/f && cat link b/x; tail -1 lines'\nneeds = ['w']",
        );
        for worker in ["touch c", "touch g"] {
            let answer = r.run(worker, "landed");
            assert_eq!(answer.column("gates", "status"), "failed passed");
            assert_eq!(answer.text("/gates/1/output"), "a\nx\n50\n");
        }
    });
}

#[test]
fn of_changes_that_are_gated_together_only_the_bad_one_fails() {
    for_each_runner(|r, p| {
        r.gate("sleep 0.5; ! grep -q bad f?", "");
        let start =
            |n| p.start_run(&[], &format!("echo {} > f{n}", ["good", "bad"][usize::from(n == 2)]));
        let runs: Vec<_> = (0..5).map(start).collect();
        let answers: Vec<_> = runs.into_iter().map(Answer::of).collect();
        assert_eq!(outcomes(&answers), "landed landed gate_failed landed landed");
        assert_eq!(p.sh("echo f?"), "f0 f1 f3 f4");
    });
}

#[test]
fn a_failure_in_any_line_or_inside_a_pipe_fails_the_gate() {
    for_each_runner(|r, _| {
        for (line, outcome) in [
            ("false\ntrue", "gate_failed"),
            ("sh -c 'echo failed; exit 3' 2>&1 | tail -20", "gate_failed"),
            ("! cat c | grep -q BAD", "gate_failed"),
            ("yes | head -1\ncat c | grep -q BAD", "landed"),
        ] {
            r.gate(line, "blame = false");
            r.run("echo BAD > c; seq 200000 >> c", outcome);
        }
    });
}

#[test]
fn a_script_that_hides_its_use_of_git_finds_a_repository() {
    for_each_runner(|r, p| {
        p.write("check", "! env -i git grep -q 'ba[d]' 2> /dev/null");
        r.gate("sh check", "blame = false");
        r.run("echo bad > a", "gate_failed");
        r.run("echo good > a", "landed");
    });
}

#[test]
fn the_guard_reads_results_and_puts_tests_back() {
    for_each_runner(|r, p| {
        let runner = "mkdir out; cat tests/* | sh -e || exit
            echo \"<testsuite>$(for it in tests/*; do echo \"<testcase name='$it'/>\"; done)</testsuite>\" > \"$1\"";
        p.write("check.sh", runner);
        p.sh("mkdir tests; echo 'grep a a' > tests/one; echo true > tests/two; git add -A; git commit -qm tests");
        // The second line writes where pytest is asked to.
        for (line, more) in [
            ("sh check.sh out/r.xml", "results = 'out/*.xml'"),
            ("sh check.sh $TREEGATE_CHANGED.results-pytest.xml", ""),
        ] {
            r.gate(line, &format!("{more}\n[guard]\nfor = 'all'"));
            held(r.run("echo b > a; echo true > tests/one", "held"), &["its own edits"]);
            held(r.run("rm tests/two", "held"), &["fewer tests pass", "tests/two"]);
            assert_eq!(
                r.run("echo a >> a; echo true >> tests/two", "landed").json["gates"][0]["tests"]["passed"],
                2
            );
        }
    });
}
