//! What a confined command can reach. Each test has a network of its own, with only the servers of `outside.py`.

use serde_json::json;

use crate::agents::define;
use crate::fixture::{Answer, PLAIN, Project};

pub const OUTSIDE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/slow/outside.py");

/// Shell that succeeds if Landlock can limit ports here.
const HAS_PORT_RULES: &str = "printf '6.7\\n%s\\n' $(uname -r) | sort -VC";

/// Has every tool trust the certificates of `outside.py`.
pub fn trust_outside(p: &mut Project) {
    for name in [
        "CARGO_HTTP_CAINFO",
        "CURL_CA_BUNDLE",
        "GIT_SSL_CAINFO",
        "NODE_EXTRA_CA_CERTS",
        "NPM_CONFIG_CAFILE",
        "PIP_CERT",
        "SSL_CERT_FILE",
    ] {
        p.set(name, "$TMP/outside/ca.pem");
    }
}

pub(super) fn project() -> Option<Project> {
    let mut p = Project::empty_in("/var/tmp".as_ref());
    p.sh("git init -q -b main");
    trust_outside(&mut p);
    let is_usable = p.has_bubblewrap() && p.can("unshare and curl", "unshare -rnm curl -V");
    is_usable.then(|| p.populate())
}

pub(super) fn beside(p: &Project, script: &str) -> Answer {
    let line = [
        "--map-root-user",
        "--net",
        "--mount",
        "python3",
        OUTSIDE,
        "$TMP/outside",
        "sh",
        "-ec",
        script,
    ];
    Answer::of(p.command("unshare", &line).spawn().unwrap())
}

/// Runs a `script` as a confined worker.
pub(super) fn work(p: &Project, options: &str, script: &str) -> Answer {
    p.write("../work.sh", &p.expand(script));
    beside(p, &format!("treegate --json run --confine {options} -- sh -e $TMP/work.sh"))
}

/// Shell that prints those of the `addresses` that answer. Each can have curl's options before it.
fn reached(addresses: &[&str]) -> String {
    let line = |it| format!("if curl -fsm 20 {it}/hello | grep -q hello; then echo '{it}'; fi\n");
    addresses.iter().map(line).collect()
}

/// Asserts which addresses a worker reaches, and returns its report.
#[track_caller]
fn assert_reaches(p: &Project, options: &str, open: &[&str], shut: &[&str]) -> Answer {
    let answer = work(p, options, &format!("{{\n{}}} > reached", reached(&[open, shut].concat())))
        .is("landed");
    assert_eq!(p.sh("cat reached; rm reached"), open.join("\n"));
    answer
}

#[test]
fn a_worker_reaches_the_projects_registries_and_the_listed_hosts_and_no_other() {
    let Some(p) = project() else { return };
    p.write("web/package.json", "{}");
    p.configure("[sandbox]\nhosts = ['docs.test']");
    let open = ["https://registry.npmjs.org", "https://docs.test", "http://docs.test"];
    let shut = [
        "https://pypi.org",
        "http://www.docs.test",
        "http://203.0.113.7",
        "http://localhost:5432",
        "http://localhost",
        "https://unknown.test",
        "--noproxy \\* http://docs.test",
        "--noproxy x http://localhost:5432",
        // A delivery network would go by the name in the TLS greeting.
        "--connect-to other.test:443:docs.test:443 https://other.test",
    ];
    let answer = assert_reaches(&p, "", &open, &shut);
    assert_eq!(
        answer.json["blocked_hosts"],
        json!([
            "pypi.org",
            "www.docs.test",
            "203.0.113.7",
            "unknown.test",
            "localhost:5432",
            "other.test"
        ])
    );
    // Not even a lookup has left.
    assert_eq!(p.read("../outside/arrived").lines().count(), open.len());

    work(&p, "", "curl -f -H 'Host: other.test' http://docs.test/hello > c").is("landed");
    assert!(p.read("../outside/arrived").starts_with("80 docs.test /hello"));
}

