//! A folder in which other processes leave messages.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::{Context, Error, Result};
use crate::fs::{self, Dir};
use crate::ids::RunId;

/// How often a mailbox is looked into.
pub(crate) const PERIOD: Duration = Duration::from_millis(50);

const ANSWER: &str = "answer";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Message {
    /// End the run, and keep its work.
    Stop,
    /// Gate the work so far. The answer is a report.
    Check,
}

/// The receiving end. It reads nothing but names, and follows no link that is put in the folder's
/// place, so a sender has no say in what is done.
pub(crate) struct Mailbox(Dir);

/// A message that has been sent.
pub(crate) struct Sent(PathBuf);

impl Message {
    const ALL: [Self; 2] = [Self::Stop, Self::Check];

    fn extension(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Check => "check",
        }
    }
}

impl Mailbox {
    pub fn open(folder: &Path) -> Result<Self> {
        fs::own_dir(folder)?;
        Dir::open(folder).map(Self)
    }

    /// Takes each message out, and leaves the answer if `handle` gives one.
    pub fn serve(&self, mut handle: impl FnMut(Message) -> Option<Vec<u8>>) {
        for name in self.0.names().unwrap_or_default() {
            let file = Path::new(std::ffi::OsStr::from_bytes(&name));
            let is_meant = |it: &Message| file.extension() == Some(it.extension().as_ref());
            if let Some(message) = Message::ALL.into_iter().find(is_meant)
                && self.0.remove_all(&name).is_ok()
                && let Some(answer) = handle(message)
            {
                // The sender may have gone.
                let _ = self.0.put(file.with_extension(ANSWER).as_os_str().as_bytes(), &answer);
            }
        }
    }
}

/// Leaves a `message` in the mailbox that is in `folder`.
pub(crate) fn send(folder: &Path, message: Message) -> Result<Sent> {
    let file = folder.join(RunId::random().as_str()).with_extension(message.extension());
    fs::create_new(&file).at("leave a message in", folder)?;
    Ok(Sent(file))
}

impl Sent {
    /// Waits for as long as the mailbox is there.
    pub fn answer<T: serde::de::DeserializeOwned>(self) -> Result<T> {
        let file = self.0.with_extension(ANSWER);
        let folder = self.0.with_file_name("");
        while folder.exists() {
            if let Some(answer) = fs::read_json(&file) {
                return fs::remove_file(&file).map(|()| answer);
            }
            std::thread::sleep(PERIOD / 2);
        }
        Err(Error::refused(format!("{} was removed, so the run cannot answer", folder.display())))
    }
}
