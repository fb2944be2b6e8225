//! What a row costs the library in a table ten times as large, and what it costs plain SQLite there.

use anyhow::Result;

use super::catch_up::catch_up;
use super::{A_TENTH, LARGE};
use crate::Bench;
use crate::figure::{Figure, LOCALDB, Samples, Unit, times};
use crate::peers::library::Library;
use crate::peers::sqlite::{SQLITE, Sqlite};
use crate::peers::{Embedded, change_in_turns};
use crate::workload::{self, Change};

const INSERT: Figure = per_row("Large table: bulk insert, CPU a row");
const CATCH_UP: Figure = per_row("Large table: catch-up, a row");

pub const fn per_row(name: &'static str) -> Figure {
    Figure::new(name, Unit::Seconds).must(times(1.5, A_TENTH))
}

pub async fn sample(bench: &Bench, samples: &mut Samples) -> Result<()> {
    let rows = workload::rows(bench.rows * LARGE);
    let (few, many) = (&rows[..bench.rows], &rows[..]);
    let (small, large) = (Library::paired()?, Library::paired()?);
    {
        let (plain_small, plain_large) = (Sqlite::new()?, Sqlite::new()?);
        let jobs: [(&dyn Embedded, _); 4] =
            [(&small, few), (&large, many), (&plain_small, few), (&plain_large, many)];
        let subjects = [A_TENTH, LOCALDB, "plain SQLite at a tenth", SQLITE];
        for ((subject, (_, rows)), cost) in
            subjects.into_iter().zip(jobs).zip(change_in_turns(Change::Insert, &jobs)?)
        {
            samples.add(INSERT, subject, cost.cpu / rows.len() as f64);
        }
    }
    for (subject, source, rows) in [(A_TENTH, small, few), (LOCALDB, large, many)] {
        samples.add(CATCH_UP, subject, catch_up(&source, rows).await?.seconds / rows.len() as f64);
    }
    Ok(())
}
