//! Making a named worktree: whole and ready to work in, or not at all.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::describe;
use super::find_worktree;
use super::lock_names;
use super::name::folder_names;
use super::remove::remove;
use super::worktree_lock_path;
use super::{Cleanup, NamedRecord, Worktree};
use crate::cancel::CancelToken;
use crate::config::{Backend, Config};
use crate::error::{Context, Error, Result};
use crate::event::{Emit, Stage, stage};
use crate::exec::{Environment, Invocation, Isolation, Mounts, Network, View};
use crate::fs::{self, Lock, Time};
use crate::git::{RefName, Registration};
use crate::ids::{CommitId, RunId};
use crate::pool::is_slot;
use crate::process::{Limits, Streams};
use crate::runtime::Runtime;
use crate::sandbox::Sandbox;
use crate::worktree::{self, Fence, WorktreeExtras};

/// How to make a named worktree.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct NewWorktree {
    from: Option<String>,
    if_exists: IfExists,
    no_fence: bool,
    cancel: CancelToken,
}

/// What to do when the branch has a worktree already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IfExists {
    /// Return [`Error::WorktreeExists`].
    #[default]
    Fail,
    /// Return that worktree.
    Reuse,
    /// Save any work in it to a ref, remove it, and make it again. The branch stays.
    Recreate,
}

impl NewWorktree {
    /// Starts a new branch at this revision instead of HEAD.
    pub fn from(self, revision: impl Into<String>) -> Self {
        Self { from: Some(revision.into()), ..self }
    }

    /// What to do when the branch has a worktree already.
    pub fn if_exists(self, if_exists: IfExists) -> Self {
        Self { if_exists, ..self }
    }

    /// Whether `setup` runs inside the fence, where there is one. It does by default.
    pub fn fence(self, fence: bool) -> Self {
        Self { no_fence: !fence, ..self }
    }

    /// A token that stops the work and undoes it.
    pub fn cancel_token(self, cancel: CancelToken) -> Self {
        Self { cancel, ..self }
    }
}

/// On file until the worktree is ready, so that a failure or a crash can be undone.
#[derive(Serialize, Deserialize)]
struct Pending {
    name: String,
    root: crate::path::RepoPath,
    branch: RefName,
    commit: CommitId,
    new_branch: bool,
}

pub(crate) fn create_worktree(
    runtime: &Runtime,
    branch: &str,
    options: &NewWorktree,
) -> Result<Worktree> {
    let config = runtime.approved_config()?;
    let name = runtime.site.repo.branch(branch)?;
    let from =
        options.from.as_deref().map(|revision| runtime.site.repo.resolve(revision)).transpose()?;
    let (pending, lock) = loop {
        let names = lock_names(runtime)?;
        let Some(existing) = find_worktree(runtime, branch)? else {
            break claim(runtime, &config, &name, from.clone())?;
        };
        drop(names);
        if pending_file(runtime, existing.name()).exists() {
            // Someone is making it now; what comes of that decides.
            drop(Lock::acquire(&worktree_lock_path(runtime, existing.name()))?);
            undo_unfinished_worktrees(runtime)?;
            continue;
        }
        let is_stale = !existing.root.exists() && NamedRecord::of(&existing).is_some();
        match options.if_exists {
            IfExists::Reuse if existing.root.exists() => return describe(runtime, &existing),
            if_exists if is_stale || if_exists == IfExists::Recreate => {
                if let Some(saved) =
                    remove(runtime, &existing, Cleanup::default().force(true).keep_branch())?.saved
                {
                    runtime.warn(format!("the work in the old worktree is saved in {saved}"));
                }
            }
            _ => {
                return Err(Error::WorktreeExists {
                    branch: branch.to_owned(),
                    path: existing.root,
                    report: None,
                });
            }
        }
    };
    let registration = registration(runtime, &pending);
    match fill(runtime, &config, &pending, options, &lock) {
        Ok(()) => {
            for hint in worktree::trust_hints(&registration.root) {
                runtime.warn(hint);
            }
            fs::remove_file(&pending_file(runtime, &pending.name))
                .and(describe(runtime, &registration))
        }
        Err(error) => {
            lock_names(runtime).and_then(|_names| undo_creation(runtime, &pending)).and(Err(error))
        }
    }
}

