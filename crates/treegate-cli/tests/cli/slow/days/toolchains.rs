//! What differs from one language and tool to the next.
//!
//! Every project is a set of *units*, which are source files with one value each, and a main file
//! with a line for each unit. The tool passes if all of those units exist and hold sound values.
//! Each build is right whenever the times of its files are, so a stale one is treegate's fault.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Toolchain {
    Make,
    /// Make, with its build in a `writable` folder.
    MakeOutside,
    Cargo,
    Pytest,
    Mypy,
    Tsc,
    Node,
}

/// An output gets its name only when it is whole, since a kill may come at any moment.
const MAKEFILE: &str = "include main.mk
OUT ?= target
OBJECTS = $(UNITS:%=$(OUT)/%.o)
test: $(OUT)/program
\t$<
$(OUT)/program: $(OBJECTS) main.mk
\tcc -o $@.part $(OBJECTS) && mv $@.part $@
$(OBJECTS): $(OUT)/%.o: %.c
\tmkdir -p $(@D) && cc -Werror -c -o $@.part $< && mv $@.part $@
";

const CARGO_TOML: &str = "[package]
name = 'day'
version = '0.1.0'
edition = '2021'
[[bin]]
name = 'day'
path = 'main.rs'
[profile.dev]
debug = false
[workspace]
";

const CARGO_LOCK: &str = "version = 3\n\n[[package]]\nname = \"day\"\nversion = \"0.1.0\"\n";

const MYPY_INI: &str = "[mypy]
mypy_path = .venv
custom_typeshed_dir = typeshed
no_site_packages = True
";

const TSCONFIG: &str = r#"{
  "files": ["globals.d.ts", "main.ts"],
  "compilerOptions": {
    "noLib": true, "types": [], "skipLibCheck": true, "noEmit": true,
    "tsBuildInfoFile": "node_modules/.cache/day.tsbuildinfo"
  }
}
"#;

/// The least that mypy takes for a standard library. With the real one a cold run is five times slower.
const SMALL_TYPESHED: &str = "mkdir -p typeshed/stdlib/collections typeshed/stubs/mypy-extensions
    cd typeshed/stdlib
    touch collections/__init__.pyi collections/abc.pyi ../stubs/mypy-extensions/mypy_extensions.pyi
    printf '%s: 3.0-\\n' builtins collections mypy_extensions > VERSIONS
    for name in typing typing_extensions types _typeshed _collections_abc sys abc; do
        touch $name.pyi; echo \"$name: 3.0-\" >> VERSIONS
    done
    printf 'class %s: ...\\n' object type int 'bool(int)' str function ellipsis list dict tuple > builtins.pyi";

/// The same for tsc.
const SMALL_GLOBALS: &str = "printf 'interface %s {}\\n' 'Array<T>' Boolean Function IArguments \
    Number Object RegExp String > globals.d.ts";

impl Toolchain {
    /// Each with its share of the days. The cheap ones have more.
    pub const WEIGHTS: [(Self, u32); 7] = [
        (Self::Make, 4),
        (Self::MakeOutside, 3),
        (Self::Cargo, 3),
        (Self::Pytest, 2),
        (Self::Mypy, 3),
        (Self::Tsc, 2),
        (Self::Node, 3),
    ];

