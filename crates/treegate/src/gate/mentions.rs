//! Which of the variables that tell one run from another a plan's gates are given.
//!
//! Runs share a verdict only if their gates get the same variables. A gate therefore gets one of
//! these only if something that it may run names it: its line, a file of the candidate, or a script
//! that its line leads to. That is the same in a batch as it is alone, and so is the verdict.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::Judge;
use crate::config;
use crate::error::Result;
use crate::fs::{self, Lock};
use crate::ids::TreeId;
use crate::path::RepoPath;
use crate::plan::{GatePlan, OF_A_RUN};

/// A larger file that a line names is no script.
const LONGEST_SCRIPT: u64 = 1 << 20;

/// So many words are tried as the names of further scripts, the nearest first.
const MOST_WORDS: usize = 300;

/// The files of a tree that name a variable. It is kept so that only changed files are read again.
#[derive(Default, Serialize, Deserialize)]
struct Mentions {
    tree: Option<TreeId>,
    found: BTreeSet<(RepoPath, String)>,
}

/// `plan` with only the variables that its gates may read when they judge `tree`.
pub(super) fn with_named_variables(
    judge: &Judge<'_>,
    plan: &GatePlan,
    tree: &TreeId,
) -> Result<GatePlan> {
    let in_tree = mentions_in(judge, tree)?;
    let scripts = scripts_of(judge, plan);
    Ok(plan.keeping_variables(|name| {
        in_tree.iter().any(|(_, word)| word == name)
            || scripts.iter().any(|script| script.contains_str(name))
    }))
}

fn mentions_in(judge: &Judge<'_>, tree: &TreeId) -> Result<BTreeSet<(RepoPath, String)>> {
    let repo = &judge.site.repo;
    let file = judge.site.state.join("mentions.json");
    let tree = judge.preparation.visible(repo, tree)?;
    // The first look reads every file, and runs that begin together should share it.
    let lock = judge.site.lock_path("mentions");
    let _lock = Lock::acquire_unless(&lock, &mut || judge.preparation.cancel.check())?;
    let known: Mentions = fs::read_json(&file).unwrap_or_default();
    if known.tree.as_ref() == Some(&tree) {
        return Ok(known.found);
    }
    let (mut found, changed) = match repo.diff(known.tree.as_ref(), &tree) {
        Ok(changed) => (known.found, changed),
        // The earlier tree may have been pruned.
        Err(_) => (BTreeSet::new(), repo.diff(None, &tree)?),
    };
    found.retain(|(path, _)| changed.binary_search_by(|it| it.path.cmp(path)).is_err());
    let files = changed.into_iter().filter(|it| may_be_run(&it.path));
    let files = files.filter_map(|it| Some((it.path, it.new?))).collect();
    found.extend(repo.files_with_words(files, &OF_A_RUN)?);
    let mentions = Mentions { tree: Some(tree), found };
    // If this fails, the files are only read again.
    let _ = fs::replace_json(&file, &mentions);
    Ok(mentions.found)
}

/// The lines of the `plan`'s gates and of `setup`, the included files, and this machine's files
/// that those lines lead to, by path or through `PATH`.
fn scripts_of(judge: &Judge<'_>, plan: &GatePlan) -> Vec<Vec<u8>> {
    let root = &judge.site.repo.work_tree;
    let extras = judge.preparation.extras;
    let lines = plan.gates().iter().map(|gate| (root.join(&gate.dir), gate.run.text()));
    let setup = extras.settings.setup.iter().map(|it| (root.clone(), it.text()));
    let mut pending: VecDeque<_> = lines.chain(setup).collect();
    let included = extras.included.iter().filter_map(|it| read_script(&root.join(it.as_path())));
    let mut scripts: Vec<_> =
        included.chain(pending.iter().map(|it| it.1.clone().into_bytes())).collect();
    let mut seen = HashSet::new();
    while let Some((folder, text)) = pending.pop_front() {
        let words = text.split(|it: char| it.is_whitespace() || ";&|()<>`'\"=".contains(it));
        for word in words.filter(|it| !it.is_empty()) {
            if seen.len() > MOST_WORDS || !seen.insert((folder.clone(), word.to_owned())) {
                continue;
            }
            let path = shellexpand::env(word).map_or(word.into(), |it| PathBuf::from(&*it));
            let places = [Some(fs::resolve(&path, &folder)), which::which(word).ok()];
            for script in places.iter().flatten().filter_map(|it| read_script(it)) {
                pending.extend(script.to_str().ok().map(|text| (folder.clone(), text.to_owned())));
                scripts.push(script);
            }
        }
    }
    scripts
}

fn read_script(path: &Path) -> Option<Vec<u8>> {
    path.metadata().ok().filter(|it| it.is_file() && it.len() <= LONGEST_SCRIPT)?;
    std::fs::read(path).ok()
}

/// The settings and the documentation name the variables for other reasons.
fn may_be_run(path: &RepoPath) -> bool {
    path.as_path() != Path::new(config::FILE) && !path.as_bytes().ends_with(b".md")
}
