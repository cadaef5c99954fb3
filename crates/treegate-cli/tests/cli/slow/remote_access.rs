//! Trust, TLS and tokens, with nginx before the cluster; and BuildGrid as its store and cache.

use crate::fixture::{Answer, Project, eventually};
use crate::slow::cluster::{
    COUNT_AND_WAIT, Relay, Server, can_run_cluster, endpoint, free_port, remote_gate, runs,
};

const TOKEN: &str = "made-up-token-5731";

/// `server` is the inside of its one `server` block, after the address that it listens on.
fn nginx(p: &Project, server: &str) -> Server {
    let port = free_port();
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path $TMP/nginx;"))
        .concat();
    let text = format!(
        "daemon off; master_process off; user root; pid $TMP/nginx.pid; events {{}}
        http {{ access_log off; client_max_body_size 0; {folders} server {{ listen 127.0.0.1:{port} http2 {server} }} }}"
    );
    p.write("../nginx.conf", &p.expand(&text));
    Server::start(p, port, &["nginx", "-e", "stderr", "-c", "$TMP/nginx.conf"])
}

#[test]
fn a_repositorys_cluster_is_not_called_before_it_is_approved() {
    let p = Project::new();
    let Some(server) = Server::cluster(&p, &[]) else { return };
    let relay = Relay::to(server.port);
    p.write("treegate.toml", &remote_gate(relay.port, "true"));
    p.run(&[], "touch c").is("error").says("treegate trust");
    p.tg(&["doctor"]);
    assert_eq!(relay.take_sent(), 0);
    assert!(p.sh("treegate trust 2>&1").contains("remote.endpoint"));
    assert!(p.sh("treegate doctor").contains("runs actions"));
    p.run(&[], "touch c").is("landed");
    for more in ["send = ['.env']", "pass_env = ['HOME']"] {
        p.write("treegate.toml", &(remote_gate(relay.port, "true") + more));
        p.tg(&["check"]).is("error").says("treegate trust");
    }
    let local = "[[gate]]\nname = 'here'\nrun = 'true'\npass_env = ['HOME']\n";
    p.configure(&format!("{local}{}", remote_gate(relay.port, "true")));
    p.write("treegate.toml", &(p.read("treegate.toml") + "needs = ['here']"));
    p.tg(&["check"]).is("error").says("treegate trust");
}

#[test]
fn the_users_own_cluster_needs_no_approval() {
    let p = Project::new();
    let Some(server) = Server::cluster(&p, &[]) else { return };
    p.write("treegate.toml", "[[gate]]\nname = 'g'\nrun = 'true'\nremote = true");
    p.tg(&["check"]).exits(2).says("none is named");
    p.tg(&["doctor"]).exits(1);
    p.write("../home/.config/treegate/config.toml", &endpoint(server.port));
    assert_eq!(p.tg(&["check"]).exits(0).text("/sandbox"), "remote");
}

#[test]
fn wrong_settings_are_refused_with_their_line() {
    let p = Project::new();
    let cases = [
        ("endpoint = 'build.example.com'", "grpcs://HOST:PORT"),
        ("endpoint = 'grpcs://me:secret@localhost'", "token_env"),
        ("endpoint = 'grpc://localhost/main'", "`instance`"),
        ("endpoint = 'grpc://localhost'\nca_cert = 'ca.pem'", "grpcs://"),
        ("endpoint = 'grpcs://localhost'\nclient_cert = 'me.pem'", "go together"),
        ("endpoint = 'grpcs://localhost'\ntoken_env = 'abc-123'", "not the token"),
    ];
    for (table, words) in cases {
        p.write("treegate.toml", &format!("[remote]\n{table}"));
        p.tg(&["check"]).exits(2).says(words).says("line");
    }
}

