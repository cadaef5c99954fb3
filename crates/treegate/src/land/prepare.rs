//! Step 2: everything that can be done, and can fail, before the target is touched.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::check::Checked;
use super::journal::{Intent, Journal, RefMove};
use super::{Stale, Turn};
use crate::error::{Error, Result};
use crate::event::Emit;
use crate::fs::{self, Content, Dir};
use crate::gate::Passed;
use crate::git::{Author, RefName};
use crate::history::{Landing, Target};
use crate::ids::CommitId;
use crate::path::RepoPath;

impl Turn<'_> {
    pub(super) fn prepare(
        &self,
        passed: &Passed,
        checked: Checked,
        events: &dyn Emit,
    ) -> Result<Result<Journal, Stale>> {
        let repo = &self.site.repo;
        let head = checked.tip.head.clone();
        let mut to_sync = vec![self.intent_file(), self.dir.clone()];
        let landings = self.commits(passed, &checked)?;
        let (run, new) = landings
            .last()
            .map(|it| (it.run.clone(), it.after.clone()))
            .ok_or_else(Error::interrupted)?;
        let ref_move = match &passed.tip().target {
            Target::Files => None,
            Target::Commit => Some(RefMove {
                name: head.moving_ref(),
                old: Some(head.commit.clone()),
                new,
                with_index: true,
                staged: None,
            }),
            Target::Ref { name, .. } => {
                let old = repo.find(name)?.map(|_| head.commit.clone());
                Some(RefMove { name: name.clone(), old, new, with_index: false, staged: None })
            }
        };
        let has_files = !checked.swaps.is_empty();
        let mut journal = Journal::new(
            landings,
            ref_move,
            checked.submodules.clone(),
            has_files && self.needs_swap_folder_in_checkout(repo)?,
        );
        fs::replace_json(
            &self.intent_file(),
            &Intent { treegate_run: run, worktree: self.site.worktree_name() },
        )?;
        if has_files {
            for part in &checked.parts {
                self.save_unfiltered(part, &journal.last().run, events)?;
            }
            self.write_new_files(checked, &mut journal, &mut to_sync)?;
        }
        repo.sync_objects()?;
        fs::sync_all(&to_sync)?;
        if passed.tip().target == Target::Commit {
            self.take_index_lock(repo)?;
            if repo.head()? != head {
                return Ok(Err(Stale::HeadMoved));
            }
        }
        Ok(Ok(journal))
    }

    /// Makes the commits before and after each change. They are the branch's own, or for a landing
    /// of files a record from which to undo it.
    fn commits(&self, passed: &Passed, checked: &Checked) -> Result<Vec<Landing>> {
        let repo = &self.site.repo;
        let head = &checked.tip.head.commit;
        let mut landings: Vec<Landing> = Vec::new();
        for change in passed.changes() {
            let part = change.vetted().captured();
            let target = &checked.tip.target;
            let previous = landings.last().map_or(head, |landing| &landing.after).clone();
            let old = change.vetted().before();
            let new = change.vetted().after();
            repo.refuse_empty_objects(old, new)?;
            let commit = |tree, parents: &[CommitId], author| {
                repo.commit(tree, parents, &part.message, author)
            };
            let (before, after) = if *target != Target::Files {
                let branch = part.keeps_commits(target).then_some(&part.capture);
                let heads = Vec::from_iter(branch.into_iter().chain(part.kept_heads()).cloned());
                let is_rebased = !part.kept_heads().is_empty()
                    && part.base == previous
                    && repo.is_rebase_of(&heads, &previous)?;
                let parents = Vec::from_iter(
                    (!is_rebased).then(|| previous.clone()).into_iter().chain(heads),
                );
                let after = match &repo.without_ancestors(&parents)?[..] {
                    [last] if *last != previous && repo.tree_of(last)? == *new => last.clone(),
                    parents => commit(new, parents, part.author)?,
                };
                (previous.clone(), after)
            } else if repo.tree_of(&part.base)? == *old && repo.tree_of(&part.capture)? == *new {
                (part.base.clone(), part.capture.clone())
            } else {
                let before = match repo.tree_of(&previous)? == *old {
                    true => previous.clone(),
                    false => commit(old, std::slice::from_ref(head), Author::Treegate)?,
                };
                let after = commit(new, std::slice::from_ref(&before), Author::Treegate)?;
                repo.keep(&RefName::landed(&part.run), &after)?;
                (before, after)
            };
            landings.push(Landing {
                run: part.run.clone(),
                target: target.clone(),
                worktree: self.site.worktree_name(),
                branch: checked.tip.head.branch.clone(),
                before,
                after,
                gates: change.reports().to_vec(),
                waiver: part.gating.waiver(),
                ungated_paths: checked.ungated.iter().map(RepoPath::to_string).collect(),
                committed: None,
            });
        }
        Ok(landings)
    }

    fn write_new_files(
        &self,
        checked: Checked,
        journal: &mut Journal,
        to_sync: &mut Vec<PathBuf>,
    ) -> Result<()> {
        let repo = &self.site.repo;
        let swap_folder = self.swap_folder(repo, journal.swap_folder_in_checkout);
        let new = swap_folder.join("new");
        fs::remove_all(&swap_folder)?;
        fs::own_dir(&swap_folder)?;
        if journal.swap_folder_in_checkout {
            fs::replace(&swap_folder.join(".gitignore"), b"*\n")?;
        }
        fs::own_dir(&new)?;
        fs::own_dir(&swap_folder.join("gone"))?;
        let mut written = BTreeSet::new();
        for part in &checked.parts {
            let paths =
                part.files().filter(|it| it.new.is_some()).map(|it| it.path.clone()).collect();
            let into = new.join(part.root.as_path()).components().collect::<PathBuf>();
            fs::own_dir(&into)?;
            part.repo.export_files(&part.after, &paths, &into, &self.dir.join("scratch-index"))?;
            written.extend(paths.iter().map(|path| part.in_checkout(path)));
        }

        let new_files = Dir::open(&new)?;
        let top = Dir::open(&repo.work_tree)?;
        for mut swap in checked.swaps {
            if written.contains(&swap.path) {
                swap.new = Content::at(&new_files, &swap.path)?;
                if swap.new == Content::Absent {
                    return Err(Error::git(
                        "checkout-index",
                        format!("it did not write {}", swap.path),
                    ));
                }
            }
            if let Content::File { executable, .. } = swap.new {
                if matches!(swap.old, Content::File { .. }) {
                    inherit_access(&top, &new_files, &swap.path, executable)?;
                }
                to_sync.push(new.join(swap.path.as_path()));
            }
            journal.swaps.extend((swap.old != swap.new).then_some(swap));
        }
        journal.swaps.sort_by_key(|swap| swap.new != Content::Absent);
        for folder in written.iter().flat_map(RepoPath::ancestors).collect::<BTreeSet<_>>() {
            to_sync.push(new.join(folder.as_path()));
            if top.descend(&folder)?.is_none() {
                journal.new_folders.push(folder);
            }
        }
        to_sync.extend([swap_folder.with_file_name(""), swap_folder, new]);
        Ok(())
    }
}

/// Gives a new file the owner and permissions of the one it replaces, so a private file stays private.
fn inherit_access(top: &Dir, new_files: &Dir, path: &RepoPath, executable: bool) -> Result<()> {
    let (Some(from), Some(to)) = (top.descend(&path.parent())?, new_files.descend(&path.parent())?)
    else {
        return Ok(());
    };
    let Ok(old) = from.path_of(path.name()).symlink_metadata() else { return Ok(()) };
    // Only root can give a file away, and for anyone else it is theirs already.
    let _ = std::os::unix::fs::lchown(to.path_of(path.name()), Some(old.uid()), Some(old.gid()));
    let mode = old.mode() & 0o777;
    let mode = match (mode & 0o100 != 0, executable) {
        (false, true) => mode | 0o100 | (mode & 0o444) >> 2,
        (true, false) => mode & !0o111,
        _ => mode,
    };
    if old.is_file() { to.set_permissions(path.name(), mode) } else { Ok(()) }
}
