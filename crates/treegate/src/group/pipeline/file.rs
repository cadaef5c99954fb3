//! A pipeline file, and the checks that its graph must pass.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;
use toml::Spanned;

use super::definition::Definition;
use crate::config::{Source, nearest};
use crate::error::Result;
use crate::report::Land;

/// A graph of steps, for `treegate pipeline`.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "treegate pipeline")]
struct File {
    /// Whether the steps land together at the end, or not at all.
    #[serde(default)]
    atomic: bool,
    /// The pipeline stops when so many runs have failed.
    max_failures: Option<usize>,
    /// Where the changes go. By default it is as `treegate.toml` says.
    land: Option<Land>,
    /// The branch for `land = "branch"` or `land = "pr"`.
    branch: Option<String>,
    /// The steps.
    #[serde(default)]
    #[schemars(with = "Vec<Definition>")]
    step: Vec<Spanned<Definition>>,
}

/// The JSON Schema of a pipeline's file, for editors.
pub fn pipeline_schema() -> serde_json::Value {
    schemars::schema_for!(File).to_value()
}

/// Steps are known by their position in the file.
#[derive(Clone, Debug)]
pub(super) struct Graph {
    pub atomic: bool,
    pub max_failures: Option<usize>,
    pub land: Option<Land>,
    pub branch: Option<String>,
    pub steps: Vec<Definition>,
    pub needs: Vec<BTreeSet<usize>>,
    pub dependants: Vec<Vec<usize>>,
    pub levels: Vec<usize>,
}

impl Graph {
    pub fn parse(source: &Source) -> Result<Self> {
        let File { atomic, max_failures, land, branch, step: steps } = source.parse()?;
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
            step.problem(atomic).map_or(Ok(()), |problem| Err(fault(index, problem)))?;
        }
        let mut needs = Vec::new();
        let mut dependants = vec![Vec::new(); steps.len()];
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
            max_failures,
            land,
            branch,
            steps: steps.into_iter().map(Spanned::into_inner).collect(),
            needs,
            dependants,
            levels,
        })
    }

    /// The steps that `node` needs, directly or not.
    pub fn before(&self, node: usize) -> BTreeSet<usize> {
        let mut all = BTreeSet::new();
        let mut next = vec![node];
        while let Some(node) = next.pop() {
            next.extend(self.needs[node].iter().filter(|need| all.insert(**need)));
        }
        all
    }
}
