//! What a gate can see of the change, and what it can do with git.

use crate::fixture::{HOLD, Project, outcomes};

/// Prints the changed paths twice: as treegate lists them, and as git does.
const LIST: &str = r#"tr '\0' ' ' < "$TREEGATE_CHANGED"; git diff -z --no-renames --name-only "$TREEGATE_BASE...HEAD" | tr '\0' ' '"#;

#[test]
fn the_base_and_the_list_cover_the_whole_change_however_the_run_began() {
    let p = Project::new();
    let seen = |answer: crate::fixture::Answer| answer.exits(0).text("/gates/0/output").to_owned();
    p.sh("echo mine >> lines");
    let worker = "git mv a 'new name'; git commit -qm one; echo more >> b/x";
    assert_eq!(
        seen(p.run(&["--land", "none", "--gate", LIST], worker)),
        "a b/x new name a b/x new name "
    );
    p.sh("touch later; git add later; git commit -qm later");
    assert_eq!(seen(p.tg(&["apply", "last"])), "a b/x new name a b/x new name ");
    assert_eq!(
        seen(p.tg(&["check", "--gate", LIST])),
        "a b/x lines new name a b/x lines new name "
    );
    assert_eq!(seen(p.run(&["--from", "HEAD~", "--gate", LIST], "touch c")), "c c ");
    p.sh("git add -A; git commit -qm all; git switch -qc side; for n in 1 2; do touch $n; git add $n; git commit -qm $n; done; git switch -q main");
    assert_eq!(seen(p.tg(&["merge", "side", "--gate", LIST])), "1 2 1 2 ");
}

#[test]
fn no_member_of_a_batch_hides_behind_another() {
    let p = Project::new();
    p.configure(&format!(
        "{HOLD}[[gate]]\nname = 'blanks'\nrun = 'git diff --check $TREEGATE_BASE'"
    ));
    let answers =
        p.batch(&[(&[], "echo fine > c"), (&[], "echo 'blank ' > d"), (&[], "echo fine > e")]);
    assert_eq!(outcomes(&answers), "landed gate_failed landed");
}

#[test]
fn a_cached_pass_is_not_used_for_another_base() {
    let p = Project::new();
    p.write("look.sh", "git diff --check $TREEGATE_BASE");
    p.sh("echo 'blank ' > c; git add -A; git commit -qm blank");
    p.configure("[[gate]]\nname = 'blanks'\nrun = 'sh look.sh'\ncache = true");
    p.tg(&["check"]).exits(0);
    assert_eq!(p.tg(&["check"]).column("gates", "status"), "cached");
    p.sh("git commit -q --amend -m other");
    assert_eq!(p.tg(&["check"]).column("gates", "status"), "passed");
    p.sh("rm c");
    p.run(&[], "echo 'blank ' > c").is("gate_failed");
}

#[test]
fn a_staged_gate_sees_what_a_pre_commit_hook_would() {
    let p = Project::new();
    let blank = "echo 'blank ' > c";
    for gate in [
        "git diff --check HEAD",
        "git diff --check",
        "! git diff | grep -q blank",
        "git diff --quiet HEAD -- c",
        "git diff --stat; ! git diff --cached | grep blank",
    ] {
        let answer = p.run(&["--gate", gate], blank).is("gate_failed");
        assert!(answer.text("/warnings/0").contains("it is shown the change"), "{gate}");
        p.run(&["--land", "none", "--gate", gate], "echo fine > d").is("held");
    }
    p.configure(
        "[[gate]]\nname = 'first'\nrun = 'git reset -q --soft HEAD~; git commit -qm hidden; git config core.whitespace -blank-at-eol'
        [[gate]]\nname = 'blanks'\nrun = 'git diff --check HEAD && git diff --cached --name-only'\nview = 'staged'
        [[gate]]\nname = 'after'\nrun = 'test -z \"$(git status -s)\"'",
    );
    p.run(&[], blank).is("gate_failed").says("blanks");
    let answer = p.run(&[], "echo fine > c").is("landed");
    assert_eq!(
        (answer.text("/gates/1/output"), &answer.json["warnings"]),
        ("c\n", &serde_json::json!([]))
    );
}

#[test]
fn only_a_gate_that_plainly_reads_uncommitted_changes_gets_a_warning() {
    let p = Project::new();
    for (gate, warns) in [
        ("git diff --check", true),
        ("git diff --cached --name-only | xargs -r ls", true),
        ("! git --no-pager diff HEAD -- b | grep TODO", true),
        ("true || pre-commit run", true),
        ("true || npx lint-staged", true),
        ("true || pre-commit run --all-files", false),
        ("git diff --check \"$TREEGATE_BASE\"", false),
        ("git diff --exit-code HEAD", false),
        ("touch a && git diff --exit-code", false),
        ("git add -A && git diff --cached --exit-code", false),
    ] {
        let answer = p.tg(&["check", "--gate", gate]).exits(0);
        assert_eq!(answer.json["warnings"].as_array().unwrap().len(), usize::from(warns), "{gate}");
    }
}

#[test]
fn a_gate_may_write_to_git_and_commit_without_the_users_key() {
    for backend in ["bubblewrap", "landlock", "none"] {
        let p = Project::new();
        if !p.can(backend, &format!("treegate check --sandbox {backend} --gate true")) {
            continue;
        }
        p.sh("git config --global commit.gpgSign true; git config --global gpg.program false");
        let state = || p.state() + &p.sh("git tag; git fsck --no-dangling");
        let before = state();
        let gate = "echo $$ > new; git add -A && git stash -q && git stash pop && git commit -qm new && git tag v9 &&
            git branch -f main && git config a.b c && cd $TMPDIR && git init -q x && git -C x commit --allow-empty -m x";
        p.tg(&["check", "--sandbox", backend, "--gate", gate]).exits(0);
        assert_eq!(state(), before);
    }
}

#[test]
fn artifacts_are_kept_up_to_a_limit_and_no_link_is_followed() {
    let p = Project::new();
    p.configure(
        "[[gate]]\nname = 'test'\ndir = 'b'\nartifacts = ['junit.xml', '**/*.png', 'target', 'out/*']\nrun = 'sh ../a'",
    );
    let names = |script: &str| {
        p.write("a", &p.expand(script));
        let answer = p.tg(&["check"]);
        let kept = answer.json["gates"][0]["artifacts"].as_array().cloned().unwrap_or_default();
        let name = |it: &serde_json::Value| {
            it.as_str().unwrap().split_once(".artifacts/").unwrap().1.to_owned()
        };
        (kept.iter().map(name).collect::<Vec<_>>().join(" "), answer)
    };
    let (kept, answer) = names(
        "echo report > junit.xml; mkdir -p target d/e; touch target/old d/e/f.png other; false",
    );
    assert_eq!(kept, "b/d/e/f.png b/junit.xml b/target/old");
    assert_eq!(p.read(answer.text("/gates/0/artifacts/1")), "report\n");
    assert_eq!(names("ln -s $TMP/home/.gitconfig junit.xml; ln -s $TMP/home out").0, "");
    let (kept, answer) = names("truncate -s 60M junit.xml; mkdir -p target; touch target/new");
    assert!(kept == "b/target/new" && answer.text("/warnings/0").contains("50 MiB"));
    p.write("treegate.toml", "[[gate]]\nname = 'x'\nrun = 'true'\nartifacts = ['../up']");
    p.tg(&["check"]).exits(2).says("../up");
}
