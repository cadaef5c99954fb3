//! Bringing a history of version 1 to version 2.
//!
//! In version 1, a record did not say what kind of run it was about, its options were spread over
//! several fields, and each group had a JSON file in the state folder. This is the only code that knows that.

use std::collections::HashMap;
use std::path::Path;

use rusqlite::{Connection, params};
use serde_json::{Map, Value, json};

use crate::fs;

/// The caller has begun a transaction, and has added the tables of version 2.
pub(super) fn rewrite_records(db: &Connection, state: &Path) -> rusqlite::Result<()> {
    let mut records: Vec<(i64, Value)> = Vec::new();
    let mut query =
        db.prepare("SELECT seq, record FROM runs WHERE json_valid(record) ORDER BY seq")?;
    for row in query.query_map([], |row| <(i64, String)>::try_from(row))? {
        let (seq, text) = row?;
        let record =
            serde_json::from_str::<Value>(&text).ok().filter(|it| it["report"].is_object());
        records.extend(record.map(|record| (seq, record)));
    }

    // The first release knew of no parent. An `apply` there is a later run with the same work.
    let mut latest_with = HashMap::new();
    let mut applied: Vec<&i64> = Vec::new();
    let mut update = db.prepare("UPDATE runs SET record = ?2 WHERE seq = ?1")?;
    for (seq, old) in &records {
        let earlier = old["work"]["capture"].as_str().and_then(|it| latest_with.insert(it, seq));
        applied.extend(earlier.filter(|_| old["process"].is_null()));
        update.execute(params![seq, record(old, kind(old, earlier.is_some())).to_string()])?;
    }
    for seq in applied {
        db.execute(&format!("{} WHERE seq = ?1", super::search::DECIDE), [seq])?;
    }

    for file in fs::list(&state.join("pipelines")) {
        let Some(old) = fs::read_json::<Value>(&file).filter(|it| it["report"].is_object()) else {
            continue;
        };
        let kind = json!(if old["report"]["pick"].is_null() { "pipeline" } else { "best_of" });
        let sql = "INSERT OR IGNORE INTO groups (id, record) VALUES (?1, ?2)";
        db.execute(sql, params![old["report"]["run"].as_str(), record(&old, kind).to_string()])?;
    }
    Ok(())
}

fn record(old: &Value, kind: Value) -> Value {
    let mut report = old["report"].clone();
    report["kind"] = word(&kind).into();
    report["checkout"] = old["checkout"].clone();
    if let Some(cause) = cause(&report) {
        report["error"]["cause"] = cause.into();
    }
    let mut work = old["work"].clone();
    if work.is_object() {
        work["kind"] = change_kind(old);
    }
    let request = json!({"options": options(old), "parent": parent(old, &kind), "group": member(old), "kind": kind});
    json!({
        "report": report,
        "request": request,
        "work": work,
        "message": old["message"],
        "is_decided": old["is_decided"] == true,
        "process": old["process"],
        "began_on": old["began_on"],
    })
}

/// `has_earlier_work` is true if an earlier run has the same capture.
fn kind(old: &Value, has_earlier_work: bool) -> Value {
    let report = &old["report"];
    let has_parent = !report["parent"].is_null();
    let has_worked = report["attempts"] != 0 || !report["agent"].is_null();
    let is_agents_task = !old["task"]["assignment"].is_null();
    match task_worker(old) {
        Some(_) if has_worked && is_agents_task && report["agent"].is_null() => {
            json!({"work": "shell"})
        }
        Some(worker) if has_worked || !has_parent => json!({"work": worker}),
        _ if has_worked => json!({"work": "closure"}),
        _ if old["is_part"] == true => json!("apply_part"),
        _ if has_parent || old["pipeline_step"] == "" => json!("apply"),
        _ if !report["undoes"].is_null() => json!({"undo": undone(old)}),
        _ if has_earlier_work => json!("apply"),
        _ if change_kind(old).is_object() => json!("merge"),
        _ if !old["work"].is_null() || report["land"] != "none" => json!({"work": "caller"}),
        _ if report["no_gates"] == true && report["step"] != "check" => json!("warm"),
        _ => json!({"check": {"is_cold": false}}),
    }
}

