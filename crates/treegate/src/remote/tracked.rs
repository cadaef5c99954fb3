//! A git tree as the folders of an action, with each file as a checkout has it.
//!
//! Git writes out and treegate hashes only the files whose digests are not known, and a folder whose
//! digest is known is not read. So the cost is in proportion to what has changed since an earlier run.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bstr::ByteSlice;
use rayon::prelude::*;

use super::Digest;
use super::digests::{Digests, Key, Known};
use super::folder::{Entries, File, Folder, Listing, Node, Source};
use super::tree_folder::{TreeFolder, key};
use crate::cancel::CancelToken;
use crate::error::{Error, Result};
use crate::fs;
use crate::git::{Entry, Mode, Repo};
use crate::ids::{CommitId, TreeId, short_name};
use crate::path::RepoPath;

/// How many files git writes out between two looks for a cancellation.
const EXPORT: usize = 5000;

pub(crate) struct Tracked<'a> {
    digests: Digests,
    /// Where git writes files out.
    scratch: &'a Path,
    cancel: &'a CancelToken,
    submodules: RefCell<HashMap<PathBuf, Option<Repo>>>,
}

impl<'a> Tracked<'a> {
    pub(super) fn new(digests: Digests, scratch: &'a Path, cancel: &'a CancelToken) -> Self {
        Self { digests, scratch, cancel, submodules: RefCell::default() }
    }

    pub fn folder_of(&self, repo: &Repo, tree: &TreeId) -> Result<Rc<Folder>> {
        let root = TreeFolder::root(repo.clone(), tree.clone());
        self.hash_new_files(&root)?;
        let folder = self.folder(root)?;
        self.digests.save();
        Ok(folder)
    }

    pub fn entries(&self, folder: &Folder) -> Result<Entries> {
        match &folder.listing {
            Listing::Listed(entries) => Ok(entries.clone()),
            Listing::Tracked(place) => self.read(place),
        }
    }

    /// What `folder` has at `path`.
    pub fn find(&self, folder: &Rc<Folder>, path: &RepoPath) -> Result<Option<Node>> {
        path.components().try_fold(Some(Node::Folder(folder.clone())), |node, name| match node {
            Some(Node::Folder(folder)) => Ok(self.entries(&folder)?.remove(name)),
            _ => Ok(None),
        })
    }

    /// `folder` with more in it. What it has already stays as it is.
    pub fn with(&self, folder: &Folder, more: Vec<(&[u8], Node)>) -> Result<Rc<Folder>> {
        let (mut entries, mut below) = (self.entries(folder)?, BTreeMap::<_, Vec<_>>::new());
        for (path, node) in more {
            match path.split_once_str("/") {
                Some((name, rest)) => below.entry(name).or_default().push((rest, node)),
                None => _ = entries.entry(path.into()).or_insert(node),
            }
        }
        for (name, more) in below {
            if let Node::Folder(inner) =
                entries.entry(name.into()).or_insert_with(Node::empty_folder)
            {
                *inner = self.with(inner, more)?;
            }
        }
        Ok(Folder::of(entries))
    }

    /// Has git write out files, each given by its folder and name. Returns where they are.
    pub(super) fn write_out(&self, files: &[(&TreeFolder, &[u8])]) -> Result<Vec<PathBuf>> {
        let mut wanted = HashMap::new();
        let mut places = Vec::new();
        for (TreeFolder { origin, path, .. }, name) in files {
            let (_, into, paths) = wanted.entry(Rc::as_ptr(origin)).or_insert_with(|| {
                let both = [
                    origin.repo.work_tree.as_os_str().as_encoded_bytes(),
                    origin.tree.0.as_str().as_bytes(),
                ];
                (origin, self.scratch.join(short_name(&both.concat())), Vec::new())
            });
            let path = path.join(name);
            places.push(into.join(path.as_path()));
            paths.extend((!into.join(path.as_path()).exists()).then_some(path));
        }
        for (origin, into, paths) in wanted.into_values() {
            fs::own_dir(&into)?;
            for some in paths.chunks(EXPORT) {
                self.cancel.check()?;
                let some: BTreeSet<_> = some.iter().cloned().collect();
                origin.repo.export_files(
                    &origin.tree,
                    &some,
                    &into,
                    &self.scratch.join("index"),
                )?;
            }
        }
        Ok(places)
    }

