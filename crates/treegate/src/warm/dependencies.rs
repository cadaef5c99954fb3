//! Dependencies: what `setup` has made, and the copies of the checkout's `node_modules`.
//!
//! They are a value. Each is made from nothing, serves the trees that have the same inputs, and is
//! never changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::inputs::{Inputs, Origin};
use super::tools::tracks_its_sources;
use super::value::{Checked, Value};
use crate::cancel::CancelToken;
use crate::error::Result;
use crate::exec::Packages;
use crate::fs::{self, CopyRules, Dir, FileKind, Time};
use crate::git::Repo;
use crate::ids::{RunId, TreeId};
use crate::path::RepoPath;
use crate::snapshot::{Contents, Tally};
use crate::worktree::WorktreeExtras;

/// So many values of each [`Origin`] are kept. That covers going back and forth between a few branches.
const MAX_VALUES: usize = 4;

/// The parts of a value's folder. The first two have the worktree in `tree`, as a slot does.
const FILES: &str = "files";
const BUILDS: &str = "builds";
const PACKAGES: &str = "packages";

const RECORD: &str = "record.json";
const USE: &str = "use.json";

/// The folder that holds a pool's dependencies.
pub(crate) struct Store {
    pub dir: PathBuf,
    pub trash: PathBuf,
}

#[derive(Clone)]
pub(crate) struct Dependencies {
    value: Value,
    pub record: Arc<Record>,
}

/// Dependencies that are being made. Nobody can find them until they are finished.
pub(crate) struct Draft {
    value: Value,
    began: Time,
}

/// Which dependencies are looked for, or have been made.
#[derive(Clone, Copy)]
pub(crate) struct Wanted<'a> {
    pub repo: &'a Repo,
    /// Stands for all that goes into them, apart from the files.
    pub key: &'a str,
    pub origin: Origin,
    pub tree: &'a TreeId,
    pub extras: &'a WorktreeExtras,
}

/// What has been put in a [`Draft`].
pub(crate) struct Made {
    /// The outermost files and folders.
    pub paths: BTreeSet<RepoPath>,
    pub inputs: Inputs,
    /// True if `setup` has listed git's refs, as `git describe` does for a version.
    pub has_read_tags: bool,
    /// The path at which `setup` saw the tree.
    pub seen_at: PathBuf,
    pub packages: Packages,
}

/// It is written last, and vouches for the files.
#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    key: String,
    origin: Origin,
    inputs: Inputs,
    /// A key for git's tags, if `setup` has read them.
    tags: Option<String>,
    /// The tree that it was made from, and the digests of the included files.
    pub tree: TreeId,
    included: Vec<(RepoPath, String)>,
    seen_at: RepoPath,
    pub paths: BTreeSet<RepoPath>,
    /// The folders of build tools, such as Cargo's `target`. They are not among `paths`: a build
    /// cache starts from them.
    pub builds: BTreeSet<RepoPath>,
    pub packages: Packages,
    pub began: Time,
    /// The times of its oldest and its newest file.
    pub oldest: Option<Time>,
    pub newest: Time,
    tally: Tally,
}

/// What changes with use. The time of its file is that of the last use.
#[derive(Serialize, Deserialize)]
struct Use {
    /// The last tree that it has served. The next one differs least from that.
    tree: TreeId,
    checked: Checked,
}

