//! Passing on what an agent says: all of it to the log, and as much as can be read to the user.

use std::time::{Duration, Instant};

use crate::agent::Said;
use crate::event::{Emit, EventKind};
use crate::process::Log;

/// No more lines than this are shown in one period, so a flood costs no more than a command's does.
const MAX_SHOWN: usize = 100;
const PERIOD: Duration = Duration::from_secs(1);
const MAX_WIDTH: usize = 200;

pub(super) struct Narrator<'a> {
    log: &'a Log<'a>,
    events: &'a dyn Emit,
    period_began: Instant,
    shown: usize,
}

impl<'a> Narrator<'a> {
    pub fn new(log: &'a Log<'a>, events: &'a dyn Emit) -> Self {
        Self { log, events, period_began: Instant::now(), shown: 0 }
    }

    pub fn tell(&mut self, all: &[Said<'_>]) {
        if self.period_began.elapsed() > PERIOD {
            self.period_began = Instant::now();
            self.shown = 0;
        }
        let mut logged = String::new();
        for said in all {
            let text: &str = match said {
                Said::Action(text) | Said::Text(text) => text,
                Said::Printed(text) => text,
                Said::Aside(text) => text,
            };
            logged += text;
            if !text.ends_with('\n') {
                logged.push('\n');
            }
        }
        // A full disk must not end the agent.
        let _ = self.log.append(logged.as_bytes());
        let mut aside = None;
        for said in all {
            match said {
                Said::Action(text) | Said::Text(text) => self.show([text.as_str()]),
                Said::Printed(text) => self.show(text.lines()),
                Said::Aside(text) if !text.trim().is_empty() => aside = Some(text),
                Said::Aside(_) => {}
            }
        }
        if let Some(line) = aside.and_then(|it| it.trim_end().lines().next_back()) {
            self.events.emit(EventKind::Output { line: first_line(line) });
        }
    }

    fn show<'t>(&mut self, texts: impl IntoIterator<Item = &'t str>) {
        let texts = texts.into_iter().map(str::trim_end).filter(|it| !it.is_empty());
        for text in texts.take(MAX_SHOWN - self.shown) {
            self.shown += 1;
            self.events.emit(EventKind::Activity { line: first_line(text) });
        }
    }
}

fn first_line(text: &str) -> String {
    let shown: String = text.lines().next().unwrap_or_default().chars().take(MAX_WIDTH).collect();
    let more = if shown.len() < text.len() { " …" } else { "" };
    shown + more
}
