//! The SQLite file behind the history. A damaged one is set aside and a new one begun, whenever
//! the damage shows, so that it never stops a command.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior, ffi};

use crate::error::{Context, Error, Result};
use crate::fs::{self, Lock};
use crate::ids::RunId;

const VERSION: u32 = 2;
const DAMAGED: &str = ".damaged-";

const VERSION_1: &str = "
    CREATE TABLE runs (
        seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, pipeline TEXT, record TEXT NOT NULL);
    CREATE INDEX runs_by_pipeline ON runs (pipeline) WHERE pipeline IS NOT NULL;
    CREATE TABLE events (seq INTEGER PRIMARY KEY, run TEXT NOT NULL, event TEXT NOT NULL);
    CREATE INDEX events_by_run ON events (run);
    CREATE TRIGGER events_are_append_only BEFORE UPDATE ON events
        BEGIN SELECT RAISE(ABORT, 'events are append-only'); END;
    CREATE TABLE landings (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL UNIQUE, landing TEXT NOT NULL);
    CREATE TABLE passes (key TEXT PRIMARY KEY, report TEXT NOT NULL) WITHOUT ROWID;
";

/// An older treegate may have had the history open since before it was migrated. The trigger stops its next run.
const VERSION_2: &str = "
    CREATE TABLE groups (id TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
    CREATE TRIGGER runs_have_requests BEFORE INSERT ON runs
        WHEN iif(json_valid(NEW.record), NEW.record -> '$.request' IS NULL, 0)
        BEGIN SELECT RAISE(ABORT, 'a later treegate has migrated it; start this program again'); END;
";

pub(super) struct Database {
    path: PathBuf,
    /// The repository's state folder.
    state: PathBuf,
    /// It is taken while the database is made, migrated or set aside.
    lock: PathBuf,
    /// The connection, and the inode that it is to. Another process may set that file aside.
    open: Mutex<Option<(Connection, Option<u64>)>>,
    set_aside: Mutex<Option<PathBuf>>,
}

/// Why a call failed.
enum Trouble {
    Sqlite(rusqlite::Error),
    Other(Error),
}

impl Database {
    pub fn open(path: &Path, state: &Path) -> Result<Self> {
        let database = Self {
            path: path.to_owned(),
            state: state.to_owned(),
            lock: state.join("open.lock"),
            open: Mutex::default(),
            set_aside: Mutex::default(),
        };
        database.with(|_| Ok(())).map(|()| database)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// If `work` finds the database damaged, it is called again on a new one.
    pub fn with<T>(&self, work: impl Fn(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let mut attempt = || {
            let inode = self.inode();
            let connection = match open.take().filter(|(_, opened)| *opened == inode) {
                Some(connection) => connection,
                None => {
                    (self.connect().map_err(|trouble| (trouble, inode))?, inode.or(self.inode()))
                }
            };
            work(&open.insert(connection).0).map_err(|error| (Trouble::Sqlite(error), inode))
        };
        let result = match attempt() {
            Err((Trouble::Sqlite(error), inode)) if is_damage(&error) && self.is_treegates() => {
                self.set_aside(inode).map(|()| attempt())?
            }
            result => result,
        };
        result.map_err(|(trouble, _)| match trouble {
            Trouble::Sqlite(error) => failed(&self.path, error),
            Trouble::Other(error) => error,
        })
    }

    pub fn verify(&self) -> Result<()> {
        self.with(|db| {
            match db.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? {
                verdict if verdict == "ok" => Ok(()),
                verdict => Err(corrupt(verdict)),
            }
        })
    }

    pub fn take_set_aside(&self) -> Option<PathBuf> {
        self.set_aside.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    pub fn damaged(&self) -> Vec<PathBuf> {
        let start = with_suffix(&self.path, DAMAGED);
        let is_damaged = |file: &PathBuf| {
            let rest = file
                .as_os_str()
                .as_encoded_bytes()
                .strip_prefix(start.as_os_str().as_encoded_bytes());
            rest.is_some_and(|id| !id.contains(&b'-'))
        };
        fs::list(&self.path.with_file_name("")).into_iter().filter(is_damaged).collect()
    }

    fn connect(&self) -> Result<Connection, Trouble> {
        let length = |path: &Path| path.metadata().map_or(0, |it| it.len());
        if length(&self.path) == 0 {
            // SQLite would delete the log of an empty database, and the log may have all the records.
            // The database is measured again, since another process may have just made both.
            if length(&with_suffix(&self.path, "-wal")) > 0
                && length(&self.path) == 0
                && self.path.exists()
            {
                return Err(corrupt("the file is empty".into()).into());
            }
            // SQLite gives its other files the permissions of this one.
            let _lock = Lock::acquire(&self.lock)?;
            let _ = fs::create_new(&self.path);
        }
        let db = Connection::open(&self.path)?;
        db.busy_timeout(Duration::from_secs(60))?;
        // A checkpoint at every exit would cost each command two syncs.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // Only macOS knows `fullfsync`. A plain sync there does not reach the disk.
        db.execute_batch(
            "PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON; PRAGMA wal_autocheckpoint = 200",
        )?;
        let version = || db.query_row("PRAGMA user_version", [], |row| row.get::<_, u32>(0));
        if version()? < VERSION {
            // SQLite does not wait for another process that is making the database.
            let _lock = Lock::acquire(&self.lock)?;
            self.upgrade(&db, version()?)?;
        }
        Error::check_format(&self.path, version()?, VERSION)?;
        Ok(db)
    }

    /// Brings a database from version `found`, which is 0 for a new one, to today's, whole or not at all.
    fn upgrade(&self, db: &Connection, found: u32) -> rusqlite::Result<()> {
        if found >= VERSION {
            return Ok(());
        }
        db.execute_batch("PRAGMA journal_mode = WAL")?;
        let transaction = Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
        if found == 0 {
            db.execute_batch(VERSION_1)?;
        }
        db.execute_batch(VERSION_2)?;
        if found == 1 {
            super::migration::rewrite_records(db, &self.state)?;
        }
        db.execute_batch(&super::search::indexes())?;
        db.pragma_update(None, "user_version", VERSION)?;
        transaction.commit()
    }

    /// Renames the database with its log, unless another process has done so since it had `inode`.
    fn set_aside(&self, inode: Option<u64>) -> Result<()> {
        let _lock = Lock::acquire(&self.lock)?;
        if self.inode() != inode {
            return Ok(());
        }
        let kept = with_suffix(&self.path, &format!("{DAMAGED}{}", RunId::random()));
        for suffix in ["-wal", "-shm", ""] {
            let file = with_suffix(&self.path, suffix);
            if file.exists() {
                std::fs::rename(&file, with_suffix(&kept, suffix)).at("set aside", file)?;
            }
        }
        *self.set_aside.lock().unwrap_or_else(PoisonError::into_inner) = Some(kept);
        Ok(())
    }

    /// A path that a caller has chosen may be some other file by mistake, which must stay where it is.
    fn is_treegates(&self) -> bool {
        self.path.parent() == self.lock.parent() || with_suffix(&self.path, "-wal").exists()
    }

    fn inode(&self) -> Option<u64> {
        self.path.metadata().ok().map(|it| it.ino())
    }
}

impl From<rusqlite::Error> for Trouble {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

pub(super) fn failed(path: &Path, error: impl ToString) -> Error {
    Error::History { path: path.to_owned(), message: error.to_string(), report: None }
}

fn is_damage(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
        || matches!(error, rusqlite::Error::Utf8Error(..) | rusqlite::Error::InvalidColumnType(..))
        || ["no such table", "no such column", "has no column named", "unsupported file format"]
            .iter()
            .any(|it| error.to_string().contains(it))
}

fn corrupt(message: String) -> rusqlite::Error {
    rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_CORRUPT), Some(message))
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}
