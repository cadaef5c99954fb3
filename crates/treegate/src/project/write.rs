//! Writing recipes down as the text of a `treegate.toml`.

use std::collections::BTreeSet;

use super::{Check, Recipe, Standing};
use crate::config::WorktreeSettings;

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

pub(super) fn configuration(recipes: &[Recipe]) -> String {
    let mut tables = vec![TOP.to_owned(), GUARD.to_owned(), RULES.to_owned(), worktrees(recipes)];

    // A name gets the kind of project added if several kinds have it.
    let name = |name: &str, count: usize, recipe: &Recipe| match count {
        1 => name.to_owned(),
        _ => format!("{name}-{}", recipe.kind.to_lowercase()),
    };
    let gates: Vec<_> =
        recipes.iter().flat_map(|it| it.gates.iter().map(move |gate| (it, gate))).collect();
    let mut heading = Some("# A change lands only if every gate exits 0.\n");
    for (recipe, gate) in &gates {
        let count = gates.iter().filter(|(_, other)| other.name == gate.name).count();
        tables.push(
            heading.take().unwrap_or_default().to_owned()
                + &gate_table(&name(gate.name, count, recipe), gate),
        );
    }
    tables.extend(
        heading
            .map(|it| format!("{it}# [[gate]]\n# name = \"test\"\n# run = \"./run-tests.sh\"\n")),
    );

    let fixers: Vec<_> = recipes.iter().filter_map(|it| Some((it, it.fixer.as_ref()?))).collect();
    let mut heading =
        Some("# This tidies the files that a step has touched, before the gates judge them.\n");
    for (recipe, fixer) in &fixers {
        let name = name("format", fixers.len(), recipe);
        let run = quoted(&fixer.run);
        let paths = (!fixer.paths.is_empty()).then(|| format!("paths = {}\n", array(fixer.paths)));
        let heading = heading.take().unwrap_or_default();
        let paths = paths.unwrap_or_default();
        tables.push(format!("{heading}[[fixer]]\nname = \"{name}\"\nrun = {run}\n{paths}"));
    }
    tables.retain(|table| !table.is_empty());
    tables.join("\n")
}

fn worktrees(recipes: &[Recipe]) -> String {
    let mut text = String::new();
    let setup: Vec<_> =
        recipes.iter().flat_map(|recipe| &recipe.setup).map(String::as_str).collect();
    if !setup.is_empty() {
        let inputs: BTreeSet<_> = recipes.iter().flat_map(|recipe| &recipe.inputs).collect();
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
    if text.is_empty() { text } else { format!("[worktrees]\n{text}") }
}

fn gate_table(name: &str, gate: &Check) -> String {
    let mut text =
        format!("[[gate]]\nname = \"{name}\"\nrun = {}\ntimeout = \"10m\"\n", quoted(&gate.run));
    text.extend(gate.is_staged.then_some("view = \"staged\"\n"));
    match gate.standing {
        Standing::Blocks => text,
        Standing::Warns => {
            text + "# This command is a guess. Once it passes, remove the next line to make it block.\nseverity = \"warning\"\n"
        }
        Standing::Off(reason) => {
            let lines = text.lines().map(|line| format!("# {line}\n"));
            format!("# This gate is off, because {reason}.\n{}", lines.collect::<String>())
        }
    }
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn array(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("[{}]", items.into_iter().map(|it| quoted(it.as_ref())).collect::<Vec<_>>().join(", "))
}
