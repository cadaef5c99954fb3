//! A window of tmux with a shell in it, for tests that look at a whole screen.

use std::time::{Duration, Instant};

use crate::fixture::Project;

/// Dropping it is like closing the window.
pub struct Window<'a> {
    p: &'a Project,
}

impl<'a> Window<'a> {
    /// It is 80 by 24. If there is no tmux, the test is skipped and says so.
    pub fn open(p: &'a Project) -> Option<Self> {
        let window = p.can("tmux", "tmux -V").then_some(Self { p })?;
        window.tmux(&[
            "new-session",
            "-d",
            "-x",
            "80",
            "-y",
            "24",
            "env",
            "PS1=ready> ",
            "bash",
            "--norc",
        ]);
        window.tmux(&["set", "status", "off", ";", "resize-window", "-x", "80", "-y", "24"]);
        window.expect("ready>");
        Some(window)
    }

    /// The same, with `treegate ui` in it.
    pub fn ui(p: &'a Project) -> Option<Self> {
        Self::open(p).inspect(|it| _ = it.enter("treegate ui").expect("? keys"))
    }

    #[track_caller]
    pub fn tmux(&self, words: &[&str]) -> String {
        let words = [&["-u", "-f", "/dev/null", "-S", "$TMP/tmux"], words].concat();
        let output = self.p.command("tmux", &words).env("LANG", "C.UTF-8").output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The keys have tmux's names, with spaces between them.
    pub fn press(&self, keys: &str) -> &Self {
        for key in keys.split(' ') {
            // Escape and a key that follows at once would be read as that key with Alt.
            let key = if key == "Escape" { "\x1b[27u" } else { key };
            self.tmux(&["send-keys", key]);
        }
        self
    }

    /// Types a line.
    pub fn enter(&self, text: &str) -> &Self {
        self.tmux(&["send-keys", "-l", "--", text]);
        self.press("Enter")
    }

    pub fn paste(&self, text: &str) -> &Self {
        self.tmux(&["set-buffer", "--", text, ";", "paste-buffer", "-p"]);
        self
    }

    /// Uses a `button` of the mouse, by xterm's number, where `text` first appears.
    #[track_caller]
    pub fn point(&self, button: u8, text: &str) -> &Self {
        let screen = self.expect(text).screen();
        let found =
            |(row, line): (usize, &str)| Some((row, line.split_once(text)?.0.chars().count()));
        let (row, column) = screen.lines().enumerate().find_map(found).unwrap();
        self.tmux(&["send-keys", "-l", &format!("\x1b[<{button};{};{}M", column + 1, row + 1)]);
        self
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    /// The screen with the escape sequences that give its styles.
    pub fn styled(&self) -> String {
        self.tmux(&["capture-pane", "-p", "-e"])
    }

    #[track_caller]
    pub fn until(&self, what: &str, holds: impl Fn(&Self) -> bool) -> &Self {
        let started = Instant::now();
        while !holds(self) {
            assert!(
                started.elapsed() < Duration::from_secs(60),
                "no {what:?} in\n{}",
                self.screen()
            );
            std::thread::sleep(Duration::from_millis(30));
        }
        self
    }

    /// Waits for a line that has the parts of `pattern` in order. They are separated by `*`.
    #[track_caller]
    pub fn expect(&self, pattern: &str) -> &Self {
        let matches = |line: &str| {
            pattern.split('*').try_fold(line, |rest, part| Some(rest.split_once(part)?.1)).is_some()
        };
        self.until(pattern, |it| it.screen().lines().any(matches))
    }

    /// Waits until the screen is as in the snapshot called `name`, apart from ids and times.
    /// `INSTA_UPDATE=always cargo test` writes the snapshots in `screens/` again.
    #[track_caller]
    pub fn looks_like(&self, name: &str) -> &Self {
        let file = format!("{}/tests/cli/slow/screens/{name}.snap", env!("CARGO_MANIFEST_DIR"));
        let stored = std::fs::read_to_string(file).unwrap_or_default();
        let stored = stored.splitn(3, "---\n").nth(2).unwrap_or_default().trim_end();
        let is_writing =
            stored.is_empty() || std::env::var_os("INSTA_UPDATE").is_some_and(|it| it == "always");
        let deadline = Instant::now() + Duration::from_secs(if is_writing { 4 } else { 60 });
        let mut screen = self.steady_screen();
        while (is_writing || stored != screen.trim_end()) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(100));
            screen = self.steady_screen();
        }
        insta::with_settings!({ snapshot_path => "screens", prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(name, screen)
        });
        self
    }

    fn steady_screen(&self) -> String {
        let mut text = self.screen();
        for report in self.p.tg(&["log"]).json.as_array().unwrap() {
            for id in ["run", "pipeline"].iter().filter_map(|key| report[key].as_str()) {
                text = text.replace(id, "[run-id]");
            }
        }
        let filters = [
            (r"(?m)started    \d.*$", "started    [date]"),
            (r"\b[0-9a-f]{40}\b", "[commit]"),
            (r"(?m)sandbox    \w+$", "sandbox    [backend]"),
            (r" +(passed|failed) (\d+ms|\d+\.\ds)", " $1 [time]"),
            (r"(\d+ms|\d+\.\ds|\dm\d\ds) *", "[time]"),
            (r" (\d[sm] |\d\ds) ", " age "),
        ];
        let filter = |text: String, (from, to)| {
            regex::Regex::new(from).unwrap().replace_all(&text, to).into_owned()
        };
        filters.into_iter().fold(text, filter)
    }
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        let _ = self.p.command("tmux", &["-S", "$TMP/tmux", "kill-server"]).output();
    }
}
