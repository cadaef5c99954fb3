//! Which sources must look new to a build that was made from another tree.

use std::collections::BTreeSet;

use crate::error::Result;
use crate::git::{Difference, Mode, Repo};
use crate::ids::TreeId;
use crate::path::RepoPath;

/// How a tree differs from the one that a build was made from, as a build tool finds it.
pub(crate) struct Changed {
    pub differences: Vec<Difference>,
    /// The files that a tool reads with other contents, or under another name, than before.
    pub files: BTreeSet<RepoPath>,
    /// False if a changed link leads to something outside the tree, which cannot be given a new time.
    pub is_complete: bool,
}

impl Changed {
    /// If `git gc` has taken the `old` tree, everything has changed.
    pub fn between(repo: &Repo, old: &TreeId, new: &TreeId) -> Result<Self> {
        let known = repo.diff(Some(old), new).ok();
        let mut is_complete = known.is_some();
        let differences = known.map_or_else(|| repo.diff(None, new), Ok)?;
        let mut files = BTreeSet::new();
        let mut pending = differences.clone();
        for attributes in differences.iter().filter(|it| it.path.is_attributes()) {
            pending.extend(files_at(repo, new, &attributes.path.parent())?);
        }
        // Cargo remembers the file that a link has led to, and not the link.
        for link in differences
            .iter()
            .filter(|it| it.old.as_ref().is_some_and(|it| it.mode == Mode::Symlink))
        {
            match repo.follow(old, &link.path).ok().flatten() {
                Some(target) => pending.extend(files_at(repo, new, &target)?),
                None => is_complete = false,
            }
        }
        while let Some(Difference { path, new: entry, .. }) = pending.pop() {
            let Some(entry) = entry.filter(|it| it.mode != Mode::Submodule) else { continue };
            // A tool takes the time of the file that a link leads to.
            if files.insert(path.clone()) && entry.mode == Mode::Symlink {
                let targets =
                    repo.follow(new, &path).ok().flatten().map(|it| files_at(repo, new, &it));
                let targets = targets.transpose()?.unwrap_or_default();
                is_complete &=
                    !targets.is_empty() && !targets.iter().any(|it| it.involves(Mode::Submodule));
                pending.extend(targets);
            }
        }
        Ok(Self { differences, files, is_complete })
    }

    /// The paths at which the trees differ.
    pub fn paths(&self) -> impl Iterator<Item = &RepoPath> {
        self.differences.iter().map(|it| &it.path)
    }

    pub fn removed(&self) -> impl Iterator<Item = &RepoPath> {
        self.differences.iter().filter(|it| it.new.is_none()).map(|it| &it.path)
    }

    /// Adds all the files of the `new` tree that are in `folder`.
    pub fn add_folder(&mut self, repo: &Repo, new: &TreeId, folder: &RepoPath) -> Result<()> {
        self.files.extend(files_at(repo, new, folder)?.into_iter().map(|it| it.path));
        Ok(())
    }

    /// Adds the files of the `new` tree that are nearest to a removed one and have its extension. A rule
    /// such as `app: $(wildcard *.c)` would not notice by itself that one of them has gone. Returns
    /// `false` if one was the last of its kind.
    pub fn add_neighbours_of_removed(&mut self, repo: &Repo, new: &TreeId) -> Result<bool> {
        let mut kinds = BTreeSet::new();
        for path in self.removed() {
            if let Some(extension) = path.as_path().extension() {
                kinds.insert((repo.outermost_absent(new, path)?.parent(), extension.to_owned()));
            }
        }
        let mut has_neighbours = true;
        for (mut folder, extension) in kinds {
            let mut alike = Vec::new();
            loop {
                let files = files_at(repo, new, &folder)?.into_iter().map(|it| it.path);
                alike.extend(files.filter(|it| it.as_path().extension() == Some(&extension)));
                if !alike.is_empty() || folder.is_root() {
                    break;
                }
                folder = folder.parent();
            }
            if alike.iter().any(|it| it.parent() == folder) {
                alike.retain(|it| it.parent() == folder);
            }
            has_neighbours &= !alike.is_empty();
            self.files.extend(alike);
        }
        Ok(has_neighbours)
    }
}

/// The file that `tree` has at `path`, or all those in the folder there, as if they were added.
fn files_at(repo: &Repo, tree: &TreeId, path: &RepoPath) -> Result<Vec<Difference>> {
    let Some(folder) = repo.folder(tree, path)? else {
        let file = repo.entries(tree, [path])?.into_iter();
        return Ok(file.map(|(path, it)| Difference { path, old: None, new: Some(it) }).collect());
    };
    let inside = repo.diff(None, &folder)?.into_iter();
    Ok(inside.map(|it| Difference { path: path.join(it.path.as_bytes()), ..it }).collect())
}
