//! Writing to standard output and error, which may be closed or full at any moment.

use std::io::{self, Write};

/// Writes a result to standard output.
pub fn print(text: &str) -> io::Result<()> {
    let mut stdout = anstream::stdout();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())
}

/// Writes to standard error. If that fails there is nowhere to say so, and the command goes on.
pub fn say(text: &str) {
    let _ = anstream::stderr().write_all(text.as_bytes());
}
