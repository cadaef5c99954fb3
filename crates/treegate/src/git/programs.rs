//! The programs that git can be told to run, and how each is kept from being one that a step wrote.
//!
//! | program | what treegate does |
//! |---|---|
//! | hooks, in a folder or in the configuration | switches them off |
//! | fsmonitor, diff drivers | switches them off (`command`, `patch`) |
//! | filters, merge drivers | starts them in the checkout, whichever folder git works in |
//! | ssh, credential helpers | fetches from the checkout beforehand (`partial`) |
//! | signing programs | commits from the checkout |

use std::collections::BTreeSet;
use std::path::Path;

use bstr::{BString, ByteSlice};

use super::Repo;
use super::command::fields;
use super::settings::Settings;
use crate::error::Result;
use crate::path::RepoPath;

/// The variable that holds the checkout's path for [`IN_CHECKOUT`].
pub(super) const CHECKOUT: &str = "TREEGATE_CHECKOUT";

/// Git starts a filter in the work tree. In a slot, `./script`, `python -m module` or `npx tool`
/// would then be the step's code. This comes before each such command.
const IN_CHECKOUT: &str = r#"cd "$TREEGATE_CHECKOUT" || exit 1; export GIT_WORK_TREE="$PWD"; "#;

/// A clean filter that opens the file `%f` would store the checkout's copy in place of the step's.
/// Git's manual forbids that. This comes after such a filter, and stops git if it left its input.
const MUST_READ_INPUT: &str = r#"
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
        // When Git LFS stores a file it takes the size from the folder that it runs in, and can cut
        // the file short if that is wrong. Without extensions, it runs no other program to do so.
        let has_extensions = self.all.iter().any(|it| it.key.starts_with(b"lfs.extension."));
        let lfs_stays = matches!(subcommand, "update-index" | "diff-files") && !has_extensions;
        let mut overrides = Overrides::new();
        for setting in &self.all {
            let Some((_, part @ (b"clean" | b"smudge" | b"process"))) = setting.parts("filter")
            else {
                continue;
            };
            let line = &setting.value;
            let program = line.fields().next().unwrap_or_default();
            let is_lfs = program.ends_with(b"git-lfs") || line.starts_with(b"git lfs ");
            let check =
                if part == b"clean" && line.contains_str("%f") { MUST_READ_INPUT } else { "" };
            let line = match line.is_empty() || is_lfs && lfs_stays {
                true => line.clone(),
                false => [IN_CHECKOUT.as_bytes(), line, check.as_bytes()].concat().into(),
            };
            overrides.push((setting.key.clone(), line));
        }
        overrides
    }

    /// Git gives a driver its three files by their names in `folder`, where git runs. The path of
    /// `folder` must need no quotes, since the driver's line may have any kind round the names.
    pub(super) fn drivers_in_checkout(&self, folder: &Path) -> Overrides {
        let drivers =
            self.all.iter().filter(|it| it.parts("merge").is_some_and(|it| it.1 == b"driver"));
        let anchor = |line: &BString| {
            // What a driver prints must not be mixed with git's answer.
            let mut anchored = BString::from(["exec >&2; ", IN_CHECKOUT].concat());
            let mut rest = line.as_slice();
            while let Some((before, [letter, after @ ..])) = rest.split_once_str("%") {
                anchored.extend(before);
                if matches!(letter, b'O' | b'A' | b'B') {
                    anchored.extend(folder.join("").as_os_str().as_encoded_bytes());
                }
                anchored.extend([b'%', *letter]);
                rest = after;
            }
            [anchored.as_slice(), rest].concat().into()
        };
        drivers.map(|setting| (setting.key.clone(), anchor(&setting.value))).collect()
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
