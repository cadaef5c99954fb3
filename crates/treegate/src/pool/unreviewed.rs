//! The user's files without what agents have landed there.
//!
//! `setup` has the user's rights on the user's own files. An agent's install script must not get those
//! rights merely by landing. It becomes the user's own when they edit the file, or commit it with git.

use std::collections::BTreeMap;

use super::OwnFiles;
use crate::error::Result;
use crate::history::Target;
use crate::ids::RunId;
use crate::site::Site;

/// `agents` are the runs that have landed an agent's work, oldest first.
pub(super) fn without(site: &Site, own: &OwnFiles, agents: &[RunId]) -> Result<OwnFiles> {
    let Some(first) = agents.first() else { return Ok(own.clone()) };
    let repo = &site.repo;
    let head = repo.tree_of(&own.head)?;
    let mut before_agents = BTreeMap::new();
    // Each file is followed back through all landings, since a formatter does not make it the user's.
    let mut before_later = BTreeMap::new();
    for landing in site.history.landings_from(first)?.iter().rev() {
        // An old landing's files may have been pruned.
        let (Ok(before), Ok(after)) = (repo.tree_of(&landing.before), repo.tree_of(&landing.after))
        else {
            continue;
        };
        let files = repo.diff(Some(&before), &after)?;
        let now = repo.entries(&own.tree, files.iter().map(|it| &it.path))?;
        let committed = repo.entries(&head, files.iter().map(|it| &it.path))?;
        let is_left_to_user = landing.target == Target::Files && landing.committed.is_none();
        for file in &files {
            let current = before_later.get(&file.path).map_or(now.get(&file.path), Option::as_ref);
            let is_committed_by_user =
                is_left_to_user && committed.get(&file.path) == file.new.as_ref();
            if current == file.new.as_ref() && !is_committed_by_user {
                before_later.insert(file.path.clone(), file.old.clone());
                if agents.contains(&landing.run) {
                    before_agents.insert(file.path.clone(), file.old.clone());
                }
            }
        }
    }
    let tree = repo.edit(&own.tree, before_agents.iter().map(|(path, it)| (path, it.as_ref())))?;
    Ok(OwnFiles { tree, head: own.head.clone() })
}
