//! Seeded property tests against simple models.

use std::collections::BTreeMap;

use crate::fixture::{Project, pause};

/// Files of 30 lines, of which every tenth is edited, so that different edits always merge.
type Files = BTreeMap<String, [String; 3]>;

#[derive(Debug)]
enum Edit {
    Line(String, usize, String),
    Create(String),
}

impl Edit {
    fn random(rng: &mut fastrand::Rng, files: &Files, text: String) -> Self {
        match rng.usize(..5) {
            0 => Self::Create(format!("{}{text}", ["", "b/", "new/deep/"][rng.usize(..3)])),
            _ => {
                Self::Line(files.keys().nth(rng.usize(..2)).unwrap().clone(), rng.usize(..3), text)
            }
        }
    }

    fn shell(&self) -> String {
        match self {
            Self::Line(file, line, text) => {
                format!("sed -i '{}s/.*/{text}/' {file}", line * 10 + 5)
            }
            Self::Create(file) => format!(
                "mkdir -p $(dirname {file}); seq 30 | sed 's|^|{file} |; 5~10s/.*/-/' > {file}"
            ),
        }
    }

    fn apply(&self, files: &mut Files) {
        match self {
            Self::Line(file, line, text) => files.get_mut(file).unwrap()[*line] = text.clone(),
            Self::Create(file) => _ = files.insert(file.clone(), ["-"; 3].map(String::from)),
        }
    }

    fn collides(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Line(a, i, _), Self::Line(b, j, _)) if (a, i) == (b, j))
    }
}

#[test]
fn no_edit_is_lost_and_nothing_ungated_lands() {
    let mut outcomes = BTreeMap::new();
    for seed in 0..3 {
        let (mut rng, p, mut files) =
            (fastrand::Rng::with_seed(seed), Project::new(), Files::new());
        for edit in ["0", "1"].map(|name| Edit::Create(name.into())) {
            p.sh(&edit.shell());
            edit.apply(&mut files);
        }
        for turn in 0..14 {
            let is_bad = rng.usize(..4) == 0;
            let step = Edit::random(
                &mut rng,
                &files,
                format!("{}{turn}", if is_bad { "bad" } else { "step" }),
            );
            let user = Edit::random(&mut rng, &files, format!("user{turn}"));
            let git = ["true", "git add -A", "git add -A; git commit -qm user", "git reset -q"]
                [rng.usize(..4)];
            let (worker, by_hand) = (step.shell(), format!("{}; {git}", user.shell()));
            let judge = "! grep -rq bad --exclude-dir=.git .";
            let during_gate = rng.bool();
            let answer = if during_gate {
                let gate = format!(
                    "if [ ! -e $TMP/{turn} ]; then touch $TMP/{turn}; {}; fi; {judge}",
                    pause("gate")
                );
                let child = p.start_run(&["--sandbox", "none", "--gate", &gate], &worker);
                p.wait_for("gate.waiting");
                p.sh(&format!("{by_hand}; rm $TMP/gate.waiting"));
                crate::fixture::Answer::of(child)
            } else {
                p.run_during(&["--sandbox", "none", "--gate", judge], &worker, &by_hand)
            };
            let expected = match (step.collides(&user), is_bad) {
                (true, true) if during_gate => "gate_failed",
                (true, _) => "conflict",
                (_, true) => "gate_failed",
                _ => "landed",
            };
            let answer = answer.is(expected);
            *outcomes.entry(expected).or_insert(0) += 1;
            user.apply(&mut files);
            match &step {
                _ if expected == "landed" => step.apply(&mut files),
                Edit::Line(file, _, text) | Edit::Create(file @ text) => {
                    assert!(p.kept(&answer, file).contains(text))
                }
            }
            let modelled: Vec<_> =
                files.iter().map(|(file, lines)| format!("{file} {}", lines.join(" "))).collect();
            let listing = "for f in $(git ls-files -co | grep -vxE 'a|b/x|lines|.gitignore' | sort); do echo $f $(sed -n 5~10p $f); done";
            assert_eq!(
                p.sh(listing),
                modelled.join("\n"),
                "seed {seed}, turn {turn}: {step:?} {user:?}"
            );
        }
    }
    assert_eq!(outcomes.len(), 3, "{outcomes:?}");
}

#[test]
fn no_path_in_a_tree_leads_out_of_the_checkout() {
    let (mut rng, p, mut rejected) = (fastrand::Rng::with_seed(7), Project::new(), 0);
    let safe = ["ok", "..x", ".gitx", "git", "-", "a b"];
    let unsafe_ = [
        "..",
        ".",
        ".git",
        ".GiT",
        ".git.",
        ".git ",
        "git~1",
        ".git::$INDEX",
        "x\\.git",
        ".worktrees",
    ];
    for turn in 0..30 {
        let names: Vec<_> = (0..rng.usize(1..4))
            .map(|_| {
                if rng.usize(..3) == 0 { rng.choice(unsafe_) } else { rng.choice(safe) }.unwrap()
            })
            .collect();
        let mut script = format!(
            "entry=\"100644 blob $(echo x | git hash-object -w --stdin)\"; name=file{turn}\n"
        );
        for name in names.iter().rev() {
            script += &format!(
                "entry=\"040000 tree $(printf '%s\\t%s\\0' \"$entry\" \"$name\" | git mktree -z)\"; name='{name}'\n"
            );
        }
        p.sh(&(script + "tree=$({ git ls-tree -z HEAD; printf '%s\\t%s\\0' \"$entry\" \"$name\"; } | git mktree -z)
            git branch -f crafted $(git commit-tree -p HEAD -m crafted $tree)"));
        let before = p.state();
        let answer = p.tg(&["merge", "crafted"]);
        if names[0] == ".worktrees" || names.iter().any(|name| unsafe_[..9].contains(name)) {
            answer.is("rejected");
            assert_eq!(
                (p.state(), p.sh("find $TMP/. -name 'file*'")),
                (before, String::new()),
                "{names:?}"
            );
            rejected += 1;
        } else {
            answer.is("landed");
            assert!(p.has(&format!("{}/file{turn}", names.join("/"))));
            p.sh("git reset -q --hard HEAD~");
        }
    }
    assert!((5..25).contains(&rejected));
}
