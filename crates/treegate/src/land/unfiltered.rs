//! Saving what a landing would lose to a filter or a line-ending rule.

use std::collections::BTreeSet;

use super::Turn;
use crate::candidate::Part;
use crate::error::{Result, listed};
use crate::event::Emit;
use crate::fs::Stat;
use crate::git::{Author, RefName};
use crate::ids::RunId;
use crate::snapshot::unrestorable;

impl Turn<'_> {
    /// Saves the exact bytes of each file that is about to go and that its blob cannot give back.
    pub(super) fn save_unfiltered(
        &self,
        part: &Part,
        run: &RunId,
        events: &dyn Emit,
    ) -> Result<()> {
        let repo = &part.repo;
        let tree = &part.before;
        let old = part.files().filter_map(|it| Some(&it.old.as_ref()?.id));
        repo.fetch_missing(&[tree], Some(old))?;
        let mut converted = BTreeSet::new();
        for difference in part.files() {
            let size =
                Stat::of(&repo.work_tree.join(difference.path.as_path())).map(|stat| stat.size);
            // Only a filter can drop something and keep the size.
            if let Some(old) = &difference.old
                && (repo.has_clean_filters() || repo.size_of(&old.id)? != size)
            {
                converted.insert(difference.path.clone());
            }
        }
        let mut raw = unrestorable(repo, tree, &converted, &self.swap_folder(repo, false))?;
        // A file that is no longer its blob was saved by the user just now, which the swap will notice.
        let paths = raw.keys().cloned().collect();
        let now =
            repo.store_files(&repo.work_tree, tree, &paths, &self.dir.join("scratch-index"))?;
        let before = repo.entries(tree, &paths)?;
        raw.retain(|path, _| now.get(path).map(|it| &it.id) == before.get(path).map(|it| &it.id));
        if raw.is_empty() {
            return Ok(());
        }
        let name = RefName::saved(&RunId::random());
        let head = &repo.head()?.commit;
        let message = format!("treegate: unfiltered files from before run {run}");
        let commit = repo.commit(
            &repo.with_entries(tree, &raw)?,
            std::slice::from_ref(head),
            &message,
            Author::Treegate,
        )?;
        repo.keep(&name, &commit)?;
        let paths: Vec<_> = raw.keys().map(|path| part.in_checkout(path).to_path_buf()).collect();
        events.warn(format!(
            "git's filters or line-ending rules drop part of these files, so their old bytes are saved (`{} show {name}:PATH`){}",
            repo.git_line_for(&name),
            listed(&paths)
        ));
        Ok(())
    }
}
