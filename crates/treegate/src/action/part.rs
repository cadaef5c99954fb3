//! `apply RUN -- PATH...`: a part of a run's work, and what is left once parts have landed.

use std::collections::BTreeSet;

use crate::error::{Error, Result};
use crate::git::{Author, Repo};
use crate::history::{ChangeKind, RunRecord, Work};
use crate::path::RepoPath;
use crate::report::{FileChange, Outcome};
use crate::request::Kind;
use crate::site::Site;

/// The part of `work` that is in `paths`. It is `None` if that is all of it.
pub(super) fn part_of(
    repo: &Repo,
    record: &RunRecord,
    work: &Work,
    paths: &[RepoPath],
) -> Result<Option<Work>> {
    let run = &record.report.run;
    let trees = [&repo.tree_of(&work.base)?, &repo.tree_of(&work.capture)?];
    let changed = repo.diff(Some(trees[0]), trees[1])?;
    if let Some(path) = paths.iter().find(|path| !changed.iter().any(|it| it.path.is_within(path)))
    {
        return Err(Error::usage(format!(
            "run {run} changed nothing at `{path}`; `treegate diff --stat {run}` lists its files"
        )));
    }
    let tree = repo.only_paths(trees, paths)?;
    if tree == *trees[1] && work.unresolved.is_empty() {
        return Ok(None);
    }
    let parents = [work.base.clone(), work.capture.clone()];
    let message = format!("treegate: part of run {run}");
    let capture = repo.commit(&tree, &parents, &message, Author::Treegate)?;
    let chosen = repo.diff(Some(trees[0]), &tree)?;
    let mut part = Work { capture, heads: Vec::new(), ..work.clone() };
    part.unresolved.retain(|conflict| chosen.iter().any(|it| it.path == conflict.path));
    part.dropped.retain(|dropped| chosen.iter().any(|it| it.path == dropped.path));
    // Part of a branch is not the branch.
    if matches!(part.kind, ChangeKind::Merge { .. }) {
        part.kind = ChangeKind::Work;
    }
    Ok(Some(part))
}

/// The paths of a run that have landed as parts, and whether those are all of its paths.
pub(super) fn landed_paths(site: &Site, record: &RunRecord) -> Result<(Vec<RepoPath>, bool)> {
    let children = site.history.children(&record.report.run)?;
    let undone = site.history.undone()?;
    let is_in = |it: &&RunRecord| {
        matches!(it.report.outcome, Outcome::Landed | Outcome::Unchanged)
            && !undone.contains_key(&it.report.run)
    };
    let parts =
        children.iter().filter(|it| matches!(it.request.kind, Kind::ApplyPart)).filter(is_in);
    let done: BTreeSet<_> =
        parts.flat_map(|it| &it.report.changes).flat_map(FileChange::paths).collect();
    let is_all =
        record.report.changes.iter().flat_map(FileChange::paths).all(|path| done.contains(path));
    Ok((done.into_iter().map(RepoPath::from_path).collect(), is_all))
}

/// Moves the base of `work` past the parts that have landed, so that they meet no later edit. If
/// all have landed, it is the whole work once more.
pub(super) fn without_landed_parts(site: &Site, record: &RunRecord, work: Work) -> Result<Work> {
    let (repo, (done, is_all)) = (&site.repo, landed_paths(site, record)?);
    if done.is_empty() || is_all || matches!(work.kind, ChangeKind::Merge { .. }) {
        return Ok(work);
    }
    let old = repo.tree_of(&work.base)?;
    let new = repo.tree_of(&work.capture)?;
    let base = repo.only_paths([&old, &new], &done)?;
    let base =
        repo.commit(&base, &[work.base], "treegate: the parts that have landed", Author::Treegate)?;
    let message = format!("treegate: the rest of run {}", record.report.run);
    let capture = repo.commit(&new, &[base.clone(), work.capture], &message, Author::Treegate)?;
    Ok(Work { base, capture, heads: Vec::new(), ..work })
}
