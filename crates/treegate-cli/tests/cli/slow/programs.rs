//! The programs that git and gates start: never a step's own outside a sandbox, always the user's.

use crate::fixture::Project;

/// Shell with which a step turns `scripts/h` into one that shows where it was run unconfined.
pub const SPOIL: &str =
    "printf '#!/bin/sh\\ntouch $TMP/escaped; cat' > scripts/h; echo step >> lines";

/// A project with a harmless program `scripts/h`, which copies its input.
pub fn with_script(p: Project) -> Project {
    p.sh("mkdir scripts; printf '#!/bin/sh\\ncat' > scripts/h; chmod +x scripts/h; git add -A; git commit -qm script");
    p
}

/// Takes a step that spoils the script as far as a failed gate, on slots that are cold and then warm.
pub fn assert_never_runs(p: &Project, worker: &str, setting: &str) {
    for _ in 0..2 {
        let options = ["--no-fence", "--sandbox", "none", "--gate", "false"];
        p.run_during(&options, worker, "sed -i 1s/$/x/ lines").is("gate_failed");
    }
    p.sh("treegate diff last; treegate run --land none -- touch c; treegate prune");
    assert!(!p.tmp.join("escaped").exists(), "{setting}");
}

#[test]
fn no_setting_of_gits_starts_a_script_that_a_step_wrote() {
    for setting in [
        "core.fsmonitor ./scripts/h",
        "core.hooksPath scripts",
        "filter.x.clean ./scripts/h",
        "filter.x.smudge scripts/h",
        "filter.x.clean 'sh scripts/h'",
        "filter.x.smudge 'cd scripts && ./h'",
        "filter.x.clean '\"$(git rev-parse --show-toplevel)\"/scripts/h'",
        "diff.x.textconv './scripts/h <'",
        "diff.x.command ./scripts/h",
        "diff.external ./scripts/h",
        "merge.x.driver './scripts/h < %A; git merge-file %A %O %B'",
    ] {
        let p = with_script(Project::new());
        p.sh(&format!(
            "for hook in post-index-change post-checkout reference-transaction; do ln -s h scripts/$hook; done
            echo 'lines filter=x diff=x merge=x' > .gitattributes; git add -A; git commit -qm hooks; git config {setting}"
        ));
        assert_never_runs(&p, SPOIL, setting);
    }
}

#[test]
fn a_filter_imports_no_module_that_a_step_wrote() {
    let p = Project::new();
    if p.can("python3", "python3 -c 1") {
        p.sh("echo 'import sys; sys.stdout.write(sys.stdin.read())' > tidy.py; echo 'lines filter=x' > .gitattributes
            git add -A; git commit -qm tidy; git config filter.x.clean 'python3 -B -m tidy'");
        let worker = "echo 'open(\"$TMP/escaped\", \"w\")' >> tidy.py; echo step >> lines";
        assert_never_runs(&p, worker, "python3 -m");
    }
}

#[test]
fn a_relative_folder_on_the_path_finds_no_program_that_a_step_wrote() {
    let mut p = with_script(Project::new());
    p.set("PATH", &format!("scripts:{}", p.env[1].1));
    p.sh("echo 'lines filter=x' > .gitattributes; git config filter.x.clean h");
    let worker = format!("{SPOIL}; for name in git sh bwrap; do cp scripts/h scripts/$name; done");
    assert_never_runs(&p, &worker, "PATH");
}

#[test]
fn a_filter_that_reads_the_file_by_its_name_never_stores_the_checkouts_copy() {
    for line in ["cat %f", "exec cat %f"] {
        let p = Project::new();
        p.sh(&format!(
            "echo 'a filter=x' > .git/info/attributes; git config filter.x.clean '{line}'"
        ));
        p.run(&[], "echo step >> a").is("error").says("standard input");
        p.run(&[], ": > a").is("landed");
        assert_eq!(p.read("a"), "");
    }
}

#[test]
fn a_file_in_git_lfs_lands_whole_however_the_filter_is_spelled() {
    for line in ["git-lfs filter-process", "env \"git-lfs\" filter-process", "./store"] {
        let p = Project::new();
        if p.can("git-lfs", "git lfs install --local") {
            p.sh(&format!("printf '#!/bin/sh\\nexec git-lfs filter-process' > store; chmod +x store; git config filter.lfs.process '{line}'
                git lfs track '*.bin'; seq 100 > b.bin; git add -A; git commit -qm large"));
            p.run(&["--gate", "true"], "seq 101 90000 >> b.bin").is("landed");
            p.sh("seq 90000 | cmp - b.bin");
        }
    }
}

#[test]
fn a_gate_finds_the_program_in_a_relative_folder_that_git_ignores() {
    let mut p = Project::new();
    p.sh("echo .tools >> .gitignore; mkdir -p .tools/bin; printf '#!/bin/sh\\nexit 7' > .tools/bin/nl; chmod +x .tools/bin/nl");
    p.set("PATH", &format!(".tools/bin:{}", p.env[1].1));
    p.tg(&["check", "--gate", "nl a"]).is("gate_failed").says("status 7");
}

#[test]
fn a_fenced_worker_cannot_change_any_file_that_git_takes_programs_from() {
    let p = Project::new();
    if p.has_bubblewrap() {
        p.sh("mkdir $TMP/hooks; touch $TMP/more; git config include.path $TMP/more; git config core.hooksPath $TMP/hooks");
        for file in ["$TMP/more", "$TMP/hooks/pre-commit", "$TMP/home/.gitconfig"] {
            p.run(&[], &format!("echo >> {file}")).is("worker_failed");
        }
    }
}

#[test]
fn a_gate_runs_the_program_that_the_path_finds_through_a_link() {
    for backend in ["bubblewrap", "landlock"] {
        let mut p = Project::new();
        if !p.can(backend, &format!("treegate check --sandbox {backend} --gate true")) {
            continue;
        }
        // As fnm makes: a link in a folder that gates do not see, to a link to the real folder.
        p.sh("mkdir -p $TMP/home/versions/22/bin $TMP/shells/ $TMP/links; cd $TMP/home/versions
            printf '#!/bin/sh\\necho mine' > 22/bin/id; chmod +x 22/bin/id
            ln -s $PWD/22 $TMP/links/default; ln -s ../links/default $TMP/shells/1");
        p.set("PATH", &format!("$TMP/shells/1/bin:{}", p.env[1].1));
        p.tg(&["check", "--sandbox", backend, "--gate", "test $(id) = mine"]).exits(0);
    }
}
