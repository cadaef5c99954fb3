//! Plays one day, and holds each of treegate's answers against the oracle's.

use fastrand::Rng;
use serde_json::Value;

use super::changes::Author;
use super::oracle::{Oracle, Verdict};
use super::projects::Setting;
use super::trees::{Patch, Tree};
use crate::fixture::{Answer, Project};

/// What happened on a day.
pub struct Diary {
    pub setting: Setting,
    /// How many of the compared runs treegate passed, and how many it failed.
    pub passes: usize,
    pub failures: usize,
    /// The runs that gave nothing to compare, such as those with a conflict.
    pub uncompared: usize,
    pub differences: usize,
    lines: Vec<String>,
}

impl Diary {
    pub fn runs(&self) -> usize {
        self.passes + self.failures
    }
}

impl std::fmt::Display for Diary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(f, "{:?}", self.setting)?;
        for line in &self.lines {
            writeln!(f, "  {line}")?;
        }
        Ok(())
    }
}

/// A run that a later event may apply or undo.
pub struct PastRun {
    pub id: String,
    pub title: String,
    pub patch: Patch,
}

pub struct Day {
    pub p: Project,
    pub setting: Setting,
    pub rng: Rng,
    /// The user's files, as of the last [`Day::look`].
    pub tip: Tree,
    /// The states of the user's files that passed cold, oldest first.
    pub sound_tips: Vec<Tree>,
    pub inbox: Vec<PastRun>,
    /// The runs that have landed as files on this branch.
    pub landed: Vec<PastRun>,
    oracle: Oracle,
    diary: Diary,
}

/// Plays until at least so many runs have been compared. It plays nothing if a tool is missing.
pub fn play(setting: Setting, runs: usize, program_folder: Option<&str>) -> Option<Diary> {
    let p = setting.project(program_folder)?;
    let tip = Tree::of_checkout(&p);
    let mut oracle = Oracle::new(setting);
    let first = oracle.judge(&p, &tip);
    assert_eq!(first.verdict, Verdict::Pass, "{setting:?}\n{}", first.output);

    let mut day = Day {
        p,
        setting,
        rng: Rng::with_seed(setting.seed),
        sound_tips: vec![tip.clone()],
        tip,
        inbox: Vec::new(),
        landed: Vec::new(),
        oracle,
        diary: Diary {
            setting,
            passes: 0,
            failures: 0,
            uncompared: 0,
            differences: 0,
            lines: Vec::new(),
        },
    };
    let events = std::panic::AssertUnwindSafe(|| {
        // The second bound ends a day on which treegate gives no verdicts at all.
        while day.diary.runs() < runs && day.diary.uncompared < 4 * runs {
            day.play_event();
        }
        assert!(day.diary.runs() >= runs, "too few runs had a verdict");
    });
    if std::panic::catch_unwind(events).is_err() {
        day.differ("THE DAY BROKE OFF", "see the panic above");
    }
    Some(day.diary)
}

impl Day {
    /// Notes what the user's files now are.
    pub fn look(&mut self) {
        self.tip = Tree::of_checkout(&self.p);
    }

    pub fn is_tip_sound(&mut self) -> bool {
        self.oracle.judge(&self.p, &self.tip).verdict == Verdict::Pass
    }

    pub fn author(&mut self) -> Author {
        Author::new(self.rng.fork(), self.setting, &self.tip.paths(&self.p))
    }

    pub fn note(&mut self, line: String) {
        self.diary.lines.push(line);
    }

    /// Compares a run's answer. It is right if a cold run of any of the trees agrees: only where
    /// runs overlap is there more than one that treegate may have judged.
    pub fn compare(&mut self, title: &str, answer: &Answer, trees: &[Tree]) {
        let outcome = answer.json["outcome"].as_str().unwrap_or("no answer");
        self.note(format!("{title}: {outcome}"));
        let has_gates = answer.json["gates"].as_array().is_some_and(|it| !it.is_empty());
        let said = what_it_said(answer);
        match outcome {
            "unchanged" if !has_gates => self.diary.uncompared += 1,
            "conflict" => self.diary.uncompared += 1,
            "landed" | "held" | "unchanged" => self.compare_verdict(Verdict::Pass, &said, trees),
            "gate_failed" => self.compare_verdict(Verdict::Fail, &said, trees),
            "error" if answer.json["error"]["kind"] == "setup_failed" => {
                self.compare_verdict(Verdict::Fail, &said, trees);
            }
            _ => {
                self.diary.uncompared += 1;
                self.differ("NO VERDICT", &format!("{said}\n{}", answer.stderr));
            }
        }
    }

    /// `said` is what treegate gave as its reason.
    pub fn compare_verdict(&mut self, warm: Verdict, said: &str, trees: &[Tree]) {
        let Some(first) = trees.first() else {
            self.diary.uncompared += 1;
            return;
        };
        match warm {
            Verdict::Pass => self.diary.passes += 1,
            Verdict::Fail => self.diary.failures += 1,
        }
        if trees.iter().any(|tree| self.oracle.judge(&self.p, tree).verdict == warm) {
            return;
        }
        match warm {
            Verdict::Pass => {
                let cold = self.oracle.judge(&self.p, first).output.clone();
                self.differ("FALSE PASS", &cold);
            }
            Verdict::Fail => self.differ("FALSE FAILURE", said),
        }
    }

    fn differ(&mut self, kind: &str, evidence: &str) {
        self.diary.differences += 1;
        self.note(format!("    ^ {kind}"));
        for line in evidence.lines().filter(|it| !it.trim().is_empty()).take(6) {
            self.note(format!("      {line:.200}"));
        }
    }
}

fn what_it_said(answer: &Answer) -> String {
    let parts = ["/error/message", "/gates/0/output"].map(|it| answer.json.pointer(it));
    Vec::from_iter(parts.into_iter().flatten().filter_map(Value::as_str)).join("\n")
}
