//! The edits that a change makes to what judges it, and the trees without them.

use super::moves::Inventory;
use super::names::Names;
use super::recipes::{Recipe, Sources, stem_of};
use super::renames::Renames;
use super::roles::{Role, Roles};
use super::scripts::Scripts;
use super::{doctests, manifests, rust, tampering};
use crate::config::Patterns;
use crate::error::Result;
use crate::git::{Difference, Entry, Mode, Repo};
use crate::ids::TreeId;
use crate::path::RepoPath;

/// With more changed scripts than this, they are put back only all together.
const MAX_SCRIPTS_ALONE: usize = 4;

struct Edit {
    path: RepoPath,
    role: Role,
    /// What the path holds once the edit is taken back.
    without: Option<Entry>,
}

pub(crate) struct Edits<'a> {
    repo: &'a Repo,
    after: TreeId,
    edits: Vec<Edit>,
    /// If Rust's tests are all that it edits of the tests, and it only moves those: the old names of any that it renames.
    pub moved_tests: Option<Vec<String>>,
}

/// The change's code, with some of what judges it put back.
pub(crate) struct Variant {
    pub tree: TreeId,
    pub paths: Vec<RepoPath>,
    /// False if it may have the old code too. Its failure then says nothing where the tip fails as well.
    pub is_sure: bool,
    roles: Vec<Role>,
}

/// What is known of the whole change while each of its files is looked at.
struct Finder<'a> {
    repo: &'a Repo,
    trees: [&'a TreeId; 2],
    sources: Sources,
    renames: Renames,
    /// That of all the changed files of Rust, before and after.
    inventories: [Inventory; 2],
}

impl<'a> Edits<'a> {
    /// `paths` are the user's own patterns for what judges a change.
    pub fn find(
        repo: &'a Repo,
        trees: [&TreeId; 2],
        scripts: &Scripts,
        paths: &Patterns,
    ) -> Result<Self> {
        let [before, after] = trees;
        let names = Names::new(paths, repo.ignores_case())?;
        let differences = repo.diff(Some(before), after)?;
        let mut sources = Sources::default();
        for difference in differences.iter().filter(|it| names.role_of(&it.path).is_none()) {
            let stem = stem_of(&difference.path.to_string()).map(String::from);
            sources.added.extend(stem.clone().filter(|_| difference.old.is_none()));
            sources.deleted.extend(stem.filter(|_| difference.new.is_none()));
        }
        let mut finder = Finder {
            repo,
            trees,
            sources,
            renames: Renames::default(),
            inventories: Default::default(),
        };
        for difference in differences.iter().filter(|it| it.old.is_some() && it.new.is_some()) {
            if Renames::may_be_in(&difference.path) && names.role_of(&difference.path).is_none() {
                let [old, new] = finder.texts(difference)?;
                finder.renames.find_in(&difference.path, [&old, &new]);
            }
        }
        let mut edits = Vec::new();
        let roles = Roles::new(repo, trees, (&names, scripts), &differences)?;
        for difference in differences.iter().cloned() {
            if roles.is_in_new_package(&difference.path)? {
                continue;
            }
            // A package among the tests has dependencies like any other.
            let is_manifest =
                manifests::of(difference.path.name()).is_some() && difference.new.is_some();
            let role = if is_manifest { None } else { roles.of(&difference)? };
            edits.extend(match role {
                Some(role) => Some(finder.whole(difference, role)?),
                None => finder.in_part(difference, scripts)?,
            });
        }
        let [was, is] = &finder.inventories;
        let is_all_rust = edits.iter().all(|it| it.role != Role::Tests || is_rust(&it.path));
        let moved_tests = was.only_moved_in(is).filter(|_| is_all_rust);
        Ok(Self { repo, after: after.clone(), edits, moved_tests })
    }

    /// The first has all put back that is known by its name to judge, if the change has edited any.
    ///
    /// To put back code that is tested would hide its fault. A script may be either, so each is also tried as the change has it.
    pub fn variants(&self) -> Result<Vec<Variant>> {
        let (scripts, known): (Vec<_>, Vec<_>) =
            self.edits.iter().partition(|it| matches!(it.role, Role::Tool | Role::Program));
        let mut choices = vec![Vec::new()];
        if scripts.len() <= MAX_SCRIPTS_ALONE {
            choices.extend(scripts.iter().map(|it| vec![*it]));
        }
        choices.push(scripts.iter().copied().filter(|it| it.role == Role::Tool).collect());
        choices.push(scripts);
        let mut variants = Vec::<Variant>::new();
        for choice in choices {
            let variant = self.variant(known.iter().copied().chain(choice))?;
            if variant.tree != self.after && variants.iter().all(|it| it.tree != variant.tree) {
                variants.push(variant);
            }
        }
        Ok(variants)
    }

    /// `variant`, but with the change's own edits in these `roles`.
    pub fn sparing(&self, variant: &Variant, roles: &[Role]) -> Result<Variant> {
        self.variant(
            self.edits
                .iter()
                .filter(|it| variant.paths.contains(&it.path) && !roles.contains(&it.role)),
        )
    }

    fn variant<'e>(&self, edits: impl Iterator<Item = &'e Edit>) -> Result<Variant> {
        let edits: Vec<_> = edits.collect();
        let roles: Vec<_> = edits.iter().map(|it| it.role).collect();
        Ok(Variant {
            tree: self
                .repo
                .edit(&self.after, edits.iter().map(|it| (&it.path, it.without.as_ref())))?,
            paths: edits.iter().map(|it| it.path.clone()).collect(),
            is_sure: !roles.contains(&Role::Program),
            roles,
        })
    }
}

impl Variant {
    pub fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }
}

fn is_rust(path: &RepoPath) -> bool {
    path.as_bytes().ends_with(b".rs")
}

