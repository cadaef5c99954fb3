//! A small repository that stands alone, for a gate on another machine.

use std::path::Path;

use super::Repo;
use crate::error::{Context, Result};
use crate::fs;
use crate::ids::{CommitId, ObjectId, TreeId};

impl Repo {
    /// Writes the files of a git dir that has the commits from `base` to `candidate`, which is
    /// its HEAD. It has no older commit, no ref and no index.
    ///
    /// The files of `lasting` are in a pack of their own, which is the same from one time to the next.
    pub fn write_shallow(
        &self,
        [base, candidate]: [&CommitId; 2],
        lasting: &TreeId,
        git_dir: &Path,
    ) -> Result<()> {
        let packs = git_dir.join("objects/pack");
        fs::own_dir(&packs)?;
        let trees = [&self.tree_of(base)?, &self.tree_of(candidate)?];
        self.fetch_missing(&[lasting, trees[0], trees[1]], None::<[&ObjectId; 0]>)?;
        let objects = |wanted: &[String]| self.git("rev-list").arg("--objects").args(wanted).run();
        let rest = [
            format!("{base}\n").into_bytes(),
            objects(&[candidate.to_string(), format!("^{base}")])?,
            objects(&[trees[0].to_string(), trees[1].to_string(), format!("^{lasting}")])?,
        ];
        for listed in [objects(&[lasting.to_string()])?, rest.concat()] {
            // With several threads, the same objects would not always make the same pack.
            let git = self.git("pack-objects").args(["-q", "--threads=1", "--delta-base-offset"]);
            git.arg(packs.join("pack")).input(listed).run()?;
        }
        let files = [
            ("HEAD", format!("{candidate}\n")),
            ("shallow", format!("{base}\n")),
            ("config", self.hash.least_config().into()),
        ];
        files.into_iter().try_for_each(|(name, content)| {
            std::fs::write(git_dir.join(name), content).at("write", git_dir.join(name))
        })
    }
}
