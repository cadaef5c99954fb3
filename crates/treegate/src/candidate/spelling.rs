//! Names that git can tell apart, and the checkout's file system cannot.

use std::collections::{BTreeSet, HashMap};

use crate::error::{Error, Result};
use crate::git::{Difference, Mode, Repo};
use crate::ids::TreeId;
use crate::path::RepoPath;

/// Fails if the change touches a file that has another spelling in one of the `trees`, or makes such a
/// folder. To write or remove the one would write or remove the other.
pub(super) fn refuse_respelling(
    repo: &Repo,
    trees: [&TreeId; 2],
    differences: &[Difference],
) -> Result<()> {
    if !repo.ignores_case() {
        return Ok(());
    }
    let mut touched: BTreeSet<_> = differences.iter().map(|it| it.path.clone()).collect();
    for folder in differences.iter().flat_map(|it| it.path.ancestors()).collect::<BTreeSet<_>>() {
        touched.extend((!repo.has_folder(trees[0], &folder)?).then_some(folder));
    }
    let wanted: BTreeSet<_> = touched
        .iter()
        .flat_map(|it| it.ancestors().chain([it.clone()]))
        .map(|it| it.folded())
        .collect();
    let mut spellings: HashMap<_, BTreeSet<_>> = HashMap::new();
    let mut pending: Vec<_> = trees.map(|tree| (RepoPath::default(), tree.clone())).into();
    while let Some((folder, tree)) = pending.pop() {
        for (name, entry) in repo.children(&tree)? {
            let path = folder.join(name);
            if wanted.contains(&path.folded()) {
                spellings.entry(path.folded()).or_default().insert(path.clone());
                pending.extend((entry.mode == Mode::Tree).then_some((path, TreeId(entry.id))));
            }
        }
    }
    let of_touched = touched.iter().filter_map(|it| spellings.get(&it.folded()));
    let clashes: BTreeSet<_> = of_touched.filter(|it| it.len() > 1).flatten().cloned().collect();
    match clashes.is_empty() {
        true => Ok(()),
        false => Err(Error::conflict("your file system takes these for one name", &clashes)),
    }
}
