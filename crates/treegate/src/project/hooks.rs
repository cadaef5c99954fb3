//! The managers of git hooks. Their checks read the index, so their gates have `view = "staged"`.

use super::files::Files;
use super::node::Package;
use super::recipe::{Check, Recipe, Standing};
use crate::path::RepoPath;

const ACTIVATE: &str = ". .venv/bin/activate";

/// `pip` installs into the project's Python environment, if it has one.
pub(super) fn find(files: &Files<'_>, pip: Option<&str>) -> Vec<Recipe> {
    let package = Package::read(files);
    let depends_on = |name| package.as_ref().is_some_and(|it| it.depends_on(name));
    let from_package = |name: &'static str, arguments: &str| {
        let folder = if depends_on(name) { "node_modules/.bin/" } else { "" };
        let mut recipe = staged(name, format!("{folder}{name}{arguments}"), Standing::Blocks);
        recipe.tools.extend((!depends_on(name)).then(|| name.to_owned()));
        recipe
    };
    let has_lint_staged = package.as_ref().is_some_and(|it| it.has_key("lint-staged"))
        || files.has_any(&[".lintstagedrc", "lint-staged.config."]);
    let lint_staged = has_lint_staged.then(|| from_package("lint-staged", ""));
    let has_lefthook = files.has_any(&["lefthook.", ".lefthook."]);
    let lefthook = has_lefthook.then(|| from_package("lefthook", " run pre-commit"));
    [pre_commit(files, pip), lint_staged, lefthook].into_iter().flatten().collect()
}

fn pre_commit(files: &Files<'_>, pip: Option<&str>) -> Option<Recipe> {
    let text = files.read(".pre-commit-config.yaml")?;
    let downloads = text.lines().any(|line| line.contains("repo:") && line.contains('/'));
    let hook = std::fs::read_to_string(files.repo.common_dir.join("hooks/pre-commit"));
    let is_in_use = hook.is_ok_and(|it| it.contains("pre_commit"));
    if downloads && !is_in_use {
        let reason =
            "you have not installed these hooks; add `pre-commit install-hooks` to `setup` too";
        return Some(staged("pre-commit", "pre-commit run".into(), Standing::Off(reason)));
    }
    // Local hooks run the project's own tools, which are in its environment.
    let activate = pip.map(|_| format!("{ACTIVATE} && ")).unwrap_or_default();
    let mut recipe = staged("pre-commit", format!("{activate}pre-commit run"), Standing::Blocks);
    recipe.tools.extend(pip.is_none().then(|| "pre-commit".into()));
    recipe.setup.extend(pip.map(|pip| format!("{pip} pre-commit")));
    recipe.setup.push(format!("{activate}pre-commit install-hooks"));
    recipe.inputs.push(".pre-commit-config.yaml".into());
    Some(recipe)
}

fn staged(name: &'static str, run: String, standing: Standing) -> Recipe {
    Recipe {
        kind: name,
        gates: vec![Check {
            is_staged: true,
            ..Check::new(name, &RepoPath::default(), run, standing)
        }],
        ..Recipe::default()
    }
}