impl Store {
    pub fn find(&self, wanted: Wanted<'_>) -> Result<Option<Dependencies>> {
        for (dir, _) in self.by_last_use() {
            let id = dir.file_name().and_then(|it| RunId::parse(it.to_str()?));
            let record =
                Record::at(&dir).filter(|it| it.key == wanted.key && it.origin == wanted.origin);
            let Some((id, record)) = id.zip(record) else { continue };
            let found = Dependencies { value: Value::hold(&self.dir, &id)?, record: record.into() };
            if Record::is_at(&dir) && found.serves(wanted)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    pub fn draft(&self) -> Result<Draft> {
        let draft = Draft { began: Time::now(), value: Value::create(&self.dir)? };
        [FILES, BUILDS]
            .iter()
            .try_for_each(|part| fs::own_dir(&draft.value.dir.join(part).join("tree")))?;
        Ok(draft)
    }

    /// The folder of each value with the time of its last use, the latest first.
    pub fn by_last_use(&self) -> Vec<(PathBuf, SystemTime)> {
        let mut all = Vec::new();
        for dir in Value::all(&self.dir) {
            let time = dir.join(USE).metadata().and_then(|it| it.modified());
            all.push((dir, time.unwrap_or(SystemTime::UNIX_EPOCH)));
        }
        all.sort_by_key(|(_, time)| std::cmp::Reverse(*time));
        all
    }

    /// Removes what a failed `setup` has left, and the values that have not been used for longest.
    pub fn tidy(&self) -> Result<()> {
        let mut counts = BTreeMap::new();
        for (dir, _) in self.by_last_use().iter().filter(|(dir, _)| !Value::is_held(dir)) {
            let is_wanted = Record::at(dir).is_some_and(|record| {
                let count = counts.entry(record.origin).or_insert(0);
                *count += 1;
                *count <= MAX_VALUES
            });
            if !is_wanted {
                Value::remove(dir, &self.trash)?;
            }
        }
        Ok(())
    }
}

impl Draft {
    /// The folder for the worktree's files.
    pub fn files(&self) -> PathBuf {
        self.value.dir.join(FILES).join("tree")
    }

    /// The folder for what a confined `setup` downloads.
    pub fn packages(&self) -> PathBuf {
        self.value.dir.join(PACKAGES)
    }

    pub fn finish(self, made: Made, wanted: Wanted<'_>) -> Result<Dependencies> {
        let files = self.files();
        let is_build = |path: &RepoPath| {
            wanted.extras.is_named_by_keep(path)
                && tracks_its_sources(std::slice::from_ref(&files), path)
                && !fs::is_installation(&files.join(path.as_path()))
        };
        let (builds, paths): (BTreeSet<_>, _) = made.paths.into_iter().partition(is_build);
        let top = Dir::open(&files)?;
        for path in &builds {
            top.move_path(path, &self.value.dir.join(BUILDS).join("tree"))?;
            for folder in path.ancestors() {
                top.descend(&folder.parent())?
                    .map(|it| it.remove_if_empty(folder.name()))
                    .transpose()?;
            }
        }
        let installed = Contents::of(&files)?;
        for folder in installed.0.iter().filter(|it| it.stat.kind == FileKind::Folder) {
            // It would hide the caches that tools keep inside it, which are in a layer beneath.
            fs::make_transparent(&files.join(folder.path.as_path()))?;
        }

        let all = contents(&self.value.dir)?;
        let record = Record {
            key: wanted.key.to_owned(),
            origin: wanted.origin,
            inputs: made.inputs,
            tags: made.has_read_tags.then(|| wanted.repo.key_of_tags()).transpose()?,
            tree: wanted.tree.clone(),
            included: wanted.extras.included_digests().to_vec(),
            seen_at: RepoPath::from_path(&made.seen_at),
            paths,
            builds,
            packages: made.packages,
            began: self.began,
            oldest: installed.oldest(),
            newest: all.settle_times(&self.value.dir)?,
            tally: all.tally(),
        };
        let made = Dependencies { value: self.value, record: record.into() };
        made.note_use(wanted.tree, Checked::now());
        fs::replace_json(&made.value.dir.join(RECORD), &*made.record).map(|()| made)
    }
}

impl Record {
    fn at(dir: &Path) -> Option<Self> {
        fs::read_json(&dir.join(RECORD))
    }

    fn is_at(dir: &Path) -> bool {
        dir.join(RECORD).exists()
    }
}

impl Dependencies {
    pub fn id(&self) -> &RunId {
        &self.value.id
    }

    /// Whether it was made from the user's own files.
    pub fn is_users(&self) -> bool {
        self.record.origin == Origin::User
    }

    /// Whether it has any file in the worktree. A `setup` such as `cargo fetch` leaves none.
    pub fn has_files(&self) -> bool {
        !(self.record.paths.is_empty() && self.record.builds.is_empty())
    }

    /// Whether it is right as it is for commands that find their slot at `root`.
    pub fn suits(&self, root: &Path) -> bool {
        !self.has_files() || self.record.seen_at.as_path() == root
    }

    /// The worktree's files.
    pub fn files(&self) -> PathBuf {
        self.value.dir.join(FILES).join("tree")
    }

    /// The folder that has the `builds` in its `tree`.
    pub fn builds(&self) -> PathBuf {
        self.value.dir.join(BUILDS)
    }

    /// What a confined `setup` has downloaded.
    pub fn packages(&self) -> PathBuf {
        self.value.dir.join(PACKAGES)
    }

    /// How to copy what it has at `path`, for commands that find their slot at `root`.
    pub fn copy_rules<'a>(
        &'a self,
        path: &RepoPath,
        root: &'a Path,
        cancel: &'a CancelToken,
    ) -> CopyRules<'a> {
        let made_at = self.record.seen_at.as_path();
        let is_installation = |it: RepoPath| fs::is_installation(&self.files().join(it.as_path()));
        // A short path, such as /app, also turns up in packages with another meaning.
        let rewrites_all = made_at.components().count() > 3
            || !path.ancestors().chain([path.clone()]).any(is_installation);
        CopyRules { moves: (made_at, root), rewrites_all, ..CopyRules::exact(cancel) }
    }

