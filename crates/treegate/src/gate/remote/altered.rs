//! Finding out, from what `driver.sh` has seen, whether a gate changed files of the candidate.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use bstr::ByteSlice;

use super::script::relative;
use crate::error::Result;
use crate::path::RepoPath;
use crate::remote::{Digest, Folder, Node, Tracked};

/// The script is in every description, and is not executable.
const SCRIPT: &[u8] = b"../treegate/run.sh";

/// The files that were written on the cluster's machine, and those beside them.
pub(super) struct Seen<'a> {
    /// Each is a letter and a path: `w` for written, `d` for a folder and `x` for a program.
    facts: HashSet<&'a [u8]>,
    links: HashMap<&'a [u8], &'a [u8]>,
    /// What `sha256sum` has printed.
    sums: &'a [u8],
    lines_of_sums: HashSet<&'a [u8]>,
}

impl<'a> Seen<'a> {
    /// `None` if the machine's programs have not done their job.
    pub fn parse(seen: &'a [u8], sums: &'a [u8]) -> Option<Self> {
        let records: Vec<_> = seen.split_str("\0").collect();
        let link = |pair: &[&'a [u8]]| {
            Some((pair[0].strip_prefix(b"l")?, pair[1].strip_prefix(b"t")?.strip_suffix(b"\n")?))
        };
        let seen = Self {
            links: records.windows(2).filter_map(link).collect(),
            facts: records.into_iter().collect(),
            lines_of_sums: sums.split_str("\n").collect(),
            sums,
        };
        let has_script = seen.lines_of_sums.iter().any(|line| line.ends_with(SCRIPT));
        (has_script && seen.is(b'w', b"../treegate")).then_some(seen)
    }

    /// The paths in `candidate` that are no longer as they were.
    pub fn altered(&self, candidate: &Rc<Folder>, tracked: &Tracked<'_>) -> Result<Vec<RepoPath>> {
        let written: BTreeSet<_> =
            self.facts.iter().filter_map(|it| it.strip_prefix(b"w")).collect();
        let below = |path: &'_ [u8]| RepoPath::new(path.strip_prefix(b"./").unwrap_or(b""));
        let paths: BTreeSet<_> =
            written.iter().filter(|it| !it.starts_with(b"..")).map(|it| below(it)).collect();
        let on_the_way: HashSet<_> = paths.iter().flat_map(RepoPath::ancestors).collect();
        let mut pending = vec![(RepoPath::default(), candidate.clone())];
        let mut altered = Vec::new();
        while let Some((folder, node)) = pending.pop() {
            // Only a folder's own time tells that something in it was removed or renamed.
            let is_written = paths.contains(&folder);
            for (name, node) in tracked.entries(&node)? {
                let path = folder.join(name);
                if (is_written || paths.contains(&path)) && !self.matches(&relative(&path), &node) {
                    altered.push(path);
                } else if let Node::Folder(inner) = node
                    && (paths.contains(&path) || on_the_way.contains(&path))
                {
                    pending.push((path, inner));
                }
            }
        }
        altered.sort();
        Ok(altered)
    }

    fn matches(&self, path: &[u8], node: &Node) -> bool {
        match node {
            Node::Folder(_) => self.is(b'd', path),
            Node::Link(target) => self.links.get(path) == Some(&target.as_bytes()),
            // Some clusters make every file executable.
            Node::File(file) => {
                self.has_sum(path, &file.digest)
                    && self.is(b'x', path) == (file.is_executable || self.is(b'x', SCRIPT))
            }
        }
    }

    fn is(&self, letter: u8, path: &[u8]) -> bool {
        self.facts.contains(&[&[letter], path].concat()[..])
    }

    fn has_sum(&self, path: &[u8], digest: &Digest) -> bool {
        let line = |name: &[u8]| [digest.hex().as_bytes(), b"  ", name].concat();
        if path.find_byteset(b"\\\n\r").is_none() {
            return self.lines_of_sums.contains(&line(path)[..]);
        }
        // BusyBox prints such a name as it is. GNU escapes it, and its newer versions escape more.
        let escaped = path.replace("\\", "\\\\").replace("\n", "\\n");
        let forms = [escaped.replace("\r", "\\r"), escaped, path.into()];
        forms.iter().any(|name| self.sums.contains_str([line(name), b"\n".into()].concat()))
    }
}
