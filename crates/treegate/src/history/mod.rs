//! The history: what each run did, in SQLite, shared by every process and worktree.

mod database;
mod migration;
mod record;
mod search;

use std::path::{Path, PathBuf};

use database::{Database, failed};
use rusqlite::{Connection, Params, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use record::{ChangeKind, Dropped, Flaw, Landing, RunRecord, Target, Work};
pub(crate) use search::Criteria;

use crate::error::{Error, Result};
use crate::event::Event;
use crate::ids::RunId;
use crate::report::{FlakyGate, GateReport};

/// A point in the order of the landings.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LandingMark(i64);

pub(crate) struct History {
    database: Database,
    /// Where the work store is now. The repository may have moved since a record was written.
    store: String,
}

impl History {
    /// `state` is the repository's state folder, and `store` its work store.
    pub fn open(path: &Path, state: &Path, store: &Path) -> Result<Self> {
        let store = store.to_string_lossy().into_owned();
        Ok(Self { database: Database::open(path, state)?, store })
    }

    pub fn path(&self) -> &Path {
        self.database.path()
    }

    /// Where this process has set a damaged history aside, if it has since the last call.
    pub fn take_set_aside(&self) -> Option<PathBuf> {
        self.database.take_set_aside()
    }

    /// Reads all of the history, so that any damage is found and dealt with now.
    pub fn verify(&self) -> Result<()> {
        self.database.verify()
    }

    /// Every damaged history that has been set aside and is still there.
    pub fn damaged(&self) -> Vec<PathBuf> {
        self.database.damaged()
    }

    /// SQLite's counts of the writes by other connections, and by this one.
    pub fn revision(&self) -> Result<(i64, u64)> {
        self.database.with(|db| {
            Ok((db.query_row("PRAGMA data_version", [], |row| row.get(0))?, db.total_changes()))
        })
    }

    pub fn save(&self, record: &RunRecord) -> Result<()> {
        let sql = "INSERT INTO runs (id, pipeline, record) VALUES (?1, ?2, ?3)
                   ON CONFLICT (id) DO UPDATE SET record = ?3";
        let pipeline = record.report.pipeline.as_ref().map(RunId::as_str);
        self.execute(sql, params![record.report.run.as_str(), pipeline, self.json(record)?])
    }

    /// `None` also if the run's row cannot be read.
    pub fn record(&self, run: &RunId) -> Result<Option<RunRecord>> {
        Ok(self.records("WHERE id = ?1", [run.as_str()])?.into_iter().flatten().next())
    }

    pub fn save_group(&self, record: &RunRecord) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO groups (id, record) VALUES (?1, ?2)";
        self.execute(sql, params![record.report.run.as_str(), self.json(record)?])
    }

    /// The record of a pipeline or of a `--best-of`, without its runs.
    pub fn group(&self, id: &RunId) -> Result<Option<RunRecord>> {
        let sql = "SELECT record FROM groups WHERE id = ?1";
        let record = self.query_readable::<RunRecord>(sql, [id.as_str()])?.pop();
        Ok(record.map(|record| self.in_todays_store(record)))
    }

    /// Up to two runs whose ids begin with `prefix`.
    pub fn with_prefix(&self, prefix: &str) -> Result<Vec<Result<RunRecord>>> {
        self.records("WHERE id >= ?1 AND id < ?1 || '~' LIMIT 2", [prefix])
    }

    pub fn steps_of(&self, pipeline: &RunId) -> Result<Vec<RunRecord>> {
        let records = self.records("WHERE pipeline = ?1 ORDER BY runs.seq", [pipeline.as_str()])?;
        records.into_iter().collect()
    }

    /// The pipeline whose id begins with `prefix`.
    pub fn pipeline_with_prefix(&self, prefix: &str) -> Result<Option<RunId>> {
        let sql = "SELECT json_quote(pipeline) FROM runs
                   WHERE pipeline >= ?1 AND pipeline < ?1 || '~' LIMIT 1";
        Ok(self.query(sql, [prefix])?.pop())
    }

    /// The attempts of `--best-of` do not count.
    pub fn last_pipeline(&self) -> Result<Option<RunId>> {
        let sql = "SELECT json_quote(pipeline) FROM runs WHERE pipeline IS NOT NULL
                   AND iif(json_valid(record), record -> '$.request.group.part.attempt' IS NULL, 1)
                   ORDER BY seq DESC LIMIT 1";
        Ok(self.query(sql, [])?.pop())
    }

    /// Makes `run` the one that `last` means.
    pub fn make_latest(&self, run: &RunId) -> Result<()> {
        self.execute(
            "UPDATE runs SET seq = (SELECT max(seq) + 1 FROM runs) WHERE id = ?1",
            [run.as_str()],
        )
    }

    pub fn started_before(&self, time: std::time::SystemTime) -> Result<Vec<RunId>> {
        let sql = "SELECT json_quote(id) FROM runs
                   WHERE json_valid(record) AND record ->> '$.report.started' < ?1";
        self.query(sql, [humantime::format_rfc3339_nanos(time).to_string().as_str()])
    }

    pub fn forget(&self, runs: &[RunId]) -> Result<()> {
        let ids = self.json(&runs)?;
        for (table, column) in [("events", "run"), ("landings", "run"), ("runs", "id")] {
            let sql =
                format!("DELETE FROM {table} WHERE {column} IN (SELECT value FROM json_each(?1))");
            self.execute(&sql, [&ids])?;
        }
        // They only save a gate run, and they name the logs of runs.
        self.execute("DELETE FROM passes WHERE key LIKE 'verdict-%'", [])
    }

    /// Forgets the groups that have no run left.
    pub fn forget_empty_groups(&self, except: &[RunId]) -> Result<()> {
        let sql = "DELETE FROM groups WHERE id NOT IN (SELECT value FROM json_each(?1))
                   AND NOT EXISTS (SELECT 1 FROM runs WHERE pipeline = groups.id)";
        self.execute(sql, [&self.json(&except)?])
    }

    pub fn append(&self, run: &RunId, event: &Event) -> Result<()> {
        self.execute(
            "INSERT INTO events (run, event) VALUES (?1, ?2)",
            params![run.as_str(), self.json(event)?],
        )
    }

    /// It passes over the kinds of event that this treegate does not know.
    pub fn events(&self, run: &RunId) -> Result<Vec<Event>> {
        self.query_readable("SELECT event FROM events WHERE run = ?1 ORDER BY seq", [run.as_str()])
    }

    /// Records landings together and durably. One that is recorded again keeps its place.
    pub fn add_landings(&self, landings: &[Landing]) -> Result<()> {
        crate::fs::fault::point("record", self.path())?;
        let sql = "INSERT INTO landings (run, landing)
                   SELECT value ->> '$.run', value FROM json_each(?1) WHERE true
                   ON CONFLICT (run) DO UPDATE SET landing = excluded.landing";
        let landings = self.json(&landings)?;
        self.with(|db| {
            db.execute_batch("PRAGMA synchronous = FULL")?;
            let inserted = db.execute(sql, [&landings]);
            db.execute_batch("PRAGMA synchronous = NORMAL").and(inserted).map(drop)
        })
    }

    pub fn landing(&self, run: &RunId) -> Result<Option<Landing>> {
        Ok(self.query("SELECT landing FROM landings WHERE run = ?1", [run.as_str()])?.pop())
    }

    /// A mark from which [`landings_since`](Self::landings_since) counts.
    pub fn landing_mark(&self) -> Result<LandingMark> {
        let sql = "SELECT coalesce(max(seq), 0) FROM landings";
        self.with(|db| db.query_row(sql, [], |row| row.get(0))).map(LandingMark)
    }

    pub fn landings_since(&self, mark: LandingMark) -> Result<Vec<Landing>> {
        self.query("SELECT landing FROM landings WHERE seq > ?1 ORDER BY seq", [mark.0])
    }

    pub fn pass(&self, key: &str) -> Result<Option<GateReport>> {
        Ok(self.query_readable("SELECT report FROM passes WHERE key = ?1", [key])?.pop())
    }

    pub fn add_pass(&self, key: &str, report: &GateReport) -> Result<()> {
        self.execute(
            "INSERT OR REPLACE INTO passes VALUES (?1, ?2)",
            params![key, self.json(report)?],
        )
    }

    /// What a gate said when it last ran under `key`. Unlike a pass, it never stands in for a gate.
    pub fn verdict(&self, key: &str) -> Result<Option<GateReport>> {
        self.pass(&format!("verdict-{key}"))
    }

    /// Forgets every pass that could stand in for a gate, and the verdict under `key`.
    pub fn forget_passes(&self, key: &str) -> Result<()> {
        let sql = "DELETE FROM passes WHERE key NOT LIKE 'verdict-%' OR key = ?1";
        self.execute(sql, [&format!("verdict-{key}")])
    }

    pub fn add_verdict(&self, key: &str, report: &GateReport) -> Result<()> {
        let report = GateReport { output: String::new(), ..report.clone() };
        self.add_pass(&format!("verdict-{key}"), &report)
    }

    /// The gates that have been flaky, those that were most often first.
    pub fn flaky_gates(&self) -> Result<Vec<FlakyGate>> {
        let sql = "WITH gates AS (
                       SELECT seq, run, event ->> '$.gate.name' AS name, event ->> '$.gate.status' AS status
                       FROM events WHERE json_valid(event) AND event ->> '$.event' = 'gate_finished'
                   ), counts AS (
                       SELECT name, count(*) AS runs, sum(status = 'flaky') AS flaky,
                              max(iif(status = 'flaky', seq, 0)) AS last
                       FROM gates WHERE status NOT IN ('skipped', 'cached') GROUP BY name
                   )
                   SELECT json_object('name', name, 'flaky', flaky, 'runs', runs, 'last_run', run)
                   FROM counts JOIN events ON seq = last ORDER BY flaky DESC, runs, name";
        self.query(sql, [])
    }

    /// A landing is recorded by whoever performs or recovers it, so it has the last word. A row that
    /// cannot be read is an error of its own, and spoils no other.
    fn records(&self, clause: &str, params: impl Params + Copy) -> Result<Vec<Result<RunRecord>>> {
        let sql = format!(
            "SELECT id, '[' || record || ',' || coalesce(landing, 'null') || ']'
             FROM runs LEFT JOIN landings ON run = id {clause}"
        );
        let rows: Vec<(String, String)> = self.with(|db| {
            db.prepare_cached(&sql)?.query_map(params, |row| row.try_into())?.collect()
        })?;
        let read = |(run, json): (String, String)| {
            let (mut record, landing): (RunRecord, Option<Landing>) = serde_json::from_str(&json)
                .map_err(|error| {
                    Error::refused(format!(
                        "the record of run {run} cannot be read ({error}); if a later treegate wrote it, upgrade"
                    ))
                })?;
            landing.inspect(|landing| landing.describe(&mut record.report));
            Ok(self.in_todays_store(record))
        };
        Ok(rows.into_iter().map(read).collect())
    }

    fn in_todays_store(&self, mut record: RunRecord) -> RunRecord {
        record.report.store.clone_from(&self.store);
        record
    }

    fn query<T: DeserializeOwned>(&self, sql: &str, params: impl Params + Copy) -> Result<Vec<T>> {
        let parse = |row: &String| serde_json::from_str(row).map_err(|it| failed(self.path(), it));
        self.rows(sql, params)?.iter().map(parse).collect()
    }

    fn query_readable<T: DeserializeOwned>(
        &self,
        sql: &str,
        params: impl Params + Copy,
    ) -> Result<Vec<T>> {
        Ok(self
            .rows(sql, params)?
            .iter()
            .filter_map(|row| serde_json::from_str(row).ok())
            .collect())
    }

    fn rows(&self, sql: &str, params: impl Params + Copy) -> Result<Vec<String>> {
        self.with(|db| db.prepare_cached(sql)?.query_map(params, |row| row.get(0))?.collect())
    }

    fn execute(&self, sql: &str, params: impl Params + Copy) -> Result<()> {
        self.with(|db| db.prepare_cached(sql)?.execute(params)).map(drop)
    }

    fn with<T>(&self, work: impl Fn(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.database.with(work)
    }

    fn json(&self, value: &impl Serialize) -> Result<String> {
        serde_json::to_string(value).map_err(|error| failed(self.path(), error))
    }
}
