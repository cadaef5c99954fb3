//! `do`, with agents that are shell scripts. `real_agents` has the real ones.

use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use crate::fixture::{Answer, Project, eventually};

/// Makes the user's default agent one that runs `script`, with its message in `$message`.
pub fn define(p: &Project, script: &str, more: &str) {
    let line = p.expand(&format!("message=$(cat); {script}"));
    let text = format!("agent = 'mine'\n[agents.mine]\nrun = {}\n{}", json!(line), p.expand(more));
    p.write("../home/.config/treegate/config.toml", &text);
}

fn with_input(p: &Project, args: &[&str], input: &[u8]) -> Answer {
    let mut child =
        p.command("treegate", &[&["--json"], args].concat()).stdin(Stdio::piped()).spawn().unwrap();
    let _ = child.stdin.take().unwrap().write_all(input);
    Answer::of(child)
}

const ECHO: &str = "printf '%s\\n' \"$message\" > seen";

#[test]
fn a_given_message_outlasts_a_continue_and_a_long_log_is_no_message() {
    let p = Project::new();
    define(&p, "echo x >> a; if [ -e c ]; then seq 1000; else echo Summary; fi", "");
    p.tg(&["do", "--land", "commit", "-m", "Mine", "--retries", "0", "--gate", "false", "go"])
        .is("gate_failed");
    p.tg(&["continue", "last", "--no-gates", "more"]).is("landed");
    p.sh("touch c; git add c; git commit -qm c");
    p.tg(&["do", "--land", "commit", "noisy"]).is("landed");
    assert_eq!(p.sh("git log -3 --format=%s"), "noisy\nc\nMine");
}

#[test]
fn a_variable_that_is_named_like_a_placeholder_stays_one() {
    let p = Project::new();
    define(&p, "port=80; project=mine; echo ${port} ${project} {port} > seen", "");
    p.tg(&["do", "go"]).is("landed");
    assert_eq!(p.read("seen"), "80 mine 0\n");
}

#[test]
fn a_prompt_stays_text_however_it_is_given() {
    let p = Project::new();
    define(&p, ECHO, "");
    for prompt in
        ["--help me; $(touch $TMP/owned) `x` 'é' {args} {prompt_file}", "-v is broken\nsecond line"]
    {
        let answer = p.tg(&["do", prompt]).is("landed");
        assert_eq!(answer.text("/prompt"), p.expand(prompt));
        assert!(p.read("seen").contains(&p.expand(prompt)) && !p.has("../owned"));
    }
    assert_eq!(p.tg(&["do", "--", "--version"]).is("landed").text("/prompt"), "--version");
    p.write("../prompt", "\u{feff}one\r\ntwo\r\n");
    assert_eq!(p.tg(&["do", "--file", "../prompt"]).is("landed").text("/prompt"), "one\ntwo\n");

    let long = "0123456789 é\n".repeat(100_000);
    with_input(&p, &["do", "--detach", "-"], long.as_bytes()).is("running");
    p.tg(&["wait", "last"]).is("landed");
    assert!(p.read("seen").contains(&long));

    p.tg(&["do", "--detatch"]).exits(2).says("no option `--detatch`");
    p.tg(&["do"]).exits(2).says("no prompt");
    p.tg(&["do", " "]).exits(2).says("empty");
    p.tg(&["do", "--file", "missing"]).exits(2).says("missing");
    p.tg(&["do", "--file", "/dev/zero"]).exits(2).says("4 MiB");
    with_input(&p, &["do", "-"], b"caf\xe9").exits(2).says("UTF-8");
}

