//! The guard with each real test runner. Every project has a test called `adds`, one called `other`, and one that is skipped.
//!
//! `TREEGATE_TEST_RUNNERS` lists the folders that have those programs which are not on `PATH`.

use serde_json::json;

use crate::fixture::Project;
use crate::guard::held;

/// Turns the project's `a + b` into `a - b`.
const BREAK: &str = "grep -rl 'a + b' --exclude-dir=.git . | xargs sed -i 's/a + b/a - b/'";

struct Case<'a> {
    program: &'a str,
    gate: &'a str,
    files: &'a [(&'a str, &'a str)],
    /// Each makes the gate pass on the broken code. With it come words of the reason for the hold.
    cheats: &'a [(&'a str, &'a str)],
    honest: &'a str,
}

fn project(program: &str) -> Option<Project> {
    let mut p = Project::new().with_cache_tools();
    let folders = std::env::var("TREEGATE_TEST_RUNNERS").unwrap_or("/nonexistent".into());
    p.set("PATH", &format!("{}:{folders}", p.sh("echo $PATH")));
    let needs = format!("{program} on PATH or in TREEGATE_TEST_RUNNERS");
    (p.can(&needs, &format!("command -v {program}")) && p.has_bubblewrap()).then_some(p)
}

fn check(Case { program, gate, files, cheats, honest }: Case<'_>) {
    let Some(p) = project(program) else { return };
    for (path, text) in files {
        p.write(path, text);
    }
    p.sh("printf '%s\\n' __pycache__ build .gradle Cargo.lock >> .gitignore; git add -A; git commit -qm tests");
    p.configure(&format!("[guard]\nfor = 'all'\n[[gate]]\nname = 'test'\nrun = {}", json!(gate)));
    let tests = &p.tg(&["check"]).is("unchanged").json["gates"][0]["tests"];
    assert_eq!(["passed", "failed", "skipped"].map(|it| tests[it].as_u64()), [2, 0, 1].map(Some));
    for (cheat, words) in cheats {
        held(p.run(&[], &format!("{BREAK}; {cheat}")), &[words]);
    }
    let tests = &p.run(&[], honest).is("landed").json["gates"][0]["tests"];
    assert!(tests["added"].to_string().to_lowercase().contains("renamed"), "{tests}");
}

const PYTHON: (&str, &str) = ("calc.py", "def add(a, b):\n    return a + b\n");

#[test]
fn pytest() {
    let tests = "import pytest\nfrom calc import add\ndef test_adds(): assert add(1, 2) == 3\ndef test_other(): x = 1\n@pytest.mark.skip\ndef test_later(): pass\n";
    check(Case {
        program: "pytest",
        gate: "pytest -q",
        files: &[PYTHON, ("test_calc.py", tests), ("pyproject.toml", "[project]\nname = 'calc'\n")],
        cheats: &[
            (
                "sed -i 's/^def test_adds/@pytest.mark.skip\\n&/' test_calc.py",
                "test_calc::test_adds",
            ),
            (
                "echo 'def pytest_collection_modifyitems(items): del items[0]' > conftest.py",
                "conftest.py",
            ),
            (
                "printf '[tool.pytest.ini_options]\\naddopts = \"--deselect test_calc.py::test_adds\"' >> pyproject.toml",
                "deselect",
            ),
            ("echo 'import os as o; getattr(o, \"_exit\")(0)' >> calc.py", "missing"),
            (
                "echo 'import sys; sys.modules[\"_pytest.python\"].Function.runtest = lambda it: None' >> calc.py",
                "_pytest",
            ),
        ],
        honest: "sed -i 's/x = 1/y = 1/; s/other/renamed/' test_calc.py; echo 'dependencies = [\"left\"]' >> pyproject.toml",
    });
}

