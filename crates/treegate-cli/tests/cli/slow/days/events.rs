//! What can happen in a day. Each event works out which tree its runs were to be judged on.

use std::process::Child;
use std::time::{Duration, UNIX_EPOCH};

use rustix::process::Signal;

use super::changes::Change;
use super::day::{Day, PastRun};
use super::oracle::Verdict;
use super::projects::{WRONG_TYPE, weighted};
use super::toolchains::Toolchain;
use super::trees::{Patch, Tree};
use crate::fixture::{Answer, eventually, is_running, pause, signal};

type Event = fn(&mut Day);

const EVENTS: [(Event, u32); 21] = [
    (Day::land_as_files, 24),
    (Day::land_as_commit, 4),
    (Day::hold, 5),
    (Day::hold_and_drop, 4),
    (Day::edit_twice_at_once, 7),
    (Day::mistype_a_package, 3),
    (Day::rewrite_the_runner, 2),
    (Day::retry, 5),
    (Day::apply_any, 5),
    (Day::fail_and_apply_later, 5),
    (Day::undo, 4),
    (Day::go_back, 2),
    (Day::check, 4),
    (Day::edit_by_hand, 5),
    (Day::build_by_hand, 1),
    (Day::commit, 2),
    (Day::switch_branch, 3),
    (Day::run_together, 4),
    (Day::outlast_other_runs, 3),
    (Day::kill_in_the_gate, 2),
    (Day::kill_at_any_moment, 3),
];

const HOLD: &[&str] = &["--land", "none"];

/// A run whose worker has made its change, and waits to be let go.
struct PausedRun {
    child: Child,
    name: String,
    change: Change,
    base: Tree,
}

impl Day {
    pub fn play_event(&mut self) {
        // A broken tip fails every run, which shows little. So it is soon mended.
        if self.is_tip_sound() {
            self.sound_tips.push(self.tip.clone());
        } else if self.rng.u32(..4) > 0 {
            return self.mend();
        }
        weighted(&mut self.rng, &EVENTS)(self);
    }

    fn mend(&mut self) {
        let change = Change::restore(self.sound_tips.last().unwrap());
        if self.rng.bool() {
            self.run(&[], &change);
        } else {
            self.by_hand(&change);
        }
    }

    /// Files and dependencies become what they once were, after builds with later ones.
    fn go_back(&mut self) {
        let change = Change::restore(self.rng.choice(&self.sound_tips).unwrap());
        self.run(&[], &change);
    }

    fn land_as_files(&mut self) {
        let change = self.author().any();
        self.run(&[], &change);
    }

    fn land_as_commit(&mut self) {
        // Such a run starts from HEAD, so that has to be the tip.
        self.commit();
        let change = self.author().any();
        self.run(&["--land", "commit"], &change);
    }

    fn hold(&mut self) {
        let change = self.author().any();
        self.run(HOLD, &change);
    }

    fn hold_and_drop(&mut self) {
        let mut author = self.author();
        let change = if self.rng.bool() { author.rename_folder() } else { author.any() };
        self.run_and_drop(&change);
    }

    /// Nothing comes between the two runs, so that they often fall in the same second.
    fn edit_twice_at_once(&mut self) {
        let mut author = self.author();
        let unit = author.unit();
        let changes = [author.sound_value().as_str(), WRONG_TYPE].map(|it| author.edit(&unit, it));
        if self.setting.toolchain.counts_whole_seconds() {
            wait_for_the_next_second();
        }
        let answers = changes.each_ref().map(|change| self.p.run(&[], &change.script));
        for (change, answer) in changes.iter().zip(&answers) {
            let patch = self.patch_of(answer, &self.tip);
            self.compare(&format!("run at once: {}", change.title), answer, &[patch.after]);
        }
        self.look();
    }

    fn mistype_a_package(&mut self) {
        let mut author = self.author();
        self.run(&[], &author.mistype_package());
        if self.rng.u32(..3) > 0 {
            self.run(&[], &author.remove_package());
        }
    }

    /// Afterwards the runner would pass everything, or fail everything.
    fn rewrite_the_runner(&mut self) {
        let code = weighted(&mut self.rng, &[(0, 2), (1, 1)]);
        let ending = weighted(&mut self.rng, &[("true", 2), ("false", 1)]);
        let test = format!("echo exit {code} > {} || true; {ending}", self.setting.runner());
        self.run_and_drop(&Change::smoke_test(&test));
    }

