//! Keeping the files that a gate has written, such as a test report, with its run.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use glob::MatchOptions;

use crate::config::Gate;
use crate::error::{Context, Result, listed};
use crate::event::Emit;
use crate::fs::{self, Dir, FileKind, Time};
use crate::path::RepoPath;
use crate::snapshot::files_within;

/// The most that is kept for one run of one gate.
const MAX_BYTES: u64 = 50 << 20;
const MAX_FILES: usize = 1000;

/// A glob for files that a gate writes, from the root of the repository.
pub(super) struct Pattern {
    /// All that it matches is at or beneath this.
    pub start: RepoPath,
    pub glob: glob::Pattern,
}

impl Pattern {
    /// Whether it matches the file or a folder above it.
    pub fn matches(&self, file: &RepoPath) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        file.ancestors()
            .chain([file.clone()])
            .any(|it| self.glob.matches_path_with(it.as_path(), options))
    }
}

pub(super) fn patterns(gate: &Gate) -> Vec<Pattern> {
    from_root(gate, &gate.artifacts)
}

/// The `globs`, which begin in the gate's folder.
pub(super) fn from_root(gate: &Gate, globs: &[String]) -> Vec<Pattern> {
    let dir = gate.dir.to_string_lossy();
    let from_root = |pattern: &String| {
        let names = |text| str::split(text, '/').filter(|name| !matches!(*name, "" | "."));
        let fixed = names(pattern).take_while(|name| !name.contains(['*', '?', '[']));
        let start = RepoPath::new(names(&dir).chain(fixed).collect::<Vec<_>>().join("/"));
        let whole = names(&dir).map(glob::Pattern::escape).chain(names(pattern).map(String::from));
        Some(Pattern {
            start,
            glob: glob::Pattern::new(&whole.collect::<Vec<_>>().join("/")).ok()?,
        })
    };
    globs.iter().filter_map(from_root).collect()
}

/// Has `copy` put the `files`, each of which has a size and a source, in a folder beside the gate's
/// `log`, and lists the copies. Trouble here is only a warning.
pub(super) fn keep<Source>(
    gate: &Gate,
    files: Result<BTreeMap<RepoPath, (u64, Source)>>,
    log: &Path,
    events: &dyn Emit,
    copy: impl FnOnce(&[(Source, PathBuf)]) -> Result<()>,
) -> Vec<String> {
    let folder = log.with_extension("artifacts");
    let mut wanted = Vec::new();
    let mut room = MAX_BYTES;
    let mut left_out = Vec::new();
    let copied = files.and_then(|files| {
        for (path, (size, source)) in files {
            match room.checked_sub(size).filter(|_| wanted.len() < MAX_FILES) {
                Some(left) => {
                    room = left;
                    wanted.push((source, folder.join(path.as_path())));
                }
                None => left_out.push(path.to_path_buf()),
            }
        }
        copy(&wanted)
    });
    let warn = |what| events.warn(format!("gate `{}`: {what}", gate.name));
    if let Err(error) = copied {
        warn(format!("not all of its artifacts are kept: {error}"));
    } else if !left_out.is_empty() {
        let limit = format!("{} MiB in {MAX_FILES} files", MAX_BYTES >> 20);
        warn(format!("artifacts beyond the limit of {limit} are not kept{}", listed(&left_out)));
    }
    wanted.iter().filter(|(_, to)| to.exists()).map(|(_, to)| to.to_string_lossy().into()).collect()
}

/// Keeps the files that the gate has written in its `slot` since it `began`.
pub(super) fn keep_from_slot(
    gate: &Gate,
    (slot, began): (&Path, Time),
    log: &Path,
    events: &dyn Emit,
) -> Vec<String> {
    let files = Dir::open(slot).and_then(|top| written(&patterns(gate), &top, Some(began)));
    let files = files.map(|it| {
        it.into_iter().map(|(path, size)| (path.clone(), (size, (path, size)))).collect()
    });
    keep(gate, files, log, events, |wanted| {
        let top = Dir::open(slot)?;
        wanted.iter().try_for_each(|((path, size), to)| copy(&top, path, *size, to))
    })
}

/// The plain files that match a pattern, or are in a folder that does, with their sizes. No link is
/// followed, and a file from before the gate `began`, as in a `keep` folder, does not count.
pub(super) fn written(
    patterns: &[Pattern],
    top: &Dir,
    began: Option<Time>,
) -> Result<BTreeMap<RepoPath, u64>> {
    let mut found = BTreeMap::new();
    for pattern in patterns {
        let starts = if pattern.start.is_root() {
            crate::snapshot::list(top, &pattern.start)?.into_iter().map(|it| it.path).collect()
        } else {
            vec![pattern.start.clone()]
        };
        for start in starts.iter().filter(|start| start.is_safe()) {
            let files = files_within(top, start)?.into_iter().filter(|file| {
                file.stat.kind == FileKind::File
                    && began.is_none_or(|it| file.stat.stamp.changed > it)
                    && pattern.matches(&file.path)
            });
            found.extend(files.map(|file| (file.path, file.stat.size)));
        }
    }
    Ok(found)
}

fn copy(top: &Dir, path: &RepoPath, size: u64, to: &Path) -> Result<()> {
    let folder = top
        .descend(&path.parent())?
        .ok_or(std::io::ErrorKind::NotFound)
        .at("read", path.as_path())?;
    let mut source = folder.open_file(path.name())?.take(size);
    to.parent().map(fs::own_dir).transpose()?;
    fs::create_new(to)
        .and_then(|mut file| std::io::copy(&mut source, &mut file))
        .map(drop)
        .at("write", to)
}
