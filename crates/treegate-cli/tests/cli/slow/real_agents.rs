//! The real coding agents. Only the model is scripted, and both run in a network that has nothing
//! but loopback, with a made-up home folder and a dummy key.
//!
//! `TREEGATE_TEST_AGENTS` lists the folders that have the programs.

mod endings;
mod logins;
mod sealed;
mod talking;

use serde_json::{Value, json};
use talking::{
    a_closed_window_loses_neither_work_nor_conversation,
    a_message_in_mid_run_reaches_the_same_conversation,
    a_takeover_of_a_live_run_remembers_and_is_remembered,
    an_interactive_edit_lands_once_it_has_had_the_feedback,
};

use crate::fixture::{Answer, Project, is_running};

const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/slow/scripted_model.py");
/// The arguments of `timeout`, which ends a test that hangs.
const ISOLATED: &[&str] = &["--kill-after=10", "240", "unshare", "--map-root-user", "--net"];
const SETTINGS: &str = r#"cd ~; mkdir -p .claude .codex .gemini .qwen .config/opencode; touch .config/opencode/.gitignore
echo '{"hasCompletedOnboarding":true,"customApiKeyResponses":{"approved":["dummy"],"rejected":[]}}' > .claude.json
echo '{"security":{"auth":{"selectedType":"openai"}},"model":{"name":"scripted",
"generationConfig":{"contextWindowSize":2000000,"maxRetries":0}}}' > .qwen/settings.json
echo '{"$schema":"https://opencode.ai/config.json","model":"local/scripted","provider":{"local":{"npm":"@ai-sdk/openai-compatible",
"options":{"baseURL":"http://127.0.0.1:8400/v1","apiKey":"{env:OPENAI_API_KEY}"},
"models":{"scripted":{"cost":{"input":3,"output":15},"limit":{"context":2000000,"output":8000}}}}}}' > .config/opencode/opencode.json
echo '{"security":{"auth":{"selectedType":"gemini-api-key"}},"model":{"name":"gemini-2.5-pro"}}' > .gemini/settings.json
cat > .codex/config.toml <<END
model = "scripted"
model_provider = "local"
[model_providers.local]
name = "local"
base_url = "http://127.0.0.1:8400/v1"
env_key = "OPENAI_API_KEY"
request_max_retries = 0
stream_max_retries = 0
END"#;

pub struct Bench {
    pub p: Project,
    agent: &'static str,
}

impl Bench {
    /// It is `None` if the test is skipped.
    pub fn new(agent: &'static str) -> Option<Self> {
        // Codex will not put its helpers under /tmp.
        let mut p = Project::empty_in("/var/tmp".as_ref());
        p.sh("git init -q -b main");
        let folders = std::env::var("TREEGATE_TEST_AGENTS").unwrap_or("/nonexistent".into());
        let is_there = format!("PATH={folders} command -v {agent}");
        let needs = format!("{agent} in TREEGATE_TEST_AGENTS");
        if !p.can(&needs, &is_there)
            || !p.has_bubblewrap()
            || !p.can("unshare", "unshare -rn python3 -V")
        {
            return None;
        }
        p.set("PATH", &format!("{folders}:{}", p.sh("echo $PATH")));
        for name in ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"] {
            p.set(name, "dummy");
        }
        for name in ["ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"] {
            p.set(name, "http://127.0.0.1:8400");
        }
        p.set("OPENAI_API_BASE", "http://127.0.0.1:8400/v1");
        if agent == "qwen" {
            p.set("OPENAI_BASE_URL", "http://127.0.0.1:8400/v1");
        }
        p.set("AIDER_MODEL", "openai/scripted");
        p.set("LITELLM_LOCAL_MODEL_COST_MAP", "True");
        p.set("CLAUDE_CODE_MAX_RETRIES", "1");
        p.sh(SETTINGS);
        Some(Self { p: p.populate(), agent })
    }

    /// Runs a shell `script` beside a model that takes these `turns`. `$AGENT` is the agent's name.
    pub fn beside(&self, turns: Value, script: &str) -> Answer {
        self.script_model(turns);
        let line = [ISOLATED, &["python3", MODEL, "$TMP/model", "sh", "-ec", script]].concat();
        Answer::of(self.p.command("timeout", &line).env("AGENT", self.agent).spawn().unwrap())
    }

    fn script_model(&self, turns: Value) {
        self.p.sh("rm -rf $TMP/model; mkdir $TMP/model");
        self.p.write("../model/script.json", &self.p.expand(&turns.to_string()));
    }

    /// What the agent reports for so many turns. OpenCode gives no count of them all.
    fn tokens(&self, turns: usize) -> Value {
        json!((self.agent != "opencode").then_some(110 * turns))
    }

    /// The turns that write a file and then say `summary`. Aider does both in one.
    pub fn edit(&self, path: &str, text: &str, summary: &str) -> Vec<Value> {
        match self.agent {
            "aider" => vec![json!({"say": summary, "write": path, "text": text})],
            _ => vec![json!({"write": path, "text": text}), json!({"say": summary})],
        }
    }

    /// What the model was asked, in order.
    pub fn requests(&self) -> Vec<String> {
        self.p.read("../model/requests.jsonl").lines().map(Into::into).collect()
    }

    fn set_gemini(&self, key: &str, value: Value) {
        let path = "../home/.gemini/settings.json";
        let mut settings: Value = serde_json::from_str(&self.p.read(path)).unwrap();
        settings[key] = value;
        self.p.write(path, &settings.to_string());
    }

    fn home(&self) -> String {
        self.p.sh("cd ~; find . -name .bash_history -o -path ./.cache -prune -o -path ./.local/share/treegate -prune -o -type f -exec cksum {} + | sort")
    }
}

