//! Git's settings and files as a confined command gets them: those that bear on the work, and no credentials.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::Repo;
use super::inherit::config_text;
use super::settings::Setting;
use crate::net::without_passwords;

/// The sections whose text is known to be no login, once any is taken out of its addresses.
const SECTIONS: &str = "add advice apply attr author blame branch checkout color commit committer core diff fetch filter \
    gc gitflow grep hook hooks i18n index init lefthook lfs log merge pack protocol pull push rebase remote rerere safe secrets \
    status submodule tag user";
/// These reach for the user's keys, agents or desktop.
const KEYS_LEFT_OUT: &str =
    "askpass editor fsmonitor gitproxy pager proxy signingkey sshcommand template templatedir";
const OTHER_KEYS: [&str; 3] = ["http.sslcainfo", "http.sslcapath", "http.version"];

impl Repo {
    /// The text of the `config` of a lent repository.
    pub(super) fn harmless_repository_config(&self) -> Vec<u8> {
        self.harmless_config(|it| it.is_local || it.is_per_worktree)
    }

    /// The text of a `~/.gitconfig`, which has the system's settings too.
    pub fn harmless_global_config(&self) -> Vec<u8> {
        self.harmless_config(Setting::is_for_all_repositories)
    }

    fn harmless_config(&self, is_wanted: impl Fn(&Setting) -> bool) -> Vec<u8> {
        let settings = self.settings();
        let wanted = settings.all.iter().filter(|it| is_wanted(it) && is_harmless(it));
        config_text(wanted.map(|it| (without_passwords(&it.key), without_passwords(&it.value))))
    }

    /// The files and folders outside the repository that those settings name.
    pub fn files_named_by_settings(&self) -> Vec<PathBuf> {
        let settings = self.settings();
        let certificates = OTHER_KEYS.iter().filter_map(|key| settings.get(key)?.to_path().ok());
        let mut files = settings.rule_files.to_vec();
        files.extend(self.hooks_path().into_iter().chain(certificates.map(Path::to_owned)));
        files.retain(|it| {
            it.is_absolute()
                && !it.starts_with(&self.work_tree)
                && !it.starts_with(&self.common_dir)
        });
        files
    }

    /// What a lent repository reads in the `lender`, which is a git dir or a folder of objects. The
    /// rest has credentials, and the logs of other runs.
    pub fn lent_parts(&self, lender: &Path) -> Vec<PathBuf> {
        if !lender.join("HEAD").exists() {
            return vec![PathBuf::new()];
        }
        let store = self.store.iter().map(|it| it.objects());
        let real = crate::fs::canonical(lender);
        let own = store.chain(self.filter_files(&real));
        let own = own.filter_map(|it| it.strip_prefix(&real).ok().map(Path::to_owned));
        let parts = ["objects", "lfs/objects"].map(PathBuf::from).into_iter().chain(own);
        parts.filter(|it| lender.join(it).exists()).collect()
    }
}

fn is_harmless(setting: &Setting) -> bool {
    let key = setting.key.to_str_lossy();
    let section = key.split('.').next().unwrap_or_default();
    let name = key.rsplit('.').next().unwrap_or_default();
    let is_switch =
        ["true", "false", "yes", "no", "on", "off", "0", "1"].iter().any(|it| setting.value == *it);
    // An address that is rewritten for ssh would lead nowhere.
    let is_mirror = ["url.http", "url./", "url.file:"].iter().any(|it| key.starts_with(it));
    let has = |words: &str, word| words.split_whitespace().any(|it| it == word);
    !has(KEYS_LEFT_OUT, name)
        && (has(SECTIONS, section) || OTHER_KEYS.contains(&&*key) || is_mirror || is_switch)
}
