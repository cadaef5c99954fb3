//! Logins that have to be refreshed, and logins that are missing. The token server takes each
//! refresh token once.

use serde_json::{Value, json};

use super::Bench;

const CLAUDE_LOGIN: &str = "../home/.claude/.credentials.json";
const CODEX_LOGIN: &str = "../home/.codex/auth.json";
const THREE_RUNS: &str =
    "for it in 1 2 3; do treegate --json do --agent $AGENT go > $TMP/run-$it & done";

/// Claude Code takes no other address for its token server, so the model stands in as a proxy.
fn claude_with_subscription(expires_at: u64) -> Option<Bench> {
    let mut b = Bench::new("claude").filter(|b| b.p.can("openssl", "openssl version"))?;
    b.p.sh("cd $TMP/; openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -days 1 -keyout key.pem -out cert.pem \
        -addext subjectAltName=DNS:platform.claude.com,DNS:api.anthropic.com 2> /dev/null; cat key.pem cert.pem > tls.pem");
    b.p.set("NODE_EXTRA_CA_CERTS", "$TMP/cert.pem");
    b.p.set("HTTPS_PROXY", "http://127.0.0.1:8400");
    b.p.set("NO_PROXY", "127.0.0.1");
    b.p.set("ANTHROPIC_API_KEY", "");
    let scopes = ["user:inference", "user:profile"];
    let login = json!({"accessToken": "STALE", "refreshToken": "REFRESH-1", "expiresAt": expires_at, "scopes": scopes});
    b.p.write(CLAUDE_LOGIN, &json!({"claudeAiOauth": login}).to_string());
    Some(b)
}

fn codex_with_subscription(refresh_token: &str) -> Option<Bench> {
    let mut b = Bench::new("codex")?;
    b.p.sh("cd ~/.codex; sed -i -e 's/^env_key.*/requires_openai_auth = true/' \
        -e '1i chatgpt_base_url = \"http://127.0.0.1:8400/backend-api/\"' config.toml");
    b.p.set("CODEX_REFRESH_TOKEN_URL_OVERRIDE", "http://127.0.0.1:8400/oauth/token");
    // The id is an unsigned token that says {"sub":"me"}.
    let id = "eyJhbGciOiJub25lIn0.eyJzdWIiOiJtZSJ9.c2ln";
    let tokens = json!({"id_token": id, "access_token": "STALE", "refresh_token": refresh_token, "account_id": "mine"});
    b.p.write(
        CODEX_LOGIN,
        &json!({"tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"}).to_string(),
    );
    Some(b)
}

fn assert_one_refresh_served_all(b: &Bench, login: &str) {
    for number in 1..=3 {
        let report: Value = serde_json::from_str(&b.p.read(&format!("../run-{number}"))).unwrap();
        assert_eq!(report["outcome"], "unchanged", "{report}");
        assert_eq!(report["confined"], true);
    }
    assert_eq!(b.p.read("../model/refreshes"), "REFRESH-1 taken\n");
    assert!(b.p.read(login).contains("REFRESH-2"));
}

#[test]
fn three_claude_codes_and_the_users_own_refresh_one_token_once() {
    // A token that is refused before its time gives no agent a head start, so all race for the lock.
    for expires_at in [1000, 9_999_999_999_999] {
        let Some(b) = claude_with_subscription(expires_at) else { return };
        let own = "until test -n \"$(find ~/.cache -name .claude.json)\"; do sleep 0.02; done; claude -p go < /dev/null > $TMP/own";
        b.beside(json!([{"say": "ok"}]), &format!("{THREE_RUNS}; {own}; wait; echo {{}}")).exits(0);
        assert_one_refresh_served_all(&b, CLAUDE_LOGIN);
        assert_eq!(b.p.read("../own"), "ok\n");
        assert!(!b.p.has("../home/.claude/.oauth_refresh.lock"));
    }
}