/// Clears away the worktrees whose makers died.
pub(crate) fn undo_unfinished_worktrees(runtime: &Runtime) -> Result<()> {
    for file in fs::list(&runtime.site.state.join("pending")) {
        if let Some(found) = fs::read_json::<Pending>(&file)
            && let Some(_lock) = Lock::try_acquire(&worktree_lock_path(runtime, &found.name))?
            && let Some(pending) = fs::read_json::<Pending>(&file)
        {
            let worktree = registration(runtime, &pending);
            let _names = lock_names(runtime)?;
            // Once it is checked out, someone may have begun to work there.
            if NamedRecord::of(&worktree).is_some() {
                fs::remove_file(&file)?;
                runtime.warn(format!(
                    "the setup of {} was cut short; `treegate new --recreate` does it again",
                    worktree.root.display()
                ));
            } else {
                undo_creation(runtime, &pending)?;
            }
        }
    }
    Ok(())
}

/// Takes a folder name, makes the branch and registers the worktree. The caller holds the names' lock.
fn claim(
    runtime: &Runtime,
    config: &Config,
    branch: &RefName,
    from: Option<CommitId>,
) -> Result<(Pending, Lock)> {
    let repo = &runtime.site.repo;
    let existing = repo.find(branch)?;
    if existing.is_some() && from.is_some() && existing != from {
        return Err(Error::refused(format!(
            "branch `{branch}` exists already; leave out `--from`, or pick another name"
        )));
    } else if let Some((_, user)) = repo.branches_in_use()?.iter().find(|(name, _)| name == branch)
    {
        let who = if is_slot(user) { "a running step has" } else { "git has" };
        return Err(Error::refused(format!(
            "{who} `{branch}` checked out or in a rebase in {}",
            user.root.display()
        )));
    }
    let upstream =
        if existing.is_none() && from.is_none() { upstream(runtime, branch)? } else { None };
    let remote = upstream.as_ref().map(|upstream| repo.find(upstream)).transpose()?.flatten();
    let commit = existing
        .clone()
        .or(from)
        .or(remote)
        .map_or_else(|| repo.head().map(|head| head.commit), Ok)?;

    let folder = worktree::named_folder(repo, config);
    fs::own_dir(&folder)?;
    if let Ok(inside) = folder.strip_prefix(worktree::main_root(repo))
        && !folder.join(".gitignore").exists()
    {
        if repo.has_folder(&repo.tree_of(&commit)?, &crate::path::RepoPath::from_path(inside))? {
            return Err(Error::config(format!(
                "`worktrees.dir` names {}, which has tracked files; name a folder of its own",
                folder.display()
            )));
        }
        fs::replace(&folder.join(".gitignore"), b"*\n")?;
    }
    let taken = |name: &String| {
        folder.join(name).symlink_metadata().is_ok()
            || repo.registration(name, &folder).git_dir.exists()
            || pending_file(runtime, name).exists()
    };
    let name = folder_names(&branch.to_string()).find(|name| !taken(name)).unwrap_or_default();
    let lock = Lock::acquire(&worktree_lock_path(runtime, &name))?;
    let root = folder.join(&name);
    let pending = Pending {
        name,
        root: crate::path::RepoPath::from_path(&root),
        branch: branch.clone(),
        commit,
        new_branch: existing.is_none(),
    };
    fs::own_dir(&runtime.site.state.join("pending"))?;
    fs::replace_json(&pending_file(runtime, &pending.name), &pending)?;
    let register = || {
        if pending.new_branch {
            repo.move_ref(branch, None, &pending.commit, "branch: Created by treegate")?;
        }
        upstream.map(|upstream| repo.track(branch, &upstream)).transpose()?;
        std::fs::create_dir(&root).at("create", &root)?;
        let worktree = registration(runtime, &pending);
        let scratch = runtime.site.scratch("names");
        repo.register(&worktree, &pending.commit, Some(branch), "".as_ref(), &scratch)?;
        worktree.link()
    };
    match register() {
        Ok(()) => Ok((pending, lock)),
        Err(error) => undo_creation(runtime, &pending).and(Err(error)),
    }
}

/// The remote branch of that name, as `git switch` would guess it.
fn upstream(runtime: &Runtime, branch: &RefName) -> Result<Option<RefName>> {
    let mut found = runtime.site.repo.refs(&format!("refs/remotes/*/{branch}"))?;
    let origin = found.iter().position(|name| name.as_str().starts_with("refs/remotes/origin/"));
    match (origin, found.len()) {
        (Some(index), _) => Ok(Some(found.swap_remove(index))),
        (None, 0 | 1) => Ok(found.pop()),
        _ => Err(Error::refused(format!(
            "several remotes have a branch `{branch}`; pick one with `--from REMOTE/{branch}`"
        ))),
    }
}

