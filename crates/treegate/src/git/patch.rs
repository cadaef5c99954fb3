//! A change as a patch that `git apply` accepts, in bounded memory.
//!
//! Git loads both sides of a file to diff it. So a large file is left out of git's diff, and is
//! written here as a binary patch, straight from its blobs.

use std::io::{self, Write};
use std::process::Stdio;

use flate2::Compression;
use flate2::write::ZlibEncoder;

use super::command::Git;
use super::{Difference, Entry, Mode, Repo};
use crate::error::{Context, Error, Result};
use crate::ids::TreeId;
use crate::path::RepoPath;

impl Repo {
    pub fn write_patch(&self, old: &TreeId, new: &TreeId, to: &mut dyn Write) -> Result<()> {
        let differences = self.diff(Some(old), new)?;
        // Git need not load a file that is only renamed, or whose mode alone has changed.
        let id = |entry: &Option<Entry>| entry.as_ref().map(|it| it.id.clone());
        let is_moved = |it: &Difference| {
            let opposite =
                |other: &Difference| (id(&other.old), id(&other.new)) == (id(&it.new), id(&it.old));
            (it.old.is_none() || it.new.is_none() || opposite(it))
                && differences.iter().any(opposite)
        };
        let large = self.large_among(&[old, new], &differences)?;
        let large: Vec<_> =
            differences.iter().filter(|it| large.contains(&it.path) && !is_moved(it)).collect();

        let without = |tree| self.edit(tree, large.iter().map(|it| (&it.path, None)));
        let git =
            self.git("diff-tree").args(["-p", "-M", "--binary", "--no-ext-diff", "--no-textconv"]);
        stream(git.args([without(old)?.0.as_str(), without(new)?.0.as_str()]), "diff-tree", to)?;
        for Difference { path, old, new } in large {
            // As in git's own patches, a change of type is a deletion and then an addition.
            let is_file = |it: &Entry| matches!(it.mode, Mode::File | Mode::Executable);
            let sides = match old.iter().chain(new).all(is_file) {
                true => vec![[old.as_ref(), new.as_ref()]],
                false => vec![[old.as_ref(), None], [None, new.as_ref()]],
            };
            sides.into_iter().try_for_each(|sides| self.write_binary_patch(path, sides, to))?;
        }
        Ok(())
    }

    fn write_binary_patch(
        &self,
        path: &RepoPath,
        [old, new]: [Option<&Entry>; 2],
        to: &mut dyn Write,
    ) -> Result<()> {
        let modes = match (old.map(|it| it.mode.octal()), new.map(|it| it.mode.octal())) {
            (None, None) => return Ok(()),
            (None, Some(new)) => format!("new file mode {new}\n"),
            (Some(old), None) => format!("deleted file mode {old}\n"),
            (Some(old), Some(new)) if old != new => format!("old mode {old}\nnew mode {new}\n"),
            _ => String::new(),
        };
        let id = |side: Option<&Entry>| {
            side.map_or("00".repeat(self.hash.length()), |it| it.id.to_string())
        };
        let same_mode = old.filter(|_| modes.is_empty()).map(|it| format!(" {}", it.mode.octal()));
        let a = quoted("a/", path);
        let b = quoted("b/", path);
        let mode = same_mode.unwrap_or_default();
        let header = format!(
            "diff --git {a} {b}\n{modes}index {}..{}{mode}\nGIT binary patch\n",
            id(old),
            id(new)
        );
        to.write_all(header.as_bytes()).at("write", "the patch")?;
        // The new content comes first, and then the old, with which the patch can be reversed.
        for side in [new, old] {
            let size = side.map(|it| self.size_of(&it.id)).transpose()?.flatten().unwrap_or(0);
            writeln!(to, "literal {size}").at("write", "the patch")?;
            let mut encoder =
                ZlibEncoder::new(Base85 { to, pending: Vec::new() }, Compression::fast());
            if let Some(entry) = side {
                stream(
                    self.git("cat-file").args(["blob", entry.id.as_str()]),
                    "cat-file",
                    &mut encoder,
                )?;
            }
            encoder.finish().and_then(Base85::finish).at("write", "the patch")?;
        }
        Ok(())
    }
}

fn stream(git: Git, name: &str, to: &mut dyn Write) -> Result<()> {
    let mut child = git.stderr(Stdio::piped()).spawn()?;
    let copied = child.stdout.take().map_or(Ok(0), |mut output| io::copy(&mut output, to));
    let output = child.wait_with_output().at("read", "the patch")?;
    copied.at("write", "the patch")?;
    match output.status.success() {
        true => Ok(()),
        false => Err(Error::git(name, String::from_utf8_lossy(&output.stderr).trim())),
    }
}

/// A path as git writes it in a patch: in quotes and with escapes, unless it is plain ASCII.
fn quoted(prefix: &str, path: &RepoPath) -> String {
    let is_plain = |byte: &u8| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\');
    let escape = |byte: &u8| {
        if is_plain(byte) { char::from(*byte).to_string() } else { format!("\\{byte:03o}") }
    };
    let text = path.as_bytes().iter().map(escape).collect::<String>();
    let quote = if path.as_bytes().iter().all(is_plain) { "" } else { "\"" };
    format!("{quote}{prefix}{text}{quote}")
}

/// Git's encoding of binary data: lines of up to 52 bytes in base 85, each after a letter for its length.
struct Base85<'a, 'b> {
    to: &'a mut (dyn Write + 'b),
    pending: Vec<u8>,
}

impl Base85<'_, '_> {
    const LINE: usize = 52;
    const DIGITS: &'static [u8; 85] =
        b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

    fn finish(mut self) -> io::Result<()> {
        self.write_lines(self.pending.len()).and_then(|()| self.to.write_all(b"\n"))
    }

    /// Encodes the first `length` of the pending bytes.
    fn write_lines(&mut self, length: usize) -> io::Result<()> {
        let mut text = Vec::new();
        for line in self.pending[..length].chunks(Self::LINE) {
            // The 52 letters follow the 10 figures among the digits.
            text.push(Self::DIGITS[9 + line.len()]);
            for group in line.chunks(4) {
                let number = u32::from_be_bytes(std::array::from_fn(|index| {
                    group.get(index).copied().unwrap_or(0)
                }));
                text.extend(
                    [4, 3, 2, 1, 0]
                        .map(|place| Self::DIGITS[(number / 85u32.pow(place) % 85) as usize]),
                );
            }
            text.push(b'\n');
        }
        self.pending.drain(..length);
        self.to.write_all(&text)
    }
}

impl Write for Base85<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pending.extend(bytes);
        self.write_lines(self.pending.len() / Self::LINE * Self::LINE).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}