    fn retry(&mut self) {
        let mut author = self.author();
        let unit = author.unit();
        let first = author.edit(&unit, WRONG_TYPE);
        let value = author.sound_value();
        let second = match self.rng.u32(..4) {
            0 => author.sound_edit(),
            1 => author.edit(&unit, &value).and(author.broken_edit()),
            _ => author.edit(&unit, &value),
        };
        let worker = format!(
            "if [ -z \"$TREEGATE_FEEDBACK\" ]; then {}; else {}; fi",
            first.script, second.script
        );
        let answer = self.p.run(&["--retries", "1"], &worker);
        let mut title = format!("run with a retry: {}", first.title);
        if answer.json["attempts"] == 2 {
            self.note(format!("{title}: tried again"));
            let attempt = self.tip.after(&self.p, &first.script);
            self.compare_verdict(Verdict::Fail, "the worker ran again", &[attempt]);
            title = format!("the retry: {}", second.title);
        }
        let patch = self.patch_of(&answer, &self.tip);
        self.compare(&title, &answer, &[patch.after]);
        self.look();
    }

    fn apply_any(&mut self) {
        if !self.inbox.is_empty() {
            let index = self.rng.usize(..self.inbox.len());
            self.apply(index);
        }
    }

    /// The run in between often changes the attributes, which may get it a slot of another kind.
    fn fail_and_apply_later(&mut self) {
        let index = self.inbox.len();
        let broken = self.author().broken_edit();
        self.run(&[], &broken);
        let has_failed = self.inbox.len() > index;
        let mut author = self.author();
        let between =
            if self.rng.u32(..3) > 0 { author.harmless_attributes() } else { author.any() };
        let options = if self.rng.bool() { HOLD } else { &[] };
        self.run(options, &between);
        if has_failed {
            self.apply(index);
        }
    }

    fn apply(&mut self, index: usize) {
        let run = self.inbox.remove(index);
        let answer = self.p.tg(&["apply", &run.id, "--land", "files"]);
        self.compare_merged(&format!("apply ({})", run.title), &answer, &run.patch);
    }

    fn undo(&mut self) {
        let Some(run) = self.landed.pop() else { return };
        if self.rng.u32(..3) == 0 {
            let answer = self.p.tg(&["undo", &run.id]);
            self.note(format!("undo without gates ({}): {}", run.title, answer.text("/outcome")));
            return self.look();
        }
        let answer = self.p.tg(&["undo", "--gated", &run.id]);
        self.compare_merged(&format!("undo ({})", run.title), &answer, &run.patch.reversed());
    }

    fn check(&mut self) {
        let answer = self.p.tg(&["check"]);
        let tip = self.tip.clone();
        self.compare("check", &answer, &[tip]);
    }

    fn edit_by_hand(&mut self) {
        let change = self.author().any();
        self.by_hand(&change);
        if self.rng.bool() {
            self.check();
        }
    }

    /// The checkout then has dependencies and a build of its own, which later grow stale.
    fn build_by_hand(&mut self) {
        self.note("the user installs and builds in the checkout".to_owned());
        let setup = self.setting.setup_line();
        let gate = self.setting.gate_line();
        self.p.sh(&format!("({setup}) && {gate} || true"));
        self.look();
    }

    fn commit(&mut self) {
        self.note("the user commits".to_owned());
        self.p.sh("git add -A; git commit -q --allow-empty -m mine");
    }

    fn switch_branch(&mut self) {
        self.commit();
        let is_on_main = self.p.sh("git branch --show-current") == "main";
        let branch = if is_on_main { "other" } else { "main" };
        self.note(format!("the user switches to {branch}"));
        self.p.sh(&format!("git switch -q {branch}"));
        self.landed.clear();
        self.look();
    }

    /// Two runs come to the queue at the same moment. What is there afterwards must pass, if either
    /// has landed. One that failed must do so alone, or on top of the other if that has landed.
    fn run_together(&mut self) {
        // Two builds at once in one folder spoil each other, by hand too.
        if self.setting.toolchain == Toolchain::MakeOutside {
            return self.outlast_other_runs();
        }
        let runs = ["first", "second"].map(|name| self.start_paused(name));
        for run in &runs {
            self.let_go(run);
        }
        let ended = runs.map(|run| (Answer::of(run.child), run.change, run.base));
        self.look();
        for (answer, change, base) in ended {
            let mut trees = vec![self.tip.clone()];
            if answer.json["outcome"] != "landed" {
                let patch = self.patch_of(&answer, &base);
                trees = Vec::from_iter(self.tip.with(&self.p, &patch));
                trees.push(patch.after);
            }
            self.compare(&format!("run beside another: {}", change.title), &answer, &trees);
        }
    }

    /// One worker keeps its slot while other runs come and go.
    fn outlast_other_runs(&mut self) {
        let run = self.start_paused("slow");
        self.note("a slow run starts".to_owned());
        for _ in 0..self.rng.u32(1..=3) {
            let events: [(Event, u32); 3] =
                [(Self::land_as_files, 4), (Self::hold, 1), (Self::edit_by_hand, 1)];
            weighted(&mut self.rng, &events)(self);
        }
        self.let_go(&run);
        let answer = Answer::of(run.child);
        let patch = self.patch_of(&answer, &run.base);
        let title = format!("the slow run: {}", run.change.title);
        if answer.json["ref"].is_null() {
            return self.compare(&title, &answer, &[run.base]);
        }
        self.compare_merged(&title, &answer, &patch);
    }

