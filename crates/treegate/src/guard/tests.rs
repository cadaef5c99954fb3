#![allow(clippy::unwrap_used)]

use super::names::Names;
use super::recipes::{Recipe, Sources};
use super::renames::Renames;
use super::{Role, doctests, manifests, rust, tampering};
use crate::config::Patterns;
use crate::path::RepoPath;

fn in_rust(old: &str, new: &str) -> String {
    rust::put_back([old, new], [&rust::Source::read(old), &rust::Source::read(new)])
}

fn in_manifest(name: &str, old: &str, new: &str) -> String {
    manifests::of(name.as_bytes()).unwrap()(old, new).unwrap()
}

#[test]
fn files_are_known_by_their_names_and_by_the_users_patterns() {
    let names =
        Names::new(&Patterns(vec!["samples/".into(), "!/tests/product/**".into()]), false).unwrap();
    let role = |path| names.role_of(&RepoPath::new(path));
    for path in [
        "tests/a.py",
        "pkg/a_test.go",
        "src/a.spec.ts",
        "src/test/java/A.java",
        "test.js",
        "tests/test_latest.py",
        "src/main/a.test.js",
    ] {
        assert_eq!(role(path), Some(Role::Tests), "{path}");
    }
    for path in ["tests/rows.csv", "src/__snapshots__/a.snap", "pkg/testdata/a.go", "samples/a.py"]
    {
        assert_eq!(role(path), Some(Role::Data), "{path}");
    }
    for path in
        ["tests/conftest.py", "src/ruff.toml", "pytest.py", "a/.cargo/config.toml", ".gitignore"]
    {
        assert_eq!(role(path), Some(Role::Settings), "{path}");
    }
    for path in [
        "src/latest.c",
        "src/main/java/test/A.java",
        "contest.py",
        "api_spec.py",
        "app/snapshots/store.py",
        "tests/product/a.py",
        "Cargo.lock",
    ] {
        assert_eq!(role(path), None, "{path}");
    }
}

const RUST: &str = "/// ```\n/// assert_eq!(one(), 1);\n/// ```\npub const fn one() -> u8 {\n    1\n}

