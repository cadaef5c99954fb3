//! The project that a day begins with.
//!
//! ```text
//! src/           units, and `link`, a symlink to one of those in spare/
//! packages.txt   the packages that `setup` installs from a local registry, as NAME-VERSION
//! template       on some days `setup` copies it to the unit `conversion`
//! smoke.sh       a test that runs after the tool
//! data.txt       the smoke test fails if this is checked out with other line endings
//! ```

use fastrand::Rng;

use super::toolchains::Toolchain;
use crate::fixture::Project;

/// A value that the tool rejects. It is as long as a sound one.
pub const WRONG_TYPE: &str = "\"1\"";

/// The packages that hold a unit. Versions 1 and 2 of each are sound, and version 3 is not.
pub const PACKAGES: [&str; 3] = ["red", "blue", "green"];

/// What the symlink can point to. The last is not sound.
pub const SPARES: [&str; 3] = ["spare/one", "spare/two", "spare/bad"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SlotKind {
    Layered,
    Plain,
}

/// All that stays the same through a day.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub seed: u64,
    pub toolchain: Toolchain,
    pub slots: SlotKind,
    confines_workers: bool,
    has_setup_inputs: bool,
    pub has_template: bool,
    /// Whether `setup` also installs a package inside a folder of sources.
    has_nested_package: bool,
    /// Whether `.gitignore` names the caches that ignore themselves.
    ignores_caches: bool,
    blames: bool,
}

/// Picks one of the choices, each as often as its weight says.
pub fn weighted<T: Copy>(rng: &mut Rng, choices: &[(T, u32)]) -> T {
    let mut rest = rng.u32(..choices.iter().map(|it| it.1).sum::<u32>());
    for &(choice, weight) in choices {
        if rest < weight {
            return choice;
        }
        rest -= weight;
    }
    unreachable!("the number is less than the sum of the weights")
}

