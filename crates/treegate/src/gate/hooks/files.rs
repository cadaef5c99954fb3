//! The files that make up the user's hooks, so that a step cannot change what judges it.
//!
//! The hooks' folder and the settings of their tools are always the user's. Other files only seem
//! to be part of a hook, such as a script that it names, and may really be what it is to check. If a
//! step changes one of those, the hook has to pass with either version.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use bstr::ByteSlice;
use serde_json::{Map, Value};

use crate::error::Result;
use crate::git::{Entry, Hooks, HooksFolder, Mode, Repo};
use crate::history::Target;
use crate::ids::TreeId;
use crate::path::RepoPath;
use crate::site::Site;
use crate::worktree::WorktreeExtras;

/// How the names of the files and folders with the settings of hook tools begin.
const SETTINGS: [&str; 17] = [
    ".commitlintrc",
    ".gitleaks",
    ".gitlint",
    ".husky",
    ".lefthook",
    ".lintstagedrc",
    ".overcommit",
    ".pre-commit-config",
    ".secretlintrc",
    ".talismanrc",
    "commitlint.config",
    "lefthook-local.",
    "lefthook.json",
    "lefthook.toml",
    "lefthook.y",
    "lint-staged.config",
    "prek.toml",
];

/// The folder in which a hook finds the step's versions of its own files.
const COPIES: &str = "hook-files-of-the-step";

/// How many of the latest landings are searched for edits that are not the user's own.
const MAX_LANDINGS: u32 = 200;

/// The ignored folders in which a project has the programs that its hooks start.
const TOOLS: [&str; 3] = ["node_modules", ".venv", "venv"];

/// The words after which a file is run or obeyed, and not checked.
const STARTERS: [&str; 15] = [
    ".", "--config", "-c", "-f", "bash", "entry:", "exec", "node", "perl", "python", "python3",
    "ruby", "run:", "sh", "source",
];

/// The keys of `package.json` that say what a hook does.
const PACKAGE_KEYS: [&str; 5] =
    ["commitlint", "husky", "lint-staged", "scripts", "simple-git-hooks"];

/// The programs that read `package.json`.
const NODE_TOOLS: [&str; 8] =
    ["bun", "commitlint", "husky", "lint-staged", "npm", "npx", "pnpm", "yarn"];

pub(super) struct HookFiles {
    /// The checkout's files, as the user has them.
    users: TreeId,
    /// The files and folders in the checkout that are hooks.
    hooks: Vec<RepoPath>,
    /// The files that those seem to run.
    named: BTreeSet<RepoPath>,
    /// The patterns, such as `checks/*`, by which those name scripts.
    patterns: Vec<glob::Pattern>,
    reads_package: bool,
    /// The checkout's ignored files and folders that the hooks need.
    pub borrowed: Vec<RepoPath>,
    /// The hooks that are not in the checkout.
    pub outside: Vec<PathBuf>,
}

impl HookFiles {
    pub fn of(site: &Site, hooks: &Hooks, extras: &WorktreeExtras) -> Result<Self> {
        let repo = &site.repo;
        let users = without_steps_edits(site, extras.files.as_ref())?;
        let mut inside = Vec::new();
        let mut outside = Vec::new();
        match &hooks.folder {
            HooksFolder::InCheckout(path) if !path.is_root() => inside.push(path.clone()),
            HooksFolder::Elsewhere(path) => outside.push(path.clone()),
            HooksFolder::InCheckout(_) | HooksFolder::InGitDir(_) => {}
        }
        for (_, file) in hooks.files.iter().filter(|(_, file)| !file.starts_with(&repo.common_dir))
        {
            match file.strip_prefix(&repo.work_tree) {
                Ok(path) => inside.push(RepoPath::from_path(path)),
                Err(_) => outside.push(file.clone()),
            }
        }
        let is_needed = |path: &&RepoPath| {
            TOOLS.iter().any(|name| path.name() == name.as_bytes())
                || is_setting(path)
                || inside.iter().any(|it| it.is_within(path) || path.is_within(it))
        };
        let borrowed =
            extras.ignored.iter().filter(is_needed).filter(|it| !it.as_bytes().contains(&b'\n'));
        let borrowed = borrowed.cloned().collect();
        let mut own = Self {
            users,
            hooks: inside,
            named: BTreeSet::new(),
            patterns: Vec::new(),
            reads_package: false,
            borrowed,
            outside,
        };
        own.find_named(repo, hooks).map(|()| own)
    }

