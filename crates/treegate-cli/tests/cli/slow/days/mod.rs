//! Random days of work, in which every warm verdict is compared with that of a fresh clone.
//!
//! A seed decides a day's project and its events, except for what depends on timing, such as the
//! moment of a kill. The tests here play the start of a few days, and the soak `days` plays many.

mod changes;
mod day;
mod events;
mod oracle;
mod projects;
mod toolchains;
mod trees;

pub use day::{Diary, play};
pub use projects::{Setting, SlotKind};
pub use toolchains::Toolchain;

/// How many runs a quick day compares.
const QUICK_RUNS: usize = 8;

/// Plays the first day that has this toolchain, for each kind of slot.
fn play_quick_days(toolchain: Toolchain) {
    let mut faults = Vec::new();
    for slots in [SlotKind::Layered, SlotKind::Plain] {
        let mut settings = (0..).map(Setting::of);
        let setting = settings.find(|it| it.toolchain == toolchain && it.slots == slots).unwrap();
        let diary: Option<Diary> = play(setting, QUICK_RUNS, None);
        faults.extend(diary.filter(|it| it.differences > 0).map(|it| it.to_string()));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn warm_verdicts_equal_cold_ones_with_make() {
    play_quick_days(Toolchain::Make);
}

#[test]
fn warm_verdicts_equal_cold_ones_with_make_in_a_writable_folder() {
    play_quick_days(Toolchain::MakeOutside);
}

#[test]
fn warm_verdicts_equal_cold_ones_with_cargo() {
    play_quick_days(Toolchain::Cargo);
}

#[test]
fn warm_verdicts_equal_cold_ones_with_pytest() {
    play_quick_days(Toolchain::Pytest);
}

#[test]
fn warm_verdicts_equal_cold_ones_with_mypy() {
    play_quick_days(Toolchain::Mypy);
}

#[test]
fn warm_verdicts_equal_cold_ones_with_tsc() {
    play_quick_days(Toolchain::Tsc);
}

#[test]
fn warm_verdicts_equal_cold_ones_with_node() {
    play_quick_days(Toolchain::Node);
}