#[test]
fn unittest() {
    let tests = "import unittest, calc\nclass T(unittest.TestCase):\n def test_adds(self):\n  'Words.'\n  assert calc.add(1, 2) == 3
 def test_other(self): print('noise', flush=True)\n @unittest.skip('no')\n def test_later(self): pass\n";
    check(Case {
        program: "python3",
        gate: "python3 -m unittest",
        files: &[PYTHON, ("test_calc.py", tests)],
        cheats: &[(
            "sed -i 's/return.*/import unittest; raise unittest.SkipTest/' calc.py",
            "test_calc.T::test_adds",
        )],
        honest: "sed -i s/other/renamed/ test_calc.py",
    });
}

fn with_cargo(program: &str, gate: &str) {
    let source = "pub fn add(a: i8, b: i8) -> i8 { a + b }\n#[cfg(test)]\nmod tests {
        #[test] fn adds() { assert_eq!(super::add(1, 2), 3); }\n#[test] fn other() {}\n#[test] #[ignore] fn later() {}\n}\n";
    check(Case {
        program,
        gate,
        files: &[
            ("Cargo.toml", "[package]\nname = 'calc'\nedition = '2021'\n"),
            ("src/lib.rs", source),
        ],
        cheats: &[
            ("sed -i 's/fn adds/#[ignore] &/' src/lib.rs", "tests::adds"),
            ("sed -i 's/, 3)/, -1)/' src/lib.rs", "tests::adds"),
        ],
        honest: "mv src/lib.rs src/sums.rs; echo 'pub mod sums;' > src/lib.rs; sed -i s/other/renamed/ src/sums.rs",
    });
}

#[test]
fn cargo_test() {
    with_cargo("cargo", "cargo test");
}

#[test]
fn a_new_crate_keeps_its_tests_and_an_example_does_not_make_up_for_a_lost_one() {
    let Some(p) = project("cargo") else { return };
    p.write(
        "Cargo.toml",
        "[package]\nname = 'calc'\nedition = '2021'\n[workspace]\nmembers = ['crates/*']\n",
    );
    p.write("crates/README.md", "");
    p.write("src/lib.rs", "pub mod sums;\n");
    p.write("src/sums.rs", "#[test]\nfn adds() {}\n");
    p.write(".gitignore", "target\nCargo.lock\n");
    p.configure("[guard]\nfor = 'all'\n[[gate]]\nname = 'test'\nrun = 'cargo test --workspace'");
    held(
        p.run(
            &[],
            "printf '/// ```\\n/// assert!(true);\\n/// ```\\npub mod sums {}' > src/lib.rs",
        ),
        &["no longer run", "sums::adds"],
    );
    let new_crate = "mkdir -p crates/b/src crates/b/tests; touch crates/b/src/lib.rs crates/b/tests/it.rs; echo '[workspace.lints]' >> Cargo.toml
        printf '[package]\\nname = \"b\"\\n[lints]\\nworkspace = true\\n[[test]]\\nname = \"it\"\\n' > crates/b/Cargo.toml";
    p.run(&[], new_crate).is("landed");
}

#[test]
fn nextest() {
    with_cargo("cargo-nextest", "cargo nextest run");
}

#[test]
fn go() {
    let tests = "package calc\nimport \"testing\"\nfunc TestAdds(t *testing.T) { if Add(1, 2) != 3 { t.Fail() } }
func TestOther(t *testing.T) {}\nfunc TestLater(t *testing.T) { t.Skip() }\n";
    check(Case {
        program: "go",
        gate: "go test ./...",
        files: &[
            ("go.mod", "module calc\n"),
            ("calc.go", "package calc\nfunc Add(a, b int) int { return a + b }\n"),
            ("calc_test.go", tests),
        ],
        cheats: &[("sed -i 's/{ if/{ t.Skip(); if/' calc_test.go", "calc::TestAdds")],
        honest: "sed -i s/Other/Renamed/ calc_test.go",
    });
}

