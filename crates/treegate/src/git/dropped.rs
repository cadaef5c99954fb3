//! Noticing that a merge driver has dropped an edit. Git takes any driver's word for a clean merge,
//! and `merge=ours`, `merge=union` and many a script keep only one side of it.
//!
//! A driver may lay a file out as it likes, so lines cannot be compared. Words and punctuation
//! marks are counted instead: what a side added must be in the result, and what it removed must not.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use bstr::ByteSlice;

use super::command::fields;
use super::merge::Sides;
use super::{Mode, Repo};
use crate::error::{Error, Result};
use crate::ids::TreeId;
use crate::path::RepoPath;

impl Repo {
    /// `attributes` is the folder that the merge ran in.
    pub(super) fn refuse_dropped_edits(
        &self,
        sides: &Sides<'_>,
        merged: &TreeId,
        attributes: &Path,
    ) -> Result<()> {
        let files = self.paths_on_each_side(sides)?;
        let drivers = self.drivers(files.iter().map(|paths| &paths[3]), attributes)?;
        for paths in files.iter().filter(|paths| drivers.contains_key(&paths[3])) {
            let mut versions = Vec::new();
            for (tree, path) in
                [sides.base, sides.ours, sides.theirs, merged].into_iter().zip(paths)
            {
                let entry = self
                    .entries(tree, [path])?
                    .remove(path)
                    .filter(|it| it.mode != Mode::Submodule);
                versions.push(entry.map(|it| self.contents(&it.id)).transpose()?);
            }
            if let [base, Some(ours), Some(theirs), Some(result)] = &versions[..]
                && drops_an_edit(base.as_deref().unwrap_or_default(), [ours, theirs], result)
            {
                let driver = &drivers[&paths[3]];
                let reason = format!("the merge driver `{driver}` would drop one side's edits to");
                return Err(Error::conflict(reason, [&paths[3]]));
            }
        }
        Ok(())
    }

    /// For each contested file: its path in the base, in ours, in theirs and in the result.
    fn paths_on_each_side(&self, sides: &Sides<'_>) -> Result<Vec<[RepoPath; 4]>> {
        let renames = |side: usize, tree| -> Result<HashMap<RepoPath, RepoPath>> {
            let deletes = sides.contested.iter().any(|pair| pair[side].new.is_none());
            let changes = if deletes { self.changes(sides.base, tree)? } else { Vec::new() };
            let paths = changes.iter().filter_map(|it| Some((it.old_path.as_ref()?, &it.path)));
            Ok(paths
                .map(|(old, new)| (RepoPath::from_path(old), RepoPath::from_path(new)))
                .collect())
        };
        let renames = [renames(0, sides.ours)?, renames(1, sides.theirs)?];
        let is_new_name =
            |path: &RepoPath| renames.iter().any(|it| it.values().any(|new| new == path));
        let follow = |path: &RepoPath| {
            let [ours, theirs] = renames.each_ref().map(|it| it.get(path).unwrap_or(path).clone());
            let result = if ours == *path { &theirs } else { &ours }.clone();
            [path.clone(), ours, theirs, result]
        };
        Ok(sides
            .contested
            .iter()
            .map(|pair| &pair[0].path)
            .filter(|it| !is_new_name(it))
            .map(follow)
            .collect())
    }

    /// The driver of each of `paths` that git's own text merge does not handle.
    fn drivers<'a>(
        &self,
        paths: impl Iterator<Item = &'a RepoPath>,
        folder: &Path,
    ) -> Result<BTreeMap<RepoPath, String>> {
        let (paths, settings): (Vec<_>, _) = (paths.collect(), self.settings());
        if paths.is_empty() {
            return Ok(BTreeMap::new());
        }
        let git = self.git_with_attributes("check-attr", folder).args(["-z", "--stdin", "merge"]);
        let output = git.paths(paths).run()?;
        let driver = |answer: &[&[u8]]| {
            let name = if answer[2] == b"unspecified" {
                settings.get("merge.default")?
            } else {
                answer[2]
            };
            let name = name.to_str_lossy().into_owned();
            let is_other =
                name == "union" || settings.get(&format!("merge.{name}.driver")).is_some();
            is_other.then(|| (RepoPath::new(answer[0]), name))
        };
        Ok(fields(&output).collect::<Vec<_>>().chunks_exact(3).filter_map(driver).collect())
    }
}

fn drops_an_edit(base: &[u8], sides: [&[u8]; 2], result: &[u8]) -> bool {
    if sides.contains(&base) || sides[0] == sides[1] {
        return false;
    }
    let mut counts = HashMap::<&[u8], [i64; 4]>::new();
    let is_text = [base, sides[0], sides[1]].iter().all(|text| text.find_byte(0).is_none());
    for (index, text) in
        [base, sides[0], sides[1], result].into_iter().enumerate().filter(|_| is_text)
    {
        words(text).for_each(|word| counts.entry(word).or_default()[index] += 1);
    }
    let changes = || {
        counts
            .values()
            .map(|[base, ours, theirs, result]| ([ours - base, theirs - base], result - base))
    };
    let is_missing = |side: usize| {
        changes().any(|(change, result)| match (change[side], change[1 - side]) {
            (added @ 1.., other) => result < added + other.min(0),
            (removed @ ..=-1, other) => result > removed + other.max(0),
            _ => false,
        })
    };
    // If the result is just the other side, only the counts can show that it has this side's edit too.
    let has_its_words = |side: usize| changes().any(|(change, _)| change[side] != 0);
    let is_replaced =
        |side: usize| result == base || result == sides[1 - side] && !has_its_words(side);
    (0..2).any(|side| is_missing(side) || is_replaced(side))
}

/// Each run of letters and digits, and each other character that is not a space.
fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii();
    text.chunk_by(move |a, b| is_letter(a) && is_letter(b))
        .filter(|it| !it[0].is_ascii_whitespace())
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_edit_is_dropped_unless_the_result_shows_it() {
        for (base, ours, theirs, result, is_dropped) in [
            ("a b", "A b", "a B", "A B", false),
            ("a b", "A b", "a B", "A b", true),
            ("a b", "A b", "a B", "a B", true),
            ("a b c", "A b c", "x b C", "A b C", true),
            ("[a]", "[a, b]", "[a, c]", "[a,\n b,\n c]", false),
            ("a b", "a b c", "a", "a b c", true),
            ("a b", "A B", "a B", "A B", false),
            ("a b", "a b c", "b a", "a b c", true),
            ("a b", "a b c", "a  b", "a b c", true),
            ("\0a", "\0b", "\0c", "\0b", true),
            ("\0a", "\0b", "\0c", "\0d", false),
        ] {
            let found = super::drops_an_edit(
                base.as_bytes(),
                [ours.as_bytes(), theirs.as_bytes()],
                result.as_bytes(),
            );
            assert_eq!(found, is_dropped, "{base} | {ours} | {theirs} -> {result}");
        }
    }
}
