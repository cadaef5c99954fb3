//! The secrets that a run's commands are given, and whether its change adds one.

use std::collections::BTreeSet;

use bstr::ByteSlice;

use super::commits;
use super::frozen::Frozen;
use crate::agent::Agent;
use crate::candidate::Part;
use crate::config::{Config, INCLUDE_FILE};
use crate::error::{Error, Result};
use crate::exec::{Environment, ToolSettings};
use crate::git::{Difference, Entry, Node, Repo};
use crate::history::{ChangeKind, Work};
use crate::ids::TreeId;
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
/// `own` are the commits that the `work` brings along.
pub(super) fn rejection(run: &Frozen, work: &Work, own: &[Node]) -> Result<Option<Error>> {
    let repo = run.repo();
    let (capture, kind) = (&work.capture, work.kind);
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
    let mut parts =
        match Part::all(repo, &repo.tree_of(&work.own_base(repo)?)?, &repo.tree_of(capture)?) {
            Err(rejection @ Error::Rejected { .. }) => return Ok(Some(rejection)),
            parts => parts?,
        };
    // A branch brings its commits along, and a later one does not take back what an earlier one has told.
    if kind == (ChangeKind::Merge { squash: false }) {
        let series =
            repo.series(std::slice::from_ref(capture), std::slice::from_ref(&run.head.commit))?;
        for node in series.iter().rev() {
            let Some(parent) = node.parents.first() else { continue };
            parts.push(Part::of_checkout(
                repo,
                &repo.tree_of(parent)?,
                &repo.tree_of(&node.commit)?,
            )?);
        }
    }
    // What only the user's unpushed commits have is still a secret to a remote.
    let is_pushed = run.destination.base.is_some();
    let head =
        if is_pushed { run.tip(run.cancel())?.tree } else { repo.tree_of(&run.head.commit)? };
    if let Some(error) = in_files(run, &parts, &head, "the change adds a secret")? {
        return Ok(Some(error));
    }
    for node in own {
        let place = commits::place(&node.commit);
        let [before, after] = repo.own_change(node)?;
        let parts = [Part::of_checkout(repo, &before, &after)?];
        if let Some(error) =
            in_files(run, &parts, &head, &format!("{place}, the change adds a secret"))?
        {
            return Ok(Some(error));
        }
        let text = repo.contents(&node.commit.0)?;
        for (bytes, origin) in secrets.find(&text) {
            if !repo.has_text(&head, &text[bytes.clone()])? {
                let reason = format!("{place}, the message has a secret ({origin})");
                run.recorder.leaks_found(vec![Leak { blob: node.commit.0.clone(), bytes, origin }]);
                return Ok(Some(Error::rejected(reason, [])));
            }
        }
    }
    Ok(None)
}

/// The rejection, which begins with `what`, if these `parts` add a secret that `head` does not have.
fn in_files(run: &Frozen, parts: &[Part], head: &TreeId, what: &str) -> Result<Option<Error>> {
    let (repo, secrets) = (run.repo(), &run.slots.secrets);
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
            if !before.is_some_and(|it| it.contains_str(value)) && !repo.has_text(head, value)? {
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
    Ok(Some(Error::rejected(format!("{what} ({origins}) to these files"), &paths)))
}

/// One version of a `file`, followed by its name, since that lands too.
fn with_name(part: &Part, file: &Difference, version: &Entry) -> Result<Vec<u8>> {
    let mut contents = part.repo.contents(&version.id)?;
    contents.extend(file.path.as_bytes());
    Ok(contents)
}
