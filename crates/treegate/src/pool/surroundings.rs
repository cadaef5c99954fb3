//! What a confined command finds outside its slot. All else is not there.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::grant::Grant;
use super::{Lease, Preparation};
use crate::config::{self, Approval, Program};
use crate::error::{Context, Result};
use crate::exec::{Access, Mounts, Tools};
use crate::fs::{self, Dir};
use crate::path::RepoPath;

/// The rules for everything but the slot. The command's `argv` is `None` if it has no use for this machine's tools.
pub(super) fn surroundings(
    lease: &Lease,
    grant: &Grant<'_>,
    argv: Option<&[OsString]>,
    with: &Preparation<'_>,
) -> Result<Mounts> {
    let repo = &lease.pool.site.repo;
    let pool = &lease.pool.top;
    let mut mounts = if argv.is_some() { Mounts::of_system() } else { Mounts::default() };
    let mut projects: Vec<_> = repo.worktrees().into_iter().map(|worktree| worktree.root).collect();
    projects.retain(|it| !it.starts_with(pool));
    projects.push(repo.work_tree.clone());
    // A command has a `/tmp` of its own, in which a write beside the checkout would seem to succeed.
    let in_tmp = repo.work_tree.ancestors().find(|it| it.parent() == Some(Path::new("/tmp")));
    for path in projects.iter().chain([pool, &repo.common_dir]).map(PathBuf::as_path).chain(in_tmp)
    {
        mounts.set(path, Access::Hidden);
    }
    let externals = with.extras.externals();
    for folder in &externals.neighbours {
        mounts.reveal(folder);
    }
    for path in &externals.private {
        mounts.set(path, Access::Hidden);
    }
    for (paths, access) in [(grant.readable, Access::Read), (grant.writable, Access::Write)] {
        for path in paths.iter().map(|it| fs::as_written(it, &repo.work_tree)) {
            if access == Access::Write && !path.exists() {
                std::fs::create_dir_all(&path).at("create", &path)?;
            }
            mounts.keep_links_to(&path);
            mounts.set(&path, access);
        }
    }
    // These come last, so that a program in a writable folder does not become read-only.
    if let Some(argv) = argv {
        reveal_tools(&mut Tools::new(&mut mounts, &projects), lease, grant, argv, with);
    }
    for folder in repo.alternates() {
        mounts.reveal(&folder);
    }
    for file in &with.settings.cluster_keys.files {
        mounts.set(&fs::resolve(file, &repo.work_tree), Access::Hidden);
    }
    Ok(mounts)
}

fn reveal_tools(
    tools: &mut Tools<'_>,
    lease: &Lease,
    grant: &Grant<'_>,
    argv: &[OsString],
    with: &Preparation<'_>,
) {
    let repo = &lease.pool.site.repo;
    tools.reveal_all(&grant.environment);
    tools.reveal_above(&repo.work_tree);
    tools.reveal_started_by(&grant.line);
    if grant.is_for_worker() {
        tools.reveal_command(argv);
    }

    let setup = with.extras.settings.setup.as_ref().map(Program::text);
    for script in
        repo.commands_in_settings().iter().chain(&with.settings.hook_scripts).chain(&setup)
    {
        tools.reveal_named_in(script);
    }
    for path in repo.files_named_by_settings() {
        tools.reveal(&path);
    }
    // What a step has written or installed has no say in this.
    for path in with.extras.ignored.iter().filter(|it| it.name().ends_with(b"venv")) {
        tools.reveal_python_of(&repo.work_tree.join(path.as_path()));
    }
    if let Some(dependencies) = lease.dependencies.as_ref().filter(|it| it.is_users()) {
        for path in &dependencies.record.paths {
            tools.reveal_python_of(&dependencies.files().join(path.as_path()));
        }
    }
}

/// A worker's feedback names the run's `logs`, which the slot's own git dir may cover.
pub(super) fn show_logs(lease: &Lease, logs: &Path, mounts: &mut Mounts) -> Result<()> {
    fs::own_dir(logs)?;
    let Ok(inside) = logs.strip_prefix(lease.view().root.join(".git")) else {
        mounts.set(logs, Access::Read);
        return Ok(());
    };
    if Dir::open(&lease.git().git_dir)?.descend_creating(&RepoPath::from_path(inside)).is_ok() {
        mounts.show(logs, logs, Access::Read);
    }
    Ok(())
}

/// Whatever else is writable, a command must not approve its own settings, define an agent or
/// change git's settings.
pub(super) fn protect_settings(lease: &Lease, mounts: &mut Mounts) -> Result<()> {
    let own = [Approval::folder()?, config::users_folder()?].map(|it| fs::canonical(&it));
    let is_open = |mounts: &Mounts, path: &Path| {
        !path.starts_with(&lease.view().root) && mounts.is_written_through(path)
    };
    for folder in own.iter().filter(|it| is_open(mounts, it)) {
        // What does not exist cannot be protected.
        let _ = fs::own_dir(folder);
    }
    for path in lease.pool.site.repo.setting_files().iter().chain(&own) {
        if is_open(mounts, path) {
            mounts.set(path, Access::Read);
        }
    }
    Ok(())
}
