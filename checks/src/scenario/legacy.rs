//! The queue file of the system that a node replaces.

use std::collections::BTreeMap;

use anyhow::Context;
use localdb_rig::{DATA_DIR, Node, PATIENCE, Result, wait_until};
use rusqlite::Connection;

pub const FILE: &str = "alarm-historian.db";
pub const MIGRATED_FILE: &str = "alarm-historian.db.migrated";

/// A database and its logs, by what follows the database's name.
pub type Parts = BTreeMap<&'static str, Vec<u8>>;

/// Leaves a stopped node a legacy file with these payloads, to migrate at its next start.
pub async fn leave(node: &Node, payloads: &[String]) -> Result<()> {
    leave_parts(node, &[("", queue_file(payloads).context("cannot make a legacy file")?)].into()).await
}

pub async fn leave_parts(node: &Node, parts: &Parts) -> Result<()> {
    for (suffix, content) in parts {
        node.write_file(&format!("{FILE}{suffix}"), content).await?;
    }
    node.set("alarm_historian.legacy_database", format!("{DATA_DIR}/{FILE}")).await
}

/// Waits until the node has renamed its legacy file, and returns that file.
pub async fn migrated(node: &Node) -> Result<Vec<u8>> {
    let what = format!("{} has renamed its legacy file", node.name());
    let still_there = || async { Ok(node.read_file(FILE).await?.is_some()) };
    wait_until(&what, PATIENCE, still_there, |there| !there).await?;
    node.read_file(MIGRATED_FILE).await?.ok_or_else(|| localdb_rig::Error::Node {
        node: node.service(),
        problem: format!("its legacy file is gone, and there is no {MIGRATED_FILE}"),
    })
}

/// Each row's payload, and whether it is a dead letter.
pub fn rows(parts: &Parts) -> anyhow::Result<Vec<(String, bool)>> {
    let folder = tempfile::tempdir()?;
    for (suffix, content) in parts {
        std::fs::write(folder.path().join(format!("{FILE}{suffix}")), content)?;
    }
    let file = Connection::open(folder.path().join(FILE))?;
    let dead = match file.column_exists(None, "Queue", "DeadLettered")? {
        true => "ifnull(lower(trim(DeadLettered)) IN ('1', 'true'), 0)",
        false => "0",
    };
    let mut select =
        file.prepare(&format!("SELECT ifnull(CAST(PayloadJson AS TEXT), ''), {dead} FROM Queue"))?;
    let rows = select.query_and_then([], |row| {
        Ok((String::from_utf8_lossy(row.get_ref(0)?.as_bytes()?).into_owned(), row.get(1)?))
    });
    rows?.collect()
}

pub fn queue_file(payloads: &[String]) -> anyhow::Result<Vec<u8>> {
    let path = tempfile::NamedTempFile::new()?.into_temp_path();
    let file = Connection::open(&path)?;
    file.execute_batch(
        "PRAGMA synchronous = OFF;
         CREATE TABLE Queue (
             RowId INTEGER PRIMARY KEY AUTOINCREMENT, AlarmId TEXT NOT NULL, EnqueuedUtc TEXT NOT NULL,
             PayloadJson TEXT NOT NULL, AttemptCount INTEGER NOT NULL DEFAULT 0, LastAttemptUtc TEXT,
             LastError TEXT, DeadLettered INTEGER NOT NULL DEFAULT 0)",
    )?;
    for payload in payloads {
        let event: serde_json::Value = serde_json::from_str(payload).unwrap_or_default();
        file.execute(
            "INSERT INTO Queue (AlarmId, EnqueuedUtc, PayloadJson) VALUES (?1, ?2, ?3)",
            (
                event["AlarmId"].as_str().unwrap_or("unknown"),
                format!("{:.7}", jiff::Timestamp::now()),
                payload,
            ),
        )?;
    }
    drop(file);
    Ok(std::fs::read(&path)?)
}
