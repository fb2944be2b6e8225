//! From before a write of one row until a query on the peer finds it.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use localdb_node::sync::generate_key;

use crate::Bench;
use crate::figure::{Figure, LOCALDB, Samples, Unit, quantile, times};
use crate::meter::{seconds, until};
use crate::peers::Embedded;
use crate::peers::library::Library;
use crate::peers::postgres::{POSTGRES, Postgres};
use crate::site::{self, Historian};
use crate::workload::{self, Change, Row, SELECT_ONE};

const QUANTILES: [(f64, Figure); 3] = [
    (0.5, figure("Write to visible on the peer, p50")),
    (0.99, figure("Write to visible on the peer, p99")),
    // This is where a checkpoint shows.
    (0.999, Figure::new("Write to visible on the peer, p99.9", Unit::Seconds)),
];
const THROUGH_HTTP: [(f64, Figure); 2] = [
    (0.5, Figure::new("Alarm over HTTP to the peer's status, p50", Unit::Seconds)),
    (0.99, Figure::new("Alarm over HTTP to the peer's status, p99", Unit::Seconds)),
];
/// The first writes wait for the connection.
const WARM_UP_WRITES: usize = 10;
const WRITES_PER_TURN: usize = 200;
/// Lets the acknowledgement of one write pass before the next begins.
const PAUSE: Duration = Duration::from_millis(1);

const fn figure(name: &'static str) -> Figure {
    Figure::new(name, Unit::Seconds).must(times(1.5, POSTGRES)).goal(times(0.5, POSTGRES))
}

pub async fn sample(bench: &Bench, samples: &mut Samples) -> Result<()> {
    let rows = workload::rows(WARM_UP_WRITES + bench.rows / 20);
    let through_http = nodes(&rows).await?;
    for (share, figure) in THROUGH_HTTP {
        samples.add(figure, LOCALDB, quantile(&through_http[WARM_UP_WRITES..], share));
    }
    let subjects = [LOCALDB, POSTGRES, "PostgreSQL, peer synced too"];
    for (subject, lags) in subjects.into_iter().zip(in_turns(&rows).await?) {
        for (share, figure) in QUANTILES {
            samples.add(figure, subject, quantile(&lags[WARM_UP_WRITES..], share));
        }
    }
    Ok(())
}

/// The pairs take turns, so that a slow spell of the machine falls on all alike.
async fn in_turns(rows: &[Row]) -> Result<[Vec<f64>; 3]> {
    let postgres_pairs = [postgres_pair(false).await?, postgres_pair(true).await?];
    let (key, source, peer) = (generate_key(), Library::paired()?, Library::paired()?);
    let listener = source.listen(&key).await?;
    let _dialler = peer.dial(&listener, &key).await?;

    let mut all_lags: [Vec<f64>; 3] = Default::default();
    for (round, turn) in rows.chunks(WRITES_PER_TURN).enumerate() {
        // What one pair puts off falls into the next turn, so the order goes both ways.
        for pair in if round % 2 == 0 { [0, 1, 2] } else { [0, 2, 1] } {
            all_lags[pair].extend(match pair {
                0 => library(&source, &peer, turn).await?,
                _ => postgres(&postgres_pairs[pair - 1], turn).await?,
            });
        }
    }
    peer.check(Change::Insert, rows)?;
    for (_, peer) in &postgres_pairs {
        peer.check(rows).await?;
    }
    Ok(all_lags)
}

async fn library(source: &Library, peer: &Library, rows: &[Row]) -> Result<Vec<f64>> {
    lags(rows, async |row| {
        source.transact(&|connection| Change::Insert.make(connection, std::slice::from_ref(row)))?;
        let is_there = async || peer.db.read(|it| Ok(it.prepare_cached(SELECT_ONE)?.exists([&row.id])?));
        until("LocalDb to replicate", is_there).await
    })
    .await
}

async fn nodes(rows: &[Row]) -> Result<Vec<f64>> {
    let (first, second) = site::connected_pair(&Historian::start().await?).await?;
    let (mut sender, mut sent) = (first.sender().await?, 0);
    lags(rows, async |row| {
        sender.send(std::slice::from_ref(row)).await?;
        sent += 1;
        second.until_pending(sent).await
    })
    .await
}

async fn postgres_pair(peer_syncs: bool) -> Result<(Postgres, Postgres)> {
    let (source, peer) = (Postgres::new().await?, Postgres::new().await?);
    peer.subscribe_paused_to(&source).await?;
    if peer_syncs {
        peer.sync_each_apply().await?;
    }
    peer.resume().await.map(|()| (source, peer))
}

async fn postgres((source, peer): &(Postgres, Postgres), rows: &[Row]) -> Result<Vec<f64>> {
    lags(rows, async |row| {
        source.session.insert(row).await?;
        peer.until_it_has(row).await
    })
    .await
}

async fn lags(rows: &[Row], mut write_and_find: impl AsyncFnMut(&Row) -> Result<()>) -> Result<Vec<f64>> {
    let mut lags = Vec::new();
    for row in rows {
        lags.push(seconds(write_and_find(row)).await?.0);
        thread::sleep(PAUSE);
    }
    Ok(lags)
}
