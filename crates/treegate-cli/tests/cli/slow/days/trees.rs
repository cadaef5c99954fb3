//! The trees that runs are judged on, worked out with git alone.

use crate::fixture::Project;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tree(String);

impl std::fmt::Display for Tree {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// What a run did to the files that it started from.
#[derive(Clone)]
pub struct Patch {
    pub before: Tree,
    pub after: Tree,
}

impl Patch {
    pub fn reversed(self) -> Self {
        Self { before: self.after, after: self.before }
    }
}

impl Tree {
    /// The user's files, committed or not.
    pub fn of_checkout(p: &Project) -> Self {
        Self(p.sh("export GIT_INDEX_FILE=$TMP/index; rm -f $TMP/index; git add -A; git write-tree"))
    }

    /// The work that the store keeps under `name`. Its objects are copied to the user's repository.
    pub fn of_work(p: &Project, name: &str) -> Self {
        let tree = p.sh(&format!("git store rev-parse '{name}^{{tree}}'"));
        p.sh(&format!(
            "echo {tree} | git store pack-objects -q --revs --stdout | git unpack-objects -q"
        ));
        Self(tree)
    }

    pub fn paths(&self, p: &Project) -> Vec<String> {
        p.sh(&format!("git ls-tree -r --name-only {self}")).lines().map(Into::into).collect()
    }

    /// A script that checks the tree out in a new clone, and enters that.
    pub fn clone_script(&self, folder: &str) -> String {
        format!(
            "git clone -q --shared --no-checkout --template= $REPO {folder}; cd {folder}
            git read-tree -u --reset {self}"
        )
    }

    /// What a worker's script makes of this tree.
    pub fn after(&self, p: &Project, script: &str) -> Self {
        let clone = self.clone_script("$TMP/scratch");
        Self(p.sh(&format!(
            "rm -rf $TMP/scratch; {clone}; {script}
            export GIT_OBJECT_DIRECTORY=$REPO/.git/objects; git add -A; git write-tree"
        )))
    }

    /// This tree with the patch merged in, unless they conflict.
    pub fn with(&self, p: &Project, patch: &Patch) -> Option<Self> {
        let Patch { before, after } = patch;
        let merged = p.sh(&format!(
            "base=$(git commit-tree -m base {before})
            ours=$(git commit-tree -m ours -p $base {self})
            theirs=$(git commit-tree -m theirs -p $base {after})
            if tree=$(git merge-tree --write-tree $ours $theirs); then echo $tree; fi"
        ));
        (!merged.is_empty()).then_some(Self(merged))
    }
}