impl Setting {
    pub fn of(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed).fork();
        Self {
            seed,
            toolchain: weighted(&mut rng, &Toolchain::WEIGHTS),
            slots: if rng.bool() { SlotKind::Layered } else { SlotKind::Plain },
            confines_workers: rng.bool(),
            has_setup_inputs: rng.u32(..3) > 0,
            has_template: rng.u32(..3) == 0,
            has_nested_package: rng.u32(..3) == 0,
            ignores_caches: rng.u32(..4) > 0,
            blames: rng.u32(..3) == 0,
        }
    }

    /// Like a real installer, it adds to what is there, and stops at a name that it does not know.
    pub fn setup_line(&self) -> String {
        let folder = self.toolchain.dependencies();
        let mut line = format!(
            "for p in $(cat packages.txt); do test -d $TMP/registry/$p && mkdir -p {folder}/${{p%-*}} \
             && cp $TMP/registry/$p/* {folder}/${{p%-*}} || exit 1; done"
        );
        if self.has_nested_package {
            line += &format!(
                "; mkdir -p src/core/{folder} && cp $TMP/registry/runner-1/run src/core/{folder}"
            );
        }
        if self.has_template {
            line += &format!("; cp template {}", self.toolchain.file("conversion"));
        }
        line
    }

    /// The script in the dependencies that starts the tool.
    pub fn runner(&self) -> String {
        format!("{}/runner/run", self.toolchain.dependencies())
    }

    pub fn gate_line(&self) -> String {
        format!("sh {} {} && sh -e smoke.sh", self.runner(), self.toolchain.command())
    }

    /// Makes the project, unless this machine lacks something that it needs. `program_folder` holds
    /// another treegate to try.
    pub fn project(&self, program_folder: Option<&str>) -> Option<Project> {
        let mut p = Project::empty_in(&std::env::temp_dir()).with_cache_tools();
        if let Some(folder) = program_folder {
            p.set("PATH", &format!("{folder}:{}", p.env[1].1));
        }
        p.sh("git init -q -b main; mkdir $TMP/shared $TMP/out");

        let is_installed = |program: &&str| {
            p.can(&format!("{program} (see .ci/prepare)"), &format!("command -v {program}"))
        };
        let can_play = self.toolchain.programs().iter().all(is_installed)
            && p.has_bubblewrap()
            && (self.slots == SlotKind::Plain || p.has_layers());
        if !can_play {
            return None;
        }
        self.write_registry(&p);
        self.write_units(&p);
        self.write_other_files(&p);
        p.sh("git add -A; git commit -qm first");
        p.configure(&self.configuration());
        p.sh("git branch other");
        Some(p)
    }

    fn write_registry(&self, p: &Project) {
        p.write("../registry/runner-1/run", "exec \"$@\"\n");
        for package in PACKAGES {
            for (version, value) in [(1, "101"), (2, "102"), (3, WRONG_TYPE)] {
                let unit = format!("../registry/{package}-{version}/index");
                p.write(&self.toolchain.file(&unit), &self.source_line(value));
            }
        }
    }

    fn write_units(&self, p: &Project) {
        let toolchain = self.toolchain;
        for (path, text) in toolchain.files() {
            p.write(path, text);
        }
        let sources = ["src/alpha", "src/core/beta", "src/core/gamma"];
        let values = ["111", "112", "113", "114", "115", WRONG_TYPE];
        for (unit, value) in sources.iter().chain(&SPARES).zip(values) {
            p.write(&toolchain.file(unit), &self.source_line(value));
        }
        p.sh(&format!("ln -s ../{} {}", toolchain.file(SPARES[0]), toolchain.file("src/link")));

        let package = format!("{}/red/index", toolchain.dependencies());
        let mut used = Vec::from(sources);
        used.extend(["src/link", &package]);
        if self.has_template {
            p.write("template", &self.source_line("116"));
            used.push("conversion");
        }
        let mut main = p.read(&toolchain.main_file());
        for unit in used {
            main += &format!("{}\n", toolchain.reference(unit));
        }
        p.write(&toolchain.main_file(), &main);
    }

    fn write_other_files(&self, p: &Project) {
        let folder = self.toolchain.dependencies();
        p.write("packages.txt", "runner-1\nred-1\n");
        p.write("data.txt", "data\n");

        let mut smoke = "test \"$(cat data.txt)\" = data\n".to_owned();
        if self.has_nested_package {
            smoke += &format!("sh src/core/{folder}/run true\n");
        }
        p.write("smoke.sh", &smoke);

        let mut ignored = format!("target\n{folder}\n__pycache__\n/conversion.*\n");
        if self.ignores_caches {
            ignored += ".mypy_cache\n.pytest_cache\n";
        }
        p.write(".gitignore", &ignored);
        if let Some(script) = self.toolchain.standard_library() {
            p.sh(script);
        }
    }

    fn source_line(&self, value: &str) -> String {
        self.toolchain.source(value) + "\n"
    }

    fn configuration(&self) -> String {
        let inputs = match self.has_setup_inputs {
            true => "setup_inputs = ['packages.txt', 'template']",
            false => "",
        };
        let outside = match self.toolchain {
            Toolchain::MakeOutside => "writable = ['$TMP/out']\nenv = { OUT = '$TMP/out' }",
            _ => "",
        };
        format!(
            "symlinks = 'inside'
            [worktrees]
            setup = '{setup}'
            keep = ['target', '{dependencies}', '.mypy_cache', '.pytest_cache', '__pycache__']
            {inputs}
            [sandbox]
            confine = {confine}
            readable = ['$TMP/registry']
            worker_writable = ['$TMP/shared']
            [pool]
            layered = {layered}
            [[gate]]
            name = 'test'
            run = '{gate}'
            blame = {blame}
            {outside}\n",
            setup = self.setup_line(),
            dependencies = self.toolchain.dependencies(),
            confine = self.confines_workers,
            layered = self.slots == SlotKind::Layered,
            gate = self.gate_line(),
            blame = self.blames,
        )
    }
}