#[test]
fn certificates_and_a_token_open_the_cluster_and_the_token_goes_nowhere_else() {
    let mut p = Project::new();
    if !p.can("nginx and openssl", "nginx -v; openssl version") {
        return;
    }
    let Some(server) = Server::cluster(&p, &[]) else { return };
    p.sh("cd $TMP/home; new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        for name in ca other; do $new -subj /CN=$name -keyout $name.key -out $name.pem; done
        for name in server me; do $new -subj /CN=$name -keyout $name.key -out $name.pem -CA ca.pem -CAkey ca.key \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1; done");
    let front = nginx(&p, &format!(
        "ssl; ssl_certificate $TMP/home/server.pem; ssl_certificate_key $TMP/home/server.key;
        ssl_client_certificate $TMP/home/ca.pem; ssl_verify_client on;
        location / {{
            set $given $http_authorization$http_x_key;
            if ($given !~ '^(Bearer |key:){TOKEN}$') {{
                add_header grpc-status 16; add_header grpc-message 'no $http_authorization'; return 204;
            }}
            grpc_pass 127.0.0.1:{};
        }}", server.port));
    let configure = |p: &Project, keys: &str| {
        p.configure(&format!(
            "[worktrees]\nsetup = 'env'\n[[gate]]\nname = 'g'\nrun = 'env'\nremote = true
[[gate]]\nname = 'here'\nrun = 'env; ! grep PRIVATE ~/me.key $TMP/home/me.key'
[remote]\nendpoint = 'grpcs://127.0.0.1:{}'\ntoken_env = 'KEY'\n{keys}",
            front.port
        ));
    };
    let (ca, me) =
        ("ca_cert = '~/ca.pem'\n", "client_cert = '~/me.pem'\nclient_key = '~/me.key'\n");
    configure(&p, &[ca, me].concat());
    p.tg(&["check"]).is("error").says("KEY is not set");
    p.set("KEY", "made-up-token-wrong");
    p.tg(&["check"]).is("error").says("does not let you in").says("[token]");
    p.set("KEY", TOKEN);
    for options in [&[][..], &["--confine"], &["--no-fence"], &["--local"]] {
        let answer = p.run(&[options, &["-v"]].concat(), "env >> c").is("landed");
        assert!(answer.stderr.contains("git config") && !answer.stderr.contains("Headers"));
        assert!(!answer.stderr.contains(TOKEN));
    }
    p.sh("grep -q HOME c; ! grep -r made-up-token $REPO $TMP/store/cas ~/.cache");
    configure(&p, &format!("ca_cert = '~/other.pem'\n{me}"));
    p.tg(&["check"]).is("error").says("certificate");
    configure(&p, ca);
    p.tg(&["check"]).is("error").says("client_cert");
    configure(&p, &format!("{ca}{me}token_header = 'x-key'"));
    p.set("KEY", &format!("key:{TOKEN}"));
    p.tg(&["check"]).exits(0);
}

#[test]
fn a_cluster_behind_a_proxy_may_restart_during_a_gate() {
    let p = Project::new();
    if !p.can("nginx", "nginx -v") {
        return;
    }
    let Some(server) = Server::cluster(&p, &[]) else { return };
    let port = server.port;
    let front = nginx(&p, &format!("; location / {{ grpc_pass 127.0.0.1:{port}; }}"));
    p.configure(&remote_gate(front.port, COUNT_AND_WAIT));
    p.sh("touch $TMP/shared/hold");
    let child = p.start_run(&[], "touch c");
    eventually("the gate", || runs(&p) == 1);
    drop(server);
    let log = format!("../server-{}.log", front.port);
    eventually("a call that the proxy cannot pass on", || p.read(&log).contains("refused"));
    p.sh("rm $TMP/shared/hold");
    let _server = Server::cluster_at(&p, port, 2, &[]);
    Answer::of(child).is("landed");
}

/// BuildGrid comes with no worker. So BuildBox executes, and every other call goes to BuildGrid.
#[test]
fn buildgrid_stores_the_files_and_remembers_a_pass() {
    let p = Project::new();
    if !(p.can("BuildGrid and nginx", "command -v bgd; nginx -v") && can_run_cluster(&p)) {
        return;
    }
    let port = free_port();
    p.write("../grid.yml", &p.expand(&format!(
        "server: [!channel {{address: '127.0.0.1:{port}', insecure-mode: true}}]
authorization: {{method: none}}
monitoring: {{enabled: false}}
thread-pool-size: 20
storages: [!disk-storage &store {{path: $TMP/grid}}]
caches: [!lru-action-cache &cache {{storage: *store, max-cached-refs: 99}}]
instances:
  - name: main
    services: [!action-cache {{cache: *cache}}, !cas {{storage: *store}}, !bytestream {{storage: *store}}]")));
    let _grid = Server::start(&p, port, &["bgd", "server", "start", "$TMP/grid.yml"]);
    let [files, cache] = ["cas", "ac"].map(|it| format!("--{it}-remote=http://127.0.0.1:{port}"));
    let options =
        [&files, &cache, "--cas-instance=main", "--ac-instance=main", "--proxy-instance=main"];
    let server = Server::cluster_at(&p, free_port(), 2, &options);
    let front = nginx(
        &p,
        &format!(
            "; location ~ (Execution|Capabilities|Operations)/ {{ grpc_pass 127.0.0.1:{}; }}
        location / {{ grpc_pass 127.0.0.1:{port}; }}",
            server.port
        ),
    );
    p.sh("for n in $(seq 30); do head -c 200000 /dev/urandom > b/$n; done; head -c 9000000 /dev/urandom > b/large
        git add -A; git commit -qm files");
    let gate = remote_gate(front.port, &format!("{COUNT_AND_WAIT}; seq 700000; cat b/* | cksum"));
    p.configure(&(gate.replace("[[gate]]", "instance = 'main'\n[[gate]]") + "cache = true"));
    p.sh("git clone -q . $TMP/clone; cd $TMP/clone; treegate trust");
    for (folder, status) in [("$REPO", "passed"), ("$TMP/clone", "cached")] {
        let answer = p.tg(&["-C", folder, "check"]).exits(0);
        assert_eq!((answer.text("/gates/0/status"), runs(&p)), (status, 1));
        p.sh(&format!(
            "{{ seq 700000; cat b/* | cksum; }} | cmp - {}",
            answer.text("/gates/0/log")
        ));
    }
    p.sh("find $TMP/grid -size 9000000c | grep .");
}
