//! Finding runs by what their records say, without reading them all.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime};

use rusqlite::params;

use super::{History, Landing, RunRecord};
use crate::error::Result;
use crate::ids::{RunId, StepId};
use crate::path::RepoPath;
use crate::report::{Outcome, PullRequest, PullRequestState, Report};

/// A field of a row's record. A damaged record has none, and must not fail a statement.
macro_rules! field {
    ($path:literal) => {
        concat!("iif(json_valid(record), record ->> '$.", $path, "', NULL)")
    };
}

/// Whether a run may await a decision. A run with no work and no command leaves nothing to decide.
const UNDECIDED: &str = "iif(json_valid(record),
    record ->> '$.report.outcome' NOT IN ('landed', 'unchanged') AND NOT record ->> '$.is_decided'
    AND coalesce(record ->> '$.work', record ->> '$.report.command', record ->> '$.report.prompt') IS NOT NULL, 0)";
const AWAITS_REPLY: &str = "iif(json_valid(record), record ->> '$.report.awaits_reply' AND NOT record ->> '$.is_decided', 0)";
pub(super) const DECIDE: &str =
    "UPDATE runs SET record = json_set(record, '$.is_decided', json('true'))";
const STEP: &str = field!("report.step");
const PARENT: &str = field!("report.parent");
const UNDOES: &str = field!("report.undoes");
const OUTCOME: &str = field!("report.outcome");
const BRANCH: &str = field!("report.branch");
const PULL_REQUEST: &str = field!("report.pull_request.branch");
const STARTED: &str = field!("report.started");

/// Which runs to list.
#[derive(Default)]
pub(crate) struct Criteria {
    pub outcomes: Vec<Outcome>,
    pub since: Option<SystemTime>,
    pub paths: Vec<RepoPath>,
}

/// The statements that make the indexes for these queries.
pub(super) fn indexes() -> String {
    format!(
        "CREATE INDEX IF NOT EXISTS runs_by_step ON runs ({STEP});
         CREATE INDEX IF NOT EXISTS runs_by_parent ON runs ({PARENT}) WHERE {PARENT} IS NOT NULL;
         CREATE INDEX IF NOT EXISTS runs_undoing ON runs (seq) WHERE {UNDOES} IS NOT NULL;
         DROP INDEX IF EXISTS runs_undecided;
         CREATE INDEX runs_undecided ON runs (seq) WHERE {UNDECIDED};"
    )
}

impl History {
    pub fn latest_of_step(&self, step: &StepId) -> Result<Vec<Result<RunRecord>>> {
        self.records(&format!("WHERE {STEP} = ?1 ORDER BY runs.seq DESC LIMIT 1"), [step.as_str()])
    }

    /// The runs that continue or apply `parent`.
    pub fn children(&self, parent: &RunId) -> Result<Vec<RunRecord>> {
        let records = self.records(&format!("WHERE {PARENT} = ?1"), [parent.as_str()])?;
        Ok(records.into_iter().flatten().collect())
    }

    /// The `first` run and all that descend from it, in the order in which they began. Each is read before
    /// its children are, so a run that was continued is never seen without its continuation.
    pub fn with_descendants(&self, first: RunRecord) -> Result<Vec<RunRecord>> {
        let mut runs = vec![first];
        let mut asked = 0;
        while let Some(parent) = runs.get(asked) {
            runs.extend(self.children(&parent.report.run)?);
            asked += 1;
        }
        runs[1..].sort_by_key(|it| it.report.started);
        Ok(runs)
    }

