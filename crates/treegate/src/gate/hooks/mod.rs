//! Running the repository's commit hooks as git would, but in a gate's slot and sandbox.

mod files;

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Instant;

use bstr::ByteSlice;
use files::HookFiles;

use super::command::{run_command, verdict};
use super::local::ready_slot;
use super::{Judge, Subject};
use crate::config::{Backend, Gate};
use crate::error::{Error, Result};
use crate::event::EventKind;
use crate::fs::{self, CopyRules, Dir};
use crate::git::{Author, Head, Hook, Hooks, HooksFolder, lent_file};
use crate::ids::{CommitId, ObjectId, TreeId};
use crate::path::RepoPath;
use crate::plan;
use crate::pool::{Lease, Services, Start};
use crate::report::GateReport;

/// The variables with which people switch off some of their hooks.
const SWITCHES: [&str; 4] = ["HUSKY", "LEFTHOOK", "LEFTHOOK_EXCLUDE", "SKIP"];

const MESSAGE_HINT: &str = "`-m MESSAGE` gives the commit another message";
const HINT: &str = "this is a commit hook of the repository, run in the gates' sandbox, without the network. `--no-verify` skips the hooks";

/// A commit that is about to be made.
#[derive(Clone)]
pub(crate) struct Draft {
    pub kind: CommitKind,
    pub parent: Head,
    pub tree: TreeId,
    pub message: String,
}

#[derive(Clone, PartialEq)]
pub(crate) enum CommitKind {
    Plain,
    Squash,
    /// With its second parent.
    Merge(CommitId),
}

/// One start of one hook.
struct Call<'a> {
    hooks: &'a Hooks,
    hook: Hook,
    draft: &'a Draft,
    /// The files that it finds, which are the draft's with the user's version of its own.
    shown: &'a TreeId,
    /// The checkout's ignored files and folders that it finds too.
    borrowed: &'a [RepoPath],
}

/// Returns the `draft` as the hooks have left it, or the report of the one that has refused it.
pub(crate) fn run_hooks(
    judge: Judge<'_>,
    hooks: &Hooks,
    mut draft: Draft,
) -> Result<Result<Draft, GateReport>> {
    let repo = &judge.site.repo;
    let own = HookFiles::of(judge.site, hooks, judge.preparation.extras)?;
    let mut settings = judge.preparation.settings.clone();
    settings.readable.extend(own.borrowed.iter().map(RepoPath::to_path_buf));
    settings.readable.extend(own.outside.iter().cloned());
    let scripts = hooks.files.iter().filter_map(|(_, file)| std::fs::read_to_string(file).ok());
    settings.hook_scripts = scripts.collect();
    let usual = judge.preparation.settings;
    let mut judge: Judge<'_> = judge;

    let first = if matches!(draft.kind, CommitKind::Merge(_)) {
        Hook::PreMergeCommit
    } else {
        Hook::PreCommit
    };
    for hook in
        [first, Hook::PrepareCommitMsg, Hook::CommitMsg].into_iter().filter(|it| hooks.has(*it))
    {
        let before = draft.clone();
        for shown in &own.trees_to_try(repo, &repo.tree_of(&before.parent.commit)?, &before.tree)? {
            let call = Call { hooks, hook, draft: &before, shown, borrowed: &own.borrowed };
            // `setup` must find none of the checkout's folders in the place of those that it makes.
            judge.preparation.settings = usual;
            let (mut lease, _) = ready_slot(&judge, &call.subject(&judge)?, Start::default())?;
            judge.preparation.settings = &settings;
            match run_hook(&judge, &call, &mut lease)? {
                Ok(after) => draft = after,
                Err(report) => return Ok(Err(report)),
            }
        }
    }
    Ok(Ok(draft))
}

