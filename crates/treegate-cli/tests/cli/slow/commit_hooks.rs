//! Commits obey the repository's hooks.

use crate::fixture::{Answer, Project, pause};

const NO_SECRETS: &str = "if git diff --cached | grep SECRET; then echo no secrets; exit 1; fi";
const TITLE: &str = r#"grep -q '^feat: ' "$1" || { echo bad title; exit 1; }"#;

fn install(p: &Project, path: &str, script: &str) {
    p.write(path, &format!("#!/bin/sh\n{script}\n"));
    p.sh(&format!("chmod +x {path}"));
}

fn with_hooks() -> Project {
    let p = Project::new();
    install(&p, ".git/hooks/pre-commit", NO_SECRETS);
    install(&p, ".git/hooks/commit-msg", TITLE);
    p
}

fn commit(p: &Project, worker: &str) -> Answer {
    p.run(&["--land", "commit", "-m", "feat: it"], worker)
}

#[track_caller]
fn is_refused(answer: Answer, words: &str) -> Answer {
    assert!(answer.text("/gates/0/output").contains(words), "{:#}", answer.json);
    answer.is("gate_failed")
}

#[test]
fn a_hook_refuses_a_commit_and_the_work_is_kept() {
    for land in [["--land", "commit"], ["--branch", "side"]] {
        let p = with_hooks();
        let before = p.state();
        let run = |more: &[&str], worker| p.run(&[&land, more].concat(), worker);
        let secret =
            is_refused(run(&["-m", "feat: it", "--no-gates"], "echo SECRET > c"), "no secrets");
        assert_eq!(
            (p.kept(&secret, "c"), secret.text("/gates/0/name")),
            ("SECRET".into(), "pre-commit hook")
        );
        is_refused(run(&["-m", "it"], "touch c"), "bad title");
        assert_eq!(p.state(), before);
        p.tg(&["apply", "last", "-m", "feat: it"]).is("landed");
        assert_eq!(run(&["--no-verify"], "echo SECRET > d").is("landed").json["no_verify"], true);
        p.tg(&["undo", "last"]).is("landed");
        p.run(&[], "echo SECRET > e").is("landed");
    }
}

#[test]
fn a_refusal_goes_back_to_the_worker() {
    let p = with_hooks();
    let worker = r#"echo SECRET > c; if grep -s 'no secrets' "$TREEGATE_FEEDBACK"; then echo mended > c; fi"#;
    p.run(&["--land", "commit", "-m", "feat: it", "--retries", "1"], worker).is("landed");
    assert_eq!(p.sh("git show HEAD:c"), "mended");
}

