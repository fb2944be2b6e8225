//! What each node tells its peer about itself, so that `status` on either answers for both.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Health, Parts, Role, Status};
use crate::alarms::AlarmStatus;
use crate::gate::Gate;
use crate::sync::Replicator;

const TOPIC: &str = "summary";
const INTERVAL: Duration = Duration::from_secs(1);
/// Under the limit on an announcement.
const MAX_BYTES: usize = 12 * 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub node: String,
    pub role: Role,
    pub health: Health,
    pub alarms: AlarmStatus,
}

impl Summary {
    /// `None` while the peer is not connected.
    pub fn of_peer(replicator: &Replicator) -> Option<Self> {
        serde_json::from_slice(&replicator.peer().borrow().announcements.get(TOPIC)?.payload).ok()
    }

    /// Leaves out the least grave reasons if there is no room for all.
    fn encode(mut self) -> Vec<u8> {
        loop {
            let json = serde_json::to_vec(&self).expect("a summary is plain data");
            if json.len() <= MAX_BYTES || self.health.reasons.pop().is_none() {
                return json;
            }
        }
    }
}

/// Announces the summary whenever it has changed, so an idle pair says nothing.
pub async fn announce_forever(parts: Arc<Parts>, replicator: Replicator, gate: Gate) {
    let (mut announced, mut peer, mut position) = (Vec::new(), replicator.peer(), gate.watch());
    loop {
        let connected = peer.borrow().connected;
        let Status { node, role, health, alarms, .. } = parts.read_status().await;
        let summary = Summary { node, role, health, alarms }.encode();
        if summary != announced {
            replicator.announce(TOPIC, summary.clone().into());
            announced = summary;
        }
        tokio::select! {
            () = tokio::time::sleep(INTERVAL) => {}
            Ok(()) = position.changed() => {}
            true = async { peer.wait_for(|peer| peer.connected != connected).await.is_ok() } => {}
        }
    }
}
