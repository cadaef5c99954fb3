//! Memory does not follow the size of a file, nor open files the depth of a folder.

use crate::fixture::Project;

/// A 64 MB text file, which is four times the size that is merged.
const BIG: &str = "yes 'a line of text' | head -c 64000000 > big";

/// Runs a command of treegate's, and returns the most memory that it or any child had, in MB.
fn peak(p: &Project, command: &str) -> u32 {
    let kilobytes = p.sh(&format!(
        "/usr/bin/time -qf %M -o $TMP/peak treegate {command} > $TMP/out || :; cat $TMP/peak"
    ));
    kilobytes.parse::<u32>().unwrap() / 1000
}

#[test]
fn a_large_file_is_streamed_in_a_diff_and_is_a_conflict_in_a_merge() {
    let p = Project::new();
    if !p.can("GNU time", "/usr/bin/time -f %M true") {
        return;
    }
    p.sh(&format!("{BIG}; git add big; git commit -qm big"));
    let held = p.run(&["--land", "none"], "echo step >> big; echo step >> a").is("held");
    let run = held.text("/run");
    assert!(peak(&p, &format!("--json diff {run}")) < 60);
    assert!(peak(&p, &format!("diff {run}")) < 60);
    assert_eq!(
        p.sh("git apply $TMP/out; tail -c 5 big; cat a; git checkout -q ."),
        "step\na\nstep"
    );

    p.sh("sed -i 1s/.*/mine/ big; git commit -qam mine");
    assert!(peak(&p, &format!("--json apply {run}")) < 120);
    assert!(p.read("../out").contains("too large to merge"));
}

#[test]
fn folders_deeper_than_the_limit_on_open_files_block_no_later_run() {
    let p = Project::new();
    let deep =
        "mkdir -p $(yes d/ | head -250 | tr -d '\\n'); touch $(yes d/ | head -250 | tr -d '\\n')f";
    p.write("deep", deep);
    for options in ["--land none --gate true -- sh deep", "--gate 'sh deep' -- touch c"] {
        p.sh(&format!("ulimit -n 256; treegate run {options}"));
        p.sh(
            "ulimit -n 256; treegate run --gate 'test ! -e d' -- sh -c 'test ! -e d && echo >> a'",
        );
    }
    assert!(p.sh("ulimit -n 12; treegate run -- touch e 2>&1 || :").contains("ulimit -n"));
}
