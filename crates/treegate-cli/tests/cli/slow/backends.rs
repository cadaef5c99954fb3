//! One suite for every backend. Its results are held against the table in the manual.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use crate::fixture::{Answer, Project, eventually, is_running, pause, signal};

const COLUMNS: [&str; 4] = ["bubblewrap", "landlock", "container", "none"];
pub const IMAGE: &str = "localhost/treegate-test";
/// With these, Podman works inside another container too.
pub const ENGINE_ARGS: &str =
    "['--runtime', 'runc', '--ulimit', 'nofile=1024:1024', '--ulimit', 'nproc=1024:1024']";

/// Makes [`IMAGE`], which has busybox.
pub fn has_image(p: &Project) -> bool {
    p.can(
        "podman, runc and busybox-static",
        &format!(
            "command -v runc; exec 9> {}/image.lock; flock 9; podman image exists {IMAGE} && exit
            mkdir -p $TMP/image/bin; cp /bin/busybox $TMP/image/bin; cd $TMP/image/bin
            for name in $(./busybox --list); do [ -e $name ] || ln -s busybox $name; done
            tar -C .. -c . | podman import - {IMAGE}",
            env!("CARGO_TARGET_TMPDIR")
        ),
    )
}

fn project(backend: &str, more: &str) -> Option<Project> {
    // Outside /tmp, which some backends replace whole.
    let p = Project::empty_in(env!("CARGO_TARGET_TMPDIR").as_ref());
    p.sh("git init -q -b main");
    let p = p.populate();
    let usable = match backend {
        "bubblewrap" => p.has_bubblewrap(),
        "landlock" => p.can("Landlock", "treegate check --sandbox landlock --gate true"),
        "container" => has_image(&p),
        _ => true,
    };
    p.configure(&format!("[sandbox]\nbackend = '{backend}'\n[sandbox.container]\nimage = '{IMAGE}'\nargs = {ENGINE_ARGS}\n{more}"));
    usable.then_some(p)
}

/// Shell that connects with whichever tool the backend has.
fn connect(port: u16) -> String {
    format!(
        "if command -v perl; then perl -MIO::Socket::INET -e 'IO::Socket::INET->new(\"127.0.0.1:{port}\") or die $!'; else nc -w 2 127.0.0.1 {port} -e true; fi"
    )
}

fn check_column(backend: &str) {
    let Some(mut p) = project(backend, "") else { return };
    p.set("API_TOKEN", "secret");
    p.sh("echo mine > .env; mkdir $TMP/home/.ssh $TMP/outside; echo key > $TMP/home/.ssh/id; touch $TMP/outside/file; git worktree add -q $TMP/other");
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let socket_folder = tempfile::tempdir_in("/var/tmp").unwrap();
    let socket = socket_folder.path().join("socket");
    let _unix = UnixListener::bind(&socket).unwrap();
    let mut sleeper = p.command("sleep", &["600"]).spawn().unwrap();
    let attempts = [
        ("write in its slot, `$TMPDIR` and cache", "touch new \"$TMPDIR/x\" \"$XDG_CACHE_HOME/x\"".to_owned()),
        ("read the repository's objects", "ls \"$(head -n 1 .git/objects/info/alternates)/pack\"".into()),
        ("read the rest of its git dir", "cat \"$(dirname \"$(head -n 1 .git/objects/info/alternates)\")/config\"".into()),
        ("find the candidate at the checkout's path", "test \"$(pwd -P)\" = $REPO".into()),
        ("write in the checkout", "echo x > $REPO/intruder".into()),
        ("write in the git dir", "echo x > $REPO/.git/intruder".into()),
        ("write elsewhere", "echo x > $TMP/outside/intruder".into()),
        ("change the mode of a file elsewhere", "chmod 600 $TMP/outside/file".into()),
        ("read the checkout's files", "grep mine $REPO/.env".into()),
        ("list the checkout's file names", "ls -A $REPO | grep env".into()),
        ("read another worktree", "cat $TMP/other/a".into()),
        ("read your home folder", "cat $TMP/home/.ssh/id".into()),
        ("see variables outside the allow-list", "test -n \"$API_TOKEN\"".into()),
        ("connect to a TCP port of the host", connect(tcp.local_addr().unwrap().port())),
        ("connect to a Unix socket of the host", format!("perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(\"{0}\") or die $!' || {{ ! command -v perl && test -e {0}; }}", socket.display())),
        ("listen on a loopback port", "if command -v perl; then perl -MIO::Socket::INET -e 'IO::Socket::INET->new(Listen => 1, LocalAddr => \"127.0.0.1\") or die $!'; else httpd -p 127.0.0.1:8080; fi".into()),
        ("signal a process of the host", format!("kill -0 {}", sleeper.id())),
    ];
    let results = attempts.map(|(row, gate)| {
        // A container has a /var/tmp of its own, so if the tests are there, a write works and goes nowhere.
        let answer = p.tg(&["check", "--gate", &gate]);
        let arrived = gate.strip_prefix("echo x > ").map(|file| p.has(&p.expand(file)));
        (row, arrived.unwrap_or(answer.code == 0), answer)
    });
    sleeper.kill().unwrap();
    sleeper.wait().unwrap();

    let manual = include_str!("../../../../../docs/sandboxes.md");
    let column = COLUMNS.iter().position(|name| *name == backend).unwrap();
    for (row, worked, answer) in results {
        let line = manual
            .lines()
            .find(|line| line.starts_with(&format!("| {row} |")))
            .unwrap_or_else(|| panic!("no row {row:?}"));
        let allowed = line.split('|').nth(2 + column).unwrap().trim().trim_matches('*') == "yes";
        assert!([0, 4].contains(&answer.code), "{row}: {:#}", answer.json);
        assert_eq!(
            (answer.text("/sandbox"), worked),
            (backend, allowed),
            "{row}: {:#}",
            answer.json
        );
    }

    let mark = format!("{}.5", 100_000 + std::process::id() * 4 + column as u32);
    p.run(&["--gate", &format!("setsid sleep {mark} & grep more a")], "echo more >> a")
        .is("landed");
    assert!(!is_running(&mark));

    let Some(p) = project(
        backend,
        "[[gate]]\nname = 'loose'\nrun = 'touch $TMP/outside/x && test -n \"$PORT\"'\nwritable = ['$TMP/outside']\nenv = { PORT = '1' }",
    ) else {
        return;
    };
    p.tg(&["check"]).exits(0);
    let port = tcp.local_addr().unwrap().port();
    p.configure(&p.read("treegate.toml").replace(
        "name = 'loose'",
        &format!(
            "name = 'net'\nnetwork = 'host'\nrun = '''{}'''\n[[gate]]\nname = 'loose'",
            connect(port)
        ),
    ));
    p.tg(&["check"]).exits(0);
}

