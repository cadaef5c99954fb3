//! The portion of a pipeline's step that one run is to do, and what became of it.

use std::collections::HashMap;

use super::definition::Definition;
use super::report::PipelineStep;
use super::resumed::Resumed;
use crate::report::{Outcome, Report};

#[derive(Default)]
pub(super) struct Portion {
    pub items: Vec<String>,
    /// True if it stands for all of its step's portions, until it has found the items.
    pub lists_items: bool,
    /// Why it was not run this time, or why its run does not count.
    pub skipped: Option<String>,
    pub report: Option<Report>,
    /// True if its items could not be found, and there is no run to say why.
    pub is_broken: bool,
    pub lost_race: bool,
}

impl Portion {
    /// The portions of a step. `items` is `None` if it has none, or if they are not known yet.
    pub fn all(step: &Definition, items: Option<Vec<String>>, resumed: &Resumed) -> Vec<Self> {
        let done = |position: usize| {
            let report = resumed.reports[position].clone();
            let why =
                if report.has_succeeded() { "it was done before" } else { "it awaits your review" };
            Self { skipped: Some(why.into()), report: Some(report), ..Self::default() }
        };
        let items = match items {
            None if step.each.is_some() => {
                return vec![Self { lists_items: true, ..Self::default() }];
            }
            None => return vec![resumed.position(&step.id, None).map(done).unwrap_or_default()],
            Some(items) if items.is_empty() => {
                return vec![Self {
                    skipped: Some("`each` found no item".into()),
                    ..Self::default()
                }];
            }
            Some(items) => items,
        };
        // An item joins the portion of the run that has done it, or else the last batch that has room.
        let mut portions = Vec::<Self>::new();
        let mut open = HashMap::new();
        for item in items {
            let position = resumed.position(&step.id, Some(&item));
            let index = *open.entry(position).or_insert_with(|| {
                portions.push(position.map(done).unwrap_or_default());
                portions.len() - 1
            });
            portions[index].items.push(item);
            if position.is_none() && portions[index].items.len() == step.batch_size() {
                open.remove(&None);
            }
        }
        portions
    }

    /// The value of `TREEGATE_ITEM`: a line for each item.
    pub fn item(&self) -> Option<String> {
        (!self.items.is_empty()).then(|| self.items.join("\n"))
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.report.as_ref().map(|it| it.outcome).or(self.is_broken.then_some(Outcome::Error))
    }

    pub fn has_landed(&self) -> bool {
        self.outcome() == Some(Outcome::Landed)
    }

    pub fn failure(&self) -> Option<Outcome> {
        self.outcome()
            .filter(|it| !matches!(it, Outcome::Landed | Outcome::Unchanged | Outcome::Held))
    }

    /// Two portions with half of the items each, if one item of this batch may have failed the others.
    pub fn halves(&self) -> Option<Vec<Self>> {
        let report = self.report.as_ref().filter(|_| self.items.len() > 1)?;
        let is_an_items = match report.outcome {
            Outcome::GateFailed => {
                report.gates.iter().all(|it| it.fails_without_change != Some(true))
            }
            outcome => {
                matches!(outcome, Outcome::WorkerFailed | Outcome::Rejected | Outcome::Conflict)
            }
        };
        let half = |items: &[String]| Self { items: items.to_vec(), ..Self::default() };
        is_an_items.then(|| self.items.chunks(self.items.len().div_ceil(2)).map(half).collect())
    }

    pub fn into_step(self, step: &Definition) -> PipelineStep {
        PipelineStep {
            id: step.id.clone(),
            item: self.item(),
            items: self.items,
            skipped: self.skipped,
            optional: step.optional,
            lost_race: self.lost_race,
            report: self.report,
        }
    }
}
