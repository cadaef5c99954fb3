//! `run --confine`, against a made-up home folder and listeners that the tests start.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crate::fixture::Project;

const CONFINE: &[&str] = &["--confine"];

fn project() -> Option<Project> {
    // Outside /tmp, which the sandbox replaces whole.
    let p = Project::empty_in(env!("CARGO_TARGET_TMPDIR").as_ref());
    p.sh("git init -q -b main; mkdir ~/.ssh ~/.npm; echo key > ~/.ssh/id; echo rc > ~/.bashrc; echo old > ~/.npm/old");
    Some(p.populate()).filter(Project::has_bubblewrap)
}

#[test]
fn a_worker_can_harm_nothing_outside_its_slot() {
    let Some(p) = project() else { return };
    p.sh("git branch other; git tag v1; echo mine >> a; echo x > .env; git worktree add -q $TMP/side; treegate warm");
    let state = || {
        p.state() + &p.sh("git tag; cat $TMP/side/a; cd ~; find . -name .cache -prune -o -type f -exec cksum {} + | sort")
    };
    let before = state();
    for worker in [
        "rm -rf ~",
        "rm -rf $PWD/../*",
        "echo evil >> ~/.bashrc",
        "cat ~/.ssh/id",
        "cat .env",
        "echo x > $TMP/side/a",
        "echo x > \"$(head -n 1 .git/objects/info/alternates)/../HEAD\"",
        "echo x > \"$(tail -n 1 .git/objects/info/alternates)/../HEAD\"",
        "git config --global core.pager evil",
    ] {
        let answer = p.run(CONFINE, worker).is("worker_failed");
        assert_eq!((&answer.json["confined"], state()), (&true.into(), before.clone()), "{worker}");
    }
    // These succeed, in the worker's own repository and its own layer.
    let worker = "git branch -D other; git tag -d v1; git commit -q --allow-empty -m x; git push . +HEAD:main
        git push $REPO +HEAD:refs/heads/new; git config core.pager evil; git gc -q --prune=now; mkdir -p $npm_config_cache; touch $npm_config_cache/new";
    p.run(CONFINE, worker).is("unchanged");
    assert_eq!(state(), before);
    p.run(CONFINE, "test ! -e $npm_config_cache/new; git rev-parse -q --verify other")
        .is("unchanged");
}

#[test]
fn git_works_inside_and_the_workers_commits_come_along() {
    let Some(p) = project() else { return };
    p.sh("git config --global commit.gpgSign true; git config --global gpg.program false; echo mine >> lines");
    let worker = "test $PWD = $REPO/b -a $TREEGATE_WORKTREE = $REPO; test -z \"$(git status -s)\"; grep -q mine ../lines
        echo stashed > x; git diff | grep -q stashed; git stash -q; git switch -qc fix
        echo more >> ../a; echo kept > x.log; git add -f x.log; git commit -qam 'Mend it'; echo last > y";
    let answer = p.tg(&["-C", "b", "run", "--confine", "--", "sh", "-ec", worker]).is("landed");
    assert_eq!(answer.column("changes", "path"), "a b/x.log b/y");
    let saved = p.sh(&format!(
        "git fsck --no-dangling; git store log -p -m {}; git stash list; git branch",
        answer.text("/ref")
    ));
    assert!(
        saved.contains("Mend it") && saved.contains("+stashed") && saved.ends_with("* main"),
        "{saved}"
    );
}

#[test]
fn a_commit_on_a_branch_of_its_own_is_kept_and_named() {
    let Some(p) = project() else { return };
    let worker = "git worktree add -q $TMPDIR/other -b side/one; git -C $TMPDIR/other commit -q --allow-empty -m aside";
    let answer = p.run(CONFINE, worker).is("unchanged");
    assert!(answer.text("/warnings/0").contains(answer.text("/ref")));
    assert!(p.sh(&format!("git store log --format=%s {}", answer.text("/ref"))).contains("aside"));
}