fn word(kind: &Value) -> &str {
    let name = kind.as_object().and_then(|it| it.keys().next()).map(String::as_str);
    match name.or(kind.as_str()).unwrap_or_default() {
        "work" if kind["work"]["agent"].is_object() => "do",
        "work" => "run",
        "apply_part" => "apply",
        name => name,
    }
}

/// The first release did not record it, so its merges are known by their message.
fn change_kind(old: &Value) -> Value {
    let is_called_merge =
        old["message"].as_str().is_some_and(|it| it.starts_with("Merge branch '"));
    match &old["work"]["kind"] {
        Value::Null if old["report"]["attempts"] == 0 && is_called_merge => {
            json!({"Merge": {"squash": false}})
        }
        Value::Null => json!("Work"),
        kind => kind.clone(),
    }
}

fn cause(report: &Value) -> Option<&'static str> {
    let message = report["error"]["message"].as_str()?;
    let rules = ["protected paths", "allowed paths", "breaks the rule"];
    match report["outcome"].as_str()? {
        "rejected" if rules.iter().any(|it| message.contains(it)) => Some("rules"),
        "gate_failed" if message.ends_with(report["run"].as_str()?) => Some("tip"),
        "error" if report["error"]["kind"].as_str()?.starts_with("remote") => Some("cluster"),
        _ => None,
    }
}

fn task_worker(old: &Value) -> Option<Value> {
    let task = old["task"].as_object()?;
    Some(match task.get("assignment") {
        Some(assignment) => json!({"agent": assignment}),
        None => json!({"command": task.get("command")?}),
    })
}

fn options(old: &Value) -> Value {
    let report = &old["report"];
    let task = &old["task"];
    let items = old["items"].as_array().map_or(&[][..], Vec::as_slice);
    let mut options = Map::new();
    let mut set = |key: &str, value: &Value| {
        options.extend((!value.is_null()).then(|| (key.to_owned(), value.clone())));
    };
    set("name", &report["step"]);
    for key in ["land", "branch", "no_gates", "no_verify", "allow_protected"] {
        set(key, &report[key]);
    }
    for key in ["gates", "scope", "reviewed", "selections", "handover"] {
        set(key, &old[key]);
    }
    for key in ["only", "keep_going", "sandbox", "message", "subfolder"] {
        set(key, &task[key]);
    }
    for key in ["timeout", "retries", "require_changes", "confine"] {
        set(key, &task[key]);
    }
    set("no_fence", &json!(task["fence"] == false));
    set("variables", &task["env"]);

    // The first release recorded only the items.
    if old["handover"].is_null() && old["selections"].is_null() && !items.is_empty() {
        if items.len() > 1 || old["pipeline_step"] == "" {
            set(
                "selections",
                &items.iter().map(|item| json!({"only": [], "item": item})).collect(),
            );
        } else {
            let pipeline =
                if report["pipeline"].is_null() { &report["run"] } else { &report["pipeline"] };
            set("handover", &json!({"pipeline": pipeline, "items": items, "inputs": []}));
        }
    }
    options.into()
}

fn parent(old: &Value, kind: &Value) -> Value {
    let run = &old["report"]["parent"];
    if run.is_null() {
        return Value::Null;
    }
    let worker = task_worker(old).filter(|worker| kind["work"] != *worker);
    let task = worker.map(|worker| json!({"worker": worker, "options": options(old)}));
    json!({"run": run, "task": task, "undoes": undone(old)})
}

fn undone(old: &Value) -> Value {
    match (&old["report"]["undoes"], &old["undoes_runs"]) {
        (Value::Null, _) => Value::Null,
        (id, Value::Null) => json!({"id": id, "runs": [id]}),
        (id, runs) => json!({"id": id, "runs": runs}),
    }
}

fn member(old: &Value) -> Value {
    let Some(name) = old["pipeline_step"].as_str() else { return Value::Null };
    let key: Value = serde_json::from_str(name).unwrap_or_default();
    let part = if let Some(number) = name.strip_prefix("attempt ") {
        json!({"attempt": number.parse::<usize>().unwrap_or_default()})
    } else if let Some(id) = name.strip_prefix("items of ") {
        json!({"items": {"id": id, "is_optional": false}})
    } else if let Some(id) = key[0].as_str() {
        json!({"step": {"id": id, "is_optional": false, "is_gated_at_end": false}})
    } else {
        json!("whole")
    };
    json!({"id": old["report"]["pipeline"], "part": part})
}
