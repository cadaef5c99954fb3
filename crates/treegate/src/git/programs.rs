//! The programs that git can be told to run, and how each is kept from being one that a step wrote.
//!
//! | program | what treegate does |
//! |---|---|
//! | hooks, in a folder or in the configuration | switches them off; `gate::hooks` runs those of a commit in a sandbox |
//! | fsmonitor, diff drivers | switches them off (`command`, `patch`) |
//! | filters | starts them in the checkout, whichever folder git works in |
//! | merge drivers | starts them in a stand-in for the checkout (`merge_folder`) |
//! | ssh, credential helpers | fetches from the checkout beforehand (`partial`) |
//! | a `pre-push` hook | pushes from the checkout, as the user would (`remotes`) |
//! | signing programs | commits from the checkout |

use std::collections::BTreeSet;

use bstr::{BString, ByteSlice};

use super::Repo;
use super::output::fields;
use super::settings::Settings;
use crate::error::Result;
use crate::path::RepoPath;

/// The variable that holds the checkout's path for [`IN_CHECKOUT`].
pub(super) const CHECKOUT: &str = "TREEGATE_CHECKOUT";

/// Git starts a filter in the work tree. In a slot, `./script`, `python -m module` or `npx tool`
/// would then be the step's code. This comes before each such command.
const IN_CHECKOUT: &str = r#"cd "$TREEGATE_CHECKOUT" || exit 1; export GIT_WORK_TREE="$PWD"; "#;

/// When Git LFS stores a file, it takes the size from any file of that name in the folder that it
/// runs in, and cuts the file short if that is wrong. So it runs where there is none.
const IN_EMPTY_FOLDER: &str = r#"export GIT_WORK_TREE="$GIT_DIR/treegate/empty"
mkdir -p "$GIT_WORK_TREE" && cd "$GIT_WORK_TREE" || exit 1; "#;

/// A clean filter that opens the file `%f` would store the checkout's copy in place of the step's.
/// Git's manual forbids that. These come round such a filter, and stop git if it left its input.
/// That cannot be seen for an empty file, which is stored as it is.
const UNLESS_EMPTY: &str = "if [ -f %f ] && [ ! -s %f ]; then exit 0; fi; (";
const MUST_READ_INPUT: &str = r#"
)
status=$?
if [ $status = 0 ] && [ $(head -c 1 | wc -c) != 0 ]; then
    echo 'a clean filter did not read its standard input; change it to read that, not the file %%f' >&2
    kill $PPID
fi
exit $status"#;

/// Keys and values to give git in place of the user's.
pub(super) type Overrides = Vec<(BString, BString)>;

impl Settings {
    /// Git 2.54 has hooks in the configuration, and can switch them off only by name.
    pub(super) fn without_hooks(&self) -> Overrides {
        let names: BTreeSet<_> =
            self.all.iter().filter_map(|it| it.parts("hook")).map(|it| it.0).collect();
        let off = |name: &[u8]| ([b"hook.", name, b".enabled"].concat().into(), "false".into());
        names.into_iter().map(off).collect()
    }

    /// For a command that works in another folder than the checkout.
    pub(super) fn filters_in_checkout(&self, subcommand: &str) -> Overrides {
        // With an extension, Git LFS reads all of its input, and may need the checkout's scripts.
        let has_extensions = self.all.iter().any(|it| it.key.starts_with(b"lfs.extension."));
        let lfs_needs_size = matches!(subcommand, "update-index" | "diff-files") && !has_extensions;
        let mut overrides = Overrides::new();
        for setting in &self.all {
            let Some((name, part @ (b"clean" | b"smudge" | b"process"))) = setting.parts("filter")
            else {
                continue;
            };
            let line = &setting.value;
            let is_lfs =
                name == b"lfs" || line.contains_str("git-lfs") || line.contains_str("git lfs");
            let (before, after): (&[&str], _) = if line.is_empty() {
                (&[], "")
            } else if is_lfs && lfs_needs_size {
                let own_script =
                    if line.starts_with(b"./") { r#""$TREEGATE_CHECKOUT"/"# } else { "" };
                (&[IN_EMPTY_FOLDER, own_script], "")
            } else if part == b"clean" && line.contains_str("%f") && !is_lfs {
                (&[UNLESS_EMPTY, IN_CHECKOUT], MUST_READ_INPUT)
            } else {
                (&[IN_CHECKOUT], "")
            };
            let line = [before.concat().as_bytes(), line, after.as_bytes()].concat().into();
            overrides.push((setting.key.clone(), line));
        }
        overrides
    }

    /// What a merge driver prints must not be mixed with git's answer.
    pub(super) fn quiet_drivers(&self) -> Overrides {
        let drivers =
            self.all.iter().filter(|it| it.parts("merge").is_some_and(|it| it.1 == b"driver"));
        drivers
            .map(|it| (it.key.clone(), [b"exec >&2; ", it.value.as_slice()].concat().into()))
            .collect()
    }
}

impl Repo {
    /// Whether a filter is configured that might drop part of a file. Git LFS gives back every byte.
    pub fn has_clean_filters(&self) -> bool {
        let cleans =
            |(name, part): (&[u8], &[u8])| name != b"lfs" && matches!(part, b"clean" | b"process");
        self.settings().all.iter().filter_map(|it| it.parts("filter")).any(cleans)
    }

    /// The files in this worktree that such a filter may apply to.
    pub fn filtered_files(&self) -> Result<BTreeSet<RepoPath>> {
        if !self.has_clean_filters() {
            return Ok(BTreeSet::new());
        }
        let git = self.git("ls-files").args(["-z", "--cached", "--others", "--exclude-standard"]);
        let output = git.args([":(exclude,attr:!filter)", ":(exclude,attr:filter=lfs)"]).run()?;
        Ok(fields(&output).map(RepoPath::new).collect())
    }
}
