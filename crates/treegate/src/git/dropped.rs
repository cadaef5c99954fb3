//! Noticing that a merge driver has dropped an edit. Git takes any driver's word for a clean merge,
//! and `merge=ours`, `merge=union` and many a script keep only one side of it.
//!
//! A driver may lay a file out as it likes, so lines cannot be compared. Words and punctuation
//! marks are counted instead: what a side added must be in the result, and what it removed must not.
//! Where git's own merge of the texts is clean, that says how often each word must be there.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use bstr::ByteSlice;

use super::merge::Sides;
use super::output::fields;
use super::{Mode, Repo};
use crate::error::{Context, Error, Result};
use crate::ids::TreeId;
use crate::path::RepoPath;

impl Repo {
    /// `attributes` is the folder that the merge ran in. The paths with `conflicts` are passed over.
    pub(super) fn refuse_dropped_edits(
        &self,
        sides: &Sides<'_>,
        (merged, conflicts): (&TreeId, &[RepoPath]),
        attributes: &Path,
    ) -> Result<()> {
        let mut files = self.paths_on_each_side(sides)?;
        files.retain(|paths| !conflicts.contains(&paths[3]));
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
                && let base = base.as_deref().unwrap_or_default()
                && let plain = self.merge_texts([ours, base, theirs], attributes)?
                && drops_an_edit(base, [ours, theirs], plain.as_deref(), result)
            {
                let driver = &drivers[&paths[3]];
                let reason = format!("the merge driver `{driver}` would drop one side's edits to");
                return Err(Error::conflict(reason, [&paths[3]]));
            }
        }
        Ok(())
    }

    /// Git's own merge of ours, the base and theirs, if that is clean.
    fn merge_texts(&self, texts: [&[u8]; 3], folder: &Path) -> Result<Option<Vec<u8>>> {
        let own = tempfile::tempdir_in(folder).at("write in", folder)?;
        let files = ["ours", "base", "theirs"].map(|name| own.path().join(name));
        for (file, text) in files.iter().zip(texts) {
            std::fs::write(file, text).at("write", file)?;
        }
        // It exits with the number of conflicts, and with 255 for a binary file.
        let git = self.git("merge-file").args(["-p", "--"]).args(&files);
        let output = git.run_allowing(&Vec::from_iter(1..=255))?;
        Ok(output.status.success().then_some(output.stdout))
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
    pub(super) fn drivers<'a>(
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

/// `plain` is git's own merge, if that is clean.
fn drops_an_edit(base: &[u8], sides: [&[u8]; 2], plain: Option<&[u8]>, result: &[u8]) -> bool {
    if sides.contains(&base) || sides[0] == sides[1] || plain == Some(result) {
        return false;
    }
    if result == base || sides.contains(&result) {
        return true;
    }
    if [base, sides[0], sides[1]].iter().any(|text| text.contains(&0)) {
        return false;
    }
    // A clean merge stands for both sides, so that one's words cannot make up for the other's.
    let sides = plain.map_or(sides, |plain| [plain, base]);
    let mut counts = HashMap::<&[u8], [i64; 4]>::new();
    for (index, text) in [base, sides[0], sides[1], result].into_iter().enumerate() {
        words(text).for_each(|word| counts.entry(word).or_default()[index] += 1);
    }
    let is_missing = |change: i64, other: i64, result: i64| match change {
        1.. => result < change + other.min(0),
        ..=-1 => result > change + other.max(0),
        0 => false,
    };
    counts.values().any(|[base, ours, theirs, result]| {
        let [ours, theirs, result] = [ours, theirs, result].map(|count| count - base);
        is_missing(ours, theirs, result) || is_missing(theirs, ours, result)
    })
}

/// Each run of letters and digits, and each other character that is not a space.
pub(super) fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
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
            ("a a", "b a", "a b", "a b", true),
            ("a b", "a b c", "b a", "a b c", true),
            ("a b", "a b c", "a  b", "a b c", true),
            ("\0a", "\0b", "\0c", "\0b", true),
            ("\0a", "\0b", "\0c", "\0d", false),
        ] {
            let found = super::drops_an_edit(
                base.as_bytes(),
                [ours.as_bytes(), theirs.as_bytes()],
                None,
                result.as_bytes(),
            );
            assert_eq!(found, is_dropped, "{base} | {ours} | {theirs} -> {result}");
        }
    }
}
