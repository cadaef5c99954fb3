//! The rules that a change must meet whatever its gates say. Paths that lead out of the checkout
//! or into `.git` never get this far: the diff itself rejects them.

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::{Candidate, Captured, Part, Stop, Stopped, Tip};
use crate::config::{self, Config, Patterns, Symlinks};
use crate::error::{Error, Result};
use crate::git::{Difference, Mode, Repo};
use crate::ids::TreeId;
use crate::path::{RepoPath, is_safe_name};
use crate::report::Land;
use crate::site::SWAP_FOLDER_IN_CHECKOUT;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Rules {
    protect: Patterns,
    /// Protected whatever `protect` says.
    always: Vec<RepoPath>,
    /// `None` lets back any link that was there before, for an undo.
    symlinks: Option<Symlinks>,
}

/// A candidate in which every change meets its rules. Only these can be gated.
#[must_use]
pub(crate) struct Vetted {
    tip: Tip,
    changes: Vec<VettedChange>,
}

/// One run's change within a candidate: from the tree `before` to the tree `after`.
pub(crate) struct VettedChange {
    captured: Captured,
    before: TreeId,
    after: TreeId,
    differences: Vec<Difference>,
    /// Those of the differences, and those that differ inside its submodules.
    paths: Vec<RepoPath>,
}

impl Candidate {
    pub fn vet(self, repo: &Repo, land: Land) -> Result<Vetted, Stopped> {
        let (tip, mut changes) = (self.tip, Vec::<VettedChange>::new());
        for (captured, after) in self.changes {
            let before = changes.last().map_or(&tip.tree, |change| &change.after).clone();
            let vet = || {
                let mut parts = captured.rules.vet(repo, &before, &after)?;
                let all = parts
                    .iter()
                    .flat_map(|part| part.differences.iter().map(|it| part.in_checkout(&it.path)));
                let (paths, differences) = (all.collect(), parts.swap_remove(0).differences);
                // The landing checks this again. Here it spares the gates a change that cannot land.
                if changes.is_empty() && land != Land::None {
                    tip.admits(repo, &differences)?;
                }
                Ok((differences, paths))
            };
            let (differences, paths) =
                vet().map_err(|error: Error| Stop::from(error).of(&captured.run))?;
            changes.push(VettedChange { captured, before, after, differences, paths });
        }
        Ok(Vetted { tip, changes })
    }
}

impl Vetted {
    pub fn tip(&self) -> &Tip {
        &self.tip
    }

    pub fn into_parts(self) -> (Tip, Vec<VettedChange>) {
        (self.tip, self.changes)
    }
}

impl VettedChange {
    pub fn captured(&self) -> &Captured {
        &self.captured
    }

    pub fn before(&self) -> &TreeId {
        &self.before
    }

    pub fn after(&self) -> &TreeId {
        &self.after
    }

    pub fn differences(&self) -> &[Difference] {
        &self.differences
    }

    pub fn paths(&self) -> &[RepoPath] {
        &self.paths
    }
}

impl Rules {
    pub fn new(config: &Config) -> Self {
        let mut always = [config::FILE, config::INCLUDE_FILE, SWAP_FOLDER_IN_CHECKOUT]
            .map(RepoPath::new)
            .to_vec();
        let named: std::path::PathBuf = config
            .worktrees
            .dir
            .components()
            .filter(|part| *part != std::path::Component::CurDir)
            .collect();
        always.push(RepoPath::from_path(&named));
        Self { protect: config.protect.clone(), always, symlinks: Some(config.symlinks) }
    }

    pub fn for_undo(self) -> Self {
        Self { symlinks: None, ..self }
    }

    pub(super) fn vet(&self, repo: &Repo, before: &TreeId, after: &TreeId) -> Result<Vec<Part>> {
        let parts = Part::all(repo, before, after)?;
        parts.iter().try_for_each(|part| self.vet_part(part)).map(|()| parts)
    }

    fn vet_part(&self, part: &Part) -> Result<()> {
        let forbid = |reason: &str, breaks: &dyn Fn(&Difference) -> bool| {
            let broken = part.differences.iter().filter(|it| breaks(it));
            let paths: Vec<_> = broken.map(|it| part.in_checkout(&it.path)).collect();
            if paths.is_empty() { Ok(()) } else { Err(Error::rejected(reason, &paths)) }
        };
        let protect = self.protect.matcher()?;
        // Without case, since on some file systems `TREEGATE.TOML` is the same file.
        let folded = |path: &RepoPath| RepoPath::new(path.as_bytes().to_ascii_lowercase());
        let always: Vec<_> = self.always.iter().map(folded).collect();
        forbid("the change touches protected paths", &|it| {
            let path = part.in_checkout(&it.path);
            protect.matches(&path) || always.iter().any(|always| folded(&path).is_within(always))
        })?;
        let is_link =
            |it: &Difference| it.new.as_ref().is_some_and(|entry| entry.mode == Mode::Symlink);
        match self.symlinks {
            Some(Symlinks::Reject) => {
                forbid("the change makes symlinks, which needs `symlinks = \"inside\"`", &is_link)?
            }
            Some(Symlinks::Inside) => {
                forbid("these symlinks do not stay inside the checkout", &|it| {
                    is_link(it) && !stays_inside(&part.repo, &part.after, &it.path).unwrap_or(false)
                })?
            }
            None => {}
        }
        Ok(())
    }
}

/// Follows `link` through the tree's links, and through the checkout's ignored ones.
fn stays_inside(repo: &Repo, tree: &TreeId, link: &RepoPath) -> Result<bool> {
    let target_of = |path: &RepoPath| match repo.entries(tree, [path])?.remove(path) {
        Some(entry) if entry.mode == Mode::Symlink => repo.contents(&entry.id).map(Some),
        Some(_) => Ok(None),
        None => Ok(repo
            .work_tree
            .join(path.as_path())
            .read_link()
            .ok()
            .map(|target| target.into_os_string().into_encoded_bytes())),
    };
    let (mut at, mut rest, mut hops) = (link.parent(), vec![link.name().to_vec()], 0);
    while let Some(name) = rest.pop() {
        if name == b".." && !at.is_root() {
            at = at.parent();
        } else if !is_safe_name(&name) {
            return Ok(false);
        } else if let Some(target) = target_of(&at.join(&name))? {
            let names: Vec<_> =
                target.split_str("/").filter(|name| !matches!(*name, b"" | b".")).collect();
            // In `a/..`, a later step could make `a` a link and so send this one elsewhere.
            let doubles_back =
                names.iter().skip_while(|name| **name == b"..").any(|name| *name == b"..");
            hops += 1;
            if target.starts_with(b"/") || doubles_back || hops > 40 {
                return Ok(false);
            }
            rest.extend(names.into_iter().rev().map(<[u8]>::to_vec));
        } else {
            at = at.join(name);
        }
    }
    Ok(true)
}
