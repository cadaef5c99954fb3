//! Writing recipes and services down as the tables of a `treegate.toml`.

use std::collections::{BTreeMap, BTreeSet};

use super::graph::Graph;
use super::recipe::{Check, NEW_PACKAGES, Recipe, Scope, Standing, word};
use super::services::Proposed;
use crate::config::{Config, Program, WorktreeSettings};
use crate::path::RepoPath;

const TOP: &str = r#"# A step may make a symlink if that stays inside the checkout.
symlinks = "inside"
# Paths that a step may not change, in gitignore syntax.
# protect = ["tests/**"]
"#;

const GUARD: &str = r#"# A change is held if it passes only with its own edits to the tests, or if it loses tests.
[guard]
for = "all"
"#;

const RULES: &str = r#"# A rule rejects a kind of change, or holds it until you run `treegate apply`.
[[rule]]
paths = ["*.bak", "*.orig", "*.rej"]
when = ["added"]
action = "reject"
reason = "Backup copies do not belong in the project."

# [[rule]]
# paths = ["*.lock", "*-lock.*", "go.sum", "migrations/"]
# action = "hold"
# reason = "A lock file or a migration has changed."

# [[rule]]
# over_lines = 500
# action = "hold"
# reason = "The change is large."
"#;

const GATES: &str = "# A change lands only if every gate exits 0.\n";

/// One table, or the keys at the top.
pub(super) struct Table {
    /// The comment that the first table of its kind gets.
    heading: &'static str,
    text: String,
    about: About,
}

/// What tells whether a configuration has such a table already.
enum About {
    /// It is only for a new file.
    Start,
    /// The lines of `setup`, each by its program.
    Setup(Vec<String>),
    Gate {
        name: String,
        dir: RepoPath,
        run: String,
    },
    Fixer {
        name: String,
        run: String,
    },
    Service {
        name: String,
        port: u16,
    },
    Generated(RepoPath),
}

pub(super) fn tables(recipes: &[Recipe], services: &[Proposed], graph: &Graph) -> Vec<Table> {
    let start = |text: &str| Table { heading: "", text: text.into(), about: About::Start };
    let mut tables = vec![start(TOP), start(GUARD), start(RULES)];
    tables.extend(worktrees(recipes));
    tables.extend(recipes.iter().filter_map(generated));
    tables.extend(services.iter().map(service));

    let gates: Vec<_> =
        recipes.iter().flat_map(|it| it.gates.iter().map(move |gate| (it, gate))).collect();
    let names = distinct(gates.iter().map(|(recipe, gate)| (gate.name, &gate.dir, recipe.kind)));
    let has_services = services.iter().any(|it| it.off.is_none());
    for ((recipe, gate), name) in gates.iter().zip(&names) {
        let is_needed = |((other, it), _): &(&(&Recipe, &Check), _)| {
            std::ptr::eq(*other, *recipe)
                && it.name == "build"
                && it.runs()
                && gate.needs.contains(&it.dir)
        };
        let needs: Vec<_> =
            gates.iter().zip(&names).filter(is_needed).map(|(_, name)| name).collect();
        tables.push(gate_table((name, gate), &needs, has_services, graph));
    }
    if gates.is_empty() {
        tables.push(Table {
            heading: GATES,
            ..start("# [[gate]]\n# name = \"test\"\n# run = \"./run-tests.sh\"\n")
        });
    }

    let fixers: Vec<_> = recipes.iter().filter_map(|it| Some((it, it.fixer.as_ref()?))).collect();
    let names = distinct(fixers.iter().map(|(recipe, _)| ("format", &recipe.folder, recipe.kind)));
    for ((Recipe { folder, .. }, fixer), name) in fixers.into_iter().zip(names) {
        let mut text = format!(
            "[[fixer]]\nname = {}\n{}run = {}\n",
            quoted(&name),
            dir(folder),
            quoted(&fixer.run)
        );
        let mut paths: Vec<_> = fixer.paths.iter().map(|it| beneath(folder, it)).collect();
        paths.extend((paths.is_empty() && !folder.is_root()).then(|| whole(folder)));
        text.extend((!paths.is_empty()).then(|| format!("paths = {}\n", array(paths))));
        let heading =
            "# This tidies the files that a step has touched, before the gates judge them.\n";
        tables.push(Table { heading, text, about: About::Fixer { name, run: fixer.run.clone() } });
    }
    tables
}

