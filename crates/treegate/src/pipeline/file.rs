//! A pipeline file, and the checks that its graph must pass.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use crate::config::{Program, Source, nearest};
use crate::error::Result;
use crate::report::Land;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    atomic: bool,
    land: Option<Land>,
    branch: Option<String>,
    #[serde(default)]
    step: Vec<Spanned<Definition>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Definition {
    pub id: String,
    pub run: Option<Program>,
    /// What an agent is to do, in place of `run`.
    pub prompt: Option<String>,
    pub agent: Option<String>,
    #[serde(default)]
    pub needs: Vec<String>,
    /// Names of configured gates; none means all.
    #[serde(default)]
    pub gates: Vec<String>,
    #[serde(default, with = "humantime_serde")]
    pub timeout: Option<Duration>,
    pub retries: Option<u32>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub optional: bool,
    pub each: Option<Vec<Item>>,
    #[serde(default)]
    pub race: bool,
    pub confine: Option<bool>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(super) struct Item(String);

impl TryFrom<toml::Value> for Item {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        match value {
            toml::Value::String(text) => Ok(Self(text)),
            toml::Value::Integer(number) => Ok(Self(number.to_string())),
            _ => Err("a value of `each` must be a string or a whole number"),
        }
    }
}

/// Steps are known by their position in the file.
#[derive(Clone, Debug)]
pub(super) struct Graph {
    pub atomic: bool,
    pub land: Option<Land>,
    pub branch: Option<String>,
    pub steps: Vec<Definition>,
    pub needs: Vec<BTreeSet<usize>>,
    pub dependants: Vec<Vec<usize>>,
    pub levels: Vec<usize>,
}

impl Graph {
    pub fn parse(source: &Source) -> Result<Self> {
        let File { atomic, land, branch, step: steps } = source.parse()?;
        if steps.is_empty() {
            return Err(source.error_at(0..0, "there is no [[step]]"));
        }
        let fault = |index: usize, problem: &str| {
            source.error_at(
                steps[index].span(),
                &format!("step `{}`: {problem}", steps[index].get_ref().id),
            )
        };
        let mut positions = HashMap::new();
        for (index, step) in steps.iter().map(Spanned::get_ref).enumerate() {
            if positions.insert(step.id.as_str(), index).is_some() {
                return Err(fault(index, "the id is a duplicate; give each step its own"));
            }
            step.problem().map_or(Ok(()), |problem| Err(fault(index, problem)))?;
        }
        let (mut needs, mut dependants) = (Vec::new(), vec![Vec::new(); steps.len()]);
        for (index, step) in steps.iter().enumerate() {
            let find = |need: &String| {
                let unknown = || {
                    fault(
                        index,
                        &format!(
                            "it needs `{need}`, which is no step{}",
                            nearest(
                                need,
                                positions.keys().copied().filter(|id| *id != step.get_ref().id)
                            )
                        ),
                    )
                };
                positions.get(need.as_str()).copied().ok_or_else(unknown)
            };
            let found = step.get_ref().needs.iter().map(find).collect::<Result<BTreeSet<_>>>()?;
            found.iter().for_each(|need| dependants[*need].push(index));
            needs.push(found);
        }

        let mut waiting: Vec<_> = needs.iter().map(BTreeSet::len).collect();
        let mut ready: Vec<_> = (0..steps.len()).filter(|index| waiting[*index] == 0).collect();
        let mut levels = vec![0; steps.len()];
        while let Some(done) = ready.pop() {
            for &next in &dependants[done] {
                levels[next] = levels[next].max(levels[done] + 1);
                waiting[next] -= 1;
                ready.extend((waiting[next] == 0).then_some(next));
            }
        }
        if let Some(stuck) = waiting.iter().position(|count| *count > 0) {
            // Every stuck step needs another, so following them leads round a cycle.
            let mut walk = vec![stuck];
            while let Some(&next) =
                needs[walk[walk.len() - 1]].iter().find(|need| waiting[**need] > 0)
            {
                if let Some(start) = walk.iter().position(|seen| *seen == next) {
                    let ids: Vec<_> = walk[start..]
                        .iter()
                        .chain([&next])
                        .map(|index| steps[*index].get_ref().id.as_str())
                        .collect();
                    return Err(fault(
                        next,
                        &format!("`needs` has a cycle, {}; remove one link", ids.join(" -> ")),
                    ));
                }
                walk.push(next);
            }
        }
        Ok(Self {
            atomic,
            land,
            branch,
            steps: steps.into_iter().map(Spanned::into_inner).collect(),
            needs,
            dependants,
            levels,
        })
    }

    /// Each step once, or once for each of its items.
    pub fn runs(&self) -> impl Iterator<Item = (usize, Option<&String>)> {
        self.steps.iter().enumerate().flat_map(|(index, step)| {
            let items = step.each.iter().flatten().map(|item| Some(&item.0));
            items.chain(step.each.is_none().then_some(None)).map(move |item| (index, item))
        })
    }
}

impl Definition {
    /// The item stands where the prompt has `{item}`, or else after it.
    pub fn prompt_for(&self, item: Option<&String>) -> Option<String> {
        self.prompt.as_ref().map(|prompt| match item {
            Some(item) if prompt.contains("{item}") => prompt.replace("{item}", item),
            Some(item) => format!("{}\n\nDo this for: {item}", prompt.trim_end()),
            None => prompt.clone(),
        })
    }

    fn problem(&self) -> Option<&'static str> {
        let items = self.each.as_deref().unwrap_or_default();
        let distinct: BTreeSet<_> = items.iter().map(|item| &item.0).collect();
        [
            (self.id.is_empty(), "its id is empty"),
            (self.run.is_none() && self.prompt.is_none(), "it needs `run` or `prompt`"),
            (
                self.run.is_some() && self.prompt.is_some(),
                "it has both `run` and `prompt`; keep one",
            ),
            (
                self.run.is_some() && self.agent.is_some(),
                "`agent` goes with `prompt`, not with `run`",
            ),
            (self.run.as_ref().is_some_and(Program::is_empty), "its command is empty"),
            (self.prompt.as_ref().is_some_and(|it| it.trim().is_empty()), "its prompt is empty"),
            (
                self.each.is_some() && items.is_empty(),
                "`each` is empty; list its values or remove it",
            ),
            (distinct.len() < items.len(), "`each` has a duplicate value"),
            (self.race && self.each.is_none(), "`race` needs the variants in `each`"),
        ]
        .into_iter()
        .find_map(|(wrong, problem)| wrong.then_some(problem))
    }
}
