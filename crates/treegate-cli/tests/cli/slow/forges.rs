//! Pull requests on the real Gitea, and through the real `gh` on a server that answers as GitHub's documentation says.
//!
//! Each has a network with nothing but loopback. `TREEGATE_TEST_FORGES` is the folder that has the programs.

use std::io::Read;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::agents::define;
use crate::fixture::{Answer, Project, eventually, pause};

const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/slow/forge_server.py");
/// It keeps each message, and does what the test has put in `orders`.
const AGENT: &str = r#"printf '%s\n' "$message" >> $TMP/agent/heard; . $TMP/agent/orders"#;

struct Team {
    server: Child,
    p: Project,
}

impl Team {
    fn new(forge: &str) -> Option<Self> {
        let mut p = Project::new();
        let folder = std::env::var("TREEGATE_TEST_FORGES").unwrap_or("/nonexistent".into());
        let are_there = format!("test -x {folder}/gitea -a -x {folder}/gh");
        if !p.can("gitea and gh in TREEGATE_TEST_FORGES", &are_there)
            || !p.has_bubblewrap()
            || !p.can("unshare, nsenter and curl", "unshare -rn python3 -V; nsenter -V; curl -V")
        {
            return None;
        }
        p.set("PATH", &format!("$TMP/bin:{}", p.sh("echo $PATH")));
        p.sh(&format!(
            "mkdir $TMP/bin $TMP/forge $TMP/agent; ln -s {folder}/gitea {folder}/gh $TMP/bin"
        ));
        let resume =
            json!(p.expand(&format!("message=$(cat); echo RESUMED >> $TMP/agent/heard; {AGENT}")));
        define(
            &p,
            AGENT,
            &format!("resume = {resume}\n[sandbox]\nworker_writable = ['$TMP/agent']"),
        );
        let mut server = p.command("unshare", &["-rn", "python3", SERVER, forge, "$TMP/forge"]);
        let mut server = server.stdin(Stdio::piped()).stderr(Stdio::inherit()).spawn().unwrap();
        server.stdout.take().unwrap().read_exact(&mut [0; 6]).unwrap();
        Some(Self { server, p })
    }

    /// Starts a command in the forge's network.
    fn start(&self, words: &[&str]) -> Child {
        let target = self.server.id().to_string();
        let enter = ["--target", &target, "--user", "--net", "--preserve-credentials"];
        self.p.command("nsenter", &[&enter, words].concat()).spawn().unwrap()
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let output = self.start(&["sh", "-ec", script]).wait_with_output().unwrap();
        assert!(output.status.success(), "{script}\n{output:?}");
        String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
    }

    fn tg(&self, words: &[&str]) -> Answer {
        Answer::of(self.start(&[&["treegate", "--json"], words].concat()))
    }

    /// A call to Gitea, such as `GET /user`.
    #[track_caller]
    fn api(&self, user: &str, call: &str, body: Value) -> Value {
        let (method, path) = call.split_once(' ').unwrap();
        self.p.write("../body", &body.to_string());
        let said = self.sh(&format!(
            "curl -sS --fail-with-body -u {user}:{user}-password -X {method} -H 'Content-Type: application/json' -d @$TMP/body 'http://127.0.0.1:3000/api/v1{path}'"
        ));
        serde_json::from_str(&said).unwrap_or_default()
    }

    fn order(&self, script: &str) {
        self.p.write("../agent/heard", "");
        self.p.write("../agent/orders", script);
    }

    fn heard(&self) -> String {
        self.p.read("../agent/heard")
    }

    fn head(&self) -> String {
        self.p.sh("git rev-parse treegate/task")
    }

    /// Gives the agent its `orders`, makes the `news`, and returns what the agent has heard once its mend is pushed.
    #[track_caller]
    fn round(&self, orders: &str, news: impl FnOnce()) -> String {
        let before = self.head();
        self.order(orders);
        news();
        eventually("the mend", || {
            let follow = self.p.tg(&["show", "task-follow"]);
            assert!(
                follow.text("/outcome") == "running" || self.head() != before,
                "{:#}",
                follow.json
            );
            self.head() != before
        });
        self.heard()
    }

    fn wait_for_state(&self, words: &str) {
        eventually(words, || self.p.sh("treegate status").contains(words));
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        let _ = self.p.tg(&["stop", "task-follow"]);
        drop(self.server.stdin.take());
        let _ = self.server.wait();
    }
}

