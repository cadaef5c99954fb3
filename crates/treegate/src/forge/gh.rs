//! Calls to GitHub, through `gh api`. The login is that program's, and treegate never sees it.

use std::time::Duration;

use bstr::ByteSlice;
use ureq::http::{HeaderName, HeaderValue};

use super::address::Address;
use super::api::{Call, Reply};
use crate::cancel::CancelToken;
use crate::error::{Error, Result};
use crate::process;
use crate::truncate::truncate_output;

const LIMIT: Duration = Duration::from_secs(300);
/// Its exit code when there is no login.
const NO_LOGIN: i32 = 4;

pub(super) struct Gh {
    pub host: String,
}

impl Gh {
    /// It is `None` unless the server is GitHub's own, or one that `gh` has been told of.
    pub fn at(address: &Address, cancel: &CancelToken) -> Result<Option<Self>> {
        let host = match &*address.host {
            "ssh.github.com" | "www.github.com" => "github.com",
            host => host,
        };
        let gh = Self { host: host.to_owned() };
        let is_named = host == "github.com"
            || host.ends_with(".ghe.com")
            || std::env::var("GH_HOST").is_ok_and(|it| it.eq_ignore_ascii_case(host));
        match (is_named, which::which("gh").is_ok()) {
            (true, true) => Ok(Some(gh)),
            (true, false) => Err(Error::refused(
                "a pull request on GitHub needs its program `gh`; install that, and run `gh auth login`",
            )),
            (false, true) => {
                let user =
                    gh.run(&["config", "get", &format!("--host={host}"), "user"], b"", cancel)?;
                Ok((user.status.success() && !user.stdout.trim().is_empty()).then_some(gh))
            }
            (false, false) => Ok(None),
        }
    }

    pub fn send(&self, call: &Call<'_>, cancel: &CancelToken) -> Result<Reply> {
        let mut words = vec!["api", "--include", "--header=Accept: application/vnd.github+json"];
        let condition = call.etag.map(|it| format!("--header=If-None-Match: {it}"));
        words.extend(condition.as_deref());
        words.extend(call.body.iter().flat_map(|_| ["--method=POST", "--input=-"]));
        // A log has colours, which later versions print only with this option.
        const ESCAPES: &str = "--allow-escape-sequences";
        if call.is_text && self.run(&["api", "--help"], b"", cancel)?.stdout.contains_str(ESCAPES) {
            words.push(ESCAPES);
        }
        words.push(call.path);
        let body = call.body.map(ToString::to_string).unwrap_or_default();
        let output = self.run(&words, body.as_bytes(), cancel)?;
        cancel.check()?;
        // It fails for any status from 300 on, and prints the answer all the same.
        parse(&output.stdout).filter(|it| output.status.success() || it.status >= 300).ok_or_else(
            || {
                let said = truncate_output(output.stderr.to_str_lossy().trim(), 600);
                match output.status.code() {
                    Some(NO_LOGIN) => {
                        Error::forge(format!("gh has no login; {}", self.cure()), false)
                    }
                    _ => Error::forge(format!("gh cannot reach {}: {said}", self.host), true),
                }
            },
        )
    }

    pub fn cure(&self) -> String {
        format!(
            "log in as someone who may write to the repository: gh auth login --hostname {}",
            self.host
        )
    }

    fn run(
        &self,
        words: &[&str],
        input: &[u8],
        cancel: &CancelToken,
    ) -> Result<std::process::Output> {
        let mut gh = process::helper("gh");
        gh.args(words).current_dir("/").env("GH_HOST", &self.host).env("NO_COLOR", "1");
        gh.env("GH_PROMPT_DISABLED", "1").env("GH_NO_UPDATE_NOTIFIER", "1");
        for name in ["GH_FORCE_TTY", "CLICOLOR_FORCE", "GH_DEBUG", "DEBUG"] {
            gh.env_remove(name);
        }
        process::answer(gh, input, LIMIT, cancel)
    }
}

/// Reads the status line, the headers and the body, as `--include` prints them.
fn parse(printed: &[u8]) -> Option<Reply> {
    let mut lines = printed.lines_with_terminator();
    let status =
        lines.next()?.strip_prefix(b"HTTP/")?.fields().nth(1)?.to_str().ok()?.parse().ok()?;
    let header = |line: &[u8]| {
        let (name, value) = line.split_once_str(":")?;
        HeaderName::from_bytes(name).ok().zip(HeaderValue::from_bytes(value.trim()).ok())
    };
    let headers =
        lines.by_ref().take_while(|it| !it.trim().is_empty()).filter_map(header).collect();
    Some(Reply { status, headers, body: lines.as_bytes().to_vec() })
}
