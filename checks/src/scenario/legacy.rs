//! The queue file of the system that a node replaces.

use anyhow::Context;
use localdb_rig::{DATA_DIR, Node, PATIENCE, Result, wait_until};
use rusqlite::Connection;

pub const FILE: &str = "alarm-historian.db";
pub const MIGRATED_FILE: &str = "alarm-historian.db.migrated";

/// Leaves a stopped node a legacy file with these payloads, to migrate at its next start.
pub async fn leave(node: &Node, payloads: &[String]) -> Result<()> {
    node.write_file(FILE, &queue_file(payloads).context("cannot make a legacy file")?).await?;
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

fn queue_file(payloads: &[String]) -> anyhow::Result<Vec<u8>> {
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
