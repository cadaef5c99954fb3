//! Telling from an agent's error message that its service is the cause, and not its work.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

/// A failure that says nothing about the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trouble {
    /// The service is overloaded or down, which often passes within moments.
    Busy,
    /// The account's quota, credit or rate is used up.
    RateLimit,
    /// The agent has found no login or key.
    NoLogin,
    /// It has found no credentials for a cloud account, such as one at AWS.
    NoCloudLogin,
    LoginRefused,
}

/// The first that matches counts.
const SIGNS: &[(Trouble, &str)] = &[
    (
        Trouble::Busy,
        r"overloaded(_error|[.,]|\W*$)|(is|are|currently) overloaded|\b(at|no) capacity|high (demand|load)|process is refreshing",
    ),
    (
        Trouble::RateLimit,
        r"\b(error|status|code|http)\W{0,3}(429|402)\b|rate.?limit|too many requests|usage limit|hit your .{0,20}(limit|cap)\b|quota|resource_exhausted|credit balance|(out of|insufficient) (credits|balance|funds)|out of extra usage|upgrade to plus|BudgetExceeded",
    ),
    (
        Trouble::NoCloudLogin,
        r"(aws|google cloud|azure|default) credentials|(load|locate) credentials|sso (session|token)|security token .{0,40}(expired|invalid)",
    ),
    (
        Trouble::NoLogin,
        r"not logged in|must specify .{0,20}api.?key|auth method|missing (bearer|environment variable)|no (llm model|api.?key)|manual authorization",
    ),
    (
        Trouble::LoginRefused,
        r"\b(error|status|code|http)\W{0,3}401\b|unauthori[sz]ed|authenticat|/login\b|api.?key|invalid key|(token|session) could not be refreshed|(sign|log) in again|invalid_grant|token (has |was )?(been )?(expired|revoked)",
    ),
    (
        Trouble::Busy,
        r"\b(api error|status|http)\W{0,3}5\d\d\b|\bcode\W{1,3}5\d\d\b|service.?unavailable|bad.?gateway|internal.?server.?error",
    ),
];

/// Any program can print these, so they count only in an agent's own report of a failed request.
const LOST_CONNECTION: &str = r"stream disconnected|connection.?(error|failed|reset|refused)|unable to connect|error sending request|fetch failed|request timed out|litellm\.Timeout";

/// How a line begins in which a program reports that the service of its model is busy.
const BUSY_REPORT: &str = r"^\W*(error\W+)?(api error\W{0,3}(5\d\d\b|overloaded)|litellm\.(ServiceUnavailable|InternalServer|BadGateway)|(the |selected )?model is (currently )?(overloaded|at capacity))|\boverloaded_error\b";

/// What is wrong, by the `words` that a failed agent has printed last, if those are not the model's.
pub(super) fn in_output(words: &str) -> Option<Trouble> {
    signs_in(words).next()
}

/// The same for a `line` that may be about the work, such as a test that got the status 500.
pub(super) fn in_prose(line: &str) -> Option<Trouble> {
    if compile(BUSY_REPORT).is_some_and(|it| it.is_match(line.as_bytes())) {
        return Some(Trouble::Busy);
    }
    signs_in(line).find(|it| *it != Trouble::Busy)
}

fn signs_in(words: &str) -> impl Iterator<Item = Trouble> {
    static COMPILED: LazyLock<Vec<(Trouble, Regex)>> = LazyLock::new(|| {
        SIGNS.iter().filter_map(|(trouble, sign)| Some((*trouble, compile(sign)?))).collect()
    });
    COMPILED.iter().filter(|(_, sign)| sign.is_match(words.as_bytes())).map(|(trouble, _)| *trouble)
}

/// What is wrong, by the `message` with which an agent reports an error.
pub(super) fn in_report(message: &str) -> Option<Trouble> {
    let is_lost = || compile(LOST_CONNECTION).is_some_and(|it| it.is_match(message.as_bytes()));
    in_output(message).or_else(|| is_lost().then_some(Trouble::Busy))
}

fn compile(sign: &str) -> Option<Regex> {
    RegexBuilder::new(sign).unicode(false).case_insensitive(true).build().ok()
}

#[cfg(test)]
mod tests {
    use super::Trouble::*;
    use super::*;

    #[test]
    fn a_failed_service_is_told_from_failed_work() {
        for (message, trouble) in [
            ("Not logged in · Please run /login", Some(NoLogin)),
            (
                "unexpected status 401 Unauthorized: Missing bearer or basic authentication",
                Some(NoLogin),
            ),
            ("unexpected status 401 Unauthorized", Some(LoginRefused)),
            (
                "Your access token could not be refreshed because your refresh token was revoked.",
                Some(LoginRefused),
            ),
            ("API Error: Could not load AWS credentials", Some(NoCloudLogin)),
            ("Could not load the default credentials.", Some(NoCloudLogin)),
            ("API Error: 429 {}", Some(RateLimit)),
            ("You've hit your session limit", Some(RateLimit)),
            ("the quota of this API key is used up", Some(RateLimit)),
            ("Your workspace is out of credits. Add credits to continue.", Some(RateLimit)),
            ("You hit your spend cap set in your workspace.", Some(RateLimit)),
            ("Selected model is at capacity. Please try a different model.", Some(Busy)),
            ("No capacity available for model (code: 429)", Some(Busy)),
            ("unexpected status 502 <unknown>", Some(Busy)),
            ("litellm.ServiceUnavailableError: try later", Some(Busy)),
            ("stream disconnected before completion", Some(Busy)),
            ("parser.rs:401: 429 tests failed", None),
            ("error: 500 tests failed", None),
            ("call of overloaded 'f(int)' is ambiguous", None),
            ("Prompt is too long", None),
        ] {
            assert_eq!(in_report(message), trouble, "{message}");
        }
        assert_eq!(in_output("psql: connection refused"), None);
    }

    #[test]
    fn plain_text_about_a_server_in_the_project_is_no_busy_service() {
        for (line, trouble) in [
            ("FAILED test_get - expected status 200, got status 500", None),
            ("The handler still gives an Internal Server Error.", None),
            ("test_retry failed: API error 503", None),
            ("The queue is at capacity under high load.", None),
            ("API Error: 529", Some(Busy)),
            ("Error: The model is overloaded.", Some(Busy)),
            ("HTTP 429", Some(RateLimit)),
        ] {
            assert_eq!(in_prose(line), trouble, "{line}");
        }
    }
}
