//! The edits that a change makes to what judges it, and the trees without them.

use super::names::Names;
use super::recipes::{Recipe, Stems, stem_of};
use super::scripts::{Scripts, Use};
use super::{doctests, exits, manifests, rust};
use crate::config::Patterns;
use crate::error::Result;
use crate::git::{Difference, Entry, Mode, Repo};
use crate::ids::TreeId;
use crate::path::RepoPath;

/// With more changed scripts than this, they are put back only all together.
const MAX_SCRIPTS_ALONE: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Tests,
    /// The tests inside a source file.
    InlineTests,
    /// A source file that has a new way to end the process with success. Its inline tests are put back too.
    Exit,
    /// Fixtures and snapshots.
    Data,
    /// Those of runners and linters, and the recipes of task runners.
    Settings,
    /// A script that a gate runs.
    Tool,
    /// The same, but it may as well be the code that is tested.
    Program,
}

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
    /// True if every inline test is still there word for word, in whichever file, and has no new helper.
    pub keeps_inline_tests: bool,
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
    sources: Stems,
    /// The inline tests of all the changed files, before and after.
    inline: [rust::Source; 2],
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
        let comes_or_goes = |it: &&Difference| {
            (it.old.is_none() || it.new.is_none()) && names.role_of(&it.path).is_none()
        };
        let sources = differences.iter().filter(comes_or_goes);
        let sources =
            sources.filter_map(|it| Some(stem_of(&it.path.to_string())?.to_owned())).collect();
        let mut finder = Finder { repo, trees, sources, inline: Default::default() };
        let mut edits = Vec::new();
        for difference in differences {
            let of_script = scripts.files.get(&difference.path).map(|it| match it {
                Use::Program => Role::Program,
                Use::Tool => Role::Tool,
                Use::Settings => Role::Settings,
            });
            // A package among the tests has dependencies like any other.
            let is_manifest = manifests::of(difference.path.name()).is_some();
            let role = names
                .role_of(&difference.path)
                .filter(|it| !is_manifest || *it == Role::Data && difference.new.is_none());
            let edit = match role.or(of_script.filter(|_| !is_manifest)) {
                Some(role) => Some(Edit::whole(difference, role)),
                None => finder.in_part(difference, scripts)?,
            };
            edits.extend(edit);
        }
        let [was, is] = &finder.inline;
        let keeps_inline_tests = was.test_functions.iter().all(|it| is.test_functions.contains(it))
            && is.helpers.iter().all(|it| was.helpers.contains(it));
        Ok(Self { repo, after: after.clone(), edits, keeps_inline_tests })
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

impl Edit {
    fn whole(difference: Difference, role: Role) -> Self {
        Self { path: difference.path, role, without: difference.old }
    }
}

impl Finder<'_> {
    /// For a file of which only a part may judge the change.
    fn in_part(&mut self, difference: Difference, scripts: &Scripts) -> Result<Option<Edit>> {
        let path = &difference.path;
        let manifest = manifests::of(path.name());
        let recipe = Recipe::of(path).filter(|it| *it != Recipe::Make || scripts.runs_make);
        let extension = path.as_path().extension().and_then(|it| it.to_str());
        let is_settings = manifest.is_some() || recipe.is_some();
        if !is_settings && !extension.is_some_and(exits::may_be_in) {
            return Ok(None);
        }
        let is_plain = !difference.involves(Mode::Symlink) && !difference.involves(Mode::Submodule);
        let [old, new] =
            [&difference.old, &difference.new].map(|it| self.repo.text_of(it.as_ref()));
        let [old, new] = [old?, new?].map(|it| String::from_utf8_lossy(&it).into_owned());
        // A new package or library keeps its own files, and one that is gone needs none.
        let has_folder = |tree| self.repo.has_folder(tree, &path.parent());
        if is_settings && !(has_folder(self.trees[0])? && has_folder(self.trees[1])?) {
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
                let sources = [&old, &new].map(|it| rust::Source::read(it));
                if sources.iter().any(|it| it.is_all_tests) || self.is_declared_for_tests(path)? {
                    return Ok(Some(Edit::whole(difference, Role::Tests)));
                }
                let text = rust::put_back([&old, &new], sources.each_ref());
                for (all, source) in self.inline.iter_mut().zip(sources) {
                    all.test_functions.extend(source.test_functions);
                    all.helpers.extend(source.helpers);
                }
                (Some(text), Role::InlineTests)
            };
        let failing =
            text.as_ref().filter(|_| !is_settings).and_then(|it| exits::made_to_fail(&old, it));
        let (text, role) = failing.map_or((text, role), |it| (Some(it), Role::Exit));
        let mode = difference.new.as_ref().map(|it| it.mode);
        Ok(match (text, mode) {
            (Some(text), _) if text == new => None,
            (Some(text), Some(mode)) if text != old => {
                let without = Some(Entry { mode, id: self.repo.store_blob(text.as_bytes())? });
                Some(Edit { path: difference.path, role, without })
            }
            // The tests of a source that is gone go with it.
            (_, None) if role == Role::InlineTests => None,
            _ => Some(Edit::whole(difference, role)),
        })
    }

    /// Whether a file of Rust is, or is part of, a module that was declared under `#[cfg(test)]`. For a new one, the change's declaration counts.
    fn is_declared_for_tests(&self, path: &RepoPath) -> Result<bool> {
        let is_new = !self.repo.has_anything(self.trees[0], path)?;
        let tree = self.trees[usize::from(is_new)];
        let own = RepoPath::new(path.as_bytes().strip_suffix(b".rs").unwrap_or_default());
        for module in [own].into_iter().chain(path.ancestors()).take_while(|it| it.name() != b"src")
        {
            let folder = module.parent();
            let beside = RepoPath::new([folder.as_bytes(), b".rs"].concat());
            let parents =
                [folder.join("mod.rs"), folder.join("lib.rs"), folder.join("main.rs"), beside];
            let name = String::from_utf8_lossy(module.name());
            for entry in self.repo.entries(tree, &parents)?.values() {
                let text = String::from_utf8_lossy(&self.repo.text_of(Some(entry))?).into_owned();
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