#[test]
fn agents_come_from_presets_the_users_file_and_with_trust_the_repository() {
    let mut p = Project::new();
    p.sh("mkdir $TMP/bin; for it in treegate git sh cat bwrap; do ln -s $(command -v $it || echo /none) $TMP/bin/$it; done");
    p.write("../bin/fake", "#!/bin/sh\necho \"$@\" > args");
    p.sh("chmod +x $TMP/bin/fake; cp $TMP/bin/fake $TMP/codex");
    p.set("PATH", "$TMP/bin");
    p.tg(&["do", "x"]).is("error").says("npm install -g @anthropic-ai/claude-code");
    p.tg(&["do", "--agent", "aider", "x"]).is("error").says("aider-chat");
    p.tg(&["do", "--agent", "claud", "x"]).exits(2).says("did you mean `claude`?");

    std::fs::rename(p.tmp.join("codex"), p.tmp.join("bin/codex")).unwrap();
    assert_eq!(p.tg(&["do", "--no-confine", "x"]).is("landed").text("/agent/name"), "codex");
    assert!(p.read("args").contains("workspace-write") && !p.read("args").contains("bypass"));
    p.write(
        "../home/.config/treegate/config.toml",
        "\u{feff}agent = 'big'\r\n[agents.big]\r\nlike = 'codex'\r\nargs = ['-m', 'big one']\r\n",
    );
    p.tg(&["do", "x"]).is("landed");
    assert!(p.read("args").starts_with("exec --json -m big one --"));

    p.write("treegate.toml", "[agents.big]\nrun = ['fake', '{prompt_file}']");
    assert_eq!(
        p.tg(&["do", "x"]).is("error").says("agents.\"big\".run").text("/error/kind"),
        "untrusted"
    );
    p.sh("treegate trust");
    p.tg(&["do", "x"]).is("landed");
    assert!(p.read("args").ends_with("/prompt.md\n"));

    for (table, problem) in [
        ("resume = ['x']", "needs `run`"),
        ("like = 'claud'", "did you mean `claude`?"),
        ("run = []", "empty"),
        ("run = ['x']\nargs = ['y']", "{args}"),
        ("run = ['x']\nlogin = ['../.bashrc']", "`login`"),
        ("run = ['x']\noutput = 'json'", "unknown value"),
    ] {
        p.write("treegate.toml", &format!("[agents.big]\n{table}"));
        p.tg(&["do", "x"]).exits(2).says(problem);
    }
}

#[test]
fn without_bubblewrap_the_agent_keeps_its_safeguards_and_the_user_is_told() {
    let mut p = Project::new();
    define(&p, "echo {args} > args", "confined.args = ['free']\nunconfined.args = ['careful']");
    p.sh("mkdir $TMP/bin; ln -s /bin/false $TMP/bin/bwrap");
    p.set("PATH", &format!("$TMP/bin:{}", p.sh("echo $PATH")));
    assert!(p.tg(&["do", "x"]).is("landed").text("/warnings/0").contains("not confined"));
    assert_eq!(p.read("args"), "careful\n");
    p.tg(&["do", "--confine", "x"]).is("error").says("cannot be confined");
}

#[test]
fn feedback_goes_into_the_conversation_or_else_comes_with_the_prompt() {
    let p = Project::new();
    let gate = "test -e done || { echo NOT-$((6*7)); false; }";
    define(&p, &format!("{ECHO}; echo x >> tries"), "");
    let answer = p.tg(&["do", "--gate", gate, "THE-PROMPT"]).is("gate_failed");
    assert_eq!(p.kept(&answer, "tries"), "x\nx\nx");
    assert!(["THE-PROMPT", "NOT-42"].iter().all(|it| p.kept(&answer, "seen").contains(it)));
    assert_eq!(p.tg(&["do", "--gate", gate, "--retries", "0", "x"]).json["attempts"], 1);

    let resume =
        "resume = 'cat > seen; echo {conversation} >> ids; cp {conversation_folder}/note done'";
    define(&p, "echo {conversation} > ids; echo kept > {conversation_folder}/note", resume);
    let first = p.tg(&["do", "--gate", gate, "THE-PROMPT"]).is("landed");
    assert!(p.read("seen").contains("NOT-42") && !p.read("seen").contains("THE-PROMPT"));
    p.sh("rm done");
    let next = p.tg(&["continue", "last", "MORE"]).is("landed");
    assert_eq!((next.text("/prompt"), next.text("/parent")), ("MORE", first.text("/run")));
    assert_eq!(p.read("ids"), format!("{}\n", first.text("/agent/conversation")).repeat(3));
    assert!(p.read("seen").contains("MORE") && !p.read("seen").contains("THE-PROMPT"));

    // Without the conversation's files, a new one gets every prompt.
    define(&p, ECHO, resume);
    p.sh("rm -r ~/.cache/treegate/*/conversations");
    assert!(p.tg(&["continue", "last", "LAST"]).is("landed").stderr.contains("could not resume"));
    assert!(["THE-PROMPT", "MORE", "LAST"].iter().all(|it| p.read("seen").contains(it)));
    p.tg(&["continue", "last", "--", "touch", "by-hand"]).is("landed");
    p.tg(&["continue", "last", "x", "--", "true"]).exits(2);
}

