//! The secrets that a run's commands are given, and whether its change adds one.

use std::collections::BTreeSet;

use bstr::ByteSlice;

use super::frozen::Frozen;
use crate::agent::Agent;
use crate::candidate::Part;
use crate::config::{Config, INCLUDE_FILE};
use crate::error::{Error, Result};
use crate::exec::{Environment, ToolSettings};
use crate::git::{Difference, Entry, Repo};
use crate::history::ChangeKind;
use crate::ids::CommitId;
use crate::plan::Gating;
use crate::request::{Leak, Request};
use crate::secret::{self, Secret};

/// All but those of the included files, which are known once a slot has to be filled.
pub(super) fn given(
    repo: &Repo,
    request: &Request,
    config: &Config,
    gating: &Gating,
) -> Vec<Secret> {
    let mut secrets = Vec::new();
    for name in gating.gates().flat_map(|gate| &gate.pass_env).chain(&config.sandbox.pass_env) {
        let value = std::env::var_os(name).unwrap_or_default();
        secrets.extend(secret::in_variable(name, value.as_encoded_bytes()));
    }
    // A mirror's address can have a token in its path.
    secrets.extend(ToolSettings::of_user(&repo.work_tree, Vec::new()).secrets());
    for (name, value) in Environment::users_registries() {
        secrets.extend(secret::in_variable(&name, value.as_bytes()));
    }
    for (name, value) in &request.options.env {
        secrets.extend(secret::in_variable(name, value.as_bytes()));
    }
    // `apply` has no agent, but lands the work of one.
    let name = request.task().and_then(|task| task.worker.assignment()?.agent.clone());
    let agent = name.and_then(|name| Agent::choose(config, Some(&name)).ok());
    secrets.extend(agent.iter().flat_map(Agent::keys));
    for Leak { blob, bytes, origin } in &request.options.leaks {
        let contents = repo.contents(blob).unwrap_or_default();
        let value = contents.get(bytes.clone());
        secrets.extend(value.map(|it| Secret { value: it.to_vec(), origin: origin.clone() }));
    }
    secrets
}

/// The rejection of a change that adds one. A value that the user has committed is no secret any more.
pub(super) fn rejection(
    run: &Frozen,
    base: &CommitId,
    capture: &CommitId,
    kind: ChangeKind,
) -> Result<Option<Error>> {
    let repo = run.repo();
    // It only brings back what was there.
    if kind == ChangeKind::Undo {
        return Ok(None);
    }
    if !run.slots.has_extras() && repo.work_tree.join(INCLUDE_FILE).exists() {
        run.slots.extras(&run.tip(run.cancel())?, run.events(), run.cancel())?;
    }
    let secrets = &run.slots.secrets;
    if secrets.is_empty() {
        return Ok(None);
    }
    let mut parts = match Part::all(repo, &repo.tree_of(base)?, &repo.tree_of(capture)?) {
        Err(rejection @ Error::Rejected { .. }) => return Ok(Some(rejection)),
        parts => parts?,
    };
    // A branch brings its commits along, and a later one does not take back what an earlier one has told.
    if kind == (ChangeKind::Merge { squash: false }) {
        for [commit, parent] in repo.commits_with_parents(&run.head.commit, capture)? {
            parts.push(Part::of_checkout(repo, &repo.tree_of(&parent)?, &repo.tree_of(&commit)?)?);
        }
    }
    let head = repo.tree_of(&run.head.commit)?;
    let mut leaks = Vec::new();
    let mut origins = BTreeSet::new();
    let mut paths = BTreeSet::new();
    for (part, file) in parts.iter().flat_map(|part| part.files().map(move |it| (part, it))) {
        let Some(new) = &file.new else { continue };
        let contents = with_name(part, file, new)?;
        let mut seen = BTreeSet::new();
        for (bytes, origin) in secrets.find(&contents) {
            let value = &contents[bytes.clone()];
            if !seen.insert(value) {
                continue;
            }
            let before = file.old.as_ref().map(|old| with_name(part, file, old)).transpose()?;
            if !before.is_some_and(|it| it.contains_str(value)) && !repo.has_text(&head, value)? {
                origins.insert(origin.clone());
                paths.insert(part.in_checkout(&file.path));
                leaks.push(Leak { blob: new.id.clone(), bytes, origin });
            }
        }
    }
    if leaks.is_empty() {
        return Ok(None);
    }
    run.recorder.leaks_found(leaks);
    let origins = Vec::from_iter(origins).join(", ");
    Ok(Some(Error::rejected(
        format!("the change adds a secret ({origins}) to these files"),
        &paths,
    )))
}

/// One version of a `file`, followed by its name, since that lands too.
fn with_name(part: &Part, file: &Difference, version: &Entry) -> Result<Vec<u8>> {
    let mut contents = part.repo.contents(&version.id)?;
    contents.extend(file.path.as_bytes());
    Ok(contents)
}