fn run_hook(
    judge: &Judge<'_>,
    call: &Call<'_>,
    lease: &mut Lease,
) -> Result<Result<Draft, GateReport>> {
    let repo = &judge.site.repo;
    let events = judge.preparation.events;
    let draft = call.draft;
    let gate = call.gate();
    let started = Instant::now();
    write_inputs(judge, call, &lease.tmp().join(".hook"))?;
    events.emit(EventKind::GateStarted { name: gate.name.clone() });
    let variables = judge.preparation.variables.to_vec();
    // A hook on the files may run the tests. It cannot be told to do without services, so none is no error.
    let sandbox = judge.sandbox()?;
    let services = match call.hook {
        Hook::PreCommit | Hook::PreMergeCommit if sandbox.is(Backend::Bubblewrap) => {
            Services::of(&gate, &Services::default(), (lease, sandbox), &judge.preparation)?
        }
        _ => Services::default(),
    };
    let (ran, log) = run_command(
        judge,
        (&gate, &gate.run),
        &gate.name,
        variables,
        &call.subject(judge)?,
        (lease, &services),
    )?;
    let (status, reason) = verdict(&gate, &ran.exit, &[]);
    let about_message = (call.hook == Hook::CommitMsg).then_some(MESSAGE_HINT);
    let hints = [HINT].into_iter().chain(about_message);
    let report = GateReport {
        status,
        output: if reason.is_some() { log.failure_excerpt()? } else { log.excerpt()? },
        hint: reason.as_ref().map(|_| hints.collect::<Vec<_>>().join("\n")),
        reason,
        log: Some(log.path().to_string_lossy().into_owned()),
        duration_ms: started.elapsed().as_millis() as u64,
        sandbox: Some(judge.sandbox()?.name()),
        ..plan::skipped(&gate, None)
    };
    events.emit(EventKind::GateFinished { gate: report.clone() });
    if report.failed() {
        return Ok(Err(report));
    }

    let mut after = draft.clone();
    let broken = |what| {
        Error::refused(format!("the {} has left no {what}; `--no-verify` skips it", gate.name))
    };
    if matches!(call.hook, Hook::PrepareCommitMsg | Hook::CommitMsg) {
        let message = lent_file(lease.path(), call.message_file()).unwrap_or_default();
        after.message = message.trim().to_str_lossy().into_owned();
        if after.message.is_empty() {
            return Err(broken("commit message"));
        }
    } else if let Some(result) =
        lent_file(lease.path(), "HOOK_RESULT").filter(|_| call.hook == Hook::PreCommit)
    {
        // As with git, what the hook has staged is part of the commit.
        let commit =
            ObjectId::parse(result.trim_ascii()).map(CommitId).ok_or_else(|| broken("index"))?;
        if !repo.take_back(lease.path(), &commit, &draft.parent.commit)? {
            return Err(broken("index that can be read"));
        }
        let staged = repo
            .diff(Some(&judge.preparation.visible(repo, &draft.tree)?), &repo.tree_of(&commit)?)?;
        let replaced = repo.diff(Some(&draft.tree), call.shown)?;
        let is_steps = |path: &RepoPath| replaced.iter().all(|it| it.path != *path);
        let staged = staged.iter().filter(|it| is_steps(&it.path));
        after.tree = repo.edit(&draft.tree, staged.map(|it| (&it.path, it.new.as_ref())))?;
    }
    Ok(Ok(after))
}

/// The files that `run.sh` reads.
fn write_inputs(judge: &Judge<'_>, call: &Call<'_>, folder: &Path) -> Result<()> {
    let repo = &judge.site.repo;
    let draft = call.draft;
    fs::own_dir(folder)?;
    let hooks_path: &[u8] = match &call.hooks.folder {
        HooksFolder::InGitDir(path) => {
            let rules = CopyRules::exact(judge.preparation.cancel);
            let copy = folder.join("git-dir");
            fs::remove_all(&copy).and_then(|()| fs::own_dir(&copy))?;
            if repo.common_dir.join(path.as_path()).is_dir() {
                Dir::open(&copy)?.descend_creating(&path.parent())?;
                fs::copy_tree(&repo.common_dir, &copy, path, &rules)?;
            }
            fs::replace(&folder.join("in-git-dir"), path.as_bytes())?;
            b".git/hooks"
        }
        HooksFolder::InCheckout(path) if path.is_root() => b".",
        HooksFolder::InCheckout(path) => path.as_bytes(),
        HooksFolder::Elsewhere(path) => path.as_os_str().as_bytes(),
    };
    let merged = if let CommitKind::Merge(other) = &draft.kind {
        format!("{other}\n")
    } else {
        String::new()
    };
    let borrowed: Vec<_> =
        call.borrowed.iter().flat_map(|it| [it.as_bytes(), b"\n"].concat()).collect();
    let message = format!("{}\n", draft.message.trim_end());
    // A hook that is in the folder must be found. One in the settings needs a git that knows of those.
    let options = if call.hooks.has_file(call.hook) { "" } else { "--ignore-missing" };
    for (name, content) in [
        ("borrowed", &borrowed[..]),
        ("branch", draft.parent.branch.as_ref().map_or("", |it| it.as_str()).as_bytes()),
        ("checkout", repo.work_tree.as_os_str().as_bytes()),
        ("folder", hooks_path),
        ("merged", merged.as_bytes()),
        ("message", message.as_bytes()),
        ("options", options.as_bytes()),
    ] {
        fs::replace(&folder.join(name), content)?;
    }
    Ok(())
}

impl Call<'_> {
    fn subject(&self, judge: &Judge<'_>) -> Result<Subject> {
        let base = self.draft.parent.commit.clone();
        let parents = std::slice::from_ref(&base);
        let candidate =
            judge.site.repo.commit(self.shown, parents, "treegate: candidate", Author::Treegate)?;
        Ok(Subject { candidate, base })
    }

    fn message_file(&self) -> &'static str {
        if matches!(self.draft.kind, CommitKind::Merge(_)) { "MERGE_MSG" } else { "COMMIT_EDITMSG" }
    }

    /// The hook runs as this gate would.
    fn gate(&self) -> Gate {
        let name = self.hook.to_string();
        let file = format!(".git/{}", self.message_file());
        let source = match self.draft.kind {
            CommitKind::Plain => "message",
            CommitKind::Squash => "squash",
            CommitKind::Merge(_) => "merge",
        };
        let arguments: &[&str] = match self.hook {
            Hook::PreCommit | Hook::PreMergeCommit => &[],
            Hook::PrepareCommitMsg => &[&file, source],
            Hook::CommitMsg => &[&file],
        };
        let start = ["/bin/sh", "-c", include_str!("run.sh"), "/bin/sh", &name, &file];
        let gate = Gate::command(format!("{name} hook"), start.iter().chain(arguments).copied());
        SWITCHES.into_iter().fold(gate.staged(true), Gate::pass_env)
    }
}
