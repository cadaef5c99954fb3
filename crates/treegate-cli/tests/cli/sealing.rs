//! What a confined command finds of the user's files and variables. `slow/network.rs` has the hosts.

use crate::agents::define;
use crate::fixture::Project;

const CONFINE: &[&str] = &["--confine"];

fn project() -> Option<Project> {
    let p = Project::empty_in("/var/tmp".as_ref());
    p.sh("git init -q -b main");
    p.has_bubblewrap().then(|| p.populate())
}

/// The output of a `script` as a confined worker, and as a gate.
fn outputs(p: &Project, script: &str) -> [String; 2] {
    let worker = p.run(CONFINE, &format!("{script} > out 2>&1; exit 1")).is("worker_failed");
    let gate = p.tg(&["check", "--gate", script]).exits(0);
    [p.kept(&worker, "out"), p.read(gate.text("/gates/0/log")).trim_end().to_owned()]
}

#[test]
fn a_toolchain_is_found_however_it_is_installed_and_nothing_beside_it() {
    let Some(mut p) = project() else { return };
    p.sh(r#"cd ~; tool() { mkdir -p $(dirname $1) $(dirname $2); printf '#!/bin/sh\ncat %s\n' ~/$2 > $1; chmod +x $1; basename $1 > $2; }
        tool .asdf/shims/asdf .asdf/installs/x/data
        tool .local/share/mise/shims/mise .local/share/mise/installs/x/data
        tool .nvm/versions/node/v1/bin/nvm .nvm/versions/node/v1/lib/data
        tool store/fnm/bin/fnm store/fnm/lib/data; mkdir -p .local/state .local/bin; ln -s ~/store/fnm .local/state/shell
        tool envs/conda/bin/conda envs/conda/conda-meta/data
        tool venvs/pipx/bin/pipx venvs/pipx/pyvenv.cfg; ln -s ../../venvs/pipx/bin/pipx .local/bin
        tool global/node_modules/a/bin/linked global/node_modules/b/data; ln -s ~/global/node_modules/a/bin/linked .local/bin
        tool .local/bin/uv .local/share/uv/python/3/data
        tool bin/java jdk/release
        tool app/bin/pinned .tool-versions; mkdir app/lib app/.git .cargo go go/src; tool go/bin/gopls go/pkg/mod/data
        for it in .zshrc .local/share/history .local/state/history app/.env .cargo/credentials.toml go/src/other store/other envs/conda/conda-meta/state; do echo HIDDEN > $it; done"#);
    let folders = ".asdf/shims .local/share/mise/shims .nvm/versions/node/v1/bin .local/state/shell/bin envs/conda/bin .local/bin bin app/bin go/bin .";
    let folders: String = folders.split(' ').map(|it| format!("$TMP/home/{it}:")).collect();
    p.set("PATH", &format!("{folders}{}", p.sh("echo $PATH")));
    p.set("JAVA_HOME", "$TMP/home/jdk");
    p.set("CARGO_HOME", "$TMP/home/.cargo");
    let tools = "asdf mise nvm fnm conda pipx linked uv java pinned gopls";
    let script = format!("{{ for it in {tools}; do $it; done; grep -rl HIDDEN ~ || true; }}");
    assert_eq!(outputs(&p, &script), [(); 2].map(|()| tools.replace(' ', "\n")));
}

#[test]
fn git_and_package_managers_have_their_settings_and_no_login() {
    let Some(p) = project() else { return };
    p.sh("git remote add origin https://me:HIDDEN@example.com/repo; git config http.extraHeader 'Authorization: HIDDEN'
        git config --global github.token HIDDEN; git config --global url.https://HIDDEN@example.com/.insteadOf x:
        git config --global merge.conflictStyle diff3; mkdir -p ~/.config/git; echo '*.mine' > ~/.config/git/ignore
        printf 'registry=https://mirror.test/\\n//mirror.test/:_authToken=HIDDEN\\n' > ~/.npmrc");
    let script = "{ git remote get-url origin; git config merge.conflictStyle; git check-ignore x.mine; cat ~/.npmrc
        git config -l | grep HIDDEN || grep -rs HIDDEN .git ~ $(head -n 1 .git/objects/info/alternates)/.. --exclude-dir=objects --exclude-dir=runs -l || true; }";
    let expected = "https://example.com/repo\ndiff3\nx.mine\nregistry=https://mirror.test/";
    assert_eq!(outputs(&p, script), [expected; 2]);

    p.write("../home/.config/treegate/config.toml", "[sandbox]\nworker_readable = ['~/.npmrc']");
    assert_eq!(outputs(&p, "{ grep -c HIDDEN ~/.npmrc || true; }"), ["1", "0"]);
}

#[test]
fn a_path_dependency_is_readable_and_an_agent_cannot_add_one_unseen() {
    let Some(p) = project() else { return };
    p.sh(r#"cd $TMP/; mkdir lib util other; echo '{"dependencies": {"u": "file:../util"}}' > lib/package.json
        for it in util other; do echo '{}' > $it/package.json; done; mkdir lib/server; echo HIDDEN | tee lib/.env > lib/server/.env"#);
    p.write("apps/web/package.json", r#"{"dependencies": {"l": "file:../../../lib"}}"#);
    let script = "{ cat ../util/package.json ../other/package.json ../lib/.env ../lib/server/.env 2> /dev/null || true; }";
    assert_eq!(outputs(&p, script), ["{}"; 2]);

    for script in
        ["sed -i s/lib/other/ apps/web/package.json", "mkdir new; echo ../../other > new/go.mod"]
    {
        define(&p, script, "");
        assert!(p.tg(&["do", "x"]).is("held").text("/held_for/0").contains("outside the project"));
    }
}

#[test]
fn an_agent_has_its_own_variables_instructions_and_skills() {
    let Some(mut p) = project() else { return };
    for name in ["MINE_MODE", "SHARED", "AWS_SECRET_ACCESS_KEY"] {
        p.set(name, name);
    }
    p.sh(r#"cd ~; mkdir -p .mine/skills dotfiles/skill notes; echo skill > dotfiles/skill/SKILL.md; ln -s ~/dotfiles/skill .mine/skills/one
        echo style > notes/style.md; echo 'See @~/notes/style.md.' > .mine/RULES.md; echo above > $TMP/AGENTS.md; touch notes/diary dotfiles/zshrc
        echo '{"projects": {"$REPO": "ours", "/other": "theirs"}}' > .mine.json"#);
    let script = "{ echo $MINE_MODE $SHARED $AWS_SECRET_ACCESS_KEY; cat ~/.mine/skills/one/SKILL.md ~/notes/* ../AGENTS.md; ls ~/dotfiles
        grep -o 'ours\\|theirs' ~/.mine/.mine.json; } > seen";
    define(
        &p,
        script,
        "state = ['~/.mine']\nlogin = []\ncopy = ['~/.mine.json']\nsettings = ['~/.mine.json']\npass_env = ['MINE_*']\n[sandbox]\npass_env = ['SHARED']",
    );
    p.tg(&["do", "x"]).is("landed");
    assert_eq!(p.read("seen"), "MINE_MODE SHARED\nskill\nstyle\nabove\nskill\nours\n");
}

#[test]
fn a_worker_that_misses_a_file_or_a_variable_gets_the_setting_that_gives_it() {
    let Some(mut p) = project() else { return };
    p.set("FIXTURES", "x");
    p.sh("echo data > ~/data");
    define(&p, "cat ~/data ~/absent > c; (: ${FIXTURES:?}); echo Done", "");
    let warnings = p.tg(&["do", "--land", "none", "x"]).is("held").json["warnings"].take();
    let settings: Vec<_> = warnings
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it.as_str().unwrap().split('`').nth(1).unwrap())
        .collect();
    assert_eq!(
        settings,
        [&p.expand("worker_readable = [\"$TMP/home/data\"]"), "pass_env = [\"FIXTURES\"]"]
    );
    p.configure(&format!("[sandbox]\n{}", settings.join("\n")));
    assert_eq!(
        p.tg(&["continue", "last", "--land", "files"]).is("landed").json["warnings"],
        serde_json::json!([])
    );
    assert_eq!(p.read("c"), "data\n");
}

#[test]
fn doctor_says_what_each_mcp_server_lacks() {
    let Some(mut p) = project() else { return };
    p.set("TRACKER_TOKEN", "x");
    p.write("../home/server/main.js", "");
    let servers = r#"{"mcpServers": {"tracker": {"url": "https://mcp.example.com/v1", "headers": {"a": "Bearer ${TRACKER_TOKEN}"}},
        "own": {"command": "node", "args": ["$TMP/home/server/main.js", "http://localhost:5432"]}, "plain": {"command": "/bin/sh"}}}"#;
    p.write("../home/mine.json", &p.expand(servers));
    define(&p, "true", "settings = ['~/mine.json']");
    let lacks =
        || p.sh("treegate doctor | sed -n \"s/.*mine's MCP server .* needs .\\(.*\\).$/\\1/p\"");
    let settings = lacks();
    assert_eq!(settings.lines().count(), 4, "{settings}");
    p.configure(&format!("[sandbox]\n{settings}"));
    assert_eq!(lacks(), "");
}

