//! What a row costs the library in a table ten times as large, and what it costs plain SQLite there.

use anyhow::Result;

use super::catch_up::catch_up;
use super::{A_TENTH, LARGE};
use crate::Bench;
use crate::figure::{Figure, LOCALDB, Samples, Unit, times};
use crate::peers::Embedded;
use crate::peers::library::Library;
use crate::peers::sqlite::{SQLITE, Sqlite};
use crate::workload::{self, Change};

const INSERT: Figure = per_row("Large table: bulk insert, CPU a row");
const CATCH_UP: Figure = per_row("Large table: catch-up, a row");

pub const fn per_row(name: &'static str) -> Figure {
    Figure::new(name, Unit::Seconds).must(times(1.5, A_TENTH))
}

pub async fn sample(bench: &Bench, samples: &mut Samples) -> Result<()> {
    for (subject, count) in [(A_TENTH, bench.rows), (LOCALDB, bench.rows * LARGE)] {
        let (rows, source) = (workload::rows(count), Library::paired()?);
        samples.add(INSERT, subject, source.change(Change::Insert, &rows)?.cpu / count as f64);
        samples.add(CATCH_UP, subject, catch_up(&source, &rows).await?.seconds / count as f64);
        drop(source);
        let plain = if subject == LOCALDB { SQLITE } else { "plain SQLite at a tenth" };
        samples.add(INSERT, plain, Sqlite::new()?.change(Change::Insert, &rows)?.cpu / count as f64);
    }
    Ok(())
}