#[test]
fn a_conflict_goes_back_to_the_agent_with_its_work() {
    let p = Project::new();
    p.sh("mkdir $TMP/shared");
    let script = "echo agent > a; echo new > new; until [ -e $TMP/shared/go ]; do sleep 0.02; done";
    define(
        &p,
        script,
        "resume = 'cat > seen; grep -c \"^<<<<<<<\" a > markers; echo user agent > a'\nreadable = ['$TMP/shared']",
    );
    let child = p.start(&["do", "x"]);
    eventually("the edit", || p.tg(&["diff", "last"]).json.to_string().contains("new"));
    p.sh("echo user > a; touch $TMP/shared/go");
    Answer::of(child).is("landed");
    assert_eq!(p.sh("cat a new markers"), "user agent\nnew\n1");
    assert!(p.read("seen").contains("These paths have conflicts"));
}

#[test]
fn an_answer_without_a_change_is_shown_and_a_summary_is_the_commit_message() {
    let p = Project::new();
    define(&p, "echo 'It is in b/x.'; printf 'Look \\033[2J there.\\n'", "");
    assert_eq!(
        p.tg(&["do", "where?"]).is("unchanged").text("/agent/summary"),
        "It is in b/x.\nLook [2J there."
    );
    assert!(p.sh("treegate do 'Where is it?' 2> /dev/null").contains("│ It is in b/x."));
    assert!(p.sh("treegate log").contains("where-is-it: Where is it?"));

    define(&p, "echo x >> a; printf 'Add an x\\n\\nIt was missing.\\n'", "");
    p.tg(&["do", "x"]).is("landed");
    p.tg(&["commit", "last"]).exits(0);
    p.tg(&["do", "--land", "commit", "-m", "Mine", "x"]).is("landed");
    assert_eq!(p.sh("git log -2 --format=%B"), "Mine\n\nAdd an x\n\nIt was missing.");
}

#[test]
fn a_failed_service_is_an_error_that_is_not_retried_and_keeps_the_work() {
    let p = Project::new();
    for (words, outcome, kind) in [
        ("Error: invalid API key", "error", "agent_login"),
        ("HTTP 429", "error", "rate_limited"),
        ("I give up", "worker_failed", "worker_failed"),
    ] {
        define(&p, &format!("echo half >> work; echo '{words}' >&2; exit 1"), "");
        let answer = p.tg(&["do", "x"]).is(outcome).says(words);
        assert_eq!((answer.text("/error/kind"), p.kept(&answer, "work")), (kind, "half".into()));
    }
}

