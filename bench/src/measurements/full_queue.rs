//! A node's interfaces with a long queue, and with one ten times as long: by default, a full one.

use anyhow::{Result, ensure};
use rusqlite::Connection;

use super::growth::per_row;
use super::{A_TENTH, LARGE};
use crate::Bench;
use crate::figure::{Figure, LOCALDB, Samples, Unit, absolute, median, times};
use crate::meter::seconds;
use crate::site::{self, Historian, Node};
use crate::workload::{self, Row};

const INTAKE: Figure = per_row("Full queue: batch intake, a row");
const START: Figure = Figure::new("Full queue: start", Unit::Seconds);
const STATUS: Figure = flat("Full queue: `/v1/status`");
const METRICS: Figure = flat("Full queue: `/metrics`");
const BACKUP: Figure = per_row("Full queue: `backup`, a row");
const FULL_ROUND: Figure = per_row("Full queue: full round, a row");
const VERIFY: Figure = per_row("Full queue: `verify`, a row");
const DRAIN: Figure = per_row("Full queue: drain, a row");
const MEMORY: Figure = peak_memory_of("Full queue: peak memory of a node");

pub const fn peak_memory_of(name: &'static str) -> Figure {
    Figure::new(name, Unit::Bytes).must(absolute(128e6)).goal(absolute(64e6))
}

/// For what may not grow at all. The margin is for the noise in so short a time.
const fn flat(name: &'static str) -> Figure {
    Figure::new(name, Unit::Seconds).must(times(1.2, A_TENTH))
}

pub async fn sample(bench: &Bench, samples: &mut Samples) -> Result<()> {
    let rows = workload::rows(bench.rows * LARGE);
    live_through(bench, &rows[..bench.rows], &mut |figure, value| samples.add(figure, A_TENTH, value))
        .await?;
    let memory = live_through(bench, &rows, &mut |figure, value| samples.add(figure, LOCALDB, value)).await?;
    samples.add(MEMORY, LOCALDB, memory);
    Ok(())
}

/// Returns the most memory that either node used at any time.
async fn live_through(bench: &Bench, rows: &[Row], note: &mut impl FnMut(Figure, f64)) -> Result<f64> {
    let (historian, count, calls) = (Historian::start().await?, rows.len() as f64, bench.rows / 100);
    let (mut first, mut second) = site::pair(&historian)?;
    first.start().await?;
    note(INTAKE, seconds(first.send_alarms_in_batches(rows)).await?.0 / count);

    // Once a peer has acknowledged the oplog, only a full round can fill one that was wiped.
    second.start().await?;
    first.until("the backlog to go", |status| status.sync.oplog_entries == 0).await?;
    let mut memory = peak_memory([&first, &second])?;
    second.wipe()?;
    first.stop()?;

    note(START, seconds(first.start()).await?.0);
    note(STATUS, typical(calls, async || first.status().await.map(drop)).await?);
    note(METRICS, typical(calls, async || Ok(first.get("/metrics").await?.bytes().await.map(drop)?)).await?);
    note(BACKUP, backup(&first, rows.len()).await? / count);

    second.start().await?;
    note(FULL_ROUND, seconds(second.until_pending(rows.len())).await?.0 / count);
    ensure!(first.status().await?.sync.counters["full_rounds_sent"] == 1, "that was not one full round");
    first.until("the first audit", |status| status.sync.counters["audits"] > 0).await?;
    note(VERIFY, seconds(async { first.cli(&["verify"]) }).await?.0 / count);

    let head = &rows[..bench.rows / 2];
    let left = (rows.len() - head.len()) as u64;
    first.make_primary().await?;
    let drained = seconds(first.until("the drain", |status| status.alarms.pending <= left)).await?.0;
    note(DRAIN, drained / head.len() as f64);
    memory = memory.max(peak_memory([&first, &second])?);
    first.stop()?;
    historian.check_got_at_least(head.len(), rows).await.map(|()| memory)
}

async fn backup(node: &Node, rows: usize) -> Result<f64> {
    let (seconds, _) = seconds(async { node.cli(&["backup", "backup.db"]) }).await?;
    let copied: i64 = Connection::open(node.path("backup.db"))?.query_one(
        "SELECT count(*) FROM alarm_sf_events",
        (),
        |row| row.get(0),
    )?;
    ensure!(copied == rows as i64, "the backup has {copied} of {rows} alarms");
    Ok(seconds)
}

async fn typical(calls: usize, call: impl AsyncFn() -> Result<()>) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..calls {
        times.push(seconds(call()).await?.0);
    }
    Ok(median(&times))
}

fn peak_memory([first, second]: [&Node; 2]) -> Result<f64> {
    Ok(first.process()?.peak_resident_bytes()?.max(second.process()?.peak_resident_bytes()?))
}