    /// Keeps it from being found again. Those who hold it go on with it.
    pub fn retire(&self) -> Result<()> {
        fs::remove_file(&self.value.dir.join(RECORD))
    }

    /// Whether it is whole, and is what `setup` would make of the `wanted` tree. If so, it counts as used.
    pub fn serves(&self, Wanted { repo, tree, extras, .. }: Wanted<'_>) -> Result<bool> {
        let Record { inputs, tags, included, paths, builds, tally, .. } = &*self.record;
        let last = fs::read_json::<Use>(&self.value.dir.join(USE));
        let last_tree = last.as_ref().map(|it| &it.tree).into_iter();
        // `git gc` may have taken either tree.
        let is_there = |it: &&TreeId| repo.has_object(&it.0).unwrap_or(false);
        let Some(known) = last_tree.chain([&self.record.tree]).find(is_there) else {
            return Ok(false);
        };
        let made: Vec<_> = paths.iter().chain(builds).collect();
        if inputs.differ(repo, [known, tree], &made, &extras.settings)?
            || inputs.differ_in_included([included, extras.included_digests()], &extras.settings)?
            || tags.is_some() && *tags != Some(repo.key_of_tags()?)
        {
            return Ok(false);
        }
        let checked = last.map(|it| it.checked).filter(|it| !it.is_due());
        if checked.is_none() && !contents(&self.value.dir).is_ok_and(|it| it.tally() == *tally) {
            return self.retire().map(|()| false);
        }
        self.note_use(tree, checked.unwrap_or_else(Checked::now));
        Ok(true)
    }

    fn note_use(&self, tree: &TreeId, checked: Checked) {
        // Nobody holds a lock for it, and a reader that finds it damaged does without it.
        let json = serde_json::to_vec(&Use { tree: tree.clone(), checked });
        let _ = json.map(|json| std::fs::write(self.value.dir.join(USE), json));
    }
}

fn contents(dir: &Path) -> Result<Contents> {
    Contents::at(dir, &[FILES, BUILDS, PACKAGES].map(RepoPath::new), &|_| false)
}