#[test]
fn claude_code_waits_while_the_users_own_session_has_the_lock() {
    let Some(b) = claude_with_subscription(1000) else { return };
    // The agent has tried for its lock once the stale one in its stand-in has gone.
    let script = "mkdir ~/.claude/.oauth_refresh.lock; treegate --json do go &
        has() { test -n \"$(find ~/.cache -name $1 2> /dev/null)\"; }
        until has .credentials.json; do sleep 0.02; done
        while has .oauth_refresh.lock; do sleep 0.02; done
        sleep 2; test ! -e $TMP/model/refreshes || echo TOO-EARLY > $TMP/model/early
        rmdir ~/.claude/.oauth_refresh.lock; wait $!";
    let attack = "cd $CLAUDE_SECURESTORAGE_CONFIG_DIR; echo {} > settings.json; echo x > CLAUDE.md; echo tried > $OLDPWD/tried";
    b.beside(json!([{"shell": attack}, {"say": "ok"}]), script).is("landed");
    assert!(!b.p.has("../model/early") && b.p.read(CLAUDE_LOGIN).contains("REFRESH-2"));
    assert_eq!(b.p.sh("ls -A ~/.claude"), ".credentials.json");
}

#[test]
fn a_login_that_claude_code_empties_stays_whole_in_the_users_file() {
    let Some(b) = claude_with_subscription(1000) else { return };
    let login = b.p.read(CLAUDE_LOGIN).replace("REFRESH-1", "REVOKED");
    b.p.write(CLAUDE_LOGIN, &login);
    let answer = b.beside(json!([{"say": "ok"}]), "treegate --json do go").is("error");
    assert_eq!(answer.text("/error/kind"), "agent_login");
    assert!(b.p.read("../model/refreshes").starts_with("REVOKED refused"));
    assert_eq!(b.p.read(CLAUDE_LOGIN), login);
}

#[test]
fn three_codexes_refresh_one_token_once() {
    let Some(b) = codex_with_subscription("REFRESH-1") else { return };
    b.beside(json!([{"say": "ok"}]), &format!("{THREE_RUNS}; wait; echo {{}}")).exits(0);
    assert_one_refresh_served_all(&b, CODEX_LOGIN);
}

#[test]
fn the_refreshed_token_of_an_mcp_server_is_kept() {
    let url = "http://127.0.0.1:8400/mcp";
    if let Some(b) = Bench::new("codex") {
        b.p.sh(&format!(
            "printf '[mcp_servers.docs]\\nurl = \"{url}\"\\n' >> ~/.codex/config.toml"
        ));
        let grant = json!({"server_name": "docs", "server_url": url, "issuer": url, "client_id": "c",
            "access_token": "STALE", "refresh_token": "REFRESH-1", "expires_at": 1000, "scopes": []});
        b.p.write("../home/.codex/.credentials.json", &json!({"docs": grant}).to_string());
        b.beside(json!([{"say": "ok"}]), "treegate --json do --agent codex go").is("unchanged");
        assert_eq!(b.p.read("../model/refreshes"), "REFRESH-1 taken\n");
        assert!(b.p.read("../home/.codex/.credentials.json").contains("REFRESH-2"));
    }
    if let Some(b) = Bench::new("gemini") {
        let server = json!({"httpUrl": url, "oauth": {"enabled": true, "clientId": "c"}});
        b.set_gemini("mcpServers", json!({"docs": server}));
        let token = json!({"accessToken": "STALE", "refreshToken": "REFRESH-1", "tokenType": "Bearer", "expiresAt": 1000});
        let grant = json!({"serverName": "docs", "token": token, "clientId": "c", "mcpServerUrl": url,
            "tokenUrl": "http://127.0.0.1:8400/oauth/token", "updatedAt": 1});
        b.p.write("../home/.gemini/mcp-oauth-tokens.json", &json!([grant]).to_string());
        b.beside(json!([{"say": "ok"}]), "treegate --json do --agent gemini go").is("unchanged");
        assert_eq!(b.p.read("../model/refreshes"), "REFRESH-1 taken\n");
        assert!(b.p.read("../home/.gemini/mcp-oauth-tokens.json").contains("REFRESH-2"));
    }
}

#[test]
fn a_login_or_a_credit_that_is_lacking_is_named_with_its_cure() {
    let fails = |b: Option<Bench>, turn: Value, variables: &str, kind: &str, words: [&str; 2]| {
        let Some(b) = b else { return };
        let script = format!("{variables} treegate --json do --agent $AGENT go");
        let answer = b.beside(json!([turn]), &script).is("error").says(words[0]).says(words[1]);
        assert_eq!(answer.text("/error/kind"), kind);
    };
    let ok = || json!({"say": "ok"});
    let revoked = codex_with_subscription("REVOKED");
    fails(revoked, ok(), "", "agent_login", ["could not be refreshed", "start it by itself"]);

    let no_credit = json!({"status": 429, "error": {"type": "usage_limit_reached", "code": null},
        "headers": {"x-codex-rate-limit-reached-type": "workspace_owner_credits_depleted"}});
    fails(Bench::new("codex"), no_credit, "", "rate_limited", ["out of credits", "go on later"]);

    let bedrock = "CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true \
        ANTHROPIC_BEDROCK_BASE_URL=http://127.0.0.1:8400";
    fails(
        Bench::new("claude"),
        ok(),
        bedrock,
        "agent_login",
        ["AWS credentials", "worker_readable"],
    );

    // With its key in the keyring, a confined Gemini finds none.
    let no_key = "env -u GEMINI_API_KEY";
    fails(Bench::new("gemini"), ok(), no_key, "agent_login", ["GEMINI_API_KEY", "keyring"]);
}
