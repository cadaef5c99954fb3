//! Whether a run's change joins the queue, and as what kind of member.

use super::frozen::Frozen;
use super::trial::{Occasion, test_alone};
use crate::candidate::{Captured, Stop};
use crate::error::Result;
use crate::event::{Stage, stage};
use crate::exec::Environment;
use crate::gate::Passed;
use crate::git::Repo;
use crate::history::ChangeKind;
use crate::ids::key_of;
use crate::land::Landed;
use crate::queue::{Actions, Member, Queue};
use crate::report::Land;
use crate::sandbox::Sandbox;

/// A file whose lines cannot be counted weighs as much as so many lines.
const BINARY_SIZE: u64 = 1000;

/// A change that may not be allowed to land is gated alone first, so that it is in nobody's way. This
/// returns it if it has passed, and is to be held.
pub(super) fn held_back(run: &Frozen, change: &Captured) -> Result<Option<Passed>, Stop> {
    let overseer = &run.caller.overseer;
    let has_target = run.destination.land != Land::None;
    if has_target && !overseer.picks_what_lands() && !change.needs_review(run.repo())? {
        return Ok(None);
    }
    run.arrival().take();
    let passed = test_alone(run, change, Occasion::Alone, run.cancel())?;
    let mut may_land = passed.own().holds().is_empty();
    if may_land && overseer.picks_what_lands() {
        run.recorder.gates_ran(passed.own().reports());
        let lines = lines_of(run.repo(), change)?;
        may_land = stage(run.events(), Stage::Queue, || overseer.lets_land(lines, run.cancel()))?;
    } else {
        run.cancel().check()?;
    }
    Ok((!may_land || !has_target).then_some(passed))
}

pub(super) fn take_part(
    run: &Frozen,
    change: &Captured,
    actions: Actions<'_>,
) -> Result<Landed, Stop> {
    let queue = Queue { lane: &run.destination.lane, events: run.events() };
    let arrival = run.arrival().take();
    queue.take_part(
        (member(run, change), arrival),
        (change, &run.destination.target),
        run.cancel(),
        actions,
    )
}

fn member(run: &Frozen, change: &Captured) -> Member {
    let config = &run.config;
    let mode = run.destination.target.mode();
    // One process may run another's gates and make its commit only if that makes no difference.
    let git_variables: Vec<_> = std::env::vars_os()
        .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"GIT_"))
        .collect();
    let passed: Vec<_> = change.gating.gates().flat_map(|it| it.pass_env.clone()).collect();
    let environment = Environment::allowed(&[&config.sandbox.pass_env[..], &passed].concat(), true);
    let cluster = run.slots.cluster.as_ref().map(|it| &it.settings);
    let class = key_of(&(
        (mode, change.author, git_variables, run.runtime.site.history.path()),
        (run.slots.sandbox.as_ref().map(Sandbox::name), cluster, run.request.options.no_fence),
        (&config.sandbox, &config.services, &config.worktrees, &config.pool, environment),
        (change.began.as_ref().map(|it| &it.branch), (!config.queue.batch).then_some(run.id())),
    ));
    let longest_gate = change.gating.gates().map(|gate| gate.timeout.as_millis()).max();
    Member {
        run: run.id().clone(),
        class: class[..16].to_owned(),
        mode,
        depth: config.queue.depth(cluster.is_some()),
        alone: matches!(change.kind, ChangeKind::Merge { .. })
            || !change.kept_heads().is_empty()
            || mode == Land::Pr,
        rounds: 0,
        patience_ms: longest_gate.unwrap_or(u128::MAX).clamp(2_000, 10_000) as u64,
        trial: None,
    }
}

/// How many lines the change adds and removes.
fn lines_of(repo: &Repo, change: &Captured) -> Result<u64> {
    let files = repo.line_counts(&repo.tree_of(&change.base)?, &repo.tree_of(&change.capture)?)?;
    Ok(files
        .iter()
        .map(|it| it.added.zip(it.removed).map_or(BINARY_SIZE, |(a, b)| (a + b).max(1)))
        .sum())
}
