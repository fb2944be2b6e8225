//! Work on a database file from outside the process that has it open, and on copies of one.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rusqlite::types::Value;
use rusqlite::{Connection, OpenFlags, OptionalExtension, params_from_iter};
use tempfile::TempDir;

use super::database::LocalDb;
use super::error::{Error, Result};
use super::stamp::{Stamp, Vector};
use super::storage::catalog::Catalog;
use super::storage::file;
pub use super::storage::file::{FileLock, folder_of, lock, sync_folder, with_suffix};
use super::storage::records::{Records, RowId};
pub use super::storage::table::quote;
use super::value;

const COPY_ATTEMPTS: usize = 20;
const LOG_HEADER_BYTES: u64 = 32;

/// The file that `path` names, with links resolved, whether or not it exists.
pub fn resolve(path: &Path) -> PathBuf {
    let dangling = || Ok::<_, io::Error>(folder_of(path).join(fs::read_link(path)?));
    path.canonicalize().or_else(|_| dangling()).unwrap_or_else(|_| path.to_owned())
}

/// [`LocalDb::backup`] of a file that another process may have open.
pub fn backup(path: &Path, to: &Path) -> Result<()> {
    file::copy(&file::connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?, to)
}

/// A temporary folder for copies of a database, which only its owner can enter.
pub fn scratch_folder() -> io::Result<TempDir> {
    tempfile::Builder::new().prefix("localdb-").permissions(fs::Permissions::from_mode(0o700)).tempdir()
}

/// Copies a database and its log as plain bytes, because even a read-only connection writes beside the file.
///
/// Another process may be writing. A checkpoint changes only pages that the log also holds, so the copy is
/// consistent unless the log started afresh meanwhile, which its header shows.
pub fn copy_untouched(path: &Path, to: &Path) -> Result<()> {
    let create = |path: &Path| File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    let attempt = || {
        let before = log_identity(path)?;
        io::copy(&mut File::open(path)?, &mut create(to)?)?;
        for log in ["-wal", "-journal"] {
            let mut copy = create(&with_suffix(to, log))?;
            if let Some(mut original) = open_if_present(&with_suffix(path, log))? {
                io::copy(&mut original, &mut copy)?;
            }
        }
        Ok(before == log_identity(path)?)
    };
    for _ in 0..COPY_ATTEMPTS {
        if attempt().map_err(Error::io("copy", path))? {
            return Ok(());
        }
    }
    Err(Error::io("copy", path)(io::Error::other("it changes too fast")))
}

/// The log's header or, with no log, when the file itself was last written.
fn log_identity(path: &Path) -> io::Result<(Vec<u8>, Option<SystemTime>)> {
    let mut header = Vec::new();
    if let Some(log) = open_if_present(&with_suffix(path, "-wal"))? {
        log.take(LOG_HEADER_BYTES).read_to_end(&mut header)?;
    }
    let written = header.is_empty().then(|| fs::metadata(path)?.modified()).transpose()?;
    Ok((header, written))
}

fn open_if_present(path: &Path) -> io::Result<Option<File>> {
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    }
}

/// The file's format, or `None` if it is not a LocalDb file.
pub fn format(connection: &Connection) -> Result<Option<i64>> {
    file::stored_format(connection)
}

#[derive(Clone, Copy)]
pub enum Check {
    /// Every page.
    Quick,
    /// Also that each index agrees with its table.
    Full,
}

/// The first corruption that SQLite finds, if any. It reads the whole file.
pub fn corruption(connection: &Connection, check: Check) -> Result<Option<String>> {
    let sql = match check {
        Check::Quick => "PRAGMA quick_check(1)",
        Check::Full => "PRAGMA integrity_check(1)",
    };
    // Pages in the cache would hide what has become of them on disk.
    let verdict = connection
        .execute_batch("PRAGMA shrink_memory")
        .and_then(|()| connection.query_row(sql, (), |row| row.get::<_, String>(0)));
    match verdict.map_err(Error::Sqlite) {
        Ok(verdict) => Ok(verdict.lines().next_back().filter(|line| *line != "ok").map(str::to_owned)),
        Err(error) if error.is_corrupt() => Ok(Some(error.to_string())),
        Err(error) => Err(error),
    }
}

/// The last writes to one table that some other node has not seen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unseen {
    pub table: String,
    pub rows: u64,
    pub deletes: u64,
}

