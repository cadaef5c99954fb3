//! The name of a pipeline's run in the history.

use serde::{Deserialize, Serialize};

/// A step's id, and the items that one of its runs is for.
pub(super) struct Key {
    pub step: String,
    pub items: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Items {
    Single(Option<String>),
    Batch(Vec<String>),
}

impl Key {
    /// It is `None` for a run that does none of the steps' work, such as an atomic pipeline's landing.
    pub fn parse(text: &str) -> Option<Self> {
        Some(match serde_json::from_str(text).ok()? {
            (step, Items::Single(item)) => Self { step, items: Vec::from_iter(item) },
            (step, Items::Batch(items)) => Self { step, items },
        })
    }

    pub fn text(step: &str, items: &[String]) -> String {
        match items {
            [] | [_] => serde_json::json!([step, items.first()]),
            _ => serde_json::json!([step, items]),
        }
        .to_string()
    }

    /// The step with each of its items, or with `None` if it has none.
    pub fn units(self) -> Vec<(String, Option<String>)> {
        let alone = self.items.is_empty().then_some(None);
        self.items.into_iter().map(Some).chain(alone).map(|it| (self.step.clone(), it)).collect()
    }
}
