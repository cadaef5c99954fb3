//! The word for how a run ended.

use std::fmt;

use anstyle::Style;
use treegate::Outcome;

use super::{BAD, BOLD, DIM, GOOD, WARN};

/// It is shown in its style, and can be padded.
pub struct OutcomeWord {
    pub text: String,
    style: Style,
    is_optional_failure: bool,
}

/// A step of an atomic pipeline that is on the `private` tip has passed, but nothing has landed.
pub fn outcome_word(outcome: Outcome, private: bool, optional: bool) -> OutcomeWord {
    let style = outcome_style(outcome);
    let is_optional_failure = optional && style == BAD;
    OutcomeWord {
        text: if private && outcome == Outcome::Landed {
            "passed".into()
        } else {
            outcome.to_string()
        },
        style: if is_optional_failure { WARN } else { style },
        is_optional_failure,
    }
}

pub fn outcome_style(outcome: Outcome) -> Style {
    match outcome {
        Outcome::Landed => GOOD,
        Outcome::Held | Outcome::Unchanged | Outcome::Running => BOLD,
        Outcome::Interrupted => WARN,
        _ => BAD,
    }
}

impl OutcomeWord {
    /// What to add so that an optional step's failure is not taken for one that matters.
    pub fn note(&self) -> String {
        if self.is_optional_failure { format!(" {DIM}(optional){DIM:#}") } else { String::new() }
    }
}

impl fmt::Display for OutcomeWord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let style = self.style;
        let width = f.width().unwrap_or(0);
        write!(f, "{style}{:width$}{style:#}", self.text)
    }
}
