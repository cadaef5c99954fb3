//! Keeping a login file and its copy in a stand-in equal, grant by grant.

use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::content::{Content, account_in};
use crate::error::{Context, Result};
use crate::fs::{self, Dir};

const MAX_SETTINGS_BYTES: u64 = 64 << 20;

pub(in crate::agent) struct LoginFile {
    real: PathBuf,
    copy: PathBuf,
    /// What both held when they were last equal.
    agreed: Option<Content>,
    /// What both held when they were last compared.
    seen: Option<[Content; 2]>,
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
        Self { real, copy, agreed: None, seen: None, settings: Vec::new() }
    }

    /// From now on, nothing is copied back while the `copy` of these settings names another account.
    pub fn follow_account(&mut self, real: PathBuf, copy: PathBuf) {
        self.settings.push(Settings { first_account: account(&copy), real, copy });
    }

    /// Passes on what was refreshed on either side. A login that the user lacks is never made.
    pub fn exchange(&mut self) -> Result<()> {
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
        next.pass_on(copy != agreed && is_users());
        if replace(&place, real, &next.real)? && replace(&self.copy, copy, &next.copy)? {
            self.agreed = Some(next.agreed);
            self.seen = Some([next.real, next.copy]);
        }
        Ok(())
    }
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
    /// An emptied grant goes nowhere. Where both sides have a new one, the real one counts.
    fn pass_on(&mut self, may_go_back: bool) {
        let before = self.agreed.clone();
        let grants = before.grants();
        let is_whole = |it: &Content| grants.iter().all(|place| !it.is_emptied(place, &before));
        if !self.real.has_owner_of(&before) || self.copy == before && is_whole(&self.real) {
            self.copy = self.real.clone();
            self.agreed = self.real.clone();
        } else if may_go_back && self.real == before && is_whole(&self.copy) {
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
                } else if may_go_back && is_renewed(&self.copy) && !is_logged_out {
                    self.real.take_grant(place, &self.copy);
                    self.agreed.take_grant(place, &self.copy);
                }
            }
        }
    }
}

/// Returns false, and leaves the file alone, if someone has changed it since it held `old`.
fn replace(path: &Path, old: &Content, new: &Content) -> Result<bool> {
    if old == new {
        return Ok(true);
    }
    let draft = draft(path, new).at("write", path)?;
    if Content::read(path).as_ref() != Some(old) {
        return Ok(false);
    }
    draft.persist(path).map(|_| true).at("write", path)
}

/// A file beside `path` that is the user's alone.
fn draft(path: &Path, content: &Content) -> std::io::Result<tempfile::NamedTempFile> {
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
        let folder = tempfile::tempdir().unwrap();
        let paths = ["real", "copy"].map(|it| folder.path().join(it));
        std::fs::write(&paths[0], first).unwrap();
        let mut login = LoginFile::new(paths[0].clone(), paths[1].clone());
        login.exchange().unwrap();
        std::fs::write(&paths[0], real).unwrap();
        std::fs::write(&paths[1], copy).unwrap();
        login.exchange().unwrap();
        paths.map(|it| std::fs::read_to_string(it).unwrap())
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
        ] {
            assert_eq!(exchanged(&old, &old, &new), [&*new, &*new]);
            assert_eq!(exchanged(&old, &new, &old), [&*new, &*new]);
        }
    }

    #[test]
    fn an_emptied_login_or_another_accounts_never_goes_back() {
        let mine = codex("a", "u", "1");
        for (old, new) in [
            (claude("1", "1"), claude("", "1")),
            (claude("1", "1"), claude("1", "")),
            (claude("1", "1"), r#"{"claudeAiOauth":null,"other":1}"#.into()),
            (claude("1", "1"), r#"{"claudeAiOauth":{"accessToken":"2"}}"#.into()),
            (claude("1", "1"), claude("2", "2")[..30].into()),
            (mine.clone(), codex("a", "u", "")),
            (mine.clone(), codex("b", "u", "2")),
            (mine.clone(), codex("a", "v", "2")),
            (mine.clone(), mine.replace("null", "\"key\"")),
            (gemini("s", "1"), "[]".into()),
            (gemini("s", "1"), gemini("t", "2")),
            (r#"{"key":"k"}"#.into(), r#"{"key":""}"#.into()),
            ("sealed".into(), "\n".into()),
        ] {
            assert_eq!(exchanged(&old, &old, &new)[0], old, "{new}");
        }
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
        let (old, new) = (codex("a", "u", "1"), codex("a", "u", "2"));
        for real in ["{}".into(), codex("b", "v", "9")] {
            assert_eq!(exchanged(&old, &real, &new)[0], real);
        }
        assert_eq!(exchanged(r#"{"token":"1"}"#, "{}", r#"{"token":"2"}"#)[0], "{}");
    }
}
