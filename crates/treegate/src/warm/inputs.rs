//! Which files of a tree bear on what `setup` makes.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::config::WorktreeSettings;
use crate::error::Result;
use crate::fs;
use crate::git::{Difference, Mode, Repo};
use crate::ids::TreeId;
use crate::path::RepoPath;
use crate::process::Seen;
use crate::worktree::{NODE_LOCK_FILES, WorktreeExtras};

/// Whose files `setup` has run on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Origin {
    User,
    Step,
}

/// The files that `setup_inputs` names, and Node's lock files, count in each case.
#[derive(Serialize, Deserialize)]
pub(crate) enum Inputs {
    Named,
    /// The files that it opened, and what it learned of their folders. What it has merely walked past
    /// does not count, since installers search the whole project.
    Opened(Seen),
    Seen(Seen),
    Everything,
}

impl Inputs {
    /// The inputs of a `setup` that has `made` these paths in the folder `files`, and has `seen` those
    /// if that could be told.
    pub fn of(
        mut seen: Option<Seen>,
        (files, made): (&Path, &BTreeSet<RepoPath>),
        origin: Origin,
        extras: &WorktreeExtras,
    ) -> Self {
        if let Some(Seen { opened, listed, probed }) = &mut seen {
            for paths in [opened, listed, probed] {
                paths.retain(|path| !path.is_within_any(made));
            }
        }
        // A step can change a file that is not named, and must not decide by it what another step gets.
        if extras.settings.setup_inputs.is_empty() || origin == Origin::Step {
            return Self::all(seen);
        }
        let is_all_kept = made.iter().all(|path| extras.is_named_by_keep(path));
        let only_installs = !made.is_empty()
            && made.iter().all(|path| fs::is_installation(&files.join(path.as_path())));
        match seen {
            // It may have opened every source for a build, which the gates then bring up to date.
            _ if is_all_kept && !only_installs => Self::Named,
            Some(seen) => Self::opened(seen),
            None if is_all_kept => Self::Named,
            None => Self::Everything,
        }
    }

    fn all(seen: Option<Seen>) -> Self {
        // Through these it can learn of any file.
        let reads_tree = |path: &RepoPath| {
            path.as_bytes() == b".git/index" || path.is_within(&RepoPath::new(".git/objects"))
        };
        seen.filter(|it| !it.opened.iter().any(reads_tree)).map_or(Self::Everything, Self::Seen)
    }

    fn opened(Seen { opened, mut listed, mut probed }: Seen) -> Self {
        let folders: BTreeSet<_> = opened.iter().map(RepoPath::parent).collect();
        listed.retain(|folder| folders.contains(folder));
        probed.retain(|path| folders.contains(&path.parent()));
        Self::Opened(Seen { opened, listed, probed })
    }

    /// Whether `setup` could make something else of the second tree than of the first, of which it
    /// has `made` these paths.
    pub fn differ(
        &self,
        repo: &Repo,
        [old, new]: [&TreeId; 2],
        made: &[&RepoPath],
        settings: &WorktreeSettings,
    ) -> Result<bool> {
        let is_named = named(settings)?;
        let empty = repo.empty_blob();
        for difference in repo.diff(Some(old), new)? {
            let path = &difference.path;
            // What has come, has gone, or answers otherwise to a look at its kind or its size.
            let place = match (&difference.old, &difference.new) {
                (None, _) => Some(repo.outermost_absent(old, path)?),
                (_, None) => Some(repo.outermost_absent(new, path)?),
                (Some(old), Some(new)) => {
                    let is_edit = old.mode == new.mode && old.id != empty && new.id != empty;
                    (!is_edit || difference.involves(Mode::Submodule)).then(|| path.clone())
                }
            };
            let is_in_the_way =
                |place: &RepoPath| made.iter().any(|it| it.is_within(place) || place.is_within(it));
            if is_named(path)
                || place.as_ref().is_some_and(is_in_the_way)
                || self.notices(path, place.as_ref())
                || self.may_be_led_elsewhere(&difference)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The same for two lists of included files, each with its digest.
    pub fn differ_in_included(
        &self,
        lists: [&[(RepoPath, String)]; 2],
        settings: &WorktreeSettings,
    ) -> Result<bool> {
        let is_named = named(settings)?;
        let [old, new] = lists.map(BTreeSet::from_iter);
        let mut changed = old.symmetric_difference(&new);
        Ok(changed.any(|(path, _)| is_named(path) || self.notices(path, Some(path))))
    }

    /// Whether it would notice another file at `path`, or that `place` has come or gone.
    fn notices(&self, path: &RepoPath, place: Option<&RepoPath>) -> bool {
        let (Self::Opened(seen) | Self::Seen(seen)) = self else {
            return matches!(self, Self::Everything);
        };
        let Seen { opened, listed, probed } = seen;
        let is_like = |other: &RepoPath| {
            other.parent() == path.parent()
                && other.as_path().extension() == path.as_path().extension()
        };
        // A folder may be a new package, and a file may match a pattern such as `*.patch`.
        let name_counts = |place: &RepoPath| {
            matches!(self, Self::Seen(_)) || place != path || opened.iter().any(is_like)
        };
        let has_looked_at = |place: &RepoPath| {
            [opened, listed, probed].iter().any(|paths| place.holds_any(paths))
                || listed.contains(&place.parent()) && name_counts(place)
        };
        path.is_within_any(opened) || place.is_some_and(has_looked_at)
    }

    /// Nothing tells which links were on the way to a file, and attributes change how it is written.
    fn may_be_led_elsewhere(&self, difference: &Difference) -> bool {
        let (Self::Opened(seen) | Self::Seen(seen)) = self else { return false };
        difference.old.as_ref().is_some_and(|it| it.mode == Mode::Symlink)
            && !seen.opened.is_empty()
            || difference.path.is_attributes() && difference.path.parent().holds_any(&seen.opened)
    }
}

fn named(settings: &WorktreeSettings) -> Result<impl Fn(&RepoPath) -> bool> {
    let patterns = settings.setup_inputs.matcher()?;
    let has_setup = settings.setup.is_some();
    let is_lock_file =
        |path: &RepoPath| NODE_LOCK_FILES.iter().any(|it| it.as_bytes() == path.name());
    Ok(move |path: &RepoPath| has_setup && (patterns.matches(path) || is_lock_file(path)))
}
