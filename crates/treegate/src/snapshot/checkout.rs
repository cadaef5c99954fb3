//! The user's files as a tree: what `git add -A` would stage, without touching their index.
//! Unlike git, it also takes edits to files marked assume-unchanged or skip-worktree.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::Found;
use super::edits::{Differing, UserEdits};
use super::folder::Known;
use super::ignores::Ignores;
use super::manifest::Manifest;
use super::scan::Scan;
use super::seed::seed;
use super::untracked::{InnerRepositories, MAX_FILE_BYTES, Untracked, untracked};
use super::watch::Watch;
use crate::error::{Error, Result};
use crate::fs::{self, Content, Dir, FileKind, Stat, Time};
use crate::git::{Entry, Mode, Repo};
use crate::ids::{TreeId, key_of};
use crate::path::RepoPath;
use crate::project::is_manifest;

pub(crate) struct Snapshot {
    pub tree: TreeId,
    /// What the user's index holds.
    pub index_tree: TreeId,
    /// The outermost ignored files and folders.
    pub ignored: Vec<Found>,
    /// Untracked folders that are repositories of their own.
    pub repositories: Vec<RepoPath>,
    pub submodules: Vec<RepoPath>,
    /// Its `Cargo.toml`, `package.json` and the like, at any depth.
    pub project_files: Vec<RepoPath>,
    /// Untracked things that are not in the tree, each with the reason.
    pub left_out: Vec<(RepoPath, &'static str)>,
}

/// What one process remembers of its checkout from one snapshot to the next.
#[derive(Default)]
pub(crate) struct CheckoutCache {
    watch: Watch,
    manifest: Option<Manifest>,
    edits: Option<UserEdits>,
    ignores: Ignores,
}

/// Reads the checkout. The files in the folders listed in `matter` are examined whatever the
/// watcher says. The caller holds the lock that covers the cache folder `store`.
pub(crate) fn snapshot(
    repo: &Repo,
    store: &Path,
    checkout_cache: &mut CheckoutCache,
    matter: &BTreeSet<RepoPath>,
) -> Result<Snapshot> {
    fs::own_dir(store)?;
    // Git fails on a file that is saved while it reads, and `git gc` may have taken what the
    // caches name. Both pass with a fresh start.
    let mut tries = 0;
    loop {
        match checkout_cache.read(repo, store, matter) {
            Err(Error::Git { .. }) if tries < 3 => tries += 1,
            result => return result,
        }
        Manifest::discard(store)?;
        UserEdits::discard(store)?;
        checkout_cache.manifest = None;
        checkout_cache.edits = None;
    }
}

impl CheckoutCache {
    /// Makes the next snapshot examine every file. If one of the locks in `permits` is free, a
    /// watcher starts, and later snapshots examine only the folders that it reports.
    pub fn look_afresh(&mut self, permits: PathBuf) {
        self.watch.permits = Some(permits);
        if let Some(known) = &mut self.manifest {
            known.root.doubt(&|_| true);
        }
    }

    /// Starts the watch and examines every file now, so that the next snapshot does not have to. It
    /// writes nothing, and needs no lock.
    pub fn survey(&mut self, repo: &Repo, store: &Path) {
        self.manifest = self.manifest.take().or_else(|| Manifest::load(store));
        let index = Stat::of(&repo.git_dir.join("index")).map(|stat| stat.stamp);
        let Some(known) = self.manifest.as_mut().filter(|it| it.index == index) else { return };
        self.watch.start(&repo.work_tree, known);
        if self.watch.is_on() && self.watch.scan(&repo.work_tree, known).is_err() {
            known.root.doubt(&|_| true);
        }
    }