    /// The trees on which a hook has to pass for the commit from `parent` to `tree`. The last differs least from that.
    pub fn trees_to_try(&self, repo: &Repo, parent: &TreeId, tree: &TreeId) -> Result<Vec<TreeId>> {
        let is_own = |path: &RepoPath| {
            is_setting(path) || self.hooks.iter().chain(&self.borrowed).any(|it| path.is_within(it))
        };
        let differences = repo.diff(Some(tree), &self.users)?.into_iter();
        let mut always: BTreeMap<_, _> =
            differences.filter(|it| is_own(&it.path)).map(|it| (it.path, it.new)).collect();
        let mut doubtful = BTreeMap::new();
        for file in repo.diff(Some(parent), tree)? {
            let is_script = || file.old.as_ref().is_some_and(|it| is_script(&file.path, it));
            let is_matched =
                self.patterns.iter().any(|it| it.matches_path(file.path.as_path())) && is_script();
            if always.contains_key(&file.path) {
                // The step's version is to be checked too, and needs a name of its own for that.
                always.extend(file.new.map(|entry| (copy_of(&file.path), Some(entry))));
            } else if self.named.contains(&file.path) && file.old.is_some() || is_matched {
                doubtful.insert(file.path, file.old);
            } else if file.path.is_attributes() {
                // They can hide a file from `git diff`. Git would take a missing one from the index.
                let empty = Entry { mode: Mode::File, id: repo.store_empty_blob()? };
                doubtful.insert(file.path, file.old.or(Some(empty)));
            } else if self.reads_package && file.path.name() == b"package.json" {
                let mixed = with_users_keys(repo, file.new.as_ref(), file.old.as_ref())?;
                doubtful.extend(mixed.map(|entry| (file.path, Some(entry))));
            }
        }
        let with = |tree, files: &BTreeMap<RepoPath, Option<Entry>>| {
            repo.edit(tree, files.iter().map(|(path, entry)| (path, entry.as_ref())))
        };
        let least = with(tree, &always)?;
        let mut trees = vec![with(&least, &doubtful)?, least.clone()];
        trees.dedup();
        Ok(trees)
    }

    /// Reads the hooks, their settings, and in turn the scripts that they name.
    fn find_named(&mut self, repo: &Repo, hooks: &Hooks) -> Result<()> {
        let root = RepoPath::default();
        let files = hooks.files.iter().filter_map(|(_, file)| std::fs::read(file).ok());
        let commands = hooks.commands.iter().map(|(_, command)| command.clone());
        let mut pending: Vec<_> = files.chain(commands).map(|text| (root.clone(), text)).collect();
        for (name, entry) in repo.children(&self.users)? {
            let path = RepoPath::new(name);
            let is_hooks = is_setting(&path)
                || path.as_bytes() == b".config"
                || self.hooks.iter().any(|it| it.is_within(&path));
            if is_hooks && entry.mode == Mode::Tree {
                for file in repo.diff(None, &TreeId(entry.id))? {
                    let inner = path.join(file.path.as_bytes());
                    if is_setting(&inner) || self.hooks.iter().any(|it| inner.is_within(it)) {
                        pending.push((inner.parent(), repo.text_of(file.new.as_ref())?));
                    }
                }
            } else if is_hooks {
                pending.push((root.clone(), repo.text_of(Some(&entry))?));
            }
        }
        let package =
            repo.entries(&self.users, [&RepoPath::new("package.json")])?.into_values().next();
        let package: Value =
            serde_json::from_slice(&repo.text_of(package.as_ref())?).unwrap_or_default();
        pending.push((root, package["lint-staged"].to_string().into_bytes()));
        while let Some((folder, text)) = pending.pop() {
            let text = text.to_str_lossy().replace(['"', '\''], "");
            let words = text.split(|it: char| it.is_whitespace() || ";&|`=[],{}".contains(it));
            let mut before = "";
            for word in words.filter(|it| !it.is_empty()) {
                let word = word.trim_matches(['(', ')']);
                self.reads_package |= NODE_TOOLS.contains(&word);
                self.named.extend((word == "make").then(|| RepoPath::new("Makefile")));
                for (path, entry) in repo.entries(&self.users, &paths_meant_by(word, &folder))? {
                    let is_run = is_script(&path, &entry)
                        || STARTERS.contains(&before)
                        || word.contains(")/");
                    if is_run && self.named.insert(path.clone()) {
                        pending.push((path.parent(), repo.text_of(Some(&entry))?));
                    }
                }
                let is_pattern = word.contains('*') && word.contains('/') && !word.starts_with('*');
                let patterns =
                    is_pattern.then(|| paths_meant_by(word, &folder)).into_iter().flatten();
                self.patterns.extend(
                    patterns
                        .filter(|it| !it.as_bytes().starts_with(b"*"))
                        .flat_map(|it| glob::Pattern::new(&it.to_string())),
                );
                // An option may stand between a program and its script.
                if !word.starts_with('-') || STARTERS.contains(&word) {
                    before = word;
                }
            }
        }
        Ok(())
    }
}