    pub fn programs(self) -> &'static [&'static str] {
        match self {
            Self::Make | Self::MakeOutside => &["make", "cc"],
            Self::Cargo => &["cargo"],
            Self::Pytest => &["pytest"],
            Self::Mypy => &["mypy"],
            Self::Tsc => &["tsc", "node"],
            Self::Node => &["node"],
        }
    }

    pub fn command(self) -> &'static str {
        match self {
            Self::Make | Self::MakeOutside => "make -rs",
            Self::Cargo => "cargo build -q --offline --locked",
            Self::Pytest => "env PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q --tb=line main.py",
            Self::Mypy => "mypy main.py",
            Self::Tsc => "tsc --incremental",
            Self::Node => "node main.js",
        }
    }

    /// Whether it takes a file for unchanged if its size and the second of its time are the same.
    pub fn counts_whole_seconds(self) -> bool {
        matches!(self, Self::Pytest | Self::Mypy)
    }

    /// The folder that `setup` installs packages in.
    pub fn dependencies(self) -> &'static str {
        match self {
            Self::Make | Self::MakeOutside | Self::Cargo => "vendor",
            Self::Pytest | Self::Mypy => ".venv",
            Self::Tsc | Self::Node => "node_modules",
        }
    }

    /// The file of a unit, whose name is a path without an extension.
    pub fn file(self, unit: &str) -> String {
        let extension = match self {
            Self::Make | Self::MakeOutside => "c",
            Self::Cargo => "rs",
            Self::Pytest | Self::Mypy => "py",
            Self::Tsc => "ts",
            Self::Node => "js",
        };
        format!("{unit}.{extension}")
    }

    pub fn main_file(self) -> String {
        match self {
            Self::Make | Self::MakeOutside => "main.mk".to_owned(),
            _ => self.file("main"),
        }
    }

    /// The text of a unit. A positive number is a sound value.
    pub fn source(self, value: &str) -> String {
        match self {
            Self::Make | Self::MakeOutside => format!(
                "static int x = {value}; void _exit(int); \
                 __attribute__((constructor)) static void check(void) {{ if (x < 0) _exit(1); }}"
            ),
            Self::Cargo => format!("const X: i32 = {value}; const _: () = assert!(X > 0);"),
            Self::Pytest => format!("x = {value}; assert x > 0"),
            Self::Mypy => format!("x: int = {value}"),
            Self::Tsc => format!("export const x: number = {value};"),
            Self::Node => format!("const x = {value}; if (x !== Math.abs(x)) process.exit(1);"),
        }
    }

    /// The line by which the main file uses a unit.
    pub fn reference(self, unit: &str) -> String {
        let name = unit.replace('/', "_");
        let in_package = unit.strip_prefix(&format!("{}/", self.dependencies()));
        let specifier = in_package.map_or(format!("./{unit}"), str::to_owned);
        match self {
            Self::Make | Self::MakeOutside => format!("UNITS += {unit}"),
            Self::Cargo => format!("#[path = \"{unit}.rs\"] mod {name};"),
            Self::Pytest | Self::Mypy => {
                format!("import {}", in_package.unwrap_or(unit).replace('/', "."))
            }
            Self::Tsc => format!("import * as {name} from \"{specifier}\";"),
            Self::Node => format!("require(\"{specifier}\");"),
        }
    }

    /// The tool's settings, and the start of the main file.
    pub fn files(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Make | Self::MakeOutside => &[
                ("Makefile", MAKEFILE),
                ("main.mk", "UNITS = main\n"),
                ("main.c", "int main(void) { return 0; }\n"),
            ],
            Self::Cargo => &[
                ("Cargo.toml", CARGO_TOML),
                ("Cargo.lock", CARGO_LOCK),
                ("main.rs", "#![allow(dead_code)]\nfn main() {}\n"),
            ],
            Self::Pytest => &[
                ("pytest.ini", "[pytest]\npythonpath = . .venv\n"),
                ("main.py", "def test_imports(): pass\n"),
            ],
            Self::Mypy => &[("mypy.ini", MYPY_INI), ("main.py", "# The units.\n")],
            Self::Tsc => &[("tsconfig.json", TSCONFIG), ("main.ts", "// The units.\n")],
            Self::Node => &[("main.js", "// The units.\n")],
        }
    }

    /// A script that writes a small standard library, for a tool that spends its time on reading one.
    pub fn standard_library(self) -> Option<&'static str> {
        match self {
            Self::Mypy => Some(SMALL_TYPESHED),
            Self::Tsc => Some(SMALL_GLOBALS),
            _ => None,
        }
    }
}
