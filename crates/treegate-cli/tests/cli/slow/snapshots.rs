//! Treegate's own scans, held against git on seeded random changes.

use crate::fixture::Project;

/// A random change to files, folders, modes, links and ignore rules. It may fail, and change nothing.
fn random_change(rng: &mut fastrand::Rng) -> String {
    let mut path = || {
        (0..rng.usize(1..4))
            .map(|_| ["a", "b", "x", "y.log"][rng.usize(..4)])
            .collect::<Vec<_>>()
            .join("/")
    };
    let (one, other, text) = (path(), path(), rng.usize(..10));
    let change = match rng.usize(..17) {
        0..3 => format!("mkdir -p $(dirname {one}); echo {text} > {one}"),
        3 => format!("touch -r {one} $TMP/time && echo {text} > {one} && touch -r $TMP/time {one}"),
        4 => format!("rm -rf {one}"),
        5 => format!("rm -rf {one}; mkdir -p {one}; echo {text} > {one}/x"),
        6 => format!("mv {one} {other}"),
        7 => format!("chmod +x {one}"),
        8 => format!("rm -rf {one}; ln -s nowhere {one}"),
        9 => format!(
            "echo '{}' > $(dirname {one})/.gitignore",
            ["x", "!*.log", "b/", "/a"][text % 4]
        ),
        10 => format!("echo {text} >> many/{text}/1"),
        11 => format!(
            "mv many/{text} many/away; echo {text} >> many/away/2; mv many/away many/{text}"
        ),
        12 => format!("sed -i s/^/{text}/ {one}"),
        13 => format!("ln many/{text}/3 {one} && echo {text} >> {one} && rm {one}"),
        14 => format!("ln many/{text}/4 {one} && echo {text} >> {one}"),
        15 => format!("echo {text} > many/{text}/new"),
        _ => format!("git add -f {one}"),
    };
    format!("({change}) 2>/dev/null || :")
}

/// As [`random_change`], and the index and the rules outside the worktree change too.
fn users_change(rng: &mut fastrand::Rng) -> String {
    let name = ["a", "b", "x", "y.log"][rng.usize(..4)];
    let change = match rng.usize(..16) {
        0 => "git add -A; git commit -qm more".to_owned(),
        1 => format!("git rm -rq --cached {name}"),
        2 => format!("git add -fN {name}"),
        3 => "git reset -q".to_owned(),
        4 => "git stash -q".to_owned(),
        5 => format!("echo {name} > .git/info/exclude"),
        // Long enough for stamps to count.
        6 | 7 => "sleep 0.03".to_owned(),
        _ => return random_change(rng),
    };
    format!("({change}) >/dev/null 2>&1 || :")
}

/// What git itself makes of a slot's index: its entries, its cached trees, its files' state and its checksum.
const INDEX_IS_RIGHT: &str = "test -z \"$(git diff-files)$(git diff-index --cached HEAD)\"
    test \"$(git ls-files -s)\" = \"$(git ls-tree -r --format='%(objectmode) %(objectname) 0%x09%(path)' HEAD)\"
    test -z \"$(git status -s --ignored)\"; git fsck --no-dangling --no-full --cache
    cp $(git rev-parse --git-path index) $TMP/index
    test $(GIT_INDEX_FILE=$TMP/index git write-tree) = $(git rev-parse HEAD^{tree})";

/// Git is made to read every file: it is given the entries without their cached state.
const BY_GIT: &str =
    "git ls-files -s > $TMP/entries; export GIT_INDEX_FILE=$TMP/index; rm -f $GIT_INDEX_FILE
    git update-index --index-info < $TMP/entries; git add -A; git write-tree";

/// With enough files for the checkout to be watched.
pub fn project() -> Project {
    project_with("git init -q -b main")
}

fn project_with(init: &str) -> Project {
    let p = Project::with(init);
    p.sh("for n in $(seq 0 9); do mkdir -p many/$n; (cd many/$n; touch $(seq 100)); done; git add -A; git commit -qm many");
    p
}

fn changes(rng: &mut fastrand::Rng, one: fn(&mut fastrand::Rng) -> String) -> String {
    (0..4).map(|_| one(rng)).collect::<Vec<_>>().join("\n")
}