#[test]
fn any_public_host_does_not_include_this_machine_or_its_networks() {
    let Some(p) = project() else { return };
    let shut = [
        "http://inside.test",
        "http://10.0.0.7",
        "https://link.test",
        "http://back.test:5432",
        "http://[::ffff:a00:7]",
        "http://127.0.0.2:5432",
    ];
    let answer = assert_reaches(
        &p,
        "--allow-host '*' --allow-host inside.test",
        &["https://other.test", "http://203.0.113.7"],
        &shut,
    );
    assert_eq!(answer.json["blocked_hosts"][0], "10.0.0.7:80");
    assert_reaches(
        &p,
        "--allow-host inside.test --allow-host 10.0.0.7:80",
        &["http://inside.test"],
        &["https://inside.test"],
    );

    let script = reached(
        &[&["https://other.test", "http://localhost:5432", "http://back.test"][..], &shut[..3]]
            .concat(),
    );
    p.write("reach.sh", &script);
    for backend in ["bubblewrap", "landlock"] {
        if !p.can("Landlock for ports", HAS_PORT_RULES) {
            return;
        }
        for (settings, expected) in [
            ("", ""),
            ("network = true", "https://other.test\n"),
            ("[sandbox]\nhost_ports = [5432]", "http://localhost:5432\n"),
        ] {
            p.configure(&format!("[[gate]]\nname = 'g'\nrun = 'sh reach.sh'\n{settings}"));
            let answer = beside(&p, &format!("treegate --json check --sandbox {backend}")).exits(0);
            assert_eq!(answer.text("/gates/0/output"), expected, "{backend}: {settings}");
        }
    }
}

#[test]
fn a_refusal_explains_itself_and_its_hint_goes_on_with_the_task() {
    let Some(p) = project() else { return };
    define(
        &p,
        "curl -s http://docs.test/hello > told; curl -fs https://other.test/hello > c && grep hello told",
        "",
    );
    beside(&p, "treegate do --allow-host other.test --retries 0 x > $TMP/said 2>&1").exits(3);
    let failed = p.tg(&["show", "last"]);
    assert!(p.kept(&failed, "told").contains("`--allow-host docs.test`"));
    let hint = p.sh("grep -o 'treegate continue.*--allow-host.*' $TMP/said");
    beside(&p, &format!("{hint} --json")).is("landed");
    assert_eq!(p.sh("cat told c"), "hello\nhello");
    // It was for that run alone.
    let again = beside(&p, "treegate --json continue last --retries 0 again").is("worker_failed");
    assert_eq!(again.json["blocked_hosts"], json!(["docs.test", "other.test"]));
}

#[test]
fn a_mirror_or_a_model_that_the_user_has_named_counts_as_given() {
    let Some(mut p) = project() else { return };
    p.write("../home/.npmrc", "registry=https://mirror.test/");
    p.write(".npmrc", "@a:registry=https://docs.test/\n@b:registry=https://inside.test/\n@c:registry=http://localhost:3128/");
    p.set("PIP_INDEX_URL", "http://localhost:5432/simple");
    let shut = ["http://mirror.test", "https://inside.test", "http://localhost:3128"];
    assert_reaches(
        &p,
        "",
        &["https://mirror.test", "https://docs.test", "http://localhost:5432"],
        &shut,
    );

    p.set("MINE_BASE_URL", "http://127.0.0.1:3128/v1");
    p.write("../home/mine.toml", "[providers.x]\nbase_url = 'http://inside.test/v1'\n[env]\nAPI_BASE_URL = 'http://www.docs.test'\n[mcp_servers.x]\nbase_url = 'http://www.docs.test'");
    let open = ["http://127.0.0.1:3128", "http://inside.test", "https://other.test"];
    let script =
        format!("{{\n{}}} > reached", reached(&[&open[..], &["http://www.docs.test"]].concat()));
    define(
        &p,
        &script,
        "pass_env = ['MINE_*']\nsettings = ['~/mine.toml']\nhosts = ['other.test']",
    );
    beside(&p, "treegate --json do x").is("landed");
    assert_eq!(p.sh("cat reached"), open.join("\n"));
}

