//! Migrates a legacy queue of dead letters, and then lists and exports them.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use rusqlite::Connection;
use serde_json::{Value, json};

use super::full_queue::peak_memory_of;
use super::growth::per_row;
use super::{A_TENTH, LARGE};
use crate::Bench;
use crate::figure::{Figure, LOCALDB, Samples, Unit};
use crate::meter::seconds;
use crate::site::{Historian, Node};
use crate::workload::{self, Row};

const MIGRATION: Figure = per_row("Legacy queue: start with migration, a row");
const MEMORY: Figure = peak_memory_of("Legacy queue: peak memory of the migration");
const LIST: Figure = Figure::new("Dead letters: `dead list` of 100", Unit::Seconds);
const EXPORT: Figure = per_row("Dead letters: `dead export`, a row");
const LEGACY_FILE: &str = "legacy.db";

pub async fn sample(bench: &Bench, samples: &mut Samples) -> Result<()> {
    let mut historian = Historian::start().await?.settings();
    historian["legacy_database"] = LEGACY_FILE.into();
    for (subject, count) in [(A_TENTH, bench.rows), (LOCALDB, bench.rows * LARGE)] {
        let (rows, mut node) =
            (workload::rows(count), Node::new("alone", json!({"alarm_historian": historian}))?);
        write_legacy_queue(&node.path(LEGACY_FILE), &rows)?;
        let (migration, ()) = seconds(async {
            node.start().await?;
            node.until("the migration", |status| status.alarms.dead == count as u64).await
        })
        .await?;
        samples.add(MIGRATION, subject, migration / count as f64);
        if subject == LOCALDB {
            samples.add(MEMORY, subject, node.process()?.peak_resident_bytes()?);
        }

        let (listing, listed) =
            seconds(async { node.cli(&["dead", "list", "--limit", "100", "--json"]) }).await?;
        check(serde_json::from_str(&listed)?, &rows[..count.min(100)])?;
        samples.add(LIST, subject, listing);

        let (export, _) = seconds(async { node.cli(&["dead", "export", "dead.jsonl"]) }).await?;
        let exported = fs::read_to_string(node.path("dead.jsonl"))?;
        check(exported.lines().map(serde_json::from_str).collect::<Result<_, _>>()?, &rows)?;
        samples.add(EXPORT, subject, export / count as f64);
    }
    Ok(())
}

fn write_legacy_queue(path: &Path, rows: &[Row]) -> Result<()> {
    let file = Connection::open(path)?;
    file.execute_batch(
        "BEGIN;
         CREATE TABLE Queue (RowId INTEGER PRIMARY KEY, AlarmId, EnqueuedUtc, PayloadJson, DeadLettered DEFAULT 1)",
    )?;
    let mut insert =
        file.prepare("INSERT INTO Queue (AlarmId, EnqueuedUtc, PayloadJson) VALUES (?, ?, ?)")?;
    for row in rows {
        insert.execute([&row.alarm_id, &row.enqueued_at_utc, &row.payload_json])?;
    }
    Ok(file.execute_batch("COMMIT")?)
}

fn check(letters: Vec<Value>, rows: &[Row]) -> Result<()> {
    let payloads = letters.iter().map(|letter| &letter["payload_json"]);
    ensure!(payloads.eq(rows.iter().map(|row| &row.payload_json)), "the dead letters are not those migrated");
    Ok(())
}
