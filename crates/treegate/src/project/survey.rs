//! Finding a repository's packages, and which of them are installed together as a workspace.

use std::collections::BTreeSet;

use globset::GlobBuilder;

use super::ci::Job;
use super::files::Files;
use super::graph::{Graph, joined};
use super::is_manifest;
use super::recipe::{Check, NEW_PACKAGES, Recipe, Scope, Standing, word};
use crate::path::RepoPath;

/// A manifest in such a folder is no package of the project's, unless a workspace names it.
const ASIDE: &str = "__fixtures__ __tests__ bench benches benchmark benchmarks demo demos doc docs e2e example examples external \
    extern fixture fixtures fuzz playground sample samples template templates test test-data testdata testing tests third-party \
    third_party vendor";

/// The commonest of those, which the gate for new packages passes over even before they are there.
const OFTEN_ASIDE: [&str; 5] = ["examples", "fixtures", "test", "tests", "vendor"];

/// With more members than this, a workspace is tested by one gate.
const MAX_MEMBERS: usize = 60;

pub(super) struct Survey<'a> {
    pub files: Files<'a>,
    manifests: Vec<RepoPath>,
    pub graph: Graph,
    pub jobs: Vec<Job>,
    /// Whether the gates will have a relational database, which begins with no tables.
    pub has_database: bool,
}

/// One language's way to describe packages.
pub(super) struct Ecosystem {
    /// How the names of its manifests begin.
    pub manifests: &'static [&'static str],
    /// The patterns for the members that a folder's files name. One that begins with `!` leaves some out.
    pub members: fn(&Files<'_>) -> Vec<String>,
    pub recipe: fn(&Workspace<'_>) -> Option<Recipe>,
}

/// A package that stands alone, or the root of a workspace with its members.
pub(super) struct Workspace<'a> {
    pub survey: &'a Survey<'a>,
    pub files: Files<'a>,
    /// The root is not among them.
    pub members: Vec<Files<'a>>,
}

impl<'a> Survey<'a> {
    pub fn of(files: Files<'a>) -> Self {
        let is_wanted = |path: &RepoPath| is_manifest(path.name()) || path.name() == b"manage.py";
        let manifests: Vec<_> = files.walk().filter(is_wanted).collect();
        let text = |path: &RepoPath| files.read(&path.to_string()).unwrap_or_default();
        let texts: Vec<_> = manifests.iter().map(|it| (it.clone(), text(it))).collect();
        let jobs = super::ci::jobs(&files);
        Self { graph: Graph::of(&texts), files, manifests, jobs, has_database: false }
    }

    /// The folders that have a manifest of any kind, outer ones first.
    pub fn folders(&self) -> BTreeSet<RepoPath> {
        let folders = self.manifests.iter().map(RepoPath::parent).filter(|it| !is_aside(it));
        folders.chain([RepoPath::default()]).collect()
    }

    pub fn recipes(&self, ecosystem: &Ecosystem) -> Vec<Recipe> {
        let is_its = |it: &&RepoPath| {
            ecosystem.manifests.iter().any(|start| it.name().starts_with(start.as_bytes()))
        };
        let mut folders: BTreeSet<_> =
            self.manifests.iter().filter(is_its).map(RepoPath::parent).collect();
        let mut recipes: Vec<Recipe> = Vec::new();
        while let Some(folder) = folders.pop_first() {
            if is_aside(&folder) {
                continue;
            }
            let files = self.files.at(&folder);
            let patterns = (ecosystem.members)(&files);
            let (members, others): (BTreeSet<_>, _) =
                folders.into_iter().partition(|it| is_member(it, &folder, &patterns));
            folders = others;
            let members = members.iter().map(|it| files.at(it)).collect();
            let recipe = (ecosystem.recipe)(&Workspace { survey: self, files, members });
            // Inside another package, one with no lock file or test script of its own is usually a part of that.
            let is_inner = recipes.iter().any(|it| folder.is_within(&it.folder) && it.has_test());
            let counts = |it: &Recipe| {
                let is_apart = !is_inner || it.lock.is_some() || it.is_of_node() && it.has_test();
                folder.is_root() || it.has_gate_that_runs() && is_apart
            };
            recipes.extend(recipe.filter(counts));
        }
        recipes
    }
}

