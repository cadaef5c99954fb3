//! From an edit to its verdict, in a step and by hand in a warm checkout.

use std::time::SystemTime;

use crate::fixture::Project;
use crate::{compare, shell, time};

/// A real project, and what is done to it.
struct Work {
    p: Project,
    gate: &'static str,
    file: &'static str,
    /// A line that may be added to the file, and one that makes the gate fail.
    good: &'static str,
    bad: &'static str,
    /// How many pairs each figure rests on.
    rounds: usize,
}

/// On treegate's own sources.
pub fn rust() {
    let p = Project::empty_in(&std::env::temp_dir());
    p.sh(&format!("git clone -q '{}/../..' .; rm -f treegate.toml", env!("CARGO_MANIFEST_DIR")));
    let work = Work {
        p,
        gate: "cargo test --offline -p treegate --lib truncate",
        file: "crates/treegate/src/truncate.rs",
        good: "// An edit.",
        bad: "#[test] fn broken() { panic!() }",
        rounds: 7,
    };
    work.measure();
}

/// On a release of Flask. It needs uv, and PyPI.
pub fn python() {
    let mut p = Project::empty_in(&std::env::temp_dir());
    let is_for_installers =
        |name: &str| ["PIP_", "UV_", "SSL_"].iter().any(|it| name.starts_with(it));
    p.env.extend(std::env::vars().filter(|(name, _)| is_for_installers(name)));
    let download = "python3 -m pip download -q --no-deps --no-binary flask -d $TMP/ flask==3.1.2";
    if !p.can("uv and PyPI", &format!("uv --version; {download}")) {
        return;
    }
    p.sh("tar xf $TMP/flask-3.1.2.tar.gz --strip-components=1; printf '%s\\n' .venv __pycache__ > .gitignore
        git init -q; git add -A; git commit -qm flask; uv sync -q --frozen");
    p.configure(
        "[worktrees]\nsetup = 'uv sync -q --frozen'\nsetup_inputs = ['pyproject.toml', 'uv.lock']",
    );
    let work = Work {
        p,
        gate: ".venv/bin/mypy && .venv/bin/pytest -q",
        file: "src/flask/helpers.py",
        good: "# An edit.",
        bad: "broken: int = str()",
        rounds: 15,
    };
    work.measure();
}

impl Work {
    fn measure(&self) {
        let Self { p, gate, file, .. } = self;
        let [edit, spoil] = [self.good, self.bad].map(|line| format!("echo '{line}' >> {file}"));
        let mend = format!("sed -i '$d' {file}; {edit}");
        let step = || time(p, "treegate", &["run", "--gate", gate, "--", "sh", "-c", &edit]);
        let by_hand = |edit: &str| shell(p, &format!("{edit}; {gate}"));
        let by_hand_after_failure = || {
            shell(p, &format!("{spoil}; if {gate}; then exit 1; fi"));
            by_hand(&mend)
        };
        println!("  the first step, with a cold build: {:.1} s", step());
        shell(p, gate);
        step();
        by_hand(&edit);

        compare("a step / by hand", self.rounds, || (step(), by_hand(&edit)));
        compare("the first step after a failed one / by hand", self.rounds, || {
            p.run(&["--gate", gate], &spoil).is("gate_failed");
            (step(), by_hand_after_failure())
        });
        compare("a retry, from its edit on / by hand", self.rounds, || {
            let worker = format!(
                "if [ -z \"$TREEGATE_FEEDBACK\" ]; then {spoil}; else touch $TMP/edited; {mend}; fi"
            );
            p.run(&["--retries", "1", "--gate", gate], &worker).is("landed");
            let edited = p.tmp.join("edited").metadata().unwrap().modified().unwrap();
            (
                SystemTime::now().duration_since(edited).unwrap().as_secs_f64(),
                by_hand_after_failure(),
            )
        });
    }
}
