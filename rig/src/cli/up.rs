//! Starting the standing rig.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::{try_join, try_join_all};
use indicatif::ProgressBar;
use localdb_rig::{A1, A2, Artifact, B1, B2, Images, NodeSource, Plan, Rig, SITE_A, SITE_B, Service};

const SEED_ARTIFACT_BYTES: usize = 300 * 1024;
/// Small enough to fill with `fault fill-disk`, and large enough for days of the rig's alarms.
const DISK_BYTES: u64 = 256 << 20;

/// A rig that is up already with the same images keeps its data, and is healed.
pub async fn up(source: NodeSource) -> Result<Rig> {
    let images =
        step("Preparing images (the first time takes a few minutes)", Images::prepare(&source)).await?;
    if let Some(rig) = Rig::standing().await? {
        ensure!(
            rig.runs(&images),
            "a rig of another build is up; `localdb-rig down` or `make rig-down` removes it, and its data"
        );
        step("The rig is up already; healing it", rig.heal()).await?;
        return Ok(rig);
    }

    let plan = Plan::new(Service::ALL).node_source(source).stopped(Service::Alarms);
    let plan = [A1, A2, B1, B2].into_iter().fold(plan, |plan, node| plan.small_disk(node, DISK_BYTES));
    let rig = step("Starting containers", plan.start_standing()).await?;
    let sites = [seed(&rig, SITE_A, [A1, A2]), seed(&rig, SITE_B, [B1, B2])];
    let traffic = try_join(rig.start([Service::Alarms]), try_join_all(sites));
    step("Publishing a deployment to each site, and starting the alarms", traffic).await?;
    step("Waiting for site-a to choose its Primary", rig.primary_and_standby()).await?;
    step("Waiting for alarms to reach the historian", rig.historian().wait_until_delivered(1)).await?;
    rig.keep();
    Ok(rig)
}

async fn seed(rig: &Rig, cluster: &str, nodes: [Service; 2]) -> localdb_rig::Result<()> {
    let published = rig.central().publish(cluster, Artifact::random(SEED_ARTIFACT_BYTES)).await?;
    for node in nodes.map(|node| rig.node(node)) {
        node.wait_until_running(&published).await?;
        node.wait_until_cached(&published).await?;
    }
    Ok(())
}

/// Shows a spinner on a terminal, and a plain line elsewhere.
async fn step<T>(what: &'static str, work: impl Future<Output = localdb_rig::Result<T>>) -> Result<T> {
    let began = Instant::now();
    let spinner = ProgressBar::new_spinner().with_message(what);
    spinner.enable_steady_tick(Duration::from_millis(100));
    if spinner.is_hidden() {
        eprintln!("{what}");
    }
    let outcome = work.await;
    spinner.finish_and_clear();
    if !spinner.is_hidden() {
        eprintln!("{what}: {:.1} s", began.elapsed().as_secs_f64());
    }
    Ok(outcome?)
}
