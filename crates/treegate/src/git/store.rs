//! The work store: a bare repository of treegate's own, which has its refs and the objects that it writes.
//!
//! The user's repository therefore has no ref to a run's work, and `git gc` there cannot remove any.
//! The store borrows the user's objects. [`transfer`](super::transfer) copies objects between the two, and
//! [`bases`](super::bases) keeps alive the commits that the store builds on.
//!
//! Its refs are always plain files, whatever the user's repository has.

use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::command::Git;
use super::hash::Hash;
use super::lend::read_ref;
use super::{RefName, Repo};
use crate::error::{Context, Error, Result};
use crate::fs;
use crate::ids::{CommitId, ObjectId, short_name};

/// From the git common dir.
const PLACE: &str = "treegate/work.git";

/// The folder in `objects` that [`private`](super::private) is about.
pub(crate) const PRIVATE_OBJECTS: &str = "private";

/// Git's own tidying would drop each object that the user's repository has too, even if only for now.
const SETTINGS: &str = "[core]\nbare = true\n[extensions]\npreciousObjects = true\n\
    [gc]\nauto = 0\n[maintenance]\nauto = false\n";

#[derive(Clone)]
pub(super) struct Store {
    pub dir: PathBuf,
}

impl Store {
    /// It is `None` where treegate has never been started, as in most submodules.
    pub fn find(common_dir: &Path) -> Option<Self> {
        let dir = common_dir.join(PLACE);
        dir.join("HEAD").exists().then_some(Self { dir })
    }

    pub fn objects(&self) -> PathBuf {
        self.dir.join("objects")
    }

    pub fn lock_file(&self) -> PathBuf {
        self.dir.join("treegate.lock")
    }

    pub fn read_ref(&self, name: &RefName) -> Option<CommitId> {
        read_ref(std::slice::from_ref(&self.dir), name.as_str().as_bytes())
    }

    /// Only one process at a time writes to each ref.
    pub fn write_ref(&self, name: &RefName, commit: &CommitId) -> Result<()> {
        let file = self.dir.join(name.as_str());
        let draft = self.dir.join(format!("{}.draft", short_name(name.as_str().as_bytes())));
        fs::own_dir(&file.with_file_name(""))?;
        fs::remove_file(&draft)?;
        let written = fs::create_new(&draft).and_then(|mut it| writeln!(it, "{commit}"));
        written.at("write", &file)?;
        fs::sync_all(std::slice::from_ref(&draft))?;
        std::fs::rename(&draft, &file).at("write", &file)
    }

    /// The index of each pack, with the objects that it lists. Git puts only large files into packs here.
    pub fn packs(&self, hash: Hash) -> Result<Vec<(PathBuf, HashSet<ObjectId>)>> {
        // In version 2 of the format, the header ends with the count and the ids follow.
        const HEADER: usize = 8 + 256 * 4;
        let mut packs = Vec::new();
        for file in fs::list(&self.objects().join("pack")) {
            if file.extension().is_none_or(|it| it != "idx") {
                continue;
            }
            let index = fs::read(&file)?.unwrap_or_default();
            let Some((header, ids)) = index.split_at_checked(HEADER) else { continue };
            let count = header.last_chunk().copied().map_or(0, u32::from_be_bytes);
            let ids = ids.chunks_exact(hash.length()).take(count as usize);
            packs.push((file, ids.map(ObjectId::from_raw).collect()));
        }
        Ok(packs)
    }
}

impl Repo {
    /// Where the work store is, or would be.
    pub fn store_path(&self) -> PathBuf {
        self.common_dir.join(PLACE)
    }

    /// Whether there is a store, and the files that make it a repository are sound.
    pub fn has_store(&self) -> bool {
        let dir = self.store_path();
        let is_sound = |(name, text): &(&str, String)| {
            std::fs::read(dir.join(name)).is_ok_and(|it| it.starts_with(text.as_bytes()))
        };
        // A link that leads nowhere would make some programs fail that copy the repository.
        let is_linked = dir.join("shallow").is_symlink();
        self.store.is_some()
            && is_linked == self.is_shallow()
            && self.files_of_store().iter().all(is_sound)
    }

    /// HEAD comes last, because with that file it is a repository.
    fn files_of_store(&self) -> [(&'static str, String); 3] {
        let has_private = self.store_path().join("objects").join(PRIVATE_OBJECTS).exists();
        let private = if has_private { format!("{PRIVATE_OBJECTS}\n") } else { String::new() };
        [
            // The link is relative, so that the repository can be moved or copied.
            ("objects/info/alternates", format!("../../../objects\n{private}")),
            ("config", [self.hash.least_config(), SETTINGS].concat()),
            ("HEAD", "ref: refs/heads/none\n".into()),
        ]
    }

    /// The start of a command line with which the user's git reaches the ref `name`.
    pub fn git_line_for(&self, name: &RefName) -> String {
        let dir = self.store_of(name).map_or(&self.common_dir, |store| &store.dir);
        format!("git --git-dir {}", crate::process::shell_quote(&dir.to_string_lossy()))
    }

    /// The same repository, with a work store. The caller keeps other processes from making one too.
    pub fn with_store(&self) -> Result<Self> {
        let dir = self.store_path();
        if !self.has_store() {
            let folders =
                ["objects/info", "objects/pack", "objects", "refs", ""].map(|it| dir.join(it));
            folders.iter().try_for_each(|folder| fs::own_dir(folder))?;
            fs::remove_file(&dir.join("shallow"))?;
            if self.is_shallow() {
                std::os::unix::fs::symlink("../../shallow", dir.join("shallow"))
                    .at("write in", &dir)?;
            }
            fs::sync_all(&folders)?;
            for (name, text) in self.files_of_store() {
                fs::replace_durably(&dir.join(name), text.as_bytes())?;
            }
            fs::sync_all(&[dir.with_file_name("")])?;
        }
        Ok(Self::new(&self.work_tree, &self.git_dir, &self.common_dir, self.hash))
    }

    /// Moves to the store the refs that format 1 kept in the user's repository. Each is safe there
    /// before any is deleted, so this can be cut short and begun again.
    pub fn move_refs_to_store(&self) -> Result<()> {
        let mut moved = Vec::new();
        for name in Self::list_refs(self.git("for-each-ref"), RefName::OWN)? {
            let Some(commit) = self.lookup(&format!("{}^{{commit}}", name.0))? else { continue };
            if !name.is_for_store() {
                continue;
            }
            match self.keep(&name, &CommitId(commit)) {
                Ok(()) => moved.push(name),
                // Some of its objects are gone. What is left of it stays where it is.
                Err(Error::Git { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        self.delete_users_refs(&moved)
    }

    /// The store, if that is where the ref `name` is.
    pub(super) fn store_of(&self, name: &RefName) -> Option<&Store> {
        self.store.as_ref().filter(|_| name.is_for_store())
    }

    /// A command that sees the store's refs in place of the user's.
    pub(super) fn git_in_store(&self, subcommand: &str) -> Git {
        let git = self.git(subcommand);
        let Some(store) = &self.store else { return git };
        let shared = self.settings().get("core.sharedrepository").cloned();
        let shared = shared.map(|value| ("core.sharedRepository".into(), value));
        git.env("GIT_DIR", &store.dir).set_all(Vec::from_iter(shared))
    }
}
