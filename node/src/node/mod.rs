//! The parts of a node, wired together, and their joint status.

mod keys;
mod sink;
mod status;
mod summary;

use std::sync::Arc;

use tokio::task::JoinSet;

use self::keys::KeyWatch;
pub use self::sink::historian;
pub use self::status::{Health, HealthStatus, Status};
pub use self::summary::Summary;
use crate::alarms::AlarmSink;
use crate::config::Config;
use crate::deployment::Deployments;
use crate::engine::LocalDb;
pub use crate::gate::Role;
use crate::gate::{Gate, Latch};
use crate::recovery::CorruptionWatch;
use crate::sync::{Replicator, SyncOptions};
use crate::task::blocking;

/// What the HTTP routes work with.
pub struct Parts {
    pub config: Config,
    /// `None` on a node without the driver role.
    pub driver: Option<Driver>,
}

/// The parts that need the database.
pub struct Driver {
    pub db: LocalDb,
    pub replicator: Replicator,
    pub deployments: Deployments,
    pub sink: AlarmSink,
    pub gate: Gate,
    keys: KeyWatch,
    corruption: CorruptionWatch,
}

impl Parts {
    pub(crate) async fn start(
        db: Option<LocalDb>,
        config: Config,
        tasks: &mut JoinSet<()>,
    ) -> anyhow::Result<Arc<Self>> {
        let driver = match db {
            Some(db) => Some(Driver::start(db, &config, tasks).await?),
            None => None,
        };
        let parts = Arc::new(Parts { config, driver });
        if let Some(driver) = parts.driver.as_ref().filter(|_| parts.config.local_db.is_paired()) {
            tasks.spawn(summary::announce_forever(
                parts.clone(),
                driver.replicator.clone(),
                driver.gate.clone(),
            ));
        }
        Ok(parts)
    }
}

impl Driver {
    pub(crate) fn reload_keys(&self) {
        self.keys.reload();
    }

    async fn start(db: LocalDb, config: &Config, tasks: &mut JoinSet<()>) -> anyhow::Result<Self> {
        for problem in config.local_db.keys.unreadable.iter().filter(|_| config.local_db.is_paired()) {
            tracing::warn!("{problem}");
        }
        let latch = Latch::new(config.local_db.is_paired(), Role::Unknown);
        let sink = blocking({
            let (db, config, latch) = (db.clone(), config.clone(), latch.clone());
            move || sink::open(db, &config, latch)
        })
        .await;
        let replicator = Replicator::start(db.clone(), sync_options(config)).await?;
        let (corruption, checking) = CorruptionWatch::new(db.clone());
        tasks.spawn(checking);
        let fitness = sink::fitness(config, db.clone(), sink.clone(), corruption.clone());
        let gate = Gate::start(sink::gate_options(config), fitness, latch, replicator.clone(), tasks);
        tasks.spawn(sink.clone().run());
        let (keys, watching) = KeyWatch::new(config, replicator.clone());
        if config.local_db.is_paired() {
            tasks.spawn(watching);
            tasks.spawn(sink::release_once_caught_up(sink.clone(), replicator.clone()));
        }
        let (deployments, keeping) =
            Deployments::new(db.clone(), config.node.cluster_id.clone(), config.central.clone());
        tasks.spawn(keeping);
        Ok(Self { db, replicator, deployments, sink, gate, keys, corruption })
    }
}

pub fn sync_options(config: &Config) -> SyncOptions {
    SyncOptions {
        cluster_id: config.node.cluster_id.clone(),
        node_name: config.node.name.clone(),
        listen: config.local_db.sync_listen(),
        peer_address: config.local_db.peer_address.clone(),
        keys: config.local_db.keys.keys(),
        transport: config.local_db.transport,
        max_batch_size: config.local_db.max_batch_size,
        failover_after: config.redundancy.failover_after,
    }
}
