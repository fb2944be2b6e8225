//! Captures local writes. SQLite's pre-update hook reports each row that is about to change, whatever statement,
//! trigger or conflict clause changes it. The keys are logged when the write ends, less those rolled back.

mod handle;
mod pending;
mod savepoints;
mod watch;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32};

use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;
use rusqlite::hooks::{AuthContext, Authorization, PreUpdateCase};
use rusqlite::types::ValueRef;

use self::handle::Handle;
use self::pending::Pending;
use self::watch::{Watch, Watched};
use super::records::RowId;
use super::{file, guards, oplog};
use crate::engine::error::{Error, Result};
use crate::engine::stamp::{Epoch, Hlc, Stamp};
use crate::engine::value;

/// In place of an HLC: the rows being written are the peer's.
const APPLYING: Hlc = 0;

/// What the SQL functions and hooks share with the writer. The write lock orders every access.
#[derive(Default)]
pub struct Capture {
    hlc: AtomicI64,
    rows_touched: AtomicU32,
    may_commit: AtomicBool,
    rolled_back: AtomicBool,
    watch: Watch,
    pending: Arc<Mutex<Pending>>,
    /// Why a change could not be captured. The hook cannot stop its statement, so the write fails at its end.
    failure: Mutex<Option<Error>>,
}

impl Capture {
    pub fn attach(connection: &mut Connection) -> Result<Arc<Self>> {
        let (capture, handle) = (Arc::new(Self::default()), Handle::of(connection));
        savepoints::attach(connection, capture.pending.clone())?;

        let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_INNOCUOUS;
        connection.create_scalar_function(guards::FUNCTION, 0, flags, |_| Ok(true))?;
        let shared = capture.clone();
        connection
            .create_scalar_function("localdb_is_local_write", 0, flags, move |_| Ok(shared.is_local()))?;
        let shared = capture.clone();
        connection.create_scalar_function("localdb_hlc", 0, flags, move |_| Ok(shared.hlc.load(Relaxed)))?;

        let (shared, mut keys) = (capture.clone(), Default::default());
        connection.preupdate_hook(Some(move |_, database: &str, table: &str, change: &PreUpdateCase| {
            let capture = |table: &Watched| shared.note(handle, table, change, &mut keys);
            if database == "main"
                && let Err(error) = shared.watch.if_watched(handle, table, capture)
            {
                *shared.failure.lock() = Some(error);
            }
        }))?;
        let shared = capture.clone();
        connection.authorizer(Some(move |context: AuthContext<'_>| {
            shared
                .watch
                .compiling(handle, context.action)
                .map_or(Authorization::Deny, |()| Authorization::Allow)
        }))?;

        // A commit that is not the engine's would put rows on disk that `seen` knows nothing of.
        let shared = capture.clone();
        connection.commit_hook(Some(move || !shared.may_commit.load(Relaxed)))?;
        let shared = capture.clone();
        connection.rollback_hook(Some(move || shared.rolled_back.store(true, Relaxed)))?;
        Ok(capture)
    }

    /// After an error, a transaction may be open all the same.
    pub fn begin(&self, connection: &Connection) -> Result<()> {
        file::run(connection, "BEGIN IMMEDIATE")?;
        self.rolled_back.store(false, Relaxed);
        self.hlc.store(APPLYING, Relaxed);
        self.watch.begin(connection)
    }

    /// Begins a transaction for local writes.
    pub fn begin_local(&self, connection: &Connection) -> Result<()> {
        self.begin(connection)?;
        savepoints::follow(connection)
    }

    pub fn commit(&self, connection: &Connection) -> Result<()> {
        self.may_commit.store(true, Relaxed);
        let committed = file::run(connection, "COMMIT");
        self.may_commit.store(false, Relaxed);
        committed
    }

    /// Whether the transaction has ended since [`Self::begin`], by an error or by the caller's SQL.
    pub fn transaction_lost(&self, connection: &Connection) -> bool {
        self.rolled_back.load(Relaxed) || connection.is_autocommit()
    }

    /// Captures the changes that follow as one local write.
    pub fn start_write(&self, hlc: Hlc) {
        self.hlc.store(hlc, Relaxed);
        self.forget_write();
    }

    /// Appends to the oplog what is left of the changes since [`Self::start_write`].
    pub fn log_write(&self, connection: &Connection, epoch: Epoch) -> Result<()> {
        if let Some(error) = self.failure.lock().take() {
            return Err(error);
        }
        // Taken out, since SQLite may report a savepoint while the oplog is written.
        let changes = self.pending.lock().take_changes();
        let stamp = Stamp { hlc: self.hlc.load(Relaxed), epoch };
        oplog::append(connection, stamp, |oplog| changes.each(|row, deleted| oplog.push(row, deleted)))
    }

    pub fn forget_write(&self) {
        self.pending.lock().take_changes();
        self.failure.lock().take();
        self.take_guard_dropped();
    }

    /// Whether this write has dropped a guard. Rows may have changed unseen, even if the guard is back.
    pub fn take_guard_dropped(&self) -> bool {
        self.watch.take_guard_dropped()
    }

    /// How many replicated rows have been written for the peer since the last call.
    pub fn take_rows_touched(&self) -> u32 {
        self.rows_touched.swap(0, Relaxed)
    }

    fn is_local(&self) -> bool {
        self.hlc.load(Relaxed) != APPLYING
    }

    /// `keys` is only room to work in.
    fn note(
        &self,
        handle: Handle,
        table: &Watched,
        change: &PreUpdateCase,
        keys: &mut [Vec<u8>; 2],
    ) -> Result<()> {
        if !self.is_local() {
            self.rows_touched.fetch_add(1, Relaxed);
            return Ok(());
        }
        let (old, new) = match change {
            PreUpdateCase::Insert(new) => (None, Some(new)),
            PreUpdateCase::Delete(old) => (Some(old), None),
            PreUpdateCase::Update { old_value_accessor: old, new_value_accessor: new } => {
                (Some(old), Some(new))
            }
            PreUpdateCase::Unknown => return Err(Error::Misuse("SQLite reported an unknown kind of change")),
        };
        let [old_key, new_key] = keys;
        let old = old
            .map(|old| encode_key(table, old_key, |column| old.get_old_column_value(column)))
            .transpose()?;
        let new = new
            .map(|new| encode_key(table, new_key, |column| new.get_new_column_value(column)))
            .transpose()?;

        let (mut pending, table_id) = (self.pending.lock(), table.table_id);
        if let Some(key) = old.filter(|_| old != new) {
            pending.push(RowId { table_id, key }, !handle.is_writing_blob());
        }
        if let Some(key) = new {
            pending.push(RowId { table_id, key }, false);
        }
        Ok(())
    }
}

fn encode_key<'a, 'v>(
    table: &Watched,
    out: &'a mut Vec<u8>,
    value_of: impl Fn(i32) -> rusqlite::Result<ValueRef<'v>>,
) -> Result<&'a [u8]> {
    out.clear();
    for &column in &table.key_columns {
        value::push_key_part(out, value_of(column)?);
    }
    Ok(out)
}