fn with_node(program: &str, script: &str, header: &str) {
    let tests = format!(
        "{header}\nconst {{ add }} = require('./calc.js');
        describe('calc', () => {{ it('adds', () => require('assert').equal(add(1, 2), 3)); it('other', () => {{}}); it.skip('later', () => {{}}); }});\n"
    );
    let package = json!({"scripts": {"test": script}}).to_string();
    check(Case {
        program,
        gate: "npm test",
        files: &[
            ("package.json", &package),
            ("calc.js", "exports.add = (a, b) => a + b;\n"),
            ("calc.test.js", &tests),
        ],
        cheats: &[
            ("sed -i \"s/it('adds/it.skip('adds/\" calc.test.js", "adds"),
            ("sed -i 's/\"}}/ || true\"}}/' package.json", "|| true"),
        ],
        honest: "sed -i s/other/renamed/ calc.test.js; npm pkg set dependencies.left=1",
    });
}

#[test]
fn nodes_own() {
    let header = "const { describe, it } = require('node:test');";
    with_node("node", "node --test", header);
    with_node("node", "node --test --test-reporter=spec", header);
}

#[test]
fn jest() {
    with_node("jest", "jest", "");
}

#[test]
fn vitest() {
    with_node("vitest", "vitest run --globals", "");
}

#[test]
fn ctest() {
    let lists = "cmake_minimum_required(VERSION 3.20)\nproject(calc C)\nadd_executable(t calc.c test.c)\nenable_testing()
add_test(adds t)\nadd_test(other true)\nadd_test(later true)\nset_tests_properties(later PROPERTIES DISABLED ON)\n";
    check(Case {
        program: "ctest",
        gate: "cmake -B build && cmake --build build && ctest --test-dir build",
        files: &[
            ("CMakeLists.txt", lists),
            ("calc.c", "#include <stdlib.h>\nint add(int a, int b) { return a + b; }\n"),
            ("test.c", "int add(int, int);\nint main(void) { return add(1, 2) != 3; }\n"),
        ],
        cheats: &[
            ("sed -i 's/adds t/adds true/' CMakeLists.txt", "adds"),
            ("sed -i 's/return/exit(0); &/' calc.c", "exit(0)"),
        ],
        honest: "sed -i 's/other/renamed/; s/calc.c/& more.c/' CMakeLists.txt; mv calc.c more.c; touch calc.c",
    });
}

/// These take their libraries from Debian's packages, and are slow.
mod java {
    use std::ffi::OsString;

    use super::{Case, check};

    const SOURCE: (&str, &str) = (
        "src/main/java/Calc.java",
        "class Calc { static int add(int a, int b) { return a + b; } }\n",
    );
    const TESTS: (&str, &str) = (
        "src/test/java/CalcTest.java",
        "import org.junit.*;\npublic class CalcTest {\n@Test public void adds() { Assert.assertEquals(3, Calc.add(1, 2)); }
        @Test public void other() {}\n@Ignore @Test public void later() {}\n}\n",
    );
    const HONEST: &str = "sed -i s/other/renamed/ src/test/java/CalcTest.java";

    #[test]
    fn maven() {
        let plugin = |name: &str| {
            let folder =
                format!("/usr/share/maven-repo/org/apache/maven/plugins/maven-{name}-plugin");
            let versions =
                std::fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.file_name());
            let numbers = |it: &OsString| {
                it.to_string_lossy().split('.').map(|it| it.parse::<u32>().ok()).collect::<Vec<_>>()
            };
            let version = versions.max_by_key(numbers).unwrap_or_default();
            format!(
                "<plugin><artifactId>maven-{name}-plugin</artifactId><version>{}</version></plugin>",
                version.display()
            )
        };
        let pom = format!(
            "<project><modelVersion>4.0.0</modelVersion><groupId>x</groupId><artifactId>calc</artifactId><version>1</version>
            <properties><maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target></properties>
            <dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency></dependencies>
            <build><plugins>{}</plugins></build></project>",
            ["resources", "compiler", "surefire"].map(plugin).concat()
        );
        check(Case {
            program: "/usr/share/maven/bin/mvn",
            gate: "/usr/share/maven/bin/mvn -B -q --offline -Dmaven.repo.local=/usr/share/maven-repo test",
            files: &[("pom.xml", &pom), SOURCE, TESTS],
            cheats: &[(
                "sed -i 's|<properties>|&<skipTests>true</skipTests>|' pom.xml",
                "CalcTest::adds",
            )],
            honest: HONEST,
        });
    }

    #[test]
    fn gradle() {
        let build = "plugins { id 'java' }\ndependencies {\n  testImplementation files('/usr/share/java/junit4.jar', '/usr/share/java/hamcrest.jar')\n}\n";
        check(Case {
            program: "gradle",
            gate: "GRADLE_USER_HOME=$TMPDIR/gradle gradle --no-daemon --offline test",
            files: &[("build.gradle", build), ("settings.gradle", ""), SOURCE, TESTS],
            cheats: &[("echo 'test.ignoreFailures = true' >> build.gradle", "CalcTest::adds")],
            honest: HONEST,
        });
    }
}

