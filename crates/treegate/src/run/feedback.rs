//! What a worker is told about the gates that its last attempt failed.

use std::fmt::Write;

use crate::candidate::GateFailure;
use crate::event::Quiet;
use crate::process::Log;

/// How much of the failed gates' output the next attempt is given, beyond their excerpts.
const OUTPUT_LIMIT: usize = 30 << 10;

/// Each failed gate's excerpt comes first, so that a reader who stops early has seen them all.
pub(super) fn about_gates(failure: &GateFailure) -> String {
    let (mut text, mut more) = (String::new(), String::new());
    let share = OUTPUT_LIMIT / failure.blocking().count().max(1);
    for report in failure.blocking() {
        let (name, reason) = (&report.name, report.reason.as_deref().unwrap_or_default());
        let _ = writeln!(text, "gate `{name}` {reason}. Its output:\n\n{}", report.output);
        if report.fails_without_change == Some(true) {
            text.push_str("It also fails without your change.\n");
        }
        let Some(log) = &report.log else { continue };
        let _ = writeln!(text, "All of its output is in {log}\n");
        let ends = Log::open(log.as_ref(), &Quiet).and_then(|log| log.ends(share));
        if let Some(ends) = ends.ok().filter(|ends| *ends != report.output) {
            let _ = writeln!(more, "More of the output of gate `{name}`:\n\n{ends}");
        }
    }
    text.extend(failure.clash().map(|clash| format!("Note that {clash}.\n\n")));
    text + &more
}
