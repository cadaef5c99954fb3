//! Keeping a login file and its copy in a stand-in equal, grant by grant.

use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::content::{Content, account_in};
use super::refresh_lock::Refresh;
use crate::error::{Context, Result};
use crate::fs::{self, Dir};

const MAX_SETTINGS_BYTES: u64 = 64 << 20;

pub(crate) struct LoginFile {
    real: PathBuf,
    copy: PathBuf,
    /// What both held when they were last equal.
    agreed: Option<Content>,
    /// What both held when they were last compared.
    seen: Option<[Content; 2]>,
    /// New logins of the agent's that had to give way to the real file's.
    displaced: Vec<Content>,
    settings: Vec<Settings>,
}

/// A settings file that may name the login's account, and the agent's copy of it.
struct Settings {
    real: PathBuf,
    copy: PathBuf,
    first_account: Option<Value>,
}

impl LoginFile {
    pub fn new(real: PathBuf, copy: PathBuf) -> Self {
        Self { real, copy, agreed: None, seen: None, displaced: Vec::new(), settings: Vec::new() }
    }

    /// From now on, nothing is copied back while the `copy` of these settings names another account.
    pub fn follow_account(&mut self, real: PathBuf, copy: PathBuf) {
        self.settings.push(Settings { first_account: account(&copy), real, copy });
    }

    /// Passes on what was refreshed on either side. A login that the user lacks is never made.
    pub fn exchange(&mut self, refresh: Refresh) -> Result<()> {
        let place = fs::canonical(&self.real);
        let Some(real) = Content::read(&place) else { return Ok(()) };
        let Some(agreed) = &self.agreed else {
            draft(&self.copy, &real)
                .and_then(|it| Ok(it.persist(&self.copy)?))
                .at("write", &self.copy)?;
            self.agreed = Some(real);
            return Ok(());
        };
        let Some(copy) = Content::read(&self.copy) else { return Ok(()) };
        let found = [real, copy];
        if self.seen.as_ref() == Some(&found) {
            return Ok(());
        }
        let [real, copy] = &found;
        let is_users = || copy.has_owner_of(agreed) && self.settings.iter().all(Settings::is_users);
        let mut next = Sides { agreed: agreed.clone(), real: real.clone(), copy: copy.clone() };
        next.pass_on(copy != agreed && is_users(), refresh);
        if !replace(&place, real, &next.real, write_real)? {
            return Ok(());
        }
        let is_displaced = copy.has_news_for(&[agreed, &next.real, &next.copy]);
        if replace(&self.copy, copy, &next.copy, write_copy)? {
            self.displaced.extend(is_displaced.then(|| copy.clone()));
            self.agreed = Some(next.agreed);
            self.seen = Some([next.real, next.copy]);
        }
        Ok(())
    }

    /// For when the agent has ended. Each login of its own that has not reached the real file is put
    /// in a private file in `folder`. Returns a warning for each.
    pub fn keep_unsaved(&mut self, folder: &Path) -> Vec<String> {
        let real = Content::read(&fs::canonical(&self.real));
        let known: Vec<_> = real.iter().chain(&self.agreed).collect();
        let last = Content::read(&self.copy).filter(|it| it.has_news_for(&known));
        let warning = |login: Content| {
            let fate = match keep(&login, folder) {
                Ok(path) => format!("It is kept in {}", path.display()),
                Err(error) => format!("It could not be kept in {}: {error}", folder.display()),
            };
            format!("the agent's new login was not copied to {}. {fate}", self.real.display())
        };
        self.displaced.drain(..).chain(last).map(warning).collect()
    }
}

fn keep(login: &Content, folder: &Path) -> std::io::Result<PathBuf> {
    std::fs::create_dir_all(folder)?;
    let path = folder.join(crate::ids::RunId::random().as_str());
    draft(&path, login)?.persist(&path)?;
    Ok(path)
}

