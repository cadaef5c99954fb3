//! All that leaves the machine for a group of remote gates, as one action.
//!
//! The action's root holds the candidate in one folder and the script in another. Some clusters make
//! that root the `/` of the command, with the machine's programs mounted in it, so it also has the
//! mount points and links for those. Other clusters take no notice of them.

use std::ffi::OsString;
use std::rc::Rc;
use std::time::Duration;

use super::Remote;
use super::lessons::Lessons;
use super::script::{Command, Script};
use crate::config::{Gate, GitView};
use crate::error::Result;
use crate::fs;
use crate::gate::Subject;
use crate::gate::test_results::junit_patterns;
use crate::git::{Mode, Repo};
use crate::ids::{CommitId, RunId};
use crate::path::RepoPath;
use crate::remote::{Action, Entries, Folder, Node, Session};

/// `driver.sh` knows these by name.
const CHECKOUT: &str = "treegate-checkout";
const ORIGINAL: &str = "treegate-original";
const OUTPUTS: &str = "outputs";

const SETUP_TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub(super) struct Shipment {
    /// `setup` is the first, if it runs.
    pub commands: Vec<Command>,
    /// The files that gates must leave as they are.
    pub candidate: Rc<Folder>,
    /// The results begin with it, which shows that they are this action's.
    pub key: String,
}

