//! A backend is used only after it has stopped a probe. Here the real bubblewrap is made to leak.

use serde_json::json;

use crate::fixture::Project;

/// Puts a `bwrap` first on `PATH` that counts its starts, and changes its arguments by the `case` arms `edit`.
fn with_bubblewrap(edit: &str) -> Option<Project> {
    // Outside /tmp, which bubblewrap hides whatever it is told.
    let mut p = Project::empty_in("/var/tmp".as_ref());
    p.sh("git init -q -b main");
    p.has_bubblewrap().then_some(())?;
    let real = p.sh("command -v bwrap");
    p.write("../bin/bwrap", &p.expand(&format!("#!/bin/sh\necho >> $TMP/starts
        for word; do shift; case $word in {edit} esac; set -- \"$@\" \"$word\"; done; exec {real} \"$@\"")));
    p.set("PATH", &p.sh("chmod +x $TMP/bin/bwrap; echo $TMP/bin:$PATH"));
    Some(p.populate())
}

#[test]
fn a_backend_that_leaks_in_any_one_way_is_not_used() {
    let leaks = [
        ("--ro-bind-try) word=--bind;;", "write", "write outside"),
        ("*/hidden) word=/tmp/elsewhere;;", "read", "read a hidden file"),
        (
            "--unshare-uts) set -- \"$@\" --ro-bind /var/tmp /var/tmp;;",
            "read",
            "read a hidden file",
        ),
        ("--unshare-net) continue;;", "connect", "connect to this machine"),
    ];
    for (edit, row, words) in leaks {
        let Some(p) = with_bubblewrap(edit) else { return };
        for options in [&["--sandbox", "bubblewrap", "--gate", "true"][..], &["--confine"]] {
            p.run(options, "touch c $TMP/ran").is("error").says("failed its probe").says(words);
        }
        assert!(!p.has("../ran"));
        assert_ne!(p.tg(&["check", "--gate", "true"]).json["sandbox"], "bubblewrap");
        let probe = p.tg(&["doctor"]).json["probes"][0].take();
        let leaking = ["write", "read", "connect"].into_iter().filter(|it| probe[it] == "leaks");
        assert_eq!(leaking.collect::<Vec<_>>(), [row], "{probe}");
        assert!(p.sh("treegate doctor || true").contains("leaks"));
    }
}

#[test]
fn a_backend_that_runs_nothing_or_cannot_be_tried_has_not_passed() {
    for (edit, words) in [
        ("sh) exit 0;;", "did not run"),
        ("--new-session) word=--unshare-net;;", "could not be shown"),
    ] {
        let Some(p) = with_bubblewrap(edit) else { return };
        p.tg(&["check", "--sandbox", "bubblewrap", "--gate", "false"]).is("error").says(words);
    }
}

#[test]
fn a_pass_is_remembered_until_the_program_changes() {
    let Some(p) = with_bubblewrap("") else { return };
    let starts = || {
        p.sh(": > $TMP/starts");
        assert_eq!(p.tg(&["check", "--gate", "true"]).exits(0).text("/sandbox"), "bubblewrap");
        p.read("../starts").len()
    };
    let (first, second) = (starts(), starts());
    assert!(first >= second + 3, "{first} and {second}");
    let all = json!({"backend": "bubblewrap", "write": "blocked", "read": "blocked", "connect": "blocked", "proxy": "blocked", "fence": "blocked"});
    assert_eq!(p.tg(&["doctor"]).json["probes"][0], all);
    p.sh("sed -i 's/case $word in/& --unshare-net) continue;;/' $TMP/bin/bwrap");
    p.tg(&["check", "--sandbox", "bubblewrap", "--gate", "true"])
        .is("error")
        .says("failed its probe");
}

#[test]
#[cfg(target_os = "linux")]
fn a_seatbelt_that_confines_nothing_is_not_used() {
    let mut p = Project::new();
    p.write(
        "../bin/sandbox-exec",
        "#!/bin/sh\nwhile [ \"$1\" != -- ]; do shift; done; shift; exec \"$@\"",
    );
    p.set("PATH", &p.sh("chmod +x $TMP/bin/sandbox-exec; echo $TMP/bin:$PATH"));
    let answer = p.tg(&["check", "--sandbox", "seatbelt", "--gate", "true"]).is("error");
    answer.says("write outside").says("read a hidden").says("connect").says("behind the fence");
}

#[test]
fn where_apparmor_stops_bubblewrap_each_command_names_the_cause_and_the_cure() {
    let refusal =
        "*) echo 'bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted' >&2; exit 1;;";
    let Some(p) = with_bubblewrap(refusal) else { return };
    crate::agents::define(&p, "echo x >> a", "");
    let doctor = p.tg(&["doctor"]).column("checks", "detail");
    let run = p.run(&[], "echo y >> a").is("landed");
    let agent = p.tg(&["do", "x"]).is("landed");
    let refused = p.run(&["--confine"], "true").is("error");
    assert!(
        run.stderr.contains("the worker is not fenced")
            && agent.stderr.contains("the agent is not confined")
    );
    for text in [&doctor, &run.stderr, &agent.stderr, refused.text("/error/message")] {
        assert!(text.contains("AppArmor") && text.contains("sudo apparmor_parser -r"), "{text}");
    }
}
