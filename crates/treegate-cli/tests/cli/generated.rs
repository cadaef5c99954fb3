//! Files that a command makes from others. Here `lock` has the packages of `package.json`, in one line.

use crate::fixture::{Answer, Project, pause};

const MAKE: &str = "! grep missing package.json && grep pkg package.json | xargs > lock";
const ADD_FIRST: &str = "sed -i '1i pkg-first' package.json";
const ADD_LAST: &str = "echo pkg-last >> package.json";

fn project() -> Project {
    let p = Project::new();
    p.sh(&format!(
        "(seq 9; echo pkg-old; seq 9) > package.json; {MAKE}; git add .; git commit -qm packages"
    ));
    p.configure(&format!(
        "[[generated]]\npaths = ['lock']\nrun = '{MAKE}'
        [[gate]]\nname = 'fresh'\nrun = 'grep pkg package.json | xargs | cmp - lock'"
    ));
    p
}

/// Lands the step `first` while `second` works, and returns how that one ends.
fn race(p: &Project, options: &[&str], [first, second]: [&str; 2]) -> Answer {
    p.write("../first.sh", first);
    p.run_during(options, second, "treegate run --no-gates -- sh -e $TMP/first.sh")
}

#[test]
fn two_steps_that_each_add_a_package_both_land() {
    let p = project();
    let answer = race(&p, &[], [&format!("{ADD_FIRST}; {MAKE}"), &format!("{ADD_LAST}; {MAKE}")]);
    assert_eq!(answer.is("landed").column("changes", "path"), "lock package.json");
    assert_eq!(p.read("lock"), "pkg-first pkg-old pkg-last\n");
}

#[test]
fn many_at_once_all_land() {
    let p = project();
    let start = |n: usize| {
        let add = format!("sed -i '{}a pkg-{n}' package.json; {MAKE}", n * 4);
        p.start_run(&[], &format!("{add}\n{}", pause(&n.to_string())))
    };
    let children = [1, 2, 3, 4].map(start);
    (1..=4).for_each(|n| p.wait_for(&format!("{n}.waiting")));
    p.sh("rm $TMP/*.waiting");
    for child in children {
        Answer::of(child).is("landed");
    }
    assert_eq!(p.read("lock"), "pkg-1 pkg-2 pkg-old pkg-3 pkg-4\n");
}

#[test]
fn held_work_is_applied_after_another_has_changed_the_lock_file() {
    let p = project();
    let held = p.run(&["--land", "none"], &format!("{ADD_LAST}; {MAKE}")).is("held");
    p.run(&[], ADD_FIRST).is("landed");
    p.tg(&["apply", held.text("/run")]).is("landed");
    assert_eq!(p.read("lock"), "pkg-first pkg-old pkg-last\n");
}

#[test]
fn a_manifest_lands_with_a_fresh_lock_file_or_not_at_all() {
    let p = project();
    p.run(&[], ADD_LAST).is("landed");
    assert_eq!(p.read("lock"), "pkg-old pkg-last\n");
    let before = p.state();
    let answer = p.run(&[], "echo pkg-missing >> package.json").is("gate_failed");
    assert_eq!(answer.column("gates", "name"), "generate lock");
    assert!(answer.text("/gates/0/output").contains("pkg-missing") && p.state() == before);
}

#[test]
fn a_worker_that_mends_a_conflict_finds_no_markers_in_the_lock_file() {
    let p = project();
    let add = |name| format!("echo pkg-{name} >> package.json; {MAKE}");
    let answer = race(&p, &[], [&add("one"), &add("two")]).is("conflict");
    let mend =
        "grep '<<<' package.json; test $(wc -l < lock) = 1; sed -i '/^[<=>|]/d' package.json";
    p.tg(&["continue", answer.text("/run"), "--", "sh", "-ec", mend]).is("landed");
    assert_eq!(p.read("lock"), "pkg-old pkg-one pkg-two\n");
}

/// Its lock file has a line for each package, with a version that the command leaves alone.
fn with_versions() -> Project {
    let p = Project::new();
    p.write("make", "for it in $(grep pkg package.json); do grep \"^$it \" lock || echo $it 1; echo; done > new; mv new lock");
    p.sh("printf '%s\\n' pkg-a pkg-b pkg-c pkg-d name > package.json; touch lock; sh make; git add .; git commit -qm packages");
    p.configure("[[generated]]\npaths = ['lock']\nrun = 'sh make'");
    p
}

