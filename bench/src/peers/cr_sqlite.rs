//! cr-sqlite, a loadable extension that makes tables replicable. It leaves the transport to its user.

use std::ops::Deref;
use std::path::Path;

use anyhow::{Context, Result};
use rusqlite::{LoadExtensionGuard, params_from_iter};

use super::Embedded;
use super::sqlite::Sqlite;
use crate::workload::TABLE;

pub struct CrSqlite(Sqlite);

impl CrSqlite {
    pub fn new(extension: &Path) -> Result<Self> {
        let sqlite = Sqlite::named("cr-sqlite")?;
        // SAFETY: whoever names the file vouches for it, and no SQL runs while loading is allowed.
        #[expect(unsafe_code)]
        let loaded = unsafe {
            let _allowed = LoadExtensionGuard::new(&sqlite.connection)?;
            sqlite.connection.load_extension(std::path::absolute(extension)?, Some("sqlite3_crsqlite_init"))
        };
        loaded.with_context(|| format!("cannot load {}", extension.display()))?;
        sqlite.connection.query_one("SELECT crsql_as_crr(?)", [TABLE], |_| Ok(()))?;
        Ok(Self(sqlite))
    }

    /// Takes over every change in one transaction, with no network in between.
    pub fn pull_from(&self, source: &Self) -> Result<()> {
        let mut select = source.0.connection.prepare("SELECT * FROM crsql_changes")?;
        let columns = select.column_count();
        let insert = format!("INSERT INTO crsql_changes VALUES ({})", vec!["?"; columns].join(", "));
        self.0.connection.execute_batch("BEGIN")?;
        let (mut changes, mut insert) = (select.query(())?, self.0.connection.prepare(&insert)?);
        while let Some(change) = changes.next()? {
            insert.execute(params_from_iter((0..columns).map(|column| change.get_ref_unwrap(column))))?;
        }
        Ok(self.0.connection.execute_batch("COMMIT")?)
    }
}

impl Deref for CrSqlite {
    type Target = dyn Embedded;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drop for CrSqlite {
    /// The extension holds statements that would keep the connection from closing.
    fn drop(&mut self) {
        self.0.connection.query_one("SELECT crsql_finalize()", (), |_| Ok(())).ok();
    }
}