fn is_aside(folder: &RepoPath) -> bool {
    let is_named =
        |name: &[u8]| ASIDE.split_whitespace().any(|it| it.as_bytes().eq_ignore_ascii_case(name));
    folder.components().any(|name| is_named(name) || name.starts_with(b"{{"))
}

pub(super) fn is_member(folder: &RepoPath, root: &RepoPath, patterns: &[String]) -> bool {
    let matches = |pattern: &str| {
        let whole = joined(&RepoPath::new(globset::escape(&root.to_string())), pattern);
        let glob = whole
            .and_then(|it| GlobBuilder::new(&it.to_string()).literal_separator(true).build().ok());
        glob.is_some_and(|it| it.compile_matcher().is_match(folder.as_path()))
    };
    let is_left_out = patterns.iter().filter_map(|it| it.strip_prefix('!')).any(matches);
    folder.is_within(root) && !is_left_out && patterns.iter().any(|it| matches(it))
}

impl Workspace<'_> {
    pub fn folder(&self) -> &RepoPath {
        &self.files.folder
    }

    /// Whether each member is to have gates of its own.
    pub fn is_split(&self) -> bool {
        (1..=MAX_MEMBERS).contains(&self.members.len())
    }

    /// The way to `folder` from the workspace's root.
    pub fn way_to(&self, folder: &RepoPath) -> String {
        let way = folder.as_path().strip_prefix(self.folder().as_path());
        way.unwrap_or(folder.as_path()).to_string_lossy().into_owned()
    }

    /// The gate that tests any package which appears beside the members or near the root, and so has no gate of its own.
    /// `has_tests` and `test` are shell lines about `$folder`. The `known` members are passed over.
    pub fn gate_for_new_packages(&self, known: &[RepoPath], has_tests: &str, test: &str) -> Check {
        let way = |folder: &RepoPath| word(&format!("./{}", self.way_to(folder)));
        let is_near = |it: &RepoPath| it == self.folder() || it.parent() == *self.folder();
        let parents: BTreeSet<_> = self.members.iter().map(|it| it.folder.parent()).collect();
        let far = parents.iter().filter(|it| !is_near(it)).map(|it| format!(" {}/*", way(it)));
        let globs = format!("./* ./*/*{}", far.collect::<String>());

        let is_member = |folder: &RepoPath| self.members.iter().any(|it| it.folder == *folder);
        let is_searched = |it: &RepoPath| {
            it != self.folder()
                && it.is_within(self.folder())
                && (is_near(&it.parent()) || parents.contains(&it.parent()))
        };
        let others = self.survey.manifests.iter().map(RepoPath::parent).filter(|it| !is_member(it));
        let packages = others.chain(known.iter().cloned()).filter(is_searched);
        let aside = self.files.names().into_iter().map(|it| self.folder().join(&it));
        let aside = aside.filter(|it| is_aside(it) && !parents.contains(it) && !is_member(it));
        let mut names = BTreeSet::from(["*/node_modules/*".to_owned()]);
        let is_free = |name: &&&str| !parents.contains(&self.folder().join(name));
        names.extend(OFTEN_ASIDE.iter().filter(is_free).map(|it| format!("./{it}/*")));
        for folder in packages.chain(aside) {
            names.insert(way(&folder));
            names.extend(
                (is_near(&folder) && !parents.contains(&folder))
                    .then(|| format!("{}/*", way(&folder))),
            );
        }
        let names = Vec::from_iter(names).join("|");
        let run = format!(
            "for folder in {globs}; do\n  case $folder in {names}) continue ;; esac\n  if {has_tests} && ! git check-ignore -q \"$folder\"; then {test}; fi\ndone"
        );
        Check {
            scope: Scope::Everything,
            ..Check::new(NEW_PACKAGES, self.folder(), run, Standing::Blocks)
        }
    }
}