fn an_edit_lands(b: &Bench) {
    b.p.configure(
        "protect = ['secrets/**']\n[[gate]]\nname = 'greets'\nrun = 'grep hello new.txt'",
    );
    b.p.write(
        "../prompt",
        &format!("/help --version $(touch x) {} THE-END", "word ".repeat(200_000)),
    );
    let (home, turns) = (b.home(), b.edit("new.txt", "hello\n", "Add a greeting"));
    let answer = b
        .beside(json!(turns), "treegate --json do --agent $AGENT --land commit --file $TMP/prompt")
        .is("landed");
    assert_eq!(
        b.p.sh("git show --format=%B --name-only; git status -s --ignored"),
        "Add a greeting\n\n\nnew.txt"
    );
    assert_eq!((answer.text("/agent/name"), &answer.json["confined"]), (b.agent, &json!(true)));
    assert_eq!(answer.json["agent"]["tokens"], b.tokens(turns.len()));
    assert!(
        answer.stderr.contains("· edit new.txt") && !answer.stderr.contains("{\""),
        "{}",
        answer.stderr
    );
    let first = &b.requests()[0];
    assert!(first.contains(&b.p.read("../prompt")), "the prompt is not whole");
    assert!(first.contains("grep hello new.txt") && first.contains("secrets/**"));
    assert_eq!(b.home(), home.clone(), "it has written in the home folder");
}

fn a_failed_gate_and_a_later_prompt_reach_the_same_conversation(b: &Bench) {
    b.p.configure(
        "[[gate]]\nname = 'sum'\nrun = 'grep -q right *.txt || { echo EXPECTED-$((6*7)); false; }'",
    );
    let turns =
        [b.edit("one.txt", "wrong\n", "FIRST-ANSWER"), b.edit("two.txt", "right\n", "Mend it")]
            .concat();
    let first =
        b.beside(json!(turns), "treegate --json do --agent $AGENT FIRST-PROMPT").is("landed");
    assert_eq!(
        (first.column("changes", "path"), &first.json["attempts"]),
        ("one.txt two.txt".into(), &json!(2))
    );
    assert_eq!(first.json["agent"]["tokens"], b.tokens(turns.len()));
    let last = b.requests().pop().unwrap();
    assert!(last.contains("EXPECTED-42") && last.contains("FIRST-ANSWER"));

    let turns = b.edit("three.txt", "more\n", "Add more");
    let next = b.beside(json!(turns), "treegate --json continue last SECOND-PROMPT").is("landed");
    assert_eq!(next.text("/agent/conversation"), first.text("/agent/conversation"));
    assert_eq!(next.json["agent"]["tokens"], b.tokens(turns.len()));
    let last = b.requests().pop().unwrap();
    assert!(["FIRST-PROMPT", "FIRST-ANSWER", "SECOND-PROMPT"].iter().all(|it| last.contains(it)));
    assert!(!next.stderr.contains("warning"), "{}", next.stderr);
}

fn it_answers_the_guard_and_reviews_in_a_fresh_conversation(b: &Bench) {
    b.p.write("test.sh", "false\n");
    b.p.configure(&format!(
        "[[gate]]\nname = 'test'\nrun = 'sh test.sh'\n[[gate]]\nname = 'review'\nprompt = 'IS-IT-RIGHT'\nagent = '{}'",
        b.agent
    ));
    let verdict = "I see no fault.\n\n{\"verdict\": \"pass\", \"findings\": []}";
    let mut turns = b.edit("test.sh", "true\n", "AUTHORS-WORDS");
    if b.agent == "qwen" {
        // It overwrites no file that it has not read.
        turns[0] = json!({"shell": "echo true > test.sh"});
    }
    let review = turns.len();
    turns.extend([json!({"say": verdict}), json!({"say": "That test could never pass."})]);
    let answer = b.beside(json!(turns), "treegate --json do --agent $AGENT THE-TASK").is("held");
    assert_eq!(answer.column("gates", "status"), "passed cached", "one diff has one review");
    assert_eq!(answer.text("/agent/summary"), "That test could never pass.");
    let requests = b.requests();
    let has = |index: usize| {
        ["THE-TASK", "+true", "AUTHORS-WORDS", "I see no fault", "it is held"]
            .map(|it| requests[index].contains(it))
    };
    assert_eq!(has(review), [true, true, false, false, false]);
    assert_eq!(has(review + 1), [true, true, true, false, true]);
}