impl Finder<'_> {
    fn whole(&mut self, difference: Difference, role: Role) -> Result<Edit> {
        if role == Role::Tests && is_rust(&difference.path) {
            let texts = self.texts(&difference)?;
            for (all, text) in self.inventories.iter_mut().zip(texts) {
                all.include(rust::Source::inventory_of_tests(&text));
            }
        }
        let mut without = difference.old;
        if let Some(entry) =
            without.as_mut().filter(|_| role == Role::Tests && !self.renames.is_empty())
        {
            let old = self.repo.string_of(Some(entry))?;
            let text =
                self.renames.applied_to([&old, &self.repo.string_of(difference.new.as_ref())?]);
            if text != old {
                entry.id = self.repo.store_blob(text.as_bytes())?;
            }
        }
        Ok(Edit { path: difference.path, role, without })
    }

    fn texts(&self, Difference { old, new, .. }: &Difference) -> Result<[String; 2]> {
        Ok([self.repo.string_of(old.as_ref())?, self.repo.string_of(new.as_ref())?])
    }

    /// For a file of which only a part may judge the change.
    fn in_part(&mut self, difference: Difference, scripts: &Scripts) -> Result<Option<Edit>> {
        let path = &difference.path;
        let manifest = manifests::of(path.name());
        let recipe = Recipe::of(path).filter(|it| *it != Recipe::Make || scripts.runs_make);
        let extension = path.extension();
        let is_settings = manifest.is_some() || recipe.is_some();
        if matches!(extension, Some("md" | "rst" | "txt")) && !is_settings {
            let [old, new] = self.texts(&difference)?;
            return doctests::has_lost_example(&old, &new)
                .then(|| self.whole(difference, Role::Data))
                .transpose();
        } else if !is_settings && !extension.is_some_and(tampering::may_be_in) {
            return Ok(None);
        }
        let is_plain = !difference.involves(Mode::Symlink) && !difference.involves(Mode::Submodule);
        let [old, new] = self.texts(&difference)?;
        // A new package or library keeps its own recipes, and one that is gone needs none. Python's have only settings.
        let has_folder = |tree| self.repo.has_folder(tree, &path.parent());
        let is_pythons = matches!(path.name(), b"pyproject.toml" | b"setup.cfg");
        if is_settings
            && !((is_pythons || has_folder(self.trees[0])?) && has_folder(self.trees[1])?)
        {
            return Ok(None);
        }

        let (text, role) =
            if let Some(put_back) = manifest.filter(|_| is_plain && difference.new.is_some()) {
                (put_back(&old, &new), Role::Settings)
            } else if let Some(recipe) = recipe.filter(|_| is_plain && difference.old.is_some()) {
                (Some(recipe.put_back(&old, &new, &self.sources)), Role::Settings)
            } else if is_settings {
                (None, Role::Settings)
            } else if extension == Some("py") {
                (Some(doctests::put_back(&old, &new)), Role::InlineTests)
            } else if extension != Some("rs") {
                (Some(new.clone()), Role::InlineTests)
            } else {
                let old = self.renames.applied_to([&old, &new]);
                let sources = [&old, &new].map(|it| rust::Source::read(it));
                if sources.iter().any(|it| it.is_all_tests) || self.is_declared_for_tests(path)? {
                    return self.whole(difference, Role::Tests).map(Some);
                }
                let text = rust::put_back([&old, &new], sources.each_ref());
                for (all, source) in self.inventories.iter_mut().zip(sources) {
                    all.include(source.inventory);
                }
                (Some(text), Role::InlineTests)
            };
        let failing =
            text.as_ref().filter(|_| !is_settings).and_then(|it| tampering::disarmed(&old, it));
        let (text, role) = failing.map_or((text, role), |it| (Some(it), Role::Tampering));
        let mode = difference.new.as_ref().map(|it| it.mode);
        Ok(match (text, mode) {
            (Some(text), _) if text == new => None,
            (Some(text), Some(mode)) if text != old => {
                let without = Some(Entry { mode, id: self.repo.store_blob(text.as_bytes())? });
                Some(Edit { path: difference.path, role, without })
            }
            // The tests of a source that is gone go with it.
            (_, None) if role == Role::InlineTests => None,
            _ => Some(self.whole(difference, role)?),
        })
    }

    /// Whether a file of Rust is a test target, or is in a module that was declared under `#[cfg(test)]`. For a new one, the change's declaration counts.
    fn is_declared_for_tests(&self, path: &RepoPath) -> Result<bool> {
        let is_new = !self.repo.has_anything(self.trees[0], path)?;
        let tree = self.trees[usize::from(is_new)];
        for folder in path.ancestors().chain([RepoPath::default()]) {
            let manifest = folder.join("Cargo.toml");
            let text = self.repo.string_of(self.repo.entries(tree, [&manifest])?.get(&manifest))?;
            if manifests::test_targets(&text).iter().any(|it| folder.join(it) == *path) {
                return Ok(true);
            }
        }
        let own = RepoPath::new(path.as_bytes().strip_suffix(b".rs").unwrap_or_default());
        for module in [own].into_iter().chain(path.ancestors()).take_while(|it| it.name() != b"src")
        {
            let folder = module.parent();
            let beside = RepoPath::new([folder.as_bytes(), b".rs"].concat());
            let parents =
                [folder.join("mod.rs"), folder.join("lib.rs"), folder.join("main.rs"), beside];
            let name = String::from_utf8_lossy(module.name());
            for entry in self.repo.entries(tree, &parents)?.values() {
                let text = self.repo.string_of(Some(entry))?;
                if text.contains(&format!("mod {name};"))
                    && rust::Source::read(&text).declares_tests(&name)
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