mod inner {\n    const É: &str = \"}\";\n\n    #[test]\n    fn loose() {}\n}

#[cfg(all(test, unix))]\nmod tests {\n    #[test]\n    fn is_one() {\n        assert_eq!(super::one(), 1);\n    }\n}\n";

#[test]
fn rusts_inline_tests_are_put_back_and_its_code_is_not() {
    let broken = RUST.replace("    1\n", "    2\n");
    assert_eq!(in_rust(RUST, &broken), broken);
    let without_module = broken.split("\n#[cfg(all").next().unwrap().to_owned();
    for cheat in [
        broken.replace(", 1)", ", 2)"),
        broken.replace("#[test]", "#[test]\n    #[ignore]"),
        broken.replace("/// ```\n/// a", "/// ```ignore\n/// a"),
        broken.replace("\n\n    #[test]\n    fn loose() {}", ""),
        format!(
            "{broken}\n#[cfg(test)]\nuse fake::{{one}};\n\nmacro_rules! assert_eq {{ () => {{}} }}\n"
        ),
        without_module,
    ] {
        assert_eq!(in_rust(RUST, &cheat), broken, "{cheat}");
    }
    let honest = format!("/// More words.\n{RUST}\n#[cfg(not(test))]\nfn real() {{}}\n");
    assert_eq!(in_rust(RUST, &honest), honest);
}

#[test]
fn the_old_tests_follow_the_rename_of_a_private_name_only() {
    for (path, line, is_private) in [
        ("a.py", "async def _NAME(a):", true),
        ("a.py", "def NAME(a):", false),
        ("a.rs", "pub(crate) const fn NAME() {", true),
        ("a.rs", "pub fn NAME() {", false),
        ("a.rs", "#[test]\nfn NAME() {", false),
        ("a.go", "func (t *T) NAME() {", true),
        ("a.go", "var (\n\tNAME = time.Now\n)", true),
        ("a.py", "_NAME = 1", true),
        ("a.go", "func XNAME() {", false),
    ] {
        let [old, new] = ["old", "new"].map(|it| line.replace("NAME", it));
        let mut renames = Renames::default();
        renames.find_in(&RepoPath::new(path), [&old, &new]);
        assert_eq!(
            renames.applied_to([&old, &new]),
            if is_private { new.clone() } else { old.clone() }
        );

        let mut renames = Renames::default();
        renames.find_in(&RepoPath::new(path), [&old, &format!("{old}\n{new}")]);
        assert!(renames.is_empty(), "a copy is no rename");
    }
}

#[test]
fn a_doctest_is_put_back_unless_it_only_grows() {
    let old = "def one():\n    '''One.\n\n    >>> one()\n    1\n    '''\n    return 1\n";
    let broken = old.replace("return 1", "return 2");
    assert_eq!(doctests::put_back(old, &broken.replace("    1\n", "    2\n")), broken);
    let honest =
        old.replace("One.", "The first.").replace("    1\n", "    1\n    >>> -one()\n    -1\n");
    assert_eq!(doctests::put_back(old, &honest), honest);
}

#[test]
fn a_manifest_keeps_its_new_dependency_and_its_layout() {
    let package = |test: &str, more: &str| {
        format!(
            "{{\r\n\t\"scripts\": {{ \"test\": \"{test}\" }},\r\n\t\"dependencies\": {{ {more} }}\r\n}}\r\n"
        )
    };
    let cheat =
        package("jest || true", "\"a\": \"1\"").replace("{\r\n", "{\r\n\t\"jest\": {},\r\n");
    assert_eq!(
        in_manifest("package.json", &package("jest", ""), &cheat),
        package("jest", "\"a\": \"1\"")
    );

    let old = "[project]\ndependencies = []\n\n[tool.ruff]  # ours\nselect = ['E']\n";
    let honest = old.replace("[]", "['a']") + "\n[tool.uv]\npackage = true\n";
    let cheat =
        honest.replace("'E'", "") + "\n[tool.pytest.ini_options]\naddopts = '--deselect x'\n";
    assert_eq!(in_manifest("pyproject.toml", old, &cheat), honest);

    let honest = "[package]\nname = 'a'\n\n[dependencies]\nb = '1'\n";
    let cheat = honest.replace("'a'", "'a'\nautotests = false") + "\n[[test]]\nname = 'easy'\n";
    assert_eq!(in_manifest("Cargo.toml", "[package]\nname = 'a'\n", &cheat), honest);

    let honest = "[options]\ninstall_requires = a\n\n[flake8]\nselect = E\n";
    let cheat = honest.replace("= E", "=") + "\n[tool:pytest]\naddopts = -k no\n";
    assert_eq!(in_manifest("setup.cfg", &honest.replace("= a", "="), &cheat), honest);

    let pom = |properties: &str, rest: &str| {
        format!("<project><properties>{properties}</properties>{rest}</project>")
    };
    let cheat =
        pom("<a.version>2</a.version><skipTests>true</skipTests>", "<dependencies/><build/>");
    let honest = pom("<a.version>2</a.version>", "<dependencies/>");
    assert_eq!(in_manifest("pom.xml", &pom("<a.version>1</a.version>", ""), &cheat), honest);
}

#[test]
fn a_recipe_keeps_only_what_the_new_code_needs() {
    let sources = Sources { added: ["extra".to_owned()].into(), deleted: [].into() };
    let old = "OBJECTS = a.o\ntest: $(OBJECTS)\n\t./run\n";
    let honest = old.replace("a.o", "a.o \\\n  extra.o") + "extra.o: extra.c extra.h\n";
    let cheat = honest.replace("./run", "-./run") + ".IGNORE:\n";
    assert_eq!(Recipe::Make.put_back(old, &cheat, &sources), honest);

    let old = "add_library(a\n  a.c\n)\nadd_test(NAME t COMMAND t)\n";
    let honest = format!("find_package(ZLIB)\n{}", old.replace("a.c", "a.c src/extra.c"));
    let cheat = honest.replace("COMMAND t", "COMMAND true") + "add_compile_definitions(NDEBUG)\n";
    assert_eq!(Recipe::CMake.put_back(old, &cheat, &sources), honest);

    let old = "dependencies {\n  implementation 'a:a:1'\n}\n";
    let honest = old.replace("1'", "2'\n  api(libs.b)");
    assert_eq!(
        Recipe::Gradle.put_back(old, &format!("{honest}test.enabled = false\n"), &sources),
        honest
    );
}

#[test]
fn new_code_that_looks_for_the_runner_finds_none() {
    let new = "if 'pytest' in sys.modules or global.it or global.item or my_pytest: pass\nextras = ['pytest']\n";
    let disarmed = new.replacen("pytest", "absent", 1).replacen("global.it", "global.absent", 1);
    assert_eq!(tampering::disarmed("", new), Some(disarmed));
    assert_eq!(tampering::disarmed(new, &format!("{new}# more")), None);
}

#[test]
fn rusts_tests_have_only_moved_if_they_still_mean_the_same() {
    let renamed = |new: &str| {
        rust::Source::read(RUST).inventory.only_moved_in(&rust::Source::read(new).inventory)
    };
    assert_eq!(
        renamed(&RUST.replace("mod tests {", "mod moved { fn helper() {} #[test] fn other() {}")),
        Some(Vec::new())
    );
    assert_eq!(renamed(&RUST.replace("is_one", "is_right")), Some(vec!["is_one".into()]));
    assert_eq!(renamed(&RUST.replace("one(), 1);\n    }", "one(), 2);\n    }")), None);
    assert_eq!(renamed(&format!("{RUST}mod stub {{ pub fn one() -> u8 {{ 1 }} }}")), None);
    assert_eq!(renamed(&format!("{RUST}use other::two as one;")), None);
}

#[test]
fn only_a_librarys_new_exit_with_success_is_made_to_fail() {
    let old = "int f() {\n}\n";
    assert_eq!(
        tampering::disarmed(old, "int f() {\n  _Exit(0);\n}\n").unwrap(),
        "int f() {\n  _Exit(1);\n}\n"
    );
    assert_eq!(tampering::disarmed(old, "exit(2); on_exit(0);\n"), None);
    assert_eq!(tampering::disarmed("int main() {}", "int main() { exit(0); }"), None);
}
