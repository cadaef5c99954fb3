//! `Work → Captured`: saved work becomes a change, with the rules and the gates that it has to pass.

use super::capture::commit_at_ref;
use super::frozen::Frozen;
use super::{commits, leaks};
use crate::candidate::{Captured, Hold, Rules, Stop};
use crate::config::{Guarded, Patterns};
use crate::error::{Error, Result};
use crate::git::{Author, RefName};
use crate::guard::Guard;
use crate::history::{ChangeKind, Dropped, Work};

const GUARD: &str = "A guard runs the gates on your code with the tests, their fixtures and scripts, and the settings of runners and \
    linters as they are now. It holds your change for the user if that fails, if fewer tests pass, or if more are skipped. So there is \
    nothing to gain by silencing a check. You may add tests, and change one where the task calls for that. If a test or the task is wrong, \
    or you cannot make a gate pass honestly, stop and explain that: it is a good answer.\n";

/// Records work that is in the run's ref. The inner result is the change, if it can go on.
pub(super) fn record(
    run: &Frozen,
    work: Work,
    message: Option<String>,
) -> Result<Result<Captured, Stop>> {
    let mut message = run.request.options.message.clone().or(message);
    message.iter_mut().for_each(|it| run.slots.secrets.mask_text(it));
    let work = commits::fit(run, work)?;
    keep(run, &work)?;
    run.recorder.work_saved(&work, message.clone())?;
    of(run, work, message)
}

/// Earlier work as a worker of this run is to find it. Commits that would be rejected are left behind, and their files are not.
pub(super) fn to_carry(run: &Frozen, work: Work) -> Result<Work> {
    let work = commits::fit(run, work)?;
    let own = commits::own(run, &work)?;
    if let Some(private) = commits::private_conflict(run, &own)? {
        return Err(private);
    }
    let is_rejected = commits::rejection(run, &own, &rules(run))?.is_some()
        || !own.is_empty() && leaks::rejection(run, &work, &own)?.is_some();
    Ok(if is_rejected { Work { heads: work.upstream.clone(), ..work } } else { work })
}

/// Has the run's ref lead to all of the `work`, which [`commits::fit`] may have made anew, as well as to what it led to before.
pub(super) fn keep(run: &Frozen, work: &Work) -> Result<()> {
    let repo = run.repo();
    if run.destination.base.is_none() && (work.heads.is_empty() || !run.destination.keeps_commits())
    {
        return Ok(());
    }
    let own = [work.base.clone(), work.capture.clone()].into_iter().chain(work.heads.clone());
    let mut parents = Vec::new();
    for commit in own.chain(repo.find(&RefName::run(run.id()))?) {
        parents.extend((!parents.contains(&commit)).then_some(commit));
    }
    commit_at_ref(repo, run.id(), &repo.tree_of(&work.capture)?, &parents).map(drop)
}

/// As [`record`], without recording anything.
pub(super) fn of(
    run: &Frozen,
    work: Work,
    message: Option<String>,
) -> Result<Result<Captured, Stop>> {
    let own = commits::own(run, &work)?;
    let leak = match commits::private_conflict(run, &own)?.or(leaks::rejection(run, &work, &own)?) {
        None => commits::rejection(run, &own, &rules(run))?,
        found => found,
    };
    let Work { base, capture, kind, flaw, unresolved, dropped, heads, upstream, .. } = work;
    let is_empty = match kind {
        // A branch can bring commits without changing any file.
        ChangeKind::Merge { .. } => base == capture,
        _ => upstream.is_empty() && run.repo().tree_of(&base)? == run.repo().tree_of(&capture)?,
    };
    let hold = |it: &Dropped| Hold { reason: it.describe(), paths: vec![it.path.clone()] };
    let holds = dropped.iter().map(hold).filter(|it| !is_settled(run, &it.reason)).collect();
    let message = message.filter(|it| !it.trim().is_empty());
    Ok(match flaw.map(|it| it.error()).or(leak) {
        Some(error) => Err(error.into()),
        None if !unresolved.is_empty() => {
            let reason = "conflict markers or undecided conflicts are left in";
            Err(Stop::Unresolved(
                Error::rejected(reason, unresolved.iter().map(|it| &it.path)).into(),
            ))
        }
        None if is_empty => Err(Stop::NothingToLand),
        None => Ok(Captured {
            run: run.id().clone(),
            base,
            capture,
            kind,
            message: message.unwrap_or(run.request.options.name.to_string()),
            author: run.destination.author.unwrap_or(Author::Treegate),
            rules: if kind == ChangeKind::Undo { rules(run).for_undo() } else { rules(run) },
            gating: run.gating.clone(),
            // A branch's own commits stay as they are.
            generated: match kind {
                ChangeKind::Merge { .. } => Patterns::default(),
                _ => run.config.generated_paths(),
            },
            guard: guard(run),
            reviews: Vec::new(),
            dropped,
            holds,
            began: run.destination.began.clone(),
            must_fast_forward: false,
            heads,
            keeps_heads: run.destination.keeps_commits(),
            upstream,
        }),
    })
}

/// Nothing is held on its way to a private tip: the whole is guarded, before it lands.
pub(super) fn guard(run: &Frozen) -> Option<Guard> {
    let options = &run.request.options;
    let applies = match run.config.guard.guarded {
        Guarded::All => true,
        Guarded::Agents => options.by_agent,
        Guarded::None => false,
    };
    let is_exempt =
        options.no_guard || run.request.only_reverts() || run.request.private_start().is_some();
    (applies && !is_exempt).then(|| Guard::new(&run.config.guard.paths, &options.reviewed))
}

/// What a worker is told, before it begins, of all that judges its change beside the gates' commands.
pub(super) fn describe(run: &Frozen) -> String {
    let is_guarded = guard(run).is_some() && run.gating.gates().next().is_some();
    let mut text = if is_guarded { format!("{GUARD}\n") } else { String::new() };
    for prompt in run.reviewers.iter().filter_map(|it| it.gate.prompt.as_deref()) {
        text += &format!(
            "A reviewer will read the task and your diff, with this question: {}\n\n",
            prompt.trim()
        );
    }
    if run.destination.keeps_commits() {
        text += "Any commits that you make are kept, and each has to keep to the rules.\n\n";
    }
    if let Some(base) = &run.destination.base {
        text += &format!(
            "The change is for a pull request on `{base}`. Merge or rebase onto that alone, and never onto a local branch.\n\n"
        );
    }
    text + &rules(run).describe()
}

fn rules(run: &Frozen) -> Rules {
    let mut rules = Rules::new(&run.config, &run.request.options.scope);
    if run.request.options.by_agent {
        rules = rules.for_agent(run.repo(), &run.config);
    }
    if run.request.options.allow_protected {
        rules = rules.allowing_protected();
    }
    match run.request.private_start() {
        Some(_) => rules.without_holds(),
        None => rules.without_holds_for(&run.request.options.reviewed),
    }
}

/// Whether a hold for this `reason` does not apply. Nothing is held on its way to a private tip:
/// the whole is, before it lands.
fn is_settled(run: &Frozen, reason: &String) -> bool {
    run.request.private_start().is_some() || run.request.options.reviewed.contains(reason)
}