#[test]
fn it_goes_through_the_users_proxy_whose_login_stays_outside() {
    let Some(mut p) = project() else { return };
    for name in ["https_proxy", "http_proxy"] {
        p.set(name, "http://me:HIDDEN@127.0.0.1:3128");
    }
    p.set("no_proxy", "other.test");
    let open = [
        "https://docs.test",
        "http://docs.test",
        "http://only-the-proxy-knows.test",
        "https://other.test",
    ];
    assert_reaches(&p, "--allow-host '*.test'", &open, &["https://pypi.org", "http://inside.test"]);
    let login = "Basic bWU6SElEREVO";
    assert_eq!(
        p.sh("grep ^3128 $TMP/outside/arrived | cut -d ' ' -f 2-5"),
        format!(
            "CONNECT docs.test:443 {login}\ndocs.test http://docs.test/hello {login}\n\
            only-the-proxy-knows.test http://only-the-proxy-knows.test/hello {login}"
        )
    );
    work(&p, "", "! env | grep HIDDEN").is("unchanged");

    p.env.retain(|(name, _)| !name.ends_with("_proxy"));
    p.write("../home/.mine/settings.json", r#"{"env": {"HTTPS_PROXY": "http://127.0.0.1:3128"}}"#);
    let keys = "state = ['~/.mine']\nlogin = []\nsettings = ['~/.mine/settings.json']\nhosts = ['docs.test']";
    define(&p, "curl -f https://docs.test/hello && ! grep 3128 ~/.mine/settings.json", keys);
    beside(&p, "treegate --json do x").is("unchanged");
    assert!(p.read("../outside/arrived").starts_with("3128 CONNECT docs.test:443"));
}

#[test]
fn many_workers_can_each_serve_the_same_port() {
    let Some(p) = project() else { return };
    p.configure("[sandbox]\nworker_writable = ['$TMP/up']");
    p.write(
        "../work.sh",
        &p.expand(
            "echo $1 > own-$1; python3 -m http.server -b 127.0.0.1 5432 2> /dev/null &
        until curl -fs localhost:5432/own-$1; do sleep 0.1; done; touch $TMP/up/$1
        until [ $(ls $TMP/up | wc -l) = 6 ]; do sleep 0.1; done",
        ),
    );
    beside(&p, "for it in 1 2 3 4 5 6; do treegate run --confine --timeout 2m -- sh $TMP/work.sh $it & done; wait").exits(0);
    assert_eq!((p.sh("cat own-*"), p.read("../outside/arrived")), (p.sh("seq 6"), String::new()));
}

#[test]
fn an_ordinary_user_has_the_proxy_too_with_layers_or_with_bubblewrap_alone() {
    let Some(p) = project() else { return };
    let open = ["https://docs.test", "http://localhost"];
    p.write(
        "../work.sh",
        &format!(
            "{{\nid -u\n{}}} > reached",
            reached(&[&open[..], &["https://other.test"]].concat())
        ),
    );
    for pool in ["", PLAIN] {
        p.configure(&format!("{pool}[sandbox]\nhosts = ['docs.test']\nhost_ports = [80]"));
        let line = "unshare --map-user 1000 --map-group 1000 treegate --json run --confine -- sh $TMP/work.sh";
        beside(&p, line).is("landed");
        assert_eq!(p.sh("cat reached; rm reached"), format!("1000\n{}", open.join("\n")));
    }
}

#[test]
fn git_clones_through_it_and_so_does_setup_on_a_steps_files() {
    let Some(p) = project() else { return };
    p.sh("mkdir -p $TMP/outside/www; git clone -q --bare . $TMP/outside/www/lib; git -C $TMP/outside/www/lib update-server-info; echo true > a");
    p.configure(
        "[worktrees]\nsetup = 'sh a'\n[[gate]]\nname = 'g'\nrun = 'test -e node_modules/lib/lines'",
    );
    let failed = work(&p, "", "echo git clone -q https://docs.test/lib node_modules/lib > a")
        .is("gate_failed");
    assert_eq!(failed.json["blocked_hosts"], json!(["docs.test"]));
    beside(&p, "treegate --json apply last --allow-host docs.test").is("landed");
}

#[test]
fn under_seatbelt_a_worker_has_the_same_hosts_and_the_folders_that_a_mac_needs() {
    let Some(mut p) = project() else { return };
    if !super::seatbelt::use_seatbelt(&mut p) || !p.can("Landlock for ports", HAS_PORT_RULES) {
        return;
    }
    p.configure("[sandbox]\nhosts = ['docs.test']");
    let shut = ["https://other.test", "http://localhost:5432", "--noproxy \\* http://docs.test"];
    assert_reaches(&p, "", &["https://docs.test"], &shut);
    work(&p, "", "mkdir \"$GOCACHE\" \"$TMPPREFIX\"").is("unchanged");
}
