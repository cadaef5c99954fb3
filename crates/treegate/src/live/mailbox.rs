//! A folder in which other processes leave messages.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use super::bell::Bell;
use crate::error::{Context, Error, Result};
use crate::fs::{self, Dir};
use crate::ids::RunId;

/// A sender may not be able to ring, so a mailbox with a bell is looked into this often.
const UNRUNG: Duration = Duration::from_secs(10);
/// How often one without a bell is.
const PERIOD: Duration = Duration::from_millis(50);

const ANSWER: &str = "answer";
const PROMPT: &str = "prompt";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Message {
    /// End the run, and keep its work.
    Stop,
    /// Gate the work so far. The answer is a report.
    Check,
}

/// The receiving end. It follows no link that is put in the folder's place. Of a [`Message`] it reads
/// nothing but the name, so a worker that sends one has no say in what is done.
pub(crate) struct Mailbox {
    folder: Dir,
    bell: Option<Bell>,
    is_closed: AtomicBool,
}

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
        Ok(Self {
            folder: Dir::open(folder)?,
            bell: Bell::hang_in(folder),
            is_closed: AtomicBool::new(false),
        })
    }

    /// Calls `look` whenever there may be mail, until it is closed.
    pub fn attend(&self, mut look: impl FnMut()) {
        while !self.is_closed.load(Ordering::SeqCst) {
            match &self.bell {
                Some(bell) => bell.wait(UNRUNG),
                None => std::thread::sleep(PERIOD),
            }
            look();
        }
    }

    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        self.bell.iter().for_each(Bell::ring);
    }

    /// Takes each message out, and leaves the answer if `handle` gives one.
    pub fn serve(&self, mut handle: impl FnMut(Message) -> Option<Vec<u8>>) {
        for name in self.folder.names().unwrap_or_default() {
            let file = Path::new(std::ffi::OsStr::from_bytes(&name));
            let is_meant = |it: &Message| file.extension() == Some(it.extension().as_ref());
            if let Some(message) = Message::ALL.into_iter().find(is_meant)
                && self.folder.remove_all(&name).is_ok()
                && let Some(answer) = handle(message)
            {
                // The sender may have gone.
                let _ =
                    self.folder.put(file.with_extension(ANSWER).as_os_str().as_bytes(), &answer);
            }
        }
    }

    /// Offers the user's prompts in the order of their sending. One that is not taken stays, with all after it.
    pub fn offer_prompts(&self, mut take: impl FnMut(String) -> bool) {
        let mut names = self.folder.names().unwrap_or_default();
        names.retain(|it| it.ends_with(format!(".{PROMPT}").as_bytes()));
        names.sort();
        for name in names {
            let Ok(Ok(text)) = self.folder.open_file(&name).map(std::io::read_to_string) else {
                continue;
            };
            if !take(text) {
                return;
            }
            let _ = self.folder.remove_all(&name);
        }
    }
}

/// Leaves a prompt for a run's agent. It fails if the mailbox has gone.
pub(crate) fn send_prompt(folder: &Path, text: &str) -> Result<Sent> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let file = folder.join(format!("{now:024}-{}.{PROMPT}", RunId::random()));
    fs::replace(&file, text.as_bytes())?;
    Bell::of(folder).inspect(Bell::ring);
    Ok(Sent(file))
}

/// Leaves a `message` in the mailbox that is in `folder`.
pub(crate) fn send(folder: &Path, message: Message) -> Result<Sent> {
    let file = folder.join(RunId::random().as_str()).with_extension(message.extension());
    fs::create_new(&file).at("leave a message in", folder)?;
    Bell::of(folder).inspect(Bell::ring);
    Ok(Sent(file))
}

impl Sent {
    pub fn is_waiting(&self) -> bool {
        self.0.exists()
    }

    pub fn take_back(self) -> Result<()> {
        fs::remove_file(&self.0)
    }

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
