//! The files that start by themselves: an editor, a shell, git or CI obeys them, outside any sandbox and
//! before anybody has read them. An agent's change to one waits for review.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Hold, Part};
use crate::config::{Config, Patterns, Rule};
use crate::error::Result;
use crate::fs;
use crate::git::{Mode, Repo};
use crate::path::RepoPath;
use crate::project::{is_manifest, paths_outside};
use crate::shell;

const REASON: &str = "an agent has changed files that start by themselves, outside the sandbox";
const WIDER_REACH: &str =
    "an agent has added a dependency on a folder outside the project, which later runs could read";
const UNCOVERS: &str =
    "an agent has stopped git from ignoring files of yours, which later runs could then read";

/// Each counts at any depth.
const NAMES: &[&str] = &[
    // Agents and their MCP servers.
    ".agents .aider.conf.yml .aider.model.settings.yml .amazonq .claude .claude-plugin .claude.json .cline .codex .continue .cursor \
     .gemini .junie .kilocode .kiro .mcp.json .opencode .qwen .roo .windsurf opencode.json opencode.jsonc",
    // Editors.
    "*.code-workspace *.sublime-project .dir-locals.el .exrc .externalToolBuilders .fleet .helix .idea .lazy.lua .nvim.lua .nvimrc \
     .run .vim .vimrc .vscode .zed",
    // Shells and version managers. Agents and many other programs load `.env` as they start.
    ".config/mise .config/mise.toml .direnv .env .env.local .envrc .envrc.* .flox .mise .mise.*toml .rtx.toml devbox.json \
     devenv.nix flake.nix mise.*toml mise/config.toml pyvenv.cfg rust-toolchain rust-toolchain.toml shell.nix",
    // Git and its hook managers.
    ".githooks .gitmodules .husky .huskyrc* .lefthook* .lfsconfig .lintstagedrc* .overcommit.yml .pre-commit-config.y*ml \
     .simple-git-hooks.* lefthook*.json lefthook*.toml lefthook*.y*ml lint-staged.config.* prek.toml simple-git-hooks.*",
    // Package managers.
    ".bundle/config .cargo/config .cargo/config.toml .condarc .npmrc .pnpmfile.* .pnp.*js .yarn/plugins .yarn/releases .yarnrc .yarnrc.yml \
     .yarn/sdks bunfig.toml pip.conf pnpm-workspace.yaml uv.toml",
    // Build tools' wrappers.
    ".bazeliskrc .bazelrc tools/bazel .mvn gradle/wrapper gradlew gradlew.bat mvnw mvnw.cmd",
    // Development containers.
    ".devcontainer .devcontainer.json .gitpod.yml",
    // CI.
    ".buildkite .circleci .cirrus.yml .drone.yml .forgejo/workflows .gitea/workflows .github/actions .github/hooks .github/workflows \
     .gitlab-ci.yml .gitlab/ci .travis.yml .woodpecker* Jenkinsfile* appveyor.yml azure-pipelines.y*ml bitbucket-pipelines.yml cloudbuild.y*ml",
];

/// The keys of `package.json` from which a hook manager takes its commands.
const HOOK_KEYS: [&str; 4] = ["husky", "lint-staged", "pre-commit", "simple-git-hooks"];
/// Its scripts that an install starts.
const INSTALL_SCRIPTS: [&str; 7] =
    ["install", "postinstall", "postprepare", "preinstall", "prepare", "preprepare", "prepublish"];

/// The files that start by themselves in any project.
pub(crate) fn usual_patterns() -> Patterns {
    let names = NAMES.iter().flat_map(|it| it.split_whitespace());
    Patterns(names.map(|it| format!("**/{it}")).collect())
}

/// The rule for the checkout of `repo`.
pub(super) fn rule(repo: &Repo, config: &Config) -> Rule {
    let mut patterns = usual_patterns();
    let own = of_this_checkout(repo, config, &patterns);
    patterns.0.extend(own.iter().map(|path| format!("/{}", globset::escape(&path.to_string()))));
    if repo.hooks_path().as_ref() == Some(&repo.work_tree) {
        patterns
            .0
            .extend(["/commit-msg", "/post-*", "/pre-*", "/prepare-commit-msg"].map(String::from));
    }
    Rule::holding(patterns, REASON)
}

