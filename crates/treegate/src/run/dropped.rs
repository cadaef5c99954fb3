//! What a worker's resolution has cost the other side: the edits that reached the tip after the
//! worker's earlier attempt began.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

use bstr::ByteSlice;

use crate::error::Result;
use crate::git::{Entry, Mode, Repo, UNCOMMITTED, Versions};
use crate::history::{Dropped, Target};
use crate::ids::{CommitId, TreeId};
use crate::path::RepoPath;
use crate::pool::{Carried, Rebase};
use crate::report::FileChange;
use crate::site::Site;

/// How many of the latest landings are searched for the lines that are not the user's own.
const MAX_LANDINGS: u32 = 500;

struct Sides<'a> {
    site: &'a Site,
    old: TreeId,
    /// The tip, on which the worker has gone on.
    other: TreeId,
    own: TreeId,
    resolved: &'a TreeId,
    /// HEAD's files, if the tip has uncommitted edits.
    committed: Option<TreeId>,
}

/// What `tree` lacks of the other side's edits. The worker began on `base`, with what was `carried` there.
pub(super) fn dropped(
    site: &Site,
    rebase: &Rebase,
    base: &CommitId,
    carried: Option<&Carried>,
    tree: &TreeId,
) -> Result<Vec<Dropped>> {
    let repo = &site.repo;
    let sides = Sides {
        site,
        old: repo.tree_of(&rebase.base)?,
        other: repo.tree_of(base)?,
        own: repo.tree_of(&rebase.capture)?,
        resolved: tree,
        committed: repo
            .parent_if_begun(base, UNCOMMITTED)?
            .map(|it| repo.tree_of(&it))
            .transpose()?,
    };
    let merged = carried.map(|it| repo.tree_of(&it.commit)).transpose()?;
    let has_conflict =
        |path: &RepoPath| carried.is_some_and(|it| it.conflicts.iter().any(|it| it.path == *path));
    let renamed: HashMap<_, _> = repo.changes(&sides.other, tree)?.iter().map(paths).collect();

    let mut found = Vec::new();
    for (old_path, path) in repo.changes(&sides.old, &sides.other)?.iter().map(paths) {
        let Some(new_path) = renamed.get(&path).or(renamed.get(&old_path)) else { continue };
        // Git's own clean merge drops nothing.
        let as_merged = merged.as_ref().map(|it| entry(repo, it, new_path)).transpose()?;
        if has_conflict(&path)
            || has_conflict(new_path)
            || as_merged != Some(entry(repo, tree, new_path)?)
        {
            found.extend(sides.of_file(&old_path, &path, new_path)?);
        }
    }
    for earlier in &rebase.dropped {
        found.extend(sides.still_dropped(earlier)?.filter(|it| !found.contains(it)));
    }
    Ok(found)
}

