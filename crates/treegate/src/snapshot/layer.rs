//! A mirror whose folder is the upper layer of an overlay.
//!
//! The layers beneath it hold the tree, so the folder has only what a command wrote. Reading it
//! takes the place of a scan, and costs nothing for the files that were left alone.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::beneath::Beneath;
use super::scan::{FolderModes, Scan};
use super::untracked::list;
use super::{Found, Mirror};
use crate::error::{Context, Result};
use crate::fs::{self, Dir, FileKind, Stat};
use crate::git::{Difference, Entry, Mode, Repo};
use crate::ids::TreeId;
use crate::path::RepoPath;

/// Writes into the empty folder `layer` what turns the files of `from` into those of `to`, and the
/// `stale` files of `to` as well.
pub(crate) fn write_layer(
    repo: &Repo,
    layer: &Path,
    [from, to]: [&TreeId; 2],
    stale: &BTreeSet<RepoPath>,
    scratch: &Path,
) -> Result<()> {
    let top = Dir::open(layer)?;
    let (written, gone): (Vec<Difference>, _) =
        repo.diff(Some(from), to)?.into_iter().partition(|it| it.new.is_some());
    let written: BTreeSet<_> = written.into_iter().map(|it| it.path).chain(stale.clone()).collect();
    repo.export_files(to, &written, layer, scratch)?;
    for Difference { path, .. } in gone {
        // A folder goes with its last file, and a file may have taken its place.
        let place = repo.outermost_absent(to, &path)?;
        if top.stat_path(&place)?.is_none() {
            fs::white_out(&top, &place)?;
        }
    }
    Ok(())
}

impl Mirror {
    /// Makes it the upper layer over `folders`, the top one first, which show `tree`. Its folder
    /// must be empty. `index` is a git index of the lowest of them, and that one's tree.
    pub fn lay_over(
        &mut self,
        tree: &TreeId,
        folders: &[PathBuf],
        index: (&Path, &TreeId),
    ) -> Result<()> {
        let differences = self.repo.diff(Some(index.1), tree)?;
        let file_of = |path: &RepoPath| fs::find_in(folders, path).map(|(file, _)| file);
        self.repo.write_index_with(index.0, &differences, &file_of, &self.index_file())?;
        let folders = folders.iter().map(|it| RepoPath::from_path(it)).collect();
        let beneath =
            self.beneath.insert(Beneath { tree: tree.clone(), folders, is_hidden: false });
        fs::replace_json(&Beneath::file(&self.store), beneath)
    }

    /// The layers beneath its folder, the top one first. A plain mirror has none.
    pub fn lower_layers(&self) -> Vec<PathBuf> {
        let beneath = self.beneath.iter().filter(|it| !it.is_hidden);
        beneath.flat_map(|it| &it.folders).map(RepoPath::to_path_buf).collect()
    }

    /// What a command finds at `path`, and where that really is. No link is followed.
    pub fn find(&self, path: &RepoPath) -> Option<(PathBuf, Stat)> {
        fs::find_in(&[vec![self.root.clone()], self.lower_layers()].concat(), path)
    }

    /// The layers of its `.git` folder.
    pub fn git_dirs(&self) -> Vec<PathBuf> {
        fs::merged_at(
            &[vec![self.root.clone()], self.lower_layers()].concat(),
            &RepoPath::new(".git"),
        )
    }

    /// What lies beneath the submodule at `path`, whose repository is `inner`.
    pub(super) fn beneath_submodule(&self, path: &RepoPath, inner: &Repo) -> Option<Beneath> {
        let commit = self.repo.entries(self.tree()?, [path]).ok()?.remove(path)?.id;
        let layers = [vec![self.root.clone()], self.lower_layers()].concat();
        let folders =
            fs::merged_at(&layers, path).into_iter().filter(|it| !it.starts_with(&self.root));
        let folders: Vec<_> = folders.map(|it| RepoPath::from_path(&it)).collect();
        let tree = inner.tree_of(&crate::ids::CommitId(commit)).ok()?;
        Some(Beneath { tree, is_hidden: folders.is_empty(), folders })
    }

