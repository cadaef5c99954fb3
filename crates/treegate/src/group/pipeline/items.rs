//! Working out a step's items. They are kept, so that `--resume` has the same ones.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::sync::Arc;

use super::definition::{Definition, Each, Glob};
use crate::cancel::CancelToken;
use crate::config::Program;
use crate::error::{Error, Result};
use crate::fs::{self, Stored};
use crate::history::Target;
use crate::ids::RunId;
use crate::path::RepoPath;
use crate::request::{Kind, Words, Worker};
use crate::run::{NewRun, execute};
use crate::runtime::Runtime;

const VERSION: u32 = 1;
const MAX_ITEMS: usize = 100_000;
/// Linux starts no program with a variable of more than 128 KiB.
const MAX_BATCH_BYTES: usize = 100_000;

#[derive(serde::Serialize, serde::Deserialize)]
struct Kept {
    each: String,
    /// Where the user stood.
    folder: RepoPath,
    items: Vec<String>,
}

/// The items that the file lists, or that an earlier run of the pipeline `id` found with the same `each`.
pub(super) fn known(
    runtime: &Runtime,
    id: &RunId,
    step: &Definition,
) -> Result<Option<Vec<String>>> {
    let each = match &step.each {
        None => return Ok(None),
        Some(Each::List(items)) => return Ok(Some(items.clone())),
        Some(each) => each.text(),
    };
    match fs::read_versioned::<Kept>(&runtime.site.pipeline_items(id, &step.file_name()), VERSION)?
    {
        Stored::Found(kept) if kept.folder != RepoPath::from_path(&runtime.subfolder) => {
            Err(Error::usage(format!(
                "the items of step `{}` were found in {}; resume the pipeline there",
                step.id,
                runtime.site.repo.work_tree.join(kept.folder.as_path()).display()
            )))
        }
        Stored::Found(kept) if kept.each == each => Ok(Some(kept.items)),
        _ => Ok(None),
    }
}

/// Finds them on the `target` as it is now. `new` is for the run that a command needs.
pub(super) fn work_out(
    runtime: &Arc<Runtime>,
    (id, target): (&RunId, &Target),
    step: &Definition,
    new: NewRun,
) -> Result<Vec<String>> {
    let Some(each) = &step.each else { return Ok(Vec::new()) };
    let items = match each {
        Each::List(items) => items.clone(),
        Each::Glob(glob) => matching(runtime, glob, target, &new.caller.cancel)?,
        Each::Command(program) => printed_by(runtime, program, new)?,
    };
    let size = |batch: &[String]| batch.iter().map(|it| it.len() + 1).sum::<usize>();
    if items.len() > MAX_ITEMS {
        return Err(Error::refused(format!("`each` has more than {MAX_ITEMS} items; narrow it")));
    } else if items.chunks(step.batch_size()).any(|it| size(it) > MAX_BATCH_BYTES) {
        return Err(Error::refused(
            "the items of one run have more than 100 kB; make them shorter, or lower `batch`",
        ));
    }
    let file = runtime.site.pipeline_items(id, &step.file_name());
    let kept = Kept { each: each.text(), folder: RepoPath::from_path(&runtime.subfolder), items };
    fs::replace_versioned(&file, VERSION, &kept).map(|()| kept.items)
}

/// The files and folders that match, from where the user stands. A folder with a match inside it is
/// left out, so no two items overlap.
pub(super) fn matching(
    runtime: &Runtime,
    glob: &Glob,
    target: &Target,
    cancel: &CancelToken,
) -> Result<Vec<String>> {
    let tree = runtime.lane(target)?.lock_unless(cancel, runtime)?.tip(target)?.tree;
    let mut found = BTreeSet::new();
    for file in runtime.site.repo.diff(None, &tree)? {
        let Ok(path) = file.path.as_path().strip_prefix(&runtime.subfolder) else { continue };
        let path = RepoPath::from_path(path);
        let mut all =
            path.ancestors().chain((!glob.wants_folders).then_some(path)).collect::<Vec<_>>();
        all.retain(|it| glob.matcher.is_match(it.as_path()));
        found.extend(all);
    }
    let outer: HashSet<_> = found.iter().flat_map(RepoPath::ancestors).collect();
    found.iter().filter(|it| !outer.contains(it)).map(|it| text(it.as_bytes())).collect()
}

/// The command is the worker of a run that lands nothing.
fn printed_by(runtime: &Arc<Runtime>, program: &Program, mut new: NewRun) -> Result<Vec<String>> {
    const TO_OUTPUT: &str = r#""$@" > "$TREEGATE_OUTPUT""#;
    // These programs exit 1 when they find nothing.
    let is_search =
        ["git grep ", "grep ", "rg ", "ast-grep "].iter().any(|it| program.text().starts_with(it));
    let unless_nothing_found =
        r#"; status=$?; [ $status = 1 ] && [ ! -s "$TREEGATE_OUTPUT" ] || exit $status"#;
    let line = [TO_OUTPUT, if is_search { unless_nothing_found } else { "" }].concat();
    let shell = ["/bin/sh", "-c", &line, "sh"].map(OsString::from);
    new.request.kind =
        Kind::Work(Worker::Lister(Words::new(shell.into_iter().chain(program.argv()))?));
    let result = execute(runtime, new);
    if let Some(failed) = result.as_ref().err().and_then(Error::report) {
        // It has no work for the inbox.
        runtime.site.history.decide(std::slice::from_ref(&failed.run))?;
    }
    let output = text(&fs::read(&runtime.site.step_output(&result?.run))?.unwrap_or_default())?;
    let output = output.trim_start_matches('\u{feff}');
    let all: Vec<_> =
        if output.contains('\0') { output.split('\0').collect() } else { output.lines().collect() };
    let mut seen = HashSet::new();
    Ok(all
        .into_iter()
        .filter(|it| !it.trim().is_empty() && seen.insert(*it))
        .map(Into::into)
        .collect())
}

fn text(bytes: &[u8]) -> Result<String> {
    std::str::from_utf8(bytes).map(Into::into).map_err(|error| {
        let near = String::from_utf8_lossy(&bytes[error.valid_up_to().saturating_sub(40)..]);
        Error::refused(format!(
            "an item is not UTF-8 text, near `{:.80}`; rename that file, or narrow `each`",
            near
        ))
    })
}
