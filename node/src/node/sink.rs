//! Builds the sink and the gate from the configuration.

use std::sync::Arc;
use std::time::Duration;

use crate::alarms::AlarmSink;
use crate::config::Config;
use crate::engine::LocalDb;
use crate::gate::election::Fitness;
use crate::gate::{GateOptions, Latch};
use crate::historian::{Client, Historian, HistorianOptions};
use crate::recovery::CorruptionWatch;
use crate::sync::Replicator;

const RELEASE_RETRY: Duration = Duration::from_secs(5);

/// Blocks while it migrates the legacy file.
pub fn open(db: LocalDb, config: &Config, latch: Latch) -> AlarmSink {
    let historian = historian(config).map(|client| Arc::new(client) as Arc<dyn Historian>);
    AlarmSink::open(db, config.alarm_historian.sink.clone(), latch, historian)
}

/// `None` while the sink is disabled.
pub fn historian(config: &Config) -> Option<Client> {
    let sink = Some(&config.alarm_historian).filter(|sink| sink.enabled)?;
    Some(Client::new(HistorianOptions {
        protocol: sink.protocol,
        endpoint: sink.endpoint.clone()?,
        api_key: sink.api_key.clone(),
        ca_certificate: sink.ca_certificate.clone(),
        call_timeout: sink.call_timeout,
        node_name: config.node.name.clone(),
    }))
}

pub fn gate_options(config: &Config) -> GateOptions {
    GateOptions {
        node_name: config.node.name.clone(),
        mode: config.redundancy.mode,
        preferred: config.redundancy.preferred,
        failover_after: config.redundancy.failover_after,
        longest_batch: config.alarm_historian.call_timeout,
        sink_enabled: config.alarm_historian.enabled,
    }
}

/// What the gate cannot see for itself of this node's fitness.
pub fn fitness(
    config: &Config,
    db: LocalDb,
    sink: AlarmSink,
    corruption: CorruptionWatch,
) -> impl Fn() -> Fitness + use<> {
    let lasting = config.redundancy.failover_after;
    move || {
        if sink.drain_failing_for() >= lasting {
            Fitness::Failing
        } else if db.stats().damage.is_some() || corruption.concern().is_some() {
            Fitness::Damaged
        } else {
            Fitness::Sound
        }
    }
}

/// Settles the alarms that a recovery held back, as soon as this node holds what its peer does.
pub async fn release_once_caught_up(sink: AlarmSink, replicator: Replicator) {
    let mut peer = replicator.peer();
    while peer.wait_for(|peer| peer.announcements.values().any(|said| said.caught_up)).await.is_ok() {
        match sink.release_held().await {
            Ok(()) => return,
            Err(error) => tracing::warn!("cannot queue the alarms of the former file: {error}"),
        }
        tokio::time::sleep(RELEASE_RETRY).await;
    }
}