    /// Finds the digests of all files beneath `root` that lack one.
    fn hash_new_files(&self, root: &Rc<TreeFolder>) -> Result<()> {
        let mut pending = vec![root.clone()];
        let mut new = Vec::new();
        while let Some(place) = pending.pop() {
            if self.digests.get(&place.key()).is_some() {
                continue;
            }
            let (children, rules) = place.children()?;
            for (name, entry) in children {
                let key = key(&rules, &place.path.join(&name), &entry.id);
                match entry.mode {
                    Mode::File | Mode::Executable if self.digests.get(&key).is_none() => {
                        new.push((place.clone(), name, key));
                    }
                    _ => pending.extend(self.inner(&place, &name, entry, rules)),
                }
            }
        }
        let files =
            self.write_out(&new.iter().map(|it| (&*it.0, &it.1[..])).collect::<Vec<_>>())?;
        let cancel = self.cancel;
        let digests =
            files.par_iter().map(|file| cancel.check().and_then(|()| Digest::of_file(file)));
        for ((.., key), digest) in new.iter().zip(digests.collect::<Result<Vec<_>>>()?) {
            self.digests.insert(*key, Known { digest, repairs: Vec::new() });
        }
        Ok(())
    }

    fn folder(&self, place: Rc<TreeFolder>) -> Result<Rc<Folder>> {
        if let Some(Known { digest, repairs }) = self.digests.get(&place.key()) {
            return Ok(Rc::new(Folder { digest, repairs, listing: Listing::Tracked(place) }));
        }
        let folder = Folder::of(self.read(&place)?);
        // What a submodule holds depends on whether the checkout has it, which its id does not tell.
        let own = place.origin.repo.work_tree.join(place.path.as_path());
        if !self.submodules.borrow().keys().any(|it| it.starts_with(&own) && *it != own) {
            let digest = folder.digest;
            let repairs = folder.repairs.clone();
            self.digests.insert(place.key(), Known { digest, repairs });
        }
        Ok(folder)
    }

    fn read(&self, place: &Rc<TreeFolder>) -> Result<Entries> {
        let (children, rules) = place.children()?;
        let node = |(name, entry): (Vec<u8>, Entry)| {
            let node = match entry.mode {
                Mode::File | Mode::Executable => Node::File(File {
                    digest: self.digest_of(
                        place,
                        &name,
                        &key(&rules, &place.path.join(&name), &entry.id),
                    )?,
                    is_executable: entry.mode == Mode::Executable,
                    source: Source::Tracked(place.clone(), name.clone()),
                }),
                Mode::Symlink => {
                    place.origin.repo.fetch_missing(&[&place.tree], Some([&entry.id]))?;
                    Node::Link(RepoPath::new(place.origin.repo.contents(&entry.id)?))
                }
                Mode::Tree | Mode::Submodule => match self.inner(place, &name, entry, rules) {
                    Some(inner) => Node::Folder(self.folder(inner)?),
                    None => Node::empty_folder(),
                },
            };
            Ok((name, node))
        };
        children.into_iter().map(node).collect()
    }

    /// It is known by now, unless the cache has lost it.
    fn digest_of(&self, place: &TreeFolder, name: &[u8], key: &Key) -> Result<Digest> {
        if let Some(known) = self.digests.get(key) {
            return Ok(known.digest);
        }
        let lost = || Error::git("checkout-index", "it wrote no file");
        Digest::of_file(&self.write_out(&[(place, name)])?.pop().ok_or_else(lost)?)
    }

    /// The folder that `entry` is, or the submodule if the checkout has that.
    fn inner(
        &self,
        outer: &TreeFolder,
        name: &[u8],
        entry: Entry,
        rules: Key,
    ) -> Option<Rc<TreeFolder>> {
        let origin = outer.origin.clone();
        let path = outer.path.join(name);
        match entry.mode {
            Mode::Tree => Some(Rc::new(TreeFolder { origin, path, tree: TreeId(entry.id), rules })),
            Mode::Submodule => {
                let mut submodules = self.submodules.borrow_mut();
                let root = origin.repo.work_tree.join(path.as_path());
                let repo =
                    submodules.entry(root).or_insert_with_key(|root| Repo::at(root)).clone()?;
                let tree = repo.tree_of(&CommitId(entry.id)).ok()?;
                Some(TreeFolder::root(repo, tree))
            }
            _ => None,
        }
    }
}