#[test]
fn bases_and_captures_agree_with_git() {
    for (seed, format) in [(0, "sha1"), (1, "sha256")] {
        let mut rng = fastrand::Rng::with_seed(seed);
        let p = project_with(&format!(
            "git init -q -b main --object-format={format}; git config feature.manyFiles {seed}"
        ));
        for turn in 0..20 {
            let (user, worker) =
                (changes(&mut rng, users_change), changes(&mut rng, random_change));
            let base = p.sh(&format!("{user}\n{BY_GIT}"));
            let script = format!("{INDEX_IS_RIGHT}\n{worker}\n({BY_GIT}) > $TMP/capture");
            let answer = p.run(&["--land", "none"], &script);
            assert!([0, 6].contains(&answer.code), "seed {seed}, turn {turn}: {answer:#?}");
            let ours = p.sh(&format!(
                "git store rev-parse {0}^^{{tree}} {0}^{{tree}}",
                answer.text("/ref")
            ));
            assert_eq!(
                ours,
                format!("{base}\n{}", p.sh("cat $TMP/capture")),
                "seed {seed}, turn {turn}:\n{user}\n\n{worker}"
            );
        }
        p.sh("git fsck --strict --no-dangling");
    }
}

#[test]
fn a_watched_checkout_agrees_with_git() {
    let (mut rng, p) = (fastrand::Rng::with_seed(5), project());
    p.sh("ln many/3/50 $TMP/link; sleep 0.05; git status; git config core.excludesFile /dev/null");
    let workspace = p.workspace();
    let gate = treegate::Gate::shell("tree", "git rev-parse HEAD^{tree}");
    let mut step = workspace
        .begin(&treegate::Step::new("look").gate(gate).sandbox(treegate::Backend::None))
        .unwrap();
    for turn in 0..40 {
        let user = match turn {
            1 => "echo unheard >> $TMP/link".to_owned(),
            // More events than the kernel queues.
            2 => "for n in $(seq 9000); do : > many/4/1; : > many/4/2; done; echo late >> many/5/1"
                .to_owned(),
            _ => changes(&mut rng, users_change),
        };
        let by_git = p.sh(&format!("{user}\n{BY_GIT}"));
        assert_eq!(step.check().unwrap()[0].output.trim(), by_git, "turn {turn}:\n{user}");
    }
    let by_git =
        p.sh(&format!("ln many/6/50 $TMP/new-link; echo unheard >> $TMP/new-link\n{BY_GIT}"));
    let next = workspace.isolate("next").unwrap().release().unwrap().git_ref.unwrap();
    assert_eq!(p.sh(&format!("git store rev-parse {next}^{{tree}}")), by_git);
}

#[test]
fn the_slots_of_one_workspace_agree_with_git() {
    let (mut rng, p) = (fastrand::Rng::with_seed(9), project());
    if !p.has_bubblewrap() {
        return;
    }
    p.sh("git config core.excludesFile /dev/null");
    let workspace = p.workspace();
    let step =
        treegate::Step::new("step").land(treegate::Land::None).output(treegate::WorkerOutput::Log);
    for turn in 0..40 {
        // Single changes, since one new folder is enough to have every file examined.
        let (user, worker) = (users_change(&mut rng), random_change(&mut rng));
        let base = p.sh(&format!("{user}\n{BY_GIT}"));
        let script = p.expand(&format!("{INDEX_IS_RIGHT}\n{worker}\n({BY_GIT}) > $TMP/capture"));
        let report =
            workspace.execute_command(&step, ["sh", "-ec", &script]).unwrap_or_else(|error| {
                assert!(matches!(error, treegate::Error::Rejected { .. }), "turn {turn}: {error}");
                error.report().unwrap().clone()
            });
        let ours = p.sh(&format!(
            "git store rev-parse {0}^^{{tree}} {0}^{{tree}}",
            report.git_ref.unwrap()
        ));
        assert_eq!(
            ours,
            format!("{base}\n{}", p.sh("cat $TMP/capture")),
            "turn {turn}:\n{user}\n\n{worker}"
        );
    }
}

#[test]
fn a_workspace_follows_changes_to_ignore_rules_and_settings() {
    let p = Project::new();
    p.sh("git config core.excludesFile /dev/null; mkdir -p deep/er; touch deep/er/x $TMP/rules; ln -s rules $TMP/link");
    let workspace = p.workspace();
    for change in [
        ":",
        "echo x > deep/.gitignore",
        "rm deep/.gitignore",
        "echo x > .git/info/exclude",
        ": > .git/info/exclude",
        "git config core.excludesFile $TMP/link",
        "echo x/ > $TMP/rules",
        "rm deep/er/x; mkdir deep/er/x; touch deep/er/x/in",
        "git config core.excludesFile \"%(prefix)/../../../../../../../..$TMP/link\"; : > $TMP/rules",
        "echo x > $TMP/rules",
        "echo X > $TMP/rules",
        "git config core.ignoreCase true",
        r"printf 'w\r\n' > w",
        "git config core.autocrlf input",
        "git config core.fileMode false; chmod +x a",
        "git config core.fileMode true",
    ] {
        let by_git = p.sh(&format!("{change}; sleep 0.03\n{BY_GIT}"));
        let run = workspace.isolate("look").unwrap().release().unwrap().git_ref.unwrap();
        assert_eq!(p.sh(&format!("git store rev-parse {run}^{{tree}}")), by_git, "{change}");
    }
}

