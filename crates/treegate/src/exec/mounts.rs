//! What a command may do with which paths, in terms that every backend can enforce.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::overlay::Overlay;
use crate::fs;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Hidden,
    Read,
    Write,
}

/// What a backend that can mount shows at a path.
#[derive(Clone, Debug)]
pub(crate) enum Source {
    /// This file or folder.
    Bound(PathBuf),
    /// This folder of an overlay.
    Overlay(Overlay, PathBuf),
    /// A folder with nothing of the real one in it. Without an overlay, it is empty and is thrown away.
    StandIn(Option<Overlay>),
}

/// Rules by canonical path. The deepest rule above a path decides. Where there is none, a confined
/// command finds nothing, and a fenced one has the user's rights.
#[derive(Clone, Debug, Default)]
pub(crate) struct Mounts {
    rules: BTreeMap<PathBuf, Access>,
    /// For each rule that shows something else than what is at its path, where that comes from.
    sources: BTreeMap<PathBuf, Source>,
    /// The symlinks that lead to what is shown, each with its target.
    links: BTreeMap<PathBuf, PathBuf>,
    /// The read-only files that another program may remove at any moment.
    fleeting: Vec<PathBuf>,
}

impl Mounts {
    /// A path that does not exist needs no rule.
    pub fn set(&mut self, path: &Path, access: Access) {
        if let Ok(path) = path.canonicalize() {
            self.rules.insert(path, access);
        }
    }

    /// Makes a `file` read-only that another program may remove at any moment, as git does when it
    /// packs a ref. A backend must not make it again to have something to mount on.
    pub fn protect_fleeting(&mut self, file: &Path) {
        if let Ok(file) = file.canonicalize() {
            self.rules.insert(file.clone(), Access::Read);
            self.fleeting.push(file);
        }
    }

    pub fn fleeting(&self) -> &[PathBuf] {
        &self.fleeting
    }

    /// Whether a rule for a folder beneath `root` shows `place` already.
    pub fn is_shown_within(&self, place: &Path, root: &Path) -> bool {
        place.ancestors().take_while(|it| *it != root).any(|it| self.rules.contains_key(it))
    }

    /// Shows `source` at `place`. Only a backend that can mount may be given such a rule.
    pub fn show(&mut self, source: &Path, place: &Path, access: Access) {
        if let Ok(source) = source.canonicalize() {
            self.rules.insert(place.to_owned(), access);
            self.sources.insert(place.to_owned(), Source::Bound(source));
        }
    }

    /// Shows an `overlay` at `place`, to write to. Only bubblewrap may be given such a rule.
    pub fn show_overlay(&mut self, overlay: Overlay, place: &Path) {
        self.put(place, Source::Overlay(overlay, PathBuf::new()));
    }

    /// The same for only these `parts` of it. For the rest of `place` there is a stand-in.
    pub fn show_overlay_parts(
        &mut self,
        overlay: &Overlay,
        place: &Path,
        parts: &[&str],
        rest: Option<Overlay>,
    ) {
        self.put(place, Source::StandIn(rest));
        for part in parts {
            self.put(&place.join(part), Source::Overlay(overlay.clone(), part.into()));
        }
    }

    fn put(&mut self, place: &Path, source: Source) {
        self.rules.insert(place.to_owned(), Access::Write);
        self.sources.insert(place.to_owned(), source);
    }

    /// Adds the rules of `other`, which take the place of any for the same paths.
    pub fn add(&mut self, other: Self) {
        self.sources.retain(|path, _| !other.rules.contains_key(path));
        self.rules.extend(other.rules);
        self.sources.extend(other.sources);
        self.links.extend(other.links);
    }

    /// Whether any rule shows something else than what is at its path.
    pub fn needs_mounts(&self) -> bool {
        self.sources.iter().any(|(place, it)| !matches!(it, Source::Bound(path) if path == place))
    }

