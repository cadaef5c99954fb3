//! Doing two things at once, each of which would leave a processor idle.

/// Runs `other` in a thread of its own while this one does the `work`.
pub(crate) fn beside<A: Send, B>(
    other: impl FnOnce() -> A + Send,
    work: impl FnOnce() -> B,
) -> (A, B) {
    std::thread::scope(|scope| {
        let other = scope.spawn(other);
        let result = work();
        (other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), result)
    })
}