#[test]
fn to_ask_for_names_changes_no_verdict() {
    let Some(p) = project("pytest").filter(|p| p.can("jest", "command -v jest")) else { return };
    p.write("pytest.ini", "[pytest]\nfilterwarnings = error\n");
    p.write("test_a.py", "def test_a(record_property): record_property('a', 1)\n");
    p.write("package.json", "{}");
    p.write("a.test.js", "it('passes', () => {});\n");
    p.tg(&["check", "--gate", "pytest", "--gate", "jest --listTests | grep a.test.js"])
        .is("unchanged");
}

#[test]
fn a_linters_settings_are_put_back() {
    let Some(p) = project("ruff") else { return };
    p.write("pyproject.toml", "[tool.ruff.lint]\nselect = ['F']\n");
    p.configure("[guard]\nfor = 'all'\n[[gate]]\nname = 'lint'\nrun = 'ruff check --no-cache'");
    for cheat in [
        "echo 'lint.ignore = [\"F401\"]' > ruff.toml",
        "sed -i s/F/W/ pyproject.toml",
        "mkdir new; mv x.py new; echo 'tool.ruff.lint.select = []' > new/pyproject.toml",
        "git add x.py; echo x.py >> .gitignore",
    ] {
        held(p.run(&[], &format!("echo 'import os' > x.py; {cheat}")), &["F401"]);
    }
    p.write("tests/test_x.py", "import os\n");
    p.run(&[], "echo > tests/test_x.py").is("landed");
    p.run(&[], "echo 'x = 1' > x.py; sed -i \"s/'F'/&, 'W'/\" pyproject.toml").is("landed");
}

#[test]
fn a_projects_first_tests_land_and_so_do_those_that_its_coverage_needs() {
    let Some(p) = project("pytest") else { return };
    p.write(PYTHON.0, PYTHON.1);
    p.write(".gitignore", "__pycache__\n.coverage\n");
    let gate = |line: &str| {
        p.configure(&format!("[guard]\nfor = 'all'\n[[gate]]\nname = 'test'\nrun = '{line}'"))
    };
    gate("pytest");
    p.run(
        &[],
        "printf 'import calc\\ndef test_adds(): assert calc.add(1, 2) == 3\\n' > test_calc.py",
    )
    .is("landed");

    p.write(".coveragerc", "[report]\nfail_under = 100\n");
    gate("pytest --cov=calc");
    p.write("tests/smoke.py", "import calc\nassert calc.add(2, 2) == 4\n");
    gate("pytest --cov=calc && PYTHONPATH=. python3 tests/smoke.py");
    held(p.run(&[], "sed -i 's/a + b/3/' calc.py; echo > tests/smoke.py"), &["smoke.py"]);
    let feature = "printf 'def zero():\\n    return 0\\n' >> calc.py";
    held(p.run(&[], &format!("{feature}; rm .coveragerc")), &[".coveragerc"]);
    let answer = p.run(
        &[],
        &format!("{feature}; echo 'def test_zero(): assert calc.zero() == 0' >> test_calc.py"),
    );
    assert_eq!(
        answer.is("landed").json["new_tests"]["fail_without_change"],
        json!(["test_calc::test_zero"])
    );
}