    /// Each overlay, by the place at which its top would be.
    pub fn overlays(&self) -> Vec<(&Path, &Overlay)> {
        let mut overlays = BTreeMap::new();
        for (place, source) in &self.sources {
            let (overlay, depth) = match source {
                Source::Overlay(overlay, part) => (overlay, part.iter().count()),
                Source::StandIn(Some(overlay)) => (overlay, 0),
                Source::StandIn(None) | Source::Bound(_) => continue,
            };
            overlays
                .insert(&overlay.upper, (place.ancestors().nth(depth).unwrap_or(place), overlay));
        }
        overlays.into_values().collect()
    }

    /// Removes the rules for `folder` and for all beneath it, and returns them.
    pub fn take_within(&mut self, folder: &Path) -> Vec<(PathBuf, Access)> {
        self.sources.retain(|path, _| !path.starts_with(folder));
        self.links.retain(|path, _| !path.starts_with(folder));
        let (within, rest): (BTreeMap<_, _>, _) =
            std::mem::take(&mut self.rules).into_iter().partition(|it| it.0.starts_with(folder));
        self.rules = rest;
        within.into_iter().collect()
    }

    pub fn source(&self, place: &Path) -> Source {
        self.sources.get(place).cloned().unwrap_or_else(|| Source::Bound(place.to_owned()))
    }

    /// Where the file that the command knows as `path` really is.
    pub fn real_path(&self, path: &Path) -> PathBuf {
        let place = path.ancestors().find(|place| self.rules.contains_key(*place));
        match place.map(|place| (self.source(place), path.strip_prefix(place))) {
            Some((Source::Bound(source), Ok(rest))) => source.join(rest).components().collect(),
            _ => path.to_owned(),
        }
    }

    /// Every path at which the command can reach the file that really is at `real`.
    pub fn places_of(&self, real: &Path) -> Vec<PathBuf> {
        let elsewhere = self.sources.iter().filter_map(|(place, source)| match source {
            Source::Bound(source) => Some(place.join(real.strip_prefix(source).ok()?)),
            Source::Overlay(..) | Source::StandIn(_) => None,
        });
        elsewhere.chain([real.to_owned()]).filter(|it| self.real_path(it) == real).collect()
    }

    /// Outer paths first.
    pub fn rules(&self) -> impl Iterator<Item = (&Path, Access)> {
        self.rules.iter().map(|(path, access)| (path.as_path(), *access))
    }

    /// `None` where no rule applies.
    pub fn access(&self, path: &Path) -> Option<Access> {
        path.ancestors().find_map(|path| self.rules.get(path).copied())
    }

    /// Whether a write at `path` would change the real file, and not a layer or a stand-in.
    pub fn is_written_through(&self, path: &Path) -> bool {
        let rule = path.ancestors().find(|place| self.rules.contains_key(*place));
        self.access(path) == Some(Access::Write)
            && rule.is_some_and(|it| !self.sources.contains_key(it))
    }

    /// The symlinks that lead to what is shown, and would be hidden. A backend has to make them again.
    pub fn hidden_links(&self) -> impl Iterator<Item = (&PathBuf, &PathBuf)> {
        self.links.iter().filter(|(place, _)| self.hides(place))
    }

    /// Has `path` lead where it does outside, whatever links are in it.
    pub fn keep_links_to(&mut self, path: &Path) {
        self.links.extend(fs::links_on_the_way(path));
    }

    /// Makes `path` readable if it would be hidden, unless a rule hides that very path.
    pub fn reveal(&mut self, path: &Path) {
        let Ok(canonical) = path.canonicalize() else { return };
        if canonical != path {
            self.keep_links_to(path);
        }
        if self.hides(&canonical) {
            self.rules.entry(canonical).or_insert(Access::Read);
        }
    }

    /// Whether a confined command cannot read what is at the canonical `path`.
    pub fn hides(&self, path: &Path) -> bool {
        let rule = path.ancestors().find_map(|it| self.rules.get_key_value(it));
        rule.is_none_or(|(place, access)| {
            *access == Access::Hidden || matches!(self.sources.get(place), Some(Source::StandIn(_)))
        })
    }
}