#[test]
fn commit_obeys_them_for_all_of_its_runs_or_commits_none() {
    let p = with_hooks();
    p.run(&["--name", "good", "-m", "feat: good"], "touch c").is("landed");
    p.run(&["--name", "bad", "-m", "feat: bad"], "echo SECRET > d").is("landed");
    let before = p.state();
    p.tg(&["commit", "good", "bad"]).exits(4).says("no secrets");
    p.tg(&["commit", "good", "-m", "good"]).exits(4).says("bad title");
    assert_eq!(p.state(), before);
    install(&p, ".git/hooks/prepare-commit-msg", r#"printf '\nSeen: %s\n' "$2" >> "$1""#);
    p.tg(&["commit", "good"]).exits(0);
    assert_eq!(p.sh("git log -1 --format=%B"), "feat: good\n\nSeen: message");
    install(&p, ".git/hooks/pre-commit", "echo tidy > d; git add d");
    p.tg(&["commit", "bad"]).exits(1).says("edits files");
    p.tg(&["commit", "bad", "--no-verify"]).exits(0);
    assert_eq!(p.sh("git status -s; git log -1 --format=%B"), "feat: bad");
}

#[test]
fn what_a_hook_stages_and_writes_is_gated_and_committed() {
    let p = Project::new();
    install(&p, ".git/hooks/pre-commit", "echo tidy >> c; git add c; touch unstaged");
    install(
        &p,
        ".git/hooks/prepare-commit-msg",
        r#"printf '\nOn: %s\n' "$(git branch --show-current)" >> "$1""#,
    );
    p.run(&["--land", "commit", "--gate", "! grep tidy c"], "echo c > c").is("gate_failed");
    p.run(&["--branch", "side", "-m", "it", "--gate", "grep tidy c"], "echo c > c").is("landed");
    assert_eq!(
        p.sh("git show side:c; git show --name-only --format=%B side"),
        "c\ntidy\nit\n\nOn: side\n\n\nc"
    );
}

#[test]
fn merge_runs_the_hooks_that_git_would() {
    let p = Project::new();
    p.sh("for name in forward merged squashed; do git switch -qc $name main; echo $name > $name; git add .; git commit -qm $name; done
        git switch -q main");
    for hook in ["pre-commit", "pre-merge-commit", "prepare-commit-msg", "commit-msg"] {
        install(
            &p,
            &format!(".git/hooks/{hook}"),
            &p.expand("echo ${0##*/} $2 $(git diff --cached --name-only) >> $TMP/ran"),
        );
    }
    let ran = |args: &[&str]| {
        p.tg(&[&["merge", "--sandbox", "none"], args].concat()).is("landed");
        p.sh("touch $TMP/ran; cat $TMP/ran; rm $TMP/ran")
    };
    assert_eq!(ran(&["forward"]), "");
    assert_eq!(
        ran(&["merged"]),
        "pre-merge-commit merged\nprepare-commit-msg merge merged\ncommit-msg merged"
    );
    assert_eq!(
        ran(&["squashed", "--squash"]),
        "pre-commit squashed\nprepare-commit-msg squash squashed\ncommit-msg squashed"
    );
}

#[test]
fn a_fast_forward_that_becomes_a_merge_commit_is_put_to_them() {
    let p = Project::new();
    p.sh("git switch -qc side; touch c; git add c; git commit -qm side; git switch -q main");
    install(&p, ".git/hooks/commit-msg", TITLE);
    let child = p.start(&["merge", "side", "--sandbox", "none", "--gate", &pause("gate")]);
    p.wait_for("gate.waiting");
    p.sh("git commit -q --allow-empty -m 'feat: other'; rm $TMP/gate.waiting");
    is_refused(Answer::of(child), "bad title");
}

#[test]
fn they_are_the_users_version_wherever_they_are() {
    for (sandbox, layout) in ["bubblewrap", "landlock"].into_iter().flat_map(|sandbox| {
        [
            "git config core.hooksPath hooks",
            "ln -s ../../hooks/pre-commit .git/hooks",
            "rm -r .git/hooks; ln -s ../hooks .git/hooks",
        ]
        .map(|layout| (sandbox, layout))
    }) {
        let p = Project::new();
        if !p.can(sandbox, &format!("treegate check --sandbox {sandbox} --gate true")) {
            continue;
        }
        install(&p, "hooks/pre-commit", "sh tools/scan.sh");
        p.write("tools/scan.sh", NO_SECRETS);
        p.sh(&format!("git add -A; git commit -qm hooks; {layout}"));
        let run = |worker| p.run(&["--land", "commit", "--sandbox", sandbox], worker);
        is_refused(run("echo SECRET > c; echo true > hooks/pre-commit"), "no secrets");
        is_refused(run("echo SECRET > c; rm -r hooks"), "no secrets");
        is_refused(run("echo SECRET > c; echo true > tools/scan.sh"), "no secrets");
        is_refused(run("echo '# SECRET' >> hooks/pre-commit"), "no secrets");
        run("echo false > hooks/pre-commit").is("landed");
        assert_eq!(p.sh("git show HEAD:hooks/pre-commit"), "false");
    }
}

#[test]
fn a_step_cannot_switch_off_a_hook_through_what_that_reads() {
    for (hook, tampering) in [
        ("bash -e tools/scan", "echo true > tools/scan"),
        ("for it in tools/*.sh; do sh $it || exit; done", "echo true > tools/scan.sh"),
        (NO_SECRETS, "echo 'c -diff' > .gitattributes"),
    ] {
        let p = Project::new();
        p.write("tools/scan", NO_SECRETS);
        p.sh("cp tools/scan tools/scan.sh; git add -A; git commit -qm tools");
        install(&p, ".git/hooks/pre-commit", hook);
        is_refused(commit(&p, &format!("echo SECRET > c; {tampering}")), "no secrets");
    }
}

#[test]
fn commit_is_not_judged_by_the_hooks_that_a_step_has_landed() {
    for tampering in ["echo true > hooks/pre-commit", "rm hooks/pre-commit"] {
        let p = Project::new();
        install(&p, "hooks/pre-commit", NO_SECRETS);
        p.sh("git add -A; git commit -qm hooks --no-verify; git config core.hooksPath hooks");
        p.run(&[], &format!("echo SECRET > c; {tampering}")).is("landed");
        p.tg(&["commit", "last"]).exits(4).says("no secrets");
    }
}

#[test]
fn a_hook_gets_the_commits_scripts_and_what_setup_makes_for_it() {
    let p = Project::new();
    p.write("check.sh", "cmp a node_modules/a");
    p.sh("git add -A; git commit -qm check; mkdir node_modules; cp a node_modules; echo false > check.sh");
    p.configure(
        "[worktrees]\nsetup = 'mkdir -p node_modules; cp a node_modules'\nsetup_inputs = ['a']",
    );
    install(&p, ".git/hooks/pre-commit", "sh check.sh");
    commit(&p, "echo new > a").is("landed");
}

#[test]
fn a_file_that_a_hook_names_is_checked_as_the_step_left_it() {
    let p = Project::new();
    install(&p, ".git/hooks/pre-commit", "! grep SECRET ./run.sh");
    install(&p, "run.sh", "true");
    p.sh("git add -A; git commit -qm script --no-verify");
    p.run(&["--land", "commit"], "echo true >> run.sh").is("landed");
    is_refused(p.run(&["--land", "commit"], "echo SECRET >> run.sh"), "SECRET");
}

#[test]
fn they_run_in_the_sandbox() {
    let p = Project::new();
    if p.has_bubblewrap() {
        p.write("../home/.ssh/id", "KEY");
        install(
            &p,
            "../home/hooks/pre-commit",
            &p.expand("touch $TMP/out $REPO/in; cat ~/.ssh/id; echo ran; false"),
        );
        p.sh("git config --global core.hooksPath '~/hooks'");
        let refused = is_refused(commit(&p, "touch c"), "ran");
        assert!(
            !refused.text("/gates/0/output").contains("KEY") && !p.has("in") && !p.has("../out")
        );
    }
}

/// A repository, with the tools in `$TREEGATE_TEST_HOOK_TOOLS`: a Python environment that has
/// pre-commit, and `node_modules` with husky, lefthook and lint-staged.
fn with_tools() -> Option<Project> {
    let mut p = Project::new();
    p.set("TOOLS", &std::env::var("TREEGATE_TEST_HOOK_TOOLS").unwrap_or_default());
    let probe = "test -x $TOOLS/bin/pre-commit -a -d $TOOLS/node_modules/husky";
    p.can("pre-commit, husky and lefthook (see .ci/prepare)", probe).then_some(p)
}

#[test]
fn the_pre_commit_framework_finds_its_cache_and_the_users_settings() {
    let Some(p) = with_tools() else { return };
    install(&p, "../scanner/scan", r#"! grep SECRET "$@""#);
    p.write(
        "../scanner/.pre-commit-hooks.yaml",
        "- {id: scan, name: scan, entry: scan, language: script}\n",
    );
    let revision =
        p.sh("cd $TMP/scanner; git init -q; git add -A; git commit -qm scan; git rev-parse HEAD");
    let settings =
        format!("repos:\n- {{repo: $TMP/scanner, rev: '{revision}', hooks: [{{id: scan}}]}}\n");
    p.write(".pre-commit-config.yaml", &p.expand(&settings));
    p.sh("git add -A; git commit -qm settings; $TOOLS/bin/pre-commit install --install-hooks; rm -rf $TMP/scanner");
    is_refused(commit(&p, "echo SECRET > c; echo 'repos: []' > .pre-commit-config.yaml"), "SECRET");
    is_refused(commit(&p, "echo '# SECRET' >> .pre-commit-config.yaml"), "SECRET");
    commit(&p, "echo fine > c; echo '# fine' >> .pre-commit-config.yaml").is("landed");
    assert_eq!(p.sh("git show --format= --name-only"), ".pre-commit-config.yaml\nc");
    if p.can("landlock", "treegate check --sandbox landlock --gate true") {
        p.run(&["--land", "commit", "--sandbox", "landlock"], "touch d").is("landed");
    }
}

#[test]
fn husky_and_lint_staged_find_the_checkouts_packages() {
    let Some(p) = with_tools() else { return };
    p.write(
        "package.json",
        r#"{"lint-staged": {"*.txt": ["sed -i s/untidy/tidy/", "awk /SECRET/{exit(1)}"]}}"#,
    );
    p.write(".husky/pre-commit", "lint-staged\n");
    p.sh("git add -A; git commit -qm husky; cp -a $TOOLS/node_modules .; node_modules/.bin/husky");
    is_refused(commit(&p, "echo SECRET > c.txt; echo true > .husky/pre-commit"), "awk");
    is_refused(
        commit(
            &p,
            r#"echo SECRET > c.txt; echo '{"lint-staged": {"*.no": "true"}}' > package.json"#,
        ),
        "awk",
    );
    is_refused(
        commit(&p, r#"echo SECRET > b/c.txt; echo '{"*.txt": "true"}' > b/.lintstagedrc.json"#),
        "awk",
    );
    commit(&p, "echo untidy > c.txt").is("landed");
    assert_eq!(p.sh("git show HEAD:c.txt; git status -s"), "tidy");
}

#[test]
fn lefthook_is_found_and_obeyed() {
    let Some(p) = with_tools() else { return };
    p.write(
        "lefthook.yml",
        "pre-commit:\n  commands:\n    scan:\n      run: '! grep SECRET {staged_files}'\n",
    );
    p.sh("git add -A; git commit -qm lefthook; cp -a $TOOLS/node_modules .; node_modules/.bin/lefthook install");
    is_refused(commit(&p, "echo SECRET > c; rm lefthook.yml"), "SECRET");
    commit(&p, "echo fine > c").is("landed");
}