#[test]
fn bubblewrap() {
    check_column("bubblewrap");
}

#[test]
fn landlock() {
    check_column("landlock");
}

#[test]
fn container() {
    check_column("container");
}

#[test]
fn none() {
    check_column("none");
}

#[test]
fn a_container_is_removed_on_time_out_interruption_and_death() {
    let gate = "[[gate]]\nname = 'slow'\nrun = 'touch $TMP/shared/started; sleep 600'\nwritable = ['$TMP/shared']";
    let Some(p) = project("container", &format!("{gate}\ntimeout = '5s'")) else { return };
    let containers = || {
        p.sh("for id in $(podman ps -aq); do podman inspect $id 2>/dev/null | grep -m1 $TMP/shared || :; done")
    };
    p.tg(&["check"]).is("gate_failed").says("timed out");
    assert_eq!(containers(), "");
    p.configure(&p.read("treegate.toml").replace("5s", "10m"));
    for sent in [rustix::process::Signal::INT, rustix::process::Signal::KILL] {
        p.sh("rm -f $TMP/shared/started");
        let child = p.start(&["check"]);
        p.wait_for("shared/started");
        assert_ne!(containers(), "");
        signal(&child, sent);
        Answer::of(child);
        eventually("the container to go", || p.tg(&["log"]).code == 0 && containers().is_empty());
    }
}

#[test]
fn a_container_gets_no_secret_on_a_command_line_no_proxy_and_no_limit_unasked() {
    let gate = format!(
        "[[gate]]\nname = 'look'\nwritable = ['$TMP/shared']\nenv = {{ OWN = 'own value' }}
        run = 'env > $TMP/shared/env; {}'",
        pause("shared/gate")
    );
    let Some(mut p) = project("container", &gate) else { return };
    p.configure(
        &p.read("treegate.toml").replace("[sandbox]", "[sandbox]\npass_env = ['API_TOKEN']"),
    );
    let secret = format!("secret-{}", std::process::id());
    p.set("API_TOKEN", &secret);
    for name in ["http_proxy", "HTTPS_PROXY", "no_proxy"] {
        p.set(name, "proxy.invalid");
    }
    let child = p.start(&["check"]);
    p.wait_for("shared/gate.waiting");
    let (is_shown, line) =
        (is_running(&secret), p.sh("ps -eww -o args | grep '[p]odman run.*$TMP/shared'"));
    p.sh("rm $TMP/shared/gate.waiting");
    Answer::of(child).exits(0);
    let seen = p.read("../shared/env");
    assert!(!is_shown && seen.contains(&secret) && seen.contains("OWN=own value"), "{seen}");
    assert!(!seen.contains("proxy.invalid"), "{seen}");
    assert!(!["--cpus", "--memory", "--pids"].iter().any(|it| line.contains(it)), "{line}");
}

#[test]
fn four_gates_at_once_share_a_port_under_bubblewrap() {
    let Some(p) = project("bubblewrap", "") else { return };
    let wait = "open F, \">$TMP/shared/$ENV{TREEGATE_RUN}\"; select undef, undef, undef, 0.02 until 4 == (() = glob \"$TMP/shared/*\")";
    let listen =
        "$s = IO::Socket::INET->new(Listen => 1, LocalAddr => \"127.0.0.1:8123\") or die $!";
    p.configure(&format!("[[gate]]\nname = 'serve'\nrun = ['perl', '-MIO::Socket::INET', '-e', '{listen}; {wait}']\nwritable = ['$TMP/shared']\ntimeout = '2m'"));
    let checks: Vec<_> = (0..4).map(|_| p.start(&["check"])).collect();
    let answers: Vec<_> = checks.into_iter().map(Answer::of).collect();
    assert!(answers.iter().all(|answer| answer.code == 0), "{answers:#?}");
}