/// The text of these `tables`.
pub(super) fn joined<'a>(tables: impl IntoIterator<Item = &'a Table>) -> String {
    let mut seen = BTreeSet::new();
    let text =
        |it: &Table| [if seen.insert(it.heading) { it.heading } else { "" }, &it.text].concat();
    tables.into_iter().map(text).collect::<Vec<_>>().join("\n")
}

impl Table {
    /// Whether the `config` lacks it. One that is only a comment adds nothing.
    pub fn is_missing_in(&self, config: &Config) -> bool {
        let is_there = match &self.about {
            About::Start => true,
            About::Setup(programs) => {
                let setup = config.worktrees.setup.as_ref().map(Program::text).unwrap_or_default();
                programs.iter().all(|it| setup.contains(it))
            }
            About::Gate { name, dir, run } => config
                .gates()
                .iter()
                .any(|it| it.name == *name || it.dir == dir.as_path() && it.run.text() == *run),
            About::Fixer { name, run } => {
                config.fixers().any(|it| it.name == *name || it.as_gate().run.text() == *run)
            }
            About::Service { name, port } => {
                config.services.iter().any(|it| it.name == *name || it.port() == *port)
            }
            About::Generated(path) => {
                config.generated_paths().matcher().is_ok_and(|it| it.matches(path))
            }
        };
        !is_there && !self.text.lines().all(|it| it.starts_with('#'))
    }
}

/// A name for each thing: its own, with as much of its folder and its kind as tells it from the others.
fn distinct<'a>(things: impl Iterator<Item = (&'a str, &'a RepoPath, &'a str)>) -> Vec<String> {
    let candidates = |(name, folder, kind): (&str, &RepoPath, &str)| {
        let with =
            |part: &str| if part.is_empty() { name.to_owned() } else { format!("{name}-{part}") };
        let short = with(&String::from_utf8_lossy(folder.name()));
        let long = with(&folder.to_string().replace('/', "-"));
        let kind = kind.to_lowercase();
        [short.clone(), long.clone(), format!("{short}-{kind}"), format!("{long}-{kind}")]
    };
    let all: Vec<_> = things.map(candidates).collect();
    let mut names = Vec::new();
    for own in &all {
        let is_unique =
            |level: &usize| all.iter().filter(|it| it[*level] == own[*level]).count() == 1;
        let mut name = own[(0..own.len()).find(is_unique).unwrap_or_default()].clone();
        while names.contains(&name) {
            name.push('+');
        }
        names.push(name);
    }
    names
}

fn worktrees(recipes: &[Recipe]) -> Option<Table> {
    let mut text = String::new();
    let mut setup = Vec::new();
    for Recipe { folder, setup: lines, .. } in recipes.iter().filter(|it| !it.setup.is_empty()) {
        match folder.is_root() {
            true => setup.extend(lines.iter().cloned()),
            false => setup.push(format!(
                "(cd {} && {})",
                word(&format!("./{folder}")),
                lines.join(" &&\n  ")
            )),
        }
    }
    if !setup.is_empty() {
        let inputs: BTreeSet<_> = recipes
            .iter()
            .flat_map(|it| it.inputs.iter().map(|input| beneath(&it.folder, input)))
            .collect();
        text += &format!(
            "# Gates have no network, so this fetches what they need. It runs once, and again when one of\n\
             # the inputs changes.\nsetup = {}\nsetup_inputs = {}\n",
            quoted(&setup.join(" &&\n")),
            array(inputs)
        );
    }
    if recipes.iter().any(|recipe| recipe.keep.or(recipe.do_not_keep).is_some()) {
        let mut keep = WorktreeSettings::default().keep;
        keep.retain(|folder| !recipes.iter().any(|recipe| recipe.do_not_keep == Some(folder)));
        keep.extend(recipes.iter().filter_map(|recipe| recipe.keep.map(String::from)));
        text += &format!(
            "# The build caches that are safe to keep between runs.\nkeep = {}\n",
            array(keep)
        );
    }
    let installers = recipes.iter().filter(|it| !it.setup.is_empty() && !it.tools.is_empty());
    let marks = installers.flat_map(|it| {
        [
            it.folder.to_string(),
            it.setup[0].trim_start_matches('(').split(' ').next().unwrap_or_default().into(),
        ]
    });
    let about = About::Setup(marks.collect());
    (!text.is_empty()).then(|| Table { heading: "", text: format!("[worktrees]\n{text}"), about })
}

