//! The error for an agent that has not done its work, with the cure where one is known.

use super::output::retry_time;
use super::{Agent, Failure, Trouble};
use crate::config::Format;
use crate::error::Error;

const LOG_IN: &str = "start it by itself to log in";
const OUT_OF_KEYRING: &str = "start it by itself to log in. If it works there, its key is in your keyring, which a \
    confined agent cannot open: put the key in the agent's environment variable, or add `--no-confine`";
const RENEW_CLOUD_LOGIN: &str = "log in to your cloud account again";
const SHOW_CLOUD_FOLDER: &str = "a confined agent gets your cloud account's folder and variables only if `[sandbox]` lists them, as in \
    `worker_readable = [\"~/.aws\"]` or `pass_env = [\"AWS_ACCESS_KEY_ID\"]`. If it does, log in to that account again";

impl Agent {
    /// `output` is the end of what it has printed, which stands in for a missing reason.
    pub fn error(&self, failure: Failure, is_confined: bool, output: &str) -> Error {
        let agent = self.name.clone();
        let excerpt = |words: &str| crate::truncate_output(words.trim(), 1000);
        let failed = |how: &str, words: &str| {
            let words = if words.trim().is_empty() { output.to_owned() } else { excerpt(words) };
            Error::worker_failed(format!("agent `{agent}` {how}\n{words}").trim_end())
        };
        let (trouble, message) = match failure {
            Failure::Error(words) => return failed("reported an error", &words),
            Failure::GaveUp(words) => return failed("did not finish", &words),
            Failure::Silent => return failed("stopped without an answer", ""),
            Failure::OverBudget => return failed("has used up a budget of its own", ""),
            Failure::Service(trouble, words) => (trouble, words),
        };
        let retry_at = (trouble == Trouble::RateLimit)
            .then(|| {
                retry_time(&message, self.format() == Format::Text, &jiff::ZonedDateTime::now())
            })
            .flatten();
        let message = excerpt(&message);
        let cure = match trouble {
            Trouble::Busy | Trouble::RateLimit => {
                let reason = match trouble {
                    Trouble::Busy => {
                        "cannot get an answer: its service is overloaded or out of reach; go on later"
                    }
                    _ => {
                        "has reached a rate limit or used up its quota or credit; go on later, or raise the limit"
                    }
                };
                return Error::RateLimited {
                    agent,
                    reason: reason.into(),
                    message,
                    retry_at,
                    report: None,
                };
            }
            Trouble::NoLogin if is_confined => OUT_OF_KEYRING,
            Trouble::NoLogin | Trouble::LoginRefused => LOG_IN,
            Trouble::NoCloudLogin if is_confined => SHOW_CLOUD_FOLDER,
            Trouble::NoCloudLogin => RENEW_CLOUD_LOGIN,
        };
        Error::AgentLogin { agent, cure: cure.into(), message, report: None }
    }
}
