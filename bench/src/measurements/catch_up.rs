//! Brings a peer up to date, from a backlog and from nothing, and weighs the files afterwards.

use std::path::Path;

use anyhow::{Result, ensure};
use localdb_node::sync::generate_key;

use crate::Bench;
use crate::figure::{Figure, LOCALDB, Samples, Unit, times};
use crate::meter::{self, seconds, until};
use crate::peers::cr_sqlite::CrSqlite;
use crate::peers::library::Library;
use crate::peers::postgres::{POSTGRES, Postgres};
use crate::peers::sqlite::{SQLITE, Sqlite};
use crate::peers::{Embedded, change_in_turns};
use crate::workload::{self, Change, Row};

const PLAIN_INSERT: &str = "plain SQLite's insert";
const BACKLOG: Figure = figure("Catch-up from a backlog");
const EMPTY_PEER: Figure = figure("Catch-up of an empty peer");
const FILE_SIZE: Figure =
    Figure::new("File size once caught up", Unit::Bytes).must(times(1.3, SQLITE)).goal(times(1.15, SQLITE));

const fn figure(name: &'static str) -> Figure {
    Figure::new(name, Unit::Seconds).must(times(1.0, PLAIN_INSERT)).goal(times(0.5, POSTGRES))
}

pub async fn sample(bench: &Bench, samples: &mut Samples) -> Result<()> {
    let rows = workload::rows(bench.rows);
    localdb(&rows, samples).await?;

    let sqlite = Sqlite::new()?;
    let insert = sqlite.change(Change::Insert, &rows)?.wall;
    samples.add(BACKLOG, PLAIN_INSERT, insert);
    samples.add(EMPTY_PEER, PLAIN_INSERT, insert);
    samples.add(FILE_SIZE, SQLITE, sqlite.file_bytes()?);

    postgres(&rows, samples).await?;
    bench.cr_sqlite.as_ref().map_or(Ok(()), |extension| cr_sqlite(extension, &rows, samples))
}

async fn localdb(rows: &[Row], samples: &mut Samples) -> Result<()> {
    let source = Library::paired()?;
    source.change(Change::Insert, rows)?;
    let backlog = catch_up(&source, rows).await?;
    // The first peer has acknowledged the oplog, so the next one needs every record.
    let empty = catch_up(&source, rows).await?;
    ensure!(!backlog.was_full_round && empty.was_full_round, "a round was not of the kind to be measured");
    samples.add(BACKLOG, LOCALDB, backlog.seconds);
    samples.add(EMPTY_PEER, LOCALDB, empty.seconds);
    samples.add(FILE_SIZE, LOCALDB, source.file_bytes()?.max(backlog.file_bytes));
    Ok(())
}

pub struct CaughtUp {
    pub seconds: f64,
    was_full_round: bool,
    file_bytes: f64,
}

/// From before a new peer dials until it has committed everything.
pub async fn catch_up(source: &Library, rows: &[Row]) -> Result<CaughtUp> {
    let (key, peer, everything) = (generate_key(), Library::paired()?, source.db.seen());
    let listener = source.listen(&key).await?;
    let (seconds, dialler) = seconds(async {
        let dialler = peer.dial(&listener, &key).await?;
        until("the peer to catch up", async || Ok(peer.db.seen().covers_all(&everything))).await?;
        Ok(dialler)
    })
    .await?;
    until("the acknowledgement", async || Ok(source.db.stats().backlog == 0)).await?;
    let was_full_round = listener.replicator.status().counters.full_rounds_sent > 0;
    drop((dialler, listener));

    source.finish_deferred_work()?;
    peer.check(Change::Insert, rows)?;
    Ok(CaughtUp { seconds, was_full_round, file_bytes: peer.file_bytes()? })
}

async fn postgres(rows: &[Row], samples: &mut Samples) -> Result<()> {
    let (source, peer, last) = (Postgres::new().await?, Postgres::new().await?, &rows[rows.len() - 1]);
    peer.subscribe_paused_to(&source).await?;
    source.insert_in_bulk(rows).await?;
    let backlog = async {
        peer.resume().await?;
        peer.until_it_has(last).await
    };
    samples.add(BACKLOG, POSTGRES, seconds(backlog).await?.0);
    peer.check(rows).await?;

    peer.unsubscribe_and_empty().await?;
    let copy = async {
        peer.subscribe_to(&source).await?;
        peer.until_it_has(last).await
    };
    samples.add(EMPTY_PEER, POSTGRES, seconds(copy).await?.0);
    peer.check(rows).await
}

fn cr_sqlite(extension: &Path, rows: &[Row], samples: &mut Samples) -> Result<()> {
    let (source, peer) = (CrSqlite::new(extension)?, CrSqlite::new(extension)?);
    change_in_turns(Change::Insert, &[(&*source, rows)])?;
    samples.add(FILE_SIZE, source.name(), source.file_bytes()?);
    samples.add(BACKLOG, source.name(), meter::cost(|| peer.pull_from(&source))?.wall);
    peer.check(Change::Insert, rows)
}
