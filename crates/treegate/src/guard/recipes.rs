//! The files of Make, CMake and Gradle, in which any statement can decide which tests run.
//!
//! Such a file is put back, apart from what the new code needs in order to be built: its new and
//! deleted sources, and its dependencies.

use std::collections::BTreeSet;

use similar::{Algorithm, DiffTag, capture_diff_slices};

use crate::path::RepoPath;

const CMAKE_DEPENDENCIES: &str = "add_library find_package pkg_check_modules fetchcontent_declare fetchcontent_makeavailable \
    include_directories target_include_directories target_link_libraries target_sources";

const GRADLE_DEPENDENCIES: &str = "annotationProcessor api compileOnly implementation kapt ksp runtimeOnly \
    testCompileOnly testImplementation testRuntimeOnly";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Recipe {
    Make,
    CMake,
    Gradle,
}

/// The endings of what a compiler reads and writes.
const COMPILED: &str = "S a c cc cpp cu cxx f f90 h hh hpp lo m mm o s";

/// The names of the sources that a change adds and deletes, without their folders and endings.
#[derive(Default)]
pub(super) struct Sources {
    pub added: Stems,
    pub deleted: Stems,
}

type Stems = BTreeSet<String>;

/// It is `None` for a word that names no source and no object file.
pub(super) fn stem_of(word: &str) -> Option<&str> {
    let (stem, ending) = word.rsplit('/').next()?.rsplit_once('.')?;
    COMPILED.split(' ').any(|it| it == ending).then_some(stem)
}

impl Recipe {
    pub fn of(path: &RepoPath) -> Option<Self> {
        let name = String::from_utf8_lossy(path.name());
        let ends = |ends: &[&str]| ends.iter().any(|it| name.ends_with(it));
        Some(match &*name {
            "Makefile" | "makefile" | "GNUmakefile" | "Makefile.am" => Self::Make,
            "CMakeLists.txt" => Self::CMake,
            _ if ends(&[".mk"]) => Self::Make,
            _ if ends(&[".cmake"]) => Self::CMake,
            _ if ends(&[".gradle", ".gradle.kts"]) => Self::Gradle,
            _ => return None,
        })
    }

    pub fn put_back(self, old: &str, new: &str, sources: &Sources) -> String {
        let was = self.statements(old);
        let is = self.statements(new);
        let mut text = String::new();
        let mut push = |statement: &str| {
            if !text.is_empty() && !text.ends_with('\n') {
                text.push('\n');
            }
            text += statement;
        };
        for operation in capture_diff_slices(Algorithm::Patience, &was, &is) {
            let (tag, removed, added) = operation.as_tag_tuple();
            let mut added: Vec<_> = is[added].iter().filter(|_| tag != DiffTag::Equal).collect();
            for statement in &was[removed] {
                match added.iter().position(|it| self.may_replace(statement, it, sources)) {
                    Some(index) => {
                        added
                            .drain(..index)
                            .filter(|it| self.may_add(it, sources))
                            .for_each(|it| push(it));
                        push(added.remove(0));
                    }
                    None if tag != DiffTag::Equal && self.may_remove(statement, sources) => {}
                    None => push(statement),
                }
            }
            added.into_iter().filter(|it| self.may_add(it, sources)).for_each(|it| push(it));
        }
        text
    }

    /// Each has whole lines. A rule of Make has its commands with it.
    pub fn statements(self, text: &str) -> Vec<&str> {
        let mut statements = Vec::new();
        let mut start = 0;
        let mut end = 0;
        let mut depth = 0;
        for line in text.split_inclusive('\n') {
            end += line.len();
            let code = line.split('#').next().unwrap_or_default();
            depth = (depth + code.matches('(').count()).saturating_sub(code.matches(')').count());
            let goes_on = match self {
                Self::Make => line.trim_end().ends_with('\\') || text[end..].starts_with('\t'),
                Self::CMake | Self::Gradle => depth > 0,
            };
            if !goes_on || end == text.len() {
                statements.push(&text[start..end]);
                start = end;
            }
        }
        statements
    }

    fn may_replace(self, old: &str, new: &str, sources: &Sources) -> bool {
        let rest = |statement, stems| {
            words(statement).filter(|it| !is_for_building(it, stems)).collect::<Vec<_>>()
        };
        let was = rest(old, &sources.deleted);
        let is = rest(new, &sources.added);
        // What a target of CMake's loses may be a source whose tests would fail.
        let only_adds =
            self == Self::Gradle || words(old).all(|word| words(new).any(|it| it == word));
        was == is && !was.is_empty()
            || self.is_dependency(old) && self.is_dependency(new) && only_adds
    }

    fn may_add(self, statement: &str, sources: &Sources) -> bool {
        self.is_dependency(statement) || self.is_only_about(statement, &sources.added)
    }

    fn may_remove(self, statement: &str, sources: &Sources) -> bool {
        self == Self::Gradle && self.is_dependency(statement)
            || self.is_only_about(statement, &sources.deleted)
    }

    fn is_dependency(self, statement: &str) -> bool {
        let command = words(statement).next().unwrap_or_default();
        match self {
            Self::Make => false,
            // One that is about a new test would name a target that is not put back.
            Self::CMake => {
                CMAKE_DEPENDENCIES.split_whitespace().any(|it| it.eq_ignore_ascii_case(command))
                    && !statement.to_lowercase().contains("test")
            }
            Self::Gradle => {
                GRADLE_DEPENDENCIES.split_whitespace().any(|it| it == command)
                    && !statement.contains([';', '{'])
            }
        }
    }

    /// Whether it is the rule that builds one of the `sources`, or only adds such sources to a list.
    fn is_only_about(self, statement: &str, sources: &Stems) -> bool {
        let all: Vec<_> = words(statement).collect();
        let are_sources =
            |rest: &[&str]| !rest.is_empty() && rest.iter().all(|it| is_for_building(it, sources));
        match (self, &all[..]) {
            (Self::Make, [_, "+=", rest @ ..])
            | (Self::CMake, ["list", "APPEND", _, rest @ ..]) => are_sources(rest),
            (Self::Make, _) => statement
                .split_once(':')
                .is_some_and(|it| are_sources(&words(it.0).collect::<Vec<_>>())),
            _ => false,
        }
    }
}

fn words(statement: &str) -> impl Iterator<Item = &str> {
    statement
        .split(|it: char| it.is_whitespace() || "()\\\"',".contains(it))
        .filter(|it| !it.is_empty())
}

/// Whether it names one of the `sources`, its object file, or a library to link.
fn is_for_building(word: &str, sources: &Stems) -> bool {
    let is_library = word
        .strip_prefix("-l")
        .is_some_and(|it| !it.is_empty() && it.chars().all(char::is_alphanumeric));
    is_library
        || !word.contains(['=', ';', '|']) && stem_of(word).is_some_and(|it| sources.contains(it))
}
