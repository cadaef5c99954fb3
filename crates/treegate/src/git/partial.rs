//! Partial and shallow clones, which lack some objects.

use std::collections::HashSet;

use bstr::{BString, ByteSlice};

use super::Repo;
use crate::error::Result;
use crate::ids::{ObjectId, TreeId};

impl Repo {
    pub fn is_shallow(&self) -> bool {
        self.common_dir.join("shallow").exists()
    }

    /// In a partial clone, this fetches those of the `wanted` objects in `trees` that are missing,
    /// all at once. `None` wants them all. Git would fetch them one by one, and from a slot, where a
    /// configured ssh command or credential helper could be the step's.
    pub fn fetch_missing<'a>(
        &self,
        trees: &[&TreeId],
        wanted: Option<impl IntoIterator<Item = &'a ObjectId>>,
    ) -> Result<()> {
        let remotes = self.promisors();
        if remotes.is_empty() {
            return Ok(());
        }
        let not_loose = |id: &&ObjectId| self.object_file(id).is_none();
        let wanted: Option<HashSet<_>> =
            wanted.map(|ids| ids.into_iter().filter(not_loose).collect());
        let mut fetched = Ok(());
        // If trees were missing too, the second round finds what is missing in them.
        for remote in remotes.iter().chain(&remotes) {
            if wanted.as_ref().is_some_and(HashSet::is_empty) {
                break;
            }
            let git = self.git("rev-list").args(["--objects", "--quiet", "--missing=print"]);
            let listed = git.args(trees.iter().map(|tree| tree.0.as_str())).run()?;
            let missing =
                listed.lines().filter_map(|line| ObjectId::parse(line.strip_prefix(b"?")?));
            let missing = missing.filter(|id| wanted.as_ref().is_none_or(|it| it.contains(id)));
            let input: String = missing.map(|id| format!("{id}\n")).collect();
            if input.is_empty() {
                return Ok(());
            }
            let git = self.git("fetch").without_store().set("fetch.negotiationAlgorithm", "noop");
            let git = git.args(["--no-tags", "--no-write-fetch-head", "--recurse-submodules=no"]);
            let git =
                git.args(["--filter=blob:none", "--stdin", "--"]).arg(remote.to_os_str_lossy());
            fetched = git.input(input.into()).run().map(drop);
        }
        fetched
    }

    /// The remotes that missing objects can be had from.
    fn promisors(&self) -> Vec<BString> {
        let settings = self.settings();
        let promises = settings
            .all
            .iter()
            .filter(|it| it.value != "false")
            .filter_map(|it| it.parts("remote"));
        let named = promises.filter(|(_, part)| *part == b"promisor").map(|(name, _)| name.into());
        named.chain(settings.get("extensions.partialclone").cloned()).collect()
    }
}