/// What git's settings, `notify` and `setup` start, and what a link in the place of such a file leads to.
fn of_this_checkout(repo: &Repo, config: &Config, usual: &Patterns) -> BTreeSet<RepoPath> {
    let root = &repo.work_tree;
    let mut paths = repo.setting_files();
    let hooks = repo.hooks_path().unwrap_or_else(|| repo.common_dir.join("hooks"));
    paths.extend(fs::list(&hooks).into_iter().filter(|it| it.is_symlink()));
    let lines =
        repo.commands_in_settings().into_iter().chain(config.notify.iter().map(|it| it.text()));
    for line in lines {
        paths.extend(words_of(&line).map(|it| root.join(it)).filter(|it| it.is_file()));
    }
    let setup = config.worktrees.setup.as_ref().map(|it| it.text()).unwrap_or_default();
    paths.extend(scripts_in(&setup).into_iter().map(|it| root.join(it)).filter(|it| it.is_file()));
    let matcher = usual.matcher().ok();
    let is_usual = |path: &PathBuf| {
        let inside = path.strip_prefix(root).map(RepoPath::from_path);
        inside.is_ok_and(|it| matcher.as_ref().is_some_and(|matcher| matcher.matches(&it)))
    };
    for entry in fs::list(root).into_iter().filter(is_usual) {
        paths.extend(fs::list(&entry).into_iter().chain([entry]).filter(|it| it.is_symlink()));
    }
    let inside =
        |path: &PathBuf| fs::canonical(path).strip_prefix(root).ok().map(RepoPath::from_path);
    paths.iter().filter_map(inside).filter(RepoPath::is_safe).collect()
}

/// What a shell `line` merely reads, such as a list of dependencies, is an agent's to change.
fn scripts_in(line: &str) -> Vec<&str> {
    let mut scripts = Vec::new();
    let mut before = "";
    for word in words_of(line).filter(|it| !it.starts_with('-')) {
        if shell::is_interpreter(before) || word.starts_with("./") || word.ends_with(".sh") {
            scripts.push(word);
        }
        before = word;
    }
    scripts
}

/// Whether it is a folder such as `.cargo`. A link in its place would put its files under any name.
fn begins_a_name(path: &RepoPath) -> bool {
    let names = NAMES.iter().flat_map(|it| it.split_whitespace());
    names.filter_map(|it| it.split_once('/')).any(|(folder, _)| folder.as_bytes() == path.name())
}

fn words_of(line: &str) -> impl Iterator<Item = &str> {
    shell::commands(line).flatten()
}

/// The holds that depend on what has changed in a manifest or in the rules for ignoring.
pub(super) fn by_contents(root: &Path, parts: &[Part]) -> Result<Vec<Hold>> {
    let mut starts = Vec::new();
    let mut widens = Vec::new();
    let mut uncovers = Vec::new();
    for part in parts {
        let rules: Vec<_> =
            part.files().filter(|it| it.path.folded().name() == b".gitignore").collect();
        if !rules.is_empty() && !part.repo.no_longer_ignored(&part.before, &part.after)?.is_empty()
        {
            uncovers.extend(rules.iter().map(|it| part.in_checkout(&it.path)));
        }
        let links = part.files().filter(|it| it.involves(Mode::Symlink) && begins_a_name(&it.path));
        starts.extend(links.map(|it| part.in_checkout(&it.path)));
        for file in part.files().filter(|it| is_manifest(it.path.name())) {
            let path = part.in_checkout(&file.path);
            let old = part.repo.text_of(file.old.as_ref())?;
            let new = part.repo.text_of(file.new.as_ref())?;
            let outside = |text| {
                paths_outside(root, &root.join(path.as_path()), &String::from_utf8_lossy(text))
            };
            if !outside(&new).is_subset(&outside(&old)) {
                widens.push(path.clone());
            }
            let hooks = |text: &[u8]| {
                let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
                let package: serde_json::Value = serde_json::from_slice(text).unwrap_or_default();
                let scripts = INSTALL_SCRIPTS.map(|key| package["scripts"][key].clone());
                (HOOK_KEYS.map(|key| package[key].clone()), scripts)
            };
            if path.name() == b"package.json" && hooks(&old) != hooks(&new) {
                starts.push(path);
            }
        }
    }
    let holds = [(REASON, starts), (WIDER_REACH, widens), (UNCOVERS, uncovers)]
        .into_iter()
        .filter(|(_, paths)| !paths.is_empty());
    Ok(holds.map(|(reason, paths)| Hold { reason: reason.into(), paths }).collect())
}
