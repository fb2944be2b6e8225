//! Sends a backlog to the stub historian, while the peer is told of each delivery.

use std::time::Duration;

use anyhow::Result;

use crate::Bench;
use crate::figure::{Figure, LOCALDB, Samples, Unit, times};
use crate::meter::seconds;
use crate::peers::Embedded;
use crate::peers::sqlite::Sqlite;
use crate::site::{self, Historian};
use crate::workload::{self, Change, Row};

const PLAIN_DELETES: &str = "plain SQLite's deletes";
const NEARBY: Figure = Figure::new("Drain of a backlog, pair connected", Unit::PerSecond)
    .must(times(0.2, PLAIN_DELETES))
    .goal(times(0.5, PLAIN_DELETES));
const DISTANT: Figure = Figure::new("Drain over a link with 50 ms of delay each way", Unit::PerSecond);
const DELAY: Duration = Duration::from_millis(50);

pub async fn sample(bench: &Bench, samples: &mut Samples) -> Result<()> {
    let rows = workload::rows(bench.rows);
    samples.add(NEARBY, LOCALDB, rate(Historian::start().await?, &rows).await?);

    samples.add(NEARBY, PLAIN_DELETES, delete_rate(&rows)?);
    samples.add(
        NEARBY,
        "the same, with a node's keys",
        delete_rate(&workload::rows_with_node_keys(bench.rows)?)?,
    );

    let distant = Historian::start().await?.behind_delay(DELAY).await?;
    samples.add(DISTANT, LOCALDB, rate(distant, &rows[..rows.len() / 100]).await?);
    Ok(())
}

fn delete_rate(rows: &[Row]) -> Result<f64> {
    let sqlite = Sqlite::new()?;
    sqlite.change(Change::Insert, rows)?;
    Ok(rows.len() as f64 / sqlite.change(Change::Delete, rows)?.wall)
}

/// From the opening of the gate until both queues are empty.
async fn rate(historian: Historian, rows: &[Row]) -> Result<f64> {
    let (first, second) = site::connected_pair(&historian).await?;
    first.send_alarms_in_batches(rows).await?;
    second.until_pending(rows.len()).await?;
    let (seconds, ()) = seconds(async {
        first.make_primary().await?;
        first.until_pending(0).await?;
        second.until_pending(0).await
    })
    .await?;
    historian.check_got(rows).await.map(|()| rows.len() as f64 / seconds)
}
