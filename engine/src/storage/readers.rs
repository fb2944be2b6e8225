//! A pool of read-only connections.

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags};

use super::file;
use crate::error::{Error, Result};

const MAX_IDLE_CONNECTIONS: usize = 4;

pub struct Readers {
    path: PathBuf,
    /// `None` once closed.
    idle: Mutex<Option<Vec<Connection>>>,
}

/// A connection that sees the file as it was when it was taken from the pool.
pub struct Reader {
    pool: Arc<Readers>,
    connection: Option<Connection>,
}

impl Readers {
    pub fn new(path: PathBuf) -> Arc<Self> {
        Arc::new(Self { path, idle: Mutex::new(Some(Vec::new())) })
    }

    pub fn begin(self: &Arc<Self>) -> Result<Reader> {
        let idle = self.idle.lock().as_mut().ok_or(Error::Closed)?.pop();
        let connection = match idle {
            Some(connection) => connection,
            None => file::connect(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY)?,
        };
        file::run(&connection, "BEGIN")?;
        // SQLite takes its snapshot at the first read, not at BEGIN.
        file::schema_version(&connection)?;
        Ok(Reader { pool: self.clone(), connection: Some(connection) })
    }

    pub fn close_idle(&self) {
        let idle = self.idle.lock().as_mut().map(std::mem::take);
        drop(idle);
    }

    pub fn close(&self) {
        self.idle.lock().take();
    }
}

impl Deref for Reader {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection.as_ref().expect("the connection is only taken on drop")
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take()
            && file::run(&connection, "COMMIT").is_ok()
            && let Some(idle) = self.pool.idle.lock().as_mut()
            && idle.len() < MAX_IDLE_CONNECTIONS
        {
            idle.push(connection);
        }
    }
}
