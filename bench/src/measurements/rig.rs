//! The rig and the gate, against the least that Docker takes to start as many containers.

use std::process::Command;
use std::{fs, thread};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use localdb_rig::{A1, Images, NodeSource, Rig, Service};
use serde_json::Value;
use tempfile::TempDir;

use crate::Bench;
use crate::figure::{Figure, LOCALDB, Samples, Unit, times};
use crate::meter::seconds;
use crate::site::{program, run};

const IDLE: &str = "starting idle containers";
const UP: Figure =
    Figure::new("`localdb-rig up`", Unit::Seconds).must(times(2.0, IDLE)).goal(times(1.3, IDLE));
const CHECKS: Figure = Figure::new("The eleven replication checks", Unit::Seconds)
    .must(times(25.0, IDLE))
    .goal(times(12.0, IDLE));
const SAMPLING: Figure = Figure::new("Sampling a node's file in the rig", Unit::Seconds);
const REPORT: Figure = Figure::new("Writing the report of those checks", Unit::Seconds);

const REPLICATION_CHECKS: [&str; 11] = [
    "boot_from_cache",
    "convergence",
    "damaged_cache",
    "default_off",
    "metrics",
    "no_io_errors",
    "oplog_rise_and_drain",
    "pair_restart",
    "rebuilt_peer",
    "retention_tombstones",
    "wrong_key",
];

pub async fn sample(_: &Bench, samples: &mut Samples) -> Result<()> {
    let images = Images::prepare(&NodeSource::Beside).await?;
    ensure!(
        Rig::standing().await?.is_none(),
        "a rig is up: remove it with `make rig-down`, or pass `--skip rig`"
    );
    for _ in 0..3 {
        let idle = start_idle_containers(&images.tools).await?;
        samples.add(UP, IDLE, idle);
        samples.add(CHECKS, IDLE, idle);
    }

    let brought_up = bring_up(samples).await;
    Rig::remove_standing().await?;
    brought_up?;

    let out = TempDir::new()?;
    let mut gate = program("localdb-gate")?;
    gate.arg("run").args(REPLICATION_CHECKS).arg("--out").arg(out.path());
    samples.add(CHECKS, LOCALDB, seconds(async { run(&mut gate) }).await?.0);

    // The gate notes when its last check has ended, and then writes and seals its reports.
    let exited = Timestamp::now();
    let report: Value = serde_json::from_slice(&fs::read(out.path().join("report.json"))?)?;
    let checks_ended: Timestamp = serde_json::from_value(report["finished"].clone())?;
    run(program("localdb-gate")?.arg("verify").arg(out.path()))?;
    samples.add(REPORT, LOCALDB, exited.duration_since(checks_ended).as_secs_f64());
    Ok(())
}

async fn bring_up(samples: &mut Samples) -> Result<()> {
    samples.add(UP, LOCALDB, seconds(async { run(program("localdb-rig")?.arg("up")) }).await?.0);
    let rig = Rig::standing().await?.ok_or_else(|| anyhow::anyhow!("`up` left no rig"))?;
    let (sampling, sample) = seconds(async { Ok(rig.node(A1).sample().await?) }).await?;
    ensure!(sample.integrity()? == "ok", "the sample is damaged");
    samples.add(SAMPLING, LOCALDB, sampling);
    Ok(())
}

/// Starts them all at once.
async fn start_idle_containers(image: &str) -> Result<f64> {
    let start = || run(Command::new("docker").args(["run", "--detach", "--rm", image, "sleep", "60"]));
    let start_all = || thread::scope(|scope| Service::ALL.map(|_| scope.spawn(start)).map(|it| it.join()));
    let (seconds, started) = seconds(async { Ok(start_all()) }).await?;
    let ids = started.map(|id| id.unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
    let removed =
        run(Command::new("docker").args(["rm", "--force"]).args(ids.iter().flatten().map(|id| id.trim())));
    ids.into_iter().chain([removed]).try_for_each(|result| result.map(drop)).map(|()| seconds)
}
