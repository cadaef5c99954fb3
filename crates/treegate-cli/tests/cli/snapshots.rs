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
    let change = match rng.usize(..13) {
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
        _ => format!("git add -f {one}"),
    };
    format!("({change}) 2>/dev/null || :")
}

/// Git is made to read every file: it is given the entries without their cached state.
const BY_GIT: &str =
    "git ls-files -s > $TMP/entries; export GIT_INDEX_FILE=$TMP/index; rm -f $GIT_INDEX_FILE
    git update-index --index-info < $TMP/entries; git add -A; git write-tree";

/// With enough files for the checkout to be watched.
fn project() -> Project {
    let p = Project::new();
    p.sh("for n in $(seq 0 9); do mkdir -p many/$n; (cd many/$n; touch $(seq 100)); done; git add -A; git commit -qm many");
    p
}

fn changes(rng: &mut fastrand::Rng) -> String {
    (0..4).map(|_| random_change(rng)).collect::<Vec<_>>().join("\n")
}

#[test]
fn bases_and_captures_agree_with_git() {
    for seed in 0..2 {
        let (mut rng, p) = (fastrand::Rng::with_seed(seed), project());
        for turn in 0..15 {
            let (user, worker) = (changes(&mut rng), changes(&mut rng));
            let base = p.sh(&format!("{user}\n{BY_GIT}"));
            let script = format!(
                "test -z \"$(git status -s --ignored)\"\n{worker}\n({BY_GIT}) > $TMP/capture"
            );
            let answer = p.run(&["--land", "none"], &script);
            assert!([0, 6].contains(&answer.code), "seed {seed}, turn {turn}: {answer:#?}");
            let ours =
                p.sh(&format!("git rev-parse {0}^^{{tree}} {0}^{{tree}}", answer.text("/ref")));
            assert_eq!(
                ours,
                format!("{base}\n{}", p.sh("cat $TMP/capture")),
                "seed {seed}, turn {turn}:\n{user}\n\n{worker}"
            );
        }
    }
}

#[test]
fn a_watched_checkout_agrees_with_git() {
    let (mut rng, p) = (fastrand::Rng::with_seed(5), project());
    p.sh("ln many/3/50 $TMP/link; sleep 0.05; git status; git config core.excludesFile /dev/null");
    let workspace =
        treegate::Workspace::builder(&p.repo).pool_dir(p.tmp.join("pool")).open().unwrap();
    let gate = treegate::Gate::shell("tree", "git rev-parse HEAD^{tree}");
    let mut step = workspace
        .begin(&treegate::Step::new("look").gate(gate).sandbox(treegate::Backend::None))
        .unwrap();
    for turn in 0..25 {
        let user = match turn {
            1 => "echo unheard >> $TMP/link".to_owned(),
            // More events than the kernel queues.
            2 => "for n in $(seq 9000); do : > many/4/1; : > many/4/2; done; echo late >> many/5/1"
                .to_owned(),
            _ => changes(&mut rng),
        };
        let by_git = p.sh(&format!("{user}\n{BY_GIT}"));
        assert_eq!(step.check().unwrap()[0].output.trim(), by_git, "turn {turn}:\n{user}");
    }
    let by_git =
        p.sh(&format!("ln many/6/50 $TMP/new-link; echo unheard >> $TMP/new-link\n{BY_GIT}"));
    let next = workspace.isolate("next").unwrap().release().unwrap().git_ref.unwrap();
    assert_eq!(p.sh(&format!("git rev-parse {next}^{{tree}}")), by_git);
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
