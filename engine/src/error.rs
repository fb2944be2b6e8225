//! Errors, divided by what the caller should do.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use rusqlite::{ErrorCode, ffi};
use tokio::sync::watch;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{} is in use by another process; stop that one, or choose another path", path.display())]
    Locked { path: PathBuf },

    #[error(
        "{} has format {found}, and this build reads up to {supported}; it was left untouched, so run a newer build",
        path.display()
    )]
    NewerFormat { path: PathBuf, found: i64, supported: i64 },

    /// The table could not converge. Change its definition.
    #[error("table {table:?} cannot replicate: {reason}")]
    Refused { table: String, reason: String },

    /// The file no longer says truthfully what was written. No round moves until that is mended.
    #[error("{0}")]
    Damaged(String),

    /// The peer sent something that no correct node sends. Nothing of it was applied.
    #[error("the peer sent a malformed round: {0}")]
    Malformed(&'static str),

    /// The caller broke a rule of [`LocalDb::write`](super::LocalDb::write). Nothing was written.
    #[error("{0}")]
    Misuse(&'static str),

    /// The commit that this write shared with others was rolled back. Try again.
    #[error("the write was rolled back with another that shared its commit")]
    RolledBack,

    /// The commit that this write shared with others failed.
    #[error(transparent)]
    Commit(Arc<Error>),

    /// A newer link has taken this one's place. Drop what belonged to it.
    #[error("the link has been replaced")]
    LinkReplaced,

    #[error("the database is closed")]
    Closed,

    #[error("cannot {operation} {}: {cause}", path.display())]
    Io { operation: &'static str, path: PathBuf, cause: io::Error },

    #[error("{0}")]
    Sqlite(rusqlite::Error),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let error = Self::Sqlite(error);
        if error.is_corrupt() {
            CORRUPTION_REPORTS.send_replace(());
        }
        error
    }
}

/// An error does not say which file it is about, so this is one signal for the whole process.
static CORRUPTION_REPORTS: LazyLock<watch::Sender<()>> = LazyLock::new(watch::Sender::default);

/// Wakes whenever SQLite has called some file corrupt, which is a reason to check one's own.
pub fn corruption_reports() -> watch::Receiver<()> {
    CORRUPTION_REPORTS.subscribe()
}

impl Error {
    /// The same call can succeed once space has been freed. SQLite reports a quota as it does a failing disk,
    /// so in a program other than the node, one that is met in the database itself does not count.
    pub fn is_disk_full(&self) -> bool {
        match self {
            Self::Io { cause, .. } => {
                matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
            }
            Self::Commit(error) => error.is_disk_full(),
            // The log's index has its own code for being unable to grow.
            Self::Sqlite(error) => error.sqlite_error().is_some_and(|error| {
                error.code == ErrorCode::DiskFull || error.extended_code.get() == ffi::SQLITE_IOERR_SHMSIZE
            }),
            _ => false,
        }
    }

    /// The file is not a sound SQLite database. Set it aside; never overwrite it.
    pub fn is_corrupt(&self) -> bool {
        matches!(self.sqlite_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
    }

    pub(crate) fn sqlite_code(&self) -> Option<ErrorCode> {
        match self {
            Self::Sqlite(error) => error.sqlite_error_code(),
            Self::Commit(error) => error.sqlite_code(),
            _ => None,
        }
    }

    /// Damage within a blob, of which SQLite knows nothing. It calls for the same remedy as any other.
    #[cold]
    pub(crate) fn corrupt(what: &str) -> Self {
        let message = format!("database disk image is malformed: {what}");
        rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_CORRUPT), Some(message)).into()
    }

    pub(crate) fn unregistered(table: &str) -> Self {
        Self::Refused { table: table.to_owned(), reason: "it is not registered".to_owned() }
    }

    pub(crate) fn io(operation: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { operation, path: path.to_owned(), cause }
    }
}