    /// Newest first. A run that is recorded as running passes for any outcome, since it may be dead.
    pub fn matching(&self, criteria: &Criteria, limit: usize) -> Result<Vec<Result<RunRecord>>> {
        let clause = format!(
            "WHERE (?1 = '[]' OR iif(landing IS NULL, {OUTCOME}, 'landed')
                    IN (SELECT value FROM json_each(?1) UNION SELECT 'running'))
               AND (?2 IS NULL OR {STARTED} >= ?2)
               AND (?3 = '[]' OR json_valid(record) AND EXISTS (
                    SELECT 1 FROM json_each(record, '$.report.changes') AS change, json_each(?3) AS wanted
                    WHERE instr('/' || (change.value ->> 'path') || '/', wanted.value) = 1
                       OR instr('/' || (change.value ->> 'old_path') || '/', wanted.value) = 1))
             ORDER BY runs.seq DESC LIMIT ?4"
        );
        let as_folder =
            |path: &RepoPath| if path.is_root() { "/".into() } else { format!("/{path}/") };
        let paths = self.json(&criteria.paths.iter().map(as_folder).collect::<Vec<_>>())?;
        let since = criteria.since.map(|it| humantime::format_rfc3339_nanos(it).to_string());
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        self.records(&clause, params![self.json(&criteria.outcomes)?, since, paths, limit])
    }

    /// The runs that are not recorded as landed and that nobody has decided about, newest first.
    pub fn undecided(&self) -> Result<Vec<RunRecord>> {
        // The index is no part of the format. Without it, the search is only slower.
        let index = format!(
            "CREATE INDEX IF NOT EXISTS runs_awaiting_reply ON runs (seq) WHERE {AWAITS_REPLY}"
        );
        let _ = self.execute(&index, []);
        let clause = format!(
            "WHERE runs.seq IN (SELECT seq FROM runs WHERE {UNDECIDED} UNION SELECT seq FROM runs WHERE {AWAITS_REPLY})
             ORDER BY runs.seq DESC"
        );
        let records = self.records(&clause, [])?;
        Ok(records.into_iter().flatten().collect())
    }

    /// The branches that any run or group has landed on, or was to.
    pub fn branches(&self) -> Result<Vec<String>> {
        let sql = format!("SELECT {BRANCH} AS it FROM runs UNION SELECT {BRANCH} FROM groups");
        self.rows(&format!("SELECT it FROM ({sql}) WHERE it IS NOT NULL"), [])
    }

    /// The latest runs that have pushed or followed a branch, newest first.
    pub fn with_pull_requests(&self) -> Result<Vec<RunRecord>> {
        // As with any index, the search is only slower without it.
        let index = format!(
            "CREATE INDEX IF NOT EXISTS runs_pushed ON runs (seq) WHERE {PULL_REQUEST} IS NOT NULL"
        );
        let _ = self.execute(&index, []);
        let clause = format!("WHERE {PULL_REQUEST} IS NOT NULL ORDER BY runs.seq DESC LIMIT 500");
        Ok(self.records(&clause, [])?.into_iter().flatten().collect())
    }

    /// Records that the pull request of `branch` has been merged or closed.
    pub fn note_end_of_pull_request(&self, branch: &str, state: PullRequestState) -> Result<()> {
        let sql = format!(
            "UPDATE runs SET record = json_set(record, '$.report.pull_request.state', ?2) WHERE {PULL_REQUEST} = ?1"
        );
        self.execute(&sql, [branch, &state.to_string()])
    }

    /// The pull request of each of those branches, as it was last seen.
    pub fn pull_requests(&self) -> Result<Vec<PullRequest>> {
        let mut reports: Vec<_> =
            self.with_pull_requests()?.into_iter().map(|it| it.report).collect();
        let end = |it: &Report| it.started + Duration::from_millis(it.duration_ms);
        reports.sort_by_key(|it| std::cmp::Reverse((it.outcome == Outcome::Running, end(it))));
        let mut branches = HashSet::new();
        let all = reports.into_iter().filter_map(|it| it.pull_request);
        Ok(all.filter(|it| branches.insert(it.branch.clone())).collect())
    }

    /// Takes runs out of the inbox.
    pub fn decide(&self, runs: &[RunId]) -> Result<()> {
        let sql = format!(
            "{DECIDE} WHERE id IN (SELECT value FROM json_each(?1)) AND json_valid(record)"
        );
        self.execute(&sql, [&self.json(&runs)?])
    }

    /// Each run that has been taken back, with the run that did it. An undo can be undone in turn.
    pub fn undone(&self) -> Result<HashMap<RunId, RunId>> {
        let sql = format!(
            "SELECT json_array(json(coalesce(record -> '$.request.kind.undo.runs', record -> '$.request.parent.undoes.runs')), id)
             FROM runs WHERE {UNDOES} IS NOT NULL AND EXISTS (SELECT 1 FROM landings WHERE run = id) ORDER BY seq DESC"
        );
        let mut undone = HashMap::new();
        for (runs, undo) in self.query_readable::<(Vec<RunId>, RunId)>(&sql, [])? {
            if !undone.contains_key(&undo) {
                runs.into_iter().for_each(|run| _ = undone.entry(run).or_insert(undo.clone()));
            }
        }
        Ok(undone)
    }

    /// The landing of `run` and all the later ones, in order.
    pub fn landings_from(&self, run: &RunId) -> Result<Vec<Landing>> {
        let sql = "SELECT landing FROM landings
                   WHERE seq >= (SELECT seq FROM landings WHERE run = ?1) ORDER BY seq";
        self.query_readable(sql, [run.as_str()])
    }

    /// The landings of those of `runs` that have one, in order.
    pub fn landings_of(&self, runs: &[RunId]) -> Result<Vec<Landing>> {
        let sql = "SELECT landing FROM landings WHERE run IN (SELECT value FROM json_each(?1)) ORDER BY seq";
        self.query(sql, [&self.json(&runs)?])
    }

    /// The runs that have landed an agent's work, oldest first.
    pub fn landed_by_agents(&self) -> Result<Vec<RunId>> {
        let sql = "SELECT json_quote(run) FROM landings JOIN runs ON runs.id = landings.run
                   WHERE json_valid(record) AND record ->> '$.request.options.by_agent' ORDER BY landings.seq";
        self.query_readable(sql, [])
    }

    /// Newest first.
    pub fn latest_landings(&self, limit: u32) -> Result<Vec<Landing>> {
        self.query_readable("SELECT landing FROM landings ORDER BY seq DESC LIMIT ?1", [limit])
    }
}
