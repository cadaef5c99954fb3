//! `treegate ui` on a pseudo-terminal of 120 by 40.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::time::{Duration, Instant};

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use super::fixture::Project;
use super::{STEP, compare, fill_history, shell, time};

/// Each drawing ends by hiding the cursor.
const END_OF_FRAME: &str = "\x1b[?25l";
const TAB: &str = "\t";

struct Screen {
    master: File,
    child: Child,
}

impl Screen {
    /// It comes with the seconds until its first frame.
    fn open(p: &Project) -> (Self, f64) {
        let master =
            pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        pty::unlockpt(&master).unwrap();
        tcsetwinsize(&master, Winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
        let name = pty::ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
        let (start, started) =
            (format!("exec setsid --ctty treegate ui <>{name} >&0 2>&0"), Instant::now());
        let mut screen = Self {
            master: master.into(),
            child: p.command("sh", &["-c", &start]).spawn().unwrap(),
        };
        screen.read_until("quit");
        (screen, started.elapsed().as_secs_f64())
    }

    /// Reads up to the end of the frame that has `text`.
    fn read_until(&mut self, text: &str) {
        let (mut seen, mut bytes) = (String::new(), [0; 1 << 16]);
        while !seen.split_once(text).is_some_and(|(_, rest)| rest.contains(END_OF_FRAME)) {
            let length = self.master.read(&mut bytes).unwrap();
            seen += &String::from_utf8_lossy(&bytes[..length]);
        }
    }

    /// The seconds until the screen has changed. The key must change it.
    fn press(&mut self, key: &str) -> f64 {
        self.rest(Duration::from_millis(30));
        let started = Instant::now();
        self.master.write_all(key.as_bytes()).unwrap();
        // Only a frame that changes something moves the cursor.
        self.read_until("H");
        started.elapsed().as_secs_f64()
    }

    /// Throws away what is drawn meanwhile.
    fn rest(&mut self, time: Duration) {
        let started = Instant::now();
        rustix::io::ioctl_fionbio(&self.master, true).unwrap();
        while started.elapsed() < time {
            std::thread::sleep(Duration::from_millis(10));
            let _ = self.master.read_to_end(&mut Vec::new());
        }
        rustix::io::ioctl_fionbio(&self.master, false).unwrap();
    }

    /// The seconds of processor time that it and its ended children have used.
    fn processor_time(&self) -> f64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap();
        stat.split(' ').skip(13).take(4).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
    }

    fn idle(&mut self, what: &str) {
        self.rest(Duration::from_secs(10));
        let (before, started) = (self.processor_time(), Instant::now());
        self.rest(Duration::from_secs(40));
        let share = (self.processor_time() - before) / started.elapsed().as_secs_f64();
        println!("  idle {what}: {:.2}% of a core", share * 100.0);
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

pub fn ui() {
    let (long, short) = (Project::new(), Project::new());
    time(&short, "treegate", STEP);
    assert!(fill_history(&long, 0..10_000), "this needs Python with SQLite");
    shell(&long, "sync");
    compare("the first frame after 10,000 runs / after 1", 21, || {
        (Screen::open(&long).1, Screen::open(&short).1)
    });
    Screen::open(&long).0.idle("after 10,000 runs");
    let runs: Vec<_> =
        (0..8).map(|n| long.detach(&[], &format!("touch f{n}; sleep 100"))).collect();
    Screen::open(&long).0.idle("with 8 silent workers too");
    runs.iter().for_each(|run| drop(long.tg(&["stop", run])));

    let code = |lines: usize, word: &str| {
        format!("seq -f 'fn f%.0f() -> u8 {{ {word}(\"text\") }}' {lines} > big.rs")
    };
    let diff = |lines: usize| {
        let p = Project::new();
        p.sh(&code(lines / 2, "old"));
        p.run(&["--land", "none"], &code(lines / 2, "new")).is("held");
        p
    };
    keys("a diff of 100,000 lines / of 1,000", [diff(100_000), diff(1000)], &TAB.repeat(2), "old");

    // One attempt keeps at most 32 MiB, so it takes four.
    let log = |lines: usize| {
        let (p, worker) = (
            Project::new(),
            format!("seq -f '%049.0f' {}; date +%N | tee c; echo QZ$((1 + 1))QZ", lines / 4),
        );
        p.run(&["--retries", "3", "--gate", "cat c; false"], &format!("{{ {worker}; }} | cat"))
            .is("gate_failed");
        assert!(p.sh("treegate output last | wc -c").parse::<usize>().unwrap() >= lines * 50);
        p
    };
    keys("a log of 100 MB / of 50 kB", [log(2_000_000), log(1000)], TAB, "QZ2QZ");
}

/// Opens a tab that shows `text`, and moves about in it at once.
fn keys(what: &str, projects: [Project; 2], to_tab: &str, text: &str) {
    let [mut large, mut small] = projects.each_ref().map(|p| {
        let (mut screen, started) = (Screen::open(p).0, Instant::now());
        screen.master.write_all(format!("\r{to_tab}").as_bytes()).unwrap();
        screen.read_until(text);
        println!("  until {text:?} is in sight: {:.3} s", started.elapsed().as_secs_f64());
        screen.master.write_all(b"G").unwrap();
        screen
    });
    let (mut keys, mut slowest) =
        (["\x1b[5~", "k", "g", "\x1b[6~", "j", "G"].into_iter().cycle(), 0.0_f64);
    compare(&format!("a key with {what}"), 300, || {
        let key = keys.next().unwrap();
        let pair = (large.press(key), small.press(key));
        slowest = slowest.max(pair.0);
        pair
    });
    println!("  the slowest key: {slowest:.4} s");
}
