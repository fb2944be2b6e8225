//! Many clients, each sending one alarm at a time and waiting until it is on disk.

use anyhow::Result;
use futures::future::try_join_all;

use crate::Bench;
use crate::figure::{Figure, LOCALDB, Samples, Unit, times};
use crate::meter::{self, seconds};
use crate::peers::Embedded;
use crate::peers::postgres::{POSTGRES, Postgres};
use crate::peers::sqlite::Sqlite;
use crate::site::{self, Historian, Node};
use crate::workload::{self, Change, Row};

const CLIENTS: usize = 64;
const SINGLE_COMMITS: &str = "plain SQLite's commits";
const ALONE: Figure = Figure::new("Intake over HTTP, 64 clients", Unit::PerSecond)
    .must(times(2.0, SINGLE_COMMITS))
    .goal(times(2.0, POSTGRES));
const REPLICATING: Figure = Figure::new("Intake over HTTP, 64 clients, peer connected", Unit::PerSecond);

pub async fn sample(bench: &Bench, samples: &mut Samples) -> Result<()> {
    let (rows, historian) = (workload::rows_with_node_keys(bench.rows / 5)?, Historian::start().await?);
    let (mut alone, _) = site::pair(&historian)?;
    alone.start().await?;
    samples.add(ALONE, LOCALDB, localdb(&alone, &rows).await?);
    drop(alone);

    let (first, second) = site::connected_pair(&historian).await?;
    samples.add(REPLICATING, LOCALDB, localdb(&first, &rows).await?);
    second.until_pending(rows.len()).await?;
    drop((first, second));

    samples.add(ALONE, SINGLE_COMMITS, sqlite(&rows[..rows.len() / 5])?);
    samples.add(ALONE, POSTGRES, postgres(&rows).await?);
    Ok(())
}

async fn localdb(node: &Node, rows: &[Row]) -> Result<f64> {
    let senders = try_join_all((0..CLIENTS).map(|_| node.sender())).await?;
    let rate = rate(rows, senders, async |sender, row| sender.send(std::slice::from_ref(row)).await).await?;
    node.until_pending(rows.len()).await.map(|()| rate)
}

fn sqlite(rows: &[Row]) -> Result<f64> {
    let sqlite = Sqlite::new()?;
    let cost =
        meter::cost(|| rows.chunks(1).try_for_each(|row| Change::Insert.make(&sqlite.connection, row)))?;
    sqlite.check(Change::Insert, rows).map(|()| rows.len() as f64 / cost.wall)
}

async fn postgres(rows: &[Row]) -> Result<f64> {
    let postgres = Postgres::new().await?;
    let sessions = try_join_all((0..CLIENTS).map(|_| postgres.another_session())).await?;
    let rate = rate(rows, sessions, async |session, row| session.insert(row).await).await?;
    postgres.check(rows).await.map(|()| rate)
}

async fn rate<C>(
    rows: &[Row],
    clients: Vec<C>,
    store: impl AsyncFn(&mut C, &Row) -> Result<()>,
) -> Result<f64> {
    let client = async |(number, mut client)| {
        for row in rows.iter().skip(number).step_by(CLIENTS) {
            store(&mut client, row).await?;
        }
        anyhow::Ok(())
    };
    Ok(rows.len() as f64 / seconds(try_join_all(clients.into_iter().enumerate().map(client))).await?.0)
}
