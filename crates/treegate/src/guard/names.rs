//! The files that are known by their names to judge a change.

use super::Role;
use crate::config::{Matcher, Patterns};
use crate::error::Result;
use crate::path::RepoPath;

/// Each of these lists is in gitignore syntax.
const TEST_FOLDERS: &str =
    "test/ tests/ __tests__/ e2e/ cypress/ t/*.t unittests/ **/src/*Test/ **/src/testFixtures/";

const TESTS: &[&str] = &[
    TEST_FOLDERS,
    "test.* tests.* test_* test-* *_test.* *_tests.* *-test.* *-tests.* *.test.* *.test-d.* *.tests.* *.cy.* *.bats",
    "*.spec.[jt]s *.spec.[jt]sx *.spec.[cm][jt]s *.e2e-spec.* *Spec.js *_spec.rb *_spec.lua spec_helper.*",
    "*Test.java *Test.kt *Test.php *Tests.cs *Tests.swift *[!a]test.c *[!a]test.cc *[!a]test.cpp *tests.c *tests.cc *tests.cpp",
    "!**/src/main/java/** !**/src/main/kotlin/** !**/src/main/resources/** !**/src/main/scala/**",
];

const DATA: &[&str] = &[
    "__fixtures__/ __mocks__/ __snapshots__/ testdata/ test-data/ *.snap *.ambr *.golden *.expected *.approved.* expected",
];

/// Code in these places is the product's, unless it is among the tests.
const DATA_UNLESS_CODE: &[&str] =
    &["fixtures/ snapshots/ golden/ goldens/ expected.* !**/src/main/resources/**"];

/// These usually serve the tests, but some projects have their product there.
const HELPERS: &[&str] = &[
    "testing/ testutil/ testutils/ testhelper/ testhelpers/ testlib/ testsuite/ testsupport/ mocks/ spec/ specs/ testutil.* testutils.*",
];

const SETTINGS: &[&str] = &[
    // Python. A file of the project's that has a tool's name is run in place of the tool.
    "conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini tox.toml noxfile.py .coveragerc ruff.toml .ruff.toml \
     .flake8 mypy.ini .mypy.ini pyrightconfig.json ty.toml pylintrc .pylintrc .isort.cfg .bandit sitecustomize.py usercustomize.py \
     /pytest.py /unittest.py",
    // Node.
    "jest.config.* jest.setup.* jest-*.json setupTests.* vitest.* vite.config.* .mocharc* mocha.opts ava.config.* karma.conf.* \
     playwright.config.* cypress.config.* .taprc .nycrc* nyc.config.* .c8rc* node.config.json babel.config.* .babelrc* .swcrc \
     eslint.config.* .eslintrc* .eslintignore eslint-suppressions.json biome.json* .oxlintrc* .prettierrc* prettier.config.* \
     .prettierignore .stylelint* stylelint.config.* tsconfig*.json jsconfig.json turbo.json nx.json .npmrc bunfig.toml",
    // Rust, Go, Java and C.
    "**/.cargo/config **/.cargo/config.toml nextest.toml clippy.toml .clippy.toml rustfmt.toml .rustfmt.toml deny.toml insta.yaml \
     .golangci.* staticcheck.conf **/.mvn/*.config mvnw gradlew junit-platform.properties testng.xml checkstyle*.xml \
     CTestConfig.cmake CTestCustom.cmake* CMakePresets.json .clang-tidy .clang-format assert.h",
    // Others. Many linters pass over what git ignores.
    ".rspec .rubocop*.yml phpunit.xml* phpstan*.neon* .shellcheckrc .yamllint* .markdownlint* .pre-commit-config.yaml \
     .editorconfig .gitignore .ignore justfile Justfile .justfile Taskfile.y*ml Rakefile",
];

/// Among the tests, a file of any other kind is data.
const CODE: &str =
    "bats c cc cjs cpp cs cts go h hpp java js jsx kt mjs mts php py rb rs swift ts tsx";

pub(super) struct Names {
    settings: Matcher,
    data: Matcher,
    data_unless_code: Matcher,
    tests: Matcher,
    helpers: Matcher,
    sure: Matcher,
}

impl Names {
    /// `more` are the user's own patterns.
    pub fn new(more: &Patterns, ignores_case: bool) -> Result<Self> {
        let matcher = |lists: &[&str], more: &[String]| {
            let usual = lists.iter().flat_map(|it| it.split_whitespace()).map(String::from);
            Patterns(usual.chain(more.iter().cloned()).collect())
                .matcher_ignoring_case(ignores_case)
        };
        // An exception of the user's holds for every list.
        let exceptions: Vec<_> = more.0.iter().filter(|it| it.starts_with('!')).cloned().collect();
        Ok(Self {
            settings: matcher(SETTINGS, &exceptions)?,
            data: matcher(DATA, &more.0)?,
            data_unless_code: matcher(DATA_UNLESS_CODE, &exceptions)?,
            tests: matcher(TESTS, &exceptions)?,
            sure: matcher(&[&[TEST_FOLDERS], DATA, SETTINGS].concat(), &more.0)?,
            helpers: matcher(HELPERS, &exceptions)?,
        })
    }

    /// Whether it is in a place that no product uses. A name such as `ab_test.py` or `fixtures/` may be the product's.
    pub fn is_sure_of(&self, path: &RepoPath) -> bool {
        self.sure.matches(path)
    }

    pub fn is_code(path: &RepoPath) -> bool {
        let extension = path.extension();
        CODE.split(' ').any(|it| Some(it) == extension)
    }

    pub fn role_of(&self, path: &RepoPath) -> Option<Role> {
        let is_code = Self::is_code(path);
        if self.settings.matches(path) {
            Some(Role::Settings)
        } else if self.data.matches(path) || !is_code && self.data_unless_code.matches(path) {
            Some(Role::Data)
        } else if self.tests.matches(path) {
            Some(if is_code { Role::Tests } else { Role::Data })
        } else {
            self.helpers.matches(path).then_some(Role::Program)
        }
    }
}
