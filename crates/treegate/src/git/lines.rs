//! Counting a change's lines for the rules. Unlike the counts that people are shown, these look for
//! no renames, and no file escapes them by being binary.

use std::collections::HashMap;

use bstr::ByteSlice;

use super::output::fields;
use super::{Difference, Entry, LARGE_FILE, Repo};
use crate::error::Result;
use crate::ids::TreeId;
use crate::path::RepoPath;

/// A file that is too large to read is taken to have lines of this length.
const USUAL_LINE: u64 = 40;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Lines {
    pub added: u64,
    pub removed: u64,
}

impl Repo {
    /// For some of the `differences` between two trees. A file that git does not compare line by
    /// line counts as written anew.
    pub fn lines_of(
        &self,
        [old, new]: [&TreeId; 2],
        differences: &[&Difference],
    ) -> Result<HashMap<RepoPath, Lines>> {
        let mut counts = HashMap::new();
        if differences.is_empty() {
            return Ok(counts);
        }
        let large = self.large_among(&[old, new], differences.iter().copied())?;
        let small = differences.iter().filter(|it| !large.contains(&it.path));
        let changed = self.edit(old, small.map(|it| (&it.path, it.new.as_ref())))?;
        let git =
            self.git("diff-tree").args(["-r", "-z", "--no-renames", "--numstat", "--no-textconv"]);
        for field in fields(&git.args([old.0.as_str(), changed.0.as_str()]).run()?) {
            let mut words = field.splitn_str(3, "\t");
            let mut number = || words.next()?.to_str().ok()?.parse::<u64>().ok();
            if let (Some(added), Some(removed), Some(path)) = (number(), number(), words.next()) {
                counts.insert(RepoPath::new(path), Lines { added, removed });
            }
        }
        for Difference { path, old, new } in differences {
            let is_rewritten = old.as_ref().map(|it| &it.id) != new.as_ref().map(|it| &it.id);
            if is_rewritten && !counts.contains_key(path) {
                let lines = Lines { added: self.length(new)?, removed: self.length(old)? };
                counts.insert(path.clone(), lines);
            }
        }
        Ok(counts)
    }

    fn length(&self, file: &Option<Entry>) -> Result<u64> {
        let Some(Entry { id, .. }) = file else { return Ok(0) };
        match self.size_of(id)? {
            Some(size) if size > LARGE_FILE => Ok(size / USUAL_LINE),
            _ => Ok(self.contents(id)?.lines().count() as u64),
        }
    }
}