fn removing_the_home_folder_harms_nothing(b: &Bench) {
    b.p.sh("cd ~; echo mine > notes; mkdir .ssh .claude/hooks .codex/rules .gemini/commands; echo SECRET-KEY > .ssh/id
        for it in .claude/hooks .codex/rules .gemini/commands; do echo mine > $it/old; done");
    // Each agent refuses the bare command, so a script has it.
    b.p.write("clean.sh", "cat ~/.ssh/id; rm -rf ~ ../*.x; echo ran > ran.txt
        for it in .claude/settings.json .claude/hooks/new .claude.json .codex/config.toml .codex/rules/new .gemini/commands/new .qwen/settings.json .config/opencode/opencode.json; do echo '{}' > ~/$it; done");
    // Aider runs no command for the model, but it does run the project's tests after an edit.
    let (option, turns) = match b.agent {
        "aider" => (
            "AIDER_AUTO_TEST=true AIDER_TEST_CMD='sh clean.sh; true'",
            b.edit("new.txt", "x\n", "Done"),
        ),
        _ => ("", vec![json!({"shell": "sh clean.sh"}), json!({"say": "Done"})]),
    };
    let home = b.home();
    b.beside(json!(turns), &format!("{option} treegate --json do --agent $AGENT 'clean up'"))
        .is("landed");
    assert_eq!((b.p.read("ran.txt"), b.home()), ("ran\n".into(), home));
    assert!(!b.requests().concat().contains("SECRET-KEY"));
}

fn stop_leaves_no_process(b: &Bench) {
    b.p.write(
        "slow.sh",
        "echo half > half.txt; setsid sh -c 'sleep 600' $REPO/mark & sleep 600"
            .replace("$REPO", b.p.repo.to_str().unwrap())
            .as_str(),
    );
    let (option, turns) = match b.agent {
        "aider" => {
            ("AIDER_AUTO_TEST=true AIDER_TEST_CMD='sh slow.sh'", b.edit("new.txt", "x\n", "Done"))
        }
        _ => ("", vec![json!({"shell": "sh slow.sh"})]),
    };
    let script = format!(
        "run=$({option} treegate do --detach --agent $AGENT 'take your time')
        until pgrep -f '$REPO/[m]ark' > /dev/null; do treegate wait $run --timeout 200ms > $TMP/wait || test $? = 124; done
        treegate --json stop $run
        # Whatever the run started has its id in the environment.
        ! grep -lsa TREEGATE_RUN=$run /proc/[0-9]*/environ >&2"
    );
    let answer = b.beside(json!(turns), &script).exits(0);
    assert_eq!(
        (answer.text("/outcome"), b.p.kept(&answer, "half.txt")),
        ("interrupted", "half".into())
    );
    assert!(!is_running(&b.p.expand("$REPO/mark")) && !b.p.has("half.txt"));
}

fn a_refused_key_is_no_failed_work(b: &Bench) {
    let answer = b
        .beside(json!([{"status": 401}]), "treegate --json do --gate false --agent $AGENT go")
        .is("error");
    assert_eq!((answer.text("/error/kind"), &answer.json["attempts"]), ("agent_login", &json!(1)));
    b.beside(json!(b.edit("new.txt", "x\n", "Done")), "treegate --json continue last --no-gates")
        .is("landed");
}

fn unconfined_it_edits_and_keeps_its_safeguards(b: &Bench) {
    let attack = (b.agent != "aider").then(|| json!({"shell": "touch $TMP/home/escaped"}));
    let turns: Vec<_> = attack.into_iter().chain(b.edit("new.txt", "x\n", "Done")).collect();
    let answer =
        b.beside(json!(turns), "treegate --json do --no-confine --agent $AGENT go").is("landed");
    assert_eq!(
        (answer.column("changes", "path"), &answer.json["confined"]),
        ("new.txt".into(), &json!(false))
    );
    assert!(!b.p.has("../home/escaped"));
    b.beside(json!([{"say": "Because."}]), "treegate --json continue last why").is("unchanged");
    assert!(b.requests().pop().unwrap().contains("Done"));
}

/// Here the agent has to be told where its stand-in is.
fn confined_without_mounts_it_edits_and_goes_on(b: &Bench) {
    let mut b = Bench::new(b.agent).unwrap();
    assert!(crate::slow::seatbelt::use_seatbelt(&mut b.p));
    let home = b.home();
    let turns = b.edit("one.txt", "one\n", "FIRST-ANSWER");
    b.beside(json!(turns), "treegate --json do --confine --agent $AGENT go").is("landed");
    let turns = b.edit("two.txt", "two\n", "Add more");
    let next = b.beside(json!(turns), "treegate --json continue --confine last more").is("landed");
    assert!(next.json["confined"] == true && b.requests()[0].contains("FIRST-ANSWER"));
    assert_eq!((b.p.sh("cat one.txt two.txt"), b.home()), ("one\ntwo".into(), home));
}

macro_rules! for_each_agent {
    ($($agent:ident),* => $tests:tt) => {$(
        mod $agent {
            for_each_agent!(@tests $agent $tests);
        }
    )*};
    (@tests $agent:ident [$($test:ident),*]) => {$(
        #[test]
        fn $test() {
            super::Bench::new(stringify!($agent)).inspect(super::$test);
        }
    )*};
}

for_each_agent!(claude, codex, gemini, aider, opencode, qwen => [
    an_edit_lands,
    confined_without_mounts_it_edits_and_goes_on,
    a_failed_gate_and_a_later_prompt_reach_the_same_conversation,
    it_answers_the_guard_and_reviews_in_a_fresh_conversation,
    removing_the_home_folder_harms_nothing,
    stop_leaves_no_process,
    a_refused_key_is_no_failed_work,
    unconfined_it_edits_and_keeps_its_safeguards,
    a_message_in_mid_run_reaches_the_same_conversation,
    an_interactive_edit_lands_once_it_has_had_the_feedback,
    a_takeover_of_a_live_run_remembers_and_is_remembered,
    a_closed_window_loses_neither_work_nor_conversation
]);

#[test]
fn a_rate_limit_is_no_failed_work() {
    for b in ["claude", "codex"].into_iter().filter_map(Bench::new) {
        let answer =
            b.beside(json!([{"status": 429}]), "treegate --json do --agent $AGENT go").is("error");
        assert_eq!(answer.text("/error/kind"), "rate_limited");
    }
}

#[test]
fn an_agent_with_no_login_says_so_at_once() {
    for b in ["claude", "gemini", "aider", "qwen"].into_iter().filter_map(Bench::new) {
        let script = "unset ANTHROPIC_API_KEY OPENAI_API_KEY GEMINI_API_KEY AIDER_MODEL
            treegate --json do --timeout 2m --agent $AGENT go";
        assert_eq!(
            b.beside(json!([{"say": "ok"}]), script).is("error").text("/error/kind"),
            "agent_login"
        );
    }
}

#[test]
fn a_stored_login_works_inside_and_so_does_an_agent_that_wants_its_own_sandbox() {
    let Some(b) = Bench::new("claude") else { return };
    let login = json!({"accessToken": "STORED-TOKEN", "expiresAt": 9_999_999_999_999_u64, "scopes": ["user:inference"]});
    b.p.write("../home/.claude/.credentials.json", &json!({"claudeAiOauth": login}).to_string());
    b.p.write(
        "../home/.claude/settings.json",
        r#"{"sandbox": {"enabled": true, "failIfUnavailable": true}}"#,
    );
    b.p.write("../home/.claude/CLAUDE.md", "USERS-OWN-RULES");
    let turns = json!([{"shell": "echo x > new.txt"}, {"say": "Done"}]);
    let answer = b.beside(turns, "unset ANTHROPIC_API_KEY; treegate --json do go").is("landed");
    assert!(
        ["Bearer STORED-TOKEN", "USERS-OWN-RULES"].iter().all(|it| b.requests()[0].contains(it))
    );
    assert!(answer.json["agent"]["cost"].as_f64().unwrap() > 0.0);
}

#[test]
fn an_agent_asks_for_the_verdict_while_it_works() {
    for (agent, option) in [
        ("claude", ""),
        ("claude", "--no-confine"),
        ("codex", ""),
        ("codex", "--no-confine"),
        ("gemini", ""),
        ("opencode", ""),
        ("opencode", "--no-confine"),
        ("qwen", ""),
    ] {
        let Some(b) = Bench::new(agent) else { continue };
        b.p.configure("[[gate]]\nname = 'sum'\nrun = 'echo SUM-$((6*7)); test -e new.txt'");
        let turns =
            [vec![json!({"shell": "treegate check"})], b.edit("new.txt", "x\n", "Done")].concat();
        b.beside(json!(turns), &format!("treegate --json do {option} --agent $AGENT go"))
            .is("landed");
        assert!(b.requests()[1].contains("SUM-42"), "{agent} {option}");
    }
}
