//! Lets the writer's own callbacks use its connection, which rusqlite does not hand to them.
#![expect(unsafe_code, reason = "rusqlite has no safe way to reach a connection from its hooks")]

use rusqlite::{Connection, ffi};

use crate::error::Result;

#[derive(Clone, Copy)]
pub(super) struct Handle(*mut ffi::sqlite3);

// SAFETY: a callback moves between threads only with its connection.
unsafe impl Send for Handle {}

impl Handle {
    /// # Safety
    ///
    /// Keep it only in callbacks of that connection. They run while it is open, and on the thread that is using it.
    pub unsafe fn of(connection: &Connection) -> Self {
        // SAFETY: the caller vouches for it.
        Self(unsafe { connection.handle() })
    }

    /// Dropping it closes nothing.
    pub fn connection(self) -> Result<Connection> {
        // SAFETY: see `of`.
        Ok(unsafe { Connection::from_handle(self.0) }?)
    }

    /// Whether the row that SQLite reports as deleted is only having part of a blob overwritten.
    pub fn is_writing_blob(self) -> bool {
        // SAFETY: see `of`.
        unsafe { ffi::sqlite3_preupdate_blobwrite(self.0) >= 0 }
    }
}
