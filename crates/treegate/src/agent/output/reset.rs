//! Reading from an agent's words when its usage limit resets.

use std::time::{Duration, SystemTime};

use jiff::ZonedDateTime;
use jiff::fmt::strtime;

/// How long to wait for a limit whose reset is not named, or has passed.
const GUESS: Duration = Duration::from_secs(5 * 60);
/// A weekly limit is waited for, and no longer one.
const LONGEST: Duration = Duration::from_secs(8 * 24 * 3600);
/// No wait brings these back.
const NO_MONEY: &str = r"credit|insufficient|billing|funds|budget|\b402\b";

/// When another try is worth making. It is `None` if only the user can lift the limit.
/// If the `words` may be about the work, as those of an agent without events are, they have to be plainer.
pub(crate) fn retry_time(
    words: &str,
    may_be_about_work: bool,
    now: &ZonedDateTime,
) -> Option<SystemTime> {
    let start = SystemTime::try_from(now.timestamp()).ok()?;
    match named_time(words, now).map(|it| it.duration_since(start)) {
        Some(Ok(wait)) => (wait <= LONGEST).then(|| start + wait),
        // It may have passed while the agent was ending.
        Some(Err(past)) if past.duration() < Duration::from_secs(10) => {
            Some(start + past.duration())
        }
        None if find(NO_MONEY, words).is_some() => None,
        None if may_be_about_work && find("usage limit", words).is_none() => None,
        Some(Err(_)) | None => Some(start + GUESS),
    }
}

fn named_time(words: &str, now: &ZonedDateTime) -> Option<SystemTime> {
    let after =
        |what: &str| find(&format!(r"(?:resets?|again|retry|until)\W+(?:[a-z]+ )?({what})"), words);
    let exact = || {
        let text = after(r"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:\d\d)")?;
        text.parse::<jiff::Timestamp>().ok()?.try_into().ok()
    };
    let span = || {
        let units = "days?|hours?|minutes?|mins?|seconds?|secs?|ms|d|h|m|s";
        let text = after(&format!(r"(?:\d+(?:\.\d+)? ?(?:{units}) ?)+"))?;
        SystemTime::try_from(now.timestamp())
            .ok()?
            .checked_add(humantime::parse_duration(text.trim()).ok()?)
    };
    let local = || {
        let text = after(r"(?:[a-z]{3} \d+(?:st|nd|rd|th)?, \d{4} )?\d+(?::\d\d)? ?[ap]m\b")?;
        // The seconds are cut off, so the limit may last for the rest of that minute.
        Some(
            SystemTime::try_from(local_time(text, now)?.timestamp()).ok()?
                + Duration::from_secs(60),
        )
    };
    exact().or_else(local).or_else(span)
}

/// From a text such as "7am", "7:06 AM" or "Jan 3rd, 2027 11:40 PM".
fn local_time(text: &str, now: &ZonedDateTime) -> Option<ZonedDateTime> {
    let clock = find(r"(\d+(?::\d\d)?) ?[ap]m$", text)?;
    let minutes = if clock.contains(':') { "" } else { ":00" };
    let half = &text[text.len() - 2..];
    let time = strtime::parse("%I:%M%p", format!("{clock}{minutes}{half}")).ok()?.to_time().ok()?;
    let on = |date: jiff::civil::Date| {
        date.to_datetime(time).to_zoned_datetime(now.time_zone().clone()).ok()
    };
    match find(r"^([a-z]{3} \d+)", text).zip(find(r", (\d{4})", text)) {
        Some((day, year)) => {
            on(strtime::parse("%b %d %Y", format!("{day} {year}")).ok()?.to_date().ok()?)
        }
        None => on(now.date())
            .filter(|it| it.duration_until(now).as_secs() < 120)
            .or_else(|| on(now.date().tomorrow().ok()?)),
    }
}

/// The last group of the first match of `pattern`, in any case.
fn find<'a>(pattern: &str, text: &'a str) -> Option<&'a str> {
    let regex = regex::bytes::RegexBuilder::new(pattern)
        .unicode(false)
        .case_insensitive(true)
        .build()
        .ok()?;
    text.get(regex.captures(text.as_bytes())?.iter().last()??.range())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_agents_way_to_name_the_reset_is_read_in_the_users_time_zone() {
        let now: ZonedDateTime = "2027-01-01T09:00:00+02:00[+02:00]".parse().unwrap();
        let hours = |it: u64| it * 3600;
        for (words, seconds) in [
            (
                "You've hit your limit · resets 1pm (UTC) (resets at 2027-01-01T13:00:00Z)",
                Some(hours(6)),
            ),
            ("You've hit your limit · resets 11am", Some(hours(2) + 60)),
            (
                "You’ve hit your usage limit. Buy more credits or try again at 7:06 AM.",
                Some(hours(22) + 7 * 60),
            ),
            ("usage limit; try again at 9:00 AM.", Some(60)),
            ("or try again at Jan 3rd, 2027 11:40 PM.", Some(hours(62) + 41 * 60)),
            ("[API Error: Your quota will reset after 2h3m4s.]", Some(hours(2) + 184)),
            ("Suggested retry after 7384s.]", Some(7384)),
            ("Rate limit reached. Please try again in 1 hour 5 minutes.", Some(hours(1) + 300)),
            ("Rate limit reached. Please try again in 20.0s.", Some(20)),
            ("429 too many requests", Some(300)),
            ("limit resets at 2020-01-01T00:00:00Z", Some(300)),
            ("limit resets at 2030-01-01T00:00:00Z", None),
            ("try again at 99:99 PM", Some(300)),
            ("Your credit balance is too low", None),
            ("You exceeded your current quota, please check your plan and billing details", None),
        ] {
            let wait = retry_time(words, false, &now)
                .map(|it| it.duration_since(now.timestamp().try_into().unwrap()));
            assert_eq!(wait.map(|it| it.unwrap().as_secs()), seconds, "{words}");
        }
    }
}
