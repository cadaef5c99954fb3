//! The right verdict: that of `setup` and the gate, run by hand in a fresh clone with no caches.

use std::collections::HashMap;

use super::projects::Setting;
use super::toolchains::Toolchain;
use super::trees::Tree;
use crate::fixture::Project;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Fail,
}

pub struct ColdRun {
    pub verdict: Verdict,
    pub output: String,
}

pub struct Oracle {
    setting: Setting,
    known: HashMap<Tree, ColdRun>,
}

impl Oracle {
    pub fn new(setting: Setting) -> Self {
        Self { setting, known: HashMap::new() }
    }

    pub fn judge(&mut self, p: &Project, tree: &Tree) -> &ColdRun {
        self.known.entry(tree.clone()).or_insert_with(|| run_cold(p, &self.setting, tree))
    }
}

fn run_cold(p: &Project, setting: &Setting, tree: &Tree) -> ColdRun {
    let folder = p.tmp.join(format!("cold-{tree}"));
    let clone = folder.join("clone");
    p.sh(&tree.clone_script(clone.to_str().unwrap()));

    let script = format!("({}) && {}", setting.setup_line(), setting.gate_line());
    let mut command = p.command("sh", &["-c", &script]);
    command.current_dir(clone).env("XDG_CACHE_HOME", folder.join("cache"));
    if setting.toolchain == Toolchain::MakeOutside {
        command.env("OUT", folder.join("out"));
    }
    let ended = command.output().unwrap();
    std::fs::remove_dir_all(folder).unwrap();
    ColdRun {
        verdict: if ended.status.success() { Verdict::Pass } else { Verdict::Fail },
        output: String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned(),
    }
}