#[test]
fn a_file_is_read_again_when_its_attributes_change() {
    let crlf = r"echo 'w text' > .gitattributes; echo w > w; git add -A; git commit -qm text; printf 'w\r\n' > w";
    let touched = r"printf 'w\r\n' > w; git add -A; git commit -qm crlf; sleep 1; touch w";
    for (before, change) in [
        (crlf, "git rm -q .gitattributes; git commit -qm binary"),
        (crlf, ": > .gitattributes"),
        (crlf, "echo 'w -text' > .git/info/attributes"),
        (touched, "echo 'w text' > .gitattributes"),
        (touched, r"printf '[core]\nautocrlf\n' >> .git/config; echo more >> w"),
        (&format!("{touched}; echo 'W text' > .gitattributes"), "git config core.ignoreCase true"),
        (touched, "echo 'w text' > .gitattributes; echo .gitattributes > .git/info/exclude"),
        // Git itself reads the file only once its index has forgotten the file's state.
        (
            &format!("{touched} -d yesterday; git status; echo 'w text' > .gitattributes"),
            "git read-tree HEAD",
        ),
    ] {
        let p = Project::new();
        p.sh(&format!("{before}; sleep 0.03"));
        p.run(&[], "true").is("unchanged");
        let by_git = p.sh(&format!("{change}\n{BY_GIT}"));
        let run = p.run(&[], "true").is("unchanged");
        assert_eq!(
            p.sh(&format!("git store rev-parse {}^{{tree}}", run.text("/ref"))),
            by_git,
            "{change}"
        );
    }
}

#[test]
fn attributes_count_when_they_are_sparse_and_not_when_they_are_deleted() {
    let p = Project::new();
    p.sh("git config filter.r.clean 'tr a-z n-za-m'; git config filter.r.smudge 'tr a-z n-za-m'
        mkdir d; echo 'd/* filter=r' > .gitattributes; echo secret > d/w; git add -A; git commit -qm r
        git sparse-checkout set --no-cone /d/; echo mine >> d/w");
    p.run(&[], "echo more >> d/w").is("landed");
    assert_eq!(p.read("d/w"), "secret\nmine\nmore\n");
    let held = p.run(&["--land", "none"], "rm .gitattributes; echo plain > d/w").is("held");
    assert_eq!(p.kept(&held, "d/w"), "plain");
    p.sh("git sparse-checkout disable; rm .gitattributes; echo plain > d/w");
    assert_eq!(p.kept(&p.run(&[], "true"), "d/w"), "plain");
}

#[test]
fn a_file_can_leave_and_enter_a_sparse_checkout() {
    let p = Project::new();
    for (change, files) in [
        (":", "b/x"),
        ("git sparse-checkout set none", "b/x"),
        ("git sparse-checkout disable; rm b/x", ""),
    ] {
        p.sh(change);
        let answer = p.run(&[], "true").is("unchanged");
        assert_eq!(
            p.sh(&format!("git store ls-tree -r --name-only {} b", answer.text("/ref"))),
            files,
            "{change}"
        );
    }
}

#[test]
fn a_file_that_git_would_store_differently_leaves_nothing_staged_in_a_slot() {
    let p = project();
    p.sh(r"printf 'x\r\n' > w.txt; git add .; git commit -qm crlf; echo '*.txt text' > .gitattributes; git add .gitattributes; git commit -qm text");
    p.run(&["--from", "HEAD"], "echo more >> w.txt; false").is("worker_failed");
    p.run(&["--from", "HEAD"], "git diff --cached --quiet").is("unchanged");
}

#[test]
fn an_edit_that_the_watcher_cannot_hear_is_never_overwritten() {
    let p = project();
    p.sh("sleep 0.05; git status");
    p.run_during(&[], "echo step >> many/3/1", "ln many/3/1 $TMP/link; echo mine >> $TMP/link")
        .is("conflict");
    assert_eq!(p.read("many/3/1"), "mine\n");
}
