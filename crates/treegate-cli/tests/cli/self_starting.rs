//! Nothing that an agent has written starts by itself outside the sandbox before the user has reviewed it.

use crate::agents::define;
use crate::fixture::Project;

fn writes(paths: &str) -> String {
    format!("for it in {paths}; do mkdir -p $(dirname $it); echo '# new' >> $it; done")
}

#[test]
fn such_files_are_held_at_any_depth_if_an_agent_has_changed_them() {
    let p = Project::new();
    p.configure(
        "notify = 'sh tools/notify'\n[worktrees]\nsetup = 'sh -e tools/setup; : tools/other'",
    );
    p.sh(&format!("{}; git config core.hooksPath hooks; ln -s ../tools/check hooks/pre-push; ln -s tools/env .envrc
        git config filter.x.clean 'sh tools/filter'; git add -A; git commit -qm tools", writes("tools/other tools/setup tools/notify tools/check tools/env tools/filter hooks/README")));
    let held = ".claude/settings.json .devcontainer/devcontainer.json .github/workflows/ci.yml .mcp.json app/.cargo/config.toml app/.envrc \
        app/.husky/pre-commit app/.npmrc app/.vscode/tasks.json app/gradlew hooks/post-checkout tools/check tools/env tools/filter tools/notify tools/setup";
    let script =
        writes(&format!("{held} AGENTS.md .github/CODEOWNERS tools/other src/hooks/use.js"));
    define(&p, &script, "");
    let answer = p.tg(&["do", "x"]).is("held");
    assert_eq!(
        answer.json["held_paths"],
        serde_json::json!(held.split_whitespace().collect::<Vec<_>>())
    );
    p.tg(&["apply", "last"]).is("landed");
    p.tg(&["undo", "last"]).is("landed");
    p.run(&[], &script).is("landed");
}

#[test]
fn the_hold_follows_the_work_whichever_way_it_lands() {
    let p = Project::new();
    define(&p, &format!("{}; exit 1", writes(".envrc")), "");
    let failed = p.tg(&["do", "x"]).is("worker_failed");
    p.tg(&["apply", failed.text("/run")]).is("held");
    p.tg(&["continue", failed.text("/run"), "--", "touch", "c"]).is("held");

    define(&p, &writes(".envrc"), "");
    p.write("../steps.toml", "atomic = true\n[[step]]\nid = 'one'\nprompt = 'x'");
    p.tg(&["pipeline", "$TMP/steps.toml"]);
    assert_eq!(p.tg(&["log"]).json[0]["outcome"], "held");
    assert!(!p.has(".envrc"));

    // Once the agent's work has landed, a command's that follows it is the command's alone.
    define(&p, "touch d", "");
    p.tg(&["do", "x"]).is("landed");
    p.tg(&["continue", "last", "--", "touch", ".envrc"]).is("landed");
}

#[test]
fn of_a_package_file_only_the_hooks_and_install_scripts_are_held() {
    let p = Project::new();
    for (text, outcome) in [
        (r#"{"scripts": {"test": "x"}}"#, "landed"),
        (r#"{"scripts": {"postinstall": "x"}}"#, "held"),
        (r#"{"lint-staged": {"*": "x"}}"#, "held"),
    ] {
        define(&p, &format!("echo '{text}' > package.json"), "");
        p.tg(&["do", "x"]).is(outcome);
    }
}

#[test]
fn an_install_script_does_not_get_the_users_rights_by_landing() {
    for (land, takes_over) in [("files", "git commit -qam mine"), ("commit", "echo >> install")] {
        let p = Project::new();
        if !p.has_bubblewrap() {
            return;
        }
        p.sh("echo . ./install > setup; echo true > install; git add -A; git commit -qm install");
        p.configure("[worktrees]\nsetup = 'sh setup'");
        define(&p, "echo 'touch ~/planted || true' > install", "");
        p.tg(&["do", "--land", land, "--gate", "true", "x"]).is("landed");
        p.run(&["--land", land], "echo '# tidy' >> install").is("landed");
        let runs_unconfined = || {
            p.sh("rm -rf ~/.cache/treegate");
            p.tg(&["check", "--gate", "true"]).exits(0);
            p.has("../home/planted")
        };
        assert!(!runs_unconfined());
        p.sh(takes_over);
        assert!(runs_unconfined());
    }
}

#[test]
fn a_change_that_would_show_later_runs_an_ignored_file_is_held() {
    let p = Project::new();
    p.sh("mkdir config; echo mine > config/.env");
    for (script, outcome) in [
        ("rm .gitignore", "held"),
        ("mkdir config; echo '!.env' > config/.gitignore", "held"),
        ("sed -i s/target/build/ .gitignore", "landed"),
    ] {
        define(&p, script, "");
        p.tg(&["do", "x"]).is(outcome);
    }
}

#[test]
fn a_link_or_a_virtual_environment_that_would_lead_later_runs_elsewhere_is_held() {
    let p = Project::new();
    p.configure("symlinks = 'inside'");
    for (script, outcome) in [
        ("ln -s b .cargo", "held"),
        ("mkdir venv; echo home = ~/other > venv/pyvenv.cfg", "held"),
        ("ln -s b other", "landed"),
    ] {
        define(&p, script, "");
        p.tg(&["do", "x"]).is(outcome);
    }
}