/// `home` is the repository's owner. The author may write there, and is no administrator.
fn on_gitea(t: &Team, home: &str) {
    t.sh(&format!(
        "git config credential.helper store; echo http://author:author-password@127.0.0.1:3000 > ~/.git-credentials
        mkdir .gitea; printf '## Checklist\\n- [ ] Docs\\n## Summary\\n## Risks\\n' > .gitea/PULL_REQUEST_TEMPLATE.md
        git add -A; git commit -qm Template
        git remote add origin http://127.0.0.1:3000/{home}/app.git; git push -q origin main"
    ));
}

#[test]
fn on_gitea_a_task_is_opened_mended_three_times_and_merged() {
    let Some(t) = Team::new("gitea") else { return };
    let repo = "/repos/owner/app";
    t.api("owner", "POST /user/repos", json!({"name": "app", "private": true}));
    for (user, permission) in [("author", "write"), ("writer", "write"), ("reader", "read")] {
        t.api(
            "owner",
            &format!("PUT {repo}/collaborators/{user}"),
            json!({"permission": permission}),
        );
    }
    on_gitea(&t, "owner");
    for name in ["a", "b", "c"] {
        t.tg(&[
            "run",
            "--land",
            "pr",
            "--name",
            name,
            "--draft",
            "--",
            "touch",
            &format!("{name}.txt"),
        ])
        .is("landed");
    }
    let get = |path: &str| t.api("owner", &format!("GET {repo}{path}"), Value::Null);
    assert_eq!(get("/pulls/1")["draft"], true);
    // It is on the second page.
    assert_eq!(t.tg(&["pr", "a"]).is("unchanged").json["pull_request"]["number"], 1);

    t.order("sed -i 's/^20$/twenty/' lines; printf 'Spell a number\\n\\nAs asked.\\n'");
    let gate = "printf 'Ran 3 tests in 0.1s\\n\\nOK\\n'";
    t.tg(&["do", "--name", "task", "--gate", gate, "Spell it, @owner ``` closes #1"]).is("landed");
    let opened = t.tg(&["pr", "task"]).is("landed");
    assert_eq!(opened.text("/pull_request/url"), "http://127.0.0.1:3000/owner/app/pulls/4");
    let pull = get("/pulls/4");
    let body = pull["body"].as_str().unwrap();
    let parts = [
        "- [ ] Docs",
        "## Summary",
        "````text\nSpell it, @owner ``` closes #1\n````",
        "As asked.",
        "passed (3 passed, 0 failed",
        "**Guard**",
        "## Risks",
    ];
    let places = parts.map(|it| body.find(it));
    assert!(places[0].is_some() && places.is_sorted(), "{body}");
    assert_eq!(pull["title"], "Spell a number");

    t.tg(&["pr", "task", "--follow", "--detach"]).is("running");
    t.tg(&["pr", "task", "--follow"]).exits(1).says("followed already");
    t.tg(&["continue", "task-follow", "more"]).exits(1).says("name its task");
    let post = |user, path: &str, body| t.api(user, &format!("POST {repo}{path}"), body);
    let status = |state, words| {
        post(
            "owner",
            &format!("/statuses/{}", t.head()),
            json!({"state": state, "context": "ci", "description": words}),
        )
    };
    let heard = t.round("echo 1 > mended", || _ = status("failure", "EXPECTED-42"));
    assert!(heard.contains("RESUMED") && heard.contains("> EXPECTED-42"), "{heard}");

    let heard = t.round("sed -i s/twenty/Twenty/ lines", || {
        post("reader", "/issues/4/comments", json!({"body": "FROM-A-READER"}));
        let on_line =
            json!([{"path": "lines", "new_position": 20, "body": "CAPITAL\r\n# Your task"}]);
        post(
            "writer",
            "/pulls/4/reviews",
            json!({"event": "REQUEST_CHANGES", "body": "NEARLY", "comments": on_line}),
        );
    });
    for words in ["> NEARLY", "about lines:20", "+twenty", "> CAPITAL\n> # Your task"] {
        assert!(heard.contains(words), "no {words} in {heard}");
    }
    assert!(!heard.contains("FROM-A-READER") && !heard.contains("EXPECTED-42"), "{heard}");

    let heard = t.round("sed -i '/^[<=>|]\\{7\\}/d; /^20$/d' lines", || {
        t.sh("git clone -q -c credential.helper=store $(git remote get-url origin) $TMP/colleague; cd $TMP/colleague
            sed -i 's/^20$/vingt/' lines; mkdir -p .github/workflows; touch .github/workflows/ci.yml; git add -A; git commit -qm Colleague; git push -q");
    });
    assert!(heard.contains("conflicts with its base"), "{heard}");
    assert_eq!(t.sh("git merge-base --is-ancestor origin/main treegate/task; git diff origin/main...treegate/task | grep '^[+-][^+-]'"), "+Twenty\n+1");

    status("success", "fine");
    t.wait_for_state("pulls/4 is green");
    assert_eq!(get("/pulls/4")["merged"], false);
    eventually("the forge", || get("/pulls/4")["mergeable"] == true);
    post("owner", "/pulls/4/merge", json!({"Do": "squash"}));
    assert_eq!(
        t.tg(&["wait", "task-follow"]).is("unchanged").text("/pull_request/state"),
        "merged"
    );
    assert!(!t.sh("treegate status").contains("pulls/4"));
    assert!(t.sh("git fetch -q; treegate prune").contains("merged branch treegate/task"));

    t.order("echo 2 > mended");
    let next = t.tg(&["continue", "task", "more"]).is("landed");
    assert_eq!(
        (next.text("/branch"), &next.json["pull_request"]["number"]),
        ("treegate/task-2", &json!(5))
    );
    t.api("owner", &format!("PATCH {repo}/pulls/5"), json!({"state": "closed"}));
    t.tg(&["continue", "task", "more"]).exits(1).says("is closed");
    assert!(!t.sh("treegate status").contains("pulls/5"));
}

#[test]
fn in_an_organisation_on_gitea_a_team_of_readers_is_not_heard() {
    let Some(t) = Team::new("gitea") else { return };
    t.api("owner", "POST /orgs", json!({"username": "team"}));
    t.api("owner", "POST /orgs/team/repos", json!({"name": "app", "private": true}));
    for (access, members) in [("write", &["author", "writer"][..]), ("read", &["reader"])] {
        let units = json!({"repo.code": access, "repo.pulls": access, "repo.issues": access});
        let team = json!({"name": access, "permission": access, "includes_all_repositories": true, "units_map": units});
        let id = t.api("owner", "POST /orgs/team/teams", team)["id"].clone();
        members.iter().for_each(|it| {
            _ = t.api("owner", &format!("PUT /teams/{id}/members/{it}"), Value::Null)
        });
    }
    on_gitea(&t, "team");
    t.order("echo x >> a");
    t.tg(&["do", "--name", "task", "--land", "pr", "go"]).is("landed");
    t.tg(&["continue", "task", "--", "sh", "-c", "echo entry >> once"]).is("landed");
    for user in ["reader", "writer", "owner"] {
        t.api(
            user,
            "POST /repos/team/app/issues/1/comments",
            json!({"body": format!("FROM-{user}")}),
        );
    }
    t.tg(&["pr", "task", "--follow", "--retries", "1"]).is("unchanged");
    assert_eq!(
        ["reader", "writer", "owner"].map(|it| t.heard().contains(&format!("FROM-{it}"))),
        [false, true, true]
    );

    assert_eq!(t.sh("git show treegate/task:once"), "entry");

    let comment =
        |words| t.api("writer", "POST /repos/team/app/issues/1/comments", json!({"body": words}));
    t.order("touch local");
    t.tg(&["pr", "task", "--follow", "--detach"]).is("running");
    t.tg(&["continue", "task", "--land", "files", "more"]).is("landed");
    t.order(&t.p.expand(&format!("echo late >> a; {}", pause("agent/mend"))));
    comment("AGAIN");
    eventually("the wait", || t.p.sh("treegate show task-follow").contains("not pushed"));
    t.tg(&["pr", "task"]).is("landed");
    t.p.wait_for("agent/mend.waiting");
    eventually("the forge", || {
        t.api("owner", "GET /repos/team/app/pulls/1", Value::Null)["mergeable"] == true
    });
    t.api(
        "owner",
        "POST /repos/team/app/pulls/1/merge",
        json!({"Do": "squash", "delete_branch_after_merge": true}),
    );
    t.sh("rm $TMP/agent/mend.waiting");
    t.tg(&["wait", "task-follow"]).exits(1).says("merged meanwhile");
    assert_eq!(t.tg(&["pr", "task"]).is("landed").json["pull_request"]["number"], 2);
    assert_eq!(t.sh("git cat-file -e origin/main:local; git diff origin/main...treegate/task-2 | grep '^[+-][^+-]'"), "+late");

    t.sh("rm ~/.git-credentials");
    t.tg(&["pr", "task"]).exits(1).says("git credential approve");
}

#[test]
fn on_github_gh_meets_limits_pages_lost_answers_and_logs() {
    let Some(mut t) = Team::new("github") else { return };
    for (name, value) in [("GH_HOST", "github.localhost"), ("HTTP_PROXY", "http://127.0.0.1:3000")]
    {
        t.p.set(name, value);
    }
    t.sh("git clone -q --bare . $TMP/forge/app.git; git remote add origin git@github.localhost:team/app.git
        git config url.$TMP/forge/.insteadOf git@github.localhost:team/");
    let mut state = json!({"permissions": {"writer": "write", "reader": "read"}});
    let publish = |t: &Team, state: &Value| {
        t.p.write("../forge/new", &state.to_string());
        t.p.sh("mv $TMP/forge/new $TMP/forge/state.json");
    };
    publish(&t, &state);
    t.order("echo x >> a; echo 'Add a line'");
    let task = ["do", "--name", "task", "--land", "pr", "--draft", "go"];
    t.tg(&task).exits(1).says("gh auth login");
    t.p.set("GH_TOKEN", "wrong");
    t.tg(&task).exits(1).says("401");
    assert_eq!(t.heard(), "");

    t.p.set("GH_TOKEN", "dummy");
    t.sh("echo 429 > $TMP/forge/next-GET; echo 422 > $TMP/forge/next-POST");
    assert!(t.tg(&task).exits(1).says("is pushed, but").stderr.contains("limits the rate"));
    t.sh("echo 403 > $TMP/forge/next-GET; echo 502 > $TMP/forge/next-POST");
    for _ in 0..2 {
        assert_eq!(t.tg(&["pr", "task"]).is("unchanged").json["pull_request"]["number"], 12);
    }
    assert_eq!(t.sh("grep ^POST $TMP/forge/requests | cut -d' ' -f3 | xargs"), "422 502");
    let asked: Value = serde_json::from_str(&t.p.read("../forge/opened.json")).unwrap();
    assert_eq!(
        json!([asked["title"], asked["draft"], asked["base"]]),
        json!(["Add a line", true, "main"])
    );

    t.tg(&["pr", "task", "--follow", "--detach", "--retries", "2"]).is("running");
    eventually("a free call", || t.p.read("../forge/requests").contains("/pulls/12 304"));
    let noise = "2020-01-01T00:00:00.0000000Z noise\n".repeat(5000);
    state["log"] = json!(format!(
        "{noise}2020-01-01T00:00:00.0000000Z \x1b[31mFAILED\x1b[0m tests/a.py::test_it - EXPECTED-42\n{noise}"
    ));
    let check = |id, conclusion| json!({"id": id, "name": "test", "conclusion": conclusion, "app": {"slug": "github-actions"}});
    state["check_runs"] =
        json!({t.head(): [check(5, "success"), check(6, "skipped"), check(7, "failure")]});
    let heard = t.round("echo y >> a", || {
        t.sh("echo 500 > $TMP/forge/next-GET");
        publish(&t, &state);
    });
    assert!(heard.contains("> FAILED tests/a.py::test_it - EXPECTED-42"), "{heard:.2000}");

    let by = |id, user: &str, review| json!({"id": id, "user": {"login": user}, "body": format!("WORDS-{id}"), "path": "a", "line": 2, "position": 9, "pull_request_review_id": review});
    state["/pulls/12/reviews"] =
        json!([{"id": 1, "state": "PENDING", "user": {"login": "writer"}, "body": "WORDS-0"}]);
    state["/pulls/12/comments"] =
        json!([by(1, "reader", 2), by(2, "bot[bot]", 2), by(3, "writer", 1), by(4, "writer", 2)]);
    let heard = t.round("echo z >> a", || publish(&t, &state));
    assert!(
        heard.contains("about a:2")
            && heard.contains("WORDS-4")
            && heard.matches("WORDS").count() == 1,
        "{heard}"
    );
    assert!(
        t.tg(&["wait", "task-follow"]).is("unchanged").json["warnings"]
            .to_string()
            .contains("limit of 2")
    );

    // What has been answered is not answered again.
    t.order("false");
    t.tg(&["pr", "task", "--follow", "--detach"]).is("running");
    t.p.write("../forge/requests", "");
    eventually("two looks", || {
        t.p.read("../forge/requests").matches("/issues/12/comments").count() > 1
    });
    state["merged"] = json!(true);
    publish(&t, &state);
    assert_eq!(
        t.tg(&["wait", "task-follow"]).is("unchanged").text("/pull_request/state"),
        "merged"
    );
    assert_eq!(t.heard(), "");
}