#[test]
fn a_run_says_why_its_worker_is_not_confined() {
    let Some(p) = project() else { return };
    define(&p, "true", "");
    for (line, reason) in
        [("do --no-confine x", "`--no-confine`"), ("run --no-fence -- true", "`--no-fence`")]
    {
        assert!(p.sh(&format!("treegate {line} 2>&1")).contains(reason));
    }
    assert!(p.run(&[], "true").text("/unconfined_because").contains("`--confine`"));
    assert!(p.tg(&["do", "x"]).json["unconfined_because"].is_null());
}

#[test]
fn hosts_and_ports_in_a_repository_need_approval() {
    let p = Project::new();
    for setting in ["hosts = ['docs.rs']", "host_ports = [5432]"] {
        p.write("treegate.toml", &format!("[sandbox]\n{setting}"));
        p.run(&[], "true").is("error").says(&format!("sandbox.{}", &setting[..5]));
    }
    let gate = "[[gate]]\nname = 'g'\nrun = 'true'\nnetwork = ";
    p.configure(&format!("{gate}true"));
    p.write("treegate.toml", &format!("{gate}'host'"));
    p.run(&[], "true").is("error").says("\"host\"");
    p.write("treegate.toml", "[sandbox]\nhosts = ['https://docs.rs/']");
    p.run(&[], "true").exits(2).says("line 2").says("no scheme");
    p.sh("rm treegate.toml");
    p.run(&["--allow-host", "a b"], "true").exits(2).says("is no host");
}