impl Settings {
    fn is_users(&self) -> bool {
        let named = account(&self.copy);
        named.is_none()
            || self.first_account.is_none()
            || named == self.first_account
            || named == account(&fs::canonical(&self.real))
    }
}

fn account(settings: &Path) -> Option<Value> {
    let folder = Dir::open(settings.parent()?).ok()?;
    let file = folder.open_file(settings.file_name()?.as_bytes()).ok()?;
    let mut bytes = Vec::new();
    file.take(MAX_SETTINGS_BYTES).read_to_end(&mut bytes).ok()?;
    account_in(&bytes)
}

struct Sides {
    agreed: Content,
    real: Content,
    copy: Content,
}

impl Sides {
    /// An emptied grant goes nowhere, and an older one does not go back. Where both sides have a new
    /// one, the real one counts.
    fn pass_on(&mut self, may_go_back: bool, refresh: Refresh) {
        let before = self.agreed.clone();
        let grants = before.grants();
        let is_whole = |it: &Content| grants.iter().all(|place| !it.is_emptied(place, &before));
        let copy = self.copy.clone();
        let is_older = |place: &String| refresh == Refresh::Unseen && copy.is_older(place, &before);
        if !self.real.has_owner_of(&before) || self.copy == before && is_whole(&self.real) {
            self.copy = self.real.clone();
            self.agreed = self.real.clone();
        } else if may_go_back
            && self.real == before
            && is_whole(&self.copy)
            && !grants.iter().any(is_older)
        {
            self.real = self.copy.clone();
            self.agreed = self.copy.clone();
        } else {
            for place in &grants {
                let is_renewed = |it: &Content| {
                    it.grant(place) != before.grant(place) && !it.is_emptied(place, &before)
                };
                // A session that loses the race for a token blanks it, and a logout removes it.
                let is_logged_out = self
                    .real
                    .grant(place)
                    .is_none_or(|real| place.is_empty() && Some(real) != before.grant(place));
                if is_renewed(&self.real) {
                    self.copy.take_grant(place, &self.real);
                    self.agreed.take_grant(place, &self.real);
                } else if may_go_back
                    && is_renewed(&self.copy)
                    && !is_logged_out
                    && !is_older(place)
                {
                    self.real.take_grant(place, &self.copy);
                    self.agreed.take_grant(place, &self.copy);
                }
            }
        }
    }
}

type Draft = std::io::Result<tempfile::NamedTempFile>;

/// Returns false, and leaves the file alone, if someone has changed it since it held `old`.
fn replace(
    path: &Path,
    old: &Content,
    new: &Content,
    write: fn(Draft, &Path, &Content) -> std::io::Result<()>,
) -> Result<bool> {
    if old == new {
        return Ok(true);
    }
    let draft = draft(path, new);
    if Content::read(path).as_ref() != Some(old) {
        return Ok(false);
    }
    write(draft, path, new).map(|()| true).at("write", path)
}

/// The copy is never opened for writing, since the agent could have put a link in its place.
fn write_copy(draft: Draft, path: &Path, _: &Content) -> std::io::Result<()> {
    draft?.persist(path)?;
    Ok(())
}

/// A file that is mounted by itself, as in a container, can only be written in place. So can one in
/// a folder that is read-only.
fn write_real(draft: Draft, path: &Path, content: &Content) -> std::io::Result<()> {
    use std::io::ErrorKind::{CrossesDevices, PermissionDenied, ReadOnlyFilesystem, ResourceBusy};

    match write_copy(draft, path, content) {
        Err(error)
            if matches!(
                error.kind(),
                ResourceBusy | CrossesDevices | PermissionDenied | ReadOnlyFilesystem
            ) =>
        {
            let mut file = std::fs::File::options().write(true).open(path)?;
            file.write_all(content.bytes())?;
            file.set_len(content.bytes().len() as u64)?;
            file.sync_all()
        }
        result => result,
    }
}

