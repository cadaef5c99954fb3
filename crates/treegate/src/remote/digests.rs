//! The digests that are known of git's objects, kept from one run to the next in an SQLite file.
//! It is only a cache, so whatever goes wrong with it costs nothing but time.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::{Digest, Repair};
use crate::fs::{self, Lock};

const FILE: &str = "digests-1.sqlite";
/// A file above this size is begun again, since nothing is ever taken out of it.
const MAX_BYTES: u64 = 256 << 20;

/// Stands for one object at one path, under one set of conversion rules.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key(pub [u8; 32]);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Known {
    pub digest: Digest,
    /// For a folder: what it needs on the cluster before it is as a checkout has it.
    pub repairs: Vec<Repair>,
}

pub(super) struct Digests {
    db: Option<Connection>,
    /// What has been found out since the file was opened.
    new: RefCell<HashMap<Key, Known>>,
}

impl Digests {
    pub fn open(folder: &Path) -> Self {
        let file = folder.join(FILE);
        // SQLite does not wait for another process that is making the database.
        let _lock = Lock::acquire(&folder.join("digests.lock"));
        let is_small = file.metadata().is_ok_and(|it| it.len() <= MAX_BYTES);
        let db = is_small.then(|| connect(&file).ok()).flatten().or_else(|| {
            Self::discard(folder);
            fs::create_new(&file).ok().and_then(|_| connect(&file).ok())
        });
        Self { db, new: RefCell::default() }
    }

    /// Whoever opens it next knows nothing.
    pub fn discard(folder: &Path) {
        for suffix in ["-wal", "-shm", ""] {
            let _ = fs::remove_file(&folder.join(format!("{FILE}{suffix}")));
        }
    }

    pub fn get(&self, key: &Key) -> Option<Known> {
        self.new.borrow().get(key).cloned().or_else(|| {
            let mut query = self
                .db
                .as_ref()?
                .prepare_cached("SELECT value FROM digests WHERE key = ?1")
                .ok()?;
            postcard::from_bytes(&query.query_row([key.0], |row| row.get::<_, Vec<u8>>(0)).ok()?)
                .ok()
        })
    }

    pub fn insert(&self, key: Key, known: Known) {
        self.new.borrow_mut().insert(key, known);
    }

    pub fn save(&self) {
        let save = |db: &Connection| {
            let new = self.new.borrow();
            let transaction = db.unchecked_transaction()?;
            for (key, known) in new.iter() {
                let value = postcard::to_stdvec(known).unwrap_or_default();
                db.prepare_cached("REPLACE INTO digests VALUES (?1, ?2)")?
                    .execute((key.0, value))?;
            }
            transaction.commit()
        };
        let _ = self.db.as_ref().map(save);
    }
}

fn connect(file: &Path) -> rusqlite::Result<Connection> {
    let db = Connection::open(file)?;
    db.busy_timeout(Duration::from_secs(10))?;
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
        CREATE TABLE IF NOT EXISTS digests (key BLOB PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID",
    )?;
    Ok(db)
}
