//! Makes backups, and judges one before it is restored.
//!
//! The command reads the database and writes the backup itself, with its own user's rights. The node takes no
//! part, so its token gives nobody a way to write a file.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use rusqlite::Connection;
use serde::Serialize;
use tempfile::{TempDir, TempPath};

use super::{database, swap};
use crate::alarms::AlarmStatus;
use crate::config::Config;
use crate::database::CORRUPTION_ADVICE;
use crate::engine::offline::{self, Check};
use crate::engine::{self, FORMAT_VERSION};

#[derive(Debug, Serialize)]
pub struct BackedUp {
    pub file: PathBuf,
    pub bytes: u64,
    pub pending: u64,
    pub dead: u64,
}

/// Writes a consistent, checked copy to `file`, which appears whole or not at all.
pub fn back_up(config: &Config, file: &Path) -> anyhow::Result<BackedUp> {
    let path = database(config)?;
    swap::finish_interrupted(&path)?;
    ensure!(fs::exists(&path)?, "there is no database at {} yet", path.display());
    let file = std::path::absolute(file)?;
    ensure!(file.symlink_metadata().is_err(), "{} exists, and a backup never overwrites", file.display());
    let (folder, name) = file.parent().zip(file.file_name()).context("the backup needs a file name")?;
    let unwritable = || format!("cannot write in {}", folder.display());
    let resolved = folder.canonicalize().with_context(unwritable)?.join(name);
    ensure!(!swap::is_reserved(&path, &resolved), "the node uses the name {} itself", file.display());

    let scratch = TempDir::with_prefix_in(".localdb-backup-", folder).with_context(unwritable)?;
    let draft = scratch.path().join("backup.db");
    let corrupt = |finding| format!("{} is corrupt ({finding}); {CORRUPTION_ADVICE}", path.display());
    match offline::backup(&path, &draft) {
        Err(error) if error.is_corrupt() => bail!(corrupt(error.to_string())),
        copied => copied.with_context(|| format!("cannot back up {}", path.display()))?,
    }
    let copy = Connection::open(&draft)?;
    if let Some(finding) = offline::corruption(&copy, Check::Full)? {
        bail!(corrupt(finding));
    }
    check_format(&copy).with_context(|| format!("cannot back up {}", path.display()))?;
    copy.execute("CREATE TABLE localdb_backup AS SELECT ? AS cluster_id", [&config.node.cluster_id])?;
    drop(copy);
    let AlarmStatus { pending, dead, .. } = AlarmStatus::of_file(&draft)?;

    File::open(&draft)?.sync_all()?;
    let persisted = TempPath::try_from_path(draft)?.persist_noclobber(&file);
    persisted
        .map_err(|failure| failure.error)
        .with_context(|| format!("cannot create {}", file.display()))?;
    offline::sync_folder(folder)?;
    Ok(BackedUp { bytes: fs::metadata(&file)?.len(), file, pending, dead })
}

/// Copies a backup to `draft`, if it is sound and this cluster's.
pub fn unpack(file: &Path, draft: &Path, cluster_id: &str) -> anyhow::Result<()> {
    ensure!(fs::metadata(file)?.is_file(), "it is not a file");
    offline::copy_untouched(&offline::resolve(file), draft)?;
    let copy = Connection::open(draft)?;
    if let Some(finding) = offline::corruption(&copy, Check::Full)? {
        bail!("it is not a sound database ({finding})");
    }
    check_format(&copy)?;
    let clusters = clusters(&copy)?;
    if let Some(other) = clusters.first().filter(|_| !clusters.iter().any(|id| id == cluster_id)) {
        bail!("it is from cluster {other:?}, and this node is in {cluster_id:?}");
    }
    Ok(copy.execute_batch("DROP TABLE IF EXISTS localdb_backup")?)
}

fn check_format(copy: &Connection) -> anyhow::Result<()> {
    check_not_newer(offline::format(copy)?.context("it is not a LocalDb file")?)
}

pub fn check_not_newer(format: i64) -> anyhow::Result<()> {
    ensure!(
        format <= FORMAT_VERSION,
        "it has format {format}, and this build reads up to {FORMAT_VERSION}; use a newer build"
    );
    Ok(())
}

/// A backup names its cluster. A plain copy of a file does so only if it has cached a deployment.
fn clusters(copy: &Connection) -> engine::Result<Vec<String>> {
    for table in ["localdb_backup", "deployment_pointer"] {
        if copy.table_exists(None, table)? {
            let mut select = copy.prepare(&format!("SELECT DISTINCT cluster_id FROM {table}"))?;
            return Ok(select.query_map((), |row| row.get(0))?.collect::<Result<_, _>>()?);
        }
    }
    Ok(Vec::new())
}