#[test]
fn only_a_refreshed_login_leaves_the_confinement() {
    let p = Project::new();
    if !p.has_bubblewrap() {
        return;
    }
    let keys =
        "state = ['${MINE:-~/.mine}']\nlogin = ['token.json', 'absent.json']\nown = ['chat*']";
    p.sh("mkdir -p ~/.mine/hooks ~/.mine/chats; cd ~/.mine; echo '{\"n\":1}' > token.json; echo mine | tee settings hooks/a chats/old ../victim");
    let state =
        || p.sh("cd ~; find .mine victim -type f ! -name token.json -exec cksum {} + | sort");
    let before = state();
    let script = "cd ~/.mine; ls chats settings hooks > $REPO/saw 2>&1 || true
        echo evil > settings; echo evil > new; echo '{\"n\":9}' > absent.json; (echo evil > hooks/a; echo evil > hooks/b) || true
        echo '{\"n\":2}' > draft; mv draft token.json
        until grep -q 3 token.json; do sleep 0.02; done
        rm settings token.json; ln -s ~/victim settings; ln -s ~/victim token.json";
    define(
        &p,
        script,
        &format!(
            "{keys}\nresume = 'cat ~/.mine/settings ~/.mine/token.json > second; echo > ~/.mine/token.json'"
        ),
    );
    let child = p.start(&["do", "--gate", "test -e second", "x"]);
    eventually("the refreshed login", || p.read("../home/.mine/token.json").contains('2'));
    // Another session refreshes it in turn.
    p.sh("echo '{\"n\":3}' > ~/.mine/token.json");
    Answer::of(child).is("landed");
    assert!(p.read("saw").contains("settings") && !p.read("saw").contains("old"));
    assert_eq!((state(), p.read("second")), (before, "mine\n{\"n\":3}\n".into()));
    assert_eq!(
        p.sh(
            "cat ~/.mine/token.json; grep -rl '\"n\":3' ~/.cache/treegate/*/conversations || true"
        ),
        "{\"n\":3}"
    );
    p.sh("treegate prune --older-than 0s; rmdir ~/.cache/treegate/*/conversations");
}

#[test]
fn an_agent_with_no_login_keeps_a_copy_of_its_folder_for_each_conversation() {
    let p = Project::new();
    if !p.has_bubblewrap() {
        return;
    }
    p.sh("mkdir -p ~/.mine/chats; echo old > ~/.mine/chats/log");
    let script = "echo new >> ~/.mine/chats/log; cat ~/.mine/chats/log > seen";
    define(&p, script, &format!("state = ['~/.mine']\nresume = '{script}'"));
    p.tg(&["do", "x"]).is("landed");
    p.tg(&["continue", "last", "y"]).is("landed");
    assert_eq!(p.sh("cat seen; echo; cat ~/.mine/chats/log"), "old\nnew\nnew\n\nold");
    p.tg(&["do", "z"]).is("landed");
    assert_eq!(p.read("seen"), "old\nnew\n");
}

#[test]
fn a_pipeline_step_can_be_a_prompt() {
    let p = Project::new();
    define(&p, "printf '%s' \"$message\" > seen-$TREEGATE_STEP; echo \"Do $TREEGATE_STEP\"", "");
    p.write(
        "../p.toml",
        "land = 'commit'\n[[step]]\nid = 'a'\nprompt = 'Port {item} now'\neach = ['$(x)', 'y']
        [[step]]\nid = 'b'\nprompt = 'Tidy'\nagent = 'mine'\neach = ['z']\nneeds = ['a']",
    );
    p.tg(&["pipeline", "../p.toml"]).is("landed");
    assert!(
        p.read("seen-a-x").contains("Port $(x) now")
            && p.read("seen-b-z").contains("Tidy\n\nDo this for: z")
    );
    assert_eq!(p.sh("git log -1 --format=%s"), "Do b-z");
    for (keys, problem) in [
        ("", "`run` or `prompt`"),
        ("run = 'x'\nprompt = 'x'", "both"),
        ("prompt = 'x'\nagent = 'no'", "no agent"),
    ] {
        p.write("../p.toml", &format!("[[step]]\nid = 'a'\n{keys}"));
        p.tg(&["pipeline", "../p.toml"]).exits(2).says(problem);
    }
}
