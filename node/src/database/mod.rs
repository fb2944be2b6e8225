//! Opens the node's file, or a scratch file in the same way.

#[cfg(target_os = "linux")]
mod quota;

use std::path::Path;

use anyhow::anyhow;

use crate::alarms;
use crate::config::Config;
use crate::deployment::cache;
use crate::engine::{self, LocalDb};

/// What to do about a corrupt file.
pub const CORRUPTION_ADVICE: &str = "with the node stopped, run `localdb-node reseed`, or `localdb-node restore \
     FILE` if you have a backup; both keep the file and take back the alarms that can be read";

/// Creates the tables and then registers them, before anything can write a row that would not replicate.
pub(crate) fn open_at(config: &Config, path: &Path) -> anyhow::Result<LocalDb> {
    #[cfg(target_os = "linux")]
    quota::report_as_full_disk();
    let corrupt = |error| anyhow!("{} is corrupt ({error}); {CORRUPTION_ADVICE}", path.display());
    let db = LocalDb::open(path, engine_options(config)).map_err(|error| match error {
        error if error.is_corrupt() => corrupt(error),
        engine::Error::Sqlite(_) => anyhow!("cannot open {}: {error}", path.display()),
        names_the_path => names_the_path.into(),
    })?;
    let prepare = || {
        db.execute_batch(cache::SCHEMA)?;
        alarms::create_tables(&db)?;
        cache::TABLES.iter().chain(&alarms::TABLES).try_for_each(|table| db.register(table))
    };
    prepare().inspect_err(|_| db.close()).map_err(|error| match error {
        engine::Error::Damaged(_) => corrupt(error),
        error if error.is_corrupt() => corrupt(error),
        error => anyhow::Error::new(error).context(format!("cannot prepare {}", db.path().display())),
    })?;
    Ok(db)
}

pub fn engine_options(config: &Config) -> engine::Options {
    engine::Options {
        paired: config.local_db.is_paired(),
        max_oplog_entries: config.local_db.max_oplog_entries,
        tombstone_retention: config.local_db.tombstone_retention,
        // Alarms' keys rise with time, so few pages are in use at once.
        cache_bytes: 8 << 20,
        ..engine::Options::default()
    }
}
