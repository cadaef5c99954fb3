//! Telling the user what a confined worker wanted and did not get, and how to give it that.

use crate::event::EventKind;
use crate::pool::Ran;
use crate::process::Exit;
use crate::run::frozen::Frozen;
use crate::sandbox::Missed;

const MAX_HINTS: usize = 3;

/// `complaints` are the lines of its output that may tell of such a thing.
pub(super) fn tell_what_it_missed(run: &Frozen, ran: &Ran, complaints: &str) {
    for host in ran.needless_hosts.iter().map(ToString::to_string) {
        if [format!("//{host}"), format!(" {host}")].iter().any(|it| complaints.contains(it)) {
            run.events().emit(EventKind::Blocked { host });
        }
    }
    // A worker's own server that is not up yet looks just like the user's.
    let has_failed = !matches!(ran.exit, Ok(Exit::Code(0)));
    let mut missed = ran.given().missed_in(complaints);
    missed.retain(|it| has_failed || !matches!(it, Missed::Port(_)));
    for missed in missed.iter().take(MAX_HINTS) {
        if let Missed::Database(like) = missed {
            run.events()
                .warn(format!("the worker cannot reach your own database. {}", like.proposal()));
            continue;
        }
        run.events().warn(format!(
            "the sandbox has kept {missed} from the worker. If it should have that, set {} under [sandbox], and then: treegate continue {}",
            missed.setting("worker_readable"),
            run.id()
        ));
    }
}
