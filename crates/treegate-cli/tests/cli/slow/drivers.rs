//! Merge drivers: both sides' edits land, or the run is a conflict.

use crate::fixture::{Answer, Project};

fn with_driver(line: &str) -> Project {
    let p = Project::new();
    p.sh(&format!("echo 'lines merge=x' > .gitattributes; git add -A; git commit -qm driver; git config merge.x.driver '{line}'"));
    p
}

fn edit_both(p: &Project) -> Answer {
    p.run_during(&[], "sed -i 2s/.*/step/ lines", "sed -i 19s/.*/mine/ lines")
}

#[test]
fn a_driver_that_keeps_one_side_makes_a_conflict() {
    for line in ["true", "cp -f %B %A", "cp -f %O %A", ": > %A"] {
        let p = with_driver(line);
        let answer = edit_both(&p).is("conflict").says("merge driver `x`");
        assert_eq!(p.sh("sed -n '2p;19p' lines"), "2\nmine", "{line}");
        assert!(p.kept(&answer, "lines").contains("step"));
    }
}

#[test]
fn a_driver_that_keeps_both_sides_lands_them() {
    for line in ["echo merging %P; git merge-file %A %O %B", r#"sh ./merge "$PWD/%A" "%O" "%B""#] {
        let p = with_driver(line);
        p.write("merge", "git merge-file \"$@\"");
        edit_both(&p).is("landed");
        assert_eq!(p.sh("sed -n '2p;19p' lines"), "step\nmine");
    }
}

#[test]
fn a_driver_is_noticed_as_the_default_and_on_a_renamed_file() {
    let p = with_driver("true");
    p.sh("git rm -q .gitattributes; git commit -qm none; git config merge.default x");
    edit_both(&p).is("conflict");
    p.run_during(&[], "sed 2s/.*/step/ lines > moved; rm lines", "sed -i 30s/.*/mine/ lines")
        .is("conflict");
}

#[test]
fn one_sides_edit_does_not_stand_in_for_the_same_edit_elsewhere() {
    for line in ["true", "cp -f %B %A", "cp -f %B %A; echo >> %A"] {
        let p = with_driver(line);
        p.sh("sed -i '2s/.*/off/; 19s/.*/off/' lines; git commit -qam off");
        p.run_during(&[], "sed -i 2s/off/on/ lines", "sed -i 19s/off/on/ lines").is("conflict");
    }
}

#[test]
fn a_driver_that_writes_to_the_file_itself_leaves_the_checkouts_alone() {
    let p = with_driver("git merge-file -p %A %O %B > %P; cp %P %A; echo >> a");
    let held = p.run(&["--land", "none"], "sed -i 2s/.*/step/ lines").is("held");
    p.sh("sed -i 19s/.*/mine/ lines");
    let before = p.state();
    p.tg(&["apply", held.text("/run"), "--gate", "false"]).is("gate_failed");
    assert_eq!(p.state(), before);
}

#[test]
fn a_missing_driver_is_named() {
    edit_both(&with_driver("no-such-driver %A %O %B"))
        .is("conflict")
        .says("is missing")
        .says("no-such-driver");
}

#[test]
fn an_undo_that_a_driver_would_drop_is_a_conflict() {
    for driver in ["x", "union"] {
        let p = with_driver("true");
        p.sh(&format!("echo 'lines merge={driver}' > .gitattributes"));
        p.run(&[], "echo step >> lines").is("landed");
        p.sh("echo mine >> lines");
        p.tg(&["undo", "last"]).is("conflict");
        assert_eq!(p.sh("tail -2 lines"), "step\nmine");
    }
}

#[test]
fn a_merge_has_the_attributes_of_the_branch_that_it_goes_into() {
    for (has_union, outcome) in [("side", "landed"), ("main", "conflict")] {
        let p = Project::new();
        p.sh(&format!(
            "git switch -qc side; echo side >> a; git commit -qam side; git switch -q {has_union}
            echo 'a merge=union' > .gitattributes; git add -A; git commit -qm union; git switch -q main"
        ));
        p.run(&["--from", "HEAD", "--land", "branch", "--branch", "side"], "echo step >> a")
            .is(outcome);
    }
}
