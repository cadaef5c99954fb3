//! The rules that a change must meet whatever its gates say.

use serde::{Deserialize, Serialize};

use super::picking::Touched;
use super::{Part, self_starting};
use crate::config::{self, Action, Config, Patterns, Rule, RunScope, Symlinks};
use crate::error::{Error, Result, listed};
use crate::git::{Difference, Mode, Repo};
use crate::ids::TreeId;
use crate::path::RepoPath;
use crate::site::SWAP_FOLDER_IN_CHECKOUT;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Rules {
    protect: Patterns,
    /// Protected whatever `protect` says.
    always: Vec<RepoPath>,
    /// `None` lets back any link that was there before, for an undo.
    symlinks: Option<Symlinks>,
    #[serde(default)]
    scope: RunScope,
    #[serde(default)]
    rules: Vec<Rule>,
    /// If the change is an agent's: the rule for the files that start by themselves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    for_agent: Option<Rule>,
    /// The reasons of the holds that the user has released.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    released: Vec<String>,
}

/// A reason why a change that passes has to wait for the user.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hold {
    pub reason: String,
    pub paths: Vec<RepoPath>,
}

const SETTINGS: [&str; 2] = [config::FILE, config::INCLUDE_FILE];

impl Rules {
    pub fn new(config: &Config, scope: &RunScope) -> Self {
        let named: std::path::PathBuf = config
            .worktrees
            .dir
            .components()
            .filter(|part| *part != std::path::Component::CurDir)
            .collect();
        let always = SETTINGS.into_iter().chain([SWAP_FOLDER_IN_CHECKOUT]).map(RepoPath::new);
        Self {
            protect: config.protect.clone(),
            always: always.chain([RepoPath::from_path(&named)]).collect(),
            symlinks: Some(config.symlinks),
            scope: scope.clone(),
            rules: config.rules.clone(),
            for_agent: None,
            released: Vec::new(),
        }
    }

    /// Adds the holds for an agent's change to the checkout of `repo`.
    pub fn for_agent(self, repo: &Repo, config: &Config) -> Self {
        Self { for_agent: Some(self_starting::rule(repo, config)), ..self }
    }

    /// An undo only brings back what was there.
    pub fn for_undo(self) -> Self {
        Self {
            symlinks: None,
            rules: Vec::new(),
            for_agent: None,
            scope: RunScope::default(),
            ..self
        }
    }

    /// Only treegate's own folders stay protected. A rule that would reject the change holds it,
    /// so that the user hears of it.
    pub fn allowing_protected(mut self) -> Self {
        self.always.retain(|path| !SETTINGS.map(RepoPath::new).contains(path));
        self.rules.iter_mut().for_each(|rule| rule.action = Action::Hold);
        Self { protect: Patterns::default(), scope: RunScope::default(), ..self }
    }

    /// Leaves out the holds for these `reasons`.
    pub fn without_holds_for(self, reasons: &[String]) -> Self {
        Self { released: reasons.to_vec(), ..self }
    }

    pub fn without_holds(mut self) -> Self {
        self.rules.retain(|rule| rule.action == Action::Reject);
        Self { for_agent: None, ..self }
    }

    pub fn can_hold(&self) -> bool {
        self.for_agent.is_some() || self.rules.iter().any(|rule| rule.action == Action::Hold)
    }

    /// What a worker is told of them before it begins.
    pub fn describe(&self) -> String {
        let list = |heading: &str, items: Vec<String>| match items.is_empty() {
            true => String::new(),
            false => format!("{heading}:\n- {}\n", items.join("\n- ")),
        };
        let rules = |action: Action| {
            let told = |it: &Rule| match (it.picks(), it.reason()) {
                (picks, reason) if picks == reason => picks,
                (picks, reason) => format!("{picks} ({reason})"),
            };
            self.rules.iter().filter(|it| it.action == action).map(told).collect()
        };
        let of_steps: Vec<_> =
            self.scope.steps.iter().flat_map(|it| it.protect.0.clone()).collect();
        let mut holds: Vec<_> = rules(Action::Hold);
        holds.extend(self.for_agent.as_ref().map(|_| {
            "changing a file that starts by itself, such as an agent's or editor's settings, a git hook or a CI workflow".to_owned()
        }));
        let settings = SETTINGS.map(|it| format!("/{it}"));
        [
            list("You may change only these paths, in gitignore syntax", self.allowed()),
            list(
                "Your change is rejected if it touches one of these protected paths, in gitignore syntax",
                [&self.protect.0[..], &self.scope.protect.0, &of_steps, &settings].concat(),
            ),
            list("It is also rejected for", rules(Action::Reject)),
            list("It has to wait for the user's review, which is no failure, for", holds),
        ]
        .concat()
    }

    fn allowed(&self) -> Vec<String> {
        self.scope.allowed().into_iter().flat_map(|it| it.0.clone()).collect()
    }

    /// Fails if the step from `before` to `after` would be rejected.
    pub fn check(&self, repo: &Repo, before: &TreeId, after: &TreeId) -> Result<()> {
        self.vet(repo, before, after).map(drop)
    }