    fn read(&mut self, repo: &Repo, store: &Path, matter: &BTreeSet<RepoPath>) -> Result<Snapshot> {
        let root = &repo.work_tree;
        let since = Time::now();
        let index = Stat::of(&repo.git_dir.join("index")).map(|stat| stat.stamp);
        let (mut known, mut is_new) = match self.manifest.take().or_else(|| Manifest::load(store)) {
            Some(known) if known.index == index && index.is_some() => (known, false),
            previous => (seed(repo, store, index, previous)?, true),
        };
        let (scan, mut new) = loop {
            matter.iter().for_each(|folder| known.root.doubt_path(folder));
            self.watch.start(root, &known);
            let mut scan = self.watch.scan(root, &mut known)?;
            scan.drop_respelled(repo, root, &known.root);
            self.ignores.revise(repo);
            let others = std::mem::take(&mut scan.others);
            let mut judge = |found: &[Found]| self.ignores.judge(repo, root, found);
            let new = untracked(root, others, InnerRepositories::PassOver, &mut judge)?;
            let conversion = conversion_key(repo, &scan, &new);
            if known.conversion.is_empty() || known.conversion == conversion {
                known.conversion = conversion;
                break (scan, new);
            }
            // A file that gave its entry under the old rules may not under the new.
            known = seed(repo, store, index, None)?;
            is_new = true;
        };
        let before = self.edits.take().or_else(|| UserEdits::load(repo, store));
        let mut left_out: Vec<_> =
            new.unreadable.into_iter().map(|path| (path, "it cannot be read")).collect();
        new.files.retain(|file| {
            let is_stored = before.as_ref().is_some_and(|before| before.stored(file).is_some());
            let reason = if is_stored { None } else { reason_to_leave_out(root, file) };
            left_out.extend(reason.map(|reason| (file.path.clone(), reason)));
            reason.is_none()
        });
        let mut entries: BTreeMap<_, _> =
            scan.missing.into_iter().map(|path| (path, None)).collect();
        for path in &scan.submodules {
            if let Some(head) =
                Repo::at(&root.join(path.as_path())).and_then(|inner| inner.head().ok())
            {
                entries
                    .insert(path.clone(), Some(Entry { mode: Mode::Submodule, id: head.commit.0 }));
            }
        }
        // Fails, for a fresh start, if `git gc` has taken it.
        repo.require(&known.tree.0)?;
        let files = scan.changed.iter().chain(&new.files).collect();
        let differing = Differing {
            index_tree: &known.tree,
            conversion: &known.conversion,
            files,
            entries,
            since,
        };
        let edits = UserEdits::update(repo, store, before, differing)?;

        is_new |= learn_unchanged(repo, &mut known, &edits, &scan.changed)?;
        if is_new || known.is_due() {
            known.save(store)?;
        }
        let mut project_files = known.root.files_named(&RepoPath::default(), is_manifest);
        project_files
            .extend(new.files.iter().map(|it| it.path.clone()).filter(|it| is_manifest(it.name())));
        let snapshot = Snapshot {
            project_files,
            tree: edits.tree.clone(),
            index_tree: known.tree.clone(),
            ignored: new.ignored,
            repositories: new.repositories,
            submodules: scan.submodules,
            left_out,
        };
        self.manifest = Some(known);
        self.edits = Some(edits);
        Ok(snapshot)
    }
}

/// A file that was only touched, or has just been committed, need not be read again. Says whether
/// there was one. Attributes stay in sight, since the conversion key is made from those that differ.
fn learn_unchanged(
    repo: &Repo,
    known: &mut Manifest,
    edits: &UserEdits,
    changed: &[Found],
) -> Result<bool> {
    let in_index = repo.entries(&known.tree, changed.iter().map(|file| &file.path))?;
    let mut learned = false;
    for file in changed.iter().filter(|file| !file.path.is_attributes()) {
        if edits.stored(file).is_some_and(|entry| Some(entry) == in_index.get(&file.path))
            && known.root.get(&file.path) != Some(Known::Sparse)
        {
            known.set(&file.path, Known::At(file.stat.stamp));
            learned = true;
        }
    }
    Ok(learned)
}

/// Changes with the settings, and with any attributes that are not the index's.
fn conversion_key(repo: &Repo, scan: &Scan, new: &Untracked) -> String {
    let present = [&scan.changed, &new.files, &new.ignored]
        .into_iter()
        .flatten()
        .map(|it| (&it.path, Some(it.stat.stamp)));
    let all = present.chain(scan.missing.iter().map(|path| (path, None)));
    let state = |(path, stamp): (&RepoPath, _)| {
        (
            path.clone(),
            (stamp, Dir::open(&repo.work_tree).and_then(|top| Content::at(&top, path)).ok()),
        )
    };
    let attributes: BTreeMap<_, _> =
        all.filter(|(path, _)| path.is_attributes()).map(state).collect();
    if attributes.is_empty() {
        repo.conversion_key()
    } else {
        key_of(&(repo.conversion_key(), attributes))
    }
}

fn reason_to_leave_out(root: &Path, file: &Found) -> Option<&'static str> {
    let readable =
        || rustix::fs::access(root.join(file.path.as_path()), rustix::fs::Access::READ_OK);
    if file.stat.size > MAX_FILE_BYTES {
        Some("it is larger than 2 GiB")
    } else if !file.path.is_safe() {
        Some("git cannot store its name")
    } else if file.stat.kind == FileKind::File && readable() == Err(rustix::io::Errno::ACCESS) {
        Some("it cannot be read")
    } else {
        None
    }
}