fn fill(
    runtime: &Runtime,
    config: &Config,
    pending: &Pending,
    options: &NewWorktree,
    lock: &Lock,
) -> Result<()> {
    let repo = &runtime.site.repo;
    let cancel = &options.cancel;
    let worktree = registration(runtime, pending);
    let pool = runtime.pool(config)?;
    let tree = repo.tree_of(&pending.commit)?;
    let birth = stage(runtime, Stage::Lease, || {
        let spare = pool.lease_spare(&RunId::random())?;
        if let Some(birth) =
            spare.map(|mut lease| lease.hand_over(&tree, &worktree, cancel)).transpose()?.flatten()
        {
            return Ok(birth);
        }
        let birth = SystemTime::now();
        repo.index(&worktree.git_dir.join("index"), &worktree.root)
            .check_out_tree(&tree, &mut || cancel.check())
            .map(|()| birth)
    })?;
    let mut record = NamedRecord {
        created: SystemTime::now(),
        ready: Time::default(),
        included: Vec::new(),
        branch: pending.branch.to_string(),
        source: Some(crate::path::RepoPath::from_path(&repo.work_tree)),
    };
    fs::replace_json(&NamedRecord::file(&worktree), &record)?;
    cancel.check()?;

    let extras = WorktreeExtras::gather(repo, config, &runtime.snapshot(cancel)?)?;
    let root = &*worktree.root;
    for cache in [extras.builds(), &extras.installs_for(repo, &tree, runtime)?].concat() {
        if repo.has_folder(&tree, &cache.parent())? {
            extras.copy_cache(&cache, (root, root), worktree::before(birth), runtime, cancel)?;
        }
    }
    record.included = extras.included_beside(repo, &tree)?;
    extras.copy_included(&record.included, root)?;
    let port = worktree::assign_port(&runtime.site, &worktree.root)?;
    if let Some(setup) = &config.worktrees.setup {
        let sandbox = (!options.no_fence).then(|| runtime.backends.fence().ok()).flatten();
        let sandbox = sandbox.unwrap_or(Sandbox::None);
        let view = View::in_place(root, &worktree.git_dir.join("treegate-setup"));
        fs::own_dir(&view.tmp)?;
        let fence = Fence { repo, pool: &pool.top, own: &worktree, tmp: view.tmp.clone() };
        let mut mounts =
            if sandbox.is(Backend::None) { Mounts::default() } else { fence.mounts()? };
        if sandbox.can_mount() {
            fence.add_own_settings(&mut mounts)?;
        }
        let mut environment = Environment::users(&config.sandbox.cluster_keys.variables);
        environment.set("PWD", root);
        environment.set("TREEGATE_WORKTREE", root);
        environment.set("TREEGATE_PORT", port.to_string());
        let log = worktree.git_dir.join("treegate-setup.log");
        stage(runtime, Stage::Setup, || {
            worktree::run_setup(setup, &log, (runtime, &crate::secret::NONE), |log| {
                sandbox.run(&Invocation {
                    argv: setup.argv(),
                    dir: root.to_owned(),
                    view: &view,
                    isolation: Isolation::Fenced,
                    mounts,
                    environment,
                    network: Network::Host,
                    streams: Streams::Log(log),
                    limits: Limits { timeout: None, cancel, lock: lock.as_fd(), trace: None },
                })
            })
        })?;
        fs::remove_all(&view.outer)?;
    }
    record.ready = fs::settle(&worktree.git_dir.join("clock"))?;
    fs::replace_json(&NamedRecord::file(&worktree), &record)
}

/// The caller holds the names' lock.
fn undo_creation(runtime: &Runtime, pending: &Pending) -> Result<()> {
    let repo = &runtime.site.repo;
    let worktree = registration(runtime, pending);
    repo.unregister(&worktree, &runtime.site.scratch("names"))?;
    // A copy of the repository has the original's record, with the original's path.
    let link = fs::read(&worktree.root.join(".git"))?;
    if link.is_none_or(|link| {
        link.trim_ascii_end().ends_with(worktree.git_dir.as_os_str().as_encoded_bytes())
    }) {
        worktree::discard(&worktree.root, &runtime.site.state.join("trash"))?;
    }
    if pending.new_branch && repo.find(&pending.branch)?.as_ref() == Some(&pending.commit) {
        repo.delete_branch(&pending.branch, &pending.commit)?;
    }
    fs::remove_file(&pending_file(runtime, &pending.name))
}

fn registration(runtime: &Runtime, pending: &Pending) -> Registration {
    runtime.site.repo.registration(&pending.name, pending.root.as_path())
}

fn pending_file(runtime: &Runtime, name: &str) -> PathBuf {
    runtime.site.state.join("pending").join(format!("{name}.json"))
}
