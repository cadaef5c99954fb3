//! `treegate ui`: one screen to watch, review and steer every run.
//!
//! One thread reads keys and draws, and never waits for git or the history. Other threads read
//! through the library into a `Feed`. Whatever changes a run is an `Order`, which is a treegate
//! process of its own, so quitting affects nothing. Only what the user types is stored, in `drafts`.

mod actions;
mod app;
mod chooser;
mod comments;
mod compare;
mod content;
mod detail;
mod dialog;
mod drafts;
mod draw;
mod feed;
mod form;
mod input;
mod keys;
mod list;
mod navigation;
mod notice;
mod obstacles;
mod order;
mod overview;
mod pane;
mod programs;
mod screen;
mod style;
mod task;
mod typing;
mod watcher;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use treegate::EventKind;

use self::app::{App, Request};
use self::feed::Shared;
use self::notice::Notice;
use self::programs::Programs;
use self::screen::Screen;
use crate::failure::Done;
use crate::render;
use crate::session::Session;

/// For so long after any input, the feeds are looked at more often.
const ACTIVE: Duration = Duration::from_millis(200);
/// Ages are shown in seconds.
const CLOCK: Duration = Duration::from_secs(1);

pub fn run(session: &Session) -> Done {
    let warnings = Shared::<Vec<String>>::default();
    let heard = warnings.clone();
    let workspace = session.open_with(move |event| {
        if let EventKind::Warning { message, .. } = &event.kind {
            heard.update(|all| all.push(message.clone()));
        }
    })?;
    let mut app = App::new(workspace, &session.dir, warnings)?;
    let result = show(&mut app);
    for text in app.leave() {
        render::say(&format!(
            "You typed this, and it could not be saved:\n\n{}\n\n",
            render::clean(&text)
        ));
    }
    result
}

fn show(app: &mut App) -> Done {
    let mut programs = Programs::new(&app.workspace);
    let mut screen = Screen::open()?;
    let mut touched = Instant::now();
    let mut drawn = None::<Instant>;
    loop {
        if let Some(code) = screen.attend_to_signals()? {
            return Ok(code);
        }
        if feed::take_news() || drawn.is_none_or(|it| it.elapsed() >= CLOCK) {
            app.catch_up();
            screen.draw(|frame| draw::frame(frame, app))?;
            drawn = Some(Instant::now());
            #[cfg(debug_assertions)]
            assert!(
                std::env::var_os("TREEGATE_UI_PANIC").is_none(),
                "a test has asked for a panic"
            );
        }
        let Some(event) = screen.next_event(touched.elapsed() < ACTIVE)? else { continue };
        touched = Instant::now();
        if !input::matters(&event) {
            continue;
        }
        match input::handle(app, event) {
            Some(Request::Quit) => return Ok(ExitCode::SUCCESS),
            Some(Request::Suspend) => screen.suspend()?,
            Some(Request::Redraw) => screen.clear()?,
            Some(Request::Visit(visit)) => {
                if let Err(failure) = screen.lend(|| programs.visit(&visit))? {
                    app.say(Notice::error(&failure.message()));
                }
            }
            None => {}
        }
        (touched, drawn) = (Instant::now(), None);
    }
}
