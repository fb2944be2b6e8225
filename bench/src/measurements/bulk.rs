//! Inserts, updates and deletes every row through the library.

use anyhow::Result;

use crate::Bench;
use crate::figure::{Figure, Samples, Unit, times};
use crate::meter::{self, Cost};
use crate::peers::cr_sqlite::CrSqlite;
use crate::peers::library::Library;
use crate::peers::sqlite::{SQLITE, Sqlite};
use crate::peers::{Embedded, change_in_turns};
use crate::workload::{self, Change};

const CHANGES: [(Change, Figure); 4] = [
    (Change::Insert, figure("Bulk insert, CPU", 1.5, 1.2)),
    (Change::Update, figure("Bulk update of unindexed columns, CPU", 1.4, 1.1)),
    (Change::DeadLetter, figure("Bulk update that moves an index entry, CPU", 1.4, 1.1)),
    (Change::Delete, figure("Bulk delete, CPU", 1.4, 1.1)),
];

const fn figure(name: &'static str, must: f64, goal: f64) -> Figure {
    Figure::new(name, Unit::Seconds).must(times(must, SQLITE)).goal(times(goal, SQLITE))
}

pub async fn sample(bench: &Bench, samples: &mut Samples) -> Result<()> {
    let rows = workload::rows(bench.rows);
    let (library, sqlite) = (Library::with_instant_peer()?, Sqlite::new()?);
    let cr_sqlite = bench.cr_sqlite.as_deref().map(CrSqlite::new).transpose()?;
    let peers = [&library as &dyn Embedded, &sqlite].into_iter().chain(cr_sqlite.as_deref());
    let jobs: Vec<_> = peers.map(|peer| (peer, &rows[..])).collect();
    for (change, figure) in CHANGES {
        for ((peer, _), Cost { cpu, .. }) in jobs.iter().zip(change_in_turns(change, &jobs)?) {
            samples.add(figure, peer.name(), cpu);
            if matches!(change, Change::Delete) && peer.name() == SQLITE {
                samples.add(
                    figure,
                    "the same, giving its pages back",
                    cpu + meter::cost(|| sqlite.shrink())?.cpu,
                );
            }
        }
    }
    Ok(())
}