#[test]
fn an_update_that_follows_from_no_manifest_is_not_lost() {
    for (more, options) in [
        ("", &[][..]),
        ("echo title >> package.json", &[]),
        (
            "echo title >> package.json; test -n \"$TREEGATE_FEEDBACK\" || touch bad",
            &["--retries", "1", "--gate", "! test -e bad"],
        ),
    ] {
        let p = with_versions();
        let update = format!(
            "if [ -e bad ]; then rm bad; exit; fi; sed -i 's/pkg-d 1/pkg-d 2/' lock\n{more}"
        );
        p.write("../first.sh", ADD_FIRST);
        let first =
            "test -n \"$TREEGATE_FEEDBACK\" || (cd $REPO; treegate run -- sh $TMP/first.sh)";
        p.run(&[options, &["--no-fence"]].concat(), &format!("{first}; {update}")).is("landed");
        assert_eq!(p.sh("xargs < lock"), "pkg-first 1 pkg-a 1 pkg-b 1 pkg-c 1 pkg-d 2");
    }
}

#[test]
fn nor_is_the_version_that_was_chosen_for_a_new_package() {
    let p = with_versions();
    let add = format!("{ADD_LAST}; sh make; sed -i 's/last 1/last 0.9/' lock");
    race(&p, &[], [ADD_FIRST, &add]).is("landed");
    assert_eq!(p.sh("grep -e first -e last lock | xargs"), "pkg-first 1 pkg-last 0.9");
}

#[test]
fn two_updates_of_one_version_are_a_conflict() {
    let p = with_versions();
    race(&p, &[], ["sed -i 's/a 1/a 2/' lock", "sed -i 's/a 1/a 3/' lock"]).is("conflict");
}

#[test]
fn a_removed_lock_file_stays_away() {
    let p = Project::new();
    p.sh("touch package.json yarn.lock");
    p.configure("[[generated]]\npaths = ['yarn.lock']\nrun = 'touch yarn.lock'");
    p.run(&[], &format!("rm yarn.lock; {ADD_LAST}")).is("landed");
    assert!(!p.has("yarn.lock"));
}

#[test]
fn a_part_and_an_undo_get_a_fresh_lock_file_too() {
    let p = project();
    p.run(&["--land", "none"], &format!("{ADD_FIRST}; touch c")).is("held");
    let part = p.tg(&["apply", "last", "--", "package.json"]).is("landed");
    p.run(&[], ADD_LAST).is("landed");
    p.tg(&["undo", part.text("/run")]).is("landed");
    assert_eq!(p.read("lock"), "pkg-old pkg-last\n");
}

#[test]
fn the_command_changes_only_its_own_paths() {
    let p = Project::new();
    p.configure(
        "[[generated]]\npaths = ['made']\nfrom = ['a']\nrun = 'cp a made; touch stray; rm lines'",
    );
    assert_eq!(p.run(&[], "touch c").is("landed").column("changes", "path"), "c");
    assert_eq!(p.run(&[], "echo 2 > a").is("landed").column("changes", "path"), "a made");
}

#[test]
fn without_a_command_a_lock_file_that_setup_would_rewrite_fails_the_change() {
    let p = Project::new();
    p.sh("echo '{}' | tee package.json > package-lock.json; git add .; git commit -qm packages");
    p.configure("[worktrees]\nsetup = 'cp package.json package-lock.json'\nsetup_inputs = ['package.json']\n[[gate]]\nname = 'g'\nrun = 'true'");
    let answer = p.run(&[], "echo '{ }' > package.json").is("gate_failed");
    assert!(answer.json.to_string().contains("package-lock.json"));
    p.run(&[], "echo '{ }' > package.json; echo >> package-lock.json").is("gate_failed");
    let landed = p.run(&[], "echo '{ }' | tee package.json > package-lock.json").is("landed");
    assert!(landed.text("/warnings/0").ends_with("Run: npm install"), "{landed:?}");
}
