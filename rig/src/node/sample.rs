//! A copy of a node's database, which is safe to open.

use std::path::{Path, PathBuf};

use anyhow::Context;
use rusqlite::{Connection, OpenFlags};
use tempfile::TempDir;

use crate::docker::{Files, write_to_folder};
use crate::{DATABASE_FILE, Result};

/// The copy is deleted when this is dropped.
#[derive(Debug)]
pub struct Sample {
    path: PathBuf,
    _folder: TempDir,
}

impl Sample {
    /// Keeps the database with its `-wal` and `-shm`, out of the files of a data folder.
    pub(super) fn of(mut files: Files) -> anyhow::Result<Self> {
        anyhow::ensure!(files.contains_key(DATABASE_FILE), "there is no {DATABASE_FILE} to sample");
        files.retain(|name, _| matches!(name.strip_prefix(DATABASE_FILE), Some("" | "-wal" | "-shm")));
        let folder = tempfile::tempdir()?;
        write_to_folder(&files, folder.path())?;
        Ok(Self { path: folder.path().join(DATABASE_FILE), _folder: folder })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn open(&self) -> Result<Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        Ok(Connection::open_with_flags(&self.path, flags).context("opening a sample")?)
    }

    /// What `PRAGMA integrity_check` says: `ok`, or the damage.
    pub fn integrity(&self) -> Result<String> {
        let findings = self.open()?.prepare("PRAGMA integrity_check").and_then(|mut check| {
            check.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<Vec<String>>>()
        });
        Ok(findings.map_or_else(|error| error.to_string(), |findings| findings.join("\n")))
    }

    /// Saves the database as one file. A damaged one is evidence too, and is saved with its `-wal` beside it.
    pub fn save(&self, to: &Path) -> Result<()> {
        let wal = |database: &Path| PathBuf::from(format!("{}-wal", database.display()));
        let folded = self.open()?.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").is_ok();
        let saving = || format!("saving a sample as {}", to.display());
        std::fs::copy(&self.path, to).with_context(saving)?;
        if !folded && wal(&self.path).exists() {
            std::fs::copy(wal(&self.path), wal(to)).with_context(saving)?;
        }
        Ok(())
    }
}
