//! A copy of the node's file, opened as this build would open the real one.

use std::fs;
use std::path::Path;

use anyhow::Context;
use rusqlite::Connection;
use tempfile::TempDir;

use super::{Finding, Verdict};
use crate::alarms::legacy;
use crate::config::Config;
use crate::database::{CORRUPTION_ADVICE, open_at};
use crate::deployment::cache::Cache;
use crate::engine::LocalDb;
use crate::engine::offline::{self, Check};
use crate::text::explain;

pub struct StandIn {
    /// Empty if the real file is absent or of no use.
    pub db: LocalDb,
    pub is_faithful: bool,
    pub database: Finding,
    pub cached_artifact: Finding,
    _folder: TempDir,
}

impl StandIn {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let folder = offline::scratch_folder().context("cannot create a temporary folder; set TMPDIR")?;
        let (db, is_faithful, database, cached_artifact) = match copy(config, &folder.path().join("copy.db"))
        {
            Ok((db, state)) => {
                let (database, cached) = (with_legacy(config, &db, state), cached_artifact(config, &db));
                (db, true, database, cached)
            }
            Err(finding) => {
                let unread = (Verdict::NotProven, "the database was not read".into());
                (open_at(config, &folder.path().join("empty.db"))?, false, finding, unread)
            }
        };
        Ok(Self { db, is_faithful, database, cached_artifact, _folder: folder })
    }
}

fn copy(config: &Config, copy: &Path) -> Result<(LocalDb, String), Finding> {
    let path = offline::resolve(&config.local_db.path);
    let name = path.display().to_string();
    let state = if matches!(fs::exists(&path), Ok(false)) {
        format!("{name} does not exist yet; the first start creates it")
    } else {
        let checked = offline::copy_untouched(&path, copy)
            .and_then(|()| offline::corruption(&Connection::open(copy)?, Check::Full))
            .map_err(|error| (Verdict::NotProven, error.to_string()))?;
        if let Some(finding) = checked {
            return Err((Verdict::NoGo, format!("{name} is corrupt ({finding}); {CORRUPTION_ADVICE}")));
        }
        format!("{name} is sound")
    };
    let refused = |error: anyhow::Error| explain(&*error).replace(&copy.display().to_string(), &name);
    Ok((open_at(config, copy).map_err(|error| (Verdict::NoGo, refused(error)))?, state))
}

fn with_legacy(config: &Config, db: &LocalDb, state: String) -> Finding {
    let file = config.alarm_historian.sink.legacy_database.as_ref().filter(|file| file.exists());
    match file.map(|file| legacy::dry_run(file, db.path())) {
        None => (Verdict::Go, state),
        Some(Ok(tally)) => (Verdict::Go, format!("{state}; {} legacy alarms would be migrated", tally.new)),
        Some(Err(error)) => (Verdict::NoGo, format!("the legacy queue: {}", explain(&*error))),
    }
}

fn cached_artifact(config: &Config, db: &LocalDb) -> Finding {
    let cache = Cache::new(db.clone(), &config.node.cluster_id);
    let verified = cache.pointers().and_then(|pointers| {
        pointers.into_iter().next().map(|newest| cache.load(&newest).map(|_| newest)).transpose()
    });
    match verified {
        Ok(None) => {
            (Verdict::Go, "nothing is cached yet, so the node cannot boot without central or its peer".into())
        }
        Ok(Some(pointer)) => {
            let generation = pointer.deployment.generation;
            (Verdict::Go, format!("generation {generation} verifies, SHA-256 {}", pointer.sha256))
        }
        Err(error) => (Verdict::NoGo, error.to_string()),
    }
}
