//! Keeping the files that a gate has written, such as a test report, with its run.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use glob::{MatchOptions, Pattern};

use super::Judge;
use crate::config::Gate;
use crate::error::{Context, Result, listed};
use crate::fs::{self, Dir, FileKind, Time};
use crate::path::RepoPath;
use crate::pool::Lease;
use crate::snapshot::files_within;

/// The most that is kept for one run of one gate.
const MAX_BYTES: u64 = 50 << 20;
const MAX_FILES: usize = 1000;

impl Judge<'_> {
    /// Copies the files that the gate has written since it `began` to a folder beside its `log`,
    /// and lists the copies. Trouble here is only a warning.
    pub(super) fn keep_artifacts(
        &self,
        gate: &Gate,
        lease: &Lease,
        began: Time,
        log: &Path,
    ) -> Vec<String> {
        let (folder, mut kept) = (log.with_extension("artifacts"), Vec::new());
        let (mut room, mut left_out) = (MAX_BYTES, Vec::new());
        let mut keep = || {
            let top = Dir::open(lease.path())?;
            for (path, size) in written(gate, &top, began)? {
                match room.checked_sub(size).filter(|_| kept.len() < MAX_FILES) {
                    Some(left) => room = left,
                    None => {
                        left_out.push(path.to_path_buf());
                        continue;
                    }
                }
                let to = folder.join(path.as_path());
                copy(&top, &path, size, &to)?;
                kept.push(to.to_string_lossy().into_owned());
            }
            Ok(())
        };
        let warn = |what| self.preparation.events.warn(format!("gate `{}`: {what}", gate.name));
        if let Err::<(), crate::Error>(error) = keep() {
            warn(format!("not all of its artifacts are kept: {error}"));
        } else if !left_out.is_empty() {
            let limit = format!("{} MiB in {MAX_FILES} files", MAX_BYTES >> 20);
            warn(format!(
                "artifacts beyond the limit of {limit} are not kept{}",
                listed(&left_out)
            ));
        }
        kept
    }
}

/// The plain files that match a pattern, or are in a folder that does, with their sizes. No link is
/// followed, and a file in a `keep` folder from an earlier run does not count.
fn written(gate: &Gate, top: &Dir, began: Time) -> Result<BTreeMap<RepoPath, u64>> {
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    let dir = gate.dir.to_string_lossy();
    let mut found = BTreeMap::new();
    for pattern in &gate.artifacts {
        let names = |text| str::split(text, '/').filter(|name| !matches!(*name, "" | "."));
        let fixed = names(pattern).take_while(|name| !name.contains(['*', '?', '[']));
        let start = RepoPath::new(names(&dir).chain(fixed).collect::<Vec<_>>().join("/"));
        let whole = names(&dir).map(Pattern::escape).chain(names(pattern).map(String::from));
        let Ok(pattern) = Pattern::new(&whole.collect::<Vec<_>>().join("/")) else { continue };
        let matches = |path: RepoPath| pattern.matches_path_with(path.as_path(), options);
        let starts = if start.is_root() {
            crate::snapshot::list(top, &start)?.into_iter().map(|it| it.path).collect()
        } else {
            vec![start]
        };
        for start in starts.iter().filter(|start| start.is_safe()) {
            let files = files_within(top, start)?.into_iter().filter(|file| {
                file.stat.kind == FileKind::File
                    && file.stat.stamp.changed > began
                    && file.path.ancestors().chain([file.path.clone()]).any(matches)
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
