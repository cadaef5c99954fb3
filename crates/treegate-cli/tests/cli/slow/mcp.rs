//! MCP calls that are cancelled or take long, spoken to the server line by line.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::fixture::{Project, eventually, is_running};

struct Client {
    server: Child,
    lines: Lines<BufReader<ChildStdout>>,
    last_id: u64,
}

impl Client {
    fn start(p: &Project) -> Self {
        let mut command = p.command("treegate", &["mcp"]);
        let mut server = command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let lines = BufReader::new(server.stdout.take().unwrap()).lines();
        let mut client = Self { server, lines, last_id: 0 };
        let info = json!({"name": "test", "version": "1"});
        let hello =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info});
        client.send(json!({"id": 0, "method": "initialize", "params": hello}));
        client.answer();
        client.send(json!({"method": "notifications/initialized"}));
        client
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.server.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn call(&mut self, name: &str, arguments: Value) -> &mut Self {
        self.last_id += 1;
        let params =
            json!({"name": name, "arguments": arguments, "_meta": {"progressToken": self.last_id}});
        self.send(json!({"id": self.last_id, "method": "tools/call", "params": params}));
        self
    }

    fn cancel(&mut self) {
        self.send(
            json!({"method": "notifications/cancelled", "params": {"requestId": self.last_id}}),
        );
    }

    fn read_until(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        let parse = |line: std::io::Result<String>| serde_json::from_str(&line.unwrap()).unwrap();
        self.lines.by_ref().map(parse).find(is_wanted).unwrap()
    }

    fn answer(&mut self) -> Value {
        let id = self.last_id;
        self.read_until(|message| message["id"] == id)["result"]["structuredContent"].take()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.server.wait().unwrap();
    }
}

/// Shell that hangs while `$TMP/hang` exists, and a text that is in its command line meanwhile.
fn hang(number: u32) -> (String, String) {
    let mark = format!("{}.{number}", 700_000 + std::process::id());
    (format!("if [ -e $TMP/hang ]; then touch $TMP/started; sleep {mark}; fi"), mark)
}

#[test]
fn a_cancelled_call_stops_its_gates_lands_nothing_and_leaves_the_step_open() {
    let (p, (gate, mark)) = (Project::new(), hang(1));
    p.configure(&format!("[sandbox]\nbackend = 'none'\n[[gate]]\nname = 'slow'\nrun = '{gate}'"));
    let mut client = Client::start(&p);
    let step = client.call("begin_step", json!({"name": "one"})).answer();
    p.sh(&format!("touch {}/c $TMP/hang", step["path"].as_str().unwrap()));
    for tool in ["run_gates", "submit_step"] {
        client.call(tool, json!({"run": step["run"]}));
        p.wait_for("started");
        let id = client.last_id;
        client.read_until(|it| {
            it["params"]["progressToken"] == id && it["params"]["message"] == "gate slow"
        });
        client.cancel();
        eventually("the gate to stop", || !is_running(&mark));
        p.sh("rm $TMP/started; test ! -e c");
    }
    p.sh("rm $TMP/hang");
    assert_eq!(
        client.call("submit_step", json!({"run": step["run"]})).answer()["outcome"],
        "landed"
    );
}

#[test]
fn an_agent_can_watch_stop_and_take_over_another_run() {
    let p = Project::new();
    let run =
        p.detach(&[], &format!("echo said; echo work > c; {}", crate::fixture::pause("worker")));
    p.wait_for("worker.waiting");
    let (mut client, it) = (Client::start(&p), json!({"run": run}));
    assert_eq!(client.call("list_runs", json!({})).answer()["runs"][0]["run"], *run);
    assert!(
        client.call("read_diff", it.clone()).answer()["patch"].as_str().unwrap().contains("+work")
    );
    let waited =
        client.call("wait_for_runs", json!({"runs": [run], "timeout_seconds": 0})).answer();
    assert_eq!(waited["runs"][0]["outcome"], "running");
    assert_eq!(client.call("stop_run", it.clone()).answer()["outcome"], "interrupted");
    assert_eq!(client.call("read_output", it.clone()).answer()["output"], "said\n");
    let step = client.call("continue_step", it).answer();
    assert!(step["feedback"].as_str().unwrap().contains("did not land"));
    p.sh(&format!("echo more >> {}/c", step["path"].as_str().unwrap()));
    assert_eq!(client.call("submit_step", json!({"run": step["run"]})).answer()["parent"], *run);
    assert_eq!(p.read("c"), "work\nmore\n");
}

#[test]
fn an_agent_can_hand_work_to_another() {
    let p = Project::new();
    crate::agents::define(&p, "echo \"$message\" | grep -e --TASK >> seen", "");
    let mut client = Client::start(&p);
    let mut earlier = Value::Null;
    for prompt in ["--TASK one", "--TASK two"] {
        let started =
            client.call("start_agent", json!({"prompt": prompt, "run": earlier})).answer();
        let ended = client.call("wait_for_runs", json!({"runs": [started["run"]]})).answer();
        assert_eq!(ended["runs"][0]["outcome"], "landed");
        assert_eq!(ended["runs"][0]["parent"], earlier);
        assert!(p.read("seen").ends_with(&format!("{prompt}\n")));
        earlier = started["run"].clone();
    }
    let unknown =
        client.call("start_agent", json!({"prompt": "go", "agent": "--no-gates"})).answer();
    assert!(unknown["error"]["message"].as_str().unwrap().contains("no agent `--no-gates`"));
}

#[test]
fn a_client_hears_the_rules_and_cannot_get_past_a_hold() {
    let p = Project::new();
    p.configure("[[rule]]\npaths = ['c']\naction = 'hold'\nreason = 'Ask first.'");
    let mut client = Client::start(&p);
    let step = client.call("begin_step", json!({"name": "one", "allow": ["c"]})).answer();
    assert!(step["rules"].as_str().unwrap().contains("Ask first."));
    let (path, it) = (step["path"].as_str().unwrap(), json!({"run": step["run"]}));
    p.sh(&format!("cd {path}; touch c stray"));
    assert_eq!(client.call("submit_step", it.clone()).answer()["error"]["kind"], "rejected");
    p.sh(&format!("rm {path}/stray"));
    assert_eq!(client.call("submit_step", it.clone()).answer()["outcome"], "held");
    let offered = client.call("read_run", it.clone()).answer()["next"].to_string();
    assert!(offered.contains("continue_step") && offered.contains("read_diff"), "{offered}");
    let next = client.call("continue_step", it).answer();
    assert_eq!(client.call("submit_step", json!({"run": next["run"]})).answer()["outcome"], "held");
    assert!(!p.has("c"));
}

#[test]
fn a_cancelled_beginning_leaks_no_slot() {
    let (p, (setup, mark)) = (Project::new(), hang(2));
    p.configure(&format!("[worktrees]\nsetup = '{setup}'"));
    p.sh("touch $TMP/hang");
    let mut client = Client::start(&p);
    let is_idle = || p.tg(&["status"]).json["runs"] == json!([]);
    client.call("begin_step", json!({"name": "one"}));
    p.wait_for("started");
    client.cancel();
    eventually("the run to end", || !is_running(&mark) && is_idle());

    // The cancellation can cross the answer.
    p.sh("rm $TMP/hang");
    client.call("begin_step", json!({"name": "two"})).answer();
    client.cancel();
    eventually("the second run to end", is_idle);
    assert_eq!(
        p.sh("cd ~/.cache/treegate/*; echo work-*; git -C $REPO worktree list | wc -l"),
        "work-0\n1"
    );
}