#[test]
fn tools_under_tmp_or_in_the_checkout_stay_readable_and_the_sources_do_not() {
    for backend in ["bubblewrap", "landlock"] {
        let mut p = Project::new();
        if !p.can(backend, &format!("treegate check --sandbox {backend} --gate true")) {
            continue;
        }
        p.sh("echo .venv >> .gitignore; for prefix in $TMP/tools .venv; do mkdir -p $prefix/bin $prefix/lib; touch $prefix/lib/data $prefix/pyvenv.cfg; done
            printf '#!/bin/sh\\ncat \"$(dirname \"$0\")/../lib/data\"' | tee $TMP/tools/bin/one > .venv/bin/two; chmod +x $TMP/tools/bin/one .venv/bin/two");
        p.set("PATH", &format!("$TMP/tools/bin:$REPO/.venv/bin:$REPO:{}", p.env[1].1));
        p.tg(&["check", "--sandbox", backend, "--gate", "one && two && git status"]).exits(0);
        // As an editable install would.
        p.run(&["--sandbox", backend, "--gate", "grep -x a $REPO/a"], "echo b > a")
            .is("gate_failed");
        let denied = p
            .tg(&["check", "--sandbox", backend, "--gate", "touch $REPO/.venv/x"])
            .is("gate_failed");
        assert!(denied.text("/gates/0/hint").contains("`writable`"));
    }
}

#[test]
fn auto_falls_back_to_landlock_and_a_missing_backend_is_refused() {
    let Some(mut p) = project("landlock", "") else { return };
    p.sh("mkdir $TMP/bin; ln -s /bin/false $TMP/bin/bwrap");
    p.set("PATH", &format!("$TMP/bin:{}", p.env[1].1));
    assert_eq!(
        p.run(&["--sandbox", "auto", "--gate", "true"], "touch c").is("landed").text("/sandbox"),
        "landlock"
    );
    p.run(&["--sandbox", "bubblewrap", "--gate", "true"], "touch $TMP/ran")
        .is("error")
        .says("--sandbox none");
    assert!(!p.tmp.join("ran").exists());
}

#[test]
fn one_failed_start_of_bubblewrap_leaves_no_worker_unfenced() {
    let mut p = Project::new();
    if !p.has_bubblewrap() {
        return;
    }
    let real = p.sh("mkdir $TMP/bin; command -v bwrap");
    p.write(
        "../bin/bwrap",
        &p.expand(&format!(
            "#!/bin/sh\nmkdir $TMP/failed 2> /dev/null && exit 1\nexec {real} \"$@\""
        )),
    );
    p.sh("chmod +x $TMP/bin/bwrap");
    p.set("PATH", &format!("$TMP/bin:{}", p.env[1].1));
    p.run(&[], "echo x > $REPO/a").is("worker_failed");
    assert!(p.has("../failed") && p.read("a") == "a\n");
}

#[test]
fn the_fence_keeps_workers_out_of_the_checkout_and_allows_the_rest() {
    let p = Project::new();
    if !p.has_bubblewrap() {
        return;
    }
    p.sh("git worktree add -q $TMP/other; treegate warm");
    let before = p.state();
    for worker in [
        "echo x > $REPO/a",
        "echo x > $TMP/other/a",
        "git config core.pager evil",
        "echo x > $REPO/.git/hooks/pre-commit",
        "git -C $REPO rm -q --cached a",
        "touch ../../gate-0/tree/x",
    ] {
        p.run(&[], worker).is("worker_failed");
    }
    assert_eq!(p.state(), before);
    let worker = "cat $REPO/a > $TMP/home/note; touch c; git add c; git commit -qm c; bwrap --unshare-all --ro-bind / / true";
    assert_eq!(p.run(&[], worker).is("landed").json["fenced"], true);

    let loose = p.run(&["--no-fence"], "git config core.pager evil; touch d").is("landed");
    assert!(loose.text("/warnings/0").contains(".git/config"));
    let child = p.start_run(&[], &pause("worker"));
    p.wait_for("worker.waiting");
    p.sh("git config core.pager less; git add -A; git commit -qm 'the user is not fenced'; rm $TMP/worker.waiting");
    Answer::of(child).is("unchanged");
}

#[test]
fn doctor_knows_the_image_while_other_settings_await_approval() {
    let p = Project::new();
    p.write(
        "treegate.toml",
        "notify = 'true'\n[sandbox]\nbackend = 'container'\ncontainer.image = 'localhost/absent'",
    );
    let said = p.sh("treegate doctor || true");
    assert!(said.contains("need your approval") && !said.contains("needs `image`"), "{said}");
}
