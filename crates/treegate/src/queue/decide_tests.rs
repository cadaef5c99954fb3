//! The queue against a model in which a tree is the list of changes that it holds.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

fn member(number: usize, class: usize, depth: usize) -> Member {
    let run = RunId::parse(&format!("{number:08}")).unwrap();
    let class = class.to_string();
    Member {
        run,
        class,
        mode: Land::Files,
        depth,
        alone: false,
        rounds: 0,
        patience_ms: 0,
        trial: None,
    }
}

fn queue(length: usize, depth: usize) -> QueueState {
    QueueState {
        members: (0..length).map(|number| member(number, 0, depth)).collect(),
        ..QueueState::default()
    }
}

#[test]
fn a_free_slot_takes_the_longest_untested_prefix() {
    let mut state = queue(8, 2);
    assert_eq!(state.next(), Some(Move::Test(7)));
    state.start_trial(7);
    assert_eq!(state.next(), Some(Move::Test(6)));
    state.start_trial(6);
    assert_eq!(state.next(), None);
}

#[test]
fn with_room_for_every_prefix_the_shortest_follow_the_whole() {
    let mut state = queue(4, 16);
    for index in [3, 0, 1, 2] {
        assert_eq!(state.next(), Some(Move::Test(index)));
        state.start_trial(index);
    }
}

#[test]
fn a_failed_prefix_is_bisected() {
    let mut state = queue(16, 1);
    let mut tested = 0;
    let culprit = state.members[11].run.clone();
    loop {
        match state.next().unwrap() {
            Move::Test(index) => {
                let serial = state.start_trial(index);
                let guilty = state.position(&culprit).unwrap() <= index;
                state.conclude(serial, if guilty { Verdict::Failed } else { Verdict::Passed });
                tested += 1;
            }
            Move::Land(index) => state.landed(index),
            Move::Fail => break,
        }
    }
    assert_eq!((&state.members[0].run, tested), (&culprit, 5));
}

#[test]
fn nothing_lands_on_a_tree_that_did_not_pass_and_every_run_ends() {
    let mut landings = 0;
    let mut failures = 0;
    for seed in 0..2000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let total = rng.usize(1..12);
        let depth = rng.usize(1..5);
        let classes = rng.usize(1..4);
        let mut state = QueueState::default();
        let mut tip: Vec<RunId> = Vec::new();
        // For each trial: the tree that it judges, and whose gates it runs.
        let mut trials: BTreeMap<u64, (Vec<RunId>, Vec<RunId>)> = BTreeMap::new();
        let mut passed: BTreeSet<(Vec<RunId>, RunId)> = BTreeSet::new();
        let mut arrived = 0;
        let mut turns = 0;
        while arrived < total || !state.members.is_empty() {
            turns += 1;
            assert!(turns < 5000, "seed {seed} never ends");
            let runs = |state: &QueueState| {
                state.members.iter().map(|it| it.run.clone()).collect::<Vec<_>>()
            };
            let running: Vec<_> = state
                .members
                .iter()
                .filter_map(|it| it.trial)
                .filter(|it| it.verdict.is_none())
                .collect();
            assert!(running.len() <= depth);
            assert!(
                state.members.is_empty() || !running.is_empty() || state.next().is_some(),
                "seed {seed} is stuck"
            );
            match (rng.usize(..40), state.next()) {
                (0..8, _) if arrived < total => {
                    let mode = if rng.usize(..8) == 0 { Land::Commit } else { Land::Files };
                    let class = rng.usize(..classes) * 2 + usize::from(mode == Land::Commit);
                    state.members.push(Member { mode, ..member(arrived, class, depth) });
                    arrived += 1;
                }
                (8, _) => _ = rng.choice(runs(&state)).map(|dead| state.leave(&dead)),
                (9, _) => {
                    _ = rng.choice(runs(&state)).map(|conflicting| state.single_out(&conflicting))
                }
                (10..22, _) => {
                    let Some(trial) = rng.choice(running) else { continue };
                    let (tree, judged) = trials[&trial.serial].clone();
                    let (verdict, vouched) = match rng.usize(..6) {
                        0 => (Verdict::Failed, &judged[..0]),
                        1 if judged.len() > 1 => {
                            (Verdict::OthersFailed, &judged[judged.len() - 1..])
                        }
                        _ => (Verdict::Passed, &judged[..]),
                    };
                    passed.extend(vouched.iter().map(|run| (tree.clone(), run.clone())));
                    state.conclude(trial.serial, verdict);
                }
                (_, Some(Move::Test(index))) => {
                    let prefix = &runs(&state)[..=index];
                    let judged = prefix[state.vouches_from(index)..].to_vec();
                    trials.insert(state.start_trial(index), ([&tip[..], prefix].concat(), judged));
                }
                (_, Some(Move::Land(index))) => {
                    let prefix = &runs(&state)[..=index];
                    tip.extend(prefix.iter().cloned());
                    for run in prefix {
                        assert!(
                            passed.contains(&(tip.clone(), run.clone())),
                            "seed {seed}: {run} landed unjudged"
                        );
                    }
                    state.landed(index);
                    landings += 1;
                }
                (_, Some(Move::Fail)) => {
                    let front = state.members[0].clone();
                    let alone_on_the_tip = [&tip[..], std::slice::from_ref(&front.run)].concat();
                    assert_eq!(
                        trials[&front.trial.unwrap().serial].0,
                        alone_on_the_tip,
                        "seed {seed}"
                    );
                    state.leave(&front.run);
                    failures += 1;
                }
                (_, None) => {}
            }
        }
    }
    assert!(landings > 2000 && failures > 500, "{landings} landings, {failures} failures");
}
