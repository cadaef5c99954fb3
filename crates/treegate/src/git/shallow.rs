//! A small repository that stands alone, for a gate on another machine.

use std::collections::BTreeSet;
use std::path::Path;

use bstr::ByteSlice;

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
        let range = [candidate.to_string(), format!("^{base}")];
        // The commits of a merged branch can begin at an older commit than the base.
        let listed = self.git("rev-list").arg("--boundary").args(&range).run()?;
        let edges = listed.lines().filter_map(|it| it.strip_prefix(b"-")?.to_str().ok());
        let oldest: BTreeSet<_> = edges.map(String::from).chain([base.to_string()]).collect();
        let shallow: String = oldest.iter().map(|it| format!("{it}\n")).collect();
        self.fetch_missing(
            &[lasting, &self.tree_of(base)?, &self.tree_of(candidate)?],
            None::<[&ObjectId; 0]>,
        )?;
        let objects = |wanted: &[String]| self.git("rev-list").arg("--objects").args(wanted).run();
        let trees = oldest.iter().chain(&range[..1]).map(|it| format!("{it}^{{tree}}"));
        let trees: Vec<_> = trees.chain([format!("^{lasting}")]).collect();
        let rest = [shallow.clone().into_bytes(), objects(&range)?, objects(&trees)?];
        for listed in [objects(&[lasting.to_string()])?, rest.concat()] {
            // With several threads, the same objects would not always make the same pack.
            let git = self.git("pack-objects").args(["-q", "--threads=1", "--delta-base-offset"]);
            git.arg(packs.join("pack")).input(listed).run()?;
        }
        let files = [
            ("HEAD", format!("{candidate}\n")),
            ("shallow", shallow),
            ("config", self.hash.least_config().into()),
        ];
        files.into_iter().try_for_each(|(name, content)| {
            std::fs::write(git_dir.join(name), content).at("write", git_dir.join(name))
        })
    }
}
