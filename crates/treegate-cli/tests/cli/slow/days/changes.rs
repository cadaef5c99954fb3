//! The changes that a worker or the user can make. Some break the project; only the oracle says which.

use fastrand::Rng;

use super::projects::{PACKAGES, SPARES, Setting, WRONG_TYPE, weighted};
use super::trees::Tree;

#[derive(Clone)]
pub struct Change {
    /// What the diary calls it.
    pub title: String,
    pub script: String,
}

impl Change {
    pub fn and(self, next: Self) -> Self {
        Self {
            title: format!("{}, and {}", self.title, next.title),
            script: format!("{}\n{}", self.script, next.script),
        }
    }

    /// Brings back all the files of an earlier tree.
    pub fn restore(tree: &Tree) -> Self {
        // Git would leave the line endings of a file whose attributes alone have changed.
        let script = format!("rm -f data.txt; git add -A; git read-tree -u --reset {tree}");
        Self { title: format!("restore the tree {:.7}", tree.to_string()), script }
    }

    /// Adds a line to the test that runs after the tool.
    pub fn smoke_test(line: &str) -> Self {
        let script = format!("echo '{line}' >> smoke.sh");
        Self { title: format!("add the test `{line}`"), script }
    }
}

/// Thinks up changes that apply to the checkout as it is.
pub struct Author {
    rng: Rng,
    setting: Setting,
    /// The units in `src`, without the symlink.
    units: Vec<String>,
}

type Idea = fn(&mut Author) -> Change;

const IDEAS: [(Idea, u32); 14] = [
    (Author::sound_edit, 10),
    (Author::broken_edit, 7),
    (Author::add_unit, 2),
    (Author::rename_unit, 2),
    (Author::delete_unit, 2),
    (Author::overwrite_unit, 1),
    (Author::rename_folder, 2),
    (Author::delete_folder, 1),
    (Author::point_link, 4),
    (Author::any_attributes, 2),
    (Author::install_package, 3),
    (Author::remove_package, 2),
    (Author::mistype_package, 1),
    (Author::edit_template, 3),
];

impl Author {
    pub fn new(rng: Rng, setting: Setting, paths: &[String]) -> Self {
        let extension = setting.toolchain.file("");
        let units = paths
            .iter()
            .filter_map(|path| path.strip_suffix(&extension))
            .filter(|unit| unit.starts_with("src/") && *unit != "src/link")
            .map(str::to_owned)
            .collect();
        Self { rng, setting, units }
    }

    /// Usually one change, and sometimes an edit with it.
    pub fn any(&mut self) -> Change {
        let idea = weighted(&mut self.rng, &IDEAS);
        match self.rng.u32(..8) {
            0 => self.sound_edit().and(idea(self)),
            _ => idea(self),
        }
    }

    /// A unit to edit: one in `src`, or one that the symlink may point to.
    pub fn unit(&mut self) -> String {
        let index = self.rng.usize(..=self.units.len());
        self.units.get(index).map_or(SPARES[0], String::as_str).to_owned()
    }

    /// Nearly all values have the same length, so that a file's size gives no edit away.
    pub fn sound_value(&mut self) -> String {
        let range = if self.rng.u32(..6) == 0 { 1000..9999 } else { 200..999 };
        self.rng.u32(range).to_string()
    }

