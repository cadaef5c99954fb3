//! Which gates of a plan a change bears on.
//!
//! A gate's `paths` were right when they were written. A gate that names its `package` also goes by the
//! manifests of the tree that is judged, so a dependency that was added since then counts too.

use std::collections::BTreeSet;

use super::{Judge, Subject};
use crate::config::Gate;
use crate::error::Result;
use crate::git::Repo;
use crate::ids::{CommitId, TreeId};
use crate::path::RepoPath;
use crate::plan::GatePlan;
use crate::project::{Graph, is_manifest};

/// Whether the `tree` lacks the package that the gate is for.
pub(super) fn has_lost_package(repo: &Repo, gate: &Gate, tree: &TreeId) -> Result<bool> {
    let folder = gate.package_folder().filter(|it| !it.is_root());
    folder.map_or(Ok(false), |it| Ok(!repo.has_anything(tree, &it)?))
}

/// For each gate, whether it is to run for the `changed` files. `None` stands for all files.
pub(super) fn affected(
    judge: &Judge<'_>,
    subject: &Subject,
    plan: &GatePlan,
    changed: Option<&[RepoPath]>,
) -> Result<Vec<bool>> {
    let gates = plan.gates();
    let Some(changed) = changed else { return Ok(vec![true; gates.len()]) };
    let by_paths = gates.iter().map(|it| it.is_touched_by(changed));
    if gates.iter().all(|it| it.package.is_none()) {
        return by_paths.collect();
    }
    let repo = &judge.site.repo;
    let in_batch =
        repo.diff(Some(&repo.tree_of(&subject.base)?), &repo.tree_of(&subject.candidate)?)?;
    let edited: Vec<_> =
        in_batch.iter().map(|it| &it.path).filter(|it| is_manifest(it.name())).collect();
    let graph = graph_of(judge, &subject.candidate, &edited)?;
    let has_new_links = !edited.is_empty() && graph != graph_of(judge, &subject.base, &edited)?;

    let reach: Vec<_> =
        gates.iter().map(|it| Some(graph.reached_from(&it.package_folder()?))).collect();
    let packages: BTreeSet<_> = reach.iter().flatten().flatten().cloned().collect();
    // A workspace's own files, such as its lock file, bear on every package in it. The root is the outermost workspace.
    let owner = |path: &RepoPath| path.ancestors().filter(|it| packages.contains(it)).max();
    let owners: BTreeSet<_> = changed.iter().map(|it| owner(it).unwrap_or_default()).collect();
    let affects_all = has_new_links || owners.contains(&RepoPath::default());
    let mut affected = Vec::new();
    for ((gate, by_paths), reach) in gates.iter().zip(by_paths).zip(reach) {
        affected.push(match reach {
            None => by_paths?,
            Some(reach) => {
                affects_all
                    || changed.iter().any(|it| it.is_within_any(&reach))
                    || reach.iter().any(|it| it.is_within_any(&owners))
                    || !gate.paths.is_empty() && by_paths?
            }
        });
    }
    Ok(affected)
}

/// Its manifests are looked for where the checkout has any, and among the `edited` ones. A package that this misses has no
/// paths of its own, so a change to it runs every gate.
fn graph_of(judge: &Judge<'_>, commit: &CommitId, edited: &[&RepoPath]) -> Result<Graph> {
    let repo = &judge.site.repo;
    let paths = judge.preparation.extras.project_files.iter().chain(edited.iter().copied());
    let mut manifests = Vec::new();
    for (path, entry) in repo.entries(&repo.tree_of(commit)?, paths)? {
        manifests.push((path, repo.string_of(Some(&entry))?));
    }
    Ok(Graph::of(&manifests))
}