impl LocalDb {
    /// What a node that has seen `seen` lacks, for each table in which it lacks anything.
    pub fn unseen_by(&self, seen: &Vector) -> Result<Vec<Unseen>> {
        let mut found = BTreeMap::<String, [u64; 2]>::new();
        if !seen.covers_all(&self.seen()) {
            self.read(|connection| {
                let mut select =
                    connection.prepare("SELECT hlc, epoch, table_name, deleted FROM localdb_versions")?;
                let mut rows = select.query(())?;
                while let Some(row) = rows.next()? {
                    if !seen.covers(Stamp::from_row(row, 0)?) {
                        found.entry(row.get(2)?).or_default()[usize::from(row.get::<_, bool>(3)?)] += 1;
                    }
                }
                Ok::<_, Error>(())
            })?;
        }
        Ok(found.into_iter().map(|(table, [rows, deletes])| Unseen { table, rows, deletes }).collect())
    }

    /// Removes those of `keys` whose rows `later` has seen and no longer holds, and says how many.
    ///
    /// As in a merge, no tombstone is left: a new one would beat a later write of that key on the peer.
    pub fn drop_outlived(&self, table: &str, keys: &[Vec<Value>], later: &Self) -> Result<u64> {
        let (my_table, my_catalog) = self.folded_table(table)?;
        let ((later_table, _), later_seen) = (later.folded_table(table)?, later.seen());
        let schema = &my_catalog.by_id(my_table)?.1.schema;
        let matches: Vec<_> = schema.key.iter().map(|column| format!("{} = ?", quote(column))).collect();
        let delete_row = format!("DELETE FROM {} WHERE {}", quote(&schema.name), matches.join(" AND "));

        later.read(|later| {
            let mut is_live = later.prepare(
                "SELECT 1 FROM localdb_records WHERE table_id = ? AND key = ? AND deleted_at IS NULL",
            )?;
            self.shared.exclusive()?.transact(|connection| {
                let (mut records, mut dropped) = (Records::prepare(connection)?, 0);
                for key in keys {
                    let row = RowId { table_id: my_table, key: value::key(key.iter().map(Into::into)) };
                    let was_seen = records.get(&row)?.is_some_and(|record| later_seen.covers(record.stamp));
                    if was_seen && !is_live.exists((later_table, &row.key))? {
                        connection.prepare_cached(&delete_row)?.execute(params_from_iter(key))?;
                        connection
                            .prepare_cached("DELETE FROM localdb_records WHERE table_id = ? AND key = ?")?
                            .execute(row.params())?;
                        dropped += 1;
                    }
                }
                Ok(dropped)
            })
        })
    }

    /// The stamp of each row's last write, if that write is known to have reached or come from a peer.
    ///
    /// A peer that has seen such a stamp has seen the row. That does not follow for other stamps, which a
    /// process that was reverted with its memory may have given out twice.
    pub fn shared_stamps(&self, table: &str, keys: &[Vec<Value>]) -> Result<Vec<Option<Stamp>>> {
        let (table_id, _) = self.folded_table(table)?;
        // Past its cap, the oplog is also cut over writes that no peer has.
        let was_capped = self.stats().oplog_entries >= self.options().max_oplog_entries / 2;
        let floor = if was_capped { Vector::default() } else { self.shared.state.lock().floor.clone() };
        self.read(|connection| {
            let mut select = connection
                .prepare("SELECT hlc, epoch FROM localdb_records WHERE table_id = ? AND key = ?")?;
            let shared = |key: &Vec<Value>| {
                let row = RowId { table_id, key: value::key(key.iter().map(Into::into)) };
                let stamp = select.query_one(row.params(), |row| Stamp::from_row(row, 0)).optional()?;
                Ok(stamp.filter(|stamp| floor.covers(*stamp)))
            };
            keys.iter().map(shared).collect()
        })
    }

    /// Brings the records up to date, and gives the table's id.
    fn folded_table(&self, table: &str) -> Result<(i64, Arc<Catalog>)> {
        self.shared.tidy(&*self.shared.exclusive()?)?;
        let catalog = self.shared.state.lock().catalog.clone();
        let id = catalog.by_name(table).ok_or_else(|| Error::unregistered(table))?.id;
        Ok((id, catalog))
    }
}
