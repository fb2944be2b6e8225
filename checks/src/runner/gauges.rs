//! Reads each node's backlog and queue depth while a scenario runs, for the report's timelines.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use localdb_rig::{Node, Rig};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::report::timeline::Reading;

const PERIOD: Duration = Duration::from_millis(250);

pub async fn watch<T>(rig: &Rig, scenario: impl Future<Output = T>) -> (T, Vec<Reading>) {
    let readings = Arc::new(Mutex::new(Vec::new()));
    // Tasks of their own, because a scenario blocks its thread while it reads a file.
    let mut watchers: JoinSet<()> =
        rig.nodes().into_iter().map(|node| follow(node, readings.clone())).collect();
    let outcome = scenario.await;
    watchers.shutdown().await;
    (outcome, std::mem::take(&mut readings.lock()))
}

async fn follow(node: Node, readings: Arc<Mutex<Vec<Reading>>>) {
    loop {
        let at = Timestamp::now();
        let levels = node.status().await.ok().map(|status| [status.sync.backlog, status.alarms.pending]);
        let [backlog, pending] = levels.map_or([None; 2], |levels| levels.map(Some));
        readings.lock().push(Reading { at, node: node.service(), backlog, pending });
        tokio::time::sleep(PERIOD).await;
    }
}
