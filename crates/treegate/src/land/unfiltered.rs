//! A clean filter can drop part of a file, as one that strips a notebook's outputs does. No tree
//! holds that part, so a landing that replaces the file would lose it.

use std::collections::{BTreeMap, BTreeSet};

use super::Turn;
use super::check::Checked;
use crate::error::{Result, listed};
use crate::event::Emit;
use crate::fs::{self, Content, Dir, Stat};
use crate::git::{Author, Entry, RefName};
use crate::ids::RunId;

impl Turn<'_> {
    /// Saves the exact bytes of each file that is about to go and that its blob cannot give back.
    pub(super) fn save_unfiltered(
        &self,
        checked: &Checked,
        run: &RunId,
        events: &dyn Emit,
    ) -> Result<()> {
        let (repo, tip) = (&self.site.repo, &checked.tip);
        let mut converted = Vec::new();
        for (difference, swap) in checked.differences.iter().zip(&checked.swaps) {
            let size = Stat::of(&repo.work_tree.join(swap.path.as_path())).map(|stat| stat.size);
            if let (Some(old), Content::File { digest, .. }) = (&difference.old, &swap.old)
                && repo.size_of(&old.id)? != size
            {
                converted.push((&swap.path, digest, old.mode));
            }
        }
        if converted.is_empty() {
            return Ok(());
        }
        let folder = self.stage_folder(repo, false);
        fs::remove_all(&folder)?;
        fs::own_dir(&folder)?;
        let paths: BTreeSet<_> = converted.iter().map(|(path, ..)| (*path).clone()).collect();
        repo.export_files(&tip.tree, &paths, &folder, &self.dir.join("scratch-index"))?;
        let (restorable, mut raw) = (Dir::open(&folder)?, BTreeMap::new());
        for (path, now, mode) in converted {
            if !matches!(Content::at(&restorable, path)?, Content::File { digest, .. } if digest == *now)
            {
                raw.insert(path.clone(), Some(Entry { mode, id: repo.store_raw(path)? }));
            }
        }
        fs::remove_all(&folder)?;
        if raw.is_empty() {
            return Ok(());
        }
        let (name, head) = (RefName::saved(&RunId::random()), &tip.head.commit);
        let message = format!("treegate: unfiltered files from before run {run}");
        let commit = repo.commit(
            &repo.edit(&tip.tree, &raw)?,
            std::slice::from_ref(head),
            &message,
            Author::Treegate,
        )?;
        repo.set_ref(&name, &commit)?;
        fs::sync_all(&[repo.object_files(&[head, &commit])?, repo.ref_files(&name)].concat())?;
        let paths: Vec<_> = raw.keys().map(|path| path.to_path_buf()).collect();
        events.warn(format!(
            "git's filters or line-ending rules drop part of these files, so their old bytes are saved (`git show {name}:PATH`){}",
            listed(&paths)
        ));
        Ok(())
    }
}