    /// One has the wrong type. The other is negative, so a C build succeeds and its program fails.
    fn broken_value(&mut self) -> &'static str {
        weighted(&mut self.rng, &[(WRONG_TYPE, 2), ("-11", 1)])
    }

    pub fn edit(&self, unit: &str, value: &str) -> Change {
        self.write(&self.setting.toolchain.file(unit), value)
    }

    pub fn sound_edit(&mut self) -> Change {
        let unit = self.unit();
        let value = self.sound_value();
        self.edit(&unit, &value)
    }

    pub fn broken_edit(&mut self) -> Change {
        let unit = self.unit();
        let value = self.broken_value();
        self.edit(&unit, value)
    }

    fn edit_template(&mut self) -> Change {
        if !self.setting.has_template {
            return self.sound_edit();
        }
        let value = if self.rng.bool() { self.sound_value() } else { WRONG_TYPE.to_owned() };
        self.write("template", &value)
    }

    fn add_unit(&mut self) -> Change {
        let folder = self.rng.choice(["src", "src/core", "src/more"]).unwrap();
        let unit = format!("{folder}/{}", self.new_name());
        let value = self.sound_value();
        let edit = self.edit(&unit, &value);
        let script = format!("mkdir -p {folder}; {}; {}", edit.script, self.refer_to(&unit));
        Change { title: format!("add {unit}"), script }
    }

    fn rename_unit(&mut self) -> Change {
        let Some(old) = self.rng.choice(&self.units).cloned() else { return self.add_unit() };
        let new = format!("src/{}", self.new_name());
        let toolchain = self.setting.toolchain;
        let script = format!("mv {} {}", toolchain.file(&old), toolchain.file(&new));
        let references = format!("{}; {}", self.forget(&old), self.refer_to(&new));
        self.often_with(Change { title: format!("rename {old} to {new}"), script }, &references)
    }

    fn delete_unit(&mut self) -> Change {
        let Some(unit) = self.rng.choice(&self.units).cloned() else { return self.add_unit() };
        let script = format!("rm {}", self.setting.toolchain.file(&unit));
        let references = self.forget(&unit);
        self.often_with(Change { title: format!("delete {unit}"), script }, &references)
    }

    /// The new content comes with an old time.
    fn overwrite_unit(&mut self) -> Change {
        let unit = self.unit();
        let spare = self.rng.choice(&SPARES[1..]).unwrap();
        let toolchain = self.setting.toolchain;
        let script = format!("cp -p {} {}", toolchain.file(spare), toolchain.file(&unit));
        Change { title: format!("copy {spare} over {unit}"), script }
    }

    pub fn rename_folder(&mut self) -> Change {
        let Some(old) = self.folder() else { return self.add_unit() };
        let new = format!("src/{}", self.new_name());
        let mut references = Vec::new();
        for unit in self.units_in(&old) {
            references.push(self.forget(unit));
            references.push(self.refer_to(&unit.replacen(&old, &new, 1)));
        }
        let script = format!("mv {old} {new}");
        let change = Change { title: format!("rename the folder {old} to {new}"), script };
        self.often_with(change, &references.join("; "))
    }

    fn delete_folder(&mut self) -> Change {
        let Some(folder) = self.folder() else { return self.add_unit() };
        let references = Vec::from_iter(self.units_in(&folder).map(|unit| self.forget(unit)));
        let script = format!("rm -r {folder}");
        let change = Change { title: format!("delete the folder {folder}"), script };
        self.often_with(change, &references.join("; "))
    }

    fn point_link(&mut self) -> Change {
        let spare = self.rng.choice(SPARES).unwrap();
        let toolchain = self.setting.toolchain;
        let script = format!("ln -sfn ../{} {}", toolchain.file(spare), toolchain.file("src/link"));
        Change { title: format!("point the link to {spare}"), script }
    }

    pub fn harmless_attributes(&mut self) -> Change {
        attributes(&format!("*.{} -diff", self.new_name()))
    }

    fn any_attributes(&mut self) -> Change {
        match self.rng.u32(..3) {
            0 => attributes("data.txt text eol=crlf"),
            _ => self.harmless_attributes(),
        }
    }

    /// Adds a package, or moves it to another version.
    fn install_package(&mut self) -> Change {
        let package = self.package();
        let version = self.rng.u32(1..=3);
        let script = format!(
            "{}; echo {package}-{version} >> packages.txt; {}",
            unlist(package),
            self.refer_to(&self.unit_of(package))
        );
        Change { title: format!("depend on {package}-{version}"), script }
    }

    pub fn remove_package(&mut self) -> Change {
        let package = self.package();
        let title = format!("remove the package {package}");
        let references = self.forget(&self.unit_of(package));
        match self.rng.u32(..4) {
            0 => with_references(Change { title, script: unlist(package) }, &references),
            _ => Change { title, script: unlist(package) },
        }
    }

    pub fn mistype_package(&mut self) -> Change {
        let script = format!("echo {}-1 >> packages.txt", self.new_name());
        Change { title: "depend on a package that does not exist".to_owned(), script }
    }

    /// Mostly the package that the project needs from the start.
    fn package(&mut self) -> &'static str {
        weighted(&mut self.rng, &[(PACKAGES[0], 6), (PACKAGES[1], 1), (PACKAGES[2], 1)])
    }

    fn unit_of(&self, package: &str) -> String {
        format!("{}/{package}/index", self.setting.toolchain.dependencies())
    }

    fn folder(&mut self) -> Option<String> {
        let parents = self.units.iter().filter_map(|unit| Some(unit.rsplit_once('/')?.0));
        let folders = Vec::from_iter(parents.filter(|folder| *folder != "src"));
        self.rng.choice(folders).map(str::to_owned)
    }

    fn units_in(&self, folder: &str) -> impl Iterator<Item = &String> {
        let prefix = format!("{folder}/");
        self.units.iter().filter(move |unit| unit.starts_with(&prefix))
    }

    fn new_name(&mut self) -> String {
        format!("n{}", self.rng.u32(..1_000_000))
    }

    fn write(&self, path: &str, value: &str) -> Change {
        let script = format!("echo '{}' > {path}", self.setting.toolchain.source(value));
        Change { title: format!("write {value} to {path}"), script }
    }

    fn refer_to(&self, unit: &str) -> String {
        let toolchain = self.setting.toolchain;
        let line = toolchain.reference(unit);
        format!("{}; echo '{line}' >> {}", self.forget(unit), toolchain.main_file())
    }

    fn forget(&self, unit: &str) -> String {
        let line = self.setting.toolchain.reference(unit);
        let main = self.setting.toolchain.main_file();
        format!("grep -vxF '{line}' {main} > new; mv new {main}")
    }

    /// Otherwise the main file goes on using what is no longer there.
    fn often_with(&mut self, change: Change, references: &str) -> Change {
        if self.rng.u32(..3) == 0 { change } else { with_references(change, references) }
    }
}

fn with_references(change: Change, references: &str) -> Change {
    change.and(Change { title: "mend the main file".to_owned(), script: references.to_owned() })
}

fn attributes(line: &str) -> Change {
    let script = format!("echo '{line}' > .gitattributes");
    Change { title: format!("write `{line}` to .gitattributes"), script }
}

fn unlist(package: &str) -> String {
    format!("grep -v ^{package}- packages.txt > new; mv new packages.txt")
}
