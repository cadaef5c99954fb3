//! The real Claude Code, isolating its own work through the hooks and through MCP.

use serde_json::{Value, json};

use crate::slow::real_agents::Bench;

const CLAUDE: &str = "echo go | claude -p --permission-mode acceptEdits >&2";

fn start_subagent() -> Value {
    let input = json!({"description": "help", "prompt": "help", "subagent_type": "general-purpose",
        "isolation": "worktree", "run_in_background": false});
    json!({"tool": "Agent", "input": input})
}

fn with_subagent(b: &Bench, its_turns: &[Value]) {
    let turns = [&[start_subagent()], its_turns, &[json!({"say": "Done"})]];
    b.p.sh("treegate init --claude");
    b.beside(json!(turns.concat()), &format!("{CLAUDE}; echo {{}}")).exits(0);
}

fn leftovers(b: &Bench) -> String {
    b.p.sh("git branch --list 'worktree-*'; ls .worktrees")
}

#[test]
fn a_subagents_work_is_merged_and_leaves_nothing_behind() {
    let Some(b) = Bench::new("claude") else { return };
    b.p.configure("[[gate]]\nname = 'greets'\nrun = 'grep hello new.txt'");
    with_subagent(&b, &b.edit("new.txt", "hello\n", "Add a greeting"));
    assert!(!b.p.has("new.txt"));
    let branch = b.p.sh("git branch --list 'worktree-*' --format='%(refname:short)'");
    assert_eq!(b.p.sh(&format!("git -C .worktrees/{branch} status -s")), "");
    b.p.tg(&["merge", &branch]).is("landed");
    assert_eq!(b.p.sh("git log -1 --format=%s -- new.txt"), "Add a greeting");
    assert_eq!(leftovers(&b), "");
}

#[test]
fn a_subagent_that_changes_nothing_leaves_nothing_behind() {
    let Some(b) = Bench::new("claude") else { return };
    b.p.sh("git switch -qc topic; git commit -q --allow-empty -m ahead");
    with_subagent(&b, &[json!({"say": "All is well"})]);
    assert!(b.requests().pop().unwrap().contains("All is well"));
    assert_eq!(leftovers(&b), "");
}

#[test]
fn under_do_no_work_goes_to_a_further_worktree() {
    let Some(b) = Bench::new("claude") else { return };
    let turns = [vec![start_subagent()], b.edit("new.txt", "x\n", "Done")].concat();
    b.beside(json!(turns), "treegate --json do --agent claude go").is("landed");
    assert!(b.requests()[1].contains("has been denied") && b.p.has("new.txt"));
}

#[test]
fn the_manuals_mcp_recipe_lands_an_edit() {
    let Some(b) = Bench::new("claude") else { return };
    let manual = include_str!("../../../../../docs/integrations.md");
    let recipe = manual.split_once("```sh\n").unwrap().1.split_once("\n```").unwrap().0;
    let tool = |name, input| json!({"tool": format!("mcp__treegate__{name}"), "input": input});
    let turns = json!([
        tool("begin_step", json!({"name": "greet"})),
        {"write": "$path/new.txt", "text": "hello\n"},
        tool("submit_step", json!({"run": "$run"})),
        {"say": "Done"},
    ]);
    let script = format!(
        "exec 3>&1 >&2; {recipe} -p --permission-mode acceptEdits <<END\ngo\nEND\ntreegate --json show last >&3"
    );
    assert_eq!(b.beside(turns, &script).text("/outcome"), "landed");
    assert_eq!(b.p.read("new.txt"), "hello\n");
}