impl Remote<'_> {
    pub(super) fn action(
        &self,
        gates: &[&Gate],
        lessons: &Lessons,
        session: &Session<'_>,
    ) -> Result<(Action, Shipment)> {
        let repo = &self.site.repo;
        let has_git = lessons.uses_git || gates.iter().copied().any(uses_git);
        let whole = repo.tree_of(&self.subject.candidate)?;
        // Git would take what a sparse checkout leaves out for deleted.
        let tree = if has_git { whole } else { self.preparation.visible(repo, &whole)? };
        let candidate = session.tracked.folder_of(repo, &tree)?;
        let mut more = self.named_files(gates, session)?;
        let submodules = has_git.then(|| self.add_repositories(&mut more, session)).transpose()?;
        let more = more.iter().map(|(path, node)| (path.as_bytes(), node.clone()));
        let checkout = session.tracked.with(&candidate, more.collect())?;

        let may_be_cached = gates.iter().all(|gate| gate.cache) && !self.is_cold;
        let commands = self.commands(gates, may_be_cached, has_git)?;
        // The cluster stores the same files only once, so the second copy costs no upload.
        let original = commands.iter().any(|it| it.is_undone).then_some((ORIGINAL, &candidate));
        let copies: Vec<_> = original.into_iter().chain([(CHECKOUT, &checkout)]).collect();
        let repairs: Vec<_> = copies.iter().map(|(name, it)| (*name, &it.repairs[..])).collect();
        let untracked = &self.untracked_folders(gates, &candidate, session)?;
        let script = Script {
            commands: &commands,
            repairs: &repairs,
            submodules: submodules.as_deref(),
            untracked,
        };
        let own = [("run.sh", script.text()), ("changed", self.subject.changed_paths(repo)?)];
        let own = own.map(|(name, bytes)| (name.into(), Node::of_bytes(bytes)));
        let mut root = Entries::from([("treegate".into(), Node::Folder(Folder::of(own.into())))]);
        root.extend(copies.iter().map(|&(name, it)| (name.into(), Node::Folder(it.clone()))));
        root.extend(["etc", "opt", "tmp", "usr"].map(|name| (name.into(), Node::empty_folder())));
        let link = |name: &str| (name.into(), Node::Link(RepoPath::new("usr").join(name)));
        root.extend(["bin", "lib", "lib64", "sbin"].map(link));
        let root = Folder::of(root);

        let key = root.digest.hex();
        let argv = ["/bin/sh", "treegate/run.sh", &key].map(String::from).into();
        let action = Action {
            argv,
            root,
            outputs: OUTPUTS,
            timeout: script.timeout(),
            omits_timeout: false,
            may_be_cached,
        };
        Ok((action, Shipment { commands, candidate, key }))
    }

    /// The `setup` command, if it runs on the cluster.
    pub(super) fn setup(&self) -> Option<Gate> {
        let setup = self.preparation.extras.settings.setup.clone();
        let setup = setup.filter(|_| self.cluster.settings.setup);
        setup.map(|run| Gate::of("setup".into(), run).timeout(SETUP_TIMEOUT))
    }

    fn commands(
        &self,
        gates: &[&Gate],
        may_be_cached: bool,
        has_git: bool,
    ) -> Result<Vec<Command>> {
        let plan = self.plan;
        let Subject { base, candidate } = self.subject;
        let setup = self.setup();
        let checkout = &self.site.repo.work_tree;
        let first = usize::from(setup.is_some());
        let tree = self.site.repo.tree_of(candidate)?;
        let all: Vec<_> = setup.iter().chain(gates.iter().copied()).collect();
        let command = |(number, gate): (usize, &&Gate)| {
            let of_run = plan
                .variables_for(gate)
                .cloned()
                .chain([("TREEGATE_BASE".into(), base.to_string())]);
            // It differs from clone to clone, so a pass could never be shared if every gate got it.
            let of_run =
                of_run.filter(|(name, _)| name != "TREEGATE_BASE" || !may_be_cached || has_git);
            let text = |(name, value): (String, String)| (name, OsString::from(value));
            let passed =
                gate.pass_env.iter().filter_map(|it| Some((it.clone(), std::env::var_os(it)?)));
            let is_setup = number < first;
            let blocks =
                |earlier: &usize| *earlier < first || plan.is_stopped_by(gate, all[*earlier]);
            let goes_on = |later: &&Gate| is_setup || !plan.is_stopped_by(later, gate);
            Command {
                gate: Gate::clone(gate),
                program: if is_setup {
                    gate.run.clone()
                } else {
                    gate.watched(plan.asking, checkout)
                },
                junit: junit_patterns(gate, checkout),
                variables: of_run
                    .map(text)
                    .chain(passed)
                    .chain(gate.env.clone().into_iter().map(text))
                    .collect(),
                is_setup,
                is_undone: all[number + 1..].iter().any(goes_on),
                blockers: (0..number).filter(blocks).collect(),
                git: has_git.then(|| {
                    (
                        tree.clone(),
                        if gate.view == GitView::Staged { base } else { candidate }.clone(),
                    )
                }),
            }
        };
        Ok(all.iter().enumerate().map(command).collect())
    }

    /// The checkout's ignored files that the gates name in `send`.
    fn named_files(&self, gates: &[&Gate], session: &Session<'_>) -> Result<Vec<(RepoPath, Node)>> {
        let repo = &self.site.repo;
        let list = session.scratch.join("send");
        let mut files = Vec::new();
        for gate in gates.iter().filter(|gate| !gate.send.is_empty()) {
            fs::replace(&list, gate.send.lines().collect::<Vec<_>>().join("\n").as_bytes())?;
            for path in repo.ignored(&repo.work_tree, &repo.untracked_matching(&list)?)? {
                self.preparation.cancel.check()?;
                files.extend(
                    Node::on_disk(&repo.work_tree.join(path.as_path()))?.map(|it| (path, it)),
                );
            }
        }
        Ok(files)
    }

    /// Adds a `.git` to the `files`, and one for each submodule. Returns the paths of those.
    fn add_repositories(
        &self,
        files: &mut Vec<(RepoPath, Node)>,
        session: &Session<'_>,
    ) -> Result<Vec<RepoPath>> {
        let Subject { base, candidate } = self.subject;
        let commits = [base, candidate, &self.preparation.own.head].map(Clone::clone);
        let mut pending = vec![(RepoPath::default(), self.site.repo.clone(), commits)];
        let mut submodules = Vec::new();
        while let Some((root, repo, [base, candidate, lasting])) = pending.pop() {
            let git_dir = session.scratch.join(RunId::random().as_str());
            let inside = root.join(".git");
            repo.write_shallow([&base, &candidate], &repo.tree_of(&lasting)?, &git_dir)?;
            files.push((inside.join("refs"), Node::empty_folder()));
            for file in [fs::list(&git_dir), fs::list(&git_dir.join("objects/pack"))].concat() {
                let path = RepoPath::from_path(file.strip_prefix(&git_dir).unwrap_or(&file));
                files
                    .extend(Node::on_disk(&file)?.map(|node| (inside.join(path.as_bytes()), node)));
            }
            for file in repo.diff(None, &repo.tree_of(&candidate)?)? {
                if let Some(entry) = file.new.filter(|it| it.mode == Mode::Submodule)
                    && let Some(inner) = Repo::at(&repo.work_tree.join(file.path.as_path()))
                    && let commit = CommitId(entry.id)
                    && inner.tree_of(&commit).is_ok()
                {
                    submodules.push(root.join(file.path.as_bytes()));
                    pending.push((
                        root.join(file.path.as_bytes()),
                        inner,
                        [(); 3].map(|()| commit.clone()),
                    ));
                }
            }
        }
        Ok(submodules)
    }

    /// The places of the `keep` folders where the gates start. Builds write much there.
    fn untracked_folders(
        &self,
        gates: &[&Gate],
        candidate: &Rc<Folder>,
        session: &Session<'_>,
    ) -> Result<Vec<RepoPath>> {
        let keep = self.preparation.extras.settings.keep.iter().map(String::as_str).chain([".git"]);
        let starts = gates.iter().map(|gate| gate.dir.as_path()).chain(["".as_ref()]);
        let paths = starts.flat_map(|start| keep.clone().map(|name| start.join(name)));
        // `find` would take some characters for a pattern, which might match a folder of the candidate's.
        let paths = paths.map(|it| RepoPath::from_path(&it)).filter(|it| {
            it.components().all(|name| !matches!(name, b"" | b"." | b".."))
                && !it.as_bytes().iter().any(|byte| b"*?[\\".contains(byte))
        });
        let mut untracked = Vec::new();
        for path in paths.collect::<std::collections::BTreeSet<_>>() {
            untracked.extend(session.tracked.find(candidate, &path)?.is_none().then_some(path));
        }
        Ok(untracked)
    }
}

/// Whether `gate` plainly needs a repository. That costs a pack of the whole tree, so it is not the rule.
fn uses_git(gate: &Gate) -> bool {
    let line = gate.run.text();
    let mut words = line.split(|it: char| !it.is_alphanumeric() && !"_.-".contains(it));
    gate.view == GitView::Staged
        || gate.asks_for("TREEGATE_BASE")
        || words.any(|word| word == "git")
        || gate.send.lines().any(|it| it.trim_matches('/') == ".git")
}