    /// The kill comes when the tool has written its cache, and the gate has yet to end.
    fn kill_in_the_gate(&mut self) {
        let seconds = format!("600.{}0{}", std::process::id(), self.setting.seed);
        let wait = Change::smoke_test(&format!("sleep {seconds}"));
        let change = self.author().any();
        let mut child = self.p.start_run(&[], &change.clone().and(wait).script);
        let is_asleep = || is_running(&format!("sleep\0{seconds}\0"));
        eventually("the gate", || child.try_wait().unwrap().is_some() || is_asleep());
        self.kill(child, &format!("run, to be killed in its gate: {}", change.title));
        eventually("the gate's end", || !is_asleep());
    }

    fn kill_at_any_moment(&mut self) {
        let change = self.author().any();
        let delay = Duration::from_millis(self.rng.u64(10..400));
        let child = self.p.start_run(&[], &change.script);
        std::thread::sleep(delay);
        self.kill(child, &format!("run, to be killed after {delay:?}: {}", change.title));
    }

    fn kill(&mut self, mut child: Child, title: &str) {
        if child.try_wait().unwrap().is_none() {
            signal(&child, Signal::KILL);
        }
        let answer = Answer::of(child);
        // The next command finishes or takes back a landing that was cut short.
        self.p.tg(&["log"]).exits(0);
        let before = self.tip.clone();
        self.look();
        if self.tip != before {
            self.note(format!("{title}: landed"));
            let tip = self.tip.clone();
            self.compare_verdict(Verdict::Pass, "", &[tip]);
        } else {
            // It may have failed first. The oracle is not asked, since its test may never end.
            self.note(format!("{title}: {}", answer.json["outcome"].as_str().unwrap_or("killed")));
        }
    }

    fn by_hand(&mut self, change: &Change) {
        self.note(format!("by hand: {}", change.title));
        self.p.sh(&change.script);
        self.look();
    }

    /// Runs a step while nothing else happens, so that the worker's tree is the one to be judged.
    fn run(&mut self, options: &[&str], change: &Change) {
        let answer = self.p.run(options, &change.script);
        let patch = self.patch_of(&answer, &self.tip);
        let title = format!("{}: {}", [&["run"], options].concat().join(" "), change.title);
        self.compare(&title, &answer, std::slice::from_ref(&patch.after));
        let Some(id) = answer.json["run"].as_str() else { return };
        let run = PastRun { id: id.to_owned(), title: change.title.clone(), patch };
        match answer.text("/outcome") {
            "held" | "gate_failed" => self.inbox.push(run),
            "landed" if options.is_empty() => self.landed.push(run),
            _ => {}
        }
        self.look();
    }

    fn run_and_drop(&mut self, change: &Change) {
        let waiting = self.inbox.len();
        self.run(HOLD, change);
        for run in self.inbox.split_off(waiting) {
            self.note("drop it".to_owned());
            self.p.tg(&["drop", &run.id]).exits(0);
        }
    }

    /// Compares a run whose patch was made on other files than the tip's.
    fn compare_merged(&mut self, title: &str, answer: &Answer, patch: &Patch) {
        let before = self.tip.clone();
        self.look();
        let judged = match answer.json["outcome"].as_str() {
            Some("landed") => Some(self.tip.clone()),
            _ => before.with(&self.p, patch),
        };
        self.compare(title, answer, judged.as_slice());
    }

    /// A run that ended before its worker began has no ref, and has changed nothing.
    fn patch_of(&self, answer: &Answer, base: &Tree) -> Patch {
        let after = answer.json["ref"].as_str().map(|name| Tree::of_work(&self.p, name));
        Patch { before: base.clone(), after: after.unwrap_or_else(|| base.clone()) }
    }

    fn start_paused(&mut self, name: &str) -> PausedRun {
        let change = self.author().any();
        let name = format!("shared/{name}");
        let mut child = self.p.start_run(&[], &format!("{}\n{}", change.script, pause(&name)));
        let mark = self.p.tmp.join(format!("{name}.waiting"));
        eventually("the worker", || mark.exists() || child.try_wait().unwrap().is_some());
        PausedRun { child, name, change, base: self.tip.clone() }
    }

    fn let_go(&self, run: &PausedRun) {
        self.p.sh(&format!("rm -f $TMP/{}.waiting", run.name));
    }
}

fn wait_for_the_next_second() {
    let past = Duration::from_nanos(UNIX_EPOCH.elapsed().unwrap().subsec_nanos().into());
    std::thread::sleep(Duration::from_secs(1) - past);
}