impl Sides<'_> {
    /// The paths are those of one file: where both sides found it, on the tip, and in the result.
    fn of_file(
        &self,
        old_path: &RepoPath,
        path: &RepoPath,
        new_path: &RepoPath,
    ) -> Result<Option<Dropped>> {
        let repo = &self.site.repo;
        let old = entry(repo, &self.old, old_path)?;
        let other = entry(repo, &self.other, path)?;
        let own = entry(repo, &self.own, old_path)?.or(entry(repo, &self.own, new_path)?);
        let resolved = entry(repo, self.resolved, new_path)?;
        let users = self.users_edit(path, other.as_ref())?;
        let mut dropped = Dropped::new(path.clone(), users.is_some());

        let mode = |it: &Option<Entry>| it.as_ref().map(|it| it.mode);
        let is_undone = old_path != path && new_path == old_path
            || mode(&old) != mode(&other) && mode(&resolved) == mode(&old) && old.is_some()
            || old.is_some() && resolved == old && other != old;
        let texts = [&old, &other, &own, &resolved].map(|it| text(repo, it.as_ref()));
        let [Some(old_text), Some(other_text), Some(own_text), Some(resolved_text)] =
            &transpose(texts)?
        else {
            let is_replaced =
                resolved != other && (users.is_some() || resolved == own || resolved.is_none());
            return Ok((is_undone || is_replaced).then_some(dropped));
        };
        let versions =
            Versions { old: old_text, other: other_text, own: own_text, resolved: resolved_text };
        let elsewhere = LazyCell::new(|| self.lines_added_beside(new_path).unwrap_or_default());
        let is_users = |line: &[u8]| users.as_ref().is_some_and(|it| it.contains(line));
        let overruled = versions.overruled(&is_users, &|line| elsewhere.contains(line));
        let is_deleted = resolved.is_none() && !other_text.lines().any(|it| elsewhere.contains(it));
        let owned =
            |lines: Vec<&[u8]>| lines.iter().map(|it| it.to_str_lossy().into_owned()).collect();
        dropped.removed = owned(overruled.removed);
        dropped.restored = owned(overruled.restored);
        Ok((is_undone || is_deleted || dropped.has_lines()).then_some(dropped))
    }

    /// What an earlier attempt has dropped, as far as the tip still has it and the result does not.
    fn still_dropped(&self, earlier: &Dropped) -> Result<Option<Dropped>> {
        let repo = &self.site.repo;
        let other = entry(repo, &self.other, &earlier.path)?;
        let resolved = entry(repo, self.resolved, &earlier.path)?;
        let on_tip = repo.text_of(other.as_ref())?;
        let in_result = repo.text_of(resolved.as_ref())?;
        let count =
            |text: &[u8], line: &str| text.lines().filter(|it| it.to_str_lossy() == line).count();
        let mut dropped = earlier.clone();
        dropped.removed.retain(|line| count(&on_tip, line) > count(&in_result, line));
        dropped.restored.retain(|line| count(&on_tip, line) < count(&in_result, line));
        Ok((other != resolved && dropped.has_lines() == earlier.has_lines()).then_some(dropped))
    }

    /// The lines of the tip's file that are neither committed nor a run's. It is `None` if the user
    /// has no uncommitted edit there.
    fn users_edit(
        &self,
        path: &RepoPath,
        on_tip: Option<&Entry>,
    ) -> Result<Option<HashSet<Vec<u8>>>> {
        let site = self.site;
        let repo = &self.site.repo;
        let Some(committed) = &self.committed else { return Ok(None) };
        let committed = entry(repo, committed, path)?;
        if committed.as_ref() == on_tip {
            return Ok(None);
        }
        let mut lines = added_lines(repo, committed.as_ref(), on_tip)?;
        let mut is_a_runs = false;
        for landing in site.history.latest_landings(MAX_LANDINGS)? {
            // An old landing's files may have been pruned.
            let at = |commit| entry(repo, &repo.tree_of(commit)?, path);
            if landing.is_on(&Target::Files, &site.worktree_name())
                && let (Ok(before), Ok(after)) = (at(&landing.before), at(&landing.after))
                && before != after
            {
                is_a_runs |= after.as_ref() == on_tip;
                lines = &lines - &added_lines(repo, before.as_ref(), after.as_ref())?;
            }
        }
        Ok((!is_a_runs || !lines.is_empty()).then_some(lines))
    }

    /// The lines that the result adds to the tip, in all files but the one at `path`.
    fn lines_added_beside(&self, path: &RepoPath) -> Result<HashSet<Vec<u8>>> {
        let repo = &self.site.repo;
        let mut lines = HashSet::new();
        for file in
            repo.diff(Some(&self.other), self.resolved)?.iter().filter(|it| it.path != *path)
        {
            // What the worker had there before is its own, however alike it is.
            let own = entry(repo, &self.own, &file.path)?;
            let new = added_lines(repo, own.as_ref(), file.new.as_ref())?;
            lines.extend(&new & &added_lines(repo, file.old.as_ref(), file.new.as_ref())?);
        }
        Ok(lines)
    }
}

/// Its path before the change, and after.
fn paths(change: &FileChange) -> (RepoPath, RepoPath) {
    let old = change.old_path.as_ref().unwrap_or(&change.path);
    (RepoPath::from_path(old), RepoPath::from_path(&change.path))
}

fn entry(repo: &Repo, tree: &TreeId, path: &RepoPath) -> Result<Option<Entry>> {
    Ok(repo.entries(tree, [path])?.remove(path))
}

/// It is `None` if the file has no lines that could be compared.
fn text(repo: &Repo, file: Option<&Entry>) -> Result<Option<Vec<u8>>> {
    let text = repo.text_of(file)?;
    let is_read =
        |it: &Entry| it.mode != Mode::Symlink && (!text.is_empty() || it.id == repo.empty_blob());
    Ok((file.is_none_or(is_read) && !text.contains(&0)).then_some(text))
}

fn transpose<T>([a, b, c, d]: [Result<T>; 4]) -> Result<[T; 4]> {
    Ok([a?, b?, c?, d?])
}

/// The lines that `new` has more often than `old`.
fn added_lines(repo: &Repo, old: Option<&Entry>, new: Option<&Entry>) -> Result<HashSet<Vec<u8>>> {
    let old = repo.text_of(old)?;
    let new = repo.text_of(new)?;
    let mut gains = HashMap::<_, i64>::new();
    for (text, weight) in [(&old, -1), (&new, 1)] {
        for line in text.lines() {
            *gains.entry(line).or_default() += weight;
        }
    }
    Ok(gains.into_iter().filter(|(_, gain)| *gain > 0).map(|(line, _)| line.to_vec()).collect())
}
