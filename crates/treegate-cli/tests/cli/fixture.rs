//! A scratch repository with a home folder of its own, and a cleared environment.
//!
//! In arguments and scripts, `$REPO` and `$TMP` stand for the checkout and the folder round it,
//! and `git store` is git in the work store.

#![allow(clippy::disallowed_methods)]

#[path = "deadline.rs"]
mod deadline;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

/// The start of a configuration for [`Project::batch`].
pub const HOLD: &str = "[sandbox]\nbackend = 'none'\n[queue]\ndepth = 1\n[[gate]]\nname = 'hold'
run = 'if rm $TMP/hold; then touch $TMP/gate.waiting; while [ -e $TMP/gate.waiting ]; do sleep 0.02; done; fi'\n";

/// A configuration that gives gates plain slots.
pub const PLAIN: &str = "[pool]\nlayered = false\n";

/// True if the program has no overlays, watches or subreaper, so that tests of those do not apply.
pub const PORTABLE: bool = cfg!(any(not(target_os = "linux"), feature = "_portable"));

pub struct Project {
    _deadline: deadline::Deadline,
    _dir: tempfile::TempDir,
    pub tmp: PathBuf,
    pub repo: PathBuf,
    pub env: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Answer {
    pub code: i32,
    pub json: Value,
    pub stderr: String,
}

impl Project {
    /// With the files `a`, `b/x`, `lines` (1 to 50) and a `.gitignore` committed.
    pub fn new() -> Self {
        Self::with("git init -q -b main")
    }

    pub fn with(init: &str) -> Self {
        let project = Self::empty_in(&std::env::temp_dir());
        project.sh(init);
        project.populate()
    }