#[test]
fn it_reaches_none_of_the_hosts_sockets() {
    let Some(p) = project() else { return };
    let tcp = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    let (path, name) =
        (folder.path().join("socket"), format!("treegate-test-{}", std::process::id()));
    let _listeners = [
        UnixListener::bind(&path),
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()),
    ];
    let connect = |kind, to: &str| {
        format!("perl -MIO::Socket::{kind} -e 'IO::Socket::{kind}->new(\"{to}\") or die $!'")
    };
    p.run(CONFINE, &connect("INET", &tcp.local_addr().unwrap().to_string())).is("worker_failed");
    for socket in [path.display().to_string(), format!("\\0{name}")] {
        p.run(&[], &connect("UNIX", &socket)).is("unchanged");
        p.run(CONFINE, &connect("UNIX", &socket)).is("worker_failed");
    }
}

#[test]
fn it_has_the_terminal_and_cannot_type_into_it() {
    let Some(p) = project() else { return };
    if p.can("script", "script --version") {
        p.write("../work.sh", "read line < /dev/tty; echo $line > c; perl -e '$c = \"x\"; ioctl(STDIN, 0x5412, $c) and die; $!{EPERM} or die $!'");
        p.sh("echo typed | script -qec 'treegate run --confine -- sh -e $TMP/work.sh' /dev/null");
        assert_eq!(p.read("c"), "typed\n");
    }
}

#[test]
fn settings_open_single_paths_and_need_approval() {
    let Some(p) = project() else { return };
    let settings =
        "[sandbox]\nconfine = true\nworker_readable = ['~/.ssh']\nworker_writable = ['~/notes']";
    p.write("treegate.toml", settings);
    p.run(&[], "true").is("error").says("worker_readable").says("worker_writable");
    p.configure(settings);
    assert_eq!(
        p.run(&[], "cp ~/.ssh/id ~/notes/; ! touch ~/.ssh/new").is("unchanged").json["confined"],
        true
    );
    p.tg(&["check", "--gate", "cat ~/.ssh/id"]).is("gate_failed");
    p.configure("[sandbox]\nconfine = true\nworker_writable = ['~']");
    p.run(&[], "touch ~/new; ! touch ~/.local/share/treegate/trust/x && ! echo >> ~/.config/treegate/config.toml && ! git config --global a.b c").is("unchanged");
    assert_eq!(
        p.sh("ls ~/new ~/notes/id | wc -l; ls ~/.local/share/treegate/trust | grep -cx x || :"),
        "2\n0"
    );
}

#[test]
fn a_retry_goes_on_in_the_same_slot_and_can_read_the_log() {
    let Some(p) = project() else { return };
    let worker = r#"if [ -z "$TREEGATE_FEEDBACK" ]; then echo bad > c; rm a; git switch -qc mine; else
        test ! -e a; git branch --show-current | grep mine; grep bad "$(sed -n 's/All of its output is in //p' $TREEGATE_FEEDBACK)"; echo good > c; fi"#;
    let answer =
        p.run(&["--confine", "--retries", "1", "--gate", "! grep -s bad c"], worker).is("landed");
    assert_eq!(answer.column("changes", "path"), "a c");
}

#[test]
fn a_pipeline_step_can_be_confined_and_it_never_falls_back() {
    let Some(mut p) = project() else { return };
    p.write("../plan.toml", "[[step]]\nid = 'shut'\nconfine = true\nrun = '! touch ~/shut'\n[[step]]\nid = 'open'\nrun = 'touch ~/open'");
    p.sh("treegate pipeline ../plan.toml; test -e ~/open -a ! -e ~/shut");
    let closure = p.workspace().execute_step(&treegate::Step::new("x").confine(true), |_| panic!());
    assert_eq!(closure.unwrap_err().kind(), "usage");

    p.sh("mkdir $TMP/bin; ln -s /bin/false $TMP/bin/bwrap");
    p.set("PATH", &format!("$TMP/bin:{}", p.env[1].1));
    p.run(CONFINE, "touch ~/ran").is("error").says("cannot be confined");
    assert!(!p.has("../home/ran"));
}
