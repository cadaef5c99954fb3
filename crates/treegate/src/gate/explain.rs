//! The hint of a failed gate: how its slot or its sandbox differs from the checkout, where that
//! may be the cause.

use super::Judge;
use crate::config::Gate;
use crate::error::listed;
use crate::path::RepoPath;
use crate::pool::{Lease, Ran};
use crate::process::Log;
use crate::sandbox::{self, Failed};

impl Judge<'_> {
    pub(super) fn explain(
        &self,
        gate: &Gate,
        ran: &Ran,
        log: &Log<'_>,
        lease: &Lease,
    ) -> Option<String> {
        let output = &[log.failure_excerpt().ok()?, log.ends(8 << 10).ok()?].join("\n");
        let absent = &self.preparation.extras.absent_submodules;
        let about_submodules = (!absent.is_empty()).then(|| {
            let paths: Vec<_> = absent.iter().map(RepoPath::to_path_buf).collect();
            format!(
                "these submodules are not initialised in your checkout, so gates find them empty{}. \
                 To get them: git submodule update --init --recursive",
                listed(&paths)
            )
        });
        let (sandbox, environment) = (self.sandbox, &ran.environment);
        let hint = self.ignored_file(output, lease).or_else(|| {
            sandbox::hint(&Failed { output, sandbox, network: gate.network, environment })
        });
        let hints: Vec<_> = hint.into_iter().chain(about_submodules).collect();
        (!hints.is_empty()).then(|| hints.join("\n"))
    }

    /// If the output says that something is missing which the checkout has and git ignores.
    fn ignored_file(&self, output: &str, lease: &Lease) -> Option<String> {
        let root = format!("{}/", self.site.repo.work_tree.display());
        let complains = |line: &&str| {
            let signs = [
                "no such file",
                "not found",
                "cannot find",
                "cannot open",
                "enoent",
                "does not exist",
            ];
            signs.iter().any(|sign| line.to_lowercase().contains(sign))
        };
        let words =
            output.lines().filter(complains).flat_map(|it| it.split([' ', '\'', '"', '`', ':']));
        let named: Vec<_> = words
            .map(|it| RepoPath::new(it.trim_start_matches(&root).trim_start_matches("./")))
            .collect();
        let is_missed = |path: &&RepoPath| {
            let exists = |it: &RepoPath| self.site.repo.work_tree.join(it.as_path()).exists();
            named.iter().any(|it| it.is_within(path) && exists(it))
                && lease.mirror.find(path).is_none()
        };
        let path = self.preparation.extras.ignored.iter().find(is_missed)?;
        Some(format!(
            "your checkout has {path}, but git ignores it, so gates do not. Have `setup` under [worktrees] \
             make it, or name it in .worktreeinclude to have it copied"
        ))
    }
}
