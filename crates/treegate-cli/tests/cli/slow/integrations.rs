//! MCP, Claude Code's hooks, `git treegate`, and the README.

use crate::fixture::Project;

#[test]
fn the_official_mcp_client_can_work_through_the_server() {
    let mut p = Project::new();
    let python = std::env::var("TREEGATE_TEST_MCP_PYTHON").unwrap_or("python3".into());
    if p.can(
        "the `mcp` package in TREEGATE_TEST_MCP_PYTHON",
        &format!("'{python}' -c 'import mcp'"),
    ) {
        p.configure("[[gate]]\nname = 'test'\nrun = '! grep bad a'");
        p.set("CLIENT", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/slow/mcp_client.py"));
        p.sh(&format!("'{python}' \"$CLIENT\""));
        let last = p.tg(&["show", "last"]);
        assert_eq!((last.text("/outcome"), &*p.kept(&last, "unfinished")), ("held", "work"));
        assert_eq!(p.sh("git status -s; cat a"), " M a\ngood");
    }
}

#[test]
fn the_worktree_hooks_make_a_ready_worktree_and_never_lose_its_work() {
    let p = Project::new();
    p.sh("echo secret > .env; echo .env > .worktreeinclude");
    let path = p.sh(r#"cd /; echo '{"cwd": "$REPO", "name": "bold-oak", "session_id": "1"}' | treegate hook worktree-create"#);
    assert_eq!(p.sh(&format!("cat {path}/.env")), "secret");
    let remove =
        format!(r#"cd /; echo '{{"worktree_path": "{path}"}}' | treegate hook worktree-remove"#);
    p.sh(&format!("echo work > {path}/w; if ({remove}); then exit 1; fi; cd {path}; git add w; git commit -qm work"));
    p.sh(&format!("{remove}; test ! -e {path}; {remove}"));
    assert_eq!(p.sh("git show worktree-bold-oak:w"), "work");
    p.tg(&["hook", "worktree-create"]).exits(2);
    p.tg(&["hook", "subagent-stop"]).exits(1);
    let elsewhere = r#"echo '{"cwd": "/", "agent_id": "a1234567"}' | treegate hook subagent-stop"#;
    assert_eq!(p.sh(elsewhere), "");
}

#[test]
fn init_adds_the_hooks_once_and_disturbs_nothing_else() {
    let p = Project::new();
    p.write(".claude/settings.json", "\u{feff}{\"z\": 1,\r\n\"hooks\": {\"Stop\": []}, \"a\": 2}");
    p.sh("treegate init --claude; treegate init --claude");
    let hook =
        |word| format!(r#"[{{"hooks":[{{"type":"command","command":"treegatehook{word}"}}]}}]"#);
    let expected = format!(
        r#"{{"z":1,"hooks":{{"Stop":[],"WorktreeCreate":{},"WorktreeRemove":{},"SubagentStop":{}}},"a":2}}"#,
        hook("worktree-create"),
        hook("worktree-remove"),
        hook("subagent-stop")
    );
    assert_eq!(p.read(".claude/settings.json").split_whitespace().collect::<String>(), expected);
    p.write(".claude/settings.json", "{broken");
    p.tg(&["init", "--claude"]).exits(2).says("left as it is");
}

#[test]
fn it_is_a_git_subcommand_and_can_show_its_git_commands() {
    let p = Project::new();
    assert!(
        p.sh("cd b; git treegate -v run -- touch c 2>&1").contains("git update-ref")
            && p.has("b/c")
    );
}

#[test]
fn the_readmes_first_run_lands() {
    let readme = include_str!("../../../../../README.md");
    let command = readme.lines().find_map(|line| line.strip_prefix("cargo run -q -- ")).unwrap();
    let p = Project::new();
    assert!(p.sh(&format!("treegate {command}")).starts_with("landed: 1 file in the checkout"));
}