fn generated(Recipe { folder, lock, .. }: &Recipe) -> Option<Table> {
    let lock = lock.as_ref()?;
    let path = folder.join(lock.name);
    let text = format!(
        "[[generated]]\npaths = {}\nfrom = {}\n{}run = {}\n",
        array([format!("/{}", escaped(&path))]),
        array(lock.from.iter().map(|it| beneath(folder, it))),
        dir(folder),
        quoted(&lock.run)
    );
    let heading =
        "# A lock file is made again when its manifests change, and in place of a merge.\n";
    Some(Table { heading, text, about: About::Generated(path) })
}

fn service(service: &Proposed) -> Table {
    let Proposed { name, like, image, port, env, off } = service;
    let mut text = format!("[[service]]\nname = {}\n", quoted(name));
    text.extend(like.map(|it| format!("like = \"{it}\"\n")));
    text.extend(image.as_ref().map(|it| format!("image = {}\n", quoted(it))));
    text.extend(port.map(|it| format!("port = {it}\n")));
    text += &variables(env);
    let text = off.as_ref().map_or(text.clone(), |reason| commented("service", reason, &text));
    let heading =
        "# Each gate and each agent gets a fresh server of its own, on its own loopback.\n";
    Table { heading, text, about: About::Service { name: name.clone(), port: service.port() } }
}

fn gate_table(
    (name, gate): (&String, &Check),
    needs: &[&String],
    has_services: bool,
    graph: &Graph,
) -> Table {
    let mut text = String::new();
    if gate.name == NEW_PACKAGES {
        text += "# This tests the packages that have no gate of their own. `treegate init` shows those to add.\n";
    }
    text += &format!(
        "[[gate]]\nname = {}\n{}run = {}\n",
        quoted(name),
        dir(&gate.dir),
        quoted(&gate.run)
    );
    text += &variables(&gate.env);
    text.extend((!needs.is_empty()).then(|| format!("needs = {}\n", array(needs))));
    match gate.scope {
        Scope::Everything => {}
        Scope::Folder if gate.dir.is_root() => {}
        Scope::OwnPackage if gate.dir.is_root() => text += "package = \".\"\n",
        Scope::Folder | Scope::OwnPackage => {
            let paths = array(graph.reached_from(&gate.dir).iter().map(whole));
            text += &format!("package = {}\npaths = {paths}\n", quoted(&gate.dir.to_string()));
        }
    }
    text.extend((has_services && !gate.name.starts_with("test")).then_some("services = []\n"));
    text += "timeout = \"10m\"\n";
    text.extend(gate.is_staged.then_some("view = \"staged\"\n"));
    let text = match gate.standing {
        Standing::Blocks => text,
        Standing::Warns => {
            text + "# This command is a guess. Once it passes, remove the next line to make it block.\nseverity = \"warning\"\n"
        }
        Standing::Off(reason) => commented("gate", reason, &text),
    };
    Table {
        heading: GATES,
        text,
        about: About::Gate { name: name.clone(), dir: gate.dir.clone(), run: gate.run.clone() },
    }
}

fn commented(what: &str, reason: &str, text: &str) -> String {
    let lines = text.lines().map(|line| format!("# {line}\n"));
    format!("# This {what} is off, because {reason}.\n{}", lines.collect::<String>())
}

fn dir(folder: &RepoPath) -> String {
    if folder.is_root() {
        String::new()
    } else {
        format!("dir = {}\n", quoted(&folder.to_string()))
    }
}

fn variables(env: &BTreeMap<String, String>) -> String {
    let table: toml::Table =
        env.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
    if env.is_empty() { String::new() } else { format!("env = {}\n", toml::Value::from(table)) }
}

/// A pattern of a package's own, as one from the root.
fn beneath(folder: &RepoPath, pattern: &str) -> String {
    if folder.is_root() { pattern.to_owned() } else { format!("/{}/**/{pattern}", escaped(folder)) }
}

/// The pattern for all that is in `folder`.
fn whole(folder: &RepoPath) -> String {
    format!("/{}/", escaped(folder))
}

fn escaped(path: &RepoPath) -> String {
    let escape = |it: char| "\\*?[]{}".contains(it).then_some('\\').into_iter().chain([it]);
    path.to_string().chars().flat_map(escape).collect()
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn array(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("[{}]", items.into_iter().map(|it| quoted(it.as_ref())).collect::<Vec<_>>().join(", "))
}
