//! Generated files that both a change and the tip have edited.

use crate::config::Patterns;
use crate::error::Result;
use crate::git::Repo;
use crate::ids::TreeId;
use crate::path::RepoPath;

/// A change's edits to generated files that the other side has edited too.
pub(crate) struct Contested {
    pub paths: Vec<RepoPath>,
    /// The change's files without those edits. A merge of this leaves the other side's versions.
    pub without: TreeId,
}

impl Contested {
    /// It is `None` if there are none. A file that either side has removed is merged as any other is.
    pub fn find(
        repo: &Repo,
        generated: &Patterns,
        [base, other, own]: [&TreeId; 3],
    ) -> Result<Option<Self>> {
        if generated.is_empty() || base == other {
            return Ok(None);
        }
        let matcher = generated.matcher()?;
        let mut edits = repo.diff(Some(base), own)?;
        edits.retain(|it| it.new.is_some() && matcher.matches(&it.path));
        let others = repo.entries(other, edits.iter().map(|it| &it.path))?;
        edits.retain(|it| {
            let other = others.get(&it.path);
            other.is_some() && other != it.old.as_ref() && other != it.new.as_ref()
        });
        if edits.is_empty() {
            return Ok(None);
        }
        let without = repo.edit(own, edits.iter().map(|it| (&it.path, it.old.as_ref())))?;
        Ok(Some(Self { paths: edits.into_iter().map(|it| it.path).collect(), without }))
    }
}
