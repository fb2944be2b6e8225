//! What a connected pair uses while nothing happens, after it has delivered a backlog.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use crate::Bench;
use crate::figure::{Figure, LOCALDB, Samples, Unit, absolute};
use crate::site::{self, Historian};
use crate::workload;

const MEMORY: Figure =
    Figure::new("Idle node: resident memory", Unit::Bytes).must(absolute(20e6)).goal(absolute(12e6));
const CPU: Figure = Figure::new("Idle node: share of a core", Unit::ShareOfCore).must(absolute(0.005));
const WRITES: Figure = Figure::new("Idle node: written to disk", Unit::Bytes).must(absolute(0.0));
/// Ten seconds at the usual size.
const WATCH_PER_ROW: Duration = Duration::from_micros(100);

pub async fn sample(bench: &Bench, samples: &mut Samples) -> Result<()> {
    let (rows, historian) = (workload::rows(bench.rows / 2), Historian::start().await?);
    let (first, second) = site::connected_pair(&historian).await?;
    first.send_alarms_in_batches(&rows).await?;
    first.make_primary().await?;
    first.until_pending(0).await?;
    historian.check_got(&rows).await?;
    let watch = WATCH_PER_ROW * u32::try_from(bench.rows)?;
    sleep(watch / 2).await;

    let nodes = [first.process()?, second.process()?];
    let before = nodes.map(|node| anyhow::Ok((node.cpu()?, node.bytes_written_to_disk()?)));
    sleep(watch).await;
    let mut worst = [0.0_f64; 3];
    for (node, before) in nodes.into_iter().zip(before) {
        let (cpu, written) = before?;
        let share = node.cpu()?.seconds_since(&cpu) / watch.as_secs_f64();
        let used = [node.resident_bytes()?, share, node.bytes_written_to_disk()? - written];
        worst = std::array::from_fn(|index| worst[index].max(used[index]));
    }
    for (figure, value) in [MEMORY, CPU, WRITES].into_iter().zip(worst) {
        samples.add(figure, LOCALDB, value);
    }
    Ok(())
}