/// A file beside `path` that is the user's alone.
fn draft(path: &Path, content: &Content) -> Draft {
    let mut draft = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
    draft.write_all(content.bytes())?;
    draft.as_file().sync_all()?;
    Ok(draft)
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use serde_json::json;

    use super::*;

    /// What the real file and the copy hold after an exchange, if both began as `first`.
    fn exchanged(first: &str, real: &str, copy: &str) -> [String; 2] {
        outcome(first, real, copy, Refresh::Unseen).0
    }

    /// The same, and the logins that are kept apart in the end.
    fn outcome(
        first: &str,
        real: &str,
        copy: &str,
        refresh: Refresh,
    ) -> ([String; 2], Vec<String>) {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["real", "copy"].map(|it| folder.path().join(it));
        std::fs::write(&paths[0], first).unwrap();
        let mut login = LoginFile::new(paths[0].clone(), paths[1].clone());
        login.exchange(Refresh::Unseen).unwrap();
        std::fs::write(&paths[0], real).unwrap();
        std::fs::write(&paths[1], copy).unwrap();
        login.exchange(refresh).unwrap();
        let apart = folder.path().join("apart");
        login.keep_unsaved(&apart);
        let read = |it| std::fs::read_to_string(it).unwrap();
        (paths.map(read), fs::list(&apart).into_iter().map(read).collect())
    }

    fn expiring(token: &str, time: u64) -> String {
        json!({"refresh_token": token, "expires_at": time}).to_string()
    }

    fn claude(own: &str, server: &str) -> String {
        let grant = |token| json!({"accessToken": token, "refreshToken": token});
        json!({"claudeAiOauth": grant(own), "mcpOAuth": {"a/b": grant(server)}}).to_string()
    }

    fn codex(account: &str, user: &str, token: &str) -> String {
        let claims = json!({"sub": user, "jti": token}).to_string();
        let id = format!("h.{}.s", base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(claims));
        let tokens = json!({"account_id": account, "id_token": id, "refresh_token": token});
        json!({"OPENAI_API_KEY": null, "tokens": tokens, "last_refresh": token}).to_string()
    }

    fn gemini(server: &str, token: &str) -> String {
        json!([{"serverName": server, "token": {"refreshToken": token}}]).to_string()
    }

    #[test]
    fn a_refreshed_login_goes_both_ways() {
        for (old, new) in [
            (claude("1", "1"), claude("2", "1")),
            (codex("a", "u", "1"), codex("a", "u", "2")),
            (gemini("s", "1"), gemini("s", "2")),
            ("sealed-1".into(), "sealed-2".into()),
            ("0a:1b:2c".into(), "3d:4e:5f".into()),
            ("user: me\ntoken: T1".into(), "user: me\ntoken: T2".into()),
            (expiring("1", 1000), expiring("2", 2000)),
            (r#"{"refresh_token":"1","id_token":"i"}"#.into(), r#"{"refresh_token":"2"}"#.into()),
            (
                r#"{"token":"1","account_id":null}"#.into(),
                r#"{"token":"2","account_id":"a"}"#.into(),
            ),
            (
                r#"{"api_key":"k","refresh_token":"1"}"#.into(),
                r#"{"api_key":"l","refresh_token":"2"}"#.into(),
            ),
        ] {
            assert_eq!(exchanged(&old, &old, &new), [&*new, &*new]);
            assert_eq!(exchanged(&old, &new, &old), [&*new, &*new]);
        }
    }

    #[test]
    fn an_emptied_login_is_neither_copied_back_nor_kept() {
        for (old, new) in [
            (claude("1", "1"), claude("", "1")),
            (claude("1", "1"), claude("1", "")),
            (claude("1", "1"), r#"{"claudeAiOauth":null,"other":1}"#.into()),
            (gemini("s", "1"), "[]".into()),
            (r#"{"key":"k"}"#.into(), r#"{"key":""}"#.into()),
            ("sealed".into(), "\n".into()),
            ("user: me\ntoken: T1".into(), "user: me\ntoken: \"\"".into()),
            ("user: me\ntoken: T1".into(), "user: me\ntoken: null".into()),
            ("api_key = 'k'\nhost = 'h'".into(), "host = 'h'".into()),
        ] {
            let ([real, _], kept) = outcome(&old, &old, &new, Refresh::Unseen);
            assert_eq!((real, kept), (old, vec![]), "{new}");
        }
    }

    #[test]
    fn a_login_that_is_partial_older_or_anothers_is_kept_apart() {
        let mine = codex("a", "u", "1");
        for (old, new) in [
            (claude("1", "1"), r#"{"claudeAiOauth":{"accessToken":"2"}}"#.into()),
            (claude("1", "1"), claude("2", "2")[..30].into()),
            (mine.clone(), codex("a", "u", "")),
            (mine.clone(), codex("b", "u", "2")),
            (mine.clone(), codex("a", "v", "2")),
            (mine.clone(), mine.replace("null", "\"key\"")),
            (gemini("s", "1"), gemini("t", "2")),
            (expiring("2", 4_000_000_000), expiring("1", 3_000_000_000)),
            (
                r#"{"api_key":"k","refresh_token":"1"}"#.into(),
                r#"{"api_key":"l","refresh_token":"1"}"#.into(),
            ),
            ("user: me\ntoken: T1".into(), "user: you\ntoken: T2".into()),
        ] {
            let ([real, _], kept) = outcome(&old, &old, &new, Refresh::Unseen);
            assert_eq!((real, kept), (old, vec![new]));
        }
        let [old, users, agents] = ["1", "2", "3"].map(|it| claude(it, "1"));
        assert_eq!(
            outcome(&old, &users, &agents, Refresh::Unseen),
            ([users.clone(), users], vec![agents])
        );
    }

    #[test]
    fn a_refresh_under_the_lock_goes_back_though_its_token_expires_sooner() {
        let old = expiring("1", 4_000_000_000);
        let new = expiring("2", 3_000_000_000);
        assert_eq!(outcome(&old, &old, &new, Refresh::UnderLock), ([new.clone(), new], vec![]));
    }

    #[test]
    fn a_servers_grant_is_found_by_its_name() {
        let list = |entries: &[(&str, &str)]| {
            let entry = |(name, token): &(&str, &str)| json!({"serverName": name, "token": {"refreshToken": token}});
            Value::from_iter(entries.iter().map(entry)).to_string()
        };
        let old = list(&[("gone", "1"), ("a/b", "2")]);
        let ([real, _], kept) = outcome(&old, &old, &list(&[("a/b", "3")]), Refresh::Unseen);
        assert_eq!((real, kept), (list(&[("gone", "1"), ("a/b", "3")]), vec![]));
        let moved = list(&[("a/b", "2"), ("gone", "4")]);
        let [real, _] = exchanged(&old, &moved, &list(&[("a/b", "3")]));
        assert_eq!(real, list(&[("a/b", "3"), ("gone", "4")]));
    }

    #[test]
    fn each_grant_is_passed_on_by_itself() {
        let old = claude("1", "1");
        let both = claude("2", "3");
        assert_eq!(exchanged(&old, &claude("2", "1"), &claude("1", "3")), [&*both, &*both]);
        assert_eq!(exchanged(&old, &old, &claude("2", ""))[0], claude("2", "1"));
        // Whoever has lost a race gets the winner's token.
        let won = claude("2", "1");
        assert_eq!(exchanged(&old, &won, &claude("", "1")), [&*won, &*won]);
        assert_eq!(exchanged(&old, &claude("", "1"), &won), [&*won, &*won]);
    }

    #[test]
    fn the_users_logout_or_new_login_is_not_undone() {
        let old = codex("a", "u", "1");
        let new = codex("a", "u", "2");
        for real in ["{}".into(), codex("b", "v", "9")] {
            assert_eq!(exchanged(&old, &real, &new)[0], real);
        }
        assert_eq!(exchanged(r#"{"token":"1"}"#, "{}", r#"{"token":"2"}"#)[0], "{}");
    }
}
