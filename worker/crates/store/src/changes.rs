//! Notifies subscribers when any process changes the record of an unfinished session, run or
//! runtime request.
//!
//! SQLite has no notifications, so one task polls its change counter for all subscribers, and wakes
//! only those whose rows changed. The task ends when there are no subscribers.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base::locked;
use base::process::Unsuspendable;
use rusqlite::Connection;
use tokio::sync::{Notify, watch};

use crate::file;

pub const ANY: &str = "*";
pub const TASKS: &str = "tasks";
/// How long a change by another process may go unnoticed.
const TICK: Duration = Duration::from_millis(400);
/// The delay that lets a burst of our own writes be handled in one check.
const GATHER: Duration = Duration::from_millis(20);

/// Selects each live row's subscription key, its record, and its id if it has a background task.
/// Jobs and transfers have no session id, so their key is their own id. An export also wakes its
/// session, whose release it delays.
const LIVE: &str = "
    SELECT id, record, id FROM sessions WHERE tracked
    UNION ALL SELECT record ->> 'session_id', record, id FROM intents
    UNION ALL SELECT iif(session_id IN ('', 'transfer'), id, session_id), record,
        iif(session_id IN ('', 'transfer'), id, NULL) FROM runs WHERE NOT complete
    UNION ALL SELECT record ->> '$.transfer.session_id', record, NULL FROM runs
        WHERE session_id = 'transfer' AND NOT complete AND record ->> '$.transfer.export' NOTNULL
    UNION ALL SELECT session_id, record, id FROM runs WHERE record ->> '$.exports.open'
    UNION ALL SELECT session_id, record, id FROM runs WHERE record ->> '$.notebook.unsaved'
    UNION ALL SELECT id, record, id FROM runs INDEXED BY runs_owing_notices WHERE owes_notice";

pub(crate) struct Poller {
    path: PathBuf,
    pub written: Notify,
    /// The subscriptions, by key. `None` while the polling task is not running.
    keys: Mutex<Option<HashMap<String, Key>>>,
}

struct Key {
    /// The hash of the key's rows. Unset until the first check, which always wakes subscribers.
    hash: Option<u64>,
    changed: watch::Sender<()>,
}

/// A subscription. Create it before reading the records that it covers, so that no change is
/// missed. It may wake when nothing has changed.
pub struct Changes(watch::Receiver<()>);

impl Changes {
    /// Waits for a change since the last wait. Cancel-safe.
    pub async fn next(&mut self) {
        // This cannot fail, as the poller keeps the sender for as long as it has a receiver.
        let _ = self.0.changed().await;
    }

    /// Waits for a change, but no longer than `limit`.
    pub async fn within(&mut self, limit: Duration) {
        let _ = tokio::time::timeout(limit, self.next()).await;
    }
}

impl Poller {
    pub fn new(path: PathBuf) -> Arc<Self> {
        Arc::new(Self { path, written: Notify::new(), keys: Mutex::default() })
    }

    pub fn subscribe(self: &Arc<Self>, key: &str) -> Changes {
        let mut keys = locked(&self.keys);
        let keys = keys.get_or_insert_with(|| {
            // The task is deliberately never joined: it ends when its last subscriber is dropped.
            tokio::spawn(self.clone().poll());
            HashMap::new()
        });
        let new = || {
            self.written.notify_one();
            Key { hash: None, changed: watch::Sender::default() }
        };
        Changes(keys.entry(key.to_owned()).or_insert_with(new).changed.subscribe())
    }

    async fn poll(self: Arc<Self>) {
        let (mut connection, mut seen, mut hashes) = (None, None, HashMap::new());
        loop {
            if tokio::time::timeout(TICK, self.written.notified()).await.is_ok() {
                tokio::time::sleep(GATHER).await;
            }
            let unsuspendable = Unsuspendable::begin();
            let open = connection.take().or_else(|| {
                // SQLite's `data_version` values can only be compared within one connection.
                seen = None;
                file::connect(&self.path).ok()
            });
            // After a failure, wake every subscriber, so that each gets the error from its own
            // read.
            seen = open.and_then(|open| {
                let version = data_version(&open.connection).ok()?;
                if seen != Some(version) {
                    hashes = hash_rows(&open.connection).ok()?;
                }
                connection = (!open.is_exclusive).then_some(open);
                Some(version)
            });
            drop(unsuspendable);
            let mut slot = locked(&self.keys);
            let Some(keys) = slot.as_mut() else { return };
            keys.retain(|_, key| key.changed.receiver_count() > 0);
            for (name, key) in keys.iter_mut() {
                let hash = seen.map(|_| hashes.get(name).copied().unwrap_or_default());
                if std::mem::replace(&mut key.hash, hash) != hash || hash.is_none() {
                    key.changed.send_replace(());
                }
            }
            if slot.take_if(|keys| keys.is_empty()).is_some() {
                return;
            }
        }
    }
}

fn data_version(connection: &Connection) -> rusqlite::Result<i64> {
    connection.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))
}

fn hash_rows(connection: &Connection) -> rusqlite::Result<HashMap<String, u64>> {
    let mut hashes = HashMap::<String, u64>::new();
    let mut add = |key: &str, content: &[u8]| {
        let mut hasher = DefaultHasher::new();
        hasher.write(content);
        let hash = hashes.entry(key.to_owned()).or_default();
        *hash = hash.wrapping_add(hasher.finish());
        hasher.finish()
    };
    let mut statement = connection.prepare_cached(LIVE)?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        let hash = add(row.get_ref(0)?.as_str()?, row.get_ref(1)?.as_bytes()?);
        add(ANY, &hash.to_le_bytes());
        if let Some(id) = row.get_ref(2)?.as_bytes_or_null()? {
            add(TASKS, id);
        }
    }
    Ok(hashes)
}