    /// A rejection names every rule that is broken, so that one retry can mend them all.
    pub(super) fn vet(
        &self,
        repo: &Repo,
        before: &TreeId,
        after: &TreeId,
    ) -> Result<(Vec<Part>, Vec<Hold>)> {
        let parts = Part::all(repo, before, after)?;
        let mut broken = self.forbidden(&parts)?;
        let mut holds = Vec::new();
        let rules: Vec<_> = self.rules.iter().chain(&self.for_agent).cloned().collect();
        let touched = Touched::new(&parts, &rules)?;
        for rule in &rules {
            let reason = rule.reason();
            let paths = touched.picked_by(rule)?;
            match rule.action {
                Action::Reject => {
                    broken.push((format!("the change breaks the rule \"{reason}\""), paths))
                }
                Action::Hold => holds.extend((!paths.is_empty()).then_some(Hold { reason, paths })),
            }
        }
        if self.for_agent.is_some() {
            for hold in self_starting::by_contents(&repo.work_tree, &parts)? {
                match holds.iter_mut().find(|it| it.reason == hold.reason) {
                    Some(same) => same.paths.extend(hold.paths),
                    None => holds.push(hold),
                }
            }
        }
        holds.retain(|hold| !self.released.contains(&hold.reason));
        broken.retain(|(_, paths)| !paths.is_empty());
        if broken.is_empty() {
            return Ok((parts, holds));
        }
        let still_forbidden = self.clone().allowing_protected().forbidden(&parts)?;
        let mut error = rejection(&broken);
        if let Error::Rejected { can_be_allowed, .. } = &mut error {
            *can_be_allowed = still_forbidden.iter().all(|(_, paths)| paths.is_empty());
        }
        Err(error)
    }

    /// Each kind of path that may not change, with those of that kind that have.
    fn forbidden(&self, parts: &[Part]) -> Result<Vec<(String, Vec<RepoPath>)>> {
        let forbid = |reason: &str, breaks: &dyn Fn(&Part, &Difference, &RepoPath) -> bool| {
            let all = parts.iter().flat_map(|part| {
                part.differences.iter().map(move |it| (part, it, part.in_checkout(&it.path)))
            });
            let broken = all.filter(|(part, it, path)| breaks(part, it, path));
            (reason.to_owned(), broken.map(|(_, _, path)| path).collect())
        };
        let guard =
            |it: &Patterns| it.matcher_ignoring_case(parts.iter().any(|it| it.repo.ignores_case()));
        let allow =
            self.scope.allowed().into_iter().map(Patterns::matcher).collect::<Result<Vec<_>>>()?;
        let protect = [guard(&self.protect)?, guard(&self.scope.protect)?];
        let of_steps =
            self.scope.steps.iter().map(|it| guard(&it.protect)).collect::<Result<Vec<_>>>()?;
        // Without case, since on some file systems `TREEGATE.TOML` is the same file.
        let always: Vec<_> = self.always.iter().map(RepoPath::folded).collect();
        let is_link =
            |it: &Difference| it.new.as_ref().is_some_and(|entry| entry.mode == Mode::Symlink);
        let allowed = self.allowed().join(", ");
        Ok(vec![
            forbid("the change touches protected paths", &|_, _, path| {
                protect.iter().any(|it| it.matches(path))
                    || of_steps.iter().any(|it| it.matches(path))
                        && !self.scope.shared.contains(path)
                    || always.iter().any(|always| path.folded().is_within(always))
            }),
            // A submodule is judged by the files in it.
            forbid(
                &format!("the change goes beyond the allowed paths ({allowed})"),
                &|_, it, path| {
                    let has_files =
                        || parts.iter().any(|p| p.root == *path && !p.differences.is_empty());
                    !(allow.is_empty()
                        || allow.iter().any(|it| it.matches(path))
                        || it.involves(Mode::Submodule) && has_files())
                },
            ),
            forbid(
                "the change makes symlinks, which needs `symlinks = \"inside\"`",
                &|_, it, _| self.symlinks == Some(Symlinks::Reject) && is_link(it),
            ),
            forbid("these symlinks do not stay inside the checkout", &|part, it, _| {
                self.symlinks == Some(Symlinks::Inside)
                    && is_link(it)
                    && !part.repo.follow(&part.after, &it.path).is_ok_and(|it| it.is_some())
            }),
        ])
    }
}

fn rejection(broken: &[(String, Vec<RepoPath>)]) -> Error {
    if let [(reason, paths)] = broken {
        return Error::rejected(reason, paths);
    }
    let line = |(reason, paths): &(String, Vec<RepoPath>)| {
        let paths: Vec<_> = paths.iter().map(RepoPath::to_path_buf).collect();
        format!("\n{reason}{}", listed(&paths))
    };
    let paths: std::collections::BTreeSet<_> = broken.iter().flat_map(|it| &it.1).collect();
    let lines: String = broken.iter().map(line).collect();
    Error::rejected(format!("there are {} reasons{lines}", broken.len()), paths)
}