    pub(super) fn scan_layer(&self, beneath: &Beneath, modes: FolderModes) -> Result<Scan> {
        let top = Dir::open(&self.root)?;
        let mut scan = Scan::default();
        let mut pending = vec![(RepoPath::default(), beneath.tree.clone(), beneath.is_hidden)];
        while let Some((folder, tree, is_opaque)) = pending.pop() {
            let Some(dir) = top.descend(&folder)? else { continue };
            let mut known = self.repo.children(&tree)?;
            for found in list(&top, &folder)?.into_iter().filter(|it| it.path.as_bytes() != b".git")
            {
                let name = found.path.name();
                let is_folder = found.stat.kind == FileKind::Folder;
                if modes == FolderModes::Restore {
                    dir.owned_child(name)?;
                }
                match known.remove(name) {
                    Some(Entry { mode: Mode::Tree, id }) if is_folder => {
                        let is_opaque = is_opaque || fs::is_opaque(&dir.path_of(name));
                        pending.push((found.path, TreeId(id), is_opaque));
                    }
                    Some(Entry { mode: Mode::Submodule, .. }) if is_folder => {
                        scan.submodules.push(found.path)
                    }
                    Some(Entry { mode: Mode::File | Mode::Executable | Mode::Symlink, .. })
                        if found.stat.is_blob() =>
                    {
                        scan.changed.push(found);
                    }
                    entry => {
                        let is_whiteout_of_it =
                            entry.is_some() && found.stat.kind == FileKind::Special;
                        entry
                            .map(|it| self.note_missing(&found.path, it, &mut scan))
                            .transpose()?;
                        scan.others.extend((!is_whiteout_of_it).then_some(found));
                    }
                }
            }
            for (name, entry) in known.into_iter().filter(|_| is_opaque) {
                self.note_missing(&folder.join(name), entry, &mut scan)?;
            }
        }
        Ok(scan)
    }

    fn note_missing(&self, path: &RepoPath, entry: Entry, scan: &mut Scan) -> Result<()> {
        match entry.mode {
            Mode::Tree => {
                let files = self.repo.diff(None, &TreeId(entry.id))?;
                scan.missing.extend(files.iter().map(|it| path.join(it.path.as_bytes())));
            }
            _ => scan.missing.push(path.clone()),
        }
        Ok(())
    }

    /// Git is asked about `others` in the folder alone, so this copies up the ignore rules for them.
    pub(super) fn bring_up_ignore_rules(&self, others: &[Found]) -> Result<()> {
        let others = others.iter().filter(|_| self.beneath.is_some());
        let folders = others.flat_map(|it| it.path.ancestors().chain([RepoPath::default()]));
        for rules in folders.collect::<BTreeSet<_>>().iter().map(|folder| folder.join(".gitignore"))
        {
            let place = self.root.join(rules.as_path());
            if let Some((file, _)) =
                self.find(&rules).filter(|it| it.0 != place && it.1.kind == FileKind::File)
            {
                std::fs::copy(&file, place).at("copy", file)?;
            }
        }
        Ok(())
    }

    /// Puts back the tree's files that a command has altered.
    pub fn restore_layer(&mut self) -> Result<()> {
        let Some(beneath) = self.beneath.clone() else { return Ok(()) };
        let scan = self.scan_layer(&beneath, FolderModes::Restore)?;
        let top = Dir::open(&self.root)?;
        let paths: BTreeSet<_> =
            scan.changed.into_iter().map(|it| it.path).chain(scan.missing).collect();
        for path in &paths {
            let is_in_the_way = |it: &RepoPath| {
                top.stat_path(it).is_ok_and(|it| it.is_some_and(|it| it.kind != FileKind::Folder))
            };
            path.ancestors().filter(is_in_the_way).try_for_each(|it| top.remove_path(&it))?;
            top.remove_path(path)?;
        }
        for path in &scan.submodules {
            self.submodule(path).map(|mut inner| inner.restore_layer()).transpose()?;
        }
        let mut entries = self.repo.entries(&beneath.tree, &paths)?;
        // With its whiteout gone, a submodule shows through again.
        entries.retain(|_, entry| entry.mode != Mode::Submodule);
        self.repo.export_files(
            &beneath.tree,
            &entries.into_keys().collect(),
            &self.root,
            &self.store.join("scratch-index"),
        )
    }
}