    pub fn populate(self) -> Self {
        self.sh("echo a > a; mkdir b; echo x > b/x; seq 50 > lines
            printf '%s\\n' .env node_modules target '*.log' > .gitignore; git add -A; git commit -qm first");
        self
    }

    pub fn empty_in(parent: &Path) -> Self {
        let dir = tempfile::tempdir_in(parent).unwrap();
        let tmp = dir.path().canonicalize().unwrap();
        let (repo, home) = (tmp.join("repo"), tmp.join("home"));
        for folder in [&repo, &home] {
            std::fs::create_dir(folder).unwrap();
        }
        std::fs::write(
            home.join(".gitconfig"),
            "[user]\nname = Test\nemail = test@example.com\n[protocol \"file\"]\nallow = always
            [alias]\nstore = !git --git-dir=$(git rev-parse --git-common-dir)/treegate/work.git\n",
        )
        .unwrap();
        let program = Path::new(env!("CARGO_BIN_EXE_treegate")).parent().unwrap();
        let mut env = vec![
            ("HOME".to_owned(), home.display().to_string()),
            (
                "PATH".to_owned(),
                format!("{}:{}", program.display(), std::env::var("PATH").unwrap()),
            ),
            ("GIT_CONFIG_NOSYSTEM".to_owned(), "1".to_owned()),
        ];
        for (name, usual) in
            [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv")]
        {
            let folder = std::env::var_os(name)
                .map_or(std::env::home_dir().unwrap().join(usual), PathBuf::from);
            env.extend(folder.exists().then(|| (name.to_owned(), folder.display().to_string())));
        }
        Self { _deadline: deadline::Deadline::begin(&home), _dir: dir, tmp, repo, env }
    }

    /// Puts the folders in which the tests find mypy, pytest and tsc first on `PATH`.
    pub fn with_cache_tools(mut self) -> Self {
        if let Ok(folders) = std::env::var("TREEGATE_TEST_CACHE_TOOLS") {
            self.env[1].1 = format!("{folders}:{}", self.env[1].1);
        }
        self
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.env.push((name.to_owned(), self.expand(value)));
    }

    /// Commits `text` as `treegate.toml`, and approves it.
    pub fn configure(&self, text: &str) {
        self.write("treegate.toml", &self.expand(text));
        self.sh("git add treegate.toml; git commit -qm config treegate.toml; treegate trust");
    }

    pub fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.repo).env_clear().envs(self.env.iter().cloned());
        command.args(args.iter().map(|arg| self.expand(arg)));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// The trimmed output of a script that must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = self.command("sh", &["-ec", script]).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout).trim_end().to_owned();
        assert!(
            output.status.success(),
            "{script}\n{text}\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        text
    }

    /// The same as a user who is not root. The files are that user's from then on.
    #[track_caller]
    pub fn as_ordinary_user(&self, script: &str) -> String {
        std::fs::write(self.tmp.join("script"), script).unwrap();
        self.sh("if [ $(id -u) != 0 ]; then exec sh -e $TMP/script; fi
            mkdir $TMP/bin; cp \"$(command -v treegate)\" $TMP/bin; chown -R 65534:65534 $TMP/.
            PATH=$TMP/bin:$(dirname \"$(command -v git)\"):/usr/bin:/bin setpriv --reuid 65534 --regid 65534 --clear-groups \\
                env -u CARGO_HOME -u RUSTUP_HOME -u PYENV_ROOT sh -e $TMP/script")
    }

    /// The library on this repository, with the pool that the program uses.
    pub fn workspace(&self) -> treegate::Workspace {
        let builder = treegate::Workspace::builder(&self.repo).trusted(true);
        builder.pool_dir(self.tmp.join("home/.cache/treegate")).open().unwrap()
    }

    pub fn start(&self, args: &[&str]) -> Child {
        self.command("treegate", &[&["--json"], args].concat()).spawn().unwrap()
    }

    pub fn start_run(&self, options: &[&str], worker: &str) -> Child {
        self.start(&[&["run"], options, &["--", "sh", "-ec", worker]].concat())
    }

    pub fn tg(&self, args: &[&str]) -> Answer {
        Answer::of(self.start(args))
    }

    pub fn run(&self, options: &[&str], worker: &str) -> Answer {
        Answer::of(self.start_run(options, worker))
    }

    /// Starts a detached run, and returns its id.
    #[track_caller]
    pub fn detach(&self, options: &[&str], worker: &str) -> String {
        self.run(&[&["--detach"], options].concat(), worker).is("running").text("/run").to_owned()
    }

    /// The ids of the runs that await a decision, newest first.
    pub fn inbox(&self) -> Vec<String> {
        self.tg(&["status"]).column("inbox", "run").split_whitespace().map(Into::into).collect()
    }

    /// Runs a step while the user runs `meanwhile` in the checkout.
    pub fn run_during(&self, options: &[&str], worker: &str, meanwhile: &str) -> Answer {
        let child = self.start_run(options, &format!("{worker}\n{}", pause("worker")));
        self.wait_for("worker.waiting");
        self.sh(meanwhile);
        self.sh("rm $TMP/worker.waiting");
        Answer::of(child)
    }

    #[track_caller]
    pub fn wait_for(&self, name: &str) {
        eventually(name, || self.tmp.join(name).exists());
    }

    /// Starts `workers`, each with its options, so that they queue in order behind a run that is
    /// stuck in the gate called `hold`, and then lets that one go. The configuration must have
    /// [`HOLD`] in it.
    pub fn batch(&self, workers: &[(&[&str], &str)]) -> Vec<Answer> {
        let first = self.start_run(&["--only", "hold"], "echo more >> first; touch $TMP/hold");
        self.wait_for("gate.waiting");
        let mut children = Vec::new();
        for (options, worker) in workers {
            children.push(self.start_run(options, worker));
            self.wait_for_queue(1 + children.len());
        }
        self.sh("rm $TMP/gate.waiting");
        Answer::of(first).is("landed");
        children.into_iter().map(Answer::of).collect()
    }

    /// Waits until so many runs are in the queue.
    #[track_caller]
    pub fn wait_for_queue(&self, length: usize) {
        let queued = |run: &&Value| run["queue_position"].is_number();
        eventually("the queue", || {
            self.tg(&["status"]).json["runs"].as_array().unwrap().iter().filter(queued).count()
                == length
        });
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.repo.join(path)).unwrap()
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.repo.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    pub fn has(&self, path: &str) -> bool {
        self.repo.join(path).symlink_metadata().is_ok()
    }

    /// Every file and folder with its mode and content, the index, the branches and the settings.
    pub fn state(&self) -> String {
        self.sh("find . -path ./.git -prune -o -printf '%p %y %m %l\\n' -type f -exec cksum {} + | sort
            git ls-files -s; git for-each-ref --format='%(refname) %(tree)' refs/heads refs/stash; git config --local -l
            if [ -e lib/.git ]; then cd lib; git ls-files -s; git rev-parse HEAD --symbolic-full-name HEAD; fi")
    }

    /// The content of `path` in the ref of a run that did not land.
    #[track_caller]
    pub fn kept(&self, answer: &Answer, path: &str) -> String {
        self.sh(&format!(
            "git --git-dir '{}' show '{}:{path}'",
            answer.text("/store"),
            answer.text("/ref")
        ))
    }

    /// Whether git is version 2.`minor` or later. If not, the test is skipped and says so.
    pub fn has_git(&self, minor: u32) -> bool {
        self.can(
            &format!("git 2.{minor}"),
            &format!("test $(git version | cut -d. -f2) -ge {minor}"),
        )
    }

    /// Whether `probe` succeeds here. If not, the test is skipped and says so.
    pub fn can(&self, what: &str, probe: &str) -> bool {
        let works = self.command("sh", &["-ec", probe]).output().unwrap().status.success();
        if !works {
            assert!(std::env::var_os("TREEGATE_TEST_NO_SKIP").is_none(), "this test needs {what}");
            let test = std::thread::current().name().unwrap_or_default().to_owned();
            // Straight to the stream, which the test harness does not capture.
            std::io::stderr()
                .write_all(format!("SKIPPED {test}: needs {what}\n").as_bytes())
                .unwrap();
        }
        works
    }

    pub fn has_bubblewrap(&self) -> bool {
        // A start fails if another test removes a container's mount at that moment.
        let start = "bwrap --unshare-pid --unshare-net --ro-bind / / --proc /proc true";
        self.can("bubblewrap", &[start; 3].join(" || "))
    }

    pub fn has_layers(&self) -> bool {
        !PORTABLE && self.can("overlays", "treegate doctor | grep 'layered for'")
    }

    pub fn expand(&self, text: &str) -> String {
        text.replace("$REPO", self.repo.to_str().unwrap())
            .replace("$TMP/", &format!("{}/", self.tmp.display()))
    }
}

impl Answer {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let json = serde_json::from_slice(&output.stdout).unwrap_or(Value::Null);
        Self {
            code: output.status.code().unwrap_or(-1),
            json,
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// Asserts the outcome and the exit code that goes with it.
    #[track_caller]
    pub fn is(self, outcome: &str) -> Self {
        let code = match outcome {
            "error" => 1,
            "worker_failed" => 3,
            "gate_failed" => 4,
            "conflict" => 5,
            "rejected" => 6,
            "interrupted" => 130,
            _ => 0,
        };
        assert_eq!(
            (self.json["outcome"].as_str(), self.code),
            (Some(outcome), code),
            "{:#}\n{}",
            self.json,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{:#}\n{}", self.json, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.text("/error/message").contains(words), "no {words:?} in {:#}", self.json);
        self
    }

    #[track_caller]
    pub fn text(&self, pointer: &str) -> &str {
        self.json
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_else(|| panic!("no {pointer} in {self:#?}"))
    }

    /// `field` of each element of the array `list`, joined by spaces.
    pub fn column(&self, list: &str, field: &str) -> String {
        let items = self.json[list].as_array().unwrap().iter();
        items.map(|item| item[field].as_str().unwrap_or("-")).collect::<Vec<_>>().join(" ")
    }
}

pub fn outcomes(answers: &[Answer]) -> String {
    answers.iter().map(|answer| answer.text("/outcome")).collect::<Vec<_>>().join(" ")
}

/// Shell that makes `$TMP/NAME.waiting`, and waits until the test removes it.
pub fn pause(name: &str) -> String {
    format!("touch $TMP/{name}.waiting; while [ -e $TMP/{name}.waiting ]; do sleep 0.02; done")
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Waits until a process has stopped, as after Ctrl-Z.
#[track_caller]
pub fn wait_for_stop(child: &Child) {
    let state = || std::fs::read_to_string(format!("/proc/{}/stat", child.id())).unwrap();
    eventually("the stop", || state().contains(") T "));
}

pub fn signal(child: &Child, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_child(child), signal).unwrap();
}

/// Whether any process has `mark` in its command line.
pub fn is_running(mark: &str) -> bool {
    let lines = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| std::fs::read(entry.path().join("cmdline")).ok());
    lines.into_iter().any(|line| String::from_utf8_lossy(&line).contains(mark))
}