#[test]
fn a_tool_that_is_not_on_the_path_is_found_by_what_names_it() {
    let Some(p) = project() else { return };
    p.sh("mkdir -p ~/own ~/python/bin ~/python/lib/python3; touch ~/python/lib/python3/os.py
        for it in own/tool own/agent python/bin/python; do printf '#!/bin/sh\\necho ran\\n' > ~/$it; chmod +x ~/$it; done
        echo .venv >> .gitignore; printf '[tools]\\nnode = \"22\"\\n[env]\\nA = \"HIDDEN\"\\n' > $TMP/mise.toml
        echo 'mkdir .venv; echo home = $HOME/python/bin > .venv/pyvenv.cfg; ln -s ~/python/bin/python .venv' > install");
    p.configure("[worktrees]\nsetup = 'sh install'");
    assert_eq!(
        outputs(&p, "{ ~/own/tool; .venv/python; cat ../mise.toml; }"),
        ["ran\nran\n[tools]\nnode = \"22\""; 2]
    );
    p.tg(&["check", "--gate", "cat ~/own/tool"]).is("gate_failed");
    // A step's own environment opens nothing.
    p.run(&["--gate", "cat ~/own/tool"], "sed -i s,python/bin,own, install").is("gate_failed");
    define(&p, "sh -c : && $HOME/own/agent > c", "");
    p.tg(&["do", "x"]).is("landed");
}

#[test]
fn ignored_files_that_a_removal_has_saved_are_not_among_gits_objects() {
    let Some(p) = project() else { return };
    p.sh("cd $(treegate new side); echo HIDDEN > .env; echo also > b.log");
    let saved = p.tg(&["rm", "--force", "side"]).exits(0).text("/saved").to_owned();
    let script = "{ git cat-file --batch-all-objects --batch | grep -c HIDDEN || git status -s; }";
    assert_eq!(outputs(&p, script), ["0\n?? out", "0"]);
    assert_eq!(
        p.sh(&format!("git store fsck --no-dangling; git store show {saved}:.env")),
        "HIDDEN"
    );

    let same =
        p.run(&["--confine", "--gate", "git show HEAD:c", "--land", "none"], "echo also > c");
    assert_eq!(same.is("held").text("/gates/0/output"), "also\n");
    p.sh("treegate prune --older-than 0s");
    assert_eq!(p.sh("find .git/treegate/work.git/objects/private -type f"), "");
}