/// The checkout's `files`, less what steps have changed or deleted there that is not committed yet.
fn without_steps_edits(site: &Site, files: Option<&TreeId>) -> Result<TreeId> {
    let repo = &site.repo;
    let head = site.repo.tree_of(&site.repo.head()?.commit)?;
    let Some(files) = files else { return Ok(head) };
    let mut edited: BTreeMap<_, _> =
        repo.diff(Some(&head), files)?.into_iter().map(|it| (it.path, it.new)).collect();
    let is_clean = edited.is_empty();
    for landing in site.history.latest_landings(if is_clean { 0 } else { MAX_LANDINGS })? {
        // An old landing's files may have been pruned.
        if landing.target == Target::Files
            && landing.worktree == site.worktree_name()
            && let (Ok(before), Ok(after)) =
                (repo.tree_of(&landing.before), repo.tree_of(&landing.after))
        {
            for file in repo.diff(Some(&before), &after)?.into_iter().filter(|it| it.old.is_some())
            {
                if let Some(entry) = edited.get_mut(&file.path).filter(|it| **it == file.new) {
                    *entry = file.old;
                }
            }
        }
    }
    repo.edit(files, edited.iter().map(|(path, entry)| (path, entry.as_ref())))
}

/// Where a hook finds the step's version of one of its own files.
fn copy_of(path: &RepoPath) -> RepoPath {
    RepoPath::new(COPIES).join([&path.as_bytes().replace("/", "-")[..], b".txt"].concat())
}

fn is_setting(path: &RepoPath) -> bool {
    path.components().any(|name| SETTINGS.iter().any(|start| name.starts_with(start.as_bytes())))
}

fn is_script(path: &RepoPath, entry: &Entry) -> bool {
    entry.mode == Mode::Executable
        || [".bash", ".sh"].iter().any(|it| path.as_bytes().ends_with(it.as_bytes()))
}

/// A word such as `$(dirname $0)/../tools/check` may mean any of its endings, from the root or from the script's `folder`.
fn paths_meant_by(word: &str, folder: &RepoPath) -> BTreeSet<RepoPath> {
    let endings = word.match_indices('/').map(|(index, _)| &word[index + 1..]).chain([word]);
    endings.flat_map(|it| [RepoPath::new(it), folder.join(it)]).filter(RepoPath::is_safe).collect()
}

/// The step's `package.json` with what the user's says of hooks, unless they agree on that.
fn with_users_keys(
    repo: &Repo,
    steps: Option<&Entry>,
    users: Option<&Entry>,
) -> Result<Option<Entry>> {
    let read = |file| {
        repo.text_of(file).map(|text| serde_json::from_slice::<Map<String, Value>>(&text).ok())
    };
    let (Some(mut mixed), Some(of_user)) = (read(steps)?, read(users)?) else {
        return Ok(users.cloned());
    };
    if PACKAGE_KEYS.iter().all(|key| mixed.get(*key) == of_user.get(*key)) {
        return Ok(None);
    }
    mixed.retain(|key, _| !PACKAGE_KEYS.contains(&key.as_str()));
    mixed.extend(of_user.into_iter().filter(|(key, _)| PACKAGE_KEYS.contains(&key.as_str())));
    let id = repo.store_blob(format!("{:#}\n", Value::Object(mixed)).as_bytes())?;
    Ok(Some(Entry { mode: Mode::File, id }))
}
